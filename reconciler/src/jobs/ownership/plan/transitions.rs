//! The ownership state machine. The manual's diagram is generated from what [`next`] does.

use volwarden_shared::views::Vm;

use super::decision::{Choice, Decision, Halt, Move, Route};
use super::demand::Demand::{self, Undecided, Unwanted, Wanted};
use super::held::Held;
use super::held::Place::{Cns, NotOurs, OffVm, OnVm, Snapshots, Unacknowledged};
use super::step::{Request, Step};
use super::{in_cns, rebuild, resolve};
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Volume, World};
use crate::volume::Phase::{
    Abandoned, Attached, Attaching, Detaching, IdChanged, InCns, Registering, Retained, Unrecorded,
};
use crate::volume::{Access, is_long};

/// The next move, by the volume's phase, by whether the VM wants it, and by where its disk was seen.
/// `disk.store` is no move at all when the record says that already.
fn next(world: &World, decision: &mut Decision<'_>) -> Choice {
    let volume = decision.volume;
    let disk = Held::of(world, volume);
    let place = disk.locate()?;
    let demand = disk.demand(&place, decision);
    let phase = if rebuild::is_needed(world, volume) {
        &Unrecorded
    } else {
        &disk.state.phase
    };
    match (phase, demand, place) {
        // No record gives the disk to this VM. A transfer begins in `in_cns`, which stores `Attaching`.
        (Unrecorded, ..) => rebuild::decide(world, decision),
        (InCns | Abandoned { .. }, ..) | (.., NotOurs) => in_cns::decide(world, decision),

        // What CNS shows comes before what the VM wants.
        (.., Unacknowledged(row)) => Ok(disk.acknowledge(row)),
        (Registering { .. } | IdChanged { .. }, _, Cns(fcd)) => {
            Ok(disk.with_its_policy(disk.in_cns(fcd)))
        }
        (Attaching { .. } | Attached { .. } | Retained { .. } | Detaching { .. }, _, Cns(fcd)) => {
            Ok(disk.store(disk.in_cns(fcd)))
        }
        (IdChanged { id, .. }, ..) => Err(Cause::VolumeIdChanged(id.to_string()).into()),
        (Registering { from, .. }, ..) if let Some(id) = disk.other_id() => {
            let from = from.clone();
            Ok(disk.store(disk.state.with(IdChanged { from, id })))
        }

        // The objects cannot be trusted yet, so only the disk's files are kept track of.
        (Retained { .. }, Undecided(_), _) | (_, Undecided(_), Snapshots | OffVm) => Ok(Move::Rest),
        (_, Undecided(_), OnVm(_)) => Ok(disk.store(disk.on_vm(disk.phase_on_vm())?)),

        // It has left the VM, and not by our hand.
        (Attached { .. }, _, Snapshots | OffVm) if let Some(doubted) = disk.doubt_deltas()? => {
            Ok(disk.store(doubted))
        }

        // The VM wants it.
        (_, Wanted(vm, entry), OnVm(device)) => {
            decision.cause = decision.cause.take().or(Held::wrong_slot(device, entry));
            Ok(disk.store(disk.on_vm(Attached { vm })?))
        }
        (_, Wanted(vm, entry), Snapshots | OffVm) => match disk.file_to_add() {
            // Wanted or not, a disk that only snapshots have is retained, and its claim guarded as such.
            Err(Halt::Wait(cause @ Cause::OnlyInSnapshots(_))) => {
                decision.cause = Some(cause);
                Ok(disk.store(disk.retained(vm)))
            }
            file => {
                let (file, slot) = (file?, entry.controller_key.zip(entry.unit_number));
                disk.store(disk.attaching(vm, &file))
                    .or_else(|| disk.add(file, slot))
            }
        },

        // The VM does not want it.
        (_, Unwanted, OnVm(device)) if let Some((vm, refusal)) = disk.blocked_removal() => {
            let may_retry = decision.blame_snapshots(world, refusal, &disk.placement);
            let removed = disk.on_vm(disk.detaching(None))?;
            let stays = disk.store(removed.with(Attached { vm }));
            stays.or_else(|| may_retry.and_then(|()| disk.remove(device, Some(removed))))
        }
        (_, Unwanted, OnVm(device)) => {
            let leaving = disk.store(disk.on_vm(disk.detaching(None))?);
            leaving.or_else(|| disk.remove(device, None))
        }
        (_, Unwanted, Snapshots | OffVm) if world.machine().is_some_and(|vm| vm.busy) => {
            Err(Cause::VmBusy.into())
        }
        (Attaching { unregistering, .. }, Unwanted, Snapshots | OffVm)
            if world.machine().is_some() =>
        {
            let called_off = disk.state.with(disk.detaching(*unregistering));
            Ok(Move::Ask(Request::Fence(called_off)))
        }
        (_, Unwanted, Snapshots) if let Some(vm) = world.subject.vm() => {
            let doomed = world.vm_is(Vm::is_about_to_be_destroyed);
            let then = doomed.then_some(Move::Ask(Request::RemoveSnapshots));
            let retained = disk.store(disk.retained(vm));
            retained.or_else(|| Ok(then.unwrap_or(Move::Rest)))
        }
        (Attaching { .. } | Attached { .. } | Retained { .. }, Unwanted, Snapshots | OffVm) => {
            Ok(disk.store(disk.state.with(disk.detaching(phase.unregistering()))))
        }
        (Detaching { from, .. } | Registering { from, .. }, Unwanted, Snapshots | OffVm) => {
            disk.store(disk.state.clone()).or_else(|| {
                let file = disk.running_point()?;
                if file.parent.is_some() {
                    return disk.add_for_consolidation(file);
                }
                let (from, at) = (from.clone(), world.now);
                let mut state = disk.state.with(Registering { from, at });
                state.disk.path = Some(file.path.clone());
                Ok(Move::Do(Step::Register(state, file.path.clone())))
            })
        }
    }
}

