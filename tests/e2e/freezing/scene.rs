//! Running Pods whose claims are real file systems, and what the tests of their groups ask of them.

use std::{collections::BTreeSet, ops::Deref};

use futures::future::try_join_all;
use serde_json::{Value, json};
use volwarden_sandbox::{
    Error, Invocation, Result, Sandbox, Sequence, Writer, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{Gate, Rule},
};

use crate::groups::scene::{CREATE, GROUP, Group, Scene, text};

pub const NODE_1: &str = "node-1";
pub const NODE_2: &str = "node-2";
pub const CONSISTENCY: &str = "volwarden.io/consistency";
pub const FROZEN_FOR: &str = "volwarden.io/frozen-for";

const CLAIM: &str = "PersistentVolumeClaim";
const XFS_CLASS: &str = "vsphere-xfs";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Ext4,
    Xfs,
    Block,
}

impl Format {
    fn apply_to(self, claim: Value) -> Value {
        match self {
            Self::Ext4 => claim,
            Self::Xfs => claim.with(json!({"spec": {"storageClassName": XFS_CLASS}})),
            Self::Block => claim.with(json!({"spec": {"volumeMode": "Block"}})),
        }
    }
}

/// A [`Scene`] whose claims are in use, by one Pod on each of their nodes.
pub struct Workload {
    scene: Scene,
    pub claims: Vec<String>,
    /// Each claim's node and format.
    layout: Vec<(&'static str, Format)>,
    /// The claims and Pods of a restored copy have this before their names.
    prefix: String,
}

impl Deref for Workload {
    type Target = Scene;

