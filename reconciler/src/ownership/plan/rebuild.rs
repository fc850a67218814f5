//! A volume whose record is missing, blank or outdated. None of that is evidence of anything (S12).
//!
//! The record is rebuilt from the PersistentVolume's note of the holder, or from the VM's own
//! devices. Failing both, everything stays held until a person answers.

use volwarden_shared::{
    api::{CnsCall, CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState as State, PendingCall},
    markers::volume_info::DISK_UUID,
    views::{DiskHolder, PersistentVolume, Vm},
};
use volwarden_vsphere::{DatastorePath, DiskUuid, FcdDetails};

use super::{
    demand::{Demand, stored_entry},
    held::distinct,
    in_cns::{departure, unrecorded_unregister},
    sighting::Sighting,
    verdict::{Decision, Next, Verdict, await_outcome, need},
};
use crate::ownership::{
    cause::Cause,
    step::{Action, Step},
    world::{Look, Volume, World, spell},
};

/// Whether there are signs that the disk is out of CNS, and no record that says how.
pub(super) fn is_needed(world: &World, volume: &Volume) -> bool {
    let shown_out = || is_shown_out(world, volume);
    match &volume.record {
        Some(record) if record.is_blank() => true,
        _ if volume.recorded_out().is_some() => false,
        Some(record) if record.is_abandoned() => false,
        Some(_) => volume.in_cns.is_none() && volume.is_protected() || shown_out(),
        None => volume.is_protected() || shown_out(),
    }
}

/// Whether this VM may have the disk, though no record gives it to this VM.
pub(super) fn may_be_on_vm(world: &World, volume: &Volume) -> bool {
    let held = (volume.record.as_ref()).is_some_and(|record| world.holds(record));
    let ours = (volume.holder()).map(|holder| holder.is(&world.key, &world.instance_uuid));
    !held && (is_shown_out(world, volume) || is_needed(world, volume) && ours.unwrap_or(true))
}

/// CNS can go on listing a volume whose disk it no longer has, so the VM's own device outranks it.
fn is_shown_out(world: &World, volume: &Volume) -> bool {
    plain_disk_on_vm(world, volume)
        .is_some_and(|(_, sighting)| sighting.device.is_some() || volume.in_cns.is_none())
}

pub(super) fn decide(world: &World, verdict: &Verdict<'_>) -> Decision {
    let volume = verdict.volume;
    if let Some(record) = &volume.record
        && (!record.is_blank() || is_stray_copy(world, volume))
    {
        return Ok(Next::Do(Step::Discard(record.metadata.clone())));
    }
    let listed = volume.in_cns.is_some() && !is_shown_out(world, volume);
    if listed && let Some(details) = need(&volume.fcd, Look::Fcd)? {
        await_outcome(world, volume, Action::Unregister, None)?;
        match volume
            .holder()
            .filter(|holder| lacks_its_policy(volume, holder))
        {
            None => return Ok(Next::Do(Step::Unmark)),
            Some(holder) if holder.is(&world.key, &world.instance_uuid) => {
                let status = unfinished_return(world, volume, details, holder);
                return Ok(Next::Do(Step::Resolve(status)));
            }
            Some(_) => {}
        }
    }
    if let Some((uuid, sighting)) = plain_disk_on_vm(world, volume)
        && let Some(file) = sighting.files().next()
    {
        let noted = volume
            .holder()
            .and_then(|holder| holder.disk_path.parse().ok());
        let file = noted
            .filter(|_| sighting.device.is_none())
            .unwrap_or(file.clone());
        return rebuild(world, volume, &uuid, &file, &sighting);
    }
    match volume.holder() {
        Some(holder) if !holder.is(&world.key, &world.instance_uuid) => {
            // Nothing wakes work with no VM when the holder has rebuilt the record, or returned the disk.
            if verdict.demand == Demand::Unwanted && !world.key.name.is_empty() {
                return Ok(Next::Rest);
            }
            Err(held_elsewhere(world, &holder).into())
        }
        Some(holder) => match (holder.disk_uuid.parse(), holder.disk_path.parse()) {
            (Ok(uuid), Ok(file)) => rebuild(world, volume, &uuid, &file, &Sighting::default()),
            _ => Err(Cause::RecordMissing.into()),
        },
        None => Ok(Next::Do(
            unrecorded_unregister(world, volume).ok_or(Cause::RecordMissing)?,
        )),
    }
}

