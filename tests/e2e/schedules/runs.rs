//! When runs start, and what the status says of them.

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use volwarden_sandbox::vcenter::Rule;
use volwarden_sandbox::{Error, Result, Sandbox, Suite, ensure, ensure_eq, eventually};

use super::scene::{LABEL, SCHEDULE, Schedule, days_ago};
use crate::groups::scene::{CREATE, GROUP, Scene, text};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(the_clock_starts_a_run_even_under_a_long_name)
        .test(runs_are_cut_then_pruned_and_outlast_the_schedule)
        .test(a_run_waits_for_the_one_before_and_one_makes_up_for_all_that_were_missed)
        .exclusive(through_a_week_of_failing_runs_the_good_group_stays_and_a_success_is_overdue)
}

async fn the_clock_starts_a_run_even_under_a_long_name(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    scene.class(json!({})).await?;
    let spec = json!({"schedule": "* * * * *", "timeZone": "Asia/Kathmandu"});
    let schedule = Schedule::create(&scene.ns, &["minutely"; 28].join("."), spec).await?;
    let status = eventually("a run has succeeded", || async {
        let status = schedule.status().await?;
        ensure!(status["lastSuccessfulGroup"].is_string(), "{status}");
        Ok(status)
    });
    let run = status.await?["runs"][0].take();
    schedule.edit(json!({"suspend": true})).await?;
    let group = scene.read(GROUP, text(&run["name"])).await?["metadata"].take();
    let time = |it| text(it).parse::<Timestamp>().map_err(Error::failed);
    let (due, created) = (time(&run["dueTime"])?, time(&group["creationTimestamp"])?);
    ensure!(due <= created, "it was created early, at {created}");
    let ending = due.strftime("-%Y%m%d-%H%M").to_string();
    ensure!(text(&group["name"]).ends_with(&ending), "{group}");
    ensure!(
        text(&group["labels"][LABEL]).starts_with("minutely."),
        "{group}"
    );
    scene.ns.delete(SCHEDULE, &schedule.name).await
}

async fn runs_are_cut_then_pruned_and_outlast_the_schedule(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    scene.class(json!({})).await?;
    let schedule = Schedule::create(&scene.ns, "nightly", json!({})).await?;
    let status = schedule.says("Ready", "Scheduled", &[]).await?;
    ensure!(status["nextScheduleTime"].is_string(), "{status}");
    let [first, second] = [schedule.run().await?, schedule.run().await?];

    let held = Rule::hold_task(CREATE).volume(&scene.volumes[0]);
    let gate = scene.vcenter().inject(held).await?;
    let third = schedule.fall_due().await?;
    gate.fired().await?;
    schedule.says("Ready", "Running", &[&third]).await?;
    ensure_eq!(schedule.sent("DELETE"), [""; 0]);
    gate.release().await?;
    schedule.leaves(&[&second, &third]).await?;
    ensure_eq!(scene.snapshots().await?.len(), 4);
    schedule.has_event("RunSucceeded", &third).await?;
    schedule.has_event("GroupPruned", &first).await?;
    let table = scene.ns.kubectl("get gss").run().await?;
    ensure!(
        table.contains(" Scheduled ") && table.contains(" True "),
        "{table}"
    );

    // Whoever deletes a run does not get it again.
    scene.delete(GROUP, &third).await?;
    eventually("the schedule has seen it go", || async {
        ensure_eq!(
            schedule.status().await?["runs"].as_array().map(Vec::len),
            Some(1)
        );
        Ok(())
    })
    .await?;
    let fourth = schedule.run().await?;
    ensure_eq!(schedule.sent("POST"), [&*first, &second, &third, &fourth]);

    let delete = scene.ns.kubectl("delete gss nightly --cascade=foreground");
    delete.run().await?;
    ensure_eq!(schedule.groups().await?, [second, fourth]);
    Ok(())
}

