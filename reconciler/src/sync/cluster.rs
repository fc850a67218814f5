//! What the cluster says about a volume, from the caches alone.

use std::{collections::BTreeSet, fmt, sync::Arc};

use volwarden_shared::{
    Cache, Key,
    api::CsiVolumeInfo,
    markers::DRIVER,
    views::{Claim, PersistentVolume, ReclaimPolicy, VolumePhase},
};
use volwarden_vsphere::{DatastorePath, Entity, Volume, VolumeId, VolumeKind};

use super::{
    in_tree,
    views::{Migration, Pod},
    wanted,
};
use crate::protection::Protection;

/// The key of the work queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Target {
    Volume(VolumeId),
    /// An in-tree disk that has no id yet, by its path as the PV spells it.
    InTree(String),
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Volume(id) => id.fmt(f),
            Self::InTree(path) => path.fmt(f),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wanted {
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
pub struct Cluster {
    pub volumes: Cache<PersistentVolume>,
    pub claims: Cache<Claim>,
    pub pods: Cache<Pod>,
    pub migrations: Cache<Migration>,
    pub volume_infos: Cache<CsiVolumeInfo>,
}

impl Cluster {
    /// `None` for another driver's PV.
    pub fn target_of(&self, volume: &PersistentVolume) -> Option<Target> {
        match volume.volume_id() {
            Some(id) => Some(Target::Volume(id.into())),
            None => volume.in_tree_path().map(|path| self.target_at(path)),
        }
    }

    pub fn target_at(&self, path: &str) -> Target {
        match self.migrations.find(path).first() {
            Some(migration) => Target::Volume(migration.spec.volume_id.as_str().into()),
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
        let claim = self.claims.get(&Key::new(namespace, name));
        claim.is_some_and(|claim| {
            let volume = Key::cluster(&claim.spec.volume_name);
            claim.is_protected() && self.volumes.get(&volume).is_none()
        })
    }

    /// The PVs that name the volume, in any phase, by name.
    pub fn volumes_of(&self, target: &Target) -> Vec<Arc<PersistentVolume>> {
        let names = self.names_of(target);
        let mut volumes: Vec<_> = names
            .iter()
            .flat_map(|name| self.volumes.find(name))
            .collect();
        volumes.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
        volumes
    }

    pub fn is_unclaimed(&self, target: &Target) -> bool {
        let mut names = self.names_of(target).into_iter();
        !names.any(|name| self.mentions(&name))
    }

    /// Whether a volume that nothing names by its id is on its way to being named: it is being
    /// provisioned, or it is an in-tree disk whose id has not been recorded yet.
    pub fn expects(&self, volume: &Volume) -> bool {
        let claim_uid = volume.name.strip_prefix("pvc-");
        let is_named = |path: &DatastorePath| {
            self.mentions(&path.to_string()) || self.may_spell_otherwise(path)
        };
        claim_uid.is_some_and(|uid| self.is_unbound_claim(uid))
            || volume.path.as_ref().is_some_and(is_named)
    }

    /// Whether an in-tree PV with no id yet may mean this file: a vSAN folder has two names.
    fn may_spell_otherwise(&self, path: &DatastorePath) -> bool {
        let volumes = self.volumes.all();
        let spellings = volumes.iter().filter_map(|volume| volume.in_tree_path());
        spellings
            .filter(|spelling| self.migrations.find(spelling).is_empty())
            .filter_map(|spelling| in_tree::parse(spelling).ok())
            .any(|named| in_tree::may_be_one_file(&named, path))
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
        let mut wanted = Wanted {
            volume: volumes.first()?.clone(),
            entities: Vec::new(),
            claims: volumes
                .iter()
                .filter_map(|pv| pv.claim_key())
                .filter(|claim| !claim.namespace.is_empty())
                .collect(),
            missing_claim: None,
            departing: volumes.iter().all(|volume| is_departing(volume)),
            protection,
        };
        for volume in volumes {
            let bound = volume.status.phase == VolumePhase::Bound;
            let key = volume.claim_key().filter(|_| bound);
            let claim = key.as_ref().and_then(|key| self.claims.get(key));
            let mut pods = key
                .as_ref()
                .map_or(Vec::new(), |key| self.pods.find(&key.to_string()));
            pods.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
            if claim.is_none() {
                wanted.missing_claim = wanted.missing_claim.or(key);
            }
            let pods = pods.iter().map(Arc::as_ref);
            let entities = wanted::describe(cluster_id, volume, claim.as_deref(), pods);
            wanted.entities.extend(entities);
        }
        // A pod may mount one claim twice, or two claims of one volume.
        let mut seen = BTreeSet::new();
        wanted
            .entities
            .retain(|entity| seen.insert(entity.id.clone()));
        Some(wanted)
    }
}

/// Whether the CSI driver's syncer would describe this PV to CNS.
fn counts(volume: &PersistentVolume) -> bool {
    let annotation = |name| volume.metadata.annotation(name);
    let is_ours = volume.volume_id().is_some()
        || match annotation("pv.kubernetes.io/provisioned-by") {
            None | Some(DRIVER) => true,
            Some("kubernetes.io/vsphere-volume") => {
                annotation("pv.kubernetes.io/migrated-to") == Some(DRIVER)
            }
            Some(_) => false,
        };
    is_ours
        && !matches!(
            volume.status.phase,
            VolumePhase::Pending | VolumePhase::Failed
        )
}

/// Whether the CSI driver is to delete the volume, and then the PV.
pub fn is_departing(volume: &PersistentVolume) -> bool {
    volume.status.phase == VolumePhase::Released
        && volume.spec.persistent_volume_reclaim_policy == ReclaimPolicy::Delete
}

#[cfg(test)]
mod tests;
