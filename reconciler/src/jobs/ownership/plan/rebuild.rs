//! A volume whose record is missing, blank or outdated. None of that is evidence of anything (S12).
//!
//! The record is rebuilt from the PersistentVolume's note of the holder, or from the VM's own
//! devices. Failing both, everything stays held until a person answers.

use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::markers::volume_info::DISK_UUID;
use volwarden_shared::views::{PersistentVolume, Vm};
use volwarden_vsphere::{DatastorePath, DiskUuid};

use super::decision::{Choice, Decision, Move, await_outcome, need};
use super::demand::{Demand, stored_entry};
use super::held::distinct;
use super::in_cns::{held_elsewhere, leaving_cns, unrecorded_unregister};
use super::placement::Placement;
use super::step::Step;
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Query, Volume, World};
use crate::volume::{Action, Origin, Phase, VmId, given};

/// Whether there are signs that the disk is out of CNS, and no record that says how.
pub fn is_needed(world: &World, volume: &Volume) -> bool {
    let is_marked = match volume.phase() {
        Phase::Unrecorded => return true,
        Phase::InCns if volume.recorded_out().is_none() => {
            volume.is_protected() && (volume.record.is_none() || volume.in_cns.is_none())
        }
        _ => return false,
    };
    is_marked || is_shown_out(world, volume)
}

/// Whether this VM may have the disk, though no record gives it to this VM.
pub fn may_be_on_vm(world: &World, volume: &Volume) -> bool {
    let ours = || (volume.holder()).is_none_or(|holder| world.subject.is_noted(&holder));
    !world.holds(volume) && (is_shown_out(world, volume) || is_needed(world, volume) && ours())
}

/// CNS can go on listing a volume whose disk it no longer has, so the VM's own device outranks it.
fn is_shown_out(world: &World, volume: &Volume) -> bool {
    plain_disk_on_vm(world, volume)
        .is_some_and(|(_, placement)| placement.device.is_some() || volume.in_cns.is_none())
}

pub fn decide(world: &World, decision: &Decision<'_>) -> Choice {
    let volume = decision.volume;
    if let Some(record) = &volume.record
        && (!record.is_blank() || is_mere_copy(world, volume))
    {
        return Ok(Move::Do(Step::Discard(record.metadata.clone())));
    }
    let listed = volume.in_cns.is_some() && !is_shown_out(world, volume);
    if listed && let Some(details) = need(&volume.fcd, Query::Fcd)? {
        await_outcome(world, volume, Action::Unregister, None)?;
        let lacking = |policy: &str| volume.lacks_policy(given(policy).as_deref());
        match volume.holder().filter(|it| lacking(&it.storage_policy_id)) {
            None => return Ok(Move::Do(Step::Unmark)),
            // It has been registered, and has yet to get its storage policy back.
            Some(holder) if world.subject.is_noted(&holder) => {
                let (vm, snapshots) = (world.subject.vm(), None);
                let (from, at) = (Origin { vm, snapshots }, world.now);
                let phase = Phase::Registering { from, at };
                let mut state = leaving_cns(world, volume, phase, &details.uuid, &details.fcd.path);
                state.disk.policy_id = Some(holder.storage_policy_id);
                return Ok(Move::Do(Step::Resolve(state)));
            }
            Some(_) => {}
        }
    }
    if let Some((uuid, placement)) = plain_disk_on_vm(world, volume)
        && let Some(file) = placement.files().next()
    {
        let noted = volume.holder().filter(|_| placement.device.is_none());
        let noted = noted.and_then(|holder| holder.disk_path.parse().ok());
        let file = noted.unwrap_or(file.clone());
        return rebuild(world, volume, &uuid, &file, &placement);
    }
    match volume.holder() {
        Some(holder) if !world.subject.is_noted(&holder) => {
            // Nothing wakes work with no VM when the holder has rebuilt the record, or returned the disk.
            if decision.demand == Demand::Unwanted && world.subject.key().is_some() {
                return Ok(Move::Rest);
            }
            Err(held_elsewhere(world, &holder.namespace, VmId::noted(&holder).as_ref()).into())
        }
        Some(holder) => match (holder.disk_uuid.parse(), holder.disk_path.parse()) {
            (Ok(uuid), Ok(file)) => rebuild(world, volume, &uuid, &file, &Placement::default()),
            _ => Err(Cause::RecordMissing.into()),
        },
        None => Ok(Move::Do(
            unrecorded_unregister(world, volume)?.ok_or(Cause::RecordMissing)?,
        )),
    }
}

/// Whether a blank record is about nothing in its namespace, and so protects nothing.
fn is_mere_copy(world: &World, volume: &Volume) -> bool {
    let namespace = world.subject.namespace();
    let elsewhere = |persistent_volume: &PersistentVolume| {
        (persistent_volume.claim_key()).is_some_and(|claim| claim.namespace != namespace)
    };
    volume.persistent_volume.as_ref().is_none_or(elsewhere)
        && (volume.holder()).is_none_or(|holder| holder.namespace != namespace)
        && plain_disk_on_vm(world, volume).is_none()
}

/// Looks on the VM and in its snapshots, by each trace that is left of which disk this is.
fn plain_disk_on_vm<'a>(world: &'a World, volume: &Volume) -> Option<(DiskUuid, Placement<'a>)> {
    // S7: an attachment alone is not authority over a VM.
    world.vm.as_ref().and_then(Vm::instance_uuid)?;
    let blank = volume.record.as_ref().filter(|record| record.is_blank());
    let chosen = (blank.and(volume.answer()))
        .and_then(|answer| answer.parse().ok())
        .and_then(|file| Placement::of_file(world.machine(), &file).uuid());
    let noted = volume.holder().map(|holder| holder.disk_uuid);
    let labelled = blank.and_then(|record: &CsiVolumeInfo| record.metadata.label(DISK_UUID));
    let reported = stored_entry(world, volume).map(|(_, entry)| entry.disk_uuid.as_str());
    let traces = [noted.as_deref(), labelled, reported].into_iter().flatten();
    (traces.filter_map(|uuid| uuid.parse().ok()).chain(chosen)).find_map(|uuid| {
        let placement = Placement::of_plain_disk(world.machine(), &uuid);
        (!placement.is_empty()).then_some((uuid, placement))
    })
}

fn rebuild(
    world: &World,
    volume: &Volume,
    uuid: &DiskUuid,
    file: &DatastorePath,
    placement: &Placement<'_>,
) -> Choice {
    if placement.is_empty() {
        await_outcome(world, volume, Action::Register, None)?;
    }
    let phase = match (world.subject.vm(), placement.device) {
        (Some(vm), Some(_)) => Phase::Attached { vm },
        // An add may be on its way, and only this phase makes a return call that off first.
        (Some(vm), None) => Phase::Attaching {
            vm,
            unregistering: None,
            change_version: None,
        },
        (None, _) => Phase::detaching(Origin::default(), None),
    };
    let mut state = leaving_cns(world, volume, phase, uuid, file);
    state.disk.chain = distinct(placement.files());
    if !state.disk.chain.contains(file) {
        state.disk.doubtful_files.push(file.clone());
    }
    Ok(Move::Do(Step::Resolve(state)))
}
