//! A volume that this VM does not hold: choose its way to the VM, or detach it through CNS.

use volwarden_shared::conditions;
use volwarden_shared::markers::attachment::{ATTACH_METHOD, CNS_ATTACH, VOLUME_ATTACHED};
use volwarden_shared::markers::claim as marker;
use volwarden_shared::views::{Claim, ClaimEntry, PersistentVolume, Vm};
use volwarden_vsphere::{self as vsphere, DatastorePath, DiskUuid, Fcd, FcdDetails};

use super::decision::{Choice, Decision, Halt, Move, Route, await_outcome, need};
use super::demand::{Demand, stored_entry};
use super::markers::{is_mismarked, keeps_the_hold, missing_hold, used_by_markers};
use super::placement::Placement;
use super::step::Step;
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{ProbeResult, Query, Volume, World};
use crate::volume::{
    Action, Evidence, Origin, Phase, RecordedDisk, State, VmId, format_uuid, given, slots,
};

/// CNS demands a type for a volume that it did not provision, as after a return. This is the stock controller's default.
const DEFAULT_BACKING_TYPE: &str = "FlatVer2BackingInfo";

pub fn decide(world: &World, decision: &mut Decision<'_>) -> Choice {
    let volume = decision.volume;
    if let Some(record) = volume.recorded_out() {
        let cause = held_elsewhere(world, &record.metadata.namespace, Phase::of(record).vm());
        return if decision.demand == Demand::Unwanted && !decision.unrecorded {
            Ok(Move::Rest)
        } else {
            Err(cause.into())
        };
    }
    if let Some(step) = unrecorded_unregister(world, volume)? {
        return Ok(Move::Do(step));
    }
    // A crash may have left markers behind, after the record was released.
    if volume.record.is_some() && is_mismarked(world, volume, &volume.state()) {
        return Ok(Move::Do(Step::Store(volume.state())));
    }
    let placement = Placement::of_fcd(world.machine(), &volume.id);
    match (decision.demand.clone(), placement.device.is_some()) {
        (Demand::Wanted(..), true) => Ok(mark_used(world, volume, true)),
        (Demand::Wanted(id, entry), false) => attach(world, decision, id, entry),
        // S3: with no object to say what a living VM wants, an attach may be on its way to it.
        (Demand::Unwanted, on_vm)
            if world.subject.key().is_none()
                && world.machine().is_some()
                && (on_vm || !world.foreign) =>
        {
            Ok(Move::Rest)
        }
        (Demand::Unwanted, true) => detach(world, decision, &placement),
        (Demand::Unwanted, false) => {
            await_announced_attach(world, volume)?;
            let doomed = world.is_vm_terminating();
            if doomed && keeps_the_hold(world, volume) {
                return Err(Cause::UnaccountedFor.into());
            }
            Ok(mark_used(world, volume, false))
        }
        (Demand::Undecided(_), true) => Ok(Move::Rest),
        // An attachment that outlives its VM must not keep the claim from other VMs, or from deletion.
        (Demand::Undecided(Cause::VmNotInNamespace(_)), false)
            if world.machine().is_none() && world.is_marked_on(volume) =>
        {
            Ok(mark_used(world, volume, false))
        }
        (Demand::Undecided(cause), false) => Err(cause.into()),
    }
}

pub fn held_elsewhere(world: &World, namespace: &str, vm: Option<&VmId>) -> Cause {
    match vm {
        Some(vm) if namespace == world.subject.namespace() => {
            Cause::HeldByAnotherVm(vm.name.clone())
        }
        Some(_) => Cause::InUse("a VM in another namespace".to_owned()),
        None => Cause::Returning,
    }
}

/// Takes up a disk that left CNS by a call that no record tells of.
pub fn unrecorded_unregister(world: &World, volume: &Volume) -> Result<Option<Step>, Halt> {
    let row = (volume.pending_row.as_ref()).filter(|_| volume.in_cns.is_none());
    let Some(path) = row.and_then(|row| row.path.as_ref()) else {
        return Ok(None);
    };
    let uuid = need(&volume.pending_uuid, Query::PendingUuid)?.as_ref();
    let uuid = uuid.ok_or_else(|| Cause::Failed(Action::Record, format!("{path} is gone")))?;
    let phase = Phase::detaching(Origin::default(), None);
    let state = leaving_cns(world, volume, phase, uuid, path);
    Ok(Some(Step::Store(state)))
}

