//! The calls that take a volume's metadata from what CNS has to what is wanted.
//!
//! CNS merges an update entity by entity, so only what differs is sent. For a block volume it
//! refuses a call with two entities of one kind, and a removal counts as one.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::Itertools;
use volwarden_vsphere::{Entity, EntityKind, EntityRef, Volume, VolumeKind};

use crate::volume::metadata::{MOST_LABELS, within_limits};

/// The CSI driver's syncer adds these to a PV's entity. Removing them would start a fight with it.
const RETAINED: &str = "pv_retained";
const MISSING: &str = "pv_missing";

/// One call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Update {
    pub set: Vec<Entity>,
    pub remove: Vec<Entity>,
}

/// The calls, in order. None of them names an entity of another cluster.
pub fn updates(cluster_id: &str, wanted: &[Entity], stored: &Volume) -> Vec<Update> {
    let ours = entities_of(stored, cluster_id);
    let mut stale: BTreeMap<_, _> = ours.map(|entity| (&entity.id, entity)).collect();
    // Any update also lists our cluster on the volume, and one with no entity is refused.
    let listed = lists_cluster(stored, cluster_id);
    let change = |entity: &Entity| match stale.remove(&entity.id) {
        Some(old) if listed && is_current(old, entity) => None,
        old => Some(to_send(entity, old)),
    };
    let set = wanted.iter().filter_map(change).collect();
    pack(stored.kind, set, stale.into_values().cloned().collect())
}

/// The first has the entities that a registration can carry, and the others add the rest.
pub fn registration(kind: VolumeKind, wanted: &[Entity]) -> Vec<Update> {
    pack(kind, wanted.iter().map(within_limits).collect(), Vec::new())
}

pub fn lists_cluster(volume: &Volume, cluster_id: &str) -> bool {
    volume.clusters.iter().any(|it| it.id == cluster_id)
}

pub fn entities_of<'a>(volume: &'a Volume, cluster_id: &str) -> impl Iterator<Item = &'a Entity> {
    let entities = volume.entities.iter();
    entities.filter(move |entity| entity.id.cluster_id == cluster_id)
}

/// An entity's labels, without those that the CSI driver's syncer adds.
pub fn own_labels(entity: &Entity) -> impl Iterator<Item = (&String, &String)> {
    let is_volume = entity.id.kind == EntityKind::PersistentVolume;
    let labels = entity.labels.iter();
    labels.filter(move |(name, _)| !(is_volume && [RETAINED, MISSING].contains(&name.as_str())))
}

/// References are not compared, as the CSI driver's syncer does not compare them.
fn is_current(stored: &Entity, wanted: &Entity) -> bool {
    let same = |wanted: &Entity| own_labels(stored).eq(own_labels(wanted));
    same(wanted) || same(&within_limits(wanted))
}

fn to_send(wanted: &Entity, stored: Option<&Entity>) -> Entity {
    let mut entity = within_limits(wanted);
    if entity.id.kind == EntityKind::PersistentVolume
        && entity.labels.len() < MOST_LABELS
        && let Some((name, value)) = stored.and_then(|old| old.labels.get_key_value(RETAINED))
    {
        entity.labels.entry(name.clone()).or_insert(value.clone());
    }
    entity
}

fn pack(kind: VolumeKind, set: Vec<Entity>, remove: Vec<Entity>) -> Vec<Update> {
    if kind == VolumeKind::File && !(set.is_empty() && remove.is_empty()) {
        return vec![Update { set, remove }];
    }
    // Removals go first, so that CNS never shows the old claim beside the new.
    let removals = one_of_each_kind(remove).map(|remove| (Vec::new(), remove));
    let calls = removals.chain(one_of_each_kind(set).map(|set| (set, Vec::new())));
    calls.map(|(set, remove)| Update { set, remove }).collect()
}

fn one_of_each_kind(mut entities: Vec<Entity>) -> impl Iterator<Item = Vec<Entity>> {
    std::iter::from_fn(move || {
        let mut kinds = BTreeSet::new();
        let firsts = entities.extract_if(.., |entity| kinds.insert(entity.id.kind.clone()));
        Some(firsts.collect_vec()).filter(|group| !group.is_empty())
    })
}

/// As people read it: `remove pod shop/db-0; set claim shop/data {app=db}`.
impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let removals = self.remove.iter();
        let removals = removals.map(|entity| format!("remove {}", name(&entity.id)));
        let additions = self.set.iter().map(|Entity { id, labels, .. }| {
            let mut pairs = labels.iter().map(|(key, value)| format!("{key}={value}"));
            match labels.len() {
                0 => format!("set {}", name(id)),
                _ => format!("set {} {{{}}}", name(id), pairs.join(",")),
            }
        });
        f.write_str(&removals.chain(additions).join("; "))
    }
}

/// Such as `claim shop/data`.
pub fn name(id: &EntityRef) -> String {
    let kind = match &id.kind {
        EntityKind::PersistentVolume => "PV",
        EntityKind::Claim => "claim",
        EntityKind::Pod => "pod",
        EntityKind::Other(kind) => kind,
    };
    match &id.namespace {
        Some(namespace) => format!("{kind} {namespace}/{}", id.name),
        None => format!("{kind} {}", id.name),
    }
}

#[cfg(test)]
mod tests;
