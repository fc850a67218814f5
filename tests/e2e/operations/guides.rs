//! A new user who follows the guides on one cluster. The test adds only what the guides take as given, and the guest.
//!
//! The commands for uninstalling and for rendered manifests are run by `leaving` and `rendered`, and those for
//! rebuilding, which need a second cluster, by `recovery`.

use serde_json::json;
use volwarden_sandbox::{
    Namespace, Options, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{DiskFlag, Placement},
};

use super::manual::{
    BACKUPS, CHECK, FIRST_AUDIT, GROUP_SNAPSHOTS, INSTALL, ORPHANS, STUCK_POD, UPGRADE,
    VM_SNAPSHOTS,
};
use crate::schedules::scene::Schedule;

pub fn cluster() -> Options {
    Options::default().without_chart().audit()
}

pub async fn the_guides_work_in_order(sandbox: Sandbox) -> Result {
    // The sandbox has no container engine, and `.ci/install-check` installs the plugin.
    let [_build, install, enforce] = INSTALL.steps();
    install.follow(&sandbox).await?;
    ensure_eq!(sandbox.vcenter().counts().await?.writes, 0);
    enforce.follow(&sandbox).await?;

    let [turn_on, ..] = VM_SNAPSHOTS.steps();
    turn_on.follow(&sandbox).await?;
    // Helm does not wait for the old webhook to exit, which is sooner than a person can type the next command.
    sandbox.rolled_out().await?;
    tokio::try_join!(
        Box::pin(a_revert_undoes_a_write(&sandbox)),
        Box::pin(a_group_is_restored(&sandbox)),
        Box::pin(a_scheduled_group_is_restored(&sandbox)),
        Box::pin(orphans_are_taken_back_and_removed(&sandbox)),
    )?;
    UPGRADE.follow(&sandbox).await
}

/// On a cluster of its own, with two nodes, since it starts from an install too.
pub async fn a_first_audit_is_read_and_a_stuck_pod_freed(sandbox: Sandbox) -> Result {
    let vcenter = sandbox.vcenter();
    let (shop, [id]) = with_claims(&sandbox, "shop", ["data"]).await?;
    vcenter
        .set_disk_flag(&id, DiskFlag::KeepAfterDeleteVm, false)
        .await?;
    for steps in FIRST_AUDIT.steps() {
        steps.follow(&sandbox).await?;
    }
    ensure_eq!(vcenter.counts().await?.writes, 0);

    let [.., enforce] = INSTALL.steps();
    enforce.follow(&sandbox).await?;
    sandbox.rolled_out().await?;
    vcenter.attach("node-1", &id, Placement::default()).await?;
    let pod = fixtures::pod("shop", "db", &["data"]).with(json!({"spec": {"nodeName": "node-2"}}));
    shop.create(&pod).await?;
    for steps in STUCK_POD.steps() {
        steps.follow(&sandbox).await?;
    }
    Ok(())
}

async fn a_revert_undoes_a_write(sandbox: &Sandbox) -> Result {
    let [_turn_on, attach, snapshot, revert, give_back] = VM_SNAPSHOTS.steps();
    let vcenter = sandbox.vcenter();
    attach.follow(sandbox).await?;
    let id = sandbox.in_namespace("shop").volume_id("data").await?;
    ensure!(!vcenter.disk(&id).await?.in_cns, "the disk is still in CNS");
    for steps in CHECK.steps() {
        steps.follow(sandbox).await?;
    }

    vcenter.write_token(&id, "monday").await?;
    snapshot.follow(sandbox).await?;
    vcenter.write_token(&id, "a mistake").await?;
    revert.follow(sandbox).await?;
    ensure_eq!(vcenter.read_token(&id).await?.token, "monday");

    vcenter.write_token(&id, "tuesday").await?;
    give_back.follow(sandbox).await?;
    let disk = vcenter.disk(&id).await?;
    ensure!(
        disk.in_cns && disk.fcd_id == id && disk.token == "tuesday",
        "it returned as {disk:?}"
    );
    Ok(())
}

