//! Acting on VMs, as VM Operator or an administrator would.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::{Result, VCenter, Vm};
use crate::fixtures::Manifest;

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NewVm {
    pub name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bios_uuid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub datastore: Option<String>,
    /// Encrypts the VM's home and its boot disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_id: Option<String>,
    pub on: bool,
    pub change_tracking: bool,
}

impl NewVm {
    /// A running VM.
    pub fn named(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            on: true,
            ..Self::default()
        }
    }
}

/// Where and how a disk joins a VM. The default is a persistent, unshared disk in a free slot.
#[derive(Clone, Copy, Debug, Default)]
pub struct Placement {
    /// Controller key and unit number.
    pub slot: Option<(i32, i32)>,
    pub disk_mode: Option<&'static str>,
    pub sharing: Option<&'static str>,
}

impl Placement {
    pub fn at(controller_key: i32, unit_number: i32) -> Self {
        Self {
            slot: Some((controller_key, unit_number)),
            ..Self::default()
        }
    }

    fn onto(self, request: Value) -> Value {
        let (controller_key, unit_number) = self.slot.unzip();
        request.with(json!({
            "controllerKey": controller_key,
            "unitNumber": unit_number,
            "diskMode": self.disk_mode,
            "sharing": self.sharing,
        }))
    }
}

impl VCenter {
    pub async fn vm(&self, vm: &str) -> Result<Vm> {
        self.call("vm/get", json!({"vm": vm})).await
    }

    pub async fn create_vm(&self, vm: NewVm) -> Result<Vm> {
        self.call("vm/create", vm).await
    }

    /// `kind` is `SCSI`, `NVME`, `SATA` or `IDE`. Does nothing if the VM has that controller.
    pub async fn add_controller(&self, vm: &str, kind: &str, bus_number: i32) -> Result<Vm> {
        let request = json!({"vm": vm, "type": kind, "busNumber": bus_number});
        self.call("vm/add-controller", request).await
    }

    /// Encrypts the VM's home, or with an empty key decrypts it. Its disks keep their keys.
    pub async fn set_vm_key(&self, vm: &str, key_id: &str) -> Result<Vm> {
        self.call("vm/set", json!({"vm": vm, "keyId": key_id}))
            .await
    }

    /// Sets changed block tracking on the VM and its disks, as a backup tool does.
    pub async fn track_changes(&self, vm: &str, on: bool) -> Result<Vm> {
        self.call("vm/set", json!({"vm": vm, "changeTracking": on}))
            .await
    }

    /// Sets `disk.EnableUUID`, which a new VM has.
    pub async fn show_disk_uuids(&self, vm: &str, on: bool) -> Result<Vm> {
        self.call("vm/set", json!({"vm": vm, "diskUuidEnabled": on}))
            .await
    }

    pub async fn rename_vm(&self, vm: &str, name: &str) -> Result<Vm> {
        self.call("vm/set", json!({"vm": vm, "name": name})).await
    }

    /// Moves the VM to another host. Its files stay.
    pub async fn migrate_vm(&self, vm: &str, host: &str) -> Result<Vm> {
        self.call("vm/set", json!({"vm": vm, "host": host})).await
    }

    /// Notes that a person accepts losing whatever disks the VM has when it is destroyed.
    pub async fn give_up_vm(&self, vm: &str) -> Result<Vm> {
        self.call("vm/set", json!({"vm": vm, "givenUp": true}))
            .await
    }

    pub async fn power(&self, vm: &str, on: bool) -> Result<Vm> {
        self.call("vm/power", json!({"vm": vm, "on": on})).await
    }

    /// A disconnected VM shows no devices over SOAP, and refuses changes.
    pub async fn connect(&self, vm: &str, connected: bool) -> Result<Vm> {
        self.call("vm/connect", json!({"vm": vm, "connected": connected}))
            .await
    }

    /// Takes a snapshot that Kubernetes knows nothing of.
    pub async fn snapshot_vm(&self, vm: &str, name: &str) -> Result<Vm> {
        self.snapshot_vm_with(vm, name, "", false).await
    }

    /// The same, dated back by whole minutes.
    pub async fn snapshot_vm_ago(&self, vm: &str, name: &str, age: Duration) -> Result<Vm> {
        let request = json!({"vm": vm, "name": name, "ageMinutes": age.as_secs() / 60});
        self.call("vm/snapshot", request).await
    }

