//! The members of a pre-provisioned group, which an administrator makes one by one.
//!
//! The driver reports no group for a snapshot. Untied, a member would outlive its group with no
//! snapshot behind it, and deleting it would take the snapshot from under the group.

use serde::Deserialize;
use serde_json::Value;
use volwarden_shared::views::group::{VolumeSnapshot, VolumeSnapshotContent};
use volwarden_shared::{Kind, Meta, View, or_default};

/// A VolumeSnapshotContent that names one of the group's snapshots, in the group's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Imported {
    pub content: VolumeSnapshotContent,
    /// The VolumeSnapshot that it is bound to.
    pub snapshot: Option<OwnedSnapshot>,
}

/// A VolumeSnapshot, with its owners.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct OwnedSnapshot {
    pub metadata: Owned,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Owned {
    #[serde(flatten)]
    pub meta: Meta,
    #[serde(default, rename = "ownerReferences", deserialize_with = "or_default")]
    pub owners: Vec<Value>,
}

impl View for OwnedSnapshot {
    const KIND: Kind = VolumeSnapshot::KIND;

    fn meta(&self) -> &Meta {
        &self.metadata.meta
    }

    fn meta_mut(&mut self) -> &mut Meta {
        &mut self.metadata.meta
    }
}
