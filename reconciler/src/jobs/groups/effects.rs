//! Turns a step into effects. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::chain;
use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::api::{FreezeStep, VolumeFreeze};
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::{Consistency, GroupContent, GroupSnapshot, Sources};
use volwarden_shared::{MetaPatch, Verb, Write};
use volwarden_vsphere::VolumeId;

use super::cut;
use super::problem::Problem;
use super::record::{Phase, Record};
use super::step::{Proof, Publication, Step};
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
        Step::Cut(intent, requests) => {
            let snapshot =
                |id: &VolumeId| vec![Call::CreateSnapshot(id.clone(), content.description(id))];
            let mut calls = calls(world, Action::Snapshot, snapshot);
            calls.all_or_nothing = true;
            let intent = record(chain!(record_sources(world), [mark(intent)]).collect());
            chain!([intent], cut::watched(requests, calls)).collect()
        }
        Step::Thaw(_) | Step::Discard(_) => return of_freezes(step),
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

/// For a step that needs no content.
pub fn of_freezes(step: Step) -> Plan<Note> {
    let thaw = |it: &VolumeFreeze| cut::advance(&it.metadata.key(), FreezeStep::Release);
    let discard = |it: &VolumeFreeze| Write::delete::<VolumeFreeze>(&it.metadata);
    let writes: Vec<_> = match &step {
        Step::Thaw(freezes) => freezes.iter().map(thaw).collect(),
        Step::Discard(freezes) => freezes.iter().map(discard).collect(),
        _ => return Plan::in_order([], Next::Rest, Note::default()),
    };
    let chains = writes
        .into_iter()
        .map(|it| Chain::new(None, Action::Release, [it]));
    Plan {
        stages: vec![Stage::new(chains)],
        next: Next::Again,
        note: Note {
            step,
            ..Note::default()
        },
    }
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

/// A namespace's users cannot read contents, and a restore may come after the claims are gone.
fn record_sources(world: &World) -> Option<Effect> {
    let sources: Sources = world.members().filter_map(|it| it.source.clone()).collect();
    annotate_group(world, &[(markers::SOURCES, sources.text())])
}

/// Whatever the group's version, which the snapshot controller is busy changing.
fn annotate_group(world: &World, wanted: &[(&str, Option<String>)]) -> Option<Effect> {
    let group = &world.group.as_ref()?.metadata;
    let differs =
        |(name, value): &(&str, Option<String>)| group.annotation(name) != value.as_deref();
    let annotations: BTreeMap<_, _> = wanted.iter().cloned().collect();
    let patch = json!({"metadata": {"uid": group.uid, "annotations": annotations}});
    let write = Write::patch::<GroupSnapshot>(&group.key(), patch);
    wanted.iter().any(differs).then(|| write.into())
}

/// It goes before the status, so that whoever sees a ready group sees how consistent it is.
fn record_proof(world: &World, proof: Proof) -> impl Iterator<Item = Effect> {
    let wanted = [
        (markers::CONSISTENCY, Some(proof.consistency.to_string())),
        (markers::FROZEN_FOR, proof.frozen_for.map(in_milliseconds)),
    ];
    let set = |patch: MetaPatch, (name, value): &(&str, Option<String>)| {
        patch.annotation(name, value.as_deref())
    };
    let patch = wanted.iter().fold(world.content.metadata.patch(), set);
    chain!(
        annotate_group(world, &wanted),
        patch.if_needed().as_ref().map(mark)
    )
}

fn announcement(publication: &Publication) -> String {
    let skew = publication.skew.map(in_milliseconds);
    let cut = skew.map_or_else(|| "cut".to_owned(), |skew| format!("cut within {skew}"));
    let Some(proof) = publication.proof else {
        return "the snapshot is ready".to_owned();
    };
    match (proof.consistency, proof.frozen_for.map(in_milliseconds)) {
        (Consistency::Single, _) => "the snapshot is ready".to_owned(),
        (Consistency::Detached, _) => format!("{cut}, with no volume attached"),
        (Consistency::PerVolume, _) => {
            format!("{cut}; the members agree only if nothing wrote in that time")
        }
        (_, Some(stall)) => format!("{cut} while frozen for {stall}, and no disk was written to"),
        (_, None) => format!("{cut}, and no disk was written to"),
    }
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
    let note = announcement(publication);
    let announce = |group| Effect::from(Event::normal(group, "GroupSnapshotPublished", &note));
    let label = (content.phase() == Phase::Cutting).then(|| finish(content, publication.skew));
    let proof = publication
        .proof
        .into_iter()
        .flat_map(|it| record_proof(world, it));
    chain!(
        proof,
        [write.into()],
        world.group.iter().map(announce),
        label
    )
    .collect()
}

fn finish(content: &GroupContent, skew: Option<Duration>) -> Effect {
    let patch = content.metadata.patch();
    let patch = patch.label(markers::ATTEMPT_STATE, Some(markers::PUBLISHED));
    let patch = patch.annotation(markers::BEING_CREATED, None);
    mark(&patch.annotation(markers::SKEW, skew.map(in_milliseconds).as_deref()))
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
fn in_milliseconds(time: Duration) -> String {
    format!("{}ms", time.as_nanos().div_ceil(1_000_000))
}