async fn a_group_is_restored(sandbox: &Sandbox) -> Result {
    let [take, restore, delete] = GROUP_SNAPSHOTS.steps();
    let vcenter = sandbox.vcenter();
    let (ledger, [tables, _]) = with_claims(sandbox, "ledger", ["tables", "journal"]).await?;
    take.follow(sandbox).await?;
    vcenter.write_token(&tables, "a mistake").await?;

    restore.follow(sandbox).await?;
    let restored = ledger.volume_id("tables-restored").await?;
    ensure_eq!(vcenter.read_token(&restored).await?.token, "tables");

    delete.follow(sandbox).await?;
    eventually("the group's snapshots have left CNS", || async {
        ensure_eq!(vcenter.volume(&tables).await?.snapshots.len(), 0);
        Ok(())
    })
    .await
}

async fn a_scheduled_group_is_restored(sandbox: &Sandbox) -> Result {
    let [schedule, list, copy, replace, grow, resume] = BACKUPS.steps();
    let vcenter = sandbox.vcenter();
    let (library, [books, _]) = with_claims(sandbox, "library", ["books", "index"]).await?;
    schedule.follow(sandbox).await?;
    let nightly = Schedule::existing(&library, "nightly");
    nightly.edit(json!({"timeZone": null})).await?;
    nightly.run().await?;
    list.follow(sandbox).await?;
    vcenter.write_token(&books, "a mistake").await?;

    for (steps, claim) in [(copy, "books-copy"), (replace, "books")] {
        steps.follow(sandbox).await?;
        let restored = library.volume_id(claim).await?;
        ensure_eq!(vcenter.read_token(&restored).await?.token, "books");
    }
    grow.follow(sandbox).await?;
    ensure_eq!(vcenter.volume(&books).await?.snapshots.len(), 0);
    resume.follow(sandbox).await
}

async fn orphans_are_taken_back_and_removed(sandbox: &Sandbox) -> Result {
    let [list, take_back, remove] = ORPHANS.steps();
    let claims = ["invoices", "scratch"];
    let (archive, ids) = with_claims(sandbox, "archive", claims).await?;
    // A reconciler reports the deletion only of a PV that it has seen.
    sandbox.plugin("sync").run().await?;
    for (claim, id) in claims.into_iter().zip(&ids) {
        orphan(&archive, claim, id).await?;
    }
    let [invoices, scratch] = ids;
    list.follow(sandbox).await?;

    take_back.follow(sandbox).await?;
    ensure_eq!(archive.volume_id("invoices").await?, invoices);

    remove.follow(sandbox).await?;
    let disk = sandbox.vcenter().disk(&scratch).await?;
    ensure!(!disk.in_cns && !disk.lost, "it was left as {disk:?}");
    Ok(())
}

/// A namespace with bound claims whose disks hold their names, and their volume ids.
async fn with_claims<const N: usize>(
    sandbox: &Sandbox,
    name: &str,
    claims: [&str; N],
) -> Result<(Namespace, [String; N])> {
    let namespace = sandbox.in_namespace(name);
    namespace.create(&fixtures::namespace(name)).await?;
    let mut ids = claims.map(|_| String::new());
    for (claim, id) in claims.into_iter().zip(&mut ids) {
        namespace.create(&fixtures::claim(name, claim)).await?;
        *id = namespace.volume_id(claim).await?;
        sandbox.vcenter().write_token(id, claim).await?;
    }
    Ok((namespace, ids))
}

/// Deletes a claim and its retained PV, and waits until that is reported.
async fn orphan(namespace: &Namespace, claim: &str, id: &str) -> Result {
    let bound = namespace.get("PersistentVolumeClaim", claim).await?;
    let pv = super::text(&bound["spec"]["volumeName"]);
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    namespace.patch("PersistentVolume", pv, &retain).await?;
    namespace.delete("PersistentVolumeClaim", claim).await?;
    namespace.gone("PersistentVolumeClaim", claim).await?;
    namespace.delete("PersistentVolume", pv).await?;
    eventually("the orphan is reported", || async {
        let orphan = namespace.get("OrphanVolume", id).await?;
        ensure_eq!(
            orphan["status"]["lastClaim"],
            format!("{}/{claim}", namespace.name())
        );
        Ok(())
    })
    .await
}
