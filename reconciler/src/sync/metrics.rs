//! Sync's metrics. Their labels are bounded: five hosts, and a few fixed words.

use std::{collections::BTreeMap, fmt, sync::atomic::AtomicU64};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, gauge::Gauge},
};
use volwarden_shared::{
    Cache,
    api::{OrphanState, OrphanVolume, Pass, SyncAction},
    monitoring::Metrics,
};

type Labels<const N: usize> = [(&'static str, String); N];
type ByVcenter<G = Gauge> = Family<Labels<1>, G>;

pub struct SyncMetrics {
    passes: Family<Labels<2>, Counter>,
    changes: Family<Labels<2>, Counter>,
    last_success: ByVcenter,
    duration: ByVcenter<Gauge<f64, AtomicU64>>,
    volumes: ByVcenter,
    failing: ByVcenter,
    suspect: ByVcenter,
}

impl SyncMetrics {
    pub fn register(metrics: &Metrics, orphans: Cache<OrphanVolume>) -> Self {
        metrics.collect(Orphans(orphans));
        let counter = |name, help| metrics.register(name, help, Family::default());
        let gauge = |name, help| metrics.register(name, help, Family::default());
        Self {
            passes: counter("sync_passes", "Full passes, by whether they could read CNS"),
            changes: counter(
                "sync_changes",
                "Volumes changed in CNS, by events or passes",
            ),
            last_success: gauge(
                "sync_last_success_timestamp_seconds",
                "When the last pass that could read CNS ended",
            ),
            duration: metrics.register(
                "sync_pass_duration_seconds",
                "How long the last pass that could read CNS took",
                Family::default(),
            ),
            volumes: gauge("sync_volumes", "The volumes that CNS listed in that pass"),
            failing: gauge("sync_failing_volumes", "Volumes that cannot be put right"),
            suspect: gauge(
                "sync_cluster_id_suspect",
                "Whether another cluster may have this one's id",
            ),
        }
    }

    pub fn passed(&self, host: &str, pass: &Pass) {
        let result = if pass.error.is_some() {
            "failure"
        } else {
            "success"
        };
        let labels = [vcenter(host), ("result", result.to_owned())];
        self.passes.get_or_create(&labels).inc();
        if pass.error.is_none() {
            let took = pass.finished_at.duration_since(pass.started_at);
            self.duration
                .get_or_create(&[vcenter(host)])
                .set(took.as_secs_f64());
            set(&self.last_success, host, pass.finished_at.as_second());
            set(&self.volumes, host, pass.volumes);
        }
    }

    pub fn changed(&self, host: &str, action: SyncAction) {
        let labels = [vcenter(host), ("action", action.to_string().to_lowercase())];
        self.changes.get_or_create(&labels).inc();
    }

    pub fn failing(&self, host: &str, volumes: usize) {
        set(&self.failing, host, volumes);
    }

    pub fn suspect(&self, host: &str, suspect: bool) {
        set(&self.suspect, host, suspect);
    }

    /// A vCenter that is no longer configured must not keep an alert firing.
    pub fn forget(&self, host: &str) {
        let labels = [vcenter(host)];
        self.duration.remove(&labels);
        for gauge in [
            &self.last_success,
            &self.volumes,
            &self.failing,
            &self.suspect,
        ] {
            gauge.remove(&labels);
        }
    }
}

fn vcenter(host: &str) -> (&'static str, String) {
    ("vcenter", host.to_owned())
}

fn set(gauge: &ByVcenter, host: &str, value: impl TryInto<i64>) {
    let value = value.try_into().unwrap_or(i64::MAX);
    gauge.get_or_create(&[vcenter(host)]).set(value);
}

/// Counted from the objects at each scrape.
struct Orphans(Cache<OrphanVolume>);

impl fmt::Debug for Orphans {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Orphans")
    }
}

impl Collector for Orphans {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let orphans = self.0.all();
        let (mut counts, mut bytes) = (BTreeMap::new(), BTreeMap::new());
        for state in [OrphanState::Registered, OrphanState::Unregistered] {
            let statuses = orphans.iter().map(|orphan| &orphan.status);
            let sizes = statuses
                .filter(|status| status.state == state && !status.vcenter.is_empty())
                .map(|it| it.size_bytes);
            counts.insert(state.to_string(), sizes.clone().map(|_| 1).sum());
            bytes.insert(state.to_string(), sizes.fold(0, u64::saturating_add));
        }
        for (name, help, by_state) in [
            ("orphans", "Volumes that no PersistentVolume names", counts),
            ("orphan_bytes", "The capacity of those volumes", bytes),
        ] {
            let mut gauge = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (state, value) in by_state {
                let value = i64::try_from(value).unwrap_or(i64::MAX);
                gauge
                    .encode_family(&[("state", state)])?
                    .encode_gauge(&value)?;
            }
        }
        Ok(())
    }
}
