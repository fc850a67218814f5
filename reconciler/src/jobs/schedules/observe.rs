//! Reads a schedule's world. What a deletion depends on is read live.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use parking_lot::Mutex;
use volwarden_shared::api::{GroupSnapshotSchedule, RunRecord, RunState, ScheduleSelector};
use volwarden_shared::views::group::{
    DEFAULT_DEADLINE, GroupClass, GroupContent, GroupParameters, GroupSnapshot,
    VolumeSnapshotContent,
};
use volwarden_shared::views::{Claim, ConfigMap, PersistentVolume};
use volwarden_shared::{Cache, Key, ObjectError, Scope, markers};
use volwarden_vsphere::{Snapshot, VolumeId, VolumeKind};

use super::hold::Hold;
use super::plan;
use super::restores::{self, Restores};
use super::run::Run;
use super::turns::{Cut, Lock, Turns};
use super::world::{Member, Memory, Observation, Slots, Taken, World};
use crate::cluster::{Cluster, Live, Watched};
use crate::context::Context;
use crate::runner::{Next, Queue};
use crate::volume::Fact;
use crate::volume::slots::{self, Keeper, SUPERVISOR_LIMITS};

/// For each schedule that is being worked on.
const VOLUMES_AT_ONCE: usize = 2;

pub struct Observer {
    pub context: Context,
    pub schedules: Watched<GroupSnapshotSchedule>,
    pub groups: Watched<GroupSnapshot>,
    pub contents: Watched<GroupContent>,
    pub classes: Cache<GroupClass>,
    snapshot_contents: Cache<VolumeSnapshotContent>,
    config_maps: Live<ConfigMap>,
    restores: Restores,
    /// The groups job then cuts one group at a time on a node, whatever its class.
    has_agents: bool,
    turns: Mutex<Turns>,
    /// For those whose turn has come.
    queue: Queue<Key>,
}

impl Observer {
    pub fn new(
        context: Context,
        has_agents: bool,
        cluster: &impl Cluster,
        queue: Queue<Key>,
    ) -> Self {
        Self {
            has_agents,
            schedules: cluster.watch(),
            groups: cluster.watch(),
            contents: Watched {
                cache: context.group_contents.clone(),
                live: cluster.live(),
            },
            classes: cluster.cache(Scope::default()),
            snapshot_contents: cluster.cache(Scope::default()),
            config_maps: cluster.live(),
            restores: Restores::new(cluster),
            turns: Mutex::default(),
            context,
            queue,
        }
    }

    pub async fn filled(&self) {
        self.schedules.cache.filled().await;
        self.groups.cache.filled().await;
        self.contents.cache.filled().await;
        self.classes.filled().await;
        self.snapshot_contents.filled().await;
        self.context.nodes.attachments.filled().await;
    }

    pub async fn observe(
        &self,
        key: &Key,
        memory: &mut Memory,
    ) -> Result<Observation, ObjectError> {
        let Some(mut world) = self.in_cluster(key, memory).await? else {
            *memory = Memory::default();
            self.give_up_turn(key);
            return Ok(Observation::Later(Next::Rest));
        };
        if world.needs_vcenter() {
            world.slots = self.slots(&world).await?;
        }
        if plan::prunes_a_ready_group(&world) {
            world.sources = self.restores.sources(&key.namespace).await?;
            // vCenter may have been slow, and a deletion rests on the groups that stay too.
            let again = self.in_cluster(key, memory).await?;
            if again.is_none_or(|it| it.schedule != world.schedule || it.runs != world.runs) {
                return Ok(Observation::Later(Next::Again));
            }
        }
        let mut wanted = None;
        if let Some(due) = plan::startable(&world) {
            let group = Key::new(&key.namespace, world.schedule.run_name(due));
            let taker = self.groups.live.get(&group).await?;
            let is_starting = world.schedule.status.starting_time == Some(due);
            if is_starting
                && taker
                    .as_ref()
                    .is_some_and(|it| Run::is_started_by(&world.schedule, it))
            {
                // A create that was in doubt has just landed.
                return Ok(Observation::Later(Next::Again));
            }
            world.is_name_taken = taker.is_some();
            wanted = taker.is_none().then_some(group);
        }
        match (wanted, &world.class) {
            (Some(group), Ok(_)) => {
                let cut = self.cut(group, &world.schedule.spec.selector);
                self.turns.lock().ask(key, cut);
                self.deal();
                world.has_turn = self.turns.lock().has(key);
            }
            // The cache may not have that run yet.
            _ if world.running().is_some() => {}
            _ => self.give_up_turn(key),
        }
        Ok(Observation::World(world))
    }

