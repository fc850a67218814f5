//! The group snapshot kinds, at any served version, and the member kinds that they make.

mod class;
mod consistency;
mod content;
mod crd;
mod member;
mod pairs;
mod snapshot;
mod sources;

pub use class::{
    ClassError, CutMethod, DEFAULT_DEADLINE, GroupClass, GroupParameters, ParameterError,
};
pub use consistency::Consistency;
pub use content::{
    GroupContent, GroupContentSource, GroupContentSpec, GroupContentStatus, GroupError, GroupRef,
    PreprovisionedHandles,
};
pub use crd::GroupContentCrd;
pub use member::{SnapshotContentSpec, VolumeSnapshot, VolumeSnapshotContent};
pub use pairs::{HandlePair, HandlePairs, ListField};
pub use snapshot::{GroupSelector, GroupSnapshot};
pub use sources::{SourceClaim, Sources};

use crate::Kind;

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        group: "groupsnapshot.storage.k8s.io",
        versions: &["v1", "v1beta2", "v1beta1", "v1alpha1"],
        name,
        plural,
    }
}
