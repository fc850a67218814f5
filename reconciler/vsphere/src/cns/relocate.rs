//! Moves a volume to another datastore.

use std::time::Duration;

use super::request;
use crate::client::Client;
use crate::error::{Error, Result, Unknown};
use crate::ids::{MoRef, VolumeId};
use crate::soap::{Effect, Xml};

const METHOD: &str = "CnsRelocateVolume";
/// Long enough for a refusal or a small disk. A large one takes hours.
const PATIENCE: Duration = Duration::from_secs(10);

impl Client {
    /// Succeeds also if the volume is there already. Without `policy_id`, the target's default policy replaces the
    /// volume's. A move that takes long gives [`Unknown::TaskUnfinished`]: follow it with [`Self::await_task`].
    pub async fn relocate(
        &self,
        id: &VolumeId,
        target_url: &str,
        policy_id: Option<&str>,
    ) -> Result<()> {
        let target = (self.datastore_at(target_url).await).map_err(Error::before_write)?;
        let spec = Xml::new()
            .id("volumeId", id)
            .reference("datastore", &target.moref)
            .storage_policy(policy_id);
        let specs = Xml::new().typed("relocateSpecs", "CnsBlockVolumeRelocateSpec", spec);
        let request = request(Effect::Write, METHOD, specs);
        let has_ended = async {
            let task = self.start(&request).await?;
            let waiting = self.poller.wait(&self.connection, METHOD, task);
            let Ok(task) = tokio::time::timeout(PATIENCE, waiting).await else {
                return Ok(false);
            };
            let task = task?;
            task.check(task.result()?.require("volumeResults")?, "fault")?;
            Ok(true)
        };
        // The observer counts failures, and neither a long move nor a needless one is that.
        let has_ended = async {
            match has_ended.await {
                Err(Error::Refused(fault)) if fault.name == "AlreadyExists" => Ok(true),
                other => other,
            }
        };
        if self.connection.observe(METHOD, has_ended).await? {
            return Ok(());
        }
        let (method, reason) = (METHOD, format!("it was still running after {PATIENCE:?}"));
        Err(Unknown::TaskUnfinished { method, reason }.into())
    }

    /// From 0 to 100. `None` if the task does not say, or is no longer known.
    pub async fn task_progress(&self, task: &MoRef) -> Result<Option<u8>> {
        const PROGRESS: &str = "info.progress";
        let roots = std::slice::from_ref(task);
        let wanted: &[(_, &[_])] = &[("Task", &["info.state", PROGRESS])];
        let objects = self.connection.retrieve(roots, wanted, &[]).await?;
        let percent = objects.get(task)?.and_then(|task| task.text(PROGRESS));
        Ok(percent.and_then(|it| it.parse().ok().filter(|it| *it <= 100)))
    }
}
