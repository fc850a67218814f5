//! The Kubernetes objects, cut down to what can change.

use volwarden_shared::{
    api::{CsiVolumeInfoStatus, OwnershipState},
    views::{AttachmentStatus, DiskHolder},
};

use crate::{
    names::{INSTANCE_UUIDS, VMS},
    pool::Interned,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Cluster {
    pub vms: [Option<Vm>; 2],
    pub attachments: [Option<Attachment>; 2],
    pub claims: [Claim; 2],
    pub records: [Option<Record>; 2],
    /// What each PersistentVolume says of its disk's holder.
    pub notes: [Option<Interned<DiskHolder>>; 2],
    /// What each snapshot keeps of its VM's object.
    pub manifests: [Option<Manifest>; 2],
}

/// The value of the VM's ownership annotation.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Ownership {
    Owns,
    Drains,
    Unset,
}

/// The parts of a VM that a revert puts back.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Manifest {
    pub volumes: [bool; 2],
    pub ownership: Ownership,
    pub held: bool,
}

/// How far VM Operator has got with a revert.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Revert {
    Requested(usize),
    DisksChanged(usize),
    SpecReplaced,
    StatusEmptied,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Vm {
    pub manifest: Manifest,
    pub revert: Option<Revert>,
    pub finalizer: bool,
    pub terminating: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Attachment {
    /// The vCenter VM that it names. Only a forged attachment names another VM's.
    pub machine: usize,
    pub volumes: [bool; 2],
    pub status: Option<Interned<AttachmentStatus>>,
    pub finalizer: bool,
    pub terminating: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Claim {
    pub label: Option<&'static str>,
    pub finalizer: bool,
    pub cns_finalizer: bool,
    pub used_by: [bool; 2],
}

/// A CsiVolumeInfo.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Record {
    pub finalizer: bool,
    pub status: Option<Status>,
}

impl Record {
    pub const CREATED: Self = Self {
        finalizer: true,
        status: None,
    };
}

/// A record's status, with its clock time and change version reduced to what can be learnt from them.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Status {
    pub fields: Interned<CsiVolumeInfoStatus>,
    /// The pending call was announced less than the settle time ago.
    pub call_is_recent: bool,
    /// The recorded change version is still the VM's.
    pub version_stands: bool,
}

/// Something with a version, by which a write to it is guarded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Object {
    Vm(usize),
    Attachment(usize),
    Claim(usize),
    Record(usize),
    Machine(usize),
}

/// The objects that someone else has written since they were read. It stands in for version numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Outdated(usize);

impl Outdated {
    pub fn add(&mut self, object: Object) {
        self.0 |= Self::bit(object);
    }

    pub fn has(self, object: Object) -> bool {
        self.0 & Self::bit(object) != 0
    }

    fn bit(object: Object) -> usize {
        match object {
            Object::Vm(index) => 1 << index,
            Object::Attachment(index) => 4 << index,
            Object::Claim(index) => 16 << index,
            Object::Record(index) => 64 << index,
            Object::Machine(index) => 256 << index,
        }
    }
}

impl Cluster {
    pub fn status(&self, volume: usize) -> Option<&CsiVolumeInfoStatus> {
        Some(&self.records[volume].as_ref()?.status.as_ref()?.fields)
    }

    /// Whether the record says that CNS does not have the disk, or soon may not.
    pub fn is_recorded_out(&self, volume: usize) -> bool {
        self.status(volume)
            .is_some_and(|status| status.ownership_state != OwnershipState::CsiManaged)
    }

    /// The VM that the record names, by both name and instance UUID.
    pub fn holder(&self, volume: usize) -> Option<usize> {
        let status = self.status(volume)?;
        let (name, uuid) = match &status.retained_by {
            Some(by) if status.vm_name.is_empty() => (&by.vm_name, &by.vm_instance_uuid),
            _ => (&status.vm_name, &status.vm_instance_uuid),
        };
        (0..2).find(|vm| name == VMS[*vm] && uuid == INSTANCE_UUIDS[*vm])
    }

    /// The VM that the PersistentVolume names.
    pub fn noted_holder(&self, volume: usize) -> Option<usize> {
        let note = self.notes[volume]?;
        (0..2).find(|vm| note.vm_name == VMS[*vm] && note.vm_instance_uuid == INSTANCE_UUIDS[*vm])
    }

    pub fn is_blank(&self, volume: usize) -> bool {
        self.records[volume].is_some()
            && (self.status(volume)).is_none_or(|status| status.disk_uuid.is_empty())
    }

    pub fn is_held(&self, vm: usize) -> bool {
        matches!(&self.vms[vm], Some(vm) if vm.manifest.held)
    }

    pub fn is_terminating(&self, vm: usize) -> bool {
        matches!(&self.vms[vm], Some(vm) if vm.terminating)
    }
}
