//! What VM snapshots, reverts and merges do to a disk's files.

use volwarden_vsphere::{DatastorePath, Disk};

use super::{Check, Feature};
use crate::check::{Answer, Finding, Seen, Stop, require, way};
use crate::lab::Lab;

pub const CHECKS: &[Check] = &[
    Check::new(
        "snapshot-devices",
        |lab| Box::pin(devices(lab)),
        "Each snapshot has its own `config.hardware.device`",
    )
    .risks(Feature::Ownership, "A disk that a snapshot holds is taken for free"),
    Check::new(
        "snapshot-kind",
        |lab| Box::pin(kind(lab)),
        "After a snapshot the VM runs on the same file, or on a delta that names its `parent`",
    )
    .risks(Feature::Ownership, "A delta is taken for a base disk")
    .detects(&["seSparseDeltas", "nativeSnapshots", "nativeShowsParent"]),
    Check::new(
        "file-uuid",
        |lab| Box::pin(file_uuid(lab)),
        "`QueryVirtualDiskUuid` and a device's `backing.uuid` agree, also for a delta and a disk in use",
    )
    .risks(Feature::Ownership, "A return waits, or ends in `DiskLost`"),
    Check::new(
        "file-parent",
        |lab| Box::pin(file_parent(lab)),
        "`QueryVirtualDiskInfo_Task` gives each file's parent as a datastore path",
    )
    .risks(Feature::Ownership, "A return waits"),
    Check::new(
        "snapshots-merge",
        |lab| Box::pin(merge(lab)),
        "Removing every snapshot leaves an attached disk on its base file",
    )
    .risks(Feature::Ownership, "A return ends in `NeedsConsolidation`"),
    Check::new(
        "remove-held-disk",
        |lab| Box::pin(remove_held(lab)),
        "Removing a disk that a snapshot holds is refused, or keeps its files",
    )
    .risks(Feature::Ownership, "A detach loses the writes since the snapshot")
    .detects(&["removeHeldDisk"]),
    Check::new(
        "removed-delta",
        |lab| Box::pin(removed_delta(lab)),
        "A removed disk's delta is merged with its last snapshot, or when it is added again and consolidated",
    )
    .risks(Feature::Ownership, "A return ends in `NeedsConsolidation`")
    .detects(&["removeHeldDisk", "mergeRemovedDelta"]),
    Check::new(
        "revert-later-disk",
        |lab| Box::pin(revert_later_disk(lab)),
        "A revert to before an attach keeps the disk's file, on the VM or off it",
    )
    .risks(Feature::Ownership, "A revert destroys a claim's disk")
    .detects(&["revertKeepsLaterDisk"]),
    Check::new(
        "revert-delta",
        |lab| Box::pin(revert_delta(lab)),
        "A revert may leave the delta that it abandons on the datastore, which then needs a person",
    )
    .detects(&["revertLeavesDelta", "nativeSnapshots"]),
];

async fn devices(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    let file = lab.plain_disk(&vm).await?;
    lab.snapshot(&vm).await?;
    lab.add(&vm, &file).await?;
    let uuid = lab.device(&vm).await?.uuid;
    lab.snapshot(&vm).await?;
    let snapshots = lab.read(&vm).await?.snapshots;
    let [before, after] = &snapshots[..] else {
        return Err(Stop::Fails("the tree does not have both snapshots"));
    };
    require(before.disks.is_empty(), "a snapshot shows a later disk")?;
    let has_it = matches!(&after.disks[..], [disk] if disk.uuid == uuid);
    require(has_it, "a snapshot does not show its disk")?;
    Ok(Seen::Holds)
}

async fn kind(lab: &mut Lab<'_>) -> Finding {
    let (vm, base) = lab.vm_with_disk().await?;
    lab.snapshot(&vm).await?;
    let disk = lab.device(&vm).await?;
    if top(&disk)? == &base {
        let shown = disk.chain.len() > 1;
        return Ok(way(
            shown,
            "native, and shown as a parent",
            "native, with no parent",
        ));
    }
    require(
        disk.chain.last() == Some(&base),
        "the delta does not name its parent",
    )?;
    let devices = lab.scaffold.property(&vm, "config.hardware.device").await?;
    let devices = devices.iter().flat_map(|it| it.element().elements());
    let is_sparse = devices.filter_map(|it| it.child("backing")).any(|backing| {
        backing.kind() == Some("VirtualDiskSeSparseBackingInfo")
            || backing.text_of("deltaDiskFormat") == Some("seSparseFormat")
    });
    Ok(way(is_sparse, "an SE-sparse delta", "a delta"))
}

