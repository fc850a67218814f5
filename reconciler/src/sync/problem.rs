//! Why one volume could not be put right.

use volwarden_shared::{Key, ObjectError};
use volwarden_vsphere::{DatastorePath, Error, NotSent, ParseError, VolumeId};

use crate::{queue::Next, vcenters::LookupError};

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(transparent)]
    Vcenter(#[from] Error),
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error(transparent)]
    Kubernetes(#[from] ObjectError),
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
    OtherId(VolumeId),
    #[error("{0}; replace the PV with one that has the disk's full path")]
    BadPath(#[from] ParseError),
    #[error(
        "{path} cannot be registered safely, because {reason}; the CSI driver registers it when a pod next needs it"
    )]
    InTreeInUse { path: DatastorePath, reason: String },
    #[error(
        "an in-tree volume needs the CSI driver's migration, which takes exactly one vCenter and \
         the CnsVSphereVolumeMigration CRD"
    )]
    NoMigration,
}

impl Problem {
    /// For events and the status.
    pub fn reason(&self) -> &'static str {
        match self {
            Self::Vcenter(Error::Refused(_) | Error::NotSent(NotSent::Unprepared(_))) => "Refused",
            Self::Vcenter(_) | Self::Lookup(_) => "VCenterUnavailable",
            Self::Kubernetes(_) => "KubernetesUnavailable",
            Self::Vanished => "Vanished",
            Self::DiskNotFound => "DiskNotFound",
            Self::StaleEntry => "StaleEntry",
            Self::ClaimMissing(_) => "ClaimMissing",
            Self::RecordMissing => "RecordMissing",
            Self::OtherId(_) => "OtherVolumeId",
            Self::BadPath(_) => "BadPath",
            Self::InTreeInUse { .. } => "InTreeInUse",
            Self::NoMigration => "NoMigration",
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

    /// Whether it says something about this volume. An outage does not, and would flood the events.
    pub fn is_about_the_volume(&self) -> bool {
        !self.reason().ends_with("Unavailable")
    }

    /// Whether something changed since it was read, so that looking again at once is the remedy.
    pub fn is_stale_read(&self) -> bool {
        match self {
            Self::Kubernetes(error) => error.is_stale(),
            other => matches!(other, Self::Vanished),
        }
    }

    /// What only a person can mend waits for the next change or pass.
    pub fn next(&self) -> Next {
        match self {
            Self::Vcenter(_) | Self::Lookup(_) | Self::Kubernetes(_) | Self::Vanished => {
                Next::Backoff
            }
            _ => Next::Rest,
        }
    }
}
