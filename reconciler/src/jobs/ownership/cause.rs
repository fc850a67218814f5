//! Every reason for which a volume waits. Each message names the cause and the remedy.

use std::fmt;

use itertools::Itertools;
use volwarden_shared::markers::vm::GIVE_UP_DISKS;

use crate::volume::{Action, User};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
pub enum Cause {
    #[error("claim {0} does not exist; create it, or take it out of the VM's volumes")]
    ClaimNotFound(String),
    #[error("claim {0} is not bound to a volume yet; `kubectl describe pvc {0}` says why")]
    ClaimNotBound(String),
    #[error(
        "claim {0} is not served by the vSphere CSI driver; use a claim of a vSphere StorageClass"
    )]
    ClaimOfAnotherDriver(String),
    #[error("claim {0} is being deleted; take it out of the VM's volumes")]
    ClaimTerminating(String),
    #[error("it is a file share, which cannot be a VM's disk; mount it from the guest instead")]
    FileVolume,

    #[error(
        "no VirtualMachine of the attachment's name and namespace has instance UUID {0}; \
         if the VM was deleted and made again, delete this attachment, and VM Operator makes a new one"
    )]
    VmNotInNamespace(String),
    #[error(
        "the attachment has lost its owner reference, so VM Operator no longer updates it; \
         delete it, and VM Operator makes a new one while the disks stay attached"
    )]
    AttachmentDisowned,
    #[error(
        "vCenter has no VM with instance UUID {0}; delete the VirtualMachine, or restore the VM"
    )]
    VmNotInVCenter(String),
    #[error("vCenter has lost touch with the VM; reconnect its host and datastores")]
    VmDisconnected,
    #[error("waiting for a task on the VM to end")]
    VmBusy,
    #[error("waiting for VM Operator to finish the revert")]
    Reverting,
    #[error("waiting for VM Operator to fill in the VM's status")]
    VmStatusEmpty,
    #[error(
        "only one of the VM and its attachment lists the claim; waiting for VM Operator to update the attachment"
    )]
    AttachmentOutOfDate,
    #[error("work on the VM is paused; `kubectl volwarden resume` restarts it")]
    Paused,
    #[error(
        "slot {0} of the VM has another disk; remove that disk, or give this volume another slot"
    )]
    SlotTaken(String),
    #[error(
        "the disk is in slot {0} of the VM, which asks for another; \
         take the claim out of the VM's volumes, and add it again once the disk has left"
    )]
    WrongSlot(String),
    #[error("the VM has no free SCSI slot; remove a disk, or add a controller")]
    NoFreeSlot,
    #[error(
        "the VM has the claim's disk but does not list it, and nothing records who attached it; \
         to detach it, add the claim to the VM's volumes, and take it out once it shows as attached"
    )]
    UnlistedDisk,

    #[error("vCenter could not be read, and will be tried again: {0}")]
    VCenterUnavailable(String),
    #[error("waiting to see what became of the last call to CNS")]
    AwaitingCns,
    #[error(
        "vCenter's task {0} may concern the volume, and has run for over ten minutes; \
         let it end, or cancel it in vCenter"
    )]
    TaskRunning(String),
    #[error("waiting for the VM's deletion to be held")]
    AwaitingHold,
    #[error("waiting for other work on the volume to end")]
    VolumeBusy,
    #[error("waiting for VolumeMove {0} to end")]
    VolumeMoving(String),
    #[error("waiting for the probe to show that this vCenter gives a disk its id back")]
    Probing,
    #[error(
        "{0} also writes attachment statuses, so nothing new is started; turn that controller off, or Volwarden's ownership"
    )]
    AnotherController(String),
    #[error("could not {0}, and will try again: {1}")]
    Failed(Action, String),
    #[error(
        "could not hold the VM's deletion, so its disks stay in CNS; \
         make Volwarden's reconciler a privileged user of VM Operator: {0}"
    )]
    HoldRefused(String),
    #[error(
        "the VM's deletion is not held, so it gets no plain disk; remove its annotation {GIVE_UP_DISKS}"
    )]
    #[strum(serialize = "HoldRefused")]
    DisksGivenUp,

    #[error(
        "VM {0} holds the disk; take it out of that VM's volumes, and delete the snapshots that retain it"
    )]
    HeldByAnotherVm(String),
    #[error("waiting for the disk to return to CNS")]
    Returning,
    #[error(
        "CNS does not have the volume; if its disk exists, `kubectl volwarden sync` registers it"
    )]
    NotInCns,
    #[error(
        "CNS does not have the volume, so the VM may have its disk, and is not destroyed; \
         register the disk with `kubectl volwarden sync`, or delete the claim to give it up"
    )]
    #[strum(serialize = "NotInCns")]
    UnaccountedFor,
    #[error(
        "the disk is out of CNS, and nothing says where, so no held VM of this namespace is destroyed; \
         name its file with `kubectl volwarden resolve --file`, or give the disk up with `--abandon`"
    )]
    RecordMissing,
    #[error(
        "the volume has snapshots of its own, which a plain disk cannot keep: {handles}; \
         delete the VolumeSnapshot whose content has each handle, or where there is none, \
         run `govc disk.snapshot.rm` with the two ids in the handle"
    )]
    HasSnapshots { handles: Names },
    #[error(
        "the disk has changed block tracking on, and the VM has not; turn it off for the disk \
         in the backup tool that set it, or turn it on for the VM, which then gets the disk through CNS"
    )]
    ChangedBlockTracking,
    #[error("the disk is a linked clone; copy it to a volume of its own")]
    LinkedClone,
    #[error("the disk is in use by {0}; free it there first")]
    InUse(String),
    #[error("{0}")]
    VmUnreadable(User),

    #[error(
        "vSphere will not remove a disk that a VM snapshot holds; delete {snapshots} ({fault})"
    )]
    DetachBlocked { snapshots: Names, fault: String },
    #[error("the disk now exists only in VM snapshots; revert to one of {0}, or delete them")]
    OnlyInSnapshots(Names),
    #[error("the drain waits for the VM to be powered off")]
    DrainNeedsPowerOff,
    #[error("the drain waits for the VM snapshots that hold the disk; delete {0}")]
    DrainNeedsNoSnapshots(Names),

    #[error(
        "{0}; find or restore the file and run `kubectl volwarden resolve --file`, or give the disk up with `--abandon`"
    )]
    DiskLost(String),
    #[error(
        "{0}; choose the file with `kubectl volwarden resolve --file`, or move the others away"
    )]
    DiskAmbiguous(String),
    #[error(
        "no readable file has the disk's UUID, and vCenter cannot read {0}; repair those or move them away, \
         or name the disk's file with `kubectl volwarden resolve --file`"
    )]
    #[strum(serialize = "DiskAmbiguous")]
    FilesUnreadable(Names),
    /// `resolve` is no remedy here: it refuses the parent, and the delta has outdated writes.
    #[error(
        "{parent} has the newest writes, but is the parent of {delta}, which was left behind; move that delta to another folder"
    )]
    #[strum(serialize = "DiskAmbiguous")]
    DeltaLeftBehind { parent: Names, delta: Names },
    #[error(
        "{0} may be a delta that a revert left behind; \
         if its parent has not been written since, choose it with `kubectl volwarden resolve --file`, \
         and otherwise move it to another folder"
    )]
    #[strum(serialize = "DiskAmbiguous")]
    DeltaInDoubt(Names),
    #[error("the newest writes are in a delta that {0}; merge it into its base disk in vCenter")]
    NeedsConsolidation(String),
    #[error(
        "CNS took the disk back as {0}, not under its own id, and the data is intact; \
         make a PersistentVolume for the new id, then run `kubectl volwarden resolve --abandon` on the old claim"
    )]
    VolumeIdChanged(String),
    #[error("the answer {answer:?} cannot be used, because {why}: {stuck}")]
    AnswerRejected {
        answer: String,
        why: String,
        stuck: Box<Cause>,
    },
}

