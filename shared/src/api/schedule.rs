//! Takes a group snapshot of some claims at set times, and keeps the last few.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelectorRequirement;
use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::conditions::Condition;
use crate::timetable::{Timetable, TimetableError};
use crate::{Kind, Meta, or_default, sha256, view};

/// Of a label's value. A run's name keeps to it too, since backup tools put names in labels.
const LONGEST_LABEL: usize = 63;
/// What the driver's default limit of three snapshots a volume leaves, with one to spare for the next run.
const DEFAULT_KEEP: i32 = 2;

/// Indexed by its own UID.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[serde(default)]
pub struct GroupSnapshotSchedule {
    pub metadata: Meta,
    pub spec: ScheduleSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: ScheduleStatus,
}

view!(
    GroupSnapshotSchedule,
    Kind { group: "volwarden.io", versions: &["v1alpha1"], name: "GroupSnapshotSchedule", plural: "groupsnapshotschedules" },
    index: |schedule| [&schedule.metadata.uid],
);

impl GroupSnapshotSchedule {
    /// The value of [`SCHEDULE`](crate::markers::group::SCHEDULE) on its groups: its name, unless that is too long.
    pub fn label_value(&self) -> String {
        shortened(&self.metadata.name, LONGEST_LABEL)
    }

    /// In UTC, where no time comes twice.
    pub fn run_name(&self, due: Timestamp) -> String {
        let time = due.strftime("-%Y%m%d-%H%M").to_string();
        shortened(&self.metadata.name, LONGEST_LABEL - time.len()) + &time
    }
}

/// Two long names that begin alike still differ afterwards.
fn shortened(name: &str, longest: usize) -> String {
    if name.len() <= longest {
        return name.to_owned();
    }
    let end = format!("-{}", sha256(name, 8));
    let start = &name[..name.floor_char_boundary(longest - end.len())];
    start.trim_end_matches(['.', '-']).to_owned() + &end
}

/// Which claims are snapshotted together, when, and how many of the groups are kept.
#[derive(CustomResource, KubeSchema, Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
#[kube(
    group = "volwarden.io",
    version = "v1alpha1",
    kind = "GroupSnapshotSchedule",
    root = "Definition",
    plural = "groupsnapshotschedules",
    shortname = "gss",
    namespaced,
    status = "ScheduleStatus",
    doc = "Takes a VolumeGroupSnapshot at set times, and deletes the older ones that it took. Deleting it keeps them.",
    printcolumn = r#"{"name": "Schedule", "type": "string", "jsonPath": ".spec.schedule"}"#,
    printcolumn = r#"{"name": "Zone", "type": "string", "priority": 1, "jsonPath": ".spec.timeZone"}"#,
    printcolumn = r#"{"name": "Keep", "type": "integer", "jsonPath": ".spec.keep"}"#,
    printcolumn = r#"{"name": "State", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "EnoughSlots", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"EnoughSlots\")].status"}"#,
    printcolumn = r#"{"name": "LastSuccess", "type": "date", "jsonPath": ".status.lastSuccessfulTime"}"#,
    printcolumn = r#"{"name": "Next", "type": "string", "jsonPath": ".status.nextScheduleTime"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "SuccessDue", "type": "string", "priority": 1, "jsonPath": ".status.successDueTime"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSpec {
    /// As a CronJob's: minute, hour, day of month, month and day of week, or a macro such as `@daily`.
    pub schedule: String,
    /// An IANA name such as `Europe/Berlin`. The default is UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// While it is set, no run starts. Afterwards, one makes up for those that were missed.
    #[serde(default)]
    pub suspend: bool,
    pub selector: ScheduleSelector,
    /// A class of the vSphere driver whose deletionPolicy is Delete. The default is the driver's default class.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_group_snapshot_class_name: Option<String>,
    /// How many ready groups to keep. Each volume needs one more snapshot slot than this.
    #[serde(default = "default_keep")]
    #[schemars(range(min = 1))]
    pub keep: i32,
}

fn default_keep() -> i32 {
    DEFAULT_KEEP
}

impl ScheduleSpec {
    pub fn timetable(&self) -> Result<Timetable, TimetableError> {
        let timetable = Timetable::in_utc(&self.schedule)?;
        Ok(match &self.time_zone {
            Some(name) => timetable.in_zone(Timetable::zone(name)?),
            None => timetable,
        })
    }

