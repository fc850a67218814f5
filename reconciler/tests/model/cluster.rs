//! An API server for two objects of each kind, or four VolumeFreezes, which it keeps as JSON.
//!
//! It has no version numbers. Instead a round notes which objects have changed since it read them.

use std::{any::Any, hash::Hash, sync::OnceLock};

use serde::Deserialize;
use serde_json::{Value, json};
use volwarden_shared::{
    Kind, Verb, View, Write,
    api::{FreezeStep, VolumeFreeze},
    markers::group::NEXT_FREEZE,
};

use crate::prelude::*;

/// The versions that a write can name: as its round read it live, as its chain wrote it, or as a lagging cache has it.
pub const READ: &str = "read";
pub const WRITTEN: &str = "written";
pub const STALE: &str = "stale";

/// The caches of the first [`LAGGING`] can stall.
const KINDS: [&str; 11] = [
    "CsiVolumeInfo",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "OrphanVolume",
    "VolumeGroupSnapshotContent",
    "VolumeMove",
    "VolumeGroupSnapshot",
    "VolumeAttachment",
    "VirtualMachine",
    "CnsNodeVMBatchAttachment",
    "VolumeFreeze",
];
/// There is one of each, which never changes. Their places come last.
const SETTINGS: [&str; 5] = [
    "VolumeGroupSnapshotClass",
    "CustomResourceDefinition",
    "ConfigMap",
    "Node",
    "CSINode",
];
const LAGGING: usize = 6;
const FREEZE_SLOTS: usize = 4;
const PLACES: usize = 2 * (KINDS.len() - 1) + FREEZE_SLOTS + SETTINGS.len();

/// A set of objects and vCenter VMs, with a bit for each.
pub type Places = u32;

#[derive(Debug)]
pub struct Object(Value, OnceLock<Box<dyn Any + Send + Sync>>);

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Cluster([Option<Interned<Object>>; PLACES]);

/// What the caches show while they lag.
pub type Stalled = [Option<Interned<Object>>; 2 * LAGGING];

/// A change to what stored text means, which is no write.
#[derive(Clone, Copy, Hash)]
pub enum Aging {
    Time,
    Machine(usize),
}

pub fn place(kind: Kind, index: usize) -> Option<usize> {
    let among = |kinds: &[&str]| kinds.iter().position(|name| *name == kind.name);
    let setting = || Some(PLACES - 1 - among(&SETTINGS).filter(|_| index == 0)?);
    among(&KINDS).map(|it| 2 * it + index).or_else(setting)
}

pub fn place_of(write: &Write) -> usize {
    let is_freeze = write.kind == VolumeFreeze::KIND;
    let index = if is_freeze { freeze_slot } else { number }(&write.key.name);
    place(write.kind, index).expect("the model has every kind that is written")
}

pub fn machine(vm: usize) -> Places {
    1 << (PLACES + vm)
}

