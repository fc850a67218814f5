//! Reads a content's world. What a step depends on is read live.

use std::{collections::BTreeSet, sync::Arc};

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use volwarden_shared::{
    Key, ObjectError,
    api::CsiVolumeInfo,
    markers,
    views::{
        PersistentVolume,
        group::{GroupContent, GroupContentCrd, GroupParameters, ListField},
    },
};
use volwarden_vsphere::{ClusterFlavor, Volume, VolumeId, VolumeKind};

use super::{
    Job,
    problem::{Name, Problem},
    record::{PREFIX, Record},
    world::{Block, Cns, Cut, Member, Memory, Storage, World},
};
use crate::{protection::Protection, vcenters::Vcenter};

/// A Supervisor's driver takes its limit from this ConfigMap and key in the claim's namespace.
const SUPERVISOR_LIMITS: (&str, &str) = ("cns-csi-limits", "max-snapshots-per-volume");

/// What is the same for all the members of a content.
struct Shared<'a> {
    world: &'a World,
    /// The other contents that are being cut.
    rivals: Vec<Arc<GroupContent>>,
    supervisor_limit: Option<usize>,
}

impl Job {
    /// The world but for its [`Storage`]. `None` unless the content exists and is our driver's.
    pub(super) async fn observe(&self, key: &Key) -> Result<Option<World>, ObjectError> {
        let Some(content) = self
            .contents
            .live
            .get(key)
            .await?
            .filter(GroupContent::is_ours)
        else {
            return Ok(None);
        };
        let reference = &content.spec.group;
        let named = !reference.uid.is_empty() && !reference.name.is_empty();
        let group = if named {
            self.groups.live.get(&reference.key()).await?
        } else {
            None
        };
        Ok(Some(World {
            now: Timestamp::now(),
            mode: self.context.mode,
            settle_time: self.settings.settle_time,
            group: group.filter(|group| group.metadata.uid == reference.uid),
            class: self.class(&content.spec.class_name).await?,
            imported: self.imported(&content).await?,
            storage: Storage::default(),
            memory: self.recall(&content),
            content,
        }))
    }

    async fn class(&self, name: &str) -> Result<Result<GroupParameters, Problem>, ObjectError> {
        let class = match name {
            "" => None,
            name => self.classes.get(&Key::cluster(name)).await?,
        };
        let Some(class) = class.filter(|class| class.driver == markers::DRIVER) else {
            return Ok(Err(Problem::NoClass(name.to_owned())));
        };
        let unusable = |error: _| Problem::BadClass {
            class: name.to_owned(),
            reason: format!("{error}"),
        };
        Ok(GroupParameters::of(&class).map_err(unusable))
    }

    /// Calls that this process did not see end may still take effect, counting from now.
    fn recall(&self, content: &GroupContent) -> Memory {
        let mut memories = self.memories.lock();
        let (uid, attempt) = (&content.metadata.uid, content.attempt());
        if content.is_cutting() {
            let memory = memories.entry(uid.clone()).or_default();
            if memory.of_attempt(attempt).is_none() {
                memory.remember(Cut {
                    attempt,
                    ended: Timestamp::now(),
                    in_doubt: true,
                    ..Cut::default()
                });
            }
        }
        memories.get(uid).cloned().unwrap_or_default()
    }

    /// The caller holds the lock of every volume.
    pub(super) async fn observe_storage(&self, world: &World) -> Result<Storage, ObjectError> {
        let content = &world.content;
        // Before the snapshots: a task that ends in between then shows in one or the other.
        let in_doubt =
            content.is_cutting() && world.memory.cut.as_ref().is_some_and(|cut| cut.in_doubt);
        let busy = if in_doubt {
            self.busy_vcenters().await
        } else {
            BTreeSet::new()
        };

        let mut rivals = self.contents.cache.all();
        rivals.retain(|other| other.is_cutting() && other.metadata.uid != content.metadata.uid);
        let supervisor_limit = self.supervisor_limit(&content.spec.group.namespace).await?;
        let shared = Shared {
            world,
            rivals,
            supervisor_limit,
        };
        let members: Vec<_> = stream::iter(content.volumes())
            .map(|volume| self.member(&shared, volume))
            .buffered(self.settings.concurrency.get())
            .try_collect()
            .await?;
        Ok(Storage {
            read_at: world.now,
            list_field: self.list_field().await?,
            read_until: Timestamp::now(),
            tasks_running: members
                .iter()
                .filter_map(Member::block)
                .any(|block| busy.contains(&block.vcenter)),
            members,
        })
    }

    /// The vCenters that have, or may have, a CNS task that nobody here waits for.
    async fn busy_vcenters(&self) -> BTreeSet<String> {
        let mut busy = BTreeSet::new();
        for vcenter in self.context.vcenters.current().unwrap_or_default().iter() {
            if vcenter
                .client
                .unwatched_cns_tasks()
                .await
                .map(|tasks| !tasks.is_empty())
                != Ok(false)
            {
                busy.insert(vcenter.host.clone());
            }
        }
        busy
    }

    async fn list_field(&self) -> Result<Option<ListField>, ObjectError> {
        let version = self.contents.live.version().await?;
        let crd = self.crds.get(&GroupContentCrd::key()).await?;
        Ok(crd.zip(version).and_then(|(crd, version)| {
            crd.list_field(version)
                .filter(|_| !crd.erases_pairs(version))
        }))
    }

