//! A pass that must update every volume, against the time that those calls alone would take.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep, timeout};
use volwarden_sandbox::{Error, PATIENCE, Result, Sandbox, Usage, fixtures::Manifest};

use super::{
    Effort, Figures, cluster,
    figures::number,
    population::{Population, seconds},
    syncer,
};

const REQUEST: Duration = Duration::from_millis(20);
const TASK: Duration = Duration::from_millis(200);

pub async fn measure(sandbox: &Sandbox, effort: Effort) -> Result<Figures> {
    let concurrency = cluster::concurrency(sandbox, "sync").await?;
    let mut population = Population::create(sandbox).await?;
    population.grow_to(effort.size_or(1000) + 1).await?;
    population.first_pass().await?;
    sandbox.vcenter().delay(REQUEST, TASK).await?;
    let figures = effort
        .median(async || run(sandbox, &population, concurrency).await)
        .await?;
    let syncer = syncer::repairing_pass(&population).await?;
    Ok(figures
        .beside("syncer_", syncer)
        .at_most("time_vs_ideal", 1.1)
        .at_most("requests_per_update", 2.5))
}

async fn run(sandbox: &Sandbox, population: &Population, concurrency: f64) -> Result<Figures> {
    let (vcenter, reconciler) = (sandbox.vcenter(), sandbox.reconciler());
    // The real volume stays out of it: the last run's relabelling may still be at work on that one.
    let size = population.size() - 1;
    for member in 1..=size {
        population.drift(member).await?;
    }
    let (started, before) = (vcenter.counts().await?, Usage::of(&reconciler).await?);
    let pass = population.pass(size).await?;
    let (ended, after) = (vcenter.counts().await?, Usage::of(&reconciler).await?);
    for member in 1..=size {
        population.ensure_current(member).await?;
    }

    let label_change = relabel(population, "silver").await?;
    relabel(population, "gold").await?;

    let ideal = number(size) * (REQUEST + TASK).as_secs_f64() / concurrency;
    Ok(Figures::default()
        .with("volumes", number(size))
        .with("concurrency", concurrency)
        .with("seconds", seconds(&pass))
        .with("ideal_seconds", ideal)
        .with("time_vs_ideal", seconds(&pass) / ideal)
        .with(
            "requests_per_update",
            number(ended.total - started.total) / number(size),
        )
        .with("cpu_seconds", after.cpu_seconds - before.cpu_seconds)
        .with("peak_rss_mib", after.peak_rss_mib)
        .with("label_change_ms", label_change.as_secs_f64() * 1000.0))
}

/// The time from changing the real claim's label until CNS shows it.
async fn relabel(population: &Population, tier: &str) -> Result<Duration> {
    let (ns, member) = (population.namespace(), population.member(0));
    let wanted = population.entities(&member)[1].clone().label("tier", tier);
    let started = Instant::now();
    ns.patch(
        "PersistentVolumeClaim",
        &member.claim,
        &json!({}).label("tier", tier),
    )
    .await?;
    // `eventually` pauses too long between its checks to time anything.
    let arrival = async {
        while !ns
            .sandbox()
            .vcenter()
            .volume(&member.volume_id)
            .await?
            .entities
            .contains(&wanted)
        {
            sleep(Duration::from_millis(5)).await;
        }
        Ok(started.elapsed())
    };
    let arrived = timeout(PATIENCE, arrival).await;
    arrived.map_err(|_| Error::failed("a changed label never reached CNS"))?
}
