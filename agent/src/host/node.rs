//! What agent and watchdog both know of the node.

use std::{
    fs, io,
    path::{Path, PathBuf},
    thread,
    time::Duration,
};

/// How often either looks at the clock, the record and the other, while something may be frozen.
pub(crate) const TICK: Duration = Duration::from_millis(10);

const BOOT_ID: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Debug, thiserror::Error)]
pub enum NodeError {
    #[error("cannot use {path}: {source}; check the Pod's host paths, and that it runs as root")]
    Path { path: PathBuf, source: io::Error },
    #[error("cannot understand {0}: thaw the volumes that it names by hand, and remove it")]
    Record(PathBuf),
}

impl NodeError {
    pub(super) fn at<E: Into<io::Error>>(path: &Path) -> impl Fn(E) -> Self {
        move |source| Self::Path {
            path: path.to_owned(),
            source: source.into(),
        }
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub boot_id: String,
    /// Where the kubelet has the driver stage its volumes.
    pub staging: PathBuf,
}

impl Node {
    pub fn new(staging: PathBuf) -> Result<Self, NodeError> {
        let boot_id = fs::read_to_string(BOOT_ID).map_err(NodeError::at(BOOT_ID.as_ref()))?;
        let boot_id = boot_id.trim().to_owned();
        Ok(Self { boot_id, staging })
    }
}

/// Runs a call that may block on a thread of its own, so that one stuck disk holds up no other thaw.
/// With no thread to be had, it runs here: late is better than never.
pub(crate) fn beside(call: impl FnOnce() + Clone + Send + 'static) {
    if thread::Builder::new().spawn(call.clone()).is_err() {
        call();
    }
}
