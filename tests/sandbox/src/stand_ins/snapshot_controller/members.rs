//! Making a group's member snapshots from the list that its content publishes.

use std::fmt::Write;

use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::SnapshotController;
use super::snapshots::IN_GROUP_FINALIZER;
use crate::fixtures::Manifest;
use crate::stand_ins::control::Pass;
use crate::stand_ins::json::{Json, owner_reference};
use crate::stand_ins::objects::Key;
use crate::{Result, ensure};

/// Stops the driver's sidecar from taking a snapshot of its own for the member.
const GROUP_HANDLE: &str = "groupsnapshot.storage.k8s.io/volumeGroupSnapshotHandle";

impl SnapshotController {
    /// Acts on any list once there is a group handle, whether or not it is whole or ready.
    pub(super) async fn make_members(&self, pass: &Pass, group: &Value, content: &Value) -> Result {
        let status = &content["status"];
        let entries = match content["apiVersion"].text().rsplit('/').next() {
            // Up to v8.1 the sidecar made the members.
            Some("v1alpha1") => &[],
            Some("v1beta1") => status["volumeSnapshotHandlePairList"].items(),
            _ => status["volumeSnapshotInfoList"].items(),
        };
        if entries.is_empty() || status["volumeGroupSnapshotHandle"].is_null() {
            return Ok(());
        }
        let class = Key::global(content["spec"]["volumeGroupSnapshotClassName"].text());
        ensure!(
            pass.follow(&self.classes, &class).await?.is_some(),
            "the class no longer exists"
        );
        let pvs = self.pvs.list("").await?;
        for entry in entries {
            let matching: Vec<_> = pvs
                .iter()
                .filter(|pv| pv["spec"]["csi"]["volumeHandle"] == entry["volumeHandle"])
                .collect();
            let pv = if let [only] = matching[..] {
                only
            } else {
                &Value::Null
            };
            self.make_member(group, content, entry, pv).await?;
        }
        Ok(())
    }

    async fn make_member(
        &self,
        group: &Value,
        group_content: &Value,
        entry: &Value,
        pv: &Value,
    ) -> Result {
        let suffix = member_suffix(group.uid(), entry["volumeHandle"].text());
        let Key { namespace, name } = Key::of(group).sibling(&format!("snapshot-{suffix}"));
        let group_handle = &group_content["status"]["volumeGroupSnapshotHandle"];
        let content = json!({}).with(json!({
            "metadata": {
                "name": format!("snapcontent-{suffix}"),
                "annotations": {GROUP_HANDLE: group_handle},
            },
            "spec": {
                "volumeSnapshotRef": {"kind": "VolumeSnapshot", "namespace": namespace, "name": name},
                "source": {"volumeHandle": entry["volumeHandle"]},
                "driver": group_content["spec"]["driver"],
                "deletionPolicy": group_content["spec"]["deletionPolicy"],
                "sourceVolumeMode": pv["spec"]["volumeMode"],
            },
        }));
        let snapshot = json!({
            "metadata": {
                "namespace": namespace,
                "name": name,
                "ownerReferences": [owner_reference(group)],
                "finalizers": [IN_GROUP_FINALIZER],
            },
            "spec": {"source": {"persistentVolumeClaimName": pv["spec"]["claimRef"]["name"].text()}},
        });
        let content = self.contents.create(content).await?;
        let snapshot = self.snapshots.create(snapshot).await?;
        let uid = [("/spec/volumeSnapshotRef/uid", json!(snapshot.uid()))];
        self.contents.overwrite(&content, &uid).await?;
        // Both statuses are reset on every pass until the group is ready.
        let bound = json!({"boundVolumeSnapshotContentName": content.name()});
        self.snapshots
            .overwrite(&snapshot, &[("/status", bound)])
            .await?;
        let status = entry
            .clone()
            .with(json!({"volumeHandle": null, "volumeGroupSnapshotHandle": group_handle}));
        self.contents
            .overwrite(&content, &[("/status", status)])
            .await
            .map(drop)
    }
}

fn member_suffix(group_uid: &str, volume_handle: &str) -> String {
    let hash = digest(&SHA256, format!("{group_uid}{volume_handle}").as_bytes());
    hash.as_ref().iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn members_are_named_as_upstream_names_them() {
        assert_eq!(
            super::member_suffix(
                "cea7182b-4b04-4614-a3e8-a5b09c669e5c",
                "75b1b2e9-8cc4-11ef-b606-c20bfb388315"
            ),
            "b1563eeb6987b727fdb06c58e419c1e91837b75181d4fbe0e90231ab330ca870"
        );
    }
}
