//! VolumeSnapshots, which the controller serves, and their contents, which the sidecar serves.

use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::{SnapshotController, as_timestamp, is_member};
use crate::fixtures::{DRIVER, Manifest};
use crate::stand_ins::control::Pass;
use crate::stand_ins::json::{Json, owner_reference};
use crate::stand_ins::objects::Key;
use crate::vcenter::found;
use crate::{Error, Result, ensure};

pub const IN_GROUP_FINALIZER: &str =
    "snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection";
const BOUND_FINALIZER: &str = "snapshot.storage.kubernetes.io/volumesnapshot-bound-protection";
const CONTENT_FINALIZER: &str =
    "snapshot.storage.kubernetes.io/volumesnapshotcontent-bound-protection";
const BEING_DELETED: &str = "snapshot.storage.kubernetes.io/volumesnapshot-being-deleted";

impl SnapshotController {
    pub(super) async fn reconcile_snapshot(&self, pass: Pass) -> Result {
        let Some(mut snapshot) = self.snapshots.get(&pass.key).await? else {
            return Ok(());
        };
        let bound = snapshot["status"]["boundVolumeSnapshotContentName"].as_str();
        let name =
            bound.unwrap_or_else(|| snapshot["spec"]["source"]["volumeSnapshotContentName"].text());
        let content = pass.follow(&self.contents, &Key::global(name)).await?;
        let content = content
            .filter(|content| Key::named_by(&content["spec"]["volumeSnapshotRef"]) == pass.key);
        if snapshot.is_terminating() {
            return self.release_snapshot(&pass, &snapshot, content).await;
        }
        let Some(content) = content else {
            return Ok(());
        };
        if snapshot["status"]["readyToUse"] == true {
            // A ready member that has lost its owner gets it back.
            let group = snapshot["status"]["volumeGroupSnapshotName"].text();
            let group = self.groups.get(&pass.key.sibling(group)).await?;
            return self.adopt(snapshot, group.as_ref()).await.map(drop);
        }
        if content["spec"]["volumeSnapshotRef"]["uid"].is_null() {
            let uid = [("/spec/volumeSnapshotRef/uid", json!(snapshot.uid()))];
            self.contents.overwrite(&content, &uid).await?;
        }
        snapshot = self
            .snapshots
            .add_finalizer(&snapshot, BOUND_FINALIZER)
            .await?;
        let reported = &content["status"];
        let group = self
            .group_of(&pass, &snapshot, &reported["volumeGroupSnapshotHandle"])
            .await?;
        snapshot = self.adopt(snapshot, group.as_ref()).await?;
        let status = json!({"boundVolumeSnapshotContentName": content.name()}).with(json!({
            "readyToUse": reported["readyToUse"] == true,
            "creationTime": as_timestamp(&reported["creationTime"]),
            "restoreSize": reported["restoreSize"].as_u64().map(quantity),
            "volumeGroupSnapshotName": group.as_ref().map(Json::name),
        }));
        self.snapshots
            .replace_status(&snapshot, status)
            .await
            .map(drop)
    }

    async fn adopt(&self, snapshot: Value, group: Option<&Value>) -> Result<Value> {
        let Some(group) = group.filter(|group| !is_member(&snapshot, group)) else {
            return Ok(snapshot);
        };
        let mut owners = snapshot.meta()["ownerReferences"].items().to_vec();
        owners.push(owner_reference(group));
        let patch = json!({"metadata": {"ownerReferences": owners}});
        self.snapshots.merge(&snapshot, patch).await
    }

    /// The snapshot's owner, or else the group of the first content that has the group handle.
    async fn group_of(
        &self,
        pass: &Pass,
        snapshot: &Value,
        handle: &Value,
    ) -> Result<Option<Value>> {
        if handle.is_null() {
            return Ok(None);
        }
        if let Some(owner) = snapshot.meta()["ownerReferences"].item("kind", self.groups.kind.name)
        {
            return self
                .groups
                .get(&pass.key.sibling(owner["name"].text()))
                .await;
        }
        let contents = self.group_contents.list("").await?;
        let content = contents
            .iter()
            .find(|content| content["status"]["volumeGroupSnapshotHandle"] == *handle);
        let content =
            content.ok_or_else(|| Error::failed("no group has the snapshot's group handle"))?;
        self.groups
            .get(&Key::named_by(&content["spec"]["volumeGroupSnapshotRef"]))
            .await
    }

