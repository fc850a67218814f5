//! Why a group is not ready, or not yet gone. Each message names the cause and the remedy.

use std::{fmt, time::Duration};

use humantime::format_duration;
use itertools::Itertools;
use volwarden_shared::Key;
use volwarden_vsphere::VolumeId;

use super::slots::Slot;

/// A member, named as its user knows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Name {
    Claim(Key),
    Volume(VolumeId),
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Claim(claim) => write!(f, "claim {claim}"),
            Self::Volume(volume) => write!(f, "volume {:?}", volume.as_str()),
        }
    }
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
    #[error("class {class:?} cannot be used: {reason}")]
    BadClass { class: String, reason: String },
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
        "{member} already has the {limit} snapshots that the driver's limit allows; raise the limit in \
         the driver's configuration, or delete one of them: {}",
        slots.iter().join("; ")
    )]
    AtLimit {
        member: Name,
        limit: usize,
        slots: Vec<Slot>,
    },
    #[error(
        "{0} is attached, and CNS cannot cut several volumes at one instant; detach the group's claims, \
         or use a class with the parameter `consistency: per-volume` to accept cuts at different times"
    )]
    Attached(Name),
    #[error(
        "CNS took snapshot {0} but failed to record it, and another try could leak another; remove it \
         with `govc disk.snapshot.rm VOLUME SNAPSHOT`, then create the group again"
    )]
    Unrecorded(String),
    #[error("vCenter cannot tell the state of {member}: {reason}")]
    Unknown { member: Name, reason: String },
    #[error("CNS did not snapshot {member}, so the whole attempt was rolled back: {reason}")]
    NotCut { member: Name, reason: String },
    #[error(
        "an attempt was rolled back, because it was interrupted or a volume was attached during it"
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
        "{} after {}, the class's `deadline`; delete the group and create it again. The last failure: {last}",
        Self::GAVE_UP,
        format_duration(*.deadline)
    )]
    GaveUp { deadline: Duration, last: String },
}

impl Problem {
    /// Starts the one message that is final.
    pub const GAVE_UP: &str = "gave up";

    /// For a metric's label.
    pub fn cause(&self) -> &'static str {
        match self {
            Self::NoPairList | Self::NoClass(_) | Self::BadClass { .. } => "setup",
            Self::NoSource
            | Self::NoGroup(_)
            | Self::Expressions
            | Self::BadHandle(_)
            | Self::NoSnapshot(_) => "source",
            Self::OutOfCns { .. }
            | Self::RecordMissing(_)
            | Self::Missing(_)
            | Self::FileVolume(_)
            | Self::InTree(_) => "member",
            Self::AtLimit { .. } => "limit",
            Self::Attached(_) => "attached",
            Self::Unrecorded(_) => "unrecorded",
            Self::Unknown { .. } | Self::NotCut { .. } => "vcenter",
            Self::Interrupted => "interrupted",
            Self::NotDeleted { .. } | Self::Unreachable(_) => "deletion",
            Self::Observing { .. } => "observe",
            Self::GaveUp { .. } => "deadline",
        }
    }
}
