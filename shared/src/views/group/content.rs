use serde::Deserialize;

use super::{HandlePairs, ListField, kind};
use crate::{Key, Meta, markers, or_default, view};

/// A VolumeGroupSnapshotContent of any driver. Indexed by the UID of its group, by the handle
/// of each of its snapshots, and by each volume that it is cutting.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct GroupContent {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: GroupContentSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: GroupContentStatus,
}

view!(
    GroupContent,
    kind("VolumeGroupSnapshotContent", "volumegroupsnapshotcontents"),
    index: |content| std::iter::once(&content.spec.group.uid).chain(content.snapshot_handles()).chain(content.being_cut()),
);

impl GroupContent {
    /// Whether it belongs to the vSphere CSI driver.
    pub fn is_ours(&self) -> bool {
        self.spec.driver == markers::DRIVER
    }

    /// Its volumes, for as long as an attempt's calls may be out.
    pub fn being_cut(&self) -> &[String] {
        match self.metadata.label(markers::group::ATTEMPT_STATE) {
            Some(markers::group::CUTTING) => &self.spec.source.volume_handles,
            _ => &[],
        }
    }

    /// The snapshots that it was given, or has published.
    pub fn snapshot_handles(&self) -> impl Iterator<Item = &String> {
        let given = self.spec.source.preprovisioned.iter();
        let published = self.status.pairs.0.iter().map(|pair| &pair.snapshot_handle);
        given
            .flat_map(|given| &given.snapshot_handles)
            .chain(published)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupContentSpec {
    pub driver: String,
    pub deletion_policy: String,
    #[serde(
        rename = "volumeGroupSnapshotClassName",
        deserialize_with = "or_default"
    )]
    pub class_name: String,
    #[serde(rename = "volumeGroupSnapshotRef", deserialize_with = "or_default")]
    pub group: GroupRef,
    #[serde(deserialize_with = "or_default")]
    pub source: GroupContentSource,
}

/// The group or snapshot that a content is bound to, or meant for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct GroupRef {
    pub namespace: String,
    pub name: String,
    /// Empty until a pre-provisioned content is bound.
    pub uid: String,
}

impl GroupRef {
    pub fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupContentSource {
    /// The volumes to snapshot. Empty for a pre-provisioned content.
    #[serde(deserialize_with = "or_default")]
    pub volume_handles: Vec<String>,
    #[serde(rename = "groupSnapshotHandles")]
    pub preprovisioned: Option<PreprovisionedHandles>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PreprovisionedHandles {
    #[serde(rename = "volumeGroupSnapshotHandle")]
    pub group_handle: String,
    #[serde(rename = "volumeSnapshotHandles", deserialize_with = "or_default")]
    pub snapshot_handles: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "StoredStatus")]
pub struct GroupContentStatus {
    /// Empty until it is set.
    pub group_handle: String,
    pub ready_to_use: bool,
    pub error: Option<GroupError>,
    pub pairs: HandlePairs,
    /// Where `pairs` were found, if there are any.
    pub list_field: ListField,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct GroupError {
    #[serde(deserialize_with = "or_default")]
    pub message: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct StoredStatus {
    volume_group_snapshot_handle: Option<String>,
    ready_to_use: Option<bool>,
    error: Option<GroupError>,
    volume_snapshot_handle_pair_list: Option<HandlePairs>,
    volume_snapshot_info_list: Option<HandlePairs>,
}

impl From<StoredStatus> for GroupContentStatus {
    fn from(stored: StoredStatus) -> Self {
        let (list_field, pairs) = match stored.volume_snapshot_info_list {
            Some(pairs) => (ListField::InfoList, Some(pairs)),
            None => (ListField::PairList, stored.volume_snapshot_handle_pair_list),
        };
        Self {
            group_handle: stored.volume_group_snapshot_handle.unwrap_or_default(),
            ready_to_use: stored.ready_to_use.unwrap_or_default(),
            error: stored.error,
            pairs: pairs.unwrap_or_default(),
            list_field,
        }
    }
}
