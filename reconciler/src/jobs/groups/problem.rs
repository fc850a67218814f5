//! Why a group is not ready, or not yet gone. Each message names the cause and the remedy.

use std::time::Duration;

use humantime::format_duration;
use volwarden_shared::Key;

use super::record::GAVE_UP_MESSAGE;

/// A member, named as its user knows it.
#[derive(Clone, Debug, PartialEq, Eq, strum::Display)]
pub enum Name {
    #[strum(to_string = "claim {0}")]
    Claim(Key),
    #[strum(to_string = "volume {0:?}")]
    Volume(String),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    #[error(
        "the VolumeGroupSnapshotContent CRD has no field for handle pairs, so no snapshot was taken; \
         install the CRDs and the snapshot controller of v8.2 or later"
    )]
    NoPairList,
    #[error(
        "the content names no volume or snapshot; delete it, and create it again with its source"
    )]
    NoSource,
    #[error(
        "class {0:?} does not exist or is another driver's; create it for csi.vsphere.vmware.com"
    )]
    NoClass(String),
    #[error("class {0:?} cannot be used: {1}")]
    BadClass(String, String),
    #[error(
        "the snapshot controller ignores matchExpressions, so it may have selected other claims than \
         you meant; create the group again with matchLabels alone"
    )]
    Expressions,
    #[error(
        "{member} is out of CNS, because VM {vm} holds its disk; take a VirtualMachineSnapshot of that \
         VM instead, or remove the claim from the VM and its snapshots"
    )]
    OutOfCns { member: Name, vm: String },
    #[error(
        "{0} is missing from CNS; have its disk registered again with `kubectl volwarden sync`, or \
         create the group again without it"
    )]
    Missing(Name),
    #[error(
        "a VM may have the disk of {0}, and no CsiVolumeInfo says which; `kubectl volwarden explain` on \
         the claim says what it waits for"
    )]
    RecordMissing(Name),
    #[error(
        "its VolumeGroupSnapshot {0} is gone; delete this content, or if it is ready and is to stay, set \
         its deletionPolicy to Retain"
    )]
    NoGroup(Key),
    #[error("{0} is a file volume, which CNS cannot snapshot; create the group again without it")]
    FileVolume(Name),
    #[error(
        "{0} is an in-tree volume, which the driver cannot restore; create the group again without it"
    )]
    InTree(Name),
    #[error(
        "{0} already has the {1} snapshots that the driver's limit allows; raise the limit in \
         the driver's configuration, or delete one of them: {2}"
    )]
    AtLimit(Name, usize, String),
    #[error(
        "{0} is attached, and CNS cannot cut several volumes at one instant; detach the group's claims, \
         turn on the agent with the chart value `agent.enabled` (it freezes them under a class with \
         `consistency: frozen`), or use a class with the parameter `consistency: per-volume` to accept \
         cuts at different times"
    )]
    Attached(Name),
    #[error(
        "{0} is attached to a VM that is not a node, where no agent can watch it; detach it, or use a \
         class with the parameter `consistency: per-volume` to accept cuts at different times"
    )]
    OnAnotherVm(Name),
    #[error(
        "{0} is attached for a claim that is not in the group's namespace, so it cannot be frozen or \
         watched; create the group again without it"
    )]
    NotOwn(Name),
    #[error(
        "{0} is being attached or detached, or its VolumeAttachment names no disk; if this lasts, look \
         at that VolumeAttachment's status"
    )]
    Attaching(Name),
    #[error(
        "the agent on node {node} has not reported the thaw of an earlier attempt; see that its Pod runs, \
         or once nothing is frozen there, run `kubectl delete volumefreeze {name}`"
    )]
    NotThawed { node: String, name: String },
    #[error(
        "{0} was written to while the group was cut, so the attempt was rolled back; use a class with \
         the parameter `consistency: frozen`, or freeze the volumes yourself until the group is ready"
    )]
    Written(Name),
    #[error(
        "{0} was written to although it was frozen, so the attempt was rolled back; find what else \
         thaws it, such as a backup's hook, or what writes to its device"
    )]
    WrittenWhileFrozen(Name),
    #[error(
        "{0} was written to while the group was cut, so the attempt was rolled back; a raw block volume \
         cannot be frozen, so pause its writer until the group is ready"
    )]
    RawWritten(Name),
    #[error(
        "the cuts did not end within {}, so the attempt was rolled back; raise the class's \
         `freezeTimeout`, which may be up to 5m. They took {}",
        format_duration(*.0),
        .1
    )]
    TimedOut(Duration, String),
    #[error(
        "the agent on node {node} cannot vouch for {subject}, so the attempt was rolled back: {message}"
    )]
    Voided {
        node: String,
        subject: String,
        message: String,
    },
    #[error(
        "an attempt was rolled back: {0}; `kubectl volwarden doctor` checks the agents, and a disk that \
         is slow to flush needs a higher `freezeTimeout` in the class"
    )]
    NoAnswer(String),
    #[error(
        "CNS took snapshot {0} but failed to record it, and another try could leak another; remove it \
         with `govc disk.snapshot.rm VOLUME SNAPSHOT`, then create the group again"
    )]
    Unrecorded(String),
    #[error("vCenter cannot tell the state of {0}: {1}")]
    Unknown(Name, String),
    #[error("{1} has {0}; this goes on when that ends")]
    Moving(Name, String),
    #[error(
        "vCenter task {task} has run for over ten minutes, and {member} must wait for it; let it end, \
         or cancel it in vCenter"
    )]
    TaskRunning { member: Name, task: String },
    #[error("CNS did not snapshot {member}, so the whole attempt was rolled back: {reason}")]
    NotCut { member: Name, reason: String },
    #[error(
        "an attempt was rolled back, because it was interrupted or a volume was attached or detached during it"
    )]
    Interrupted,
    #[error("CNS did not delete snapshot {handle}: {reason}")]
    NotDeleted { handle: String, reason: String },
    #[error(
        "{0} is missing from CNS, so its snapshot cannot be deleted yet; have it registered again with \
         `kubectl volwarden sync`, or `orphans pv` if it has no PV, or set this content's deletionPolicy \
         to Retain to leave the snapshot"
    )]
    Unreachable(Name),
    #[error(
        "{0:?} is not of the form <volume id>+<snapshot id>; create the content again with such handles"
    )]
    BadHandle(String),
    #[error("CNS has no snapshot {0:?}; create the content again with the handles that CNS lists")]
    NoSnapshot(String),
    #[error(
        "Volwarden would {action} {count} CNS snapshot(s), but is in observe mode; set mode: enforce"
    )]
    Observing { action: &'static str, count: usize },
    #[error(
        "{GAVE_UP_MESSAGE} after {limit}; delete the group and create it again. The last failure: {last}"
    )]
    GaveUp { limit: Limit, last: String },
}