impl Cause {
    /// The condition's reason. These words are part of the API.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::AnswerRejected { stuck, .. } => stuck.reason(),
            other => other.into(),
        }
    }

    /// Whether only a person can end the wait.
    pub fn is_stuck(&self) -> bool {
        volwarden_shared::api::CsiVolumeInfo::STUCK.contains(&self.reason())
    }

    /// Whether the wait should be short, and nothing will announce its end.
    pub fn is_brief(&self) -> bool {
        use Cause::{AwaitingCns, Probing, VmBusy, VolumeBusy, VolumeMoving};
        matches!(
            self,
            VmBusy | AwaitingCns | VolumeBusy | VolumeMoving(_) | Probing
        )
    }

    pub fn is_routine(&self) -> bool {
        is_routine(self.reason())
    }
}

impl From<User> for Cause {
    fn from(user: User) -> Self {
        Self::InUse(match user {
            User::Node(node) => format!("node {node}"),
            User::Vm(vm) => format!("VM {vm:?} or its snapshots"),
            User::Consumer(vm) => format!("VM {vm}"),
            User::Perhaps(_) => return Self::VmUnreadable(user),
        })
    }
}

/// Whether a condition with this reason is part of normal work, and no cause for a warning.
pub fn is_routine(reason: &str) -> bool {
    const REASONS: [&str; 12] = [
        "Attaching",
        "AttachmentOutOfDate",
        "AwaitingCns",
        "AwaitingHold",
        "Detaching",
        "Probing",
        "Returning",
        "Reverting",
        "VmBusy",
        "VmStatusEmpty",
        "VolumeBusy",
        "VolumeMoving",
    ];
    REASONS.contains(&reason)
}

/// A list for a message, cut short when it is long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Names(Vec<String>);

impl<T: ToString> FromIterator<T> for Names {
    fn from_iter<I: IntoIterator<Item = T>>(names: I) -> Self {
        Self(names.into_iter().map(|name| name.to_string()).collect())
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 5;
        let shown = self.0.iter().take(SHOWN);
        write!(f, "{:?}", shown.format(", "))?;
        match self.0.len().saturating_sub(SHOWN) {
            0 => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}