    async fn in_cluster(
        &self,
        key: &Key,
        memory: &Memory,
    ) -> Result<Option<Box<World>>, ObjectError> {
        let schedule = self.schedules.live.get(key).await?;
        let Some(schedule) = schedule.filter(|it| !it.metadata.is_terminating()) else {
            return Ok(None);
        };
        let (runs, members) = (self.runs(&schedule).await?, self.members(&schedule));
        let mut others = self.groups.cache.in_namespace(&key.namespace);
        others.retain(|it| {
            runs.iter()
                .all(|run| run.group.metadata.uid != it.metadata.uid)
        });
        let restoring = (runs.iter().map(|run| &run.group))
            .chain(others.iter().map(Arc::as_ref))
            .find(|group| restores::holds(group, &schedule, members.as_ref().ok()))
            .map(|group| group.metadata.name.clone());
        let timetable = schedule.spec.timetable();
        Ok(Some(Box::new(World {
            now: self.context.now(),
            mode: self.context.mode,
            timetable: timetable.map_err(|error| Hold::InvalidSpec(error.to_string())),
            class: self.class(schedule.spec.volume_group_snapshot_class_name.as_deref()),
            slots: Fact::Unread,
            sources: BTreeSet::new(),
            is_name_taken: false,
            has_turn: false,
            memory: memory.clone(),
            members,
            restoring,
            runs,
            schedule,
        })))
    }

    async fn runs(&self, schedule: &GroupSnapshotSchedule) -> Result<Vec<Run>, ObjectError> {
        let status = &schedule.status;
        let recorded = status.runs.iter().map(|it| (it.due_time, Some(it)));
        let is_new = |due: &Timestamp| status.runs.iter().all(|it| it.due_time != *due);
        let starting = status.starting_time.filter(is_new).map(|due| (due, None));
        let reads = recorded
            .chain(starting)
            .map(|(due, record)| self.run(schedule, due, record));
        let mut runs: Vec<_> = try_join_all(reads.collect::<Vec<_>>())
            .await?
            .into_iter()
            .flatten()
            .collect();
        runs.sort_by_key(|run| run.due);
        Ok(runs)
    }

    async fn run(
        &self,
        schedule: &GroupSnapshotSchedule,
        due: Timestamp,
        record: Option<&RunRecord>,
    ) -> Result<Option<Run>, ObjectError> {
        let name = record.map_or_else(|| schedule.run_name(due), |it| it.name.clone());
        let key = Key::new(&schedule.metadata.namespace, name);
        let group = self
            .groups
            .live
            .get(&key)
            .await?
            .filter(|group| match record {
                Some(record) => Run::is_recorded(record, group),
                None => Run::is_started_by(schedule, group),
            });
        let Some(group) = group else {
            return Ok(None);
        };
        // The controller names it so before the group's status does.
        let uid = &group.metadata.uid;
        let key = Key::cluster(format!("groupsnapcontent-{uid}"));
        let content = self.contents.live.get(&key).await?;
        let deadline = self.parameters(group.class_name()).deadline;
        Ok(Some(Run {
            due,
            recorded: record.cloned(),
            content: content.filter(|it| it.spec.group.uid == *uid),
            deadline: deadline.unwrap_or(DEFAULT_DEADLINE),
            group,
        }))
    }

    fn parameters(&self, class: &str) -> GroupParameters {
        let class = self.classes.get(&Key::cluster(class));
        let parameters = class.and_then(|class| GroupParameters::of(&class).ok());
        parameters.unwrap_or_default()
    }

