//! The check of suspended datastores and of moves. It is silent where there is neither.

use jiff::{SignedDuration, Timestamp};
use volwarden_shared::api::{Datastore, MoveReason, VolumeMove};

use super::{
    facts::Facts,
    finding::{Check, Finding, Severity::Warning},
};
use crate::{
    datastores::{command_to_resume, title},
    output::{count, one_line},
    views::is_live,
};

const MOVES: Check = Check("moves");
const LONGEST_WAIT: SignedDuration = SignedDuration::from_mins(10);
const LONGEST_COPY: SignedDuration = SignedDuration::from_hours(24);

pub(super) fn diagnose(facts: &Facts) -> Vec<Finding> {
    let mut findings: Vec<_> = facts.datastores.iter().filter_map(suspension).collect();
    let live = (facts.moves.iter()).filter(|it| is_live(it));
    let (stuck, fine): (Vec<_>, Vec<_>) = live.partition(|it| is_stuck(it, facts.now));
    if let Some(first) = stuck.first() {
        let why = match first.status.reason {
            Some(reason) => format!("{reason}: {}", one_line(&first.status.message)),
            None => "the reconciler has not looked at it".to_owned(),
        };
        let (moves, name) = (count(stuck.len(), "move"), &first.metadata.name);
        findings.push(MOVES.found(
            Warning,
            format!("{moves} stuck, such as {name}: {why}"),
            "`kubectl get volumemoves -o wide` says what each waits for",
        ));
    } else if !fine.is_empty() {
        findings.push(MOVES.ok(format!("{} under way", count(fine.len(), "move"))));
    }
    findings
}

fn suspension(datastore: &Datastore) -> Option<Finding> {
    let (name, state) = (title(datastore), datastore.status.suspension.as_ref()?);
    let (error, resume) = (one_line(&state.error), command_to_resume(datastore));
    let (message, remedy) = match datastore.spec.suspend_provisioning {
        _ if !error.is_empty() => (
            format!("provisioning on {name} may not be as its Datastore asks: {error}"),
            "remove that cause; the reconciler tries again".to_owned(),
        ),
        true => (
            format!("provisioning on {name} is suspended, for every cluster on that vCenter"),
            format!("when that is no longer wanted, run: {resume}"),
        ),
        false => return None,
    };
    Some(MOVES.found(Warning, message, remedy))
}

fn is_stuck(it: &VolumeMove, now: Timestamp) -> bool {
    let allowed = match it.status.reason {
        Some(MoveReason::Queued) => return false,
        Some(MoveReason::Copying) => LONGEST_COPY,
        _ => LONGEST_WAIT,
    };
    let since = it.status.changed_at.or(it.metadata.creation_timestamp);
    since.is_some_and(|it| now.duration_since(it) > allowed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_move_is_stuck_by_its_reason_and_its_age() {
        let start = Timestamp::UNIX_EPOCH;
        for (status, minutes, expected) in [
            (json!({}), 1, false),
            (json!({}), 11, true),
            (json!({"reason": "Queued"}), 5000, false),
            (json!({"reason": "Retrying"}), 11, true),
            (json!({"reason": "Copying"}), 600, false),
            (json!({"reason": "Copying"}), 1500, true),
            (
                json!({"reason": "WaitingForCns", "changedAt": "1970-01-01T10:00:00Z"}),
                605,
                false,
            ),
            (
                json!({"reason": "WaitingForCns", "changedAt": "1970-01-01T10:00:00Z"}),
                611,
                true,
            ),
        ] {
            let object = json!({"metadata": {"creationTimestamp": start}, "status": status});
            let it = serde_json::from_value(object).unwrap();
            let now = start + SignedDuration::from_mins(minutes);
            assert_eq!(is_stuck(&it, now), expected, "{status} after {minutes}");
        }
    }
}
