//! Snapshots, reverts and deletions, with a token written at each step as the guest would.

use std::collections::BTreeSet;

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, ensure, ensure_eq, eventually,
    stand_ins::vm_operator::{RevertStep, SKIP_DELETE, STALL_REVERT},
    vcenter::{Switch, found},
};

use super::guest::{
    CLAIM_FINALIZER, Disk, Guest, OWNERSHIP, SNAPSHOT, VM, after_some_polls, attached,
    has_finalizer, text,
};

/// Where a disk that a snapshot holds waits, depending on whether vSphere lets it off the VM.
const HELD: [&str; 2] = ["Retained", "DetachBlocked"];

pub async fn all_with(sandbox: Sandbox, switch: Switch, on: bool) -> Result {
    sandbox.vcenter().switch(switch, on).await?;
    let told = tokio::try_join!(
        snapshot_write_detach_and_snapshot_deletion(sandbox.clone()),
        reverts_backwards_and_forwards_across_an_attach(sandbox.clone()),
        deleting_a_vm_that_has_snapshots(sandbox.clone()),
        deleting_the_namespace(sandbox.clone()),
        snapshots_and_moves_made_in_vcenter(sandbox.clone()),
    );
    sandbox.vcenter().switch(switch, !on).await?;
    told.map(drop)
}

pub async fn nothing_is_lost_if_native_snapshots_show_as_parents(sandbox: Sandbox) -> Result {
    let vcenter = sandbox.vcenter();
    vcenter.switch(Switch::NativeShowsParent, true).await?;
    let told = Box::pin(all_with(sandbox.clone(), Switch::NativeSnapshots, true)).await;
    vcenter.switch(Switch::NativeShowsParent, false).await?;
    told
}

async fn is_on(sandbox: &Sandbox, switch: &str) -> Result<bool> {
    Ok(sandbox.vcenter().state().await?.switches[switch])
}

/// Takes the claim off the VM, as a user whose VM cannot give up disks while it runs would.
async fn detach(guest: &Guest) -> Result {
    if !is_on(guest.ns.sandbox(), "hotRemove").await? {
        guest.power_off().await?;
    }
    guest.list(&[]).await
}

pub async fn snapshot_write_detach_and_snapshot_deletion(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "snapshot").await?;
    guest.snapshot("nightly").await?;
    assert_eq!(
        disk.record().await?["status"]["diskChain"]
            .as_array()
            .map(Vec::len),
        Some(2)
    );
    guest.write(&disk, "second").await?;
    detach(&guest).await?;
    let status = disk.reaches(&HELD).await?;
    assert_eq!(status["ownershipState"], "VM_MANAGED");
    assert!(
        status["conditions"].to_string().contains("nightly"),
        "{status}"
    );
    assert!(guest.is_held().await?);

    guest.ns.delete(SNAPSHOT, "nightly").await?;
    guest.ns.gone(SNAPSHOT, "nightly").await?;
    disk.is_back_with("second").await
}

pub async fn reverts_backwards_and_forwards_across_an_attach(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("revert").await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.snapshot("before").await?;
    guest.attach(&disk).await?;
    guest.write(&disk, "kept").await?;
    guest.snapshot("after").await?;
    guest.write(&disk, "undone").await?;

    guest.revert("before").await?;
    if disk.reaches(&HELD).await?["vmName"].is_null() {
        assert_eq!(
            disk.record().await?["status"]["retainedBy"]["snapshots"],
            json!(["after"])
        );
        let calls = disk.changes().await?;
        guest.revert("after").await?;
        disk.reaches(&["Attached"]).await?;
        assert_eq!(disk.changes().await?, calls, "re-adoption calls nothing");
    } else {
        guest.revert("after").await?;
    }
    disk.reaches(&["Attached"]).await?;
    guest.attached("data").await?;
    assert_eq!(disk.metadata().await?["labels"][OWNERSHIP], "vm-owned");
    assert_eq!(guest.read(&disk).await?, "kept");

    guest.write(&disk, "last").await?;
    ns.delete(VM, "db").await?;
    if is_on(&sandbox, "revertLeavesDelta").await? {
        // The base disk is the parent of what the revert left, and S4 forbids registering it.
        let status = disk.reaches(&["DiskAmbiguous"]).await?;
        assert_eq!(status["abandonedFiles"].as_array().map(Vec::len), Some(1));
        is_intact(&guest, &disk, "last").await?;
        let left = status["abandonedFiles"][0].as_str().unwrap_or_default();
        let remedy = "which was left behind; move that delta to another folder";
        assert!(
            status["conditions"].to_string().contains(remedy),
            "{status}"
        );
        guest.vcenter().delete_disk_file(&disk.id, left).await?;
    }
    disk.is_back_with("last").await
}

async fn is_intact(guest: &Guest, disk: &Disk, token: &str) -> Result {
    let contents = guest.vcenter().read_token(&disk.id).await?;
    assert_eq!((contents.lost, contents.token.as_str()), (false, token));
    assert!(guest.is_held().await? && has_finalizer(&disk.metadata().await?, CLAIM_FINALIZER));
    Ok(())
}

pub async fn deleting_a_vm_that_has_snapshots(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "delete-vm").await?;
    guest.snapshot("one").await?;
    guest.write(&disk, "second").await?;
    guest.vcenter().snapshot_vm(&guest.uuid, "by hand").await?;
    guest.write(&disk, "third").await?;
    guest.ns.delete(VM, "db").await?;
    guest.ns.gone(VM, "db").await?;
    assert!(found(guest.vcenter().vm(&guest.uuid).await)?.is_none());
    guest.ns.gone(SNAPSHOT, "one").await?;
    disk.is_back_with("third").await
}

