//! `sync.orphans: unregister`, on a cluster with nothing but the CSI driver.

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use volwarden_sandbox::{
    Result, Sandbox, Suite, fixtures,
    vcenter::{CLUSTER_ID, Entity, NewVm, NewVolume, Placement, Switch, VCenter},
};
use volwarden_shared::{
    api::{FullSync, OrphanState},
    conditions,
};

use super::{available, has_entities, orphan, pass, stray, sync_all};

pub fn tests(suite: Suite) -> Suite {
    // One story, since each part depends on how many volumes the cluster has.
    suite.exclusive(removal_is_capped_and_stops_for_a_shared_cluster_id)
}

async fn removal_is_capped_and_stops_for_a_shared_cluster_id(sandbox: Sandbox) -> Result {
    a_cluster_with_anothers_id_removes_nothing(&sandbox).await?;
    let kept = add_volumes(&sandbox, 1005).await?;
    skipped_and_repeated_pages_cause_no_write(&sandbox, &kept).await?;
    orphans_go_after_two_passes_ten_at_a_time(&sandbox).await?;
    changing_metadata_stops_all_removal(&sandbox).await
}

async fn strays(vcenter: &VCenter, count: usize) -> Result<Vec<String>> {
    try_join_all((0..count).map(|_| stray(vcenter))).await
}

/// Runs passes, and gives the reason for which the cluster id is then suspect.
async fn suspicion_after(sandbox: &Sandbox, passes: usize) -> Result<String> {
    let mut reason = String::new();
    for _ in 0..passes {
        let status = sync_all(sandbox).await?.remove(0).status;
        let suspect = conditions::find(&status.conditions, FullSync::CLUSTER_ID_SUSPECT);
        reason = suspect
            .filter(|it| it.holds())
            .map(|it| it.reason.clone())
            .unwrap_or_default();
    }
    Ok(reason)
}

async fn a_cluster_with_anothers_id_removes_nothing(sandbox: &Sandbox) -> Result {
    let vcenter = sandbox.vcenter();
    let theirs = strays(vcenter, 3).await?;
    assert_eq!(suspicion_after(sandbox, 3).await?, "ManyOrphans");
    assert_eq!(vcenter.writes(0).await?, []);
    assert!(
        sandbox
            .reconciler()
            .metric("volwarden_sync_cluster_id_suspect")
            .await?
            > 0.0
    );
    try_join_all(theirs.iter().map(|id| vcenter.delete_volume(id))).await?;
    assert_eq!(suspicion_after(sandbox, 1).await?, "");
    Ok(())
}

/// More than one page of volumes, each already as its PV wants it.
async fn add_volumes(sandbox: &Sandbox, count: usize) -> Result<Vec<String>> {
    let volume = |n| NewVolume {
        entities: vec![Entity::pv(CLUSTER_ID, &format!("pv-{n}"))],
        ..NewVolume::named("kept", CLUSTER_ID)
    };
    let volumes: Vec<_> = (0..count).map(volume).collect();
    let ids = sandbox.vcenter().load_volumes(&volumes).await?;
    let ns = sandbox.in_namespace("default");
    stream::iter(ids.iter().enumerate())
        .map(|(n, id)| available(&ns, fixtures::pv(&format!("pv-{n}"), id)))
        .buffer_unordered(32)
        .try_collect::<()>()
        .await?;
    Ok(ids)
}

async fn skipped_and_repeated_pages_cause_no_write(sandbox: &Sandbox, ids: &[String]) -> Result {
    let vcenter = sandbox.vcenter();
    for (switch, listed) in [
        (Switch::PagesRepeat, ids.len()),
        (Switch::PagesSkip, ids.len() - 1),
    ] {
        vcenter.switch(switch, true).await?;
        let pass = pass(sandbox).await?;
        assert_eq!((pass.volumes, pass.orphans, pass.failed), (listed, 0, 0));
        vcenter.switch(switch, false).await?;
    }
    assert_eq!(vcenter.writes(0).await?, []);
    has_entities(vcenter, &ids[0], &[Entity::pv(CLUSTER_ID, "pv-0")]).await
}

async fn orphans_go_after_two_passes_ten_at_a_time(sandbox: &Sandbox) -> Result {
    let vcenter = sandbox.vcenter();
    vcenter.switch(Switch::ForgetAttached, true).await?;
    let (free, attached) = (strays(vcenter, 12).await?, stray(vcenter).await?);
    let vm = vcenter.create_vm(NewVm::named("node")).await?;
    vcenter
        .attach(&vm.moref, &attached, Placement::default())
        .await?;
    for expected in [(0, 13), (10, 3), (2, 1), (0, 1)] {
        let pass = pass(sandbox).await?;
        assert_eq!((pass.unregistered, pass.orphans), expected);
    }
    for id in &free {
        let disk = vcenter.disk(id).await?;
        assert!(!disk.in_cns && !disk.lost);
        assert_eq!(
            orphan(sandbox, id).await?.map(|it| it.state),
            Some(OrphanState::Unregistered)
        );
    }
    assert_eq!(vcenter.writes_to(&attached).await?, []);
    Ok(())
}

async fn changing_metadata_stops_all_removal(sandbox: &Sandbox) -> Result {
    let vcenter = sandbox.vcenter();
    let (busy, mark) = (stray(vcenter).await?, vcenter.mark().await?);
    for pod in ["web-1", "web-2", "web-3"] {
        vcenter
            .set_entities(&busy, &[Entity::pod(CLUSTER_ID, "shop", pod, "data")])
            .await?;
        pass(sandbox).await?;
    }
    stray(vcenter).await?;
    assert_eq!(suspicion_after(sandbox, 2).await?, "MetadataChanging");
    assert_eq!(vcenter.writes(mark).await?, []);
    Ok(())
}
