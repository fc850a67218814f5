//! The [`Record`] as a file.
//!
//! ```text
//! +F-f                              the guard, and then one mark for each volume
//! {"uid": …, "deadline": …, …}      never changes
//! ```
//!
//! Each change is one byte, written in place through a descriptor that stays open. On a tmpfs that
//! cannot block, tear or run out of space, and it survives the file's removal.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    time::Duration,
};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use super::{
    mount::Target,
    node::{Node, NodeError},
};
use crate::protocol::{Guard, Mark, Record};

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
struct Intent {
    uid: String,
    boot_id: String,
    /// On that boot's monotonic clock.
    deadline: Duration,
    /// `None` for a raw volume.
    volumes: Vec<Option<Target>>,
}

#[derive(Debug)]
pub(crate) struct RecordFile {
    path: PathBuf,
    file: File,
    intent: Intent,
}

impl RecordFile {
    /// Replaces the last record with one that this process holds until [`let_go`](Self::let_go), or its death.
    pub fn create(
        path: PathBuf,
        node: &Node,
        uid: String,
        timeout: Duration,
        volumes: Vec<Option<Target>>,
    ) -> Result<Self, NodeError> {
        let intent = Intent {
            uid,
            boot_id: node.boot_id.clone(),
            deadline: now() + timeout,
            volumes,
        };
        let write = || {
            let draft = path.with_extension("new");
            let mut options = File::options();
            let options = options.read(true).write(true).create(true).truncate(true);
            let mut file = options.open(&draft)?;
            let marks = "-".repeat(intent.volumes.len());
            file.write_all(format!("?{marks}\n{}\n", serde_json::to_string(&intent)?).as_bytes())?;
            file.lock()?;
            fs::rename(&draft, &path)?;
            io::Result::Ok(file)
        };
        let file = write().map_err(NodeError::at(&path))?;
        Ok(Self { path, file, intent })
    }

    /// `None` if this boot has made none.
    pub fn open(path: &Path, node: &Node) -> Result<Option<Self>, NodeError> {
        let file = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file.map_err(NodeError::at(path))?,
        };
        let text = io::read_to_string(&file).map_err(NodeError::at(path))?;
        let intent: Intent = serde_json::from_str(text.lines().nth(1).unwrap_or_default())
            .map_err(|_| NodeError::Record(path.to_owned()))?;
        let path = path.to_owned();
        Ok((intent.boot_id == node.boot_id).then_some(Self { path, file, intent }))
    }

    /// What cannot be read counts as frozen and unguarded, so that it is thawed.
    pub fn read(&self) -> Record {
        let mut line = vec![0; 1 + self.intent.volumes.len()];
        let _ = self.file.read_exact_at(&mut line, 0);
        let mark = |byte: &u8| match byte {
            b'-' => Mark::Clear,
            b'f' => Mark::Freezing,
            _ => Mark::Frozen,
        };
        Record {
            uid: self.intent.uid.clone(),
            guard: match line[0] {
                b'?' => Guard::Asked,
                b'+' => Guard::Watching,
                _ => Guard::Withdrawn,
            },
            marks: line[1..].iter().map(mark).collect(),
        }
    }

    pub fn set_guard(&self, guard: Guard) -> Result<(), NodeError> {
        match guard {
            Guard::Asked => self.set(0, b'?'),
            Guard::Watching => self.set(0, b'+'),
            Guard::Withdrawn => self.set(0, b'x'),
        }
    }

    pub fn set_mark(&self, volume: usize, mark: Mark) -> Result<(), NodeError> {
        match mark {
            Mark::Clear => self.set(1 + volume, b'-'),
            Mark::Freezing => self.set(1 + volume, b'f'),
            Mark::Frozen => self.set(1 + volume, b'F'),
        }
    }

    fn set(&self, offset: usize, byte: u8) -> Result<(), NodeError> {
        let written = self.file.write_all_at(&[byte], offset as u64);
        written.map_err(NodeError::at(&self.path))
    }

    pub fn volumes(&self) -> &[Option<Target>] {
        &self.intent.volumes
    }

    pub fn is_overdue(&self) -> bool {
        now() >= self.intent.deadline
    }

    /// Whether the agent that wrote it still has it. The kernel drops a dead process's lock only
    /// when its last thread has ended, which is after any `FIFREEZE` has returned.
    pub fn is_held(&self) -> bool {
        self.file.try_lock_shared().is_err()
    }

    pub fn let_go(&self) -> Result<(), NodeError> {
        self.file.unlock().map_err(NodeError::at(&self.path))
    }
}

/// Unlike an `Instant`, this means the same in another process.
fn now() -> Duration {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn boot(id: &str) -> Node {
        Node {
            boot_id: id.to_owned(),
            staging: PathBuf::new(),
        }
    }

    #[test]
    fn both_sides_see_one_record_until_the_next_boot() {
        let folder = tempfile::tempdir().unwrap();
        let (path, node) = (folder.path().join("record"), boot("first"));
        let (uid, timeout) = ("a".to_owned(), Duration::from_hours(1));
        let agent =
            RecordFile::create(path.clone(), &node, uid, timeout, vec![None, None]).unwrap();
        let watchdog = RecordFile::open(&path, &node).unwrap().unwrap();
        assert!(RecordFile::open(&path, &boot("second")).unwrap().is_none());
        assert_eq!(watchdog.read(), Record::new("a", 2));

        fs::remove_file(&path).unwrap();
        watchdog.set_guard(Guard::Watching).unwrap();
        agent.set_mark(1, Mark::Freezing).unwrap();
        assert_eq!(agent.read().guard, Guard::Watching);
        assert_eq!(watchdog.read().marks, [Mark::Clear, Mark::Freezing]);
        assert!(watchdog.is_held() && !watchdog.is_overdue());
        drop(agent);
        assert!(!watchdog.is_held());
    }
}
