//! The attachment's status, in the form that a released VM Operator reads.

use itertools::{Itertools, chain};
use volwarden_shared::conditions::{self, Condition};
use volwarden_shared::markers::attachment::{
    ATTACH_METHOD, CNS_ATTACH, VOLUME_ATTACHED, VOLUME_DETACHED,
};
use volwarden_shared::views::{
    Attachment, AttachmentStatus, AttachmentVolume, ClaimStatus, VolumeStatus,
};
use volwarden_vsphere::Disk;

use super::decision::{Decision, Route};
use super::demand::{Demand, spec_entry, stored_entry};
use super::placement::Placement;
use super::unlisted;
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::World;
use crate::volume::{Phase, format_uuid};

const DETACHING: &str = ":detaching";
/// The reason of `AttachMethod` for a disk that the VM owns.
const RECONFIG: &str = "Reconfig";

/// The status to store, unless it is already there.
pub fn status(world: &World, decisions: &[Decision<'_>]) -> Option<AttachmentStatus> {
    let attachment = world.attachment.as_ref()?;
    let stored = &attachment.status;
    let entries = decisions.iter().filter_map(|it| entry(world, it));
    let unusable = world.unusable_claims.iter();
    let unusable = unusable.filter_map(|(claim, cause)| unusable_entry(world, claim, cause));
    let volumes = entries.chain(unusable).unique_by(|it| it.name.clone());
    let mut volumes = volumes.sorted_by(|a, b| a.name.cmp(&b.name)).collect_vec();

    let mut pruned = volumes.clone();
    for (entry, pruned) in volumes.iter_mut().zip(&mut pruned) {
        let old = stored.volumes.iter().find(|old| old.name == entry.name);
        let old = old.map(|old| &old.persistent_volume_claim);
        let claim = &mut entry.persistent_volume_claim;
        let before = old.map_or(&[][..], |old| &old.conditions);
        claim.conditions = conditions::stamp(claim.conditions.clone(), before, world.now);
        pruned.persistent_volume_claim.clone_from(claim);
        // The released CRD drops the path, so its absence is no reason to write again.
        if old.is_some_and(|old| old.disk_path.is_empty()) {
            pruned.persistent_volume_claim.disk_path.clear();
        }
    }
    let mut own = vec![summary(world, attachment, decisions)];
    own.extend(unlisted::condition(world, attachment));
    let conditions = conditions::stamp(own, &stored.conditions, world.now);
    (conditions != stored.conditions || pruned != stored.volumes).then_some(AttachmentStatus {
        conditions,
        volumes,
    })
}

fn summary<'a>(world: &World, attachment: &Attachment, decisions: &'a [Decision<'a>]) -> Condition {
    let doomed = world.is_vm_terminating();
    let concerned = decisions.iter().filter(|decision| {
        (entry(world, decision).is_some() || doomed && decision.unrecorded)
            && !is_unaffected(world, decision)
    });
    let superseded = (world.superseded && !attachment.metadata.is_terminating())
        .then(|| Cause::VmNotInNamespace(world.instance_name()).to_string());
    let (mut causes, mut others) = (Vec::new(), Vec::new());
    for decision in concerned {
        match decision.failure() {
            Some(cause) => causes.push((decision.volume.claim_text(), cause.clone())),
            None => others.push(decision),
        }
    }
    let causes = causes.iter().chain(&world.unusable_claims);
    let failures = causes.map(|(claim, cause)| format!("{claim}: {cause}"));
    let disowned = is_left_behind(world, attachment).then(|| Cause::AttachmentDisowned.to_string());
    let failures = chain!(disowned, failures, superseded).collect_vec();
    let is_attached = |decision| attached(world, decision).is_some();
    let arrived = |it: &'a Decision<'a>| is_attached(it) == matches!(it.demand, Demand::Wanted(..));
    if let [first, more @ ..] = &failures[..] {
        let message = match more.len() {
            0 => first.clone(),
            more => format!("{first} (and {more} more)"),
        };
        Condition::new("Ready", false, "Failed", message)
    } else if others.iter().all(|it| it.is_settled() && arrived(it)) {
        Condition::new("Ready", true, "True", "")
    } else if (others.iter()).all(|it| it.demand != Demand::Unwanted && is_attached(it)) {
        // Bookkeeping on attached disks, such as after a snapshot, is no reason to flicker.
        let stored =
            conditions::find(&attachment.status.conditions, "Ready").filter(|ready| ready.holds());
        stored.cloned().unwrap_or_else(in_progress)
    } else {
        in_progress()
    }
}

/// Whether the VM's claims have changed, and the attachment will never follow.
fn is_left_behind(world: &World, attachment: &Attachment) -> bool {
    let Some(vm) = world.vm.as_ref().filter(|vm| !vm.metadata.is_terminating()) else {
        return false;
    };
    let listed = (attachment.spec.volumes.iter()).map(AttachmentVolume::claim_name);
    attachment.disowned
        && !attachment.metadata.is_terminating()
        && !vm.claims().sorted().eq(listed.sorted())
}

fn in_progress() -> Condition {
    let message = "volumes are being attached or detached";
    Condition::new("Ready", false, "InProgress", message)
}

/// Whether the VM cannot be seen, and was last known to have the disk that it still wants.
/// Unknown is not absent: the disk goes on being reported as attached.
fn is_unaffected(world: &World, decision: &Decision<'_>) -> bool {
    let was_attached = stored_entry(world, decision.volume)
        .is_some_and(|(_, old)| conditions::holds(&old.conditions, VOLUME_ATTACHED));
    world.is_unseen() && was_attached && decision.demand != Demand::Unwanted
}

/// The device, once the volume counts as attached.
fn attached<'a>(world: &'a World, decision: &Decision<'_>) -> Option<&'a Disk> {
    let volume = decision.volume;
    let state = volume.state();
    match (world.subject.holds(&state.phase), state.phase) {
        (true, Phase::Attaching { .. } | Phase::Retained { .. }) => None,
        (true, _) => Placement::of_record(world.machine(), &state.disk).device,
        _ if world.vm.is_none() && stored_entry(world, volume).is_none() => None,
        _ => Placement::of_fcd(world.machine(), &volume.id).device,
    }
}

/// Whether the VM has the disk through CNS, as its claim says.
pub fn is_marked_on_vm(world: &World, decision: &Decision<'_>) -> bool {
    world.is_marked_on(decision.volume) && attached(world, decision).is_some()
}

fn entry(world: &World, decision: &Decision<'_>) -> Option<VolumeStatus> {
    let stored = stored_entry(world, decision.volume);
    let claim_name = decision.volume.claim_name.as_deref();
    let listed = claim_name.and_then(|name| Some(spec_entry(world, name)?.name.clone()));
    let unwanted = decision.demand == Demand::Unwanted;
    let name = match (listed, stored) {
        (Some(name), _) => name,
        (None, Some((name, _))) if !unwanted => name.trim_end_matches(DETACHING).to_owned(),
        (None, Some((name, _))) if !decision.is_settled() => {
            format!("{}{DETACHING}", name.trim_end_matches(DETACHING))
        }
        // The id cannot clash with a name that the VM gives to another volume.
        (None, None)
            if unwanted && decision.failure().is_some() && is_marked_on_vm(world, decision) =>
        {
            format!("{}{DETACHING}", decision.volume.id)
        }
        (None, _) => return None,
    };
    let old = stored.map(|(_, old)| old.clone()).unwrap_or_default();
    let was_owned = conditions::find(&old.conditions, ATTACH_METHOD)
        .is_some_and(|method| method.reason == RECONFIG);
    let unverified = world.is_unseen() && decision.route.is_none();
    // With no record, the entry may be the last trace of which disk this is.
    let is_kept =
        is_unaffected(world, decision) || was_owned && (decision.unrecorded || unverified);
    let fresh = (!is_kept).then(|| claim_status(world, decision, &old));
    Some(VolumeStatus {
        name,
        persistent_volume_claim: fresh.unwrap_or(old),
    })
}

fn claim_status(world: &World, decision: &Decision<'_>, old: &ClaimStatus) -> ClaimStatus {
    let volume = decision.volume;
    let device = attached(world, decision);
    let record = volume.record.as_ref().filter(|_| world.holds(volume));
    let old_condition = |kind| conditions::find(&old.conditions, kind).cloned();

    let method = |reason, message: &str| Condition::new(ATTACH_METHOD, true, reason, message);
    let method = match &decision.route {
        Some(Route::ThroughCns(why)) => Some(method(
            CNS_ATTACH,
            &format!("it stays in CNS because {why}"),
        )),
        _ if record.is_some() => Some(method(RECONFIG, "the VM owns it as a plain disk")),
        Some(Route::Transfer) => None,
        None => {
            let announced =
                old_condition(ATTACH_METHOD).filter(|method| method.reason == CNS_ATTACH);
            let ours = decision.demand != Demand::Unwanted && world.vm.is_some();
            let adopted = (ours && device.is_some())
                .then(|| method(CNS_ATTACH, "it was already attached through CNS"));
            let stands = device.is_some() || !decision.is_settled();
            announced.filter(|_| stands).or(adopted)
        }
    };
    let done = |kind, message: &str| Condition::new(kind, true, "True", message);
    let is_attached = match device {
        _ if world.is_unseen() => old_condition(VOLUME_ATTACHED).filter(Condition::holds),
        Some(_) if method.is_some() => Some(done(VOLUME_ATTACHED, "the VM has the disk")),
        Some(_) => old_condition(VOLUME_ATTACHED),
        None => None,
    };
    let outcome = match (&decision.demand, &decision.cause) {
        (Demand::Unwanted, None) if decision.is_settled() && device.is_none() => {
            Some(done(VOLUME_DETACHED, ""))
        }
        (Demand::Unwanted, Some(cause)) => Some(waiting(VOLUME_DETACHED, cause)),
        (_, Some(cause)) if is_attached.is_none() => Some(waiting(VOLUME_ATTACHED, cause)),
        _ => None,
    };
    let disk_uuid = match (record, device) {
        (Some(record), _) => Some(record.status.disk_uuid.clone()),
        (None, Some(device)) => device.uuid.as_ref().map(format_uuid),
        (None, None) => is_attached.as_ref().map(|_| old.disk_uuid.clone()),
    };
    let disk_path = record.map(|record| record.status.disk_path.clone());
    ClaimStatus {
        claim_name: volume.claim_name.clone().unwrap_or(old.claim_name.clone()),
        cns_volume_id: volume.id.to_string(),
        disk_uuid: disk_uuid.unwrap_or_default(),
        disk_path: disk_path.unwrap_or_default(),
        conditions: chain!(method, is_attached, outcome).collect(),
    }
}

fn waiting(kind: &str, cause: &Cause) -> Condition {
    let reason = match cause {
        Cause::DetachBlocked { .. } => cause.reason(),
        _ if cause.is_routine() => "InProgress",
        _ if kind == VOLUME_ATTACHED => "AttachFailed",
        _ => "DetachFailed",
    };
    Condition::new(kind, false, reason, format!("{}: {cause}", cause.reason()))
}

/// VM Operator lists only bound claims, so the name may have to come from the VM itself.
fn unusable_entry(world: &World, claim_name: &str, cause: &Cause) -> Option<VolumeStatus> {
    let mut on_vm = world.vm.iter().flat_map(|vm| &vm.spec.volumes);
    let name = match spec_entry(world, claim_name) {
        Some(entry) => &entry.name,
        None => &on_vm.find(|it| it.claim_name() == Some(claim_name))?.name,
    };
    let claim = ClaimStatus {
        claim_name: claim_name.to_owned(),
        conditions: vec![waiting(VOLUME_ATTACHED, cause)],
        ..ClaimStatus::default()
    };
    Some(VolumeStatus {
        name: name.clone(),
        persistent_volume_claim: claim,
    })
}
