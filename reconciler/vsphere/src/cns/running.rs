//! Looks for CNS work whose outcome nobody here is waiting for.

use jiff::Timestamp;

use crate::client::Client;
use crate::error::Result;
use crate::properties::{Follow, Wanted};
use crate::tasks::{RunningTask, has_ended};

const TASKS: Wanted<'static> = &[
    ("TaskManager", &["recentTask"]),
    (
        "Task",
        &[
            "info.state",
            "info.descriptionId",
            "info.name",
            "info.reason",
        ],
    ),
];
const RECENT_TASKS: Follow = Follow {
    kind: "TaskManager",
    property: "recentTask",
    recurse: false,
};

impl Client {
    /// This user's queued or running CNS tasks that could move or snapshot a disk, and that no caller of this
    /// client is waiting for. A task does not say which volume it is for, so after a crash or a lost reply any of
    /// them may be the call that was sent.
    pub async fn unwatched_cns_tasks(&self) -> Result<Vec<RunningTask>> {
        let session = self.session().await?;
        let (manager, asked_at) = (&session.managers.tasks, Timestamp::now());
        let mut watched = self.poller.watched();
        let objects = self
            .connection
            .retrieve(std::slice::from_ref(manager), TASKS, &[RECENT_TASKS])
            .await?;
        watched.extend(self.poller.watched());
        let recent = objects
            .get(manager)?
            .map(|manager| manager.references("recentTask"))
            .unwrap_or_default();
        let mut running = Vec::new();
        for id in recent {
            let Some(task) = objects.reached(&id)? else {
                continue;
            };
            let names =
                ["info.descriptionId", "info.name"].map(|path| task.text(path).unwrap_or_default());
            let user = task
                .get("info.reason")
                .and_then(|reason| reason.text_of("userName"));
            if !has_ended(task.text("info.state"))
                && can_change_a_disk(&names.join(" ").to_ascii_lowercase())
                && user.is_none_or(|user| user.eq_ignore_ascii_case(&session.about.user))
            {
                running.push(id);
            }
        }
        let mut running = self.poller.scans.lock().add(asked_at, running);
        running.retain(|task| !watched.contains(&task.id));
        Ok(running)
    }
}

/// Queries and metadata updates run all the time, and leave the disk where it is.
fn can_change_a_disk(task_name: &str) -> bool {
    task_name.contains("cns")
        && !["query", "metadata", "updatevolume"]
            .iter()
            .any(|word| task_name.contains(word))
}
