//! Moving a volume, and what is read before and set beside it.

use std::time::Duration;

use volwarden_sandbox::vcenter::{
    DiskFlag, NewVolume, Placement, Rule, SUSPENDED, Switch, VolumeKind,
};
use volwarden_vsphere::{Error, FaultKind, MoRef, NotSent, Unknown, VolumeId};

use crate::{CLUSTER, Result, World};

const RELOCATE: &str = "CnsRelocateVolume";
const TARGET: &str = "datastore2";

impl World {
    async fn url(&self, datastore: &str) -> Result<String> {
        Ok(self.vcenter.datastore(datastore).await?.url)
    }

    async fn relocate(&self, id: &VolumeId) -> Result<volwarden_vsphere::Result<()>> {
        Ok(self
            .client
            .relocate(id, &self.url(TARGET).await?, None)
            .await)
    }

    /// Sends the call and stops waiting, as a process that dies does.
    async fn start_move(&self, id: &VolumeId) -> Result<MoRef> {
        let ((client, mut tasks), url) = (self.client.telling_of_tasks(), self.url(TARGET).await?);
        tokio::select! {
            ended = client.relocate(id, &url, None) => return Err(format!("it ended: {ended:?}").into()),
            told = tasks.changed() => told?,
        }
        Ok(tasks.borrow().clone().ok_or("no task")?)
    }

    async fn attached_volume(&self, vm: &str) -> Result<VolumeId> {
        let (id, volume) = self.volume().await?;
        self.vcenter
            .attach(vm, &volume.id, Placement::default())
            .await?;
        Ok(id)
    }
}

#[tokio::test]
async fn a_moved_volume_keeps_its_id_contents_and_snapshots_and_a_policy_that_is_sent() -> Result {
    for profile in ["9.2", "8.0"] {
        let world = World::with_profile(profile).await?;
        let (client, vcenter) = (&world.client, &world.vcenter);
        let ((id, before), target) = (world.volume().await?, world.url(TARGET).await?);
        vcenter.write_token(&before.id, "rows").await?;
        vcenter.snapshot_volume(&before.id, "nightly").await?;

        client.relocate(&id, &target, Some("gold")).await?;
        let after = client.volume(&id).await?.ok_or("no volume")?;
        assert_eq!(
            (&after.datastore_url, after.policy_id.as_deref()),
            (&target, Some("gold"))
        );
        assert_eq!(after.snapshot_bytes, Some(256 << 20));
        assert_eq!(vcenter.read_token(&before.id).await?.token, "rows");
        assert_eq!(client.fcd_snapshots(&id, &target).await?.len(), 1);
        assert_eq!(client.fcd(&id, &before.datastore_url).await?, None);

        client.relocate(&id, &before.datastore_url, None).await?;
        vcenter.switch(Switch::SnapshotSizeUnknown, true).await?;
        let back = client.volume(&id).await?.ok_or("no volume")?;
        assert_eq!((back.policy_id, back.snapshot_bytes), (None, None));
        world.finish().await?;
    }
    Ok(())
}

#[tokio::test]
async fn being_there_already_is_success_and_any_other_fault_is_a_refusal() -> Result {
    let world = World::start().await?;
    let (vcenter, (id, volume)) = (&world.vcenter, world.volume().await?);
    for in_task in [false, true] {
        vcenter.switch(Switch::AlreadyThereInTask, in_task).await?;
        world
            .client
            .relocate(&id, &volume.datastore_url, None)
            .await?;
        assert_eq!(vcenter.moves().await?.moves.len(), usize::from(in_task));
    }
    let refusal = async |id: &VolumeId| {
        let error = world.relocate(id).await?.err().ok_or("it moved")?;
        Result::Ok(error.fault().ok_or("no refusal")?.to_string())
    };
    assert!(refusal(&"none".into()).await?.contains("NotFound"));
    let share = NewVolume {
        kind: Some(VolumeKind::File),
        ..NewVolume::named("share", CLUSTER)
    };
    let share = vcenter.create_volume(share).await?.id.into();
    assert!(refusal(&share).await?.contains("InvalidArgument"));
    vcenter.set_space(TARGET, 2048, 1023).await?;
    assert!(refusal(&id).await?.contains("NoDiskSpace"));
    vcenter
        .set_disk_flag(&volume.id, DiskFlag::RelocationDisabled, true)
        .await?;
    assert!(refusal(&id).await?.contains("NotSupported"));
    let fcd = world.client.fcd(&id, &volume.datastore_url).await?;
    assert!(fcd.is_some_and(|fcd| fcd.relocation_disabled));

    let nowhere = world.client.relocate(&id, "ds:///nowhere/", None).await;
    assert!(matches!(
        nowhere,
        Err(Error::NotSent(NotSent::Unprepared(_)))
    ));
    world.finish().await
}

