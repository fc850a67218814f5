//! From a new content to a published one, or back to no snapshot at all.

use std::time::Duration;

use volwarden_shared::{Mode, markers::group as markers};

use super::{
    LONGEST_DOUBT, Step, delete, idle, published::release_once_none_is_left, refusal, report,
    report_no_group, whole_attempt,
};
use crate::{
    groups::{
        problem::Problem,
        record::{Record, handle},
        world::{Cut, DETACHES_REMEMBERED, Member, World},
    },
    queue::backoff,
};

/// A snapshot that comes hours after it was asked for would surprise, so there is always a deadline.
const DEFAULT_DEADLINE: Duration = Duration::from_mins(10);
const LONGEST_PAUSE_BETWEEN_ATTEMPTS: Duration = Duration::from_mins(1);

pub fn plan(world: &World) -> Step {
    let content = &world.content;
    if content.is_cutting() {
        return conclude(world);
    }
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
    if !world.may_publish() {
        return idle(world);
    }
    if let Some(handles) = unrecorded {
        return report(world, Problem::Unrecorded(handles.to_owned()), idle(world));
    }
    start(world)
}

/// Publishes the attempt whose calls were sent, or abandons it.
fn conclude(world: &World) -> Step {
    if let Some(problem) = world.unknown() {
        return report(world, problem, Step::Poll);
    }
    let Some(cut) = world.memory.of_attempt(world.content.attempt()) else {
        return Step::Poll;
    };
    match whole_attempt(world) {
        Some(publication) if world.may_publish() && is_sound(world, cut) => {
            Step::Publish(publication)
        }
        None if cut.in_doubt && !has_settled(world, cut) => Step::Poll,
        _ => abandon(world, cut),
    }
}

/// Whether a whole attempt keeps the class's promise.
fn is_sound(world: &World, cut: &Cut) -> bool {
    let stayed_detached = |started| {
        let mut blocks = world.storage.members.iter().filter_map(Member::block);
        blocks.all(|block| !block.attached && block.detached_at.is_none_or(|then| then < started))
    };
    let was_quiet = cut.started.is_some_and(|started| {
        stayed_detached(started) && !world.has_passed(started, DETACHES_REMEMBERED)
    });
    cut.unrecorded.is_empty() && world.class.is_ok() && (was_quiet || !world.needs_quiet())
}

/// Other clients' tasks look like ours, so on a busy vCenter only time ends the wait.
fn has_settled(world: &World, cut: &Cut) -> bool {
    world.has_passed(cut.ended, world.settle_time)
        && (!world.storage.tasks_running || world.has_passed(cut.ended, LONGEST_DOUBT))
}

/// The number advances before anything is deleted, so a half-deleted attempt is never adopted.
fn abandon(world: &World, cut: &Cut) -> Step {
    let next = world.content.attempt().saturating_add(1).to_string();
    let patch = world.content.metadata.patch();
    let patch = patch
        .label(markers::ATTEMPT, Some(&next))
        .label(markers::ATTEMPT_STATE, None);
    // One that CNS lists after all is rolled back with the rest.
    let mut leftovers = cut.unrecorded.clone();
    leftovers.retain(|leftover| world.snapshots().all(|listed| handle(listed) != *leftover));
    if leftovers.is_empty() {
        return Step::Mark(patch);
    }
    Step::Mark(patch.annotation(markers::UNRECORDED, Some(&leftovers.join(", "))))
}

/// `None` once the abandoned attempts have left nothing and their failure is on the content.
fn roll_back(world: &World) -> Option<Step> {
    let content = &world.content;
    let latest = world
        .snapshots()
        .filter_map(|snapshot| content.attempt_of(snapshot))
        .max();
    if let Some(used) = latest.filter(|used| *used >= content.attempt()) {
        // Someone has removed our labels. Here too the number must advance first.
        let next = used.saturating_add(1).to_string();
        return Some(Step::Mark(
            content
                .metadata
                .patch()
                .label(markers::ATTEMPT, Some(&next)),
        ));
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
        .or_else(|| world.memory.cut.as_ref()?.failure.clone())
        .unwrap_or(Problem::Interrupted);
    let finished = content
        .metadata
        .patch()
        .annotation(markers::BEING_CREATED, None);
    Some(report(world, failure, Step::Mark(finished)))
}

/// Starts an attempt, if every member can be snapshotted and the deadline allows one.
fn start(world: &World) -> Step {
    let content = &world.content;
    let deadline = world
        .class
        .as_ref()
        .ok()
        .and_then(|class| class.deadline)
        .unwrap_or(DEFAULT_DEADLINE);
    // From the request: the content comes late if the snapshot controller was down.
    let metas = world
        .group
        .iter()
        .map(|group| &group.metadata)
        .chain([&content.metadata]);
    let asked = metas.filter_map(|meta| meta.creation_timestamp).min();
    let due = asked.and_then(|asked| asked.checked_add(deadline).ok());
    if due.is_some_and(|due| due <= world.now.max(world.storage.read_until)) {
        let last = match content.error() {
            "" => {
                "no attempt could start in time: the content came late, or the reconciler was down or busy"
            }
            error => error,
        };
        return Step::Report(Problem::GaveUp {
            deadline,
            last: last.to_owned(),
        });
    }
    if let Some(problem) = refusal::of(world) {
        return report(world, problem, Step::Poll);
    }
    if world.mode == Mode::Observe {
        let problem = Problem::Observing {
            action: "take",
            count: world.storage.members.len(),
        };
        return report(world, problem, Step::Poll);
    }
    let pause = backoff(content.attempt(), LONGEST_PAUSE_BETWEEN_ATTEMPTS);
    let too_soon = world
        .memory
        .cut
        .as_ref()
        .is_some_and(|cut| !world.has_passed(cut.ended, pause));
    let mut blocks = world.storage.members.iter().filter_map(Member::block);
    if too_soon || blocks.any(|block| block.snapshots.len() + block.rivals >= block.limit) {
        return Step::Poll;
    }
    let patch = content
        .metadata
        .patch()
        .finalizer(markers::CONTENT_FINALIZER, true);
    Step::Cut(
        patch
            .annotation(markers::BEING_CREATED, Some("yes"))
            .label(markers::ATTEMPT, Some(&content.attempt().to_string()))
            .label(markers::ATTEMPT_STATE, Some(markers::CUTTING)),
    )
}
