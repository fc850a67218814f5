//! The watchdog's decision. It stays with a record until the agent has let go of it, so even a
//! freeze that starts after the deadline finds it there.

use super::record::{Guard, Mark, Record};

/// What the watchdog knows besides the record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seen {
    /// Whether the process that wrote the record lives and has not closed it. Read it before the
    /// marks: once it is false, no `FIFREEZE` is running and none will start.
    pub is_held: bool,
    pub is_overdue: bool,
    pub life: Life,
}

/// The watchdog's own state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Life {
    /// This process has not acknowledged this record.
    New,
    Acknowledged,
    /// It was told to stop, and will after [`Effect::Close`].
    Stopping,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Open every mount, and write [`Guard::Watching`], or [`Guard::Withdrawn`] if one fails.
    Acknowledge,
    /// Write [`Guard::Withdrawn`].
    Withdraw,
    /// Start each of these that is not running already, side by side.
    Thaw(Vec<Thaw>),
    /// Wait for running thaws, and close the mounts. Only then look for another record.
    Close,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Thaw {
    pub volume: usize,
    /// Whether to clear the mark afterwards. While `FIFREEZE` may still run, a thaw proves nothing.
    pub is_last: bool,
}

/// `None` means to look again shortly.
pub fn next(record: &Record, seen: Seen) -> Option<Effect> {
    if seen.is_held && record.guard != Guard::Withdrawn {
        return match (record.guard, seen.life) {
            _ if seen.is_overdue => Some(Effect::Withdraw),
            (Guard::Asked, Life::New) => Some(Effect::Acknowledge),
            (Guard::Watching, Life::Acknowledged) => None,
            _ => Some(Effect::Withdraw),
        };
    }
    let thaw = |volume| Thaw {
        volume,
        is_last: !seen.is_held || record.marks[volume] == Mark::Frozen,
    };
    let thaws: Vec<_> = record.owed().map(thaw).collect();
    if thaws.is_empty() {
        (!seen.is_held).then_some(Effect::Close)
    } else {
        Some(Effect::Thaw(thaws))
    }
}
