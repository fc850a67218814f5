//! Who can have a volume frozen, and who can say that it was (S7, S9).

use serde_json::json;
use volwarden_sandbox::{
    Invocation, RELEASE_NAMESPACE, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
};

use crate::freezing::scene::{Format::Ext4, NODE_1, NODE_2, Workload};
use crate::groups::scene::{CONTENT, CREATE, GROUP, Scene, text};

const NOT_OWN: &str = "not in the group's namespace";

pub async fn no_namespace_can_freeze_anothers_volume(sandbox: Sandbox) -> Result {
    let owner = Workload::new(&sandbox, &[(NODE_1, Ext4)]).await?;
    let (volume, other) = (&owner.volumes[0], Scene::new(&sandbox, 1).await?);
    let namespace = other.ns.name();

    // Through a second PV for the same disk.
    let csi = json!({"volumeHandle": volume});
    other.add_static("borrowed", csi).await?;
    let group = other.snapshot(json!({"consistency": "frozen"})).await?;
    other.failed(&group, &[NOT_OWN]).await?;
    other.delete_leaving_nothing(&group).await?;

    // Through a content that names the volume.
    let direct = fixtures::preprovisioned_group(namespace, "direct", namespace);
    let direct = other.ns.create(&direct).await?;
    let content = fixtures::preprovisioned_content(namespace, namespace, "direct", &[]);
    let content = content.with(json!({"spec": {
        "volumeGroupSnapshotClassName": namespace,
        "volumeGroupSnapshotRef": {"uid": direct["metadata"]["uid"]},
        "source": {"groupSnapshotHandles": null, "volumeHandles": [volume]},
    }}));
    other.ns.create(&content).await?;
    eventually("the content is refused", || async {
        let status = other.read(CONTENT, namespace).await?["status"].take();
        ensure!(
            text(&status["error"]["message"]).contains(NOT_OWN),
            "{status}"
        );
        Ok(())
    })
    .await?;
    other.delete(GROUP, "direct").await?;
    other.delete(CONTENT, namespace).await?;

    let mut asked = sandbox.proxy().writes();
    asked.retain(|it| it.resource == "volumefreezes" && it.body.to_string().contains(volume));
    ensure!(asked.is_empty(), "a freeze was asked for: {asked:?}");
    ensure_eq!(owner.calls(CREATE).await?, [0]);
    Ok(())
}

/// With the tokens that the API server issues, in the middle of a freeze.
pub async fn only_a_nodes_own_agent_reports_on_its_freeze(sandbox: Sandbox) -> Result {
    let workload = Workload::new(&sandbox, &[(NODE_1, Ext4)]).await?;
    let ns = &workload.ns;
    let gate = workload.hold_cut(0).await?;
    let parameters = json!({"consistency": "frozen", "freezeTimeout": "5m"});
    let group = workload.snapshot(parameters).await?;
    gate.fired().await?;
    let freeze = workload.freezes().await?.remove(0);

    // Given a name, kubectl would first read the status, which no agent may.
    let patch = |options: &str, body: &str| {
        let command = sandbox.kubectl(&format!("patch -f - --type merge {options} -p"));
        command.arg(body).stdin(freeze.to_string())
    };
    let report = patch("--subresource status", r#"{"status":{"phase":"Released"}}"#);
    let release = patch("", r#"{"spec":{"step":"Release"}}"#);
    let copy = json!({"apiVersion": freeze["apiVersion"], "kind": "VolumeFreeze", "metadata": {"name": "copy"}, "spec": freeze["spec"]});
    let create = sandbox.kubectl("create -f -").manifests(&[copy]);

    ns.kubectl("create serviceaccount admin").run().await?;
    let binding = "create rolebinding admin --clusterrole=admin";
    let account = format!("--serviceaccount={}:admin", ns.name());
    ns.kubectl(binding).arg(account).run().await?;
    let tenant = ns.kubectl("create token admin").run().await?;
    let own = agent_token(&sandbox, Some(NODE_1)).await?;
    let other = agent_token(&sandbox, Some(NODE_2)).await?;
    let unbound = agent_token(&sandbox, None).await?;
    let with = |command: &Invocation, token: &str| command.clone().arg("--token").arg(token.trim());

    for (command, refusal) in [
        (with(&report, &other), "freeze-status-writer: "),
        (with(&report, &unbound), "freeze-status-writer: "),
        (report.clone(), "freeze-status-writer: "),
        (release.clone(), "freeze-spec-writer: "),
        (create.clone(), "freeze-spec-writer: "),
        (with(&report, &tenant), "cannot patch"),
        (with(&create, &tenant), "cannot create"),
        (with(&release, &own), "cannot patch"),
        (with(&create, &own), "cannot create"),
    ] {
        let said = command.refused().await?;
        ensure!(said.contains(refusal), "{refusal:?} is not in: {said}");
    }
    with(&report, &own).arg("--dry-run=server").run().await?;

    // With the webhook down, the refusals stand and the thaw does not wait.
    sandbox.webhook().kill().await?;
    let said = with(&report, &other).refused().await?;
    ensure!(said.contains("failed calling webhook"), "{said}");
    let disk = ns.disk("data-0").await?;
    ensure!(disk.is_frozen().await?, "a refused write thawed the disk");
    gate.release().await?;
    disk.thawed().await?;
    workload.published_as(&group, "frozen").await?;
    sandbox.webhook().start().await?;
    workload.delete_leaking_nothing(&group).await
}

/// A token of the agents' account, bound to the agent's Pod on this node.
async fn agent_token(sandbox: &Sandbox, node: Option<&str>) -> Result<String> {
    let mut line = "create token volwarden-agent".to_owned();
    if let Some(node) = node {
        let pod = sandbox.node(node).agent().await?;
        line = format!(
            "{line} --bound-object-kind Pod --bound-object-name {}",
            pod.name
        );
    }
    let release = sandbox.in_namespace(RELEASE_NAMESPACE);
    release.kubectl(&line).run().await
}
