//! A repair reads each precondition anew, and trusts the finding for none.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, Suite, driver_config, ensure, ensure_eq, eventually,
    fixtures::{DRIVER, Manifest},
    proxy::Disturbance,
    vcenter::{CLUSTER_ID, Cluster, NewVm, Placement, Rule},
};
use volwarden_shared::api::{Check, Finding, RepairState};

use super::scene::{DETACH, FINDING, Scene};
use crate::groups::scene::CREATE;
use crate::ownership::guest::Guest;

pub fn add_to(suite: Suite) -> Suite {
    suite
        .exclusive(each_precondition_of_a_detach_refuses_it)
        .exclusive(each_precondition_of_setting_the_flag_refuses_it)
        .exclusive(a_forged_finding_harms_nothing)
        // It leaves a group that is still being cut, and so comes last.
        .exclusive(a_volume_that_is_being_cut_or_is_a_supervisors_is_left_alone)
}

/// Keeps findings after they have become untrue, as the half hour between two passes does. No pass ends meanwhile.
fn keep_findings(sandbox: &Sandbox) -> Disturbance {
    sandbox.proxy().fail(500, |write| {
        write.resource == "findings" && write.method == "DELETE"
    })
}

async fn each_precondition_of_a_detach_refuses_it(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "detach").await?;
    let (ns, vcenter, node, volume) = (&scene.ns, scene.vcenter(), scene.name(), &scene.volume);
    let finding = &scene.plant_stray_attachment().await?;
    let kept = keep_findings(&sandbox);
    // An informer that lags must not matter.
    let stale = sandbox.proxy().stall_watches_of("volumeattachments");

    scene.create_pod(node).await?;
    scene.refused(finding, &format!("pod {node}/db")).await?;
    scene.delete_pod().await?;

    let unique = format!("kubernetes.io/csi/{DRIVER}^{volume}");
    let ready = |status| json!({"conditions": [{"type": "Ready", "status": status}]});
    let attached = json!([{"name": unique, "devicePath": ""}]);
    let mut idle = json!({"status": ready("True")});
    idle["status"]["volumesInUse"] = json!([]);
    idle["status"]["volumesAttached"] = json!([]);
    for (status, words) in [
        (json!({"volumesInUse": [unique]}), "the Node's status"),
        (json!({"volumesAttached": attached}), "the Node's status"),
        (ready("Unknown"), "not Ready"),
    ] {
        (ns.patch_status("Node", node, &json!({"status": status}))).await?;
        scene.refused(finding, words).await?;
        ns.patch_status("Node", node, &idle).await?;
    }

    vcenter.snapshot_vm(node, "backup").await?;
    scene.refused(finding, "has a snapshot").await?;
    (vcenter.remove_vm_snapshot_unconsolidated(node, "backup")).await?;
    scene.refused(finding, "needs consolidation").await?;
    vcenter.consolidate(node).await?;

    let task = vcenter.start_others_task("ReconfigVM_Task", Some(node));
    let task = task.await?;
    scene.refused(finding, "a task is running").await?;
    vcenter.end_others_task(&task).await?;

    vcenter.connect(node, false).await?;
    scene.refused(finding, "check its host").await?;
    vcenter.connect(node, true).await?;

    let clusters = [CLUSTER_ID, "another"].map(Cluster::vanilla);
    vcenter.set_clusters(volume, &clusters).await?;
    scene.refused(finding, "cluster \"another\"").await?;
    vcenter.set_clusters(volume, &clusters[..1]).await?;

    scene.attach().await?;
    scene.refused(finding, "VolumeAttachment").await?;
    scene.detach().await?;
    scene.leave_on(node).await?;

    // None of that has lasted, so it was each precondition alone that refused.
    ensure_eq!(scene.repair(finding).await?.state, RepairState::Done);
    scene.leave_on(node).await?;
    scene.delete_node().await?;
    let answer = scene.repair(finding).await?;
    ensure!(answer.message.contains("not one of"), "{answer:?}");
    ensure_eq!(scene.repair_calls().await?, [DETACH]);
    drop((kept, stale));
    vcenter.detach(node, volume).await?;
    scene.is_clear().await
}