    /// At least one.
    pub fn groups_to_keep(&self) -> usize {
        usize::try_from(self.keep).unwrap_or_default().max(1)
    }
}

/// Selects the claims, in the schedule's namespace, anew for each run.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleSelector {
    /// A claim must have all of these labels.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub match_labels: BTreeMap<String, String>,
    /// Refused, because the snapshot controller ignores them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub match_expressions: Vec<LabelSelectorRequirement>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error(
        "the snapshot controller ignores matchExpressions, and would take claims that they exclude; \
         select the claims with matchLabels alone"
    )]
    Expressions,
    #[error(
        "an empty selector takes every claim in the namespace; label the claims and select them with matchLabels"
    )]
    Empty,
    #[error(
        "no claim can have the label {0:?} with the value {1:?}; copy both from `kubectl get pvc --show-labels`"
    )]
    Label(String, String),
}

impl ScheduleSelector {
    pub fn check(&self) -> Result<(), SelectorError> {
        if !self.match_expressions.is_empty() {
            return Err(SelectorError::Expressions);
        }
        let mut labels = self.match_labels.iter();
        match labels.find(|(name, value)| !is_label(name, value)) {
            Some((name, value)) => Err(SelectorError::Label(name.clone(), value.clone())),
            None if self.match_labels.is_empty() => Err(SelectorError::Empty),
            None => Ok(()),
        }
    }

    pub fn selects(&self, claim: &Meta) -> bool {
        let mut labels = self.match_labels.iter();
        labels.all(|(name, value)| claim.label(name) == Some(value))
    }
}

fn is_label(name: &str, value: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric();
    let is_word = |text: &str, longest: usize| {
        text.len() <= longest
            && text.starts_with(is_plain)
            && text.ends_with(is_plain)
            && text.chars().all(|c| is_plain(c) || "-_.".contains(c))
    };
    let is_name = match name.split_once('/') {
        Some((domain, name)) => is_word(domain, 253) && is_word(name, LONGEST_LABEL),
        None => is_word(name, LONGEST_LABEL),
    };
    is_name && (value.is_empty() || is_word(value, LONGEST_LABEL))
}

/// What the schedule has done, and what it waits for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ScheduleStatus {
    /// When the last run that started was due. No run is made for that time or an earlier one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_schedule_time: Option<Timestamp>,
    /// When the next run is due. It is in the past while that run waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub next_schedule_time: Option<Timestamp>,
    /// When the last run that succeeded was started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub last_successful_time: Option<Timestamp>,
    /// That run's VolumeGroupSnapshot.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub last_successful_group: String,
    /// The first due time since the last success. The overdue alert counts from it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub success_due_time: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_failure: Option<RunFailure>,
    /// The due time of a run whose group may have been created, and is not yet among the runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    pub starting_time: Option<Timestamp>,
    /// The groups that it made and that still exist, oldest first. It deletes no others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<RunRecord>,
    /// Ready: nothing keeps runs from succeeding. EnoughSlots: each volume has room for `keep` snapshots and one more.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The last run that failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunFailure {
    pub group: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub due_time: Timestamp,
    /// The cause and the remedy.
    pub message: String,
}

/// A VolumeGroupSnapshot that the schedule made.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunRecord {
    pub name: String,
    pub uid: String,
    #[schemars(with = "String", extend("format" = "date-time"))]
    pub due_time: Timestamp,
    pub state: RunState,
    /// Why it stays although `keep` has no room for it.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub kept_because: String,
}

/// Damaged: it was ready once, and no longer is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum RunState {
    #[default]
    Running,
    Ready,
    Failed,
    Damaged,
    Deleting,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_names_give_distinct_names_and_labels_that_fit() {
        let of = |name: &str| {
            let mut schedule = GroupSnapshotSchedule::default();
            name.clone_into(&mut schedule.metadata.name);
            let due = "2026-03-01T02:30:00Z".parse().unwrap();
            [schedule.label_value(), schedule.run_name(due)]
        };
        assert_eq!(of("nightly"), ["nightly", "nightly-20260301-0230"]);
        let [one, other] = ["x", "y"].map(|end| of(&("a.".repeat(126) + end)));
        for (one, other) in one.iter().zip(&other) {
            assert!(one != other && is_label("a", one), "{one}");
            assert!(!one.contains(".-"), "{one}");
        }
    }
}
