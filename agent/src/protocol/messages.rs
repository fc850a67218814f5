//! What the agent sees, what it does, and what comes of that.

use volwarden_shared::api::{
    DiskCounters, FreezeFault, FreezePhase, FreezeRequest, FreezeStep, VolumeFreeze,
    VolumeFreezeStatus,
};

use super::record::{Mark, Record};

/// Everything that a decision rests on. None of it takes a call that could block.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Seen {
    /// This node's VolumeFreezes, as the watch last showed them.
    pub objects: Vec<Object>,
    pub record: Option<Record>,
    /// Whether the record's deadline has passed.
    pub is_overdue: bool,
    pub has_watchdog: bool,
    pub is_stopping: bool,
}

/// What matters of a VolumeFreeze.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Object {
    pub uid: String,
    pub request: FreezeRequest,
    pub step: FreezeStep,
    pub phase: Option<FreezePhase>,
    pub is_terminating: bool,
}

impl From<&VolumeFreeze> for Object {
    fn from(freeze: &VolumeFreeze) -> Self {
        Self {
            uid: freeze.metadata.uid.clone(),
            request: freeze.spec.request.clone(),
            step: freeze.spec.step,
            phase: freeze.status.phase,
            is_terminating: freeze.metadata.is_terminating(),
        }
    }
}

/// `Record`, `Mark` and `Close` are done before the next decision. The rest run beside it.
/// A number is a volume's place in the request.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// For this UID, check the attachments, disks, mounts and counters, and flush.
    Prepare(String, FreezeRequest),
    /// Open the mounts, write and hold a new [`Record`], whose deadline starts now, and wake the watchdog.
    Record(String, FreezeRequest),
    /// It has no outcome.
    Mark(usize, Mark),
    Freeze(usize),
    /// Read every disk's counters.
    Count(String, FreezeRequest),
    Thaw(usize),
    /// Let go of the record and the mounts.
    Close,
    /// Write this UID's status, if the object is still as it was seen.
    Report(String, VolumeFreezeStatus),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Outcome {
    Prepared(String, Result<(), FreezeFault>),
    Recorded(Result<(), FreezeFault>),
    Froze(usize, Result<Froze, FreezeFault>),
    Counted(String, Result<Vec<DiskCounters>, FreezeFault>),
    Thawed(usize, Result<Thawed, FreezeFault>),
    /// With the milliseconds since the first `Freeze`.
    Closed(u64),
    /// Whether or not it was written: the watch will tell.
    Reported,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Froze {
    ByUs,
    /// `EBUSY`. It cannot be an earlier freeze of ours, since no attempt begins while a thaw is owed.
    ByOther,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Thawed {
    ByUs,
    /// `EINVAL`, or the disk is gone.
    ByOther,
}
