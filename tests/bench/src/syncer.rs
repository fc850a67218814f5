//! The real syncer's passes over the same volumes, if one is on call. It runs once, with the reconciler stopped.

use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use volwarden_sandbox::{Called, Error, Neighbour, Result, Sandbox, eventually_within};

use super::{
    Figures,
    figures::number,
    population::{PATIENCE, Population},
};

/// Its second pass, which comes a minute after the first.
pub async fn steady_pass(population: &Population) -> Result<Figures> {
    let sandbox = population.namespace().sandbox();
    if !sandbox.has_on_call(Neighbour::Syncer) {
        return Ok(Figures::default());
    }
    // Only a syncer that sees the copies can repair this one.
    let last = population.size() - 1;
    population.drift(last).await?;
    let mut syncer = start(sandbox).await?;
    syncer.until(seconds_of_pass(sandbox, 0)).await?;
    population.ensure_current(last).await?;
    measure(sandbox, &mut syncer, 1).await
}

/// Its first pass, with every copy drifted.
pub async fn repairing_pass(population: &Population) -> Result<Figures> {
    let sandbox = population.namespace().sandbox();
    if !sandbox.has_on_call(Neighbour::Syncer) {
        return Ok(Figures::default());
    }
    sandbox.reconciler().stop().await?;
    for member in 1..population.size() {
        population.drift(member).await?;
    }
    let figures = measure(sandbox, &mut start(sandbox).await?, 0).await?;
    for member in 1..population.size() {
        population.ensure_current(member).await?;
    }
    Ok(figures)
}

async fn start(sandbox: &Sandbox) -> Result<Called> {
    eprintln!("Running the syncer");
    sandbox.call_neighbour(Neighbour::Syncer).await
}

/// From now until that pass has ended.
async fn measure(sandbox: &Sandbox, syncer: &mut Called, pass: usize) -> Result<Figures> {
    let (started, before) = (sandbox.vcenter().counts().await?, syncer.usage()?);
    let seconds = syncer.until(seconds_of_pass(sandbox, pass)).await?;
    let (ended, after) = (sandbox.vcenter().counts().await?, syncer.usage()?);
    Ok(Figures::default()
        .with("vcenter_requests", number(ended.total - started.total))
        .with("vcenter_writes", number(ended.writes - started.writes))
        .with("seconds", seconds)
        .with("cpu_seconds", after.cpu_seconds - before.cpu_seconds)
        .with("peak_rss_mib", after.peak_rss_mib))
}

/// Waits for a pass to end, and times it by the syncer's own log. The first is number 0.
async fn seconds_of_pass(sandbox: &Sandbox, pass: usize) -> Result<f64> {
    #[derive(Deserialize)]
    struct Line {
        time: Timestamp,
    }
    let host = &sandbox.endpoints()[0].host;
    eventually_within(PATIENCE, "the syncer's pass has ended", || async {
        let log = sandbox.log_of(Neighbour::Syncer)?;
        let time_of = |word| {
            let message = format!("\"FullSync for VC {host}: {word}\"");
            let line = log.lines().filter(|line| line.contains(&message)).nth(pass);
            let line = line.ok_or_else(|| Error::Failed(format!("it has not logged {message}")))?;
            Ok::<_, Error>(serde_json::from_str::<Line>(line)?.time)
        };
        Ok((time_of("end")?.duration_since(time_of("start")?)).as_secs_f64())
    })
    .await
}
