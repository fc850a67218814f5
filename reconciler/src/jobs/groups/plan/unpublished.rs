//! From a new content to a published one, or back to no snapshot at all.

use std::iter::zip;
use std::time::Duration;

use itertools::Itertools;
use volwarden_shared::Mode;
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::DEFAULT_DEADLINE;

use super::common::{await_task, delete, idle, report, report_no_group, whole_attempt};
use super::published::release_once_none_is_left;
use super::{agents, allowance};
use crate::jobs::groups::memory::Cut;
use crate::jobs::groups::problem::{Limit, Problem};
use crate::jobs::groups::record::{Phase, Record, handle};
use crate::jobs::groups::step::{Publication, Step};
use crate::jobs::groups::world::{Block, Cns, Member, World};
use crate::runner::backoff;
use crate::volume::{Fact, Protection, is_long};

const LONGEST_PAUSE_BETWEEN_ATTEMPTS: Duration = Duration::from_mins(1);

pub fn plan(world: &World) -> Step {
    let content = &world.content;
    if let Some(step) = roll_back(world) {
        return step;
    }
    if world.is_deleting() {
        return release_once_none_is_left(world);
    }
    let unrecorded = content.metadata.annotation(markers::UNRECORDED);
    if world.is_left_behind() && unrecorded.is_none() {
        return report_no_group(world);
    }
    if content.phase() == Phase::GaveUp && world.group.is_some() && !content.says_it_gave_up() {
        // The error of a sweep, which has since succeeded, replaced the message.
        return give_up(world);
    }
    if !world.may_publish() {
        return idle(world);
    }
    if let Some(handles) = unrecorded {
        return report(world, Problem::Unrecorded(handles.to_owned()), idle(world));
    }
    start(world)
}

/// Publishes the attempt whose calls were sent, or abandons it.
pub fn conclude(world: &World) -> Step {
    if let Some(problem) = world.unknown() {
        return report(world, problem, Step::Poll);
    }
    let Some(cut) = world.memory.of_attempt(world.content.attempt()) else {
        return Step::Poll;
    };
    let Some(whole) = whole_attempt(world) else {
        return await_doubted(world, cut).unwrap_or_else(|| abandon(world, cut));
    };
    match agents::proof(world, cut) {
        proof @ Some(_) if world.may_publish() && cut.unrecorded().next().is_none() => {
            Step::Publish(Publication { proof, ..whole })
        }
        _ => abandon(world, cut),
    }
}

/// `None` once no call can still land: the settle time is over, and so is every task that may be one.
fn await_doubted(world: &World, cut: &Cut) -> Option<Step> {
    let doubt = world.doubt()?;
    if !doubt.has_arrived(world.now) {
        return Some(Step::Poll);
    }
    let mut doubted = world.members().filter(|it| cut.doubts(&it.volume));
    let tasks = &world.storage.unwatched;
    doubted.find_map(|member| match tasks.get(&member.block()?.vcenter) {
        Some(Fact::Known(tasks)) => {
            let suspect = doubt.suspect(tasks)?;
            Some(await_task(world, member, &suspect.id.id, cut.ended))
        }
        Some(Fact::Unknown(reason)) if is_long(cut.ended, world.now) => {
            let problem = Problem::Unknown(member.name.clone(), reason.clone());
            Some(report(world, problem, Step::Poll))
        }
        _ => Some(Step::Poll),
    })
}

/// The number advances before anything is deleted, so a half-deleted attempt is never adopted.
fn abandon(world: &World, cut: &Cut) -> Step {
    let next = world.content.attempt().saturating_add(1).to_string();
    let patch = world.content.metadata.patch();
    let patch = patch.label(markers::ATTEMPT, Some(&next));
    let patch = patch.label(markers::ATTEMPT_STATE, None);
    // An interrupted publication may have left these.
    let patch = patch.annotation(markers::CONSISTENCY, None);
    let patch = allowance::charge(world, cut, patch.annotation(markers::FROZEN_FOR, None));
    // One that CNS lists after all is rolled back with the rest.
    let is_unlisted = |leftover: &&String| world.snapshots().all(|it| handle(it) != **leftover);
    let leftovers = cut.unrecorded().filter(is_unlisted).join(", ");
    if leftovers.is_empty() {
        return Step::Mark(patch);
    }
    Step::Mark(patch.annotation(markers::UNRECORDED, Some(&leftovers)))
}

/// `None` once the abandoned attempts have left nothing and their failure is on the content.
fn roll_back(world: &World) -> Option<Step> {
    let content = &world.content;
    let attempts = world.snapshots().filter_map(|it| content.attempt_of(it));
    if let Some(used) = attempts.max().filter(|used| *used >= content.attempt()) {
        // Someone has removed our labels. Here too the number must advance first.
        let next = used.saturating_add(1).to_string();
        let patch = content.metadata.patch();
        return Some(Step::Mark(patch.label(markers::ATTEMPT, Some(&next))));
    }
    if let Some(step) = delete(world, |snapshot| content.attempt_of(snapshot).is_some()) {
        return Some(step);
    }
    content.metadata.annotation(markers::BEING_CREATED)?;
    if let Some(problem) = world.unknown() {
        return Some(report(world, problem, Step::Poll));
    }
    let leftovers = content.metadata.annotation(markers::UNRECORDED);
    let failure = leftovers
        .map(|handles| Problem::Unrecorded(handles.to_owned()))
        .or_else(|| agents::timeout(world, world.memory.cut.as_ref()?))
        .or_else(|| first_failure(world, world.memory.cut.as_ref()?))
        .or_else(|| agents::doubt(world))
        .unwrap_or(Problem::Interrupted);
    let patch = content.metadata.patch();
    let finished = patch.annotation(markers::BEING_CREATED, None);
    Some(report(world, failure, Step::Mark(finished)))
}

