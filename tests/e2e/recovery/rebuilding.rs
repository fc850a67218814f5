//! A cluster is lost, and a new one with another id follows the guide, on the same vCenter.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, driver_config, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{CLUSTER_ID, NewVm, Placement, VCenter},
};
use volwarden_shared::{
    api::{FullSync, OrphanVolume},
    conditions,
};

use super::{Bound, cluster, labelled_claim, results, text};
use crate::operations::manual::REBUILDING;

const NAMESPACES: [&str; 3] = ["shop", "ledger", "archive"];
const NEW_ID: &str = "rebuilt";

pub async fn one_command_brings_back_a_lost_clusters_volumes(lost: Sandbox) -> Result {
    let starting = Box::pin(lost.start_another(cluster().without_chart()));
    let (volumes, new) = tokio::join!(Box::pin(fill(&lost)), starting);
    let new = new?;
    let story = async {
        let volumes = volumes?;
        lost.reconciler().stop().await?;
        rebuild(&lost, &new, &volumes).await
    };
    let outcome = Box::pin(story).await.map_err(|error| new.explain(error));
    new.stop().await;
    outcome
}

/// Ten volumes in each namespace: a raw device whose PV has more labels than CNS takes, a file share, and disks
/// with file systems.
async fn fill(sandbox: &Sandbox) -> Result<Vec<Bound>> {
    for name in NAMESPACES {
        (sandbox
            .in_namespace(name)
            .create(&fixtures::namespace(name)))
        .await?;
    }
    let provision = |n: usize| async move {
        let ns = sandbox.in_namespace(NAMESPACES[n / 10]);
        let mut labels = json!({"a-tier": format!("tier-{n}")});
        let spec = match n % 10 {
            0 => {
                (0..40).for_each(|extra| labels[format!("extra-{extra}")] = json!("x"));
                json!({"volumeMode": "Block"})
            }
            1 => json!({"accessModes": ["ReadWriteMany"]}),
            size => json!({"resources": {"requests": {"storage": format!("{size}Gi")}}}),
        };
        let claim = labelled_claim(&ns, &format!("data-{}", n % 10));
        Bound::provision(&ns, &claim.with(json!({"spec": spec})), labels).await
    };
    (stream::iter(0..30)
        .map(provision)
        .buffered(10)
        .try_collect())
    .await
}

async fn rebuild(lost: &Sandbox, new: &Sandbox, volumes: &[Bound]) -> Result {
    let [name_the_old_id, look, recover] = REBUILDING.steps();
    let vcenter = lost.vcenter();
    let old_node = vcenter.create_vm(NewVm::named("old-node")).await?;
    let held = &volumes[2].id;
    (vcenter.attach(&old_node.moref, held, Placement::default())).await?;
    let mark = vcenter.mark().await?;

    let (old_id, new_id) = (format!("{CLUSTER_ID:?}"), format!("{NEW_ID:?}"));
    let file = driver_config(lost.endpoints()).replacen(&old_id, &new_id, 1);
    let secret = json!({"stringData": {"csi-vsphere.conf": file}});
    let driver = new.in_namespace("vmware-system-csi");
    (driver.patch("Secret", "vsphere-config-secret", &secret)).await?;
    (new.install(&["sync.orphans=unregister", "sync.orphanGrace=0s"])).await?;
    ensure_eq!(passes(new, 1).await?, 0);

    name_the_old_id.follow(new).await?;
    new.rolled_out().await?;
    look.follow(new).await?;
    ensure_eq!(passes(new, 2).await?, 30);
    ensure_eq!(vcenter.writes(mark).await?, []);

    recover.follow(new).await?;
    for old in volumes {
        is_back(new, vcenter, old).await?;
    }
    ensure_eq!(passes(new, 1).await?, 0);

    let (before, mark) = (objects(new).await?, vcenter.mark().await?);
    ensure_eq!(
        results(new.plugin("orphans recover -A"), 0).await?,
        json!({})
    );
    passes(new, 1).await?;
    ensure_eq!(objects(new).await?, before);
    ensure_eq!(vcenter.writes(mark).await?, []);

    the_audit_takes_the_volume_for_ours(new, held).await?;
    an_orphan_of_our_own(new, &volumes[3]).await
}

