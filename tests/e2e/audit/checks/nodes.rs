//! The faults of a node's VM, and of what is attached to it.

use volwarden_sandbox::{
    Result, ensure, ensure_eq, eventually,
    vcenter::{DiskFlag, NewVm},
};
use volwarden_shared::api::Check;

use crate::audit::scene::{ATTACHMENT, DETACH, Scene, command, minutes, says};

pub async fn missing_attachment(scene: &Scene) -> Result {
    scene.add_node().await?;
    scene.attach().await?;
    scene.is_clear().await?;
    scene.vcenter().detach(scene.name(), &scene.volume).await?;
    let finding = scene.confirmed(Check::MissingAttachment).await?;
    scene.is_named_by(&finding)?;
    ensure_eq!(finding.spec.subject.node, scene.name());
    scene.leave_on(scene.name()).await
}

pub async fn stray_attachment(scene: &Scene) -> Result {
    let (vcenter, volume) = (scene.vcenter(), &scene.volume);
    let finding = scene.plant_stray_attachment().await?;
    scene.is_named_by(&finding)?;
    let subject = &finding.spec.subject;
    ensure_eq!([&subject.node, &subject.vm], [scene.name(); 2]);
    scene.follow_remedy(&finding, "volwarden repair").await?;
    scene.is_clear().await?;
    ensure_eq!(scene.repair_calls().await?, [DETACH]);

    vcenter.create_vm(NewVm::named("proxy")).await?;
    scene.leave_on("proxy").await?;
    let finding = scene.confirmed(Check::StrayAttachment).await?;
    scene.is_named_by(&finding)?;
    ensure_eq!(
        command(&finding, "govc")?,
        format!("govc disk.detach -vm proxy {volume}")
    );
    vcenter.detach("proxy", volume).await?;
    Ok(())
}

/// No other test uses `node-2`.
pub async fn down(scene: &Scene) -> Result {
    let vcenter = scene.vcenter();
    scene.create_pod("node-2").await?;
    scene.pod_runs().await?;
    vcenter.power("node-2", false).await?;
    let finding = scene.confirmed(Check::NodeVmDown).await?;
    scene.is_named_by(&finding)?;
    ensure_eq!(finding.spec.subject.node, "node-2");
    ensure_eq!(command(&finding, "govc")?, "govc vm.power -on node-2");
    scene.follow_remedy(&finding, "taint").await?;
    // The sandbox runs no controller that evicts for a taint.
    scene.delete_pod().await?;
    scene.is_clear().await?;
    vcenter.power("node-2", true).await?;
    let untaint = "taint node node-2 node.kubernetes.io/out-of-service-";
    scene.sandbox().kubectl(untaint).run().await?;

    scene.add_node().await?;
    scene.attach().await?;
    vcenter.power(scene.name(), false).await?;
    vcenter.destroy_vm_with(scene.name(), false).await?;
    says(&scene.confirmed(Check::NodeVmDown).await?, "No vCenter")?;
    scene.delete_node().await?;
    scene.detach().await
}

pub async fn snapshotted(scene: &Scene) -> Result {
    const CHECK: Check = Check::NodeVmSnapshot;
    let (vcenter, node) = (scene.vcenter(), scene.name());
    scene.add_node().await?;
    scene.attach().await?;
    vcenter.snapshot_vm_ago(node, "old", minutes(121)).await?;
    let finding = scene.confirmed(CHECK).await?;
    ensure_eq!(finding.spec.subject.node, node);
    ensure_eq!(finding.status.claims, [scene.claim()]);
    says(&finding, "\"old\"")?;
    (vcenter.remove_vm_snapshot_unconsolidated(node, "old")).await?;
    says(&scene.listed(CHECK).await?, "consolidated")?;
    vcenter.consolidate(node).await?;
    scene.is_clear().await?;

    // A backup is given its time, unless it holds up a detach.
    vcenter.snapshot_vm_ago(node, "young", minutes(100)).await?;
    scene.too_young(CHECK).await?;
    scene.ns.delete(ATTACHMENT, node).await?;
    eventually("the snapshot's finding is confirmed", || async {
        ensure!(scene.listed(CHECK).await?.status.confirmed, "it is not");
        Ok(())
    })
    .await?;
    vcenter.remove_vm_snapshot(node, "young").await?;
    scene.ns.gone(ATTACHMENT, node).await
}

pub async fn disk_uuid_off(scene: &Scene) -> Result {
    let (vcenter, node) = (scene.vcenter(), scene.name());
    scene.add_node().await?;
    scene.attach().await?;
    scene.is_clear().await?;
    vcenter.show_disk_uuids(node, false).await?;
    let finding = scene.confirmed_at_once(Check::DiskUuidOff).await?;
    ensure_eq!(finding.spec.subject.node, node);
    ensure_eq!(finding.status.claims, [scene.claim()]);
    vcenter.show_disk_uuids(node, true).await?;
    Ok(())
}

pub async fn change_tracking(scene: &Scene) -> Result {
    const CHECK: Check = Check::ChangeTrackingMismatch;
    let (vcenter, sandbox) = (scene.vcenter(), scene.sandbox());
    let track_disk = |on| vcenter.set_disk_flag(&scene.volume, DiskFlag::ChangeTracking, on);
    let track_all = async |on| -> Result {
        for vm in vcenter.state().await?.vms {
            vcenter.track_changes(&vm.moref, on).await?;
        }
        Ok(())
    };
    let evidence = async || -> Result<Vec<String>> {
        sandbox.audit().await?;
        let all = sandbox.findings().await?.into_iter();
        let own = all.filter(|it| it.spec.check == CHECK && it.status.confirmed);
        Ok(own.map(|it| it.status.evidence).collect())
    };
    track_disk(true).await?;
    scene.is_named_by(&scene.confirmed_at_once(CHECK).await?)?;
    track_all(true).await?;
    scene.is_clear().await?;
    track_all(false).await?;
    track_disk(false).await?;

    // Nodes that disagree are told of before any disk is affected.
    vcenter.track_changes("node-2", true).await?;
    let told = evidence().await?;
    ensure!(
        matches!(&told[..], [only] if only.contains("node-2 tracks")),
        "{told:?}"
    );
    vcenter.track_changes("node-2", false).await?;
    ensure_eq!(evidence().await?, [""; 0]);
    Ok(())
}
