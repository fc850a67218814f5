//! The API writes of Velero 1.18's CSI actions, in its order, by an account that admission does not favour.

use kube::api::{
    Api, ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
};
use serde_json::{Value, json};
use volwarden_sandbox::{
    Error, Namespace, Result, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
};

use crate::groups::scene::{CONTENT, GROUP, Group, Scene, text};

pub const SNAPSHOT: &str = "VolumeSnapshot";
pub const SNAPSHOT_CONTENT: &str = "VolumeSnapshotContent";
const BACKUP_NAME: &str = "velero.io/backup-name";
const RESTORE_NAME: &str = "velero.io/restore-name";
const STRIPPED: [&str; 2] = [
    "snapshot.storage.kubernetes.io/volumesnapshot-in-group-protection",
    "snapshot.storage.kubernetes.io/volumesnapshot-as-source-protection",
];

/// Velero at work on one backup of a scene, whose label `app` is its `--volume-group-snapshot-label-key`.
pub struct Velero<'a> {
    scene: &'a Scene,
    client: kube::Client,
}

/// What the object store keeps of one claim.
pub struct Saved {
    snapshot: Value,
    content: Value,
}

impl Saved {
    pub fn claim(&self) -> &str {
        text(&self.snapshot["spec"]["source"]["persistentVolumeClaimName"])
    }

    pub fn handle(&self) -> &str {
        text(&self.content["status"]["snapshotHandle"])
    }
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A saved object under a new name, with the metadata that a restore keeps.
fn copy(saved: &Value, name: &str) -> Value {
    let kept = &saved["metadata"];
    json!({}).with(json!({
        "apiVersion": saved["apiVersion"],
        "kind": saved["kind"],
        "metadata": {"name": name, "labels": kept["labels"], "annotations": kept["annotations"], "finalizers": kept["finalizers"]},
        "spec": saved["spec"],
    }))
}

impl<'a> Velero<'a> {
    pub fn new(scene: &'a Scene) -> Result<Self> {
        let account = "system:serviceaccount:velero:velero";
        let client = scene.ns.sandbox().client_as(account, &[])?;
        Ok(Self { scene, client })
    }

    /// Takes the members out of their group, and deletes it. The post hooks run after this.
    pub async fn take_members(&self, group: &Group) -> Result<Vec<Value>> {
        let members = self.members_of(group).await?;
        for member in &members {
            self.update(SNAPSHOT, name(member), |member| self.strip(member))
                .await?;
        }
        eventually("the group is bound", || async {
            let status = self.scene.read(GROUP, &group.name).await?["status"].take();
            ensure_eq!(status["boundVolumeGroupSnapshotContentName"], group.content);
            Ok(())
        })
        .await?;
        let retain = |content: Value| content.with(json!({"spec": {"deletionPolicy": "Retain"}}));
        self.update(CONTENT, &group.content, retain).await?;
        self.delete(CONTENT, &group.content).await?;
        self.delete(GROUP, &group.name).await?;
        for member in &members {
            self.mark(member).await?;
        }
        Ok(members)
    }

    /// Creates the group, after the pre hooks. A backup that then times out leaves it behind.
    pub async fn ask(&self) -> Result<Group> {
        let ns = self.scene.ns.name();
        let group = fixtures::group(ns, "", ns, "db")
            .at_version(self.scene.version)
            .with(json!({"metadata": {"name": null, "generateName": "velero-db-"}}))
            .label(BACKUP_NAME, ns)
            .label("app", "db");
        let group = self.create(&self.scene.ns, group).await?;
        Ok(Group {
            name: name(&group).to_owned(),
            content: format!("groupsnapcontent-{}", text(&group["metadata"]["uid"])),
        })
    }

