use volwarden_sandbox::vcenter::{Rule, Switch};
use volwarden_vsphere::{
    Attachment, ControllerKind, DatastorePath, Disk, Error, FaultKind, MoRef, NewDisk, PowerState,
    Vm,
};

use crate::{Result, World};

async fn read(world: &World, vm: &MoRef) -> Result<Vm> {
    Ok(world.client.vm(vm).await?.ok_or("the VM is gone")?)
}

/// A plain disk, to go in unit `unit_number` of the first controller.
async fn plain_disk(world: &World, unit_number: i32) -> Result<NewDisk> {
    let disk = world
        .vcenter
        .create_disk(&format!("[datastore2] disks/d{unit_number}.vmdk"), "rows")
        .await?;
    Ok(NewDisk {
        path: disk.path.parse()?,
        controller_key: 1000,
        unit_number,
        policy_id: Some("gold".into()),
        capacity_bytes: 1 << 30,
    })
}

fn in_unit(disks: &[Disk], unit_number: i32) -> Result<&Disk> {
    Ok(disks
        .iter()
        .find(|disk| disk.unit_number == unit_number)
        .ok_or("the unit is empty")?)
}

#[tokio::test]
async fn a_vm_is_read_a_second_time_only_if_it_has_a_recent_task_or_a_snapshot() -> Result {
    let world = World::start().await?;
    let (worked_on, snapshotted) = (world.vm("web").await?, world.vm("db").await?);
    let requests = async |vm| -> Result<_> {
        let before = world.vcenter.counts().await?.total;
        read(&world, vm).await?;
        Ok(world.vcenter.counts().await?.total - before)
    };
    let version = read(&world, &worked_on).await?.change_version;
    assert_eq!(requests(&worked_on).await?, 1);

    (world.client.advance_change_version(&worked_on, &version)).await?;
    world.vcenter.snapshot_vm("db", "nightly").await?;
    assert_eq!(requests(&worked_on).await?, 2);
    assert_eq!(requests(&snapshotted).await?, 2);
    Ok(())
}

#[tokio::test]
async fn disks_join_and_leave_in_one_guarded_reconfigure_and_keep_their_files() -> Result {
    let world = World::start().await?;
    let vm = world.vm("web").await?;
    let new = [plain_disk(&world, 1).await?, plain_disk(&world, 2).await?];
    let before = read(&world, &vm).await?;
    assert_eq!(
        world.client.find_vm(&before.instance_uuid).await?,
        Some(vm.clone())
    );
    assert!(
        before
            .controllers
            .iter()
            .any(|controller| (controller.key, controller.kind) == (1000, ControllerKind::Scsi))
    );

    world
        .client
        .reconfigure(&vm, &before.change_version, &new, &[])
        .await?;
    let after = read(&world, &vm).await?;
    let disk = in_unit(&after.disks, 2)?;
    assert_eq!(
        (&disk.chain[..], &disk.fcd_id, disk.mode.as_str()),
        (&[new[1].path.clone()][..], &None, "persistent")
    );
    assert_eq!(disk.uuid, world.client.disk_uuid(&new[1].path).await?);
    assert!(after.connected && !after.busy);
    assert!(
        world
            .vcenter
            .vm("web")
            .await?
            .disks
            .iter()
            .any(|disk| disk.storage_policy_id == "gold")
    );
    assert_eq!(
        world.client.vms_on_datastore("datastore2").await?,
        std::slice::from_ref(&vm)
    );

    let leaving = std::slice::from_ref(disk);
    let stale = world
        .client
        .reconfigure(&vm, &before.change_version, &[], leaving)
        .await
        .unwrap_err();
    assert!(stale.is(&FaultKind::ConcurrentAccess), "{stale:?}");
    world
        .client
        .reconfigure(&vm, &after.change_version, &[], leaving)
        .await?;
    assert_eq!(read(&world, &vm).await?.disks.len(), 2);
    assert_eq!(
        world
            .vcenter
            .read_token(&new[1].path.to_string())
            .await?
            .token,
        "rows"
    );
    world.finish().await
}

#[tokio::test]
async fn advancing_the_change_version_stops_an_add_that_is_still_on_its_way() -> Result {
    let world = World::start().await?;
    let vm = world.vm("web").await?;
    let (new, version) = (
        [plain_disk(&world, 1).await?],
        read(&world, &vm).await?.change_version,
    );
    let slow = world.vcenter.inject(Rule::hold("ReconfigVM_Task")).await?;
    let overtake = async {
        slow.fired().await?;
        world.client.advance_change_version(&vm, &version).await?;
        Result::Ok(slow.release().await?)
    };
    let (added, overtaken) =
        tokio::join!(world.client.reconfigure(&vm, &version, &new, &[]), overtake);
    overtaken?;
    assert!(added.unwrap_err().is(&FaultKind::ConcurrentAccess));
    assert_eq!(read(&world, &vm).await?.disks.len(), 1);
    world.finish().await
}

