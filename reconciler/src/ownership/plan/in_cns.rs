//! A volume that this VM does not hold: choose its way to the VM, or detach it through CNS.

use volwarden_shared::{
    api::{CnsCall, CsiVolumeInfoStatus, OwnershipState, PendingCall},
    conditions,
    markers::{
        attachment::{ATTACH_METHOD, CNS_ATTACH, VOLUME_ATTACHED},
        claim as marker,
    },
    views::{Claim, ClaimEntry, PersistentVolume, Vm},
};
use volwarden_vsphere::{self as vsphere, DatastorePath, Fcd, FcdDetails};

use super::{
    demand::{Demand, stored_entry},
    marks::{is_mismarked, keeps_the_hold, missing_hold, used_by_markers},
    sighting::Sighting,
    verdict::{Decision, Halt, Next, Route, Verdict, await_outcome, need},
};
use crate::disk_users::ensure_free;
use crate::ownership::{
    cause::Cause,
    step::{Action, Step},
    world::{Look, Volume, WayBack, World, disk_uuid, spell},
};

/// CNS demands a type for a volume that it did not provision, as after a return. This is the stock controller's default.
const DEFAULT_BACKING_TYPE: &str = "FlatVer2BackingInfo";

pub(super) fn decide(world: &World, verdict: &mut Verdict<'_>) -> Decision {
    let volume = verdict.volume;
    if let Some(record) = volume.recorded_out() {
        let cause = match record.holder() {
            Some(vm) if record.metadata.namespace == world.key.namespace => {
                Cause::HeldByAnotherVm(vm.name.to_owned())
            }
            Some(_) => Cause::InUse("a VM in another namespace".to_owned()),
            None => Cause::Returning,
        };
        return if verdict.demand == Demand::Unwanted && !verdict.unrecorded {
            Ok(Next::Rest)
        } else {
            Err(cause.into())
        };
    }
    if let Some(step) = unrecorded_unregister(world, volume).or_else(|| untidiness(world, volume)) {
        return Ok(Next::Do(step));
    }
    let sighting = Sighting::of_fcd(world.machine(), &volume.id);
    match (verdict.demand.clone(), sighting.device.is_some()) {
        (Demand::Wanted(_), true) => Ok(mark_used(world, volume, true)),
        (Demand::Wanted(entry), false) => attach(world, verdict, entry),
        // S3: with no object to say what a living VM wants, an attach may be on its way to it.
        (Demand::Unwanted, on_vm)
            if world.key.name.is_empty()
                && world.machine().is_some()
                && (on_vm || !world.foreign) =>
        {
            Ok(Next::Rest)
        }
        (Demand::Unwanted, true) => detach(world, verdict, &sighting),
        (Demand::Unwanted, false) => {
            await_announced_attach(world, volume)?;
            let doomed = (world.vm.as_ref()).is_some_and(|vm| vm.metadata.is_terminating());
            if doomed && keeps_the_hold(world, volume) {
                return Err(Cause::UnaccountedFor.into());
            }
            Ok(mark_used(world, volume, false))
        }
        (Demand::Undecided(_), true) => Ok(Next::Rest),
        // An attachment that outlives its VM must not keep the claim from other VMs, or from deletion.
        (Demand::Undecided(Cause::VmNotInNamespace(_)), false)
            if world.machine().is_none() && volume.is_used_by(&world.instance_uuid) =>
        {
            Ok(mark_used(world, volume, false))
        }
        (Demand::Undecided(cause), false) => Err(cause.into()),
    }
}

/// Takes up a disk that left CNS by a call that no record tells of.
pub(super) fn unrecorded_unregister(world: &World, volume: &Volume) -> Option<Step> {
    let row = volume
        .pending_row
        .as_ref()
        .filter(|_| volume.in_cns.is_none());
    let path = row?.path.clone()?;
    let mut status = departure(world, volume, &path);
    status.ownership_state = OwnershipState::TransferringToCsi;
    Some(Step::RecordStray(status, path))
}

/// The markers that a crash has left behind, after the record was released.
fn untidiness(world: &World, volume: &Volume) -> Option<Step> {
    let record = volume.record.as_ref()?;
    is_mismarked(world, volume, record, &record.status).then(|| Step::Record(record.status.clone()))
}

