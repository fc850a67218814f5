//! The work on one vCenter: its queue, and what becomes of each key in it.

use std::collections::{HashMap, HashSet};
use std::{mem::take, sync::Arc, time::Duration};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, oneshot};
use tracing::{debug, info, warn};
use volwarden_shared::api::{FullSync, Pass, PassProgress, VolumeChange, VolumeFailure};
use volwarden_shared::{Cache, Mode, conditions::Condition, views::PersistentVolume};

use super::cluster::Target;
use super::metrics::{self, SyncMetrics};
use super::problem::Problem;
use super::sources::Volumes;
use super::world::{Findings, Key, Memory, Ticket};
use crate::context::Context;
use crate::runner::{Event, Next, Queue, Runner, Workers};
use crate::volume::Failure;

const LONGEST_BACKOFF: Duration = Duration::from_mins(5);
/// How often a volume is tried in a row, while it changes under our hands.
const TRIES: usize = 3;
/// How often a pass asks for a volume that other work has, before it counts that one as failed.
const TRIES_FOR_LOCK: usize = 8;
/// A poll would slow down, and keep the pass waiting.
const BETWEEN_TRIES: Duration = Duration::from_millis(500);

/// What the work on all vCenters shares.
pub struct Shared {
    pub context: Context,
    pub runner: Runner,
    pub job: Volumes,
    pub full_syncs: Cache<FullSync>,
    pub metrics: SyncMetrics,
}

/// One for each configured vCenter.
pub type Sites = Arc<RwLock<Vec<Arc<Site>>>>;

pub struct Site {
    pub shared: Arc<Shared>,
    pub host: String,
    pub queue: Queue<Target>,
    /// Wakes the passes when the FullSync object changes.
    pub asked: Notify,
    pub news: Mutex<News>,
    /// Wakes the status when a pass ends.
    pub finished: Notify,
    /// Deleted PVs that the job has not been told of.
    pub deleted: Mutex<HashMap<Target, PersistentVolume>>,
    /// During a pass, the volumes that may have been written, whose listed state is therefore old.
    pub written: Mutex<Option<HashSet<Target>>>,
    requests: Mutex<HashMap<Target, Request>>,
    memories: Mutex<HashMap<Target, Memory>>,
    /// The reason last reported for each volume that is failing.
    pub failing: Mutex<HashMap<Target, &'static str>>,
}

/// What the passes have to tell.
#[derive(Clone, Default)]
pub struct News {
    pub progress: Option<PassProgress>,
    pub last_pass: Option<Pass>,
    /// Whether the cluster id is suspect, once a pass has judged that.
    pub suspicion: Option<Condition>,
}

/// A pass's wait for one volume, with the number of its next try.
type Request = (Ticket, Option<(usize, oneshot::Sender<Reply>)>);
type Ending = Result<Next, Problem>;
type Reply = (Findings, Option<VolumeFailure>);

impl Site {
    pub fn new(shared: Arc<Shared>, host: String) -> (Arc<Self>, Workers<Target>) {
        let (queue, workers) = Queue::new(LONGEST_BACKOFF);
        let site = Self {
            shared,
            host,
            queue,
            asked: Notify::new(),
            news: Mutex::default(),
            finished: Notify::new(),
            deleted: Mutex::default(),
            written: Mutex::default(),
            requests: Mutex::default(),
            memories: Mutex::default(),
            failing: Mutex::default(),
        };
        (Arc::new(site), workers)
    }

    /// Sends a volume through the queue, and waits for what comes of it.
    pub async fn submit(&self, target: Target, ticket: Ticket) -> Reply {
        let (reply, answer) = oneshot::channel();
        let request = (ticket, Some((1, reply)));
        self.requests.lock().insert(target.clone(), request);
        self.queue.add(target);
        answer.await.unwrap_or_default()
    }