#[tokio::test]
async fn snapshots_and_deltas_are_seen_on_the_vm_and_on_the_datastore() -> Result {
    let world = World::start().await?;
    world.vcenter.switch(Switch::SeSparseDeltas, true).await?;
    let vm = world.vm("web").await?;
    let new = plain_disk(&world, 1).await?;
    world
        .client
        .reconfigure(
            &vm,
            &read(&world, &vm).await?.change_version,
            std::slice::from_ref(&new),
            &[],
        )
        .await?;
    for name in ["first", "second", "third"] {
        world.vcenter.snapshot_vm("web", name).await?;
    }
    let state = read(&world, &vm).await?;
    let disk = in_unit(&state.disks, 1)?;
    assert_eq!((disk.chain.len(), disk.chain.last()), (4, Some(&new.path)));
    let depths = state.snapshots.iter().map(|snapshot| {
        Ok((
            snapshot.name.as_str(),
            in_unit(&snapshot.disks, 1)?.chain.len(),
        ))
    });
    assert_eq!(
        depths.collect::<Result<Vec<_>>>()?,
        [("first", 1), ("second", 2), ("third", 3)]
    );
    for (index, file) in disk.chain.iter().enumerate() {
        assert!(
            world
                .client
                .disk_files(&file.folder())
                .await?
                .contains(file)
        );
        assert_eq!(
            world.client.disk_parent(file).await?.as_ref(),
            disk.chain.get(index + 1)
        );
        assert_eq!(world.client.disk_uuid(file).await?, disk.uuid);
    }

    world
        .vcenter
        .remove_vm_snapshot_unconsolidated("web", "third")
        .await?;
    assert!(read(&world, &vm).await?.consolidation_needed);
    world.client.consolidate_disks(&vm).await?;
    assert!(!read(&world, &vm).await?.consolidation_needed);
    world.client.remove_all_snapshots(&vm).await?;
    let state = read(&world, &vm).await?;
    assert_eq!(
        (&in_unit(&state.disks, 1)?.chain, state.snapshots.len()),
        (&vec![new.path], 0)
    );
    world.finish().await
}

#[tokio::test]
async fn a_missing_file_is_absent_but_an_unreadable_one_is_not() -> Result {
    let world = World::start().await?;
    let missing: DatastorePath = "[datastore1] none/none.vmdk".parse()?;
    assert_eq!(world.client.disk_uuid(&missing).await?, None);
    assert_eq!(world.client.disk_files(&missing.folder()).await?, []);
    assert!(world.client.disk_parent(&missing).await.is_err());

    world
        .vcenter
        .inject(Rule::soap_fault("QueryVirtualDiskUuid", "CannotAccessFile"))
        .await?;
    assert!(world.client.disk_uuid(&missing).await.is_err());
    world
        .vcenter
        .inject(Rule::task_error(
            "SearchDatastore_Task",
            "InaccessibleDatastore",
        ))
        .await?;
    assert!(world.client.disk_files(&missing.folder()).await.is_err());
    assert!(
        world
            .client
            .disk_files(&"[unmounted] none".parse()?)
            .await
            .is_err()
    );
    Ok(())
}

#[tokio::test]
async fn of_many_vms_a_deleted_one_is_absent_and_one_without_devices_is_unknown() -> Result {
    let world = World::start().await?;
    let vms = [
        world.vm("deleted").await?,
        world.vm("cut-off").await?,
        world.vm("well").await?,
    ];
    let uuid = world.vcenter.vm("deleted").await?.instance_uuid;
    world.vcenter.destroy_vm("deleted").await?;
    world.vcenter.connect("cut-off", false).await?;
    let states = world.client.vms(&vms).await?;
    assert!(
        matches!(&states[..], [Ok(None), Err(Error::Unknown(_)), Ok(Some(vm))] if vm.name == "well"),
        "{states:?}"
    );
    assert_eq!(world.client.find_vm(&uuid).await?, None);
    Ok(())
}

#[tokio::test]
async fn a_vm_is_busy_while_a_task_runs_on_it() -> Result {
    let world = World::start().await?;
    let vm = world.vm("web").await?;
    let task = world
        .vcenter
        .inject(Rule::hold_task("PowerOffVM_Task"))
        .await?;
    let look = async {
        task.fired().await?;
        let during = read(&world, &vm).await?;
        task.release().await?;
        Result::Ok((during.busy, during.power))
    };
    let (powered_off, during) = tokio::join!(world.client.power_off(&vm), look);
    powered_off?;
    assert_eq!(during?, (true, PowerState::On));
    let after = read(&world, &vm).await?;
    assert_eq!((after.busy, after.power), (false, PowerState::Off));
    Ok(())
}

#[tokio::test]
async fn cns_attaches_in_the_given_slot_where_the_server_can_be_told() -> Result {
    let how = Attachment {
        controller_key: Some(1001),
        unit_number: Some(5),
        mode: Some("independent_persistent".into()),
        sharing: Some("sharingNone".into()),
        backing_type: Some("FlatVer2BackingInfo".into()),
        encrypted: Some(false),
    };
    for (profile, is_told) in [("9.1", true), ("8.0", false)] {
        let world = World::with_profile(profile).await?;
        let ((id, _), vm) = (world.volume().await?, world.vm("web").await?);
        let uuid = world.client.attach(&id, &vm, &how).await?;
        let disks = read(&world, &vm).await?.disks;
        let disk = disks
            .iter()
            .find(|disk| disk.fcd_id.as_ref() == Some(&id))
            .unwrap();
        assert_eq!(disk.uuid, uuid);
        assert_eq!(
            (disk.controller_key, disk.unit_number, disk.mode.as_str())
                == (1001, 5, "independent_persistent"),
            is_told
        );

        let other = world.vm("other").await?;
        assert!(
            world
                .client
                .attach(&id, &other, &how)
                .await
                .unwrap_err()
                .is(&FaultKind::ResourceInUse)
        );
        world.client.detach(&id, &vm).await?;
        assert_eq!(read(&world, &vm).await?.disks.len(), 1);
        world.finish().await?;
    }
    Ok(())
}
