//! Kills, outages, races and missing privileges.

use serde_json::json;
use volwarden_sandbox::{
    Moment, Result, Sandbox, ensure, ensure_eq, eventually,
    proxy::Write,
    stand_ins::vm_operator::{RECONCILER, hold_guard},
    vcenter::Rule,
};

use super::guest::{ATTACHMENT, Disk, Guest, attached, condition, text};

pub async fn an_attach_survives_a_kill_around_each_write(sandbox: Sandbox) -> Result {
    // The first transfer runs the probe, whose writes are not the ones to interrupt.
    attached(&sandbox, "probed").await?;
    let reconciler = sandbox.reconciler();
    for method in [
        None,
        Some("CnsUnregisterVolumeEx"),
        Some("CnsAcknowledgeUnregister"),
    ] {
        for after in [false, true] {
            let ns = sandbox.namespace("killed").await?;
            let (guest, disk) =
                tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
            guest.vcenter().write_token(&disk.id, "precious").await?;
            if let Some(method) = method {
                let rule = Rule::hold(method).volume(&disk.id);
                let gate = guest
                    .vcenter()
                    .inject(if after { rule.after() } else { rule })
                    .await?;
                guest.list(&["data"]).await?;
                gate.fired().await?;
                reconciler.kill().await?;
                assert_eq!(
                    disk.record().await?["status"]["ownershipState"],
                    "TRANSFERRING_TO_VM"
                );
                gate.cut().await?;
            } else {
                let record = disk.record_name();
                let claims_it =
                    move |write: &Write| write.name == record && write.subresource == "status";
                let mut hold = sandbox.proxy().hold(
                    if after { Moment::After } else { Moment::Before },
                    claims_it,
                );
                guest.list(&["data"]).await?;
                hold.reached().await?;
                reconciler.kill().await?;
            }
            reconciler.start().await?;
            assert_eq!(guest.attached("data").await?["reason"], "Reconfig");
            assert_eq!(guest.read(&disk).await?, "precious");
            let calls = guest.vcenter().writes_to(&disk.id).await?;
            let unregisters = calls
                .iter()
                .filter(|call| call.method == "CnsUnregisterVolumeEx" && call.outcome == "ok");
            assert!(
                unregisters.count() <= 1,
                "{method:?}, after: {after}: {calls:?}"
            );
            assert!(
                guest
                    .vcenter()
                    .state()
                    .await?
                    .pending
                    .iter()
                    .all(|row| row.volume_id != disk.id)
            );
        }
    }
    Ok(())
}

pub async fn an_outage_is_named_and_is_never_taken_for_a_detach(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "outage").await?;
    let (vcenter, _second) = (guest.vcenter(), Disk::create(&guest.ns, "second").await?);
    vcenter.outage(true).await?;
    guest.list(&["data", "second"]).await?;
    let refused = guest.refused("second", "VCenterUnavailable").await;
    let unaffected = condition(&guest.entry("data").await?, "VolumeAttached");
    vcenter.outage(false).await?;
    refused?;
    assert_eq!(unaffected["status"], "True");
    guest.attached("second").await?;

    // A VM whose host is away shows no devices, and an expired session shows nothing at all.
    vcenter.connect(&guest.uuid, false).await?;
    vcenter.expire_sessions().await?;
    guest.list(&["second"]).await?;
    assert_eq!(
        disk.reaches(&["VCenterUnavailable", "VmDisconnected"])
            .await?["ownershipState"],
        "VM_MANAGED"
    );
    vcenter.connect(&guest.uuid, true).await?;
    disk.is_back_with("first").await
}

