//! Finds a disk on a VM and in its snapshots.

use volwarden_vsphere::{self as vsphere, DatastorePath, Disk, DiskUuid, VolumeId};

use crate::jobs::ownership::cause::Names;
use crate::volume::RecordedDisk;

#[derive(Clone, Debug, Default)]
pub struct Placement<'a> {
    pub device: Option<&'a Disk>,
    /// The snapshots that hold it, by name, each with its view of the disk.
    pub snapshots: Vec<(&'a str, &'a Disk)>,
}

impl<'a> Placement<'a> {
    /// Goes by UUID. A storage move can give one disk's old file name to another, so the recorded
    /// files count only where the UUID is nowhere to be seen.
    pub fn of_record(machine: Option<&'a vsphere::Vm>, recorded: &RecordedDisk) -> Self {
        let uuid = recorded.uuid();
        let by_uuid = Self::of(machine, |disk| uuid.is_some() && disk.uuid == uuid);
        let mut known: Vec<_> = by_uuid.files().collect();
        known.extend(recorded.files().filter(|_| by_uuid.is_empty()));
        Self::of(machine, |disk| {
            (uuid.is_some() && disk.uuid == uuid)
                || disk.chain.iter().any(|file| known.contains(&file))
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
        let held =
            (machine.snapshots.iter()).filter_map(|it| Some((it.name.as_str(), find(&it.disks)?)));
        let (device, snapshots) = (find(&machine.disks), held.collect());
        Self { device, snapshots }
    }

    pub fn is_empty(&self) -> bool {
        self.device.is_none() && self.snapshots.is_empty()
    }

    pub fn uuid(&self) -> Option<DiskUuid> {
        let in_snapshot = self.snapshots.first().map(|(_, disk)| *disk);
        self.device.or(in_snapshot)?.uuid.clone()
    }

    pub fn is_in_snapshots(&self) -> bool {
        !self.snapshots.is_empty()
    }

    pub fn snapshot_names(&self) -> Names {
        self.snapshots.iter().map(|(name, _)| name).collect()
    }

    /// Every file in sight, the device's first.
    pub fn files(&self) -> impl Iterator<Item = &'a DatastorePath> {
        let on_vm = self.device.into_iter().flat_map(|disk| &disk.chain);
        on_vm.chain(self.frozen_files())
    }

    /// The deltas that only snapshots on another branch have. The device does not show their writes.
    pub fn side_deltas(&self) -> impl Iterator<Item = &'a DatastorePath> {
        let deltas = |disk: &'a Disk| disk.chain.split_last().map_or(&[][..], |(_base, it)| it);
        let frozen = (self.snapshots.iter()).flat_map(move |(_, disk)| deltas(disk));
        frozen.filter(|file| self.device.is_some_and(|it| !it.chain.contains(file)))
    }

    /// The files that a snapshot needs to stay as they are.
    pub fn frozen_files(&self) -> impl Iterator<Item = &'a DatastorePath> {
        self.snapshots.iter().flat_map(|(_, disk)| &disk.chain)
    }
}
