//! The work on one vCenter: its queue, and what becomes of each key in it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, Notify, oneshot};
use tracing::{debug, info, warn};
use volwarden_shared::{
    Mode,
    api::{SyncAction, VolumeChange, VolumeFailure},
    views::PersistentVolume,
};
use volwarden_vsphere::Volume;

use super::{
    Job,
    cluster::{Standing, Target},
    outcome::Outcome,
    plan::Occasion,
    problem::Problem,
    status::Report,
};
use crate::{
    queue::{Next, Queue, Workers},
    vcenters::Vcenter,
};

const LONGEST_BACKOFF: Duration = Duration::from_mins(5);
/// How often a volume is looked at in a row, while it changes under our hands.
const LOOKS: usize = 3;

pub struct Site {
    pub job: Arc<Job>,
    pub host: String,
    pub queue: Queue<Target>,
    /// Wakes the passes when the FullSync object changes.
    pub asked: Notify,
    pub report: Report,
    /// PVs whose deletion has not been dealt with. They know things that CNS does not.
    pub deleted: Mutex<HashMap<Target, PersistentVolume>>,
    /// During a pass, the volumes that have been written, whose listed state is therefore old.
    pub written: Mutex<Option<HashSet<Target>>>,
    /// Each removal lists the cluster live, which is too heavy to do several times at once.
    pub removing: AsyncMutex<()>,
    tickets: Mutex<HashMap<Target, (Ticket, oneshot::Sender<Outcome>)>>,
    /// When each bound PV was first seen without its claim.
    claimless: Mutex<HashMap<Target, Instant>>,
    /// The reason last reported for each volume that is failing.
    failing: Mutex<HashMap<Target, &'static str>>,
}

/// What a pass adds to a key.
#[derive(Debug, Default)]
pub struct Ticket {
    pub occasion: Occasion,
    /// The volume as the pass's page showed it, which saves asking again.
    pub listed: Option<Volume>,
    /// The pass chose this orphan for removal.
    pub swept: bool,
}

/// One look at one volume.
pub struct Visit<'a> {
    pub site: &'a Site,
    pub job: &'a Job,
    pub vcenter: Vcenter,
    pub target: &'a Target,
    pub ticket: &'a mut Ticket,
    pub outcome: &'a mut Outcome,
}

impl Site {
    pub fn new(job: Arc<Job>, host: String) -> (Arc<Self>, Workers<Target>) {
        let (queue, workers) = Queue::new(LONGEST_BACKOFF);
        let site = Self {
            job,
            host,
            queue,
            asked: Notify::new(),
            report: Report::default(),
            deleted: Mutex::default(),
            written: Mutex::default(),
            removing: AsyncMutex::default(),
            tickets: Mutex::default(),
            claimless: Mutex::default(),
            failing: Mutex::default(),
        };
        (Arc::new(site), workers)
    }

    pub async fn run(self: Arc<Self>, workers: Workers<Target>) {
        tokio::join!(
            workers.run(self.job.settings.concurrency, |target| self.work(target)),
            self.run_passes(),
            self.publish_status(),
        );
    }

    /// Sends a volume through the queue, and waits for what comes of it.
    pub async fn submit(&self, target: Target, ticket: Ticket) -> Outcome {
        let (reply, outcome) = oneshot::channel();
        self.tickets.lock().insert(target.clone(), (ticket, reply));
        self.queue.add(target);
        outcome.await.unwrap_or_default()
    }

    pub fn is_failing(&self, target: &Target) -> bool {
        self.failing.lock().contains_key(target)
    }

    /// For how long the volume's PV has been seen without its claim, as it has just been.
    pub fn claimless_for(&self, target: &Target) -> Duration {
        let mut claimless = self.claimless.lock();
        claimless
            .entry(target.clone())
            .or_insert_with(Instant::now)
            .elapsed()
    }

