//! A VM's status, from what vCenter and the BatchAttachment say.

use serde_json::{Value, json};

use crate::fixtures::Manifest;
use crate::stand_ins::json::{Json, Unmet, condition};
use crate::vcenter::{PowerState, Vm, VmSnapshot};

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
        "volumes": unless_empty(volumes(vm, attachment)),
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

/// The volumes of the spec, and then those that are still being detached.
fn volumes(vm: &Value, attachment: &Value) -> Vec<Value> {
    let (wanted, reported) = (&vm["spec"]["volumes"], &attachment["status"]["volumes"]);
    let current = wanted.items().iter().map(|volume| {
        let claim = &volume["persistentVolumeClaim"]["claimName"];
        let entry = reported.item("name", volume["name"].text());
        let entry = entry.filter(|entry| entry["persistentVolumeClaim"]["claimName"] == *claim);
        volume_status(&volume["name"], entry.unwrap_or(&Value::Null)).with(json!({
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
    current
        .chain(leaving.map(|entry| volume_status(&entry["name"], entry)))
        .collect()
}

fn volume_status(name: &Value, entry: &Value) -> Value {
    let entry = &entry["persistentVolumeClaim"];
    let failure = entry["conditions"].item("status", "False");
    json!({"name": name, "type": "Managed"}).with(json!({
        "attached": entry["conditions"].holds("VolumeAttached"),
        "diskUUID": entry["diskUUID"],
        "error": failure.map(|condition| &condition["message"]),
    }))
}
