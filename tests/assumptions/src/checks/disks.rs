//! First Class Disks, as the audit reads and repairs them.

use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{FaultKind, VolumeId};

use super::{Check, Feature};
use crate::check::{Answer, Finding, Seen, Stop, given, require, way};
use crate::cleanup::{delete_fcd, delete_file};
use crate::lab::Lab;

pub const CHECKS: &[Check] = &[
    Check::new(
        "fcd-listed",
        |lab| Box::pin(listed(lab)),
        "`ListVStorageObject` lists a datastore's FCDs, whether or not CNS knows them",
    )
    .risks(Feature::Audit, "`unregistered-disk` misses some, and a lost disk waits for its turn to be read"),
    Check::new(
        "fcd-elsewhere",
        |lab| Box::pin(elsewhere(lab)),
        "`RetrieveVStorageObject` answers `NotFound` on a datastore that lacks the disk",
    )
    .risks(Feature::OrphanRemoval, "An orphan stays `Unverified`"),
    Check::new(
        "fcd-files-gone",
        |lab| Box::pin(files_gone(lab)),
        "`RetrieveVStorageObject` answers `NotFound` once a disk's files are gone, though the catalog may still list the disk",
    )
    .risks(Feature::Audit, "`missing-disk` is missed")
    .detects(&["staleCatalog"]),
    Check::new(
        "fcd-consumer",
        |lab| Box::pin(consumer(lab)),
        "An FCD has a `consumerId` while a VM has it, and only then",
    )
    .risks(Feature::OrphanRemoval, "Only Kubernetes and vCenter's refusal show that a disk is in use"),
    Check::new(
        "fcd-holder",
        |lab| Box::pin(holder(lab)),
        "`RetrieveVStorageObjectAssociations` gives a VM's managed object id as `vmId`",
    )
    .risks(Feature::Audit, "A VM outside the cluster that holds a disk is not reported"),
    Check::new(
        "fcd-device-id",
        |lab| Box::pin(device_id(lab)),
        "A disk on a VM has its volume's id in `vDiskId`, however it was attached",
    )
    .risks(Feature::Audit, "A false `missing-attachment`, and a missed `stray-attachment`"),
    Check::new(
        "fcd-outlives-vm",
        |lab| Box::pin(outlives_vm(lab)),
        "An FCD that has `keepAfterDeleteVm` outlives a VM that is destroyed with it",
    )
    .risks(Feature::Audit, "A disk can die with its VM, with no `dies-with-vm`"),
    Check::new(
        "fcd-flags",
        |lab| Box::pin(flags(lab)),
        "`SetVStorageObjectControlFlags` sets its flag and leaves the others",
    )
    .risks(Feature::Repair, "The repair of `dies-with-vm` fails, or clears another flag"),
    Check::new(
        "fcd-flags-attached",
        |lab| Box::pin(flags_attached(lab)),
        "At worst `SetVStorageObjectControlFlags` refuses an attached disk, with `InvalidState`",
    )
    .risks(Feature::Repair, "The repair of `dies-with-vm` fails")
    .detects(&["flagsNeedDetach"]),
];

async fn listed(lab: &mut Lab<'_>) -> Finding {
    let ids = [lab.volume().await?, lab.volume().await?];
    lab.client.remove_keeping_disk(&ids[1]).await?;
    let listed = lab.client.fcd_ids(&lab.site.home.url).await.tested()?;
    require(listed.contains(&ids[0]), "a volume's FCD is left out")?;
    require(
        listed.contains(&ids[1]),
        "an FCD that CNS does not know is left out",
    )?;
    Ok(Seen::Holds)
}

async fn elsewhere(lab: &mut Lab<'_>) -> Finding {
    let mut urls = lab.client.datastore_urls().await?;
    urls.remove(&lab.site.home.url);
    let urls: Vec<_> = urls.iter().map(String::as_str).collect();
    let states = lab.client.datastore_states(&urls).await?;
    let mut others = urls.iter().zip(states);
    let other = others.find(|(_, state)| state.as_ref().is_ok_and(|it| it.space.is_some()));
    let (other, _) = other.ok_or(Stop::Skipped("vCenter shows no other datastore"))?;
    let id = lab.volume().await?;
    let found = lab.client.fcd(&id, other).await.tested()?;
    require(found.is_none(), "it finds the disk there too")?;
    Ok(Seen::Holds)
}

