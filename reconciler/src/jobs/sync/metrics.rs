//! Sync's metrics. Their labels are bounded: five hosts, and a few fixed words.

use std::{fmt, sync::Arc, sync::atomic::AtomicU64};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use volwarden_shared::api::{OrphanState, OrphanVolume, Pass, SyncAction};
use volwarden_shared::{Cache, monitoring::Metrics};

use crate::gauges::{Scrape, at_each_scrape};

type Labels<const N: usize> = [(&'static str, String); N];
type ByVcenter<G = Gauge> = Family<Labels<1>, G>;

pub struct SyncMetrics {
    passes: Family<Labels<2>, Counter>,
    changes: Family<Labels<2>, Counter>,
    last_success: ByVcenter,
    duration: ByVcenter<Gauge<f64, AtomicU64>>,
    volumes: ByVcenter,
    pub failing: ByVcenter,
    pub suspect: ByVcenter,
}

impl SyncMetrics {
    pub fn register(metrics: &Metrics, orphans: Cache<OrphanVolume>) -> Self {
        at_each_scrape(metrics, move |scrape| count(&orphans.all(), scrape));
        let gauge = |name, help| metrics.register(name, help, Family::default());
        let passes = "Full passes, by whether they could read CNS";
        let changes = "Volumes changed in CNS, by events or passes";
        let ended = "When the last pass that could read CNS ended";
        let took = "How long the last pass that could read CNS took";
        let suspect = "Whether another cluster may have this one's id";
        Self {
            passes: metrics.register("sync_passes", passes, Family::default()),
            changes: metrics.register("sync_changes", changes, Family::default()),
            last_success: gauge("sync_last_success_timestamp_seconds", ended),
            duration: metrics.register("sync_pass_duration_seconds", took, Family::default()),
            volumes: gauge("sync_volumes", "The volumes that CNS listed in that pass"),
            failing: gauge("sync_failing_volumes", "Volumes that cannot be put right"),
            suspect: gauge("sync_cluster_id_suspect", suspect),
        }
    }

    pub fn passed(&self, host: &str, pass: &Pass) {
        let result = pass.error.as_ref().map_or("success", |_| "failure");
        let labels = [vcenter(host), ("result", result.to_owned())];
        self.passes.get_or_create(&labels).inc();
        if pass.error.is_none() {
            let took = pass.finished_at.duration_since(pass.started_at);
            let duration = self.duration.get_or_create(&[vcenter(host)]).clone();
            duration.set(took.as_secs_f64());
            set(&self.last_success, host, pass.finished_at.as_second());
            set(&self.volumes, host, pass.volumes);
        }
    }

    pub fn changed(&self, host: &str, action: SyncAction) {
        let labels = [vcenter(host), ("action", action.to_string().to_lowercase())];
        self.changes.get_or_create(&labels).inc();
    }

    /// A vCenter that is no longer configured must not keep an alert firing.
    pub fn forget(&self, host: &str) {
        let labels = [vcenter(host)];
        self.duration.remove(&labels);
        self.last_success.remove(&labels);
        self.volumes.remove(&labels);
        self.failing.remove(&labels);
        self.suspect.remove(&labels);
    }
}

fn vcenter(host: &str) -> (&'static str, String) {
    ("vcenter", host.to_owned())
}

pub fn set(gauge: &ByVcenter, host: &str, value: impl TryInto<i64>) {
    let value = value.try_into().unwrap_or(i64::MAX);
    gauge.get_or_create(&[vcenter(host)]).set(value);
}

fn count(orphans: &[Arc<OrphanVolume>], scrape: &mut Scrape<'_>) -> fmt::Result {
    let states = [OrphanState::Registered, OrphanState::Unregistered];
    let sizes = |state| {
        let statuses = orphans.iter().map(|orphan| &orphan.status);
        let known = statuses.filter(move |it| it.state == state && !it.vcenter.is_empty());
        known.map(|it| it.size_bytes)
    };
    let counts = states.map(|state| (state, sizes(state).count()));
    let help = "Volumes that no PersistentVolume names";
    scrape.family("orphans", help, "state", counts)?;
    let bytes = states.map(|state| (state, sizes(state).fold(0, u64::saturating_add)));
    let help = "The capacity of those volumes";
    scrape.family("orphan_bytes", help, "state", bytes)
}