/// A certain failure says more than a lost reply.
fn first_failure(world: &World, cut: &Cut) -> Option<Problem> {
    let reason_for = |member: &Member| cut.misses.get(&member.volume)?.reason();
    let failed = world.members().filter_map(|it| Some((it, reason_for(it)?)));
    let (member, reason) = failed.min_by_key(|(member, _)| cut.doubts(&member.volume))?;
    let (member, reason) = (member.name.clone(), reason.clone());
    Some(Problem::NotCut { member, reason })
}

fn deadline(world: &World) -> Duration {
    let class = world.class.as_ref().ok();
    class.and_then(|it| it.deadline).unwrap_or(DEFAULT_DEADLINE)
}

fn give_up(world: &World) -> Step {
    let last = world.content.error().unwrap_or(
        "no attempt could start in time: the content came late, or the reconciler was down or busy",
    );
    let (deadline, last) = (deadline(world), last.to_owned());
    let limit = if allowance::is_spent(world) {
        Limit::Freezes(allowance::MOST_FREEZES)
    } else {
        Limit::Deadline(deadline)
    };
    Step::Report(Problem::GaveUp { limit, last })
}

/// Starts an attempt, if every member can be snapshotted and the deadline allows one.
fn start(world: &World) -> Step {
    let content = &world.content;
    // From the request: the content comes late if the snapshot controller was down.
    let group = world.group.iter().map(|group| &group.metadata);
    let metas = group.chain([&content.metadata]);
    let asked = metas.filter_map(|meta| meta.creation_timestamp).min();
    let due = asked.and_then(|asked| asked.checked_add(deadline(world)).ok());
    let is_late = due.is_some_and(|due| due <= world.now.max(world.storage.read_until));
    if is_late || allowance::is_spent(world) {
        return give_up(world);
    }
    // Being attached comes last, so that nobody stops a database only to learn of another cause.
    let requests = match refusal(world).map_or_else(|| agents::requests(world), Err) {
        Ok(requests) => requests,
        Err(problem) => return report(world, problem, Step::Poll),
    };
    if let Some(freeze) = world
        .storage
        .unthawed
        .as_ref()
        .filter(|_| !requests.is_empty())
    {
        let (node, name) = (freeze.spec.node_name.clone(), freeze.metadata.name.clone());
        return report(world, Problem::NotThawed { node, name }, Step::Poll);
    }
    if world.mode == Mode::Observe {
        let (action, count) = ("take", world.storage.members.len());
        return report(world, Problem::Observing { action, count }, Step::Poll);
    }
    let pause = backoff(content.attempt(), LONGEST_PAUSE_BETWEEN_ATTEMPTS);
    let last_ended = world.memory.cut.as_ref().map(|cut| cut.ended);
    let too_soon = last_ended.is_some_and(|then| !world.has_passed(then, pause));
    let is_contested = |it: &Block| it.snapshots.len() + it.rivals >= it.limit;
    if too_soon || allowance::is_too_soon(world) || world.blocks().any(is_contested) {
        return Step::Poll;
    }
    let patch = content.metadata.patch();
    let intent = patch
        .finalizer(markers::CONTENT_FINALIZER, true)
        .annotation(markers::BEING_CREATED, Some("yes"))
        .label(markers::ATTEMPT, Some(&content.attempt().to_string()))
        .label(markers::ATTEMPT_STATE, Some(markers::CUTTING));
    Step::Cut(intent, requests)
}

/// The checks that a whole group passes before any snapshot of it is taken.
fn refusal(world: &World) -> Option<Problem> {
    let selector = world.group.as_ref().and_then(|group| group.selector());
    if world.storage.list_field.is_none() {
        return Some(Problem::NoPairList);
    }
    if world.storage.members.is_empty() {
        return Some(Problem::NoSource);
    }
    if selector.is_some_and(|selector| !selector.match_expressions.is_empty()) {
        return Some(Problem::Expressions);
    }
    if let Err(problem) = &world.class {
        return Some(problem.clone());
    }
    world.members().find_map(unfit)
}

fn unfit(member: &Member) -> Option<Problem> {
    let name = member.name.clone();
    if member.protection == Protection::Held {
        let vm = member.holder.clone().unwrap_or_default();
        return Some(Problem::OutOfCns { member: name, vm });
    }
    if member.protection.is_unexplained(member.cns != Cns::Absent) {
        return Some(Problem::RecordMissing(name));
    }
    if member.volume.as_str().contains(".vmdk") {
        return Some(Problem::InTree(name));
    }
    match &member.cns {
        Cns::File => Some(Problem::FileVolume(name)),
        Cns::Absent | Cns::Forgotten => Some(Problem::Missing(name)),
        Cns::Unknown(reason) => Some(member.unknown(reason)),
        Cns::Block(block) => {
            let mut remedies = zip(&block.keepers, &block.snapshots).map(|(by, it)| by.remedy(it));
            let at_limit = || Problem::AtLimit(name, block.limit, remedies.join("; "));
            match block.unrecorded.first() {
                Some(leftover) => Some(Problem::Unrecorded(handle(leftover))),
                None => (block.snapshots.len() >= block.limit).then(at_limit),
            }
        }
    }
}
