//! What a schedule never deletes (S11).

use serde_json::{Value, json};
use volwarden_sandbox::fixtures::{self, Manifest};
use volwarden_sandbox::{Moment, Result, Sandbox, Suite, ensure, ensure_eq, eventually};

use super::scene::{LABEL, SCHEDULE, Schedule, is_for_group, manifest};
use crate::groups::scene::{GROUP, Scene, text};

const CLAIM: &str = "PersistentVolumeClaim";
const RESTORING: &str = "volwarden.io/restoring";

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(the_data_of_claims_that_came_back_empty_can_still_be_restored)
        .test(a_run_that_falls_due_in_the_middle_of_a_restore_harms_nothing)
        .test(a_group_stays_that_a_restore_marks_at_the_last_moment_or_a_pending_claim_names)
        .test(
            others_snapshots_stay_however_they_are_marked_and_are_named_when_they_use_up_the_slots,
        )
        .test(neither_a_copy_of_a_group_nor_a_replaced_schedules_group_is_pruned)
}

async fn scheduled(sandbox: &Sandbox, claims: usize, keep: u8) -> Result<(Scene, Schedule)> {
    let scene = Scene::new(sandbox, claims).await?;
    scene.class(json!({})).await?;
    let schedule = Schedule::create(&scene.ns, "nightly", json!({"keep": keep})).await?;
    Ok((scene, schedule))
}

async fn write(scene: &Scene, token: &str) -> Result {
    for volume in &scene.volumes {
        scene.vcenter().write_token(volume, token).await?;
    }
    Ok(())
}

async fn read(scene: &Scene, claim: &str) -> Result<String> {
    let volume = scene.ns.volume_id(claim).await?;
    Ok(scene.vcenter().read_token(&volume).await?.token)
}

/// A group is ready a moment before its members are.
async fn members_of(scene: &Scene, group: &str) -> Result<Vec<Value>> {
    eventually("the group's members are ready", || async {
        let mut members = scene.ns.list("VolumeSnapshot").await?;
        members.retain(|it| {
            it["metadata"]["ownerReferences"][0]["name"] == group
                && it["status"]["readyToUse"] == true
        });
        ensure_eq!(members.len(), scene.volumes.len());
        Ok(members)
    })
    .await
}

async fn the_data_of_claims_that_came_back_empty_can_still_be_restored(sandbox: Sandbox) -> Result {
    let (scene, schedule) = scheduled(&sandbox, 2, 1).await?;
    write(&scene, "orders").await?;
    let old = schedule.run().await?;
    scene.ns.kubectl("delete pvc data-0 data-1").run().await?;
    schedule.says("Ready", "NoClaims", &[]).await?;
    for name in ["data-0", "data-1"] {
        let claim = fixtures::claim(scene.ns.name(), name).label("app", "db");
        scene.ns.create(&claim).await?;
    }
    ensure!(read(&scene, "data-0").await? != "orders", "it is not empty");
    scene.ns.volume_id("data-1").await?;

    schedule.run().await?;
    let newest = schedule.run().await?;
    schedule.leaves(&[&old, &newest]).await?;
    schedule
        .says("Ready", "Scheduled", &[&old, "the newest group of volume"])
        .await?;
    schedule.has_event("GroupKept", &old).await?;

    scene
        .ns
        .plugin(&format!("restore {old} --replace --yes"))
        .run()
        .await?;
    ensure_eq!(
        [read(&scene, "data-0").await?, read(&scene, "data-1").await?],
        ["orders"; 2]
    );
    Ok(())
}

async fn a_run_that_falls_due_in_the_middle_of_a_restore_harms_nothing(sandbox: Sandbox) -> Result {
    let (scene, schedule) = scheduled(&sandbox, 2, 2).await?;
    write(&scene, "good").await?;
    let good = schedule.run().await?;
    members_of(&scene, &good).await?;
    write(&scene, "damaged").await?;
    let damaged = schedule.run().await?;

    // The restore cannot get past the second claim until this is removed.
    let finalizers = |list: Value| json!({"metadata": {"finalizers": list}});
    scene
        .ns
        .patch(CLAIM, "data-1", &finalizers(json!(["example.com/slow"])))
        .await?;
    let restore = scene.ns.plugin(&format!("restore {good} --replace --yes"));
    let meanwhile = async {
        eventually("the restore is half done", || async {
            let claim = scene.ns.get(CLAIM, "data-1").await?;
            ensure!(
                claim["metadata"]["deletionTimestamp"].is_string(),
                "not yet"
            );
            Ok(())
        })
        .await?;
        // Either of these would be the end of the group that is being restored.
        schedule.edit(json!({"keep": 1})).await?;
        let due = schedule.fall_due().await?;
        eventually("the schedule has seen both", || async {
            let status = schedule.says("Ready", "Restoring", &[&good]).await?;
            ensure!(
                text(&status["nextScheduleTime"]).ends_with("T00:02:00Z"),
                "{status}"
            );
            Ok(())
        })
        .await?;
        ensure_eq!(schedule.sent("POST"), [&*good, &damaged]);
        ensure_eq!(schedule.sent("DELETE"), [""; 0]);
        scene
            .ns
            .patch(CLAIM, "data-1", &finalizers(Value::Null))
            .await?;
        Ok(due)
    };
    let (_, due) = tokio::try_join!(restore.run(), meanwhile)?;
    ensure_eq!(
        [read(&scene, "data-0").await?, read(&scene, "data-1").await?],
        ["good"; 2]
    );

    schedule.succeeded(&due).await?;
    schedule.leaves(&[&damaged, &due]).await?;
    for claim in ["data-0", "data-1"] {
        let volume = scene
            .vcenter()
            .volume(&scene.ns.volume_id(claim).await?)
            .await?;
        let tokens: Vec<_> = volume.snapshots.iter().map(|it| &it.token).collect();
        ensure_eq!(tokens, ["good"]);
    }
    Ok(())
}

