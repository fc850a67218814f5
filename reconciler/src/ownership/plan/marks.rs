//! The hold, the finalizers and the labels, each a function of where the disks are.

use volwarden_shared::{
    MetaPatch,
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState as State},
    markers,
    views::{Attachment, Claim, Vm, VmSnapshot},
};

use super::{
    demand::Demand,
    in_cns::has_lost_its_record,
    verdict::{Route, Verdict},
};
use crate::ownership::{
    cause::Cause,
    step::{Action, Mark, Plan},
    world::{Look, World},
};

pub(super) fn add(world: &World, verdicts: &[Verdict<'_>], plan: &mut Plan) {
    if let Some(vm) = &world.vm {
        let due = world
            .refusals
            .get(None, Action::MarkVm)
            .is_none_or(|refusal| refusal.retry_at <= world.now);
        match vm_markers(world, vm, verdicts) {
            Ok(Some(_)) if !due => plan.deferred = true,
            Ok(Some(patch)) => {
                plan.marks.push(Mark::Vm(patch));
                // A wait that this very round ends is not worth a write to the attachment.
                if only_awaits_the_hold(plan) {
                    plan.report = None;
                }
            }
            Ok(None) => {}
            Err(look) => plan.looks.push((None, look)),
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
    let current = plan.steps.is_empty() && (held.is_empty() || seen);
    if current && (world.vm.is_some() || world.instance_uuid.is_empty() || !held.is_empty()) {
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

fn vm_markers(world: &World, vm: &Vm, verdicts: &[Verdict<'_>]) -> Result<Option<MetaPatch>, Look> {
    use markers::vm::{FINALIZER, HOLD, HOLD_REASON};
    let terminating = vm.metadata.is_terminating();
    let patch = vm.metadata.patch();
    if verdicts.iter().any(|verdict| {
        verdict.route == Some(Route::Transfer) || has_lost_its_record(verdict.volume)
    }) {
        // On a terminating VM a new hold would come too late to be trusted.
        let patch = if vm.is_held() || terminating {
            patch
        } else {
            patch.annotation(HOLD, Some(HOLD_REASON))
        };
        return Ok(patch.finalizer(FINALIZER, true).if_needed());
    }
    // S6: a slow release could land after a transfer has begun. Once no claim is listed, any transfer
    // needs a write to the VM first, and that makes the late release a conflict.
    if !terminating && vm.owns_volumes() && vm.claims().next().is_some() {
        return Ok(None);
    }
    let patch = patch.annotation(HOLD, None);
    let release = if terminating {
        patch.finalizer(FINALIZER, false)
    } else {
        patch
    }
    .if_needed();
    // S5: the volumes in hand came from a cache, which may not have seen the newest record.
    if release.is_some() && world.named_by_any_record.ok_or(Look::Records)? {
        return Ok(None);
    }
    Ok(release)
}

/// Why a VM that should be held is not.
pub(super) fn missing_hold(world: &World) -> Cause {
    let refusal = world.refusals.get(None, Action::MarkVm);
    refusal.map_or(Cause::AwaitingHold, |refusal| {
        Cause::HoldRefused(refusal.failure.message.clone())
    })
}

fn attachment_markers(attachment: &Attachment, verdicts: &[Verdict<'_>]) -> Option<MetaPatch> {
    let busy = verdicts
        .iter()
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
    if out {
        patch = patch.label(DISK_UUID, Some(&status.disk_uuid));
    }
    // An answer that nothing asked for must not lie in wait for a later question.
    if !record.is_out_of_cns()
        || record
            .ready()
            .is_some_and(volwarden_shared::conditions::Condition::holds)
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
