//! The VM's hold, and the finalizers on it, its attachment and its snapshots.

use volwarden_shared::views::{Attachment, Vm, VmSnapshot};
use volwarden_shared::{MetaPatch, markers};

use super::decision::{Decision, Route};
use super::demand::Demand;
use super::markers::keeps_the_hold;
use super::report::is_marked_on_vm;
use super::step::{Mark, Outline};
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Query, Volume, World};
use crate::volume::{Access, Action, Phase};

pub fn add_marks(world: &World, decisions: &[Decision<'_>], outline: &mut Outline) {
    if let Some(vm) = &world.vm {
        let attempt = world.attempts.get(None, Action::MarkVm);
        let due = attempt.is_none_or(|attempt| attempt.retry_at <= world.now);
        match vm_markers(world, vm, decisions) {
            VmMarkers::Unsure => outline.deferred = true,
            VmMarkers::Change(_) if !due => outline.deferred = true,
            VmMarkers::Change(patch) => {
                outline.marks.push(Mark::Vm(*patch));
                // A wait that this very round ends is not worth a write to the attachment.
                if only_awaits_the_hold(outline) {
                    outline.report = None;
                }
            }
            VmMarkers::Right => {}
            VmMarkers::Read(query) => outline.queries.push((None, query)),
        }
    }
    if world.vm_is(Vm::is_paused) {
        return;
    }
    // A report changes the attachment's version, and its last word should be stored before it goes.
    if let (Some(attachment), None) = (&world.attachment, &outline.report) {
        let patch = attachment_markers(world, attachment, decisions);
        outline.marks.extend(patch.map(Mark::Attachment));
    }
    // Snapshots are judged by the records, so those must be current.
    let mut held: Vec<Phase> = world.volumes.iter().map(Volume::phase).collect();
    held.retain(|phase| world.subject.holds(phase));
    let seen = world.site.is_ok() && world.volumes.iter().all(|it| it.access != Access::Locked);
    // A running task puts off the decision that would bring a held disk's record up to date.
    let seen =
        seen && (world.volumes.iter()).all(|it| it.access == Access::Free || !world.holds(it));
    let recorded =
        (decisions.iter()).all(|decision| !decision.unrecorded || decision.is_untraceable());
    let current = outline.steps.is_empty() && recorded && (held.is_empty() || seen);
    if current && (!world.superseded || !held.is_empty()) {
        let patches = (world.snapshots.iter()).filter_map(|it| snapshot_markers(it, &held));
        outline.marks.extend(patches.map(Mark::Snapshot));
    }
}

fn only_awaits_the_hold(outline: &Outline) -> bool {
    let mut causes = outline.waits.iter().map(|(_, cause)| cause);
    outline.steps.is_empty()
        && outline.change.is_none()
        && causes.any(|cause| *cause == Cause::AwaitingHold)
}

enum VmMarkers {
    Right,
    Change(Box<MetaPatch>),
    /// The hold may no longer be needed, but there is no evidence of that yet (S12).
    Unsure,
    Read(Query),
}

fn vm_markers(world: &World, vm: &Vm, decisions: &[Decision<'_>]) -> VmMarkers {
    use markers::vm::{FINALIZER, HOLD, HOLD_REASON};
    let (terminating, given_up) = (vm.metadata.is_terminating(), vm.has_given_up_disks());
    let change = |patch: MetaPatch| {
        (patch.if_needed()).map_or(VmMarkers::Right, |patch| VmMarkers::Change(Box::new(patch)))
    };
    let patch = vm.metadata.patch();
    if (decisions.iter())
        .any(|decision| decision.route == Some(Route::Transfer) || decision.unrecorded && !given_up)
    {
        // On a terminating VM a new hold would come too late to be trusted.
        let mut patch = patch.finalizer(FINALIZER, true);
        if !(vm.is_held() || terminating || given_up) {
            patch = patch.annotation(HOLD, Some(HOLD_REASON));
        }
        return change(patch);
    }
    // S6: a slow release could land after a transfer has begun. Once no claim is listed, any transfer
    // needs a write to the VM first, and that makes the late release a conflict.
    if !terminating && vm.owns_volumes() && vm.claims().next().is_some() {
        return VmMarkers::Right;
    }
    let mut patch = patch.annotation(HOLD, None);
    if terminating {
        patch = patch.finalizer(FINALIZER, false);
    }
    let release = change(patch);
    if matches!(release, VmMarkers::Right) {
        return release;
    }
    if (world.volumes.iter()).any(|volume| keeps_the_hold(world, volume)) {
        return VmMarkers::Unsure;
    }
    // S5: the volumes in hand came from caches, which may not have seen the newest record.
    match world.may_hold_more.known() {
        None => VmMarkers::Read(Query::MayHoldMore),
        Some(true) => VmMarkers::Unsure,
        Some(false) => release,
    }
}

fn attachment_markers(
    world: &World,
    attachment: &Attachment,
    decisions: &[Decision<'_>],
) -> Option<MetaPatch> {
    use markers::attachment::FINALIZER;
    let keep = !attachment.metadata.is_terminating()
        || (decisions.iter()).any(|decision| keeps_the_attachment(world, decision));
    (attachment.metadata.patch().finalizer(FINALIZER, keep)).if_needed()
}

/// Whether a deleted attachment waits for this volume's detach. The VM, or a new one of its name, gets no other volume
/// until it has a new attachment (S8), so a detach that fails goes on from the volume's record or its claim's marker.
fn keeps_the_attachment(world: &World, decision: &Decision<'_>) -> bool {
    let is_leaving = decision.demand == Demand::Unwanted && !decision.is_settled();
    // S7: a marker alone is no authority over a VM whose object is gone.
    let is_marked = world.vm.is_some() && is_marked_on_vm(world, decision);
    let is_remembered = world.holds(decision.volume) || is_marked;
    let goes_on_alone = !world.is_vm_terminating() && is_remembered && decision.failure().is_some();
    is_leaving && !goes_on_alone && !decision.is_untraceable()
}

fn snapshot_markers(snapshot: &VmSnapshot, held: &[Phase]) -> Option<MetaPatch> {
    use markers::vm_snapshot::{FINALIZER, SYNC, SYNC_COMPLETED, SYNC_REQUESTED};
    let meta = &snapshot.metadata;
    let mut patch = meta.patch();
    if meta.annotation(SYNC) == Some(SYNC_REQUESTED) {
        patch = patch.annotation(SYNC, Some(SYNC_COMPLETED));
    }
    let mut retainers = held.iter().filter_map(Phase::snapshots);
    if meta.is_terminating() && !retainers.any(|names| names == [meta.name.as_str()]) {
        patch = patch.finalizer(FINALIZER, false);
    }
    patch.if_needed()
}
