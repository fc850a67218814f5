//! The full pass: reads all of this cluster's volumes, and queues those that need work.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use volwarden_shared::api::{
    FullSync, Pass, PassProgress, SyncAction, VolumeChange, VolumeFailure,
};
use volwarden_shared::{Key, Mode, conditions::Condition};
use volwarden_vsphere::{Volume, VolumeId};

use super::cluster::{Standing, Target};
use super::metrics;
use super::problem::Problem;
use super::repair::{Occasion, is_at_rest};
use super::site::Site;
use super::sources::PATIENCE_FOR_OTHERS;
use super::sweep::{self, Orphans};
use super::world::Ticket;
use crate::names::object_name;
use crate::runner::backoff;

/// A pass that cannot read CNS costs one request, so it also serves to notice that vCenter is back.
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const HEALTH_CHECK: Duration = Duration::from_secs(1);

/// These two keep a status far below the API server's limit on an object's size.
const MOST_LISTED: usize = 100;
const LONGEST_DETAILS: usize = 2000;

/// What the last pass saw. A restart forgets it, which only delays what needs two passes.
#[derive(Default)]
struct LastPass {
    orphans: Orphans,
    /// The volumes that had a PV and were not listed.
    missed: HashSet<Target>,
}

#[derive(Default)]
struct Census {
    orphans: Orphans,
    /// A possible orphan could not be looked at, so the signs of a shared cluster id may be hidden.
    incomplete: bool,
}

type Work = BTreeMap<Target, Ticket>;

impl Site {
    /// At start, at each interval, on request, after a change of settings and after an outage.
    pub async fn run_passes(&self) {
        let mut settings = self.shared.context.vcenters.subscribe();
        let (mut last, mut failures) = (LastPass::default(), 0);
        loop {
            settings.mark_unchanged();
            let request = self.request();
            let pass = self.pass(request, &mut last).await;
            failures = pass.error.as_ref().map_or(0, |_| failures + 1);
            self.shared.metrics.passed(&self.host, &pass);
            self.finish(pass);
            let wait = match failures {
                0 => self.shared.job.settings.interval,
                _ => backoff(failures, LONGEST_RETRY),
            };
            tokio::select! {
                () = sleep(wait) => {}
                () = self.new_request(request) => {}
                Ok(()) = settings.changed() => {}
                () = self.connection_lost(), if failures == 0 => {}
            }
        }
    }

    fn request(&self) -> i64 {
        let key = Key::cluster(object_name(&self.host));
        let object = self.shared.full_syncs.get(&key);
        object.map_or(0, |object| object.spec.request)
    }

    fn progress(&self, read: usize, remaining: usize) {
        self.news.lock().progress = Some(PassProgress { read, remaining });
    }

    fn finish(&self, pass: Pass) {
        let mut news = self.news.lock();
        (news.progress, news.last_pass) = (None, Some(pass));
        self.finished.notify_one();
    }

    async fn new_request(&self, answered: i64) {
        while self.request() == answered {
            self.asked.notified().await;
        }
    }

    async fn connection_lost(&self) {
        loop {
            sleep(HEALTH_CHECK).await;
            let vcenter = self.shared.context.vcenters.get(&self.host);
            if vcenter.is_ok_and(|vcenter| vcenter.client.health().error.is_some()) {
                return;
            }
        }
    }

    async fn pass(&self, request: i64, last: &mut LastPass) -> Pass {
        let mut pass = Pass {
            request,
            started_at: Timestamp::now(),
            dry_run: self.shared.context.mode == Mode::Observe,
            ..Pass::default()
        };
        *self.written.lock() = Some(HashSet::new());
        match self.survey(&mut pass, last).await {
            Ok(work) => {
                let census = self.work_through(work, &mut pass).await;
                self.sweep(census, &mut pass, last).await;
                let (vcenter, volumes, orphans) = (&self.host, pass.volumes, pass.orphans);
                let (registered, updated) = (pass.registered, pass.updated);
                let (unregistered, failed) = (pass.unregistered, pass.failed);
                info!(
                    vcenter,
                    volumes, registered, updated, orphans, unregistered, failed, "finished a pass"
                );
            }
            Err(problem) => {
                warn!(vcenter = self.host, %problem, "cannot read CNS; trying again");
                pass.error = Some(problem.summary());
            }
        }
        *self.written.lock() = None;
        pass.finished_at = Timestamp::now();
        pass
    }

