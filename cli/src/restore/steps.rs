//! The next step of a restore, from the plan and the cluster as it is now.
//!
//! No data depends on the group's mark, which anyone may edit. A claim is deleted only if the user
//! was asked about its UID, it has not changed since its volume was seen under `Retain`, and
//! nothing uses it.

use itertools::Itertools;
use serde_json::json;
use volwarden_shared::{
    Meta, Verb, View, Write,
    markers::group::RESTORING,
    views::{Claim, PersistentVolume, ReclaimPolicy, group::GroupSnapshot},
};

use super::{
    obstacles::{self, Obstacle},
    plan::{Holder, Plan, Target},
    views::WholeClaim,
    world::Present,
};

/// How far this run of the command has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Stage {
    Unmarked,
    /// Of two groups that are marked at once, at least one sees the other's mark here, and yields.
    JustMarked,
    Working,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Step {
    Mark(Write),
    /// Puts the mark back as it was, and stops.
    Yield(Write, Obstacle),
    Write(Vec<Write>),
    /// A line for each claim that is awaited.
    Wait(Vec<String>),
    /// With the write that removes the mark.
    Finish(Option<Write>),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Interruption {
    #[error("the group is being deleted")]
    GroupDeleted,
    #[error("someone else has begun, finished or given up a restore of this group")]
    MarkChanged,
    #[error("someone else has made or deleted a claim {0}")]
    Stranger(String),
    #[error(
        "claim {0} was bound to the free PersistentVolume {1}, and so does not have the snapshot's data"
    )]
    Misbound(String, String),
    #[error("{}", .0.iter().join("; "))]
    Obstacles(Vec<Obstacle>),
}

pub(super) fn next(plan: &Plan, present: &Present, stage: Stage) -> Result<Step, Interruption> {
    for target in &plan.targets {
        if let Holder::Stranger(claim) = target.holder(present) {
            return Err(stranger(target, claim));
        }
    }
    let mut groups = present.groups.iter().map(View::meta);
    let group = groups.find(|group| group.uid == plan.group.uid);
    if plan.unmade(present).next().is_none() {
        return Ok(awaiting(plan, present, group));
    }
    let group = group.filter(|group| !group.is_terminating());
    let group = group.ok_or(Interruption::GroupDeleted)?;
    if plan.replaces() {
        if let Some(step) = marking(plan, present, group, stage)? {
            return Ok(step);
        }
        if let Some(step) = clearing(plan, present) {
            return Ok(step);
        }
    }
    Ok(Step::Write(creations(plan, present).collect()))
}

/// Every kind of write that the restore may make, for a dry run.
pub(super) fn rehearsal(plan: &Plan, present: &Present) -> Vec<Write> {
    let mark = Write::mark::<GroupSnapshot>(&plan.marking(&plan.group));
    let deletions = plan.old_claims(present).map(deletion);
    (plan.replaces().then_some(mark).into_iter())
        .chain(retentions(plan, present))
        .chain(deletions)
        .chain(creations(plan, present))
        .collect()
}

fn stranger(target: &Target, claim: &WholeClaim) -> Interruption {
    if claim.snapshot == target.snapshot && claim.took_another_volume() {
        Interruption::Misbound(target.name.clone(), claim.brief.spec.volume_name.clone())
    } else {
        Interruption::Stranger(target.name.clone())
    }
}

/// `None` once the group is marked, and nothing stands in the way.
fn marking(
    plan: &Plan,
    present: &Present,
    group: &Meta,
    stage: Stage,
) -> Result<Option<Step>, Interruption> {
    let (mark, before) = (
        group.annotation(RESTORING),
        plan.group.annotation(RESTORING),
    );
    let is_ours = mark == Some(&plan.mark());
    if !(is_ours || stage == Stage::Unmarked && mark == before) {
        return Err(Interruption::MarkChanged);
    }
    if let Some(rival) = obstacles::rival(plan, present).filter(|_| stage != Stage::Working) {
        let undo = group.patch().annotation(RESTORING, before);
        return Ok(Some(Step::Yield(
            Write::mark::<GroupSnapshot>(&undo),
            rival,
        )));
    }
    let obstacles = obstacles::to_replacing(plan, present);
    if !obstacles.is_empty() {
        return Err(Interruption::Obstacles(obstacles));
    }
    let patch = plan.marking(group).if_needed().filter(|_| !is_ours);
    Ok(patch.map(|patch| Step::Mark(Write::mark::<GroupSnapshot>(&patch))))
}

