//! A move that has begun is followed to its end, whatever becomes of its call, its object or the reconciler.

use std::time::{Duration, Instant};

use futures::future::try_join_all;
use serde_json::json;
use volwarden_sandbox::{
    RELEASE_NAMESPACE, Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    vcenter::{Rule, Switch},
};
use volwarden_shared::{api::MoveReason as Reason, markers};

use super::scene::{MOVE, RELOCATE, Scene};
use crate::switches::with_switches;

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_volume_moves_once_with_its_snapshots_and_a_dry_run_sends_nothing)
        .test(the_disk_and_not_the_reply_says_how_a_move_went)
        .test(a_cancelled_task_or_a_lasting_refusal_fails_the_move)
        .test(a_running_move_outlasts_its_deletion)
        .test(a_move_that_is_deleted_by_force_keeps_its_volume_until_the_task_ends)
        .exclusive(a_lost_policy_or_flag_is_put_back_or_reported)
        .exclusive(a_lost_reply_sends_no_second_call_while_the_copy_runs)
        .exclusive(the_next_reconciler_follows_the_task_and_shows_its_progress)
        .exclusive(a_forgotten_task_holds_its_move_though_the_disk_has_arrived)
}

async fn a_volume_moves_once_with_its_snapshots_and_a_dry_run_sends_nothing(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, "plain").await?;
    let (vcenter, volume) = (scene.vcenter(), scene.volume("data").await?);
    vcenter.snapshot_volume(&volume.id, "nightly").await?;
    let trial = scene.ask_with(&volume.pv, json!({"dryRun": true})).await?;
    trial.reaches(Reason::WouldMove).await?;
    let in_earnest = json!({"spec": {"dryRun": false}});
    let changed = scene.ns.patch(MOVE, &trial.name, &in_earnest).await;
    ensure!(
        changed.is_err_and(|it| it.to_string().contains("cannot change")),
        "it changed"
    );
    ensure_eq!(volume.calls().await?, 0);

    let status = scene.ask(&volume).await?.reaches(Reason::Moved).await?;
    ensure_eq!(status.claim, format!("{}/data", scene.ns.name()));
    ensure_eq!(
        (&status.from.name, &status.to.name, status.bytes),
        (&scene.from, &scene.to, 1280 << 20)
    );
    scene.has_moved(&volume).await?;
    ensure_eq!(vcenter.volume(&volume.id).await?.snapshots.len(), 1);
    eventually("the claim's owner has been told", || async {
        let events = scene.ns.list("Event").await?;
        ensure!(
            events.iter().any(|it| it["reason"] == "Moved"),
            "no event says so"
        );
        Ok(())
    })
    .await?;

    scene
        .ask(&volume)
        .await?
        .reaches(Reason::AlreadyThere)
        .await?;
    ensure_eq!(volume.calls().await?, 1);
    Ok(())
}

async fn the_disk_and_not_the_reply_says_how_a_move_went(sandbox: Sandbox) -> Result {
    let scene = &Scene::new(&sandbox, "replies").await?;
    let cases = [
        (Rule::cut(RELOCATE).after(), 1),
        (Rule::vanish(RELOCATE).after(), 1),
        (Rule::task_error(RELOCATE, "HostNotReachable").after(), 1),
        (Rule::soap_fault(RELOCATE, "AlreadyExists").after(), 1),
        (Rule::volume_fault(RELOCATE, "AlreadyExists").after(), 1),
        (Rule::volume_fault(RELOCATE, "AlreadyExists"), 2),
        (Rule::volume_fault(RELOCATE, "CnsFault"), 2),
        (Rule::soap_fault(RELOCATE, "SystemError"), 2),
        (Rule::cut(RELOCATE), 2),
    ];
    let tried = cases
        .into_iter()
        .enumerate()
        .map(async |(number, (rule, calls))| {
            let (case, volume) = (
                format!("{rule:?}"),
                scene.volume(&format!("data-{number}")).await?,
            );
            scene.vcenter().inject(rule.volume(&volume.id)).await?;
            scene.ask(&volume).await?.reaches(Reason::Moved).await?;
            ensure_eq!((&case, volume.calls().await?), (&case, calls));
            scene.has_moved(&volume).await
        });
    try_join_all(tried).await.map(drop)
}

async fn a_cancelled_task_or_a_lasting_refusal_fails_the_move(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "failing").await?;
    let (cancelled, refused) =
        tokio::try_join!(scene.volume("cancelled"), scene.volume("refused"))?;
    let rule = Rule::volume_fault(RELOCATE, "CnsFault").volume(&refused.id);
    scene.vcenter().inject(rule.forever()).await?;
    let (asked_at, hopeless) = (Instant::now(), scene.ask(&refused).await?);
    let (running, gate) = scene.hold(&cancelled).await?;
    gate.cut().await?;
    running
        .says(Reason::VcenterRefused, "RequestCanceled")
        .await?;
    hopeless.says(Reason::VcenterRefused, "CnsFault").await?;
    ensure_eq!((cancelled.calls().await?, refused.calls().await?), (1, 4));
    // A busy VM needs the pauses between the calls. A slow machine only makes them longer.
    let (waited, pauses) = (asked_at.elapsed(), Duration::from_secs(2 + 4 + 6));
    ensure!(waited >= pauses, "it gave up after {waited:?}");
    Ok(())
}

async fn a_running_move_outlasts_its_deletion(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "deleted").await?;
    let volume = scene.volume("data").await?;
    let (running, gate) = scene.hold(&volume).await?;
    running.delete().await?;
    let next = scene.ask(&volume).await?;
    next.says(Reason::VolumeBusy, &running.name).await?;
    running.reaches(Reason::Copying).await?;
    gate.release().await?;
    running.gone().await?;
    next.reaches(Reason::AlreadyThere).await?;
    scene.has_moved(&volume).await
}