async fn a_run_waits_for_the_one_before_and_one_makes_up_for_all_that_were_missed(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    scene.class(json!({})).await?;
    let schedule = Schedule::create(&scene.ns, "nightly", json!({})).await?;
    let held = Rule::hold_task(CREATE).volume(&scene.volumes[0]);
    let gate = scene.vcenter().inject(held).await?;
    let first = schedule.fall_due().await?;
    gate.fired().await?;

    // Ten times have been due since.
    let day = &first["nightly-2026".len().."nightly-20260101".len()];
    let often = format!("1-10 0 {} {} *", &day[2..], &day[..2]);
    schedule.edit(json!({"schedule": often})).await?;
    eventually("the last of them is due", || async {
        let status = schedule.status().await?;
        ensure!(
            text(&status["nextScheduleTime"]).ends_with("T00:10:00Z"),
            "{status}"
        );
        Ok(())
    })
    .await?;
    schedule.edit(json!({"suspend": true})).await?;
    schedule.says("Ready", "Suspended", &[]).await?;
    gate.release().await?;
    schedule.succeeded(&first).await?;
    ensure_eq!(schedule.sent("POST"), [&*first]);

    schedule.edit(json!({"suspend": false})).await?;
    let last = format!("{}10", &first[..first.len() - 2]);
    schedule.succeeded(&last).await?;
    ensure_eq!(schedule.sent("POST"), [first, last]);
    Ok(())
}

/// The alert's own test shows that it fires on this gauge.
async fn through_a_week_of_failing_runs_the_good_group_stays_and_a_success_is_overdue(
    sandbox: Sandbox,
) -> Result {
    const FAILURES: &str = r#"volwarden_schedule_runs_total{result="failure"}"#;
    let scene = Scene::new(&sandbox, 1).await?;
    scene.class(json!({})).await?;
    let hasty = format!("{}-hasty", scene.ns.name());
    let class = json!({"metadata": {"name": hasty}, "parameters": {"deadline": "1ms"}});
    scene.class(class).await?;
    let schedule = Schedule::create(&scene.ns, "nightly", json!({"keep": 1})).await?;
    let good = schedule.run().await?;
    let long_ago = json!({"lastSuccessfulTime": format!("{:.0}", days_ago(4))});
    schedule.edit_status(long_ago).await?;
    schedule
        .edit(json!({"volumeGroupSnapshotClassName": hasty}))
        .await?;

    let earlier_failures = sandbox.reconciler().metric(FAILURES).await?;
    let mut last = String::new();
    for _ in 0..7 {
        last = schedule.fall_due().await?;
        schedule
            .says("Ready", "RunFailed", &[&last, "gave up after 1ms"])
            .await?;
    }
    schedule.leaves(&[&good, &last]).await?;
    schedule.has_event("RunFailed", &last).await?;
    ensure!(
        sandbox.reconciler().metric(FAILURES).await? >= earlier_failures + 7.0,
        "some were not counted"
    );

    let is_overdue = async |expected: bool| {
        eventually("the gauge says so", || async {
            let (gauge, reconciler) = ("volwarden_schedule_overdue_seconds", sandbox.reconciler());
            let overdue = reconciler.metric(gauge).await?;
            ensure!((overdue > 86_400.0) == expected, "it is {overdue}");
            Ok(())
        })
        .await
    };
    is_overdue(true).await?;
    eventually("the status has seen the failed groups go", || async {
        let status = schedule.status().await?;
        ensure_eq!(status["runs"].as_array().map(Vec::len), Some(2));
        Ok(())
    })
    .await?;
    let version =
        async || Result::<_>::Ok(scene.ns.get(SCHEDULE, "nightly").await?["metadata"].take());
    let (before, writes) = (version().await?, sandbox.proxy().writes().len());
    sandbox.reconciler().restart().await?;
    is_overdue(true).await?;
    // The new leader has looked at every schedule by the time that it has run a newer one.
    let other = Scene::new(&sandbox, 1).await?;
    other.class(json!({})).await?;
    Schedule::create(&other.ns, "other", json!({}))
        .await?
        .run()
        .await?;
    let mut since = sandbox.proxy().writes().split_off(writes);
    since.retain(|it| it.namespace == scene.ns.name() && it.resource != "events");
    ensure!(since.is_empty(), "it wrote at rest: {since:?}");
    ensure_eq!(version().await?, before);

    schedule
        .edit(json!({"volumeGroupSnapshotClassName": scene.ns.name()}))
        .await?;
    schedule.leaves(&[&schedule.run().await?]).await?;
    is_overdue(false).await
}
