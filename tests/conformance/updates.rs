//! vCenter announces the end of a task, and polls cover for it when it does not.

use volwarden_sandbox::vcenter::Rule;
use volwarden_sandbox::{ensure, eventually};
use volwarden_vsphere::Result as Outcome;

use crate::{Result, World};

const REMOVE: &str = "CnsDeleteVolume";
const WAIT: &str = "WaitForUpdatesEx";

/// Runs a task that lasts until `meanwhile` is done.
async fn slow_task(world: &World, meanwhile: impl Future<Output = Result>) -> Result<Outcome<()>> {
    let (id, _) = world.volume().await?;
    let task = world.vcenter.inject(Rule::hold_task(REMOVE)).await?;
    let releasing = async {
        task.fired().await?;
        meanwhile.await?;
        Result::Ok(task.release().await?)
    };
    let (outcome, released) = tokio::join!(world.client.remove_keeping_disk(&id), releasing);
    released.map(|()| outcome)
}

async fn until_called(world: &World, method: &str, times: u64) -> Result {
    let is_called = || async {
        let calls = world.vcenter.counts().await?.of(method);
        ensure!(calls >= times, "it was called {calls} times");
        Ok(())
    };
    Ok(eventually(method, is_called).await?)
}

#[tokio::test]
async fn the_end_of_a_task_is_heard_of_while_every_poll_fails() -> Result {
    let world = World::start().await?;
    let blind = async {
        until_called(&world, WAIT, 1).await?;
        let polls = Rule::unavailable("RetrievePropertiesEx").forever();
        world.vcenter.inject(polls).await?;
        Ok(())
    };
    slow_task(&world, blind).await??;

    let refusal = Rule::volume_fault(REMOVE, "ResourceInUse");
    world.vcenter.inject(refusal).await?;
    let (id, _) = world.volume().await?;
    let error = world.client.remove_keeping_disk(&id).await.unwrap_err();
    assert!(error.summary().contains("ResourceInUse"), "{error}");
    assert_eq!(world.calls_of("CreateListView").await?, 1);
    Ok(())
}

#[tokio::test]
async fn polls_find_the_end_of_a_task_when_the_wait_hangs() -> Result {
    let world = World::start().await?;
    let wait = world.vcenter.inject(Rule::hold(WAIT)).await?;
    slow_task(&world, async { Ok(wait.fired().await?) }).await??;
    assert_eq!(wait.state().await?.parked, 1);
    Ok(())
}

#[tokio::test]
async fn a_lost_wait_is_no_outage_and_leaves_nothing_in_the_session() -> Result {
    for method in [WAIT, "ModifyListView", "CreateFilter"] {
        let world = World::start().await?;
        world.vcenter.inject(Rule::cut(method)).await?;
        let cleaned_up = async {
            until_called(&world, "DestroyPropertyCollector", 1).await?;
            assert_eq!(world.client.health().problem(), None);
            until_called(&world, "DestroyView", 1).await
        };
        slow_task(&world, cleaned_up).await??;
        assert_eq!(world.calls_of(REMOVE).await?, 1);
    }
    Ok(())
}

#[tokio::test]
async fn a_task_outlives_the_session_that_waited_for_it() -> Result {
    let world = World::start().await?;
    let expiry = async {
        until_called(&world, WAIT, 1).await?;
        Ok(world.vcenter.expire_sessions().await?)
    };
    slow_task(&world, expiry).await??;
    world.finish().await
}
