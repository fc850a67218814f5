//! A backup's whole life, with each release's writes and API version.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Result, Sandbox, ensure, ensure_eq, eventually,
    stand_ins::crds::GroupRelease,
    vcenter::{Fault, Rule},
};

use super::stand_in::{SNAPSHOT, SNAPSHOT_CONTENT, Saved, Velero, name};
use crate::groups::{
    scene::{CONTENT, CREATE, Scene, text},
    versions::install,
};

pub fn handles(backup: &[Saved]) -> Vec<String> {
    let mut handles: Vec<_> = backup.iter().map(|it| it.handle().to_owned()).collect();
    handles.sort();
    handles
}

/// Two claims, whose volumes each hold their claim's name.
async fn scene(sandbox: &Sandbox) -> Result<Scene> {
    let scene = Scene::new(sandbox, 2).await?;
    scene.class(json!({})).await?;
    for (number, volume) in scene.volumes.iter().enumerate() {
        let token = format!("data-{number}");
        scene.vcenter().write_token(volume, &token).await?;
    }
    Ok(scene)
}

/// Afterwards the snapshots have no Kubernetes object, and the volumes hold something else.
async fn back_up(scene: &Scene, velero: &Velero<'_>) -> Result<Vec<Saved>> {
    let group = velero.ask().await?;
    let members = velero.take_members(&group).await?;
    let backup = velero.finalize(&members).await?;
    scene.gone(CONTENT, &group.content).await?;
    for member in &members {
        let content = text(&member["status"]["boundVolumeSnapshotContentName"]);
        scene.ns.gone(SNAPSHOT_CONTENT, content).await?;
        scene.ns.gone(SNAPSHOT, name(member)).await?;
    }
    for volume in &scene.volumes {
        scene.vcenter().write_token(volume, "later").await?;
    }
    Ok(backup)
}

async fn is_restored(velero: &Velero<'_>, backup: &[Saved], target: &Namespace) -> Result {
    for saved in backup {
        let volume = target.volume_id(saved.claim()).await?;
        let contents = target.sandbox().vcenter().read_token(&volume).await?;
        ensure_eq!(contents.token, saved.claim());
    }
    for snapshot in target.list(SNAPSHOT).await? {
        velero.ready(target, SNAPSHOT, name(&snapshot)).await?;
    }
    Ok(())
}

pub async fn version_1_18_0_backs_up_restores_and_deletes(sandbox: Sandbox) -> Result {
    let scene = scene(&sandbox).await?;
    ensure_eq!(scene.version, "v1beta1");
    let velero = Velero::new(&scene)?;
    let first = back_up(&scene, &velero).await?;
    ensure_eq!(scene.snapshots().await?, handles(&first));

    // A start and a rollback are when Volwarden deletes snapshots that no object lists.
    sandbox.reconciler().restart().await?;
    let fault = Rule::task_error(CREATE, Fault::new("SystemError", "the host is busy"));
    let fault = fault.volume(&scene.volumes[1]);
    let fault = scene.vcenter().inject(fault).await?;
    let second = back_up(&scene, &velero).await?;
    fault.fired().await?;
    let mut both = [handles(&first), handles(&second)].concat();
    both.sort();
    ensure_eq!(scene.snapshots().await?, both);

    let target = sandbox.namespace("restored").await?;
    velero.restore(&first, &target).await?;
    is_restored(&velero, &first, &target).await?;

    velero.delete_backup(&first).await?;
    ensure_eq!(scene.snapshots().await?, handles(&second));
    velero.delete_backup(&second).await?;
    ensure_eq!(scene.snapshots().await?, [""; 0]);
    Ok(())
}

pub async fn version_1_18_1_does_so_with_a_stub_content(sandbox: Sandbox) -> Result {
    install(&sandbox, GroupRelease::V1Beta2, "v1beta2").await?;
    let scene = scene(&sandbox).await?;
    let velero = Velero::new(&scene)?;
    let backup = back_up(&scene, &velero).await?;

    // The pairs are there before the reconciler first reads the stub, so that it cannot overlook them.
    sandbox.reconciler().stop().await?;
    let target = sandbox.namespace("restored").await?;
    velero.create_stub(&backup[0], &target).await?;
    velero.restore(&backup, &target).await?;
    sandbox.reconciler().start().await?;
    velero.ready(&target, CONTENT, target.name()).await?;
    is_restored(&velero, &backup, &target).await?;
    velero.delete_stub(&backup[0], &target).await?;
    scene.gone(CONTENT, target.name()).await?;
    // The snapshot controller fails a snapshot whose content names a group that it cannot find.
    for snapshot in target.list(SNAPSHOT).await? {
        let content = target.get(SNAPSHOT_CONTENT, name(&snapshot)).await?;
        ensure_eq!(content["status"]["volumeGroupSnapshotHandle"], Value::Null);
    }
    ensure_eq!(scene.snapshots().await?, handles(&backup));

    velero.delete_backup(&backup).await?;
    ensure_eq!(scene.snapshots().await?, [""; 0]);
    Ok(())
}

pub async fn doctor_warns_of_a_velero_that_speaks_another_version(sandbox: Sandbox) -> Result {
    let finding = async || {
        let report = sandbox.plugin("doctor -o json").json().await?;
        let mut findings = report["findings"].as_array().into_iter().flatten();
        Ok(json!(findings.find(|finding| finding["check"] == "velero")))
    };
    ensure_eq!(eventually("doctor passes", &finding).await?, Value::Null);
    let ns = sandbox.namespace("velero").await?;
    for line in [
        "create deployment server --image=velero/velero:v1.18.0",
        "create deployment controller --image=sig-storage/snapshot-controller:v8.4.0",
    ] {
        ns.kubectl(line).run().await?;
    }
    let found = eventually("doctor passes", &finding).await?;
    ensure_eq!(found["verdict"], "warning");
    ensure!(
        text(&found["message"]).contains("8.4.0 speaks v1beta2"),
        "{found}"
    );
    Ok(())
}
