//! The next step for one schedule. Pure: the same world gives the same plan, before or after a crash.
//!
//! The status is written first, and only if it is still as it was read. It names a run before its group is
//! created, and has the group's UID afterwards, so neither a crash nor a second leader doubles or loses one.

mod retention;
mod slots;
mod start;
mod status;
#[cfg(test)]
mod tests;

use std::time::Duration;

use itertools::chain;
use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::Write;
use volwarden_shared::api::{GroupSnapshotSchedule, RunState, ScheduleStatus};
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::GroupSnapshot;

pub use self::retention::prunes_a_ready_group;
use self::retention::{Fate, fates};
pub use self::start::startable;
pub use self::status::{READY, WAITING};
use super::run::Run;
use super::world::World;
use crate::runner::{Chain, Effect, Event, Next, Plan};
use crate::volume::Action;

/// vCenter is not watched, so this is how late a status may be to tell of another tool's snapshots.
const RECHECK: Duration = Duration::from_hours(1);
const RECHECK_A_PROBLEM: Duration = Duration::from_mins(1);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    /// Whether a run is due that nothing holds back but capacity.
    pub is_due: bool,
    /// The due time of the run that it starts.
    pub start: Option<Timestamp>,
    /// The runs whose end the status newly records.
    pub successes: u64,
    pub failures: u64,
}

pub fn plan(world: &World) -> Plan<Note> {
    let (schedule, fates) = (&world.schedule, fates(world));
    let start = startable(world).filter(|_| world.has_turn);
    let status = status::of(world, &fates, start);
    let (events, [successes, failures]) = status::news(world, &status);
    let report = (status != schedule.status).then(|| {
        let write = Write::replace_status::<GroupSnapshotSchedule>(&schedule.metadata, &status);
        let effects = chain!([write.into()], events.into_iter().map(Effect::from));
        Chain::new(None, Action::Report, effects)
    });
    let create = start.map(|due| create(world, due).dependent());
    let doomed = (world.runs.iter().zip(&fates)).filter(|(_, fate)| **fate == Fate::Delete);
    let deletes = doomed.map(|(run, _)| delete(world, run));
    let next = match start {
        Some(_) => Next::Again,
        None => Next::After(pause(world, &status)),
    };
    let note = Note {
        is_due: startable(world).is_some(),
        start,
        successes,
        failures,
    };
    // One deletion that is refused must not keep a run from starting.
    Plan::in_order(chain!(report, create, deletes), next, note)
}

/// It has no owner, so it outlasts the schedule.
fn create(world: &World, due: Timestamp) -> Chain {
    let (schedule, name) = (&world.schedule, world.schedule.run_name(due));
    let group = json!({
        "metadata": {
            "name": name,
            "labels": {markers::SCHEDULE: schedule.label_value()},
            "annotations": {markers::SCHEDULE_UID: schedule.metadata.uid},
        },
        "spec": {
            "volumeGroupSnapshotClassName": world.class.as_ref().ok(),
            "source": {"selector": {"matchLabels": schedule.spec.selector.match_labels}},
        },
    });
    let write = Write::create::<GroupSnapshot>(&schedule.metadata.namespace, group);
    let event = Event::normal(schedule, "RunStarted", &format!("created group {name}"));
    Chain::new(None, Action::StartRun, [Effect::from(write), event.into()])
}

/// It fails if the group has changed, as when a restore has marked it since.
fn delete(world: &World, run: &Run) -> Chain {
    let write = Write::delete::<GroupSnapshot>(&run.group.metadata);
    let note = match run.state(world.now) {
        RunState::Failed => format!("deleted the failed group {}", run.name()),
        _ => format!("deleted group {}, which newer ones replace", run.name()),
    };
    let event = Event::normal(&world.schedule, "GroupPruned", &note);
    Chain::new(None, Action::Prune, [Effect::from(write), event.into()])
}

fn pause(world: &World, status: &ScheduleStatus) -> Duration {
    let until = |time: Timestamp| Duration::try_from(time.duration_since(world.now)).ok();
    let has_problem = status.conditions.iter().any(|it| !it.holds());
    let recheck = match (world.running(), world.due()) {
        _ if world.schedule.spec.suspend && world.slots.known().is_some() => RECHECK,
        (Some(run), _) => run.ends_by().and_then(until).unwrap_or(RECHECK_A_PROBLEM),
        // Less often as the wait goes on, since hundreds may wait for the same thing.
        (None, Some(due)) if startable(world).is_none() => {
            let waited = world
                .now
                .duration_since(status.success_due_time.unwrap_or(due));
            (waited.unsigned_abs() / 10).clamp(Duration::from_secs(1), RECHECK_A_PROBLEM)
        }
        (None, None) if has_problem => RECHECK_A_PROBLEM,
        // A turn is announced.
        (None, _) => RECHECK,
    };
    let next = world
        .timetable
        .as_ref()
        .ok()
        .and_then(|it| it.next_after(world.now));
    next.and_then(until)
        .map_or(recheck, |next| next.min(recheck))
}
