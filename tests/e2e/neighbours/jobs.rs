//! Each job once, through whatever provisions, attaches and snapshots.

use serde_json::json;
use volwarden_sandbox::{
    Namespace, Neighbour, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    stand_ins::provisioner::STORAGE_POLICY,
    vcenter::{CLUSTER_ID, Entity, NewVolume, found},
};

use super::rest::syncer_passes;
use crate::{
    groups::scene::Scene,
    ownership::guest::{CLAIM, Disk, attached, text},
};

/// Starts a Pod named after the node, and checks that it runs with the volume on that node's VM alone.
pub async fn run_on(node: &str, ns: &Namespace, claim: &str) -> Result {
    let pod = fixtures::pod(ns.name(), node, &[claim]).with(json!({"spec": {"nodeName": node}}));
    ns.create(&pod).await?;
    eventually("the Pod runs", || async {
        ensure_eq!(ns.get("Pod", node).await?["status"]["phase"], "Running");
        Ok(())
    })
    .await?;
    let vcenter = ns.sandbox().vcenter();
    let volume = vcenter.volume(&ns.volume_id(claim).await?).await?;
    ensure_eq!(volume.attached_to, [vcenter.vm(node).await?.moref]);
    Ok(())
}

pub async fn a_claim_is_provisioned_attached_moved_and_deleted(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("driver").await?, sandbox.vcenter());
    let disk = Disk::create(&ns, "data").await?;
    ensure_eq!(
        vcenter.volume(&disk.id).await?.storage_policy_id,
        STORAGE_POLICY
    );
    for node in ["node-1", "node-2"] {
        run_on(node, &ns, "data").await?;
        eventually("CNS names the Pod", || async {
            let entities = vcenter.volume(&disk.id).await?.entities;
            let pod = Entity::pod(CLUSTER_ID, ns.name(), node, "data");
            ensure!(entities.contains(&pod), "it has {entities:?}");
            Ok(())
        })
        .await?;
        ns.delete("Pod", node).await?;
    }

    let claim = ns.get(CLAIM, "data").await?;
    ns.delete(CLAIM, "data").await?;
    let pv = claim["spec"]["volumeName"].as_str().unwrap_or_default();
    ns.gone("PersistentVolume", pv).await?;
    let left = found(vcenter.disk(&disk.id).await)?;
    ensure!(left.is_none_or(|disk| disk.lost), "the disk is still there");
    Ok(())
}

pub async fn a_vm_takes_a_claim_reverts_and_gives_it_to_a_pod(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "vm").await?;
    guest.snapshot("nightly").await?;
    guest.write(&disk, "undone").await?;
    // The syncer registers a volume that CNS has lacked for two passes.
    syncer_passes(&sandbox, 2).await?;
    ensure!(
        !sandbox.vcenter().disk(&disk.id).await?.in_cns,
        "the VM's disk is in CNS"
    );
    guest.revert("nightly").await?;
    ensure_eq!(guest.read(&disk).await?, "first");

    guest.write(&disk, "last").await?;
    guest.ns.delete("VirtualMachineSnapshot", "nightly").await?;
    guest.list(&[]).await?;
    disk.is_back_with("last").await?;
    run_on("node-1", &guest.ns, &disk.claim).await
}

pub async fn a_group_is_taken_restored_and_deleted(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 3).await?;
    run_on("node-2", &scene.ns, "data-0").await?;
    let write = async |era: &str| {
        for (number, volume) in scene.volumes.iter().enumerate() {
            let token = format!("{era}-{number}");
            scene.vcenter().write_token(volume, &token).await?;
        }
        Result::<()>::Ok(())
    };
    write("before").await?;
    let group = scene.snapshot(json!({"consistency": "per-volume"})).await?;
    scene.published(&group).await?;
    write("after").await?;
    for number in 0..scene.volumes.len() {
        let token = scene.restored_token(&format!("data-{number}")).await?;
        ensure_eq!(token, format!("before-{number}"));
    }
    scene.delete_leaving_nothing(&group).await?;
    eventually("the members are gone", || async {
        ensure_eq!(scene.ns.list("VolumeSnapshot").await?.len(), 0);
        Ok(())
    })
    .await?;

    // One stays, to be at rest with everything else.
    scene.published(&scene.group("kept").await?).await?;
    scene.members().await.map(drop)
}

pub async fn every_deleted_retained_pv_becomes_an_orphan(sandbox: Sandbox) -> Result {
    let (cluster, vcenter) = (sandbox.in_namespace("default"), sandbox.vcenter());
    let names: Vec<_> = (0..60).map(|number| format!("kept-{number}")).collect();
    let mut ids = Vec::new();
    for name in &names {
        let volume = NewVolume {
            entities: vec![Entity::pv(CLUSTER_ID, name)],
            ..NewVolume::named(name, CLUSTER_ID)
        };
        let volume = vcenter.create_volume(volume).await?;
        // The driver and the syncer of v3.7.3 crash when a PV that names no claim is deleted.
        let claim = json!({"namespace": "default", "name": name, "uid": "deleted"});
        let released = fixtures::pv(name, &volume.id).with(json!({"spec": {"claimRef": claim}}));
        cluster.create(&released).await?;
        ids.push(volume.id);
    }
    sandbox.plugin("sync").output().await?;

    for (name, id) in names.iter().zip(&ids) {
        cluster.delete("PersistentVolume", name).await?;
        if !sandbox.runs(Neighbour::Syncer) {
            cluster.gone("PersistentVolume", name).await?;
            vcenter.forget_volume(id).await?;
        }
    }
    eventually("each disk is out of CNS, and has its record", || async {
        let (orphans, state) = (cluster.list("OrphanVolume").await?, vcenter.state().await?);
        let recorded = |id: &&String| orphans.iter().any(|it| it["metadata"]["name"] == **id);
        ensure_eq!(ids.iter().filter(recorded).count(), ids.len());
        let mut disks = state.disks;
        disks.retain(|disk| ids.contains(&disk.fcd_id) && !disk.in_cns && !disk.lost);
        ensure_eq!(disks.len(), ids.len());
        Ok(())
    })
    .await
}

pub async fn a_pv_deleted_before_its_claim_leaves_an_orphan(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("hasty").await?;
    let disk = Disk::create(&ns, "data").await?;
    let pv = text(&ns.get(CLAIM, "data").await?["spec"]["volumeName"]);
    ns.delete("PersistentVolume", &pv).await?;
    ns.delete(CLAIM, "data").await?;
    ns.gone("PersistentVolume", &pv).await?;
    ensure!(
        !sandbox.vcenter().disk(&disk.id).await?.lost,
        "the disk was deleted"
    );
    eventually("it has its record", || async {
        sandbox.plugin("sync").output().await?;
        ns.get("OrphanVolume", &disk.id).await.map(drop)
    })
    .await
}
