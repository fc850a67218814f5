//! What the schedule's status should say, and the events that a change to it is worth.

use jiff::Timestamp;
use volwarden_shared::api::{RunFailure, RunRecord, RunState, ScheduleStatus};
use volwarden_shared::conditions::{self, Condition};

use super::retention::Fate;
use super::slots;
use super::start::{hold, startable};
use crate::jobs::schedules::hold::Hold;
use crate::jobs::schedules::run::Run;
use crate::jobs::schedules::world::World;
use crate::runner::Event;

pub const READY: &str = "Ready";
pub const WAITING: &str = "Waiting";
const ENOUGH_SLOTS: &str = "EnoughSlots";
const RUN_FAILED: &str = "RunFailed";

pub fn of(world: &World, fates: &[Fate], start: Option<Timestamp>) -> ScheduleStatus {
    let (schedule, mut status) = (&world.schedule, world.schedule.status.clone());
    let record = |(run, fate)| record(world, run, fate);
    status.runs = world.runs.iter().zip(fates).map(record).collect();
    status.last_schedule_time = world.last_started();
    if let Some(run) = newly(world, RunState::Ready).last() {
        // The API server's clock may be behind ours.
        status.last_successful_time = run.group.metadata.creation_timestamp.max(Some(run.due));
        run.name().clone_into(&mut status.last_successful_group);
    }
    if let Some(run) = newly(world, RunState::Failed).last() {
        status.last_failure = Some(failure(run));
    }
    if let Some(due) = startable(world).filter(|_| world.is_name_taken) {
        status.last_schedule_time = Some(due);
        status.last_failure = Some(RunFailure {
            group: schedule.run_name(due),
            due_time: due,
            message: "a group that this schedule did not make has the run's name; the next run will have another".to_owned(),
        });
    }
    let last = status.last_schedule_time;
    status.starting_time = start.or(status.starting_time.filter(|due| Some(*due) > last));
    let created = schedule.metadata.creation_timestamp;
    (status.next_schedule_time, status.success_due_time) = match &world.timetable {
        _ if schedule.spec.suspend => (None, None),
        Ok(timetable) => {
            let due = world.due().filter(|due| Some(*due) > last);
            let next = timetable.next_after(world.now.max(last.unwrap_or_default()));
            let since = status.last_successful_time.or(created);
            (
                due.or(next),
                since.and_then(|since| timetable.next_after(since)),
            )
        }
        Err(_) => (None, status.success_due_time.or(created)),
    };
    let wanted = [Some(ready(world, &status)), enough_slots(world)];
    let wanted = wanted.into_iter().flatten().collect();
    status.conditions = conditions::stamp(wanted, &schedule.status.conditions, world.now);
    status
}

/// The runs whose end is not yet recorded.
fn newly(world: &World, state: RunState) -> impl Iterator<Item = &Run> {
    let has_ended = move |run: &&Run| match run.recorded_state() {
        None | Some(RunState::Running) => true,
        Some(RunState::Failed) => state == RunState::Ready,
        Some(RunState::Damaged) => {
            run.group.metadata.creation_timestamp > world.schedule.status.last_successful_time
        }
        Some(RunState::Ready | RunState::Deleting) => false,
    };
    world.runs_in(state).filter(has_ended)
}

fn record(world: &World, run: &Run, fate: &Fate) -> RunRecord {
    RunRecord {
        name: run.name().to_owned(),
        uid: run.group.metadata.uid.clone(),
        due_time: run.due,
        state: run.state(world.now),
        kept_because: match (fate, &run.recorded) {
            (Fate::Spare(reason), _) => reason.clone(),
            (Fate::Undecided, Some(record)) => record.kept_because.clone(),
            _ => String::new(),
        },
    }
}

fn failure(run: &Run) -> RunFailure {
    let silent = "nothing took the group up before its deadline; see that the snapshot controller runs, \
                  with the feature gate CSIVolumeGroupSnapshot";
    RunFailure {
        group: run.name().to_owned(),
        due_time: run.due,
        message: run.error().unwrap_or(silent).to_owned(),
    }
}

