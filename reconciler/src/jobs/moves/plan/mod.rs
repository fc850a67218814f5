//! The next step of one move. Pure: the same world gives the same step, before or after a crash.

mod moving;
mod pending;
mod step;
#[cfg(test)]
mod tests;

use jiff::{SignedDuration, Timestamp};
use volwarden_shared::Write;
use volwarden_shared::api::{MovePhase, MoveReason, MoveStatus, VolumeMove};
use volwarden_shared::markers::moves::MOVING;
use volwarden_vsphere::VolumeId;

use self::step::Step;
use super::verdict::Verdict;
use super::world::{State, World};
use crate::runner::{Chain, Effect, Event, Next, Plan};
use crate::volume::Action;

/// The plugin deletes its dry runs, unless it is killed.
const DRY_RUNS_KEPT: SignedDuration = SignedDuration::from_hours(1);

/// What the plan's one chain is, where that must be remembered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    None,
    /// It stores this, which other work must heed at once.
    Decides(Box<VolumeMove>),
    Calls(Action),
}

pub fn plan(world: &World) -> Plan<Note> {
    let step = match &world.state {
        State::Over => return tidy(world),
        State::Pending(status, prospect) => pending::plan(world, status, prospect.as_ref()),
        State::Unsent => moving::send(world),
        State::Running(progress) => moving::running(world, *progress),
        State::Sent(seen) => moving::conclude(world, seen.as_ref()),
    };
    match step {
        Step::Report(status, verdict, next) => report(world, *status, verdict, next),
        Step::Call(action, call) => {
            let (object, host) = (&world.object, world.object.status.vcenter.clone());
            let mut chain = Chain::new(None, action, [Effect::Call(host, call)]);
            // So the task holds them even if the move is deleted by force.
            let held = object.held_volumes().map(|id| VolumeId::from(id.as_str()));
            let count = if action == Action::Relocate {
                usize::MAX
            } else {
                1
            };
            chain.purposes = held.take(count).map(|id| (Some(id), action)).collect();
            Plan::in_order([chain], Next::Again, Note::Calls(action))
        }
    }
}

/// The finalizer comes before the intent, and goes after the last status.
fn report(world: &World, mut status: MoveStatus, verdict: Verdict, next: Next) -> Plan<Note> {
    let (old, reason) = (&world.object, verdict.reason);
    if status.reason != Some(reason) {
        status.changed_at = Some(world.now);
    }
    (status.phase, status.reason) = (Some(reason.phase()), Some(reason));
    status.message = verdict.message;
    status.progress = status.progress.filter(|_| reason == MoveReason::Copying);
    let new = VolumeMove {
        status,
        ..old.clone()
    };
    let finalizer = old.metadata.patch().finalizer(MOVING, new.is_moving());
    let finalizer = finalizer
        .if_needed()
        .map(|it| Write::mark::<VolumeMove>(&it));
    let status = (new.status != old.status)
        .then(|| Write::replace_status::<VolumeMove>(&old.metadata, &new.status));
    let writes = if new.is_moving() {
        [finalizer, status]
    } else {
        [status, finalizer]
    };
    let mut effects: Vec<Effect> = writes.into_iter().flatten().map(Into::into).collect();
    effects.extend(announcement(world, &new.status, reason).map(Into::into));
    let note = if new.status.attempts > old.status.attempts || reason == MoveReason::WouldMove {
        Note::Decides(Box::new(new))
    } else {
        Note::None
    };
    let chain = (!effects.is_empty()).then(|| Chain::new(None, Action::Report, effects));
    Plan::in_order(chain, next, note)
}

/// To the claim's owner, who cannot see a VolumeMove.
fn announcement(world: &World, status: &MoveStatus, reason: MoveReason) -> Option<Event> {
    let claim = world
        .claim
        .as_deref()
        .filter(|_| !world.object.spec.dry_run)?;
    let note = format!(
        "VolumeMove {}: {}",
        world.object.metadata.name, status.message
    );
    match reason.phase() {
        MovePhase::Succeeded if reason == MoveReason::Moved => {
            Some(Event::normal(claim, "Moved", &note))
        }
        MovePhase::Failed => Some(Event::warning(claim, "MoveFailed", &note)),
        _ => None,
    }
}

fn tidy(world: &World) -> Plan<Note> {
    let (meta, status) = (&world.object.metadata, &world.object.status);
    let ended = status.changed_at.unwrap_or(Timestamp::UNIX_EPOCH);
    let left = DRY_RUNS_KEPT - world.now.duration_since(ended);
    let (write, next) = match meta.patch().finalizer(MOVING, false).if_needed() {
        Some(patch) => (Some(Write::mark::<VolumeMove>(&patch)), Next::Rest),
        None if !world.object.spec.dry_run || meta.is_terminating() => (None, Next::Rest),
        None if left.is_positive() => (None, Next::After(left.unsigned_abs())),
        None => (Some(Write::delete::<VolumeMove>(meta)), Next::Rest),
    };
    let chain = write.map(|it| Chain::new(None, Action::Report, [it]));
    Plan::in_order(chain, next, Note::None)
}
