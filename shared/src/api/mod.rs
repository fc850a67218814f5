//! The kinds that Volwarden defines. Their CRDs are generated from these types, and only ever grow.

mod audit;
mod check;
mod datastore;
mod finding;
mod full_sync;
mod orphan;
mod schedule;
mod volume_freeze;
mod volume_info;
mod volume_move;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

pub use audit::{Audit, AuditPass, AuditSpec, AuditStatus, Unchecked};
pub use check::{Check, Severity};
pub use datastore::{
    Contents, Datastore, DatastoreSpec, DatastoreStatus, Occupant, OccupantKind, Suspension,
};
pub use finding::{Finding, FindingSpec, FindingStatus, RepairState, RepairStatus, Subject};
pub use full_sync::{
    FullSync, FullSyncSpec, FullSyncStatus, Pass, PassProgress, SyncAction, VolumeChange,
    VolumeFailure,
};
pub use orphan::{
    Blocker, LastInCns, LastPersistentVolume, MetadataHistory, OrphanState, OrphanVolume,
    OrphanVolumeSpec, OrphanVolumeStatus,
};
pub use schedule::{
    GroupSnapshotSchedule, RunFailure, RunRecord, RunState, ScheduleSelector, ScheduleSpec,
    ScheduleStatus, SelectorError,
};
pub use volume_freeze::{
    DiskCounters, DiskReport, FaultReason, FreezeFault, FreezePhase, FreezeRequest, FreezeStep,
    FreezeVolume, VolumeFreeze, VolumeFreezeSpec, VolumeFreezeStatus,
};
pub use volume_info::{
    CnsCall, CsiVolumeInfo, CsiVolumeInfoSpec, CsiVolumeInfoStatus, Holder, OwnershipState,
    PendingCall, RetainedBy,
};
pub use volume_move::{
    MoveAttachment, MovePhase, MoveReason, MoveSpec, MoveStatus, Place, VolumeMove,
};

/// Every CRD that the chart generates.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        audit::Definition::crd(),
        one_write(datastore::Definition::crd()),
        one_write(finding::Definition::crd()),
        full_sync::Definition::crd(),
        orphan::Definition::crd(),
        schedule::Definition::crd(),
        volume_freeze::Definition::crd(),
        volume_info::Definition::crd(),
        volume_move::Definition::crd(),
    ]
}

/// With no status subresource, an object is created whole, and a request is taken in the write that answers it.
fn one_write(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    for version in &mut crd.spec.versions {
        version.subresources = None;
    }
    crd
}
