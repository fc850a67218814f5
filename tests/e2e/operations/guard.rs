//! What must not get past the leaving hook, though no record says that a disk is out of CNS.

use serde_json::json;
use volwarden_sandbox::{Result, Sandbox, ensure, vcenter::Rule};
use volwarden_shared::markers::persistent_volume::HOLDER;

use super::{
    Volume,
    leaving::{is_refused, is_refused_saying, uninstall},
    manual::GO_BACK,
    text,
};

pub async fn a_missing_or_blank_record_is_no_evidence(sandbox: Sandbox) -> Result {
    let volume = Volume::owned(&sandbox, "unrecorded").await?;
    let (namespace, name) = (&volume.namespace, volume.record_name());
    // Or it would rebuild the record.
    sandbox.reconciler().stop().await?;
    let unprotected = json!({"metadata": {"finalizers": null}});
    let mut copy = namespace
        .patch("CsiVolumeInfo", &name, &unprotected)
        .await?;
    namespace.delete("CsiVolumeInfo", &name).await?;
    is_refused(sandbox.helm_upgrade(&["ownership.enabled=false"]), &volume).await?;

    copy["metadata"]["resourceVersion"].take();
    namespace.create(&copy).await?;
    is_refused(uninstall(&sandbox), &volume).await?;

    let status = json!({"status": copy["status"]});
    namespace
        .patch_status("CsiVolumeInfo", &name, &status)
        .await?;
    sandbox.reconciler().start().await?;
    GO_BACK.follow(&sandbox).await?;
    volume.detach("db").await
}

pub async fn a_silent_vcenter_is_no_evidence(sandbox: Sandbox) -> Result {
    let volume = Volume::owned(&sandbox, "unconfirmed").await?;
    volume.detach("db").await?;
    sandbox.vcenter().outage(true).await?;
    // The hook must use the running reconciler's Secret, since it may read no other.
    let upgrade = sandbox.helm_upgrade(&["mode=observe", "vcenter.secret.name=other"]);
    let refused = is_refused_saying(upgrade, &["cannot ask vCenter", "Restore access"]).await;
    sandbox.vcenter().outage(false).await?;
    refused?;
    GO_BACK.follow(&sandbox).await
}

pub async fn a_listed_volume_without_its_disk_is_no_evidence(sandbox: Sandbox) -> Result {
    let volume = Volume::provision(&sandbox, "listed").await?;
    let namespace = &volume.namespace;
    let claim = namespace.get("PersistentVolumeClaim", "data").await?;
    let pv = text(&claim["spec"]["volumeName"]);
    sandbox.reconciler().stop().await?;
    let marker = json!({"metadata": {"annotations": {HOLDER: "{}"}}});
    namespace.patch("PersistentVolume", pv, &marker).await?;

    let no_disk = Rule::soap_fault("RetrieveVStorageObject", "NotFound");
    let no_disk = no_disk.volume(&volume.id).forever();
    let no_disk = sandbox.vcenter().inject(no_disk).await?;
    is_refused(uninstall(&sandbox), &volume).await?;
    no_disk.release().await?;
    sandbox.reconciler().start().await?;
    GO_BACK.follow(&sandbox).await
}

pub async fn other_names_and_a_second_release_are_refused(sandbox: Sandbox) -> Result {
    let history = sandbox.helm("history volwarden -n volwarden-system");
    let before = history.run().await?;
    for ownership in ["ownership.enabled=false", "ownership.enabled=true"] {
        let renaming = sandbox.helm_upgrade(&["fullnameOverride=other", ownership]);
        is_refused_saying(renaming, &["--set fullnameOverride=volwarden."]).await?;
    }
    ensure!(history.run().await? == before, "a revision was stored");

    for release in [
        "second -n volwarden-system",
        "second -n volwarden-system --set fullnameOverride=volwarden",
        "volwarden -n default",
    ] {
        let install = sandbox.helm(&format!("install --take-ownership {release}"));
        let cause = "already installed, as release volwarden in namespace volwarden-system";
        is_refused_saying(install.arg(sandbox.chart().display()), &[cause]).await?;
    }
    Ok(())
}
