//! The full pass: reads all of this cluster's volumes, and queues those that need a closer look.

use std::{
    collections::{BTreeMap, HashSet},
    time::Duration,
};

use futures::{StreamExt, TryStreamExt, future::join_all, stream};
use jiff::Timestamp;
use tokio::time::{sleep, timeout};
use tracing::{info, warn};
use volwarden_shared::{
    Key, Mode,
    api::{Pass, PassProgress},
};
use volwarden_vsphere::{Volume, VolumeId};

use super::{
    cluster::{Standing, Target},
    object_name,
    plan::{self, Occasion},
    problem::Problem,
    repair::PATIENCE_FOR_OTHERS,
    site::{Site, Ticket},
    sweep::{self, Orphans},
};
use crate::{queue::backoff, vcenters::Vcenter};

/// A pass that cannot read CNS costs one request, so it also serves to notice that vCenter is back.
const LONGEST_RETRY: Duration = Duration::from_secs(30);
const HEALTH_CHECK: Duration = Duration::from_secs(1);

/// What the last pass saw. A restart forgets it, which only delays what needs two passes.
#[derive(Default)]
struct Memory {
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
        let mut settings = self.job.context.vcenters.subscribe();
        let (mut memory, mut failures) = (Memory::default(), 0);
        loop {
            settings.mark_unchanged();
            let request = self.request();
            let pass = self.pass(request, &mut memory).await;
            failures = if pass.error.is_some() {
                failures + 1
            } else {
                0
            };
            self.job.metrics.passed(&self.host, &pass);
            self.report.finish(pass);
            let wait = match failures {
                0 => self.job.settings.interval,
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
        let object = self
            .job
            .full_syncs
            .cache
            .get(&Key::cluster(object_name(&self.host)));
        object.map_or(0, |object| object.spec.request)
    }

    async fn new_request(&self, answered: i64) {
        while self.request() == answered {
            self.asked.notified().await;
        }
    }

    async fn connection_lost(&self) {
        loop {
            sleep(HEALTH_CHECK).await;
            let vcenter = self.job.context.vcenters.get(&self.host);
            if vcenter.is_ok_and(|vcenter| vcenter.client.health().error.is_some()) {
                return;
            }
        }
    }

    async fn pass(&self, request: i64, memory: &mut Memory) -> Pass {
        let mut pass = Pass {
            request,
            started_at: Timestamp::now(),
            dry_run: self.job.context.mode == Mode::Observe,
            ..Pass::default()
        };
        *self.written.lock() = Some(HashSet::new());
        match self.survey(&mut pass, memory).await {
            Ok(work) => {
                let census = self.work_through(work, &mut pass).await;
                self.sweep(census, &mut pass, memory).await;
                let Pass {
                    volumes,
                    registered,
                    updated,
                    orphans,
                    unregistered,
                    failed,
                    ..
                } = pass;
                info!(
                    vcenter = self.host,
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
    async fn survey(&self, pass: &mut Pass, memory: &mut Memory) -> Result<Work, Problem> {
        let vcenter = self.job.context.vcenters.get(&self.host)?;
        let (mut listed, mut work) = (HashSet::new(), Work::new());
        self.report.progress(PassProgress::default());
        let mut pages = vcenter.client.cluster_volumes(&vcenter.cluster.id);
        while let Some(page) = pages.try_next().await? {
            for volume in page {
                let target = Target::Volume(volume.id.clone());
                if listed.insert(target.clone()) && self.needs_a_look(&vcenter, &target, &volume) {
                    work.insert(target, ticket(Occasion::Pass, Some(volume)));
                }
            }
            let (read, remaining) = (listed.len(), work.len());
            self.report.progress(PassProgress { read, remaining });
        }
        pass.volumes = listed.len();

        let missed = self.unlisted(&vcenter, &listed).await;
        for target in &missed {
            let again = memory.missed.contains(target);
            let occasion = if again {
                Occasion::SecondMiss
            } else {
                Occasion::Pass
            };
            work.insert(target.clone(), ticket(occasion, None));
        }
        memory.missed = missed;
        for record in self.job.orphans.cache.all() {
            let target = Target::Volume(record.spec.volume_id.as_str().into());
            work.entry(target)
                .or_insert_with(|| ticket(Occasion::Pass, None));
        }
        Ok(work)
    }

    fn needs_a_look(&self, vcenter: &Vcenter, target: &Target, volume: &Volume) -> bool {
        let cluster_id = &vcenter.cluster.id;
        self.is_failing(target)
            || match self.job.cluster.standing(cluster_id, target) {
                Standing::Wanted(wanted) => {
                    !plan::is_at_rest(cluster_id, &wanted, Some(volume), Occasion::Pass)
                }
                Standing::Spared => false,
                Standing::Unrecorded | Standing::Unclaimed => true,
            }
    }

    /// The volumes that the cluster wants and the pages did not show, except other vCenters'.
    async fn unlisted(&self, vcenter: &Vcenter, listed: &HashSet<Target>) -> HashSet<Target> {
        let cluster = &self.job.cluster;
        let is_wanted = |target: &Target| {
            matches!(
                cluster.standing(&vcenter.cluster.id, target),
                Standing::Wanted(_) | Standing::Unrecorded
            )
        };
        let volumes = cluster.volumes.all();
        let records = cluster.volume_infos.all();
        let recorded = records
            .iter()
            .map(|it| Target::Volume(it.spec.volume_id.as_str().into()));
        let mut targets: HashSet<_> = volumes
            .iter()
            .filter_map(|volume| cluster.target_of(volume))
            .chain(recorded)
            .filter(|target| !listed.contains(target) && is_wanted(target))
            .collect();
        if self.job.has_several_vcenters() {
            for id in self.belonging_elsewhere(&targets).await {
                targets.remove(&Target::Volume(id));
            }
        }
        targets
    }

    /// Asks the other vCenters in bulk. One that cannot answer may have any of the volumes.
    async fn belonging_elsewhere(&self, targets: &HashSet<Target>) -> Vec<VolumeId> {
        let vcenters = &self.job.context.vcenters;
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
            let found = answers.map(|answers| answers.into_iter().collect::<Result<Vec<_>, _>>());
            match found {
                Ok(Ok(found)) => elsewhere.extend(found.into_iter().flatten().map(|it| it.id)),
                _ => elsewhere.extend(ids.iter().chain(unanswered.by_ref().flatten()).cloned()),
            }
        }
        elsewhere
    }

    /// Keeps only a few keys in the queue at a time, so that an event never waits behind a long pass.
    async fn work_through(&self, work: Work, pass: &mut Pass) -> Census {
        let mut progress = PassProgress {
            read: pass.volumes,
            remaining: work.len(),
        };
        let submit = |(target, ticket): (Target, Ticket)| async move {
            let listed = ticket.listed.is_some();
            (target.clone(), listed, self.submit(target, ticket).await)
        };
        let in_queue = self.job.settings.concurrency.get().saturating_mul(2);
        let mut outcomes = stream::iter(work).map(submit).buffer_unordered(in_queue);
        let mut census = Census::default();
        self.report.progress(progress);
        while let Some((target, listed, outcome)) = outcomes.next().await {
            outcome.count_in(pass);
            if let (Target::Volume(id), Some(status)) = (&target, outcome.orphan) {
                census.orphans.insert(id.clone(), status);
            } else if listed && outcome.failure.is_some() {
                census.incomplete |= self.job.cluster.is_unclaimed(&target);
            }
            progress.remaining -= 1;
            self.report.progress(progress);
        }
        census
    }

    async fn sweep(&self, census: Census, pass: &mut Pass, memory: &mut Memory) {
        let (settings, now) = (&self.job.settings, Timestamp::now());
        let due = sweep::due(
            settings,
            pass.volumes,
            &census.orphans,
            &memory.orphans,
            now,
        );
        pass.orphans = census.orphans.len();
        memory.orphans = census.orphans;
        if census.incomplete && due.is_ok() {
            return;
        }
        self.job.metrics.suspect(&self.host, due.is_err());
        self.report.suspect(due.clone().err());

        let mut work = Work::new();
        for id in due.unwrap_or_default() {
            // One that was asked for has had its turn in this pass already.
            let records = self.job.orphans.cache.find(id.as_str());
            if !records.iter().any(|record| record.spec.unregister) {
                let swept = Ticket {
                    swept: true,
                    ..ticket(Occasion::Pass, None)
                };
                work.insert(Target::Volume(id), swept);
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
