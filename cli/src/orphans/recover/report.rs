//! What a recovery says, before and after.

use std::collections::BTreeSet;

use itertools::Itertools;
use serde::Serialize;

use super::plan::{Item, Outcome, Plan};
use crate::{orphans::last_use::LastUse, output, progress::abridged};

/// What the new objects cannot repeat, and what may keep a pod from them.
pub(super) fn warnings(plan: &Plan) -> Vec<String> {
    let made = || plan.recoveries().filter(|(_, it)| it.volume.is_some());
    let count = |lacks: fn(&LastUse) -> bool| made().filter(|(last, _)| lacks(last)).count();
    let counted = [
        (
            plan.elsewhere,
            "with no known claim in this namespace are left out; -A takes them in",
        ),
        (
            count(|it| it.class.is_none()),
            "of unknown class get none, and so cannot be expanded; --storage-class gives one",
        ),
        (
            count(|it| it.access_modes.is_none()),
            "with unknown access modes get ReadWriteOnce, or ReadWriteMany for a file share",
        ),
        (
            count(LastUse::lacks_fs_type),
            "with an unknown type of file system get none, which the driver takes for ext4; another \
             type then fails to mount, so give it with --fs-type",
        ),
    ];
    let counted = counted.into_iter().filter(|(count, _)| *count > 0);
    let mut warnings = (counted.map(|(count, text)| format!("{count} {text}"))).collect_vec();
    let cautions = made().filter_map(|(last, it)| Some(format!("{}: {}", name(last), it.caution?)));
    let cautions = cautions.collect_vec();
    if !cautions.is_empty() {
        let heading = "a pod may not be able to have these yet:";
        warnings.push(abridged(heading, &cautions));
    }
    warnings
}

pub(super) fn question(plan: &Plan) -> String {
    let line = |last: &LastUse| {
        let mode = last.volume_mode.as_deref().unwrap_or_default();
        format!("{}, {}, {mode}", name(last), last.size)
    };
    let lines = plan.recoveries().map(|(last, _)| line(last)).collect_vec();
    let heading = format!(
        "This gives {} their PersistentVolume, under Retain, and their claim:",
        lines.len()
    );
    let (mut parts, skipped) = (vec![abridged(&heading, &lines)], skips(plan));
    if !plan.namespaces.is_empty() {
        let names = plan.namespaces.iter().join(", ");
        parts.push(format!(
            "It creates these namespaces, with no labels or quotas: {names}"
        ));
    }
    if !skipped.is_empty() {
        parts.push(abridged("It skips:", &skipped));
    }
    parts.join("\n")
}

pub(super) fn skips(plan: &Plan) -> Vec<String> {
    let line = |item: &Item| match &item.outcome {
        Outcome::Skipped(why) => Some(format!("{}: {why}", name(&item.last))),
        _ => None,
    };
    plan.items.iter().filter_map(line).collect()
}

fn name(last: &LastUse) -> String {
    match &last.claim {
        Some(claim) => format!("{claim} ({})", last.id),
        None => last.id.clone(),
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'a> {
    items: Vec<Row<'a>>,
    created_namespaces: &'a BTreeSet<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct Row<'a> {
    #[serde(rename = "volumeID")]
    volume_id: &'a str,
    claim: String,
    persistent_volume: &'a str,
    volume_mode: &'a str,
    result: &'static str,
    #[serde(skip_serializing_if = "str::is_empty")]
    reason: &'static str,
    #[serde(skip_serializing_if = "String::is_empty")]
    message: String,
}

impl<'a> Row<'a> {
    fn new(Item { last, outcome }: &'a Item) -> Self {
        let (result, reason, message) = match outcome {
            Outcome::Recovered(_) => ("Recovered", "", String::new()),
            Outcome::Unchanged => ("Unchanged", "", "a PersistentVolume names it".to_owned()),
            Outcome::Skipped(why) => ("Skipped", why.reason(), why.to_string()),
            Outcome::Failed(why) => ("Failed", "", format!("{why}; the same command tries again")),
        };
        Self {
            volume_id: &last.id,
            claim: (last.claim.as_ref().map(ToString::to_string)).unwrap_or_default(),
            persistent_volume: &last.name,
            volume_mode: last.volume_mode.as_deref().unwrap_or_default(),
            result,
            reason,
            message,
        }
    }
}

impl<'a> Report<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        Self {
            items: plan.items.iter().map(Row::new).collect(),
            created_namespaces: &plan.namespaces,
        }
    }

    pub fn text(&self) -> String {
        let cells = |row: &Row| {
            let result = match row.message.as_str() {
                "" => row.result.to_owned(),
                message => format!("{}: {message}", row.result),
            };
            let (id, mode) = (row.volume_id.to_owned(), row.volume_mode.to_owned());
            [row.claim.clone(), id, mode, result]
        };
        let heading = ["CLAIM", "ID", "MODE", "RESULT"];
        let mut parts = vec![output::table(heading, self.items.iter().map(cells))];
        if !self.created_namespaces.is_empty() {
            let names = self.created_namespaces.iter().join(", ");
            parts.push(format!("Created namespaces: {names}"));
        }
        let recovered = self.items.iter().filter(|row| row.result == "Recovered");
        let (recovered, all) = (recovered.count(), self.items.len());
        parts.push(format!("Recovered {recovered} of {all}."));
        parts.join("\n")
    }
}
