//! The conditions on a volume's record.

use volwarden_shared::api::{CsiVolumeInfo, CsiVolumeInfoStatus};
use volwarden_shared::conditions::{self, Condition};
use volwarden_shared::markers::volume_info::FINALIZER;

use super::decision::{Decision, Move};
use super::demand::Demand;
use super::step::Step;
use crate::jobs::ownership::cause::{Cause, Names};
use crate::jobs::ownership::world::{Volume, World};
use crate::volume::{Access, Action, POLICY_LOST, Phase, State};

/// The status that says the state and the cause, unless the record says both already.
pub fn status(
    world: &World,
    volume: &Volume,
    state: &State,
    cause: Option<&Cause>,
) -> Option<CsiVolumeInfoStatus> {
    let none = CsiVolumeInfoStatus::default();
    let stored = volume.record.as_ref().map_or(&none, |it| &it.status);
    let conditions = conditions::stamp(describe(state, cause), &stored.conditions, world.now);
    if conditions == stored.conditions && *state == volume.state() {
        return None;
    }
    let mut status = state.to_status();
    let moved = status.ownership_state != stored.ownership_state;
    status.since = if moved { Some(world.now) } else { stored.since };
    status.conditions = conditions;
    Some(status)
}

/// Has a volume that makes no other write store its conditions.
pub fn keep_current(world: &World, decision: &mut Decision<'_>) {
    let volume = decision.volume;
    if matches!(decision.next, Move::Rest | Move::Ask(_)) && may_describe(world, decision) {
        let mut state = volume.state();
        // Such a volume gets a blank record, to carry the condition and to take a person's answer.
        if decision.is_untraceable() && !state.phase.is_out() {
            state.phase = Phase::Unrecorded;
        }
        if status(world, volume, &state, decision.cause.as_ref()).is_some() {
            decision.next = Move::Do(Step::Store(state));
        }
    }
    // S2: a record that is being deleted can get no finalizer, and so could not keep the disk findable.
    let meta = volume.record.as_ref().map(|record| &record.metadata);
    if let Move::Do(step) = &decision.next
        && step.state().is_some_and(|it| it.phase.needs_protection())
        && !volume.phase().is_out()
        && meta.is_some_and(|meta| meta.is_terminating() && !meta.has_finalizer(FINALIZER))
    {
        let why = "the volume's record is being deleted".to_owned();
        decision.wait(Cause::Failed(Action::Record, why));
    }
}

fn may_describe(world: &World, decision: &Decision<'_>) -> bool {
    let volume = decision.volume;
    let attempt = world.attempt(volume, Action::Record);
    let backs_off = attempt.is_some_and(|it| world.now < it.retry_at);
    // An outage is no news for a disk that needs nothing from vCenter.
    let unseen = matches!(decision.cause, Some(Cause::VCenterUnavailable(_)));
    match volume.phase() {
        _ if volume.access == Access::Locked || backs_off => false,
        phase if !world.subject.holds(&phase) => {
            decision.is_untraceable() && volume.can_be_recorded()
        }
        Phase::Attached { .. } if unseen => decision.demand == Demand::Unwanted,
        Phase::Retained { .. } if unseen => decision.demand != Demand::Unwanted,
        _ => true,
    }
}

fn describe(state: &State, cause: Option<&Cause>) -> Vec<Condition> {
    let own = |reason: &str, message: String| Condition::new(reason, true, reason, message);
    let cause = cause.filter(|_| state.phase.needs_protection());
    let (holds, reason, message) = match cause {
        Some(cause) => (false, cause.reason(), cause.to_string()),
        None => progress(&state.phase),
    };
    let is_named =
        cause.is_some_and(|it| it.is_stuck() || matches!(it, Cause::DetachBlocked { .. }));
    let ready = Condition::new(CsiVolumeInfo::READY, holds, reason, &message);
    let named = is_named.then(|| own(reason, message));
    let policy = (state.disk.policy_lost.clone()).map(|message| own(POLICY_LOST, message));
    [ready].into_iter().chain(named).chain(policy).collect()
}

fn progress(phase: &Phase) -> (bool, &'static str, String) {
    match phase {
        Phase::InCns => (true, "InCns", "CNS has the volume".to_owned()),
        Phase::Abandoned { .. } => {
            let message = "a person gave the disk up; Volwarden no longer protects it";
            (false, CsiVolumeInfo::ABANDONED, message.to_owned())
        }
        Phase::Attaching { vm, .. } => {
            let message = format!("the disk is on its way to VM {}", vm.name);
            (false, "Attaching", message)
        }
        Phase::Attached { vm } => (true, "Attached", format!("VM {} owns the disk", vm.name)),
        Phase::Retained { vm, snapshots } => {
            let (vm, snapshots): (_, Names) = (&vm.name, snapshots.iter().collect());
            let message = format!(
                "the disk has left VM {vm}, and returns to CNS once no snapshot holds it: {snapshots}"
            );
            (true, "Retained", message)
        }
        Phase::Detaching { .. }
        | Phase::Registering { .. }
        | Phase::IdChanged { .. }
        | Phase::Unrecorded => {
            let message = "the disk is on its way back to CNS";
            (false, "Detaching", message.to_owned())
        }
    }
}