fn lacks_its_policy(volume: &Volume, holder: &DiskHolder) -> bool {
    let present = (volume.in_cns.as_ref()).and_then(|volume| volume.policy_id.as_ref());
    !holder.storage_policy_id.is_empty() && present != Some(&holder.storage_policy_id)
}

/// The record of a disk that has been registered, and has yet to get its storage policy back.
fn unfinished_return(
    world: &World,
    volume: &Volume,
    details: &FcdDetails,
    holder: DiskHolder,
) -> CsiVolumeInfoStatus {
    CsiVolumeInfoStatus {
        ownership_state: State::TransferringToCsi,
        vm_name: holder.vm_name,
        vm_instance_uuid: holder.vm_instance_uuid,
        disk_uuid: spell(&details.uuid),
        storage_policy_id: holder.storage_policy_id,
        pending_call: Some(PendingCall {
            call: CnsCall::Register,
            at: world.now,
        }),
        ..departure(world, volume, &details.fcd.path)
    }
}

/// Whether a blank record is about nothing in its namespace, and so protects nothing.
fn is_stray_copy(world: &World, volume: &Volume) -> bool {
    let namespace = &world.key.namespace;
    let elsewhere = |persistent_volume: &PersistentVolume| {
        (persistent_volume.claim_key()).is_some_and(|claim| claim.namespace != *namespace)
    };
    volume.persistent_volume.as_ref().is_none_or(elsewhere)
        && (volume.holder()).is_none_or(|holder| holder.namespace != *namespace)
        && plain_disk_on_vm(world, volume).is_none()
}

fn held_elsewhere(world: &World, holder: &DiskHolder) -> Cause {
    if holder.vm_name.is_empty() {
        Cause::Returning
    } else if holder.namespace == world.key.namespace {
        Cause::HeldByAnotherVm(holder.vm_name.clone())
    } else {
        Cause::InUse("a VM in another namespace".to_owned())
    }
}

/// Looks on the VM and in its snapshots, by each trace that is left of which disk this is.
fn plain_disk_on_vm<'a>(world: &'a World, volume: &Volume) -> Option<(DiskUuid, Sighting<'a>)> {
    // S7: an attachment alone is not authority over a VM.
    world.vm.as_ref().and_then(Vm::instance_uuid)?;
    let blank = volume.record.as_ref().filter(|record| record.is_blank());
    let chosen = (blank.and(volume.answer()))
        .and_then(|answer| answer.parse().ok())
        .and_then(|file| Sighting::of_file(world.machine(), &file).uuid());
    let noted = volume.holder().map(|holder| holder.disk_uuid);
    let labelled = blank.and_then(|record: &CsiVolumeInfo| record.metadata.label(DISK_UUID));
    let reported = stored_entry(world, volume).map(|(_, entry)| entry.disk_uuid.as_str());
    let traces = [noted.as_deref(), labelled, reported].into_iter().flatten();
    (traces.filter_map(|uuid| uuid.parse().ok()).chain(chosen)).find_map(|uuid| {
        let sighting = Sighting::of_plain_disk(world.machine(), &uuid);
        (!sighting.is_empty()).then_some((uuid, sighting))
    })
}

fn rebuild(
    world: &World,
    volume: &Volume,
    uuid: &DiskUuid,
    file: &DatastorePath,
    sighting: &Sighting<'_>,
) -> Decision {
    if sighting.is_empty() {
        await_outcome(world, volume, Action::Register, None)?;
    }
    let ownership_state = match sighting.device {
        Some(_) => State::VmManaged,
        None if world.key.name.is_empty() => State::TransferringToCsi,
        // An add may be on its way, and only this state makes a return call that off first.
        None => State::TransferringToVm,
    };
    let seen = sighting.files().any(|seen| seen == file);
    Ok(Next::Do(Step::Resolve(CsiVolumeInfoStatus {
        ownership_state,
        vm_name: world.key.name.clone(),
        vm_instance_uuid: world.instance_uuid.clone(),
        disk_uuid: spell(uuid),
        disk_chain: distinct(sighting.files()),
        doubtful_files: distinct((!seen).then_some(file).into_iter()),
        ..departure(world, volume, file)
    })))
}