    /// It reads neither the group's readiness nor its error.
    async fn members_of(&self, group: &Group) -> Result<Vec<Value>> {
        let api_version = format!("groupsnapshot.storage.k8s.io/{}", self.scene.version);
        let is_group =
            |owner: &Value| owner["apiVersion"] == api_version && owner["name"] == group.name;
        eventually("Velero finds a member for each claim", || async {
            let mut members = self.scene.ns.list(SNAPSHOT).await?;
            members.retain(|member| {
                items(&member["metadata"]["ownerReferences"]).any(is_group)
                    && member["status"]["volumeGroupSnapshotName"] == group.name
            });
            ensure_eq!(members.len(), self.scene.volumes.len());
            Ok(members)
        })
        .await
    }

    fn strip(&self, member: Value) -> Value {
        let finalizers = items(&member["metadata"]["finalizers"]);
        let kept = finalizers.filter(|it| !STRIPPED.contains(&text(it)));
        let kept: Value = kept.cloned().collect();
        member
            .with(json!({"metadata": {"ownerReferences": null, "finalizers": kept}}))
            .label(BACKUP_NAME, self.scene.ns.name())
    }

    async fn mark(&self, member: &Value) -> Result {
        let content = text(&member["status"]["boundVolumeSnapshotContentName"]);
        let label = json!({}).label(BACKUP_NAME, self.scene.ns.name());
        let content = self.patch(SNAPSHOT_CONTENT, content, &label).await?;
        let annotations = json!({"metadata": {"annotations": {
            "velero.io/csi-vsc-deletion-policy": content["spec"]["deletionPolicy"],
            "velero.io/csi-driver-name": content["spec"]["driver"],
            "velero.io/csi-volumesnapshot-handle": content["status"]["snapshotHandle"],
        }}});
        self.patch(SNAPSHOT, name(member), &annotations).await?;
        Ok(())
    }

    /// Saves each member once it is ready, and deletes its objects under `Retain`.
    pub async fn finalize(&self, members: &[Value]) -> Result<Vec<Saved>> {
        let mut backup = Vec::new();
        for member in members {
            let snapshot = self.ready(&self.scene.ns, SNAPSHOT, name(member)).await?;
            let bound = text(&snapshot["status"]["boundVolumeSnapshotContentName"]);
            let retain = json!({"spec": {"deletionPolicy": "Retain"}});
            let content = self.patch(SNAPSHOT_CONTENT, bound, &retain).await?;
            self.delete(SNAPSHOT_CONTENT, bound).await?;
            self.delete(SNAPSHOT, name(member)).await?;
            backup.push(Saved { snapshot, content });
        }
        Ok(backup)
    }

    /// Creates a static pair for each saved claim, named after the target and that claim, and then the claims.
    pub async fn restore(&self, backup: &[Saved], target: &Namespace) -> Result {
        let (mut pairs, mut claims) = (Vec::new(), Vec::new());
        for saved in backup {
            let pair = format!("{}-{}", target.name(), saved.claim());
            let content = copy(&saved.content, &pair).with(json!({"spec": {
                "deletionPolicy": "Retain",
                "source": {"volumeHandle": null, "snapshotHandle": saved.handle()},
                "volumeSnapshotRef": {"namespace": target.name(), "name": pair, "uid": null},
            }}));
            let source =
                json!({"persistentVolumeClaimName": null, "volumeSnapshotContentName": pair});
            let snapshot = copy(&saved.snapshot, &pair).with(json!({"spec": {"source": source}}));
            let claim = fixtures::restored_claim(target.name(), saved.claim(), &pair);
            pairs.extend([content, snapshot]);
            claims.push(claim.label("app", "db"));
        }
        for object in pairs.into_iter().chain(claims) {
            let object = object.label(RESTORE_NAME, target.name());
            self.create(target, object).await?;
        }
        Ok(())
    }

    /// From 1.18.1 a restore begins with a content, named as the target, for a group that never comes.
    /// It then tries to append the other members, which upstream's CRD refuses before any webhook is asked.
    pub async fn create_stub(&self, first: &Saved, target: &Namespace) -> Result {
        let (stub, handle) = (
            target.name(),
            &first.content["status"]["volumeGroupSnapshotHandle"],
        );
        let content =
            fixtures::preprovisioned_content(stub, stub, "stub-vgs-0123abcd", &[first.handle()])
                .at_version(self.scene.version)
                .label(RESTORE_NAME, stub)
                .with(json!({"spec": {
                    "deletionPolicy": "Retain",
                    "source": {"groupSnapshotHandles": {"volumeGroupSnapshotHandle": handle}},
                }}));
        self.create(target, content).await?;
        let status = Patch::Merge(json!({"status": {"volumeGroupSnapshotHandle": handle}}));
        let contents = self.api(target, CONTENT);
        contents
            .patch_status(stub, &PatchParams::default(), &status)
            .await?;
        Ok(())
    }

