//! Combines what the volumes ask of the vCenter VM into one change.

use volwarden_vsphere::{self as vsphere, ControllerKind, Disk, NewDisk, VolumeId};

use super::verdict::{Next, Request, Verdict};
use crate::ownership::{cause::Cause, step::Change, world::World};

pub(super) fn combine(world: &World, verdicts: &mut [Verdict<'_>]) -> Option<Change> {
    let machine = world.machine()?;
    let asking = |wanted: Request| -> Option<Vec<VolumeId>> {
        let wanted = Next::Ask(wanted);
        let ids: Vec<_> = verdicts
            .iter()
            .filter(|verdict| verdict.next == wanted)
            .map(|verdict| verdict.volume.id.clone())
            .collect();
        (!ids.is_empty()).then_some(ids)
    };
    let fences: Vec<_> = (verdicts.iter())
        .filter_map(|verdict| match &verdict.next {
            Next::Ask(Request::Fence(status)) => {
                Some((verdict.volume.id.clone(), (**status).clone()))
            }
            _ => None,
        })
        .collect();
    let preparation = (!fences.is_empty())
        .then_some(Change::Fence(fences))
        .or_else(|| asking(Request::RemoveSnapshots).map(Change::RemoveSnapshots))
        .or_else(|| asking(Request::Consolidate).map(Change::Consolidate))
        .or_else(|| asking(Request::PowerOff).map(Change::PowerOff));

    refuse_taken_slots(machine, verdicts);
    // A disk that was in a refused reconfigure goes alone, after the others, so that it holds none up.
    let (suspects, others): (Vec<_>, Vec<_>) = verdicts
        .iter()
        .partition(|verdict| verdict.refusal(world).is_some());
    preparation
        .or_else(|| reconfigure(machine, &others))
        .or_else(|| {
            suspects
                .iter()
                .find_map(|suspect| reconfigure(machine, &[suspect]))
        })
}

fn reconfigure(machine: &vsphere::Vm, verdicts: &[&Verdict<'_>]) -> Option<Change> {
    let mut removes: Vec<(VolumeId, Disk)> = Vec::new();
    let mut adds: Vec<(VolumeId, NewDisk)> = Vec::new();
    for verdict in verdicts {
        if let Next::Ask(Request::Remove(disk)) = &verdict.next {
            removes.push((verdict.volume.id.clone(), disk.clone()));
        }
    }
    for verdict in verdicts {
        let Next::Ask(Request::Add(disk)) = &verdict.next else {
            continue;
        };
        let vacant = occupant(machine, disk)
            .is_none_or(|occupant| removes.iter().any(|(_, removed)| removed == occupant));
        if vacant && !adds.iter().any(|(_, added)| slot(added) == slot(disk)) {
            adds.push((verdict.volume.id.clone(), disk.clone()));
        }
    }
    (!adds.is_empty() || !removes.is_empty()).then_some(Change::Reconfigure { adds, removes })
}

fn refuse_taken_slots(machine: &vsphere::Vm, verdicts: &mut [Verdict<'_>]) {
    let leaving: Vec<Next> = verdicts
        .iter()
        .map(|verdict| verdict.next.clone())
        .collect();
    for verdict in verdicts {
        if let Next::Ask(Request::Add(disk)) = &verdict.next
            && let Some(occupant) = occupant(machine, disk)
            && !leaving.contains(&Next::Ask(Request::Remove(occupant.clone())))
        {
            verdict.wait(Cause::SlotTaken(slot_name(slot(disk))));
        }
    }
}

fn slot(disk: &NewDisk) -> (i32, i32) {
    (disk.controller_key, disk.unit_number)
}

pub(super) fn slot_name((controller_key, unit_number): (i32, i32)) -> String {
    format!("{controller_key}:{unit_number}")
}

fn occupant<'a>(machine: &'a vsphere::Vm, new: &NewDisk) -> Option<&'a Disk> {
    machine
        .disks
        .iter()
        .find(|disk| (disk.controller_key, disk.unit_number) == slot(new))
}

/// A slot that no disk has and no volume asks for. VM Operator fills from the bottom, so this starts at the top.
pub(super) fn free_slot(world: &World, machine: &vsphere::Vm) -> Option<(i32, i32)> {
    const CONTROLLERS_OWN_UNIT: i32 = 7;
    const LAST_UNIT_OF_ANY_CONTROLLER: i32 = 15;
    let asked_for = world
        .attachment
        .iter()
        .flat_map(|attachment| &attachment.spec.volumes);
    let taken: Vec<(i32, i32)> = asked_for
        .filter_map(|entry| {
            entry
                .persistent_volume_claim
                .controller_key
                .zip(entry.persistent_volume_claim.unit_number)
        })
        .chain(
            machine
                .disks
                .iter()
                .map(|disk| (disk.controller_key, disk.unit_number)),
        )
        .collect();
    let controllers = machine
        .controllers
        .iter()
        .filter(|controller| controller.kind == ControllerKind::Scsi);
    controllers
        .flat_map(|controller| (0..=LAST_UNIT_OF_ANY_CONTROLLER).map(|unit| (controller.key, unit)))
        .rfind(|slot| slot.1 != CONTROLLERS_OWN_UNIT && !taken.contains(slot))
}