async fn files_gone(lab: &mut Lab<'_>) -> Finding {
    let (id, home) = (lab.volume().await?, &lab.site.home);
    let (file, _) = lab.locate(&id).await?;
    lab.client.remove_keeping_disk(&id).await?;
    delete_file(lab.scaffold, &lab.record.scratch, &file).await?;
    let (found, listed) = (
        lab.client.fcd(&id, &home.url).await,
        lab.client.fcd_ids(&home.url).await,
    );
    // The catalog may drop its entry only at its next reconcile, which is for the whole datastore and so not ours to start.
    drop(delete_fcd(lab.scaffold, &id, &home.moref()).await);
    require(found.tested()?.is_none(), "it still finds the disk")?;
    Ok(way(
        listed?.contains(&id),
        "the catalog still lists it",
        "the catalog drops it",
    ))
}

async fn consumer(lab: &mut Lab<'_>) -> Finding {
    let ((vm, id), url) = (lab.vm_with_volume().await?, &lab.site.home.url);
    let attached = lab.fcd(&id, url).await?.consumers;
    require(!attached.is_empty(), "an attached disk has none")?;
    lab.client.detach(&id, &vm).await.unless_interrupted()?;
    let detached = lab.fcd(&id, url).await?.consumers;
    require(detached.is_empty(), "a detached disk has one")?;
    Ok(Seen::Holds)
}

async fn holder(lab: &mut Lab<'_>) -> Finding {
    let (vm, id) = lab.vm_with_volume().await?;
    let holders = lab.client.fcd_holders(&id, &lab.site.home.url).await;
    require(holders.tested()? == [vm], "it does not name the VM")?;
    Ok(Seen::Holds)
}

async fn device_id(lab: &mut Lab<'_>) -> Finding {
    let (vm, through_cns) = lab.vm_with_volume().await?;
    let by_path = lab.volume().await?;
    let (file, _) = lab.locate(&by_path).await?;
    lab.add(&vm, &file).await?;
    let disks = lab.read(&vm).await?.disks;
    let shows = |id| disks.iter().any(|disk| disk.fcd_id.as_ref() == Some(id));
    require(shows(&through_cns), "a disk that CNS attached lacks it")?;
    require(
        shows(&by_path),
        "a disk that was added by its path lacks it",
    )?;
    Ok(Seen::Holds)
}

async fn outlives_vm(lab: &mut Lab<'_>) -> Finding {
    let ((vm, id), url) = (lab.vm_with_volume().await?, &lab.site.home.url);
    if !lab.fcd(&id, url).await?.keep_after_delete_vm {
        lab.client.keep_after_delete_vm(&id, url).await?;
    }
    lab.read(&vm).await?;
    lab.scaffold.run("Destroy_Task", &vm, Xml::new()).await?;
    require(
        lab.client.fcd(&id, url).await?.is_some(),
        "it went with the VM",
    )?;
    Ok(Seen::Holds)
}

async fn flags(lab: &mut Lab<'_>) -> Finding {
    let (id, url) = (lab.volume().await?, &lab.site.home.url);
    flag(
        lab,
        "ClearVStorageObjectControlFlags",
        &id,
        "keepAfterDeleteVm",
    )
    .await?;
    flag(
        lab,
        "SetVStorageObjectControlFlags",
        &id,
        "disableRelocation",
    )
    .await?;
    let before = lab.fcd(&id, url).await?;
    let is_ready = before.relocation_disabled && !before.keep_after_delete_vm;
    given(is_ready, "the flags could not be prepared")?;
    lab.client.keep_after_delete_vm(&id, url).await.tested()?;
    let after = lab.fcd(&id, url).await?;
    require(after.keep_after_delete_vm, "the flag is not set")?;
    require(after.relocation_disabled, "another flag was cleared")?;
    Ok(Seen::Holds)
}

async fn flags_attached(lab: &mut Lab<'_>) -> Finding {
    let (_, id) = lab.vm_with_volume().await?;
    match lab
        .client
        .keep_after_delete_vm(&id, &lab.site.home.url)
        .await
    {
        Err(error) if error.is(&FaultKind::InvalidState) => Ok(Seen::Way("it refuses")),
        other => other
            .tested()
            .map(|()| Seen::Way("it takes an attached disk")),
    }
}

async fn flag(
    lab: &mut Lab<'_>,
    method: &'static str,
    id: &VolumeId,
    flag: &str,
) -> Result<(), Stop> {
    let fcds = lab.scaffold.manager("vStorageObjectManager")?;
    let arguments = Xml::new()
        .id("id", id)
        .reference("datastore", &lab.site.home.moref())
        .text("controlFlags", flag);
    lab.scaffold.call(method, &fcds, arguments).await?;
    Ok(())
}
