//! vCenter's faults, which have one shape whether they come from a call, a task or a volume's result.

use std::{fmt, iter};

use crate::ids::{MoRef, SnapshotId, VolumeId};

/// How many of a fault's causes, and of its messages, go into its one line.
pub(crate) const MAX_SHOWN: usize = 5;

/// The faults that a caller can act on.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum FaultKind {
    /// Holds the name of what exists.
    AlreadyExists(String),
    /// CNS already has the disk, under this id.
    AlreadyRegistered(VolumeId),
    /// The `changeVersion` of a reconfigure is out of date.
    ConcurrentAccess,
    FileLocked,
    FileNotFound,
    /// The work was cancelled, timed out or lost its host, at an unknown point.
    Interrupted,
    /// Holds the name of the argument, which may be empty.
    InvalidArgument(String),
    InvalidLogin,
    InvalidState,
    ManagedObjectNotFound(MoRef),
    /// The server does not know the method, or could not read the request.
    MethodUnknown,
    NoPermission,
    NotAuthenticated,
    NotFound,
    /// The disk exists, but CNS does not have it.
    NotRegistered,
    NotSupported,
    ResourceInUse,
    /// The snapshot was taken but CNS failed to record it. Trying again would leak another.
    SnapshotCreated(SnapshotId),
    SnapshotNotFound,
    TaskInProgress,
    VolumeNotFound,
    #[default]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Fault {
    /// The method that failed.
    pub method: &'static str,
    pub kind: FaultKind,
    /// vCenter's name for the fault's type, such as `CnsFault`.
    pub name: String,
    pub message: String,
    pub cause: Option<Box<Fault>>,
    /// What to search vCenter's own logs for.
    pub operation_id: Option<String>,
}

impl Fault {
    /// This fault, then its cause, and so on.
    pub fn chain(&self) -> impl Iterator<Item = &Self> {
        iter::successors(Some(self), |fault| fault.cause.as_deref())
    }

    /// Whether this fault or one of its causes is of that kind.
    pub fn is(&self, kind: &FaultKind) -> bool {
        self.chain().any(|fault| fault.kind == *kind)
    }

    pub(crate) fn summary(&self) -> String {
        let chain: Vec<_> = self.chain().take(MAX_SHOWN).map(Self::describe).collect();
        format!("{} failed with {}", self.method, chain.join(", caused by "))
    }

    pub(crate) fn describe(&self) -> String {
        match self.message.as_str() {
            "" => self.name.clone(),
            message => format!("{}: {message}", self.name),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary())?;
        self.operation_id
            .as_ref()
            .map_or(Ok(()), |id| write!(f, " (operation {id})"))
    }
}

impl std::error::Error for Fault {}
