//! A full pass over volumes that need no repair, against the pages that it takes to read them once.

use volwarden_sandbox::{ONE_TICK, Result, Sandbox, Usage};

use super::{
    Effort, Figures,
    figures::number,
    population::{Population, seconds},
    syncer,
};

/// The most that CNS returns at once.
const PAGE: usize = 1000;

pub async fn measure(sandbox: &Sandbox, effort: Effort) -> Result<Figures> {
    let size = effort.size_or(10_000);
    let mut population = Population::create(sandbox).await?;
    population.grow_to(size).await?;
    let small = effort
        .median(async || run(sandbox, &population).await)
        .await?;
    let syncer = syncer::steady_pass(&population).await?;
    population.grow_to(size * 10).await?;
    let large = effort
        .median(async || run(sandbox, &population).await)
        .await?;

    let growth = |name| large.get(name) / small.get(name).max(ONE_TICK);
    let at_10x = ["vcenter_requests", "seconds", "cpu_seconds", "peak_rss_mib"].into_iter();
    Ok(at_10x
        .fold(small.clone(), |all, name| {
            all.with(format!("{name}_at_10x"), large.get(name))
        })
        .with("cpu_growth_at_10x", growth("cpu_seconds"))
        .with("memory_growth_at_10x", growth("peak_rss_mib"))
        .beside("syncer_", syncer)
        .at_most("vcenter_requests", 15.0)
        .at_most("vcenter_writes", 0.0)
        .at_most("peak_rss_mib", 64.0)
        .at_most("cpu_growth_at_10x", 12.0)
        .at_most("memory_growth_at_10x", 10.0))
}

/// A fresh process each time, so that the peak includes filling the caches.
async fn run(sandbox: &Sandbox, population: &Population) -> Result<Figures> {
    let (vcenter, reconciler) = (sandbox.vcenter(), sandbox.reconciler());
    let stopped = vcenter.counts().await?;
    population.first_pass().await?;
    let (started, before) = (vcenter.counts().await?, Usage::of(&reconciler).await?);
    let pass = population.pass(0).await?;
    let (ended, after) = (vcenter.counts().await?, Usage::of(&reconciler).await?);

    // A pass that compared nothing would look just as good.
    let last = population.size() - 1;
    population.drift(last).await?;
    population.pass(1).await?;
    population.ensure_current(last).await?;
    reconciler.stop().await?;

    Ok(Figures::default()
        .with("volumes", number(population.size()))
        .with("pages", number(population.size().div_ceil(PAGE)))
        .with("vcenter_requests", number(ended.total - started.total))
        .with("vcenter_writes", number(ended.writes - stopped.writes))
        .with("seconds", seconds(&pass))
        .with("cpu_seconds", after.cpu_seconds - before.cpu_seconds)
        .with("peak_rss_mib", after.peak_rss_mib)
        .with(
            "startup_vcenter_requests",
            number(started.total - stopped.total),
        )
        .with("startup_cpu_seconds", before.cpu_seconds))
}
