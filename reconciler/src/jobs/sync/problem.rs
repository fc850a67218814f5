//! Why one volume could not be put right.

use volwarden_shared::{Key, ObjectError};
use volwarden_vsphere::{DatastorePath, Error, FaultKind, NotSent, ParseError, VolumeId};

use crate::runner::Next;
use crate::vcenters::LookupError;
use crate::volume::Failure;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::IntoStaticStr)]
pub enum Problem {
    #[error(transparent)]
    Vcenter(#[from] Error),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("{0}")]
    Kubernetes(String),
    /// The runner has logged it.
    #[error(transparent)]
    Effect(#[from] Failure),
    #[error("other work has the volume; it is synced when that ends")]
    Locked,
    #[error("vCenter's task {0} has the volume; it is synced when that ends")]
    TaskRunning(String),
    #[error("the volume left CNS while it was being updated")]
    Vanished,
    #[error(
        "neither CNS nor any datastore has this volume; correct the PV's handle or path, restore \
         the disk, or delete the PV"
    )]
    DiskNotFound,
    #[error(
        "CNS lists the volume but cannot find its disk; reconcile the datastore's inventory in vCenter"
    )]
    StaleEntry,
    #[error(
        "the PV is bound to claim {0}, which does not exist; restore the claim, or clear the PV's claimRef"
    )]
    ClaimMissing(Key),
    #[error(
        "a VM may have this disk, and no CsiVolumeInfo says which, so it is left alone; with \
         ownership.enabled the reconciler rebuilds that record, and `kubectl volwarden explain` says \
         what it waits for"
    )]
    RecordMissing,
    #[error("CNS has this disk under the id {0}; replace the PV with one that has that handle")]
    OtherVolumeId(VolumeId),
    #[error("{0}; replace the PV with one that has the disk's full path")]
    BadPath(#[from] ParseError),
    #[error(
        "{0} cannot be registered safely, because {1}; the CSI driver registers it when a pod next needs it"
    )]
    InTreeInUse(DatastorePath, String),
    #[error(
        "an in-tree volume needs the CSI driver's migration, which takes exactly one vCenter and \
         the CnsVSphereVolumeMigration CRD"
    )]
    NoMigration,
}

impl Problem {
    /// For events and the status. Most are the variant's name, which therefore must not change.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Vcenter(error) | Self::Effect(Failure::Vcenter(error)) => match error {
                Error::Refused(_) | Error::NotSent(NotSent::Unprepared(_)) => "Refused",
                _ => "VCenterUnavailable",
            },
            Self::Lookup(_) => "VCenterUnavailable",
            Self::Kubernetes(_) | Self::Effect(_) => "KubernetesUnavailable",
            other => other.into(),
        }
    }

    /// The message without the parts that differ on every try.
    pub fn summary(&self) -> String {
        match self {
            Self::Vcenter(error) => error.summary(),
            Self::Lookup(error) => error.summary(),
            other => other.to_string(),
        }
    }

    /// What only a person can mend waits for the next change or pass.
    pub fn next(&self) -> Next {
        use Problem::{Effect, Kubernetes, Lookup, Vanished, Vcenter};
        match self {
            Vcenter(_) | Lookup(_) | Kubernetes(_) | Effect(_) | Vanished => Next::Backoff,
            _ => Next::Rest,
        }
    }
}

impl From<ObjectError> for Problem {
    fn from(error: ObjectError) -> Self {
        Self::Kubernetes(error.to_string())
    }
}

pub fn is_not_found(failure: &Failure) -> bool {
    use FaultKind::{FileNotFound, NotFound, NotRegistered, VolumeNotFound};
    let kinds = [NotFound, NotRegistered, VolumeNotFound, FileNotFound];
    matches!(failure, Failure::Vcenter(error) if kinds.iter().any(|kind| error.is(kind)))
}
