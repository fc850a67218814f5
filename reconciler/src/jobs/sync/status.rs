//! Keeps each vCenter's FullSync object true.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tokio::time::sleep;
use tracing::warn;
use volwarden_shared::api::{FullSync, FullSyncStatus, Pass};
use volwarden_shared::conditions::{self, Condition};
use volwarden_shared::{Key, ObjectError};
use volwarden_vsphere::{Error, Health, NotSent};

use super::site::{Shared, Site};
use crate::names::object_name;
use crate::vcenters::ConfigError;

/// Also limits how often a pass's progress is written.
const TICK: Duration = Duration::from_secs(1);
const AFTER_CONFLICT: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

impl Site {
    pub async fn publish_status(&self) {
        let name = object_name(&self.host);
        loop {
            let published = publish(&self.shared, &name, |stored| self.status(stored)).await;
            tokio::select! {
                () = pause_after(published) => {}
                () = self.finished.notified() => {}
            }
        }
    }

    /// What this process has not learned yet stays as the last one left it.
    fn status(&self, stored: &FullSyncStatus) -> FullSyncStatus {
        let vcenters = &self.shared.context.vcenters;
        let Ok(vcenter) = vcenters.get(&self.host) else {
            return stored.clone();
        };
        let (health, news) = (vcenter.client.health(), self.news.lock().clone());
        let last_pass = news.last_pass.or_else(|| stored.last_pass.clone());
        let suspicion = conditions::find(&stored.conditions, FullSync::CLUSTER_ID_SUSPECT);
        let conditions = [
            Some(configured(vcenters.problem())),
            connected(&health),
            last_pass.as_ref().map(synced),
            news.suspicion.or_else(|| suspicion.cloned()),
        ];
        let version = health.about.map(|about| about.version);
        FullSyncStatus {
            vcenter: vcenter.host,
            version: version.unwrap_or_else(|| stored.version.clone()),
            cluster_id: vcenter.cluster.id,
            progress: news.progress,
            last_pass,
            conditions: conditions.into_iter().flatten().collect(),
        }
    }
}

/// Deletes the objects of vCenters that are no longer configured. While none is, it keeps one that
/// says why, since there is nowhere else for `doctor` to look.
pub async fn follow_settings(shared: &Shared) {
    loop {
        pause_after(tidy(shared).await).await;
    }
}

async fn tidy(shared: &Shared) -> Result<(), ObjectError> {
    let objects = shared.runner.server.objects::<FullSync>();
    let names = match shared.context.vcenters.current() {
        Ok(all) => all.iter().map(|it| object_name(&it.host)).collect(),
        Err(error) => {
            let status = FullSyncStatus {
                conditions: vec![configured(Some(error))],
                ..FullSyncStatus::default()
            };
            publish(shared, FullSync::UNCONFIGURED, |_| status).await?;
            vec![FullSync::UNCONFIGURED.to_owned()]
        }
    };
    for object in shared.full_syncs.all() {
        if !names.contains(&object.metadata.name) {
            objects.delete(&object.metadata).await?;
        }
    }
    Ok(())
}

async fn publish(
    shared: &Shared,
    name: &str,
    status: impl FnOnce(&FullSyncStatus) -> FullSyncStatus,
) -> Result<(), ObjectError> {
    let objects = shared.runner.server.objects::<FullSync>();
    let new = || json!({"metadata": {"name": name}, "spec": {}});
    let object = match shared.full_syncs.get(&Key::cluster(name)) {
        Some(cached) => cached,
        None => objects.create("", new()).await?.into(),
    };
    let mut status = status(&object.status);
    let stored = &object.status.conditions;
    status.conditions = conditions::stamp(status.conditions, stored, Timestamp::now());
    if status != object.status {
        objects.replace_status(&object.metadata, &status).await?;
    }
    Ok(())
}

async fn pause_after(written: Result<(), ObjectError>) {
    let pause = match written {
        Ok(()) => TICK,
        Err(error) if error.is_stale() => AFTER_CONFLICT,
        Err(error) => {
            warn!(%error, "cannot write a FullSync object; trying again");
            AFTER_FAILURE
        }
    };
    sleep(pause).await;
}

fn configured(problem: Option<ConfigError>) -> Condition {
    let Some(error) = problem else {
        return Condition::new(FullSync::CONFIGURED, true, "Valid", "");
    };
    let reason = match error {
        ConfigError::ClusterIdChanged { .. } => FullSync::CLUSTER_ID_CHANGED,
        _ => "Invalid",
    };
    Condition::new(FullSync::CONFIGURED, false, reason, error.to_string())
}

fn connected(health: &Health) -> Option<Condition> {
    let kind = FullSync::CONNECTED;
    let Some(error) = health.problem() else {
        let message = format!("logged in as {}", health.about.as_ref()?.user);
        return Some(Condition::new(kind, true, "Connected", message));
    };
    let reason = match error {
        Error::NotSent(NotSent::LoginRefused { .. }) => "LoginRefused",
        Error::NotSent(NotSent::Untrusted { .. }) => "Untrusted",
        _ => "Unreachable",
    };
    Some(Condition::new(kind, false, reason, error.summary()))
}

fn synced(pass: &Pass) -> Condition {
    let not = |reason, message: String| Condition::new(FullSync::SYNCED, false, reason, message);
    let changes = pass.registered + pass.updated + pass.unregistered;
    if let Some(error) = &pass.error {
        not("PassFailed", error.clone())
    } else if let Some(first) = pass.failures.first() {
        let (failed, volume, cause) = (pass.failed, &first.volume, &first.message);
        let message = format!("{failed} failed, such as {volume}: {cause}");
        not("VolumesFailed", message)
    } else if pass.dry_run && changes > 0 {
        let message =
            format!("{changes} would change in enforce mode; see status.lastPass.changes");
        not("Drifted", message)
    } else {
        Condition::new(FullSync::SYNCED, true, "Synced", "")
    }
}
