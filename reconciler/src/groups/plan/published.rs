//! A published group, which is never rolled back: it is tidied, kept, and in the end deleted.

use volwarden_shared::markers::group as markers;
use volwarden_vsphere::Snapshot;

use super::{Step, delete, format_skew, idle, release, report, whole_attempt};
use crate::groups::{
    problem::Problem,
    record::{Record, handle},
    world::{Cns, World},
};

pub fn plan(world: &World) -> Step {
    let content = &world.content;
    if world.is_deleting() && content.spec.deletion_policy == "Delete" {
        // By description, not by the list: an erased list leaks nothing, and a forged one takes nothing.
        return delete_and_release(world, |snapshot| content.attempt_of(snapshot).is_some());
    }
    if content.is_cutting() {
        return finish(world);
    }
    let is_stray = |snapshot: &Snapshot| {
        content
            .attempt_of(snapshot)
            .is_some_and(|attempt| attempt < content.attempt())
            && content
                .status
                .pairs
                .0
                .iter()
                .all(|pair| pair.snapshot_handle != handle(snapshot))
    };
    if let Some(step) = delete(world, is_stray) {
        return step;
    }
    if world.is_deleting() {
        return release(world);
    }
    // A write through an old API version erases the list, and a failed sweep leaves its error.
    let listed = &content.status.pairs;
    let repair = whole_attempt(world).filter(|publication| {
        let mut lists = publication.list.iter();
        listed.is_empty()
            || (!content.error().is_empty() && lists.all(|(_, pairs)| pairs.same_handles(listed)))
    });
    match repair {
        Some(publication) => Step::Publish(publication),
        None if world.unknown().is_some() => Step::Poll,
        None => idle(world),
    }
}

fn finish(world: &World) -> Step {
    let skew = whole_attempt(world)
        .and_then(|publication| publication.skew)
        .map(format_skew);
    let patch = world.content.metadata.patch();
    Step::Mark(
        patch
            .label(markers::ATTEMPT_STATE, Some(markers::PUBLISHED))
            .annotation(markers::BEING_CREATED, None)
            .annotation(markers::SKEW, skew.as_deref()),
    )
}

/// Releases the content only once vCenter shows that none of its snapshots is left.
pub fn delete_and_release(world: &World, is_its: impl Fn(&Snapshot) -> bool) -> Step {
    if let Some(step) = delete(world, is_its) {
        return step;
    }
    // CNS can forget a volume whose disk, snapshots and all, is fine. One that a VM holds has none.
    let mut absent = world
        .storage
        .members
        .iter()
        .filter(|member| member.cns == Cns::Absent);
    let forgotten = absent.find(|member| member.has_pv && member.held_by.is_none());
    let forgotten = forgotten.map(|member| Problem::Unreachable(member.name.clone()));
    match world.unknown().or(forgotten) {
        Some(problem) => report(world, problem, Step::Poll),
        None => release(world),
    }
}
