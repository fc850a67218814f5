//! Decides which volumes come back, and as what.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{Value, json};
use volwarden_shared::{
    Key,
    api::{Blocker, OrphanVolume},
    markers::persistent_volume::{CLAIM_LABELS, RECOVERED, VOLUME_MODE},
    views::PersistentVolume,
};

use super::args::Args;
use super::skip::Skip;
use super::world::{Claim, World};
use crate::orphans::last_use::LastUse;
use crate::orphans::listing::{Error, is_named};

pub(super) struct Request<'a> {
    pub args: &'a Args,
    /// `None` for all of them.
    pub namespace: Option<&'a str>,
    pub now: Timestamp,
}

#[derive(Debug)]
pub(super) struct Plan {
    /// In the order of their claims.
    pub items: Vec<Item>,
    /// Those to create.
    pub namespaces: BTreeSet<String>,
    /// How many volumes only another namespace, or -A, would take in.
    pub elsewhere: usize,
}

#[derive(Debug)]
pub(super) struct Item {
    pub last: LastUse,
    pub outcome: Outcome,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Outcome {
    /// Or is to be.
    Recovered(Recovery),
    /// A PV names it already.
    Unchanged,
    Skipped(Skip),
    Failed(String),
}

/// The manifests of what does not exist yet.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Recovery {
    pub namespace: String,
    pub volume: Option<Value>,
    pub claim: Option<Value>,
    /// What may keep a pod from having the volume.
    pub caution: Option<&'static str>,
}

enum Source<'a> {
    Orphan(&'a OrphanVolume),
    /// An earlier run made the PV, which has not been bound yet.
    Unfinished,
    Named,
}

struct Candidate<'a> {
    source: Source<'a>,
    last: LastUse,
}

impl Plan {
    pub fn new(world: &World, request: &Request) -> Result<Self, Error> {
        let (all, ids) = (candidates(world), &request.args.ids);
        let (chosen, elsewhere): (Vec<_>, Vec<_>) = if ids.is_empty() {
            let left = all.iter().filter(|it| !matches!(it.source, Source::Named));
            left.partition(|it| request.takes_in(it.last.claim.as_ref()))
        } else {
            let named: Vec<_> = ids.iter().map(|id| find(&all, id)).try_collect()?;
            let once = named.into_iter().unique_by(|it| it.last.id.clone());
            (once.collect(), Vec::new())
        };
        // Naming a volume by its id is how a person chooses between two.
        let rivals = chosen.iter().chain(&elsewhere).filter(|it| it.has_disk());
        let names = rivals.flat_map(|it| names(&it.last).map(|name| (name, it.last.id.as_str())));
        let planner = Planner {
            world,
            request,
            owners: names.into_group_map(),
        };
        let items = chosen.iter().map(|it| planner.item(it));
        let mut plan = Self {
            items: (items.sorted_by_key(|it| (it.last.claim.clone(), it.last.id.clone())))
                .collect(),
            namespaces: BTreeSet::new(),
            elsewhere: elsewhere.len(),
        };
        let needed = plan.recoveries().map(|(_, it)| it.namespace.clone());
        let missing = needed.filter(|name| !world.namespaces.contains_key(&Key::cluster(name)));
        plan.namespaces = missing.collect();
        Ok(plan)
    }

    pub fn recoveries(&self) -> impl Iterator<Item = (&LastUse, &Recovery)> {
        self.items.iter().filter_map(|item| match &item.outcome {
            Outcome::Recovered(recovery) => Some((&item.last, recovery)),
            _ => None,
        })
    }

    /// In an order in which they can be created.
    pub fn manifests(&self) -> impl Iterator<Item = Value> {
        let objects = (self.recoveries()).flat_map(|(_, it)| it.volume.iter().chain(&it.claim));
        let namespaces = self.namespaces.iter().map(|name| namespace(name));
        namespaces.chain(objects.cloned())
    }
}

impl Request<'_> {
    fn takes_in(&self, claim: Option<&Key>) -> bool {
        (self.namespace).is_none_or(|namespace| claim.is_some_and(|it| it.namespace == namespace))
    }
}

