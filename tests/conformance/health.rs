//! What the audit reads, and the one flag that it sets.

use std::time::Duration;

use futures::TryStreamExt;
use jiff::Timestamp;
use volwarden_sandbox::vcenter::{DiskFlag, NewVm, Placement, Rule, Switch};
use volwarden_vsphere::{FaultKind, HostMount, MoRef, Space, VolumeId};

use crate::{CLUSTER, Result, World};

const AGE: Duration = Duration::from_hours(3);

fn hours_since(then: Option<Timestamp>) -> Option<i64> {
    then.map(|then| Timestamp::now().duration_since(then).as_hours())
}

#[tokio::test]
async fn a_bios_uuid_finds_a_vm_in_either_case_and_its_restored_copy() -> Result {
    for profile in ["9.2", "8.0"] {
        let world = World::with_profile(profile).await?;
        let vm = world.vm("node").await?;
        let shown = world.vcenter.vm("node").await?;
        let find = async |uuid: &str| world.client.find_vms_by_bios_uuid(uuid).await;
        assert_eq!(
            find(&shown.bios_uuid.to_uppercase()).await?,
            std::slice::from_ref(&vm)
        );
        assert_eq!(find(&shown.instance_uuid).await?, []);
        let copy = NewVm {
            bios_uuid: Some(shown.bios_uuid.clone()),
            ..NewVm::named("restored")
        };
        let copy = MoRef::vm(world.vcenter.create_vm(copy).await?.moref);
        assert_eq!(find(&shown.bios_uuid).await?, [vm, copy]);
    }
    Ok(())
}

#[tokio::test]
async fn a_vm_shows_its_host_its_settings_and_its_names_as_they_are() -> Result {
    const NAME: &str = "<b>\"a\" & 'b'\n\u{9b}31m";
    let world = World::start().await?;
    let (vm, vcenter) = (world.vm("node").await?, &world.vcenter);
    let before = world.client.vm(&vm).await?.ok_or("no VM")?;
    assert_eq!(before.bios_uuid, vcenter.vm("node").await?.bios_uuid);
    assert!(before.disk_uuid_enabled && before.host.is_some());

    vcenter.create_host("esx2").await?;
    vcenter.migrate_vm("node", "esx2").await?;
    vcenter.show_disk_uuids("node", false).await?;
    vcenter.snapshot_vm_ago("node", NAME, AGE).await?;
    vcenter.rename_vm("node", NAME).await?;
    let after = world.client.vm(&vm).await?.ok_or("no VM")?;
    assert!(!after.disk_uuid_enabled && after.host.is_some() && after.host != before.host);
    assert_eq!([&after.name, &after.snapshots[0].name], [NAME; 2]);
    assert_eq!(hours_since(after.snapshots[0].created), Some(3));
    Ok(())
}

#[tokio::test]
async fn a_datastore_shows_its_space_only_while_a_host_reaches_it() -> Result {
    let world = World::start().await?;
    let (url, vcenter) = (world.volume().await?.1.datastore_url, &world.vcenter);
    let vm = world.client.vm(&world.vm("node").await?).await?;
    let host = vm.and_then(|vm| vm.host).ok_or("no host")?;
    let state = async || Result::Ok(world.client.datastore_states(&[&url]).await?.remove(0)?);
    assert_eq!(state().await?.maintenance_mode, "normal");

    let (name, reason) = ("datastore1", "AllPathsDown_Timeout");
    vcenter.create_host("esx2").await?;
    vcenter.fill_datastore(name, 75).await?;
    vcenter.set_maintenance(name, "inMaintenance").await?;
    vcenter.lose_datastore_on(name, "esx1", reason).await?;
    let seen = state().await?;
    let space = Space {
        capacity_bytes: 64 << 40,
        free_bytes: 16 << 40,
    };
    assert_eq!(
        (&*seen.kind, seen.space, &*seen.maintenance_mode),
        ("VMFS", Some(space), "inMaintenance")
    );
    let lost = HostMount {
        host,
        accessible: false,
        writable: true,
        inaccessible_reason: Some(reason.to_owned()),
    };
    assert_eq!((&seen.mounts[0], seen.mounts[1].accessible), (&lost, true));

    vcenter.lose_datastore(name, "").await?;
    assert_eq!(state().await?.space, None);
    let both = ["ds:///vmfs/volumes/unknown/", &url];
    let states = world.client.datastore_states(&both).await?;
    assert!(states[0].is_err() && states[1].is_ok(), "{states:?}");
    Ok(())
}

