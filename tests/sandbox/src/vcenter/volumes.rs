//! Acting on volumes and disks: as a guest, as the CSI driver, or as trouble.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Cluster, Contents, Disk, Entity, Result, VCenter, Volume, VolumeKind, VolumeSnapshot};

/// What is left out takes the simulator's default: a 1 GiB block volume with a fresh id.
#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewVolume {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<VolumeKind>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity_mb: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datastore: Option<String>,
    /// In place of `datastore`: where exactly its file is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// The VM to attach it to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vm: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage_policy_id: Option<String>,
    /// Short for one vanilla cluster in `clusters`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_id: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<Cluster>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub entities: Vec<Entity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// A snapshot handle, `<volume>+<snapshot>`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from_snapshot: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    /// As if the disk had been registered, and not made by CNS.
    #[serde(rename = "static")]
    pub registered: bool,
    /// Passes over suspended datastores, as the CSI driver does.
    pub skip_suspended: bool,
}

impl NewVolume {
    pub fn named(name: &str, cluster_id: &str) -> Self {
        Self {
            name: name.to_owned(),
            cluster_id: Some(cluster_id.to_owned()),
            ..Self::default()
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum DiskFlag {
    ChangeTracking,
    LinkedClone,
    /// A person accepts losing the disk, so its going with a VM is no breach.
    GivenUp,
    KeepAfterDeleteVm,
    RelocationDisabled,
}

impl VCenter {
    /// Not found while the volume is out of CNS; see [`found`](super::found).
    pub async fn volume(&self, volume: &str) -> Result<Volume> {
        self.call("volume/get", json!({"volume": volume})).await
    }

    pub async fn disk(&self, volume: &str) -> Result<Disk> {
        self.call("disk/get", json!({"volume": volume})).await
    }

    /// Writes to the disk's running point.
    pub async fn write_token(&self, volume: &str, token: &str) -> Result<()> {
        self.command("token/write", json!({"volume": volume, "token": token}))
            .await
    }

    /// Writes as the guest of `vm`, which is refused unless the disk is on that VM.
    pub async fn write_token_in(&self, vm: &str, volume: &str, token: &str) -> Result<()> {
        self.command(
            "token/write",
            json!({"vm": vm, "volume": volume, "token": token}),
        )
        .await
    }

    /// Reads from the disk's running point, down through its parents.
    pub async fn read_token(&self, volume: &str) -> Result<Contents> {
        self.call("token/read", json!({"volume": volume})).await
    }

    /// Reads as the guest of `vm`, which is refused unless the disk is on that VM.
    pub async fn read_token_in(&self, vm: &str, volume: &str) -> Result<Contents> {
        self.call("token/read", json!({"vm": vm, "volume": volume}))
            .await
    }

    pub async fn create_volume(&self, volume: NewVolume) -> Result<Volume> {
        self.call("volume/create", volume).await
    }

    /// Creates many volumes at once, and gives their ids in order.
    pub async fn load_volumes(&self, volumes: &[NewVolume]) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Reply {
            ids: Vec<String>,
        }
        Ok(self
            .call::<Reply>("volume/load", json!({"volumes": volumes}))
            .await?
            .ids)
    }

    /// Deletes the volume and its disk. Refused while it is attached or has snapshots.
    pub async fn delete_volume(&self, volume: &str) -> Result<()> {
        self.command("volume/delete", json!({"volume": volume}))
            .await
    }

    /// CNS loses its record, and the FCD stays.
    pub async fn forget_volume(&self, volume: &str) -> Result<()> {
        self.command("volume/forget", json!({"volume": volume}))
            .await
    }

    /// Replaces the volume's entities, those of other clusters included.
    pub async fn set_entities(&self, volume: &str, entities: &[Entity]) -> Result<Volume> {
        self.call(
            "volume/metadata",
            json!({"volume": volume, "entities": entities}),
        )
        .await
    }

    pub async fn set_clusters(&self, volume: &str, clusters: &[Cluster]) -> Result<Volume> {
        self.call(
            "volume/metadata",
            json!({"volume": volume, "clusters": clusters}),
        )
        .await
    }

    pub async fn add_metadata(
        &self,
        volume: &str,
        clusters: &[Cluster],
        entities: &[Entity],
    ) -> Result<Volume> {
        let request =
            json!({"volume": volume, "clusters": clusters, "entities": entities, "merge": true});
        self.call("volume/metadata", request).await
    }

    /// `yellow`, `red` or `unknown`. With `green` it follows the hosts' paths again.
    pub async fn set_health(&self, volume: &str, health: &str) -> Result<Volume> {
        self.call("volume/set", json!({"volume": volume, "health": health}))
            .await
    }

    /// `compliant`, `nonCompliant`, `outOfDate`, `notApplicable` or `unknown`.
    pub async fn set_compliance(&self, volume: &str, compliance: &str) -> Result<Volume> {
        let request = json!({"volume": volume, "compliance": compliance});
        self.call("volume/set", request).await
    }

    /// Takes a CNS snapshot, which is also an FCD snapshot.
    pub async fn snapshot_volume(&self, volume: &str, description: &str) -> Result<VolumeSnapshot> {
        self.snapshot_volume_ago(volume, description, Duration::ZERO)
            .await
    }

    /// The same, dated back by whole minutes.
    pub async fn snapshot_volume_ago(
        &self,
        volume: &str,
        description: &str,
        age: Duration,
    ) -> Result<VolumeSnapshot> {
        let minutes = age.as_secs() / 60;
        let request = json!({"volume": volume, "description": description, "ageMinutes": minutes});
        self.call("volume/snapshot", request).await
    }

    pub async fn delete_volume_snapshot(&self, volume: &str, snapshot: &str) -> Result<()> {
        let request = json!({"volume": volume, "snapshot": snapshot});
        self.command("volume/delete-snapshot", request).await
    }

    /// Another client makes the volume a plain disk, and with `pending` leaves its row.
    pub async fn unregister(&self, volume: &str, pending: bool) -> Result<Disk> {
        self.call(
            "volume/unregister",
            json!({"volume": volume, "pending": pending}),
        )
        .await
    }

    /// Another client makes a plain disk a volume. Of `wanted`, the name, id, policy, cluster id and entities count.
    pub async fn register(&self, volume: &str, wanted: NewVolume) -> Result<Volume> {
        let request = json!({
            "volume": volume,
            "name": wanted.name,
            "id": wanted.id,
            "storagePolicyId": wanted.storage_policy_id,
            "clusterId": wanted.cluster_id,
            "entities": wanted.entities,
        });
        self.call("volume/register", request).await
    }

    /// Adds a pending-unregister row of someone else's.
    pub async fn add_pending_row(&self, volume_id: &str, path: &str) -> Result<()> {
        self.command("pending/add", json!({"volumeId": volume_id, "path": path}))
            .await
    }

    /// Creates a plain VMDK, such as `[datastore1] kubevols/a.vmdk`.
    pub async fn create_disk(&self, path: &str, token: &str) -> Result<Disk> {
        self.call("disk/create", json!({"path": path, "token": token}))
            .await
    }

    pub async fn set_disk_flag(&self, volume: &str, flag: DiskFlag, on: bool) -> Result<Disk> {
        let field = match flag {
            DiskFlag::ChangeTracking => "changeTracking",
            DiskFlag::LinkedClone => "linkedClone",
            DiskFlag::GivenUp => "givenUp",
            DiskFlag::KeepAfterDeleteVm => "keepAfterDeleteVm",
            DiskFlag::RelocationDisabled => "relocationDisabled",
        };
        self.call("disk/set", json!({"volume": volume, field: on}))
            .await
    }

    /// Changes the size in vCenter, past Kubernetes.
    pub async fn resize_disk(&self, volume: &str, capacity_mb: u64) -> Result<Disk> {
        let request = json!({"volume": volume, "capacityMb": capacity_mb});
        self.call("disk/set", request).await
    }

    /// Dates an FCD's creation back by whole minutes.
    pub async fn age_disk(&self, volume: &str, age: Duration) -> Result<Disk> {
        let request = json!({"volume": volume, "ageMinutes": age.as_secs() / 60});
        self.call("disk/set", request).await
    }

    /// Encrypts the disk, or with an empty key decrypts it.
    pub async fn set_disk_key(&self, volume: &str, key_id: &str) -> Result<Disk> {
        self.call("disk/set", json!({"volume": volume, "keyId": key_id}))
            .await
    }

    /// Notes that a person accepts losing the disk, so that its going with a VM is no breach.
    pub async fn give_up_disk(&self, volume: &str) -> Result<Disk> {
        self.call("disk/set", json!({"volume": volume, "givenUp": true}))
            .await
    }

    /// Deletes all the disk's files by hand, which leaves CNS and VMs stale.
    pub async fn delete_disk(&self, volume: &str) -> Result<Disk> {
        self.call("disk/delete", json!({"volume": volume})).await
    }

    pub async fn delete_disk_file(&self, volume: &str, path: &str) -> Result<Disk> {
        self.call("disk/delete", json!({"volume": volume, "path": path}))
            .await
    }

    /// Leaves a stray copy of the running point beside it, with the same UUID.
    pub async fn copy_disk(&self, volume: &str) -> Result<Disk> {
        self.call("disk/copy", json!({"volume": volume})).await
    }

    /// Leaves a stray child of the running point beside it.
    pub async fn add_stray_delta(&self, volume: &str) -> Result<Disk> {
        self.call("disk/copy", json!({"volume": volume, "delta": true}))
            .await
    }

    /// Moves the running point's file by hand.
    pub async fn move_disk(&self, volume: &str, path: &str) -> Result<Disk> {
        self.call("disk/move", json!({"volume": volume, "path": path}))
            .await
    }
}
