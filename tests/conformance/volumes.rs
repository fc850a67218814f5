use std::collections::BTreeSet;

use futures::TryStreamExt;
use volwarden_sandbox::vcenter::{self, NewVolume, Rule, Switch};
use volwarden_vsphere::{
    Backing, DatastorePath, Entity, EntityKind, EntityRef, Error, NotSent, PendingUnregister,
    Registered, Registration, UnregisterSupport, VolumeId, VolumeKind,
};

use crate::{CLUSTER, Result, World, cluster};

fn entity(kind: EntityKind, namespace: Option<&str>, name: &str) -> Entity {
    let id = EntityRef {
        cluster_id: CLUSTER.into(),
        kind,
        namespace: namespace.map(Into::into),
        name: name.into(),
    };
    Entity {
        id,
        ..Entity::default()
    }
}

fn registration(backing: Backing) -> Registration {
    Registration {
        name: "pv".into(),
        backing,
        policy_id: None,
        entities: vec![entity(EntityKind::PersistentVolume, None, "pv")],
    }
}

#[tokio::test]
async fn a_cluster_is_listed_a_thousand_at_a_time_and_absence_is_confirmed_by_id() -> Result {
    let world = World::start().await?;
    let ids = world
        .vcenter
        .load_volumes(&vec![NewVolume::named("pv", CLUSTER); 2001])
        .await?;
    let foreign = world
        .vcenter
        .create_volume(NewVolume::named("pv", "theirs"))
        .await?;
    let pages: Vec<_> = world
        .client
        .cluster_volumes(CLUSTER)
        .map_ok(|page| page.len())
        .try_collect()
        .await?;
    assert_eq!(pages, [1000, 1000, 1]);
    assert_eq!(world.calls_of("CnsQueryVolume").await?, 3);

    world.vcenter.switch(Switch::PagesRepeat, true).await?;
    let present: BTreeSet<VolumeId> = ids
        .into_iter()
        .chain([foreign.id])
        .map(Into::into)
        .collect();
    let asked: Vec<_> = present.iter().cloned().chain(["absent".into()]).collect();
    let found = world.client.volumes(&asked).await?;
    assert_eq!(found.len(), present.len());
    assert_eq!(
        found
            .into_iter()
            .map(|volume| volume.id)
            .collect::<BTreeSet<_>>(),
        present
    );

    assert_eq!(world.client.volumes(&[]).await?, []);
    assert_eq!(
        world.client.cluster_volumes("nobody").try_concat().await?,
        []
    );
    Ok(())
}

#[tokio::test]
async fn metadata_arrives_unchanged_and_leaves_other_clusters_alone() -> Result {
    let world = World::start().await?;
    let (id, created) = world.volume().await?;
    let theirs = vcenter::Entity::pv("theirs", "pv");
    world
        .vcenter
        .add_metadata(
            id.as_str(),
            &[vcenter::Cluster::vanilla("theirs")],
            std::slice::from_ref(&theirs),
        )
        .await?;
    let pv = entity(EntityKind::PersistentVolume, None, "pv");
    let claim = Entity {
        labels: [
            ("a<b>&\"c'".into(), " данные 数据 ".into()),
            ("empty".into(), String::new()),
        ]
        .into(),
        refers_to: vec![pv.id.clone()],
        ..entity(EntityKind::Claim, Some("shop"), "data")
    };
    world
        .client
        .update_metadata(&id, &cluster(), &[pv.clone(), claim.clone()], &[])
        .await?;
    world
        .client
        .update_metadata(&id, &cluster(), &[], &[pv])
        .await?;

    let volume = world.client.volume(&id).await?.unwrap();
    let ours: Vec<_> = volume
        .entities
        .iter()
        .filter(|entity| entity.id.cluster_id == CLUSTER)
        .collect();
    assert_eq!(ours, [&claim]);
    assert_eq!(
        (volume.kind, volume.capacity_bytes, volume.datastore_url),
        (VolumeKind::Block, 1 << 30, created.datastore_url)
    );
    assert!(
        volume.clusters.len() == 2 && volume.clusters.contains(&cluster()),
        "{:?}",
        volume.clusters
    );
    assert!(
        world
            .vcenter
            .volume(id.as_str())
            .await?
            .entities
            .contains(&theirs)
    );
    world.finish().await
}

#[tokio::test]
async fn a_removed_volume_keeps_its_storage_and_registers_under_the_same_id() -> Result {
    let world = World::with_profile("8.0").await?;
    let (block, _) = world.volume().await?;
    let share = NewVolume {
        kind: Some(vcenter::VolumeKind::File),
        ..NewVolume::named("share", CLUSTER)
    };
    let share = VolumeId::from(world.vcenter.create_volume(share).await?.id);
    let cases = [
        (&block, Backing::Fcd(block.clone()), VolumeKind::Block),
        (&share, Backing::FileShare(share.clone()), VolumeKind::File),
    ];
    for (id, backing, kind) in cases {
        world.client.remove_keeping_disk(id).await?;
        assert_eq!(world.client.volume(id).await?, None);
        for already in [false, true] {
            let registered = world
                .client
                .register(&cluster(), &registration(backing.clone()))
                .await?;
            assert_eq!(
                registered,
                Registered {
                    id: id.clone(),
                    already
                }
            );
        }
        assert_eq!(
            world
                .client
                .volume(id)
                .await?
                .map(|volume| (volume.kind, volume.entities.len())),
            Some((kind, 1))
        );
    }
    world.finish().await
}

