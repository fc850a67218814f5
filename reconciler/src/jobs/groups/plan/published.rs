//! A published group, which is never rolled back: it is tidied, kept, and in the end deleted.

use volwarden_vsphere::Snapshot;

use super::common::{delete, idle, release, report, report_no_group, whole_attempt};
use crate::jobs::groups::problem::Problem;
use crate::jobs::groups::record::{Phase, Record, handle};
use crate::jobs::groups::step::Step;
use crate::jobs::groups::world::{Cns, Member, World};
use crate::volume::Protection;

pub fn plan(world: &World) -> Step {
    let content = &world.content;
    if world.is_deleting() && content.spec.deletion_policy == "Delete" {
        // By description, not by the list: an erased list leaks nothing, and a forged one takes nothing.
        return delete_and_release(world, |snapshot| content.attempt_of(snapshot).is_some());
    }
    if content.phase() == Phase::Publishing {
        return Step::Finish(whole_attempt(world).and_then(|publication| publication.skew));
    }
    let listed = &content.status.pairs;
    let is_abandoned = |it: &Snapshot| {
        let (attempt, handle) = (content.attempt_of(it), handle(it));
        attempt.is_some_and(|attempt| attempt < content.attempt())
            && listed.0.iter().all(|pair| pair.snapshot_handle != handle)
    };
    if let Some(step) = delete(world, is_abandoned) {
        return step;
    }
    if world.is_deleting() {
        return release(world);
    }
    if world.is_left_behind() {
        return report_no_group(world);
    }
    // A write through an old API version erases the list, and a failed sweep leaves its error.
    let repair = whole_attempt(world).filter(|publication| {
        let mut lists = publication.list.iter();
        listed.is_empty()
            || (content.error().is_some() && lists.all(|(_, pairs)| pairs.same_handles(listed)))
    });
    match repair {
        Some(publication) => Step::Publish(publication),
        None if world.unknown().is_some() => Step::Poll,
        None => idle(world),
    }
}

/// Releases the content only once vCenter shows that none of its snapshots is left.
pub fn delete_and_release(world: &World, is_its: impl Fn(&Snapshot) -> bool) -> Step {
    delete(world, is_its).unwrap_or_else(|| release_once_none_is_left(world))
}

/// For a content of which CNS lists no snapshot. That proves nothing of a volume that CNS has forgotten.
pub fn release_once_none_is_left(world: &World) -> Step {
    let deletes = world.content.spec.deletion_policy == "Delete";
    // A disk with snapshots is never given to a VM.
    let is_lost = |it: &&Member| it.cns == Cns::Forgotten && it.protection != Protection::Held;
    let forgotten = world.members().find(is_lost).filter(|_| deletes);
    let forgotten = forgotten.map(|member| Problem::Unreachable(member.name.clone()));
    match world.unknown().or(forgotten) {
        Some(problem) => report(world, problem, Step::Poll),
        None => release(world),
    }
}
