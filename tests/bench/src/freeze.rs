//! A frozen group under a running writer: what Volwarden adds to the stall that the cuts make unavoidable.

use std::{collections::BTreeMap, ffi::OsString, fs, time::Duration, time::SystemTime};

use serde_json::json;
use tokio::time::sleep;
use volwarden_sandbox::{
    Error, Namespace, Result, Sandbox, Usage, Writer, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
};
use volwarden_shared::markers::group::CONSISTENCY;

use super::{Effort, Figures, figures::number};

const NODES: [&str; 2] = ["node-1", "node-2"];
const REQUEST: Duration = Duration::from_millis(20);
const TASK: Duration = Duration::from_secs(1);
/// For each volume, so that a small trial is short. The whole is longer than the period of any probe.
const IDLE: Duration = Duration::from_secs(2);
const GROUP: &str = "VolumeGroupSnapshot";

pub async fn measure(sandbox: &Sandbox, effort: Effort) -> Result<Figures> {
    let ns = sandbox.namespace("bench").await?;
    let claims = mounted_claims(&ns, effort.size_or(8)).await?;
    let class = json!({"parameters": {"consistency": "frozen"}});
    ns.create(&fixtures::group_class(ns.name()).with(class))
        .await?;

    let writer = Writer::start(&ns, &claims).await?;
    sandbox.vcenter().delay(REQUEST, TASK).await?;
    let figures = effort
        .median(async || run(&ns, &writer, claims.len()).await)
        .await?;
    (sandbox.vcenter().delay(Duration::ZERO, Duration::ZERO)).await?;
    writer.stop().await?;

    let [agent, watchdog] = peak_rss_mib(sandbox).await?;
    let idle = IDLE.mul_f64(number(claims.len()));
    Ok(figures
        .with("agent_rss_mib", agent)
        .with("watchdog_rss_mib", watchdog)
        .with("idle_seconds", idle.as_secs_f64())
        .with("idle_writes", number(idle_writes(&ns, idle).await?))
        .at_most("stall_over_slowest_cut_ms", 500.0)
        .at_most("agent_rss_mib", 16.0)
        .at_most("idle_writes", 0.0))
}

/// Deals them out to one Pod on each node.
async fn mounted_claims(ns: &Namespace, count: usize) -> Result<Vec<String>> {
    let claims: Vec<_> = (0..count).map(|index| format!("data-{index}")).collect();
    for claim in &claims {
        ns.create(&fixtures::claim(ns.name(), claim).label("app", "db"))
            .await?;
    }
    for (index, node) in NODES.into_iter().enumerate() {
        let own = claims.iter().skip(index).step_by(NODES.len());
        let own: Vec<_> = own.map(String::as_str).collect();
        let pod = fixtures::pod(ns.name(), node, &own).with(json!({"spec": {"nodeName": node}}));
        ns.create(&pod).await?;
    }
    for claim in &claims {
        ns.disk(claim).await?;
    }
    Ok(claims)
}

/// Takes one group, and deletes it, since a volume has room for only three.
async fn run(ns: &Namespace, writer: &Writer, volumes: usize) -> Result<Figures> {
    let vcenter = ns.sandbox().vcenter();
    let (mark, round) = (vcenter.mark().await?, writer.progress()?);
    ns.create(&fixtures::group(ns.name(), "nightly", ns.name(), "db"))
        .await?;
    let group = eventually("the group is ready", || async {
        let group = ns.get(GROUP, "nightly").await?;
        ensure!(group["status"]["readyToUse"] == true, "{}", group["status"]);
        Ok(group)
    })
    .await?;
    ensure_eq!(group["metadata"]["annotations"][CONSISTENCY], "frozen");
    writer.advances().await?;
    let stall = writer.longest_stall_since(round)?.as_secs_f64() * 1000.0;

    let mut cuts = vcenter.writes(mark).await?;
    cuts.retain(|call| call.method == "CnsCreateSnapshots");
    // More would mean that an attempt failed.
    ensure_eq!(cuts.len(), volumes);
    let slowest = number(cuts.iter().map(|cut| cut.task_ms).max().unwrap_or_default());
    ensure!(
        slowest > 0.0 && stall >= slowest,
        "the writer stood for {stall} ms, and so not for all of a cut of {slowest} ms"
    );

    ns.delete(GROUP, "nightly").await?;
    ns.gone(GROUP, "nightly").await?;
    Ok(Figures::default()
        .with("volumes", number(volumes))
        .with("nodes", number(NODES.len()))
        .with("stall_ms", stall)
        .with("slowest_cut_ms", slowest)
        .with("stall_over_slowest_cut_ms", stall - slowest))
}

/// The highest peak of any agent, and of any watchdog. Their sum would count the program's own pages twice.
async fn peak_rss_mib(sandbox: &Sandbox) -> Result<[f64; 2]> {
    let mut peaks = [0.0_f64; 2];
    for node in NODES.map(|name| sandbox.node(name)) {
        let containers = [node.agent().await?, node.watchdog().await?];
        for (container, peak) in containers.iter().zip(&mut peaks) {
            let stopped = || Error::Failed(format!("{} is not running", container.name));
            let usage = Usage::of_process(container.process_id().ok_or_else(stopped)?)?;
            *peak = peak.max(usage.peak_rss_mib);
        }
    }
    Ok(peaks)
}

/// Writes to the API server, lines logged, and files on the nodes that came, went or changed.
async fn idle_writes(ns: &Namespace, period: Duration) -> Result<usize> {
    let sandbox = ns.sandbox();
    eventually("no VolumeFreeze is left", || async {
        ensure_eq!(ns.list("VolumeFreeze").await?.len(), 0);
        Ok(())
    })
    .await?;
    let written = async || -> Result<usize> {
        let lines = sandbox.agents().logs().await?.lines().count();
        Ok(sandbox.agent_proxy().writes().len() + lines)
    };
    let (count, before) = (written().await?, host_files(sandbox)?);
    sleep(period).await;
    let after = host_files(sandbox)?;
    let files = before
        .keys()
        .chain(after.keys().filter(|file| !before.contains_key(*file)));
    let changed = files.filter(|file| before.get(*file) != after.get(*file));
    Ok(written().await? - count + changed.count())
}

/// When each state folder, and each file in it, was last changed.
fn host_files(sandbox: &Sandbox) -> Result<BTreeMap<OsString, SystemTime>> {
    let mut files = BTreeMap::new();
    for node in NODES {
        let folder = sandbox.reach(sandbox.node(node).host_path("/run/volwarden"));
        for entry in fs::read_dir(&folder)? {
            let entry = entry?;
            files.insert(entry.path().into(), entry.metadata()?.modified()?);
        }
        let changed = fs::metadata(&folder)?.modified()?;
        files.insert(folder.into(), changed);
    }
    Ok(files)
}
