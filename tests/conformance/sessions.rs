use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use futures::future::{join_all, try_join_all};
use volwarden_sandbox::vcenter::Rule;
use volwarden_vsphere::{Error, NotSent, Options, Unknown};

use crate::{Result, World, credentials};

#[tokio::test]
async fn an_expired_session_is_renewed_once_for_all_callers_and_never_reads_as_absence() -> Result {
    let world = World::start().await?;
    let ((id, _), vm) = (world.volume().await?, world.vm("web").await?);
    let uuid = world.vcenter.vm("web").await?.instance_uuid;
    world.client.about().await?;

    world.vcenter.expire_sessions().await?;
    let states = try_join_all((0..8).map(|_| world.client.vm(&vm))).await?;
    assert!(
        states
            .iter()
            .all(|state| state.as_ref().is_some_and(|state| state.disks.len() == 1))
    );
    world.vcenter.expire_sessions().await?;
    assert!(
        try_join_all((0..8).map(|_| world.client.volume(&id)))
            .await?
            .iter()
            .all(Option::is_some)
    );
    world.vcenter.expire_sessions().await?;
    assert_eq!(world.client.find_vm(&uuid).await?, Some(vm));

    let sessions = world.vcenter.sessions().await?;
    assert_eq!((sessions.logins, sessions.open), (4, 1));
    Ok(())
}

#[tokio::test]
async fn a_task_is_followed_through_a_lost_session_and_a_failed_login_and_not_sent_again() -> Result
{
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    let task = world
        .vcenter
        .inject(Rule::hold_task("CnsDeleteVolume"))
        .await?;
    let trouble = async {
        task.fired().await?;
        let login = world.vcenter.inject(Rule::unavailable("Login")).await?;
        world.vcenter.expire_sessions().await?;
        login.fired().await?;
        task.release().await
    };
    let (removed, trouble) = tokio::join!(world.client.remove_keeping_disk(&id), trouble);
    trouble?;
    removed?;
    assert_eq!(world.client.volume(&id).await?, None);
    assert_eq!(world.calls_of("CnsDeleteVolume").await?, 1);
    assert_eq!(world.vcenter.sessions().await?.open, 1);
    world.finish().await
}

#[tokio::test]
async fn an_outage_shows_in_the_health_and_ends_unaided() -> Result {
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    world.vcenter.outage(true).await?;
    let error = world.client.remove_keeping_disk(&id).await.unwrap_err();
    assert!(
        matches!(error, Error::NotSent(NotSent::Unreachable { .. })),
        "{error:?}"
    );
    assert_eq!(world.client.health().error, Some(error.clone()));

    world.vcenter.outage(false).await?;
    assert!(world.client.volume(&id).await?.is_some());
    assert_eq!(world.client.health().error, None);

    world.vcenter.outage(true).await?;
    assert!(matches!(
        world.client.volume(&id).await,
        Err(Error::Unknown(_))
    ));
    assert_eq!(world.client.health().error, Some(error));
    Ok(())
}

#[tokio::test]
async fn a_refused_password_is_tried_once_and_a_new_one_at_once() -> Result {
    const NEW: &str = r#"a\b"c#d;e=f <&é>"#;
    let world = World::start().await?;
    let served = &world.simulator.endpoint;
    world.vcenter.set_password(NEW).await?;
    for _ in 0..3 {
        for answer in join_all((0..8).map(|_| world.client.about())).await {
            assert!(
                matches!(answer, Err(Error::NotSent(NotSent::LoginRefused { .. }))),
                "{answer:?}"
            );
        }
        world
            .client
            .set_credentials(credentials(&served.user, &served.password))
            .await;
    }
    assert_eq!(world.vcenter.sessions().await?.failed_logins, 1);

    world
        .client
        .set_credentials(credentials(&served.user, NEW))
        .await;
    world.client.about().await?;
    Ok(())
}

#[tokio::test]
async fn a_password_that_changes_ahead_of_vcenter_is_reported_and_costs_no_session() -> Result {
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    world.client.about().await?;
    world
        .client
        .set_credentials(credentials(&world.simulator.endpoint.user, "not yet"))
        .await;
    for _ in 0..3 {
        assert!(world.client.volume(&id).await?.is_some());
    }
    let health = world.client.health();
    assert_eq!(health.error, None);
    assert!(
        matches!(
            health.problem(),
            Some(Error::NotSent(NotSent::LoginRefused { .. }))
        ),
        "{health:?}"
    );
    let sessions = world.vcenter.sessions().await?;
    assert_eq!((sessions.failed_logins, sessions.open), (1, 1));

    let served = &world.simulator.endpoint;
    world
        .client
        .set_credentials(credentials(&served.user, &served.password))
        .await;
    world.client.ping().await?;
    assert_eq!(world.client.health().problem(), None);
    assert_eq!(world.vcenter.sessions().await?.open, 1);
    Ok(())
}

#[tokio::test]
async fn a_user_without_a_domain_is_known_by_the_sessions_name() -> Result {
    let world = World::start().await?;
    world.client.about().await?;
    world
        .client
        .set_credentials(credentials("volwarden", &world.simulator.endpoint.password))
        .await;
    assert_eq!(world.client.about().await?.user, r"VSPHERE.LOCAL\volwarden");
    let sessions = world.vcenter.sessions().await?;
    assert_eq!((sessions.logins, sessions.open), (2, 1));
    Ok(())
}

#[tokio::test]
async fn a_caller_that_gives_up_during_a_login_leaks_no_session() -> Result {
    let world = World::start().await?;
    let login = world.vcenter.inject(Rule::hold("Login").after()).await?;
    tokio::select! {
        about = world.client.about() => panic!("the login was not held: {about:?}"),
        fired = login.fired() => fired?,
    }
    login.release().await?;
    world.client.logout().await;
    let sessions = world.vcenter.sessions().await?;
    assert_eq!((sessions.logins, sessions.open), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_closed_gate_ends_waits_and_lets_only_the_logout_through() -> Result {
    let world = World::start().await?;
    let (id, _) = world.volume().await?;
    let open = Arc::new(AtomicBool::new(true));
    let is_open = open.clone();
    let client = world.client_with(Options {
        gate: Some(Arc::new(move || is_open.load(Ordering::SeqCst))),
        ..Options::default()
    })?;

    let task = world
        .vcenter
        .inject(Rule::hold_task("CnsDeleteVolume"))
        .await?;
    let close = async {
        task.fired()
            .await
            .map(|()| open.store(false, Ordering::SeqCst))
    };
    let (removed, closed) = tokio::join!(client.remove_keeping_disk(&id), close);
    closed?;
    assert!(
        matches!(removed, Err(Error::Unknown(Unknown::TaskUnfinished { .. }))),
        "{removed:?}"
    );

    let mark = world.vcenter.mark().await?;
    client.logout().await;
    assert_eq!(client.volume(&id).await, Err(NotSent::GateClosed.into()));
    let methods: Vec<_> = world
        .vcenter
        .calls(mark)
        .await?
        .into_iter()
        .map(|call| call.method)
        .collect();
    assert_eq!(methods, ["Logout"]);
    assert_eq!(world.vcenter.sessions().await?.open, 0);
    Ok(())
}