async fn each_precondition_of_setting_the_flag_refuses_it(sandbox: Sandbox) -> Result {
    let (owned, lost) = tokio::try_join!(
        Scene::new(&sandbox, "owned"),
        Scene::new(&sandbox, "no-disk")
    )?;
    let (of_owned, of_lost) =
        tokio::try_join!(owned.plant_dies_with_vm(), lost.plant_dies_with_vm())?;
    let _kept = keep_findings(&sandbox);

    let guest = Guest::opted_out(&owned.ns, "db").await?;
    guest.list(&["data"]).await?;
    guest.attached("data").await?;
    owned.refused(&of_owned, "a VirtualMachine").await?;
    owned.let_outlive_its_vm(true).await?;

    lost.vcenter().delete_disk(&lost.volume).await?;
    lost.refused(&of_lost, "does not have the disk").await?;
    lost.ns.delete("PersistentVolume", &lost.pv).await?;
    lost.ns.delete("PersistentVolumeClaim", "data").await
}

async fn a_forged_finding_harms_nothing(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "forged").await?;
    let (vcenter, volume) = (scene.vcenter(), &scene.volume);
    let backed_up = scene.add_claim("backed-up").await?;
    let other_pv = vcenter.volume(&backed_up).await?.name;
    vcenter.create_vm(NewVm::named("backup")).await?;
    (vcenter.attach("backup", &backed_up, Placement::default())).await?;
    scene.create_pod("node-1").await?;
    scene.pod_runs().await?;

    let (kept, mark) = (keep_findings(&sandbox), vcenter.mark().await?);
    let plain = json!({
        "apiVersion": "volwarden.io/v1alpha1",
        "kind": FINDING,
        "metadata": {"generateName": "forged-"},
        "spec": {
            "check": Check::StrayAttachment,
            "subject": {"volumeID": volume, "persistentVolume": scene.pv, "node": "node-1"},
        },
        "status": {"confirmed": true},
    });
    let subject = |subject: Value| json!({"spec": {"subject": subject}});
    let outsider =
        json!({"volumeID": backed_up, "persistentVolume": other_pv, "node": "", "vm": "backup"});
    for (forgery, words) in [
        (json!({}), "still uses the volume"),
        (subject(json!({"claim": "default/unused"})), "still uses"),
        (
            subject(json!({"persistentVolume": other_pv})),
            "no PersistentVolume",
        ),
        (
            subject(json!({"persistentVolume": ""})),
            "no PersistentVolume",
        ),
        (subject(json!({"volumeID": "unknown"})), "CNS does not have"),
        (subject(json!({"node": "backup"})), "not one of"),
        (subject(outsider), "not one of"),
        (
            json!({"spec": {"check": Check::MissingDisk}}),
            "can be repaired",
        ),
    ] {
        let forged = scene.ns.create(&plain.clone().with(forgery)).await?;
        let forged: Finding = serde_json::from_value(forged)?;
        scene.refused(&forged, words).await?;
    }
    let calls = vcenter.writes(mark).await?;
    ensure!(calls.iter().all(|it| it.method != DETACH), "{calls:#?}");
    drop(kept);
    vcenter.detach("backup", &backed_up).await?;
    scene.is_clear().await
}

async fn a_volume_that_is_being_cut_or_is_a_supervisors_is_left_alone(sandbox: Sandbox) -> Result {
    let (cut, supervised) = tokio::try_join!(
        Scene::new(&sandbox, "being-cut"),
        Scene::new(&sandbox, "supervisor")
    )?;
    let (stray, flag) = tokio::try_join!(
        cut.plant_stray_attachment(),
        supervised.plant_dies_with_vm()
    )?;
    let _kept = keep_findings(&sandbox);
    let lost = Rule::cut(CREATE).volume(&cut.volume);
    let lost = cut.vcenter().inject(lost).await?;
    cut.create_group().await?;
    lost.fired().await?;
    cut.refused(&stray, "being cut").await?;

    let file = driver_config(sandbox.endpoints());
    let file = file.replacen("[Global]\n", "[Global]\nsupervisor-id = \"one\"\n", 1);
    let patch = json!({"stringData": {"csi-vsphere.conf": file}});
    let driver = sandbox.in_namespace("vmware-system-csi");
    (driver.patch("Secret", "vsphere-config-secret", &patch)).await?;
    eventually("the reconciler has the new settings", || async {
        let logs = sandbox.reconciler().logs().await?;
        ensure!(logs.contains("vSphereSupervisorID-one"), "it has not");
        Ok(())
    })
    .await?;
    supervised.refused(&flag, "a Supervisor").await
}
