//! The members of a pre-provisioned group, which an administrator makes one by one.
//!
//! The driver reports no group for a snapshot. Untied, a member would outlive its group with no
//! snapshot behind it, and deleting it would take the snapshot from under the group.

use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;
use volwarden_shared::{
    Kind, Meta, ObjectError, View, or_default,
    views::group::{GroupContent, GroupSnapshot, VolumeSnapshot, VolumeSnapshotContent},
};

use super::{Job, world::World};

/// A VolumeSnapshotContent that names one of the group's snapshots, in the group's namespace.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Imported {
    pub content: VolumeSnapshotContent,
    /// The VolumeSnapshot that it is bound to.
    pub snapshot: Option<OwnedSnapshot>,
}

/// One write that ties a member to its group.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tie {
    /// The group's handle, from which the snapshot controller does the rest.
    Handle(Meta),
    /// The group as an owner, which that controller does not add to a snapshot that is ready already.
    Owner(Owned),
}

/// A VolumeSnapshot, with its owners.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct OwnedSnapshot {
    pub metadata: Owned,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct Owned {
    #[serde(flatten)]
    meta: Meta,
    #[serde(default, rename = "ownerReferences", deserialize_with = "or_default")]
    owners: Vec<Value>,
}

impl Owned {
    pub fn has_owner(&self, uid: &str) -> bool {
        self.owners.iter().any(|owner| owner["uid"] == uid)
    }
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

impl Job {
    pub(super) async fn imported(
        &self,
        group: &GroupContent,
    ) -> Result<Vec<Imported>, ObjectError> {
        let given = group.spec.source.preprovisioned.iter();
        let mut members = Vec::new();
        for handle in given.flat_map(|given| &given.snapshot_handles) {
            for cached in self.snapshot_contents.cache.find(handle) {
                let live = self
                    .snapshot_contents
                    .live
                    .get(&cached.metadata.key())
                    .await?;
                let Some(content) = live.filter(|content| {
                    content.snapshot_handle() == Some(handle)
                        && content.spec.snapshot.namespace == group.spec.group.namespace
                }) else {
                    continue;
                };
                let bound = &content.spec.snapshot;
                let snapshot = match bound.uid.as_str() {
                    "" => None,
                    _ => self.snapshots.get(&bound.key()).await?,
                };
                let snapshot = snapshot.filter(|snapshot| snapshot.meta().uid == bound.uid);
                members.push(Imported { content, snapshot });
            }
        }
        Ok(members)
    }

    pub(super) async fn tie(&self, world: &World, ties: &[Tie]) -> Result<(), ObjectError> {
        let (content, kind) = (&world.content, GroupSnapshot::KIND);
        let version = self.groups.live.version().await?;
        let version = version.ok_or(ObjectError::NotServed { kind: kind.name })?;
        let group = json!({
            "apiVersion": kind.api_version(version),
            "kind": kind.name,
            "name": content.spec.group.name,
            "uid": content.spec.group.uid,
        });
        for tie in ties {
            match tie {
                Tie::Handle(meta) => {
                    let patch = json!({
                        "metadata": {"resourceVersion": meta.resource_version},
                        "status": {"volumeGroupSnapshotHandle": content.status.group_handle},
                    });
                    self.snapshot_contents
                        .live
                        .patch_status(&meta.key(), &patch)
                        .await?;
                    info!(member = meta.name, "tied a member to its group");
                }
                Tie::Owner(Owned { meta, owners }) => {
                    let owners: Vec<_> = owners.iter().chain([&group]).collect();
                    let metadata = json!({"resourceVersion": meta.resource_version, "ownerReferences": owners});
                    self.snapshots
                        .patch(&meta.key(), &json!({"metadata": metadata}))
                        .await?;
                }
            }
        }
        Ok(())
    }
}