pub async fn two_vms_racing_leave_the_claim_on_one(sandbox: Sandbox) -> Result {
    let (ns, elsewhere) = (
        sandbox.namespace("race").await?,
        sandbox.namespace("forger").await?,
    );
    let (a, b, disk) = tokio::try_join!(
        Guest::create(&ns, "a"),
        Guest::create(&ns, "b"),
        Disk::create(&ns, "data")
    )?;
    let forged = Disk::create(&elsewhere, "data").await?;
    sandbox.webhook().kill().await?;
    tokio::try_join!(a.list(&["data"]), b.list(&["data"]))?;
    let winner = text(&disk.reaches(&["Attached"]).await?["vmName"]);
    let (winner, loser) = if winner == "a" { (a, b) } else { (b, a) };
    assert!(
        loser
            .refused("data", "HeldByAnotherVm")
            .await?
            .contains(&format!("VM {}", winner.name))
    );
    assert_eq!(
        sandbox.vcenter().disk(&disk.id).await?.attached_to,
        [winner.machine().await?.moref]
    );

    // With no admission, nothing but S7 keeps an attachment from another namespace's VM.
    elsewhere
        .create(&volwarden_sandbox::fixtures::attachment(
            elsewhere.name(),
            &loser.name,
            &loser.uuid,
            &["data"],
        ))
        .await?;
    Guest {
        ns: elsewhere,
        ..loser.clone()
    }
    .refused("data", "VmNotInNamespace")
    .await?;
    assert_eq!(forged.changes().await?, [""; 0]);

    winner.write(&disk, "handed on").await?;
    winner.list(&[]).await?;
    loser.attached("data").await?;
    assert_eq!(loser.read(&disk).await?, "handed on");
    Ok(())
}

pub async fn a_dead_leaders_write_takes_no_disk_from_its_new_holder(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("late").await?;
    let (first, second, disk) = tokio::try_join!(
        Guest::create(&ns, "first"),
        Guest::create(&ns, "second"),
        Disk::create(&ns, "data")
    )?;
    let record = disk.record_name();
    let mut hold = sandbox.proxy().hold(Moment::Before, move |write| {
        write.name == record && write.subresource == "status"
    });
    first.list(&["data"]).await?;
    let late = hold.reached().await?;
    sandbox.reconciler().kill().await?;
    drop(hold);
    first.list(&[]).await?;
    eventually("the first VM's attachment is empty", || async {
        let spec = &ns.get(ATTACHMENT, "first").await?["spec"];
        ensure!(spec["volumes"][0].is_null(), "it is {spec}");
        Ok(())
    })
    .await?;
    sandbox.reconciler().start().await?;
    second.attach(&disk).await?;

    // Sent again from here, since the proxy would give the answer to the dead process.
    let answer = ns
        .kubectl("patch csivolumeinfo --subresource=status --type=json")
        .as_user(RECONCILER)
        .arg(&late.name)
        .arg("-p")
        .arg(&late.body)
        .refused()
        .await?;
    assert!(answer.contains("the object has been modified"), "{answer}");
    assert_eq!(disk.record().await?["status"]["vmName"], "second");
    Ok(())
}

pub async fn nothing_leaves_cns_without_the_hold(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("unprivileged").await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    ns.apply(&hold_guard(&[])).await?;
    let try_hold = || {
        ns.kubectl("annotate vm db --dry-run=server delete.check.vmoperator.vmware.com/x=y")
            .as_user(RECONCILER)
    };
    eventually("the reconciler has lost its privilege", || async {
        try_hold().refused().await
    })
    .await?;
    guest.list(&["data"]).await?;
    let refused = guest.refused("data", "HoldRefused").await;
    let calls = disk.changes().await?;
    ns.apply(&hold_guard(&[RECONCILER])).await?;
    assert!(refused?.contains("privileged user"));
    assert_eq!(calls, [""; 0]);
    guest.attached("data").await.map(drop)
}

pub async fn a_second_controller_stops_new_attaches(sandbox: Sandbox) -> Result {
    let (guest, _) = attached(&sandbox, "rival").await?;
    let second = Disk::create(&guest.ns, "second").await?;
    let patch = guest
        .ns
        .kubectl("patch --subresource=status --type=merge --field-manager=vsphere-syncer")
        .arg(ATTACHMENT)
        .arg("db");
    let theirs = json!({"type": "Ready", "status": "False", "reason": "Failed", "message": "theirs", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    patch
        .arg("-p")
        .arg(json!({"status": {"conditions": [theirs]}}))
        .run()
        .await?;
    eventually("the alert's gauge is up", || async {
        let gauge = sandbox
            .reconciler()
            .metric("volwarden_other_attachment_controller")
            .await?;
        ensure!(gauge > 0.0, "it is {gauge}");
        Ok(())
    })
    .await?;
    guest.list(&["data", "second"]).await?;
    assert!(
        guest
            .refused("second", "AnotherController")
            .await?
            .contains("vsphere-syncer")
    );
    assert_eq!(second.changes().await?, [""; 0]);

    sandbox.reconciler().restart().await?;
    ensure_eq!(guest.attached("second").await?["reason"], "Reconfig");
    Ok(())
}
