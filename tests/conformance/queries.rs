//! Which fields a query asks for.

use futures::TryStreamExt;
use volwarden_sandbox::vcenter::{NewVolume, Rule, Switch};

use crate::{CLUSTER, Result, World};

const QUERY: &str = "CnsQueryVolume";

/// Checks that both kinds of query give every field, and counts their requests.
async fn requests_to_read_whole(world: &World) -> Result<u64> {
    let gold = NewVolume {
        storage_policy_id: Some("gold".into()),
        ..NewVolume::named("pv", CLUSTER)
    };
    let created = world.vcenter.create_volume(gold).await?;
    let listed = world.client.cluster_volumes(CLUSTER).try_concat().await?;
    let volume = world.client.volume(&created.id.into()).await?;
    let volume = volume.ok_or_else(|| volwarden_sandbox::Error::failed("CNS lacks the volume"))?;
    assert_eq!(listed, std::slice::from_ref(&volume));
    assert_eq!(
        (volume.name, volume.datastore_url),
        (created.name, created.datastore_url)
    );
    assert_eq!(
        (
            volume.policy_id.as_deref(),
            volume.clusters.len(),
            volume.capacity_bytes
        ),
        (Some("gold"), 1, 1 << 30)
    );
    world.calls_of(QUERY).await
}

#[tokio::test]
async fn a_query_does_not_wait_for_the_policy_service() -> Result {
    let world = World::start().await?;
    world.vcenter.policy_service_outage(true).await?;
    assert_eq!(world.client.volume(&"absent".into()).await?, None);
    assert_eq!(requests_to_read_whole(&world).await?, 3);
    Ok(())
}

#[tokio::test]
async fn a_server_that_refuses_or_ignores_a_name_costs_one_request_a_session() -> Result {
    for switch in [Switch::RefuseNewSelections, Switch::IgnoreNewSelections] {
        let world = World::with_profile("8.0").await?;
        world.vcenter.switch(switch, true).await?;
        assert_eq!(requests_to_read_whole(&world).await?, 3, "{switch:?}");
    }
    Ok(())
}

#[tokio::test]
async fn neither_a_bare_volume_nor_a_passing_fault_ends_the_selection() -> Result {
    let world = World::start().await?;
    let bare = world
        .vcenter
        .create_volume(NewVolume::named("pv", ""))
        .await?
        .id
        .into();
    assert!(world.client.volume(&bare).await?.is_some());
    world
        .vcenter
        .inject(Rule::soap_fault(QUERY, "SystemError"))
        .await?;
    assert!(world.client.volume(&bare).await.is_err());
    world.vcenter.policy_service_outage(true).await?;
    requests_to_read_whole(&world).await.map(drop)
}
