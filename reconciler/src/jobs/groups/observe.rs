//! Reads a content's world. What a step depends on is read live.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use volwarden_shared::views::group::{
    GroupClass, GroupContent, GroupContentCrd, GroupParameters, GroupSnapshot,
    VolumeSnapshotContent,
};
use volwarden_shared::views::{ConfigMap, PersistentVolume};
use volwarden_shared::{Key, ObjectError, markers};
use volwarden_vsphere::{ClusterFlavor, RunningTask, Snapshot, Volume, VolumeId, VolumeKind};

use super::imported::{Imported, OwnedSnapshot};
use super::memory::{self, Memory};
use super::problem::{Keeper, Name, Problem};
use super::record::{PREFIX, Phase, Record, handle};
use super::world::{Block, Cns, Member, Observation, Settings, Storage, World};
use crate::cluster::{Cluster, Live, Watched};
use crate::context::Context;
use crate::runner::Next;
use crate::vcenters::Vcenter;
use crate::volume::{Access, Evidence, Fact, Guard, Protection, live_records};

/// A Supervisor's driver takes its limit from this ConfigMap and key in the claim's namespace.
const SUPERVISOR_LIMITS: (&str, &str) = ("cns-csi-limits", "max-snapshots-per-volume");

/// What is the same for all the members of a content.
struct Shared<'a> {
    world: &'a World,
    guard: &'a Guard,
    /// The other contents that are being cut.
    rivals: Vec<Arc<GroupContent>>,
    supervisor_limit: Option<usize>,
}

pub struct Observer {
    pub context: Context,
    pub contents: Watched<GroupContent>,
    pub groups: Watched<GroupSnapshot>,
    pub snapshot_contents: Watched<VolumeSnapshotContent>,
    pub classes: Live<GroupClass>,
    snapshots: Live<OwnedSnapshot>,
    crds: Live<GroupContentCrd>,
    config_maps: Live<ConfigMap>,
    settings: Settings,
}

impl Observer {
    pub fn new(context: Context, settings: Settings, cluster: &impl Cluster) -> Self {
        Self {
            contents: Watched {
                cache: context.group_contents.clone(),
                live: cluster.live(),
            },
            groups: cluster.watch(),
            snapshot_contents: cluster.watch(),
            classes: cluster.live(),
            snapshots: cluster.live(),
            crds: cluster.live(),
            config_maps: cluster.live(),
            context,
            settings,
        }
    }

    /// The volumes stay locked from before vCenter is read, so no other work comes between the checks and the cut.
    pub async fn observe(
        &self,
        key: &memory::Key,
        memory: &mut Memory,
        guard: &mut Guard,
    ) -> Result<Observation, ObjectError> {
        let (uid, key) = (key.uid.as_str(), &Key::cluster(&key.name));
        let content = self.contents.live.get(key).await?;
        let Some(content) = content.filter(|it| it.is_ours() && it.metadata.uid == uid) else {
            *memory = Memory::default();
            return Ok(Observation::Later(Next::Rest));
        };
        memory.inherit(&content, self.context.now());
        let mut world = self.without_storage(content, memory).await?;
        if !world.needs_vcenter() {
            return Ok(Observation::World(world));
        }
        let volumes = world.content.volumes();
        guard.lock(volumes.clone()).await;
        // An outcome is given only once, so it is noted before anything can fail.
        for (volume, action, outcome) in &guard.ended {
            memory.note(volume, *action, outcome, self.context.now());
        }
        if volumes.iter().any(|id| guard.access(id) == Access::Locked) {
            return Ok(Observation::Later(Next::Poll));
        }
        if self.contents.live.get(key).await?.as_ref() != Some(&world.content) {
            return Ok(Observation::Later(Next::Again));
        }
        (world.now, world.memory) = (self.context.now(), memory.clone());
        world.storage = self.storage(&world, guard).await?;
        Ok(Observation::World(world))
    }

    async fn without_storage(
        &self,
        content: GroupContent,
        memory: &Memory,
    ) -> Result<Box<World>, ObjectError> {
        let reference = &content.spec.group;
        let (mut group, mut group_version) = (None, None);
        if !reference.uid.is_empty() {
            group_version = self.groups.live.version().await?;
            group = self.groups.live.get(&reference.key()).await?;
        }
        Ok(Box::new(World {
            now: self.context.now(),
            mode: self.context.mode,
            settings: self.settings.clone(),
            group: group.filter(|group| group.metadata.uid == reference.uid),
            group_version,
            class: self.class(&content.spec.class_name).await?,
            imported: self.imported(&content).await?,
            storage: Storage::default(),
            memory: memory.clone(),
            content,
        }))
    }

