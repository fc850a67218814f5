//! Combines what the volumes ask of the vCenter VM into one change.

use volwarden_vsphere::{self as vsphere, ControllerKind, Disk, NewDisk};

use super::decision::{Decision, Move};
use super::step::{Change, Request};
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::World;
use crate::volume::Action::{Consolidate, Fence, PowerOff, Remove, RemoveSnapshots};

pub fn combine(world: &World, decisions: &mut [Decision<'_>]) -> Option<Change> {
    let machine = world.machine()?;
    let leaving = requests(decisions.iter());
    for decision in decisions.iter_mut() {
        if let Move::Ask(Request::Add(disk)) = &decision.next
            && !is_vacant(machine, disk, &leaving)
        {
            decision.wait(Cause::SlotTaken(slot_name(slot(disk))));
        }
    }
    let preparations = [Fence, RemoveSnapshots, Consolidate, PowerOff].map(|action| {
        let asking = (decisions.iter()).filter(|it| it.next.action() == Some(action));
        requests(asking)
    });
    let preparation = preparations.into_iter().find(|asked| !asked.is_empty());
    // A disk that was in a refused reconfigure goes alone, after the others, so that it holds none up.
    let (suspects, others): (Vec<_>, Vec<_>) =
        decisions.iter().partition(|it| it.attempt(world).is_some());
    let alone = suspects.into_iter().map(|it| requests([it]));
    let mut batches = [requests(others)].into_iter().chain(alone);
    preparation.or_else(|| batches.find_map(|asked| reconfigure(machine, asked)))
}

fn requests<'a>(decisions: impl IntoIterator<Item = &'a Decision<'a>>) -> Change {
    let asked = |decision: &Decision<'_>| match &decision.next {
        Move::Ask(request) => Some((decision.volume.id.clone(), request.clone())),
        _ => None,
    };
    decisions.into_iter().filter_map(asked).collect()
}

/// The removes, and one add for each slot that they leave free.
fn reconfigure(machine: &vsphere::Vm, asked: Change) -> Option<Change> {
    let (mut change, others): (Change, Change) =
        asked.into_iter().partition(|(_, it)| it.action() == Remove);
    let mut filled = Vec::new();
    for (id, request) in others {
        if let Request::Add(disk) = &request
            && is_vacant(machine, disk, &change)
            && !filled.contains(&slot(disk))
        {
            filled.push(slot(disk));
            change.push((id, request));
        }
    }
    (!change.is_empty()).then_some(change)
}

fn is_vacant(machine: &vsphere::Vm, new: &NewDisk, change: &Change) -> bool {
    let leaves = |disk: &Disk| {
        let mut requests = change.iter().map(|(_, request)| request);
        requests.any(|it| matches!(it, Request::Remove(removed, _) if removed == disk))
    };
    let mut disks = machine.disks.iter();
    disks.all(|disk| (disk.controller_key, disk.unit_number) != slot(new) || leaves(disk))
}

fn slot(disk: &NewDisk) -> (i32, i32) {
    (disk.controller_key, disk.unit_number)
}

pub fn slot_name((controller_key, unit_number): (i32, i32)) -> String {
    format!("{controller_key}:{unit_number}")
}

/// A slot that no disk has and no volume asks for. VM Operator fills from the bottom, so this starts at the top.
pub fn free_slot(world: &World) -> Option<(i32, i32)> {
    const CONTROLLERS_OWN_UNIT: i32 = 7;
    const LAST_UNIT_OF_ANY_CONTROLLER: i32 = 15;
    let machine = world.machine()?;
    let entries = world.attachment.iter().flat_map(|it| &it.spec.volumes);
    let asked_for = entries.map(|entry| &entry.persistent_volume_claim);
    let asked_for = asked_for.filter_map(|it| it.controller_key.zip(it.unit_number));
    let filled = (machine.disks.iter()).map(|it| (it.controller_key, it.unit_number));
    let taken: Vec<(i32, i32)> = asked_for.chain(filled).collect();
    let controllers = machine.controllers.iter();
    controllers
        .filter(|controller| controller.kind == ControllerKind::Scsi)
        .flat_map(|controller| (0..=LAST_UNIT_OF_ANY_CONTROLLER).map(|unit| (controller.key, unit)))
        .rfind(|slot| slot.1 != CONTROLLERS_OWN_UNIT && !taken.contains(slot))
}