    fn class(&self, name: Option<&str>) -> Result<String, Hold> {
        let classes = match name {
            Some(name) => Vec::from_iter(self.classes.get(&Key::cluster(name))),
            None => self.classes.find(markers::DRIVER),
        };
        let [class] = &classes[..] else {
            return Err(Hold::BadClass(match name {
                Some(name) => format!(
                    "class {name:?} does not exist; create it for {}",
                    markers::DRIVER
                ),
                None => format!(
                    "the driver has {} default classes; set spec.volumeGroupSnapshotClassName",
                    classes.len()
                ),
            }));
        };
        let name = &class.metadata.name;
        (class.check_for_schedule()).map_err(|error| Hold::BadClass(error.to_string()))?;
        match GroupParameters::of(class) {
            Ok(_) => Ok(name.clone()),
            Err(error) => Err(Hold::BadClass(format!(
                "class {name:?} cannot be used: {error}"
            ))),
        }
    }

    /// Each selected claim, with its volume if it is bound.
    fn selected(
        &self,
        namespace: &str,
        selector: &ScheduleSelector,
    ) -> Vec<(Arc<Claim>, Option<Arc<PersistentVolume>>)> {
        let claims = self
            .context
            .claims
            .cache
            .in_namespace(namespace)
            .into_iter();
        let with_volume = |claim: Arc<Claim>| {
            let volume = self
                .context
                .volumes
                .cache
                .get(&Key::cluster(&claim.spec.volume_name));
            let volume = volume.filter(|it| it.is_bound_to(&claim));
            (claim, volume)
        };
        claims
            .filter(|it| selector.selects(&it.metadata))
            .map(with_volume)
            .collect()
    }

    fn members(&self, schedule: &GroupSnapshotSchedule) -> Result<BTreeMap<String, Member>, Hold> {
        let (meta, selector) = (&schedule.metadata, &schedule.spec.selector);
        (selector.check()).map_err(|error| Hold::InvalidSpec(error.to_string()))?;
        let mut others = self.schedules.cache.in_namespace(&meta.namespace);
        others.retain(|it| it.metadata.name != meta.name && !it.spec.suspend);
        let mut members = BTreeMap::new();
        for (claim, volume) in self.selected(&meta.namespace, selector) {
            let name = || claim.metadata.name.clone();
            let volume = volume.ok_or_else(|| Hold::ClaimNotBound(name()))?;
            let id = volume
                .volume_id()
                .ok_or_else(|| Hold::OtherDriver(name()))?;
            let sharing = others.iter().filter(|it| {
                it.spec.selector.selects(&claim.metadata) && it.spec.selector.check().is_ok()
            });
            let sharing = sharing.map(|it| (it.metadata.name.clone(), it.spec.groups_to_keep()));
            let (claim, shared_with) = (name(), sharing.collect());
            members.insert(id.to_owned(), Member { claim, shared_with });
        }
        if members.is_empty() {
            return Err(Hold::NoClaims);
        }
        Ok(members)
    }

    async fn slots(&self, world: &World) -> Result<Fact<BTreeMap<String, Slots>>, ObjectError> {
        let namespace = &world.schedule.metadata.namespace;
        let supervisor =
            slots::supervisor_limit(&self.context.vcenters, &self.config_maps, namespace);
        let supervisor = supervisor.await?;
        let held = world.runs_in(RunState::Ready).flat_map(Run::volumes);
        let members = world.members.iter().flat_map(BTreeMap::keys);
        let ids: BTreeSet<String> = members.chain(held).cloned().collect();
        let reads = stream::iter(ids).map(|id| self.slots_of(namespace, id, supervisor));
        let read: Result<Vec<_>, _> = reads.buffered(VOLUMES_AT_ONCE).try_collect().await;
        Ok(read.map_or_else(Fact::Unknown, |all| {
            Fact::Known(all.into_iter().flatten().collect())
        }))
    }