impl Candidate<'_> {
    fn has_disk(&self) -> bool {
        matches!(self.source, Source::Orphan(it) if it.status.blocked_by != Some(Blocker::StaleEntry))
    }
}

/// An OrphanVolume outlasts the coming of its PV for a moment, or for as long as no reconciler runs.
fn candidates(world: &World) -> Vec<Candidate<'_>> {
    let volumes = world.volumes.values().filter(|pv| pv.volume_id().is_some());
    let named: BTreeSet<_> = volumes.clone().filter_map(|pv| pv.volume_id()).collect();
    let with_pv = volumes.map(|pv| Candidate {
        source: if is_unfinished(world, pv) {
            Source::Unfinished
        } else {
            Source::Named
        },
        last: LastUse::by(pv),
    });
    let orphans = (world.orphans.iter()).filter(|it| !named.contains(it.spec.volume_id.as_str()));
    let without = orphans.map(|orphan| Candidate {
        source: Source::Orphan(orphan),
        last: LastUse::of(orphan),
    });
    without.chain(with_pv).collect()
}

/// Binding gives a PV its claim's UID for good, so a claim that was deleted later is not made again.
fn is_unfinished(world: &World, pv: &PersistentVolume) -> bool {
    let is_reserved = (pv.spec.claim_ref.as_ref()).is_some_and(|to| to.uid.is_empty());
    let claim = pv.claim_key().and_then(|key| world.claims.get(&key));
    pv.metadata.annotation(RECOVERED).is_some()
        && is_reserved
        && !pv.metadata.is_terminating()
        && claim.is_none_or(|claim| claim.spec.volume_name != pv.metadata.name)
}

fn find<'a, 'w>(all: &'a [Candidate<'w>], id: &str) -> Result<&'a Candidate<'w>, Error> {
    let found = all.iter().find(|it| match it.source {
        Source::Orphan(orphan) => is_named(orphan, id),
        // A file share's object had a dash for the colon.
        _ => it.last.id == id || it.last.id.replace(':', "-") == id,
    });
    found.ok_or_else(|| Error::NoSuchOrphan(id.to_owned()))
}

/// Those that it would come back under.
fn names(last: &LastUse) -> impl Iterator<Item = String> + use<> {
    let claim = last.claim.as_ref().map(|key| format!("claim {key}"));
    (claim.into_iter()).chain([format!("PersistentVolume {}", last.name)])
}

struct Planner<'a> {
    world: &'a World,
    request: &'a Request<'a>,
    /// The ids of the orphans that had each name.
    owners: HashMap<String, Vec<&'a str>>,
}

