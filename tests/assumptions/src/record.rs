//! The scratch objects that may exist. Each is written down before it is asked for, so a later run can remove it.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use volwarden_vsphere::{DatastorePath, DiskUuid, Vm};

use crate::site::Place;

#[derive(Debug, thiserror::Error)]
pub enum RecordError {
    #[error("the record cannot be kept: {0}; choose another file with --record")]
    Io(#[from] io::Error),
    #[error("another run is using the record; wait for it, or choose another file with --record")]
    InUse,
    #[error("the file is not a record of a run; choose another with --record")]
    Foreign,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Scratch {
    /// Random. It starts every object's name, and is the volumes' cluster id.
    pub run: String,
    /// Its instance UUID.
    pub vcenter: String,
    pub places: Vec<Place>,
    pub vm: Option<ScratchVm>,
    pub disks: Vec<ScratchDisk>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScratchVm {
    pub name: String,
    pub instance_uuid: String,
    pub existence: Existence,
    pub id: Option<String>,
    /// Its storage has been moved, which may have changed its disk's path and UUID at once.
    pub moved: bool,
}

/// A volume or a plain disk, under all the names that it has had.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScratchDisk {
    pub name: String,
    pub existence: Existence,
    pub ids: BTreeSet<String>,
    pub files: BTreeSet<String>,
    pub uuids: BTreeSet<String>,
    /// It may have left a pending row, and come back under an id that is not known here.
    pub unregistered: bool,
    pub on_vm: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Existence {
    /// vCenter has not been seen to make it, and may yet.
    Asked(Timestamp),
    Seen,
}

impl Scratch {
    pub fn is_empty(&self) -> bool {
        self.vm.is_none() && self.disks.is_empty()
    }

    /// Notes the files that the VM and its snapshots have of our disks. False if it also has someone else's disk.
    pub fn adopt(&mut self, vm: &Vm) -> bool {
        let moved = self.vm.as_ref().is_some_and(|vm| vm.moved);
        self.release();
        let frozen = vm.snapshots.iter().flat_map(|snapshot| &snapshot.disks);
        let mut only_ours = true;
        for device in vm.disks.iter().chain(frozen) {
            let files: BTreeSet<_> = device.chain.iter().map(ToString::to_string).collect();
            let uuid = device.uuid.as_ref().map(ToString::to_string);
            let is_it = |disk: &ScratchDisk| {
                (device.fcd_id.iter()).any(|id| disk.ids.contains(id.as_str()))
                    || uuid.iter().any(|uuid| disk.uuids.contains(uuid))
                    || !disk.files.is_disjoint(&files)
            };
            let is_renamed = moved
                && vm.disks.len() == 1
                && (device.chain.iter()).all(|file| file.file_name().starts_with(&self.run));
            let known = self.disks.iter().position(is_it);
            let index = known.or(self.disks.len().checked_sub(1).filter(|_| is_renamed));
            match index.map(|index| &mut self.disks[index]) {
                Some(disk) => {
                    disk.files.extend(files);
                    disk.uuids.extend(uuid);
                    disk.on_vm = true;
                }
                None => only_ours = false,
            }
        }
        only_ours
    }

    /// Notes that the VM has none of the disks.
    pub fn release(&mut self) {
        for disk in &mut self.disks {
            disk.on_vm = false;
        }
    }

    /// Whether the file that is now at a recorded path is still that disk's.
    pub fn owns(&self, disk: &ScratchDisk, file: &DatastorePath, uuid: &DiskUuid) -> bool {
        disk.uuids.contains(uuid.as_str()) || file.file_name().starts_with(&self.run)
    }
}

impl ScratchDisk {
    pub fn describe(&self) -> String {
        let names: Vec<_> = self.ids.iter().chain(&self.files).cloned().collect();
        match &names[..] {
            [] => format!("disk {}", self.name),
            names => format!("disk {} ({})", self.name, names.join(", ")),
        }
    }
}

/// A file whose last whole line is the latest [`Scratch`]. It is locked while a run uses it.
pub struct Record {
    pub scratch: Scratch,
    path: PathBuf,
    file: File,
}

impl Record {
    pub fn create(path: &Path, scratch: Scratch) -> Result<Self, RecordError> {
        let file = File::options().append(true).create_new(true).open(path)?;
        lock(&file)?;
        let path = path.to_owned();
        let mut record = Self {
            scratch,
            path,
            file,
        };
        record.save()?;
        Ok(record)
    }

    /// What an earlier run left, if there is such a file.
    pub fn find(path: &Path) -> Result<Option<Self>, RecordError> {
        let mut file = match File::options().read(true).append(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            opened => opened?,
        };
        lock(&file)?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let mut lines = bytes.rsplit(|byte| *byte == b'\n');
        let scratch = lines.find_map(|line| serde_json::from_slice(line).ok());
        Ok(Some(Self {
            scratch: scratch.ok_or(RecordError::Foreign)?,
            path: path.to_owned(),
            file,
        }))
    }

    pub fn save(&mut self) -> Result<(), RecordError> {
        let line = serde_json::to_string(&self.scratch).map_err(io::Error::from)?;
        // The line break comes first, to close a line that a crash cut short.
        Ok(self.file.write_all(format!("\n{line}").as_bytes())?)
    }

    /// Deletes the file, unless it still names something.
    pub fn close(mut self) -> Result<(), RecordError> {
        if self.scratch.is_empty() {
            return Ok(fs::remove_file(&self.path)?);
        }
        self.save()
    }
}

fn lock(file: &File) -> Result<(), RecordError> {
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => RecordError::InUse,
        TryLockError::Error(error) => error.into(),
    })
}
