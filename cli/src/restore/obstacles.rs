//! What would make a restore fail, or do harm. Each is found before the first write.

use itertools::Itertools;
use serde_json::{Value, json};
use volwarden_shared::{
    View,
    api::{Blocker, OrphanState},
    markers::DRIVER,
    views::{PersistentVolume, VolumePhase, bytes},
};

use super::{
    plan::{Holder, Plan, Target, command_to_unmark},
    views::Quota,
    world::{Present, World},
};
use crate::members::text;

const PER_CLASS: &str = ".storageclass.storage.k8s.io/";
/// The reasons for which a sync pass fails a volume whose disk CNS cannot find.
const NO_DISK: [&str; 2] = ["DiskNotFound", "StaleEntry"];

#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub(super) enum Obstacle {
    #[error(
        "you may not read {0}, which it takes to replace a claim safely; ask a cluster administrator, \
         or use --suffix"
    )]
    Hidden(String),
    #[error(
        "group {group} is being restored onto the same claims; finish that by running its command \
         again, or give it up with: {command}"
    )]
    Rival { group: String, command: String },
    #[error("claim {0} exists, and is not from this group; choose another suffix")]
    NameTaken(String),
    #[error("claim {claim} is used by {user}; stop it, and wait until it has let go")]
    InUse { claim: String, user: String },
    #[error(
        "StatefulSet {name} is not scaled to zero; run: kubectl scale -n {namespace} statefulset {name} --replicas 0"
    )]
    NotScaledDown { namespace: String, name: String },
    #[error(
        "StatefulSet {0} deletes its claims when it is scaled down; before you scale it, set its \
         persistentVolumeClaimRetentionPolicy.whenScaled to Retain"
    )]
    DeletesClaims(String),
    #[error(
        "PersistentVolume {0} is being deleted, and would go with its claim; use --suffix, which keeps both"
    )]
    VolumeDeleting(String),
    #[error("the driver restores only from a volume that CNS has, and that of claim {0} {1}")]
    SourceGone(String, String),
    #[error("claim {0} had no storage class, and the driver needs one; give --storage-class")]
    NoClass(String),
    #[error(
        "there is no storage class {0:?} of the vSphere driver; create it, or give --storage-class"
    )]
    BadClass(String),
    #[error(
        "Kubernetes would bind claim {claim} to the free PersistentVolume {volume}, and restore nothing; \
         reserve that for another claim, or give it another class"
    )]
    FreeVolume { claim: String, volume: String },
    #[error("the claims would exceed {limit} of ResourceQuota {quota}; raise it")]
    Quota { quota: String, limit: String },
}

pub(super) fn of(plan: &Plan, world: &World) -> Vec<Obstacle> {
    let present = &world.present;
    let mut found = Vec::new();
    if plan.replaces() {
        let hidden = world.hidden().join(", ");
        if !hidden.is_empty() && plan.old_claims(present).next().is_some() {
            found.push(Obstacle::Hidden(hidden));
        }
        found.extend(rival(plan, present));
        found.extend(to_replacing(plan, present));
    }
    for target in plan.unmade(present) {
        if let Holder::Stranger(_) = target.holder(present) {
            found.push(Obstacle::NameTaken(target.name.clone()));
        }
        let gone = why_source_is_gone(&target.source.volume_handle, world);
        found.extend(gone.map(|why| Obstacle::SourceGone(target.source.name.clone(), why)));
        found.extend(class(target, world));
        let mut volumes = world.volumes.iter().flatten();
        let free = volumes.find(|volume| would_bind(target, volume));
        found.extend(free.map(|volume| Obstacle::FreeVolume {
            claim: target.name.clone(),
            volume: volume.metadata.name.clone(),
        }));
    }
    for quota in world.quotas.iter().flatten() {
        found.extend(exceeded(quota, plan, present));
    }
    found.into_iter().unique().collect()
}

pub(super) fn rival(plan: &Plan, present: &Present) -> Option<Obstacle> {
    plan.rival(present).map(|rival| Obstacle::Rival {
        group: rival.metadata.name.clone(),
        command: command_to_unmark(&rival.metadata),
    })
}

/// Those that can arise at any moment, and so are looked for before each step too.
pub(super) fn to_replacing(plan: &Plan, present: &Present) -> Vec<Obstacle> {
    let mut found = Vec::new();
    // Even where a claim is gone, a StatefulSet would make an empty one first.
    for set in present.stateful_sets.iter().flatten() {
        let name = &set.metadata.name;
        if set.deletes_claims_when_scaled && plan.unmade(present).any(|it| set.makes(&it.name)) {
            found.push(Obstacle::DeletesClaims(name.clone()));
        } else if !set.is_scaled_to_zero && plan.unmade(present).any(|it| set.uses(&it.name)) {
            found.push(Obstacle::NotScaledDown {
                namespace: set.metadata.namespace.clone(),
                name: name.clone(),
            });
        }
    }
    for claim in plan.old_claims(present) {
        let name = &claim.meta().name;
        let pods = (present.pods.iter().flatten())
            .filter(|pod| pod.claims.contains(name))
            .map(|pod| format!("pod {}", pod.metadata.name));
        let vms = (present.vms.iter().flatten())
            .filter(|vm| vm.claims().any(|claim| claim == name))
            .map(|vm| format!("VM {}", vm.metadata.name));
        let is_on_a_vm = claim.brief.is_protected() || claim.brief.used_by().next().is_some();
        let unnamed = is_on_a_vm.then(|| "a VM or a VM's snapshot".to_owned());
        let user = pods.chain(vms).chain(unnamed).next();
        found.extend(user.map(|user| Obstacle::InUse {
            claim: name.clone(),
            user,
        }));
    }
    let deleting = (present.volumes.iter()).filter(|it| it.metadata.is_terminating());
    found.extend(deleting.map(|it| Obstacle::VolumeDeleting(it.metadata.name.clone())));
    found
}

