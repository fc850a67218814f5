//! The attachment's status, in the form that a released VM Operator reads.

use itertools::Itertools;
use volwarden_shared::{
    api::OwnershipState as State,
    conditions::{self, Condition},
    markers::attachment::{ATTACH_METHOD, CNS_ATTACH, VOLUME_ATTACHED, VOLUME_DETACHED},
    views::{Attachment, AttachmentStatus, AttachmentVolume, ClaimStatus, VolumeStatus},
};
use volwarden_vsphere::Disk;

use super::{
    demand::{Demand, spec_entry, stored_entry},
    sighting::Sighting,
    unlisted,
    verdict::{Route, Verdict},
};
use crate::ownership::{
    cause::Cause,
    world::{World, spell},
};

const DETACHING: &str = ":detaching";
/// The reason of `AttachMethod` for a disk that the VM owns.
const RECONFIG: &str = "Reconfig";

/// The status to store, unless it is already there.
pub(super) fn status(world: &World, verdicts: &[Verdict<'_>]) -> Option<AttachmentStatus> {
    let attachment = world.attachment.as_ref()?;
    let stored = &attachment.status;
    let entries = verdicts.iter().filter_map(|verdict| entry(world, verdict));
    let unusable = world
        .unusable_claims
        .iter()
        .filter_map(|(claim, cause)| unusable_entry(world, claim, cause));
    let mut volumes: Vec<VolumeStatus> = entries
        .chain(unusable)
        .unique_by(|entry| entry.name.clone())
        .collect();
    volumes.sort_by(|a, b| a.name.cmp(&b.name));

    let mut pruned = volumes.clone();
    for (entry, pruned) in volumes.iter_mut().zip(&mut pruned) {
        let old = stored
            .volumes
            .iter()
            .find(|old| old.name == entry.name)
            .map(|old| &old.persistent_volume_claim);
        let claim = &mut entry.persistent_volume_claim;
        claim.conditions = conditions::stamp(
            claim.conditions.clone(),
            old.map_or(&[], |old| &old.conditions),
            world.now,
        );
        pruned.persistent_volume_claim.clone_from(claim);
        // The released CRD drops the path, so its absence is no reason to write again.
        if old.is_some_and(|old| old.disk_path.is_empty()) {
            pruned.persistent_volume_claim.disk_path.clear();
        }
    }
    let mut own = vec![summary(world, attachment, verdicts)];
    own.extend(unlisted::condition(world, attachment));
    let conditions = conditions::stamp(own, &stored.conditions, world.now);
    (conditions != stored.conditions || pruned != stored.volumes).then_some(AttachmentStatus {
        conditions,
        volumes,
    })
}

fn summary(world: &World, attachment: &Attachment, verdicts: &[Verdict<'_>]) -> Condition {
    let doomed = (world.vm.as_ref()).is_some_and(|vm| vm.metadata.is_terminating());
    let concerned = verdicts.iter().filter(|verdict| {
        (entry(world, verdict).is_some() || doomed && verdict.unrecorded)
            && !is_unaffected(world, verdict)
    });
    let superseded = (world.superseded && !attachment.metadata.is_terminating())
        .then(|| Cause::VmNotInNamespace(world.instance_uuid.clone()).to_string());
    let (waiting, others): (Vec<_>, Vec<_>) =
        concerned.partition(|verdict| failure(verdict).is_some());
    let failures = (waiting
        .iter()
        .filter_map(|verdict| Some((&verdict.volume.claim_name, failure(verdict)?))))
    .chain(
        world
            .unusable_claims
            .iter()
            .map(|(claim, cause)| (claim, cause)),
    )
    .map(|(claim, cause)| format!("{claim}: {cause}"))
    .chain(superseded);
    let disowned = is_left_behind(world, attachment).then(|| Cause::AttachmentDisowned.to_string());
    let failures = disowned.into_iter().chain(failures).collect_vec();
    let arrived = |verdict: &&Verdict<'_>| {
        matches!(verdict.demand, Demand::Wanted(_)) == attached(world, verdict).is_some()
    };
    if let Some(first) = failures.first() {
        let more = if failures.len() > 1 {
            format!(" (and {} more)", failures.len() - 1)
        } else {
            String::new()
        };
        Condition::new("Ready", false, "Failed", format!("{first}{more}"))
    } else if others
        .iter()
        .all(|verdict| verdict.is_settled() && arrived(verdict))
    {
        Condition::new("Ready", true, "True", "")
    } else if others
        .iter()
        .all(|verdict| verdict.demand != Demand::Unwanted && attached(world, verdict).is_some())
    {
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
    Condition::new(
        "Ready",
        false,
        "InProgress",
        "volumes are being attached or detached",
    )
}

fn failure<'a>(verdict: &'a Verdict<'_>) -> Option<&'a Cause> {
    verdict.cause.as_ref().filter(|cause| !cause.is_routine())
}

/// Whether the VM cannot be seen, and was last known to have the disk that it still wants.
/// Unknown is not absent: the disk goes on being reported as attached.
fn is_unaffected(world: &World, verdict: &Verdict<'_>) -> bool {
    let was_attached = stored_entry(world, verdict.volume)
        .is_some_and(|(_, old)| conditions::holds(&old.conditions, VOLUME_ATTACHED));
    is_unseen(world) && was_attached && verdict.demand != Demand::Unwanted
}

pub(super) fn is_unseen(world: &World) -> bool {
    world.site.is_err() || world.machine().is_some_and(|machine| !machine.connected)
}

/// The device, once the volume counts as attached.
fn attached<'a>(world: &'a World, verdict: &Verdict<'_>) -> Option<&'a Disk> {
    match verdict
        .volume
        .record
        .as_ref()
        .filter(|record| world.holds(record))
    {
        Some(record)
            if record.status.ownership_state == State::TransferringToVm || record.is_retained() =>
        {
            None
        }
        Some(record) => Sighting::of_record(world.machine(), &record.status).device,
        None if world.vm.is_none() && stored_entry(world, verdict.volume).is_none() => None,
        None => Sighting::of_fcd(world.machine(), &verdict.volume.id).device,
    }
}

/// Whether the VM has the disk through CNS, as its claim says.
fn is_marked_on_vm(world: &World, verdict: &Verdict<'_>) -> bool {
    verdict.volume.is_used_by(&world.instance_uuid) && attached(world, verdict).is_some()
}

fn entry(world: &World, verdict: &Verdict<'_>) -> Option<VolumeStatus> {
    let stored = stored_entry(world, verdict.volume);
    let listed = spec_entry(world, &verdict.volume.claim_name).map(|entry| entry.name.clone());
    let unwanted = verdict.demand == Demand::Unwanted;
    let name = match (listed, stored) {
        (Some(name), _) => name,
        (None, Some((name, _))) if !unwanted => name.trim_end_matches(DETACHING).to_owned(),
        (None, Some((name, _))) if !verdict.is_settled() => {
            format!("{}{DETACHING}", name.trim_end_matches(DETACHING))
        }
        // The id cannot clash with a name that the VM gives to another volume.
        (None, None)
            if unwanted && failure(verdict).is_some() && is_marked_on_vm(world, verdict) =>
        {
            format!("{}{DETACHING}", verdict.volume.id)
        }
        (None, _) => return None,
    };
    let old = stored.map(|(_, old)| old.clone()).unwrap_or_default();
    let was_owned = conditions::find(&old.conditions, ATTACH_METHOD)
        .is_some_and(|method| method.reason == RECONFIG);
    let unverified = is_unseen(world) && verdict.route.is_none();
    // With no record, the entry may be the last trace of which disk this is.
    let claim = if is_unaffected(world, verdict) || was_owned && (verdict.unrecorded || unverified)
    {
        old
    } else {
        claim_status(world, verdict, &old)
    };
    Some(VolumeStatus {
        name,
        persistent_volume_claim: claim,
    })
}

fn claim_status(world: &World, verdict: &Verdict<'_>, old: &ClaimStatus) -> ClaimStatus {
    let volume = verdict.volume;
    let device = attached(world, verdict);
    let record = volume.record.as_ref().filter(|record| world.holds(record));
    let old_condition = |kind| conditions::find(&old.conditions, kind).cloned();

    let method = match &verdict.route {
        Some(Route::ThroughCns(why)) => Some(Condition::new(
            ATTACH_METHOD,
            true,
            CNS_ATTACH,
            format!("it stays in CNS because {why}"),
        )),
        _ if record.is_some() => Some(Condition::new(
            ATTACH_METHOD,
            true,
            RECONFIG,
            "the VM owns it as a plain disk",
        )),
        Some(Route::Transfer) => None,
        None => {
            let announced =
                old_condition(ATTACH_METHOD).filter(|method| method.reason == CNS_ATTACH);
            let adopted = || {
                Condition::new(
                    ATTACH_METHOD,
                    true,
                    CNS_ATTACH,
                    "it was already attached through CNS",
                )
            };
            let ours = verdict.demand != Demand::Unwanted && world.vm.is_some();
            announced
                .filter(|_| device.is_some() || !verdict.is_settled())
                .or_else(|| device.filter(|_| ours).map(|_| adopted()))
        }
    };
    let is_attached = match device {
        _ if is_unseen(world) => old_condition(VOLUME_ATTACHED).filter(Condition::holds),
        Some(_) if method.is_some() => Some(Condition::new(
            VOLUME_ATTACHED,
            true,
            "True",
            "the VM has the disk",
        )),
        Some(_) => old_condition(VOLUME_ATTACHED),
        None => None,
    };
    let outcome = match (&verdict.demand, &verdict.cause) {
        (Demand::Unwanted, None) if verdict.is_settled() && device.is_none() => {
            Some(Condition::new(VOLUME_DETACHED, true, "True", ""))
        }
        (Demand::Unwanted, Some(cause)) => Some(waiting(VOLUME_DETACHED, cause)),
        (_, Some(cause)) if is_attached.is_none() => Some(waiting(VOLUME_ATTACHED, cause)),
        _ => None,
    };
    let (disk_uuid, disk_path) = match (record, device) {
        (Some(record), _) => (
            record.status.disk_uuid.clone(),
            record.status.disk_path.clone(),
        ),
        (None, Some(device)) => (
            device.uuid.as_ref().map(spell).unwrap_or_default(),
            String::new(),
        ),
        (None, None) => (
            is_attached
                .as_ref()
                .map(|_| old.disk_uuid.clone())
                .unwrap_or_default(),
            String::new(),
        ),
    };
    ClaimStatus {
        claim_name: if volume.claim_name.is_empty() {
            old.claim_name.clone()
        } else {
            volume.claim_name.clone()
        },
        cns_volume_id: volume.id.to_string(),
        disk_uuid,
        disk_path,
        conditions: [method, is_attached, outcome]
            .into_iter()
            .flatten()
            .collect(),
    }
}

fn waiting(kind: &str, cause: &Cause) -> Condition {
    let reason = match cause {
        Cause::DetachBlocked(_) => cause.reason(),
        _ if cause.is_routine() => "InProgress",
        _ if kind == VOLUME_ATTACHED => "AttachFailed",
        _ => "DetachFailed",
    };
    Condition::new(kind, false, reason, format!("{}: {cause}", cause.reason()))
}

/// VM Operator lists only bound claims, so the name may have to come from the VM itself.
fn unusable_entry(world: &World, claim_name: &str, cause: &Cause) -> Option<VolumeStatus> {
    let on_vm = || {
        world
            .vm
            .as_ref()?
            .spec
            .volumes
            .iter()
            .find(|volume| volume.claim_name() == Some(claim_name))
    };
    let name = spec_entry(world, claim_name)
        .map(|entry| &entry.name)
        .or_else(|| Some(&on_vm()?.name))?;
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