/// `None` once the old claims are gone. No new one is made before, so that no pod starts on a mix.
fn clearing(plan: &Plan, present: &Present) -> Option<Step> {
    let retentions: Vec<_> = retentions(plan, present).collect();
    let (going, staying): (Vec<_>, Vec<_>) =
        (plan.old_claims(present)).partition(|claim| claim.meta().is_terminating());
    let held = |claim: &WholeClaim| {
        let (name, finalizers) = (&claim.meta().name, claim.meta().finalizers.join(", "));
        format!("{name}: the old claim is held by {finalizers}")
    };
    if !retentions.is_empty() {
        Some(Step::Write(retentions))
    } else if !staying.is_empty() {
        Some(Step::Write(staying.into_iter().map(deletion).collect()))
    } else if !going.is_empty() {
        Some(Step::Wait(going.into_iter().map(held).collect()))
    } else {
        None
    }
}

/// Covers a volume that is still being bound, but never one that another claim has.
fn retentions<'a>(plan: &'a Plan, present: &'a Present) -> impl Iterator<Item = Write> {
    let is_at_risk = move |volume: &&PersistentVolume| {
        let owner = volume.spec.claim_ref.as_ref().map_or("", |to| &to.uid);
        volume.spec.persistent_volume_reclaim_policy == ReclaimPolicy::Delete
            && plan.old_claims(present).any(|claim| {
                claim.brief.spec.volume_name == volume.metadata.name
                    && (owner.is_empty() || owner == claim.meta().uid)
            })
    };
    present.volumes.iter().filter(is_at_risk).map(|volume| {
        let patch = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
        Write::if_unchanged::<PersistentVolume>(&volume.metadata, Verb::Patch(patch))
    })
}

fn deletion(claim: &WholeClaim) -> Write {
    Write::delete::<Claim>(claim.meta())
}

fn creations<'a>(plan: &'a Plan, present: &'a Present) -> impl Iterator<Item = Write> {
    let namespace = &plan.group.namespace;
    (plan.unmade(present)).map(move |it| Write::create::<Claim>(namespace, it.manifest(namespace)))
}

/// Every new claim exists.
fn awaiting(plan: &Plan, present: &Present, group: Option<&Meta>) -> Step {
    let line = |target: &Target| {
        let claim = present.claim(&target.name)?;
        let events = present.events.iter().rev();
        let events: Vec<_> = events.filter(|it| it.about == claim.meta().uid).collect();
        // Whoever may not read the class learns from the event that it waits for a pod.
        let is_done = claim.is_bound
            || target.waits_for_consumer
            || events.iter().any(|it| it.reason == "WaitForFirstConsumer");
        let failure = events.iter().find(|it| it.reason == "ProvisioningFailed");
        let why = failure.map_or("the driver is restoring it", |event| &event.message);
        (!is_done).then(|| format!("{}: {why}", target.name))
    };
    let lines: Vec<_> = plan.targets.iter().filter_map(line).collect();
    if !lines.is_empty() {
        return Step::Wait(lines);
    }
    // Any other mark is that of a later restore.
    let is_ours = |group: &&Meta| {
        let mark = group.annotation(RESTORING);
        mark.is_some() && (mark == Some(&plan.mark()) || mark == plan.group.annotation(RESTORING))
    };
    let marked = group.filter(|_| plan.replaces()).filter(is_ours);
    let unmarking = marked.map(|group| group.patch().annotation(RESTORING, None));
    Step::Finish(unmarking.map(|patch| Write::mark::<GroupSnapshot>(&patch)))
}
