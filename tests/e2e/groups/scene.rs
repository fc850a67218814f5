//! A namespace with a few claims, and what the tests of groups ask of them.

use kube::api::{Api, ApiResource, DeleteParams, DynamicObject, GroupVersionKind};
use serde_json::{Value, json};
use volwarden_sandbox::{
    Error, Namespace, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::VCenter,
};

pub const CREATE: &str = "CnsCreateSnapshots";
pub const DELETE: &str = "CnsDeleteSnapshots";
pub const GROUP: &str = "VolumeGroupSnapshot";
pub const CONTENT: &str = "VolumeGroupSnapshotContent";

/// The claims are labelled `app=db`, and the class is named after the namespace.
pub struct Scene {
    pub ns: Namespace,
    /// The group API's version.
    pub version: &'static str,
    /// The volume ids of the claims `data-0`, `data-1` and so on.
    pub volumes: Vec<String>,
}

/// A group of the scene's claims.
pub struct Group {
    pub name: String,
    pub content: String,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The list of handle pairs, under either name.
pub fn entries(content: &Value) -> &[Value] {
    let status = &content["status"];
    let list = status
        .get("volumeSnapshotInfoList")
        .unwrap_or(&status["volumeSnapshotHandlePairList"]);
    list.as_array().map_or(&[], Vec::as_slice)
}

/// It is v1, unless the snapshot controller is an older one.
async fn newest_version(sandbox: &Sandbox) -> Result<&'static str> {
    let groups = sandbox.client().list_api_groups().await?.groups;
    let serves = |version: &&str| {
        let wanted = format!("groupsnapshot.storage.k8s.io/{version}");
        let mut served = groups.iter().flat_map(|group| &group.versions);
        served.any(|served| served.group_version == wanted)
    };
    let newer = ["v1", "v1beta2"].into_iter().find(serves);
    Ok(newer.unwrap_or("v1beta1"))
}

impl Scene {
    pub async fn new(sandbox: &Sandbox, claims: usize) -> Result<Self> {
        let mut scene = Self {
            ns: sandbox.namespace("groups").await?,
            version: newest_version(sandbox).await?,
            volumes: Vec::new(),
        };
        let names: Vec<_> = (0..claims).map(|number| format!("data-{number}")).collect();
        for name in &names {
            scene
                .ns
                .create(&fixtures::claim(scene.ns.name(), name).label("app", "db"))
                .await?;
        }
        for name in &names {
            scene.volumes.push(scene.ns.volume_id(name).await?);
        }
        Ok(scene)
    }

    pub fn vcenter(&self) -> &VCenter {
        self.ns.sandbox().vcenter()
    }

    /// Adds the member `name`, bound to a static PV with this `spec.csi`.
    pub async fn add_static(&self, name: &str, csi: Value) -> Result {
        let pv = format!("{}-{name}", self.ns.name());
        let claim = fixtures::claim_of(self.ns.name(), name, &pv).label("app", "db");
        self.ns
            .apply(&[
                fixtures::pv(&pv, "").with(json!({"spec": {"csi": csi}})),
                claim,
            ])
            .await?;
        self.ns.volume_id(name).await.map(drop)
    }

    /// Creates the class, with a merge patch of its own.
    pub async fn class(&self, changes: Value) -> Result {
        let class = fixtures::group_class(self.ns.name())
            .with(changes)
            .at_version(self.version);
        self.ns.create(&class).await.map(drop)
    }

    /// Nothing happens to a group until the class exists, so a test can first set its traps.
    pub async fn group(&self, name: &str) -> Result<Group> {
        let group =
            fixtures::group(self.ns.name(), name, self.ns.name(), "db").at_version(self.version);
        let group = self.ns.create(&group).await?;
        let content = format!("groupsnapcontent-{}", text(&group["metadata"]["uid"]));
        Ok(Group {
            name: name.to_owned(),
            content,
        })
    }

    /// A class with these parameters, and a group of it.
    pub async fn snapshot(&self, parameters: Value) -> Result<Group> {
        self.class(json!({"parameters": parameters})).await?;
        self.group("nightly").await
    }

    /// Null if there is no such object.
    pub async fn read(&self, kind: &str, name: &str) -> Result<Value> {
        Ok(json!(self.api(kind).get_opt(name).await?))
    }

