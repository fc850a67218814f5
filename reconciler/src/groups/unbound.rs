//! Counts the groups that failed with no content, such as for a selector that matches nothing.
//! The snapshot controller has put the error on them, and there is nothing else to do.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tokio::{sync::Notify, time::timeout};
use tracing::warn;
use volwarden_shared::{Key, ObjectError, markers};

use super::Job;

/// Classes are not watched.
const RECOUNT: Duration = Duration::from_mins(1);

impl Job {
    pub(super) async fn count_unbound(&self) {
        let changed = Arc::new(Notify::new());
        let on_group = changed.clone();
        self.groups
            .cache
            .on_change(move |_, _| on_group.notify_one());
        let on_content = changed.clone();
        self.contents
            .cache
            .on_change(move |_, _| on_content.notify_one());
        loop {
            match self.unbound().await {
                Ok(count) => self.metrics.unbound(count),
                Err(error) => warn!(%error, "cannot count the groups that have no content"),
            }
            let _ = timeout(RECOUNT, changed.notified()).await;
        }
    }

    /// A group whose class is missing may be meant for any driver, so it counts.
    async fn unbound(&self) -> Result<usize, ObjectError> {
        let mut by_class = BTreeMap::<String, usize>::new();
        for group in self.groups.cache.all() {
            if group.error().is_some() && self.contents.cache.find(&group.metadata.uid).is_empty() {
                *by_class.entry(group.class_name().to_owned()).or_default() += 1;
            }
        }
        let mut count = 0;
        for (name, groups) in by_class {
            let key = Key::cluster(name);
            let class = if key.can_exist() {
                self.classes.get(&key).await?
            } else {
                None
            };
            if class.is_none_or(|class| class.driver == markers::DRIVER) {
                count += groups;
            }
        }
        Ok(count)
    }
}
