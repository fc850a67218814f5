//! Trouble that is someone else's, or that passes, holds up no detach and no return.

use parking_lot::Mutex;
use volwarden_sandbox::{
    Result, Sandbox, ensure, ensure_eq, eventually,
    vcenter::{Fault, Gate, NewVolume, Rule, Switch},
};

use super::{
    guest::{ATTACHMENT, Disk, Guest, attached, condition, text},
    through_cns::{attached_through_cns, detached},
};

const RECONFIGURE: &str = "ReconfigVM_Task";
const READ_UUID: &str = "QueryVirtualDiskUuid";
/// A task that could be about any disk, since a task does not say which.
const ATTACH: &str = "CnsAttachVolume";
const MANY: usize = 201;

async fn attached_in_cns(sandbox: &Sandbox, namespace: &str) -> Result<(Guest, Disk)> {
    let ns = sandbox.namespace(namespace).await?;
    let (guest, disk) = tokio::try_join!(Guest::opted_out(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.list(&["data"]).await?;
    attached_through_cns(&guest, &disk).await?;
    Ok((guest, disk))
}

pub async fn another_users_task_stalls_no_detach(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached_in_cns(&sandbox, "others-task").await?;
    let task = guest.vcenter().start_others_task(ATTACH, None).await?;
    guest.list(&[]).await?;
    let outcome = detached(&disk).await;
    guest.vcenter().end_others_task(&task).await?;
    outcome
}

pub async fn an_endless_stream_of_our_users_tasks_stalls_no_detach(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached_in_cns(&sandbox, "own-tasks").await?;
    let vcenter = guest.vcenter();
    let running = Mutex::new(vcenter.start_own_users_task(ATTACH).await?);
    guest.list(&[]).await?;
    // Each task starts before the last one ends.
    let outcome = eventually("the claim is no longer marked as used", || async {
        let next = vcenter.start_own_users_task(ATTACH).await?;
        let last = std::mem::replace(&mut *running.lock(), next);
        vcenter.end_others_task(&last).await?;
        let markers = disk.metadata().await?["annotations"].to_string();
        let entry = guest.entry("data").await?;
        ensure!(!markers.contains("usedby-vm"), "its entry is {entry}");
        Ok(())
    })
    .await;
    vcenter.end_others_task(&running.into_inner()).await?;
    outcome?;
    detached(&disk).await
}

pub async fn passing_faults_do_not_block_a_detach(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "passing").await?;
    let vcenter = guest.vcenter();
    vcenter.snapshot_vm(&guest.uuid, "backup").await?;
    let busy = Rule::task_error(RECONFIGURE, "TaskInProgress").vm(&guest.uuid);
    let busy = vcenter.inject(busy.times(3)).await?;
    vcenter.switch(Switch::RemoveHeldDisk, true).await?;
    guest.list(&[]).await?;
    let retained = disk.reaches(&["Retained"]).await;
    vcenter.switch(Switch::RemoveHeldDisk, false).await?;
    retained?;
    ensure_eq!(busy.state().await?.fired, 3);

    let mut blamed = sandbox.proxy().writes();
    blamed.retain(|write| {
        write.namespace == guest.ns.name() && write.body.to_string().contains("DetachBlocked")
    });
    ensure!(blamed.is_empty(), "it blamed the snapshot: {blamed:#?}");
    Ok(())
}

pub async fn a_blocked_detach_quotes_vcenter(sandbox: Sandbox) -> Result {
    const WORDS: &str = "Cannot remove virtual disk because it is part of a snapshot";

    let (guest, disk) = attached(&sandbox, "blocked").await?;
    let vcenter = guest.vcenter();
    vcenter.snapshot_vm(&guest.uuid, "backup").await?;
    let refusal = Rule::task_error(RECONFIGURE, Fault::new("InvalidState", WORDS));
    let refusal = vcenter.inject(refusal.vm(&guest.uuid).forever()).await?;
    guest.list(&[]).await?;
    let status = disk.reaches(&["DetachBlocked"]).await?;
    let message = text(&condition(&status, "Ready")["message"]);
    ensure!(
        message.contains(WORDS) && message.contains("\"backup\""),
        "it says: {message}"
    );

    refusal.release().await?;
    vcenter.remove_vm_snapshot(&guest.uuid, "backup").await?;
    disk.is_back_with("first").await
}

pub async fn a_blocked_detach_keeps_no_deleted_attachment(sandbox: Sandbox) -> Result {
    let (owned, in_cns) = tokio::try_join!(
        attached(&sandbox, "kept-owned"),
        attached_in_cns(&sandbox, "kept-in-cns")
    )?;
    let replace_attachment = async |(guest, disk): &(Guest, Disk)| {
        let vcenter = guest.vcenter();
        vcenter.snapshot_vm(&guest.uuid, "backup").await?;
        guest.list(&[]).await?;
        eventually("the detach is blocked", || async {
            let status = guest.ns.get(ATTACHMENT, "db").await?["status"].to_string();
            ensure!(status.contains("DetachBlocked"), "{status}");
            Ok(())
        })
        .await?;
        guest.ns.delete(ATTACHMENT, "db").await?;
        let other = Disk::create(&guest.ns, "logs").await?;
        guest.list(&["logs"]).await?;
        guest.attached(&other.claim).await?;

        vcenter.remove_vm_snapshot(&guest.uuid, "backup").await?;
        eventually("the disk has left the VM", || async {
            let left = vcenter.disk(&disk.id).await?;
            ensure!(left.in_cns && left.attached_to.is_empty(), "{left:?}");
            Ok(())
        })
        .await
    };
    tokio::try_join!(replace_attachment(&owned), replace_attachment(&in_cns))?;
    owned.1.is_back_with("first").await?;
    detached(&in_cns.1).await
}

/// An attached disk, in a folder that no other test uses.
async fn in_own_folder(sandbox: &Sandbox, namespace: &str) -> Result<(Guest, Disk)> {
    let ns = sandbox.namespace(namespace).await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    let path = beside(&disk, "data");
    guest.vcenter().move_disk(&disk.id, &path).await?;
    guest.attach(&disk).await?;
    guest.write(&disk, "first").await?;
    Ok((guest, disk))
}

fn beside(disk: &Disk, name: &str) -> String {
    format!("[datastore1] {}/{name}.vmdk", disk.ns.name())
}

async fn make_unreadable(guest: &Guest, volume: &str) -> Result<Gate> {
    let rule = Rule::soap_fault(READ_UUID, "FileLocked").volume(volume);
    Ok(guest.vcenter().inject(rule.forever()).await?)
}

/// Gives the disk many neighbours, detaches it, and renames its file before the reconciler hears that it is off the VM.
async fn detach_and_rename(guest: &Guest, disk: &Disk) -> Result<Gate> {
    let vcenter = guest.vcenter();
    for number in 0..MANY {
        let path = beside(disk, &format!("neighbour{number}"));
        vcenter.create_disk(&path, "theirs").await?;
    }
    let removal = Rule::hold(RECONFIGURE).after().vm(&guest.uuid);
    let removal = vcenter.inject(removal).await?;
    guest.list(&[]).await?;
    removal.fired().await?;
    let path = beside(disk, "renamed");
    vcenter.move_disk(&disk.id, &path).await?;
    Ok(removal)
}

pub async fn an_unreadable_neighbour_holds_up_no_return(sandbox: Sandbox) -> Result {
    let (guest, disk) = in_own_folder(&sandbox, "bad-neighbour").await?;
    let vcenter = guest.vcenter();
    let neighbour = NewVolume::named("corrupt", "another-cluster");
    let neighbour = vcenter.create_volume(neighbour).await?.id;
    let path = beside(&disk, "corrupt");
    vcenter.move_disk(&neighbour, &path).await?;
    let _unreadable = make_unreadable(&guest, &neighbour).await?;
    guest.list(&[]).await?;
    disk.is_back_with("first").await
}

pub async fn a_renamed_disk_is_found_among_many_neighbours(sandbox: Sandbox) -> Result {
    let (guest, disk) = in_own_folder(&sandbox, "crowded").await?;
    detach_and_rename(&guest, &disk).await?.release().await?;
    let status = disk.reaches(&["InCns", "DiskLost"]).await?;
    ensure_eq!(condition(&status, "Ready")["reason"], "InCns");
    ensure_eq!(status["diskPath"], beside(&disk, "renamed"));
    disk.is_back_with("first").await
}

pub async fn an_unread_file_is_named_and_no_loss_is_claimed(sandbox: Sandbox) -> Result {
    let (guest, disk) = in_own_folder(&sandbox, "unread").await?;
    let removal = detach_and_rename(&guest, &disk).await?;
    let unreadable = make_unreadable(&guest, &disk.id).await?;
    removal.release().await?;
    let reason = eventually("the volume says why it waits", || async {
        let mut ready = condition(&disk.record().await?["status"], "Ready");
        let names_it = text(&ready["message"]).contains("renamed.vmdk");
        ensure!(names_it || ready["reason"] == "DiskLost", "it is {ready}");
        Ok(ready["reason"].take())
    });
    ensure!(
        reason.await? != "DiskLost",
        "it claims that the disk is lost"
    );
    unreadable.release().await?;
    disk.is_back_with("first").await
}
