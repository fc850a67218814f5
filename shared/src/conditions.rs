//! Standard status conditions, kept stable so that an unchanged status needs no write.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    /// `True`, `False` or `Unknown`.
    pub status: String,
    /// The cause, as one word that programs can match.
    #[serde(default)]
    pub reason: String,
    /// The cause and the remedy, for people.
    #[serde(default)]
    pub message: String,
    #[serde(default)]
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub last_transition_time: Timestamp,
}

impl Condition {
    /// A condition with no time yet: [`stamp`] gives it one.
    pub fn new(kind: &str, holds: bool, reason: &str, message: impl Into<String>) -> Self {
        Self {
            kind: kind.to_owned(),
            status: if holds { "True" } else { "False" }.to_owned(),
            reason: reason.to_owned(),
            message: message.into(),
            last_transition_time: Timestamp::UNIX_EPOCH,
        }
    }

    pub fn holds(&self) -> bool {
        self.status == "True"
    }
}

pub fn find<'a>(conditions: &'a [Condition], kind: &str) -> Option<&'a Condition> {
    conditions.iter().find(|condition| condition.kind == kind)
}

pub fn holds(conditions: &[Condition], kind: &str) -> bool {
    find(conditions, kind).is_some_and(Condition::holds)
}

/// Dates the `wanted` conditions: one whose status is as `stored` keeps its time.
pub fn stamp(mut wanted: Vec<Condition>, stored: &[Condition], now: Timestamp) -> Vec<Condition> {
    // The API server's times have whole seconds.
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    for condition in &mut wanted {
        let unchanged = find(stored, &condition.kind).filter(|old| old.status == condition.status);
        condition.last_transition_time = unchanged.map_or(now, |old| old.last_transition_time);
    }
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_changed_status_gets_a_new_time() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let both = |b| {
            vec![
                Condition::new("A", true, "Yes", ""),
                Condition::new("B", b, "Why", ""),
            ]
        };
        let stored = stamp(both(true), &[], at(1));
        let times: Vec<_> = stamp(both(false), &stored, at(2))
            .iter()
            .map(|c| c.last_transition_time)
            .collect();
        assert_eq!(times, [at(1), at(2)]);
    }
}
