//! Work that waits for a slow group's volumes gives its worker up.

use futures::future::try_join_all;
use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, eventually,
    fixtures::Manifest,
    vcenter::{Gate, Rule},
};

use super::scene::{CREATE, GROUP, Group, Scene};

/// How many volumes the sync job works on at once, and how many groups are worked on at once.
const WORKERS: usize = 8;

pub fn add_to(suite: Suite) -> Suite {
    suite
        .exclusive(claims_that_wait_for_a_slow_group_keep_no_other_from_being_synced)
        .exclusive(groups_that_wait_for_a_slow_group_keep_no_other_from_being_cut)
}

/// A group whose snapshots run until the gate is released.
async fn slow_group(scene: &Scene) -> Result<(Group, Gate)> {
    let rule = Rule::hold_task(CREATE).volume(&scene.volumes[0]);
    let gate = scene.vcenter().inject(rule).await?;
    let group = scene.snapshot(json!({})).await?;
    gate.fired().await?;
    Ok((group, gate))
}

async fn claims_that_wait_for_a_slow_group_keep_no_other_from_being_synced(
    sandbox: Sandbox,
) -> Result {
    let (slow, other) = tokio::try_join!(Scene::new(&sandbox, WORKERS), Scene::new(&sandbox, 1))?;
    let (group, gate) = slow_group(&slow).await?;
    relabel(&slow, "gold").await?;
    relabel(&other, "gold").await?;
    is_synced(&other, "gold").await?;

    gate.release().await?;
    slow.published(&group).await?;
    is_synced(&slow, "gold").await
}

async fn groups_that_wait_for_a_slow_group_keep_no_other_from_being_cut(
    sandbox: Sandbox,
) -> Result {
    let (slow, other) = tokio::try_join!(Scene::new(&sandbox, 1), Scene::new(&sandbox, 1))?;
    let (group, gate) = slow_group(&slow).await?;
    let names: Vec<_> = (0..WORKERS)
        .map(|number| format!("next-{number}"))
        .collect();
    let waiting = try_join_all(names.iter().map(|name| slow.group(name))).await?;
    for group in &waiting {
        eventually("the group is bound to its content", || async {
            let bound = slow.read(GROUP, &group.name).await?;
            ensure!(bound["metadata"]["finalizers"].is_array(), "it is {bound}");
            Ok(())
        })
        .await?;
    }
    other.published(&other.snapshot(json!({})).await?).await?;

    try_join_all(names.iter().map(|name| slow.delete(GROUP, name))).await?;
    gate.release().await?;
    try_join_all(names.iter().map(|name| slow.gone(GROUP, name))).await?;
    slow.published(&group).await.map(drop)
}

pub async fn relabel(scene: &Scene, tier: &str) -> Result {
    let patch = json!({}).label("tier", tier);
    for number in 0..scene.volumes.len() {
        let claim = format!("data-{number}");
        (scene.ns.patch("PersistentVolumeClaim", &claim, &patch)).await?;
    }
    Ok(())
}

pub async fn is_synced(scene: &Scene, tier: &str) -> Result {
    for volume in &scene.volumes {
        eventually("CNS has the claim's new label", || async {
            let entities = scene.vcenter().volume(volume).await?.entities;
            let mut tiers = entities.iter().filter_map(|it| it.labels.get("tier"));
            ensure!(tiers.any(|stored| stored == tier), "it has {entities:?}");
            Ok(())
        })
        .await?;
    }
    Ok(())
}
