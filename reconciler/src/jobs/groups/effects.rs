//! Turns a step into effects. Pure.

use std::time::Duration;

use itertools::chain;
use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::GroupContent;
use volwarden_shared::{MetaPatch, Verb, Write};
use volwarden_vsphere::VolumeId;

use super::problem::Problem;
use super::record::{Phase, Record};
use super::step::{Publication, Step};
use super::world::World;
use crate::runner::{Call, Chain, Effect, Event, Next, Plan, Stage};
use crate::volume::Action;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    pub step: Step,
    pub attempt: u32,
    /// When the reading of the world began. `None` if none was read.
    pub read_at: Option<Timestamp>,
}

pub fn of(world: &World, step: Step) -> Plan<Note> {
    let content = &world.content;
    let writes = |action, effects: Vec<Effect>| Stage::new([Chain::new(None, action, effects)]);
    let record = |effects| writes(Action::Record, effects);
    let stages = match &step {
        Step::Cut(intent) => {
            let snapshot =
                |id: &VolumeId| vec![Call::CreateSnapshot(id.clone(), content.description(id))];
            let mut calls = calls(world, Action::Snapshot, snapshot);
            calls.all_or_nothing = true;
            vec![record(vec![mark(intent)]), calls]
        }
        Step::Delete(doomed) => vec![calls(world, Action::DeleteSnapshot, |id| {
            let its = doomed.iter().filter(|snapshot| snapshot.volume == *id);
            its.map(|snapshot| Call::DeleteSnapshot(id.clone(), snapshot.id.clone()))
                .collect()
        })],
        Step::Publish(publication) => vec![record(publish(world, publication))],
        Step::Finish(skew) => vec![record(vec![finish(content, *skew)])],
        Step::Mark(patch) => vec![record(vec![mark(patch)])],
        Step::Tie(ties) => vec![Stage::new([Chain::new(None, Action::Report, ties.clone())])],
        Step::Report(problem) => vec![writes(Action::Report, report(world, problem))],
        Step::Poll | Step::NoEffect | Step::Rest => Vec::new(),
    };
    let next = match step {
        Step::Rest => Next::Rest,
        // A report changes the content, which queues it at once.
        Step::Report(_) | Step::Poll | Step::NoEffect => Next::Backoff,
        _ => Next::Again,
    };
    let note = Note {
        step,
        attempt: content.attempt(),
        read_at: Some(world.now),
    };
    Plan { stages, next, note }
}

/// The members side by side, and each one's calls in turn, since a volume's tasks must not overlap.
fn calls(world: &World, action: Action, calls_for: impl Fn(&VolumeId) -> Vec<Call>) -> Stage {
    let chains = world.members().filter_map(|member| {
        let (host, calls) = (&member.block()?.vcenter, calls_for(&member.volume));
        let send = |call| Effect::Call(host.clone(), call);
        let chain = Chain::new(Some(&member.volume), action, calls.into_iter().map(send));
        Some(chain.dependent()).filter(|chain| !chain.effects.is_empty())
    });
    let mut stage = Stage::new(chains);
    stage.at_once = world.settings.concurrency.get();
    stage
}

fn mark(patch: &MetaPatch) -> Effect {
    Write::mark::<GroupContent>(patch).into()
}

fn publish(world: &World, publication: &Publication) -> Vec<Effect> {
    let (content, time) = (&world.content, publication.created);
    // v1alpha1 counts nanoseconds, and later versions have a timestamp.
    let created = match world.storage.version {
        Some("v1alpha1") => json!(i64::try_from(time.as_nanosecond()).ok()),
        _ => json!(format!("{time:.0}")),
    };
    let mut status = json!({
        "volumeGroupSnapshotHandle": publication.group_handle,
        "creationTime": created,
        "readyToUse": true,
    });
    if let Some((field, pairs)) = &publication.list {
        status[field.name()] = pairs.spelled_as(*field);
    }
    // This fails if the attempt's number has advanced, so a rollback and a publication exclude each other.
    let write = Write::replace_status::<GroupContent>(&content.metadata, &status);
    let note = match publication.skew.map(format_skew) {
        None => "the snapshot is ready".to_owned(),
        Some(skew) if world.needs_quiet() => format!("cut within {skew}, with no volume attached"),
        Some(skew) => {
            format!("cut within {skew}; the members agree only if nothing wrote in that time")
        }
    };
    let announce = |group| Effect::from(Event::normal(group, "GroupSnapshotPublished", &note));
    let label = (content.phase() == Phase::Cutting).then(|| finish(content, publication.skew));
    chain!([write.into()], world.group.iter().map(announce), label).collect()
}

fn finish(content: &GroupContent, skew: Option<Duration>) -> Effect {
    let patch = content.metadata.patch();
    let patch = patch.label(markers::ATTEMPT_STATE, Some(markers::PUBLISHED));
    let patch = patch.annotation(markers::BEING_CREATED, None);
    mark(&patch.annotation(markers::SKEW, skew.map(format_skew).as_deref()))
}

fn report(world: &World, problem: &Problem) -> Vec<Effect> {
    let (content, message) = (&world.content, problem.to_string());
    // The snapshot controller needs both the message and the time.
    let patch = json!({"status": {
        "error": {"message": message, "time": format!("{:.0}", world.now)},
        "readyToUse": content.status.ready_to_use,
    }});
    let reason = if world.is_deleting() {
        "GroupSnapshotDeleteError"
    } else {
        "GroupSnapshotCreationFailed"
    };
    let event = match &world.group {
        Some(group) => Event::warning(group, reason, &message),
        None => Event::warning(content, reason, &message),
    };
    let write = Write::if_unchanged::<GroupContent>(&content.metadata, Verb::PatchStatus(patch));
    let is_final = matches!(problem, Problem::GaveUp { .. });
    let label = content.giving_up().filter(|_| is_final);
    chain!([write.into(), event.into()], label.as_ref().map(mark)).collect()
}

/// Whole milliseconds, rounded up so that it never understates.
fn format_skew(skew: Duration) -> String {
    format!("{}ms", skew.as_nanos().div_ceil(1_000_000))
}
