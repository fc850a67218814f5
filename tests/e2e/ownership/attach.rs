//! Attaching and detaching, and what can stand in the way.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Error, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    stand_ins::{provisioner::STORAGE_POLICY, vm_operator::PAUSED},
    vcenter::{CLUSTER_ID, DiskFlag, EntityKind, Fault, NewVm, NewVolume, Placement, Rule},
};

use super::guest::{
    ATTACHMENT, CLAIM, CLAIM_FINALIZER, Disk, Guest, OWNERSHIP, OWNS, VM, after_some_polls,
    attached, condition, has_finalizer, text,
};

pub async fn a_claim_goes_to_a_vm_and_comes_back(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("round-trip").await?;
    let manifests = [
        fixtures::claim(ns.name(), "data").label("app", "db"),
        fixtures::vm(ns.name(), "db", &["data"]),
    ];
    ns.kubectl("apply -f -")
        .manifests(&manifests)
        .as_user("alice")
        .run()
        .await?;
    ns.kubectl("wait vm/db --for=jsonpath={.status.volumes[?(@.name==\\\"data\\\")].attached}=true --timeout=120s").run().await?;

    let vm = ns.get(VM, "db").await?;
    let guest = Guest {
        ns: ns.clone(),
        name: "db".to_owned(),
        uuid: text(&vm["status"]["instanceUUID"]),
    };
    let disk = Disk {
        ns: ns.clone(),
        claim: "data".to_owned(),
        id: ns.volume_id("data").await?,
    };
    assert_eq!(vm["metadata"]["annotations"][OWNS], "true");
    assert!(guest.is_held().await?);
    assert_eq!(guest.attached("data").await?["reason"], "Reconfig");
    assert_eq!(
        disk.record().await?["status"]["ownershipState"],
        "VM_MANAGED"
    );
    let claim = disk.metadata().await?;
    assert_eq!(claim["labels"][OWNERSHIP], "vm-owned");
    assert!(has_finalizer(&claim, CLAIM_FINALIZER));
    let machine = guest.machine().await?;
    let device = machine
        .disk(&disk.id)
        .ok_or_else(|| Error::failed("the VM lacks the disk"))?;
    assert_eq!(
        (device.fcd_id.as_str(), device.storage_policy_id.as_str()),
        ("", STORAGE_POLICY)
    );
    assert_eq!(guest.entry("data").await?["diskUUID"], device.disk_uuid);
    assert!(!sandbox.vcenter().disk(&disk.id).await?.in_cns);
    assert!(
        sandbox
            .vcenter()
            .state()
            .await?
            .pending
            .iter()
            .all(|row| row.volume_id != disk.id)
    );
    guest.write(&disk, "orders").await?;

    ns.kubectl("apply -f -")
        .manifests(&[fixtures::vm(ns.name(), "db", &[])])
        .as_user("alice")
        .run()
        .await?;
    disk.is_back_with("orders").await?;
    let volume = sandbox.vcenter().volume(&disk.id).await?;
    assert_eq!(volume.storage_policy_id, STORAGE_POLICY);
    let claim = volume
        .entities
        .iter()
        .find(|entity| entity.kind == EntityKind::Claim);
    assert_eq!(claim.map(|claim| claim.labels["app"].as_str()), Some("db"));
    eventually("the VM is let go", || async {
        ensure!(!guest.is_held().await?, "it is held");
        ensure_eq!(guest.entry("data").await?, Value::Null);
        Ok(())
    })
    .await
}

pub async fn unusable_claims_hold_up_no_other_and_recover(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("unusable").await?;
    let (guest, _) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "good"))?;
    let classless = json!({"spec": {"storageClassName": "later"}});
    ns.create(&fixtures::claim(ns.name(), "unbound").with(classless))
        .await?;
    guest.list(&["good", "unbound", "missing"]).await?;
    guest.attached("good").await?;
    assert!(
        guest
            .refused("unbound", "ClaimNotBound")
            .await?
            .contains("claim unbound is not bound")
    );
    assert!(
        guest
            .refused("missing", "ClaimNotFound")
            .await?
            .contains("claim missing does not exist")
    );

    ns.create(&fixtures::claim(ns.name(), "missing")).await?;
    let volume = NewVolume::named("late", CLUSTER_ID);
    let volume = sandbox.vcenter().create_volume(volume).await?;
    let bound = json!({"spec": {"storageClassName": "later", "claimRef": {"namespace": ns.name(), "name": "unbound"}}});
    ns.create(&fixtures::pv(ns.name(), &volume.id).with(bound))
        .await?;
    tokio::try_join!(guest.attached("missing"), guest.attached("unbound")).map(drop)
}