/// The next move, unless something holds it up. A stuck volume goes on by a person's answer, perhaps to `Abandoned`.
pub fn decide<'a>(world: &'a World, volume: &'a Volume) -> Decision<'a> {
    let mut decision = Decision {
        volume,
        demand: Demand::of(world, volume),
        route: world.holds(volume).then_some(Route::Transfer),
        unrecorded: rebuild::may_be_on_vm(world, volume),
        next: Move::Rest,
        cause: None,
    };
    let choice = match obstacle(world, volume) {
        Some(cause) => Err(cause.into()),
        None => next(world, &mut decision),
    };
    let choice = match choice {
        Err(Halt::Wait(cause)) if cause.is_stuck() => resolve::answer(world, volume, cause),
        choice => choice,
    };
    match choice {
        Ok(next) => decision.next = next,
        Err(Halt::Read(query)) => decision.next = Move::Read(query),
        Err(Halt::Wait(cause)) => decision.wait(cause),
    }
    decision.back_off(world);
    if world.vm_is(Vm::is_paused) && decision.next != Move::Rest {
        decision.wait(Cause::Paused);
    }
    decision
}

fn obstacle(world: &World, volume: &Volume) -> Option<Cause> {
    Some(match (&world.site, &volume.access) {
        (Err(error), _) => Cause::VCenterUnavailable(error.clone()),
        _ if world.is_unseen() => Cause::VmDisconnected,
        (_, Access::Locked) => Cause::VolumeBusy,
        (_, Access::Moving(name)) => Cause::VolumeMoving(name.clone()),
        (_, Access::Running(it)) if is_long(it.sent_at, world.now) => {
            Cause::TaskRunning(it.task.clone())
        }
        (_, Access::Running(_)) if world.machine().is_some_and(|vm| vm.busy) => Cause::VmBusy,
        (_, Access::Running(_)) => Cause::AwaitingCns,
        (_, Access::Free) => return None,
    })
}
