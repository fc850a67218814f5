//! The vSphere CSI driver with its external-provisioner: creates, restores and deletes volumes.
//!
//! A new volume gets the CNS metadata that the stock syncer would give it once bound. Nothing
//! here keeps that current, so whatever repairs it later is Volwarden.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde_json::{Value, json};

use super::control::{Pass, Watch, control};
use super::json::{Json, object_reference};
use super::kinds;
use super::objects::{Key, Objects};
use crate::fixtures::{DRIVER, FS_TYPE, Manifest};
use crate::vcenter::{CLUSTER_ID, Entity, NewVolume, VCenter, Volume, VolumeKind, found};
use crate::{Error, Result, ensure};

/// The name of the default StorageClass.
pub const CLASS: &str = "vsphere";

/// The storage policy of the default StorageClass.
pub const STORAGE_POLICY: &str = "aa6d5a82-1c88-45da-85d3-3d74b91a5bad";

const STORAGE_POLICY_NAME: &str = "vSAN Default Storage Policy";

/// Put on a claim by kube-controller-manager, once it is time to provision.
const WANTED_FROM: &str = "volume.kubernetes.io/storage-provisioner";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
const MIB: u64 = 1 << 20;

/// The default StorageClass, which the real driver takes too. The stand-in also reads the parameters `datastore`,
/// the simulator's name for one, and a Supervisor's `storagePolicyID`.
pub fn default_class() -> Value {
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": CLASS},
        "provisioner": DRIVER,
        "parameters": {"storagepolicyname": STORAGE_POLICY_NAME},
        "allowVolumeExpansion": true,
        "reclaimPolicy": "Delete",
        "volumeBindingMode": "Immediate",
    })
    .annotate("storageclass.kubernetes.io/is-default-class", "true")
}

struct Provisioner {
    vcenter: VCenter,
    claims: Objects,
    pvs: Objects,
    classes: Objects,
    snapshots: Objects,
    contents: Objects,
    /// Volumes by PV name while the PV is not yet made, so that a retry makes no second one.
    unpublished: Mutex<HashMap<String, Volume>>,
}

pub(super) async fn run(client: &kube::Client, vcenter: VCenter) {
    let this = &Provisioner {
        vcenter,
        claims: Objects::new(client, kinds::CLAIM),
        pvs: Objects::new(client, kinds::PV),
        classes: Objects::new(client, kinds::STORAGE_CLASS),
        snapshots: Objects::new(client, kinds::SNAPSHOT),
        contents: Objects::new(client, kinds::SNAPSHOT_CONTENT),
        unpublished: Mutex::default(),
    };
    let claims = [Watch(&this.claims, |claim| {
        wants_volume(claim).then(|| Key::of(claim))
    })];
    let pvs = [Watch(&this.pvs, |pv| is_done_with(pv).then(|| Key::of(pv)))];
    tokio::join!(
        control(&claims, |pass| this.provision(pass)),
        control(&pvs, |pass| this.reclaim(pass)),
    );
}

fn wants_volume(claim: &Value) -> bool {
    claim.annotation(WANTED_FROM) == Some(DRIVER)
        && claim["spec"]["volumeName"].text().is_empty()
        && !claim.is_terminating()
}

