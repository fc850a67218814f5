//! What the plugin says of the audit's findings, and of what the audit could not see.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Invocation, Namespace, Options, Output, Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{CLUSTER_ID, NewVm, NewVolume, Placement},
};

use super::{commands::as_account, says};
use crate::{groups::scene::Scene, ownership::guest::text};

const CLAIM: &str = "PersistentVolumeClaim";
/// XML cannot carry ESC, so this has the one-byte CSI, a forged line and a right-to-left override.
const HOSTILE: &str = "x\u{9b}31m\nAll clear.\u{202e}";

/// Each test has the cluster to itself, since an audit covers all of it.
pub fn suite() -> Suite {
    let options = Options::default().nodes(2).audit();
    Suite::new("console_audit", options.set("audit.confirmAfter=1s"))
        .exclusive(the_exit_code_tells_a_lost_disk_from_a_blind_audit)
        .exclusive(a_datastore_that_is_down_shows_on_its_volumes)
        .exclusive(a_disk_on_a_dead_node_is_not_healthy)
        .exclusive(a_stray_disk_is_freed_only_from_a_node_that_does_not_use_it)
        .exclusive(a_group_that_has_lost_a_snapshot_is_not_restored)
}

async fn the_exit_code_tells_a_lost_disk_from_a_blind_audit(sandbox: Sandbox) -> Result {
    let (ns, id) = with_claim(&sandbox, "lost").await?;
    let (vcenter, audit) = (sandbox.vcenter(), sandbox.plugin("audit"));
    eventually("all is clear", || async {
        exits(&audit, 0, &["All clear."]).await?;
        exits(&ns.plugin("explain data"), 0, &["Next\n  Nothing."]).await
    })
    .await?;

    vcenter.outage(true).await?;
    let blind = async {
        let report = exits(&audit, 2, &["Could not check", "cannot read vCenter"]).await?;
        ensure!(!report.contains("All clear"), "{report}");
        explains(
            &ns,
            "data",
            &["the audit could not check", "cannot read vCenter"],
        )
        .await
    }
    .await;
    vcenter.outage(false).await?;
    blind?;

    vcenter.delete_disk(&id).await?;
    let name = confirmed(&sandbox, "missing-disk").await?;
    let claim = format!("claim {}/data", ns.name());
    exits(&audit, 1, &[&format!("[error] {name}: {claim}"), "Remedy:"]).await?;
    is_ill(&ns, "data", &name, "MissingDisk").await?;
    let repair = sandbox.plugin("repair --yes").arg(&name);
    exits(&repair, 2, &["has no repair", "restore the claim"]).await?;

    let grant = "create clusterrolebinding viewer --clusterrole view --user viewer";
    sandbox.kubectl(grant).run().await?;
    let viewer = as_account(&ns, "view", "viewer", "audit").await?;
    exits(&viewer, 1, &[&name, "you may not ask for a pass"]).await?;
    let tenant = as_account(&ns, "admin", "tenant", "explain data").await?;
    let story = exits(&tenant, 0, &["may not read Findings"]).await?;
    ensure!(!story.contains("Nothing."), "{story}");

    let dismiss = json!({"spec": {"dismissed": true}});
    ns.patch("Finding", &name, &dismiss).await?;
    exits(&audit, 0, &["[error, dismissed]"]).await?;
    discard(&ns).await
}

/// In a sandbox whose audit is off.
pub async fn an_audit_that_is_off_clears_nothing(sandbox: Sandbox) -> Result {
    let (ns, _) = with_claim(&sandbox, "unaudited").await?;
    exits(&sandbox.plugin("audit"), 2, &["audit.enabled=true"]).await?;
    exits(&ns.plugin("status"), 0, &["the audit is off"]).await?;
    explains(&ns, "data", &["the audit is off"]).await.map(drop)
}

async fn a_datastore_that_is_down_shows_on_its_volumes(sandbox: Sandbox) -> Result {
    let (ns, _) = with_claim(&sandbox, "datastore").await?;
    let vcenter = sandbox.vcenter();
    vcenter.create_datastore(HOSTILE, "VMFS").await?;
    let volume = NewVolume {
        datastore: Some(HOSTILE.to_owned()),
        ..NewVolume::named("far", CLUSTER_ID)
    };
    let id = vcenter.create_volume(volume).await?.id;
    let claim = fixtures::claim_of(ns.name(), "far", ns.name());
    ns.apply(&[fixtures::pv(ns.name(), &id), claim]).await?;
    ns.volume_id("far").await?;
    let wide = ns.plugin("status -o wide");
    let totals = ["Total: 2 volumes, 2Gi, 2 datastores, 0 snapshots."];
    eventually("both are placed", || exits(&wide, 0, &totals)).await?;
    let there = ns.plugin("status -o json").arg("--datastore").arg(HOSTILE);
    let there = there.json().await?["items"].take();
    ensure_eq!(
        (&there[0]["claim"], &there[1]),
        (&json!("far"), &Value::Null)
    );

    vcenter
        .lose_datastore(HOSTILE, "PermanentDeviceLoss")
        .await?;
    let told = async {
        let name = confirmed(&sandbox, "datastore-unreachable").await?;
        exits(&sandbox.plugin("audit"), 1, &["datastore x\\u009b31m"]).await?;
        is_ill(&ns, "far", &name, "DatastoreUnreachable").await?;
        let neighbour = ns.plugin("explain data").run().await?;
        ensure!(!neighbour.contains(&name), "{neighbour}");
        let words = ["datastore1", "Inaccessible", "datastore-unreachable"];
        exits(&sandbox.plugin("datastores"), 0, &words).await
    }
    .await;
    vcenter.regain_datastore(HOSTILE).await?;
    told?;
    discard(&ns).await
}

