//! A content that an administrator made for snapshots that exist already.

use jiff::Timestamp;
use volwarden_shared::{
    Mode,
    views::group::{HandlePair, PreprovisionedHandles},
};

use super::{Publication, Step, published::delete_and_release, release, report, report_no_group};
use crate::groups::{
    imported::{Imported, Tie},
    problem::Problem,
    record::{Record, handle},
    world::World,
};

pub fn plan(world: &World, given: &PreprovisionedHandles) -> Step {
    let content = &world.content;
    if world.is_deleting() {
        // A content that was never accepted may hold someone's typing mistake: it deletes nothing.
        return if content.is_published() && content.spec.deletion_policy == "Delete" {
            delete_and_release(world, |snapshot| {
                given.snapshot_handles.contains(&handle(snapshot))
            })
        } else {
            release(world)
        };
    }
    if world.is_left_behind() {
        return report_no_group(world);
    }
    if content.status.ready_to_use && content.status.error.is_none() {
        return tie(world);
    }
    match first_cut(world, given) {
        Ok(created) => Step::Publish(Publication {
            group_handle: given.group_handle.clone(),
            created,
            list: None,
            skew: None,
        }),
        Err(problem @ (Problem::NoSource | Problem::BadHandle(_))) => {
            report(world, problem, Step::Rest)
        }
        Err(problem) => report(world, problem, Step::Poll),
    }
}

/// A tied member's snapshot is ours to delete, which in observe mode we would not.
fn tie(world: &World) -> Step {
    let group = world.group.as_ref().map(|group| &group.metadata);
    let group = group.filter(|group| !group.is_terminating());
    let next = |Imported { content, snapshot }: &Imported| match content.group_handle() {
        None => Some(Tie::Handle(content.metadata.clone())),
        Some(handle) => {
            let snapshot = &snapshot.as_ref()?.metadata;
            let is_due =
                handle == world.content.status.group_handle && !snapshot.has_owner(&group?.uid);
            is_due.then(|| Tie::Owner(snapshot.clone()))
        }
    };
    let ties: Vec<_> = world.imported.iter().filter_map(next).collect();
    if ties.is_empty() || world.mode == Mode::Observe {
        Step::Rest
    } else {
        Step::Tie(ties)
    }
}

/// When the earliest of the snapshots was taken, if CNS has them all.
fn first_cut(world: &World, given: &PreprovisionedHandles) -> Result<Timestamp, Problem> {
    let handles = &given.snapshot_handles;
    if let Some(malformed) = handles
        .iter()
        .find(|given| HandlePair::split(given).is_none())
    {
        return Err(Problem::BadHandle(malformed.clone()));
    }
    if let Some(problem) = world.unknown() {
        return Err(problem);
    }
    let times = handles.iter().map(|given| {
        let snapshot = world
            .snapshots()
            .find(|snapshot| handle(snapshot) == *given);
        snapshot
            .map(|snapshot| snapshot.created)
            .ok_or_else(|| Problem::NoSnapshot(given.clone()))
    });
    let times = times.collect::<Result<Vec<_>, _>>()?;
    times.into_iter().min().ok_or(Problem::NoSource)
}
