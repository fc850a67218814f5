use std::{sync::Arc, time::Duration};

use futures::future::try_join_all;
use parking_lot::Mutex;
use volwarden_sandbox::vcenter::{Fault, Rule, Switch};
use volwarden_vsphere::{
    Attachment, Backing, Error, FaultKind, NotSent, Options, Outcome, Registration, Unknown,
};

use crate::{Result, World, cluster};

const REMOVE: &str = "CnsDeleteVolume";

#[tokio::test]
async fn a_fault_at_any_level_is_a_refusal_with_its_cause() -> Result {
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    let fault = || Fault::new("CnsFault", "VSLM task failed").caused_by("InvalidState");
    for rule in [
        Rule::soap_fault(REMOVE, fault()),
        Rule::task_error(REMOVE, fault()),
        Rule::volume_fault(REMOVE, fault()),
    ] {
        world.vcenter.inject(rule).await?;
        let error = world.client.remove_keeping_disk(&id).await.unwrap_err();
        assert!(error.is(&FaultKind::InvalidState), "{error:?}");
        assert!(
            error
                .summary()
                .starts_with("CnsDeleteVolume failed with CnsFault: VSLM task failed"),
            "{error}"
        );
    }
    world
        .vcenter
        .inject(Rule::volume_fault(REMOVE, fault()))
        .await?;
    let error = world.client.remove_keeping_disk(&id).await.unwrap_err();
    assert!(error.fault().unwrap().operation_id.is_some(), "{error:?}");
    Ok(())
}

