//! Binding a VolumeGroupSnapshot to its content, reporting on it, and deleting it.

use serde_json::{Value, json};

use super::{SnapshotController, as_timestamp, is_member};
use crate::fixtures::Manifest;
use crate::stand_ins::control::Pass;
use crate::stand_ins::json::{Json, now, object_reference};
use crate::stand_ins::objects::Key;
use crate::{Error, Result, ensure};

const GROUP_FINALIZER: &str =
    "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-bound-protection";
const CONTENT_FINALIZER: &str =
    "groupsnapshot.storage.kubernetes.io/volumegroupsnapshotcontent-bound-protection";
const BEING_DELETED: &str = "groupsnapshot.storage.kubernetes.io/volumegroupsnapshot-being-deleted";
const DEFAULT_CLASS: &str = "groupsnapshot.storage.kubernetes.io/is-default-class";
const BOUND_CONTENT: &str = "boundVolumeGroupSnapshotContentName";
const CLASS_NAME: &str = "volumeGroupSnapshotClassName";

impl SnapshotController {
    pub(super) async fn reconcile_group(&self, pass: Pass) -> Result {
        let Some(group) = self.groups.get(&pass.key).await? else {
            return Ok(());
        };
        let content = pass
            .follow(&self.group_contents, &content_key(&group))
            .await?;
        if group.is_terminating() {
            return self.delete_group(&group, content).await;
        }
        let result = self.advance(&pass, &group, content).await;
        if let Err(Error::Failed(message)) = &result
            && group["status"]["error"]["message"] != *message
        {
            let failure =
                json!({"readyToUse": false, "error": {"message": message, "time": now()}});
            self.groups
                .replace_status(&group, group["status"].clone().with(failure))
                .await?;
        }
        result
    }

    /// Does one stage a pass, as the original does. Each write to the group starts the next pass.
    async fn advance(&self, pass: &Pass, group: &Value, content: Option<Value>) -> Result {
        let bound = group["status"][BOUND_CONTENT].is_string();
        let Some(content) = content else {
            ensure!(
                !bound && is_dynamic(group),
                "VolumeGroupSnapshotContent is missing"
            );
            return self.create_content(group).await;
        };
        let content = self.bind(group, content).await?;
        if bound && !group.has_finalizer(GROUP_FINALIZER) {
            return self
                .groups
                .add_finalizer(group, GROUP_FINALIZER)
                .await
                .map(drop);
        }
        if bound && !content.is_terminating() {
            self.group_contents
                .add_finalizer(&content, CONTENT_FINALIZER)
                .await?;
        }
        if group["status"]["readyToUse"] == true {
            return Ok(());
        }
        if is_dynamic(group) {
            self.make_members(pass, group, &content).await?;
        }
        self.groups
            .replace_status(group, status(group, &content))
            .await
            .map(drop)
    }

    async fn create_content(&self, group: &Value) -> Result {
        let pvs = self.selected_pvs(group).await?;
        let Some(class) = group["spec"][CLASS_NAME].as_str() else {
            let class = self.default_class(&pvs[0]["spec"]["csi"]["driver"]).await?;
            let group = group.clone().with(json!({"spec": {CLASS_NAME: class}}));
            return self.groups.replace(group).await.map(drop);
        };
        let class = self.classes.get(&Key::global(class)).await?;
        let class =
            class.ok_or_else(|| Error::failed("the group snapshot class does not exist"))?;
        let sources: Vec<_> = pvs.iter().map(|pv| &pv["spec"]["csi"]).collect();
        for source in &sources {
            ensure!(
                source["driver"] == class["driver"],
                "Volume CSI driver ({}) mismatch with VolumeGroupSnapshotClass ({})",
                source["driver"].text(),
                class["driver"].text()
            );
        }
        let handles: Vec<_> = sources
            .iter()
            .map(|source| &source["volumeHandle"])
            .collect();
        let content = json!({
            "metadata": {"name": content_key(group).name},
            "spec": {
                "volumeGroupSnapshotRef": object_reference(group),
                "source": {"volumeHandles": handles},
                CLASS_NAME: class.name(),
                "driver": class["driver"],
                "deletionPolicy": class["deletionPolicy"],
            },
        });
        self.group_contents.create(content).await.map(drop)
    }

