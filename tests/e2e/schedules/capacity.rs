//! Many runs that are due at once.

use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use volwarden_sandbox::fixtures::{self, Manifest};
use volwarden_sandbox::vcenter::Rule;
use volwarden_sandbox::{
    Error, Namespace, PATIENCE, Result, Sandbox, Suite, ensure, ensure_eq, eventually_within,
};

use super::scene::{SCHEDULE, Schedule};
use crate::freezing::scene::{Format, NODE_1, Workload};
use crate::groups::scene::{CREATE, Scene};

/// How many groups are cut at once, in all and for one namespace.
const AT_ONCE: usize = 8;
const AT_ONCE_IN_A_NAMESPACE: usize = 4;

pub fn add_to(suite: Suite) -> Suite {
    suite.exclusive(schedules_that_are_due_in_one_minute_all_run_a_few_at_a_time)
}

/// Each has a claim of its own.
async fn schedules_in(ns: &Namespace, count: usize) -> Result<Vec<Schedule>> {
    let one = async |number: usize| {
        let name = format!("db-{number}");
        ns.create(&fixtures::claim(ns.name(), &name).label("app", &name))
            .await?;
        ns.volume_id(&name).await?;
        let spec = json!({"selector": {"matchLabels": {"app": name}}, "suspend": true});
        Schedule::create(ns, &name, spec).await
    };
    stream::iter(0..count)
        .map(one)
        .buffered(8)
        .try_collect()
        .await
}

async fn fall_due_together(schedules: &[Schedule]) -> Result {
    let each = stream::iter(schedules).map(Schedule::fall_due);
    each.buffered(16).try_collect::<Vec<_>>().await?;
    let each = stream::iter(schedules).map(|it| it.edit(json!({"suspend": false})));
    each.buffered(16).try_collect().await
}

async fn count(
    ns: &Namespace,
    wanted: usize,
    patience: Duration,
    is: fn(&Value) -> bool,
) -> Result {
    eventually_within(patience, "so many schedules are that far", || async {
        let schedules = ns.list(SCHEDULE).await?;
        ensure_eq!(
            schedules.iter().filter(|it| is(&it["status"])).count(),
            wanted
        );
        Ok(())
    })
    .await
}

/// `VOLWARDEN_SCHEDULES` says how many.
async fn schedules_that_are_due_in_one_minute_all_run_a_few_at_a_time(sandbox: Sandbox) -> Result {
    let total = std::env::var("VOLWARDEN_SCHEDULES").map_or(Ok(24), |it| it.parse::<u32>());
    let total = total.map_err(Error::failed)?.max(24);
    let (patience, total) = (PATIENCE + Duration::from_secs(2) * total, total as usize);
    let mut sizes = [total / 4; 4];
    sizes[0] += total % 4;
    let scenes = try_join_all(sizes.map(|_| Scene::new(&sandbox, 0))).await?;
    try_join_all(scenes.iter().map(|it| it.class(json!({})))).await?;
    let all = scenes
        .iter()
        .zip(sizes)
        .map(|(it, size)| schedules_in(&it.ns, size));
    let all = try_join_all(all).await?;
    let (vcenter, writes) = (sandbox.vcenter(), sandbox.proxy().writes().len());
    let (calls, started) = (vcenter.counts().await?, std::time::Instant::now());

    // The first namespace's cuts hang, and must keep none of the others from running.
    let stuck = u32::try_from(AT_ONCE_IN_A_NAMESPACE).map_err(Error::failed)?;
    let gate = vcenter.inject(Rule::hold_task(CREATE).times(stuck)).await?;
    fall_due_together(&all[0]).await?;
    let is_waiting = |status: &Value| status["conditions"][0]["reason"] == "Waiting";
    count(
        &scenes[0].ns,
        sizes[0] - AT_ONCE_IN_A_NAMESPACE,
        patience,
        is_waiting,
    )
    .await?;
    gate.fired_times(stuck).await?;
    try_join_all(all[1..].iter().map(|it| fall_due_together(it))).await?;
    let has_succeeded = |status: &Value| status["lastSuccessfulGroup"].is_string();
    for (scene, size) in scenes.iter().zip(sizes).skip(1) {
        count(&scene.ns, size, patience, has_succeeded).await?;
    }
    ensure_eq!(all[0][0].groups().await?.len(), AT_ONCE_IN_A_NAMESPACE);
    gate.release().await?;
    count(&scenes[0].ns, sizes[0], patience, has_succeeded).await?;

    let (mut uncut, mut most) = (0_usize, 0);
    for write in sandbox.proxy().writes().split_off(writes) {
        match (&*write.resource, &*write.method) {
            ("volumegroupsnapshots", "POST") => uncut += 1,
            ("volumegroupsnapshotcontents", _) if write.body[1]["value"]["readyToUse"] == true => {
                uncut = uncut.saturating_sub(1);
            }
            _ => {}
        }
        most = most.max(uncut);
    }
    ensure!(
        most <= AT_ONCE,
        "{most} groups existed before they could be cut"
    );
    let now = vcenter.counts().await?;
    ensure_eq!(now.of(CREATE) - calls.of(CREATE), total as u64);
    let (took, calls) = (started.elapsed(), now.total - calls.total);
    if total > 24 {
        eprintln!(
            "{total} runs took {took:.0?} and {calls} vCenter calls, with at most {most} at once"
        );
    }
    Ok(())
}

pub async fn a_run_that_waits_for_its_node_is_neither_created_nor_frozen(
    sandbox: Sandbox,
) -> Result {
    let layout = [(NODE_1, Format::Ext4)];
    let (first, second) = tokio::try_join!(
        Workload::new(&sandbox, &layout),
        Workload::new(&sandbox, &layout)
    )?;
    let class = json!({"parameters": {"consistency": "frozen", "freezeTimeout": "5m"}});
    tokio::try_join!(first.class(class.clone()), second.class(class))?;
    let ahead = Schedule::create(&first.ns, "nightly", json!({})).await?;
    let behind = Schedule::create(&second.ns, "nightly", json!({})).await?;

    let gate = first.hold_cut(0).await?;
    let held = ahead.fall_due().await?;
    gate.fired().await?;
    let waiting = behind.fall_due().await?;
    behind.says("Ready", "Waiting", &[]).await?;
    ensure!(
        first.is_frozen("data-0").await?,
        "the one ahead is not frozen"
    );
    ensure!(
        !second.is_frozen("data-0").await?,
        "the one that waits is frozen"
    );
    ensure_eq!(behind.sent("POST"), [""; 0]);

    gate.release().await?;
    ahead.succeeded(&held).await?;
    behind.succeeded(&waiting).await
}
