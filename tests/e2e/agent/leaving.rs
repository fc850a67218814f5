//! When a node's agent is away: what `doctor` says, and what an uninstall does.

use serde_json::{Value, json};
use volwarden_sandbox::{RELEASE_NAMESPACE, Result, Sandbox, ensure, ensure_eq, eventually};

use crate::freezing::scene::{Format::Ext4, NODE_1, Workload};
use crate::groups::scene::text;
use crate::operations::{is_refused_saying, uninstall};

pub async fn doctor_names_a_node_that_lacks_its_agent(sandbox: Sandbox) -> Result {
    Workload::new(&sandbox, &[(NODE_1, Ext4)]).await?;
    // The test's Pod has the least rights that the check needs.
    let test = sandbox.helm("test volwarden --namespace volwarden-system --logs");
    let report = test.run().await?;
    ensure!(report.contains("ready on 2 node(s)"), "{report}");

    let agent = sandbox.node(NODE_1).agent().await?;
    agent.stop().await?;
    eventually("doctor names the node", || async {
        let doctor = sandbox.plugin("doctor --timeout 1ms -o json");
        let report: Value = serde_json::from_str(&doctor.output().await?.stdout)?;
        let mut findings = report["findings"].as_array().into_iter().flatten();
        ensure!(
            findings.any(|it| it["check"] == "agent"
                && it["verdict"] == "failed"
                && text(&it["message"]).ends_with(NODE_1)),
            "{report}"
        );
        Ok(())
    })
    .await?;
    agent.start().await
}

pub async fn an_uninstall_waits_for_the_thaw(sandbox: Sandbox) -> Result {
    let workload = Workload::new(&sandbox, &[(NODE_1, Ext4)]).await?;
    let (ns, node) = (&workload.ns, sandbox.node(NODE_1));
    let gate = workload.hold_cut(0).await?;
    let parameters = json!({"consistency": "frozen", "freezeTimeout": "5m"});
    workload.snapshot(parameters).await?;
    gate.fired().await?;
    let disk = ns.disk("data-0").await?;
    let (agent, watchdog) = (node.agent().await?, node.watchdog().await?);
    // So that only the hook can ask for the thaw, and nobody can carry it out.
    sandbox.reconciler().kill().await?;
    node.kill_agent_and_watchdog().await?;

    let words = ["may still be frozen", NODE_1, "delete volumefreeze"];
    let asks = async {
        eventually("the hook asks for the thaw", || async {
            let freezes = workload.freezes().await?;
            ensure!(
                freezes.iter().any(|it| it["spec"]["step"] == "Release"),
                "{freezes:?}"
            );
            Ok(())
        })
        .await?;
        ensure_eq!(reconcilers(&sandbox).await?, 0);
        Ok(())
    };
    tokio::try_join!(is_refused_saying(uninstall(&sandbox), &words), asks)?;
    ensure!(disk.is_frozen().await?, "it was not frozen after all");
    ensure_eq!(reconcilers(&sandbox).await?, 1);

    // The held cut keeps the attempt open, so its VolumeFreeze is left for the hook to remove.
    tokio::try_join!(watchdog.start(), agent.start())?;
    uninstall(&sandbox).run().await?;
    ensure!(!disk.is_frozen().await?, "it is still frozen");
    ensure_eq!(ns.list("VolumeFreeze").await?.len(), 0);
    ns.get("CustomResourceDefinition", "volumefreezes.volwarden.io")
        .await?;
    Ok(gate.release().await?)
}

async fn reconcilers(sandbox: &Sandbox) -> Result<Value> {
    let release = sandbox.in_namespace(RELEASE_NAMESPACE);
    let mut deployment = release.get("Deployment", "volwarden-reconciler").await?;
    Ok(deployment["spec"]["replicas"].take())
}