/// The plugin cannot ask CNS, so it goes by what the reconciler last saw there.
fn why_source_is_gone(id: &str, world: &World) -> Option<String> {
    world.volumes.as_ref().and(world.member_contents.as_ref())?;
    if let Some(volume) = world.volume_with_id(id) {
        let name = &volume.metadata.name;
        if volume.is_protected() {
            return Some(format!(
                "is out of CNS; `kubectl volwarden explain pv/{name}` says why"
            ));
        }
        let passes = world.full_syncs.iter().flat_map(|it| &it.status.last_pass);
        let mut failures = passes.flat_map(|pass| &pass.failures);
        let failure =
            failures.find(|it| it.volume == id && NO_DISK.contains(&it.reason.as_str()))?;
        return Some(format!(
            "was missing in the last sync pass: {}",
            failure.message
        ));
    }
    let mut orphans = world.orphans.as_ref()?.iter();
    match orphans
        .find(|it| it.spec.volume_id == id)
        .map(|it| &it.status)
    {
        None => Some(format!(
            "({id}) has neither a PersistentVolume nor an OrphanVolume; `kubectl volwarden sync` \
             finds it if CNS still has it"
        )),
        Some(status) if status.state == OrphanState::Unregistered => Some(format!(
            "has left CNS; if its disk remains, `kubectl volwarden orphans pv {id}` brings it back"
        )),
        Some(status) if status.blocked_by == Some(Blocker::StaleEntry) => {
            Some(format!("has lost its disk: {}", status.message))
        }
        Some(_) => None,
    }
}

fn class(target: &Target, world: &World) -> Option<Obstacle> {
    let name = &target.source.storage_class_name;
    if name.is_empty() {
        return Some(Obstacle::NoClass(target.source.name.clone()));
    }
    let mut classes = world.classes.as_ref()?.iter();
    let is_usable = classes.any(|it| it.metadata.name == *name && it.provisioner == DRIVER);
    (!is_usable).then(|| Obstacle::BadClass(name.clone()))
}

/// Kubernetes looks for a free volume before it asks the driver, and ignores the data source.
fn would_bind(target: &Target, volume: &PersistentVolume) -> bool {
    let (wanted, spec) = (&target.source, &volume.spec);
    let is_meant = match &spec.claim_ref {
        Some(to) => to.name == target.name && to.uid.is_empty(),
        None => spec.storage_class_name == wanted.storage_class_name,
    };
    is_meant
        && volume.status.phase == VolumePhase::Available
        && !volume.metadata.is_terminating()
        && (spec.volume_mode == "Block") == (wanted.volume_mode == "Block")
        && bytes(&spec.capacity.storage) >= bytes(&json!(wanted.size))
        && (wanted.access_modes.iter()).all(|mode| spec.access_modes.contains(mode))
}

/// Counts the claims as they will be, since a quota's own count lags behind a deletion.
fn exceeded(quota: &Quota, plan: &Plan, present: &Present) -> Vec<Obstacle> {
    let is_old = |uid: &String| plan.targets.iter().any(|it| it.old_uid == *uid);
    let staying: Vec<_> = (present.claims.iter())
        .filter(|claim| !is_old(&claim.meta().uid))
        .map(|claim| {
            (
                &claim.class,
                claim.brief.spec.resources.requests.storage.clone(),
            )
        })
        .collect();
    let new: Vec<_> = (plan.unmade(present))
        .map(|it| (&it.source.storage_class_name, json!(it.source.size)))
        .collect();
    let limits = quota.limits.iter().filter(|(limit, most)| {
        let added = usage(limit, &new);
        added > 0.0 && bytes(most).is_some_and(|most| usage(limit, &staying) + added > most)
    });
    let obstacle = |(limit, most): (&String, &Value)| Obstacle::Quota {
        quota: quota.metadata.name.clone(),
        limit: format!("{limit}={}", text(most)),
    };
    limits.map(obstacle).collect()
}

/// How much of one limit claims of these classes and sizes take.
fn usage(limit: &str, claims: &[(&String, Value)]) -> f64 {
    let (only, resource) = limit.split_once(PER_CLASS).unwrap_or(("", limit));
    let counted = (claims.iter()).filter(|(class, _)| only.is_empty() || *class == only);
    let amount = |(_, size): &(&String, Value)| match resource {
        "requests.storage" => bytes(size).unwrap_or_default(),
        "persistentvolumeclaims" | "count/persistentvolumeclaims" => 1.0,
        _ => 0.0,
    };
    counted.map(amount).sum()
}
