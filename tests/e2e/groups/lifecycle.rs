//! Taking, restoring and deleting groups when nothing goes wrong.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually, fixtures,
    stand_ins::vm_operator::RECONCILER, vcenter::Rule,
};

use super::{
    CONCURRENCY,
    scene::{CONTENT, CREATE, DELETE, GROUP, Group, Scene, entries, text},
};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(members_have_size_and_time_and_restore_what_was_written_before_the_cut)
        .test(deletion_finishes_though_a_member_and_a_snapshot_are_already_gone)
        .test(retain_keeps_the_snapshots_even_when_the_content_goes)
        .test(a_preprovisioned_group_is_checked_bound_and_deleted)
        .test(another_drivers_content_is_never_written)
        .test(an_erased_list_is_published_again)
        .exclusive(a_hundred_volumes_are_cut_a_few_at_a_time)
}

/// Cuts the scene's claims between two writes. Where there are members, each restores the first.
pub async fn cut_between_writes(scene: &Scene) -> Result<(Group, Value)> {
    for (number, volume) in scene.volumes.iter().enumerate() {
        scene
            .vcenter()
            .write_token(volume, &format!("before-{number}"))
            .await?;
    }
    let group = scene.snapshot(json!({})).await?;
    let content = scene.published(&group).await?;
    for (number, volume) in scene
        .volumes
        .iter()
        .enumerate()
        .filter(|_| scene.version != "v1alpha1")
    {
        scene.vcenter().write_token(volume, "after").await?;
        ensure_eq!(
            scene.restored_token(&format!("data-{number}")).await?,
            format!("before-{number}")
        );
    }
    Ok((group, content))
}

async fn members_have_size_and_time_and_restore_what_was_written_before_the_cut(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let (group, content) = cut_between_writes(&scene).await?;
    for entry in entries(&content) {
        ensure_eq!(
            (&entry["restoreSize"], &entry["readyToUse"]),
            (&json!(1 << 30), &json!(true))
        );
        ensure!(
            entry["creationTime"].as_i64() > Some(10_i64.pow(18)),
            "{entry} is not in nanoseconds"
        );
    }
    // A handle is too long for a label, and has a character that no label may have.
    ensure!(
        !content["metadata"]["labels"].to_string().contains('+'),
        "a label holds a handle"
    );
    for series in [
        r#"volwarden_group_snapshots{state="ready"}"#,
        "volwarden_group_snapshots_published_total",
        "volwarden_group_snapshot_skew_seconds_count",
    ] {
        eventually("the metrics show the group", || async {
            let value = sandbox.reconciler().metric(series).await?;
            ensure!(value >= 1.0, "{series} is {value}");
            Ok(())
        })
        .await?;
    }
    let members = scene.members().await?;
    ensure!(
        members
            .iter()
            .all(|member| member["status"]["restoreSize"] == "1Gi"),
        "{members:?}"
    );

    scene.delete_leaving_nothing(&group).await?;
    for member in &members {
        scene
            .ns
            .gone("VolumeSnapshot", text(&member["metadata"]["name"]))
            .await?;
    }
    // The stock sidecar leaves a member's snapshot to us, and we delete each once.
    ensure_eq!(
        (scene.calls(CREATE).await?, scene.calls(DELETE).await?),
        (vec![1, 1], vec![1, 1])
    );
    // The crash tests kill at each of these: intent, proof, publication, tidying and release.
    let writes = sandbox.proxy().writes();
    ensure_eq!(
        writes
            .iter()
            .filter(|write| write.name == group.content)
            .count(),
        5
    );
    Ok(())
}

async fn deletion_finishes_though_a_member_and_a_snapshot_are_already_gone(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 3).await?;
    let group = scene.snapshot(json!({})).await?;
    scene.published(&group).await?;
    let members = scene.members().await?;
    let member = text(&members[0]["status"]["boundVolumeSnapshotContentName"]);
    scene.ns.delete("VolumeSnapshotContent", member).await?;
    scene
        .ns
        .patch(
            "VolumeSnapshotContent",
            member,
            &json!({"metadata": {"finalizers": null}}),
        )
        .await?;
    let volume = scene.vcenter().volume(&scene.volumes[1]).await?;
    scene
        .vcenter()
        .delete_volume_snapshot(&volume.id, &volume.snapshots[0].id)
        .await?;

    scene.delete_leaving_nothing(&group).await
}

async fn retain_keeps_the_snapshots_even_when_the_content_goes(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    scene.class(json!({"deletionPolicy": "Retain"})).await?;
    let group = scene.group("nightly").await?;
    scene.published(&group).await?;
    let snapshots = scene.snapshots().await?;

    scene.delete(GROUP, &group.name).await?;
    scene.gone(GROUP, &group.name).await?;
    scene.delete(CONTENT, &group.content).await?;
    scene.gone(CONTENT, &group.content).await?;
    ensure_eq!(scene.snapshots().await?, snapshots);
    Ok(())
}

