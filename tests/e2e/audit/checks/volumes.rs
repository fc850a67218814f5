//! The faults of one volume.

use std::time::Duration;

use serde_json::json;
use volwarden_sandbox::{Result, ensure, ensure_eq, fixtures::Manifest, vcenter::Switch};
use volwarden_shared::api::Check;

use crate::audit::scene::{CLAIM, PV, SET_FLAGS, Scene, says};

pub async fn missing_disk(scene: &Scene) -> Result {
    let (vcenter, sandbox) = (scene.vcenter(), scene.sandbox());
    let forgotten = Scene::new(sandbox, "forgotten").await?;
    // Only the disk's own reading tells of the first. Nothing is left of the second.
    vcenter.switch(Switch::StaleCatalog, true).await?;
    vcenter.delete_disk(&scene.volume).await?;
    vcenter.delete_volume(&forgotten.volume).await?;
    let found = async |scene: &Scene, evidence| {
        let finding = scene.confirmed(Check::MissingDisk).await?;
        scene.is_named_by(&finding)?;
        says(&finding, evidence)?;
        scene.ns.delete(PV, &scene.pv).await?;
        scene.ns.delete(CLAIM, "data").await
    };
    tokio::try_join!(
        found(scene, "does not have its disk"),
        found(&forgotten, "Neither CNS nor any datastore")
    )?;
    vcenter.switch(Switch::StaleCatalog, false).await?;
    forgotten.is_clear().await
}

pub async fn dies_with_vm(scene: &Scene) -> Result {
    let finding = scene.plant_dies_with_vm().await?;
    scene.is_named_by(&finding)?;
    scene.follow_remedy(&finding, "volwarden repair").await?;
    let disk = scene.vcenter().disk(&scene.volume).await?;
    ensure!(disk.keep_after_delete_vm, "{disk:?}");
    ensure_eq!(scene.repair_calls().await?, [SET_FLAGS]);
    Ok(())
}

pub async fn unhealthy(scene: &Scene) -> Result {
    let (vcenter, volume) = (scene.vcenter(), &scene.volume);
    vcenter.set_health(volume, "red").await?;
    let finding = scene.confirmed_at_once(Check::UnhealthyVolume).await?;
    scene.is_named_by(&finding)?;
    says(&finding, "red")?;
    vcenter.set_health(volume, "green").await?;
    scene.is_clear().await?;

    vcenter.set_compliance(volume, "outOfDate").await?;
    says(&scene.confirmed(Check::UnhealthyVolume).await?, "outOfDate")?;
    vcenter.set_compliance(volume, "compliant").await?;
    Ok(())
}

pub async fn size_mismatch(scene: &Scene) -> Result {
    let (ns, vcenter) = (&scene.ns, scene.vcenter());
    vcenter.resize_disk(&scene.volume, 2048).await?;
    let finding = scene.confirmed(Check::SizeMismatch).await?;
    scene.is_named_by(&finding)?;
    scene.follow_remedy(&finding, "patch pvc").await?;
    let claim = ns.get(CLAIM, "data").await?;
    ensure_eq!(claim["spec"]["resources"]["requests"]["storage"], "2Gi");
    ns.finish_resize("data", 2048, Duration::ZERO).await?;
    scene.is_clear().await?;

    let mistyped = json!({"spec": {"capacity": {"storage": "20Gi"}}});
    ns.patch(PV, &scene.pv, &mistyped).await?;
    let finding = scene.confirmed(Check::SizeMismatch).await?;
    scene.follow_remedy(&finding, "patch pv ").await.map(drop)
}

pub async fn released(scene: &Scene) -> Result {
    let (ns, pv) = (&scene.ns, &scene.pv);
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    ns.patch(PV, pv, &retain).await?;
    ns.delete(CLAIM, "data").await?;
    let finding = scene.confirmed(Check::ReleasedVolume).await?;
    let subject = &finding.spec.subject;
    ensure_eq!(
        [&subject.claim, &subject.persistent_volume],
        [&scene.claim(), pv]
    );
    scene.follow_remedy(&finding, "claimRef").await?;
    let claim = scene.claim_manifest("again");
    ns.create(&claim.with(json!({"spec": {"volumeName": pv}})))
        .await?;
    ensure_eq!(ns.volume_id("again").await?, scene.volume);
    scene.is_clear().await?;

    ns.delete(CLAIM, "again").await?;
    let finding = scene.confirmed(Check::ReleasedVolume).await?;
    scene.follow_remedy(&finding, "ReclaimPolicy").await?;
    ns.gone(PV, pv).await
}
