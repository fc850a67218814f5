//! What the cluster says about a volume, from the caches alone.

use std::{cmp::Ordering, sync::Arc};

use itertools::Itertools;
use volwarden_shared::views::{Claim, Migration, PersistentVolume, ReclaimPolicy, VolumePhase};
use volwarden_shared::{Cache, Key, View, api::CsiVolumeInfo, markers::DRIVER};
use volwarden_vsphere::{DatastorePath, Entity, Volume, VolumeId, VolumeKind};

use super::names::{in_tree_path, may_be_one_file};
use super::views::Pod;
use crate::volume::{Protection, metadata};

/// The key of the work queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum Target {
    #[strum(to_string = "{0}")]
    Volume(VolumeId),
    /// An in-tree disk that has no id yet, by its path as the PV gives it.
    #[strum(to_string = "{0}")]
    InTree(String),
}

impl Target {
    pub fn by_id(id: &str) -> Self {
        Self::Volume(id.into())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, strum::EnumTryAs)]
pub enum Standing {
    /// CNS should have the volume, like this.
    Wanted(Wanted),
    /// Something accounts for the volume but asks nothing of CNS, such as a VM that holds it.
    Spared,
    /// No PV asks anything of CNS, and a VM may hold the disk with no record that says so.
    Unrecorded,
    /// Nothing names the volume.
    Unclaimed,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wanted {
    pub cluster_id: String,
    /// The first PV by name. It names the volume in CNS, and gets the events.
    pub volume: Arc<PersistentVolume>,
    pub entities: Vec<Entity>,
    /// The claims that the PVs point at, in whose namespaces a CsiVolumeInfo would be.
    pub claims: Vec<Key>,
    /// The claim of a bound PV, if the cache lacks it.
    pub missing_claim: Option<Key>,
    /// The CSI driver may be deleting the volume at this moment.
    pub departing: bool,
    pub protection: Protection,
}

impl Wanted {
    pub fn kind(&self) -> VolumeKind {
        if self.volume.is_file() && self.volume.in_tree_path().is_none() {
            VolumeKind::File
        } else {
            VolumeKind::Block
        }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Caches {
    pub volumes: Cache<PersistentVolume>,
    pub claims: Cache<Claim>,
    pub pods: Cache<Pod>,
    pub migrations: Cache<Migration>,
    pub volume_infos: Cache<CsiVolumeInfo>,
}

impl Caches {
    /// `None` for another driver's PV.
    pub fn target_of(&self, volume: &PersistentVolume) -> Option<Target> {
        let by_path = || Some(self.target_at(volume.in_tree_path()?));
        volume.volume_id().map(Target::by_id).or_else(by_path)
    }

    pub fn target_at(&self, path: &str) -> Target {
        match self.migrations.find(path).first() {
            Some(migration) => Target::by_id(&migration.spec.volume_id),
            None => Target::InTree(path.to_owned()),
        }
    }

    pub fn target_behind(&self, claim: &Claim) -> Option<Target> {
        self.target_of(&*self.volumes.get(&Key::cluster(&claim.spec.volume_name))?)
    }

    pub fn standing(&self, cluster_id: &str, target: &Target) -> Standing {
        let mut volumes = self.volumes_of(target);
        let records = self.volume_infos.find(&target.to_string());
        let protection = Protection::of(&records, &volumes, &self.claims);
        if protection == Protection::Held {
            return Standing::Spared;
        }
        volumes.retain(|volume| counts(volume));
        match self.wanted(cluster_id, &volumes, protection) {
            Some(wanted) => Standing::Wanted(wanted),
            None if protection == Protection::Unrecorded => Standing::Unrecorded,
            None if self.is_unclaimed(target) => Standing::Unclaimed,
            None => Standing::Spared,
        }
    }

    /// Whether this claim, given as `namespace/name`, has lost its PV while a VM may have its disk.
    pub fn is_stranded(&self, claim: &str) -> bool {
        let (namespace, name) = claim.split_once('/').unwrap_or_default();
        let is_gone = |name: &str| self.volumes.get(&Key::cluster(name)).is_none();
        let claim = self.claims.get(&Key::new(namespace, name));
        claim.is_some_and(|it| it.is_protected() && is_gone(&it.spec.volume_name))
    }

    /// The PVs that name the volume, in any phase, by name.
    pub fn volumes_of(&self, target: &Target) -> Vec<Arc<PersistentVolume>> {
        let names = self.names_of(target);
        let mut volumes = names
            .iter()
            .flat_map(|it| self.volumes.find(it))
            .collect_vec();
        volumes.sort_by(by_name);
        volumes
    }

    pub fn is_unclaimed(&self, target: &Target) -> bool {
        !self.names_of(target).iter().any(|name| self.mentions(name))
    }

    /// Whether nothing names the volume, or is about to.
    pub fn is_orphan(&self, volume: &Volume) -> bool {
        self.is_unclaimed(&Target::Volume(volume.id.clone())) && !self.expects(volume)
    }

    /// Whether a volume that nothing names by its id is on its way to being named: it is being
    /// provisioned, or it is an in-tree disk whose id has not been recorded yet.
    fn expects(&self, volume: &Volume) -> bool {
        let claim_uid = volume.name.strip_prefix("pvc-");
        let is_named = |it: &DatastorePath| self.mentions(&it.to_string()) || self.may_name(it);
        claim_uid.is_some_and(|uid| self.is_unbound_claim(uid))
            || volume.path.as_ref().is_some_and(is_named)
    }

    /// Whether an in-tree PV with no id yet may mean this file: a vSAN folder has two names.
    fn may_name(&self, path: &DatastorePath) -> bool {
        let volumes = self.volumes.all();
        let paths = volumes.iter().filter_map(|volume| volume.in_tree_path());
        let mut unrecorded = paths.filter(|text| self.migrations.find(text).is_empty());
        unrecorded.any(|text| in_tree_path(text).is_ok_and(|it| may_be_one_file(&it, path)))
    }

    pub fn is_in_tree(&self, id: &VolumeId) -> bool {
        !self.migrations.find(id.as_str()).is_empty()
    }

    /// The target's own name first, then the in-tree paths that stand for it.
    fn names_of(&self, target: &Target) -> Vec<String> {
        let mut names = vec![target.to_string()];
        if let Target::Volume(id) = target {
            let migrations = self.migrations.find(id.as_str());
            names.extend(migrations.iter().map(|found| found.spec.path.clone()));
        }
        names
    }

    /// Whether anything has this id or path. The driver can use a claim's UID as its volume's id.
    fn mentions(&self, name: &str) -> bool {
        !self.volumes.find(name).is_empty()
            || !self.volume_infos.find(name).is_empty()
            || !self.pods.find(name).is_empty()
            || self.is_unbound_claim(name)
    }

    fn is_unbound_claim(&self, uid: &str) -> bool {
        let claims = self.claims.find(uid);
        claims.iter().any(|claim| claim.unbound_uid() == Some(uid))
    }

    fn wanted(
        &self,
        cluster_id: &str,
        volumes: &[Arc<PersistentVolume>],
        protection: Protection,
    ) -> Option<Wanted> {
        let (mut entities, mut missing_claim) = (Vec::new(), None);
        for volume in volumes {
            let is_bound = volume.status.phase == VolumePhase::Bound;
            let key = volume.claim_key().filter(|_| is_bound);
            let claim = key.as_ref().and_then(|key| self.claims.get(key));
            let pods = key.iter().flat_map(|key| self.pods.find(&key.to_string()));
            let mut pods = pods.collect_vec();
            // A pod may mount one claim twice.
            pods.sort_by(by_name);
            pods.dedup_by(|a, b| Arc::ptr_eq(a, b));
            missing_claim = missing_claim.or(key.filter(|_| claim.is_none()));
            let (claim, pods) = (claim.as_deref(), pods.iter().map(|pod| &pod.metadata));
            entities.extend(metadata::describe(cluster_id, volume, claim, pods));
        }
        // Or it may mount two claims of one volume. A pass comes here for every volume, and nearly all have one.
        if volumes.len() > 1 {
            entities = entities.into_iter().unique_by(|it| it.id.clone()).collect();
        }
        let claims = volumes.iter().filter_map(|volume| volume.claim_key());
        Some(Wanted {
            cluster_id: cluster_id.to_owned(),
            volume: volumes.first()?.clone(),
            entities,
            claims: claims.filter(|claim| !claim.namespace.is_empty()).collect(),
            missing_claim,
            departing: volumes.iter().all(|volume| is_departing(volume)),
            protection,
        })
    }
}

fn by_name<V: View>(a: &Arc<V>, b: &Arc<V>) -> Ordering {
    a.meta().name.cmp(&b.meta().name)
}

/// Whether the CSI driver's syncer would describe this PV to CNS.
fn counts(volume: &PersistentVolume) -> bool {
    let annotation = |name| volume.metadata.annotation(name);
    let is_migrated = annotation("pv.kubernetes.io/migrated-to") == Some(DRIVER);
    let is_ours = match annotation("pv.kubernetes.io/provisioned-by") {
        None | Some(DRIVER) => true,
        Some(other) => other == "kubernetes.io/vsphere-volume" && is_migrated,
    };
    let is_idle = [VolumePhase::Pending, VolumePhase::Failed].contains(&volume.status.phase);
    (is_ours || volume.volume_id().is_some()) && !is_idle
}

/// Whether the CSI driver is to delete the volume, and then the PV.
pub fn is_departing(volume: &PersistentVolume) -> bool {
    volume.status.phase == VolumePhase::Released
        && volume.spec.persistent_volume_reclaim_policy == ReclaimPolicy::Delete
}

#[cfg(test)]
mod tests;
