//! An administrator forces records away, restores copies and orphans dependents (S12).

use serde_json::json;
use volwarden_sandbox::{
    Moment, Result, Sandbox, ensure, eventually,
    fixtures::{self, Manifest},
    proxy::Write,
    stand_ins::vm_operator::RECONCILER,
    vcenter::{CLUSTER_ID, NewVolume},
};

use super::{
    guest::{
        ATTACHMENT, CLAIM, CLAIM_FINALIZER, Disk, Guest, OWNERSHIP, SNAPSHOT, VM, after_polls,
        attached, condition, has_finalizer, retained, text,
    },
    stuck::is_stuck,
};

/// Leaves the PersistentVolume as the first release did. Admission would stop anyone else.
async fn strip_holder(disk: &Disk) -> Result {
    let name = text(&disk.ns.get(CLAIM, &disk.claim).await?["spec"]["volumeName"]);
    let strip = (disk.ns).kubectl(&format!("annotate pv {name} volwarden.io/holder-"));
    strip.as_user(RECONCILER).run().await.map(drop)
}

pub async fn no_lost_record_costs_a_disk(sandbox: Sandbox) -> Result {
    let (restored, missing, unnoted, in_snapshot, untraceable) = tokio::try_join!(
        attached(&sandbox, "restored"),
        attached(&sandbox, "missing"),
        attached(&sandbox, "unnoted"),
        retained(&sandbox, "in-snapshot"),
        retained(&sandbox, "untraceable"),
    )?;
    let all = [&restored, &missing, &unnoted, &in_snapshot, &untraceable];

    sandbox.reconciler().stop().await?;
    let copy = restored.1.force_record_away().await?;
    restored.1.ns.create(&copy).await?;
    for (_, disk) in &all[1..] {
        disk.force_record_away().await?;
    }
    strip_holder(&unnoted.1).await?;
    strip_holder(&untraceable.1).await?;
    for (guest, _) in [&restored, &unnoted, &untraceable] {
        guest.ns.delete(VM, "db").await?;
    }
    sandbox.reconciler().start().await?;

    is_stuck(&untraceable.1, "RecordMissing").await?;
    missing.1.reaches(&["Attached"]).await?;
    in_snapshot.1.reaches(&["Retained"]).await?;
    for (guest, _) in [&missing, &in_snapshot, &untraceable] {
        assert!(guest.is_held().await?, "{}", guest.ns.name());
        guest.ns.delete(VM, "db").await?;
    }
    let file = sandbox.vcenter().disk(&untraceable.1.id).await?.path;
    let resolve = untraceable.1.ns.plugin("resolve data --yes");
    resolve.arg("--file").arg(file).run().await?;
    for (guest, disk) in all {
        guest.ns.gone(VM, "db").await?;
        disk.is_back_with("first").await?;
    }
    Ok(())
}

pub async fn a_deleted_record_stays_gone_once_its_disk_is_given_up(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "given-up").await?;
    let (ns, record) = (&guest.ns, disk.record_name());
    guest.vcenter().destroy_vm(&guest.uuid).await?;
    is_stuck(&disk, "DiskLost").await?;
    ns.delete(VM, "db").await?;
    ns.delete("CsiVolumeInfo", &record).await?;

    // Meanwhile other work reads the claim with its markers, and waits up to two seconds for the volume's lock.
    let namespace = ns.name().to_owned();
    let mut unmarking = sandbox.proxy().hold(Moment::Before, move |write: &Write| {
        write.namespace == namespace && write.resource == "persistentvolumeclaims"
    });
    disk.answer("abandon").await?;
    unmarking.reached().await?;
    after_polls(&sandbox, 2).await?;
    unmarking.release();

    // The record was all that said that the disk is given up, so the VM waits for the claim's deletion.
    eventually("the attachment names the remedy", || async {
        let status = ns.get(ATTACHMENT, "db").await?["status"].to_string();
        ensure!(
            status.contains("delete the claim to give it up"),
            "{status}"
        );
        Ok(())
    })
    .await?;
    ns.delete(CLAIM, "data").await?;
    ns.gone(VM, "db").await?;
    let mut asked_again = sandbox.proxy().writes();
    asked_again.retain(|write| {
        write.namespace == ns.name() && write.body.to_string().contains("RecordMissing")
    });
    ensure!(asked_again.is_empty(), "{asked_again:#?}");
    Ok(())
}