#[tokio::test]
async fn each_profile_is_probed_once_a_session_for_its_unregister() -> Result {
    for (profile, support) in [
        ("9.2", UnregisterSupport::TwoPhase),
        ("9.1", UnregisterSupport::OnePhase),
        ("8.0", UnregisterSupport::None),
    ] {
        let world = World::with_profile(profile).await?;
        assert_eq!(world.client.unregister_support().await?, support);
        let mark = world.vcenter.mark().await?;
        assert_eq!(world.client.unregister_support().await?, support);
        assert_eq!(world.vcenter.mark().await?, mark);

        world.client.logout().await;
        world.vcenter.switch(Switch::MethodNotFound, true).await?;
        assert_eq!(world.client.unregister_support().await?, support);
    }
    Ok(())
}

#[tokio::test]
async fn a_probe_that_fails_is_not_taken_for_a_missing_method() -> Result {
    let world = World::start().await?;
    world
        .vcenter
        .inject(Rule::soap_fault(
            "CnsQueryPendingUnregisters",
            "SystemError",
        ))
        .await?;
    assert!(world.client.unregister_support().await.is_err());
    assert_eq!(
        world.client.unregister_support().await?,
        UnregisterSupport::TwoPhase
    );
    Ok(())
}

#[tokio::test]
async fn a_volume_leaves_in_two_phases_and_returns_by_its_path() -> Result {
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    let path: DatastorePath = "[datastore1] a & b/50% #1?.vmdk".parse()?;
    world
        .vcenter
        .move_disk(id.as_str(), &path.to_string())
        .await?;

    let row = PendingUnregister {
        volume: id.clone(),
        path: Some(path.clone()),
    };
    assert_eq!(world.client.begin_unregister(&id).await?, row);
    assert_eq!(world.client.pending_unregisters().await?, [row]);
    assert!(!world.client.fcd_exists(&id, &path.datastore).await?);
    world
        .client
        .acknowledge_unregister(std::slice::from_ref(&id))
        .await?;
    assert_eq!(world.client.pending_unregisters().await?, []);

    let back = Registration {
        policy_id: Some("gold".into()),
        ..registration(Backing::Vmdk {
            path,
            id: Some(id.clone()),
        })
    };
    for already in [false, true] {
        assert_eq!(
            world.client.register(&cluster(), &back).await?,
            Registered {
                id: id.clone(),
                already
            }
        );
    }
    assert_eq!(
        world
            .client
            .volume(&id)
            .await?
            .unwrap()
            .policy_id
            .as_deref(),
        Some("gold")
    );
    world.finish().await
}

#[tokio::test]
async fn on_9_1_a_volume_leaves_in_one_phase_and_returns_as_an_fcd_first() -> Result {
    let world = World::with_profile("9.1").await?;
    let (id, volume) = world.volume().await?;
    let path: DatastorePath = volume.path.parse()?;
    world.client.unregister(&id).await?;
    for _ in 0..2 {
        assert_eq!(world.client.register_disk(&path, "pv", &id).await?, id);
    }
    assert!(world.client.fcd_exists(&id, &path.datastore).await?);
    let back = Registration {
        policy_id: Some("gold".into()),
        ..registration(Backing::Fcd(id.clone()))
    };
    assert_eq!(world.client.register(&cluster(), &back).await?.id, id);
    assert_eq!(
        world.vcenter.volume(id.as_str()).await?.storage_policy_id,
        "gold"
    );
    world.finish().await
}

#[tokio::test]
async fn an_old_server_registers_a_plain_disk_but_is_never_asked_for_an_id() -> Result {
    let world = World::with_profile("8.0").await?;
    let path: DatastorePath = world
        .vcenter
        .create_disk("[datastore2] kubevols/a.vmdk", "rows")
        .await?
        .path
        .parse()?;
    let vmdk = |id| {
        registration(Backing::Vmdk {
            path: path.clone(),
            id,
        })
    };
    let refused = world
        .client
        .register(&cluster(), &vmdk(Some("old".into())))
        .await;
    assert!(
        matches!(refused, Err(Error::NotSent(NotSent::Unprepared(_)))),
        "{refused:?}"
    );
    let registered = world.client.register(&cluster(), &vmdk(None)).await?;
    assert_eq!(
        world
            .vcenter
            .read_token(registered.id.as_str())
            .await?
            .token,
        "rows"
    );
    world.finish().await
}

#[tokio::test]
async fn a_space_in_a_datastores_name_arrives_however_a_plus_is_read() -> Result {
    let world = World::start().await?;
    world.vcenter.create_datastore("ssd+ (1)", "VMFS").await?;
    for literal in [false, true] {
        world.vcenter.switch(Switch::PlusIsLiteral, literal).await?;
        let path = format!("[ssd+ (1)] disks/{literal}.vmdk");
        let path = world.vcenter.create_disk(&path, "").await?.path.parse()?;
        world
            .client
            .register(&cluster(), &registration(Backing::Vmdk { path, id: None }))
            .await?;
    }
    world.finish().await
}