    /// Holds one page at a time. Pages can repeat and skip volumes, so it concludes nothing from an
    /// absence: the queue asks for each such volume by its id (S5).
    async fn survey(&self, pass: &mut Pass, last: &mut LastPass) -> Result<Work, Problem> {
        let vcenter = self.shared.context.vcenters.get(&self.host)?;
        let (mut listed, mut work) = (HashSet::new(), Work::new());
        self.progress(0, 0);
        let cluster_id = &vcenter.cluster.id;
        let mut pages = vcenter.client.scan_cluster_volumes(cluster_id);
        while let Some(page) = pages.try_next().await? {
            for volume in page {
                let target = Target::Volume(volume.id.clone());
                if listed.insert(target.clone()) && self.needs_work(cluster_id, &target, &volume) {
                    work.insert(target, ticket(Occasion::Pass, Some(volume)));
                }
            }
            self.progress(listed.len(), work.len());
        }
        pass.volumes = listed.len();
        // Those that a PV names are among the missed, and so are adopted.
        let former_ids = &self.shared.context.disk_users.former_clusters;
        for former in former_ids.iter().filter(|id| *id != cluster_id) {
            let mut pages = vcenter.client.cluster_volumes(former);
            while let Some(page) = pages.try_next().await? {
                let targets = page.into_iter().map(|volume| Target::Volume(volume.id));
                for target in targets.filter(|it| self.shared.job.caches.is_unclaimed(it)) {
                    work.entry(target).or_insert(ticket(Occasion::Pass, None));
                }
            }
        }

        let missed = self.unlisted(cluster_id, &listed).await;
        for target in &missed {
            let again = last.missed.contains(target).then_some(Occasion::SecondMiss);
            let occasion = again.unwrap_or(Occasion::Pass);
            work.insert(target.clone(), ticket(occasion, None));
        }
        last.missed = missed;
        for record in self.shared.job.orphans.cache.all() {
            let target = Target::by_id(&record.spec.volume_id);
            work.entry(target).or_insert(ticket(Occasion::Pass, None));
        }
        Ok(work)
    }

    fn needs_work(&self, cluster_id: &str, target: &Target, volume: &Volume) -> bool {
        match self.shared.job.caches.standing(cluster_id, target) {
            _ if self.failing.lock().contains_key(target) => true,
            Standing::Wanted(it) => !is_at_rest(&it, Some(volume), Occasion::Pass),
            Standing::Spared => false,
            Standing::Unrecorded | Standing::Unclaimed => true,
        }
    }

    /// The volumes that the cluster wants and the pages did not show, except other vCenters'.
    async fn unlisted(&self, cluster_id: &str, listed: &HashSet<Target>) -> HashSet<Target> {
        let cluster = &self.shared.job.caches;
        let standing = |target: &Target| cluster.standing(cluster_id, target);
        let (volumes, records) = (cluster.volumes.all(), cluster.volume_infos.all());
        let named = volumes.iter().filter_map(|it| cluster.target_of(it));
        let recorded = records.iter().map(|it| Target::by_id(&it.spec.volume_id));
        let unlisted = named.chain(recorded).filter(|it| !listed.contains(it));
        let is_wanted = |it: &_| matches!(standing(it), Standing::Wanted(_) | Standing::Unrecorded);
        let mut targets: HashSet<_> = unlisted.filter(is_wanted).collect();
        if self.shared.job.has_several_vcenters() {
            for id in self.belonging_elsewhere(&targets).await {
                targets.remove(&Target::Volume(id));
            }
        }
        targets
    }

    /// Asks the other vCenters in bulk. One that cannot answer may have any of the volumes.
    async fn belonging_elsewhere(&self, targets: &HashSet<Target>) -> Vec<VolumeId> {
        let vcenters = &self.shared.context.vcenters;
        let (mut elsewhere, mut unrecorded) = (Vec::new(), Vec::new());
        for target in targets {
            let Target::Volume(id) = target else { continue };
            let recorded = vcenters.recorded_host(id).await;
            match recorded.and_then(|host| vcenters.get(&host).ok()) {
                Some(vcenter) if vcenter.host == self.host => {}
                Some(_) => elsewhere.push(id.clone()),
                None => unrecorded.push(id.clone()),
            }
        }
        let all = vcenters.current().unwrap_or_default();
        let others = all.iter().filter(|vcenter| vcenter.host != self.host);
        let mut unanswered = unrecorded.chunks(1000);
        while let Some(ids) = unanswered.next() {
            let asked = others.clone().map(|other| other.client.volumes(ids));
            let answers = timeout(PATIENCE_FOR_OTHERS, join_all(asked)).await;
            match answers.map(|answers| answers.into_iter().collect::<Result<Vec<_>, _>>()) {
                Ok(Ok(found)) => elsewhere.extend(found.into_iter().flatten().map(|it| it.id)),
                _ => elsewhere.extend(ids.iter().chain(unanswered.by_ref().flatten()).cloned()),
            }
        }
        elsewhere
    }

