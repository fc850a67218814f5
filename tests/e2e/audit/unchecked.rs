//! What cannot be read is "could not check", and clears no finding.

use std::time::Duration;

use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    vcenter::{NewVm, Rule},
};
use volwarden_shared::api::{Check, Finding};

use super::scene::{FINDING, Scene};

/// All that the Read-only role needs beside it to list volumes.
pub const READ_ONLY: &[&str] = &["Cns.Searchable"];

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(an_inaccessible_datastore_is_one_finding_and_clears_none)
        .exclusive(an_unreadable_vm_clears_no_finding)
        .exclusive(a_missing_privilege_or_an_outage_clears_no_finding)
}

/// A pass must say in these words that the check could not read the scene's things.
pub async fn could_not_check(scene: &Scene, check: Check, words: &str) -> Result {
    let unchecked = scene.sandbox().audit().await?.unchecked;
    let is_told = unchecked.iter().any(|it| {
        let places = [&it.subject.datastore, &it.subject.node];
        let is_ours = places.iter().all(|it| it.is_empty() || *it == scene.name());
        is_ours && it.checks.contains(&check) && it.reason.contains(words)
    });
    ensure!(is_told, "no {check} with {words:?} is in {unchecked:#?}");
    let series = format!(r#"volwarden_audit_unchecked{{check="{check}"}}"#);
    eventually("the metric counts it", || async {
        let count = scene.sandbox().reconciler().metric(&series).await?;
        ensure!(count > 0.0, "it is 0");
        Ok(())
    })
    .await
}

async fn reread(scene: &Scene, finding: &Finding) -> Result<Finding> {
    let now = scene.ns.get(FINDING, &finding.metadata.name).await?;
    let now: Finding = serde_json::from_value(now)?;
    ensure_eq!(now.metadata.uid, finding.metadata.uid);
    Ok(now)
}

/// The finding must stay as it was, but for saying that it was not checked.
async fn is_kept(scene: &Scene, finding: &Finding, words: &str) -> Result {
    could_not_check(scene, finding.spec.check, words).await?;
    let mut status = reread(scene, finding).await?.status;
    ensure!(!status.unchecked.is_empty(), "{status:#?}");
    status.unchecked.clear();
    ensure_eq!(status, finding.status);
    Ok(())
}

async fn is_checked_again(scene: &Scene, finding: &Finding) -> Result {
    eventually("the finding is checked again", || async {
        scene.sandbox().audit().await?;
        ensure_eq!(reread(scene, finding).await?.status, finding.status);
        Ok(())
    })
    .await
}

/// The scene's findings, once there are so many and all are confirmed.
async fn all_confirmed(scene: &Scene, count: usize) -> Result<Vec<Finding>> {
    eventually("the findings are confirmed", || async {
        scene.sandbox().audit().await?;
        let all = scene.findings().await?;
        ensure!(
            all.len() == count && all.iter().all(Finding::stands),
            "{all:#?}"
        );
        Ok(all)
    })
    .await
}

async fn an_inaccessible_datastore_is_one_finding_and_clears_none(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "inaccessible").await?;
    let (ns, vcenter, volume) = (&scene.ns, scene.vcenter(), &scene.volume);
    let wal = scene.add_claim("wal").await?;
    ns.take_snapshot("wal", "whole", Duration::ZERO).await?;
    let lost = ns.take_snapshot("data", "lost", Duration::ZERO).await?;
    vcenter.delete_volume_snapshot(volume, &lost).await?;
    vcenter.set_health(&wal, "red").await?;
    scene.let_outlive_its_vm(false).await?;
    let earlier = all_confirmed(&scene, 3).await?;

    (vcenter.lose_datastore(scene.name(), "AllPathsDown_Timeout")).await?;
    let mut later = all_confirmed(&scene, 4).await?;
    later.retain(|it| it.status.unchecked.is_empty());
    let checks: Vec<_> = later.iter().map(|it| it.spec.check).collect();
    ensure_eq!(checks, [Check::DatastoreUnreachable]);
    for finding in &earlier {
        is_kept(&scene, finding, "inaccessible").await?;
    }

    vcenter.regain_datastore(scene.name()).await?;
    is_checked_again(&scene, &earlier[0]).await?;
    vcenter.set_health(&wal, "green").await?;
    scene.let_outlive_its_vm(true).await?;
    ns.delete("VolumeSnapshot", "lost").await?;
    scene.is_clear().await
}

async fn an_unreadable_vm_clears_no_finding(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "unreadable").await?;
    let (vcenter, node) = (scene.vcenter(), scene.name());
    let stray = scene.plant_stray_attachment().await?;
    vcenter.connect(node, false).await?;
    is_kept(&scene, &stray, "check its host").await?;
    // Nor is the node taken for a VM outside the cluster.
    scene.only(Check::StrayAttachment).await?;
    vcenter.connect(node, true).await?;
    is_checked_again(&scene, &stray).await?;

    let twin = NewVm {
        bios_uuid: Some(vcenter.vm(node).await?.bios_uuid),
        ..NewVm::named("restored-copy")
    };
    let twin = vcenter.create_vm(twin).await?.moref;
    eventually("a search comes round to the node", || {
        is_kept(&scene, &stray, "2 VMs")
    })
    .await?;
    vcenter.power(&twin, false).await?;
    vcenter.destroy_vm(&twin).await?;
    vcenter.detach(node, &scene.volume).await?;
    scene.is_clear().await
}

async fn a_missing_privilege_or_an_outage_clears_no_finding(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "blind").await?;
    let (vcenter, volume) = (scene.vcenter(), &scene.volume);
    let lost = scene.ns.take_snapshot("data", "lost", Duration::ZERO);
    vcenter.delete_volume_snapshot(volume, &lost.await?).await?;
    scene.let_outlive_its_vm(false).await?;
    vcenter.set_health(volume, "red").await?;
    scene.add_node().await?;
    scene.leave_on(scene.name()).await?;
    let mut all = all_confirmed(&scene, 4).await?;
    all.sort_by_key(|it| it.spec.check);
    let [snapshot, stray, flag, health] = [0, 1, 2, 3].map(|index| &all[index]);

    vcenter.limit_privileges(Some(READ_ONLY)).await?;
    is_kept(&scene, flag, "Datastore.FileManagement").await?;
    is_checked_again(&scene, stray).await?;
    vcenter.limit_privileges(Some(&[])).await?;
    is_kept(&scene, health, "Cns.Searchable").await?;
    vcenter.limit_privileges(None).await?;

    let failing = Rule::soap_fault("CnsQuerySnapshots", "SystemError").forever();
    let failing = vcenter.inject(failing).await?;
    is_kept(&scene, snapshot, "snapshots").await?;
    failing.release().await?;

    vcenter.outage(true).await?;
    is_kept(&scene, stray, "cannot read vCenter").await?;
    for finding in &all {
        let status = reread(&scene, finding).await?.status;
        ensure!(!status.unchecked.is_empty(), "{status:#?}");
    }
    scene.ns.get("Datastore", scene.name()).await?;
    vcenter.outage(false).await?;
    for finding in &all {
        is_checked_again(&scene, finding).await?;
    }

    vcenter.detach(scene.name(), volume).await?;
    vcenter.set_health(volume, "green").await?;
    scene.let_outlive_its_vm(true).await?;
    scene.ns.delete("VolumeSnapshot", "lost").await?;
    scene.is_clear().await
}
