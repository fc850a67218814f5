//! Looks, asks [`Agent`] what to do, and does it. Whatever could block is started elsewhere, and comes back as an event.

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{Receiver, Sender},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use futures::future::try_join_all;
use tokio::{runtime::Handle, task::spawn_blocking};
use tracing::{error, info};
use volwarden_shared::api::{FaultReason, FreezeFault, FreezeRequest, FreezeVolume, VolumeFreeze};

use super::cluster::Cluster;
use crate::{
    host::{Disk, Mount, Node, NodeError, RecordFile, State, TICK, Target, beside},
    protocol::{
        agent::{Agent, Effect, Froze, Outcome, Seen, Thawed},
        fault_of,
    },
};

/// For how long a stopping agent tries to report its thaw. The next agent can say the same.
const FAREWELL: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_secs(1);

pub(super) enum Event {
    Changed,
    Done(Outcome),
    Stop,
}

pub(super) struct Keeper {
    cluster: Cluster,
    state: State,
    node: Arc<Node>,
    dev: Arc<Path>,
    runtime: Handle,
    events: Sender<Event>,
    record: Option<RecordFile>,
    /// Empty unless this process holds the record.
    mounts: Vec<Option<Mount>>,
    frozen_at: Option<Instant>,
}

impl Keeper {
    pub fn new(
        cluster: Cluster,
        state: State,
        node: Arc<Node>,
        dev: PathBuf,
        events: Sender<Event>,
    ) -> Result<Self, NodeError> {
        Ok(Self {
            record: RecordFile::open(&state.record(), &node)?,
            cluster,
            state,
            node,
            dev: dev.into(),
            runtime: Handle::current(),
            events,
            mounts: Vec::new(),
            frozen_at: None,
        })
    }

    /// Returns after [`Event::Stop`], with nothing frozen. If it fails instead, the watchdog thaws.
    pub fn keep(mut self, inbox: &Receiver<Event>) -> Result<(), NodeError> {
        let (mut agent, mut stopped_at) = (Agent::default(), None::<Instant>);
        loop {
            let freezes = self.cluster.freezes();
            if let Some(effect) = agent.next(&self.look(&freezes, stopped_at.is_some())) {
                if let Some(outcome) = self.perform(effect, &freezes)? {
                    agent.learn(outcome);
                }
                continue;
            }
            let may_end = |at: Instant| agent.is_idle() || at.elapsed() > FAREWELL;
            if !agent.is_holding() && stopped_at.is_some_and(may_end) {
                return Ok(());
            }
            let event = if agent.is_holding() || stopped_at.is_some() {
                inbox.recv_timeout(TICK).ok()
            } else {
                inbox.recv().ok()
            };
            match event {
                Some(Event::Done(outcome)) => agent.learn(outcome),
                Some(Event::Stop) => stopped_at = Some(Instant::now()),
                Some(Event::Changed) | None => {}
            }
        }
    }

    fn look(&self, freezes: &[Arc<VolumeFreeze>], is_stopping: bool) -> Seen {
        Seen {
            objects: freezes.iter().map(|it| it.as_ref().into()).collect(),
            // Before the clock, so that a watchdog which withdrew at the deadline is not blamed.
            record: self.record.as_ref().map(RecordFile::read),
            is_overdue: self.record.as_ref().is_some_and(RecordFile::is_overdue),
            has_watchdog: self.state.has_watchdog(),
            is_stopping,
        }
    }

    fn perform(
        &mut self,
        effect: Effect,
        freezes: &[Arc<VolumeFreeze>],
    ) -> Result<Option<Outcome>, NodeError> {
        match effect {
            Effect::Prepare(uid, request) => self.prepare(uid, request),
            Effect::Record(uid, request) => {
                return Ok(Some(Outcome::Recorded(self.record(uid, &request))));
            }
            Effect::Mark(volume, mark) => {
                if let Some(record) = &self.record {
                    record.set_mark(volume, mark)?;
                }
            }
            Effect::Freeze(volume) => self.freeze(volume),
            Effect::Count(uid, request) => self.count(uid, request),
            Effect::Thaw(volume) => self.thaw(volume),
            Effect::Close => return self.close().map(Some),
            Effect::Report(uid, status) => {
                let freeze = freezes.iter().find(|it| it.metadata.uid == uid).cloned();
                let cluster = self.cluster.clone();
                self.on_runtime(async move {
                    if let Some(freeze) = freeze {
                        cluster.report(&freeze.metadata, &status).await;
                    }
                    Outcome::Reported
                });
            }
        }
        Ok(None)
    }

