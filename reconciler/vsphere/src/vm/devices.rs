//! The disks and disk controllers in a device list.

use std::iter;

use crate::error::Result;
use crate::ids::{DatastorePath, DiskUuid, VolumeId};
use crate::soap::Element;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ControllerKind {
    #[default]
    Scsi,
    Sata,
    Nvme,
    Ide,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Controller {
    pub key: i32,
    pub kind: ControllerKind,
    pub bus_number: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Disk {
    pub key: i32,
    pub controller_key: i32,
    pub unit_number: i32,
    pub uuid: Option<DiskUuid>,
    /// Set while the disk is an FCD.
    pub fcd_id: Option<VolumeId>,
    /// The file that writes go to, then its parent, and so on down to the base disk.
    pub chain: Vec<DatastorePath>,
    /// As vSphere spells it, such as `persistent`.
    pub mode: String,
    /// `sharingNone` or `sharingMultiWriter`.
    pub sharing: String,
    pub capacity_bytes: u64,
}

pub(super) fn controllers<'a>(
    devices: impl Iterator<Item = Element<'a>>,
) -> Result<Vec<Controller>> {
    let read = |device: Element<'_>, kind| {
        Ok(Controller {
            key: device.required("key")?,
            kind,
            bus_number: device.required("busNumber")?,
        })
    };
    devices
        .filter_map(|device| Some(read(device, controller_kind(device)?)))
        .collect()
}

fn controller_kind(device: Element<'_>) -> Option<ControllerKind> {
    match device.kind()? {
        "ParaVirtualSCSIController"
        | "VirtualBusLogicController"
        | "VirtualLsiLogicController"
        | "VirtualLsiLogicSASController"
        | "VirtualSCSIController" => Some(ControllerKind::Scsi),
        "VirtualAHCIController" | "VirtualSATAController" => Some(ControllerKind::Sata),
        "VirtualNVMEController" => Some(ControllerKind::Nvme),
        "VirtualIDEController" => Some(ControllerKind::Ide),
        _ => None,
    }
}

pub(super) fn disks<'a>(devices: impl Iterator<Item = Element<'a>>) -> Result<Vec<Disk>> {
    devices
        .filter(|device| {
            device.kind() == Some("VirtualDisk") || device.child("capacityInKB").is_some()
        })
        .map(disk)
        .collect()
}

/// Reads the backing by its fields and not its type, so that no kind of delta is invisible.
fn disk(device: Element<'_>) -> Result<Disk> {
    let backing = device.require("backing")?;
    let links = || iter::successors(Some(backing), |link| link.child("parent"));
    let files = links().filter_map(|link| {
        link.text_of("fileName")
            .or(link.text_of("descriptorFileName"))
    });
    let kibibytes: u64 = device.parsed("capacityInKB")?.unwrap_or_default();
    Ok(Disk {
        key: device.required("key")?,
        controller_key: device.required("controllerKey")?,
        unit_number: device.required("unitNumber")?,
        uuid: links().find_map(|link| link.text_of("uuid")?.parse().ok()),
        fcd_id: device.id("vDiskId"),
        chain: files.map(str::parse).collect::<Result<_, _>>()?,
        mode: backing
            .text_of("diskMode")
            .unwrap_or("persistent")
            .to_owned(),
        sharing: backing
            .text_of("sharing")
            .unwrap_or("sharingNone")
            .to_owned(),
        capacity_bytes: device
            .parsed("capacityInBytes")?
            .unwrap_or(kibibytes.saturating_mul(1024)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::soap::Fragment;

    #[test]
    fn a_delta_of_any_backing_type_shows_its_whole_chain() {
        let devices = Fragment::parse(
            r#"<val>
              <d xsi:type="VirtualCdrom"><key>3000</key><backing><fileName>[ds] a.iso</fileName></backing></d>
              <d xsi:type="VirtualDisk"><key>2001</key>
                <backing xsi:type="VirtualDiskSeSparseBackingInfo">
                  <fileName>[ds] vm/a-000001.vmdk</fileName><diskMode>persistent</diskMode>
                  <parent><fileName>[ds] fcd/a.vmdk</fileName><uuid>6000C29A-1B</uuid></parent>
                </backing>
                <controllerKey>1000</controllerKey><unitNumber>1</unitNumber><capacityInKB>2</capacityInKB>
              </d>
            </val>"#,
        )
        .unwrap();
        let expected = Disk {
            key: 2001,
            controller_key: 1000,
            unit_number: 1,
            uuid: "6000c29a1b".parse().ok(),
            fcd_id: None,
            chain: vec![
                "[ds] vm/a-000001.vmdk".parse().unwrap(),
                "[ds] fcd/a.vmdk".parse().unwrap(),
            ],
            mode: "persistent".into(),
            sharing: "sharingNone".into(),
            capacity_bytes: 2048,
        };
        assert_eq!(disks(devices.element().elements()), Ok(vec![expected]));
    }
}
