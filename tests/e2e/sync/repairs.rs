//! CNS follows the cluster, by events and by passes.

use futures::future::try_join_all;
use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Result, Sandbox, Suite, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{
        CLUSTER_ID, Cluster, Entity, Fault, NewVm, NewVolume, Placement, Rule, VolumeKind, found,
    },
};
use volwarden_shared::markers;

use super::{
    Bound, available, event, failures, gets_entities, has_entities, orphan, pass, stray, text,
};

const UPDATE: &str = "CnsUpdateVolumeMetadata";

pub fn tests(suite: Suite) -> Suite {
    suite
        .test(events_keep_block_and_file_volumes_current)
        .test(a_replaced_claim_and_a_lost_volume_with_two_pods_converge)
        .test(a_rebuilt_cluster_adopts_a_volume_and_leaves_the_old_entities)
        .test(a_fault_inside_a_successful_task_is_retried)
        .test(a_malformed_pv_or_refused_volume_holds_up_no_other)
        .test(labels_past_the_limit_are_left_out_with_a_warning)
        .test(an_in_tree_disk_is_registered_unless_a_vm_has_it)
        .test(an_in_tree_disk_in_use_is_known_under_its_vsan_folders_other_name)
        .exclusive(volumes_that_cns_forgot_return_once_it_accepts_them)
        .exclusive(a_volume_that_a_vm_holds_is_left_alone)
        .exclusive(a_protected_volume_with_no_usable_record_is_reported_and_left_alone)
        .exclusive(a_transfer_that_starts_during_a_pass_stops_its_write)
        .exclusive_named("catches_up_after_a_restart", |s| {
            catches_up(s, Gap::Stopped)
        })
        .exclusive_named("catches_up_after_a_vcenter_outage", |s| {
            catches_up(s, Gap::Outage)
        })
        .exclusive_named("catches_up_after_a_broken_watch", |s| {
            catches_up(s, Gap::BrokenWatch)
        })
}

fn labelled(value: &str) -> Value {
    json!({"metadata": {"labels": {"app": value}}})
}

fn with_label(mut entities: Vec<Entity>, index: usize, value: &str) -> Vec<Entity> {
    entities[index].labels.insert("app".into(), value.into());
    entities
}

async fn run_pods(ns: &Namespace, names: &[&str], claim: &str) -> Result {
    for name in names {
        ns.apply(&[fixtures::pod(ns.name(), name, &[claim])])
            .await?;
        eventually("the pod runs", || async {
            ensure_eq!(ns.get("Pod", name).await?["status"]["phase"], "Running");
            Ok(())
        })
        .await?;
    }
    Ok(())
}

async fn events_keep_block_and_file_volumes_current(sandbox: Sandbox) -> Result {
    for claim in [fixtures::claim, fixtures::file_claim] {
        let (ns, vcenter) = (sandbox.namespace("events").await?, sandbox.vcenter());
        let volume = Bound::new(&ns, claim(ns.name(), "data")).await?;
        run_pods(&ns, &["a", "b"], "data").await?;
        ns.patch("PersistentVolumeClaim", "data", &labelled("db"))
            .await?;
        gets_entities(
            vcenter,
            &volume.id,
            &with_label(volume.entities(&["a", "b"]), 1, "db"),
        )
        .await?;

        ns.delete("Pod", "a").await?;
        ns.patch("PersistentVolume", &volume.pv, &labelled("gold"))
            .await?;
        let expected = with_label(with_label(volume.entities(&["b"]), 1, "db"), 0, "gold");
        gets_entities(vcenter, &volume.id, &expected).await?;

        let kind = vcenter.volume(&volume.id).await?.kind;
        vcenter.forget_volume(&volume.id).await?;
        pass(&sandbox).await?;
        has_entities(vcenter, &volume.id, &expected).await?;
        assert_eq!(vcenter.volume(&volume.id).await?.kind, kind);
        assert_eq!(kind == VolumeKind::File, volume.id.starts_with("file:"));
    }
    Ok(())
}