    /// Gives the content, once it is ready and tidied, and its pairs are the only snapshots in CNS.
    pub async fn published(&self, group: &Group) -> Result<Value> {
        eventually("the group is published", || async {
            let content = self.read(CONTENT, &group.content).await?;
            ensure!(
                content["status"]["readyToUse"] == true,
                "its status is {}",
                content["status"]
            );
            ensure_eq!(
                content["metadata"]["labels"]["volwarden.io/attempt-state"],
                "published"
            );
            let mut listed = Vec::new();
            for entry in entries(&content) {
                let (volume, handle) =
                    (text(&entry["volumeHandle"]), text(&entry["snapshotHandle"]));
                ensure!(
                    handle.starts_with(&format!("{volume}+")),
                    "{entry} is mismatched"
                );
                listed.push(handle.to_owned());
            }
            listed.sort();
            ensure_eq!(listed.len(), self.volumes.len());
            ensure_eq!(self.snapshots().await?, listed);
            ensure_eq!(
                self.read(GROUP, &group.name).await?["status"]["readyToUse"],
                true
            );
            Ok(content)
        })
        .await
    }

    /// Gives the member snapshots, once there is a ready one for each volume.
    pub async fn members(&self) -> Result<Vec<Value>> {
        eventually("every member is ready", || async {
            let members = self.ns.list("VolumeSnapshot").await?;
            let ready = members
                .iter()
                .filter(|member| member["status"]["readyToUse"] == true);
            ensure_eq!(
                (members.len(), ready.count()),
                (self.volumes.len(), self.volumes.len())
            );
            Ok(members)
        })
        .await
    }

    /// Gives the error that the user sees on the group, once it has all these words.
    pub async fn failed(&self, group: &Group, words: &[&str]) -> Result<String> {
        eventually("the group shows its error", || async {
            let status = self.read(GROUP, &group.name).await?["status"].take();
            let message = text(&status["error"]["message"]);
            ensure!(
                words.iter().all(|word| message.contains(word)),
                "its status is {status}"
            );
            ensure!(
                status["readyToUse"] == false && status["error"]["time"].is_string(),
                "{status}"
            );
            ensure_eq!(entries(&self.read(CONTENT, &group.content).await?).len(), 0);
            Ok(message.to_owned())
        })
        .await
    }

    pub async fn delete(&self, kind: &str, name: &str) -> Result {
        self.api(kind)
            .delete(name, &DeleteParams::background())
            .await?;
        Ok(())
    }

    pub async fn gone(&self, kind: &str, name: &str) -> Result {
        eventually(&format!("{kind} {name} is gone"), || async {
            ensure_eq!(self.read(kind, name).await?, Value::Null);
            Ok(())
        })
        .await
    }

    /// Deletes a group under `Delete`. No snapshot may outlast it.
    pub async fn delete_leaving_nothing(&self, group: &Group) -> Result {
        self.delete(GROUP, &group.name).await?;
        self.left_nothing(group).await
    }

    pub async fn left_nothing(&self, group: &Group) -> Result {
        self.gone(GROUP, &group.name).await?;
        ensure_eq!(self.read(CONTENT, &group.content).await?, Value::Null);
        ensure_eq!(self.snapshots().await?, [""; 0]);
        Ok(())
    }

    /// The handles of all the volumes' snapshots, recorded or not, in order.
    pub async fn snapshots(&self) -> Result<Vec<String>> {
        let mut handles = Vec::new();
        for volume in &self.volumes {
            let snapshots = self.vcenter().volume(volume).await?.snapshots;
            handles.extend(
                snapshots
                    .iter()
                    .map(|snapshot| format!("{volume}+{}", snapshot.id)),
            );
        }
        handles.sort();
        Ok(handles)
    }

    /// How often each volume was named in a call of this method.
    pub async fn calls(&self, method: &str) -> Result<Vec<usize>> {
        let mut calls = self.vcenter().writes(0).await?;
        calls.retain(|call| call.method == method);
        let count = |volume: &String| calls.iter().filter(|call| call.names(volume)).count();
        Ok(self.volumes.iter().map(count).collect())
    }

    /// Restores the member that was taken of `claim`, and reads the new volume.
    pub async fn restored_token(&self, claim: &str) -> Result<String> {
        let members = self.members().await?;
        let member = members
            .iter()
            .find(|member| member["spec"]["source"]["persistentVolumeClaimName"] == claim);
        let member = member.ok_or_else(|| Error::failed(format!("claim {claim} has no member")))?;
        let name = format!("restored-{claim}");
        let restored =
            fixtures::restored_claim(self.ns.name(), &name, text(&member["metadata"]["name"]));
        self.ns.create(&restored).await?;
        Ok(self
            .vcenter()
            .read_token(&self.ns.volume_id(&name).await?)
            .await?
            .token)
    }

    fn api(&self, kind: &str) -> Api<DynamicObject> {
        let gvk = GroupVersionKind::gvk("groupsnapshot.storage.k8s.io", self.version, kind);
        let (client, resource) = (self.ns.sandbox().client(), ApiResource::from_gvk(&gvk));
        match kind {
            GROUP => Api::namespaced_with(client, self.ns.name(), &resource),
            _ => Api::all_with(client, &resource),
        }
    }
}