    async fn imported(&self, group: &GroupContent) -> Result<Vec<Imported>, ObjectError> {
        let (spec, contents) = (&group.spec, &self.snapshot_contents);
        let given = spec.source.preprovisioned.iter();
        let mut members = Vec::new();
        for handle in given.flat_map(|given| &given.snapshot_handles) {
            for cached in contents.cache.find(handle) {
                let live = contents.live.get(&cached.metadata.key()).await?;
                let live = live.filter(|it| it.spec.snapshot.namespace == spec.group.namespace);
                let Some(content) = live.filter(|it| it.snapshot_handle() == Some(handle)) else {
                    continue;
                };
                let bound = &content.spec.snapshot;
                let mut snapshot = None;
                if !bound.uid.is_empty() {
                    snapshot = self.snapshots.get(&bound.key()).await?;
                }
                let snapshot = snapshot.filter(|snapshot| snapshot.metadata.meta.uid == bound.uid);
                members.push(Imported { content, snapshot });
            }
        }
        Ok(members)
    }

    async fn class(&self, name: &str) -> Result<Result<GroupParameters, Problem>, ObjectError> {
        let class = self.classes.get(&Key::cluster(name)).await?;
        Ok(
            match class.filter(|class| class.driver == markers::DRIVER) {
                Some(class) => GroupParameters::of(&class)
                    .map_err(|error| Problem::BadClass(name.to_owned(), error.to_string())),
                None => Err(Problem::NoClass(name.to_owned())),
            },
        )
    }

    async fn storage(&self, world: &World, guard: &Guard) -> Result<Storage, ObjectError> {
        let content = &world.content;
        // Before the snapshots: a task that ends in between then shows in one or the other.
        let unwatched = match world.doubt() {
            Some(doubt) if doubt.has_arrived(world.now) => self.unwatched_tasks().await,
            _ => BTreeMap::new(),
        };
        let mut rivals = self.contents.cache.all();
        rivals.retain(|it| it.phase() == Phase::Cutting && it.metadata.uid != content.metadata.uid);

        let shared = Shared {
            world,
            guard,
            rivals,
            supervisor_limit: self.supervisor_limit(&content.spec.group.namespace).await?,
        };
        let members = stream::iter(content.volumes()).map(|it| self.member(&shared, it));
        let at_once = self.settings.concurrency.get();
        let members = members.buffered(at_once).try_collect().await?;
        let version = self.contents.live.version().await?;
        let crd = self.crds.get(&GroupContentCrd::key()).await?;
        let keeps_pairs = crd.zip(version).filter(|(crd, at)| !crd.erases_pairs(at));
        Ok(Storage {
            read_until: self.context.now(),
            members,
            unwatched,
            version,
            list_field: keeps_pairs.and_then(|(crd, at)| crd.list_field(at)),
        })
    }

    async fn unwatched_tasks(&self) -> BTreeMap<String, Fact<Vec<RunningTask>>> {
        let vcenters = self.context.vcenters.current().unwrap_or_default();
        let tasks = join_all(vcenters.iter().map(|it| it.reads.unwatched_cns_tasks())).await;
        let hosts = vcenters.iter().map(|it| it.host.clone());
        hosts.zip(tasks.into_iter().map(Fact::from)).collect()
    }

    /// `None` unless the cluster is a Supervisor.
    async fn supervisor_limit(&self, namespace: &str) -> Result<Option<usize>, ObjectError> {
        let vcenters = self.context.vcenters.current().unwrap_or_default();
        let is_supervisor = |it: &Vcenter| it.cluster.flavor == ClusterFlavor::Workload;
        if !vcenters.iter().any(is_supervisor) {
            return Ok(None);
        }
        let (name, key) = SUPERVISOR_LIMITS;
        let limits = self.config_maps.get(&Key::new(namespace, name)).await?;
        let setting = limits.as_ref().and_then(|limits| limits.data.get(key));
        Ok(Some(read_supervisor_limit(setting.map(String::as_str))))
    }