async fn a_replaced_claim_and_a_lost_volume_with_two_pods_converge(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("duplicates").await?, sandbox.vcenter());
    let volume = Bound::named(&ns, "new").await?;
    run_pods(&ns, &["p1", "p2"], "new").await?;
    let expected = volume.entities(&["p1", "p2"]);
    gets_entities(vcenter, &volume.id, &expected).await?;

    // CNS removes only an entity whose name comes back exactly.
    let odd = "<old> & \"旧\" 'é'";
    let stale = [
        Entity::claim(CLUSTER_ID, ns.name(), odd, &volume.pv).label("a&b", "<]]>"),
        Entity::pod(CLUSTER_ID, ns.name(), "p0", odd),
    ];
    vcenter.set_entities(&volume.id, &stale).await?;
    pass(&sandbox).await?;
    has_entities(vcenter, &volume.id, &expected).await?;

    vcenter.forget_volume(&volume.id).await?;
    pass(&sandbox).await?;
    has_entities(vcenter, &volume.id, &expected).await?;

    let writes = vcenter.writes_to(&volume.id).await?;
    assert!(writes.iter().all(|call| call.outcome == "ok"), "{writes:?}");
    pass(&sandbox).await?;
    assert_eq!(vcenter.writes_to(&volume.id).await?, writes);
    Ok(())
}

async fn a_rebuilt_cluster_adopts_a_volume_and_leaves_the_old_entities(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("rebuilt").await?, sandbox.vcenter());
    let theirs = Entity::pv("old", "<卷> & co").label("név", "\"é\" <&>");
    let old = NewVolume {
        entities: vec![theirs.clone()],
        ..NewVolume::named("restored", "old")
    };
    let (adopted, lost) = (
        vcenter.create_volume(old.clone()).await?.id,
        vcenter.create_volume(old).await?.id,
    );
    vcenter.forget_volume(&lost).await?;
    let attributes =
        json!({"storage.kubernetes.io/csiProvisionerIdentity": "1-csi.vsphere.vmware.com"});
    for (name, id) in [("adopted", &adopted), ("lost", &lost)] {
        let restored = json!({"spec": {"csi": {"volumeAttributes": attributes}}});
        ns.apply(&[fixtures::pv(name, id).with(restored)]).await?;
    }

    gets_entities(
        vcenter,
        &adopted,
        &[theirs, Entity::pv(CLUSTER_ID, "adopted")],
    )
    .await?;
    let clusters = vcenter.volume(&adopted).await?.clusters;
    assert!(
        clusters.len() == 2 && clusters.contains(&Cluster::vanilla("old")),
        "{clusters:?}"
    );
    gets_entities(vcenter, &lost, &[Entity::pv(CLUSTER_ID, "lost")]).await?;
    event(&sandbox, "adopted", "Adopted").await?;
    event(&sandbox, "lost", "Registered").await.map(drop)
}

async fn a_fault_inside_a_successful_task_is_retried(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("transient").await?, sandbox.vcenter());
    let volume = Bound::named(&ns, "data").await?;
    let locked = Fault::new("CnsFault", "the file is locked for a moment");
    let gate = vcenter
        .inject(Rule::volume_fault(UPDATE, locked).volume(&volume.id))
        .await?;
    ns.patch("PersistentVolumeClaim", "data", &labelled("db"))
        .await?;
    gate.fired().await?;
    gets_entities(
        vcenter,
        &volume.id,
        &with_label(volume.entities(&[]), 1, "db"),
    )
    .await?;

    let logs = sandbox.reconciler().logs().await?;
    let lines: Vec<_> = logs
        .lines()
        .filter(|line| line.contains("locked for a moment"))
        .collect();
    assert!(
        lines.len() == 1 && lines[0].contains("operation"),
        "{lines:?}"
    );
    Ok(())
}

fn in_tree_pv(name: &str, path: &str) -> Value {
    fixtures::pv(name, "")
        .with(json!({"spec": {"csi": null, "vsphereVolume": {"volumePath": path}}}))
}

async fn a_malformed_pv_or_refused_volume_holds_up_no_other(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("malformed").await?, sandbox.vcenter());
    let names: Vec<_> = (0..10).map(|n| format!("data-{n}")).collect();
    let healthy = try_join_all(names.iter().map(|name| Bound::named(&ns, name))).await?;
    let refused = Bound::named(&ns, "refused").await?;
    let rule = Rule::volume_fault(UPDATE, "InvalidState").volume(&refused.id);
    let gate = vcenter.inject(rule.forever()).await?;
    vcenter.set_entities(&refused.id, &[]).await?;
    let nonsense = "../no such <disk>?";
    available(&ns, in_tree_pv("bad-path", "/data/app")).await?;
    available(&ns, fixtures::pv("bad-handle", nonsense)).await?;
    for volume in &healthy {
        vcenter.forget_volume(&volume.id).await?;
    }

    let pass = pass(&sandbox).await?;
    for volume in &healthy {
        has_entities(vcenter, &volume.id, &volume.entities(&[])).await?;
    }
    let expected = [
        ("/data/app", "bad-path", "BadPath"),
        (nonsense, "bad-handle", "DiskNotFound"),
        (&refused.id, &refused.pv, "Refused"),
    ];
    for (volume, pv, reason) in expected {
        assert_eq!(failures(&pass, volume), [reason]);
        event(&sandbox, pv, reason).await?;
    }
    assert!(
        sandbox
            .reconciler()
            .metric("volwarden_sync_failing_volumes")
            .await?
            >= 3.0
    );

    gate.release().await?;
    ns.delete("PersistentVolume", "bad-path").await?;
    ns.delete("PersistentVolume", "bad-handle").await?;
    gets_entities(vcenter, &refused.id, &refused.entities(&[])).await
}

