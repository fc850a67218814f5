//! A VM's status, from what vCenter and the BatchAttachment say.

use serde_json::{Value, json};

use super::{disks, volumes::is_in_slot_of};
use crate::fixtures::Manifest;
use crate::stand_ins::json::{Json, Unmet, condition};
use crate::vcenter::{Device, PowerState, Vm, VmSnapshot};

const CREATED: &str = "VirtualMachineCreated";
const REVERTED: &str = "VirtualMachineSnapshotRevertSucceeded";

pub fn of(vm: &Value, machine: &Vm, attachment: &Value, unreverted: Option<&Unmet>) -> Value {
    let previous = &vm["status"]["conditions"];
    let mut conditions = vec![condition(previous, CREATED, None)];
    // This condition is never true: it disappears when the revert succeeds.
    conditions.extend(unreverted.map(|unmet| condition(previous, REVERTED, Some(unmet))));
    let current = machine
        .snapshots
        .iter()
        .find(|snapshot| snapshot.moref == machine.current_snapshot);
    json!({}).with(json!({
        "uniqueID": machine.moref,
        "instanceUUID": machine.instance_uuid,
        "biosUUID": machine.bios_uuid,
        "powerState": power_state(machine.power_state),
        "hardware": {"controllers": controllers(machine)},
        "volumes": unless_empty(volumes(vm, machine, attachment)),
        "currentSnapshot": current.map(snapshot_reference),
        "rootSnapshots": children(machine, ""),
        "conditions": conditions,
    }))
}

/// The status of a VM that someone destroyed in vCenter. Its ids stay, so that it is not made again.
pub fn lost(vm: &Value) -> Value {
    let unmet = Unmet::new("NotFound", "the VM no longer exists in vCenter");
    let created = condition(&vm["status"]["conditions"], CREATED, Some(&unmet));
    vm["status"]
        .clone()
        .with(json!({"conditions": [created], "powerState": null}))
}

pub fn power_state(state: PowerState) -> &'static str {
    match state {
        PowerState::PoweredOn => "PoweredOn",
        PowerState::PoweredOff => "PoweredOff",
    }
}

/// References to the snapshots under the one whose moref is `parent`.
pub fn children(machine: &Vm, parent: &str) -> Option<Vec<Value>> {
    let children = machine
        .snapshots
        .iter()
        .filter(|snapshot| snapshot.parent == parent);
    unless_empty(children.map(snapshot_reference).collect())
}

fn snapshot_reference(snapshot: &VmSnapshot) -> Value {
    let kind = if snapshot.payload.is_empty() {
        "Unmanaged"
    } else {
        "Managed"
    };
    json!({"name": snapshot.name, "type": kind})
}

fn unless_empty(list: Vec<Value>) -> Option<Vec<Value>> {
    (!list.is_empty()).then_some(list)
}

fn controllers(machine: &Vm) -> Vec<Value> {
    let controllers = machine.controllers.iter().map(|controller| {
        let disks = machine
            .disks
            .iter()
            .filter(|disk| disk.controller_key == controller.key);
        let devices = disks.map(|disk| json!({"type": "Disk", "unitNumber": disk.unit_number}));
        json!({
            "type": controller.kind,
            "busNumber": controller.bus_number,
            "deviceKey": controller.key,
        })
        .with(json!({"devices": unless_empty(devices.collect())}))
    });
    controllers.collect()
}

pub fn has_all_volumes(vm: &Value, machine: &Vm, attachment: &Value) -> bool {
    let wanted = vm["spec"]["volumes"].items().len();
    let statuses = volumes(vm, machine, attachment);
    (statuses.iter().take(wanted)).all(|status| status["attached"] == true)
}

/// The volumes of the spec, those that are still being detached, and then the VM's other plain disks.
fn volumes(vm: &Value, machine: &Vm, attachment: &Value) -> Vec<Value> {
    let (wanted, reported) = (&vm["spec"]["volumes"], &attachment["status"]["volumes"]);
    let mut classic: Vec<_> = disks::plain_disks(machine)
        .filter(|disk| is_classic(disk, &vm["status"]["volumes"], reported))
        .collect();
    let current = wanted.items().iter().map(|volume| {
        let claim = &volume["persistentVolumeClaim"]["claimName"];
        let entry = reported.item("name", volume["name"].text());
        let entry = entry.filter(|entry| entry["persistentVolumeClaim"]["claimName"] == *claim);
        let status = match classic
            .iter()
            .position(|disk| is_in_slot_of(volume, machine, disk))
        {
            Some(index) => classic_status(volume["name"].text(), classic.remove(index)),
            None => volume_status(&volume["name"], entry.unwrap_or(&Value::Null)),
        };
        status.with(json!({
            "diskMode": volume["diskMode"],
            "sharingMode": volume["sharingMode"],
            "controllerType": volume["controllerType"],
            "controllerBusNumber": volume["controllerBusNumber"],
            "unitNumber": volume["unitNumber"],
        }))
    });
    let leaving = reported
        .items()
        .iter()
        .filter(|entry| wanted.item("name", entry["name"].text()).is_none());
    let mut statuses: Vec<_> = current
        .chain(leaving.map(|entry| volume_status(&entry["name"], entry)))
        .collect();
    let unnamed = |disk: &Device| classic_status(&format!("disk-{}", disk.key), disk);
    statuses.extend(classic.into_iter().map(unnamed));
    statuses
}

/// A plain disk that is seen before the attachment reports its UUID passes for the VM's own, for as long as it stays.
fn is_classic(disk: &Device, previous: &Value, reported: &Value) -> bool {
    let names_it = |entry: &Value| {
        entry["diskUUID"]
            .text()
            .eq_ignore_ascii_case(&disk.disk_uuid)
    };
    match previous.items().iter().find(|entry| names_it(entry)) {
        Some(entry) => entry["type"] == "Classic",
        None => !reported
            .items()
            .iter()
            .any(|entry| names_it(&entry["persistentVolumeClaim"])),
    }
}

fn classic_status(name: &str, disk: &Device) -> Value {
    json!({"name": name, "type": "Classic", "attached": true, "diskUUID": disk.disk_uuid})
}

/// VM Operator v1.10 reads only `attached` and `error`. Later ones, and the CRD that goes with them, have only conditions.
fn volume_status(name: &Value, entry: &Value) -> Value {
    let entry = &entry["persistentVolumeClaim"];
    let failure = entry["conditions"].item("status", "False");
    json!({"name": name, "type": "Managed"}).with(json!({
        "attached": entry["attached"].as_bool().unwrap_or_else(|| entry["conditions"].holds("VolumeAttached")),
        "diskUUID": entry["diskUUID"],
        "error": entry.get("error").or(failure.map(|condition| &condition["message"])),
    }))
}