    fn deref(&self) -> &Scene {
        &self.scene
    }
}

impl Workload {
    /// The claims are `data-0`, `data-1` and so on, and each Pod is named after its node.
    pub async fn new(sandbox: &Sandbox, layout: &[(&'static str, Format)]) -> Result<Self> {
        let scene = Scene::new(sandbox, 0).await?;
        let xfs = fixtures::storage_class(XFS_CLASS, "xfs");
        scene.ns.apply(&[xfs]).await?;
        let claims = (0..layout.len()).map(|number| {
            fixtures::claim(scene.ns.name(), &format!("data-{number}")).label("app", "db")
        });
        let claims = claims.collect();
        Self::start(scene, layout, claims, String::new()).await
    }

    /// Makes new claims from the members of the namespace's only group, and Pods for them on the same nodes.
    pub async fn restore(&self) -> Result<Self> {
        let members = self.members().await?;
        let prefix = format!("copy-{:08x}-", fastrand::u32(..));
        let restored = |claim: &String| {
            let source = |it: &&Value| it["spec"]["source"]["persistentVolumeClaimName"] == *claim;
            let member = members.iter().find(source);
            let member = member.ok_or_else(|| Error::failed(format!("{claim} has no member")))?;
            let (name, member) = (prefix.clone() + claim, text(&member["metadata"]["name"]));
            Ok(fixtures::restored_claim(self.ns.name(), &name, member))
        };
        let claims = self.claims.iter().map(restored).collect::<Result<_>>()?;
        let scene = Scene {
            ns: self.ns.clone(),
            version: self.version,
            volumes: Vec::new(),
        };
        Self::start(scene, &self.layout, claims, prefix).await
    }

    async fn start(
        mut scene: Scene,
        layout: &[(&'static str, Format)],
        manifests: Vec<Value>,
        prefix: String,
    ) -> Result<Self> {
        let mut claims = Vec::new();
        for (manifest, (_, format)) in manifests.into_iter().zip(layout) {
            let claim = scene.ns.create(&format.apply_to(manifest)).await?;
            claims.push(text(&claim["metadata"]["name"]).to_owned());
        }
        scene.volumes = try_join_all(claims.iter().map(|it| scene.ns.volume_id(it))).await?;
        let workload = Self {
            scene,
            claims,
            layout: layout.to_vec(),
            prefix,
        };
        let nodes = workload.nodes().into_iter();
        try_join_all(nodes.map(|node| workload.start_pod(node))).await?;
        Ok(workload)
    }

    fn nodes(&self) -> BTreeSet<&'static str> {
        self.layout.iter().map(|(node, _)| *node).collect()
    }

    async fn start_pod(&self, node: &str) -> Result {
        let members = self.claims.iter().zip(&self.layout);
        let here = members.filter(|(_, (on, _))| *on == node);
        let claims: Vec<_> = here.map(|(claim, _)| claim.as_str()).collect();
        let name = self.prefix.clone() + node;
        let pod =
            fixtures::pod(self.ns.name(), &name, &claims).with(json!({"spec": {"nodeName": node}}));
        self.ns.create(&pod).await?;
        eventually(&format!("Pod {name} runs"), || async {
            let pod = self.ns.get("Pod", &name).await?;
            ensure_eq!(pod["status"]["phase"], "Running");
            Ok(())
        })
        .await
    }

    /// Deletes the Pods and the claims.
    pub async fn remove(self) -> Result {
        for node in self.nodes() {
            self.ns.delete("Pod", &(self.prefix.clone() + node)).await?;
        }
        for claim in &self.claims {
            self.ns.delete(CLAIM, claim).await?;
        }
        try_join_all(self.claims.iter().map(|claim| self.ns.gone(CLAIM, claim))).await?;
        Ok(())
    }

    pub async fn writer(&self) -> Result<Writer> {
        Writer::start(&self.ns, &self.claims).await
    }

    pub async fn sequence(&self) -> Result<Sequence> {
        Sequence::read(&self.ns, &self.claims).await
    }

    /// Runs a command in a folder that has each claim under its name, and gives its standard output.
    pub async fn run(&self, words: &[&str]) -> Result<String> {
        let claims: Vec<_> = self.claims.iter().map(String::as_str).collect();
        let command = self.ns.with_claims(&claims, "");
        words.iter().fold(command, Invocation::arg).run().await
    }

    pub async fn is_frozen(&self, claim: &str) -> Result<bool> {
        self.ns.disk(claim).await?.is_frozen().await
    }

    /// Parks the next snapshot of the claim with this number. Once the gate has fired, every node is held.
    pub async fn hold_cut(&self, member: usize) -> Result<Gate> {
        let rule = Rule::hold_task(CREATE).volume(&self.volumes[member]);
        Ok(self.vcenter().inject(rule).await?)
    }

    /// Waits until the gate has fired, and every other member is cut.
    pub async fn cut_up_to(&self, gate: &Gate) -> Result {
        gate.fired().await?;
        eventually("the other members are cut", || async {
            ensure_eq!(self.snapshots().await?.len() + 1, self.volumes.len());
            Ok(())
        })
        .await
    }

    /// The VolumeFreezes of this namespace's groups.
    pub async fn freezes(&self) -> Result<Vec<Value>> {
        let ours = format!("{}/", self.ns.name());
        let mut freezes = self.ns.list("VolumeFreeze").await?;
        freezes.retain(|it| text(&it["spec"]["request"]["group"]).starts_with(&ours));
        Ok(freezes)
    }

    /// Deletes the group. No content, snapshot, VolumeFreeze or frozen file system may outlast it.
    pub async fn delete_leaking_nothing(&self, group: &Group) -> Result {
        self.delete_leaving_nothing(group).await?;
        eventually("its members and VolumeFreezes are gone", || async {
            let left = [self.freezes().await?, self.ns.list("VolumeSnapshot").await?].concat();
            ensure!(left.is_empty(), "these are left: {left:?}");
            Ok(())
        })
        .await?;
        for (claim, (_, format)) in self.claims.iter().zip(&self.layout) {
            let frozen = *format != Format::Block && self.is_frozen(claim).await?;
            ensure!(!frozen, "{claim} is still frozen");
        }
        Ok(())
    }
}

impl Scene {
    /// [`Self::published`], with this consistency on both the content and the group, and the same stall.
    pub async fn published_as(&self, group: &Group, consistency: &str) -> Result<Value> {
        let content = self.published(group).await?;
        let group = self.read(GROUP, &group.name).await?;
        let [on_content, on_group] = [&content, &group].map(|it| &it["metadata"]["annotations"]);
        ensure_eq!(on_content[CONSISTENCY], consistency);
        ensure_eq!(on_group[CONSISTENCY], consistency);
        ensure_eq!(on_group[FROZEN_FOR], on_content[FROZEN_FOR]);
        Ok(content)
    }
}

/// An annotation such as `2004ms`, in milliseconds.
pub fn millis(object: &Value, annotation: &str) -> Result<u64> {
    let value = &object["metadata"]["annotations"][annotation];
    let millis = text(value)
        .strip_suffix("ms")
        .and_then(|it| it.parse().ok());
    millis.ok_or_else(|| Error::failed(format!("{annotation} is {value}")))
}
