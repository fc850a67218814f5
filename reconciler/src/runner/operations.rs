//! Keeps running tasks in a ConfigMap, and follows to its end each one that no worker waits for.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde_json::{Map, Value, json};
use tokio::time::sleep;
use tracing::{info, warn};
use volwarden_shared::sha256;
use volwarden_shared::{ApiServer, Key, ObjectError, Objects, markers, views::ConfigMap};
use volwarden_vsphere::{Error, MoRef, Unknown};

use super::queue::backoff;
use crate::context::Context;
use crate::vcenters::{LookupError, Vcenters};
use crate::volume::{Failure, Operation, Outcome, VolumeLocks};

const PATIENCE_FOR_LOCKS: Duration = Duration::from_secs(2);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// An outcome is kept for its owner until its call is this old.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Operations {
    key: Key,
    config_maps: Objects<ConfigMap>,
    pub vcenters: Vcenters,
    pub locks: VolumeLocks,
}

impl Operations {
    /// Returns once the last leader's operations hold their volumes.
    pub async fn take_over(server: &ApiServer, context: &Context) -> Self {
        let operations = Self {
            key: Key::new(&context.namespace, markers::operations::NAME),
            config_maps: server.objects(),
            vcenters: context.vcenters.clone(),
            locks: VolumeLocks::new(PATIENCE_FOR_LOCKS, context.moves.clone()),
        };
        let stored = persist("read", || operations.config_maps.get(&operations.key)).await;
        for text in stored.unwrap_or_default().data.values() {
            match serde_json::from_str(text) {
                Ok(operation) => operations.follow(vec![operation]),
                Err(error) => warn!(%error, "skipping an unreadable operation"),
            }
        }
        operations
    }

    /// Says whether it succeeded. Until it has, the job's own intent covers the call.
    pub async fn store(&self, operations: &[Operation]) -> bool {
        let stored = self.write(operations, |it| json!(it).to_string().into());
        let warn = |error: &ObjectError| warn!(%error, "cannot store a running operation");
        stored.await.inspect_err(warn).is_ok()
    }

    /// The volume stays held until this is done, or the next leader could take an old outcome for a later call's.
    pub async fn erase(&self, operations: &[Operation]) {
        persist("erase", || self.write(operations, |_| Value::Null)).await;
    }

    /// Holds each volume from now until its task ends.
    pub fn follow(&self, operations: Vec<Operation>) {
        for operation in operations {
            self.locks.set(operation.clone(), None);
            tokio::spawn(self.clone().see_through(operation));
        }
    }

    async fn see_through(self, operation: Operation) {
        let (volume, task) = (&operation.volume, &operation.task);
        info!(volume, task, "following a task");
        let outcome = self.outcome(&operation).await;
        let succeeded = outcome.is_ok();
        info!(volume, task, succeeded, "a task has ended");
        self.erase(std::slice::from_ref(&operation)).await;
        let is_old = |it: &Operation| Timestamp::now().duration_since(it.sent_at) > KEPT_FOR;
        self.locks.forget(is_old);
        self.locks.set(operation, Some(outcome));
    }

    async fn outcome(&self, operation: &Operation) -> Outcome {
        let task = MoRef::new("Task", &operation.task);
        loop {
            match self.vcenters.get(&operation.vcenter) {
                Ok(vcenter) => match vcenter.client.await_task(&task).await {
                    Err(Error::Unknown(Unknown::TaskUnfinished { .. }) | Error::NotSent(_)) => {}
                    ended => return ended.map_err(|it| Failure::of_call(operation.action, it)),
                },
                Err(gone @ LookupError::NotConfigured(_)) => {
                    let reason = gone.to_string();
                    let method = "an earlier call";
                    return Err(Error::from(Unknown::ReplyLost { method, reason }).into());
                }
                Err(_) => {}
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    async fn write(
        &self,
        operations: &[Operation],
        value: impl Fn(&Operation) -> Value,
    ) -> Result<(), ObjectError> {
        if operations.is_empty() {
            return Ok(());
        }
        let entry = |operation: &Operation| (key_of(&operation.volume), value(operation));
        let data: Map<_, _> = operations.iter().map(entry).collect();
        let stores = data.values().any(Value::is_string);
        let object = json!({"metadata": {"name": self.key.name}, "data": data});
        let (config_maps, key) = (&self.config_maps, &self.key);
        match config_maps.patch(key, &object).await {
            Err(error) if error.is_stale() && !stores => return Ok(()),
            Err(error) if error.is_stale() => config_maps.create(&key.namespace, object).await?,
            patched => patched?,
        };
        Ok(())
    }
}

/// Tries until it is done.
async fn persist<T, F: Future<Output = Result<T, ObjectError>>>(
    verb: &str,
    work: impl Fn() -> F,
) -> T {
    let mut failures = 0;
    loop {
        match work().await {
            Ok(done) => return done,
            Err(error) => warn!(%error, "cannot {verb} the stored operations; trying again"),
        }
        failures += 1;
        sleep(backoff(failures, LONGEST_RETRY)).await;
    }
}

/// A volume's id, unless that is no valid key of a ConfigMap, as a file share's is not.
fn key_of(volume: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-';
    if (1..=200).contains(&volume.len()) && volume.bytes().all(is_plain) {
        return volume.to_owned();
    }
    sha256(volume, 32)
}
