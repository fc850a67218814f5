//! Taking and deleting the vCenter snapshot of a VirtualMachineSnapshot.

use serde_json::{Value, json};

use super::{PAUSED, VmOperator, status};
use crate::Result;
use crate::fixtures::Manifest;
use crate::stand_ins::control::Pass;
use crate::stand_ins::json::{Json, Unmet, condition, owner_reference};
use crate::stand_ins::objects::Key;
use crate::vcenter::{Vm, found};

const FINALIZER: &str = "vmoperator.vmware.com/virtualmachinesnapshot";
const VM_NAME: &str = "snapshot.vmoperator.vmware.com/vm-name";
/// VM Operator writes `requested`, and the snapshot is ready once someone answers `completed`.
const VOLUME_SYNC: &str = "csi.vsphere.volume.sync";

const CREATED: &str = "VirtualMachineSnapshotCreated";
const SYNCED: &str = "VirtualMachineSnapshotCSISynced";
const READY: &str = "VirtualMachineSnapshotReady";

const IN_PROGRESS: &str = "VirtualMachineSnapshotCreationInProgress";
const FAILED: &str = "VirtualMachineSnapshotCreationFailed";

pub fn vm_of(snapshot: &Value) -> Key {
    Key::of(snapshot).sibling(snapshot["spec"]["vmName"].text())
}

pub fn is_ready(snapshot: &Value) -> bool {
    snapshot["status"]["conditions"].holds(READY)
}

/// What a snapshot keeps of the VM object, for a revert to put back.
fn stored_manifest(vm: &Value) -> String {
    let map = |field: &str| vm.meta()[field].as_object().cloned().unwrap_or_default();
    json!({"spec": vm["spec"], "labels": map("labels"), "annotations": map("annotations")})
        .to_string()
}

impl VmOperator {
    pub(super) async fn reconcile_snapshot(&self, pass: Pass) -> Result {
        let Some(snapshot) = self.snapshots.get(&pass.key).await? else {
            return Ok(());
        };
        let vm = pass.follow(&self.vms, &vm_of(&snapshot)).await?;
        if snapshot.is_terminating() {
            return self.delete_snapshot(&snapshot, vm.as_ref()).await;
        }
        let snapshot = self.snapshots.add_finalizer(&snapshot, FINALIZER).await?;
        let Some(vm) = vm else {
            return Ok(());
        };
        let metadata = json!({
            "labels": {VM_NAME: vm.name()},
            "ownerReferences": [owner_reference(&vm)],
        });
        let snapshot = self
            .snapshots
            .merge(&snapshot, json!({"metadata": metadata}))
            .await?;
        let Some(machine) = self.find(&vm).await? else {
            return Ok(());
        };
        if machine.snapshot(snapshot.name()).is_some() {
            return self.report_taken(&snapshot, &machine).await;
        }
        // Neither a failed snapshot nor one that was removed in vCenter is ever taken again.
        let created = snapshot["status"]["conditions"].item("type", CREATED);
        if created.is_none_or(|created| created["reason"] == IN_PROGRESS) && is_steady(&vm) {
            self.take_snapshot(&snapshot, &vm, &machine).await?;
        }
        Ok(())
    }

    async fn take_snapshot(&self, snapshot: &Value, vm: &Value, machine: &Vm) -> Result {
        let started = not_created(snapshot, &Unmet::new(IN_PROGRESS, ""));
        let snapshot = self.snapshots.set_status(snapshot, started).await?;
        let (manifest, memory) = (stored_manifest(vm), snapshot["spec"]["memory"] == true);
        match self
            .vcenter
            .snapshot_vm_with(&machine.moref, snapshot.name(), &manifest, memory)
            .await
        {
            Ok(machine) => self.report_taken(&snapshot, &machine).await,
            Err(error) => {
                let failed = not_created(&snapshot, &Unmet::new(FAILED, error.to_string()));
                self.snapshots.set_status(&snapshot, failed).await.map(drop)
            }
        }
    }

    async fn report_taken(&self, snapshot: &Value, machine: &Vm) -> Result {
        let snapshot = self
            .snapshots
            .set_status(snapshot, taken(snapshot, machine))
            .await?;
        if snapshot.annotation(VOLUME_SYNC).is_none() {
            let request = json!({}).annotate(VOLUME_SYNC, "requested");
            self.snapshots.merge(&snapshot, request).await?;
        }
        Ok(())
    }

    async fn delete_snapshot(&self, snapshot: &Value, vm: Option<&Value>) -> Result {
        if snapshot.has_finalizer(FINALIZER)
            && let Some(vm) = vm
            && let Some(machine) = self.find(vm).await?
        {
            found(
                self.vcenter
                    .remove_vm_snapshot(&machine.moref, snapshot.name())
                    .await,
            )?;
        }
        self.snapshots
            .remove_finalizers(snapshot, &[FINALIZER])
            .await
    }
}

/// Whether the VM object is complete, so that its stored copy would restore every slot.
fn is_steady(vm: &Value) -> bool {
    vm["status"]["uniqueID"].is_string()
        && vm["spec"]["currentSnapshotName"].text().is_empty()
        && vm["spec"]["volumes"]
            .items()
            .iter()
            .all(|volume| volume["unitNumber"].is_number())
        && vm.annotation(PAUSED).is_none()
        && !vm.is_terminating()
}

fn not_created(snapshot: &Value, unmet: &Unmet) -> Value {
    let previous = &snapshot["status"]["conditions"];
    let waiting = Unmet::new("VirtualMachineSnapshotWaitingForCreation", "");
    json!({"conditions": [
        condition(previous, CREATED, Some(unmet)),
        condition(previous, READY, Some(&waiting)),
    ]})
}

fn taken(snapshot: &Value, machine: &Vm) -> Value {
    let previous = &snapshot["status"]["conditions"];
    let unsynced = snapshot.annotation(VOLUME_SYNC) != Some("completed");
    let unless_synced = |reason| unsynced.then(|| Unmet::new(reason, ""));
    let conditions = [
        condition(previous, CREATED, None),
        condition(
            previous,
            SYNCED,
            unless_synced("VirtualMachineSnapshotCSISyncInProgress").as_ref(),
        ),
        condition(
            previous,
            READY,
            unless_synced("VirtualMachineSnapshotWaitingForCSISync").as_ref(),
        ),
    ];
    let taken = machine.snapshot(snapshot.name());
    json!({"conditions": conditions}).with(json!({
        "uniqueID": taken.map(|taken| &taken.moref),
        "powerState": taken.map(|taken| status::power_state(taken.power_state)),
        "children": taken.and_then(|taken| status::children(machine, &taken.moref)),
    }))
}
