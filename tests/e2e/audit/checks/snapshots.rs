//! Snapshots that only one side has.

use std::time::Duration;

use serde_json::json;
use volwarden_sandbox::{Result, ensure_eq, fixtures::DRIVER};
use volwarden_shared::api::Check;

use crate::audit::scene::{Scene, command, minutes, says};
use crate::groups::scene::GROUP;

pub async fn missing(scene: &Scene) -> Result {
    let (ns, vcenter, volume) = (&scene.ns, scene.vcenter(), &scene.volume);
    let id = ns.take_snapshot("data", "single", Duration::ZERO).await?;
    scene.is_clear().await?;
    vcenter.delete_volume_snapshot(volume, &id).await?;
    let finding = scene.confirmed(Check::MissingSnapshot).await?;
    scene.is_named_by(&finding)?;
    ensure_eq!(finding.spec.subject.snapshot, format!("{volume}+{id}"));
    scene.follow_remedy(&finding, "delete").await?;
    scene.is_clear().await?;

    scene.add_claim("wal").await?;
    scene.create_group().await?;
    (scene.until(GROUP, "nightly", "/status/readyToUse", json!(true))).await?;
    let member = vcenter.volume(volume).await?.snapshots.remove(0).id;
    vcenter.delete_volume_snapshot(volume, &member).await?;
    let finding = scene.confirmed(Check::MissingSnapshot).await?;
    scene.is_named_by(&finding)?;
    says(&finding, &format!("{GROUP} {}/nightly", scene.name()))?;
    scene.follow_remedy(&finding, "delete").await?;
    ns.gone(GROUP, "nightly").await
}

pub async fn unknown(scene: &Scene) -> Result {
    let (vcenter, volume) = (scene.vcenter(), &scene.volume);
    let young = vcenter.snapshot_volume_ago(volume, "running", minutes(45));
    let young = young.await?.id;
    let finding = scene.too_young(Check::UnknownSnapshot).await?;
    ensure_eq!(
        command(&finding, "govc")?,
        format!("govc volume.snapshot.rm {young} {volume}")
    );
    vcenter.delete_volume_snapshot(volume, &young).await?;
    scene.is_clear().await?;

    let old = vcenter.snapshot_volume_ago(volume, "forgotten", minutes(61));
    let handle = format!("{volume}+{}", old.await?.id);
    let finding = scene.confirmed(Check::UnknownSnapshot).await?;
    scene.is_named_by(&finding)?;
    says(&finding, "forgotten")?;
    ensure_eq!(finding.spec.subject.snapshot, handle);
    let content = json!({
        "apiVersion": "snapshot.storage.k8s.io/v1",
        "kind": "VolumeSnapshotContent",
        "metadata": {"name": scene.name()},
        "spec": {
            "driver": DRIVER,
            "deletionPolicy": "Retain",
            "source": {"snapshotHandle": handle},
            "volumeSnapshotRef": {"namespace": scene.name(), "name": "kept"},
        },
    });
    scene.ns.create(&content).await.map(drop)
}