    /// The end of that restore.
    pub async fn delete_stub(&self, first: &Saved, target: &Namespace) -> Result {
        let pair = format!("{}-{}", target.name(), first.claim());
        self.ready(target, SNAPSHOT_CONTENT, &pair).await?;
        self.delete(CONTENT, target.name()).await
    }

    /// Gives each snapshot a content under `Delete`, for a VolumeSnapshot that never exists, and deletes that.
    /// 1.18.1 waits two seconds in between, and not for readiness as here.
    pub async fn delete_backup(&self, backup: &[Saved]) -> Result {
        for saved in backup {
            let uid = text(&saved.content["metadata"]["uid"]);
            let doomed = format!("vsc-{uid}");
            let content = copy(&saved.content, &doomed).with(json!({"spec": {
                "deletionPolicy": "Delete",
                "source": {"volumeHandle": null, "snapshotHandle": saved.handle()},
                "volumeSnapshotRef": {"namespace": format!("ns-{uid}"), "name": format!("name-{uid}"), "uid": null},
            }}));
            self.create(&self.scene.ns, content).await?;
            self.ready(&self.scene.ns, SNAPSHOT_CONTENT, &doomed)
                .await?;
            self.delete(SNAPSHOT_CONTENT, &doomed).await?;
            self.scene.ns.gone(SNAPSHOT_CONTENT, &doomed).await?;
        }
        Ok(())
    }

    pub async fn ready(&self, ns: &Namespace, kind: &str, name: &str) -> Result<Value> {
        eventually(&format!("{kind} {name} is ready"), || async {
            let object = json!(self.api(ns, kind).get(name).await?);
            ensure!(
                object["status"]["readyToUse"] == true,
                "{}",
                object["status"]
            );
            Ok(object)
        })
        .await
    }

    async fn create(&self, ns: &Namespace, object: Value) -> Result<Value> {
        let api = self.api(ns, text(&object["kind"]));
        let object = serde_json::from_value(object)?;
        Ok(json!(api.create(&PostParams::default(), &object).await?))
    }

    /// Reads and replaces, again after a conflict.
    async fn update(&self, kind: &str, name: &str, change: impl Fn(Value) -> Value) -> Result {
        let api = self.api(&self.scene.ns, kind);
        loop {
            let changed = serde_json::from_value(change(json!(api.get(name).await?)))?;
            match api.replace(name, &PostParams::default(), &changed).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                replaced => return replaced.map(drop).map_err(Error::from),
            }
        }
    }

    async fn patch(&self, kind: &str, name: &str, patch: &Value) -> Result<Value> {
        let (api, patch) = (self.api(&self.scene.ns, kind), Patch::Merge(patch));
        Ok(json!(
            api.patch(name, &PatchParams::default(), &patch).await?
        ))
    }

    async fn delete(&self, kind: &str, name: &str) -> Result {
        let api = self.api(&self.scene.ns, kind);
        api.delete(name, &DeleteParams::default()).await?;
        Ok(())
    }

    fn api(&self, ns: &Namespace, kind: &str) -> Api<DynamicObject> {
        let (group, version) = match kind {
            GROUP | CONTENT => ("groupsnapshot.storage.k8s.io", self.scene.version),
            SNAPSHOT | SNAPSHOT_CONTENT => ("snapshot.storage.k8s.io", "v1"),
            _ => ("", "v1"),
        };
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        match kind {
            CONTENT | SNAPSHOT_CONTENT => Api::all_with(self.client.clone(), &resource),
            _ => Api::namespaced_with(self.client.clone(), ns.name(), &resource),
        }
    }
}