/// The provisioner that the driver ships puts no finalizer on a PV, and leaves the disk of one that was deleted first.
fn is_done_with(pv: &Value) -> bool {
    pv.annotation(PROVISIONED_BY) == Some(DRIVER)
        && pv["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && pv["status"]["phase"] == "Released"
        && !pv.is_terminating()
}

impl Provisioner {
    async fn provision(&self, pass: Pass) -> Result {
        let Some(claim) = self.claims.get(&pass.key).await?.filter(wants_volume) else {
            return Ok(());
        };
        let name = format!("pvc-{}", claim.uid());
        if self.pvs.get(&Key::global(&name)).await?.is_none() {
            let class = Key::global(claim["spec"]["storageClassName"].text());
            let class = self.classes.get(&class).await?;
            let class = class.ok_or_else(|| Error::failed("the claim's class does not exist"))?;
            let volume = self.create_volume(&name, &claim, &class).await?;
            self.pvs.create(pv(&volume, &claim, &class)).await?;
        }
        self.unpublished.lock().remove(&name);
        Ok(())
    }

    async fn create_volume(&self, name: &str, claim: &Value, class: &Value) -> Result<Volume> {
        if let Some(volume) = self.unpublished.lock().get(name) {
            return Ok(volume.clone());
        }
        let size = claim["spec"]["resources"]["requests"]["storage"].text();
        let size =
            bytes(size).ok_or_else(|| Error::failed(format!("cannot read the size {size}")))?;
        let key = Key::of(claim);
        let mut claim_entity = Entity::claim(CLUSTER_ID, &key.namespace, &key.name, name);
        claim_entity.labels =
            serde_json::from_value(claim.meta()["labels"].clone()).unwrap_or_default();
        let parameter = |name: &str| class["parameters"][name].as_str().map(str::to_owned);
        let policy = match parameter("storagepolicyname").as_deref() {
            None => parameter("storagePolicyID"),
            Some(STORAGE_POLICY_NAME) => Some(STORAGE_POLICY.to_owned()),
            Some(other) => return Err(Error::Failed(format!("there is no policy {other:?}"))),
        };
        let volume = NewVolume {
            kind: Some(volume_kind(claim)),
            capacity_mb: Some(size.div_ceil(MIB)),
            datastore: parameter("datastore"),
            skip_suspended: true,
            storage_policy_id: policy,
            entities: vec![Entity::pv(CLUSTER_ID, name), claim_entity],
            from_snapshot: self.snapshot_to_restore(claim, size).await?,
            ..NewVolume::named(name, CLUSTER_ID)
        };
        let volume = self.vcenter.create_volume(volume).await?;
        self.unpublished
            .lock()
            .insert(name.to_owned(), volume.clone());
        Ok(volume)
    }

    /// The handle of the snapshot that the claim names as its source, if it names one.
    async fn snapshot_to_restore(&self, claim: &Value, size: u64) -> Result<Option<String>> {
        let source = &claim["spec"]["dataSource"];
        if source.is_null() {
            return Ok(None);
        }
        ensure!(
            source["kind"] == kinds::SNAPSHOT.name,
            "the driver restores only snapshots"
        );
        let key = Key::of(claim).sibling(source["name"].text());
        let snapshot = self.snapshots.get(&key).await?.unwrap_or_default();
        ensure!(
            snapshot["status"]["readyToUse"] == true && !snapshot.is_terminating(),
            "snapshot {key} is not ready"
        );
        let content = Key::global(snapshot["status"]["boundVolumeSnapshotContentName"].text());
        let content = self.contents.get(&content).await?.unwrap_or_default();
        ensure!(
            content["spec"]["volumeSnapshotRef"]["uid"] == snapshot.uid(),
            "snapshot {key} is not bound to its content"
        );
        let status = &content["status"];
        ensure!(
            status["restoreSize"] == size,
            "a restore must ask for the snapshot's exact size"
        );
        Ok(Some(status["snapshotHandle"].text().to_owned()))
    }

    async fn reclaim(&self, pass: Pass) -> Result {
        let Some(pv) = self.pvs.get(&pass.key).await?.filter(is_done_with) else {
            return Ok(());
        };
        // As in the stock driver, a volume that CNS does not know counts as deleted.
        found(
            self.vcenter
                .delete_volume(pv["spec"]["csi"]["volumeHandle"].text())
                .await,
        )?;
        self.pvs.delete(&pv).await
    }
}

/// Several writers mean a file share, unless the claim asks for a raw block device.
fn volume_kind(claim: &Value) -> VolumeKind {
    let shared = claim["spec"]["accessModes"]
        .items()
        .iter()
        .any(|mode| mode.text().ends_with("Many"));
    if shared && claim["spec"]["volumeMode"] != "Block" {
        VolumeKind::File
    } else {
        VolumeKind::Block
    }
}

fn pv(volume: &Volume, claim: &Value, class: &Value) -> Value {
    let chosen = class["parameters"][FS_TYPE].as_str();
    let (description, file_system) = match volume.kind {
        VolumeKind::Block => ("vSphere CNS Block Volume", chosen.unwrap_or("ext4")),
        VolumeKind::File => ("vSphere CNS File Volume", "nfs4"),
    };
    let (spec, policy) = (&claim["spec"], &class["reclaimPolicy"]);
    json!({}).with(json!({
        "metadata": {
            "name": volume.name,
            "annotations": {PROVISIONED_BY: DRIVER},
        },
        "spec": {
            "accessModes": spec["accessModes"],
            "volumeMode": spec["volumeMode"],
            "capacity": {"storage": format!("{}Mi", volume.capacity_mb)},
            "storageClassName": class.name(),
            "persistentVolumeReclaimPolicy": policy,
            "claimRef": object_reference(claim),
            "csi": {
                "driver": DRIVER,
                "volumeHandle": volume.id,
                "fsType": (spec["volumeMode"] != "Block").then_some(file_system),
                "volumeAttributes": {
                    "type": description,
                    "storage.kubernetes.io/csiProvisionerIdentity": format!("sandbox-{DRIVER}"),
                },
            },
        },
    }))
}

/// Reads a quantity in the API server's canonical form, whose number is always whole.
fn bytes(quantity: &str) -> Option<u64> {
    let number = quantity.trim_end_matches(char::is_alphabetic);
    let (base, power) = match &quantity[number.len()..] {
        "" => (1_u64, 0),
        "k" => (1000, 1),
        "M" => (1000, 2),
        "G" => (1000, 3),
        "T" => (1000, 4),
        "Ki" => (1024, 1),
        "Mi" => (1024, 2),
        "Gi" => (1024, 3),
        "Ti" => (1024, 4),
        _ => return None,
    };
    number.parse::<u64>().ok()?.checked_mul(base.pow(power))
}

#[cfg(test)]
mod tests {
    #[test]
    fn sizes_are_read_in_both_unit_systems() {
        let sizes = ["1Gi", "1536Mi", "2G", "512", "1m", "Gi"].map(super::bytes);
        let expected = [
            Some(1 << 30),
            Some(1536 << 20),
            Some(2_000_000_000),
            Some(512),
            None,
            None,
        ];
        assert_eq!(sizes, expected);
    }
}