#[tokio::test]
async fn a_missing_privilege_is_named() -> Result {
    const NEEDED: [&str; 4] = [
        "Datastore.FileManagement",
        "Datastore.AllocateSpace",
        "Resource.ColdMigrate",
        "Resource.HotMigrate",
    ];
    let world = World::start().await?;
    world.vm("node").await?;
    world.vcenter.power("node", true).await?;
    let id = world.attached_volume("node").await?;
    for (count, missing) in NEEDED.iter().enumerate() {
        world
            .vcenter
            .limit_privileges(Some(&NEEDED[..count]))
            .await?;
        let error = world.relocate(&id).await?.err().ok_or("it moved")?;
        assert!(
            error.is(&FaultKind::NoPermission) && error.summary().contains(missing),
            "{error}"
        );
    }
    world.vcenter.limit_privileges(Some(&NEEDED)).await?;
    world.relocate(&id).await??;
    let path = world.vcenter.volume(id.as_str()).await?.path;
    assert!(path.starts_with("[datastore2] node/"), "{path}");
    Ok(())
}

#[tokio::test]
async fn a_long_move_is_handed_over_with_its_progress_and_its_fault() -> Result {
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    let gate = world.vcenter.inject(Rule::hold_task(RELOCATE)).await?;
    let (client, tasks) = world.client.telling_of_tasks();
    let outcome = client.relocate(&id, &world.url(TARGET).await?, None).await;
    assert!(
        matches!(outcome, Err(Error::Unknown(Unknown::TaskUnfinished { .. }))),
        "{outcome:?}"
    );
    let task = tasks.borrow().clone().ok_or("no task")?;
    assert_eq!(client.task_progress(&task).await?, Some(99));
    assert_eq!(client.unwatched_cns_tasks().await?[0].id, task);

    gate.fail("CnsFault").await?;
    let error = client.await_task(&task).await.err().ok_or("it moved")?;
    assert_eq!(error.fault().map(|fault| &*fault.name), Some("CnsFault"));
    assert_eq!(client.task_progress(&task).await?, None);
    assert_eq!(
        client.task_progress(&MoRef::new("Task", "gone")).await?,
        None
    );
    world.finish().await
}

#[tokio::test]
async fn an_attached_move_locks_the_volumes_of_its_vm() -> Result {
    let world = World::start().await?;
    let (vcenter, vm) = (&world.vcenter, world.vm("node").await?);
    let (moving, beside) = (
        world.attached_volume("node").await?,
        world.attached_volume("node").await?,
    );
    let gate = vcenter.inject(Rule::hold_task(RELOCATE)).await?;
    world.start_move(&moving).await?;
    let refused = world.client.detach(&beside, &vm).await;
    assert!(refused.is_err_and(|error| error.is(&FaultKind::TaskInProgress)));

    vcenter.switch(Switch::BusyQueues, true).await?;
    let (client, mut tasks) = world.client.telling_of_tasks();
    let release = async {
        tasks.changed().await?;
        assert_eq!(vcenter.volume(beside.as_str()).await?.attached_to.len(), 1);
        Result::Ok(gate.release().await?)
    };
    let (detached, released) = tokio::join!(client.detach(&beside, &vm), release);
    detached?;
    released?;
    assert_eq!(vcenter.moves().await?.times_moved(moving.as_str()), 1);
    world.finish().await
}

#[tokio::test]
async fn vcenter_queues_the_moves_beyond_its_limits() -> Result {
    let world = World::start().await?;
    let mut ids = Vec::new();
    for vm in ["a", "b", "c"] {
        world.vm(vm).await?;
    }
    for vm in ["a", "a", "b", "c"] {
        ids.push(world.attached_volume(vm).await?);
    }
    for _ in 0..7 {
        ids.push(world.volume().await?.0);
    }
    let gate = world
        .vcenter
        .inject(Rule::hold_task(RELOCATE).forever())
        .await?;
    let mut tasks = Vec::new();
    for id in &ids {
        tasks.push(world.start_move(id).await?);
    }
    let moves = world.vcenter.moves().await?.moves.into_iter().enumerate();
    let queued = moves.filter_map(|(index, it)| (it.state == "queued").then_some(index));
    assert_eq!(queued.collect::<Vec<_>>(), [1, 3, 10]);

    gate.release().await?;
    for task in &tasks {
        world.client.await_task(task).await?;
    }
    let moves = world.vcenter.moves().await?;
    assert_eq!((moves.most_at_once, moves.most_queued), (8, 3));
    world.finish().await
}

