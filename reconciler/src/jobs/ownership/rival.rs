//! Notices a second controller on the attachments. Two would undo each other's work.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use volwarden_shared::{Cache, markers::attachment::RIVAL_EVENT, views::Attachment};

use super::cause::Cause;
use crate::runner::{Event, Events};

/// The stock controller retries at least every five minutes, so this much silence means that it has gone.
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Clone, Default)]
pub struct Rival(Arc<Mutex<Option<(String, Instant)>>>);

impl Rival {
    pub fn watch(&self, attachments: &Cache<Attachment>, events: Events) {
        let (noticed, started) = (self.clone(), Timestamp::now());
        attachments.on_change(move |old, new| {
            let Some((attachment, writer)) = new.zip(new.and_then(|new| new.other_writer.as_ref()))
            else {
                return;
            };
            // What the stock controller wrote before we took over is no conflict.
            let (manager, time) = writer;
            let is_new = |old: &Attachment| old.other_writer.as_ref() != Some(writer);
            if old.map_or(*time > started, is_new) {
                let cause = Cause::AnotherController(manager.clone());
                events.send(Event::warning(attachment, RIVAL_EVENT, &cause.to_string()));
                *noticed.0.lock() = Some((manager.clone(), Instant::now()));
            }
        });
    }

    /// Its field manager's name, while it is active.
    pub fn name(&self) -> Option<String> {
        let (name, seen) = self.0.lock().clone()?;
        (seen.elapsed() < MEMORY).then_some(name)
    }
}