async fn file_uuid(lab: &mut Lab<'_>) -> Finding {
    let (vm, _) = lab.vm_with_disk().await?;
    let uuid = lab.device(&vm).await?.uuid;
    require(uuid.is_some(), "the device shows no UUID")?;
    lab.snapshot(&vm).await?;
    lab.power_on(&vm).await?;
    let disk = lab.device(&vm).await?;
    require(disk.uuid == uuid, "a snapshot changes the device's UUID")?;
    for file in &disk.chain {
        let in_file = lab.client.disk_uuid(file).await.tested()?;
        require(in_file == uuid, "a file has another UUID than its device")?;
    }
    Ok(Seen::Holds)
}

async fn file_parent(lab: &mut Lab<'_>) -> Finding {
    let (vm, _) = lab.vm_with_disk().await?;
    lab.snapshot(&vm).await?;
    let chain = lab.device(&vm).await?.chain;
    for (index, file) in chain.iter().enumerate() {
        let parent = lab.client.disk_parent(file).await.tested()?;
        let agrees = parent.as_ref() == chain.get(index + 1);
        require(agrees, "it gives another parent than the device does")?;
    }
    Ok(Seen::Holds)
}

async fn merge(lab: &mut Lab<'_>) -> Finding {
    let (vm, base) = lab.vm_with_disk().await?;
    lab.snapshot(&vm).await?;
    lab.read(&vm).await?;
    lab.client.remove_all_snapshots(&vm).await.tested()?;
    require(
        lab.device(&vm).await?.chain == [base],
        "the disk still has a delta",
    )?;
    Ok(Seen::Holds)
}

async fn remove_held(lab: &mut Lab<'_>) -> Finding {
    let (vm, _) = lab.vm_with_disk().await?;
    lab.snapshot(&vm).await?;
    let chain = lab.device(&vm).await?.chain;
    let refused = lab.try_remove(&vm).await?.was_refused()?;
    for file in &chain {
        require(exists(lab, file).await?, "a file was deleted")?;
    }
    Ok(way(refused, "it is refused", "it is allowed"))
}

async fn removed_delta(lab: &mut Lab<'_>) -> Finding {
    let (vm, base) = lab.vm_with_disk().await?;
    lab.snapshot(&vm).await?;
    let delta = top(&lab.device(&vm).await?)?.clone();
    if lab.try_remove(&vm).await?.was_refused()? {
        return Err(Stop::Skipped(
            "a disk that a snapshot holds cannot be removed",
        ));
    }
    if delta == base {
        return Err(Stop::Skipped("snapshots make no delta"));
    }
    lab.client.remove_all_snapshots(&vm).await?;
    require(exists(lab, &base).await?, "the base was deleted")?;
    if !exists(lab, &delta).await? {
        return Ok(Seen::Way("it goes with the snapshot"));
    }
    lab.try_add(&vm, &delta).await?.tested()?;
    lab.client.consolidate_disks(&vm).await.tested()?;
    require(
        lab.device(&vm).await?.chain == [base],
        "consolidating does not merge it",
    )?;
    Ok(Seen::Way(
        "it stays until it is added again and consolidated",
    ))
}

async fn revert_later_disk(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    let file = lab.plain_disk(&vm).await?;
    let snapshot = lab.snapshot(&vm).await?;
    lab.add(&vm, &file).await?;
    lab.revert(&vm, &snapshot).await?;
    let is_dropped = lab.read(&vm).await?.disks.is_empty();
    require(exists(lab, &file).await?, "the file was deleted")?;
    Ok(way(
        is_dropped,
        "the disk is dropped",
        "the disk stays on the VM",
    ))
}

async fn revert_delta(lab: &mut Lab<'_>) -> Finding {
    let (vm, base) = lab.vm_with_disk().await?;
    let snapshot = lab.snapshot(&vm).await?;
    let delta = top(&lab.device(&vm).await?)?.clone();
    if delta == base {
        return Err(Stop::Skipped("snapshots make no delta"));
    }
    lab.revert(&vm, &snapshot).await?;
    // The new delta may take the name of the one that was deleted.
    let is_left = top(&lab.device(&vm).await?)? != &delta && exists(lab, &delta).await?;
    Ok(way(is_left, "it is left", "it is deleted"))
}

pub fn top(disk: &Disk) -> Result<&DatastorePath, Stop> {
    (disk.chain.first()).ok_or(Stop::Blocked("the device names no file"))
}

async fn exists(lab: &Lab<'_>, file: &DatastorePath) -> Result<bool, Stop> {
    Ok(lab.client.disk_uuid(file).await?.is_some())
}
