//! Keeps the snapshot controller from spoiling the members that Velero takes out of a group.
//!
//! Velero waits for each member to name its group, removes its owner, and deletes the group. The
//! controller takes a second snapshot for an unready member that has no owner. And it gives a ready
//! one its owner back, so that it is deleted with the group.

use std::collections::BTreeMap;

use serde::Deserialize;
use volwarden_shared::markers::group::VELERO_BACKUP;
use volwarden_shared::views::group::GroupSnapshot;
use volwarden_shared::{Key, View, or_default};

use crate::review::{Change, Write};
use crate::{Cluster, Edit};

pub(crate) fn mutate(write: &Write<Member>, cluster: &Cluster) -> Option<Edit> {
    let Change::Update { old, new } = &write.change else {
        return None;
    };
    let (index, group) = new.group()?;
    let snapshots = &cluster.snapshots;
    let is_ours =
        snapshots.is_cut_by_us(&group.uid, &new.status.bound_volume_snapshot_content_name);
    if !is_ours || new.spec.source.persistent_volume_claim_name.is_none() {
        return None;
    }
    if write.is_status {
        // The controller names the group again in the write that makes the member ready.
        let is_early = old.status.volume_group_snapshot_name.is_none()
            && new.status.volume_group_snapshot_name.is_some()
            && !new.status.ready_to_use;
        let is_for_velero =
            snapshots.is_for_velero(&Key::new(&new.metadata.namespace, &group.name));
        let path = ["status", "volumeGroupSnapshotName"];
        return (is_early && is_for_velero).then(|| Edit::without(&path, path.join(".")));
    }
    let was_taken_out = old.metadata.labels.contains_key(VELERO_BACKUP) && old.group().is_none();
    let path = ["metadata", "ownerReferences", &index.to_string()];
    was_taken_out.then(|| Edit::without(&path, format!("owner {:?}", group.name)))
}

/// A VolumeSnapshot, with its owners and status.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct Member {
    metadata: Metadata,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

impl Member {
    /// The group among its owners, and its place there.
    fn group(&self) -> Option<(usize, &Owner)> {
        let mut owners = self.metadata.owner_references.iter().enumerate();
        owners.find(|(_, owner)| owner.kind == GroupSnapshot::KIND.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    namespace: String,
    #[serde(deserialize_with = "or_default")]
    labels: BTreeMap<String, String>,
    #[serde(deserialize_with = "or_default")]
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
    name: String,
    uid: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    #[serde(deserialize_with = "or_default")]
    source: Source,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Source {
    persistent_volume_claim_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    #[serde(deserialize_with = "or_default")]
    bound_volume_snapshot_content_name: String,
    #[serde(deserialize_with = "or_default")]
    ready_to_use: bool,
    volume_group_snapshot_name: Option<String>,
}