pub async fn a_preprovisioned_group_is_checked_bound_and_deleted(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let (ns, vcenter) = (scene.ns.name(), scene.vcenter());
    for volume in &scene.volumes {
        vcenter.snapshot_volume(volume, "by hand").await?;
    }
    let handles = scene.snapshots().await?;
    let bystander = vcenter
        .snapshot_volume(&scene.volumes[0], "not in the group")
        .await?;
    let provision = async |name: &str, handles: &[&str]| -> Result<Group> {
        let content = format!("{ns}-{name}");
        scene
            .ns
            .create(&fixtures::preprovisioned_content(
                &content, ns, name, handles,
            ))
            .await?;
        scene
            .ns
            .create(&fixtures::preprovisioned_group(ns, name, &content))
            .await?;
        Ok(Group {
            name: name.to_owned(),
            content,
        })
    };

    let typo = format!("{}+typo", scene.volumes[1]);
    let mistaken = provision("mistaken", &[&handles[0], &typo]).await?;
    scene
        .failed(&mistaken, &["CNS has no snapshot", &typo])
        .await?;
    delete_once_protected(&scene, &mistaken).await?;
    ensure_eq!(scene.snapshots().await?.len(), 3);

    let group = provision("imported", &[&handles[0], &handles[1]]).await?;
    eventually("the group is ready", || async {
        ensure_eq!(
            scene.read(GROUP, &group.name).await?["status"]["readyToUse"],
            true
        );
        Ok(())
    })
    .await?;
    let content = scene.read(CONTENT, &group.content).await?;
    ensure_eq!(
        content["status"]["volumeGroupSnapshotHandle"],
        group.content
    );
    delete_once_protected(&scene, &group).await?;
    ensure_eq!(
        scene.snapshots().await?,
        [format!("{}+{}", scene.volumes[0], bystander.id)]
    );
    ensure_eq!(scene.calls(CREATE).await?, [0, 0]);
    Ok(())
}

/// The stock controller passes a deletion on to the content only if the group has its finalizer.
async fn delete_once_protected(scene: &Scene, group: &Group) -> Result {
    eventually("the group has its finalizer", || async {
        ensure!(
            scene.read(GROUP, &group.name).await?["metadata"]["finalizers"].is_array(),
            "it has none"
        );
        Ok(())
    })
    .await?;
    scene.delete(GROUP, &group.name).await?;
    scene.gone(CONTENT, &group.content).await
}

async fn another_drivers_content_is_never_written(sandbox: Sandbox) -> Result {
    let (theirs, ours) = (
        Scene::new(&sandbox, 0).await?,
        Scene::new(&sandbox, 1).await?,
    );
    // The same handle as a real volume, so that only the driver's name tells them apart.
    theirs
        .add_static(
            "share",
            json!({"driver": "nfs.csi.k8s.io", "volumeHandle": ours.volumes[0]}),
        )
        .await?;
    theirs.class(json!({"driver": "nfs.csi.k8s.io"})).await?;
    let foreign = theirs.group("nightly").await?;
    eventually("their content is ready for its sidecar", || async {
        ensure!(
            theirs.read(CONTENT, &foreign.content).await?["metadata"]["finalizers"].is_array(),
            "not yet"
        );
        Ok(())
    })
    .await?;

    ours.published(&ours.snapshot(json!({})).await?).await?;
    ensure_eq!(
        theirs.read(CONTENT, &foreign.content).await?["status"],
        Value::Null
    );
    ensure!(
        sandbox
            .proxy()
            .writes()
            .iter()
            .all(|write| write.name != foreign.content),
        "it was written"
    );
    Ok(())
}

async fn an_erased_list_is_published_again(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let group = scene.snapshot(json!({})).await?;
    let before = scene.published(&group).await?;
    // Admission refuses this to everyone but the reconciler's own account.
    let erase = format!(
        "patch vgsc {} --subresource=status --type=merge -p",
        group.content
    );
    let erase = sandbox
        .kubectl(&erase)
        .arg(json!({"status": {"volumeSnapshotInfoList": null}}));
    let erased = erase.as_user(RECONCILER).arg("-ojson").json().await?;
    ensure_eq!(entries(&erased).len(), 0);

    ensure_eq!(entries(&scene.published(&group).await?), entries(&before));
    Ok(())
}

async fn a_hundred_volumes_are_cut_a_few_at_a_time(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 100).await?;
    let gate = scene
        .vcenter()
        .inject(Rule::hold_task(CREATE).forever())
        .await?;
    let mark = scene.vcenter().mark().await?;
    let group = scene.snapshot(json!({})).await?;
    gate.fired_times(CONCURRENCY).await?;
    // Once it has asked after the held tasks a few times, it has started all that it is going to.
    eventually("the reconciler waits for its tasks", || async {
        let calls = scene.vcenter().calls(mark).await?;
        let since_last = calls.iter().rev().take_while(|call| call.method != CREATE);
        ensure!(since_last.count() >= 5, "it is still starting some");
        Ok(())
    })
    .await?;
    ensure_eq!(gate.state().await?.fired, CONCURRENCY);
    gate.release().await?;

    scene.published(&group).await?;
    scene.members().await?;
    ensure_eq!(scene.calls(CREATE).await?, [1; 100]);
    scene.delete_leaving_nothing(&group).await
}