fn attach(world: &World, verdict: &mut Verdict<'_>, entry: &ClaimEntry) -> Decision {
    let volume = verdict.volume;
    let (Some(vm), Some(claim), Some(persistent_volume)) =
        (&world.vm, &volume.claim, &volume.persistent_volume)
    else {
        return Err(Cause::ClaimNotFound(volume.claim_name.clone()).into());
    };
    let machine = world
        .machine()
        .ok_or_else(|| Cause::VmNotInVCenter(world.instance_uuid.clone()))?;
    if claim.metadata.is_terminating() {
        // The marker of an attach that failed would hold up the deletion.
        if let step @ Next::Do(_) = mark_used(world, volume, false) {
            await_announced_attach(world, volume)?;
            return Ok(step);
        }
        return Err(Cause::ClaimTerminating(volume.claim_name.clone()).into());
    }
    if persistent_volume.is_file() {
        return Err(Cause::FileVolume.into());
    }
    if volume.in_cns.is_none() {
        return Err(Cause::NotInCns.into());
    }
    stand_aside_for_rival(world)?;
    await_announced_attach(world, volume)?;
    let route = match obstacle(
        world,
        (vm, machine),
        volume,
        entry,
        (claim, persistent_volume),
    ) {
        Some(why) => Route::ThroughCns(why.to_owned()),
        None => match need(&world.way_back, Look::WayBack)? {
            // The costly look waits for the hold, which a transfer needs in any case.
            WayBack::Proven if !vm.is_held() => Route::Transfer,
            WayBack::Proven => match disk_obstacle(machine, &fcd_details(volume)?.fcd) {
                Some(why) => Route::ThroughCns(why.to_owned()),
                None => Route::Transfer,
            },
            WayBack::Probing => return Err(Cause::Probing.into()),
            WayBack::Missing(why) => Route::ThroughCns(why.clone()),
        },
    };
    if route == Route::Transfer {
        verdict.route = Some(route);
        // A marker from an earlier attach through CNS would stay for as long as the disk is out.
        if let step @ Next::Do(_) = mark_used(world, volume, false) {
            return Ok(step);
        }
        return transfer(world, vm, machine, volume);
    }
    // S3: the marker goes first, so that no other VM takes the disk while this attach is on its way.
    if let step @ Next::Do(_) = mark_used(world, volume, true) {
        return Ok(step);
    }
    verdict.route = Some(route);
    let backing_type = claim.metadata.annotation(marker::DISK_BACKING);
    Ok(Next::Do(Step::AttachThroughCns(vsphere::Attachment {
        controller_key: entry.controller_key,
        unit_number: entry.unit_number,
        mode: Some(entry.disk_mode.clone()).filter(|mode| !mode.is_empty()),
        sharing: Some(entry.sharing_mode.clone()).filter(|mode| !mode.is_empty()),
        backing_type: Some(backing_type.unwrap_or(DEFAULT_BACKING_TYPE).to_owned()),
        encrypted: claim.is_encrypted().then_some(true),
    })))
}

/// Why the volume must stay in CNS, whatever vCenter can do.
fn obstacle(
    world: &World,
    (vm, machine): (&Vm, &vsphere::Vm),
    volume: &Volume,
    entry: &ClaimEntry,
    (claim, persistent_volume): (&Claim, &PersistentVolume),
) -> Option<&'static str> {
    let obstacles = [
        (!vm.owns_volumes(), "the VM does not own its volumes"),
        (vm.has_given_up_disks(), "the VM's deletion is not held"),
        (
            machine.encrypted,
            "the VM is encrypted, and would encrypt a plain disk with its own key",
        ),
        (
            entry.disk_mode != "persistent",
            "VM snapshots leave out a disk whose mode is not persistent",
        ),
        (
            entry.sharing_mode != "sharingNone",
            "a multi-writer disk cannot belong to one VM",
        ),
        (
            persistent_volume.is_shared(),
            "its access modes allow several machines",
        ),
        (claim.is_encrypted(), "it is encrypted"),
        (
            volume.handles > 1,
            "several PersistentVolumes have its handle",
        ),
        (
            !volume.can_be_recorded(),
            "its handle cannot be part of an object's name",
        ),
        (
            world.all_disks_are_claims,
            "VM Operator would take a plain disk for its own on this cluster",
        ),
    ];
    obstacles
        .into_iter()
        .find_map(|(applies, why)| applies.then_some(why))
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
    let details = need(&volume.fcd, Look::Fcd)?.as_ref();
    Ok(details.ok_or(Cause::NotInCns)?)
}

fn transfer(world: &World, vm: &Vm, machine: &vsphere::Vm, volume: &Volume) -> Decision {
    // S6: without the hold, deleting the VM would destroy the disk. `marks` asks for it.
    if !vm.is_held() {
        return Err(missing_hold(world).into());
    }
    let details = fcd_details(volume)?;
    check_transferable(world, volume, details)?;
    if let Some(outdated) = outdated_record(volume, details) {
        return Ok(Next::Do(outdated));
    }
    let mut status = leaving_cns(world, volume, details);
    status.ownership_state = OwnershipState::TransferringToVm;
    status.vm_name.clone_from(&world.key.name);
    status.vm_instance_uuid.clone_from(&world.instance_uuid);
    status.vm_change_version.clone_from(&machine.change_version);
    Ok(Next::Do(Step::Unregister(status)))
}

