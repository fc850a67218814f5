//! Finding VMs, and changing their disks.

use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{FaultKind, PowerState};

use super::{Check, Feature};
use crate::check::{Answer, Finding, Seen, Stop, given, require};
use crate::lab::Lab;

pub const CHECKS: &[Check] = &[
    Check::new(
        "vm-found",
        |lab| Box::pin(found(lab)),
        "`FindByUuid` and its datastore's `vm` find a VM, and a destroyed one is `ManagedObjectNotFound`",
    )
    .risks(Feature::Ownership, "A VM is taken for deleted, or a deleted one for unreadable"),
    Check::new(
        "vm-found-as-node",
        |lab| Box::pin(found_as_node(lab)),
        "`FindAllByUuid` finds a VM by its `config.uuid`",
    )
    .risks(Feature::Audit, "A false `node-vm-down`"),
    Check::new(
        "vm-disk-uuid-flag",
        |lab| Box::pin(disk_uuid_flag(lab)),
        "`config.flags.diskUuidEnabled` shows `disk.EnableUUID`",
    )
    .risks(Feature::Audit, "A false `disk-uuid-off`"),
    Check::new(
        "device-keeps-file",
        |lab| Box::pin(keeps_file(lab)),
        "A device change with no `fileOperation` neither creates nor deletes a file, and a removal needs only the \
         device's key and slot",
    )
    .risks(Feature::Ownership, "A detach destroys the disk, or leaves it on the VM"),
    Check::new(
        "device-hot-remove",
        |lab| Box::pin(hot_remove(lab)),
        "A disk can be removed from a running VM, or else once `PowerOffVM_Task` has stopped it",
    )
    .risks(Feature::Ownership, "A disk cannot return")
    .detects(&["hotRemove"]),
    Check::new(
        "change-version",
        |lab| Box::pin(change_version(lab)),
        "Setting `volwarden.fence` in `extraConfig` advances `changeVersion`, and a stale one fails with `ConcurrentAccess`",
    )
    .risks(Feature::Ownership, "A delayed add can land after its attach was cancelled")
    .detects(&["ignoreChangeVersion"]),
];

async fn found(lab: &mut Lab<'_>) -> Finding {
    let (vm, client) = (lab.vm().await?, lab.client);
    let uuid = lab.read(&vm).await?.instance_uuid;
    let by_uuid = client.find_vm(&uuid).await.tested()?;
    require(by_uuid.as_ref() == Some(&vm), "FindByUuid misses it")?;
    let listed = client
        .vms_on_datastore(&lab.site.home.name)
        .await
        .tested()?;
    require(listed.contains(&vm), "its datastore does not list it")?;
    lab.scaffold.run("Destroy_Task", &vm, Xml::new()).await?;
    let is_gone =
        client.vm(&vm).await.tested()?.is_none() && client.find_vm(&uuid).await?.is_none();
    require(is_gone, "a destroyed VM is still found")?;
    Ok(Seen::Holds)
}

async fn found_as_node(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    let uuid = lab.read(&vm).await?.bios_uuid;
    let found = lab.client.find_vms_by_bios_uuid(&uuid).await.tested()?;
    require(found.contains(&vm), "it misses the VM")?;
    Ok(Seen::Holds)
}

async fn disk_uuid_flag(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    require(lab.read(&vm).await?.disk_uuid_enabled, "the flag is off")?;
    Ok(Seen::Holds)
}

async fn keeps_file(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    let file = lab.plain_disk(&vm).await?;
    let files = lab.client.disk_files(&file.folder()).await.tested()?;
    require(
        files == [file.clone()],
        "a search does not list exactly the disk",
    )?;
    lab.try_add(&vm, &file).await?.tested()?;
    let chain = lab.device(&vm).await?.chain;
    require(chain == files, "the VM runs on another file")?;
    lab.try_remove(&vm).await?.tested()?;
    require(
        lab.read(&vm).await?.disks.is_empty(),
        "the disk stays on the VM",
    )?;
    let after = lab.client.disk_files(&file.folder()).await?;
    require(after == files, "a file was created or deleted")?;
    Ok(Seen::Holds)
}

async fn hot_remove(lab: &mut Lab<'_>) -> Finding {
    let (vm, _) = lab.vm_with_disk().await?;
    lab.power_on(&vm).await?;
    given(
        lab.read(&vm).await?.power == PowerState::On,
        "the VM does not run",
    )?;
    let mut way = "it can be removed from a running VM";
    if lab.try_remove(&vm).await?.was_refused()? {
        lab.client.power_off(&vm).await.tested()?;
        lab.try_remove(&vm).await?.tested()?;
        way = "the VM must be off";
    }
    require(
        lab.read(&vm).await?.disks.is_empty(),
        "the disk stays on the VM",
    )?;
    Ok(Seen::Way(way))
}

async fn change_version(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    let stale = lab.read(&vm).await?.change_version;
    let fenced = lab.client.advance_change_version(&vm, &stale).await;
    fenced.unless_interrupted().tested()?;
    require(
        lab.read(&vm).await?.change_version != stale,
        "it does not advance",
    )?;
    match lab.client.advance_change_version(&vm, &stale).await {
        Err(error) if error.is(&FaultKind::ConcurrentAccess) => Ok(Seen::Holds),
        other => other
            .tested()
            .and(Err(Stop::Fails("a stale one is accepted"))),
    }
}
