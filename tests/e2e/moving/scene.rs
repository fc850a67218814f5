//! A namespace with two datastores of its own, its volumes and their moves.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{Gate, Rule, VCenter},
};
use volwarden_shared::api::{MoveReason, MoveStatus, VolumeMove};

use crate::groups::scene::text;

pub const RELOCATE: &str = "CnsRelocateVolume";
pub const MOVE: &str = "VolumeMove";
pub const POLICY: &str = "gold";

pub struct Scene {
    pub ns: Namespace,
    pub from: String,
    pub to: String,
}

/// A bound claim, whose disk holds its PV's name.
pub struct Volume {
    pub ns: Namespace,
    pub claim: String,
    pub pv: String,
    pub id: String,
}

pub struct Move {
    pub ns: Namespace,
    pub name: String,
}

impl Scene {
    pub async fn new(sandbox: &Sandbox, hint: &str) -> Result<Self> {
        let ns = sandbox.namespace(hint).await?;
        let [from, to] = ["from", "to"].map(|end| format!("{}-{end}", ns.name()));
        for name in [&from, &to] {
            sandbox.vcenter().create_datastore(name, "VMFS").await?;
        }
        let parameters = json!({"parameters": {"datastore": from, "storagePolicyID": POLICY}});
        let class = fixtures::storage_class(ns.name(), "ext4").with(parameters);
        ns.create(&class).await?;
        Ok(Self { ns, from, to })
    }

    pub fn vcenter(&self) -> &VCenter {
        self.ns.sandbox().vcenter()
    }

    pub async fn volume(&self, claim: &str) -> Result<Volume> {
        let class = json!({"spec": {"storageClassName": self.ns.name()}});
        let manifest = fixtures::claim(self.ns.name(), claim).with(class);
        self.ns.create(&manifest).await?;
        Volume::of(&self.ns, claim).await
    }

    pub async fn ask(&self, volume: &Volume) -> Result<Move> {
        self.ask_with(&volume.pv, json!({})).await
    }

    pub async fn ask_attached(&self, volume: &Volume) -> Result<Move> {
        self.ask_with(&volume.pv, json!({"allowAttached": true}))
            .await
    }

    /// A move to the scene's target, with a merge patch of its spec.
    pub async fn ask_with(&self, pv: &str, spec: Value) -> Result<Move> {
        let name = json!({"name": null, "generateName": format!("{}-", self.ns.name())});
        let manifest =
            fixtures::volume_move("", pv, &self.to).with(json!({"metadata": name, "spec": spec}));
        let created = self.ns.create(&manifest).await?;
        Ok(Move {
            ns: self.ns.clone(),
            name: text(&created["metadata"]["name"]).to_owned(),
        })
    }

    /// A move, attached or not, whose task runs until the gate is released.
    pub async fn hold(&self, volume: &Volume) -> Result<(Move, Gate)> {
        let rule = Rule::hold_task(RELOCATE).volume(&volume.id);
        let gate = self.vcenter().inject(rule).await?;
        let asked = self.ask_attached(volume).await?;
        asked.reaches(MoveReason::Copying).await?;
        gate.fired().await?;
        Ok((asked, gate))
    }

    /// The disk is whole on the target, with all that it had, after one copy.
    pub async fn has_moved(&self, volume: &Volume) -> Result {
        let (vcenter, id) = (self.vcenter(), &volume.id);
        let (entry, disk) = tokio::try_join!(vcenter.volume(id), vcenter.disk(id))?;
        ensure_eq!(
            (&entry.datastore, &*entry.storage_policy_id),
            (&self.to, POLICY)
        );
        ensure_eq!((&disk.token, disk.keep_after_delete_vm), (&volume.pv, true));
        ensure_eq!(vcenter.moves().await?.times_moved(id), 1);
        Ok(())
    }
}

impl Volume {
    pub async fn of(ns: &Namespace, claim: &str) -> Result<Self> {
        let id = ns.volume_id(claim).await?;
        let bound = ns.get("PersistentVolumeClaim", claim).await?;
        let pv = text(&bound["spec"]["volumeName"]).to_owned();
        ns.sandbox().vcenter().write_token(&id, &pv).await?;
        let (ns, claim) = (ns.clone(), claim.to_owned());
        Ok(Self { ns, claim, pv, id })
    }

    /// Runs a pod with it on that node.
    pub async fn use_on(&self, node: &str) -> Result {
        let place = json!({"spec": {"nodeSelector": {"kubernetes.io/hostname": node}}});
        let pod = fixtures::pod(self.ns.name(), &self.claim, &[&self.claim]);
        self.ns.create(&pod.with(place)).await?;
        eventually("the volume is attached", || async {
            let disk = self.ns.sandbox().vcenter().disk(&self.id).await?;
            ensure_eq!(disk.attached_to.len(), 1);
            Ok(())
        })
        .await
    }

    /// How often vCenter has been asked to move it.
    pub async fn calls(&self) -> Result<usize> {
        let writes = self.ns.sandbox().vcenter().writes_to(&self.id).await?;
        Ok(writes.iter().filter(|it| it.method == RELOCATE).count())
    }
}

impl Move {
    pub async fn read(&self) -> Result<VolumeMove> {
        Ok(serde_json::from_value(
            self.ns.get(MOVE, &self.name).await?,
        )?)
    }

    /// Fails at once if the move ends otherwise.
    pub async fn reaches(&self, reason: MoveReason) -> Result<MoveStatus> {
        let what = format!("move {} is {reason}", self.name);
        let seen = eventually(&what, || async {
            let it = self.read().await?;
            let is_there = it.status.reason == Some(reason) || it.has_ended();
            ensure!(is_there, "its status is {:?}", it.status);
            Ok(it.status)
        });
        let status = seen.await?;
        ensure!(
            status.reason == Some(reason),
            "wanted {reason}, and got {status:?}"
        );
        ensure_eq!(status.phase, Some(reason.phase()));
        Ok(status)
    }

    pub async fn says(&self, reason: MoveReason, words: &str) -> Result {
        let message = self.reaches(reason).await?.message;
        ensure!(message.contains(words), "{message:?} lacks {words:?}");
        Ok(())
    }

    pub async fn delete(&self) -> Result {
        self.ns.delete(MOVE, &self.name).await
    }

    pub async fn gone(&self) -> Result {
        self.ns.gone(MOVE, &self.name).await
    }
}
