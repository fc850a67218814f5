//! A content that an administrator made for snapshots that exist already.

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::views::group::{
    GroupSnapshot, HandlePair, PreprovisionedHandles, VolumeSnapshotContent,
};
use volwarden_shared::{Mode, Verb, View, Write};

use super::common::{release, report, report_no_group};
use super::published::delete_and_release;
use crate::jobs::groups::imported::{Imported, Owned, OwnedSnapshot};
use crate::jobs::groups::problem::Problem;
use crate::jobs::groups::record::{Record, handle};
use crate::jobs::groups::step::{Publication, Step};
use crate::jobs::groups::world::World;

pub fn plan(world: &World, given: &PreprovisionedHandles) -> Step {
    let content = &world.content;
    if world.is_deleting() {
        // A content that was never accepted may hold someone's typing mistake: it deletes nothing.
        if content.is_published() && content.spec.deletion_policy == "Delete" {
            return delete_and_release(world, |it| given.snapshot_handles.contains(&handle(it)));
        }
        return release(world);
    }
    if world.is_left_behind() {
        return report_no_group(world);
    }
    if content.status.ready_to_use && content.status.error.is_none() {
        // A tied member's snapshot is ours to delete, which in observe mode we would not.
        let members = world.imported.iter();
        let ties = members.filter_map(|it| tie(world, it)).collect_vec();
        // The snapshot controller fails a member whose group it cannot find, as Velero's stub has none.
        let is_due = world.mode == Mode::Enforce && world.group.is_some() && !ties.is_empty();
        return if is_due { Step::Tie(ties) } else { Step::Rest };
    }
    match first_cut(world, given) {
        Ok(created) => Step::Publish(Publication {
            group_handle: given.group_handle.clone(),
            created,
            list: None,
            skew: None,
            proof: None,
        }),
        Err(problem @ (Problem::NoSource | Problem::BadHandle(_))) => {
            report(world, problem, Step::Rest)
        }
        Err(problem) => report(world, problem, Step::Poll),
    }
}

/// The next write that ties a member to its group, if one is due.
fn tie(world: &World, Imported { content, snapshot }: &Imported) -> Option<Write> {
    let handle = &world.content.status.group_handle;
    let (member, bound) = (&content.metadata, &world.content.spec.group);
    let Some(tied_to) = content.group_handle() else {
        // From the group's handle, the snapshot controller does the rest.
        let patch = Verb::PatchStatus(json!({"status": {"volumeGroupSnapshotHandle": handle}}));
        return Some(Write::if_unchanged::<VolumeSnapshotContent>(member, patch));
    };
    // Except that it adds no owner to a snapshot that is ready already.
    let (Owned { meta, owners }, group) = (&snapshot.as_ref()?.metadata, world.group.as_ref()?);
    let is_owned = owners.iter().any(|owner| owner["uid"] == bound.uid);
    if tied_to != handle || is_owned || group.metadata.is_terminating() {
        return None;
    }
    let kind = GroupSnapshot::KIND;
    let version = world.group_version.map(|version| kind.api_version(version));
    let owner =
        json!({"apiVersion": version, "kind": kind.name, "name": bound.name, "uid": bound.uid});
    let owners: Vec<_> = owners.iter().chain([&owner]).collect();
    let patch = Verb::Patch(json!({"metadata": {"ownerReferences": owners}}));
    Some(Write::if_unchanged::<OwnedSnapshot>(meta, patch))
}

/// When the earliest of the snapshots was taken, if CNS has them all.
fn first_cut(world: &World, given: &PreprovisionedHandles) -> Result<Timestamp, Problem> {
    let handles = &given.snapshot_handles;
    if let Some(malformed) = handles.iter().find(|it| HandlePair::split(it).is_none()) {
        return Err(Problem::BadHandle(malformed.clone()));
    }
    if let Some(problem) = world.unknown() {
        return Err(problem);
    }
    let times = handles.iter().map(|given| {
        let snapshot = world.snapshots().find(|it| handle(it) == *given);
        let created = snapshot.map(|snapshot| snapshot.created);
        created.ok_or_else(|| Problem::NoSnapshot(given.clone()))
    });
    let times = times.collect::<Result<Vec<_>, _>>()?;
    times.into_iter().min().ok_or(Problem::NoSource)
}
