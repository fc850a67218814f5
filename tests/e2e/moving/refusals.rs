//! What is refused before any call, each with its cause.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq,
    fixtures::{self, Manifest},
    vcenter::{CLUSTER_ID, Cluster, DiskFlag, Entity, NewVm, Placement, SUSPENDED},
};
use volwarden_shared::api::MoveReason as Reason;

use super::scene::{POLICY, Scene, Volume};
use crate::{ownership::guest, privileges::documented};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_target_is_refused_for_its_state_its_policy_or_its_space)
        .test(a_target_must_be_writable_from_every_node_that_may_run_the_pod)
        .test(moves_in_flight_count_against_a_targets_space)
        .test(a_volume_that_cannot_move_is_refused)
        .test(a_volume_that_a_vm_has_is_refused)
        .test(an_attached_volume_needs_the_flag_and_no_snapshot_of_either_kind)
        .exclusive(a_vcenter_that_is_too_old_is_refused)
        .exclusive(each_missing_privilege_is_named_and_the_documented_ones_suffice)
}

async fn is_refused(scene: &Scene, volume: &Volume, reason: Reason, words: &str) -> Result {
    scene
        .ask_attached(volume)
        .await?
        .says(reason, words)
        .await?;
    ensure_eq!(volume.calls().await?, 0);
    Ok(())
}

async fn a_target_is_refused_for_its_state_its_policy_or_its_space(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "target").await?;
    let (vcenter, to, volume) = (scene.vcenter(), &scene.to, scene.volume("data").await?);
    let refused = async |reason, words| is_refused(&scene, &volume, reason, words).await;
    let mistyped = scene
        .ask_with(&volume.pv, json!({"datastore": "nowhere"}))
        .await?;
    mistyped
        .says(Reason::DatastoreNotFound, "\"nowhere\"")
        .await?;
    // Each fault is added to those before it, which are checked later.
    vcenter.set_space_unseen(to, 10 << 10, 1 << 10).await?;
    refused(Reason::NoSpace, "has 1.0 GiB free").await?;
    vcenter.set_policy_fit(to, POLICY, false).await?;
    refused(Reason::PolicyNotMet, "does not match").await?;
    vcenter.set_attribute(to, "retired", SUSPENDED).await?;
    refused(Reason::ProvisioningSuspended, "\"retired\"").await?;
    vcenter.lose_datastore(to, "").await?;
    refused(Reason::Unreachable, "not accessible").await?;
    vcenter.set_maintenance(to, "enteringMaintenance").await?;
    refused(Reason::InMaintenance, to).await?;
    // While it is lost, no other test's disk can be known to be missing.
    vcenter.regain_datastore(to).await?;

    let others = json!({"otherDatastores": ["datastore2"]});
    let status = scene
        .ask_with(&volume.pv, others)
        .await?
        .reaches(Reason::Moved)
        .await?;
    ensure_eq!(status.to.name, "datastore2");
    Ok(())
}

async fn a_target_must_be_writable_from_every_node_that_may_run_the_pod(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, "reach").await?;
    let (vcenter, to, volume) = (scene.vcenter(), &scene.to, scene.volume("data").await?);
    vcenter.create_host("edge").await?;
    vcenter.migrate_vm("node-3", "edge").await?;
    let cut_off =
        async || is_refused(&scene, &volume, Reason::Unreachable, "from node node-3,").await;
    vcenter.lose_datastore_on(to, "edge", "").await?;
    cut_off().await?;
    vcenter.regain_datastore(to).await?;
    for mode in ["readOnly", "unmounted"] {
        vcenter.mount_datastore(to, "edge", mode).await?;
        cut_off().await?;
    }
    vcenter
        .mount_datastore(&scene.from, "esx1", "unmounted")
        .await?;
    is_refused(&scene, &volume, Reason::WrongPlace, "shares no host").await?;
    vcenter
        .mount_datastore(&scene.from, "esx1", "readWrite")
        .await?;

    let elsewhere =
        json!({"key": "kubernetes.io/hostname", "operator": "NotIn", "values": ["node-3"]});
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [elsewhere]}]});
    let affinity = json!({"spec": {"nodeAffinity": {"required": terms}}});
    scene
        .ns
        .patch("PersistentVolume", &volume.pv, &affinity)
        .await?;
    let warnings = scene
        .ask(&volume)
        .await?
        .reaches(Reason::Moved)
        .await?
        .warnings;
    ensure!(warnings.concat().contains("host \"edge\""), "{warnings:?}");
    scene.has_moved(&volume).await
}

async fn moves_in_flight_count_against_a_targets_space(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "in-flight").await?;
    let (first, second) = tokio::try_join!(scene.volume("first"), scene.volume("second"))?;
    scene
        .vcenter()
        .set_space(&scene.to, 2 << 10, 2 << 10)
        .await?;
    let (running, gate) = scene.hold(&first).await?;
    is_refused(&scene, &second, Reason::NoSpace, "other moves 1.0 GiB").await?;
    gate.release().await?;
    running.reaches(Reason::Moved).await?;
    is_refused(&scene, &second, Reason::NoSpace, "has 1.0 GiB free").await
}

