//! Orphans are reported, taken back, and removed on request.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{CLUSTER_ID, Cluster, Entity, NewVm, NewVolume, Placement, Rule, Switch, VolumeKind},
};
use volwarden_shared::api::{Blocker, OrphanState};

use super::{Bound, available, event, gets_entities, orphan, orphan_until, pass, stray};

pub fn tests(suite: Suite) -> Suite {
    suite
        .test(a_deleted_pv_leaves_a_listed_orphan_that_can_be_taken_back)
        .test(a_requested_removal_keeps_the_disk_and_the_object_until_the_disk_goes)
        .test(no_forced_deletion_of_a_pv_touches_its_volume)
        .test(a_volume_in_use_is_never_removed)
        .test(an_entry_with_no_disk_is_reported_once)
        .exclusive(removal_confirms_live_that_no_pv_names_the_volume)
        .exclusive(removals_share_a_listing_that_comes_in_pages)
}

async fn request_removal(sandbox: &Sandbox, id: &str) -> Result {
    let (name, patch) = (id.replace(':', "-"), json!({"spec": {"unregister": true}}));
    sandbox
        .in_namespace("default")
        .patch("OrphanVolume", &name, &patch)
        .await
        .map(drop)
}

async fn a_deleted_pv_leaves_a_listed_orphan_that_can_be_taken_back(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("orphan").await?, sandbox.vcenter());
    let raw = json!({"spec": {"volumeMode": "Block"}});
    let volume = Bound::new(&ns, fixtures::claim(ns.name(), "data").with(raw.clone())).await?;
    vcenter.write_token(&volume.id, "precious").await?;
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    ns.patch("PersistentVolume", &volume.pv, &retain).await?;
    ns.delete("PersistentVolumeClaim", "data").await?;
    gets_entities(vcenter, &volume.id, &volume.entities(&[])[..1]).await?;
    ns.delete("PersistentVolume", &volume.pv).await?;

    let reported = orphan_until(&sandbox, &volume.id, |_| true).await?;
    let last_claim = format!("{}/data", ns.name());
    assert_eq!(reported.path, vcenter.volume(&volume.id).await?.path);
    for _ in 0..3 {
        pass(&sandbox).await?;
    }
    assert_eq!(orphan(&sandbox, &volume.id).await?, Some(reported));
    for list in [sandbox.plugin("orphans"), sandbox.kubectl("get orphans")] {
        let table = list.run().await?;
        let row = table
            .lines()
            .find(|row| row.starts_with(&volume.id))
            .unwrap_or_default();
        let cells: Vec<_> = row.split_whitespace().skip(1).take(4).collect();
        assert_eq!(
            cells,
            ["Registered", "1Gi", "datastore1", &last_claim],
            "{table}"
        );
    }
    let bytes = sandbox
        .reconciler()
        .metric("volwarden_orphan_bytes{state=\"Registered\"}")
        .await?;
    assert!(bytes >= f64::from(1 << 30));

    let print = sandbox
        .plugin("orphans pv")
        .arg(&volume.id)
        .arg("--claim")
        .arg(&last_claim);
    sandbox
        .kubectl("apply -f -")
        .stdin(print.run().await?)
        .run()
        .await?;
    ns.apply(&[fixtures::claim_of(ns.name(), "data", &volume.pv).with(raw)])
        .await?;
    ns.gone("OrphanVolume", &volume.id).await?;
    gets_entities(vcenter, &volume.id, &volume.entities(&[])).await?;
    assert_eq!(vcenter.read_token(&volume.id).await?.token, "precious");

    let refusal = sandbox
        .plugin("orphans pv")
        .arg(&volume.id)
        .refused()
        .await?;
    assert!(refusal.contains("no orphan has the id"), "{refusal}");
    Ok(())
}

