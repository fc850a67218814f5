//! The members of a pre-provisioned group.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure_eq, eventually,
    fixtures::{self, DRIVER, Manifest},
};

use super::scene::{GROUP, Group, Scene};

pub fn add_to(suite: Suite) -> Suite {
    suite.test(members_are_tied_to_their_group_whichever_comes_first)
}

/// A member's content and snapshot, which have one name.
fn member(namespace: &str, name: &str, handle: &str) -> [Value; 2] {
    let object = |kind, spec| json!({"apiVersion": "snapshot.storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}, "spec": spec});
    let content = json!({
        "driver": DRIVER,
        "deletionPolicy": "Delete",
        "source": {"snapshotHandle": handle},
        "volumeSnapshotRef": {"namespace": namespace, "name": name},
    });
    [
        object("VolumeSnapshotContent", content),
        object(
            "VolumeSnapshot",
            json!({"source": {"volumeSnapshotContentName": name}}),
        ),
    ]
}

async fn becomes(scene: &Scene, kind: &str, name: &str, pointer: &str, value: Value) -> Result {
    eventually(&format!("{kind} {name} has {pointer}"), || async {
        ensure_eq!(
            scene.ns.get(kind, name).await?.pointer(pointer),
            Some(&value)
        );
        Ok(())
    })
    .await
}

pub async fn members_are_tied_to_their_group_whichever_comes_first(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 3).await?;
    let ns = scene.ns.name();
    for volume in &scene.volumes {
        scene.vcenter().snapshot_volume(volume, "by hand").await?;
    }
    let handles = scene.snapshots().await?;
    let names = ["early", "dropped", "late"].map(|name| format!("{ns}-{name}"));
    for (name, handle) in names.iter().zip(&handles).take(2) {
        scene.ns.apply(&member(ns, name, handle)).await?;
        becomes(
            &scene,
            "VolumeSnapshot",
            name,
            "/status/readyToUse",
            json!(true),
        )
        .await?;
    }
    let group = Group {
        name: "imported".to_owned(),
        content: format!("{ns}-imported"),
    };
    let given: Vec<_> = handles.iter().map(String::as_str).collect();
    let content = fixtures::preprovisioned_content(&group.content, ns, &group.name, &given);
    scene
        .ns
        .apply(&[
            content.at_version(scene.version),
            fixtures::preprovisioned_group(ns, &group.name, &group.content)
                .at_version(scene.version),
        ])
        .await?;
    let [content, snapshot] = member(ns, &names[2], &handles[2]);
    scene.ns.create(&content).await?;
    for name in &names {
        let pointer = "/status/volumeGroupSnapshotHandle";
        becomes(
            &scene,
            "VolumeSnapshotContent",
            name,
            pointer,
            json!(group.content),
        )
        .await?;
    }
    scene.ns.create(&snapshot).await?;
    for name in &names {
        becomes(
            &scene,
            "VolumeSnapshot",
            name,
            "/metadata/ownerReferences/0/name",
            json!(group.name),
        )
        .await?;
    }
    becomes(
        &scene,
        GROUP,
        &group.name,
        "/status/readyToUse",
        json!(true),
    )
    .await?;

    scene.ns.delete("VolumeSnapshot", &names[1]).await?;
    scene.ns.gone("VolumeSnapshotContent", &names[1]).await?;
    ensure_eq!(scene.snapshots().await?, handles);

    scene.delete_leaving_nothing(&group).await?;
    for name in &names {
        scene.ns.gone("VolumeSnapshotContent", name).await?;
    }
    Ok(())
}