    /// Never empty. Like the original, it reads `matchLabels` and ignores `matchExpressions`.
    async fn selected_pvs(&self, group: &Value) -> Result<Vec<Value>> {
        let wanted = group["spec"]["source"]["selector"]["matchLabels"].as_object();
        let mut pvs = Vec::new();
        for claim in self.claims.list(&Key::of(group).namespace).await? {
            let labels = &claim.meta()["labels"];
            if wanted
                .into_iter()
                .flatten()
                .all(|(key, value)| labels[key] == *value)
            {
                ensure!(
                    claim["status"]["phase"] == "Bound",
                    "the PVC {} is not bound",
                    claim.name()
                );
                pvs.extend(
                    self.pvs
                        .get(&Key::global(claim["spec"]["volumeName"].text()))
                        .await?,
                );
            }
        }
        ensure!(!pvs.is_empty(), "the label selector matches no PVC");
        Ok(pvs)
    }

    async fn default_class(&self, driver: &Value) -> Result<String> {
        let mut classes = self.classes.list("").await?;
        classes.retain(|class| {
            class["driver"] == *driver && class.annotation(DEFAULT_CLASS) == Some("true")
        });
        match classes.as_slice() {
            [class] => Ok(class.name().to_owned()),
            _ => Err(Error::failed(format!(
                "{} default group snapshot classes",
                classes.len()
            ))),
        }
    }

    /// Checks that the content points back, and completes a pre-provisioned one's reference.
    async fn bind(&self, group: &Value, content: Value) -> Result<Value> {
        let reference = &content["spec"]["volumeGroupSnapshotRef"];
        let uid = reference["uid"].text();
        ensure!(
            Key::named_by(reference) == Key::of(group) && (uid.is_empty() || uid == group.uid()),
            "VolumeGroupSnapshotContent is bound to a different group snapshot"
        );
        if !uid.is_empty() {
            return Ok(content);
        }
        let mut fields = vec![("/spec/volumeGroupSnapshotRef/uid", json!(group.uid()))];
        if let Some(class) = group["spec"].get(CLASS_NAME) {
            fields.push(("/spec/volumeGroupSnapshotClassName", class.clone()));
        }
        self.group_contents.overwrite(&content, &fields).await
    }

    async fn delete_group(&self, group: &Value, content: Option<Value>) -> Result {
        if !group.has_finalizer(GROUP_FINALIZER) {
            return Ok(());
        }
        let namespace = Key::of(group).namespace;
        let mut members = self.snapshots.list(&namespace).await?;
        members.retain(|snapshot| is_member(snapshot, group));
        for claim in self.claims.list(&namespace).await? {
            let source = &claim["spec"]["dataSource"]["name"];
            let restoring = members.iter().any(|member| source == member.name());
            ensure!(
                !(restoring && claim["status"]["phase"] == "Pending"),
                "a member is being restored"
            );
        }
        let content = content
            .filter(|content| content["spec"]["volumeGroupSnapshotRef"]["uid"] == group.uid());
        let doomed = content
            .as_ref()
            .filter(|content| content["spec"]["deletionPolicy"] == "Delete");
        if let Some(content) = content
            .as_ref()
            .filter(|content| content.annotation(BEING_DELETED).is_none())
        {
            // The whole map is replaced with no precondition, so annotations written meanwhile are lost.
            let annotations = content.meta()["annotations"]
                .clone()
                .with(json!({BEING_DELETED: "yes"}));
            self.group_contents
                .overwrite(content, &[("/metadata/annotations", annotations)])
                .await?;
        }
        if let Some(content) = doomed {
            self.group_contents.delete(content).await?;
        }
        for member in &members {
            self.snapshots.delete(member).await?;
        }
        if doomed.is_none() {
            self.groups
                .remove_finalizers(group, &[GROUP_FINALIZER])
                .await?;
        }
        Ok(())
    }
}

fn is_dynamic(group: &Value) -> bool {
    group["spec"]["source"]["selector"].is_object()
}

fn content_key(group: &Value) -> Key {
    match group["spec"]["source"]["volumeGroupSnapshotContentName"].as_str() {
        Some(name) => Key::global(name),
        None => Key::global(&format!("groupsnapcontent-{}", group.uid())),
    }
}

/// The time is copied once, and an error is refreshed only if both copies have a time.
fn status(group: &Value, content: &Value) -> Value {
    let (own, reported) = (&group["status"], &content["status"]);
    let errors = [&own["error"], &reported["error"]];
    let stale = errors.iter().all(|error| error.is_object())
        && errors.iter().any(|error| error["time"].is_null());
    let time = own.get("creationTime").unwrap_or(&reported["creationTime"]);
    json!({BOUND_CONTENT: content.name()}).with(json!({
        "readyToUse": reported["readyToUse"] == true,
        "creationTime": as_timestamp(time),
        "error": if stale { &own["error"] } else { &reported["error"] },
    }))
}
