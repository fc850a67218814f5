//! A group of two claims at each step of its life, and a schedule in the middle of a run.

use futures::FutureExt;
use serde_json::json;
use volwarden_sandbox::{Result, ensure_eq, vcenter::Rule};

use super::{
    Case,
    handover::{Fate, Handover},
};
use crate::{
    groups::scene::{CREATE, DELETE, GROUP, Group, Scene},
    schedules::scene::Schedule,
};

pub fn cases(upgrade: &Handover) -> Vec<Case<'_>> {
    let mut cases = vec![
        (
            "a published group".to_owned(),
            published(upgrade).boxed_local(),
        ),
        (
            "a group being rolled back".into(),
            rolling_back(upgrade).boxed_local(),
        ),
        (
            "a group being deleted".into(),
            deleting(upgrade).boxed_local(),
        ),
        (
            "a group that gave up".into(),
            given_up(upgrade).boxed_local(),
        ),
    ];
    cases.extend(Fate::ALL.map(|fate| {
        let name = format!("a group being cut, {fate:?}");
        (name, cutting(upgrade, fate).boxed_local())
    }));
    cases.push(("a schedule".into(), scheduled(upgrade).boxed_local()));
    cases
}

async fn write(scene: &Scene, token: &str) -> Result {
    for volume in &scene.volumes {
        scene.vcenter().write_token(volume, token).await?;
    }
    Ok(())
}

/// Both claims hold "first".
async fn scene(upgrade: &Handover) -> Result<Scene> {
    let scene = Scene::new(&upgrade.sandbox, 2).await?;
    write(&scene, "first").await?;
    Ok(scene)
}

async fn is_whole(scene: &Scene, group: &Group) -> Result {
    scene.published(group).await?;
    write(scene, "second").await?;
    for claim in ["data-0", "data-1"] {
        ensure_eq!(scene.restored_token(claim).await?, "first");
    }
    scene.delete_leaving_nothing(group).await
}

async fn published(upgrade: &Handover) -> Result {
    let scene = scene(upgrade).await?;
    let group = scene.snapshot(json!({})).await?;
    let status = scene.published(&group).await?["status"].take();
    upgrade.passes().await?;

    ensure_eq!(scene.published(&group).await?["status"], status);
    is_whole(&scene, &group).await
}

async fn cutting(upgrade: &Handover, fate: Fate) -> Result {
    let scene = scene(upgrade).await?;
    let group = scene.group("nightly").await?;
    let rule = fate.of(CREATE).volume(&scene.volumes[1]);
    upgrade
        .interrupts(fate, rule, scene.class(json!({})))
        .await?;
    is_whole(&scene, &group).await
}

fn refusal(scene: &Scene) -> Rule {
    Rule::volume_fault(CREATE, "CnsFault").volume(&scene.volumes[1])
}

async fn rolling_back(upgrade: &Handover) -> Result {
    let scene = scene(upgrade).await?;
    let group = scene.group("nightly").await?;
    scene.vcenter().inject(refusal(&scene)).await?;
    let fate = Fate::NeverArrives;
    let rule = fate.of(DELETE).volume(&scene.volumes[0]);
    upgrade
        .interrupts(fate, rule, scene.class(json!({})))
        .await?;

    is_whole(&scene, &group).await?;
    ensure_eq!(scene.calls(CREATE).await?, [2, 2]);
    Ok(())
}

async fn deleting(upgrade: &Handover) -> Result {
    let scene = scene(upgrade).await?;
    let group = scene.snapshot(json!({})).await?;
    scene.published(&group).await?;
    let fate = Fate::NeverArrives;
    let rule = fate.of(DELETE).volume(&scene.volumes[1]);
    upgrade
        .interrupts(fate, rule, scene.delete(GROUP, &group.name))
        .await?;
    scene.left_nothing(&group).await
}

async fn given_up(upgrade: &Handover) -> Result {
    let scene = scene(upgrade).await?;
    let fault = scene.vcenter().inject(refusal(&scene).forever()).await?;
    let group = scene.snapshot(json!({"deadline": "2s"})).await?;
    scene.failed(&group, &["gave up after 2s"]).await?;
    fault.release().await?;
    let cuts = scene.calls(CREATE).await?;
    upgrade.passes().await?;

    scene.failed(&group, &["gave up after 2s"]).await?;
    scene.delete_leaving_nothing(&group).await?;
    ensure_eq!(scene.calls(CREATE).await?, cuts);
    Ok(())
}

async fn scheduled(upgrade: &Handover) -> Result {
    let scene = scene(upgrade).await?;
    scene.class(json!({})).await?;
    if !upgrade.has("groupsnapshotschedules").await? {
        upgrade.passes().await?;
        let schedule = Schedule::create(&scene.ns, "nightly", json!({})).await?;
        return schedule.run().await.map(drop);
    }
    let schedule = Schedule::create(&scene.ns, "nightly", json!({"keep": 2})).await?;
    let (first, second) = (schedule.run().await?, schedule.next_run());
    let fate = Fate::TaskRuns;
    let rule = fate.of(CREATE).volume(&scene.volumes[1]);
    let due = async { schedule.fall_due().await.map(drop) };
    upgrade.interrupts(fate, rule, due).await?;

    schedule.succeeded(&second).await?;
    schedule.leaves(&[&first, &second]).await?;
    let third = schedule.run().await?;
    schedule.leaves(&[&second, &third]).await
}
