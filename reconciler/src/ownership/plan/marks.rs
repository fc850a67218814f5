//! The hold, the finalizers and the labels, each a function of where the disks are.

use volwarden_shared::{
    MetaPatch,
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState as State},
    markers,
    views::{Attachment, Claim, DiskHolder, Vm, VmSnapshot},
};

use super::{
    demand::Demand,
    verdict::{Route, Verdict},
};
use crate::ownership::{
    cause::Cause,
    step::{Action, HolderMark, Mark, Plan},
    world::{Look, Volume, World},
};

pub(super) fn add(world: &World, verdicts: &[Verdict<'_>], plan: &mut Plan) {
    if let Some(vm) = &world.vm {
        let due = world
            .refusals
            .get(None, Action::MarkVm)
            .is_none_or(|refusal| refusal.retry_at <= world.now);
        match vm_markers(world, vm, verdicts) {
            VmMarkers::Unsure => plan.deferred = true,
            VmMarkers::Change(_) if !due => plan.deferred = true,
            VmMarkers::Change(patch) => {
                plan.marks.push(Mark::Vm(*patch));
                // A wait that this very round ends is not worth a write to the attachment.
                if only_awaits_the_hold(plan) {
                    plan.report = None;
                }
            }
            VmMarkers::Right => {}
            VmMarkers::Look(look) => plan.looks.push((None, look)),
        }
    }
    if world.vm.as_ref().is_some_and(Vm::is_paused) {
        return;
    }
    // A report changes the attachment's version, and its last word should be stored before it goes.
    if let Some(attachment) = world.attachment.as_ref().filter(|_| plan.report.is_none()) {
        plan.marks
            .extend(attachment_markers(attachment, verdicts).map(Mark::Attachment));
    }
    // Snapshots are judged by the records, so those must be current.
    let held = verdicts
        .iter()
        .filter_map(|verdict| verdict.volume.record.as_ref())
        .filter(|record| world.holds(record));
    let held: Vec<&CsiVolumeInfo> = held.collect();
    let seen = world.site.is_ok() && world.volumes.iter().all(|volume| volume.locked);
    let recorded = (verdicts.iter()).all(|verdict| !verdict.unrecorded || verdict.is_untraceable());
    let current = plan.steps.is_empty() && recorded && (held.is_empty() || seen);
    if current && (!world.superseded || !held.is_empty()) {
        plan.marks.extend(
            world
                .snapshots
                .iter()
                .filter_map(|snapshot| snapshot_markers(snapshot, &held))
                .map(Mark::Snapshot),
        );
    }
}

fn only_awaits_the_hold(plan: &Plan) -> bool {
    let mut causes = plan.waits.iter().map(|(_, cause)| cause);
    plan.steps.is_empty()
        && plan.change.is_none()
        && causes.any(|cause| *cause == Cause::AwaitingHold)
}

enum VmMarkers {
    Right,
    Change(Box<MetaPatch>),
    /// The hold may no longer be needed, but there is no evidence of that yet (S12).
    Unsure,
    Look(Look),
}

fn vm_markers(world: &World, vm: &Vm, verdicts: &[Verdict<'_>]) -> VmMarkers {
    use markers::vm::{FINALIZER, HOLD, HOLD_REASON};
    let (terminating, given_up) = (vm.metadata.is_terminating(), vm.has_given_up_disks());
    let change = |patch: MetaPatch| {
        (patch.if_needed()).map_or(VmMarkers::Right, |patch| VmMarkers::Change(Box::new(patch)))
    };
    let patch = vm.metadata.patch();
    if (verdicts.iter())
        .any(|verdict| verdict.route == Some(Route::Transfer) || verdict.unrecorded && !given_up)
    {
        // On a terminating VM a new hold would come too late to be trusted.
        let patch = if vm.is_held() || terminating || given_up {
            patch
        } else {
            patch.annotation(HOLD, Some(HOLD_REASON))
        };
        return change(patch.finalizer(FINALIZER, true));
    }
    // S6: a slow release could land after a transfer has begun. Once no claim is listed, any transfer
    // needs a write to the VM first, and that makes the late release a conflict.
    if !terminating && vm.owns_volumes() && vm.claims().next().is_some() {
        return VmMarkers::Right;
    }
    let patch = patch.annotation(HOLD, None);
    let release = change(if terminating {
        patch.finalizer(FINALIZER, false)
    } else {
        patch
    });
    if matches!(release, VmMarkers::Right) {
        return release;
    }
    if (world.volumes.iter()).any(|volume| keeps_the_hold(world, volume)) {
        return VmMarkers::Unsure;
    }
    // S5: the volumes in hand came from caches, which may not have seen the newest record.
    match world.may_hold_more {
        None => VmMarkers::Look(Look::Records),
        Some(true) => VmMarkers::Unsure,
        Some(false) => release,
    }
}

/// Whether a held VM may have a claim's disk, for want of evidence that the disk is elsewhere (S12).
pub(super) fn keeps_the_hold(world: &World, volume: &Volume) -> bool {
    let held = (world.vm.as_ref()).is_some_and(|vm| vm.is_held() && !vm.has_given_up_disks());
    let elsewhere = volume.in_cns.is_some()
        || volume.recorded_out().is_some()
        || volume.holder().is_some()
        || (volume.record.as_ref()).is_some_and(CsiVolumeInfo::is_abandoned);
    // To delete a claim is to give its disk up.
    let wanted = (volume.claim.as_ref()).is_some_and(|claim| !claim.metadata.is_terminating());
    held && wanted && (world.site.is_err() || !elsewhere)
}

/// Why a VM that should be held is not.
pub(super) fn missing_hold(world: &World) -> Cause {
    if world.vm.as_ref().is_some_and(Vm::has_given_up_disks) {
        return Cause::DisksGivenUp;
    }
    let refusal = world.refusals.get(None, Action::MarkVm);
    refusal.map_or(Cause::AwaitingHold, |refusal| {
        Cause::HoldRefused(refusal.failure.message.clone())
    })
}

fn attachment_markers(attachment: &Attachment, verdicts: &[Verdict<'_>]) -> Option<MetaPatch> {
    let busy = verdicts
        .iter()
        .filter(|verdict| !verdict.is_untraceable())
        .any(|verdict| verdict.demand == Demand::Unwanted && !verdict.is_settled());
    let keep = !attachment.metadata.is_terminating() || busy;
    attachment
        .metadata
        .patch()
        .finalizer(markers::attachment::FINALIZER, keep)
        .if_needed()
}

fn snapshot_markers(snapshot: &VmSnapshot, held: &[&CsiVolumeInfo]) -> Option<MetaPatch> {
    use markers::vm_snapshot::{FINALIZER, SYNC, SYNC_COMPLETED, SYNC_REQUESTED};
    let meta = &snapshot.metadata;
    let mut patch = meta.patch();
    if meta.annotation(SYNC) == Some(SYNC_REQUESTED) {
        patch = patch.annotation(SYNC, Some(SYNC_COMPLETED));
    }
    let mut retainers = held
        .iter()
        .filter_map(|record| record.status.retained_by.as_ref());
    if meta.is_terminating() && !retainers.any(|by| by.snapshots == [meta.name.as_str()]) {
        patch = patch.finalizer(FINALIZER, false);
    }
    patch.if_needed()
}

/// Whether storing the status would change a marker of the record, the claim or the PersistentVolume.
pub(super) fn is_mismarked(
    world: &World,
    volume: &Volume,
    record: &CsiVolumeInfo,
    status: &CsiVolumeInfoStatus,
) -> bool {
    (volume.claim.as_ref()).is_some_and(|claim| claim_markers(claim, status).is_some())
        || record_markers(record, status).is_some()
        || holder_mark(world, volume, status).is_some()
}

/// What the PersistentVolume of a volume with this status should say. `None` if CNS has the disk.
pub(super) fn holder_of(
    world: &World,
    volume: &Volume,
    status: &CsiVolumeInfoStatus,
) -> Option<DiskHolder> {
    let uid = volume.persistent_volume.as_ref()?.metadata.uid.clone();
    let (vm_name, vm_instance_uuid) = match &status.retained_by {
        Some(by) if status.vm_name.is_empty() => (&by.vm_name, &by.vm_instance_uuid),
        _ => (&status.vm_name, &status.vm_instance_uuid),
    };
    let disk_uuid = (status.resolved_disk_uuid.as_ref()).unwrap_or(&status.disk_uuid);
    (status.ownership_state != State::CsiManaged && !disk_uuid.is_empty()).then(|| DiskHolder {
        uid,
        disk_uuid: disk_uuid.clone(),
        disk_path: status.disk_path.clone(),
        namespace: world.key.namespace.clone(),
        vm_name: vm_name.clone(),
        vm_instance_uuid: vm_instance_uuid.clone(),
        vcenter: status.vcenter.clone(),
        storage_policy_id: status.storage_policy_id.clone(),
    })
}

/// The write to the PersistentVolume that goes with storing this status. It was read from a
/// cache, so a change is written even if it seems to be there already.
pub fn holder_mark(
    world: &World,
    volume: &Volume,
    status: &CsiVolumeInfoStatus,
) -> Option<HolderMark> {
    let persistent_volume = volume.persistent_volume.as_ref()?;
    let (noted, recorded) = (volume.holder(), holder_of(world, volume, &volume.status()));
    if status.ownership_state == State::CsiManaged {
        return (persistent_volume.is_protected() || recorded.is_some())
            .then_some(HolderMark::Clear);
    }
    let wanted = holder_of(world, volume, status)?;
    // If the record is an old copy, the PersistentVolume is all that names the true holder.
    let disputed = (noted.as_ref().zip(recorded.as_ref()))
        .is_some_and(|(noted, recorded)| !noted.is(&recorded.vm(), &recorded.vm_instance_uuid));
    let current = [noted, recorded]
        .iter()
        .all(|holder| holder.as_ref() == Some(&wanted));
    (!current && !disputed).then_some(HolderMark::Set(wanted))
}

/// What the claim of a volume with this status lacks, or should no longer have.
pub fn claim_markers(claim: &Claim, status: &CsiVolumeInfoStatus) -> Option<MetaPatch> {
    use markers::claim::{CSI_OWNED, FINALIZER, OWNERSHIP, RETAINED, VM_OWNED};
    let current = claim.metadata.label(OWNERSHIP);
    let label = match status.ownership_state {
        State::CsiManaged => current.map(|_| CSI_OWNED),
        State::VmManaged if status.vm_name.is_empty() => Some(RETAINED),
        State::VmManaged => Some(VM_OWNED),
        State::TransferringToVm | State::TransferringToCsi => current.or(Some(CSI_OWNED)),
    };
    let out = status.ownership_state != State::CsiManaged;
    claim
        .metadata
        .patch()
        .label(OWNERSHIP, label)
        .finalizer(FINALIZER, out)
        .if_needed()
}

/// The same, for the record itself.
pub fn record_markers(record: &CsiVolumeInfo, status: &CsiVolumeInfoStatus) -> Option<MetaPatch> {
    use markers::volume_info::{DISK_UUID, FINALIZER, RESOLVE};
    let out = status.ownership_state != State::CsiManaged;
    let mut patch = record.metadata.patch().finalizer(FINALIZER, out);
    if out && !status.disk_uuid.is_empty() {
        patch = patch.label(DISK_UUID, Some(&status.disk_uuid));
    }
    // An answer that nothing asked for must not lie in wait for a later question.
    if !record.is_out_of_cns()
        || record
            .ready()
            .is_none_or(volwarden_shared::conditions::Condition::holds)
    {
        patch = patch.annotation(RESOLVE, None);
    }
    patch.if_needed()
}

/// The stock controller's markers for a disk that a VM has, or no longer has, through CNS.
pub(super) fn used_by_markers(claim: &Claim, instance_uuid: &str, used: bool) -> Option<MetaPatch> {
    use markers::claim::{CNS_FINALIZER, USED_BY_PREFIX};
    if !used && !claim.used_by().any(|uuid| uuid == instance_uuid) {
        return None;
    }
    let patch = claim.metadata.patch().annotation(
        &format!("{USED_BY_PREFIX}{instance_uuid}"),
        used.then_some(""),
    );
    patch
        .finalizer(
            CNS_FINALIZER,
            used || claim.used_by().any(|uuid| uuid != instance_uuid),
        )
        .if_needed()
}
