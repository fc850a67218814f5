//! Reads one volume: first its lock, then CNS, then the cluster live.

use std::{mem::take, sync::Arc};

use itertools::Itertools;
use volwarden_shared::api::{Blocker, OrphanVolume, OrphanVolumeStatus};
use volwarden_shared::{Cache, Key, Mode};
use volwarden_vsphere::{DatastorePath, Reads, Volume, VolumeId, VolumeKind};

use super::cluster::{Caches, Standing, Target, Wanted};
use super::departure::{Departure, may_outlive};
use super::names::in_tree_path;
use super::orphan::{Disk, Listed, first_unlisted, stranded};
use super::problem::Problem;
use super::sources::Volumes;
use super::world::{self, Memory, Orphan, Removal, Search, Subject, Turn, World};
use super::{diff, in_tree, repair};
use crate::names::object_name;
use crate::vcenters::Vcenter;
use crate::volume::{Access, Action, Guard, Protection, live_records};

struct Observer<'a> {
    job: &'a Volumes,
    vcenter: Vcenter,
    target: &'a Target,
    memory: &'a mut Memory,
    turn: Turn,
    guard: &'a mut Guard,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Home {
    Here,
    /// Or it may be: a vCenter that cannot answer has the volume in its own queue.
    Elsewhere,
    /// Of several vCenters, none has it and nothing says which should.
    Unknown,
}

pub async fn observe(
    job: &Volumes,
    key: &world::Key,
    memory: &mut Memory,
    guard: &mut Guard,
) -> Result<World, Problem> {
    let listed = memory.ticket.listed.take();
    let mut observer = Observer {
        job,
        turn: take(&mut memory.turn),
        vcenter: job.context.vcenters.get(&key.vcenter)?,
        target: &key.target,
        memory,
        guard,
    };
    Ok(World {
        subject: observer.subject(listed).await?,
        may_write: observer.may_write(),
        key: key.clone(),
        now: job.context.now(),
        occasion: observer.memory.ticket.occasion,
        claimless_since: observer.memory.claimless_since,
        turn: observer.turn,
    })
}

