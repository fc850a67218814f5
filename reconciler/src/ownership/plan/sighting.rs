//! Finds a disk on a VM and in its snapshots.

use volwarden_shared::api::CsiVolumeInfoStatus;
use volwarden_vsphere::{self as vsphere, DatastorePath, Disk, DiskUuid, VolumeId};

use crate::ownership::{
    cause::Names,
    world::{disk_uuid, recorded_files},
};

#[derive(Clone, Debug, Default)]
pub(super) struct Sighting<'a> {
    pub device: Option<&'a Disk>,
    /// The snapshots that hold it, by name, each with its view of the disk.
    pub snapshots: Vec<(&'a str, &'a Disk)>,
}

impl<'a> Sighting<'a> {
    /// Goes by UUID. A storage move can give one disk's old file name to another, so the recorded
    /// files count only where the UUID is nowhere to be seen.
    pub fn of_record(machine: Option<&'a vsphere::Vm>, status: &CsiVolumeInfoStatus) -> Self {
        let uuid = disk_uuid(status);
        let by_uuid = Self::of(machine, |disk| uuid.is_some() && disk.uuid == uuid);
        let known = if by_uuid.is_empty() {
            recorded_files(status)
        } else {
            by_uuid.files().cloned().collect()
        };
        Self::of(machine, |disk| {
            (uuid.is_some() && disk.uuid == uuid)
                || disk.chain.iter().any(|file| known.contains(file))
        })
    }

    pub fn of_fcd(machine: Option<&'a vsphere::Vm>, id: &VolumeId) -> Self {
        Self::of(machine, |disk| disk.fcd_id.as_ref() == Some(id))
    }

    pub fn of_plain_disk(machine: Option<&'a vsphere::Vm>, uuid: &DiskUuid) -> Self {
        Self::of(machine, |disk| {
            disk.fcd_id.is_none() && disk.uuid.as_ref() == Some(uuid)
        })
    }

    pub fn of_file(machine: Option<&'a vsphere::Vm>, file: &DatastorePath) -> Self {
        Self::of(machine, |disk| disk.chain.contains(file))
    }

    fn of(machine: Option<&'a vsphere::Vm>, matches: impl Fn(&Disk) -> bool) -> Self {
        let Some(machine) = machine else {
            return Self::default();
        };
        let find = |disks: &'a [Disk]| disks.iter().find(|disk| matches(disk));
        let snapshots = machine.snapshots.iter();
        Self {
            device: find(&machine.disks),
            snapshots: snapshots
                .filter_map(|snapshot| Some((snapshot.name.as_str(), find(&snapshot.disks)?)))
                .collect(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.device.is_none() && self.snapshots.is_empty()
    }

    pub fn uuid(&self) -> Option<DiskUuid> {
        let in_snapshots = self.snapshots.iter().map(|(_, disk)| *disk);
        self.device
            .into_iter()
            .chain(in_snapshots)
            .next()?
            .uuid
            .clone()
    }

    pub fn is_in_snapshots(&self) -> bool {
        !self.snapshots.is_empty()
    }

    pub fn snapshot_names(&self) -> Names {
        self.snapshots.iter().map(|(name, _)| name).collect()
    }

    /// Every file in sight, the device's first.
    pub fn files(&self) -> impl Iterator<Item = &'a DatastorePath> {
        self.device
            .into_iter()
            .flat_map(|disk| &disk.chain)
            .chain(self.frozen_files())
    }

    /// The files that a snapshot needs to stay as they are.
    pub fn frozen_files(&self) -> impl Iterator<Item = &'a DatastorePath> {
        self.snapshots.iter().flat_map(|(_, disk)| &disk.chain)
    }
}
