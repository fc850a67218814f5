//! What a restore says before it asks, and when it is done.

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;
use volwarden_shared::{
    Meta, View,
    markers::group::FROZEN_FOR,
    views::{
        PersistentVolume, ReclaimPolicy,
        group::{Consistency, HandlePair},
    },
};

use super::{
    plan::{Holder, Plan, Target},
    world::{Present, World},
};
use crate::{output::age, progress::abridged};

/// Its fields are the output of `-o json`.
#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report {
    namespace: String,
    group: String,
    consistency: Option<String>,
    frozen_for: Option<String>,
    claims: Vec<NewClaim>,
    old_volumes: Vec<OldVolume>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct NewClaim {
    name: String,
    source: String,
    snapshot: String,
    /// `None` while it waits for its first consumer.
    persistent_volume: Option<String>,
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct OldVolume {
    name: String,
    claim: String,
    /// Otherwise the driver deletes it with its last snapshot.
    retained: bool,
    needed_by: Vec<String>,
}

/// A tenant can edit what the group says of itself, but not what its content says.
fn witness(world: &World) -> &Meta {
    world.content().map_or(&world.group.metadata, View::meta)
}

pub(super) fn consistency(world: &World, now: Timestamp) -> String {
    let (group, witness) = (&world.group, witness(world));
    let when = (group.taken_at()).map_or_else(String::new, |at| {
        format!(" was taken {} ago, at {at:.0}, and", age(at, now))
    });
    let how = match Consistency::of(witness) {
        Some(Consistency::Detached) => "is consistent: no volume was attached".to_owned(),
        Some(Consistency::Quiet) => "is consistent: nothing wrote to its volumes".to_owned(),
        Some(Consistency::Frozen) => {
            let stall = witness.annotation(FROZEN_FOR);
            let stall = stall.map_or_else(String::new, |stall| format!(" for {stall}"));
            format!("is consistent: its file systems were frozen{stall}")
        }
        Some(Consistency::Single) => "has one volume, which is crash-consistent".to_owned(),
        Some(Consistency::PerVolume) => {
            "is NOT known to be consistent: each volume is from its own moment".to_owned()
        }
        None => "does not say whether its volumes are from the same moment".to_owned(),
    };
    format!("Group {}{when} {how}.", group.metadata.key())
}

/// What the user may not expect, and does not stop the restore.
pub(super) fn warnings(plan: &Plan, world: &World) -> Vec<String> {
    let mut warnings = Vec::new();
    if let hidden @ [_, ..] = world.hidden().as_slice() {
        warnings.push(format!(
            "you may not read {}, so only the driver will show whether it can restore the group",
            hidden.join(", ")
        ));
    }
    if world.audited.is_hidden {
        warnings.push(
            "you may not read Findings, so whether CNS has lost a snapshot of the group is unknown"
                .to_owned(),
        );
    }
    if plan.unmade(&world.present).next().is_none() {
        let anew = if plan.replaces() {
            "run the command once more after this"
        } else {
            "choose another suffix"
        };
        warnings.push(format!(
            "an earlier run made these claims, and they keep what was written since; to restore anew, {anew}"
        ));
    }
    let selector = world.group.selector().filter(|_| plan.replaces());
    let is_left_out = |claim: &&Meta| {
        let has = |(name, value): (&String, &String)| claim.label(name) == Some(value);
        selector.is_some_and(|it| it.match_labels.iter().all(has))
            && plan.targets.iter().all(|it| it.name != claim.name)
    };
    let left_out = world.present.claims.iter().map(View::meta);
    let left_out = left_out.filter(is_left_out).map(|it| &it.name).join(", ");
    if !left_out.is_empty() {
        warnings.push(format!(
            "these claims match the group's selector but are not in it, and keep their present data: {left_out}"
        ));
    }
    warnings
}

pub(super) fn question(plan: &Plan, present: &Present) -> String {
    let line = |target: &Target| {
        let (name, source) = (&target.name, &target.source);
        let made = format!("{}, class {}", source.size, source.storage_class_name);
        match target.holder(present) {
            Holder::Restored(_) => format!("{name}: is restored already, and stays as it is"),
            Holder::Old(_) => format!("{name}: is deleted, and made anew ({made})"),
            Holder::Nothing | Holder::Stranger(_) => format!("{name}: is made ({made})"),
        }
    };
    let heading = if plan.resumes() {
        "This finishes an interrupted restore. The old volumes are kept:"
    } else if plan.replaces() {
        "These claims go back to that moment. Their present volumes are kept:"
    } else {
        "These claims are restored beside the old:"
    };
    abridged(heading, &plan.targets.iter().map(line).collect_vec())
}

impl Report {
    /// `world` is from before the restore, and `present` from after it.
    pub fn new(plan: &Plan, world: &World, present: &Present) -> Self {
        let claim = |target: &Target| NewClaim {
            name: target.name.clone(),
            source: target.source.name.clone(),
            snapshot: target.snapshot.clone(),
            persistent_volume: (present.claim(&target.name))
                .filter(|claim| claim.is_bound)
                .map(|claim| claim.brief.spec.volume_name.clone()),
        };
        let volumes = world.volumes.iter().flatten().filter(|_| plan.replaces());
        let mut old_volumes =
            (volumes.filter_map(|it| old_volume(it, plan, world, present))).collect_vec();
        old_volumes.sort_by(|one, other| one.claim.cmp(&other.claim));
        Self {
            namespace: plan.group.namespace.clone(),
            group: plan.group.name.clone(),
            consistency: Consistency::of(witness(world)).map(|it| it.to_string()),
            frozen_for: witness(world).annotation(FROZEN_FOR).map(str::to_owned),
            claims: plan.targets.iter().map(claim).collect(),
            old_volumes,
        }
    }

    pub fn text(&self) -> String {
        let mut lines = vec![format!("Restored from group {}:", self.group)];
        for claim in &self.claims {
            let state = match &claim.persistent_volume {
                Some(volume) => format!("is bound to {volume}"),
                None => "gets its data when a pod first uses it; keep the group until then".into(),
            };
            lines.push(format!("  {} {state}", claim.name));
        }
        if !self.old_volumes.is_empty() {
            lines.push(
                "The old PersistentVolumes remain. A group can be restored only while its own exist:"
                    .to_owned(),
            );
        }
        for old in &self.old_volumes {
            let groups = match old.needed_by.as_slice() {
                [] => "no group".to_owned(),
                groups => groups.join(", "),
            };
            let fate = if old.retained {
                ""
            } else {
                ", and deleted once no snapshot needs it"
            };
            let (name, claim) = (&old.name, &old.claim);
            lines.push(format!(
                "  {name} (was {claim}) is needed by {groups}{fate}"
            ));
        }
        lines.join("\n")
    }
}

/// One that an earlier claim of a restored name had, even before this restore.
fn old_volume(
    volume: &PersistentVolume,
    plan: &Plan,
    world: &World,
    present: &Present,
) -> Option<OldVolume> {
    let to = volume.spec.claim_ref.as_ref()?;
    let target = plan.targets.iter().find(|target| target.name == to.name)?;
    let is_new = (present.claim(&to.name)).is_some_and(|claim| claim.meta().uid == to.uid);
    if is_new || to.namespace != plan.group.namespace {
        return None;
    }
    let is_of_it = |handle: &String| {
        HandlePair::split(handle).is_some_and(|(id, _)| volume.volume_id() == Some(id))
    };
    let contents = world.group_contents.iter().flatten();
    let needing = contents.filter(|content| content.snapshot_handles().any(is_of_it));
    Some(OldVolume {
        name: volume.metadata.name.clone(),
        claim: to.name.clone(),
        retained: to.uid == target.old_uid
            || volume.spec.persistent_volume_reclaim_policy == ReclaimPolicy::Retain,
        needed_by: needing
            .map(|it| it.spec.group.name.clone())
            .sorted()
            .collect(),
    })
}
