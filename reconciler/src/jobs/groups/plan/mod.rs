//! The next step for one content. Pure: the same world gives the same step, before or after a crash.
//!
//! ```text
//!            check every member, mark `cutting`            whole and undisturbed
//! attempt N ───────────────────────────────────▶ cutting ───────────────────────▶ published
//!     ▲                                             │ otherwise, once no call can still land
//!     └── delete its snapshots, report ◀── N + 1 ◀──┘
//! ```

mod agents;
mod allowance;
mod common;
mod preprovisioned;
mod published;
#[cfg(test)]
mod tests;
mod unpublished;

use self::common::{await_task, report};
use super::freeze;
use super::problem::Problem;
use super::record::{Phase, Record, handle};
use super::step::Step;
use super::world::World;

const STILL_LISTED: &str = "it is still listed; check that its datastore is accessible";

pub fn plan(world: &World) -> Step {
    let content = &world.content;
    if let Some(step) = freeze::tidy(&world.freezes, Some(content)) {
        return step;
    }
    let step = match (&content.spec.source.preprovisioned, content.phase()) {
        (Some(given), _) => preprovisioned::plan(world, given),
        (None, Phase::Waiting) => unpublished::plan(world),
        (None, Phase::Cutting) => unpublished::conclude(world),
        (None, Phase::Publishing | Phase::Published) => published::plan(world),
        // The label comes first, since another error would replace the message.
        (None, Phase::GaveUp) => content
            .giving_up()
            .map_or_else(|| unpublished::plan(world), Step::Mark),
    };
    let held_up = held_up(world, &step).or_else(|| repeated(world, &step));
    held_up.unwrap_or(step)
}

/// Nothing is decided while a task of the content's own runs, and no call is sent while anyone's does (S3).
fn held_up(world: &World, step: &Step) -> Option<Step> {
    let sends = matches!(step, Step::Cut(..) | Step::Delete(_));
    let task = world.members().find_map(|member| {
        let (operation, is_own) = member.running.as_ref()?;
        (*is_own || sends).then(|| await_task(world, member, &operation.task, operation.sent_at))
    });
    task.or((sends && world.storage.node_is_busy).then_some(Step::Poll))
}

/// A deletion that has just failed, or a step that succeeded and is needed again, is followed by a pause.
fn repeated(world: &World, step: &Step) -> Option<Step> {
    let had_no_effect = world.memory.last.as_ref() == Some(step);
    let Step::Delete(doomed) = step else {
        return had_no_effect.then_some(Step::NoEffect);
    };
    let (snapshot, reason) = match &world.memory.undeleted {
        Some((volume, reason)) => (doomed.iter().find(|it| it.volume == *volume)?, &**reason),
        None if had_no_effect => (doomed.first()?, STILL_LISTED),
        None => return None,
    };
    let (handle, reason) = (handle(snapshot), reason.to_owned());
    let problem = Problem::NotDeleted { handle, reason };
    Some(report(world, problem, Step::Poll))
}
