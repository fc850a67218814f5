//! Groups that are refused before any snapshot is taken, and the consistency rule.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    fixtures::{self, DRIVER, Manifest},
    vcenter::{NewVm, Placement, Rule},
};

use super::scene::{CONTENT, CREATE, GROUP, Group, Scene, entries, text};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_missing_member_fails_the_group)
        .test(a_file_volume_fails_the_group)
        .test(a_member_that_a_vm_owns_fails_the_group)
        .test(a_member_of_another_driver_fails_the_group)
        .test(a_member_at_its_limit_fails_the_group_until_a_slot_is_free)
        .test(two_overlapping_groups_never_exceed_a_limit)
        .test(an_attached_member_fails_the_group_until_it_is_detached)
        .test(a_per_volume_class_accepts_attached_members_and_reports_the_skew)
        .test(a_pod_that_comes_and_goes_during_the_cut_has_it_taken_again)
}

/// The group fails with these words, having made no call.
async fn refused(scene: &Scene, words: &[&str]) -> Result<Group> {
    let group = scene.snapshot(json!({})).await?;
    scene.failed(&group, words).await?;
    ensure_eq!(scene.calls(CREATE).await?.iter().sum::<usize>(), 0);
    Ok(group)
}

fn claim(scene: &Scene, name: &str) -> String {
    format!("claim {}/{name}", scene.ns.name())
}

async fn a_missing_member_fails_the_group(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    scene
        .add_static(
            "lost",
            json!({"volumeHandle": "0b1f6c52-0000-4000-8000-00000000dead"}),
        )
        .await?;
    let group = refused(
        &scene,
        &[
            &claim(&scene, "lost"),
            "missing from CNS",
            "kubectl volwarden sync",
        ],
    )
    .await?;
    scene.delete_leaving_nothing(&group).await
}

async fn a_file_volume_fails_the_group(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    scene
        .ns
        .create(&fixtures::file_claim(scene.ns.name(), "share").label("app", "db"))
        .await?;
    scene.ns.volume_id("share").await?;
    let group = refused(
        &scene,
        &[&claim(&scene, "share"), "file volume", "without it"],
    )
    .await?;
    scene.delete_leaving_nothing(&group).await
}

async fn a_member_that_a_vm_owns_fails_the_group(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    scene
        .ns
        .create(&fixtures::vm(scene.ns.name(), "db", &["data-1"]))
        .await?;
    eventually("the VM owns the disk", || async {
        let info = scene
            .ns
            .get(
                "CsiVolumeInfo",
                &format!("csi-volume-info-{}", scene.volumes[1]),
            )
            .await?;
        ensure_eq!(info["status"]["ownershipState"], "VM_MANAGED");
        Ok(())
    })
    .await?;
    let words = [
        &claim(&scene, "data-1"),
        "out of CNS",
        "VM db",
        "VirtualMachineSnapshot",
    ];
    refused(&scene, &words).await.map(drop)
}

async fn a_member_of_another_driver_fails_the_group(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 1).await?;
    scene
        .add_static(
            "share",
            json!({"driver": "nfs.csi.k8s.io", "volumeHandle": "nfs#share"}),
        )
        .await?;
    refused(&scene, &["(nfs.csi.k8s.io) mismatch with"])
        .await
        .map(drop)
}

async fn a_member_at_its_limit_fails_the_group_until_a_slot_is_free(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let (vcenter, full) = (scene.vcenter(), &scene.volumes[1]);
    for _ in 0..3 {
        vcenter.snapshot_volume(full, "earlier").await?;
    }
    let group = refused(
        &scene,
        &[&claim(&scene, "data-1"), "the 3 snapshots", "delete one"],
    )
    .await?;

    let error = scene.failed(&group, &[]).await?;
    let snapshots = vcenter.volume(full).await?.snapshots;
    for snapshot in &snapshots {
        let command = format!("`govc volume.snapshot.rm {} {full}`", snapshot.id);
        ensure!(error.contains(&command), "{error}");
    }
    for snapshot in snapshots {
        vcenter.delete_volume_snapshot(full, &snapshot.id).await?;
    }
    scene.published(&group).await.map(drop)
}