    /// Keeps no mount open, so an attempt that goes no further hinders no unstaging.
    fn prepare(&self, uid: String, request: FreezeRequest) {
        let prepare = |volume: FreezeVolume| {
            let (cluster, node, dev) = (self.cluster.clone(), self.node.clone(), self.dev.clone());
            async move {
                cluster.require_attached(&volume).await?;
                let flushed = spawn_blocking(move || match locate(&node, &dev, &volume)? {
                    Some((_, mount)) => mount.flush(),
                    None => Ok(()),
                });
                let lost = |error| fault_of("", FaultReason::Interrupted, format!("{error}"));
                flushed.await.map_err(lost)?
            }
        };
        let prepared = try_join_all(request.volumes.into_iter().map(prepare));
        self.on_runtime(async move { Outcome::Prepared(uid, prepared.await.map(drop)) });
    }

    /// Nothing is frozen yet, so this may take its time.
    fn record(&mut self, uid: String, request: &FreezeRequest) -> Result<(), FreezeFault> {
        let (mut targets, mut mounts) = (Vec::new(), Vec::new());
        for volume in &request.volumes {
            let (target, mount) = locate(&self.node, &self.dev, volume)?.unzip();
            targets.push(target);
            mounts.push(mount);
        }
        let (path, timeout) = (self.state.record(), request.timeout());
        let record = RecordFile::create(path, &self.node, uid, timeout, targets)
            .map_err(|error| fault_of("", FaultReason::CannotFreeze, error.to_string()))?;
        (self.record, self.mounts) = (Some(record), mounts);
        self.state.wake_watchdog();
        Ok(())
    }

    fn freeze(&mut self, volume: usize) {
        self.frozen_at.get_or_insert_with(Instant::now);
        let mount = self.mount(volume);
        self.on_thread(move || {
            Outcome::Froze(volume, mount.map_or(Ok(Froze::ByOther), |it| it.freeze()))
        });
    }

    fn count(&self, uid: String, request: FreezeRequest) {
        let (node, dev) = (self.node.clone(), self.dev.clone());
        self.on_thread(move || {
            let count = |it| Disk::find(&dev, it)?.count(&node, &it.volume_handle);
            Outcome::Counted(uid, request.volumes.iter().map(count).collect())
        });
    }

    fn thaw(&self, volume: usize) {
        let target = (self.record.as_ref()).and_then(|record| record.volumes()[volume].clone());
        let (node, mount, runtime) = (self.node.clone(), self.mount(volume), self.runtime.clone());
        self.on_thread(move || {
            let thawed = target.map_or(Ok(Thawed::ByOther), |it| it.thaw(&node, mount));
            if let Err(fault) = thawed.clone() {
                runtime.spawn(
                    async move { error!(volume = fault.volume_handle, "{}", fault.message) },
                );
                sleep(RETRY);
            }
            Outcome::Thawed(volume, thawed)
        });
    }

    fn close(&mut self) -> Result<Outcome, NodeError> {
        let stall = self.frozen_at.take().map(|at| at.elapsed());
        let stall = stall.unwrap_or_default();
        self.mounts.clear();
        if let Some(record) = &self.record {
            record.let_go()?;
            let uid = record.read().uid;
            (self.runtime).spawn(async move { info!(uid, ?stall, "nothing is frozen any more") });
        }
        let millis = u64::try_from(stall.as_millis()).unwrap_or(u64::MAX);
        Ok(Outcome::Closed(millis))
    }

    fn mount(&self, volume: usize) -> Option<Mount> {
        self.mounts.get(volume).cloned().flatten()
    }

    fn on_thread(&self, call: impl FnOnce() -> Outcome + Clone + Send + 'static) {
        let events = self.events.clone();
        beside(move || drop(events.send(Event::Done(call()))));
    }

    fn on_runtime(&self, task: impl Future<Output = Outcome> + Send + 'static) {
        let events = self.events.clone();
        (self.runtime).spawn(async move { drop(events.send(Event::Done(task.await))) });
    }
}

/// Finds a disk that counts its writes and, unless the volume is raw, opens its file system.
fn locate(
    node: &Node,
    dev: &Path,
    volume: &FreezeVolume,
) -> Result<Option<(Target, Mount)>, FreezeFault> {
    let (handle, disk) = (volume.volume_handle.clone(), Disk::find(dev, volume)?);
    disk.require_counters(&handle)?;
    if volume.block {
        return Ok(None);
    }
    let target = Target { handle, disk };
    let mount = target.open(node)?;
    Ok(Some((target, mount)))
}