pub async fn each_obstacle_is_named_and_clears_by_itself(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("obstacles").await?, sandbox.vcenter());
    let guest = Guest::create(&ns, "db").await?;
    let names = ["snapshotted", "tracked", "clone", "busy", "good"];
    let disks = futures::future::try_join_all(names.map(|name| Disk::create(&ns, name))).await?;
    let snapshot = vcenter.snapshot_volume(&disks[0].id, "backup").await?;
    vcenter
        .set_disk_flag(&disks[1].id, DiskFlag::ChangeTracking, true)
        .await?;
    vcenter
        .set_disk_flag(&disks[2].id, DiskFlag::LinkedClone, true)
        .await?;
    let stranger = vcenter.create_vm(NewVm::named("stranger")).await?;
    vcenter
        .attach(&stranger.moref, &disks[3].id, Placement::default())
        .await?;

    guest.list(&names).await?;
    guest.attached("good").await?;
    let message = guest.refused("snapshotted", "HasSnapshots").await?;
    let handle = format!("{}+{}", disks[0].id, snapshot.id);
    assert!(message.contains(&handle), "{message}");
    guest.refused("tracked", "ChangedBlockTracking").await?;
    guest.refused("clone", "LinkedClone").await?;
    assert!(guest.refused("busy", "InUse").await?.contains("stranger"));
    for disk in &disks[..4] {
        assert_eq!(disk.changes().await?, [""; 0], "{}", disk.claim);
    }

    vcenter
        .delete_volume_snapshot(&disks[0].id, &snapshot.id)
        .await?;
    vcenter
        .set_disk_flag(&disks[1].id, DiskFlag::ChangeTracking, false)
        .await?;
    vcenter
        .set_disk_flag(&disks[2].id, DiskFlag::LinkedClone, false)
        .await?;
    vcenter.detach(&stranger.moref, &disks[3].id).await?;
    for name in names {
        assert_eq!(guest.attached(name).await?["reason"], "Reconfig");
    }
    Ok(())
}

pub async fn an_unreadable_vm_blocks_its_datastore_until_it_is_ignored(sandbox: Sandbox) -> Result {
    let (guest, leaving) = attached(&sandbox, "unreadable").await?;
    let (joining, vcenter) = (Disk::create(&guest.ns, "logs").await?, sandbox.vcenter());
    let broken = vcenter.create_vm(NewVm::named("broken")).await?;
    vcenter.connect(&broken.moref, false).await?;

    guest.list(&["logs"]).await?;
    let message = guest.refused("logs", "VmUnreadable").await?;
    assert!(message.contains("\"broken\""), "{message}");
    leaving.reaches(&["VmUnreadable"]).await?;
    assert_eq!(joining.changes().await?, [""; 0]);

    sandbox.upgrade(&["vcenter.ignoredVms={broken}"]).await?;
    guest.attached("logs").await?;
    leaving.is_back_with("first").await?;
    vcenter.connect(&broken.moref, true).await?;
    Ok(())
}

pub async fn a_refused_disk_holds_up_no_other_change(sandbox: Sandbox) -> Result {
    let (guest, leaving) = attached(&sandbox, "refused").await?;
    let create = |name| Disk::create(&guest.ns, name);
    let (kept_in, unaddable, _) =
        tokio::try_join!(create("kept-in"), create("unaddable"), create("good"))?;
    let fault = Fault::new("CnsFault", "VSLM task failed")
        .caused_by(Fault::new("InvalidState", "tracking <is> on"));
    let unregister = Rule::volume_fault("CnsUnregisterVolumeEx", fault)
        .volume(&kept_in.id)
        .forever();
    let add = Rule::task_error("ReconfigVM_Task", Fault::new("FileLocked", "locked"))
        .volume(&unaddable.id)
        .forever();
    let gates = [
        sandbox.vcenter().inject(unregister).await?,
        sandbox.vcenter().inject(add).await?,
    ];

    guest.list(&["kept-in", "unaddable", "good"]).await?;
    guest.attached("good").await?;
    leaving.is_back_with("first").await?;
    assert!(
        guest
            .refused("kept-in", "Failed")
            .await?
            .contains("tracking <is> on")
    );
    assert!(
        guest
            .refused("unaddable", "Failed")
            .await?
            .contains("locked")
    );
    kept_in.reaches(&["InCns"]).await?;

    for gate in gates {
        gate.release().await?;
    }
    tokio::try_join!(guest.attached("kept-in"), guest.attached("unaddable")).map(drop)
}

pub async fn an_attachment_cannot_reach_another_namespace(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("intruder").await?;
    let disk = Disk::create(&ns, "data").await?;
    // Admission knows only the VMs that have objects, so this reaches the reconciler.
    let victim = sandbox.vcenter().create_vm(NewVm::named("victim")).await?;
    ns.create(&fixtures::attachment(
        ns.name(),
        "db",
        &victim.instance_uuid,
        &["data"],
    ))
    .await?;
    let intruder = Guest {
        ns: ns.clone(),
        name: "db".to_owned(),
        uuid: victim.instance_uuid,
    };
    intruder.refused("data", "VmNotInNamespace").await?;
    assert_eq!(disk.changes().await?, [""; 0]);
    ns.delete(ATTACHMENT, "db").await?;
    ns.gone(ATTACHMENT, "db").await
}

