//! What a restore refuses before its first write.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, ensure_eq, eventually,
    fixtures::{self, Manifest},
};

use super::scene::{Backup, CLAIM, PV, REPLACE, has_all, refused, rule};
use crate::groups::scene::text;

const COPY: &str = "restore nightly --suffix copy --yes";

pub async fn claims_in_use_and_missing_rights_are_refused(sandbox: Sandbox) -> Result {
    let backup = Backup::new(&sandbox).await?;
    let ns = &backup.ns;
    let needed = [
        ("patch", "volumegroupsnapshots"),
        ("patch", "persistentvolumes"),
        ("delete", "persistentvolumeclaims"),
        ("create", "persistentvolumeclaims"),
    ];
    for lacking @ (verb, resource) in needed {
        let others = needed.iter().filter(|it| **it != lacking);
        let rules = others.map(|(verb, resource)| rule(&[resource], &[verb]));
        let rules = rules.chain([rule(&["*"], &["get", "list"])]).collect();
        let account = (ns.account(&format!("{verb}-{resource}"), json!([]), rules)).await?;
        let words = format!("cannot {verb} resource \"{resource}\"");
        refused(&account, &account.plugin(REPLACE), &[&words]).await?;
    }

    let unplaced = json!({"spec": {"nodeSelector": {"no": "node"}}});
    let pod = fixtures::pod(ns.name(), "app", &["data-0"]).with(unplaced);
    let vm = fixtures::vm(ns.name(), "guest", &["data-1"]);
    // Paused, it leaves the disk where it is.
    let vm = vm.annotate("vmoperator.vmware.com/paused", "true");
    ns.apply(&[pod, vm]).await?;
    let words = ["data-0 is used by pod app", "data-1 is used by VM guest"];
    backup.refuses(REPLACE, &words).await
}

pub async fn what_the_driver_could_not_do_is_refused(sandbox: Sandbox) -> Result {
    let backup = Backup::new(&sandbox).await?;
    let ns = &backup.ns;
    let with_class = |class: &str| format!("{COPY} --storage-class {class}");
    (backup.refuses(&with_class("gone"), &["no storage class \"gone\""])).await?;

    let spare = fixtures::pv(ns.name(), "spare").with(json!({"spec": {
        "storageClassName": ns.name(), "csi": {"driver": "other.example.com"},
    }}));
    ns.apply(&[fixtures::storage_class(ns.name(), "ext4"), spare])
        .await?;
    eventually("the PV is free", || async {
        ensure_eq!(ns.get(PV, ns.name()).await?["status"]["phase"], "Available");
        Ok(())
    })
    .await?;
    (backup.refuses(&with_class(ns.name()), &["restore nothing"])).await?;

    let object = |kind, spec| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": "small"}, "spec": spec});
    let quota = json!({"hard": {"requests.storage": "3Gi"}});
    ns.create(&object("ResourceQuota", quota)).await?;
    (backup.refuses(COPY, &["requests.storage=3Gi of ResourceQuota small"])).await?;
    ns.delete("ResourceQuota", "small").await?;
    let limits = json!({"limits": [{"type": CLAIM, "max": {"storage": "1Mi"}}]});
    ns.create(&object("LimitRange", limits)).await?;
    eventually("the API server has seen the limit", || async {
        let dry_run = backup.admin.plugin(REPLACE).arg("--dry-run");
        has_all(&dry_run.refused().await?, &["maximum storage usage"])
    })
    .await?;
    backup.refuses(REPLACE, &["maximum storage usage"]).await?;
    ns.delete("LimitRange", "small").await?;

    // With its PV gone, a source serves for as long as CNS has it.
    let (pv, volume) = (backup.pv_of("data-1").await?, &backup.volumes[1]);
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    ns.patch(PV, &pv, &retain).await?;
    ns.delete(CLAIM, "data-1").await?;
    ns.delete(PV, &pv).await?;
    let orphan_is = |state: &'static str| {
        eventually("the orphan is reported", move || async move {
            ensure_eq!(
                ns.get("OrphanVolume", volume).await?["status"]["state"],
                state
            );
            Ok(())
        })
    };
    orphan_is("Registered").await?;
    backup.admin.plugin(COPY).run().await?;
    backup.claims_hold("-copy", "monday").await?;

    sandbox.vcenter().forget_volume(volume).await?;
    sandbox.plugin("sync").output().await?;
    orphan_is("Unregistered").await?;
    let words = ["that of claim data-1 has left CNS", "orphans pv"];
    backup.refuses(REPLACE, &words).await
}

pub async fn a_group_that_is_not_whole_is_refused(sandbox: Sandbox) -> Result {
    let backup = Backup::new(&sandbox).await?;
    let ns = &backup.ns;
    let failing = fixtures::group(ns.name(), "failing", "no-such-class", "db");
    ns.create(&failing.at_version(backup.version)).await?;
    eventually("the group has failed", || async {
        has_all(&ns.plugin("groups").run().await?, &["Failing"])
    })
    .await?;
    (backup.refuses("restore failing --replace --yes", &["last attempt failed"])).await?;
    let missing = ns.plugin("restore weekly --replace").refused().await?;
    has_all(&missing, &["there is no VolumeGroupSnapshot"])?;

    let members = backup.members().await?;
    let member = text(&members[0]["metadata"]["name"]);
    ns.delete("VolumeSnapshot", member).await?;
    backup
        .refuses(REPLACE, &["lost a snapshot", member])
        .await?;
    let released = json!({"metadata": {"finalizers": null}});
    ns.patch("VolumeSnapshot", member, &released).await?;
    ns.gone("VolumeSnapshot", member).await?;
    (backup.refuses(COPY, &["lost a snapshot", "has no VolumeSnapshot"])).await?;
    has_all(&ns.plugin("groups").run().await?, &["Incomplete"])
}