impl Observer<'_> {
    fn standing(&self, caches: &Caches) -> Standing {
        caches.standing(&self.vcenter.cluster.id, self.target)
    }

    /// By the volume's live PVs, claims and record.
    async fn live_standing(&self, claims: &[Key]) -> Result<Standing, Problem> {
        let keys = claims.iter().cloned().collect();
        let live = self.job.context.claims.get_all(keys).await?;
        let mut caches = self.with_live_volumes().await?;
        caches.claims = Cache::from_iter(live);
        self.by_live_record(caches, claims).await
    }

    async fn by_live_record(&self, mut all: Caches, claims: &[Key]) -> Result<Standing, Problem> {
        let (records, id) = (&self.job.context.volume_infos, self.target.to_string());
        let namespaces = claims.iter().map(|it| it.namespace.as_str()).collect_vec();
        all.volume_infos = Cache::from_iter(live_records(records, &id, namespaces).await?);
        Ok(self.standing(&all))
    }

    /// The caches, with only the PVs that they have for the volume, read live.
    async fn with_live_volumes(&self) -> Result<Caches, Problem> {
        let mut caches = self.job.caches.clone();
        let known = caches.volumes_of(self.target);
        let keys = known.iter().map(|volume| volume.metadata.key()).collect();
        caches.volumes = Cache::from_iter(self.job.context.volumes.get_all(keys).await?);
        Ok(caches)
    }

    fn may_write(&self) -> bool {
        self.job.context.mode == Mode::Enforce
    }

    /// Gives what to wait for, unless the volume is now free for calls.
    async fn lock(&mut self, id: &VolumeId) -> Option<Subject> {
        self.guard.lock([id.clone()]).await;
        if let Some((_, action, outcome)) = self.guard.ended.pop() {
            (self.turn.ended, self.turn.is_complete) = (Some((action, outcome)), false);
        }
        match self.guard.access(id) {
            Access::Free => None,
            Access::Locked | Access::Moving(_) => Some(Subject::Busy(Problem::Locked)),
            Access::Running(operation) => Some(Subject::Busy(Problem::TaskRunning(operation.task))),
        }
    }

    async fn subject(&mut self, listed: Option<Volume>) -> Result<Subject, Problem> {
        let (job, target) = (self.job, self.target);
        let standing = self.standing(&job.caches);
        if self.turn.registered().is_some() {
            return Ok(Subject::Registered(standing.try_as_wanted()));
        }
        if !matches!(&standing, Standing::Wanted(wanted) if wanted.missing_claim.is_some()) {
            self.memory.claimless_since = None;
        }
        self.turn.is_orphan = standing == Standing::Unclaimed;
        if let (Standing::Unclaimed, Target::Volume(id)) = (&standing, target) {
            return self.orphan(id).await;
        }
        // A CsiVolumeInfo can outlast its PV for a while, and the volume is an orphan only after that.
        if !job.caches.volumes_of(target).is_empty() {
            self.memory.deleted = None;
        }
        let records = job.orphans.cache.find(&target.to_string());
        if !(records.is_empty() || self.turn.has_withdrawn) {
            let live = self.with_live_volumes().await?;
            if !live.volumes_of(target).is_empty() {
                let records = records.into_iter().map(Arc::unwrap_or_clone);
                return Ok(Subject::TakenBack(records.collect()));
            }
        }
        match (standing, target) {
            (Standing::Wanted(_), Target::Volume(id)) => self.wanted(id, listed).await,
            (Standing::Wanted(cached), Target::InTree(path)) => self.in_tree(path, &cached).await,
            (Standing::Unrecorded, _) if self.live_standing(&[]).await? == Standing::Unrecorded => {
                Err(Problem::RecordMissing)
            }
            _ => Ok(Subject::Nothing),
        }
    }

    async fn wanted(&mut self, id: &VolumeId, listed: Option<Volume>) -> Result<Subject, Problem> {
        // Before the lock, which a vCenter that is down must not hold for another's volume.
        let home = self.home(id, listed.is_some()).await?;
        if home == Home::Elsewhere {
            return Ok(Subject::Nothing);
        }
        if let Some(wait) = self.lock(id).await {
            return Ok(wait);
        }
        if self.turn.registered().is_some() {
            return Ok(Subject::Registered(self.cached()));
        }
        let stored = match listed {
            Some(listed) if self.turn.ended.is_none() => Some(listed),
            _ => self.vcenter.reads.volume(id).await?,
        };
        if home == Home::Unknown && stored.is_none() && !self.job.is_nowhere(id).await {
            return Ok(Subject::Nothing);
        }
        let Some(wanted) = self.confirmed(stored.as_ref()).await? else {
            return Ok(Subject::Nothing);
        };
        let context = &self.job.context;
        let since = self.memory.claimless_since.unwrap_or_else(|| context.now());
        self.memory.claimless_since = wanted.missing_claim.is_some().then_some(since);
        let all = context.vcenters.current().unwrap_or_default();
        let hosts = all.iter().map(|vcenter| vcenter.host.clone());
        let hosts = hosts.filter(|host| home == Home::Unknown || *host == self.vcenter.host);
        Ok(Subject::Wanted(id.clone(), wanted, stored, hosts.collect()))
    }

    fn cached(&self) -> Option<Wanted> {
        self.standing(&self.job.caches).try_as_wanted()
    }

    async fn home(&self, id: &VolumeId, is_listed: bool) -> Result<Home, Problem> {
        if is_listed || !self.job.has_several_vcenters() {
            return Ok(Home::Here);
        }
        let vcenters = &self.job.context.vcenters;
        let recorded = vcenters.recorded_host(id).await;
        Ok(match recorded.map(|host| vcenters.get(&host)) {
            Some(Ok(vcenter)) if vcenter.host == self.vcenter.host => Home::Here,
            Some(Ok(_)) => Home::Elsewhere,
            _ if self.vcenter.reads.volume(id).await?.is_some() => Home::Here,
            _ if !self.job.is_nowhere(id).await => Home::Elsewhere,
            Some(Err(not_configured)) => return Err(not_configured.into()),
            None => Home::Unknown,
        })
    }

    /// What the cluster wants, if that calls for a write or a report. It is read live, under the lock
    /// and after CNS: the driver and its syncer remove a volume only once its PV is released or gone.
    async fn confirmed(&self, stored: Option<&Volume>) -> Result<Option<Wanted>, Problem> {
        let occasion = self.memory.ticket.occasion;
        let is_due = |it: &Wanted| !repair::is_at_rest(it, stored, occasion);
        let Some(cached) = self.cached().filter(is_due) else {
            return Ok(None);
        };
        let only_drifted = stored.is_some()
            && cached.missing_claim.is_none()
            && cached.protection == Protection::None;
        if !only_drifted {
            return Ok(self.live_standing(&cached.claims).await?.try_as_wanted());
        }
        // A transfer may have begun since the cache last heard.
        let standing = self.by_live_record(self.job.caches.clone(), &cached.claims);
        Ok(standing.await?.try_as_wanted())
    }

    async fn in_tree(&self, text: &str, wanted: &Wanted) -> Result<Subject, Problem> {
        let (caches, context) = (&self.job.caches, &self.job.context);
        if caches.target_at(text) != *self.target || wanted.departing {
            return Ok(Subject::Nothing);
        }
        let path = in_tree_path(text)?;
        if self.job.has_several_vcenters() || caches.migrations.version().is_none() {
            return Err(Problem::NoMigration);
        }
        // A change to the PV during its registration brings it here again at once.
        if self.job.has_id(text).await? {
            return Ok(Subject::Nothing);
        }
        let checked = in_tree::check(&*self.vcenter.reads, &context.disk_users, &path).await;
        // Last, so that a PV which went meanwhile is neither registered nor reported.
        match self.live_standing(&wanted.claims).await?.try_as_wanted() {
            Some(wanted) if !wanted.departing => checked.map(|()| Subject::InTree(path, wanted)),
            _ => Ok(Subject::Nothing),
        }
    }

    async fn orphan(&mut self, id: &VolumeId) -> Result<Subject, Problem> {
        let key = Key::cluster(object_name(id.as_str()));
        let record = self.job.orphans.live.get(&key).await?;
        if key.name.is_empty() || record.as_ref().is_some_and(|it| !self.is_ours(it, id)) {
            return Ok(Subject::Nothing);
        }
        // Before CNS is read, so that what justifies a removal is fresh when it is sent.
        let is_requested = record.as_ref().is_some_and(|record| record.spec.unregister);
        if (is_requested || self.memory.ticket.swept)
            && let Some(wait) = self.lock(id).await
        {
            return Ok(wait);
        }
        let is_unread = |it: &&OrphanVolume| it.status.last_persistent_volume.is_none();
        let seen = self.memory.deleted.as_ref().map(Departure::of);
        let departure = seen.or_else(|| Departure::noted_on(record.as_ref().filter(is_unread)?));
        let orphan = Orphan {
            id: id.clone(),
            record,
            departure,
            status: OrphanVolumeStatus::default(),
        };
        // Never from a page: the driver may since have deleted the volume, and then its PV.
        match self.vcenter.reads.volume(id).await? {
            Some(volume) => self.listed(orphan, volume).await,
            None => Ok(self.unlisted(orphan).await),
        }
    }

    /// An object of a vCenter that is no longer configured, perhaps renamed, is free to be taken.
    fn is_ours(&self, record: &OrphanVolume, id: &VolumeId) -> bool {
        let owner = self.job.context.vcenters.get(&record.status.vcenter);
        record.spec.volume_id == id.as_str() && !owner.is_ok_and(|it| it.host != self.vcenter.host)
    }

    async fn listed(&self, mut orphan: Orphan, volume: Volume) -> Result<Subject, Problem> {
        let (caches, cluster_id) = (&self.job.caches, &self.vcenter.cluster.id);
        // An object outlasts a change of the cluster's id, under which CNS does not list the volume.
        let users = &self.job.context.disk_users;
        let mut own_ids = users.former_clusters.iter().chain([cluster_id]);
        let is_ours = own_ids.any(|id| diff::lists_cluster(&volume, id));
        if !(caches.is_orphan(&volume) && (is_ours || orphan.record.is_some())) {
            return Ok(Subject::Nothing);
        }
        let disk = inspect(&*self.vcenter.reads, &volume).await;
        let listed = Listed {
            vcenter: &self.vcenter.host,
            cluster_id,
            users,
            volume: &volume,
            disk: &disk,
            in_tree: caches.is_in_tree(&volume.id),
            departure: orphan.departure.as_ref(),
            now: self.job.context.now(),
        };
        orphan.status = listed.status(orphan.stored());
        if orphan.status.blocked_by.is_none() && caches.is_stranded(&orphan.status.last_claim) {
            orphan.status = stranded(&orphan.status);
        }
        let has_failed = self.turn.failure(Action::RemoveOrphan).is_some();
        let may_send = orphan.stored() == Some(&orphan.status) && self.may_write() && !has_failed;
        let is_removable = || self.job.is_removable(&volume, &orphan.status.last_claim);
        let removal = match orphan.is_due(self.memory.ticket.swept) {
            _ if !is_ours => Removal::Foreign,
            false => Removal::NotDue,
            true if !may_send => Removal::Unconfirmed,
            true if is_removable().await? => Removal::Confirmed,
            true => Removal::Refuted,
        };
        Ok(Subject::Listed(orphan, removal))
    }

    async fn unlisted(&self, mut orphan: Orphan) -> Subject {
        let (id, host, stored) = (&orphan.id, &self.vcenter.host, orphan.stored());
        let is_expected = self.memory.deleted.as_ref().is_some_and(may_outlive);
        // A vCenter that is no longer configured cannot be asked.
        let is_unreachable = stored.is_some_and(|it| it.vcenter != *host);
        if is_unreachable || (orphan.record.is_none() && !is_expected) {
            return Subject::Nothing;
        }
        let (departure, now) = (orphan.departure.as_ref(), self.job.context.now());
        let first = || first_unlisted(host, id, departure, now);
        let mut status = stored.cloned().unwrap_or_else(first);
        if let Some(departure) = departure {
            departure.copy_to(&mut status);
        }
        let search = self.search(id, &status).await;
        // Each vCenter's queue has the volume, and the one that has it reports it.
        let is_anothers = stored.is_none()
            && self.job.has_several_vcenters()
            && match &search {
                Search::Found(vcenter, _) => vcenter != host,
                _ => !self.job.is_nowhere(id).await,
            };
        if is_anothers {
            return Subject::Nothing;
        }
        orphan.status = status;
        Subject::Unlisted(orphan, search)
    }

    async fn search(&self, id: &VolumeId, status: &OrphanVolumeStatus) -> Search {
        if status.file_share {
            return Search::Unmoved;
        }
        if let Ok(path) = status.path.parse::<DatastorePath>() {
            match self.vcenter.reads.disk_uuid(&path).await {
                Ok(Some(_)) => return Search::Unmoved,
                Ok(None) if status.blocked_by == Some(Blocker::StaleEntry) => return Search::Gone,
                // It may have been moved.
                Ok(None) => {}
                Err(error) => return Search::Failed(error.summary()),
            }
        }
        let search = self.job.context.vcenters.find_disk(id);
        match self.job.in_time(search).await {
            Some(Ok(Some((vcenter, disk)))) => Search::Found(vcenter.host, disk),
            Some(Ok(None)) => Search::Gone,
            Some(Err(error)) => Search::Failed(error.summary()),
            None => Search::Failed("a vCenter did not answer in time".to_owned()),
        }
    }
}

/// A disk that cannot be read is still reported, with that as what blocks its removal.
async fn inspect(client: &dyn Reads, volume: &Volume) -> Disk {
    if volume.kind == VolumeKind::File {
        return Disk::FileShare;
    }
    match client.fcd_details(&volume.id, &volume.datastore_url).await {
        Ok(Some(it)) => Disk::Present(it.fcd.path, it.fcd.consumers, it.snapshots.len()),
        Ok(None) => Disk::Missing,
        Err(error) => match &volume.path {
            // A file that was deleted by hand stays in the catalog.
            Some(path) if client.disk_uuid(path).await == Ok(None) => Disk::Missing,
            _ => Disk::Unverified(error.summary()),
        },
    }
}