#[tokio::test]
async fn cns_and_the_free_space_lag_behind_a_move() -> Result {
    let world = World::start().await?;
    let (client, vcenter, target) = (&world.client, &world.vcenter, world.url(TARGET).await?);
    let (id, volume) = world.volume().await?;
    let theirs = vcenter
        .create_volume(NewVolume::named("pv", "theirs"))
        .await?;
    let count = async |url: &str| Result::Ok(client.datastore_volumes(url).await?.len());
    let free = async || {
        Result::Ok(
            client
                .datastore_state(&target)
                .await?
                .space
                .map(|it| it.free_bytes >> 20),
        )
    };
    vcenter.set_space(TARGET, 8192, 4096).await?;
    vcenter.switch(Switch::CnsLags, true).await?;
    world.relocate(&id).await??;
    assert!(client.fcd(&id, &target).await?.is_some());
    assert_eq!(
        (count(&volume.datastore_url).await?, free().await?),
        (2, Some(4096))
    );

    vcenter.switch(Switch::CnsLags, false).await?;
    client.refresh_space(&target).await?;
    assert_eq!((count(&target).await?, free().await?), (1, Some(3072)));

    vcenter
        .pace_moves(Duration::ZERO, Duration::from_hours(1))
        .await?;
    world.relocate(&theirs.id.into()).await??;
    assert_eq!(count(&volume.datastore_url).await?, 1);
    Ok(())
}

#[tokio::test]
async fn the_policy_service_objects_or_fails_and_follows_a_new_session() -> Result {
    let world = World::start().await?;
    let (vcenter, target) = (&world.vcenter, world.url(TARGET).await?);
    let objections = async |policy| world.client.policy_objections(policy, &target).await;
    vcenter.set_policy_fit(TARGET, "gold", false).await?;
    assert!(objections("silver").await?.is_empty());
    vcenter.expire_sessions().await?;
    assert!(objections("gold").await?[0].contains("does not match"));
    vcenter.policy_service_outage(true).await?;
    assert!(objections("silver").await.is_err());
    Ok(())
}

#[tokio::test]
async fn a_mark_is_set_and_cleared_in_its_own_attribute_alone() -> Result {
    let world = World::start().await?;
    let (client, vcenter, url) = (&world.client, &world.vcenter, world.url(TARGET).await?);
    client.set_suspension_mark(&url, "ours", false).await?;
    assert_eq!(vcenter.counts().await?.writes, 0);
    vcenter.set_attribute(TARGET, "theirs", SUSPENDED).await?;
    vcenter.set_attribute(TARGET, SUSPENDED, "true").await?;
    for _ in 0..2 {
        client.set_suspension_mark(&url, "ours", true).await?;
    }
    assert_eq!(world.calls_of("SetField").await?, 1);
    assert_eq!(client.suspension_marks(&url).await?, ["ours", "theirs"]);
    client.set_suspension_mark(&url, "ours", false).await?;
    assert_eq!(client.suspension_marks(&url).await?, ["theirs"]);

    let as_the_driver = |datastore: Option<&str>| NewVolume {
        datastore: datastore.map(str::to_owned),
        skip_suspended: true,
        ..NewVolume::named("pv", CLUSTER)
    };
    vcenter.set_attribute("datastore1", "a", SUSPENDED).await?;
    let made = vcenter.create_volume(as_the_driver(None)).await?;
    assert_eq!(made.datastore, "vsanDatastore");
    let named = vcenter.create_volume(as_the_driver(Some(TARGET))).await;
    assert!(named.is_err_and(|error| error.to_string().contains("provisioning")));

    let gate = vcenter.inject(Rule::hold("AddCustomFieldDef")).await?;
    let rival = async {
        gate.fired().await?;
        vcenter.set_attribute("datastore1", "raced", "").await?;
        gate.release().await
    };
    let (set, raced) = tokio::join!(client.set_suspension_mark(&url, "raced", true), rival);
    set?;
    raced?;
    assert_eq!(client.suspension_marks(&url).await?, ["raced", "theirs"]);
    Ok(())
}

#[tokio::test]
async fn hosts_show_their_cluster_and_how_they_mount_a_datastore() -> Result {
    let world = World::start().await?;
    let (client, vcenter) = (&world.client, &world.vcenter);
    vcenter.create_host("esx2").await?;
    vcenter.create_host_in("far", "cluster2").await?;
    vcenter.mount_datastore(TARGET, "esx2", "readOnly").await?;
    vcenter.mount_datastore(TARGET, "far", "unmounted").await?;
    let mounts = client
        .datastore_state(&world.url(TARGET).await?)
        .await?
        .mounts;
    let writable: Vec<_> = mounts.iter().map(|mount| mount.writable).collect();
    assert_eq!(writable, [true, false]);
    let beside = client.hosts_beside(&[mounts[0].host.clone()]).await?;
    let names: Vec<_> = beside.iter().map(|(_, name)| name).collect();
    assert_eq!(names, ["esx1", "esx2"]);
    Ok(())
}

#[tokio::test]
async fn only_releases_that_move_attached_volumes_can_relocate() -> Result {
    let world = World::start().await?;
    for (version, build, can) in [
        ("6.7.0", "22509751", false),
        ("7.0.3", "21958406", false),
        ("7.0.3", "22357613", true),
        ("8.0.1", "22368047", false),
        ("8.0.2", "22385739", true),
        ("10.0.0", "", true),
        ("", "", false),
    ] {
        world.vcenter.set_version(version, build).await?;
        world.client.ping().await?;
        assert_eq!(
            world.client.about().await?.can_relocate(),
            can,
            "{version} {build}"
        );
    }
    Ok(())
}
