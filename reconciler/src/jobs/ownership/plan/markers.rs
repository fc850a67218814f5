//! The markers on a volume's record, claim and PersistentVolume, each a function of its state.

use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::conditions::Condition;
use volwarden_shared::views::{Claim, DiskHolder, Vm};
use volwarden_shared::{MetaPatch, markers};

use super::step::HolderMark;
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Volume, World};
use crate::volume::{Action, Phase, State};

/// Whether a held VM may have a claim's disk, for want of evidence that the disk is elsewhere (S12).
pub fn keeps_the_hold(world: &World, volume: &Volume) -> bool {
    let held = world.vm_is(|vm| vm.is_held() && !vm.has_given_up_disks());
    let elsewhere = volume.in_cns.is_some()
        || volume.recorded_out().is_some()
        || volume.holder().is_some()
        || (volume.record.as_ref()).is_some_and(CsiVolumeInfo::is_abandoned);
    // To delete a claim is to give its disk up.
    let wanted = (volume.claim.as_ref()).is_some_and(|claim| !claim.metadata.is_terminating());
    held && wanted && (world.site.is_err() || !elsewhere)
}

/// Why a VM that should be held is not.
pub fn missing_hold(world: &World) -> Cause {
    if world.vm_is(Vm::has_given_up_disks) {
        return Cause::DisksGivenUp;
    }
    let refusal = world.attempts.get(None, Action::MarkVm);
    refusal.map_or(Cause::AwaitingHold, |it| Cause::HoldRefused(it.message()))
}

/// Whether storing the state would change a marker of the record, the claim or the PersistentVolume.
pub fn is_mismarked(world: &World, volume: &Volume, state: &State) -> bool {
    (volume.claim.iter()).any(|claim| claim_markers(claim, &state.phase).is_some())
        || (volume.record.iter()).any(|record| record_markers(record, state, false).is_some())
        || holder_mark(world, volume, state).is_some()
}

/// What the PersistentVolume of a volume in this state should say. `None` if CNS has the disk.
pub fn holder_of(world: &World, volume: &Volume, state: &State) -> Option<DiskHolder> {
    let State { phase, disk } = state;
    let vm = phase.vm().cloned();
    let (vm_name, vm_instance_uuid) = vm.map(|vm| (vm.name, vm.instance_uuid)).unwrap_or_default();
    Some(DiskHolder {
        disk_uuid: disk.uuid_text().filter(|_| phase.is_out())?.to_owned(),
        uid: volume.persistent_volume.as_ref()?.metadata.uid.clone(),
        disk_path: disk.path.iter().map(ToString::to_string).collect(),
        namespace: world.subject.namespace().to_owned(),
        vm_name,
        vm_instance_uuid,
        vcenter: disk.vcenter.clone().unwrap_or_default(),
        storage_policy_id: disk.policy_id.clone().unwrap_or_default(),
    })
}

/// The write to the PersistentVolume that goes with storing this state. It was read from a
/// cache, so a change is written even if it seems to be there already.
pub fn holder_mark(world: &World, volume: &Volume, state: &State) -> Option<HolderMark> {
    let persistent_volume = volume.persistent_volume.as_ref()?;
    let (noted, recorded) = (volume.holder(), holder_of(world, volume, &volume.state()));
    if !state.phase.needs_protection() {
        return (persistent_volume.is_protected() || recorded.is_some())
            .then_some(HolderMark::Clear);
    }
    let wanted = holder_of(world, volume, state)?;
    // If the record is an old copy, the PersistentVolume is all that names the true holder.
    let disputed = (noted.as_ref().zip(recorded.as_ref()))
        .is_some_and(|(noted, recorded)| !noted.is(&recorded.vm(), &recorded.vm_instance_uuid));
    let current = noted.as_ref() == Some(&wanted) && recorded == noted;
    (!current && !disputed).then_some(HolderMark::Set(wanted))
}

/// Whether the PersistentVolume, as read, agrees with the record.
pub fn has_settled_holder(world: &World, volume: &Volume) -> bool {
    let state = volume.state();
    match &volume.record {
        None => !volume.is_protected(),
        Some(_) => {
            state.phase != Phase::Unrecorded
                && volume.holder() == holder_of(world, volume, &state)
                && holder_mark(world, volume, &state).is_none()
        }
    }
}

/// What the claim of a volume in this phase lacks, or should no longer have.
pub fn claim_markers(claim: &Claim, phase: &Phase) -> Option<MetaPatch> {
    use markers::claim::{CSI_OWNED, FINALIZER, OWNERSHIP, RETAINED, VM_OWNED};
    let current = claim.metadata.label(OWNERSHIP);
    let label = match phase {
        Phase::InCns | Phase::Abandoned { .. } => current.map(|_| CSI_OWNED),
        Phase::Retained { .. } => Some(RETAINED),
        Phase::Attached { .. } => Some(VM_OWNED),
        _ => current.or(Some(CSI_OWNED)),
    };
    let patch = claim.metadata.patch().label(OWNERSHIP, label);
    (patch.finalizer(FINALIZER, phase.needs_protection())).if_needed()
}

/// The same, for the record itself, whose answer goes once it has been used.
pub fn record_markers(record: &CsiVolumeInfo, state: &State, answered: bool) -> Option<MetaPatch> {
    use markers::volume_info::{DISK_UUID, FINALIZER, RESOLVE};
    let out = state.phase.needs_protection();
    let mut patch = record.metadata.patch().finalizer(FINALIZER, out);
    if let Some(uuid) = state.disk.first_uuid.as_deref().filter(|_| out) {
        patch = patch.label(DISK_UUID, Some(uuid));
    }
    // An answer that nothing asked for must not lie in wait for a later question.
    if answered || !record.is_out_of_cns() || record.ready().is_none_or(Condition::holds) {
        patch = patch.annotation(RESOLVE, None);
    }
    patch.if_needed()
}

/// The stock controller's markers for a disk that a VM has, or no longer has, through CNS.
pub fn used_by_markers(claim: &Claim, instance_uuid: &str, used: bool) -> Option<MetaPatch> {
    use markers::claim::{CNS_FINALIZER, USED_BY_PREFIX};
    if !used && !claim.used_by().any(|uuid| uuid == instance_uuid) {
        return None;
    }
    let name = format!("{USED_BY_PREFIX}{instance_uuid}");
    let patch = claim.metadata.patch().annotation(&name, used.then_some(""));
    let has_user = used || claim.used_by().any(|uuid| uuid != instance_uuid);
    patch.finalizer(CNS_FINALIZER, has_user).if_needed()
}