#[tokio::test]
async fn health_and_compliance_come_only_when_asked_for() -> Result {
    for switch in [None, Some(Switch::RefuseNewSelections)] {
        let world = World::with_profile("8.0").await?;
        let (id, vcenter) = (world.volume().await?.1.id, &world.vcenter);
        vcenter.set_health(&id, "red").await?;
        vcenter.set_compliance(&id, "outOfDate").await?;
        let plain = world.client.cluster_volumes(CLUSTER).try_concat().await?;
        assert_eq!((&plain[0].health, &plain[0].compliance), (&None, &None));
        if let Some(switch) = switch {
            vcenter.switch(switch, true).await?;
        }
        let pages = world.client.cluster_volumes_with_health(CLUSTER);
        let volume = pages.try_concat().await?.remove(0);
        assert_eq!(
            [volume.health.as_deref(), volume.compliance.as_deref()],
            [Some("red"), Some("outOfDate")]
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_catalog_lists_what_cns_has_forgotten() -> Result {
    let world = World::with_profile("8.0").await?;
    let ((id, volume), (gone, _)) = (world.volume().await?, world.volume().await?);
    let (url, vcenter) = (&volume.datastore_url, &world.vcenter);
    vcenter.forget_volume(id.as_str()).await?;
    vcenter.age_disk(id.as_str(), AGE).await?;
    vcenter.delete_disk(gone.as_str()).await?;
    assert_eq!(world.client.fcd_ids(url).await?, std::slice::from_ref(&id));
    let fcd = world.client.fcd(&id, url).await?.ok_or("no FCD")?;
    assert_eq!(hours_since(fcd.created), Some(3));
    vcenter.delete_disk(id.as_str()).await?;
    assert_eq!(world.client.fcd_ids(url).await?, []);
    Ok(())
}

#[tokio::test]
async fn a_disk_names_its_holder_and_one_that_is_not_found_is_not_free() -> Result {
    let world = World::with_profile("8.0").await?;
    let ((id, volume), vm) = (world.volume().await?, world.vm("proxy").await?);
    let holders = async |id: &VolumeId| world.client.fcd_holders(id, &volume.datastore_url).await;
    assert_eq!(holders(&id).await?, []);
    let (vcenter, absent) = (&world.vcenter, VolumeId::from("absent"));
    vcenter
        .attach("proxy", id.as_str(), Placement::default())
        .await?;
    assert_eq!(holders(&id).await?, [vm]);
    let error = holders(&absent).await.unwrap_err();
    assert!(error.is(&FaultKind::NotFound), "{error:?}");
    Ok(())
}

#[tokio::test]
async fn a_disk_is_flagged_to_outlive_its_vm_once_vcenter_allows_it() -> Result {
    let world = World::with_profile("8.0").await?;
    let (id, volume) = world.volume().await?;
    let (url, vcenter, client) = (&volume.datastore_url, &world.vcenter, &world.client);
    world.vm("node").await?;
    vcenter
        .attach("node", &volume.id, Placement::default())
        .await?;
    for (flag, on) in [
        (DiskFlag::KeepAfterDeleteVm, false),
        (DiskFlag::ChangeTracking, true),
    ] {
        vcenter.set_disk_flag(&volume.id, flag, on).await?;
    }
    let flags = async || {
        let fcd = client.fcd(&id, url).await?.ok_or("no FCD")?;
        Result::Ok((fcd.keep_after_delete_vm, fcd.changed_block_tracking))
    };
    vcenter.switch(Switch::FlagsNeedDetach, true).await?;
    let error = client.keep_after_delete_vm(&id, url).await.unwrap_err();
    assert!(error.is(&FaultKind::InvalidState), "{error:?}");
    assert_eq!(flags().await?, (false, true));
    vcenter.detach("node", &volume.id).await?;
    client.keep_after_delete_vm(&id, url).await?;
    assert_eq!(flags().await?, (true, true));
    world.finish().await
}

#[tokio::test]
async fn a_read_only_user_is_told_which_privilege_it_lacks() -> Result {
    let world = World::start().await?;
    let (id, volume) = world.volume().await?;
    let (url, client) = (&volume.datastore_url, &world.client);
    let read_only = Some(&["Cns.Searchable"][..]);
    world.vcenter.limit_privileges(read_only).await?;
    for error in [
        client.fcd_ids(url).await.unwrap_err(),
        client.fcd_holders(&id, url).await.unwrap_err(),
        client.keep_after_delete_vm(&id, url).await.unwrap_err(),
    ] {
        let text = error.to_string();
        assert!(text.contains("Datastore.FileManagement"), "{text}");
    }
    assert!(client.datastore_states(&[url]).await?[0].is_ok());
    assert_eq!(client.all_snapshots(&|_| true).await?, []);
    Ok(())
}

#[tokio::test]
async fn all_snapshots_are_listed_once_over_pages_that_repeat_or_not_at_all() -> Result {
    const QUERY: &str = "CnsQuerySnapshots";
    let world = World::with_profile("8.0").await?;
    let (vcenter, mut unwanted) = (&world.vcenter, VolumeId::from(""));
    for _ in 0..10 {
        unwanted = world.volume().await?.0;
        for _ in 0..30 {
            vcenter
                .snapshot_volume_ago(unwanted.as_str(), "", AGE)
                .await?;
        }
    }
    vcenter.switch(Switch::PagesRepeat, true).await?;
    let wanted = |id: &VolumeId| *id != unwanted;
    let listed = world.client.all_snapshots(&wanted).await?;
    assert_eq!(listed.len(), 270);
    assert_eq!(hours_since(Some(listed[0].created)), Some(3));
    assert!(world.calls_of(QUERY).await? > 1);

    let second_page = Rule::task_error(QUERY, "SystemError").skip(1).forever();
    vcenter.inject(second_page).await?;
    assert!(world.client.all_snapshots(&wanted).await.is_err());
    Ok(())
}
