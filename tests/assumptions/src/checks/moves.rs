//! Moving volumes and VMs between datastores.

use std::slice;

use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{Error, MoRef, Unknown, VolumeId};

use super::returning::set_policy_again;
use super::tasks::is_recognisable;
use super::vm_snapshots::top;
use super::{Check, Feature};
use crate::check::{Answer, Finding, Seen, Stop, given, require, way};
use crate::lab::{Lab, soon};
use crate::site::Place;

pub const CHECKS: &[Check] = &[
    Check::new(
        "datastore-facts",
        |lab| Box::pin(datastore_facts(lab)),
        "`RefreshDatastore` works, and a datastore shows its space, its custom attributes and its hosts' clusters",
    )
    .risks(Feature::Moves, "Every move is refused"),
    Check::new(
        "datastore-volumes",
        |lab| Box::pin(datastore_volumes(lab)),
        "A query by datastore needs no cluster id",
    )
    .risks(Feature::Moves, "An evacuation cannot list what remains"),
    Check::new(
        "policy-compatibility",
        |lab| Box::pin(compatibility(lab)),
        "`/pbm` takes the session in a `vcSessionCookie` header, and `PbmCheckCompatibility` passes a datastore that fits",
    )
    .risks(Feature::Moves, "A volume that has a policy cannot move"),
    Check::new(
        "snapshot-size",
        |lab| Box::pin(snapshot_size(lab)),
        "CNS may say how much space a volume's snapshots take",
    )
    .detects(&["snapshotSizeUnknown"]),
    Check::new(
        "move-keeps-volume",
        |lab| Box::pin(keeps_volume(lab)),
        "`CnsRelocateVolume` keeps the id and the UUID, and afterwards only the target has the FCD",
    )
    .risks(Feature::Moves, "A move fails, or its volume cannot be found"),
    Check::new(
        "move-keeps-snapshots",
        |lab| Box::pin(keeps_snapshots(lab)),
        "A detached volume moves with its CNS snapshots",
    )
    .risks(Feature::Moves, "A move fails, or loses snapshots"),
    Check::new(
        "move-task-listed",
        |lab| Box::pin(task_listed(lab)),
        "A move's task is listed as other CNS tasks are",
    )
    .risks(Feature::Moves, "After a crash, a running move can be taken for finished"),
    Check::new(
        "move-repeated",
        |lab| Box::pin(repeated(lab)),
        "A move to where the volume is gives `AlreadyExists`, at once or in its task",
    )
    .risks(Feature::Moves, "A move that is sent again fails")
    .detects(&["alreadyThereInTask"]),
    Check::new(
        "move-lag",
        |lab| Box::pin(lag(lab)),
        "CNS may go on showing the old datastore after a move",
    )
    .detects(&["cnsLags"]),
    Check::new(
        "move-keep-flag",
        |lab| Box::pin(keep_flag(lab)),
        "A move may clear `keepAfterDeleteVm`, which Volwarden then sets again",
    )
    .detects(&["moveDropsKeepFlag"]),
    Check::new(
        "move-policy",
        |lab| Box::pin(policy(lab)),
        "The policy that is sent with a move is kept, or can be set again",
    )
    .risks(Feature::Moves, "A moved volume loses its policy")
    .detects(&["moveIgnoresPolicy"]),
    Check::new(
        "move-attached",
        |lab| Box::pin(attached(lab)),
        "A volume moves while a running VM has it, and stays attached",
    )
    .risks(Feature::Moves, "A move with `--attached` fails"),
    Check::new(
        "move-attached-snapshots",
        |lab| Box::pin(attached_snapshots(lab)),
        "An attached volume that has snapshots may or may not move. Volwarden does not ask",
    )
    .detects(&["moveAttachedSnapshots"]),
    Check::new(
        "vm-move-uuid",
        |lab| Box::pin(vm_move(lab)),
        "After a VM's storage is moved, its disk's device and file agree on a UUID, which may be new",
    )
    .risks(Feature::Ownership, "A return after a storage move ends in `DiskLost`")
    .detects(&["moveChangesUuid"]),
];