    async fn member(&self, shared: &Shared<'_>, volume: VolumeId) -> Result<Member, ObjectError> {
        // Before CNS is read, for the same reason as the unwatched tasks.
        let running = match shared.guard.access(&volume) {
            Access::Running(it) => Some((it.clone(), it.owner == shared.guard.owner)),
            Access::Locked | Access::Free => None,
        };
        let pvs = self.context.volumes.cache.find(volume.as_str());
        let namespace = &shared.world.content.spec.group.namespace;
        let mut claims = pvs.iter().filter_map(|pv| pv.claim_key());
        let claim = claims.find(|claim| claim.namespace == *namespace);
        let mut cns = match self.context.vcenters.locate(&volume).await {
            Ok(None) => Cns::Absent,
            Ok(Some((_, found))) if found.kind == VolumeKind::File => Cns::File,
            Ok(Some((vcenter, found))) => match self.block(shared, &vcenter, &found, &pvs).await {
                Ok(block) => block.map_or(Cns::Absent, Cns::Block),
                Err(error) => Cns::Unknown(error.summary()),
            },
            Err(error) => Cns::Unknown(error.summary()),
        };
        if cns == Cns::Absent && shared.world.is_deleting() {
            cns = match self.context.vcenters.find_disk(&volume).await {
                Ok(disk) => disk.map_or(Cns::Absent, |_| Cns::Forgotten),
                Err(error) => Cns::Unknown(error.summary()),
            };
        }
        let claims = pvs.iter().filter_map(|pv| pv.spec.claim_ref.as_ref());
        let mut namespaces: Vec<_> = claims.map(|claim| claim.namespace.as_str()).collect();
        namespaces.push(namespace);
        let records = live_records(&self.context.volume_infos, volume.as_str(), namespaces).await?;
        let records: Vec<_> = records.into_iter().map(Arc::new).collect();
        let holder = records.iter().find_map(|record| record.holder());
        Ok(Member {
            name: claim.map_or_else(|| Name::Volume(volume.to_string()), Name::Claim),
            protection: Protection::of(&records, &pvs, &self.context.claims.cache),
            holder: holder.map(|vm| vm.name.to_owned()),
            running,
            cns,
            volume,
        })
    }

    /// A group comes first, since its members' deletion leaves their snapshots to it.
    fn keeper(&self, snapshot: &Snapshot) -> Keeper {
        let handle = handle(snapshot);
        if let Some(content) = self.contents.cache.find(&handle).first() {
            let (kind, bound) = ("volumegroupsnapshotcontent", &content.spec.group);
            if content.spec.deletion_policy != "Delete" {
                return Keeper::Retained(kind, content.metadata.name.clone());
            }
            let group = self.groups.cache.get(&bound.key());
            return match group.filter(|group| group.metadata.uid == bound.uid) {
                Some(_) => Keeper::Object("volumegroupsnapshot", bound.key()),
                None => Keeper::Object(kind, content.metadata.key()),
            };
        }
        match self.snapshot_contents.cache.find(&handle).first() {
            Some(it) if it.spec.deletion_policy == "Delete" && it.group_handle().is_none() => {
                Keeper::Object("volumesnapshot", it.spec.snapshot.key())
            }
            Some(it) => Keeper::Retained("volumesnapshotcontent", it.metadata.name.clone()),
            None => Keeper::None,
        }
    }

    /// `None` if the volume or its disk turns out to be gone.
    async fn block(
        &self,
        shared: &Shared<'_>,
        vcenter: &Vcenter,
        volume: &Volume,
        pvs: &[Arc<PersistentVolume>],
    ) -> volwarden_vsphere::Result<Option<Block>> {
        let (world, reads, nodes) = (shared.world, &vcenter.reads, &self.context.nodes);
        let (id, datastore) = (&volume.id, &volume.datastore_url);
        let (mut consumers, mut unrecorded) = (Vec::new(), Vec::new());
        if world.may_publish() {
            let Some(fcd) = reads.fcd(id, datastore).await? else {
                return Ok(None);
            };
            consumers = fcd.consumers;
            if world.content.phase() == Phase::Waiting {
                unrecorded = reads.fcd_snapshots(id, datastore).await?;
            }
        }
        let Some(snapshots) = reads.snapshots(id).await? else {
            return Ok(None);
        };
        let is_listed = |it: &Snapshot| snapshots.iter().any(|listed| listed.id == it.id);
        unrecorded.retain(|it| it.description.starts_with(PREFIX) && !is_listed(it));
        let shares_it = |it: &&Arc<GroupContent>| it.spec.source.volume_handles.contains(&id.0);
        let limit = vcenter.snapshot_limits.for_datastore(datastore);
        let node = nodes.having(pvs);
        let users = Evidence {
            node: node.as_deref(),
            consumers: consumers.iter().map(String::as_str).collect(),
            ..Evidence::default()
        };
        Ok(Some(Block {
            vcenter: vcenter.host.clone(),
            capacity_bytes: volume.capacity_bytes,
            keepers: snapshots.iter().map(|it| self.keeper(it)).collect(),
            snapshots,
            unrecorded,
            limit: shared.supervisor_limit.unwrap_or(limit),
            rivals: shared.rivals.iter().filter(shares_it).count(),
            attached: users.ensure_free().is_err(),
            detached_at: nodes.detached_at(pvs),
        }))
    }
}

/// The driver's default is 4, and it caps a setting at 32.
fn read_supervisor_limit(setting: Option<&str>) -> usize {
    let limit = setting.and_then(|text| text.trim().parse().ok());
    limit.unwrap_or(4).min(32)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_supervisors_limit_has_a_default_and_a_cap() {
        let settings = [None, Some("8\n"), Some("100"), Some("many")];
        assert_eq!(settings.map(super::read_supervisor_limit), [4, 8, 32, 4]);
    }
}
