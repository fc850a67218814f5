//! Which claims a restore makes, and which it replaces.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use volwarden_shared::{
    Key, Meta, MetaPatch, View,
    markers::group::{RESTORING, SOURCES},
    views::group::{GroupSnapshot, SourceClaim, Sources},
};

use super::{
    sources::{self, Unusable},
    views::WholeClaim,
    world::{Present, World},
};
use crate::names;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum PlanError {
    #[error(transparent)]
    Unusable(#[from] Unusable),
    #[error("{0:?} cannot name a claim: {1}")]
    BadName(String, &'static str),
    #[error("its annotation {RESTORING} cannot be read")]
    BadMark,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Naming {
    Suffix(String),
    Replace,
}

#[derive(Clone, Debug)]
pub(super) struct Plan {
    /// As it was when the user was asked.
    pub group: Meta,
    pub naming: Naming,
    pub targets: Vec<Target>,
    /// The value for [`SOURCES`], of a group whose record lacks a claim that is about to be deleted.
    pub record: Option<String>,
}

/// One claim to make.
#[derive(Clone, Debug)]
pub(super) struct Target {
    pub name: String,
    pub snapshot: String,
    /// With the class and the labels that the new claim gets.
    pub source: SourceClaim,
    /// The UID of the only claim of this name that may be deleted. Empty if there was none.
    pub old_uid: String,
    /// Whether its class is known to provision only for a pod.
    pub waits_for_consumer: bool,
}

/// What has a target's name.
#[derive(Clone, Copy, Debug)]
pub(super) enum Holder<'a> {
    Nothing,
    Old(&'a WholeClaim),
    Restored(&'a WholeClaim),
    Stranger(&'a WholeClaim),
}

/// The value of [`RESTORING`]: the old claims' UIDs by name.
pub(super) type Mark = BTreeMap<String, String>;

pub(super) fn mark_of(group: &Meta) -> Result<Option<Mark>, serde_json::Error> {
    let text = group.annotation(RESTORING);
    text.map(serde_json::from_str).transpose()
}

pub(super) fn command_to_unmark(group: &Meta) -> String {
    let Key { namespace, name } = group.key();
    format!("kubectl annotate -n {namespace} volumegroupsnapshot {name} {RESTORING}-")
}

impl Plan {
    pub fn new(world: &World, naming: Naming, class: Option<&str>) -> Result<Self, PlanError> {
        let pairs = sources::of(world)?;
        let group = world.group.metadata.clone();
        let recorded = Sources::of(&group).ok().flatten().unwrap_or_default();
        let whole: Sources = pairs.iter().map(|(source, _)| source.clone()).collect();
        let record = whole.text().filter(|_| recorded.0.len() < whole.0.len());
        let mark = match naming {
            Naming::Replace => mark_of(&group).map_err(|_| PlanError::BadMark)?,
            Naming::Suffix(_) => None,
        };
        let mut targets = Vec::new();
        for (mut source, snapshot) in pairs {
            if let Some(class) = class {
                class.clone_into(&mut source.storage_class_name);
            }
            let mut target = Target::new(world, &naming, source, snapshot)?;
            if naming == Naming::Replace {
                target.old_uid = target.uid_to_replace(&world.present, mark.as_ref());
            }
            targets.push(target);
        }
        Ok(Self {
            group,
            naming,
            targets,
            record,
        })
    }

    pub fn replaces(&self) -> bool {
        self.naming == Naming::Replace
    }

    pub fn resumes(&self) -> bool {
        self.replaces() && self.group.annotation(RESTORING).is_some()
    }

    pub fn mark(&self) -> String {
        let uids = self.targets.iter().map(|it| (&it.name, &it.old_uid));
        json!(uids.collect::<BTreeMap<_, _>>()).to_string()
    }

    /// The change that marks this version of the group.
    pub fn marking(&self, group: &Meta) -> MetaPatch {
        let patch = group.patch().annotation(RESTORING, Some(&self.mark()));
        match &self.record {
            Some(record) => patch.annotation(SOURCES, Some(record)),
            None => patch,
        }
    }

    pub fn old_claims<'a>(&'a self, present: &'a Present) -> impl Iterator<Item = &'a WholeClaim> {
        self.targets
            .iter()
            .filter_map(|it| match it.holder(present) {
                Holder::Old(claim) => Some(claim),
                _ => None,
            })
    }

    /// The targets whose new claims do not exist yet.
    pub fn unmade<'a>(&'a self, present: &'a Present) -> impl Iterator<Item = &'a Target> {
        let is_made = |it: &Target| matches!(it.holder(present), Holder::Restored(_));
        self.targets.iter().filter(move |it| !is_made(it))
    }

    /// Another group whose restore has begun on one of the same claims.
    pub fn rival<'a>(&self, present: &'a Present) -> Option<&'a GroupSnapshot> {
        let overlaps = |mark: Mark| self.targets.iter().any(|it| mark.contains_key(&it.name));
        present.groups.iter().find(|other| {
            other.metadata.uid != self.group.uid
                && !other.metadata.is_terminating()
                && mark_of(&other.metadata)
                    .ok()
                    .flatten()
                    .is_some_and(overlaps)
        })
    }
}

impl Target {
    fn new(
        world: &World,
        naming: &Naming,
        mut source: SourceClaim,
        snapshot: String,
    ) -> Result<Self, PlanError> {
        let name = match naming {
            Naming::Replace => source.name.clone(),
            Naming::Suffix(suffix) => {
                // With them, the copy would join the next group of the same selector.
                let selector = world.group.selector().map(|it| &it.match_labels);
                (source.labels).retain(|name, _| selector.is_none_or(|it| !it.contains_key(name)));
                format!("{}-{suffix}", source.name)
            }
        };
        let waits_for_consumer = world.classes.iter().flatten().any(|class| {
            class.metadata.name == source.storage_class_name
                && class.volume_binding_mode == "WaitForFirstConsumer"
        });
        Ok(Self {
            name: names::name(&name).map_err(|why| PlanError::BadName(name.clone(), why))?,
            snapshot,
            source,
            old_uid: String::new(),
            waits_for_consumer,
        })
    }

    /// A claim from this snapshot is the work of the marked restore, unless the mark names it.
    /// With no mark it is that of an earlier one, and has been in use since.
    fn uid_to_replace(&self, present: &Present, mark: Option<&Mark>) -> String {
        let marked = mark.and_then(|mark| mark.get(&self.name)).cloned();
        match (self.holder(present), marked) {
            (Holder::Restored(_), Some(marked)) => marked,
            (Holder::Old(claim) | Holder::Restored(claim) | Holder::Stranger(claim), _) => {
                claim.meta().uid.clone()
            }
            (Holder::Nothing, marked) => marked.unwrap_or_default(),
        }
    }

    pub fn holder<'a>(&self, present: &'a Present) -> Holder<'a> {
        let Some(claim) = present.claim(&self.name) else {
            return Holder::Nothing;
        };
        if claim.meta().uid == self.old_uid {
            Holder::Old(claim)
        } else if claim.snapshot == self.snapshot
            && !claim.meta().is_terminating()
            && !claim.took_another_volume()
        {
            Holder::Restored(claim)
        } else {
            Holder::Stranger(claim)
        }
    }

    pub fn manifest(&self, namespace: &str) -> Value {
        let source = &self.source;
        let mut claim = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"namespace": namespace, "name": self.name, "labels": source.labels},
            "spec": {
                "accessModes": source.access_modes,
                "storageClassName": source.storage_class_name,
                "resources": {"requests": {"storage": source.size}},
                "dataSource": {
                    "apiGroup": "snapshot.storage.k8s.io",
                    "kind": "VolumeSnapshot",
                    "name": self.snapshot,
                },
            },
        });
        if !source.volume_mode.is_empty() {
            claim["spec"]["volumeMode"] = json!(source.volume_mode);
        }
        claim
    }
}
