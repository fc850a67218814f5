//! A VM's volumes: their defaults, their slots and their BatchAttachment entries.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::fixtures::Manifest;
use crate::stand_ins::json::Json;
use crate::vcenter::{Controller, Device, Vm};

/// A controller's device key, and a unit on it.
type Slot = (i64, i64);

/// A SCSI controller takes this unit itself.
const RESERVED_UNIT: i64 = 7;
const UNITS: i64 = 64;

/// `spec.volumes` with modes and slots filled in, as VM Operator's mutating webhook leaves it.
///
/// A volume whose slot was dropped by an edit of the list gets the same one again.
pub fn with_defaults(vm: &Value, machine: &Vm, attachment: &Value) -> Value {
    let mut volumes = vm["spec"]["volumes"].clone();
    let known = |volume: &Value| {
        stated_slot(volume, machine).or_else(|| earlier_slot(volume, machine, attachment))
    };
    let occupied = machine.disks.iter().map(slot_of);
    let mut taken: BTreeSet<Slot> = volumes
        .items()
        .iter()
        .filter_map(known)
        .chain(occupied)
        .collect();
    for volume in volumes.as_array_mut().into_iter().flatten() {
        let slot = known(volume).or_else(|| free_slot(volume, machine, &taken));
        taken.extend(slot);
        let (disk_mode, sharing_mode) = match volume["applicationType"].text() {
            "OracleRAC" => ("IndependentPersistent", "MultiWriter"),
            "MicrosoftWSFC" => ("IndependentPersistent", "None"),
            _ => ("Persistent", "None"),
        };
        let defaults = json!({"diskMode": disk_mode, "sharingMode": sharing_mode});
        *volume = defaults
            .with(slot_fields(slot, machine))
            .with(volume.take());
    }
    volumes
}

/// The type and bus number of each controller that a volume names and the VM lacks.
pub fn missing_controllers(vm: &Value, machine: &Vm) -> BTreeSet<(String, i32)> {
    let volumes = vm["spec"]["volumes"].items().iter();
    let homeless = volumes.filter(|volume| controllers_for(volume, machine).next().is_none());
    homeless
        .filter_map(|volume| {
            let bus = volume["controllerBusNumber"].as_i64().unwrap_or_default();
            Some((controller_type(volume).to_owned(), i32::try_from(bus).ok()?))
        })
        .collect()
}

/// `None` for a volume that has no slot.
pub fn attachment_entry(volume: &Value, machine: &Vm) -> Option<Value> {
    let (controller_key, unit_number) = stated_slot(volume, machine)?;
    let disk_mode = match volume["diskMode"].text() {
        "IndependentPersistent" => "independent_persistent",
        "IndependentNonPersistent" => "independent_nonpersistent",
        "NonPersistent" => "nonpersistent",
        _ => "persistent",
    };
    let sharing_mode = match volume["sharingMode"].text() {
        "MultiWriter" => "sharingMultiWriter",
        _ => "sharingNone",
    };
    Some(json!({"name": volume["name"], "persistentVolumeClaim": {
        "claimName": volume["persistentVolumeClaim"]["claimName"],
        "diskMode": disk_mode,
        "sharingMode": sharing_mode,
        "controllerKey": controller_key,
        "unitNumber": unit_number,
    }}))
}

pub fn is_in_slot_of(volume: &Value, machine: &Vm, disk: &Device) -> bool {
    stated_slot(volume, machine) == Some(slot_of(disk))
}

fn slot_of(disk: &Device) -> Slot {
    (disk.controller_key.into(), disk.unit_number.into())
}

fn controller_type(volume: &Value) -> &str {
    volume["controllerType"].as_str().unwrap_or("SCSI")
}

fn controllers_for<'a>(volume: &'a Value, machine: &'a Vm) -> impl Iterator<Item = &'a Controller> {
    let bus = volume["controllerBusNumber"].as_i64();
    machine.controllers.iter().filter(move |controller| {
        controller.kind == controller_type(volume)
            && bus.is_none_or(|bus| bus == i64::from(controller.bus_number))
    })
}

fn stated_slot(volume: &Value, machine: &Vm) -> Option<Slot> {
    Some((
        controllers_for(volume, machine).next()?.key.into(),
        volume["unitNumber"].as_i64()?,
    ))
}

/// The slot of the volume's entry in the attachment, or of its disk if that is still on the VM.
fn earlier_slot(volume: &Value, machine: &Vm, attachment: &Value) -> Option<Slot> {
    if let Some(entry) = attachment["spec"]["volumes"].item("name", volume["name"].text()) {
        let entry = &entry["persistentVolumeClaim"];
        return entry["controllerKey"]
            .as_i64()
            .zip(entry["unitNumber"].as_i64());
    }
    let claim = &volume["persistentVolumeClaim"]["claimName"];
    let mut reported = attachment["status"]["volumes"]
        .items()
        .iter()
        .map(|entry| &entry["persistentVolumeClaim"]);
    let reported = reported.find(|entry| entry["claimName"] == *claim)?;
    let disk = machine.disk(reported["cnsVolumeId"].as_str()?)?;
    Some(slot_of(disk))
}

fn free_slot(volume: &Value, machine: &Vm, taken: &BTreeSet<Slot>) -> Option<Slot> {
    controllers_for(volume, machine)
        .flat_map(|controller| (0..UNITS).map(|unit| (controller.key.into(), unit)))
        .find(|slot| slot.1 != RESERVED_UNIT && !taken.contains(slot))
}

fn slot_fields(slot: Option<Slot>, machine: &Vm) -> Value {
    let (key, unit) = slot.unzip();
    let controller = machine
        .controllers
        .iter()
        .find(|controller| Some(controller.key.into()) == key);
    json!({
        "controllerType": controller.map(|controller| &controller.kind),
        "controllerBusNumber": controller.map(|controller| controller.bus_number),
        "unitNumber": unit,
    })
}
