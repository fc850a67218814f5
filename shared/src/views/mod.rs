//! Tolerant views of the kinds that other projects own. Every field may be missing.

pub mod group;

mod attachment;
mod capabilities;
mod claim;
mod config_map;
mod migration;
mod node_attachment;
mod persistent_volume;
mod quantity;
mod vm;
mod vm_snapshot;

pub use attachment::{
    Attachment, AttachmentSpec, AttachmentStatus, AttachmentVolume, ClaimEntry, ClaimStatus,
    VolumeStatus,
};
pub use capabilities::{Capabilities, SHARED_DISKS};
pub use claim::{Claim, ClaimSpec, Requests, Resources};
pub use config_map::ConfigMap;
pub use migration::{Migration, MigrationSpec};
pub use node_attachment::{AttacherError, NodeAttachment, NodeAttachmentStatus};
pub use persistent_volume::{
    ClaimRef, CsiSource, DiskHolder, InTreeSource, PersistentVolume, PersistentVolumeSpec,
    PersistentVolumeStatus, ReclaimPolicy, VolumeAttributes, VolumePhase,
};
pub use quantity::bytes;
pub use vm::{ClaimSource, Vm, VmSpec, VmStatus, VmVolume};
pub use vm_snapshot::{VmSnapshot, VmSnapshotSpec, VmSnapshotStatus};
