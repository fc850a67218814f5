//! The folder on the host's tmpfs that agent and watchdog share.
//!
//! The watchdog sleeps on a FIFO there. A byte wakes it, and a FIFO without a reader cannot be
//! opened, which tells the agent at once that there is no watchdog.

use std::{
    fs::{File, TryLockError},
    io::Write,
    path::PathBuf,
};

use rustix::{
    fs::{CWD, Mode, OFlags, mkfifoat, open},
    io::Errno,
};
use tracing::warn;

use super::node::NodeError;

#[derive(Clone, Debug)]
pub(crate) struct State(pub PathBuf);

impl State {
    pub fn record(&self) -> PathBuf {
        self.0.join("record")
    }

    /// Waits to be the node's only process in this role, which it is while the result lives.
    /// A Pod that was deleted by force may still be running.
    pub fn claim(&self, role: &str) -> Result<File, NodeError> {
        let path = self.0.join(role).with_extension("lock");
        let file = File::create(&path).map_err(NodeError::at(&path))?;
        if let Err(TryLockError::WouldBlock) = file.try_lock() {
            warn!("waiting for the node's other {role} to end");
        }
        file.lock().map_err(NodeError::at(&path))?;
        Ok(file)
    }

    /// The watchdog's end. It is open for writing too, so that it never reads an end of file.
    pub fn listen(&self) -> Result<File, NodeError> {
        let path = self.fifo();
        match mkfifoat(CWD, &path, Mode::RUSR | Mode::WUSR) {
            Ok(()) | Err(Errno::EXIST) => {}
            Err(error) => return Err(NodeError::at(&path)(error)),
        }
        let file = File::options().read(true).write(true).open(&path);
        file.map_err(NodeError::at(&path))
    }

    /// The other end, which never blocks.
    pub fn call(&self) -> Result<File, NodeError> {
        let (path, flags) = (self.fifo(), OFlags::WRONLY | OFlags::NONBLOCK);
        let end = open(&path, flags | OFlags::CLOEXEC, Mode::empty());
        end.map(File::from).map_err(NodeError::at(&path))
    }

    pub fn has_watchdog(&self) -> bool {
        self.call().is_ok()
    }

    /// If this fails, no acknowledgement comes, and nothing is frozen.
    pub fn wake_watchdog(&self) {
        if let Ok(mut end) = self.call() {
            let _ = end.write(b"!");
        }
    }

    fn fifo(&self) -> PathBuf {
        self.0.join("watchdog")
    }
}