#[tokio::test]
async fn a_write_with_no_clear_answer_is_unknown_and_is_sent_once() -> Result {
    let world = World::start().await?;
    let rules = [
        Rule::cut(REMOVE),
        Rule::unavailable(REMOVE),
        Rule::vanish(REMOVE),
        Rule::task_error(REMOVE, "HostCommunication"),
        Rule::soap_fault(REMOVE, "SystemError"),
    ];
    for rule in rules {
        let (id, _) = world.volume().await?;
        world.vcenter.inject(rule.after()).await?;
        let removed = world.client.remove_keeping_disk(&id).await;
        assert!(matches!(removed, Err(Error::Unknown(_))), "{removed:?}");
        assert_eq!(world.vcenter.writes_to(id.as_str()).await?.len(), 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_task_that_outlasts_the_wait_is_unknown_and_then_unwatched() -> Result {
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    let impatient = world.client_with(Options {
        task_timeout: Duration::ZERO,
        ..Options::default()
    })?;
    assert!(impatient.unwatched_cns_tasks().await?.is_empty());
    world
        .vcenter
        .inject(Rule::hold_task("CnsUnregisterVolumeEx"))
        .await?;
    let begun = impatient.begin_unregister(&id).await;
    assert!(
        matches!(begun, Err(Error::Unknown(Unknown::TaskUnfinished { .. }))),
        "{begun:?}"
    );
    assert_eq!(impatient.unwatched_cns_tasks().await?.len(), 1);
    Ok(())
}

#[tokio::test]
async fn tasks_share_their_polls_and_one_that_vanishes_holds_up_no_other() -> Result {
    let world = World::start().await?;
    let volumes = try_join_all((0..16).map(|_| world.volume())).await?;
    let (odd, _) = world.volume().await?;
    world
        .vcenter
        .inject(Rule::vanish(REMOVE).volume(odd.as_str()))
        .await?;
    let tasks = world
        .vcenter
        .inject(Rule::hold_task(REMOVE).forever())
        .await?;

    let removals = try_join_all(
        volumes
            .iter()
            .map(|(id, _)| world.client.remove_keeping_disk(id)),
    );
    let meanwhile = async {
        tasks.fired_times(16).await?;
        assert_eq!(
            world.client.remove_keeping_disk(&odd).await,
            Err(Unknown::TaskVanished { method: REMOVE }.into())
        );
        // With one poller, holding one poll holds them all.
        let poll = world
            .vcenter
            .inject(Rule::hold("RetrievePropertiesEx").forever())
            .await?;
        poll.fired().await?;
        tasks.release().await?;
        assert_eq!(poll.state().await?.parked, 1);
        Result::Ok(poll.release().await?)
    };
    let (removals, meanwhile) = tokio::join!(removals, meanwhile);
    meanwhile?;
    removals?;
    Ok(())
}

#[tokio::test]
async fn a_read_only_client_refuses_every_write_and_still_reads() -> Result {
    let world = World::start().await?;
    let ((id, volume), vm) = (world.volume().await?, world.vm("web").await?);
    let client = world.client_with(Options {
        read_only: true,
        ..Options::default()
    })?;
    let registration = Registration {
        name: "pv".into(),
        backing: Backing::Fcd(id.clone()),
        policy_id: None,
        entities: Vec::new(),
    };
    let writes = [
        client.register(&cluster(), &registration).await.err(),
        client
            .register_disk(&volume.path.parse()?, "pv", &id)
            .await
            .err(),
        client
            .update_metadata(&id, &cluster(), &[], &[])
            .await
            .err(),
        client.remove_keeping_disk(&id).await.err(),
        client.attach(&id, &vm, &Attachment::default()).await.err(),
        client.detach(&id, &vm).await.err(),
        client.unregister(&id).await.err(),
        client.begin_unregister(&id).await.err(),
        client
            .acknowledge_unregister(std::slice::from_ref(&id))
            .await
            .err(),
        client.create_snapshot(&id, "").await.err(),
        client.delete_snapshot(&id, &"s".into()).await.err(),
        client.reconfigure(&vm, "1", &[], &[]).await.err(),
        client.advance_change_version(&vm, "1").await.err(),
        client.power_off(&vm).await.err(),
        client.remove_all_snapshots(&vm).await.err(),
        client.consolidate_disks(&vm).await.err(),
    ];
    for error in writes {
        assert!(
            matches!(error, Some(Error::NotSent(NotSent::ReadOnly { .. }))),
            "{error:?}"
        );
    }
    assert_eq!(client.snapshots(&id).await?, Some(Vec::new()));
    assert_eq!(world.vcenter.counts().await?.writes, 0);
    Ok(())
}

#[tokio::test]
async fn the_observer_hears_a_volumes_refusal_as_its_calls_outcome() -> Result {
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let client = world.client_with(Options {
        observer: Some(Arc::new(move |method, outcome, _| {
            log.lock().push((method, outcome));
        })),
        ..Options::default()
    })?;
    world
        .vcenter
        .inject(Rule::volume_fault(REMOVE, "ResourceInUse"))
        .await?;
    client.remove_keeping_disk(&id).await.unwrap_err();
    let mut heard = heard.lock().clone();
    heard.dedup();
    assert_eq!(
        heard,
        [
            ("Login", Outcome::Success),
            ("RetrievePropertiesEx", Outcome::Success),
            (REMOVE, Outcome::Refused)
        ]
    );
    Ok(())
}

#[tokio::test]
async fn an_attach_that_lost_its_host_is_unknown_since_it_may_have_landed_or_yet_land() -> Result {
    let world = World::start().await?;
    let (vm, how) = (world.vm("web").await?, Attachment::default());
    let (late, _) = world.volume().await?;
    let (done, _) = world.volume().await?;
    world
        .vcenter
        .inject(Rule::land_late("CnsAttachVolume", "HostNotConnected"))
        .await?;
    world
        .vcenter
        .switch(Switch::HostLostAfterWork, true)
        .await?;
    for id in [late, done] {
        let attached = world.client.attach(&id, &vm, &how).await;
        assert!(
            matches!(attached, Err(Error::Unknown(Unknown::Interrupted(_)))),
            "{attached:?}"
        );
    }
    Ok(())
}
