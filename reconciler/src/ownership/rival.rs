//! Notices a second controller on the attachments. Two would undo each other's work.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::Instant;
use tracing::error;
use volwarden_shared::{Cache, views::Attachment};

/// The stock controller retries at least every five minutes, so this much silence means that it has gone.
const MEMORY: Duration = Duration::from_mins(10);

#[derive(Clone, Default)]
pub struct Rival(Arc<Mutex<Option<(String, Instant)>>>);

impl Rival {
    pub fn watch(attachments: &Cache<Attachment>) -> Self {
        let (rival, started) = (Self::default(), Timestamp::now());
        let noticed = rival.clone();
        attachments.on_change(move |old, new| {
            let Some((attachment, writer @ (manager, time))) = new.and_then(|new| Some((new, new.other_writer.as_ref()?))) else {
                return;
            };
            // What the stock controller wrote before we took over is no conflict.
            let is_news = old.map_or(*time > started, |old| old.other_writer.as_ref() != Some(writer) && time.as_second() >= started.as_second());
            if is_news {
                error!(manager, attachment = %attachment.metadata.key(), "another controller wrote an attachment's status");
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
