//! The states that wait for a person, and that person's answers.

use serde_json::json;
use volwarden_sandbox::{
    Error, Result, Sandbox, ensure, eventually,
    stand_ins::provisioner::STORAGE_POLICY,
    vcenter::{Rule, Switch},
};

use super::guest::{
    CLAIM_FINALIZER, Disk, Guest, VM, after_some_polls, attached, condition, has_finalizer, text,
};
use crate::switches::with_switches;

pub async fn is_stuck(disk: &Disk, reason: &str) -> Result {
    let status = disk.reaches(&[reason]).await?;
    assert_eq!(condition(&status, reason)["status"], "True");
    assert!(has_finalizer(&disk.metadata().await?, CLAIM_FINALIZER));
    assert!(has_finalizer(
        &disk.record().await?["metadata"],
        "csi.vsphere.vmware.com/cvi-protection"
    ));
    Ok(())
}

pub async fn a_vm_destroyed_in_vcenter_gives_disk_lost(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "destroyed").await?;
    let calls = disk.changes().await?;
    guest.vcenter().destroy_vm(&guest.uuid).await?;
    is_stuck(&disk, "DiskLost").await?;
    assert_eq!(
        disk.changes().await?,
        calls,
        "no empty disk takes its place"
    );

    disk.answer("abandon").await?;
    disk.reaches(&["Abandoned"]).await?;
    guest.ns.delete(VM, "db").await?;
    guest.ns.gone(VM, "db").await
}

pub async fn a_stray_delta_is_left_to_a_person(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "ambiguous").await?;
    let base = guest.vcenter().disk(&disk.id).await?.path;
    let files = guest.vcenter().add_stray_delta(&disk.id).await?.files;
    let delta = files
        .into_iter()
        .find(|file| file.parent == base)
        .ok_or_else(|| Error::failed("no stray delta"))?
        .path;
    guest.list(&[]).await?;
    is_stuck(&disk, "DiskAmbiguous").await?;

    disk.answer(&base).await?;
    eventually("the parent of a delta is refused", || async {
        let message = text(&condition(&disk.record().await?["status"], "DiskAmbiguous")["message"]);
        ensure!(
            message.contains("cannot be used, because it is the parent of"),
            "{message}"
        );
        Ok(())
    })
    .await?;
    disk.answer(&delta).await?;
    disk.is_back_with("first").await
}

pub async fn a_delta_that_will_not_merge_is_never_returned(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "unmerged").await?;
    let vcenter = guest.vcenter();
    vcenter.snapshot_vm(&guest.uuid, "gone").await?;
    guest.write(&disk, "in the delta").await?;
    vcenter
        .remove_vm_snapshot_unconsolidated(&guest.uuid, "gone")
        .await?;
    let refusal = vcenter
        .inject(
            Rule::task_error("ConsolidateVMDisks_Task", "FileLocked")
                .vm(&guest.uuid)
                .forever(),
        )
        .await?;
    guest.list(&[]).await?;
    is_stuck(&disk, "NeedsConsolidation").await?;
    refusal.release().await?;
    disk.is_back_with("in the delta").await
}

pub async fn a_delta_of_a_vm_that_was_forced_away_holds_up_no_namesake(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "stranded").await?;
    let (ns, vcenter) = (&guest.ns, guest.vcenter());
    let refusal = Rule::task_error("ConsolidateVMDisks_Task", "FileLocked");
    vcenter.inject(refusal.vm(&guest.uuid).forever()).await?;
    vcenter.snapshot_vm(&guest.uuid, "gone").await?;
    guest.write(&disk, "in the delta").await?;
    (vcenter.remove_vm_snapshot_unconsolidated(&guest.uuid, "gone")).await?;
    ns.delete(VM, "db").await?;
    is_stuck(&disk, "NeedsConsolidation").await?;
    guest
        .patch(json!({"metadata": {"finalizers": null}}))
        .await?;
    ns.gone(VM, "db").await?;

    let (namesake, other) = tokio::try_join!(Guest::create(ns, "db"), Disk::create(ns, "logs"))?;
    namesake.attach(&other).await?;

    vcenter.remove_disk(&guest.uuid, &disk.id).await?;
    eventually("the record says that no VM can merge the delta", || async {
        let ready = condition(&disk.record().await?["status"], "Ready");
        ensure!(text(&ready["message"]).contains("no VM is left"), "{ready}");
        Ok(())
    })
    .await?;
    vcenter.merge_on_scratch_vm(&disk.id).await?;
    disk.is_back_with("in the delta").await
}

