//! Groups and contents that would otherwise wait, or vanish, unseen.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    fixtures::{self, DRIVER},
};

use super::scene::{CONTENT, CREATE, GROUP, Scene, text};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_content_whose_group_is_gone_says_so)
        .exclusive(a_group_that_fails_with_no_content_counts_as_failing)
        .exclusive(a_group_is_not_cut_by_a_reconciler_that_starts_past_its_deadline)
        .test(a_content_outlasts_the_snapshot_of_a_disk_that_has_left_cns_and_lost_its_pv)
}

async fn content_says(scene: &Scene, content: &str, words: &str) -> Result {
    eventually("the content has its error", || async {
        let status = scene.read(CONTENT, content).await?["status"].take();
        ensure!(
            text(&status["error"]["message"]).contains(words),
            "its status is {status}"
        );
        Ok(())
    })
    .await
}

async fn a_content_whose_group_is_gone_says_so(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    let name = scene.ns.name();
    scene.class(json!({})).await?;
    let content = json!({
        "apiVersion": "groupsnapshot.storage.k8s.io/v1",
        "kind": CONTENT,
        "metadata": {"name": name},
        "spec": {
            "driver": DRIVER,
            "deletionPolicy": "Delete",
            "volumeGroupSnapshotClassName": name,
            "volumeGroupSnapshotRef": {"namespace": name, "name": "brief", "uid": "gone"},
            "source": {"volumeHandles": scene.volumes},
        },
    });
    scene.ns.create(&content).await?;
    content_says(
        &scene,
        name,
        &format!("{name}/brief is gone; delete this content"),
    )
    .await?;
    scene.delete(CONTENT, name).await?;
    scene.gone(CONTENT, name).await
}

async fn a_group_that_fails_with_no_content_counts_as_failing(sandbox: Sandbox) -> Result {
    let (ours, theirs) = (
        Scene::new(&sandbox, 1).await?,
        Scene::new(&sandbox, 0).await?,
    );
    ours.class(json!({})).await?;
    theirs.class(json!({"driver": "nfs.csi.k8s.io"})).await?;
    let failing = || async {
        let series = r#"volwarden_group_snapshots{state="failing"}"#;
        sandbox.reconciler().metric(series).await
    };
    let before = failing().await?;
    let has_more = async |more: f64| {
        eventually("the gauge follows", || async {
            ensure_eq!(failing().await?.to_string(), (before + more).to_string());
            Ok(())
        })
        .await
    };

    theirs.failed(&theirs.group("foreign").await?, &[]).await?;
    let name = ours.ns.name();
    ours.ns
        .create(&fixtures::group(name, "selector", name, "typo"))
        .await?;
    ours.ns
        .create(&fixtures::group(name, "class", "typo", "db"))
        .await?;
    has_more(2.0).await?;
    ours.delete(GROUP, "selector").await?;
    ours.delete(GROUP, "class").await?;
    has_more(0.0).await
}

async fn a_group_is_not_cut_by_a_reconciler_that_starts_past_its_deadline(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    sandbox.reconciler().stop().await?;
    let group = scene.snapshot(json!({"deadline": "1ms"})).await?;
    eventually("the group has its content", || {
        scene.ns.get(CONTENT, &group.content)
    })
    .await?;
    sandbox.reconciler().start().await?;
    scene
        .failed(&group, &["gave up after 1ms", "no attempt could start"])
        .await?;
    ensure_eq!(scene.calls(CREATE).await?, [0]);
    scene.delete_leaving_nothing(&group).await
}

async fn a_content_outlasts_the_snapshot_of_a_disk_that_has_left_cns_and_lost_its_pv(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    let (ns, volume) = (&scene.ns, &scene.volumes[0]);
    let group = scene.snapshot(json!({})).await?;
    scene.published(&group).await?;
    scene.members().await?;
    let claim = ns.get("PersistentVolumeClaim", "data-0").await?;
    let pv = text(&claim["spec"]["volumeName"]);
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    ns.patch("PersistentVolume", pv, &retain).await?;
    ns.delete("PersistentVolumeClaim", "data-0").await?;
    ns.delete("PersistentVolume", pv).await?;
    eventually("the volume is an orphan", || ns.get("OrphanVolume", volume)).await?;
    scene.vcenter().forget_volume(volume).await?;

    scene.delete(GROUP, &group.name).await?;
    content_says(&scene, &group.content, "its snapshot cannot be deleted yet").await?;
    ns.create(&fixtures::pv(pv, volume)).await?;
    scene.left_nothing(&group).await
}