/// Runs passes, none of which may suspect the cluster id, and gives the number of orphans.
async fn passes(sandbox: &Sandbox, count: usize) -> Result<usize> {
    let mut orphans = 0;
    for _ in 0..count {
        let mut printed = sandbox.plugin("sync -o json").json().await?;
        let FullSync { status, .. } = serde_json::from_value(printed["items"][0].take())?;
        let is_suspect = conditions::holds(&status.conditions, FullSync::CLUSTER_ID_SUSPECT);
        ensure!(!is_suspect && status.cluster_id == NEW_ID, "{status:?}");
        orphans = status.last_pass.unwrap_or_default().orphans;
    }
    Ok(orphans)
}

async fn is_back(sandbox: &Sandbox, vcenter: &VCenter, old: &Bound) -> Result {
    let ns = sandbox.in_namespace(old.namespace());
    let new = Bound::read(&ns, old.name()).await?;
    ensure_eq!(new.identity(), old.identity());
    let spec = &new.pv["spec"];
    ensure_eq!(spec["persistentVolumeReclaimPolicy"], "Retain");
    ensure_eq!(spec["storageClassName"], "vsphere");
    ensure!(
        spec["csi"]["fsType"].is_null(),
        "a type was guessed: {spec}"
    );
    if !new.id.starts_with("file:") {
        ensure_eq!(vcenter.read_token(&new.id).await?.token, old.contents());
    }
    ns.gone("OrphanVolume", &new.id.replace(':', "-")).await?;
    eventually("the new cluster has adopted the volume", || async {
        let entities = vcenter.volume(&new.id).await?.entities;
        let ours = entities.iter().filter(|it| it.cluster_id == NEW_ID);
        ensure_eq!(ours.count(), 2);
        Ok(())
    })
    .await
}

/// The inventory may still be adding its annotations, so those are left out.
async fn objects(sandbox: &Sandbox) -> Result<Vec<Value>> {
    let all = sandbox
        .kubectl("get namespace,pv,pvc -A -o json")
        .json()
        .await?;
    let essence = |it: &Value| json!([it["metadata"]["uid"], it["metadata"]["labels"], it["spec"]]);
    Ok((all["items"].as_array().into_iter().flatten().map(essence)).collect())
}

/// It says nothing of a disk on a VM while another cluster uses the volume.
async fn the_audit_takes_the_volume_for_ours(sandbox: &Sandbox, id: &str) -> Result {
    eventually("the audit finds the disk on the old node", || async {
        sandbox.plugin("sync").run().await?;
        let findings = sandbox.in_namespace("default").list("Finding").await?;
        let is_it = |it: &Value| {
            it["spec"]["check"] == "stray-attachment" && it["spec"].to_string().contains(id)
        };
        ensure!(findings.iter().any(is_it), "it found {findings:?}");
        Ok(())
    })
    .await
}

/// A recovered volume that loses its PV again is this cluster's, though CNS still lists the former one.
async fn an_orphan_of_our_own(sandbox: &Sandbox, volume: &Bound) -> Result {
    let ns = sandbox.in_namespace(volume.namespace());
    ns.delete("PersistentVolumeClaim", volume.name()).await?;
    ns.delete("PersistentVolume", volume.pv_name()).await?;
    eventually("it is reported", || async {
        let object = ns.get("OrphanVolume", &volume.id).await?;
        ensure_eq!(text(&object["status"]["state"]), "Registered");
        let OrphanVolume { status, .. } = serde_json::from_value(object)?;
        ensure_eq!([status.former_cluster, status.other_cluster], ["", ""]);
        ensure_eq!(status.blocked_by, None);
        Ok(())
    })
    .await
}