impl Cluster {
    pub fn get<V: View>(&self, index: usize) -> Option<&'static V> {
        let Object(json, view) = self.0[place(V::KIND, index)?]?.0;
        let parse = || V::deserialize(json).expect("the view can read the object");
        let view = view.get_or_init(|| Box::new(parse()));
        Some(view.downcast_ref().expect("a kind has one view"))
    }

    /// With their indexes.
    pub fn all<V: View>(&self) -> impl Iterator<Item = (usize, &'static V)> {
        let is_freeze = V::KIND == VolumeFreeze::KIND;
        let indexes = 0..if is_freeze { FREEZE_SLOTS } else { 2 };
        indexes.filter_map(|index| Some((index, self.get(index)?)))
    }

    /// A merge patch by anyone but the reconciler. It creates an object that is missing, and `null` removes one at once.
    pub fn apply<V: View>(&mut self, pool: &Pool, index: usize, patch: &Value) {
        let place = place(V::KIND, index).expect("the model has the kind");
        self.edit(pool, place, patch, |json| json_patch::merge(json, patch));
    }

    /// False if the object is missing, or for a create, is not. The caller checks the version.
    pub fn write(&mut self, pool: &Pool, write: &Write) -> bool {
        let place = place_of(write);
        if self.0[place].is_some() == matches!(write.verb, Verb::Create(_)) {
            return matches!(write.verb, Verb::Delete { .. });
        }
        let is_freeze = write.kind == VolumeFreeze::KIND;
        if is_freeze && self.0[place].is_some_and(|old| !old.admits(write)) {
            return false;
        }
        self.edit(
            pool,
            place,
            std::ptr::from_ref(write),
            |json| match &write.verb {
                Verb::Create(patch) | Verb::Patch(patch) => {
                    let status = json["status"].take();
                    json_patch::merge(json, patch);
                    json["status"] = status;
                    json["metadata"]["namespace"] = json!(write.key.namespace);
                    if is_freeze && json["metadata"]["uid"].is_null() {
                        json["metadata"]["uid"] = json!(write.key.name);
                    }
                }
                Verb::PatchStatus(patch) => {
                    json_patch::merge(&mut json["status"], &patch["status"]);
                }
                Verb::ReplaceStatus(status) => json["status"] = status.clone(),
                Verb::Delete { .. } => json["metadata"]["deletionTimestamp"] = json!(EARLIER),
            },
        );
        true
    }

    pub fn age(&mut self, pool: &Pool, places: Places, aging: Aging) {
        for place in (0..PLACES).filter(|place| places & 1 << place != 0) {
            if self.0[place].is_some() {
                self.edit(pool, place, ("age", aging), |json| aging.apply("", json));
            }
        }
    }

    pub fn differences(&self, other: &Self) -> Places {
        let places = (0..PLACES).filter(|place| self.0[*place] != other.0[*place]);
        places.fold(0, |all, place| all | 1 << place)
    }

    pub fn stall(&self) -> Stalled {
        std::array::from_fn(|place| self.0[place])
    }

    pub fn as_cached(mut self, stalled: Option<Stalled>) -> Self {
        if let Some(stalled) = stalled {
            self.0[..stalled.len()].copy_from_slice(&stalled);
        }
        self
    }

    fn edit(&mut self, pool: &Pool, place: usize, how: impl Hash, edit: impl FnOnce(&mut Value)) {
        let old = self.0[place];
        let new = pool.recall((old, how), || {
            let blank =
                json!({"resourceVersion": READ, "labels": {}, "annotations": {}, "finalizers": []});
            let mut json = old.map_or(json!({"metadata": blank, "status": null}), |old| {
                old.0.0.clone()
            });
            edit(&mut json);
            let meta = &json["metadata"];
            if meta["deletionTimestamp"].is_string() && meta["finalizers"][0].is_null() {
                json.take();
            }
            json.sort_all_objects();
            pool.intern(Object(json, OnceLock::new()))
        });
        self.0[place] = Some(new).filter(|new| !new.0.0.is_null());
    }
}

impl Object {
    /// For a VolumeFreeze: it is the one that the write names, and its CRD lets the step only move forward.
    fn admits(&self, write: &Write) -> bool {
        let step = |json: &Value| FreezeStep::deserialize(&json["spec"]["step"]).ok();
        let goes_back = matches!(&write.verb, Verb::Patch(patch) if step(patch) < step(&self.0));
        self.0["metadata"]["name"] == write.key.name && !goes_back
    }
}

impl Aging {
    /// Times that only people read stay as they are, or they would split states for nothing.
    fn apply(self, field: &str, value: &mut Value) {
        match (value, self) {
            (Value::Object(map), _) => map.iter_mut().for_each(|(name, it)| self.apply(name, it)),
            (time, Self::Time) if ["at", "creationTimestamp", "startedAt"].contains(&field) => {
                assert!(*time == json!(NOW) || *time == json!(EARLIER));
                *time = json!(EARLIER);
            }
            (second, Self::Time) if field == NEXT_FREEZE => {
                *second = json!(EARLIER.as_second().to_string());
            }
            (version, Self::Machine(vm)) if *version == VERSIONS[vm] => *version = json!("past"),
            _ => {}
        }
    }
}