async fn a_move_that_is_deleted_by_force_keeps_its_volume_until_the_task_ends(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, "forced").await?;
    let volume = scene.volume("data").await?;
    let (running, gate) = scene.hold(&volume).await?;
    running.delete().await?;
    let unheld = json!({"metadata": {"finalizers": null}});
    scene.ns.patch(MOVE, &running.name, &unheld).await?;
    running.gone().await?;
    let next = scene.ask(&volume).await?;
    eventually("the task itself holds the volume", || {
        next.says(Reason::VolumeBusy, "vCenter's task")
    })
    .await?;
    gate.release().await?;
    next.reaches(Reason::AlreadyThere).await?;
    ensure_eq!(volume.calls().await?, 1);
    Ok(())
}

async fn a_lost_policy_or_flag_is_put_back_or_reported(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "losing").await?;
    let (detached, attached) =
        tokio::try_join!(scene.volume("detached"), scene.volume("attached"))?;
    scene.vcenter().snapshot_volume(&detached.id, "").await?;
    attached.use_on("node-2").await?;
    let switches = [
        Switch::MoveIgnoresPolicy,
        Switch::MoveDropsKeepFlag,
        Switch::FlagsNeedDetach,
        Switch::SnapshotSizeUnknown,
    ];
    with_switches(&sandbox, &switches, async {
        let (whole, bare) = tokio::try_join!(scene.ask(&detached), scene.ask_attached(&attached))?;
        ensure_eq!(whole.reaches(Reason::Moved).await?.bytes, 2 << 30);
        bare.says(Reason::NotRestored, "keepAfterDeleteVm").await?;
        scene.has_moved(&detached).await
    })
    .await
}

async fn a_lost_reply_sends_no_second_call_while_the_copy_runs(sandbox: Sandbox) -> Result {
    let scene = &Scene::new(&sandbox, "lost").await?;
    let vcenter = scene.vcenter();
    let rules = [
        ("cut", Rule::cut(RELOCATE)),
        ("broken", Rule::soap_fault(RELOCATE, "SystemError")),
    ];
    // Well past the settle time. A call has only one rule, so its task cannot be held too.
    vcenter
        .pace_moves(Duration::from_secs(4), Duration::ZERO)
        .await?;
    let tried = rules.map(async |(claim, rule)| {
        let volume = scene.volume(claim).await?;
        vcenter.inject(rule.after().volume(&volume.id)).await?;
        scene.ask(&volume).await?.reaches(Reason::Moved).await?;
        ensure_eq!((claim, volume.calls().await?), (claim, 1));
        scene.has_moved(&volume).await
    });
    let tried = async { try_join_all(tried).await.map(drop) };
    let moved = with_switches(&sandbox, &[Switch::MoveShowsEarly], tried).await;
    vcenter.pace_moves(Duration::ZERO, Duration::ZERO).await?;
    moved
}

async fn its_task_is_stored(sandbox: &Sandbox, volume: &str) -> Result {
    let release = sandbox.in_namespace(RELEASE_NAMESPACE);
    eventually("the task is stored", || async {
        let stored = release.get("ConfigMap", markers::operations::NAME).await?;
        ensure!(stored["data"][volume].is_string(), "{stored}");
        Ok(())
    })
    .await
}

async fn the_next_reconciler_follows_the_task_and_shows_its_progress(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "restart").await?;
    let (told, silent) = tokio::try_join!(scene.volume("told"), scene.volume("silent"))?;
    let (with_progress, first) = scene.hold(&told).await?;
    scene
        .vcenter()
        .switch(Switch::MoveReportsProgress, false)
        .await?;
    let (without, second) = scene.hold(&silent).await?;
    scene
        .vcenter()
        .switch(Switch::MoveReportsProgress, true)
        .await?;
    its_task_is_stored(&sandbox, &told.id).await?;
    its_task_is_stored(&sandbox, &silent.id).await?;
    sandbox.reconciler().restart().await?;
    eventually("the move shows its progress", || async {
        ensure_eq!(with_progress.read().await?.status.progress, Some(99));
        Ok(())
    })
    .await?;
    ensure_eq!(without.reaches(Reason::Copying).await?.progress, None);
    tokio::try_join!(first.release(), second.release())?;
    for (asked, volume) in [(with_progress, told), (without, silent)] {
        asked.reaches(Reason::Moved).await?;
        ensure_eq!(volume.calls().await?, 1);
    }
    Ok(())
}

async fn a_forgotten_task_holds_its_move_though_the_disk_has_arrived(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "forgotten").await?;
    let volume = scene.volume("data").await?;
    let rule = Rule::hold_task(RELOCATE).after().volume(&volume.id);
    let gate = scene.vcenter().inject(rule).await?;
    let asked = scene.ask(&volume).await?;
    gate.fired().await?;
    its_task_is_stored(&sandbox, &volume.id).await?;
    sandbox.reconciler().kill().await?;
    let release = sandbox.in_namespace(RELEASE_NAMESPACE);
    let forgotten = json!({"data": null});
    (release.patch("ConfigMap", markers::operations::NAME, &forgotten)).await?;
    sandbox.reconciler().start().await?;

    let waited = asked.says(Reason::OutcomeUnknown, "may be the move").await;
    gate.release().await?;
    waited?;
    asked.reaches(Reason::Moved).await?;
    scene.has_moved(&volume).await
}