async fn two_overlapping_groups_never_exceed_a_limit(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    for _ in 0..2 {
        scene
            .vcenter()
            .snapshot_volume(&scene.volumes[1], "earlier")
            .await?;
    }
    let gate = scene
        .vcenter()
        .inject(Rule::hold(CREATE).volume(&scene.volumes[1]))
        .await?;
    let first = scene.snapshot(json!({})).await?;
    gate.fired().await?;
    // The last slot still looks free when the second group is ready to be cut.
    let second = scene.group("second").await?;
    eventually("the second group has its finalizer", || async {
        ensure!(
            scene.read(GROUP, &second.name).await?["metadata"]["finalizers"].is_array(),
            "it has none"
        );
        Ok(())
    })
    .await?;
    gate.release().await?;

    let remedy = format!("-n {} delete volumegroupsnapshot nightly`", scene.ns.name());
    scene.failed(&second, &["the 3 snapshots", &remedy]).await?;
    ensure_eq!(
        scene.read(CONTENT, &first.content).await?["status"]["readyToUse"],
        true
    );
    ensure_eq!(scene.calls(CREATE).await?, [1, 1]);
    Ok(())
}

/// Attaches `data-1` to a VM that is named after the namespace, as the stock driver would to a node.
async fn attach(scene: &Scene) -> Result {
    scene
        .vcenter()
        .create_vm(NewVm::named(scene.ns.name()))
        .await?;
    scene
        .vcenter()
        .attach(scene.ns.name(), &scene.volumes[1], Placement::default())
        .await?;
    Ok(())
}

async fn an_attached_member_fails_the_group_until_it_is_detached(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    attach(&scene).await?;
    let group = refused(
        &scene,
        &[
            &claim(&scene, "data-1"),
            "is attached",
            "consistency: per-volume",
        ],
    )
    .await?;

    scene
        .vcenter()
        .detach(scene.ns.name(), &scene.volumes[1])
        .await?;
    let content = scene.published(&group).await?;
    ensure!(
        content["status"]["error"].is_null(),
        "the error outlived its cause"
    );
    Ok(())
}

async fn a_per_volume_class_accepts_attached_members_and_reports_the_skew(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    attach(&scene).await?;
    let group = scene.snapshot(json!({"consistency": "per-volume"})).await?;
    let content = scene.published(&group).await?;

    let times = entries(&content)
        .iter()
        .filter_map(|entry| entry["creationTime"].as_u64());
    let nanoseconds = times.reduce(u64::abs_diff).unwrap_or_default();
    let skew = format!("{}ms", nanoseconds.div_ceil(1_000_000));
    ensure_eq!(
        content["metadata"]["annotations"]["volwarden.io/skew"],
        skew
    );
    let note = format!("cut within {skew}; the members agree only if nothing wrote");
    eventually("an event says what the group is worth", || async {
        let events = scene.ns.list("Event").await?;
        ensure!(
            events
                .iter()
                .any(|event| text(&event["message"]).starts_with(&note)),
            "{events:?}"
        );
        Ok(())
    })
    .await
}

async fn a_pod_that_comes_and_goes_during_the_cut_has_it_taken_again(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let (vcenter, name) = (scene.vcenter(), scene.ns.name());
    let early = vcenter
        .inject(Rule::hold(CREATE).after().volume(&scene.volumes[0]))
        .await?;
    let late = vcenter
        .inject(Rule::hold(CREATE).volume(&scene.volumes[1]))
        .await?;
    let group = scene.snapshot(json!({})).await?;
    early.fired().await?;
    late.fired().await?;

    let claim = scene.ns.get("PersistentVolumeClaim", "data-0").await?;
    let attachment =
        json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment"}).with(json!({
            "metadata": {"name": name},
            "spec": {
                "attacher": DRIVER,
                "nodeName": "worker",
                "source": {"persistentVolumeName": claim["spec"]["volumeName"]},
            },
        }));
    scene.ns.create(&attachment).await?;
    for volume in &scene.volumes {
        vcenter.write_token(volume, "by the pod").await?;
    }
    scene.ns.delete("VolumeAttachment", name).await?;
    early.release().await?;
    late.release().await?;

    scene.published(&group).await?;
    ensure_eq!(scene.restored_token("data-0").await?, "by the pod");
    Ok(())
}

pub async fn observe_mode_says_what_it_would_take_and_takes_nothing(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let group = refused(&scene, &["would take 2", "observe mode"]).await?;
    scene.delete_leaving_nothing(&group).await?;

    // Admission only warns in this mode, so the reconciler meets the selector that it would deny.
    let expression = json!({"key": "app", "operator": "In", "values": ["other"]});
    let selector = json!({"matchLabels": null, "matchExpressions": [expression]});
    let loose = fixtures::group(scene.ns.name(), "loose", scene.ns.name(), "db");
    scene
        .ns
        .create(&loose.with(json!({"spec": {"source": {"selector": selector}}})))
        .await?;
    scene
        .failed(
            &Group {
                name: "loose".to_owned(),
                ..group
            },
            &["ignores matchExpressions"],
        )
        .await?;
    ensure_eq!(scene.vcenter().counts().await?.writes, 0);
    Ok(())
}
