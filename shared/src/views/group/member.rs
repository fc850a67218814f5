use serde::Deserialize;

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

/// A VolumeSnapshotContent, which may be a member of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct VolumeSnapshotContent {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    status: ContentStatus,
}

view!(
    VolumeSnapshotContent,
    kind("VolumeSnapshotContent", "volumesnapshotcontents")
);

impl VolumeSnapshotContent {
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
    volume_group_snapshot_handle: Option<String>,
}
