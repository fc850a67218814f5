//! A published group, which is never rolled back: it is tidied, kept, and in the end deleted.

use volwarden_shared::markers::group as markers;
use volwarden_vsphere::Snapshot;

use super::{Step, delete, format_skew, idle, release, report, report_no_group, whole_attempt};
use crate::{
    groups::{
        problem::Problem,
        record::{Record, handle},
        world::{Cns, World},
    },
    protection::Protection,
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
    if world.is_left_behind() {
        return report_no_group(world);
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
    release_once_none_is_left(world)
}

/// For a content of which CNS lists no snapshot. That proves nothing of a volume that CNS has forgotten.
pub fn release_once_none_is_left(world: &World) -> Step {
    let deletes = world.content.spec.deletion_policy == "Delete";
    let mut members = world.storage.members.iter();
    // A disk with snapshots is never given to a VM.
    let forgotten = members
        .find(|member| member.cns == Cns::Forgotten && member.protection != Protection::Held);
    let forgotten = forgotten
        .filter(|_| deletes)
        .map(|member| Problem::Unreachable(member.name.clone()));
    match world.unknown().or(forgotten) {
        Some(problem) => report(world, problem, Step::Poll),
        None => release(world),
    }
}