async fn a_volume_that_cannot_move_is_refused(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "unmovable").await?;
    let (ns, vcenter) = (&scene.ns, scene.vcenter());
    let foreign = json!({"spec": {"csi": {"driver": "csi.example.com"}}});
    ns.create(&fixtures::pv(ns.name(), "other").with(foreign))
        .await?;
    for (pv, reason) in [
        ("absent", Reason::VolumeNotFound),
        (ns.name(), Reason::UnsupportedVolume),
    ] {
        scene.ask_with(pv, json!({})).await?.reaches(reason).await?;
    }
    ns.create(&fixtures::file_claim(ns.name(), "share")).await?;
    let (share, volume) = tokio::try_join!(Volume::of(ns, "share"), scene.volume("data"))?;
    is_refused(&scene, &share, Reason::FileVolume, "file volume").await?;

    let (refused, id) = (
        async |reason, words| is_refused(&scene, &volume, reason, words).await,
        &volume.id,
    );
    vcenter.create_vm(NewVm::named(ns.name())).await?;
    vcenter.attach(ns.name(), id, Placement::default()).await?;
    refused(Reason::AttachedElsewhere, "no node").await?;
    vcenter
        .set_disk_flag(id, DiskFlag::RelocationDisabled, true)
        .await?;
    refused(Reason::RelocationDisabled, "relocationDisabled").await?;
    vcenter.delete_disk(id).await?;
    refused(Reason::DiskNotFound, "no datastore has").await?;

    let shared = scene.volume("shared").await?;
    let clusters = [CLUSTER_ID, "theirs"].map(Cluster::vanilla);
    vcenter
        .add_metadata(&shared.id, &clusters, &[Entity::pv("theirs", "pv")])
        .await?;
    is_refused(&scene, &shared, Reason::UsedByOtherCluster, "\"theirs\"").await
}

async fn a_volume_that_a_vm_has_is_refused(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "owned").await?;
    let (volume, guest) =
        tokio::try_join!(scene.volume("data"), guest::Guest::create(&scene.ns, "db"))?;
    guest.list(&["data"]).await?;
    guest.attached("data").await?;
    is_refused(&scene, &volume, Reason::VmOwned, "a VM has the volume").await
}

async fn an_attached_volume_needs_the_flag_and_no_snapshot_of_either_kind(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, "attached").await?;
    let (vcenter, volume) = (scene.vcenter(), scene.volume("data").await?);
    vcenter.snapshot_vm("node-1", "before").await?;
    volume.use_on("node-1").await?;
    scene
        .ask(&volume)
        .await?
        .says(Reason::Attached, "node node-1")
        .await?;
    let snapshot = vcenter.snapshot_volume(&volume.id, "").await?;
    is_refused(&scene, &volume, Reason::AttachedWithSnapshots, "node-1").await?;
    vcenter
        .delete_volume_snapshot(&volume.id, &snapshot.id)
        .await?;
    vcenter.snapshot_vm("node-1", "backup").await?;
    is_refused(&scene, &volume, Reason::UnderVmSnapshot, "\"node-1\"").await?;

    // The VM no longer has the disk, and its snapshot does.
    vcenter.revert("node-1", "before").await?;
    is_refused(&scene, &volume, Reason::UnderVmSnapshot, "\"node-1\"").await?;
    vcenter
        .remove_vm_snapshot_with_children("node-1", "before")
        .await?;
    Ok(())
}

async fn a_vcenter_that_is_too_old_is_refused(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "old").await?;
    let volume = scene.volume("data").await?;
    scene.vcenter().set_version("8.0.1", "22368047").await?;
    let refused = is_refused(&scene, &volume, Reason::VcenterTooOld, "8.0.1").await;
    scene.vcenter().set_version("9.2.0", "92000001").await?;
    refused
}

async fn each_missing_privilege_is_named_and_the_documented_ones_suffice(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, "privileges").await?;
    let (vcenter, volume) = (scene.vcenter(), scene.volume("data").await?);
    vcenter.power("node-2", true).await?;
    volume.use_on("node-2").await?;
    let tried = async {
        for missing in documented("moves") {
            let mut others = documented("moves");
            others.retain(|it| *it != missing);
            vcenter.limit_privileges(Some(&others)).await?;
            if !missing.starts_with("Global.") {
                let asked = scene.ask_attached(&volume).await?;
                asked.says(Reason::PrivilegeMissing, missing).await?;
            }
        }
        vcenter.limit_privileges(Some(&documented("moves"))).await?;
        scene
            .ask_attached(&volume)
            .await?
            .reaches(Reason::Moved)
            .await
    };
    let tried = tried.await;
    vcenter.limit_privileges(None).await?;
    tried?;
    scene.has_moved(&volume).await
}
