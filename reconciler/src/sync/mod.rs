//! FullSync: makes CNS match the cluster's PVs, claims and pods, and shows what is left over.
//!
//! ```text
//! events (triggers) ──┐                          ┌─ wanted ───▶ plan, diff ──▶ repair
//!                     ├─▶ one queue per vCenter ─┤
//! full passes (pass) ─┘        (site)            └─ unclaimed ─▶ orphan ─────▶ orphan::apply
//! ```
//!
//! A key in the queue says only which volume to look at. What to do comes from the state at that
//! moment, so an event and a pass cannot race. Only the witness of deleted PVs runs on standbys too.

pub mod wanted;

mod cluster;
mod diff;
mod in_tree;
mod live;
mod metrics;
mod orphan;
mod outcome;
mod pass;
mod plan;
mod problem;
mod repair;
#[cfg(test)]
mod samples;
mod site;
mod status;
mod sweep;
mod triggers;
mod views;
mod witness;

use std::{
    collections::BTreeMap, num::NonZeroUsize, panic::resume_unwind, sync::Arc, time::Duration,
};

use parking_lot::RwLock;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use volwarden_shared::{
    Cache, Objects, Scope,
    api::{FullSync, OrphanVolume},
};

pub use self::witness::witness;
use self::{cluster::Cluster, metrics::SyncMetrics, site::Site, views::Migration};
use crate::context::{Context, Watched};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "sync-job")]
pub struct Settings {
    /// Make CNS match the cluster's PVs, claims and pods.
    #[arg(id = "sync", long, default_value_t = true, action = clap::ArgAction::Set)]
    enabled: bool,
    /// The time between full passes.
    #[arg(id = "sync-interval", long, value_name = "DURATION", default_value = "30m", value_parser = interval)]
    interval: Duration,
    /// How many volumes are repaired at once on each vCenter.
    #[arg(id = "sync-concurrency", long, value_name = "N", default_value = "8")]
    concurrency: NonZeroUsize,
    /// What to do with a CNS volume that no PV names.
    #[arg(
        id = "sync-orphans",
        long,
        value_name = "POLICY",
        value_enum,
        default_value_t
    )]
    orphans: OrphanPolicy,
    /// How long an orphan must have been unchanged before it is removed unasked.
    #[arg(id = "sync-orphan-grace", long, value_name = "DURATION", default_value = "1h", value_parser = humantime::parse_duration)]
    orphan_grace: Duration,
    /// The most orphans that one pass removes unasked.
    #[arg(id = "sync-orphan-limit", long, value_name = "N", default_value = "10")]
    orphan_limit: NonZeroUsize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum OrphanPolicy {
    /// Give it an OrphanVolume, and remove it from CNS only on request.
    #[default]
    Report,
    /// Also remove it from CNS unasked, keeping its disk.
    Unregister,
}

fn interval(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(interval) if interval >= Duration::from_secs(1) => Ok(interval),
        Ok(_) => Err("give at least 1s; to stop syncing, turn it off instead".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}

/// What the work on all vCenters shares.
struct Job {
    context: Context,
    settings: Settings,
    cluster: Cluster,
    migrations: Objects<Migration>,
    orphans: Watched<OrphanVolume>,
    full_syncs: Watched<FullSync>,
    metrics: SyncMetrics,
    /// One for each configured vCenter.
    sites: RwLock<Vec<Arc<Site>>>,
}

/// Runs until dropped.
pub async fn run(context: Context, settings: Settings) {
    if !settings.enabled {
        return std::future::pending().await;
    }
    let job = Arc::new(Job::start(context, settings).await);
    triggers::listen(&job);
    tokio::join!(job.follow_vcenters(), status::keep_strays(&job));
}

impl Job {
    async fn start(context: Context, settings: Settings) -> Self {
        let client = &context.client;
        let pods = Cache::watch(&Objects::new(client.clone()), Scope::default());
        let migrations = Watched::start(client);
        let (orphans, full_syncs) = (Watched::start(client), Watched::start(client));
        tokio::join!(
            pods.filled(),
            migrations.cache.filled(),
            orphans.cache.filled(),
            full_syncs.cache.filled(),
        );
        Self {
            cluster: Cluster {
                volumes: context.volumes.cache.clone(),
                claims: context.claims.cache.clone(),
                volume_infos: context.volume_infos.cache.clone(),
                migrations: migrations.cache,
                pods,
            },
            migrations: migrations.live,
            metrics: SyncMetrics::register(&context.metrics, orphans.cache.clone()),
            sites: RwLock::default(),
            orphans,
            full_syncs,
            context,
            settings,
        }
    }

    /// Gives each vCenter a task and a queue of its own, so that one being down holds up no other.
    async fn follow_vcenters(self: &Arc<Self>) {
        let mut changes = self.context.vcenters.subscribe();
        let mut running = JoinSet::new();
        let mut tasks: BTreeMap<String, AbortHandle> = BTreeMap::new();
        loop {
            let vcenters = changes.borrow_and_update().clone().unwrap_or_default();
            let is_configured = |host: &str| vcenters.iter().any(|vcenter| vcenter.host == host);
            self.sites.write().retain(|site| is_configured(&site.host));
            for (host, task) in tasks.extract_if(.., |host, _| !is_configured(host)) {
                task.abort();
                self.metrics.forget(&host);
            }
            for vcenter in vcenters.iter() {
                tasks.entry(vcenter.host.clone()).or_insert_with(|| {
                    let (site, workers) = Site::new(self.clone(), vcenter.host.clone());
                    // Before its first pass, so that no change falls between the two.
                    self.sites.write().push(site.clone());
                    running.spawn(site.run(workers))
                });
            }
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Some(ended) = running.join_next() => {
                    // A process that has silently stopped syncing is worse than one that restarts.
                    if let Err(Ok(panic)) = ended.map_err(JoinError::try_into_panic) {
                        resume_unwind(panic);
                    }
                }
                else => return,
            }
        }
    }

    fn has_several_vcenters(&self) -> bool {
        let vcenters = self.context.vcenters.current();
        vcenters.is_ok_and(|all| all.len() > 1)
    }
}

/// A name that the API server accepts, for an object that stands for a volume id or a host.
fn object_name(text: &str) -> String {
    const LONGEST: usize = 253;
    let label = |label: &str| {
        let words = label.split(|c: char| !c.is_ascii_alphanumeric());
        words
            .filter(|word| !word.is_empty())
            .collect::<Vec<_>>()
            .join("-")
    };
    let labels = text.split('.').map(label).filter(|label| !label.is_empty());
    let mut name = labels.collect::<Vec<_>>().join(".").to_ascii_lowercase();
    name.truncate(LONGEST);
    name.trim_end_matches(['.', '-']).to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_hosts_become_legal_names() {
        assert_eq!(
            [
                "53bf6fb7-fe9f",
                "file:53BF",
                "VC.example.com.",
                "[fd00::1]",
                "../a b"
            ]
            .map(object_name),
            [
                "53bf6fb7-fe9f",
                "file-53bf",
                "vc.example.com",
                "fd00-1",
                "a-b"
            ]
        );
    }
}
