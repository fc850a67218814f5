use serde_json::{Value, json};
use volwarden_sandbox::vcenter::{self, DiskFlag, Rule};
use volwarden_vsphere::{DatastorePath, FaultKind};

use crate::{Result, World};

#[tokio::test]
async fn an_fcd_shows_what_would_block_its_transfer() -> Result {
    let world = World::start().await?;
    let (id, volume) = world.volume().await?;
    let plain = world
        .client
        .fcd_details(&id, &volume.datastore_url)
        .await?
        .unwrap();
    assert_eq!(
        (&plain.uuid, plain.snapshots.len()),
        (&volume.disk_uuid.parse()?, 0)
    );
    let expected = volwarden_vsphere::Fcd {
        path: volume.path.parse()?,
        capacity_bytes: 1 << 30,
        created: plain.fcd.created,
        keep_after_delete_vm: true,
        ..Default::default()
    };
    assert_eq!(plain.fcd, expected);

    let details = async || {
        Result::Ok(
            world
                .client
                .fcd_details(&id, &volume.datastore_url)
                .await?
                .ok_or("no FCD")?,
        )
    };
    world.vm("node").await?;
    world
        .vcenter
        .attach("node", id.as_str(), vcenter::Placement::default())
        .await?;
    assert_eq!(details().await?.fcd.consumers.len(), 1);
    world
        .vcenter
        .set_disk_flag(id.as_str(), DiskFlag::ChangeTracking, true)
        .await?;
    assert!(details().await?.fcd.changed_block_tracking);
    world
        .vcenter
        .set_disk_flag(id.as_str(), DiskFlag::LinkedClone, true)
        .await?;
    assert!(details().await?.fcd.linked_clone);
    world
        .vcenter
        .snapshot_volume(id.as_str(), "nightly")
        .await?;
    assert_eq!(details().await?.snapshots.len(), 1);

    assert_eq!(
        world
            .client
            .fcd_details(&"absent".into(), &volume.datastore_url)
            .await?,
        None
    );
    assert!(
        world
            .client
            .fcd(&id, "ds:///vmfs/volumes/unknown/")
            .await
            .unwrap_err()
            .to_string()
            .contains("no datastore")
    );
    Ok(())
}

#[tokio::test]
async fn not_found_from_an_inaccessible_datastore_is_not_absence() -> Result {
    let world = World::start().await?;
    let (id, volume) = world.volume().await?;
    let path: DatastorePath = volume.path.parse()?;
    let cut_off = json!({"name": path.datastore, "accessible": false});
    world
        .vcenter
        .call::<Value>("datastore/set", cut_off)
        .await?;
    let errors = [
        world
            .client
            .fcd(&id, &volume.datastore_url)
            .await
            .unwrap_err(),
        world
            .client
            .fcd_exists(&id, &path.datastore)
            .await
            .unwrap_err(),
        world.client.disk_uuid(&path).await.unwrap_err(),
        world.client.disk_files(&path.folder()).await.unwrap_err(),
    ];
    for error in errors {
        assert!(error.to_string().ends_with("is inaccessible"), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_snapshot_on_an_inaccessible_datastore_does_not_count_as_deleted() -> Result {
    let world = World::start().await?;
    let (id, volume) = world.volume().await?;
    let snapshot = world.client.create_snapshot(&id, "ours").await?;
    let cut_off = json!({"name": volume.datastore, "accessible": false});
    world
        .vcenter
        .call::<Value>("datastore/set", cut_off)
        .await?;
    let error = world
        .client
        .delete_snapshot(&id, &snapshot.id)
        .await
        .unwrap_err();
    assert!(error.to_string().ends_with("is inaccessible"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_datastore_that_is_added_later_is_found_at_once() -> Result {
    let world = World::start().await?;
    assert_eq!(
        world
            .client
            .disk_files(&"[datastore1] none".parse()?)
            .await?,
        []
    );
    world
        .vcenter
        .create_datastore("new & shiny", "VMFS")
        .await?;
    let path: DatastorePath = world
        .vcenter
        .create_disk("[new & shiny] a/b.vmdk", "")
        .await?
        .path
        .parse()?;
    assert_eq!(world.client.disk_files(&path.folder()).await?, [path]);
    Ok(())
}

#[tokio::test]
async fn snapshots_are_taken_listed_and_deleted_on_every_profile() -> Result {
    for profile in ["9.2", "8.0"] {
        let world = World::with_profile(profile).await?;
        let (id, _) = world.volume().await?;
        let snapshot = world.client.create_snapshot(&id, "a <b>").await?;
        assert_eq!(snapshot.description, "a <b>");
        assert_eq!(
            world.client.snapshots(&id).await?,
            Some(vec![snapshot.clone()])
        );
        for _ in 0..2 {
            world.client.delete_snapshot(&id, &snapshot.id).await?;
        }
        assert_eq!(world.client.snapshots(&id).await?, Some(Vec::new()));
        assert_eq!(world.client.snapshots(&"absent".into()).await?, None);
    }
    Ok(())
}

#[tokio::test]
async fn a_snapshot_that_cns_failed_to_record_is_named_and_can_be_found() -> Result {
    let world = World::start().await?;
    let (id, volume) = world.volume().await?;
    world
        .vcenter
        .inject(Rule::volume_fault("CnsCreateSnapshots", "CnsSnapshotCreatedFault").after())
        .await?;
    let error = world.client.create_snapshot(&id, "ours").await.unwrap_err();
    let [left] = &world
        .client
        .fcd_snapshots(&id, &volume.datastore_url)
        .await?[..]
    else {
        panic!("not one snapshot")
    };
    assert!(
        error.is(&FaultKind::SnapshotCreated(left.id.clone())),
        "{error:?}"
    );
    assert_eq!(left.description, "ours");
    Ok(())
}
