//! Volumes whose PVs Volwarden saw being deleted.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Result, Sandbox, ensure_eq, eventually,
    fixtures::{self, Manifest},
};

use super::{Bound, labelled_claim, results};

async fn orphan(ns: &Namespace, volume: &Bound) -> Result {
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    (ns.patch("PersistentVolume", volume.pv_name(), &retain)).await?;
    ns.delete("PersistentVolumeClaim", volume.name()).await?;
    ns.gone("PersistentVolumeClaim", volume.name()).await?;
    // From here on only the PV knows the claim's labels.
    eventually("CNS has forgotten the claim", || async {
        let entities = ns.sandbox().vcenter().volume(&volume.id).await?.entities;
        ensure_eq!(entities.len(), 1);
        Ok(())
    })
    .await?;
    ns.delete("PersistentVolume", volume.pv_name()).await?;
    is_reported(ns, volume, "Registered").await
}

async fn is_reported(ns: &Namespace, volume: &Bound, state: &str) -> Result {
    eventually("the orphan is reported with its last PV", || async {
        let status = ns.get("OrphanVolume", &volume.id).await?["status"].take();
        ensure_eq!(status["lastPersistentVolume"]["name"], volume.pv_name());
        ensure_eq!(status["state"], state);
        Ok(())
    })
    .await
}

async fn is_back(ns: &Namespace, old: &Bound) -> Result {
    let new = Bound::read(ns, old.name()).await?;
    assert_eq!(new.identity(), old.identity());
    let details = |it: &Bound| {
        let (pv, claim) = (&it.pv["spec"], &it.claim["spec"]);
        json!([
            pv["storageClassName"],
            claim["storageClassName"],
            pv["csi"]["fsType"]
        ])
    };
    assert_eq!(details(&new), details(old));
    assert_eq!(new.pv["spec"]["persistentVolumeReclaimPolicy"], "Retain");
    let vcenter = ns.sandbox().vcenter();
    assert_eq!(vcenter.read_token(&new.id).await?.token, old.contents());
    ns.gone("OrphanVolume", &old.id).await?;
    eventually("CNS has the PV and the claim", || async {
        ensure_eq!(vcenter.volume(&new.id).await?.entities.len(), 2);
        Ok(())
    })
    .await
}

pub async fn a_volume_that_the_syncer_unregistered_comes_back_as_it_was(
    sandbox: Sandbox,
) -> Result {
    let ns = sandbox.namespace("unregistered").await?;
    ns.create(&fixtures::storage_class("xfs", "xfs")).await?;
    let specs = [
        (
            "files",
            json!({"storageClassName": "xfs", "accessModes": ["ReadWriteOncePod"]}),
        ),
        ("raw", json!({"volumeMode": "Block"})),
    ];
    let mut volumes = Vec::new();
    for (name, spec) in specs {
        let claim = labelled_claim(&ns, name).with(json!({"spec": spec}));
        let volume = Bound::provision(&ns, &claim, json!({"a-tier": "gold"})).await?;
        orphan(&ns, &volume).await?;
        sandbox.vcenter().forget_volume(&volume.id).await?;
        volumes.push(volume);
    }
    sandbox.plugin("sync").output().await?;
    for volume in &volumes {
        is_reported(&ns, volume, "Unregistered").await?;
    }

    let refusal = ns.plugin("orphans recover").refused().await?;
    assert!(
        refusal.contains("This gives 2") && refusal.contains("--yes"),
        "{refusal}"
    );
    ns.plugin("orphans recover --dry-run").run().await?;
    assert_eq!(
        ns.find("PersistentVolume", volumes[0].pv_name()).await?,
        None
    );

    results(ns.plugin("orphans recover"), 0).await?;
    for volume in &volumes {
        is_back(&ns, volume).await?;
    }
    Ok(())
}

pub async fn an_interrupted_recovery_is_finished_by_the_same_command(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("interrupted").await?;
    let volume = Bound::provision(&ns, &labelled_claim(&ns, "data"), json!({})).await?;
    orphan(&ns, &volume).await?;

    // A quota refuses the claim, once the PV has been made.
    let none = json!({"persistentvolumeclaims": "0"});
    let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}});
    ns.create(&quota.with(json!({"spec": {"hard": none}})))
        .await?;
    let full = json!({"status": {"hard": none, "used": none}});
    ns.patch_status("ResourceQuota", "none", &full).await?;
    let try_a_claim = || {
        let trial = [fixtures::claim(ns.name(), "trial")];
        ns.kubectl("create --dry-run=server -f -").manifests(&trial)
    };
    eventually("the quota holds", || async {
        try_a_claim().refused().await
    })
    .await?;
    let recover = || sandbox.plugin("orphans recover").arg(&volume.id);
    let only = |result: &str| json!({&volume.id: result});
    assert_eq!(results(recover(), 1).await?, only("Failed"));
    ns.gone("OrphanVolume", &volume.id).await?;

    ns.delete("ResourceQuota", "none").await?;
    eventually("the quota is gone", || async { try_a_claim().run().await }).await?;
    assert_eq!(results(recover(), 0).await?, only("Recovered"));
    is_back(&ns, &volume).await?;
    assert_eq!(results(recover(), 0).await?, only("Unchanged"));

    // A claim that is deleted after that stays deleted.
    ns.delete("PersistentVolumeClaim", "data").await?;
    ns.gone("PersistentVolumeClaim", "data").await?;
    assert_eq!(results(ns.plugin("orphans recover"), 0).await?, json!({}));
    Ok(())
}

pub async fn a_claim_that_lost_its_pv_is_bound_again(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("lost").await?;
    let volume = Bound::provision(&ns, &labelled_claim(&ns, "data"), json!({})).await?;
    ns.delete("PersistentVolume", volume.pv_name()).await?;
    let forced = json!({"metadata": {"finalizers": Value::Null}});
    (ns.patch("PersistentVolume", volume.pv_name(), &forced)).await?;
    is_reported(&ns, &volume, "Registered").await?;
    eventually("the claim is lost", || async {
        let claim = ns.get("PersistentVolumeClaim", "data").await?;
        ensure_eq!(claim["status"]["phase"], "Lost");
        Ok(())
    })
    .await?;

    results(ns.plugin("orphans recover"), 0).await?;
    is_back(&ns, &volume).await
}