fn attach(world: &World, decision: &mut Decision<'_>, id: VmId, entry: &ClaimEntry) -> Choice {
    let volume = decision.volume;
    let (Some(vm), Some(claim), Some(persistent_volume)) =
        (&world.vm, &volume.claim, &volume.persistent_volume)
    else {
        return Err(Cause::ClaimNotFound(volume.claim_text()).into());
    };
    let machine = (world.machine()).ok_or_else(|| Cause::VmNotInVCenter(world.instance_name()))?;
    if claim.metadata.is_terminating() {
        // The marker of an attach that failed would hold up the deletion.
        if let step @ Move::Do(_) = mark_used(world, volume, false) {
            await_announced_attach(world, volume)?;
            return Ok(step);
        }
        return Err(Cause::ClaimTerminating(volume.claim_text()).into());
    }
    if persistent_volume.is_file() {
        return Err(Cause::FileVolume.into());
    }
    if volume.in_cns.is_none() {
        return Err(Cause::NotInCns.into());
    }
    stand_aside_for_rival(world)?;
    await_announced_attach(world, volume)?;
    let route = match obstacle(world, volume, entry) {
        Some(why) => Route::ThroughCns(why.to_owned()),
        None => match need(&world.probe, Query::Probe)? {
            // The costly read waits for the hold, which a transfer needs in any case.
            ProbeResult::Passed if !vm.is_held() => Route::Transfer,
            ProbeResult::Passed => match disk_obstacle(machine, &fcd_details(volume)?.fcd) {
                Some(why) => Route::ThroughCns(why.to_owned()),
                None => Route::Transfer,
            },
            ProbeResult::Running => return Err(Cause::Probing.into()),
            ProbeResult::Failed(why) => Route::ThroughCns(why.clone()),
        },
    };
    if route == Route::Transfer {
        decision.route = Some(route);
        // A marker from an earlier attach through CNS would stay for as long as the disk is out.
        return mark_used(world, volume, false).or_else(|| transfer(world, id, machine, volume));
    }
    // S3: the marker goes first, so that no other VM takes the disk while this attach is on its way.
    if let step @ Move::Do(_) = mark_used(world, volume, true) {
        return Ok(step);
    }
    decision.route = Some(route);
    let backing_type = claim.metadata.annotation(marker::DISK_BACKING);
    Ok(Move::Do(Step::AttachThroughCns(vsphere::Attachment {
        controller_key: entry.controller_key,
        unit_number: entry.unit_number,
        mode: Some(entry.disk_mode.clone()).filter(|mode| !mode.is_empty()),
        sharing: Some(entry.sharing_mode.clone()).filter(|mode| !mode.is_empty()),
        backing_type: Some(backing_type.unwrap_or(DEFAULT_BACKING_TYPE).to_owned()),
        encrypted: claim.is_encrypted().then_some(true),
    })))
}

/// Why the volume must stay in CNS, whatever vCenter can do.
fn obstacle(world: &World, volume: &Volume, entry: &ClaimEntry) -> Option<&'static str> {
    Some(if !world.vm_is(Vm::owns_volumes) {
        "the VM does not own its volumes"
    } else if world.vm_is(Vm::has_given_up_disks) {
        "the VM's deletion is not held"
    } else if world.machine().is_some_and(|machine| machine.encrypted) {
        "the VM is encrypted, and would encrypt a plain disk with its own key"
    } else if entry.disk_mode != "persistent" {
        "VM snapshots leave out a disk whose mode is not persistent"
    } else if entry.sharing_mode != "sharingNone" {
        "a multi-writer disk cannot belong to one VM"
    } else if (volume.persistent_volume.iter()).any(PersistentVolume::is_shared) {
        "its access modes allow several machines"
    } else if volume.claim.iter().any(Claim::is_encrypted) {
        "it is encrypted"
    } else if volume.handles > 1 {
        "several PersistentVolumes have its handle"
    } else if !volume.can_be_recorded() {
        "its handle cannot be part of an object's name"
    } else if world.all_disks_are_claims {
        "VM Operator would take a plain disk for its own on this cluster"
    } else {
        return None;
    })
}

/// The same, from what only the disk itself shows.
fn disk_obstacle(machine: &vsphere::Vm, fcd: &Fcd) -> Option<&'static str> {
    if fcd.encrypted {
        Some("it is encrypted")
    } else if fcd.changed_block_tracking && machine.changed_block_tracking {
        Some("it and the VM track changed blocks, and a tracked disk cannot leave CNS")
    } else {
        None
    }
}

fn fcd_details(volume: &Volume) -> Result<&FcdDetails, Halt> {
    let details = need(&volume.fcd, Query::Fcd)?.as_ref();
    Ok(details.ok_or(Cause::NotInCns)?)
}

fn transfer(world: &World, vm: VmId, machine: &vsphere::Vm, volume: &Volume) -> Choice {
    // S6: without the hold, deleting the VM would destroy the disk. `hold` asks for it.
    if !world.vm_is(Vm::is_held) {
        return Err(missing_hold(world).into());
    }
    let details = fcd_details(volume)?;
    check_transferable(world, volume, details)?;
    if let Some(outdated) = outdated_record(volume, details) {
        return Ok(Move::Do(outdated));
    }
    let phase = Phase::Attaching {
        vm,
        unregistering: Some(world.now),
        change_version: Some(machine.change_version.clone()),
    };
    let state = leaving_cns(world, volume, phase, &details.uuid, &details.fcd.path);
    Ok(Move::Do(Step::Unregister(state)))
}

