//! What the watchdog's process does with each of its real decisions.

use std::mem::take;

use volwarden_agent::protocol::{
    Guard, Mark,
    watchdog::{Effect, Life, Seen, Thaw, next},
};

use super::Stored;
use crate::prelude::*;

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct WatchdogProcess {
    pub is_stopping: bool,
    watch: Watch,
    /// The record that it has open, once the agent has put another in its place.
    replaced: Option<Stored>,
    /// By place in the record, and with whether `FITHAW` has returned.
    pub thaws: [Option<(Thaw, bool)>; 2],
}

/// How far it is with a record.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
enum Watch {
    Asleep,
    #[default]
    Woken,
    Opened,
    Acknowledged,
}

impl WatchdogProcess {
    pub fn is_asleep(&self) -> bool {
        self.watch == Watch::Asleep
    }

    /// By a signal, or by an agent that has just replaced this record.
    pub fn wake(&mut self, replaced: Option<Stored>) {
        match self.watch {
            Watch::Asleep | Watch::Woken => self.watch = Watch::Woken,
            Watch::Opened | Watch::Acknowledged => {
                self.replaced = self.replaced.take().or(replaced);
            }
        }
    }
}

impl Host {
    pub(super) fn watchdog_looks(&mut self) {
        let mut dog = self.watchdog.take().expect("the step needs it");
        let Some(stored) = dog.replaced.as_mut().or(self.record.as_mut()) else {
            return self.end_watch(&dog);
        };
        if dog.watch == Watch::Woken {
            dog.watch = Watch::Opened;
        }
        let seen = Seen {
            is_held: stored.is_held,
            is_overdue: stored.is_overdue,
            life: match (dog.is_stopping, dog.watch == Watch::Acknowledged) {
                (true, _) => Life::Stopping,
                (false, true) => Life::Acknowledged,
                (false, false) => Life::New,
            },
        };
        match next(&stored.record, seen) {
            Some(Effect::Acknowledge) if !take(&mut self.next_call_fails) => {
                stored.record.guard = Guard::Watching;
                (stored.was_acknowledged, dog.watch) = (true, Watch::Acknowledged);
            }
            Some(Effect::Acknowledge | Effect::Withdraw) => stored.record.guard = Guard::Withdrawn,
            Some(Effect::Thaw(thaws)) => {
                for thaw in thaws {
                    dog.thaws[thaw.volume].get_or_insert((thaw, false));
                }
            }
            Some(Effect::Close) if dog.thaws == [None; 2] => return self.end_watch(&dog),
            Some(Effect::Close) | None => {}
        }
        self.watchdog = Some(dog);
    }

    fn end_watch(&mut self, old: &WatchdogProcess) {
        let is_clear = self.stalls().count() == 0;
        self.demand(
            is_clear || !old.is_stopping,
            "a watchdog stopped and left a freeze",
        );
        self.watchdog = (!old.is_stopping).then(|| WatchdogProcess {
            watch: [Watch::Asleep, Watch::Woken][usize::from(old.replaced.is_some())],
            ..WatchdogProcess::default()
        });
    }

    pub(super) fn watchdog_thaws(&mut self, place: usize) {
        let mut dog = self.watchdog.take().expect("the step needs it");
        let (thaw, has_returned) = dog.thaws[place].take().expect("the step needs it");
        let stored = dog.replaced.as_mut().or(self.record.as_mut());
        let stored = stored.expect("a thaw follows a record");
        if has_returned {
            stored.record.marks[place] = Mark::Clear;
        } else {
            let volume = stored.volume(place);
            dog.thaws[place] = (self.thaw(volume).is_ok() && thaw.is_last).then_some((thaw, true));
        }
        self.watchdog = Some(dog);
    }
}