pub async fn an_emptied_attachment_detaches_nothing_that_the_vm_lists(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "emptied").await?;
    let before = disk.changes().await?;
    guest
        .patch(json!({"metadata": {"labels": {PAUSED: "true"}}}))
        .await?;
    eventually("the emptied attachment has been seen", || async {
        guest
            .ns
            .patch(ATTACHMENT, "db", &json!({"spec": {"volumes": []}}))
            .await?;
        ensure_eq!(
            condition(&disk.record().await?["status"], "Ready")["reason"],
            "AttachmentOutOfDate"
        );
        Ok(())
    })
    .await?;
    guest.ns.delete(ATTACHMENT, "db").await?;
    guest.ns.gone(ATTACHMENT, "db").await?;

    guest
        .patch(json!({"metadata": {"labels": {PAUSED: null}}}))
        .await?;
    guest.attached("data").await?;
    assert_eq!(disk.changes().await?, before);
    Ok(())
}

pub async fn a_claim_deleted_while_attached_waits_for_its_return(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "deleted-claim").await?;
    disk.retain().await?;
    guest.ns.delete(CLAIM, "data").await?;
    guest.write(&disk, "last").await?;
    assert!(has_finalizer(&disk.metadata().await?, CLAIM_FINALIZER));
    guest.list(&[]).await?;
    guest.ns.gone(CLAIM, "data").await?;
    disk.is_in_cns_with("last").await
}

pub async fn a_retained_volume_serves_a_new_claim(sandbox: Sandbox) -> Result {
    let (mut guest, mut disk) = attached(&sandbox, "rebound").await?;
    let volume = disk.retain().await?;
    let first = disk.clone();
    for (ns, claim) in [
        (guest.ns.clone(), "renamed"),
        (sandbox.namespace("rebound-elsewhere").await?, "moved"),
    ] {
        guest.list(&[]).await?;
        disk.is_back_with("first").await?;
        disk.ns.delete(CLAIM, &disk.claim).await?;
        disk.ns.gone(CLAIM, &disk.claim).await?;
        ns.patch(
            "PersistentVolume",
            &volume,
            &json!({"spec": {"claimRef": null, "storageClassName": ""}}),
        )
        .await?;
        disk = Disk::from(&ns, &fixtures::claim_of(ns.name(), claim, &volume)).await?;
        guest = Guest::create(&ns, claim).await?;
        guest.attach(&disk).await?;
        assert_eq!(disk.reaches(&["Attached"]).await?["vmName"], claim);
        assert_eq!(disk.record().await?["spec"]["pvcName"], claim);
        assert_eq!(guest.read(&disk).await?, "first");
    }
    first.ns.gone("CsiVolumeInfo", &first.record_name()).await
}

pub async fn a_paused_vm_is_left_alone(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "paused").await?;
    guest.annotate("volwarden.io/paused", Some("true")).await?;
    guest.list(&[]).await?;
    assert_eq!(
        disk.reaches(&["Paused"]).await?["ownershipState"],
        "VM_MANAGED"
    );
    assert_eq!(guest.read(&disk).await?, "first");
    guest.annotate("volwarden.io/paused", None).await?;
    disk.is_back_with("first").await
}

pub async fn cancelling_mid_attach_returns_the_disk(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("cancel").await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    sandbox.vcenter().write_token(&disk.id, "untouched").await?;
    let gate = sandbox
        .vcenter()
        .inject(Rule::hold("CnsAcknowledgeUnregister").volume(&disk.id))
        .await?;
    guest.list(&["data"]).await?;
    gate.fired().await?;
    guest.list(&[]).await?;
    gate.release().await?;
    disk.is_back_with("untouched").await?;
    assert_eq!(
        disk.changes().await?,
        [
            "CnsUnregisterVolumeEx",
            "CnsAcknowledgeUnregister",
            "CnsCreateVolume"
        ]
    );

    // A dead leader's write, which lands when the attach is long over.
    after_some_polls(&sandbox).await?;
    let finalizers = ["kubernetes.io/pvc-protection", CLAIM_FINALIZER];
    let late = json!({"metadata": {"finalizers": finalizers}});
    ns.patch(CLAIM, "data", &late).await?;
    eventually("the late finalizer is gone", || async {
        let claim = disk.metadata().await?;
        ensure!(!has_finalizer(&claim, CLAIM_FINALIZER), "it is there");
        Ok(())
    })
    .await
}

pub async fn a_row_of_ours_is_recovered_and_a_strangers_is_left(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("rows").await?, sandbox.vcenter());
    let disk = Disk::create(&ns, "data").await?;
    vcenter.write_token(&disk.id, "stray").await?;
    vcenter
        .add_pending_row("another-clusters", "[datastore1] fcd/theirs.vmdk")
        .await?;
    vcenter.unregister(&disk.id, true).await?;
    disk.is_back_with("stray").await?;
    let rows: Vec<_> = vcenter
        .state()
        .await?
        .pending
        .into_iter()
        .map(|row| row.volume_id)
        .collect();
    assert!(
        rows.iter().any(|id| id == "another-clusters") && !rows.contains(&disk.id),
        "{rows:?}"
    );
    Ok(())
}
