//! Spells the model's objects as the types that the planner reads, and reads its patches back.

use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::{
    Meta,
    api::{CsiVolumeInfo, CsiVolumeInfoSpec},
    markers, views,
};
use volwarden_vsphere as vsphere;

use crate::{
    cluster::{Attachment, Claim, Ownership, Record, Revert, Vm},
    disk::{Catalog, Disk, Id},
    names::{
        CONTROLLER, DISK_UUIDS, INSTANCE_UUIDS, NAMESPACE, SNAPSHOTS, UNITS, VMS, VOLUMES, path,
    },
    vcenter::{Devices, Machine},
};

/// The clock stands still. Time passes by moving stored times back to [`LONG_AGO`].
pub const NOW: Timestamp = Timestamp::constant(1_000_000, 0);
pub const LONG_AGO: Timestamp = Timestamp::UNIX_EPOCH;
pub const SETTLE_TIME: Duration = Duration::from_secs(10);
pub const CURRENT_VERSION: &str = "current";
pub const EARLIER_VERSION: &str = "earlier";
pub const OTHER_ID: &str = "other";

fn meta(name: &str, terminating: bool, finalizers: &[(&str, bool)]) -> Meta {
    let present = finalizers.iter().filter(|(_, present)| *present);
    Meta {
        name: name.to_owned(),
        namespace: NAMESPACE.to_owned(),
        deletion_timestamp: terminating.then_some(LONG_AGO),
        finalizers: present.map(|(name, _)| (*name).to_owned()).collect(),
        ..Meta::default()
    }
}

fn listed(volumes: [bool; 2]) -> impl Iterator<Item = usize> {
    (0..2).filter(move |volume| volumes[*volume])
}

pub fn vm(index: usize, vm: Vm) -> views::Vm {
    use markers::vm::{FINALIZER, HOLD, HOLD_REASON, OWNED_VOLUMES};
    let mut view = views::Vm {
        metadata: meta(VMS[index], vm.terminating, &[(FINALIZER, vm.finalizer)]),
        ..views::Vm::default()
    };
    let ownership = match vm.manifest.ownership {
        Ownership::Owns => Some((OWNED_VOLUMES, "true")),
        Ownership::Drains => Some((OWNED_VOLUMES, "false")),
        Ownership::Unset => None,
    };
    for (name, value) in ownership
        .into_iter()
        .chain(vm.manifest.held.then_some((HOLD, HOLD_REASON)))
    {
        view.metadata
            .annotations
            .insert(name.to_owned(), value.to_owned());
    }
    view.spec
        .volumes
        .extend(listed(vm.manifest.volumes).map(|volume| views::VmVolume {
            name: VOLUMES[volume].to_owned(),
            persistent_volume_claim: Some(views::ClaimSource {
                claim_name: VOLUMES[volume].to_owned(),
            }),
        }));
    if let Some(Revert::Requested(snapshot) | Revert::DisksChanged(snapshot)) = vm.revert {
        view.spec.current_snapshot_name = SNAPSHOTS[snapshot].to_owned();
    }
    if vm.revert != Some(Revert::StatusEmptied) {
        view.status.instance_uuid = INSTANCE_UUIDS[index].to_owned();
    }
    view
}

pub fn attachment(index: usize, attachment: Attachment) -> views::Attachment {
    let entry = |volume: usize| views::AttachmentVolume {
        name: VOLUMES[volume].to_owned(),
        persistent_volume_claim: views::ClaimEntry {
            claim_name: VOLUMES[volume].to_owned(),
            disk_mode: "persistent".to_owned(),
            sharing_mode: "sharingNone".to_owned(),
            controller_key: Some(CONTROLLER),
            unit_number: Some(UNITS[volume]),
        },
    };
    let finalizers = [(markers::attachment::FINALIZER, attachment.finalizer)];
    views::Attachment {
        metadata: meta(VMS[index], attachment.terminating, &finalizers),
        spec: views::AttachmentSpec {
            instance_uuid: INSTANCE_UUIDS[attachment.machine].to_owned(),
            volumes: listed(attachment.volumes).map(entry).collect(),
        },
        status: attachment.status.as_deref().cloned().unwrap_or_default(),
        ..views::Attachment::default()
    }
}

fn used_by(vm: usize) -> String {
    [markers::claim::USED_BY_PREFIX, INSTANCE_UUIDS[vm]].concat()
}

pub fn claim(volume: usize, claim: Claim) -> views::Claim {
    use markers::claim::{CNS_FINALIZER, FINALIZER, OWNERSHIP};
    let finalizers = [
        (FINALIZER, claim.finalizer),
        (CNS_FINALIZER, claim.cns_finalizer),
    ];
    let mut metadata = meta(VOLUMES[volume], false, &finalizers);
    metadata.labels.extend(
        claim
            .label
            .map(|label| (OWNERSHIP.to_owned(), label.to_owned())),
    );
    metadata
        .annotations
        .extend(listed(claim.used_by).map(|vm| (used_by(vm), String::new())));
    views::Claim {
        metadata,
        ..views::Claim::default()
    }
}

