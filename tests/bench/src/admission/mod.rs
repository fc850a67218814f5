//! Reviews over TLS, against a handler that only reads them.

mod reviews;
mod rig;

use std::path::Path;
use std::time::{Duration, Instant};

use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use serde_json::json;
use volwarden_sandbox::{Namespace, Replica, Result, Sandbox, ensure_eq, eventually, fixtures};

use self::{
    reviews::Review,
    rig::{Report, Rig, Server},
};
use super::{Effort, Figures, figures::number};

/// Each server is loaded this long for each cached volume, so that a small size is also a short run.
const TIME_PER_VOLUME: Duration = Duration::from_millis(3);
const APPLIES: usize = 100;

pub async fn measure(sandbox: &Sandbox, effort: Effort, other: Option<&Path>) -> Result<Figures> {
    let volumes = effort.size_or(1000);
    let rig = Rig::new(sandbox).await?;
    // The records have no disks behind them, which the reconciler would set about mending.
    sandbox.reconciler().stop().await?;
    let ns = sandbox.namespace("bench").await?;
    stream::iter(0..volumes)
        .map(Ok)
        .try_for_each_concurrent(16, |number| reviews::hold_volume(&ns, number))
        .await?;
    let added = added_to_apply(&ns, volumes.min(APPLIES)).await?;

    let mix = || reviews::mix(ns.name(), volumes).into_iter();
    let time = TIME_PER_VOLUME.mul_f64(number(volumes));
    let small = Workload::new(mix(), time);
    let large = Workload::new(mix().map(Review::with_managed_fields), time);
    let replica = &sandbox.webhook().pods().await?[0];
    let empty = rig.empty_handler(replica.ip).await?;
    let figures = effort
        .median(async || run(&rig, replica, &empty, other, [&small, &large]).await)
        .await?;
    Ok(figures
        .with("added_to_apply_ms", added)
        .with("volumes", number(volumes))
        .at_least("throughput_vs_empty_handler", 0.75)
        .at_most("peak_rss_mib", 24.0))
}

/// A fresh process each time, so that the peak includes filling the caches.
async fn run(
    rig: &Rig<'_>,
    replica: &Replica,
    empty: &Server,
    other: Option<&Path>,
    [small, large]: [&Workload; 2],
) -> Result<Figures> {
    replica.kill().await?;
    replica.start().await?;
    let webhook = rig.webhook(replica).await?;
    let other = match other {
        Some(program) => Some(rig.other_webhook(program, replica.ip).await?),
        None => None,
    };
    if let Some(other) = &other {
        eventually("the other webhook has filled its caches", || async {
            small.ensure_answered(&rig.load(other, &small.requests, Duration::ZERO).await?)
        })
        .await?;
    }
    let mut figures = Figures::default();
    for (prefix, workload) in [("", small), ("large_", large)] {
        let baseline = rig.load(empty, &workload.requests, workload.time).await?;
        let ours = workload.measure(rig, &webhook, &baseline).await?;
        let rate = |figures: &Figures| figures.get("reviews_per_cpu_second");
        let mut all = (ours.clone())
            .with("review_bytes", workload.mean_bytes())
            .with("empty_per_cpu_second", baseline.per_cpu_second().round())
            .with("empty_per_second", baseline.per_second().round());
        if let Some(other) = &other {
            let theirs = workload.measure(rig, other, &baseline).await?;
            all = all
                .with("throughput_vs_other_webhook", rate(&ours) / rate(&theirs))
                .beside("other_", theirs);
        }
        figures = figures.beside(prefix, all);
    }
    Ok(figures)
}

struct Workload {
    reviews: Vec<Review>,
    /// As the load generator reads them.
    requests: String,
    time: Duration,
}

impl Workload {
    fn new(reviews: impl Iterator<Item = Review>, time: Duration) -> Self {
        let reviews: Vec<_> = reviews.collect();
        let line = |review: &Review| format!("{} {}\n", review.path(), review.body());
        Self {
            requests: reviews.iter().map(line).collect(),
            reviews,
            time,
        }
    }

    async fn measure(&self, rig: &Rig<'_>, webhook: &Server, baseline: &Report) -> Result<Figures> {
        let report = rig.load(webhook, &self.requests, self.time).await?;
        self.ensure_answered(&report)?;
        let ratio = report.per_cpu_second() / baseline.per_cpu_second();
        Ok(Figures::default()
            .with("throughput_vs_empty_handler", ratio)
            .with("reviews_per_cpu_second", report.per_cpu_second().round())
            .with("reviews_per_second", report.per_second().round())
            .with("p50_ms", report.p50_ms)
            .with("p99_ms", report.p99_ms)
            .with("peak_rss_mib", report.peak_rss_mib))
    }

    fn mean_bytes(&self) -> f64 {
        number(self.requests.len() / self.reviews.len())
    }

    fn ensure_answered(&self, report: &Report) -> Result {
        ensure_eq!(report.answers.len(), self.reviews.len());
        let mut pairs = self.reviews.iter().zip(&report.answers);
        pairs.try_for_each(|(review, answer)| review.ensure_answered_by(answer))
    }
}

/// The median of how many milliseconds longer a new VM takes here than in kube-system, which the hooks leave out.
async fn added_to_apply(ns: &Namespace, pairs: usize) -> Result<f64> {
    let mut differences = Vec::new();
    for _ in 0..pairs {
        let (with, is_opted_in) = apply(ns.sandbox(), ns.name()).await?;
        ensure_eq!(is_opted_in, true);
        let (without, is_opted_in) = apply(ns.sandbox(), "kube-system").await?;
        ensure_eq!(is_opted_in, false);
        differences.push(with - without);
    }
    differences.sort_by(f64::total_cmp);
    Ok(differences[pairs / 2])
}

/// Sends the request of `kubectl apply --server-side --dry-run=server`: starting kubectl, or writing to etcd,
/// varies by more than the webhook costs. Gives the milliseconds, and whether the webhook was called.
async fn apply(sandbox: &Sandbox, namespace: &str) -> Result<(f64, bool)> {
    let kind = GroupVersionKind::gvk("vmoperator.vmware.com", "v1alpha6", "VirtualMachine");
    let resource = ApiResource::from_gvk(&kind);
    let api = Api::<DynamicObject>::namespaced_with(sandbox.client(), namespace, &resource);
    let vm = Patch::Apply(fixtures::vm(namespace, "db-0", &["data-0"]));
    let params = PatchParams::apply("kubectl").dry_run();
    let sent = Instant::now();
    let applied = api.patch("db-0", &params, &vm).await?;
    let milliseconds = sent.elapsed().as_secs_f64() * 1000.0;
    Ok((milliseconds, reviews::owns(&json!(applied))))
}
