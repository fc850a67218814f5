//! GroupSnapshotSchedules. Only what a write changes is judged, so a bad one can still be suspended.

use std::fmt::Display;

use volwarden_shared::api::{GroupSnapshotSchedule, ScheduleSpec, SelectorError};
use volwarden_shared::timetable::Timetable;
use volwarden_shared::{Key, markers};

use super::Violation;
use crate::review::Write;
use crate::{Cluster, Rule};

pub(crate) fn validate(write: &Write<GroupSnapshotSchedule>, cluster: &Cluster) -> Vec<Violation> {
    let Some(new) = write.change.after().map(|it| &it.spec) else {
        return Vec::new();
    };
    let old = write.change.before().map(|it| &it.spec);
    let known = old.map(|old| violations(old, cluster)).unwrap_or_default();
    let mut found = violations(new, cluster);
    found.retain(|it| known.iter().all(|known| known.message != it.message));
    found
}

fn violations(spec: &ScheduleSpec, cluster: &Cluster) -> Vec<Violation> {
    let expression = Timetable::in_utc(&spec.schedule).err();
    let zone = (spec.time_zone.as_deref()).and_then(|name| Timetable::zone(name).err());
    let selector = spec.selector.check().err().map(|error| {
        let field = match error {
            SelectorError::Expressions => "spec.selector.matchExpressions",
            SelectorError::Label(..) => "spec.selector.matchLabels",
            SelectorError::Empty => "spec.selector",
        };
        broken(Rule::ScheduleSelector, field, error)
    });
    // A class that is missing may be the next manifest.
    let class = match &spec.volume_group_snapshot_class_name {
        Some(name) => cluster.classes.get(&Key::cluster(name)),
        None => cluster.classes.find(markers::DRIVER).pop(),
    };
    let class = class.and_then(|class| class.check_for_schedule().err());
    let keep = "no group would be kept; set 1 or more";
    let found = [
        expression.map(|error| broken(Rule::ScheduleTime, "spec.schedule", error)),
        zone.map(|error| broken(Rule::ScheduleTime, "spec.timeZone", error)),
        selector,
        class.map(|error| {
            let field = "spec.volumeGroupSnapshotClassName";
            broken(Rule::ScheduleRetention, field, error)
        }),
        (spec.keep < 1).then(|| broken(Rule::ScheduleRetention, "spec.keep", keep)),
    ];
    found.into_iter().flatten().collect()
}

/// The error has the remedy too.
fn broken(rule: Rule, field: &str, error: impl Display) -> Violation {
    Violation {
        rule,
        field: field.to_owned(),
        message: error.to_string(),
        only_warns: false,
    }
}