async fn a_group_stays_that_a_restore_marks_at_the_last_moment_or_a_pending_claim_names(
    sandbox: Sandbox,
) -> Result {
    let (scene, schedule) = scheduled(&sandbox, 1, 1).await?;
    let old = schedule.run().await?;
    let member = members_of(&scene, &old).await?.remove(0);
    let namespace = scene.ns.name().to_owned();
    let is_deletion = move |it: &_| is_for_group(it, &namespace, "DELETE");
    let mut deletion = sandbox.proxy().hold(Moment::Before, is_deletion);
    let new = schedule.run().await?;
    ensure_eq!(deletion.reached().await?.name, old);
    scene
        .ns
        .patch(GROUP, &old, &json!({}).annotate(RESTORING, "{}"))
        .await?;
    deletion.release();
    schedule.says("Ready", "Restoring", &[&old]).await?;
    ensure_eq!(schedule.groups().await?, [&*old, &new]);

    let pending =
        fixtures::restored_claim(scene.ns.name(), "copy", text(&member["metadata"]["name"]));
    scene
        .ns
        .create(&pending.with(json!({"spec": {"storageClassName": "none"}})))
        .await?;
    let unmarked = json!({"metadata": {"annotations": {RESTORING: null}}});
    scene.ns.patch(GROUP, &old, &unmarked).await?;
    schedule
        .says("Ready", "Scheduled", &[&old, "not bound yet"])
        .await?;
    ensure_eq!(schedule.groups().await?, [&*old, &new]);
    scene.ns.delete(CLAIM, "copy").await?;
    schedule.leaves(&[&new]).await
}

async fn others_snapshots_stay_however_they_are_marked_and_are_named_when_they_use_up_the_slots(
    sandbox: Sandbox,
) -> Result {
    let (scene, schedule) = scheduled(&sandbox, 1, 1).await?;
    let lookalike = scene.group("nightly-20200101-0000").await?;
    scene.published(&lookalike).await?;
    let first = schedule.run().await?;
    let own = scene.read(GROUP, &first).await?["metadata"].take();
    let markers = json!({"metadata": {"labels": own["labels"], "annotations": own["annotations"]}});
    scene.ns.patch(GROUP, &lookalike.name, &markers).await?;
    let second = schedule.run().await?;
    schedule.leaves(&[&lookalike.name, &second]).await?;

    let veleros = scene
        .vcenter()
        .snapshot_volume(&scene.volumes[0], "a backup's")
        .await?;
    let third = schedule.fall_due().await?;
    let words = [
        "claim data-0",
        "global-max-snapshots-per-block-volume",
        "to 4",
        "delete volumegroupsnapshot nightly-20200101-0000",
        &veleros.id,
    ];
    schedule.says("Ready", "NoSlot", &words).await?;
    schedule.says("EnoughSlots", "TooFewSlots", &words).await?;
    ensure_eq!(scene.snapshots().await?.len(), 3);
    ensure_eq!(schedule.sent("POST"), [&*first, &second]);

    scene
        .vcenter()
        .delete_volume_snapshot(&scene.volumes[0], &veleros.id)
        .await?;
    schedule.succeeded(&third).await?;
    schedule.leaves(&[&lookalike.name, &third]).await?;

    let weekly = Schedule::create(&scene.ns, "weekly", json!({"keep": 1})).await?;
    for (schedule, other) in [(weekly, "schedule nightly"), (schedule, "schedule weekly")] {
        schedule
            .says("EnoughSlots", "TooFewSlots", &["needs 4", other])
            .await?;
    }
    Ok(())
}

async fn neither_a_copy_of_a_group_nor_a_replaced_schedules_group_is_pruned(
    sandbox: Sandbox,
) -> Result {
    let (scene, schedule) = scheduled(&sandbox, 1, 1).await?;
    let copied = schedule.run().await?;
    let original = scene.read(GROUP, &copied).await?;
    let (meta, spec) = (&original["metadata"], &original["spec"]);
    let meta =
        json!({"name": copied, "labels": meta["labels"], "annotations": meta["annotations"]});
    let copy = json!({"apiVersion": original["apiVersion"], "kind": GROUP, "metadata": meta, "spec": spec});
    scene
        .ns
        .kubectl("replace --force -f -")
        .manifests(&[copy])
        .run()
        .await?;
    let earlier = schedule.run().await?;
    schedule.says("Ready", "Scheduled", &[]).await?;

    let again = manifest(scene.ns.name(), "nightly", json!({"keep": 1}));
    scene
        .ns
        .kubectl("replace --force -f -")
        .manifests(&[again])
        .run()
        .await?;
    let due = schedule.fall_due().await?;
    schedule.succeeded(&due).await?;
    schedule
        .says("EnoughSlots", "TooFewSlots", &[&copied, &earlier])
        .await?;
    ensure_eq!(schedule.sent("DELETE"), [""; 0]);

    // Taking the label off takes a group out of the schedule.
    scene
        .ns
        .kubectl(&format!("label volumegroupsnapshot {due} {LABEL}-"))
        .run()
        .await?;
    eventually("it is no longer a run", || async {
        ensure_eq!(
            scene.ns.get(SCHEDULE, "nightly").await?["status"]["runs"],
            Value::Null
        );
        Ok(())
    })
    .await?;
    ensure_eq!(schedule.groups().await?, [copied, earlier, due]);
    Ok(())
}