async fn labels_past_the_limit_are_left_out_with_a_warning(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("labels").await?;
    let volume = Bound::named(&ns, "data").await?;
    let labels = (10..50).fold(json!({}), |patch, n| patch.label(&format!("l{n}"), "x"));
    ns.patch("PersistentVolumeClaim", "data", &labels).await?;
    let mut expected = volume.entities(&[]);
    expected[1].labels = (10..42)
        .map(|n| (format!("l{n}"), "x".to_owned()))
        .collect();
    gets_entities(sandbox.vcenter(), &volume.id, &expected).await?;
    event(&sandbox, &volume.pv, "TooManyLabels").await.map(drop)
}

async fn an_in_tree_disk_is_registered_unless_a_vm_has_it(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("in-tree").await?, sandbox.vcenter());
    let (free, busy) = (
        "[datastore1] kubevols/R&D <数据> 100%.vmdk",
        "[datastore1] kubevols/busy.vmdk",
    );
    vcenter.create_disk(free, "old data").await?;
    vcenter.create_disk(busy, "").await?;
    let vm = vcenter.create_vm(NewVm::named("in-tree-node")).await?;
    vcenter
        .add_disk(&vm.moref, busy, Placement::default())
        .await?;
    ns.apply(&[
        in_tree_pv("in-tree-free", free),
        in_tree_pv("in-tree-busy", busy),
    ])
    .await?;

    gets_entities(vcenter, free, &[Entity::pv(CLUSTER_ID, "in-tree-free")]).await?;
    let id = vcenter.volume(free).await?.id;
    let migration = eventually("its id is recorded", || {
        ns.get("CnsVSphereVolumeMigration", &id)
    })
    .await?;
    assert_eq!(
        migration["spec"],
        json!({"volumeid": id, "volumepath": free})
    );
    ns.patch("PersistentVolume", "in-tree-free", &labelled("db"))
        .await?;
    gets_entities(
        vcenter,
        &id,
        &[Entity::pv(CLUSTER_ID, "in-tree-free").label("app", "db")],
    )
    .await?;
    assert_eq!(vcenter.read_token(&id).await?.token, "old data");

    assert!(
        event(&sandbox, "in-tree-busy", "InTreeInUse")
            .await?
            .contains("in-tree-node")
    );
    assert!(!vcenter.disk(busy).await?.in_cns);
    ns.delete("PersistentVolume", "in-tree-busy").await
}

async fn an_in_tree_disk_in_use_is_known_under_its_vsan_folders_other_name(
    sandbox: Sandbox,
) -> Result {
    let (ns, vcenter) = (sandbox.in_namespace("default"), sandbox.vcenter());
    let (on_vm, parent) = (
        "[vsanDatastore] kubevols/on-vm.vmdk",
        "[vsanDatastore] kubevols/parent.vmdk",
    );
    vcenter.create_disk(on_vm, "").await?;
    vcenter.create_disk(parent, "").await?;
    vcenter.add_stray_delta(parent).await?;
    let vm = vcenter.create_vm(NewVm::named("vsan-node")).await?;
    vcenter
        .add_disk(&vm.moref, on_vm, Placement::default())
        .await?;
    for (name, path) in [("vsan-on-vm", on_vm), ("vsan-parent", parent)] {
        available(&ns, in_tree_pv(name, path)).await?;
        event(&sandbox, name, "InTreeInUse").await?;
        assert!(!vcenter.disk(path).await?.in_cns);
        ns.delete("PersistentVolume", name).await?;
    }
    Ok(())
}

