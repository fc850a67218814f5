//! Many detached volumes moved at once, against whole waves of one request and one task.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tokio::time::{Instant, timeout};
use volwarden_sandbox::{
    Error, Namespace, Result, Sandbox, Usage, ensure, ensure_eq, fixtures, vcenter::Volume,
};
use volwarden_shared::api::{MoveReason, VolumeMove};

use super::{Effort, Figures, cluster, figures::number, population::PATIENCE};

const REQUEST: Duration = Duration::from_millis(20);
const TASK: Duration = Duration::from_secs(5);
const RELOCATE: &str = "CnsRelocateVolume";
const AT_ONCE: usize = 8;

pub async fn measure(sandbox: &Sandbox, effort: Effort) -> Result<Figures> {
    let concurrency = cluster::concurrency(sandbox, "moves").await?;
    let ns = sandbox.namespace("bench").await?;
    let volumes = (0..effort.size_or(100)).map(|number| provision(&ns, number));
    let volumes: Vec<_> = stream::iter(volumes).buffered(16).try_collect().await?;
    sandbox.vcenter().delay(REQUEST, TASK).await?;
    let mut runs = 0;
    let figures = effort.median(async || {
        runs += 1;
        let target = ["datastore1", "datastore2"][runs % 2];
        run(&ns, &volumes, target, concurrency).await
    });
    let figures = figures.await?;
    sandbox
        .vcenter()
        .delay(Duration::ZERO, Duration::ZERO)
        .await?;
    Ok(figures.at_most("time_vs_ideal", 1.1))
}

/// The volume is named after its PV, and its disk holds that name as its token.
async fn provision(ns: &Namespace, number: usize) -> Result<Volume> {
    let (claim, vcenter) = (format!("data-{number}"), ns.sandbox().vcenter());
    ns.create(&fixtures::claim(ns.name(), &claim)).await?;
    let volume = vcenter.volume(&ns.volume_id(&claim).await?).await?;
    vcenter.write_token(&volume.id, &volume.name).await?;
    Ok(volume)
}

async fn run(ns: &Namespace, volumes: &[Volume], target: &str, limit: f64) -> Result<Figures> {
    let (vcenter, reconciler) = (ns.sandbox().vcenter(), ns.sandbox().reconciler());
    let (started, before) = (vcenter.counts().await?, Usage::of(&reconciler).await?);
    let earlier = vcenter.moves().await?;
    let took = timeout(PATIENCE, move_all(ns, volumes, target)).await;
    let took = took.map_err(|_| Error::failed("the moves never all ended"))??;
    let (ended, after) = (vcenter.counts().await?, Usage::of(&reconciler).await?);

    let (size, moves) = (number(volumes.len()), vcenter.moves().await?);
    let most_at_once = number(moves.most_at_once + moves.most_queued);
    ensure!(
        most_at_once <= limit,
        "vCenter had {most_at_once} moves at once"
    );
    ensure_eq!(
        ended.of(RELOCATE) - started.of(RELOCATE),
        volumes.len() as u64
    );
    for old in volumes {
        let (new, disk) = (vcenter.volume(&old.id).await?, vcenter.disk(&old.id).await?);
        ensure_eq!(moves.times_moved(&old.id), earlier.times_moved(&old.id) + 1);
        ensure_eq!(
            (&*new.datastore, &new.id, &new.storage_policy_id),
            (target, &old.id, &old.storage_policy_id)
        );
        ensure_eq!((&disk.token, disk.keep_after_delete_vm), (&old.name, true));
        ns.delete("VolumeMove", &old.name).await?;
    }
    for old in volumes {
        ns.gone("VolumeMove", &old.name).await?;
    }

    let ideal = (size / limit).ceil() * (REQUEST + TASK).as_secs_f64();
    Ok(Figures::default()
        .with("volumes", size)
        .with("concurrency", limit)
        .with("most_at_once", most_at_once)
        .with("seconds", took.as_secs_f64())
        .with("ideal_seconds", ideal)
        .with("time_vs_ideal", took.as_secs_f64() / ideal)
        .with(
            "requests_per_move",
            number(ended.total - started.total) / size,
        )
        .with("cpu_seconds", after.cpu_seconds - before.cpu_seconds)
        .with("peak_rss_mib", after.peak_rss_mib))
}

/// The time from the request that creates the first move until a watch shows the last one's success.
async fn move_all(ns: &Namespace, volumes: &[Volume], target: &str) -> Result<Duration> {
    let mut objects = cluster::changes::<VolumeMove>(&ns.sandbox().in_namespace("")).await;
    let started = Instant::now();
    let timing = async {
        let mut moved = HashSet::new();
        while moved.len() < volumes.len()
            && let Some(object) = objects.try_next().await?
        {
            if object.has_ended() {
                let (name, status) = (object.metadata.name, object.status);
                let is_moved = status.reason == Some(MoveReason::Moved);
                ensure!(is_moved, "{name} ended with {}", json!(status));
                moved.insert(name);
            }
        }
        Ok(started.elapsed())
    };
    let manifest = |it: &Volume| Ok(fixtures::volume_move(&it.name, &it.name, target));
    let creating = stream::iter(volumes.iter().map(manifest).collect::<Vec<_>>())
        .try_for_each_concurrent(AT_ONCE, |it| async move { ns.create(&it).await.map(drop) });
    tokio::try_join!(timing, creating).map(|(took, ())| took)
}
