//! PVs that are deleted while something else takes their volumes out of CNS.

use futures::future::try_join_all;
use serde_json::json;
use volwarden_sandbox::{
    Namespace, RELEASE_NAMESPACE, Result, Sandbox, Suite, ensure, eventually,
    fixtures::{self, Manifest},
    vcenter::{CLUSTER_ID, Entity, NewVolume, VolumeKind},
};
use volwarden_shared::api::OrphanState;

use super::{Bound, available, failures, gets_entities, orphan, orphan_until, pass, stray};

pub fn tests(suite: Suite) -> Suite {
    suite
        .exclusive(a_volume_that_leaves_cns_with_its_pv_is_an_orphan_and_not_registered_again)
        .exclusive(a_standby_records_the_orphans_that_the_next_leader_cannot_see)
        .exclusive(a_namespace_that_is_deleted_during_a_pass_raises_no_alarm)
}

/// A raw volume with a static PV, which is named after it.
async fn raw_volume(ns: &Namespace) -> Result<String> {
    let vcenter = ns.sandbox().vcenter();
    let id = stray(vcenter).await?;
    let raw = json!({"spec": {"volumeMode": "Block"}});
    available(ns, fixtures::pv(&id, &id).with(raw)).await?;
    Ok(id)
}

/// As beside the driver's syncer, which unregisters a retained volume when its PV goes.
async fn delete_and_unregister(ns: &Namespace, pv: &str, id: &str) -> Result {
    ns.delete("PersistentVolume", pv).await?;
    ns.gone("PersistentVolume", pv).await?;
    Ok(ns.sandbox().vcenter().forget_volume(id).await?)
}

async fn is_a_raw_orphan_out_of_cns(sandbox: &Sandbox, id: &str) -> Result {
    let status = orphan_until(sandbox, id, |it| it.state == OrphanState::Unregistered).await?;
    let last = status.last_persistent_volume.unwrap_or_default();
    assert_eq!(
        [&status.size, &status.datastore, &last.volume_mode],
        ["1Gi", "datastore1", "Block"]
    );
    Ok(())
}

async fn a_volume_that_leaves_cns_with_its_pv_is_an_orphan_and_not_registered_again(
    sandbox: Sandbox,
) -> Result {
    let (ns, vcenter) = (sandbox.in_namespace("default"), sandbox.vcenter());
    let id = raw_volume(&ns).await?;
    gets_entities(vcenter, &id, &[Entity::pv(CLUSTER_ID, &id)]).await?;

    let stale = sandbox.proxy().stall_watches_of("persistentvolumes");
    delete_and_unregister(&ns, &id, &id).await?;
    pass(&sandbox).await?;
    ensure!(!vcenter.disk(&id).await?.in_cns, "it was registered again");
    drop(stale);
    is_a_raw_orphan_out_of_cns(&sandbox, &id).await?;

    // A backup tool restores no status.
    let saved = ns.get("OrphanVolume", &id).await?;
    let metadata = json!({"name": id, "annotations": saved["metadata"]["annotations"]});
    ns.delete("OrphanVolume", &id).await?;
    ns.create(
        &saved
            .with(json!({"metadata": null, "status": null}))
            .with(json!({"metadata": metadata})),
    )
    .await?;
    is_a_raw_orphan_out_of_cns(&sandbox, &id).await?;

    vcenter.delete_disk(&id).await?;
    pass(&sandbox).await?;
    assert_eq!(orphan(&sandbox, &id).await?, None);
    Ok(())
}

async fn a_standby_records_the_orphans_that_the_next_leader_cannot_see(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.in_namespace("default"), sandbox.vcenter());
    let (reconciler, system) = (
        sandbox.reconciler(),
        sandbox.in_namespace(RELEASE_NAMESPACE),
    );
    reconciler.stop().await?;
    let taken =
        json!({"spec": {"holderIdentity": "a-silent-leader", "leaseDurationSeconds": 3600}});
    system
        .patch("Lease", "volwarden-reconciler", &taken)
        .await?;
    let share = NewVolume {
        kind: Some(VolumeKind::File),
        ..NewVolume::named("share", CLUSTER_ID)
    };
    let share = vcenter.create_volume(share).await?.id;
    let recorded = async {
        reconciler.start().await?;
        eventually("the reconciler stands by", || async {
            ensure!(
                reconciler.logs().await?.contains("a-silent-leader"),
                "it has not seen the Lease"
            );
            Ok(())
        })
        .await?;
        let disk = raw_volume(&ns).await?;
        available(&ns, fixtures::pv("retained-share", &share)).await?;
        available(&ns, fixtures::pv("never-was", "no-such-disk")).await?;
        ns.delete("PersistentVolume", "never-was").await?;
        delete_and_unregister(&ns, "retained-share", &share).await?;
        delete_and_unregister(&ns, &disk, &disk).await?;
        for name in [&disk, &share.replace(':', "-"), "no-such-disk"] {
            eventually("the deletion is recorded", || ns.get("OrphanVolume", name)).await?;
        }
        reconciler.kill().await.map(|()| disk)
    }
    .await;
    system.delete("Lease", "volwarden-reconciler").await?;
    let disk = recorded?;

    reconciler.start().await?;
    is_a_raw_orphan_out_of_cns(&sandbox, &disk).await?;
    let status = orphan_until(&sandbox, &share, |it| it.file_share).await?;
    assert_eq!(
        (status.state, status.size_bytes),
        (OrphanState::Unregistered, 1 << 30)
    );
    ns.gone("OrphanVolume", "no-such-disk").await
}

async fn a_namespace_that_is_deleted_during_a_pass_raises_no_alarm(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("doomed").await?;
    let volumes = try_join_all(["a", "b", "c"].map(|name| Bound::named(&ns, name))).await?;
    pass(&sandbox).await?;

    // To the caches, the PVs are still bound when their claims and disks have gone.
    let stale = sandbox.proxy().stall_watches_of("persistentvolumes");
    ns.delete("Namespace", ns.name()).await?;
    for volume in &volumes {
        ns.gone("PersistentVolume", &volume.pv).await?;
    }
    let during = pass(&sandbox).await?;
    drop(stale);
    let after = pass(&sandbox).await?;
    for Bound { id, .. } in &volumes {
        assert_eq!(
            [failures(&during, id), failures(&after, id)].concat(),
            [""; 0]
        );
        assert_eq!(orphan(&sandbox, id).await?, None);
    }
    Ok(())
}