async fn volumes_that_cns_forgot_return_once_it_accepts_them(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("forgot").await?, sandbox.vcenter());
    let volumes = try_join_all(["a", "b", "c"].map(|name| Bound::named(&ns, name))).await?;
    let broken = Rule::volume_fault("CnsCreateVolume", Fault::new("CnsFault", "duplicate row"));
    let gate = vcenter.inject(broken.forever()).await?;
    for volume in &volumes {
        vcenter.forget_volume(&volume.id).await?;
    }
    let pass = pass(&sandbox).await?;
    for volume in &volumes {
        assert_eq!(failures(&pass, &volume.id), ["Refused"]);
        assert!(
            event(&sandbox, &volume.pv, "Refused")
                .await?
                .contains("duplicate row")
        );
    }
    gate.release().await?;
    for volume in &volumes {
        gets_entities(vcenter, &volume.id, &volume.entities(&[])).await?;
    }
    Ok(())
}

async fn blank_record(ns: &Namespace, id: &str) -> Result<String> {
    let name = format!("csi-volume-info-{id}");
    ns.apply(&[json!({
        "apiVersion": "cns.vmware.com/v1alpha1",
        "kind": "CsiVolumeInfo",
        "metadata": {"name": name},
        "spec": {"volumeID": id, "pvcName": "data", "pvName": "pv"},
    })])
    .await?;
    Ok(name)
}

/// Writes the record as the ownership job would.
async fn hold(ns: &Namespace, id: &str, state: &str) -> Result {
    let name = blank_record(ns, id).await?;
    let status =
        json!({"status": {"ownershipState": state, "vmName": "db", "diskUUID": "6000c29"}});
    ns.patch_status("CsiVolumeInfo", &name, &status)
        .await
        .map(drop)
}

async fn a_volume_that_a_vm_holds_is_left_alone(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("held").await?, sandbox.vcenter());
    let (gone, leaving) = (
        Bound::named(&ns, "gone").await?,
        Bound::named(&ns, "leaving").await?,
    );
    sandbox.reconciler().stop().await?;
    let nameless = stray(vcenter).await?;
    hold(&ns, &gone.id, "VM_MANAGED").await?;
    hold(&ns, &leaving.id, "TRANSFERRING_TO_VM").await?;
    hold(&ns, &nameless, "TRANSFERRING_TO_CSI").await?;
    vcenter.forget_volume(&gone.id).await?;
    ns.patch("PersistentVolumeClaim", "leaving", &labelled("db"))
        .await?;

    let mark = vcenter.mark().await?;
    sandbox.reconciler().start().await?;
    pass(&sandbox).await?;
    assert_eq!(vcenter.writes(mark).await?, []);
    assert_eq!(orphan(&sandbox, &nameless).await?, None);

    hold(&ns, &leaving.id, "CSI_MANAGED").await?;
    gets_entities(
        vcenter,
        &leaving.id,
        &with_label(leaving.entities(&[]), 1, "db"),
    )
    .await
}

async fn a_protected_volume_with_no_usable_record_is_reported_and_left_alone(
    sandbox: Sandbox,
) -> Result {
    let (ns, vcenter) = (sandbox.namespace("protected").await?, sandbox.vcenter());
    let volumes =
        try_join_all(["blank", "claim", "pv"].map(|name| Bound::named(&ns, name))).await?;
    pass(&sandbox).await?;
    // Only a live read can tell.
    let kinds = [
        "persistentvolumes",
        "persistentvolumeclaims",
        "csivolumeinfos",
    ];
    let stale = kinds.map(|kind| sandbox.proxy().stall_watches_of(kind));
    blank_record(&ns, &volumes[0].id).await?;
    let owned = json!({}).label(markers::claim::OWNERSHIP, markers::claim::VM_OWNED);
    ns.patch("PersistentVolumeClaim", "claim", &owned).await?;
    let held = json!({}).annotate(markers::persistent_volume::HOLDER, "{}");
    ns.patch("PersistentVolume", &volumes[2].pv, &held).await?;
    for volume in &volumes {
        vcenter.forget_volume(&volume.id).await?;
    }

    let during = pass(&sandbox).await?;
    drop(stale);
    for pass in [during, pass(&sandbox).await?] {
        for Bound { id, .. } in &volumes {
            assert_eq!(failures(&pass, id), ["RecordMissing"]);
            assert!(!vcenter.disk(id).await?.in_cns);
        }
    }
    blank_record(&ns, "lost-its-pv").await?;
    eventually("a blank record with no PV is reported", || async {
        ensure_eq!(
            failures(&pass(&sandbox).await?, "lost-its-pv"),
            ["RecordMissing"]
        );
        Ok(())
    })
    .await?;
    hold(&ns, &volumes[0].id, "CSI_MANAGED").await?;
    gets_entities(vcenter, &volumes[0].id, &volumes[0].entities(&[])).await
}