pub async fn a_delta_that_went_stale_unobserved_is_never_added(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("stale").await?, sandbox.vcenter());
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.snapshot("before").await?;
    guest.attach(&disk).await?;
    guest.snapshot("after").await?;
    guest.write(&disk, "undone").await?;
    let stale = vcenter.disk(&disk.id).await?.path;

    sandbox.reconciler().stop().await?;
    vcenter.switch(Switch::RevertLeavesDelta, true).await?;
    vcenter.revert(&guest.uuid, "after").await?;
    vcenter.switch(Switch::RevertLeavesDelta, false).await?;
    guest.write(&disk, "newest").await?;
    vcenter.remove_vm_snapshot(&guest.uuid, "after").await?;
    guest.revert("before").await?;

    let calls = disk.changes().await?;
    for accepted in [true, false] {
        vcenter.switch(Switch::AddsStaleDelta, accepted).await?;
        sandbox.reconciler().restart().await?;
        is_stuck(&disk, "DiskAmbiguous").await?;
        after_some_polls(&sandbox).await?;
        assert_eq!(disk.changes().await?, calls);
    }
    vcenter.delete_disk_file(&disk.id, &stale).await?;
    disk.is_back_with("newest").await
}

pub async fn a_delta_of_another_branch_of_snapshots_is_never_added(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "branch").await?;
    let vcenter = guest.vcenter();
    guest.snapshot("trunk").await?;
    guest.write(&disk, "undone").await?;
    let stale = vcenter.disk(&disk.id).await?.path;
    guest.snapshot("branch").await?;
    let leftover = vcenter.disk(&disk.id).await?.path;

    // The leftover keeps the branch's delta from going with its snapshot, while the newest delta is merged.
    let switches = [
        Switch::RevertLeavesDelta,
        Switch::RemoveHeldDisk,
        Switch::MergeRemovedDelta,
    ];
    let stranded = async {
        guest.revert("trunk").await?;
        guest.write(&disk, "newest").await?;
        guest.list(&[]).await?;
        disk.reaches(&["Retained"]).await?;
        for snapshot in ["trunk", "branch"] {
            vcenter.remove_vm_snapshot(&guest.uuid, snapshot).await?;
        }
        is_stuck(&disk, "DiskAmbiguous").await
    };
    with_switches(&sandbox, &switches, stranded).await?;

    let calls = disk.changes().await?;
    for file in [leftover, stale] {
        after_some_polls(&sandbox).await?;
        let said = text(&condition(&disk.record().await?["status"], "Ready")["message"]);
        ensure!(said.contains("may be a delta that a revert left"), "{said}");
        assert_eq!(disk.changes().await?, calls);
        vcenter.delete_disk_file(&disk.id, &file).await?;
        sandbox.reconciler().restart().await?;
    }
    disk.is_back_with("newest").await
}

pub async fn a_policy_that_cns_ignores_is_put_back_or_reported(sandbox: Sandbox) -> Result {
    let vcenter = sandbox.vcenter();
    let ((guest, disk), (other_guest, refused)) = tokio::try_join!(
        attached(&sandbox, "policy"),
        attached(&sandbox, "no-policy")
    )?;
    let refusal = Rule::task_error("UpdateVStorageObjectPolicy_Task", "InvalidArgument");
    vcenter
        .inject(refusal.volume(&refused.id).forever())
        .await?;
    vcenter.switch(Switch::RegisterIgnoresPolicy, true).await?;
    let returned = async {
        tokio::try_join!(guest.list(&[]), other_guest.list(&[]))?;
        tokio::try_join!(disk.is_back_with("first"), refused.is_back_with("first"))
    };
    let returned = returned.await;
    vcenter.switch(Switch::RegisterIgnoresPolicy, false).await?;
    returned?;
    let volume = vcenter.volume(&disk.id).await?;
    assert_eq!(volume.storage_policy_id, STORAGE_POLICY);
    let warning = condition(&refused.record().await?["status"], "PolicyNotRestored");
    assert!(
        text(&warning["message"]).contains(STORAGE_POLICY),
        "{warning}"
    );
    Ok(())
}

pub async fn another_id_is_stored_and_keeps_every_finalizer(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "new-id").await?;
    guest.vcenter().switch(Switch::KeepId, false).await?;
    guest.list(&[]).await?;
    let stuck = is_stuck(&disk, "VolumeIdChanged").await;
    guest.vcenter().switch(Switch::KeepId, true).await?;
    stuck?;
    let now = guest.vcenter().disk(&disk.id).await?;
    assert_eq!(
        disk.record().await?["status"]["returnedVolumeID"],
        now.fcd_id
    );
    assert!(
        now.in_cns && now.fcd_id != disk.id && now.token == "first",
        "{now:?}"
    );
    Ok(())
}