    /// Keeps only a few keys in the queue at a time, so that an event never waits behind a long pass.
    async fn work_through(&self, work: Work, pass: &mut Pass) -> Census {
        let mut remaining = work.len();
        let submit = |(target, ticket): (Target, Ticket)| async move {
            let listed = ticket.listed.is_some();
            (target.clone(), listed, self.submit(target, ticket).await)
        };
        let in_queue = self.shared.job.settings.concurrency.get().saturating_mul(2);
        let mut outcomes = stream::iter(work).map(submit).buffer_unordered(in_queue);
        let mut census = Census::default();
        self.progress(pass.volumes, remaining);
        while let Some((target, listed, (findings, failure))) = outcomes.next().await {
            if let (Target::Volume(id), Some(status)) = (&target, findings.orphan) {
                census.orphans.insert(id.clone(), status);
            } else if listed && failure.is_some() {
                census.incomplete |= self.shared.job.caches.is_unclaimed(&target);
            }
            count(pass, findings.change, failure);
            remaining -= 1;
            self.progress(pass.volumes, remaining);
        }
        census
    }

    async fn sweep(&self, census: Census, pass: &mut Pass, last: &mut LastPass) {
        let (settings, now) = (&self.shared.job.settings, Timestamp::now());
        pass.orphans = census.orphans.len();
        // A former cluster's volumes are never removed unasked, and say nothing of this one's id.
        let mut own = census.orphans;
        own.retain(|_, status| status.former_cluster.is_empty());
        let due = sweep::due(settings, pass.volumes, &own, &last.orphans, now);
        pass.volumes += pass.orphans - own.len();
        last.orphans = own;
        if census.incomplete && due.is_ok() {
            return;
        }
        metrics::set(&self.shared.metrics.suspect, &self.host, due.is_err());
        let kind = FullSync::CLUSTER_ID_SUSPECT;
        self.news.lock().suspicion = Some(match &due {
            Ok(_) => Condition::new(kind, false, "NoSigns", ""),
            Err(why) => {
                warn!(%why, "the cluster id is suspect, so no orphan is removed unasked");
                Condition::new(kind, true, why.into(), why.to_string())
            }
        });

        let mut work = Work::new();
        for id in due.unwrap_or_default() {
            // One that was asked for has had its turn in this pass already.
            let records = self.shared.job.orphans.cache.find(id.as_str());
            if !records.iter().any(|record| record.spec.unregister) {
                let mut ticket = ticket(Occasion::Pass, None);
                ticket.swept = true;
                work.insert(Target::Volume(id), ticket);
            }
        }
        let before = pass.unregistered;
        self.work_through(work, pass).await;
        if !pass.dry_run {
            pass.orphans -= pass.unregistered - before;
        }
    }
}

fn ticket(occasion: Occasion, listed: Option<Volume>) -> Ticket {
    Ticket {
        occasion,
        listed,
        swept: false,
    }
}

fn count(pass: &mut Pass, change: Option<VolumeChange>, failure: Option<VolumeFailure>) {
    if let Some(mut change) = change {
        *match change.action {
            SyncAction::Register => &mut pass.registered,
            SyncAction::Adopt | SyncAction::Update => &mut pass.updated,
            SyncAction::Unregister => &mut pass.unregistered,
        } += 1;
        if pass.changes.len() < MOST_LISTED {
            if change.details.len() > LONGEST_DETAILS {
                let end = change.details.floor_char_boundary(LONGEST_DETAILS);
                change.details.replace_range(end.., "...");
            }
            pass.changes.push(change);
        }
    }
    pass.failed += usize::from(failure.is_some());
    pass.failures.extend(failure);
    pass.failures.truncate(MOST_LISTED);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everything_is_counted_but_the_list_stays_small() {
        let change = VolumeChange {
            volume: "vol".into(),
            action: SyncAction::Update,
            details: "€".repeat(5000),
        };
        let mut pass = Pass::default();
        for _ in 0..150 {
            count(&mut pass, Some(change.clone()), None);
        }
        assert_eq!((pass.updated, pass.changes.len()), (150, 100));
        assert_eq!(pass.changes[0].details, "€".repeat(666) + "...");
    }
}
