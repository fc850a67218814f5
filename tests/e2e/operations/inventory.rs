//! What the audit leaves behind when it is switched off, or uninstalled.

use serde_json::{Value, json};
use volwarden_sandbox::{Result, Sandbox, ensure, ensure_eq, eventually};
use volwarden_shared::markers::persistent_volume::{
    CLAIM_LABELS, DATASTORE, DISK_PATH, VOLUME_MODE,
};

use super::{Volume, leaving::uninstall, text};

const PV: &str = "PersistentVolume";
const LABELS: &str = r#"{"app":"db"}"#;

/// No other job's rights can then stand in for the audit's.
const AUDIT_ALONE: [&str; 4] = [
    "ownership.enabled=false",
    "groups.enabled=false",
    "sync.enabled=false",
    "audit.enabled=true",
];

pub async fn the_audit_works_alone_and_leaves_only_what_a_recovery_needs(
    sandbox: Sandbox,
) -> Result {
    sandbox.upgrade(&AUDIT_ALONE).await?;
    let (_, bound) = labelled(&sandbox, "bound").await?;
    let (volume, released) = labelled(&sandbox, "released").await?;
    let namespace = &volume.namespace;
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    namespace.patch(PV, &released, &retain).await?;
    namespace.delete("PersistentVolumeClaim", "data").await?;
    eventually("the PV is released", || async {
        let pv = namespace.get(PV, &released).await?;
        ensure_eq!(pv["status"]["phase"], "Released");
        Ok(())
    })
    .await?;
    let pvs = [(bound.as_str(), Value::Null), (&released, LABELS.into())];

    let request = json!({"spec": {"request": 1}});
    eventually("a pass is asked for", || {
        namespace.patch("Audit", "cluster", &request)
    })
    .await?;
    has_audited(&sandbox, &released).await?;
    let off = [AUDIT_ALONE.as_slice(), &["audit.enabled=false"]].concat();
    sandbox.upgrade(&off).await?;
    has_left(&sandbox, &pvs).await?;

    let observing = [AUDIT_ALONE.as_slice(), &["mode=observe"]].concat();
    sandbox.upgrade(&observing).await?;
    has_audited(&sandbox, &released).await?;
    is_inventoried(&sandbox, &bound).await?;
    uninstall(&sandbox).run().await?;
    has_left(&sandbox, &pvs).await?;
    sandbox.install(&[]).await
}

/// With the name of its PV, once that has the inventory.
async fn labelled(sandbox: &Sandbox, hint: &str) -> Result<(Volume, String)> {
    let volume = Volume::provision(sandbox, hint).await?;
    let labels = json!({"metadata": {"labels": {"app": "db"}}});
    let namespace = &volume.namespace;
    let claim = (namespace.patch("PersistentVolumeClaim", "data", &labels)).await?;
    let name = text(&claim["spec"]["volumeName"]).to_owned();
    is_inventoried(sandbox, &name).await?;
    Ok((volume, name))
}

async fn is_inventoried(sandbox: &Sandbox, name: &str) -> Result {
    eventually("the PV has the inventory", || async {
        let pv = sandbox.in_namespace("default").get(PV, name).await?;
        let annotations = &pv["metadata"]["annotations"];
        ensure!(
            annotations[DATASTORE].is_string() && annotations[DISK_PATH].is_string(),
            "it has {annotations}"
        );
        ensure_eq!(annotations[CLAIM_LABELS], LABELS);
        Ok(())
    })
    .await
}

async fn has_audited(sandbox: &Sandbox, released: &str) -> Result {
    let cluster = sandbox.in_namespace("default");
    eventually("a pass has found the released PV", || async {
        let findings = cluster.list("Finding").await?;
        let names_it = |it: &Value| it["spec"]["subject"]["persistentVolume"] == released;
        ensure!(findings.iter().any(names_it), "there are {findings:?}");
        ensure!(!cluster.list("Datastore").await?.is_empty(), "no Datastore");
        let audit = cluster.get("Audit", "cluster").await?;
        ensure!(audit["status"]["lastPass"].is_object(), "it is {audit}");
        Ok(())
    })
    .await
}

/// Each PV comes with what is to remain of its claim's labels.
async fn has_left(sandbox: &Sandbox, pvs: &[(&str, Value)]) -> Result {
    let cluster = sandbox.in_namespace("default");
    for kind in ["Finding", "Datastore", "Audit"] {
        ensure_eq!((kind, cluster.list(kind).await?.len()), (kind, 0));
    }
    for (name, labels) in pvs {
        let metadata = cluster.get(PV, name).await?["metadata"].take();
        let annotations = metadata["annotations"].as_object().into_iter().flatten();
        let mut names = annotations.map(|(name, _)| name);
        let left = names.find(|it| it.starts_with("volwarden.io/") && *it != CLAIM_LABELS);
        ensure_eq!(left, None::<&String>);
        ensure_eq!(&metadata["annotations"][CLAIM_LABELS], labels);
        ensure_eq!(metadata["labels"][VOLUME_MODE], "Filesystem");
    }
    Ok(())
}
