//! The calls that take a volume's metadata from what CNS has to what is wanted.
//!
//! CNS merges an update entity by entity, so only what differs is sent. For a block volume it
//! refuses a call with two entities of one kind, and a removal counts as one.

use std::{collections::BTreeMap, fmt};

use volwarden_vsphere::{Entity, EntityKind, EntityRef, Volume, VolumeKind};

use super::wanted::{MOST_LABELS, within_limits};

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
    let ours = stored.entities.iter();
    let mut stale: BTreeMap<&EntityRef, &Entity> = ours
        .filter(|entity| entity.id.cluster_id == cluster_id)
        .map(|entity| (&entity.id, entity))
        .collect();
    // Any update also lists our cluster on the volume, and one with no entity is refused.
    let listed = lists_cluster(stored, cluster_id);
    let set = wanted
        .iter()
        .filter_map(|entity| match stale.remove(&entity.id) {
            Some(old) if listed && is_current(old, entity) => None,
            old => Some(to_send(entity, old)),
        })
        .collect();
    let remove = stale.into_values().cloned().collect();
    pack(stored.kind, set, remove)
}

/// The entities that a registration can carry, and the calls that add the rest.
pub fn registration(kind: VolumeKind, wanted: &[Entity]) -> (Vec<Entity>, Vec<Update>) {
    let set = wanted.iter().map(within_limits).collect();
    let mut calls = pack(kind, set, Vec::new()).into_iter();
    (calls.next().unwrap_or_default().set, calls.collect())
}

pub fn lists_cluster(volume: &Volume, cluster_id: &str) -> bool {
    let mut clusters = volume.clusters.iter();
    clusters.any(|cluster| cluster.id == cluster_id)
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
    let removals = one_of_each_kind(remove).into_iter().map(|remove| Update {
        remove,
        ..Update::default()
    });
    let additions = one_of_each_kind(set).into_iter().map(|set| Update {
        set,
        ..Update::default()
    });
    removals.chain(additions).collect()
}

fn one_of_each_kind(entities: Vec<Entity>) -> Vec<Vec<Entity>> {
    let mut groups: Vec<Vec<Entity>> = Vec::new();
    let mut placed: BTreeMap<EntityKind, usize> = BTreeMap::new();
    for entity in entities {
        let count = placed.entry(entity.id.kind.clone()).or_default();
        match groups.get_mut(*count) {
            Some(group) => group.push(entity),
            None => groups.push(vec![entity]),
        }
        *count += 1;
    }
    groups
}

/// As people read it: `remove pod shop/db-0; set claim shop/data {app=db}`.
impl fmt::Display for Update {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let removals = self.remove.iter();
        let removals = removals.map(|entity| format!("remove {}", name(&entity.id)));
        let additions = self.set.iter().map(|entity| {
            let labels = entity.labels.iter();
            let labels: Vec<_> = labels
                .map(|(key, value)| format!("{key}={value}"))
                .collect();
            if labels.is_empty() {
                format!("set {}", name(&entity.id))
            } else {
                format!("set {} {{{}}}", name(&entity.id), labels.join(","))
            }
        });
        f.write_str(&removals.chain(additions).collect::<Vec<_>>().join("; "))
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
