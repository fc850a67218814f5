//! `volwarden-agent watchdog`: thaws when the agent cannot. It needs no network and no runtime.

use std::{
    collections::BTreeSet,
    io::Read,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
        mpsc,
    },
    thread::sleep,
    time::Duration,
};

use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
    low_level::pipe,
};
use tracing::{error, info, warn};

use crate::{
    error::Error,
    host::{Mount, Node, NodeError, RecordFile, State, TICK, beside},
    protocol::{
        Guard, Mark,
        agent::Thawed,
        watchdog::{Effect, Life, Seen, Thaw, next},
    },
    settings::Folders,
};

const RETRY: Duration = Duration::from_secs(1);

/// Guards one record after another, beginning with any that it finds, until SIGTERM or SIGINT.
pub fn watchdog(folders: Folders) -> Result<(), Error> {
    let (state, node) = (State(folders.state_dir), Node::new(folders.staging_dir)?);
    let _only = state.claim("watchdog")?;
    let mut calls = state.listen()?;
    let stop = Arc::new(AtomicBool::new(false));
    for signal in [SIGTERM, SIGINT] {
        flag::register(signal, stop.clone()).map_err(Error::Start)?;
        pipe::register(signal, state.call()?).map_err(Error::Start)?;
    }
    let node = Arc::new(node);
    loop {
        if let Some(record) = RecordFile::open(&state.record(), &node)? {
            Watch::new(node.clone(), record).keep(&stop)?;
        }
        if stop.load(Ordering::SeqCst) {
            return Ok(());
        }
        calls.read_exact(&mut [0]).map_err(Error::Start)?;
    }
}

/// The watch over one record. It logs only from other threads or when it is over, since a log can block.
struct Watch {
    node: Arc<Node>,
    record: Arc<RecordFile>,
    /// Empty unless this process has acknowledged the record.
    mounts: Vec<Option<Mount>>,
}

impl Watch {
    fn new(node: Arc<Node>, record: RecordFile) -> Self {
        let (record, mounts) = (Arc::new(record), Vec::new());
        Self {
            node,
            record,
            mounts,
        }
    }

    fn keep(mut self, stop: &AtomicBool) -> Result<(), NodeError> {
        let (done, ended) = mpsc::channel();
        let (mut thawing, mut thawed) = (BTreeSet::new(), 0);
        loop {
            // Before the marks are read, so that a thaw which has cleared its mark is not repeated.
            for (volume, was_frozen) in ended.try_iter() {
                thawing.remove(&volume);
                thawed += usize::from(was_frozen);
            }
            let seen = self.look(stop);
            match next(&self.record.read(), seen) {
                Some(Effect::Acknowledge) => self.acknowledge()?,
                Some(Effect::Withdraw) => self.record.set_guard(Guard::Withdrawn)?,
                Some(Effect::Thaw(thaws)) => {
                    for thaw in thaws.into_iter().filter(|it| thawing.insert(it.volume)) {
                        self.thaw(thaw, done.clone());
                    }
                    sleep(TICK);
                }
                Some(Effect::Close) if thawing.is_empty() => break,
                Some(Effect::Close) | None => sleep(TICK),
            }
        }
        let uid = self.record.read().uid;
        // The mounts go first.
        drop(self);
        if thawed > 0 {
            info!(uid, volumes = thawed, "thawed for the agent");
        }
        Ok(())
    }

    fn look(&self, stop: &AtomicBool) -> Seen {
        Seen {
            is_held: self.record.is_held(),
            is_overdue: self.record.is_overdue(),
            life: match (stop.load(Ordering::SeqCst), self.mounts.is_empty()) {
                (true, _) => Life::Stopping,
                (false, true) => Life::New,
                (false, false) => Life::Acknowledged,
            },
        }
    }

    fn acknowledge(&mut self) -> Result<(), NodeError> {
        let volumes = self.record.volumes().iter();
        let mounts =
            volumes.map(|target| target.as_ref().map(|it| it.open(&self.node)).transpose());
        match mounts.collect() {
            Ok(mounts) => {
                self.mounts = mounts;
                self.record.set_guard(Guard::Watching)
            }
            Err(fault) => {
                beside(move || warn!(volume = fault.volume_handle, "{}", fault.message));
                self.record.set_guard(Guard::Withdrawn)
            }
        }
    }

    /// Sends the volume to `done` afterwards, with whether it was frozen.
    fn thaw(&self, Thaw { volume, is_last }: Thaw, done: mpsc::Sender<(usize, bool)>) {
        let (node, record) = (self.node.clone(), self.record.clone());
        let mount = self.mounts.get(volume).cloned().flatten();
        beside(move || {
            let target = record.volumes()[volume].as_ref();
            let result = target.map_or(Ok(Thawed::ByOther), |it| it.thaw(&node, mount));
            let was_frozen = result == Ok(Thawed::ByUs);
            match result {
                // A mark that stays only brings another thaw.
                Ok(_) if is_last => drop(record.set_mark(volume, Mark::Clear)),
                Ok(_) => {}
                Err(fault) => {
                    beside(move || error!(volume = fault.volume_handle, "{}", fault.message));
                    sleep(RETRY);
                }
            }
            let _ = done.send((volume, was_frozen));
        });
    }
}
