//! Reads a content's world. What a step depends on is read live.

use std::collections::BTreeMap;

use futures::future::join_all;
use volwarden_shared::api::VolumeFreeze;
use volwarden_shared::views::ConfigMap;
use volwarden_shared::views::group::{
    GroupClass, GroupContent, GroupContentCrd, GroupParameters, GroupSnapshot,
    VolumeSnapshotContent,
};
use volwarden_shared::{Key, ObjectError, markers};
use volwarden_vsphere::RunningTask;

use super::freeze::Freeze;
use super::imported::{Imported, OwnedSnapshot};
use super::members::Members;
use super::memory::{self, Memory};
use super::problem::Problem;
use super::record::{Phase, Record};
use super::world::{Observation, Settings, Storage, World};
use crate::cluster::{Cluster, Live, Watched};
use crate::context::Context;
use crate::runner::Next;
use crate::volume::slots::supervisor_limit;
use crate::volume::{Access, Fact, Guard};

pub struct Observer {
    pub context: Context,
    pub contents: Watched<GroupContent>,
    pub groups: Watched<GroupSnapshot>,
    pub snapshot_contents: Watched<VolumeSnapshotContent>,
    pub freezes: Watched<VolumeFreeze>,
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
            freezes: cluster.watch(),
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
        let content = content.filter(|it| it.is_ours() && it.metadata.uid == uid);
        let freezes = self.own_freezes(uid, content.as_ref()).await?;
        let Some(content) = content else {
            *memory = Memory::default();
            return Ok(Observation::Gone(freezes));
        };
        memory.inherit(&content, self.context.now());
        let mut world = self.without_storage(content, freezes, memory).await?;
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
        // After vCenter is read, so that a volume that is slow to read holds up no node.
        if self.settings.agent && world.content.phase() != Phase::Cutting {
            let attachments = world.blocks().flat_map(|block| &block.attachments);
            let nodes: Vec<_> = attachments.map(|it| it.node.clone()).collect();
            world.storage.node_is_busy = !guard.lock_nodes(nodes.clone()).await;
            if world.may_publish() && !nodes.is_empty() && !world.storage.node_is_busy {
                let there = self
                    .freezes(&|it| nodes.contains(&it.spec.node_name))
                    .await?;
                let unthawed = there.into_iter().find(Freeze::awaits_thaw);
                world.storage.unthawed = unthawed.map(|freeze| freeze.object);
            }
            world.storage.read_until = self.context.now();
        }
        Ok(Observation::World(world))
    }

    async fn own_freezes(
        &self,
        uid: &str,
        content: Option<&GroupContent>,
    ) -> Result<Vec<Freeze>, ObjectError> {
        let in_attempt =
            content.and_then(|it| it.metadata.annotation(markers::group::BEING_CREATED));
        // At other times, one that the cache lacks queues the content when it comes.
        if self.settings.agent && in_attempt.is_some() || !self.freezes.cache.find(uid).is_empty() {
            return self.freezes(&|it| it.spec.request.content_uid == uid).await;
        }
        Ok(Vec::new())
    }

    async fn freezes(
        &self,
        keep: &(dyn Fn(&VolumeFreeze) -> bool + Sync),
    ) -> Result<Vec<Freeze>, ObjectError> {
        let found = self.freezes.live.list_where("", keep).await?.into_iter();
        Ok(found
            .map(|it| Freeze::seen(it, &self.context.nodes))
            .collect())
    }

    async fn without_storage(
        &self,
        content: GroupContent,
        freezes: Vec<Freeze>,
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
            freezes,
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
        // Before the snapshots: a task that ends in between then shows in one or the other.
        let unwatched = match world.doubt() {
            Some(doubt) if doubt.has_arrived(world.now) => self.unwatched_tasks().await,
            _ => BTreeMap::new(),
        };
        let (vcenters, namespace) = (&self.context.vcenters, &world.content.spec.group.namespace);
        let reader = Members {
            context: &self.context,
            groups: &self.groups.cache,
            snapshot_contents: &self.snapshot_contents.cache,
            world,
            guard,
            supervisor_limit: supervisor_limit(vcenters, &self.config_maps, namespace).await?,
        };
        let members = reader.read().await?;
        let version = self.contents.live.version().await?;
        let crd = self.crds.get(&GroupContentCrd::key()).await?;
        let keeps_pairs = crd.zip(version).filter(|(crd, at)| !crd.erases_pairs(at));
        Ok(Storage {
            read_until: self.context.now(),
            members,
            unwatched,
            version,
            list_field: keeps_pairs.and_then(|(crd, at)| crd.list_field(at)),
            ..Storage::default()
        })
    }

    async fn unwatched_tasks(&self) -> BTreeMap<String, Fact<Vec<RunningTask>>> {
        let vcenters = self.context.vcenters.current().unwrap_or_default();
        let tasks = join_all(vcenters.iter().map(|it| it.reads.unwatched_cns_tasks())).await;
        let hosts = vcenters.iter().map(|it| it.host.clone());
        hosts.zip(tasks.into_iter().map(Fact::from)).collect()
    }
}
