//! Whether the VM wants a volume.

use volwarden_shared::views::{AttachmentVolume, ClaimEntry, ClaimStatus};

use crate::ownership::{
    cause::Cause,
    world::{Volume, World},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Demand<'a> {
    /// Both the VM and its attachment list it.
    Wanted(&'a ClaimEntry),
    /// Neither lists it, or the VM is going.
    Unwanted,
    /// The objects cannot be trusted yet, so the VM's disks stay as they are.
    Undecided(Cause),
}

impl<'a> Demand<'a> {
    pub fn of(world: &'a World, volume: &Volume) -> Self {
        let live_attachment = world
            .attachment
            .as_ref()
            .is_some_and(|attachment| !attachment.metadata.is_terminating());
        let entry = spec_entry(world, &volume.claim_name).filter(|_| live_attachment);
        let Some(vm) = &world.vm else {
            let held = volume
                .record
                .as_ref()
                .is_some_and(|record| world.holds(record));
            return match entry {
                // S7: an attachment alone is not authority over a VM.
                Some(_) if !held => {
                    Self::Undecided(Cause::VmNotInNamespace(world.instance_uuid.clone()))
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
        if vm.instance_uuid().is_none() {
            return Self::Undecided(Cause::VmStatusEmpty);
        }
        match (entry, vm.claims().any(|claim| claim == volume.claim_name)) {
            (Some(entry), true) => Self::Wanted(&entry.persistent_volume_claim),
            (None, false) => Self::Unwanted,
            _ => Self::Undecided(Cause::AttachmentOutOfDate),
        }
    }
}

pub(super) fn spec_entry<'a>(world: &'a World, claim_name: &str) -> Option<&'a AttachmentVolume> {
    world
        .attachment
        .as_ref()?
        .spec
        .volumes
        .iter()
        .find(|entry| entry.claim_name() == claim_name)
}

/// What the attachment's status says of the volume, and under which name.
pub(super) fn stored_entry<'a>(
    world: &'a World,
    volume: &Volume,
) -> Option<(&'a str, &'a ClaimStatus)> {
    let entries = world.attachment.as_ref()?.status.volumes.iter();
    entries
        .map(|entry| (entry.name.as_str(), &entry.persistent_volume_claim))
        .find(|(_, claim)| {
            claim.cns_volume_id == volume.id.as_str()
                || (claim.cns_volume_id.is_empty() && claim.claim_name == volume.claim_name)
        })
}
