//! What names a piece of sync's work, what a round reads of it, and what it leaves for the next.

use std::fmt;

use jiff::Timestamp;
use volwarden_shared::api::{OrphanVolume, OrphanVolumeStatus, VolumeChange};
use volwarden_shared::views::PersistentVolume;
use volwarden_vsphere::{DatastorePath, Fcd, Registered, Volume, VolumeId};

use super::cluster::{Target, Wanted};
use super::departure::Departure;
use super::problem::Problem;
use super::repair::Occasion;
use crate::volume::{Action, Failure, Outcome};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub vcenter: String,
    pub target: Target,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.target, self.vcenter)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub ticket: Ticket,
    /// A PV whose deletion has not been dealt with. It knows things that CNS does not.
    pub deleted: Option<PersistentVolume>,
    /// When its bound PV was first seen without its claim.
    pub claimless_since: Option<Timestamp>,
    pub turn: Turn,
    pub findings: Findings,
}

/// What a pass adds to a key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ticket {
    pub occasion: Occasion,
    /// The volume as the pass's page showed it, which saves the first round asking again.
    pub listed: Option<Volume>,
    /// The pass chose this orphan for removal.
    pub swept: bool,
}

/// What lasts only while one round follows another at once.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Turn {
    /// The call whose outcome the next plan goes on from.
    pub ended: Option<(Action, Outcome)>,
    /// Whether all that was planned with that call is known to be done.
    pub is_complete: bool,
    /// How many vCenters have refused a registration for want of the disk.
    pub lacking_disk: usize,
    /// The cache may still show the OrphanVolume that was deleted.
    pub has_withdrawn: bool,
    pub is_orphan: bool,
}

impl Turn {
    /// How the last call ended, if it was for this.
    pub fn outcome(&self, action: Action) -> Option<&Outcome> {
        let (ended, outcome) = self.ended.as_ref()?;
        (*ended == action).then_some(outcome)
    }

    pub fn failure(&self, action: Action) -> Option<&Failure> {
        self.outcome(action)?.as_ref().err()
    }

    pub fn registered(&self) -> Option<&Registered> {
        self.outcome(Action::Register)?.as_ref().ok()?.as_ref()
    }
}

/// What came of a turn, for the log and the pass. No round reads it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Findings {
    /// What was written, or in observe mode would have been.
    pub change: Option<VolumeChange>,
    /// Set while the volume is an orphan that CNS lists under this cluster's id or a former one.
    pub orphan: Option<OrphanVolumeStatus>,
    /// Why the volume could not be had.
    pub wait: Option<Problem>,
}

#[derive(Debug)]
pub struct World {
    pub key: Key,
    pub may_write: bool,
    pub now: Timestamp,
    pub occasion: Occasion,
    pub claimless_since: Option<Timestamp>,
    pub turn: Turn,
    pub subject: Subject,
}

#[derive(Debug)]
pub enum Subject {
    Nothing,
    /// Other work, or a task, has the volume.
    Busy(Problem),
    /// The OrphanVolumes of a volume that a PV names again.
    TakenBack(Vec<OrphanVolume>),
    /// The cluster, read live, wants it in CNS. With what CNS has, and the vCenters that may have its disk.
    Wanted(VolumeId, Wanted, Option<Volume>, Vec<String>),
    /// An in-tree disk with no id, which nothing else uses.
    InTree(DatastorePath, Wanted),
    /// CNS has just answered a registration. This is from the caches.
    Registered(Option<Wanted>),
    /// An orphan that CNS lists.
    Listed(Orphan, Removal),
    /// An orphan that CNS does not list.
    Unlisted(Orphan, Search),
}

#[derive(Debug)]
pub struct Orphan {
    pub id: VolumeId,
    pub record: Option<OrphanVolume>,
    /// What the volume's last PV said, if that is not yet in the object's status.
    pub departure: Option<Departure>,
    /// What it should say, or if CNS does not list the volume, what was last known.
    pub status: OrphanVolumeStatus,
}

impl Orphan {
    /// `None` between an object's creation and the first write of its status.
    pub fn stored(&self) -> Option<&OrphanVolumeStatus> {
        Some(&self.record.as_ref()?.status).filter(|status| !status.vcenter.is_empty())
    }

    pub fn is_requested(&self) -> bool {
        self.record.as_ref().is_some_and(|it| it.spec.unregister)
    }

    /// Whether nothing blocks a removal that a person asked for, or a pass chose from the same metadata.
    pub fn is_due(&self, swept: bool) -> bool {
        let stored = self.stored().map(|it| &it.cns_metadata);
        let is_unchanged = stored == Some(&self.status.cns_metadata);
        let is_chosen = swept && is_unchanged && self.status.former_cluster.is_empty();
        self.status.blocked_by.is_none() && (self.is_requested() || is_chosen)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    /// CNS lists it only under another cluster's id.
    Foreign,
    NotDue,
    /// The cluster was not listed, since this round will send no call.
    Unconfirmed,
    /// The caches lag, and bring the volume back when they catch up.
    Refuted,
    Confirmed,
}

/// Where the disk of an orphan that CNS does not list is.
#[derive(Debug)]
pub enum Search {
    /// Where the status says, or it is a file share, which cannot be looked for.
    Unmoved,
    /// On the vCenter with this host.
    Found(String, Fcd),
    Gone,
    /// Why it could not be looked for everywhere.
    Failed(String),
}
