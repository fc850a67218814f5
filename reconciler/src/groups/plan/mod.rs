//! The next step for one content. Pure: the same world gives the same step, before or after a crash.
//!
//! ```text
//!            check every member, mark `cutting`            whole and undisturbed
//! attempt N ───────────────────────────────────▶ cutting ───────────────────────▶ published
//!     ▲                                             │ otherwise, once no call can still land
//!     └── delete its snapshots, report ◀── N + 1 ◀──┘
//! ```

mod preprovisioned;
mod published;
mod refusal;
#[cfg(test)]
mod tests;
mod unpublished;

use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::{
    MetaPatch, Mode,
    markers::group as markers,
    views::group::{HandlePair, HandlePairs, ListField},
};
use volwarden_vsphere::Snapshot;

use super::{
    imported::Tie,
    problem::Problem,
    record::{Record, handle},
    world::World,
};

/// The longest that a call with no known outcome is waited or looked for.
const LONGEST_DOUBT: Duration = Duration::from_mins(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Store the intent, and then snapshot every member.
    Cut(MetaPatch),
    Publish(Publication),
    Delete(Vec<Snapshot>),
    Mark(MetaPatch),
    Tie(Vec<Tie>),
    Report(Problem),
    /// Look again after a pause: what it waits for raises no event.
    Poll,
    Rest,
}

/// The one status write that makes a group ready.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Publication {
    pub group_handle: String,
    pub created: Timestamp,
    /// `None` for a pre-provisioned content, whose spec already has the handles.
    pub list: Option<(ListField, HandlePairs)>,
    /// `None` unless we cut several volumes.
    pub skew: Option<Duration>,
}

pub fn plan(world: &World) -> Step {
    match &world.content.spec.source.preprovisioned {
        Some(given) => preprovisioned::plan(world, given),
        None if world.content.is_published() => published::plan(world),
        None => unpublished::plan(world),
    }
}

/// Reports the problem unless the content says so already, in which case it is `then`.
fn report(world: &World, problem: Problem, then: Step) -> Step {
    if world.content.error() == problem.to_string() {
        then
    } else {
        Step::Report(problem)
    }
}

/// The snapshot controller forgets the content of a group that goes before it has its finalizer.
fn report_no_group(world: &World) -> Step {
    let problem = Problem::NoGroup(world.content.spec.group.key());
    report(world, problem, idle(world))
}

/// `None` if there is nothing to delete.
fn delete(world: &World, doomed: impl Fn(&Snapshot) -> bool) -> Option<Step> {
    let doomed: Vec<_> = world
        .snapshots()
        .filter(|snapshot| doomed(snapshot))
        .cloned()
        .collect();
    match (doomed.len(), world.mode) {
        (0, _) => None,
        (_, Mode::Enforce) => Some(Step::Delete(doomed)),
        (count, Mode::Observe) => Some(report(
            world,
            Problem::Observing {
                action: "delete",
                count,
            },
            Step::Rest,
        )),
    }
}

fn release(world: &World) -> Step {
    let patch = world
        .content
        .metadata
        .patch()
        .finalizer(markers::CONTENT_FINALIZER, false);
    patch.if_needed().map_or(Step::Rest, Step::Mark)
}

/// Rests, unless a call that was given up on may yet leave a snapshot to sweep.
fn idle(world: &World) -> Step {
    let doubted_at = world.memory.doubted_at;
    let watchful = doubted_at.is_some_and(|then| !world.has_passed(then, LONGEST_DOUBT));
    if world.content.attempt() > 1 && (watchful || world.unknown().is_some()) {
        Step::Poll
    } else {
        Step::Rest
    }
}

/// What the present attempt would publish, if it has exactly one snapshot of every member.
fn whole_attempt(world: &World) -> Option<Publication> {
    let content = &world.content;
    let (mut pairs, mut times) = (Vec::new(), Vec::new());
    for member in &world.storage.members {
        let block = member.block()?;
        let mut taken = block
            .snapshots
            .iter()
            .filter(|snapshot| content.attempt_of(snapshot) == Some(content.attempt()));
        let (Some(snapshot), None) = (taken.next(), taken.next()) else {
            return None;
        };
        times.push(snapshot.created);
        pairs.push(HandlePair {
            volume_handle: member.volume.to_string(),
            snapshot_handle: handle(snapshot),
            creation_time: snapshot.created.as_nanosecond().try_into().ok(),
            ready_to_use: Some(true),
            restore_size: block.capacity_bytes.try_into().ok(),
        });
    }
    let (first, last) = (*times.iter().min()?, *times.iter().max()?);
    Some(Publication {
        group_handle: format!("groupsnapshot-{}", content.spec.group.uid),
        created: first,
        skew: (pairs.len() > 1).then(|| last.duration_since(first).unsigned_abs()),
        list: Some((world.storage.list_field?, HandlePairs(pairs))),
    })
}

/// Whole milliseconds, rounded up so that it never understates.
pub fn format_skew(skew: Duration) -> String {
    format!("{}ms", skew.as_nanos().div_ceil(1_000_000))
}
