//! What a content itself says of the work on it. It is all that survives a crash.
//!
//! Progress is kept in labels, because the snapshot controller overwrites a content's annotations
//! from its cache when the group is deleted.

use std::collections::BTreeSet;

use volwarden_shared::{
    markers::group as markers,
    views::group::{GroupContent, HandlePair},
};
use volwarden_vsphere::{Snapshot, VolumeId};

use super::problem::Problem;

/// Starts the description of every snapshot that we take. VMware's CNS manager would take a
/// description that starts with `snapshot` for an orphan.
pub const PREFIX: &str = "groupsnapshot-";

pub trait Record {
    /// The only attempt that may still be published. Each attempt is cut at most once.
    fn attempt(&self) -> u32;

    /// Whether the calls of that attempt may have been sent.
    fn is_cutting(&self) -> bool;

    /// Any one trace is enough, so that erasing part of the status cannot start a rollback.
    fn is_published(&self) -> bool;

    /// The volumes that it concerns, once each, in the order of its spec.
    fn volumes(&self) -> Vec<VolumeId>;

    /// The description of the present attempt's snapshot of a volume.
    fn description(&self, volume: &VolumeId) -> String;

    /// The attempt that took a snapshot, if it was taken for this content.
    fn attempt_of(&self, snapshot: &Snapshot) -> Option<u32>;

    /// The message of its error, which is empty if there is none.
    fn error(&self) -> &str;

    fn has_given_up(&self) -> bool {
        self.error().starts_with(Problem::GAVE_UP)
    }
}

impl Record for GroupContent {
    fn attempt(&self) -> u32 {
        let label = self.metadata.label(markers::ATTEMPT);
        label.and_then(|number| number.parse().ok()).unwrap_or(1)
    }

    fn is_cutting(&self) -> bool {
        self.metadata.label(markers::ATTEMPT_STATE) == Some(markers::CUTTING)
    }

    fn is_published(&self) -> bool {
        !self.status.group_handle.is_empty()
            || !self.status.pairs.is_empty()
            || self.metadata.label(markers::ATTEMPT_STATE) == Some(markers::PUBLISHED)
    }

    fn volumes(&self) -> Vec<VolumeId> {
        let source = &self.spec.source;
        let given = source
            .preprovisioned
            .iter()
            .flat_map(|given| &given.snapshot_handles);
        let given = given.filter_map(|handle| Some(HandlePair::split(handle)?.0));
        let mut seen = BTreeSet::new();
        let volumes = source
            .volume_handles
            .iter()
            .map(String::as_str)
            .chain(given);
        volumes
            .filter(|volume| seen.insert(*volume))
            .map(VolumeId::from)
            .collect()
    }

    // The content's UID, and not the group's: a copy of a content must not own the original's snapshots.
    fn description(&self, volume: &VolumeId) -> String {
        format!("{PREFIX}{}-{}-{volume}", self.metadata.uid, self.attempt())
    }

    fn attempt_of(&self, snapshot: &Snapshot) -> Option<u32> {
        let rest = snapshot
            .description
            .strip_prefix(PREFIX)?
            .strip_prefix(&self.metadata.uid)?;
        let (attempt, volume) = rest.strip_prefix('-')?.split_once('-')?;
        attempt
            .parse()
            .ok()
            .filter(|_| volume == snapshot.volume.as_str())
    }

    fn error(&self) -> &str {
        self.status
            .error
            .as_ref()
            .map_or("", |error| &error.message)
    }
}

/// A snapshot's handle, in the form that the stock driver restores from.
pub fn handle(snapshot: &Snapshot) -> String {
    format!("{}+{}", snapshot.volume, snapshot.id)
}