    pub async fn work(&self, target: Target) -> Next {
        let (mut ticket, waiting) = self.requests.lock().remove(&target).unwrap_or_default();
        let is_old = |written: &HashSet<_>| written.contains(&target);
        if self.written.lock().as_ref().is_some_and(is_old) {
            ticket.listed = None;
        }
        let (result, findings) = self.take_turn(&target, &mut ticket).await;

        if (findings.change.is_some() || result != Ok(Next::Rest))
            && let Some(written) = self.written.lock().as_mut()
        {
            written.insert(target.clone());
        }
        if let Some(change) = &findings.change {
            self.changed(change);
        }
        match &result {
            Err(problem) => self.fail(&target, problem),
            Ok(_) if findings.wait.is_some() => {}
            Ok(_) => drop(self.failing.lock().remove(&target)),
        }
        let failing = self.failing.lock().len();
        metrics::set(&self.shared.metrics.failing, &self.host, failing);
        if let Some((tries, reply)) = waiting {
            if findings.wait.is_some() && findings.change.is_none() && tries < TRIES_FOR_LOCK {
                let request = (ticket, Some((tries + 1, reply)));
                self.requests.lock().insert(target, request);
                return Next::After(BETWEEN_TRIES);
            }
            let problem = result.as_ref().err().or(findings.wait.as_ref());
            let failure = problem.map(|problem| self.failure(&target, problem));
            // The pass is gone only while the site is stopping.
            drop(reply.send((findings, failure)));
        }
        result.unwrap_or_else(|problem| problem.next())
    }

    async fn take_turn(&self, target: &Target, ticket: &mut Ticket) -> (Ending, Findings) {
        let (vcenter, target) = (self.host.clone(), target.clone());
        let Shared { runner, job, .. } = &*self.shared;
        let mut memory = self.memories.lock().remove(&target).unwrap_or_default();
        memory.deleted = self.deleted.lock().remove(&target).or(memory.deleted);
        memory.ticket = take(ticket);
        let (key, mut tries) = (Key { vcenter, target }, 1);
        let result = loop {
            match runner.converge(job, &key, &mut memory).await {
                // Something changed since it was read, so reading it again at once is the remedy.
                Err(Problem::Vanished | Problem::Effect(Failure::Overtaken)) if tries < TRIES => {
                    tries += 1;
                }
                result => break result,
            }
        };
        *ticket = take(&mut memory.ticket);
        let findings = take(&mut memory.findings);
        if memory != Memory::default() {
            self.memories.lock().insert(key.target, memory);
        }
        (result, findings)
    }

    fn changed(&self, change: &VolumeChange) {
        let (vcenter, action) = (&self.host, change.action);
        let (volume, details) = (&change.volume, &change.details);
        if self.shared.context.mode == Mode::Enforce {
            info!(vcenter, volume, %action, details, "changed CNS");
            self.shared.metrics.changed(vcenter, action);
        } else {
            info!(vcenter, volume, %action, details, "would change CNS");
        }
    }

    /// Tells of a problem once, however often it is met again.
    fn fail(&self, target: &Target, problem: &Problem) {
        let (vcenter, volume, reason) = (&self.host, target.to_string(), problem.reason());
        if self.failing.lock().insert(target.clone(), reason) == Some(reason) {
            return debug!(vcenter, volume, reason, %problem, "still cannot sync a volume");
        }
        let cause = (!matches!(problem, Problem::Effect(_))).then(|| problem.to_string());
        warn!(vcenter, volume, reason, cause, "cannot sync a volume");
        let (job, message) = (&self.shared.job, problem.summary());
        let orphans = job.orphans.cache.find(&volume);
        let mut event = match (job.caches.volumes_of(target).first(), orphans.first()) {
            // An outage says nothing about this volume, and would flood the events.
            _ if reason.ends_with("Unavailable") => return,
            (Some(volume), _) => Event::warning(&**volume, reason, &message),
            (None, Some(orphan)) => Event::warning(&**orphan, reason, &message),
            (None, None) => return,
        };
        event.is_repeat = true;
        self.shared.runner.events.send(event);
    }

    fn failure(&self, target: &Target, problem: &Problem) -> VolumeFailure {
        let volumes = self.shared.job.caches.volumes_of(target);
        let name = volumes.first().map(|pv| pv.metadata.name.clone());
        VolumeFailure {
            volume: target.to_string(),
            persistent_volume: name.unwrap_or_default(),
            reason: problem.reason().to_owned(),
            message: problem.summary(),
        }
    }
}
