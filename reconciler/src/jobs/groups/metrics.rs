//! The job's metrics.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use itertools::Itertools;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use tokio::sync::Notify;
use tokio::time::timeout;
use tracing::warn;
use volwarden_shared::api::VolumeFreeze;
use volwarden_shared::views::group::GroupContent;
use volwarden_shared::{Key, ObjectError, markers};

use super::freeze::Freeze;
use super::observe::Observer;
use super::problem::Problem;
use crate::gauges;

/// Classes are not watched.
const RECOUNT: Duration = Duration::from_mins(1);

pub struct GroupMetrics {
    published: Counter,
    problems: Family<[(&'static str, &'static str); 1], Counter>,
    skew: Histogram,
    frozen: Histogram,
}

impl GroupMetrics {
    pub fn new() -> Self {
        Self {
            published: Counter::default(),
            problems: Family::default(),
            skew: Histogram::new(exponential_buckets(0.01, 4.0, 8)),
            frozen: Histogram::new(exponential_buckets(0.125, 2.0, 12)),
        }
    }

    pub fn published(&self, skew: Option<Duration>) {
        self.published.inc();
        if let Some(skew) = skew {
            self.skew.observe(skew.as_secs_f64());
        }
    }

    pub fn thawed(&self, freezes: &[VolumeFreeze]) {
        for millis in freezes.iter().filter_map(|it| it.status.frozen_for_millis) {
            self.frozen
                .observe(Duration::from_millis(millis).as_secs_f64());
        }
    }

    pub fn reported(&self, problem: &Problem) {
        let labels = [("cause", problem.cause())];
        self.problems.get_or_create(&labels).inc();
    }

    /// Registers the metrics, and keeps up the one count that a scrape cannot make.
    pub async fn serve(&self, observer: &Observer) -> Infallible {
        let (metrics, unbound) = (&observer.context.metrics, Arc::new(AtomicUsize::new(0)));
        let (contents, counted) = (observer.contents.cache.clone(), unbound.clone());
        gauges::at_each_scrape(metrics, move |scrape| {
            let all = contents.all();
            let mut counts = all
                .iter()
                .filter(|it| it.is_ours())
                .counts_by(|it| state_of(it));
            *counts.entry("failing").or_default() += counted.load(Ordering::Relaxed);
            let series = ["pending", "failing", "ready", "deleting"]
                .map(|state| (state, counts.remove(state).unwrap_or(0)));
            let help = "Group snapshots of the vSphere driver, by state";
            scrape.family("group_snapshots", help, "state", series)
        });
        let help = "Group snapshots that became ready";
        metrics.register("group_snapshots_published", help, self.published.clone());
        let help = "Errors written on group snapshots, by cause";
        metrics.register("group_snapshot_errors", help, self.problems.clone());
        let help = "The time from the first to the last snapshot of a group of several volumes";
        metrics.register("group_snapshot_skew_seconds", help, self.skew.clone());
        let help = "How long a node's file systems were frozen for one attempt, published or not";
        metrics.register("group_snapshot_frozen_seconds", help, self.frozen.clone());
        let (freezes, context) = (observer.freezes.cache.clone(), observer.context.clone());
        gauges::at_each_scrape(metrics, move |scrape| {
            let overdue = freezes
                .all()
                .into_iter()
                .filter(|it| it.is_overdue(context.now()));
            let overdue = overdue.map(|it| Freeze::seen(Arc::unwrap_or_clone(it), &context.nodes));
            let help = "Freezes past their deadline whose agent has not reported the thaw";
            scrape.gauge(
                "freezes_overdue",
                help,
                overdue.filter(Freeze::awaits_thaw).count(),
            )
        });

        let changed = Arc::new(Notify::new());
        let (groups, contents) = (&observer.groups.cache, &observer.contents.cache);
        let (on_group, on_content) = (changed.clone(), changed.clone());
        groups.on_change(move |_, _| on_group.notify_one());
        contents.on_change(move |_, _| on_content.notify_one());
        contents.filled().await;
        loop {
            match count_unbound(observer).await {
                Ok(count) => unbound.store(count, Ordering::Relaxed),
                Err(error) => warn!(%error, "cannot count the groups that have no content"),
            }
            let _ = timeout(RECOUNT, changed.notified()).await;
        }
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

/// The groups that failed with no content, such as for a selector that matches nothing. The snapshot
/// controller has put the error on them. One whose class is missing may be meant for any driver, so it counts.
async fn count_unbound(observer: &Observer) -> Result<usize, ObjectError> {
    let (mut groups, contents) = (observer.groups.cache.all(), &observer.contents.cache);
    groups.retain(|it| it.error().is_some() && contents.find(&it.metadata.uid).is_empty());
    let mut count = 0;
    for (name, groups) in groups.iter().counts_by(|it| it.class_name()) {
        let class = observer.classes.get(&Key::cluster(name)).await?;
        if class.is_none_or(|class| class.driver == markers::DRIVER) {
            count += groups;
        }
    }
    Ok(count)
}
