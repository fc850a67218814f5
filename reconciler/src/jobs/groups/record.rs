//! What a content itself says of the work on it. It is all that survives a crash.
//!
//! Progress is kept in labels, because the snapshot controller overwrites a content's annotations
//! from its cache when the group is deleted.

use itertools::Itertools;
use volwarden_shared::MetaPatch;
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::{GroupContent, HandlePair};
use volwarden_vsphere::{Snapshot, VolumeId};

pub use crate::volume::slots::handle;

/// Starts the description of every snapshot that we take. VMware's CNS manager would take a
/// description that starts with `snapshot` for an orphan.
pub const PREFIX: &str = "groupsnapshot-";

/// Starts the one message that is final. Earlier releases recorded giving up in no other way.
pub const GAVE_UP_MESSAGE: &str = "gave up";

/// How far the content's [attempt](Record::attempt) is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// None of its calls has been sent.
    Waiting,
    /// Its calls may have been sent.
    Cutting,
    /// The status is written, and the label not yet.
    Publishing,
    Published,
    /// It will not be made, and nor will another.
    GaveUp,
}

pub trait Record {
    fn phase(&self) -> Phase;

    /// The only attempt that may still be published. Each attempt is cut at most once.
    fn attempt(&self) -> u32;

    fn is_published(&self) -> bool {
        matches!(self.phase(), Phase::Publishing | Phase::Published)
    }

    /// Labels it as given up. `None` if it is already.
    fn giving_up(&self) -> Option<MetaPatch>;

    /// The volumes that it concerns, once each, in the order of its spec.
    fn volumes(&self) -> Vec<VolumeId>;

    /// The description of the present attempt's snapshot of a volume.
    fn description(&self, volume: &VolumeId) -> String;

    /// The attempt that took a snapshot, if it was taken for this content.
    fn attempt_of(&self, snapshot: &Snapshot) -> Option<u32>;

    /// The message of its error.
    fn error(&self) -> Option<&str>;

    fn says_it_gave_up(&self) -> bool {
        self.error()
            .is_some_and(|error| error.starts_with(GAVE_UP_MESSAGE))
    }
}

impl Record for GroupContent {
    fn phase(&self) -> Phase {
        // Any one trace is enough, so that erasing part of the status cannot start a rollback.
        let has_status = !self.status.group_handle.is_empty() || !self.status.pairs.is_empty();
        match (self.metadata.label(markers::ATTEMPT_STATE), has_status) {
            (Some(markers::CUTTING), false) => Phase::Cutting,
            (Some(markers::CUTTING), true) => Phase::Publishing,
            (Some(markers::PUBLISHED), _) | (_, true) => Phase::Published,
            (Some(markers::GAVE_UP), _) => Phase::GaveUp,
            _ if self.says_it_gave_up() => Phase::GaveUp,
            _ => Phase::Waiting,
        }
    }

    fn attempt(&self) -> u32 {
        let label = self.metadata.label(markers::ATTEMPT);
        label.and_then(|number| number.parse().ok()).unwrap_or(1)
    }

    fn giving_up(&self) -> Option<MetaPatch> {
        let (patch, state) = (self.metadata.patch(), Some(markers::GAVE_UP));
        patch.label(markers::ATTEMPT_STATE, state).if_needed()
    }

    fn volumes(&self) -> Vec<VolumeId> {
        let source = &self.spec.source;
        let given = source.preprovisioned.iter();
        let given = given.flat_map(|given| &given.snapshot_handles);
        let given = given.filter_map(|handle| Some(HandlePair::split(handle)?.0));
        let named = source.volume_handles.iter().map(String::as_str);
        named.chain(given).unique().map(VolumeId::from).collect()
    }

    // The content's UID, and not the group's: a copy of a content must not own the original's snapshots.
    fn description(&self, volume: &VolumeId) -> String {
        format!("{PREFIX}{}-{}-{volume}", self.metadata.uid, self.attempt())
    }

    fn attempt_of(&self, snapshot: &Snapshot) -> Option<u32> {
        let rest = snapshot.description.strip_prefix(PREFIX)?;
        let rest = rest.strip_prefix(&self.metadata.uid)?.strip_prefix('-')?;
        let (attempt, volume) = rest.split_once('-')?;
        (volume == snapshot.volume.as_str()).then_some(attempt.parse().ok()?)
    }

    fn error(&self) -> Option<&str> {
        let message = self.status.error.as_ref().map(|it| it.message.as_str());
        message.filter(|message| !message.is_empty())
    }
}