pub fn claim_from(metadata: &Meta) -> Claim {
    use markers::claim::{CNS_FINALIZER, CSI_OWNED, FINALIZER, OWNERSHIP, RETAINED, VM_OWNED};
    Claim {
        label: [CSI_OWNED, VM_OWNED, RETAINED]
            .into_iter()
            .find(|label| metadata.label(OWNERSHIP) == Some(label)),
        finalizer: metadata.has_finalizer(FINALIZER),
        cns_finalizer: metadata.has_finalizer(CNS_FINALIZER),
        used_by: [0, 1].map(|vm| metadata.annotation(&used_by(vm)).is_some()),
    }
}

pub fn persistent_volume(
    volume: usize,
    note: Option<&views::DiskHolder>,
) -> views::PersistentVolume {
    let mut view = views::PersistentVolume::default();
    view.metadata.name = VOLUMES[volume].to_owned();
    view.spec.claim_ref = Some(views::ClaimRef {
        namespace: NAMESPACE.to_owned(),
        ..views::ClaimRef::default()
    });
    let name = markers::persistent_volume::HOLDER;
    let note = note.map(|note| (name.to_owned(), serde_json::json!(note).to_string()));
    view.metadata.annotations.extend(note);
    view
}

pub fn record(volume: usize, record: Record) -> CsiVolumeInfo {
    use markers::volume_info::{DISK_UUID, FINALIZER};
    let name = VOLUMES[volume];
    let mut view = CsiVolumeInfo {
        metadata: meta(name, false, &[(FINALIZER, record.finalizer)]),
        spec: CsiVolumeInfoSpec {
            volume_id: name.to_owned(),
            pvc_name: name.to_owned(),
            pv_name: name.to_owned(),
        },
        ..CsiVolumeInfo::default()
    };
    view.metadata
        .labels
        .insert(DISK_UUID.to_owned(), DISK_UUIDS[volume].to_owned());
    if let Some(status) = record.status {
        view.status.clone_from(&status.fields);
        if status.version_stands {
            view.status.vm_change_version = CURRENT_VERSION.to_owned();
        }
        if let Some(call) = view
            .status
            .pending_call
            .as_mut()
            .filter(|_| status.call_is_recent)
        {
            call.at = NOW;
        }
    }
    view
}

pub fn disk_uuid(volume: usize) -> vsphere::DiskUuid {
    DISK_UUIDS[volume].parse().expect("it is hex digits")
}

/// `disks` has each disk that the VM or its snapshots have.
pub fn machine(index: usize, machine: &Machine, disks: &[Option<Disk>; 2]) -> vsphere::Vm {
    let snapshot = |index: usize| {
        Some(vsphere::VmSnapshot {
            moref: vsphere::MoRef::new("VirtualMachineSnapshot", SNAPSHOTS[index]),
            name: SNAPSHOTS[index].to_owned(),
            disks: devices(&machine.snapshots[index]?, disks),
        })
    };
    vsphere::Vm {
        moref: vsphere::MoRef::vm(VMS[index]),
        name: VMS[index].to_owned(),
        instance_uuid: INSTANCE_UUIDS[index].to_owned(),
        change_version: CURRENT_VERSION.to_owned(),
        power: if machine.off {
            vsphere::PowerState::Off
        } else {
            vsphere::PowerState::On
        },
        connected: true,
        controllers: vec![vsphere::Controller {
            key: CONTROLLER,
            ..vsphere::Controller::default()
        }],
        disks: devices(&machine.devices, disks),
        snapshots: (0..2).filter_map(snapshot).collect(),
        ..vsphere::Vm::default()
    }
}

fn devices(devices: &Devices, disks: &[Option<Disk>; 2]) -> Vec<vsphere::Disk> {
    let view = |volume: usize| {
        let (device, disk) = devices[volume].zip(disks[volume])?;
        Some(vsphere::Disk {
            key: 2000 + device.unit,
            controller_key: CONTROLLER,
            unit_number: device.unit,
            uuid: Some(disk_uuid(volume)),
            fcd_id: match disk.catalog {
                Catalog::Plain => None,
                Catalog::Fcd(Id::Own) | Catalog::Cns(Id::Own) => Some(VOLUMES[volume].into()),
                Catalog::Fcd(Id::Other) | Catalog::Cns(Id::Other) => Some(OTHER_ID.into()),
            },
            chain: disk
                .chain(device.file)
                .map(|file| path(volume, file))
                .collect(),
            mode: "persistent".to_owned(),
            ..vsphere::Disk::default()
        })
    };
    (0..2).filter_map(view).collect()
}