    /// A member stays terminating until its group is gone. As in the original, one that was
    /// deleted before it learnt its group's name keeps the in-group finalizer for ever.
    async fn release_snapshot(
        &self,
        pass: &Pass,
        snapshot: &Value,
        content: Option<Value>,
    ) -> Result {
        let group = pass
            .key
            .sibling(snapshot["status"]["volumeGroupSnapshotName"].text());
        if pass.follow(&self.groups, &group).await?.is_some() {
            return Ok(());
        }
        if let Some(content) = content {
            self.contents
                .merge(&content, json!({}).annotate(BEING_DELETED, "yes"))
                .await?;
            if content["spec"]["deletionPolicy"] == "Delete" {
                return self.contents.delete(&content).await;
            }
        }
        let mut finalizers = vec![BOUND_FINALIZER];
        finalizers.extend((!group.name.is_empty()).then_some(IN_GROUP_FINALIZER));
        self.snapshots
            .remove_finalizers(snapshot, &finalizers)
            .await
    }

    pub(super) async fn reconcile_content(&self, pass: Pass) -> Result {
        let Some(content) = self.contents.get(&pass.key).await? else {
            return Ok(());
        };
        if content["spec"]["driver"] != DRIVER {
            return Ok(());
        }
        if content.is_terminating() {
            return self.release_content(&content).await;
        }
        let content = self
            .contents
            .add_finalizer(&content, CONTENT_FINALIZER)
            .await?;
        let status = &content["status"];
        let handle = status
            .get("snapshotHandle")
            .unwrap_or(&content["spec"]["source"]["snapshotHandle"]);
        if let Some(handle) = handle.as_str().filter(|_| status["readyToUse"] != true) {
            let status = status.clone().with(self.list_snapshot(handle).await?);
            self.contents.replace_status(&content, status).await?;
        }
        Ok(())
    }

    /// The driver's ListSnapshots, as a content's status.
    async fn list_snapshot(&self, handle: &str) -> Result<Value> {
        let (volume, id) = split(handle)?;
        let volume = self.vcenter.volume(volume).await?;
        let snapshot = volume
            .snapshots
            .iter()
            .find(|snapshot| snapshot.id == id && snapshot.recorded);
        let snapshot =
            snapshot.ok_or_else(|| Error::failed(format!("CNS has no snapshot {handle}")))?;
        let time: Timestamp = snapshot.create_time.parse().map_err(Error::failed)?;
        Ok(json!({
            "snapshotHandle": handle,
            "creationTime": time.as_nanosecond(),
            "restoreSize": volume.capacity_mb << 20,
            "readyToUse": true,
        }))
    }

    /// The sidecar never deletes the snapshot of a content that has a group handle.
    async fn release_content(&self, content: &Value) -> Result {
        let unbound = content["spec"]["volumeSnapshotRef"]["uid"].is_null();
        if !unbound && content.annotation(BEING_DELETED).is_none() {
            return Ok(());
        }
        let status = &content["status"];
        if content["spec"]["deletionPolicy"] == "Delete"
            && status["volumeGroupSnapshotHandle"].is_null()
            && let Some(handle) = status["snapshotHandle"].as_str()
        {
            let (volume, id) = split(handle)?;
            found(self.vcenter.delete_volume_snapshot(volume, id).await)?;
        }
        self.contents
            .remove_finalizers(content, &[CONTENT_FINALIZER])
            .await
    }
}

/// The driver wants exactly one `+` in a handle.
fn split(handle: &str) -> Result<(&str, &str)> {
    let (volume, snapshot) = handle.split_once('+').unwrap_or_default();
    ensure!(
        !volume.is_empty() && !snapshot.contains('+'),
        "{handle} is not a snapshot handle"
    );
    Ok((volume, snapshot))
}

/// Bytes as a Kubernetes quantity, in the largest binary unit that divides them.
fn quantity(bytes: u64) -> String {
    let units = [("Ti", 40), ("Gi", 30), ("Mi", 20), ("Ki", 10)];
    let (unit, shift) = units
        .into_iter()
        .find(|(_, shift)| bytes.trailing_zeros() >= *shift)
        .unwrap_or(("", 0));
    format!("{}{unit}", bytes >> shift)
}
