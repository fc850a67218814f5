//! A pass of the audit over a healthy cluster, and then over one whose fullest datastore has failed.

mod layout;

use serde_json::json;
use volwarden_sandbox::{
    Error, ONE_TICK, Result, Sandbox, Usage, ensure, ensure_eq, eventually_within,
};
use volwarden_shared::api::{Audit, AuditPass, Check};

use self::layout::{CROWDED, Layout};
use super::{Effort, Figures, figures::number, population::PATIENCE};

/// Which pass of a fresh process is measured.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Measured {
    /// The one after every disk has been read.
    Steady,
    /// It still reads new disks, which a steady pass does not. At ten times the size, that one is hundreds of passes away.
    Second,
}

pub async fn measure(sandbox: &Sandbox, effort: Effort) -> Result<Figures> {
    let size = effort.size_or(10_000);
    let mut layout = Layout::create(sandbox).await?;
    layout.grow_to(size).await?;
    let small = effort
        .median(async || run(sandbox, &layout, Measured::Steady).await)
        .await?;
    let findings = fail_a_datastore(sandbox).await?;
    layout.grow_to(size * 10).await?;
    let large = effort
        .median(async || run(sandbox, &layout, Measured::Second).await)
        .await?;

    let growth = large.get("cpu_seconds") / small.get("cpu_seconds").max(ONE_TICK);
    let at_10x = ["vcenter_requests", "seconds", "cpu_seconds", "peak_rss_mib"].into_iter();
    Ok(at_10x
        .fold(small, |all, name| {
            all.with(format!("{name}_at_10x"), large.get(name))
        })
        .with("cpu_growth_at_10x", growth)
        .with("volumes_on_failed_datastore", number(size.div_ceil(2)))
        .with("findings_of_failed_datastore", number(findings))
        .at_most("vcenter_requests", 150.0)
        .at_most("vcenter_writes", 0.0)
        .at_most("kubernetes_writes", 25.0)
        .at_most("peak_rss_mib", 80.0)
        .at_most("cpu_growth_at_10x", 12.0))
}

/// A fresh process each time, so that the peak includes filling the caches. It is left running.
async fn run(sandbox: &Sandbox, layout: &Layout, measured: Measured) -> Result<Figures> {
    let (vcenter, reconciler) = (sandbox.vcenter(), sandbox.reconciler());
    reconciler.stop().await?;
    let (stopped, old) = (vcenter.counts().await?, audit(sandbox).await?);
    let earlier_writes = sandbox.proxy().writes().len();
    layout.population.first_pass().await?;
    let mut last = pass_that(sandbox, |it| Some(it) != old.status.last_pass.as_ref()).await?;
    let mut passes = 1;
    while measured == Measured::Steady && last.unread_disks > 0 {
        let next = pass(sandbox).await?;
        ensure!(
            next.unread_disks < last.unread_disks,
            "a pass read no new disk: {next:?}"
        );
        (last, passes) = (next, passes + 1);
    }

    let writes_before = sandbox.proxy().writes().len();
    let (started, before) = (vcenter.counts().await?, Usage::of(&reconciler).await?);
    let pass = pass(sandbox).await?;
    let (ended, after) = (vcenter.counts().await?, Usage::of(&reconciler).await?);

    ensure_eq!(
        [pass.volumes, pass.nodes, pass.datastores],
        [
            layout.population.size(),
            layout.nodes(),
            layout.datastores()
        ]
    );
    ensure!(pass.unchecked.is_empty(), "it could not check: {pass:?}");
    let (findings, writes) = (sandbox.findings().await?, sandbox.proxy().writes());
    ensure!(findings.is_empty(), "false alarms: {findings:?}");
    let mut own_writes = writes.iter().skip(earlier_writes);
    let annotation = own_writes.find(|it| it.resource == "persistentvolumes");
    ensure!(annotation.is_none(), "a PV was stale: {annotation:?}");

    let seconds = pass.finished_at.duration_since(pass.started_at);
    Ok(Figures::default()
        .with("volumes", number(pass.volumes))
        .with("nodes", number(pass.nodes))
        .with("datastores", number(pass.datastores))
        .with("passes_to_read_every_disk", number(passes))
        .with("vcenter_requests", number(ended.total - started.total))
        .with("vcenter_writes", number(ended.writes - stopped.writes))
        .with("kubernetes_writes", number(writes.len() - writes_before))
        .with("seconds", seconds.as_secs_f64())
        .with("cpu_seconds", after.cpu_seconds - before.cpu_seconds)
        .with("peak_rss_mib", after.peak_rss_mib))
}

/// Counts the findings while it is down. It also shows that the passes do look.
async fn fail_a_datastore(sandbox: &Sandbox) -> Result<usize> {
    let vcenter = sandbox.vcenter();
    vcenter
        .lose_datastore(CROWDED, "PermanentDeviceLoss")
        .await?;
    pass(sandbox).await?;
    let found = sandbox.findings().await?;
    let told = found
        .iter()
        .map(|it| (it.spec.check, it.spec.subject.datastore.as_str()));
    ensure_eq!(
        told.collect::<Vec<_>>(),
        [(Check::DatastoreUnreachable, CROWDED)]
    );
    vcenter.regain_datastore(CROWDED).await?;
    pass(sandbox).await?;
    let left = sandbox.findings().await?;
    ensure!(left.is_empty(), "these outlived the fault: {left:?}");
    Ok(found.len())
}

/// Asks for a pass and waits for it.
async fn pass(sandbox: &Sandbox) -> Result<AuditPass> {
    let request = audit(sandbox).await?.spec.request + 1;
    let (ns, patch) = (
        sandbox.in_namespace("default"),
        json!({"spec": {"request": request}}),
    );
    ns.patch("Audit", Audit::NAME, &patch).await?;
    pass_that(sandbox, |pass| pass.request == request).await
}

async fn pass_that(sandbox: &Sandbox, is_it: impl Fn(&AuditPass) -> bool) -> Result<AuditPass> {
    eventually_within(PATIENCE, "the audit's pass has ended", || async {
        let pass = audit(sandbox).await?.status.last_pass.filter(&is_it);
        pass.ok_or_else(|| Error::failed("its status is an earlier pass's"))
    })
    .await
}

/// Empty until the first pass has ended.
async fn audit(sandbox: &Sandbox) -> Result<Audit> {
    let ns = sandbox.in_namespace("default");
    let object = ns.find("Audit", Audit::NAME).await?;
    Ok(serde_json::from_value(object.unwrap_or(json!({})))?)
}