fn check_transferable(world: &World, volume: &Volume, details: &FcdDetails) -> Result<(), Halt> {
    let fcd = &details.fcd;
    // S3: a group's snapshot may be on its way, even from a process that has died.
    if volume.is_being_cut {
        return Err(Cause::VolumeBusy.into());
    }
    let own = Placement::of_file(world.machine(), &fcd.path);
    if own.is_in_snapshots() {
        return Err(Cause::InUse(format!("VM snapshot {}", own.snapshot_names())).into());
    }
    let marked = volume.claim.iter().flat_map(Claim::used_by);
    let consumers = marked.chain(fcd.consumers.iter().map(String::as_str));
    let evidence = Evidence {
        node: volume.node.as_deref(),
        // A VM snapshot that has the disk leaves no trace on the FCD, so the VMs themselves are asked.
        vms: need(&volume.other_vms, Query::OtherVms)?,
        uuid: Some(&details.uuid),
        files: vec![&fcd.path],
        consumers: consumers.collect(),
    };
    evidence.ensure_free().map_err(Cause::from)?;
    if !details.snapshots.is_empty() {
        let handles = details.snapshots.iter().map(slots::handle).collect();
        return Err(Cause::HasSnapshots { handles }.into());
    }
    if fcd.linked_clone || fcd.parent.is_some() {
        return Err(Cause::LinkedClone.into());
    }
    if fcd.changed_block_tracking {
        return Err(Cause::ChangedBlockTracking.into());
    }
    Ok(())
}

/// A record's volume and disk are fixed, so one from an earlier binding has to make way.
fn outdated_record(volume: &Volume, details: &FcdDetails) -> Option<Step> {
    let disk = volume.state().disk;
    let other_disk =
        disk.uuid().is_some_and(|uuid| uuid != details.uuid) || disk.resolved_uuid.is_some();
    let own = volume.record.as_ref().filter(|record| {
        other_disk
            || (volume.persistent_volume.iter()).any(|pv| pv.metadata.name != record.spec.pv_name)
    });
    let outdated = own.or(volume.foreign_record.as_ref())?;
    Some(Step::Discard(outdated.metadata.clone()))
}

/// The first state of a disk that is out of CNS: all that is needed to find it again (S2).
pub fn leaving_cns(
    world: &World,
    volume: &Volume,
    phase: Phase,
    uuid: &DiskUuid,
    path: &DatastorePath,
) -> State {
    let in_cns = volume.in_cns.as_ref().and_then(|it| it.policy_id.clone());
    let noted = volume.holder().and_then(|it| given(&it.storage_policy_id));
    let csi = (volume.persistent_volume.as_ref()).and_then(|pv| pv.spec.csi.as_ref());
    let provisioned = csi.and_then(|csi| given(csi.volume_attributes.storage_policy_id.as_ref()?));
    let recorded = volume.state().disk.policy_id;
    let disk = RecordedDisk {
        first_uuid: Some(format_uuid(uuid)),
        path: Some(path.clone()),
        policy_id: in_cns.or(noted).or(provisioned).or(recorded),
        vcenter: world.site.as_ref().ok().map(|site| site.host.clone()),
        ..RecordedDisk::default()
    };
    State { phase, disk }
}

fn detach(world: &World, decision: &mut Decision<'_>, placement: &Placement<'_>) -> Choice {
    let volume = decision.volume;
    let marked = world.is_marked_on(volume);
    let listed = stored_entry(world, volume).is_some_and(|(_, entry)| {
        conditions::holds(&entry.conditions, VOLUME_ATTACHED)
            || conditions::holds(&entry.conditions, ATTACH_METHOD)
    });
    // With no VM object here, a marker may be the work of the VM's true attachment.
    if !(listed || marked && world.vm.is_some()) {
        return Ok(Move::Rest);
    }
    stand_aside_for_rival(world)?;
    if let Some(attempt) = world.attempt(volume, Action::DetachThroughCns) {
        if !attempt.has_failed() {
            await_outcome(world, volume, Action::DetachThroughCns, None)?;
        } else if attempt.lasting > 0 && placement.is_in_snapshots() {
            decision.blame_snapshots(world, attempt, placement)?;
        }
    }
    Ok(Move::Do(Step::DetachThroughCns))
}

/// Waits out an attach through CNS that was announced, though the VM lacks the disk.
///
/// A report of success does not end the wait: that of one attach can land after the next was sent.
fn await_announced_attach(world: &World, volume: &Volume) -> Result<(), Halt> {
    let announced = stored_entry(world, volume)
        .and_then(|(_, entry)| conditions::find(&entry.conditions, ATTACH_METHOD))
        .is_some_and(|method| method.reason == CNS_ATTACH);
    if announced {
        await_outcome(world, volume, Action::AttachThroughCns, None)?;
    }
    Ok(())
}

fn stand_aside_for_rival(world: &World) -> Result<(), Cause> {
    let rival = world.rival.clone();
    rival.map_or(Ok(()), |rival| Err(Cause::AnotherController(rival)))
}

fn mark_used(world: &World, volume: &Volume, used: bool) -> Move {
    let both = volume.claim.as_ref().zip(world.subject.instance_uuid());
    let patch = both.and_then(|(claim, uuid)| used_by_markers(claim, uuid, used));
    patch.map_or(Move::Rest, |it| Move::Do(Step::MarkClaim(Box::new(it))))
}