    async fn work(&self, target: Target) -> Next {
        let (ticket, reply) = self.tickets.lock().remove(&target).unzip();
        let (mut ticket, mut outcome) = (ticket.unwrap_or_default(), Outcome::default());
        let mut result = self.visit(&target, &mut ticket, &mut outcome).await;
        for _ in 1..LOOKS {
            if result.as_ref().is_err_and(Problem::is_stale_read) {
                result = self.visit(&target, &mut ticket, &mut outcome).await;
            }
        }
        let next = match result {
            Ok(next) => {
                self.failing.lock().remove(&target);
                next
            }
            Err(problem) => {
                outcome.failure = Some(self.fail(&target, &problem));
                problem.next()
            }
        };
        let failing = self.failing.lock().len();
        self.job.metrics.failing(&self.host, failing);
        if let Some(reply) = reply {
            // The pass is gone only while the site is stopping.
            drop(reply.send(outcome));
        }
        next
    }

    async fn visit(
        &self,
        target: &Target,
        ticket: &mut Ticket,
        outcome: &mut Outcome,
    ) -> Result<Next, Problem> {
        let mut visit = Visit {
            site: self,
            job: &self.job,
            vcenter: self.job.context.vcenters.get(&self.host)?,
            target,
            ticket,
            outcome,
        };
        let standing = visit.standing();
        if !matches!(&standing, Standing::Wanted(wanted) if wanted.missing_claim.is_some()) {
            self.claimless.lock().remove(target);
        }
        if let (Standing::Unclaimed, Target::Volume(id)) = (&standing, target) {
            return visit.tend_orphan(id).await;
        }
        // A CsiVolumeInfo can outlast its PV for a while, and the volume is an orphan only after that.
        if standing == Standing::Unclaimed || !self.job.cluster.volumes_of(target).is_empty() {
            self.deleted.lock().remove(target);
        }
        visit.withdraw_orphan().await?;
        match standing {
            Standing::Wanted(_) => visit.repair().await?,
            Standing::Unrecorded if visit.live_standing(&[]).await? == standing => {
                return Err(Problem::RecordMissing);
            }
            _ => {}
        }
        Ok(Next::Rest)
    }

    /// Tells of a problem once, however often it is met again.
    fn fail(&self, target: &Target, problem: &Problem) -> VolumeFailure {
        let (vcenter, reason) = (&self.host, problem.reason());
        let volume = self.job.cluster.volumes_of(target).into_iter().next();
        let message = problem.summary();
        if self.failing.lock().insert(target.clone(), reason) == Some(reason) {
            debug!(vcenter, volume = ?target.to_string(), reason, %problem, "still cannot sync a volume");
        } else {
            warn!(vcenter, volume = ?target.to_string(), reason, %problem, "cannot sync a volume");
            let events = &self.job.context.events;
            let orphans = self.job.orphans.cache.find(&target.to_string());
            match (&volume, orphans.first()) {
                _ if !problem.is_about_the_volume() => {}
                (Some(volume), _) => events.warning(&**volume, reason, &message),
                (None, Some(orphan)) => events.warning(&**orphan, reason, &message),
                (None, None) => {}
            }
        }
        VolumeFailure {
            volume: target.to_string(),
            persistent_volume: volume
                .map(|pv| pv.metadata.name.clone())
                .unwrap_or_default(),
            reason: reason.to_owned(),
            message,
        }
    }
}

impl Visit<'_> {
    pub fn standing(&self) -> Standing {
        self.job
            .cluster
            .standing(&self.vcenter.cluster.id, self.target)
    }

    pub fn may_write(&self) -> bool {
        self.job.context.mode == Mode::Enforce
    }

    /// Notes a change that has been made, or that observe mode has left undone.
    pub fn changed(&mut self, action: SyncAction, details: String) {
        let (vcenter, volume) = (&self.vcenter.host, self.target.to_string());
        if self.may_write() {
            info!(vcenter, volume, %action, details, "changed CNS");
            self.job.metrics.changed(vcenter, action);
        } else {
            info!(vcenter, volume, %action, details, "would change CNS");
        }
        self.outcome.change = Some(VolumeChange {
            volume,
            action,
            details,
        });
    }
}