async fn a_disk_on_a_dead_node_is_not_healthy(sandbox: Sandbox) -> Result {
    let (ns, _) = with_claim(&sandbox, "dead-node").await?;
    create_pod(&ns, "node-1").await?;
    runs(&ns).await?;
    exits(&ns.plugin("explain data"), 0, &["the VM of node node-1"]).await?;
    let row = "data node/node-1 CSI_MANAGED InCns 1Gi datastore1 db node-1 0";
    let wide = ns.plugin("status -o wide").run().await?;
    says(
        &wide.split_whitespace().collect::<Vec<_>>().join(" "),
        &[row],
    )?;

    sandbox.vcenter().power("node-1", false).await?;
    let told = async {
        let name = confirmed(&sandbox, "node-vm-down").await?;
        is_ill(&ns, "data", &name, "NodeVmDown").await?;
        explains(
            &ns,
            "data",
            &["VM node-1, which is node node-1", "vm.power -on"],
        )
        .await
    }
    .await;
    sandbox.vcenter().power("node-1", true).await?;
    told?;
    discard(&ns).await
}

async fn a_stray_disk_is_freed_only_from_a_node_that_does_not_use_it(sandbox: Sandbox) -> Result {
    let (ns, id) = with_claim(&sandbox, "stuck").await?;
    let vcenter = sandbox.vcenter();
    let repair = |name: &str| sandbox.plugin("repair --yes").arg(name);
    let proxy = vcenter.create_vm(NewVm::named("proxy")).await?.moref;
    vcenter.rename_vm(&proxy, HOSTILE).await?;
    vcenter.attach(&proxy, &id, Placement::default()).await?;
    let outside = confirmed(&sandbox, "stray-attachment").await?;
    exits(&sandbox.plugin("audit"), 1, &["govc disk.detach"]).await?;
    explains(
        &ns,
        "data",
        &["VM x\\u009b31m\\u000aAll clear.\\u202e, which is not"],
    )
    .await?;
    let unasked = sandbox.plugin("repair").arg(&outside);
    exits(&unasked, 2, &["nothing was changed", "--yes"]).await?;
    exits(
        &repair(&outside),
        1,
        &["Refused: ", "not one of this cluster's nodes"],
    )
    .await?;
    ensure_eq!(vcenter.volume(&id).await?.attached_to, [proxy.as_str()]);

    vcenter.detach(&proxy, &id).await?;
    let node = vcenter.attach("node-1", &id, Placement::default()).await?;
    create_pod(&ns, "node-2").await?;
    let name = eventually("the finding is about the node", || async {
        let name = confirmed(&sandbox, "stray-attachment").await?;
        ensure!(name != outside, "it is still about the proxy");
        Ok(name)
    })
    .await?;
    is_ill(&ns, "data", &name, "StrayAttachment").await?;
    let command = format!("kubectl volwarden repair {name}");
    explains(&ns, "data", &["VM node-1, which is node node-1", &command]).await?;

    let in_use = |names: Value| json!({"status": {"volumesInUse": names}});
    let mounted = json!([format!("kubernetes.io/csi/{}^{id}", fixtures::DRIVER)]);
    ns.patch_status("Node", "node-1", &in_use(mounted)).await?;
    let refused = exits(&repair(&name), 1, &["Refused: the node still uses"]).await;
    ns.patch_status("Node", "node-1", &in_use(Value::Null))
        .await?;
    refused?;
    ensure_eq!(vcenter.volume(&id).await?.attached_to, [node.moref]);

    exits(&repair(&name), 0, &["Done: "]).await?;
    runs(&ns).await?;
    ns.gone("Finding", &name).await?;
    discard(&ns).await
}