/// What ends a group's attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Limit {
    #[error("{}, the class's `deadline`", format_duration(*.0))]
    Deadline(Duration),
    #[error("{0} freezes, to spare the workload")]
    Freezes(u32),
}

impl Problem {
    /// For a metric's label.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::NoPairList | Self::NoClass(_) | Self::BadClass(..) => "setup",
            Self::NoSource
            | Self::NoGroup(_)
            | Self::Expressions
            | Self::BadHandle(_)
            | Self::NoSnapshot(_) => "source",
            Self::OutOfCns { .. }
            | Self::RecordMissing(_)
            | Self::Missing(_)
            | Self::FileVolume(_)
            | Self::NotOwn(_)
            | Self::Moving(..)
            | Self::InTree(_) => "member",
            Self::AtLimit(..) => "limit",
            Self::Attached(_) | Self::OnAnotherVm(_) | Self::Attaching(_) => "attached",
            Self::Written(_) | Self::WrittenWhileFrozen(_) | Self::RawWritten(_) => "written",
            Self::NotThawed { .. } | Self::Voided { .. } | Self::NoAnswer(_) => "agent",
            Self::TimedOut(..) => "freeze-timeout",
            Self::Unrecorded(_) => "unrecorded",
            Self::Unknown(..) | Self::TaskRunning { .. } | Self::NotCut { .. } => "vcenter",
            Self::Interrupted => "interrupted",
            Self::NotDeleted { .. } | Self::Unreachable(_) => "deletion",
            Self::Observing { .. } => "observe",
            Self::GaveUp { .. } => "deadline",
        }
    }
}