    /// `payload` is kept with the snapshot, as VM Operator keeps the VM's manifest.
    pub async fn snapshot_vm_with(
        &self,
        vm: &str,
        name: &str,
        payload: &str,
        memory: bool,
    ) -> Result<Vm> {
        let request = json!({"vm": vm, "name": name, "payload": payload, "memory": memory});
        self.call("vm/snapshot", request).await
    }

    pub async fn revert(&self, vm: &str, snapshot: &str) -> Result<Vm> {
        self.call("vm/revert", json!({"vm": vm, "snapshot": snapshot}))
            .await
    }

    /// Removes one snapshot, keeps its children and consolidates.
    pub async fn remove_vm_snapshot(&self, vm: &str, snapshot: &str) -> Result<Vm> {
        self.call(
            "vm/remove-snapshot",
            json!({"vm": vm, "snapshot": snapshot}),
        )
        .await
    }

    pub async fn remove_vm_snapshot_with_children(&self, vm: &str, snapshot: &str) -> Result<Vm> {
        let request = json!({"vm": vm, "snapshot": snapshot, "children": true});
        self.call("vm/remove-snapshot", request).await
    }

    /// Removes one snapshot and leaves its deltas unmerged.
    pub async fn remove_vm_snapshot_unconsolidated(&self, vm: &str, snapshot: &str) -> Result<Vm> {
        let request = json!({"vm": vm, "snapshot": snapshot, "skipConsolidation": true});
        self.call("vm/remove-snapshot", request).await
    }

    pub async fn consolidate(&self, vm: &str) -> Result<Vm> {
        self.call("vm/consolidate", json!({"vm": vm})).await
    }

    /// Merges the delta of a disk that is on no VM, as the runbook says to.
    pub async fn merge_on_scratch_vm(&self, volume: &str) -> Result<()> {
        let off = NewVm {
            on: false,
            ..NewVm::named(&format!("scratch-{volume}"))
        };
        let scratch = self.create_vm(off).await?.instance_uuid;
        let delta = self.disk(volume).await?.path;
        self.add_disk(&scratch, &delta, Placement::default())
            .await?;
        self.consolidate(&scratch).await?;
        self.remove_disk(&scratch, volume).await?;
        self.destroy_vm(&scratch).await
    }

    /// Replaces the VM's delta with a whole disk in the VM's folder. The delta's parents stay.
    pub async fn promote_disk(&self, vm: &str, volume: &str) -> Result<Vm> {
        self.call("vm/promote-disk", json!({"vm": vm, "volume": volume}))
            .await
    }

    /// A storage move: every file of the VM's disks and snapshots gets a new folder and name.
    pub async fn move_vm(&self, vm: &str, datastore: &str) -> Result<Vm> {
        self.call("vm/move", json!({"vm": vm, "datastore": datastore}))
            .await
    }

    /// An administrator deletes the VM in vCenter, and so gives up the disks that go with it.
    pub async fn destroy_vm(&self, vm: &str) -> Result<()> {
        self.destroy_vm_with(vm, true).await
    }

    /// Deletes the VM with its disks, except FCDs that have `keepAfterDeleteVm`. Losing a claim's
    /// disk is a breach unless it is `given_up`, here or earlier.
    pub async fn destroy_vm_with(&self, vm: &str, given_up: bool) -> Result<()> {
        self.command("vm/destroy", json!({"vm": vm, "givenUp": given_up}))
            .await
    }

    /// Attaches through CNS, as the stock driver does.
    pub async fn attach(&self, vm: &str, volume: &str, placement: Placement) -> Result<Vm> {
        self.call(
            "vm/attach",
            placement.onto(json!({"vm": vm, "volume": volume})),
        )
        .await
    }

    /// Detaches through CNS, as the stock driver does.
    pub async fn detach(&self, vm: &str, volume: &str) -> Result<Vm> {
        self.call("vm/detach", json!({"vm": vm, "volume": volume}))
            .await
    }

    /// Adds a file by hand, past CNS.
    pub async fn add_disk(&self, vm: &str, path: &str, placement: Placement) -> Result<Vm> {
        self.call(
            "vm/add-disk",
            placement.onto(json!({"vm": vm, "path": path})),
        )
        .await
    }

    /// Removes a disk by hand, past CNS, and keeps its file.
    pub async fn remove_disk(&self, vm: &str, volume: &str) -> Result<Vm> {
        self.call("vm/remove-disk", json!({"vm": vm, "volume": volume}))
            .await
    }
}