async fn a_group_that_has_lost_a_snapshot_is_not_restored(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let (ns, id) = (&scene.ns, &scene.volumes[1]);
    scene.published(&scene.snapshot(json!({})).await?).await?;
    scene.members().await?;
    exits(&ns.plugin("groups"), 0, &["Ready"]).await?;
    let snapshot = &scene.vcenter().volume(id).await?.snapshots[0];
    scene
        .vcenter()
        .delete_volume_snapshot(id, &snapshot.id)
        .await?;

    let name = confirmed(&sandbox, "missing-snapshot").await?;
    is_ill(ns, "data-1", &name, "MissingSnapshot").await?;
    exits(&ns.plugin("groups -o json"), 0, &["Incomplete", &name]).await?;
    let restore = ns.plugin("restore nightly --suffix copy --yes");
    exits(&restore, 2, &["nothing was changed", &name]).await?;
    ensure_eq!(ns.list(CLAIM).await?.len(), 2);
    ns.delete("VolumeGroupSnapshot", "nightly").await?;
    ns.gone("VolumeGroupSnapshot", "nightly").await
}

/// Gives all that it printed, in which no name from vCenter may act on the terminal.
async fn exits(command: &Invocation, expected: i32, words: &[&str]) -> Result<String> {
    let Output {
        code,
        stdout,
        stderr,
    } = command.output().await?;
    let printed = stdout + &stderr;
    ensure!(
        code == expected,
        "`{command}` exited with {code}:\n{printed}"
    );
    says(&printed, words)?;
    let is_forged = printed.contains("31m\n") || printed.contains(['\u{9b}', '\u{202e}']);
    ensure!(!is_forged, "`{command}` printed {printed:?}");
    Ok(printed)
}

/// `explain` has these words, and does not say that there is nothing to do.
async fn explains(ns: &Namespace, claim: &str, words: &[&str]) -> Result<String> {
    let story = exits(&ns.plugin("explain").arg(claim), 0, words).await?;
    ensure!(!story.contains("Nothing."), "{story}");
    Ok(story)
}

/// `status`, `explain` and `doctor` all tell of the finding.
async fn is_ill(ns: &Namespace, claim: &str, finding: &str, reason: &str) -> Result {
    let evidence = text(&ns.get("Finding", finding).await?["status"]["evidence"]);
    exits(&ns.plugin("status"), 0, &[&evidence]).await?;
    explains(ns, claim, &[finding, reason]).await?;
    let doctor = ns.sandbox().plugin("doctor --timeout 1ms");
    exits(&doctor, 1, &[finding, "Not healthy"]).await.map(drop)
}

/// The name of a confirmed finding of this check.
async fn confirmed(sandbox: &Sandbox, check: &str) -> Result<String> {
    eventually(&format!("{check} is confirmed"), || async {
        let report = sandbox.plugin("audit -o json").output().await?.stdout;
        let report: Value = serde_json::from_str(&report)?;
        let mut findings = report["findings"].as_array().into_iter().flatten();
        let found = findings.find(|it| it["check"] == check && it["confirmed"] == true);
        ensure!(found.is_some(), "the audit says {report}");
        Ok(text(&found.unwrap_or(&Value::Null)["name"]))
    })
    .await
}

/// A namespace with the bound claim `data`, and its volume id.
async fn with_claim(sandbox: &Sandbox, hint: &str) -> Result<(Namespace, String)> {
    let ns = sandbox.namespace(hint).await?;
    ns.create(&fixtures::claim(ns.name(), "data")).await?;
    let id = ns.volume_id("data").await?;
    Ok((ns, id))
}

async fn create_pod(ns: &Namespace, node: &str) -> Result {
    let pod = fixtures::pod(ns.name(), "db", &["data"]).with(json!({"spec": {"nodeName": node}}));
    ns.create(&pod).await.map(drop)
}

async fn runs(ns: &Namespace) -> Result {
    eventually("the pod runs", || async {
        ensure_eq!(ns.get("Pod", "db").await?["status"]["phase"], "Running");
        Ok(())
    })
    .await
}

async fn remove_pod(ns: &Namespace) -> Result {
    ns.kubectl("delete pod db --ignore-not-found").run().await?;
    eventually("no node wants a volume", || async {
        ensure_eq!(ns.list("VolumeAttachment").await?.len(), 0);
        Ok(())
    })
    .await
}

/// Removes the PVs and keeps their disks, one of which the driver could not delete.
async fn discard(ns: &Namespace) -> Result {
    remove_pod(ns).await?;
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    for claim in ns.list(CLAIM).await? {
        let pv = text(&claim["spec"]["volumeName"]);
        ns.patch("PersistentVolume", &pv, &retain).await?;
        ns.delete(CLAIM, &text(&claim["metadata"]["name"])).await?;
        ns.delete("PersistentVolume", &pv).await?;
        ns.gone("PersistentVolume", &pv).await?;
    }
    Ok(())
}