async fn datastore_facts(lab: &mut Lab<'_>) -> Finding {
    let (client, url, host) = (lab.client, &lab.site.home.url, &lab.site.host);
    client.refresh_space(url).await.tested()?;
    let space = client.datastore_state(url).await.tested()?.space;
    require(
        space.is_some_and(|it| it.free_bytes > 0),
        "it shows no free space",
    )?;
    client.suspension_marks(url).await.tested()?;
    let hosts = client.hosts_beside(slice::from_ref(host)).await.tested()?;
    require(
        hosts.iter().any(|(it, _)| it == host),
        "a host cannot be read",
    )?;
    Ok(Seen::Holds)
}

async fn datastore_volumes(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume().await?;
    let found = soon(async || {
        let volumes = lab.client.datastore_volumes(&lab.site.home.url).await?;
        Ok(volumes.into_iter().find(|volume| volume.id == id))
    });
    require(found.await.tested()?.is_some(), "it misses a volume")?;
    Ok(Seen::Holds)
}

async fn compatibility(lab: &mut Lab<'_>) -> Finding {
    let objections = (lab
        .client
        .policy_objections(lab.policy()?, &lab.site.home.url))
    .await;
    given(
        objections.tested()?.is_empty(),
        "the datastore does not satisfy --storage-policy",
    )?;
    Ok(Seen::Holds)
}

async fn snapshot_size(lab: &mut Lab<'_>) -> Finding {
    let id = lab.volume().await?;
    lab.client.create_snapshot(&id, "scratch").await?;
    let size = lab.listed(&id).await?.snapshot_bytes;
    Ok(way(size.is_some(), "it says", "it does not say"))
}

async fn keeps_volume(lab: &mut Lab<'_>) -> Finding {
    let target = target(lab).await?;
    let id = lab.volume().await?;
    let (_, uuid) = lab.locate(&id).await?;
    relocate(lab, &id, target, None).await.tested()?;
    let moved = lab.client.fcd_details(&id, &target.url).await?;
    let moved = moved.ok_or(Stop::Fails("the target does not have the FCD"))?;
    require(moved.uuid == uuid, "the disk has another UUID")?;
    let stayed = lab.client.fcd(&id, &lab.site.home.url).await?;
    require(stayed.is_none(), "the source still has the FCD")?;
    lab.listed(&id).await?;
    Ok(Seen::Holds)
}

async fn keeps_snapshots(lab: &mut Lab<'_>) -> Finding {
    let target = target(lab).await?;
    let id = lab.volume().await?;
    let taken = lab.client.create_snapshot(&id, "scratch").await?;
    relocate(lab, &id, target, None).await.tested()?;
    let snapshots = lab.client.snapshots(&id).await?.unwrap_or_default();
    require(
        snapshots.iter().any(|it| it.id == taken.id),
        "the snapshot is gone",
    )?;
    Ok(Seen::Holds)
}

async fn task_listed(lab: &mut Lab<'_>) -> Finding {
    let target = target(lab).await?;
    let id = lab.volume().await?;
    let task = relocate(lab, &id, target, None).await?;
    is_recognisable(lab, &task.ok_or(Stop::Blocked("the call started no task"))?).await
}

async fn repeated(lab: &mut Lab<'_>) -> Finding {
    let target = target(lab).await?;
    let id = lab.volume().await?;
    relocate(lab, &id, target, None).await?;
    let task = relocate(lab, &id, target, None).await.tested()?;
    Ok(way(task.is_some(), "in its task", "at once"))
}

async fn lag(lab: &mut Lab<'_>) -> Finding {
    let target = target(lab).await?;
    let id = lab.volume().await?;
    relocate(lab, &id, target, None).await?;
    let shown = lab.listed(&id).await?.datastore_url;
    let is_new = shown.trim_end_matches('/') == target.url.trim_end_matches('/');
    Ok(way(is_new, "it shows the new one at once", "it lags"))
}

async fn keep_flag(lab: &mut Lab<'_>) -> Finding {
    let target = target(lab).await?;
    let id = lab.volume().await?;
    (lab.client.keep_after_delete_vm(&id, &lab.site.home.url)).await?;
    relocate(lab, &id, target, None).await?;
    let is_kept = lab.fcd(&id, &target.url).await?.keep_after_delete_vm;
    Ok(way(is_kept, "it is kept", "it is cleared"))
}