    /// `None` unless CNS has it as a block volume. A run then fails, and says why.
    async fn slots_of(
        &self,
        namespace: &str,
        id: String,
        supervisor: Option<usize>,
    ) -> Result<Option<(String, Slots)>, String> {
        let volume_id = VolumeId::from(id.as_str());
        let found = self.context.vcenters.locate(&volume_id).await;
        let found = found.map_err(|error| error.summary())?;
        let Some((vcenter, volume)) = found.filter(|(_, it)| it.kind != VolumeKind::File) else {
            return Ok(None);
        };
        let snapshots = vcenter.reads.snapshots(&volume_id).await;
        let Some(mut snapshots) = snapshots.map_err(|error| error.summary())? else {
            return Ok(None);
        };
        snapshots.sort_by_key(|it| (it.created, it.id.to_string()));
        let (limits, datastore) = (vcenter.snapshot_limits, &volume.datastore_url);
        let setting = match (supervisor, SUPERVISOR_LIMITS) {
            (Some(_), (name, key)) => format!("{key} in the ConfigMap {name}"),
            (None, _) => format!(
                "{} under [Snapshot] in the driver's configuration",
                limits.setting_for(datastore)
            ),
        };
        let slots = Slots {
            limit: supervisor.unwrap_or(limits.for_datastore(datastore)),
            taken: snapshots
                .iter()
                .map(|it| self.taken(namespace, it))
                .collect(),
            setting,
        };
        Ok(Some((id, slots)))
    }

    fn taken(&self, namespace: &str, snapshot: &Snapshot) -> Taken {
        let (groups, contents) = (&self.groups.cache, &self.contents.cache);
        // Unlike the list of handles, the description names the content from the cut on.
        let is_its = |run: &RunRecord| {
            let mut bound = contents.find(&run.uid).into_iter();
            bound.any(|it| snapshot.description.contains(&it.metadata.uid))
        };
        let schedules = self.schedules.cache.in_namespace(namespace);
        let maker = schedules
            .iter()
            .find(|it| it.status.runs.iter().any(is_its));
        Taken {
            handle: slots::handle(snapshot),
            schedule: maker.map(|it| it.metadata.name.clone()),
            remedy: Keeper::of(snapshot, groups, contents, &self.snapshot_contents)
                .remedy(snapshot),
        }
    }

    fn cut(&self, group: Key, selector: &ScheduleSelector) -> Cut {
        let selected = self.selected(&group.namespace, selector).into_iter();
        let mut volumes: Vec<_> = selected.filter_map(|(_, volume)| volume).collect();
        volumes.retain(|it| it.volume_id().is_some());
        let ids = volumes.iter().filter_map(|it| it.volume_id());
        let mut locks: BTreeSet<_> = ids.map(|id| Lock::Volume(id.to_owned())).collect();
        for volume in volumes.iter().filter(|_| self.has_agents) {
            let attachments = self.context.nodes.attachments.find(&volume.metadata.name);
            locks.extend(
                attachments
                    .iter()
                    .map(|it| Lock::Node(it.node().to_owned())),
            );
        }
        Cut { group, locks }
    }

    /// Whoever made them. One that has failed or is stuck would otherwise keep its turn from the others.
    fn being_cut(&self) -> Vec<Cut> {
        let long_ago = self.context.now().checked_sub(DEFAULT_DEADLINE).ok();
        let cut_of = |group: &Arc<GroupSnapshot>| {
            let meta = &group.metadata;
            let is_over = group.is_ready() || group.error().is_some() || meta.is_terminating();
            let selector = group
                .selector()
                .filter(|_| !is_over && meta.creation_timestamp > long_ago)?;
            let selector = ScheduleSelector {
                match_labels: selector.match_labels.clone(),
                ..ScheduleSelector::default()
            };
            let cut = self.cut(meta.key(), &selector);
            Some(cut).filter(|cut| !cut.locks.is_empty())
        };
        self.groups.cache.all().iter().filter_map(cut_of).collect()
    }

    pub fn deal(&self) {
        let mut turns = self.turns.lock();
        if turns.settle(|group| self.groups.cache.get(group).is_some()) {
            for schedule in turns.deal(&self.being_cut()) {
                self.queue.add(schedule);
            }
        }
    }

    pub fn give_up_turn(&self, schedule: &Key) {
        let is_freed = self.turns.lock().give_up(schedule);
        if is_freed {
            self.deal();
        }
    }
}
