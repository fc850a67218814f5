use serde::Deserialize;

use super::GroupRef;
use crate::{Kind, Meta, markers, or_default, view};

const fn kind(name: &'static str, plural: &'static str) -> Kind {
    Kind {
        group: "snapshot.storage.k8s.io",
        versions: &["v1"],
        name,
        plural,
    }
}

/// A VolumeSnapshot, which may be a member of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct VolumeSnapshot {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: SnapshotSpec,
}

view!(VolumeSnapshot, kind("VolumeSnapshot", "volumesnapshots"));

impl VolumeSnapshot {
    /// The claim that creating this object snapshots. A group's member names its claim too, but
    /// only records a snapshot that has been taken.
    pub fn claim_to_snapshot(&self) -> Option<&str> {
        let is_member = self
            .metadata
            .has_finalizer(markers::group::MEMBER_FINALIZER);
        self.spec
            .source
            .persistent_volume_claim_name
            .as_deref()
            .filter(|_| !is_member)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct SnapshotSpec {
    #[serde(deserialize_with = "or_default")]
    source: SnapshotSource,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SnapshotSource {
    persistent_volume_claim_name: Option<String>,
}

/// A VolumeSnapshotContent, which may be a member of a group. One of the vSphere driver is indexed
/// by its snapshot's handle.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct VolumeSnapshotContent {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: SnapshotContentSpec,
    #[serde(deserialize_with = "or_default")]
    status: ContentStatus,
}

view!(
    VolumeSnapshotContent,
    kind("VolumeSnapshotContent", "volumesnapshotcontents"),
    index: |content| content.snapshot_handle(),
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SnapshotContentSpec {
    driver: String,
    pub deletion_policy: String,
    #[serde(rename = "volumeSnapshotRef", deserialize_with = "or_default")]
    pub snapshot: GroupRef,
    #[serde(deserialize_with = "or_default")]
    source: ContentSource,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContentSource {
    volume_handle: Option<String>,
    snapshot_handle: Option<String>,
}

impl VolumeSnapshotContent {
    /// `None` for another driver's, and until the snapshot is taken.
    pub fn snapshot_handle(&self) -> Option<&str> {
        let given = self.spec.source.snapshot_handle.as_deref();
        let handle = given.or(self.status.snapshot_handle.as_deref());
        handle.filter(|_| self.spec.driver == markers::DRIVER)
    }

    pub fn is_ready(&self) -> bool {
        self.status.ready_to_use == Some(true)
    }

    /// The volume of which a snapshot may exist that it does not name yet.
    pub fn volume_being_cut(&self) -> Option<&str> {
        let volume = self.spec.source.volume_handle.as_deref();
        volume.filter(|_| self.spec.driver == markers::DRIVER && self.snapshot_handle().is_none())
    }

    /// While it has one, the driver's sidecar leaves the deletion of its snapshot to the group.
    pub fn group_handle(&self) -> Option<&str> {
        self.status
            .volume_group_snapshot_handle
            .as_deref()
            .filter(|handle| !handle.is_empty())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContentStatus {
    ready_to_use: Option<bool>,
    snapshot_handle: Option<String>,
    volume_group_snapshot_handle: Option<String>,
}
