//! What can go wrong on a node.

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::Display)]
pub enum Trouble {
    #[strum(to_string = "the deadline passes")]
    Deadline,
    #[strum(to_string = "the agent is killed")]
    KillAgent,
    #[strum(to_string = "the watchdog is killed")]
    KillWatchdog,
    #[strum(to_string = "the agent and the watchdog are killed")]
    KillBoth,
    #[strum(to_string = "the agent is told to stop")]
    StopAgent,
    #[strum(to_string = "the watchdog is told to stop")]
    StopWatchdog,
    #[strum(to_string = "the node reboots")]
    Reboot,
    #[strum(to_string = "the next call to the kernel will fail")]
    Refusal,
    #[strum(to_string = "a user's hook freezes v{0}")]
    UserFreezes(usize),
    #[strum(to_string = "someone else thaws v{0}")]
    UserThaws(usize),
    #[strum(to_string = "the workload writes to v{0}")]
    Write(usize),
}

impl Interned<Host> {
    /// `None` if it cannot happen now, or would change nothing.
    pub fn suffer(self, pool: &Pool, trouble: Trouble) -> Option<Self> {
        let suffer = || self.edit(pool, |host| host.undergo(trouble));
        let next = pool.recall((self, "trouble", trouble), suffer);
        let writes = matches!(trouble, Trouble::Write(it) if self.disks[it].is_some_and(BlockDevice::takes_writes));
        (next != self || writes).then_some(next)
    }
}

impl Host {
    fn undergo(&mut self, trouble: Trouble) {
        let (before, is_stalled) = (fingerprint(self), self.stalls().count() > 0);
        match trouble {
            Trouble::Deadline => {
                if let Some(stored) = &mut self.record {
                    stored.is_overdue |= stored.is_held || is_stalled;
                }
            }
            Trouble::KillAgent => self.kill_agent(),
            Trouble::KillWatchdog => self.watchdog = None,
            Trouble::KillBoth => {
                self.kill_agent();
                self.watchdog = None;
            }
            Trouble::StopAgent => self.agent.iter_mut().for_each(|it| it.is_stopping = true),
            Trouble::StopWatchdog => {
                if let Some(watchdog) = &mut self.watchdog {
                    watchdog.is_stopping = true;
                    watchdog.wake(None);
                }
            }
            Trouble::Reboot => {
                *self = Self {
                    disks: (self.disks).map(|it| Some(BlockDevice::new(it?.epoch() + 1))),
                    load: self.load,
                    freezes: self.freezes,
                    ..Self::default()
                };
            }
            Trouble::Refusal => self.next_call_fails = true,
            Trouble::UserFreezes(volume) | Trouble::UserThaws(volume) | Trouble::Write(volume) => {
                return self.use_disk(volume, trouble);
            }
        }
        self.is_troubled |= fingerprint(self) != before;
    }

    fn use_disk(&mut self, volume: usize, trouble: Trouble) {
        let Some(disk) = &mut self.disks[volume] else {
            return;
        };
        match trouble {
            Trouble::UserFreezes(_) if disk.file_system == FileSystem::Thawed => {
                disk.file_system = FileSystem::FrozenByUser;
            }
            Trouble::UserThaws(_) if !disk.takes_writes() => {
                self.is_troubled |= disk.stalled_for().is_some();
                self.is_spared[volume] = false;
                disk.thaw();
            }
            Trouble::Write(_) if disk.takes_writes() => disk.write(),
            _ => {}
        }
    }
}
