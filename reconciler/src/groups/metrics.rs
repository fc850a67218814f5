//! The job's metrics.

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{
        MetricType,
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
};
use volwarden_shared::{Cache, monitoring::Metrics, views::group::GroupContent};

use super::problem::Problem;

pub struct GroupMetrics {
    published: Counter,
    problems: Family<[(&'static str, &'static str); 1], Counter>,
    skew: Histogram,
    unbound: Arc<AtomicUsize>,
}

impl GroupMetrics {
    pub fn register(metrics: &Metrics, contents: Cache<GroupContent>) -> Self {
        let unbound = Arc::<AtomicUsize>::default();
        metrics.collect(States {
            contents,
            unbound: unbound.clone(),
        });
        Self {
            unbound,
            published: metrics.register(
                "group_snapshots_published",
                "Group snapshots that became ready",
                Counter::default(),
            ),
            problems: metrics.register(
                "group_snapshot_errors",
                "Errors written on group snapshots, by cause",
                Family::default(),
            ),
            skew: metrics.register(
                "group_snapshot_skew_seconds",
                "The time from the first to the last snapshot of a group of several volumes",
                Histogram::new(exponential_buckets(0.01, 4.0, 8)),
            ),
        }
    }

    pub fn published(&self, skew: Option<Duration>) {
        self.published.inc();
        if let Some(skew) = skew {
            self.skew.observe(skew.as_secs_f64());
        }
    }

    /// Sets how many groups have failed with no content.
    pub fn unbound(&self, groups: usize) {
        self.unbound.store(groups, Ordering::Relaxed);
    }

    pub fn reported(&self, problem: &Problem) {
        self.problems
            .get_or_create(&[("cause", problem.cause())])
            .inc();
    }
}

/// Counted at each scrape.
struct States {
    contents: Cache<GroupContent>,
    unbound: Arc<AtomicUsize>,
}

impl fmt::Debug for States {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("States").finish_non_exhaustive()
    }
}

impl Collector for States {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Group snapshots of the vSphere driver, by state";
        let mut gauge =
            encoder.encode_descriptor("group_snapshots", help, None, MetricType::Gauge)?;
        let contents = self.contents.all();
        for state in ["pending", "failing", "ready", "deleting"] {
            let mut count = contents
                .iter()
                .filter(|content| content.is_ours() && state_of(content) == state)
                .count();
            if state == "failing" {
                count += self.unbound.load(Ordering::Relaxed);
            }
            gauge
                .encode_family(&[("state", state)])?
                .encode_gauge(&i64::try_from(count).unwrap_or(i64::MAX))?;
        }
        Ok(())
    }
}

fn state_of(content: &GroupContent) -> &'static str {
    match &content.status {
        _ if content.metadata.is_terminating() => "deleting",
        status if status.error.is_some() => "failing",
        status if status.ready_to_use => "ready",
        _ => "pending",
    }
}