async fn a_transfer_that_starts_during_a_pass_stops_its_write(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("mid-pass").await?, sandbox.vcenter());
    let (drifted, missing) = (Bound::named(&ns, "a").await?, Bound::named(&ns, "b").await?);
    pass(&sandbox).await?;
    vcenter.set_entities(&drifted.id, &[]).await?;
    vcenter.forget_volume(&missing.id).await?;

    // The caches never hear of the transfers, so only a live read can tell.
    let _stale = sandbox.proxy().stall_watches_of("csivolumeinfos");
    let page = vcenter.inject(Rule::hold("CnsQueryVolume").after()).await?;
    let mark = vcenter.mark().await?;
    let transfers = async {
        page.fired().await?;
        hold(&ns, &drifted.id, "TRANSFERRING_TO_VM").await?;
        hold(&ns, &missing.id, "TRANSFERRING_TO_VM").await?;
        Ok(page.release().await?)
    };
    tokio::try_join!(pass(&sandbox), transfers)?;
    assert_eq!(vcenter.writes(mark).await?, []);
    Ok(())
}

#[derive(Clone, Copy)]
enum Gap {
    Stopped,
    Outage,
    BrokenWatch,
}

async fn catches_up(sandbox: Sandbox, gap: Gap) -> Result {
    let (ns, vcenter) = (sandbox.namespace("gap").await?, sandbox.vcenter());
    let names = ["relabelled", "forgotten", "released"];
    let old = try_join_all(names.map(|name| Bound::named(&ns, name))).await?;
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    ns.patch("PersistentVolume", &old[2].pv, &retain).await?;
    run_pods(&ns, &["before"], "relabelled").await?;
    gets_entities(vcenter, &old[0].id, &old[0].entities(&["before"])).await?;
    let (dropped, added) = (stray(vcenter).await?, stray(vcenter).await?);
    let pv = |id| format!("static-{id}");
    ns.apply(&[fixtures::pv(&pv(&dropped), &dropped)]).await?;
    gets_entities(vcenter, &dropped, &[Entity::pv(CLUSTER_ID, &pv(&dropped))]).await?;

    let mut stalls = Vec::new();
    match gap {
        Gap::Stopped => sandbox.reconciler().stop().await?,
        Gap::Outage => vcenter.outage(true).await?,
        Gap::BrokenWatch => {
            let kinds = ["persistentvolumes", "persistentvolumeclaims", "pods"];
            stalls.extend(kinds.map(|kind| sandbox.proxy().stall_watches_of(kind)));
        }
    }
    ns.patch("PersistentVolumeClaim", "relabelled", &labelled("db"))
        .await?;
    ns.delete("Pod", "before").await?;
    run_pods(&ns, &["after"], "relabelled").await?;
    vcenter.forget_volume(&old[1].id).await?;
    ns.patch("PersistentVolume", &old[1].pv, &labelled("db"))
        .await?;
    ns.delete("PersistentVolumeClaim", "released").await?;
    ns.delete("PersistentVolume", &pv(&dropped)).await?;
    available(&ns, fixtures::pv(&pv(&added), &added)).await?;
    ns.gone("PersistentVolume", &pv(&dropped)).await?;
    match gap {
        Gap::Stopped => sandbox.reconciler().start().await?,
        Gap::Outage => {
            let failed = sandbox.plugin("sync").output().await?;
            vcenter.outage(false).await?;
            assert!(
                failed.code == 1 && failed.stdout.contains("503"),
                "{}",
                failed.stdout
            );
        }
        Gap::BrokenWatch => sandbox.proxy().expire_watches(),
    }

    gets_entities(
        vcenter,
        &old[0].id,
        &with_label(old[0].entities(&["after"]), 1, "db"),
    )
    .await?;
    gets_entities(
        vcenter,
        &old[1].id,
        &with_label(old[1].entities(&[]), 0, "db"),
    )
    .await?;
    gets_entities(vcenter, &old[2].id, &old[2].entities(&[])[..1]).await?;
    gets_entities(vcenter, &added, &[Entity::pv(CLUSTER_ID, &pv(&added))]).await?;
    super::orphan_until(&sandbox, &dropped, |_| true).await?;
    assert!(found(vcenter.volume(&dropped).await)?.is_some());
    drop(stalls);

    let mark = vcenter.mark().await?;
    let printed = sandbox.plugin("sync").run().await?;
    assert!(
        printed.contains("0 registered, 0 updated, 0 unregistered"),
        "{printed}"
    );
    assert_eq!(vcenter.writes(mark).await?, []);
    let full_sync = ns.list("FullSync").await?.remove(0);
    assert_eq!(text(&full_sync["status"]["clusterID"]), CLUSTER_ID);
    Ok(())
}
