//! The steps that several phases take.

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use volwarden_shared::Mode;
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::{HandlePair, HandlePairs};
use volwarden_vsphere::Snapshot;

use crate::jobs::groups::problem::Problem;
use crate::jobs::groups::record::{Record, handle};
use crate::jobs::groups::step::{Publication, Step};
use crate::jobs::groups::world::{Member, World};
use crate::volume::is_long;

/// For how long after a call with no known outcome its snapshot is looked for.
const SWEEP_FOR: Duration = Duration::from_mins(10);

/// Reports the problem unless the content says so already, in which case it is `then`.
pub fn report(world: &World, problem: Problem, then: Step) -> Step {
    let is_news = world.content.error() != Some(&problem.to_string());
    if is_news { Step::Report(problem) } else { then }
}

/// The snapshot controller forgets the content of a group that goes before it has its finalizer.
pub fn report_no_group(world: &World) -> Step {
    let problem = Problem::NoGroup(world.content.spec.group.key());
    report(world, problem, idle(world))
}

/// `None` if there is nothing to delete.
pub fn delete(world: &World, doomed: impl Fn(&Snapshot) -> bool) -> Option<Step> {
    let doomed: Vec<_> = world.snapshots().filter(|it| doomed(it)).cloned().collect();
    let (action, count) = ("delete", doomed.len());
    (count > 0).then(|| match world.mode {
        Mode::Enforce => Step::Delete(doomed),
        Mode::Observe => report(world, Problem::Observing { action, count }, Step::Rest),
    })
}

pub fn release(world: &World) -> Step {
    let patch = world.content.metadata.patch();
    let patch = patch.finalizer(markers::CONTENT_FINALIZER, false);
    patch.if_needed().map_or(Step::Rest, Step::Mark)
}

/// Rests, unless a call that was given up on may yet leave a snapshot to sweep.
pub fn idle(world: &World) -> Step {
    let doubted_at = world.memory.doubted_at;
    let watchful = doubted_at.is_some_and(|then| !world.has_passed(then, SWEEP_FOR));
    let may_sweep = world.content.attempt() > 1 && (watchful || world.unknown().is_some());
    if may_sweep { Step::Poll } else { Step::Rest }
}

/// What the present attempt would publish, if it has exactly one snapshot of every member.
pub fn whole_attempt(world: &World) -> Option<Publication> {
    let content = &world.content;
    let (mut pairs, mut times) = (Vec::new(), Vec::new());
    for member in &world.storage.members {
        let block = member.block()?;
        let is_its = |it: &&Snapshot| content.attempt_of(it) == Some(content.attempt());
        let snapshot = block.snapshots.iter().filter(is_its).exactly_one().ok()?;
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
        proof: None,
        list: Some((world.storage.list_field?, HandlePairs(pairs))),
    })
}

/// Waits for a task however long it runs, and names it once that is long.
pub fn await_task(world: &World, member: &Member, task: &str, since: Timestamp) -> Step {
    if !is_long(since, world.now) {
        return Step::Poll;
    }
    let (member, task) = (member.name.clone(), task.to_owned());
    report(world, Problem::TaskRunning { member, task }, Step::Poll)
}
