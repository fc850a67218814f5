//! Keeps each vCenter's FullSync object true.

use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tokio::{sync::Notify, time::sleep};
use tracing::warn;
use volwarden_shared::{
    Key, ObjectError,
    api::{FullSync, FullSyncStatus, Pass, PassProgress},
    conditions::{self, Condition},
};
use volwarden_vsphere::{Error, Health, NotSent};

use super::{Job, object_name, site::Site, sweep::Suspicion};
use crate::vcenters::ConfigError;

/// Also limits how often a pass's progress is written.
const TICK: Duration = Duration::from_secs(1);
const AFTER_CONFLICT: Duration = Duration::from_millis(100);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

/// What the passes have to tell.
#[derive(Default)]
pub struct Report {
    news: Mutex<News>,
    finished: Notify,
}

#[derive(Clone, Default)]
struct News {
    progress: Option<PassProgress>,
    last_pass: Option<Pass>,
    /// Whether the cluster id is suspect, once a pass has judged that.
    verdict: Option<Condition>,
}

impl Report {
    pub fn progress(&self, progress: PassProgress) {
        self.news.lock().progress = Some(progress);
    }

    pub fn suspect(&self, suspicion: Option<Suspicion>) {
        let kind = FullSync::CLUSTER_ID_SUSPECT;
        self.news.lock().verdict = Some(match suspicion {
            Some(why) => {
                warn!(%why, "the cluster id is suspect, so no orphan is removed unasked");
                Condition::new(kind, true, why.reason(), why.to_string())
            }
            None => Condition::new(kind, false, "NoSigns", ""),
        });
    }

    pub fn finish(&self, pass: Pass) {
        let mut news = self.news.lock();
        (news.progress, news.last_pass) = (None, Some(pass));
        self.finished.notify_one();
    }
}

impl Site {
    pub async fn publish_status(&self) {
        let name = object_name(&self.host);
        loop {
            let published = publish(&self.job, &name, |stored| self.status(stored)).await;
            tokio::select! {
                () = pause_after(published) => {}
                () = self.report.finished.notified() => {}
            }
        }
    }

    /// What this process has not learned yet stays as the last one left it.
    fn status(&self, stored: &FullSyncStatus) -> FullSyncStatus {
        let vcenters = &self.job.context.vcenters;
        let Ok(vcenter) = vcenters.get(&self.host) else {
            return stored.clone();
        };
        let (health, news) = (vcenter.client.health(), self.report.news.lock().clone());
        let last_pass = news.last_pass.or_else(|| stored.last_pass.clone());
        let verdict = conditions::find(&stored.conditions, FullSync::CLUSTER_ID_SUSPECT);
        let conditions = [
            Some(configured(vcenters.problem())),
            connected(&health),
            last_pass.as_ref().map(synced),
            news.verdict.or_else(|| verdict.cloned()),
        ];
        FullSyncStatus {
            vcenter: vcenter.host,
            version: health
                .about
                .map_or_else(|| stored.version.clone(), |about| about.version),
            cluster_id: vcenter.cluster.id,
            progress: news.progress,
            last_pass,
            conditions: conditions.into_iter().flatten().collect(),
        }
    }
}

/// Deletes the objects of vCenters that are no longer configured. While none is, it keeps one that
/// says why, since there is nowhere else for `doctor` to look.
pub async fn keep_strays(job: &Job) {
    loop {
        pause_after(tidy(job).await).await;
    }
}

async fn tidy(job: &Job) -> Result<(), ObjectError> {
    let vcenters = &job.context.vcenters;
    let names = match vcenters.current() {
        Ok(all) => all
            .iter()
            .map(|vcenter| object_name(&vcenter.host))
            .collect(),
        Err(error) => {
            let status = FullSyncStatus {
                conditions: vec![configured(Some(error))],
                ..FullSyncStatus::default()
            };
            publish(job, FullSync::UNCONFIGURED, |_| status).await?;
            vec![FullSync::UNCONFIGURED.to_owned()]
        }
    };
    for object in job.full_syncs.cache.all() {
        if !names.contains(&object.metadata.name) {
            job.full_syncs.live.delete(&object.metadata).await?;
        }
    }
    Ok(())
}

async fn publish(
    job: &Job,
    name: &str,
    status: impl FnOnce(&FullSyncStatus) -> FullSyncStatus,
) -> Result<(), ObjectError> {
    let objects = &job.full_syncs;
    let object = if let Some(cached) = objects.cache.get(&Key::cluster(name)) {
        cached
    } else {
        let object = json!({"metadata": {"name": name}, "spec": {}});
        objects.live.create("", object).await?.into()
    };
    let mut status = status(&object.status);
    let stored = &object.status.conditions;
    status.conditions = conditions::stamp(status.conditions, stored, Timestamp::now());
    if status != object.status {
        objects
            .live
            .replace_status(&object.metadata, &status)
            .await?;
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
    match problem {
        Some(error) => {
            let reason = match error {
                ConfigError::ClusterIdChanged { .. } => FullSync::CLUSTER_ID_CHANGED,
                _ => "Invalid",
            };
            Condition::new(FullSync::CONFIGURED, false, reason, error.to_string())
        }
        None => Condition::new(FullSync::CONFIGURED, true, "Valid", ""),
    }
}

fn connected(health: &Health) -> Option<Condition> {
    let Some(error) = health.problem() else {
        let message = format!("logged in as {}", health.about.as_ref()?.user);
        return Some(Condition::new(
            FullSync::CONNECTED,
            true,
            "Connected",
            message,
        ));
    };
    let reason = match error {
        Error::NotSent(NotSent::LoginRefused { .. }) => "LoginRefused",
        Error::NotSent(NotSent::Untrusted { .. }) => "Untrusted",
        _ => "Unreachable",
    };
    Some(Condition::new(
        FullSync::CONNECTED,
        false,
        reason,
        error.summary(),
    ))
}

fn synced(pass: &Pass) -> Condition {
    let not = |reason, message: String| Condition::new(FullSync::SYNCED, false, reason, message);
    let changes = pass.registered + pass.updated + pass.unregistered;
    if let Some(error) = &pass.error {
        not("PassFailed", error.clone())
    } else if let Some(first) = pass.failures.first() {
        let (failed, volume, cause) = (pass.failed, &first.volume, &first.message);
        not(
            "VolumesFailed",
            format!("{failed} failed, such as {volume}: {cause}"),
        )
    } else if pass.dry_run && changes > 0 {
        not(
            "Drifted",
            format!("{changes} would change in enforce mode; see status.lastPass.changes"),
        )
    } else {
        Condition::new(FullSync::SYNCED, true, "Synced", "")
    }
}
