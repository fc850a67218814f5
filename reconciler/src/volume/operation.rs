//! Work on a volume, from its sending to its outcome, which may come hours later and to another leader.
//!
//! A job stores its intent in its own objects before a call. Once the call's task has run for a moment,
//! the runner stores an [`Operation`] too. A call with no such record is a [`Doubt`].

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use strum::Display;
use volwarden_vsphere::{Error, FaultKind, Registered, RunningTask, VolumeId};

/// A wait for a task is routine for this long.
const LONG: SignedDuration = SignedDuration::from_mins(10);

/// The kinds of work that can fail, each worded to follow "could not". Their names are stored.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Deserialize, Serialize,
)]
pub enum Action {
    #[strum(to_string = "store the volume's state")]
    Record,
    #[strum(to_string = "write a status or a marker")]
    Report,
    #[strum(to_string = "change the VM's markers")]
    MarkVm,
    #[strum(to_string = "take the volume out of CNS")]
    Unregister,
    #[strum(to_string = "acknowledge the unregister")]
    Acknowledge,
    #[strum(to_string = "return the disk to CNS")]
    Register,
    #[strum(to_string = "give the volume its storage policy back")]
    RestorePolicy,
    #[strum(to_string = "update the volume's metadata")]
    UpdateMetadata,
    #[strum(to_string = "remove the orphan from CNS")]
    RemoveOrphan,
    #[strum(to_string = "snapshot the volume")]
    Snapshot,
    #[strum(to_string = "have a node's disks found and flushed")]
    Prepare,
    #[strum(to_string = "have a node's disks held still")]
    Hold,
    #[strum(to_string = "have a node's disks released")]
    Release,
    #[strum(to_string = "delete a snapshot of the volume")]
    DeleteSnapshot,
    #[strum(to_string = "attach the volume through CNS")]
    AttachThroughCns,
    #[strum(to_string = "detach the volume through CNS")]
    DetachThroughCns,
    #[strum(to_string = "have the disk outlive its VM")]
    KeepAfterDeleteVm,
    #[strum(to_string = "add the disk to the VM")]
    Add,
    #[strum(to_string = "remove the disk from the VM")]
    Remove,
    #[strum(to_string = "call off the attach")]
    Fence,
    #[strum(to_string = "remove the VM's snapshots")]
    RemoveSnapshots,
    #[strum(to_string = "consolidate the VM's disks")]
    Consolidate,
    #[strum(to_string = "power the VM off")]
    PowerOff,
    #[strum(to_string = "create the run's group")]
    StartRun,
    #[strum(to_string = "delete an old group")]
    Prune,
    #[strum(to_string = "move the volume")]
    Relocate,
    #[strum(to_string = "suspend or resume provisioning")]
    MarkSuspension,
}

/// How a piece of work ended. A registration says which id CNS has for the disk.
pub type Outcome = Result<Option<Registered>, Failure>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// It was planned from an older world, or depended on work that failed. Nothing is wrong.
    #[error("the world has changed since it was read")]
    Overtaken,
    #[error("{0}")]
    Cluster(String),
    #[error("{}", .0.summary())]
    Vcenter(#[from] Error),
}

impl Failure {
    /// Only a reconfigure and a fence name the VM's change version. For any other call, `ConcurrentAccess`
    /// says that vCenter is busy with something else, so the call must back off.
    pub fn of_call(action: Action, error: Error) -> Self {
        let names_version = matches!(action, Action::Add | Action::Remove | Action::Fence);
        if names_version && error.is(&FaultKind::ConcurrentAccess) {
            return Self::Overtaken;
        }
        Self::Vcenter(error)
    }

    /// Whether the work may have been done, or may still be. A failed write may have followed a call.
    pub fn is_in_doubt(&self) -> bool {
        matches!(self, Self::Cluster(_) | Self::Vcenter(Error::Unknown(_)))
    }

    /// Whether vCenter turned the call down for what it asked, and not for when or by whom it was asked.
    pub fn is_lasting(&self) -> bool {
        use FaultKind::{ConcurrentAccess, NoPermission, NotAuthenticated, TaskInProgress};
        let passing = [
            TaskInProgress,
            ConcurrentAccess,
            NotAuthenticated,
            NoPermission,
        ];
        matches!(self, Self::Vcenter(error @ Error::Refused(_)) if !passing.iter().any(|kind| error.is(kind)))
    }
}

/// A task that holds a volume until it ends, whichever process started it (S3). It is stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Operation {
    #[serde(rename = "volumeID")]
    pub volume: String,
    pub action: Action,
    /// The job's work that sent it, and gets its outcome.
    pub owner: String,
    pub vcenter: String,
    pub task: String,
    pub sent_at: Timestamp,
}

impl Operation {
    pub fn volume(&self) -> VolumeId {
        self.volume.as_str().into()
    }
}

/// Whether a wait for a task that began then has gone on for long enough to tell a person.
pub fn is_long(since: Timestamp, now: Timestamp) -> bool {
    now.duration_since(since) >= LONG
}

/// A call that may have been sent, and whose task is not known (S5).
#[derive(Clone, Copy, Debug)]
pub struct Doubt {
    /// The last moment at which it can reach vCenter.
    arrives_by: Timestamp,
}

impl Doubt {
    pub fn new(sent_by: Timestamp, settle_time: Duration) -> Self {
        let arrives_by = sent_by.checked_add(settle_time).unwrap_or(Timestamp::MAX);
        Self { arrives_by }
    }

    pub fn has_arrived(self, now: Timestamp) -> bool {
        self.arrives_by <= now
    }

    /// A running task that may be the call. One that began later is not, so a busy vCenter holds nothing up.
    pub fn suspect(self, tasks: &[RunningTask]) -> Option<&RunningTask> {
        let began_later =
            |task: &RunningTask| task.absent_at.is_some_and(|then| self.has_arrived(then));
        let suspects = tasks.iter().filter(|task| !began_later(task));
        suspects.min_by_key(|task| (task.first_seen, &task.id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_change_to_the_vm_can_be_overtaken() {
        let fault = volwarden_vsphere::Fault {
            kind: FaultKind::ConcurrentAccess,
            ..Default::default()
        };
        let of = |action| Failure::of_call(action, fault.clone().into());
        assert_eq!(of(Action::Fence), Failure::Overtaken);
        assert!(matches!(of(Action::Register), Failure::Vcenter(_)));
        assert!(!of(Action::DetachThroughCns).is_lasting());
    }
}
