//! vCenter or the API server fails in the middle of a group.

use serde_json::json;
use volwarden_sandbox::{
    Moment, Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    proxy::{Write, nth},
    vcenter::{Fault, Rule},
};

use super::scene::{CONTENT, CREATE, DELETE, GROUP, Scene, text};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(whichever_member_fails_once_the_group_is_rolled_back_and_taken_again)
        .test(a_member_that_always_fails_leaves_nothing_and_ends_at_the_deadline)
        .test(a_group_that_keeps_failing_can_be_deleted_between_attempts)
        .test(a_lost_reply_is_looked_up_and_not_sent_again)
        .test(a_failed_publication_is_repeated_with_the_same_snapshots)
        .test(a_snapshot_that_cns_fails_to_record_is_named_and_never_repeated)
        .test(a_refused_deletion_keeps_the_content_until_cns_lets_go)
}

fn no_space() -> Fault {
    Fault::new("CnsFault", "the datastore is full")
}

async fn whichever_member_fails_once_the_group_is_rolled_back_and_taken_again(
    sandbox: Sandbox,
) -> Result {
    let rules = [
        Rule::volume_fault(CREATE, no_space()),
        Rule::task_error(CREATE, no_space()).after(),
        Rule::cut(CREATE),
    ];
    let mut runs = Vec::new();
    for (member, rule) in rules.into_iter().enumerate() {
        let scene = Scene::new(&sandbox, 3).await?;
        // A fault after the fact leaves a whole attempt, which needs no second one.
        let attempts = if member == 1 { "1" } else { "2" };
        scene
            .vcenter()
            .inject(rule.volume(&scene.volumes[member]))
            .await?;
        runs.push((scene.snapshot(json!({})).await?, scene, attempts));
    }
    for (group, scene, attempts) in runs {
        ensure_eq!(
            scene.published(&group).await?["metadata"]["labels"]["volwarden.io/attempt"],
            attempts
        );
    }
    Ok(())
}

async fn a_member_that_always_fails_leaves_nothing_and_ends_at_the_deadline(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let rule = Rule::volume_fault(CREATE, no_space()).volume(&scene.volumes[1]);
    scene.vcenter().inject(rule.forever()).await?;
    let group = scene.snapshot(json!({})).await?;
    // Only now, since on a busy machine the first attempt too could come after so short a deadline.
    scene.failed(&group, &["the datastore is full"]).await?;
    let short = json!({"parameters": {"deadline": "2s"}});
    scene
        .ns
        .patch("VolumeGroupSnapshotClass", scene.ns.name(), &short)
        .await?;

    scene
        .failed(
            &group,
            &["gave up after 2s", "/data-1", "the datastore is full"],
        )
        .await?;
    ensure_eq!(scene.snapshots().await?, [""; 0]);
    let annotations =
        scene.read(CONTENT, &group.content).await?["metadata"]["annotations"].to_string();
    ensure!(
        !annotations.contains("being-created"),
        "it has {annotations}"
    );
    scene.delete_leaving_nothing(&group).await
}

async fn a_group_that_keeps_failing_can_be_deleted_between_attempts(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let rule = Rule::volume_fault(CREATE, no_space()).volume(&scene.volumes[1]);
    let fault = scene.vcenter().inject(rule.forever()).await?;
    let group = scene.snapshot(json!({})).await?;
    fault.fired_times(2).await?;
    scene.delete_leaving_nothing(&group).await
}

async fn a_lost_reply_is_looked_up_and_not_sent_again(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    scene
        .vcenter()
        .inject(Rule::cut(CREATE).after().volume(&scene.volumes[0]))
        .await?;
    scene
        .vcenter()
        .inject(Rule::vanish(CREATE).after().volume(&scene.volumes[1]))
        .await?;
    scene.published(&scene.snapshot(json!({})).await?).await?;
    ensure_eq!(scene.calls(CREATE).await?, [1, 1]);
    Ok(())
}

/// Upstream once made new snapshots and members on each retry, and once left members misbound.
async fn a_failed_publication_is_repeated_with_the_same_snapshots(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let group = scene.group("nightly").await?;
    let publication = || {
        let content = group.content.clone();
        move |write: &Write| write.name == content && write.subresource == "status"
    };
    let conflict = sandbox.proxy().fail(409, nth(1, publication()));
    let mut lost_reply = sandbox.proxy().hold(Moment::After, publication());
    scene.class(json!({})).await?;
    lost_reply.reached().await?;
    drop((lost_reply, conflict));
    scene.published(&group).await?;
    let members = scene.members().await?;

    // The controller makes the members again for a group that is not ready, resetting their status.
    scene
        .ns
        .patch_status(
            GROUP,
            &group.name,
            &json!({"status": {"readyToUse": false}}),
        )
        .await?;
    scene.published(&group).await?;
    for (before, after) in members.iter().zip(scene.members().await?) {
        ensure_eq!(
            (&after["metadata"]["uid"], &after["status"]),
            (&before["metadata"]["uid"], &before["status"])
        );
    }
    ensure_eq!(scene.calls(CREATE).await?, [1, 1]);
    Ok(())
}

async fn a_snapshot_that_cns_fails_to_record_is_named_and_never_repeated(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let rule = Rule::volume_fault(CREATE, "CnsSnapshotCreatedFault")
        .after()
        .volume(&scene.volumes[1]);
    scene.vcenter().inject(rule.forever()).await?;
    let group = scene.snapshot(json!({})).await?;
    let message = scene.failed(&group, &["failed to record"]).await?;
    let leftovers = scene.snapshots().await?;
    ensure!(
        matches!(&leftovers[..], [only] if message.contains(only)),
        "{leftovers:?}: {message}"
    );

    // Nor does a new group add to the leak.
    scene.delete(GROUP, &group.name).await?;
    scene.gone(CONTENT, &group.content).await?;
    scene
        .failed(&scene.group("again").await?, &[&leftovers[0]])
        .await?;
    ensure_eq!(scene.calls(CREATE).await?[1], 1);
    Ok(())
}

async fn a_refused_deletion_keeps_the_content_until_cns_lets_go(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let group = scene.snapshot(json!({})).await?;
    scene.published(&group).await?;
    let rule = Rule::volume_fault(DELETE, "FileLocked").volume(&scene.volumes[0]);
    let fault = scene.vcenter().inject(rule.forever()).await?;
    scene.delete(GROUP, &group.name).await?;
    eventually("the content says why it stays", || async {
        let status = scene.read(CONTENT, &group.content).await?["status"].take();
        ensure!(
            text(&status["error"]["message"]).contains("FileLocked"),
            "its status is {status}"
        );
        Ok(())
    })
    .await?;
    ensure_eq!(scene.snapshots().await?.len(), 1);

    fault.release().await?;
    scene.left_nothing(&group).await
}