async fn a_requested_removal_keeps_the_disk_and_the_object_until_the_disk_goes(
    sandbox: Sandbox,
) -> Result {
    let vcenter = sandbox.vcenter();
    let share = NewVolume {
        kind: Some(VolumeKind::File),
        ..NewVolume::named("<共有> & co", CLUSTER_ID)
    };
    let (disk, share) = (
        stray(vcenter).await?,
        vcenter.create_volume(share).await?.id,
    );
    pass(&sandbox).await?;
    for id in [&disk, &share] {
        request_removal(&sandbox, id).await?;
        orphan_until(&sandbox, id, |status| {
            status.state == OrphanState::Unregistered
        })
        .await?;
        assert!(
            vcenter
                .volume(id)
                .await
                .is_err_and(|error| error.is_not_found())
        );
    }
    pass(&sandbox).await?;
    assert!(!vcenter.disk(&disk).await?.lost && orphan(&sandbox, &disk).await?.is_some());
    assert_eq!(
        orphan(&sandbox, &share)
            .await?
            .unwrap_or_default()
            .volume_name,
        "<共有> & co"
    );

    // The driver deletes only what CNS has.
    let ns = sandbox.in_namespace("default");
    ns.apply(&[fixtures::pv("taken-back", &disk)]).await?;
    ns.gone("OrphanVolume", &disk).await?;
    gets_entities(vcenter, &disk, &[Entity::pv(CLUSTER_ID, "taken-back")]).await?;
    ns.delete("PersistentVolume", "taken-back").await?;
    orphan_until(&sandbox, &disk, |status| {
        status.state == OrphanState::Registered
    })
    .await?;
    request_removal(&sandbox, &disk).await?;
    orphan_until(&sandbox, &disk, |status| {
        status.state == OrphanState::Unregistered
    })
    .await?;
    vcenter.delete_disk(&disk).await?;
    pass(&sandbox).await?;
    assert_eq!(orphan(&sandbox, &disk).await?, None);
    Ok(())
}

async fn no_forced_deletion_of_a_pv_touches_its_volume(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("forced").await?, sandbox.vcenter());
    let mut ids = Vec::new();
    for policy in ["Retain", "Delete"] {
        for phase in ["Pending", "Available", "Bound", "Released", "Failed"] {
            let id = stray(vcenter).await?;
            let name = format!("forced-{id}");
            let mut pv = fixtures::pv(&name, &id);
            pv["spec"]["persistentVolumeReclaimPolicy"] = json!(policy);
            if ["Bound", "Released"].contains(&phase) {
                pv["spec"]["claimRef"] = json!({"namespace": ns.name(), "name": "gone", "uid": id});
            }
            ns.apply(&[pv]).await?;
            ns.patch_status(
                "PersistentVolume",
                &name,
                &json!({"status": {"phase": phase}}),
            )
            .await?;
            ns.delete("PersistentVolume", &name).await?;
            // It may be gone already.
            let force = json!({"metadata": {"finalizers": null}});
            ns.patch("PersistentVolume", &name, &force).await.ok();
            ids.push(id);
        }
    }
    for id in &ids {
        orphan_until(&sandbox, id, |status| {
            status.state == OrphanState::Registered
        })
        .await?;
        let writes = vcenter.writes_to(id).await?;
        assert!(
            writes
                .iter()
                .all(|call| call.method == "CnsUpdateVolumeMetadata"),
            "{writes:?}"
        );
        vcenter.delete_volume(id).await?;
    }
    pass(&sandbox).await?;
    for id in &ids {
        assert_eq!(orphan(&sandbox, id).await?, None);
    }
    sandbox.ensure_no_breach().await
}

async fn a_volume_in_use_is_never_removed(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.in_namespace("default"), sandbox.vcenter());
    // As on a server that would let go of an attached volume.
    vcenter.switch(Switch::ForgetAttached, true).await?;
    let vm = vcenter.create_vm(NewVm::named("orphans-node")).await?;
    let attached = stray(vcenter).await?;
    vcenter
        .attach(&vm.moref, &attached, Placement::default())
        .await?;
    let snapshotted = stray(vcenter).await?;
    vcenter.snapshot_volume(&snapshotted, "backup").await?;
    let shared = stray(vcenter).await?;
    vcenter
        .add_metadata(
            &shared,
            &[Cluster::vanilla("other")],
            &[Entity::pv("other", "pv")],
        )
        .await?;
    let in_tree = stray(vcenter).await?;
    ns.apply(&[json!({
        "apiVersion": "cns.vmware.com/v1alpha1",
        "kind": "CnsVSphereVolumeMigration",
        "metadata": {"name": in_tree},
        "spec": {"volumeid": in_tree, "volumepath": "[datastore1] kubevols/unused.vmdk"},
    })])
    .await?;
    pass(&sandbox).await?;

    let cases = [
        (&attached, Blocker::Attached),
        (&snapshotted, Blocker::Snapshots),
        (&shared, Blocker::OtherCluster),
        (&in_tree, Blocker::InTree),
    ];
    for (id, _) in cases {
        request_removal(&sandbox, id).await?;
    }
    pass(&sandbox).await?;
    for (id, blocker) in cases {
        assert_eq!(
            orphan(&sandbox, id).await?.and_then(|it| it.blocked_by),
            Some(blocker)
        );
        assert_eq!(vcenter.writes_to(id).await?, []);
    }
    vcenter.detach(&vm.moref, &attached).await?;
    pass(&sandbox).await?;
    orphan_until(&sandbox, &attached, |status| {
        status.state == OrphanState::Unregistered
    })
    .await
    .map(drop)
}

