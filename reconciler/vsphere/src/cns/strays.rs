//! Looks for CNS work whose outcome nobody here is waiting for.

use crate::client::Client;
use crate::error::Result;
use crate::properties::{Follow, Wanted};
use crate::tasks::has_ended;

const TASKS: Wanted<'static> = &[
    ("TaskManager", &["recentTask"]),
    ("Task", &["info.state", "info.descriptionId", "info.name"]),
];
const RECENT_TASKS: Follow = Follow {
    kind: "TaskManager",
    property: "recentTask",
    recurse: false,
};

impl Client {
    /// Whether a CNS task that could move or snapshot a disk is queued or running, with no caller of this client
    /// waiting for it. After a crash or a lost reply, `true` means that the call may still take effect.
    ///
    /// A task does not say which volume it is for, so other clients' tasks count too.
    pub async fn has_unwatched_cns_tasks(&self) -> Result<bool> {
        let manager = self.session().await?.managers.tasks.clone();
        let mut watched = self.poller.watched();
        let objects = self
            .connection
            .retrieve(std::slice::from_ref(&manager), TASKS, &[RECENT_TASKS])
            .await?;
        watched.extend(self.poller.watched());
        let recent = objects
            .get(&manager)?
            .map(|manager| manager.references("recentTask"))
            .unwrap_or_default();
        for task in recent.iter().filter(|task| !watched.contains(task)) {
            let Some(task) = objects.reached(task)? else {
                continue;
            };
            let names =
                ["info.descriptionId", "info.name"].map(|path| task.text(path).unwrap_or_default());
            if !has_ended(task.text("info.state"))
                && can_change_a_disk(&names.join(" ").to_ascii_lowercase())
            {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

/// Queries and metadata updates run all the time, and leave the disk where it is.
fn can_change_a_disk(task_name: &str) -> bool {
    task_name.contains("cns")
        && !["query", "metadata", "updatevolume"]
            .iter()
            .any(|word| task_name.contains(word))
}