pub async fn deleting_the_namespace(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "delete-namespace").await?;
    disk.retain().await?;
    guest.snapshot("one").await?;
    guest.write(&disk, "second").await?;
    guest.ns.delete("Namespace", guest.ns.name()).await?;
    guest.ns.gone("Namespace", guest.ns.name()).await?;
    disk.is_in_cns_with("second").await
}

pub async fn snapshots_and_moves_made_in_vcenter(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "by-hand").await?;
    let vcenter = guest.vcenter();
    let chain_is_current = || {
        eventually("the record has the VM's chain", || async {
            // A native snapshot's file is not in the device's own chain.
            let machine = guest.machine().await?;
            let in_snapshots = machine.snapshots.iter().flat_map(|it| &it.disks);
            let devices = machine.disks.iter().chain(in_snapshots);
            let files = (devices.filter(|device| device.original_volume_id == disk.id))
                .flat_map(|device| &device.chain);
            let recorded = disk.record().await?["status"]["diskChain"].take();
            let recorded: BTreeSet<String> = serde_json::from_value(recorded)?;
            ensure_eq!(recorded, files.cloned().collect::<BTreeSet<_>>());
            Ok(())
        })
    };
    vcenter.snapshot_vm(&guest.uuid, "<by hand>").await?;
    guest.write(&disk, "second").await?;
    chain_is_current().await?;
    vcenter.move_vm(&guest.uuid, "datastore2").await?;
    if is_on(&sandbox, "moveChangesUuid").await? {
        disk.reaches(&["DiskLost"]).await?;
        is_intact(&guest, &disk, "second").await?;
        disk.answer(&vcenter.disk(&disk.id).await?.path).await?;
    }
    chain_is_current().await?;
    vcenter
        .remove_vm_snapshot_unconsolidated(&guest.uuid, "<by hand>")
        .await?;
    detach(&guest).await?;
    disk.is_back_with("second").await?;
    assert_eq!(vcenter.volume(&disk.id).await?.datastore, "datastore2");
    Ok(())
}

pub async fn nothing_changes_at_any_step_of_a_revert(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("slow-revert").await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.snapshot("before").await?;
    guest.attach(&disk).await?;
    guest.write(&disk, "loose").await?;
    let calls = disk.changes().await?;
    let stall = |step: Option<RevertStep>| json!({"metadata": {"annotations": {STALL_REVERT: step.map(RevertStep::name)}}});
    ns.patch(SNAPSHOT, "before", &stall(Some(RevertStep::DisksReverted)))
        .await?;
    guest
        .patch(json!({"spec": {"currentSnapshotName": "before"}}))
        .await?;
    let reasons = [
        "Reverting",
        "AttachmentOutOfDate",
        "VmStatusEmpty",
        "AttachmentOutOfDate",
    ];
    for (step, reason) in RevertStep::ALL.into_iter().zip(reasons) {
        ns.patch(SNAPSHOT, "before", &stall(Some(step))).await?;
        disk.reaches(&[reason]).await?;
        assert!(guest.is_held().await?, "after {}", step.name());
        assert_eq!(disk.changes().await?, calls, "after {}", step.name());
    }
    ns.patch(SNAPSHOT, "before", &stall(None)).await?;
    disk.is_back_with("loose").await
}

pub async fn a_vm_that_outlives_its_object_keeps_its_snapshots(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "skip-delete").await?;
    guest.vcenter().snapshot_vm(&guest.uuid, "precious").await?;
    guest.annotate(SKIP_DELETE, Some("true")).await?;
    guest.ns.delete(VM, "db").await?;
    disk.reaches(&HELD).await?;
    assert!(guest.machine().await?.snapshot("precious").is_some());
    guest
        .vcenter()
        .remove_vm_snapshot(&guest.uuid, "precious")
        .await?;
    guest.ns.gone(VM, "db").await?;
    disk.is_back_with("first").await
}

pub async fn a_retained_disk_goes_back_to_its_vm_and_then_all_rests(sandbox: Sandbox) -> Result {
    sandbox
        .vcenter()
        .switch(Switch::RemoveHeldDisk, true)
        .await?;
    let (guest, disk) = attached(&sandbox, "retained").await?;
    guest.snapshot("nightly").await?;
    guest.write(&disk, "newest").await?;
    guest.list(&[]).await?;
    disk.reaches(&["Retained"]).await?;
    sandbox
        .vcenter()
        .switch(Switch::RemoveHeldDisk, false)
        .await?;
    guest.attach(&disk).await?;
    assert_eq!(guest.read(&disk).await?, "newest");
    eventually("its transitions are events on the claim", || async {
        let reasons: Vec<_> = guest
            .ns
            .list("Event")
            .await?
            .iter()
            .map(|event| text(&event["reason"]))
            .collect();
        ensure!(
            ["Attaching", "Attached", "Detaching", "Retained"]
                .iter()
                .all(|reason| reasons.iter().any(|seen| seen == reason)),
            "{reasons:?}"
        );
        Ok(())
    })
    .await?;

    // A restart makes the job plan every VM afresh, and it must find nothing to write.
    let writes = || async {
        let cluster = sandbox
            .proxy()
            .writes()
            .into_iter()
            .filter(|write| write.namespace == guest.ns.name());
        Result::<_>::Ok((
            cluster.filter(|write| write.resource != "events").count(),
            disk.changes().await?,
        ))
    };
    after_some_polls(&sandbox).await?;
    let before = writes().await?;
    sandbox.reconciler().restart().await?;
    after_some_polls(&sandbox).await?;
    after_some_polls(&sandbox).await?;
    assert_eq!(writes().await?, before);
    Ok(())
}