fn ready(world: &World, status: &ScheduleStatus) -> Condition {
    let is = |reason, message: String| Condition::new(READY, true, reason, message);
    let is_not = |reason, message: String| Condition::new(READY, false, reason, message);
    let obstacle = hold(world);
    let failure = status.last_failure.as_ref();
    let failure = failure.filter(|it| Some(it.due_time) == status.last_schedule_time);
    if let Some(hold) = obstacle
        .as_ref()
        .filter(|it| !matches!(it, Hold::Pruning(_)))
    {
        return is_not(hold.into(), hold.to_string());
    }
    if let Some(run) = world.running() {
        let name = run.name();
        return match run.error() {
            Some(error) => is_not(
                "RunFailing",
                format!("group {name} is not cut yet: {error}"),
            ),
            None => is("Running", format!("group {name} is being cut")),
        };
    }
    let is_due = world
        .due()
        .is_some_and(|due| Some(due) > status.last_schedule_time);
    match (&world.memory.refusal, obstacle, failure) {
        (Some(refusal), ..) if is_due => {
            is_not("RunRefused", format!("cannot create the group: {refusal}"))
        }
        (_, Some(hold), _) if is_due => is(WAITING, hold.to_string()),
        _ if is_due && world.has_turn => is("Running", "the group is being created".to_owned()),
        _ if is_due => is(
            WAITING,
            "a run is due, and waits for other groups to be cut".to_owned(),
        ),
        (_, _, Some(it)) => is_not(
            RUN_FAILED,
            format!("group {} failed: {}", it.group, it.message),
        ),
        _ => is(
            "Scheduled",
            spared(status).unwrap_or_else(|| "no run is due".to_owned()),
        ),
    }
}

fn spared(status: &ScheduleStatus) -> Option<String> {
    let run = status.runs.iter().rfind(|it| !it.kept_because.is_empty())?;
    Some(kept(run))
}

fn kept(run: &RunRecord) -> String {
    format!("group {} is kept because {}", run.name, run.kept_because)
}

/// It stays as it is while the slots are not read.
fn enough_slots(world: &World) -> Option<Condition> {
    if world.slots.known().is_none() || world.members.is_err() {
        return conditions::find(&world.schedule.status.conditions, ENOUGH_SLOTS).cloned();
    }
    Some(match slots::shortage(world) {
        Some(message) => Condition::new(ENOUGH_SLOTS, false, "TooFewSlots", message),
        None => Condition::new(
            ENOUGH_SLOTS,
            true,
            "SlotSpare",
            "each volume has a slot to spare",
        ),
    })
}

/// The events, and how many runs have newly succeeded and failed.
pub fn news(world: &World, status: &ScheduleStatus) -> (Vec<Event>, [u64; 2]) {
    let (schedule, stored) = (&world.schedule, &world.schedule.status);
    let (mut events, mut counts) = (Vec::new(), [0, 0]);
    for run in newly(world, RunState::Ready) {
        events.push(Event::normal(
            schedule,
            "RunSucceeded",
            &format!("group {} is ready", run.name()),
        ));
        counts[0] += 1;
    }
    if let Some(it) = status
        .last_failure
        .as_ref()
        .filter(|_| status.last_failure != stored.last_failure)
    {
        let note = format!("group {} failed: {}", it.group, it.message);
        events.push(Event::warning(schedule, RUN_FAILED, &note));
        counts[1] += 1;
    }
    let was_spared = |run: &RunRecord| {
        let mut stored = stored.runs.iter();
        stored.any(|it| it.uid == run.uid && it.kept_because == run.kept_because)
    };
    let spared = status
        .runs
        .iter()
        .filter(|it| !it.kept_because.is_empty() && !was_spared(it));
    events.extend(spared.map(|run| Event::warning(schedule, "GroupKept", &kept(run))));
    let is_routine = hold(world).is_some_and(|it| it.is_routine());
    for new in status
        .conditions
        .iter()
        .filter(|it| !it.holds() && it.reason != RUN_FAILED)
    {
        if conditions::find(&stored.conditions, &new.kind)
            .is_none_or(|old| old.reason != new.reason)
        {
            let mut event = Event::warning(schedule, &new.reason, &new.message);
            event.is_warning = !(is_routine && new.kind == READY);
            events.push(event);
        }
    }
    (events, counts)
}
