//! Notices a second controller on the attachments. Two would undo each other's work.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::error;
use volwarden_shared::{Cache, markers::attachment::RIVAL_EVENT, views::Attachment};

use super::cause::Cause;
use crate::events::Events;

/// The stock controller retries at least every five minutes, so this much silence means that it has gone.
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Clone, Default)]
pub struct Rival(Arc<Mutex<Option<(String, Instant)>>>);

impl Rival {
    pub fn watch(attachments: &Cache<Attachment>, events: Events) -> Self {
        let (rival, started) = (Self::default(), Timestamp::now());
        let noticed = rival.clone();
        attachments.on_change(move |old, new| {
            let Some((attachment, writer)) = new.zip(new.and_then(|new| new.other_writer.as_ref()))
            else {
                return;
            };
            // What the stock controller wrote before we took over is no conflict.
            let (manager, time) = writer;
            if old.map_or(*time > started, |old| {
                old.other_writer.as_ref() != Some(writer)
            }) {
                let cause = Cause::AnotherController(manager.clone());
                error!(attachment = %attachment.metadata.key(), "{cause}");
                events.warning(attachment, RIVAL_EVENT, &cause.to_string());
                *noticed.0.lock() = Some((manager.clone(), Instant::now()));
            }
        });
        rival
    }

    /// Its field manager's name, while it is active.
    pub fn name(&self) -> Option<String> {
        self.0
            .lock()
            .clone()
            .filter(|(_, seen)| seen.elapsed() < MEMORY)
            .map(|(name, _)| name)
    }
}
