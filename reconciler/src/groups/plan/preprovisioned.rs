//! A content that an administrator made for snapshots that exist already.

use jiff::Timestamp;
use volwarden_shared::views::group::{HandlePair, PreprovisionedHandles};

use super::{Publication, Step, published::delete_and_release, release, report};
use crate::groups::{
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
    if content.status.ready_to_use {
        return Step::Rest;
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