async fn policy(lab: &mut Lab<'_>) -> Finding {
    let (target, policy) = (target(lab).await?, lab.policy()?);
    let objections = lab.client.policy_objections(policy, &target.url).await?;
    given(
        objections.is_empty(),
        "the second datastore does not satisfy --storage-policy",
    )?;
    let id = lab.volume_with(Some(policy)).await?;
    relocate(lab, &id, target, Some(policy)).await.tested()?;
    if lab.listed(&id).await?.policy_id.as_deref() == Some(policy) {
        return Ok(Seen::Way("it is kept"));
    }
    set_policy_again(lab, &id, &target.url).await
}

async fn attached(lab: &mut Lab<'_>) -> Finding {
    let target = target(lab).await?;
    if target.kind.eq_ignore_ascii_case("VVOL") {
        return Err(Stop::Skipped("an attached volume cannot move to vVols"));
    }
    let (vm, id) = lab.vm_with_volume().await?;
    lab.power_on(&vm).await?;
    relocate(lab, &id, target, None).await.tested()?;
    let disks = lab.read(&vm).await?.disks;
    let disk = disks.iter().find(|disk| disk.fcd_id.as_ref() == Some(&id));
    let disk = disk.ok_or(Stop::Fails("the VM no longer has the volume"))?;
    require(
        top(disk)?.datastore == target.name,
        "the VM's disk has not moved",
    )?;
    Ok(Seen::Holds)
}

async fn attached_snapshots(lab: &mut Lab<'_>) -> Finding {
    let target = target(lab).await?;
    let (_, id) = lab.vm_with_volume().await?;
    lab.client.create_snapshot(&id, "scratch").await?;
    let refused = relocate(lab, &id, target, None).await.was_refused()?;
    Ok(way(refused, "it is refused", "it moves"))
}

async fn vm_move(lab: &mut Lab<'_>) -> Finding {
    let target = second(lab)?;
    let (vm, _) = lab.vm_with_disk().await?;
    let before = lab.device(&vm).await?.uuid;
    if let Some(vm) = &mut lab.record.scratch.vm {
        vm.moved = true;
    }
    lab.record.save()?;
    let spec = Xml::new().nest("spec", Xml::new().reference("datastore", &target.moref()));
    lab.scaffold.run("RelocateVM_Task", &vm, spec).await?;
    let disk = lab.device(&vm).await?;
    given(
        top(&disk)?.datastore == target.name,
        "the VM's disk has not moved",
    )?;
    let in_file = lab.client.disk_uuid(top(&disk)?).await.tested()?;
    require(
        in_file == disk.uuid,
        "the file has another UUID than its device",
    )?;
    Ok(way(
        disk.uuid == before,
        "the UUID is kept",
        "the UUID is new",
    ))
}

fn second<'a>(lab: &Lab<'a>) -> Result<&'a Place, Stop> {
    (lab.site.second.as_ref()).ok_or(Stop::Skipped("it needs --second-datastore"))
}

async fn target<'a>(lab: &Lab<'a>) -> Result<&'a Place, Stop> {
    if !lab.client.about().await?.can_relocate() {
        return Err(Stop::Skipped(
            "it needs vCenter 7.0 Update 3o or 8.0 Update 2",
        ));
    }
    second(lab)
}

/// Follows the move to its end, and gives its task if it had one.
async fn relocate(
    lab: &Lab<'_>,
    id: &VolumeId,
    target: &Place,
    policy_id: Option<&str>,
) -> Result<Option<MoRef>, Error> {
    let (client, tasks) = lab.client.telling_of_tasks();
    let moved = client.relocate(id, &target.url, policy_id).await;
    let task = tasks.borrow().clone();
    match (moved, &task) {
        (Err(Error::Unknown(Unknown::TaskUnfinished { .. })), Some(running)) => {
            client.await_task(running).await?;
        }
        (moved, _) => moved?,
    }
    Ok(task)
}
