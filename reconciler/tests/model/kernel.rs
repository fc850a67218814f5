//! A disk on a node, as the kernel has it. It does whatever it is asked: judging that is for `host`.

use volwarden_agent::protocol::agent::{Froze, Thawed};
use volwarden_shared::api::DiskCounters;

/// What the workload does with its disks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum Load {
    #[default]
    Idle,
    /// It writes between any two moves, if it can.
    Busy,
    /// The same, but the user's own hook has frozen it.
    Hooked,
}

/// Our own freezes name their cut (see `names::description`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub enum FileSystem {
    #[default]
    Thawed,
    /// `FIFREEZE` is waiting for writers and flushing. Nothing can cancel it, and it outlives its process.
    Draining(usize),
    Frozen(usize),
    FrozenByUser,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct BlockDevice {
    pub file_system: FileSystem,
    /// The counter starts again whenever this changes.
    epoch: u8,
    /// Writes with no reading between them count as one, which keeps this small.
    written: u8,
    was_read: bool,
}

impl BlockDevice {
    pub fn new(epoch: u8) -> Self {
        Self {
            epoch,
            ..Self::default()
        }
    }

    pub fn epoch(self) -> u8 {
        self.epoch
    }

    pub fn takes_writes(self) -> bool {
        matches!(
            self.file_system,
            FileSystem::Thawed | FileSystem::Draining(_)
        )
    }

    pub fn write(&mut self) {
        self.written += u8::from(std::mem::take(&mut self.was_read));
    }

    pub fn count(&mut self) -> DiskCounters {
        self.was_read = true;
        DiskCounters {
            epoch: self.epoch.to_string(),
            sectors_written: self.written.into(),
            sectors_discarded: 0,
        }
    }

    /// The cut that we have frozen it for, or are freezing it for.
    pub fn stalled_for(self) -> Option<usize> {
        match self.file_system {
            FileSystem::Draining(cut) | FileSystem::Frozen(cut) => Some(cut),
            FileSystem::Thawed | FileSystem::FrozenByUser => None,
        }
    }

    /// `FIFREEZE`, which returns when it is asked again. `EBUSY` does not say whose freeze it met.
    pub fn freeze(&mut self, cut: usize) -> Option<Froze> {
        let (next, answer) = match self.file_system {
            FileSystem::Thawed => (FileSystem::Draining(cut), None),
            FileSystem::Draining(cut) => (FileSystem::Frozen(cut), Some(Froze::ByUs)),
            frozen => (frozen, Some(Froze::ByOther)),
        };
        self.file_system = next;
        answer
    }

    /// `FITHAW`, which ends anyone's freeze, but gives `EINVAL` for one that is still draining.
    pub fn thaw(&mut self) -> Thawed {
        if self.takes_writes() {
            return Thawed::ByOther;
        }
        self.file_system = FileSystem::Thawed;
        Thawed::ByUs
    }
}