    /// `None` unless the cluster is a Supervisor.
    async fn supervisor_limit(&self, namespace: &str) -> Result<Option<usize>, ObjectError> {
        let vcenters = self.context.vcenters.current().unwrap_or_default();
        if vcenters
            .iter()
            .all(|vcenter| vcenter.cluster.flavor != ClusterFlavor::Workload)
        {
            return Ok(None);
        }
        let (name, key) = SUPERVISOR_LIMITS;
        let limits = self
            .config_maps
            .get(&Key::new(namespace, name))
            .await?
            .unwrap_or_default();
        Ok(Some(read_supervisor_limit(
            limits.data.get(key).map(String::as_str),
        )))
    }

    async fn member(&self, shared: &Shared<'_>, volume: VolumeId) -> Result<Member, ObjectError> {
        let pvs = self.context.volumes.cache.find(volume.as_str());
        let namespace = &shared.world.content.spec.group.namespace;
        let claim = pvs
            .iter()
            .filter_map(|pv| pv.claim_key())
            .find(|claim| claim.namespace == *namespace);
        let cns = match self.context.vcenters.locate(&volume).await {
            Ok(None) if shared.world.is_deleting() => self.absent_or_forgotten(&volume).await,
            Ok(None) => Cns::Absent,
            Ok(Some((_, found))) if found.kind == VolumeKind::File => Cns::File,
            Ok(Some((vcenter, found))) => match self.block(shared, &vcenter, &found, &pvs).await {
                Ok(Some(block)) => Cns::Block(block),
                Ok(None) if shared.world.is_deleting() => self.absent_or_forgotten(&volume).await,
                Ok(None) => Cns::Absent,
                Err(error) => Cns::Unknown(error.summary()),
            },
            Err(error) => Cns::Unknown(error.summary()),
        };
        let records = self.records(namespace, &volume, &pvs).await?;
        let holder = records.iter().find_map(|record| record.holder());
        Ok(Member {
            name: claim.map_or_else(|| Name::Volume(volume.clone()), Name::Claim),
            protection: Protection::of(&records, &pvs, &self.context.claims.cache),
            holder: holder.map(|vm| vm.name.to_owned()).unwrap_or_default(),
            cns,
            volume,
        })
    }

    async fn absent_or_forgotten(&self, volume: &VolumeId) -> Cns {
        match self.context.vcenters.find_disk(volume).await {
            Ok(Some(_)) => Cns::Forgotten,
            Ok(None) => Cns::Absent,
            Err(error) => Cns::Unknown(error.summary()),
        }
    }

    /// A record that is too new for the cache can only be in the namespace of the volume's claim.
    async fn records(
        &self,
        namespace: &str,
        volume: &VolumeId,
        pvs: &[Arc<PersistentVolume>],
    ) -> Result<Vec<Arc<CsiVolumeInfo>>, ObjectError> {
        let infos = &self.context.volume_infos;
        let cached = infos.cache.find(volume.as_str());
        let claims = pvs
            .iter()
            .filter_map(|pv| Some(pv.spec.claim_ref.as_ref()?.namespace.as_str()));
        let keys: BTreeSet<_> = claims
            .chain([namespace])
            .map(|namespace| CsiVolumeInfo::key(namespace, volume.as_str()))
            .chain(cached.iter().map(|info| info.metadata.key()))
            .filter(|key| key.can_exist() && !key.namespace.is_empty())
            .collect();
        let mut records = Vec::new();
        for key in keys {
            records.extend(infos.live.get(&key).await?.map(Arc::new));
        }
        Ok(records)
    }

    /// `None` if the volume or its disk turns out to be gone.
    async fn block(
        &self,
        shared: &Shared<'_>,
        vcenter: &Vcenter,
        volume: &Volume,
        pvs: &[Arc<PersistentVolume>],
    ) -> volwarden_vsphere::Result<Option<Block>> {
        let (world, client) = (shared.world, &vcenter.client);
        let (id, datastore) = (&volume.id, &volume.datastore_url);
        let mut attached = pvs.iter().any(|pv| self.attachments.has(&pv.metadata.name));
        let mut unrecorded = Vec::new();
        if world.may_publish() {
            let Some(fcd) = client.fcd(id, datastore).await? else {
                return Ok(None);
            };
            attached |= !fcd.consumers.is_empty();
            if !world.content.is_cutting() {
                unrecorded = client.fcd_snapshots(id, datastore).await?;
            }
        }
        let Some(snapshots) = client.snapshots(id).await? else {
            return Ok(None);
        };
        unrecorded.retain(|on_disk| {
            on_disk.description.starts_with(PREFIX)
                && snapshots.iter().all(|listed| listed.id != on_disk.id)
        });
        let shares_it =
            |other: &&Arc<GroupContent>| other.spec.source.volume_handles.contains(&id.0);
        Ok(Some(Block {
            vcenter: vcenter.host.clone(),
            capacity_bytes: volume.capacity_bytes,
            slots: snapshots
                .iter()
                .map(|snapshot| self.slot(snapshot))
                .collect(),
            snapshots,
            unrecorded,
            limit: shared
                .supervisor_limit
                .unwrap_or_else(|| vcenter.snapshot_limits.for_datastore(datastore)),
            rivals: shared.rivals.iter().filter(shares_it).count(),
            attached,
            detached_at: pvs
                .iter()
                .filter_map(|pv| self.attachments.detached_at(&pv.metadata.name))
                .max(),
        }))
    }
}

/// The driver's default is 4, and it caps a setting at 32.
fn read_supervisor_limit(setting: Option<&str>) -> usize {
    setting
        .and_then(|text| text.trim().parse().ok())
        .unwrap_or(4)
        .min(32)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_supervisors_limit_has_a_default_and_a_cap() {
        let settings = [None, Some("8\n"), Some("100"), Some("many")];
        assert_eq!(settings.map(super::read_supervisor_limit), [4, 8, 32, 4]);
    }
}
