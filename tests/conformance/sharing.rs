//! Callers share a read of a datastore's VMs, and none gets one that began before it asked.

use futures::poll;
use volwarden_sandbox::vcenter::Rule;
use volwarden_vsphere::PowerState;

use crate::{Result, World};

const READ: &str = "RetrievePropertiesEx";

#[tokio::test]
async fn those_who_ask_during_a_read_share_the_next() -> Result {
    let world = World::start().await?;
    let (web, db) = ([world.vm("web").await?], [world.vm("db").await?]);
    let read = |vms| world.client.vms_sharing("datastore1", vms);
    // The second request of a read has the power state.
    let reply = Rule::hold(READ).after().skip(1);
    let reply = world.vcenter.inject(reply).await?;
    let (early, later) = tokio::join!(read(&web), async {
        reply.fired().await?;
        world.vcenter.power(&web[0].id, false).await?;
        let before = world.calls_of(READ).await?;
        let (web, db, released) = tokio::join!(biased; read(&web), read(&db), reply.release());
        released?;
        assert_eq!(world.calls_of(READ).await? - before, 2);
        Result::Ok([web?, db?].concat())
    });
    let seen = [early?, later?].concat().into_iter();
    let seen: Vec<_> = seen
        .flatten()
        .flatten()
        .map(|vm| (vm.name, vm.power))
        .collect();
    let expected = [
        ("web", PowerState::On),
        ("web", PowerState::Off),
        ("db", PowerState::On),
    ];
    assert_eq!(seen, expected.map(|(name, power)| (name.to_owned(), power)));
    Ok(())
}

#[tokio::test]
async fn a_caller_who_gives_up_leaves_nobody_without_an_answer() -> Result {
    let world = World::start().await?;
    let (web, db) = ([world.vm("web").await?], [world.vm("db").await?]);
    let read = |vms| Box::pin(world.client.vms_sharing("datastore1", vms));
    let (mut first, mut quitter) = (read(&web), read(&web));
    let (mut next, mut last) = (read(&web), read(&db));
    assert!(poll!(&mut first).is_pending() && poll!(&mut quitter).is_pending());
    assert!(poll!(&mut next).is_pending() && poll!(&mut last).is_pending());
    first.await?;
    // It begins the read that was to serve all three.
    assert!(poll!(&mut quitter).is_pending());
    drop(quitter);
    next.await?;
    assert_eq!(last.await?.remove(0)?.ok_or("it is gone")?.name, "db");
    Ok(())
}