async fn an_entry_with_no_disk_is_reported_once(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("ghost").await?, sandbox.vcenter());
    let (refusing, diskless) = (stray(vcenter).await?, stray(vcenter).await?);
    let not_found = |id| {
        Rule::volume_fault(Rule::ANY_WRITE, "NotFound")
            .volume(id)
            .forever()
    };
    vcenter.inject(not_found(&refusing)).await?;
    vcenter.delete_disk(&diskless).await?;
    pass(&sandbox).await?;
    for id in [&refusing, &diskless] {
        request_removal(&sandbox, id).await?;
        let status = orphan_until(&sandbox, id, |it| {
            it.blocked_by == Some(Blocker::StaleEntry)
        })
        .await?;
        assert!(
            status
                .message
                .contains("reconcile the datastore's inventory")
        );
    }
    pass(&sandbox).await?;
    assert_eq!(vcenter.writes_to(&refusing).await?.len(), 1);
    assert_eq!(vcenter.writes_to(&diskless).await?, []);

    let volume = Bound::named(&ns, "data").await?;
    let gate = vcenter.inject(not_found(&volume.id)).await?;
    vcenter.set_entities(&volume.id, &[]).await?;
    pass(&sandbox).await?;
    event(&sandbox, &volume.pv, "StaleEntry").await?;
    gate.release().await?;
    pass(&sandbox).await.map(drop)
}

async fn removal_confirms_live_that_no_pv_names_the_volume(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.in_namespace("default"), sandbox.vcenter());
    let id = stray(vcenter).await?;
    pass(&sandbox).await?;
    let stale = sandbox.proxy().stall_watches_of("persistentvolumes");
    available(&ns, fixtures::pv("unseen", &id)).await?;
    request_removal(&sandbox, &id).await?;
    pass(&sandbox).await?;
    assert_eq!(vcenter.writes_to(&id).await?, []);

    drop(stale);
    eventually("the orphan is withdrawn", || async {
        ensure_eq!(orphan(&sandbox, &id).await?, None);
        Ok(())
    })
    .await?;
    gets_entities(vcenter, &id, &[Entity::pv(CLUSTER_ID, "unseen")]).await
}

async fn removals_share_a_listing_that_comes_in_pages(sandbox: Sandbox) -> Result {
    const PVS: &str = "persistentvolumes";
    /// One for each of the sync job's workers.
    const REMOVALS: usize = 8;

    let (vcenter, proxy) = (sandbox.vcenter(), sandbox.proxy());
    let mut ids = Vec::new();
    for _ in 0..REMOVALS {
        ids.push(stray(vcenter).await?);
    }
    pass(&sandbox).await?;
    // Only the listing's last page shows that a PV names the first of them.
    let stale = proxy.stall_watches_of(PVS);
    let ns = sandbox.in_namespace("default");
    available(&ns, fixtures::pv("on-the-last-page", &ids[0])).await?;
    let others = proxy.replay(PVS, 1200, |number| {
        fixtures::pv(&format!("other-{number}"), &format!("other-{number}")).to_string()
    });

    let (seen, mark) = (proxy.lists().len(), vcenter.mark().await?);
    let slow = proxy.stall_lists_of(PVS);
    for id in &ids {
        request_removal(&sandbox, id).await?;
    }
    let first = eventually("the cluster is being listed", || async {
        let mut lists = proxy.lists().split_off(seen);
        ensure!(lists.iter().any(|list| list.resource == PVS), "it is not");
        lists.retain(|list| list.limit.is_none());
        Ok(lists)
    });
    ensure_eq!(first.await?, []);
    eventually("every removal is waiting", || async {
        let calls = vcenter.calls(mark).await?;
        let begun = |id: &&String| calls.iter().any(|call| call.names(id));
        ensure_eq!(ids.iter().filter(begun).count(), REMOVALS);
        Ok(())
    })
    .await?;
    drop(slow);
    for id in &ids[1..] {
        orphan_until(&sandbox, id, |it| it.state == OrphanState::Unregistered).await?;
    }

    let lists = proxy.lists().split_off(seen);
    let listings = lists
        .iter()
        .filter(|list| list.resource == PVS && !list.continues);
    ensure!(
        listings.count() <= REMOVALS / 2 && lists.iter().all(|list| list.limit.is_some()),
        "{lists:#?}"
    );
    drop((others, stale));
    ns.gone("OrphanVolume", &ids[0]).await?;
    let mut writes = vcenter.writes_to(&ids[0]).await?;
    writes.retain(|call| call.method != "CnsUpdateVolumeMetadata");
    ensure_eq!(writes, []);
    Ok(())
}
