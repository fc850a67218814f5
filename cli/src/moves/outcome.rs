//! What became of each move of a batch.

use itertools::Itertools;
use serde::Serialize;
use volwarden_shared::api::{MovePhase, MoveReason, Place};

use super::batch::{Batch, Item, Stage};
use crate::output::{self, one_line};

/// Its fields are the output of `-o json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    #[serde(skip)]
    pub name: String,
    pub claim: String,
    pub persistent_volume: String,
    #[serde(rename = "volumeID")]
    volume_id: String,
    from: Place,
    pub to: Place,
    bytes: u64,
    pub succeeded: bool,
    pub reason: String,
    pub message: String,
    pub warnings: Vec<String>,
}

const UNDERWAY: &str = "Underway";
const DELETED: &str = "Deleted";

impl Outcome {
    pub fn of_batch(batch: &Batch) -> Vec<Self> {
        let all = batch.items.iter().map(Self::of);
        all.sorted_by(|a, b| a.name.cmp(&b.name)).collect()
    }

    pub fn of(item: &Item) -> Self {
        let (name, status) = (&item.seen.metadata.name, item.seen.status.clone());
        let (succeeded, reason, message) = match item.stage {
            Stage::Underway => (
                true,
                UNDERWAY.to_owned(),
                format!("move {name} has it already"),
            ),
            Stage::Deleted if item.seen.is_moving() => (
                false,
                DELETED.to_owned(),
                "its move was deleted while it ran, so the volume may have moved; run the command again to see".to_owned(),
            ),
            Stage::Deleted => (false, DELETED.to_owned(), "someone cancelled its move".to_owned()),
            Stage::Unasked | Stage::Followed => (
                status.phase == Some(MovePhase::Succeeded),
                status.reason.map(|it| it.to_string()).unwrap_or_default(),
                status.message,
            ),
        };
        Self {
            name: item.name(),
            claim: item.claim.clone(),
            persistent_volume: item.volume.clone(),
            volume_id: status.volume_id,
            from: status.from,
            to: status.to,
            bytes: status.bytes,
            succeeded,
            reason,
            message,
            warnings: status.warnings,
        }
    }

    /// Whether the volume has left its datastore, or in a dry run would.
    pub fn leaves(&self) -> bool {
        self.succeeded && !self.is(MoveReason::AlreadyThere)
    }

    /// Whether its move began, and left the volume in need of a person.
    pub fn is_harmed(&self) -> bool {
        self.is(MoveReason::DiskNotFound) || self.is(MoveReason::NotRestored)
    }

    fn is(&self, reason: MoveReason) -> bool {
        self.reason == reason.to_string()
    }

    pub fn why(&self) -> String {
        format!(
            "{}: {}: {}",
            self.name,
            self.reason,
            one_line(&self.message)
        )
    }
}

pub(super) fn table(outcomes: &[Outcome]) -> String {
    let row = |it: &Outcome| {
        let (from, to) = (one_line(&it.from.name), one_line(&it.to.name));
        [it.name.clone(), from, to, it.reason.clone()]
    };
    output::table(["CLAIM", "FROM", "TO", "RESULT"], outcomes.iter().map(row))
}

pub(super) fn warn(outcomes: &[Outcome]) {
    let warnings = outcomes.iter().flat_map(|it| &it.warnings).unique();
    warnings.for_each(|it| output::warn(&one_line(it)));
}