fn check_transferable(world: &World, volume: &Volume, details: &FcdDetails) -> Result<(), Halt> {
    let fcd = &details.fcd;
    if let Some(node) = &volume.node {
        return Err(Cause::InUse(format!("node {node}")).into());
    }
    // A VM snapshot that has the disk leaves no trace on the FCD, so the VMs themselves are asked.
    let others = need(&volume.other_vms, Look::OtherVms)?;
    ensure_free(others, Some(&details.uuid), [&fcd.path]).map_err(Cause::from)?;
    let own = Sighting::of_file(world.machine(), &fcd.path);
    if own.is_in_snapshots() {
        return Err(Cause::InUse(format!("VM snapshot {}", own.snapshot_names())).into());
    }
    let marked = volume.claim.iter().flat_map(Claim::used_by);
    if let Some(user) = marked
        .chain(fcd.consumers.iter().map(String::as_str))
        .next()
    {
        return Err(Cause::InUse(format!("VM {user}")).into());
    }
    if !details.snapshots.is_empty() {
        let handles = (details.snapshots.iter())
            .map(|snapshot| format!("{}+{}", snapshot.volume, snapshot.id))
            .collect();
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
    let own = volume.record.as_ref().filter(|record| {
        let other_volume = volume
            .persistent_volume
            .as_ref()
            .is_some_and(|pv| pv.metadata.name != record.spec.pv_name);
        let other_disk = disk_uuid(&record.status).is_some_and(|uuid| uuid != details.uuid);
        other_volume || other_disk || record.status.resolved_disk_uuid.is_some()
    });
    own.or(volume.twin.as_ref())
        .map(|record| Step::Discard(record.metadata.clone()))
}

/// The status to store before an unregister: all that is needed to find the disk again (S2).
pub fn leaving_cns(world: &World, volume: &Volume, details: &FcdDetails) -> CsiVolumeInfoStatus {
    CsiVolumeInfoStatus {
        ownership_state: OwnershipState::TransferringToCsi,
        disk_uuid: spell(&details.uuid),
        pending_call: Some(PendingCall {
            call: CnsCall::Unregister,
            at: world.now,
        }),
        ..departure(world, volume, &details.fcd.path)
    }
}

pub(super) fn departure(
    world: &World,
    volume: &Volume,
    path: &DatastorePath,
) -> CsiVolumeInfoStatus {
    let earlier = volume.status();
    let in_cns = volume
        .in_cns
        .as_ref()
        .and_then(|volume| volume.policy_id.clone());
    let csi = volume
        .persistent_volume
        .as_ref()
        .and_then(|pv| pv.spec.csi.as_ref());
    let provisioned = csi.and_then(|csi| csi.volume_attributes.storage_policy_id.clone());
    let noted = volume.holder().map(|holder| holder.storage_policy_id);
    CsiVolumeInfoStatus {
        disk_uuid: earlier.disk_uuid,
        disk_path: path.to_string(),
        since: Some(world.now),
        storage_policy_id: (in_cns.or(noted).or(provisioned)).unwrap_or(earlier.storage_policy_id),
        vcenter: world
            .site
            .as_ref()
            .map(|site| site.host.clone())
            .unwrap_or_default(),
        ..CsiVolumeInfoStatus::default()
    }
}

fn detach(world: &World, verdict: &mut Verdict<'_>, sighting: &Sighting<'_>) -> Decision {
    let volume = verdict.volume;
    let marked = volume.is_used_by(&world.instance_uuid);
    let listed = stored_entry(world, volume).is_some_and(|(_, entry)| {
        conditions::holds(&entry.conditions, VOLUME_ATTACHED)
            || conditions::holds(&entry.conditions, ATTACH_METHOD)
    });
    // With no VM object here, a marker may be the work of the VM's true attachment.
    if !(listed || marked && world.vm.is_some()) {
        return Ok(Next::Rest);
    }
    stand_aside_for_rival(world)?;
    if let Some(refusal) = world
        .refusals
        .get(Some(&volume.id), Action::DetachThroughCns)
    {
        if !refusal.failure.definite {
            await_outcome(world, volume, Action::DetachThroughCns, None)?;
        } else if sighting.is_in_snapshots() {
            super::out_of_cns::blocked_by_snapshots(verdict, refusal, sighting)?;
        }
    }
    Ok(Next::Do(Step::DetachThroughCns))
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
    world
        .rival
        .clone()
        .map_or(Ok(()), |rival| Err(Cause::AnotherController(rival)))
}

fn mark_used(world: &World, volume: &Volume, used: bool) -> Next {
    let patch = volume
        .claim
        .as_ref()
        .and_then(|claim| used_by_markers(claim, &world.instance_uuid, used));
    patch.map_or(Next::Rest, |patch| {
        Next::Do(Step::MarkClaim(Box::new(patch)))
    })
}
