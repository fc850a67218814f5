//! Whether the VM wants a volume.

use volwarden_shared::views::{AttachmentVolume, ClaimEntry, ClaimStatus};

use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Volume, World};
use crate::volume::VmId;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Demand<'a> {
    /// Both the VM and its attachment list it.
    Wanted(VmId, &'a ClaimEntry),
    /// Neither lists it, or the VM is going.
    Unwanted,
    /// The objects cannot be trusted yet, so the VM's disks stay as they are.
    Undecided(Cause),
}

impl<'a> Demand<'a> {
    pub fn of(world: &'a World, volume: &Volume) -> Self {
        let is_live = (world.attachment.iter()).any(|it| !it.metadata.is_terminating());
        let name = volume.claim_name.as_deref();
        let entry = name.and_then(|it| spec_entry(world, it).filter(|_| is_live));
        let Some(vm) = &world.vm else {
            return match entry {
                // S7: an attachment alone is not authority over a VM.
                Some(_) if !world.holds(volume) => {
                    Self::Undecided(Cause::VmNotInNamespace(world.instance_name()))
                }
                _ => Self::Unwanted,
            };
        };
        if vm.metadata.is_terminating() {
            return Self::Unwanted;
        }
        // A revert changes the disks first, then the VM's spec and status, and the attachment last.
        if vm.is_reverting() {
            return Self::Undecided(Cause::Reverting);
        }
        let Some(id) = vm.instance_uuid().and(world.subject.vm()) else {
            return Self::Undecided(Cause::VmStatusEmpty);
        };
        match (entry, vm.claims().any(|claim| Some(claim) == name)) {
            (Some(entry), true) => Self::Wanted(id, &entry.persistent_volume_claim),
            (None, false) => Self::Unwanted,
            _ => Self::Undecided(Cause::AttachmentOutOfDate),
        }
    }
}

pub fn spec_entry<'a>(world: &'a World, claim_name: &str) -> Option<&'a AttachmentVolume> {
    let mut entries = world.attachment.as_ref()?.spec.volumes.iter();
    entries.find(|entry| entry.claim_name() == claim_name)
}

/// What the attachment's status says of the volume, and under which name.
pub fn stored_entry<'a>(world: &'a World, volume: &Volume) -> Option<(&'a str, &'a ClaimStatus)> {
    let entries = world.attachment.as_ref()?.status.volumes.iter();
    let mut entries = entries.map(|entry| (entry.name.as_str(), &entry.persistent_volume_claim));
    entries.find(|(_, claim)| match claim.cns_volume_id.as_str() {
        "" => Some(&claim.claim_name) == volume.claim_name.as_ref(),
        id => id == volume.id.as_str(),
    })
}
