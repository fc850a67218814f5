//! What a plan can ask for. Nothing here leaves the executor a choice.

use volwarden_shared::{
    Meta, MetaPatch,
    api::CsiVolumeInfoStatus,
    views::{AttachmentStatus, DiskHolder},
};
use volwarden_vsphere::{self as vsphere, DatastorePath, Disk, NewDisk, VolumeId};

use super::{cause::Cause, world::Look};

/// One round's work. Once it is done, the world is read again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    /// Facts to read before planning again. While there are any, the rest is provisional.
    pub looks: Vec<(Option<VolumeId>, Look)>,
    /// The attachment's new status, which is stored before any step.
    pub report: Option<AttachmentStatus>,
    /// At most one a volume. They run concurrently.
    pub steps: Vec<(VolumeId, Step)>,
    /// The one change to the vCenter VM, made only in a round with no steps.
    pub change: Option<Change>,
    pub marks: Vec<Mark>,
    /// Why claims wait, by name.
    pub waits: Vec<(String, Cause)>,
    /// Whether to look again though no claim waits: vCenter could not be read, or a change to the
    /// VM's markers has to wait.
    pub deferred: bool,
}

impl Plan {
    pub fn has_work(&self) -> bool {
        self.report.is_some()
            || !self.steps.is_empty()
            || self.change.is_some()
            || !self.marks.is_empty()
    }
}

/// Work on one volume. Each status is stored, by compare-and-swap, before the call beside it (S2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Stores the status, and brings the markers of the record, the claim and the PersistentVolume into line with it.
    Record(CsiVolumeInfoStatus),
    /// Like `Record`, and uses up a person's answer.
    Resolve(CsiVolumeInfoStatus),
    /// Like `Record`, for a disk that left CNS unrecorded: its UUID is first read from its file.
    RecordStray(CsiVolumeInfoStatus, DatastorePath),
    /// Deletes a record that is a copy, or describes an earlier life of the volume.
    Discard(Meta),
    /// Takes every marker, and any blank record, from a volume that CNS has.
    Unmark,
    Unregister(CsiVolumeInfoStatus),
    Acknowledge,
    Register(CsiVolumeInfoStatus, DatastorePath),
    /// Gives a returned disk the status's policy, and then stores the status.
    RestorePolicy(CsiVolumeInfoStatus),
    AttachThroughCns(vsphere::Attachment),
    DetachThroughCns,
    MarkClaim(Box<MetaPatch>),
    MarkVolume(HolderMark),
}

/// A change to the holder that a PersistentVolume names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HolderMark {
    Set(DiskHolder),
    Clear,
}

/// A change to the vCenter VM, and the volumes for whose sake it is made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    Reconfigure {
        adds: Vec<(VolumeId, NewDisk)>,
        removes: Vec<(VolumeId, Disk)>,
    },
    /// Advances the change version, so that no earlier add can still land, and then stores the statuses.
    Fence(Vec<(VolumeId, CsiVolumeInfoStatus)>),
    RemoveSnapshots(Vec<VolumeId>),
    Consolidate(Vec<VolumeId>),
    PowerOff(Vec<VolumeId>),
}

/// A change to the markers of the VM or one of its companions.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mark {
    Vm(MetaPatch),
    Attachment(MetaPatch),
    Snapshot(MetaPatch),
}

/// The kinds of work that can fail, each worded to follow "could not".
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Action {
    #[strum(to_string = "store the volume's state")]
    Record,
    #[strum(to_string = "take the volume out of CNS")]
    Unregister,
    #[strum(to_string = "acknowledge the unregister")]
    Acknowledge,
    #[strum(to_string = "return the disk to CNS")]
    Register,
    #[strum(to_string = "give the volume its storage policy back")]
    RestorePolicy,
    #[strum(to_string = "attach the volume through CNS")]
    AttachThroughCns,
    #[strum(to_string = "detach the volume through CNS")]
    DetachThroughCns,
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
    #[strum(to_string = "change the VM's markers")]
    MarkVm,
}

impl Step {
    pub fn action(&self) -> Action {
        match self {
            Self::Record(_)
            | Self::Resolve(_)
            | Self::RecordStray(..)
            | Self::Discard(_)
            | Self::Unmark
            | Self::MarkClaim(_)
            | Self::MarkVolume(_) => Action::Record,
            Self::Unregister(_) => Action::Unregister,
            Self::Acknowledge => Action::Acknowledge,
            Self::Register(..) => Action::Register,
            Self::RestorePolicy(_) => Action::RestorePolicy,
            Self::AttachThroughCns(_) => Action::AttachThroughCns,
            Self::DetachThroughCns => Action::DetachThroughCns,
        }
    }

    /// The status that the step stores, if it stores one.
    pub fn status_mut(&mut self) -> Option<&mut CsiVolumeInfoStatus> {
        match self {
            Self::Record(status)
            | Self::Resolve(status)
            | Self::RecordStray(status, _)
            | Self::Unregister(status)
            | Self::RestorePolicy(status)
            | Self::Register(status, _) => Some(status),
            _ => None,
        }
    }

    /// Whether the attachment's status must be stored first, as the record of this step's intent.
    pub fn follows_report(&self) -> bool {
        matches!(self, Self::Acknowledge | Self::AttachThroughCns(_))
    }
}

impl Change {
    /// What a failure of the change counts against.
    pub fn actions(&self) -> Vec<(VolumeId, Action)> {
        let each = |ids: &[VolumeId], action| ids.iter().map(|id| (id.clone(), action)).collect();
        match self {
            Self::Reconfigure { adds, removes } => {
                let adds = adds.iter().map(|(id, _)| (id.clone(), Action::Add));
                adds.chain(removes.iter().map(|(id, _)| (id.clone(), Action::Remove)))
                    .collect()
            }
            Self::Fence(cancelled) => cancelled
                .iter()
                .map(|(id, _)| (id.clone(), Action::Fence))
                .collect(),
            Self::RemoveSnapshots(ids) => each(ids, Action::RemoveSnapshots),
            Self::Consolidate(ids) => each(ids, Action::Consolidate),
            Self::PowerOff(ids) => each(ids, Action::PowerOff),
        }
    }
}
