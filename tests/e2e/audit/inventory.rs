//! Where every volume is: the annotations of PVs, and the Datastores.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Moment, Result, Sandbox, Suite, ensure, ensure_eq, eventually, fixtures::Manifest,
    proxy::Write, stand_ins::provisioner::STORAGE_POLICY,
};
use volwarden_shared::api::{Audit, Check, Datastore};
use volwarden_shared::markers::persistent_volume as markers;

use super::scene::{CLAIM, PV, Scene};
use super::unchecked::{READ_ONLY, could_not_check};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_datastore_is_listed_while_it_is_in_use)
        .exclusive(a_new_pv_is_annotated_without_a_pass)
        .exclusive(a_pass_at_rest_writes_only_its_status)
}

/// Waits until the PV says where vCenter has the disk, and that its claim has this label. Gives its labels.
async fn is_annotated(scene: &Scene, app: &str, path: Option<&str>) -> Result<Value> {
    eventually("the PV is annotated", || async {
        let mut metadata = scene.ns.get(PV, &scene.pv).await?["metadata"].take();
        let annotations = &metadata["annotations"];
        ensure_eq!(annotations[markers::DATASTORE], scene.name());
        ensure_eq!(annotations[markers::STORAGE_POLICY], STORAGE_POLICY);
        let labels = json!({"app": app}).to_string();
        ensure_eq!(annotations[markers::CLAIM_LABELS], labels);
        if let Some(path) = path {
            ensure_eq!(annotations[markers::DISK_PATH], path);
        }
        Ok(metadata["labels"].take())
    })
    .await
}

async fn datastore(scene: &Scene) -> Result<Datastore> {
    scene.sandbox().audit().await?;
    let object = scene.ns.get("Datastore", scene.name()).await?;
    Ok(serde_json::from_value(object)?)
}

async fn a_datastore_is_listed_while_it_is_in_use(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "listed").await?;
    let (vcenter, name) = (scene.vcenter(), scene.name());
    scene.add_claim("wal").await?;
    vcenter.fill_datastore(name, 50).await?;
    let listed = eventually("it has both volumes", || async {
        let listed = datastore(&scene).await?;
        ensure_eq!(listed.status.volumes, 2);
        Ok(listed)
    });
    let Datastore { spec, status, .. } = listed.await?;
    ensure_eq!(spec.url, vcenter.volume(&scene.volume).await?.datastore_url);
    ensure_eq!(
        [&status.name, &status.kind, &status.maintenance_mode],
        [name, "VMFS", "normal"]
    );
    ensure_eq!(
        (status.accessible, status.provisioned_bytes),
        (true, 2 << 30)
    );
    let space = status.free_bytes.zip(status.capacity_bytes);
    let percent = space.map(|(free, capacity)| free * 100 / capacity);
    ensure!(matches!(percent, Some(49..=50)), "{status:?}");

    vcenter.lose_datastore(name, "").await?;
    let lost = datastore(&scene).await?.status;
    ensure_eq!((lost.accessible, lost.free_bytes), (false, None));
    vcenter.regain_datastore(name).await?;
    for claim in ["data", "wal"] {
        scene.ns.delete(CLAIM, claim).await?;
    }
    eventually("the Datastore is gone", || async {
        sandbox.audit().await?;
        ensure_eq!(scene.ns.find("Datastore", name).await?, None::<Value>);
        Ok(())
    })
    .await
}

async fn a_new_pv_is_annotated_without_a_pass(sandbox: Sandbox) -> Result {
    sandbox.audit().await?;
    // No pass begins while one is parked at its end.
    let mut parked = sandbox.proxy().hold(Moment::Before, Write::ends_an_audit);
    let cluster = sandbox.in_namespace("");
    let request = json!({"spec": {"request": 0}});
    cluster.patch("Audit", Audit::NAME, &request).await?;
    parked.reached().await?;
    let scene = Scene::new(&sandbox, "annotated").await?;
    let path = scene.vcenter().disk(&scene.volume).await?.path;
    let labels = is_annotated(&scene, "db", Some(&path)).await?;
    ensure_eq!(labels[markers::VOLUME_MODE], "Filesystem");
    let relabel = json!({}).label("app", "shop");
    scene.ns.patch(CLAIM, "data", &relabel).await?;
    is_annotated(&scene, "shop", Some(&path)).await?;
    parked.release();
    scene
        .until("Audit", Audit::NAME, "/status/lastPass/request", json!(0))
        .await?;

    let moved = format!("[{}] fcd/moved.vmdk", scene.name());
    scene.vcenter().move_disk(&scene.volume, &moved).await?;
    sandbox.audit().await?;
    is_annotated(&scene, "shop", Some(&moved)).await.map(drop)
}

async fn a_pass_at_rest_writes_only_its_status(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "rest").await?;
    scene.plant_dies_with_vm().await?;
    eventually("two passes write nothing else", || async {
        let seen = sandbox.proxy().writes().len();
        let mark = sandbox.vcenter().mark().await?;
        // A pass annotates after it has written its status, and before the next begins.
        sandbox.audit().await?;
        sandbox.audit().await?;
        let mut writes = sandbox.proxy().writes().split_off(seen);
        writes.retain(|it| !it.ends_an_audit());
        ensure!(writes.is_empty(), "{writes:#?}");
        ensure_eq!(sandbox.vcenter().writes(mark).await?, []);
        Ok(())
    })
    .await?;
    scene.let_outlive_its_vm(true).await?;
    scene.is_clear().await
}

pub async fn it_works_in_observe_mode_with_a_read_only_user(sandbox: Sandbox) -> Result {
    let vcenter = sandbox.vcenter();
    (sandbox.upgrade(&["mode=observe", "audit.confirmAfter=1s"])).await?;
    let mark = vcenter.mark().await?;
    vcenter.limit_privileges(Some(READ_ONLY)).await?;
    let scene = Scene::new(&sandbox, "observed").await?;
    let labels = is_annotated(&scene, "db", None).await?;
    ensure_eq!(labels[markers::VOLUME_MODE], Value::Null);
    let stray = scene.plant_stray_attachment().await?;
    scene.is_named_by(&stray)?;
    ensure_eq!(datastore(&scene).await?.status.volumes, 1);
    for check in [
        Check::MissingDisk,
        Check::DiesWithVm,
        Check::UnregisteredDisk,
    ] {
        could_not_check(&scene, check, "Datastore.FileManagement").await?;
    }

    vcenter.limit_privileges(None).await?;
    scene.refused(&stray, "observe mode").await?;
    vcenter.detach(scene.name(), &scene.volume).await?;
    let flag = scene.plant_dies_with_vm().await?;
    scene.refused(&flag, "observe mode").await?;
    ensure_eq!(vcenter.writes(mark).await?, []);
    scene.let_outlive_its_vm(true).await?;
    sandbox.upgrade(&[]).await
}
