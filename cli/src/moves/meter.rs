//! Progress on standard error: one line that a terminal redraws, and a line now and then in a pipe.

use std::{
    collections::HashSet,
    io::{self, IsTerminal},
};

use anstream::{AutoStream, ColorChoice};
use itertools::Itertools;
use volwarden_shared::api::MoveReason;

use super::{
    batch::{Batch, Item},
    outcome::Outcome,
};
use crate::{output::one_line, progress::Progress};

const ERASE_LINE: &str = "\r\x1b[K";
/// A line that wrapped could not be erased, so the terminal cuts it short.
const WRAP_OFF: &str = "\x1b[?7l";
const WRAP_ON: &str = "\x1b[?7h";
const BAR: usize = 20;
const RUNNING_SHOWN: usize = 3;
/// Why a move waits, when its turn is not the reason.
const TROUBLES: [MoveReason; 3] = [
    MoveReason::Retrying,
    MoveReason::VolumeBusy,
    MoveReason::OutcomeUnknown,
];

pub(super) struct Meter {
    redraws: bool,
    in_a_pipe: Progress,
    said: HashSet<String>,
}

impl Meter {
    pub fn start() -> Self {
        let stderr = io::stderr();
        Self {
            redraws: stderr.is_terminal() && AutoStream::choice(&stderr) != ColorChoice::Never,
            in_a_pipe: Progress::start(),
            said: HashSet::new(),
        }
    }

    pub fn show(&mut self, line: &str) {
        let line = one_line(line);
        if self.redraws {
            anstream::eprint!("{ERASE_LINE}{WRAP_OFF}{line}{WRAP_ON}");
        } else {
            self.in_a_pipe.tell(&line);
        }
    }

    /// A line that stays, and is not repeated.
    pub fn say(&mut self, line: &str) {
        if self.said.insert(line.to_owned()) {
            self.erase();
            eprintln!("{}", one_line(line));
        }
    }

    pub fn erase(&self) {
        if self.redraws {
            anstream::eprint!("{ERASE_LINE}");
        }
    }

    pub fn show_batch(&mut self, batch: &Batch) {
        for reason in TROUBLES {
            let mut items = batch.items.iter().filter(|it| !it.is_done());
            if let Some(item) = items.find(|it| it.seen.status.reason == Some(reason)) {
                let message = &item.seen.status.message;
                self.say(&format!("{}: {reason}: {message}", item.name()));
            }
        }
        let bar = if self.redraws {
            bar(batch)
        } else {
            String::new()
        };
        self.show(&(bar + &summary(batch)));
    }
}

pub(super) fn bar(batch: &Batch) -> String {
    let percent = |item: &Item| match item.seen.status.progress {
        _ if item.is_done() => 100,
        progress => usize::from(progress.unwrap_or(0).min(100)),
    };
    let filled = batch.items.iter().map(percent).sum::<usize>() * BAR;
    let filled = "#".repeat(filled / (100 * batch.items.len().max(1)));
    format!("[{filled:-<BAR$}] ")
}

/// Such as `3 of 9 done, 1 failed (NoSpace), 2 moving: shop/data 40%, shop/wal WaitingForCns`.
pub(super) fn summary(batch: &Batch) -> String {
    let (done, awaited): (Vec<_>, Vec<_>) = batch.items.iter().partition(|it| it.is_done());
    let mut parts = vec![format!("{} of {} done", done.len(), batch.items.len())];
    let outcomes = done.into_iter().map(Outcome::of);
    let failed = outcomes.filter(|it| !it.succeeded).collect_vec();
    if !failed.is_empty() {
        let reasons = failed.iter().map(|it| &it.reason).unique().join(", ");
        parts.push(format!("{} failed ({reasons})", failed.len()));
    }
    let running = awaited.into_iter().filter(|it| it.seen.is_moving());
    let running = running.map(
        |it| match (it.seen.status.reason, it.seen.status.progress) {
            (Some(MoveReason::Copying), Some(percent)) => format!("{} {percent}%", it.name()),
            (Some(reason), _) => format!("{} {reason}", it.name()),
            (None, _) => it.name(),
        },
    );
    let running = running.collect_vec();
    if !running.is_empty() {
        let shown = running.iter().take(RUNNING_SHOWN).join(", ");
        let more = if running.len() > RUNNING_SHOWN {
            ", ..."
        } else {
            ""
        };
        parts.push(format!("{} moving: {shown}{more}", running.len()));
    }
    parts.join(", ")
}
