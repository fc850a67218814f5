//! Claims whose disks are on the VM through CNS, though nothing lists them.
//!
//! A revert leaves one when it brings a disk back, and the claim is dropped before the attachment
//! lists it. Such a disk looks like one that somebody else attached, so it is named and never detached.

use volwarden_shared::conditions::{self, Condition};
use volwarden_shared::markers::attachment::UNLISTED_DISK;
use volwarden_shared::views::Attachment;

use crate::jobs::ownership::cause::{Cause, Names};
use crate::jobs::ownership::world::World;

/// `None` while vCenter or the VM's spec cannot be trusted to say.
pub fn claims(world: &World) -> Option<Vec<&str>> {
    let Some(vm) = (world.vm.as_ref()).filter(|vm| !vm.metadata.is_terminating()) else {
        return Some(Vec::new());
    };
    if world.is_unseen() || vm.is_reverting() || vm.instance_uuid().is_none() {
        return None;
    }
    let unlisted = (world.claims_on_machine.iter())
        .filter(|(id, _)| world.volumes.iter().all(|volume| volume.id != **id))
        .map(|(_, claim)| claim.as_str())
        .filter(|claim| vm.claims().all(|listed| listed != *claim));
    Some(unlisted.collect())
}

/// It is no entry among the status's volumes, since those are what Volwarden may detach.
pub fn condition(world: &World, attachment: &Attachment) -> Option<Condition> {
    let Some(claims) = claims(world) else {
        return conditions::find(&attachment.status.conditions, UNLISTED_DISK).cloned();
    };
    (!claims.is_empty()).then(|| {
        let (claims, cause): (Names, _) = (claims.iter().collect(), Cause::UnlistedDisk);
        let message = format!("{claims}: {cause}");
        Condition::new(UNLISTED_DISK, true, cause.reason(), message)
    })
}