pub async fn a_restored_record_asks_again_about_a_disk_that_was_given_up(
    sandbox: Sandbox,
) -> Result {
    let (guest, disk) = attached(&sandbox, "given-up-twice").await?;
    let (ns, name) = (&guest.ns, disk.record_name());
    let backup = disk.backup_of_record().await?;
    guest.vcenter().destroy_vm(&guest.uuid).await?;
    is_stuck(&disk, "DiskLost").await?;
    ns.delete(VM, "db").await?;
    disk.answer("abandon").await?;
    ns.gone(VM, "db").await?;
    ns.delete("CsiVolumeInfo", &name).await?;
    ns.gone("CsiVolumeInfo", &name).await?;

    ns.create(&backup).await?;
    disk.reaches(&["RecordMissing"]).await?;
    disk.answer("abandon").await?;
    disk.reaches(&["Abandoned"]).await?;
    eventually("the claim is free to go", || async {
        let claim = disk.metadata().await?;
        ensure!(!has_finalizer(&claim, CLAIM_FINALIZER), "it has {claim}");
        Ok(())
    })
    .await
}

pub async fn a_restored_record_goes_if_its_volume_goes_before_it_is_rebuilt(
    sandbox: Sandbox,
) -> Result {
    let (guest, disk) = attached(&sandbox, "outlived").await?;
    let (ns, no_finalizers) = (&guest.ns, json!({"metadata": {"finalizers": null}}));
    let pv = text(&ns.get(CLAIM, "data").await?["spec"]["volumeName"]);
    guest.vcenter().destroy_vm(&guest.uuid).await?;
    is_stuck(&disk, "DiskLost").await?;
    ns.delete(VM, "db").await?;
    guest.patch(no_finalizers.clone()).await?;
    ns.gone(VM, "db").await?;
    ns.gone(ATTACHMENT, "db").await?;

    // A namesake keeps the work on that name from the record, until the PersistentVolume's note has gone.
    let (namesake, _) = tokio::try_join!(Guest::create(ns, "db"), Disk::create(ns, "logs"))?;
    let namespace = ns.name().to_owned();
    let mut busy = sandbox.proxy().hold(Moment::Before, move |write: &Write| {
        write.namespace == namespace && write.name == "logs"
    });
    namesake.list(&["logs"]).await?;
    busy.reached().await?;
    ns.create(&disk.force_record_away().await?).await?;
    ns.delete(CLAIM, "data").await?;
    ns.patch(CLAIM, "data", &no_finalizers).await?;
    ns.gone("PersistentVolume", &pv).await?;
    after_polls(&sandbox, 1).await?;
    busy.release();
    ns.gone("CsiVolumeInfo", &disk.record_name()).await
}

pub async fn copied_markers_go_once_cns_shows_the_disk(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("copied").await?;
    let volume = NewVolume::named(ns.name(), CLUSTER_ID);
    let id = sandbox.vcenter().create_volume(volume).await?.id;
    let copy = |name, pv| {
        fixtures::claim_of(ns.name(), name, pv)
            .label(OWNERSHIP, "vm-owned")
            .with(json!({"metadata": {"finalizers": [CLAIM_FINALIZER]}}))
    };
    ns.create(&fixtures::pv(ns.name(), &id)).await?;
    let bound = Disk::from(&ns, &copy("bound", ns.name())).await?;
    ns.create(&copy("unbound", "of-another-cluster")).await?;

    eventually("the bound claim has lost its markers", || async {
        let claim = bound.metadata().await?;
        let marked =
            has_finalizer(&claim, CLAIM_FINALIZER) || claim["labels"][OWNERSHIP] == "vm-owned";
        ensure!(!marked, "it has {claim}");
        Ok(())
    })
    .await?;
    ns.delete("Namespace", ns.name()).await?;
    ns.gone("Namespace", ns.name()).await
}

pub async fn an_orphaned_attachment_names_its_remedy(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "orphaned").await?;
    let ns = &guest.ns;
    ns.kubectl("delete vm db --cascade=orphan").run().await?;
    disk.is_back_with("first").await?;
    let again = Guest::create(ns, "db").await?;
    again.list(&["data"]).await?;

    eventually("the attachment says to delete it", || async {
        let ready = condition(&ns.get(ATTACHMENT, "db").await?["status"], "Ready");
        let remedy = text(&ready["message"]);
        ensure!(remedy.contains("delete this attachment"), "it is {ready}");
        Ok(())
    })
    .await?;
    ns.delete(ATTACHMENT, "db").await?;
    eventually("the new VM has the disk", || again.read(&disk))
        .await
        .map(drop)
}

pub async fn a_disowned_attachment_keeps_no_snapshot(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "disowned").await?;
    let ns = &guest.ns;
    guest.snapshot("nightly").await?;
    ns.kubectl("delete vm db --cascade=orphan").run().await?;
    disk.is_back_with("first").await?;

    ns.delete(SNAPSHOT, "nightly").await?;
    ns.gone(SNAPSHOT, "nightly").await?;
    ns.get(ATTACHMENT, "db").await.map(drop)
}
