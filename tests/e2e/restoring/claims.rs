//! What a restore makes, and for whom.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Moment, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    proxy::Write,
};

use super::scene::{Backup, CLAIM, CLAIMS, REPLACE, has_all, pods_run, refused, tenant};
use crate::groups::scene::Scene;

pub async fn a_namespaces_admin_restores_deleted_claims(sandbox: Sandbox) -> Result {
    let mut scene = Scene::new(&sandbox, 0).await?;
    for name in CLAIMS {
        // CNS rounds this size up, and the driver restores only at its own.
        let spec = json!({"volumeMode": "Block", "resources": {"requests": {"storage": "1G"}}});
        let claim = fixtures::claim(scene.ns.name(), name).with(json!({"spec": spec}));
        (scene
            .ns
            .create(&claim.label("app", "db").label("team", "books")))
        .await?;
        scene.volumes.push(scene.ns.volume_id(name).await?);
    }
    let backup = Backup::of(scene).await?;
    let tenant = tenant(&backup.ns).await?;
    let words = ["you may not read persistentvolumes", "--suffix"];
    refused(&tenant, &tenant.plugin(REPLACE), &words).await?;
    backup.delete_claims().await?;

    let listed = tenant.plugin("groups").run().await?;
    has_all(&listed, &["nightly", "Ready", "data-0,data-1", "detached"])?;
    let everywhere = sandbox.plugin("groups -A -o json").json().await?;
    let mut rows = everywhere["items"].as_array().into_iter().flatten();
    let row = rows.find(|row| row["namespace"] == backup.ns.name());
    ensure_eq!(row.map(|row| &row["claims"]), Some(&json!(CLAIMS)));

    let copy = tenant.plugin("restore nightly --suffix copy");
    let manifests = copy.clone().arg("--dry-run").run().await?;
    let apply = backup.ns.kubectl("create --dry-run=server -o name -f -");
    has_all(
        &apply.stdin(manifests).run().await?,
        &["/data-0-copy", "/data-1-copy"],
    )?;
    refused(
        &tenant,
        &copy,
        &["is consistent: no volume was attached", "--yes"],
    )
    .await?;
    ensure_eq!(tenant.writes().len(), 0);

    let copy = copy.arg("--yes").arg("-ojson");
    let report = copy.json().await?;
    let claim = backup.ns.get(CLAIM, "data-0-copy").await?;
    ensure_eq!(
        report["claims"][0]["persistentVolume"],
        claim["spec"]["volumeName"]
    );
    ensure_eq!(claim["status"]["phase"], "Bound");
    ensure_eq!(claim["metadata"]["labels"], json!({"team": "books"}));
    ensure_eq!(claim["spec"]["volumeMode"], "Block");
    backup.claims_hold("-copy", "monday").await?;
    ensure_eq!((copy.json().await?, tenant.writes().len()), (report, 2));

    // With no claim to delete, the old names take no more rights.
    tenant.plugin(REPLACE).run().await?;
    backup.claims_hold("", "monday").await?;
    let claim = backup.ns.get(CLAIM, "data-0").await?;
    ensure_eq!(
        claim["metadata"]["labels"],
        json!({"app": "db", "team": "books"})
    );
    Ok(())
}

pub async fn a_claim_that_waits_for_its_consumer_counts_as_done(sandbox: Sandbox) -> Result {
    let mut scene = Scene::new(&sandbox, 0).await?;
    let ns = scene.ns.clone();
    let lazy = json!({"volumeBindingMode": "WaitForFirstConsumer"});
    (ns.create(&fixtures::storage_class(ns.name(), "ext4").with(lazy))).await?;
    for name in CLAIMS {
        let claim = fixtures::claim(ns.name(), name).label("app", "db");
        (ns.create(&claim.with(json!({"spec": {"storageClassName": ns.name()}})))).await?;
    }
    ns.create(&fixtures::pod(ns.name(), "app", &CLAIMS)).await?;
    for name in CLAIMS {
        scene.volumes.push(ns.volume_id(name).await?);
    }
    pods_run(&ns, 1).await?;
    ns.delete("Pod", "app").await?;
    eventually("the volumes are detached", || async {
        let attachments = ns.list("VolumeAttachment").await?;
        for name in CLAIMS {
            let pv = ns.get(CLAIM, name).await?["spec"]["volumeName"].take();
            let is_its = |it: &Value| it["spec"]["source"]["persistentVolumeName"] == pv;
            ensure!(!attachments.iter().any(is_its), "{name} is attached");
        }
        Ok(())
    })
    .await?;
    let backup = Backup::of(scene).await?;

    // One learns it from the class, and the other from the claim's event.
    let tenant = tenant(&ns).await?;
    let copy = tenant.plugin("restore nightly --suffix copy --yes");
    for command in [backup.admin.plugin(REPLACE), copy] {
        has_all(&command.run().await?, &["when a pod first uses it"])?;
    }
    ensure!(!backup.is_marked("nightly").await?, "the mark is left");
    ensure_eq!(ns.get(CLAIM, "data-0").await?["status"]["phase"], "Pending");

    let all = ["data-0", "data-1", "data-0-copy", "data-1-copy"];
    ns.create(&fixtures::pod(ns.name(), "later", &all)).await?;
    backup.claims_hold("", "monday").await?;
    backup.claims_hold("-copy", "monday").await?;
    backup.kept(&backup.volumes, "tuesday").await.map(drop)
}

pub async fn a_group_with_no_record_goes_by_its_claims(sandbox: Sandbox) -> Result {
    let backup = Backup::new(&sandbox).await?;
    backup.forget_sources().await?;

    // Once the claims are deleted, only what the restore itself recorded is left.
    let by_admin = backup.admin.is_writer();
    let creation = move |it: &Write| by_admin(it) && it.method == "POST";
    let mut hold = sandbox.proxy().hold(Moment::Before, creation);
    let mut killed = backup.admin.plugin(REPLACE).spawn(backup.ns.name())?;
    hold.reached().await?;
    killed.kill().await?;
    drop(hold);
    ensure_eq!(backup.ns.list(CLAIM).await?.len(), 0);
    backup.admin.plugin(REPLACE).run().await?;
    backup.claims_hold("", "monday").await?;

    backup.forget_sources().await?;
    backup.delete_claims().await?;
    let words = [
        "does not record the class and labels of claim data-",
        "by hand",
    ];
    backup.refuses(REPLACE, &words).await
}