impl Planner<'_> {
    fn item(&self, candidate: &Candidate) -> Item {
        let mut last = candidate.last.clone();
        let recovery = match candidate.source {
            Source::Orphan(orphan) => self.recover(orphan, &mut last).map(Outcome::Recovered),
            Source::Unfinished => self.finish(&last).map(Outcome::Recovered),
            Source::Named => Ok(Outcome::Unchanged),
        };
        let outcome = recovery.unwrap_or_else(Outcome::Skipped);
        Item { last, outcome }
    }

    fn recover(&self, orphan: &OrphanVolume, last: &mut LastUse) -> Result<Recovery, Skip> {
        let (args, status) = (self.request.args, &orphan.status);
        self.ensure_free(orphan)?;
        let key = self.claim_key(last)?;
        let survivor = self.surviving_claim(&key, last)?;
        if self.world.volumes.contains_key(&Key::cluster(&last.name)) {
            return Err(Skip::NameTaken(format!("PersistentVolume {}", last.name)));
        }
        for name in names(last) {
            let mut owners = self.owners.get(&name).into_iter().flatten();
            if let Some(rival) = owners.find(|id| **id != last.id) {
                return Err(Skip::NameContested(name, (*rival).to_owned()));
            }
        }
        let mode = last.volume_mode.clone().or(args.volume_mode.clone());
        let mode = mode.ok_or(Skip::ModeUnknown)?;
        if args.volume_mode.as_ref().is_some_and(|said| *said != mode) {
            return Err(Skip::ModeDiffers(mode, "--volume-mode"));
        }
        if let Some(Claim { spec, .. }) = survivor {
            if spec.volume_mode != mode {
                return Err(Skip::ModeDiffers(mode, "its claim"));
            }
            last.class = Some(spec.storage_class_name.clone());
            last.access_modes.get_or_insert(spec.access_modes.clone());
        }
        last.volume_mode = Some(mode.clone());
        last.class = last.class.take().or(args.storage_class.clone());
        if last.lacks_fs_type() {
            last.fs_type.clone_from(&args.fs_type);
        }
        let caution = match status.blocked_by {
            Some(Blocker::Attached) => Some("a VM still has its disk"),
            Some(Blocker::Unverified) => Some("its disk could not be checked"),
            _ => None,
        };
        Ok(Recovery {
            volume: Some(volume(last, &mode, survivor)),
            claim: survivor.is_none().then(|| claim(last, &key)),
            caution,
            namespace: key.namespace,
        })
    }

    fn finish(&self, last: &LastUse) -> Result<Recovery, Skip> {
        let key = self.claim_key(last)?;
        let survivor = self.surviving_claim(&key, last)?;
        Ok(Recovery {
            volume: None,
            claim: survivor.is_none().then(|| claim(last, &key)),
            caution: None,
            namespace: key.namespace,
        })
    }

    fn ensure_free(&self, OrphanVolume { spec, status, .. }: &OrphanVolume) -> Result<(), Skip> {
        let is_chosen = !self.request.args.ids.is_empty();
        let is_written = status.keeps_changing(self.request.now)
            || status.blocked_by == Some(Blocker::RegisteredAgain);
        if status.blocked_by == Some(Blocker::StaleEntry) {
            Err(Skip::NoDisk)
        } else if !status.other_cluster.is_empty()
            || status.blocked_by == Some(Blocker::OtherCluster)
        {
            Err(Skip::OtherCluster(status.other_cluster.clone()))
        } else if is_written && !is_chosen {
            Err(Skip::MayBeInUse)
        } else if spec.unregister && !is_chosen {
            Err(Skip::Discarded)
        } else {
            Ok(())
        }
    }

    fn claim_key(&self, last: &LastUse) -> Result<Key, Skip> {
        let key = last.claim.clone().ok_or(Skip::NoClaim)?;
        let namespace = self.world.namespaces.get(&Key::cluster(&key.namespace));
        if !self.request.takes_in(Some(&key)) {
            Err(Skip::OtherNamespace(key.namespace))
        } else if namespace.is_some_and(|it| it.metadata.is_terminating()) {
            Err(Skip::NamespaceTerminating(key.namespace))
        } else {
            Ok(key)
        }
    }

    /// The claim, if it has outlived its PV or was restored without it.
    fn surviving_claim(&self, key: &Key, last: &LastUse) -> Result<Option<&Claim>, Skip> {
        match self.world.claims.get(key) {
            Some(it) if it.spec.volume_name != last.name || it.metadata.is_terminating() => {
                Err(Skip::NameTaken(format!("claim {key}")))
            }
            claim => Ok(claim),
        }
    }
}

pub(super) fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

fn volume(last: &LastUse, mode: &str, claim: Option<&Claim>) -> Value {
    let mut pv = last.persistent_volume(mode);
    let mut annotations = BTreeMap::from([(RECOVERED, "true".to_owned())]);
    if !last.claim_labels.is_empty() {
        annotations.insert(CLAIM_LABELS, json!(last.claim_labels).to_string());
    }
    pv["metadata"]["annotations"] = json!(annotations);
    pv["metadata"]["labels"] = json!(last.labels);
    pv["metadata"]["labels"][VOLUME_MODE] = json!(mode);
    // Kubernetes gives a claim that is `Lost` only a PV that has its UID.
    if let Some(claim) = claim {
        pv["spec"]["claimRef"]["uid"] = json!(claim.metadata.uid);
    }
    pv
}

/// Its class is always given, or the cluster's default would keep it from binding.
fn claim(last: &LastUse, key: &Key) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"namespace": key.namespace, "name": key.name, "labels": last.claim_labels},
        "spec": {
            "accessModes": last.access_modes(),
            "resources": {"requests": {"storage": last.size}},
            "storageClassName": last.class.as_deref().unwrap_or_default(),
            "volumeMode": last.volume_mode,
            "volumeName": last.name,
        },
    })
}
