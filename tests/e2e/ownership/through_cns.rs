//! Volumes that stay in CNS while they are attached.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    stand_ins::vm_operator::PAUSED,
    vcenter::{NewVm, Placement},
};

use super::guest::{
    ATTACHMENT, CLAIM, Disk, Guest, OWNS, SNAPSHOT, VM, after_some_polls, attached, condition,
    has_finalizer, text,
};

const CNS_FINALIZER: &str = "cns.vmware.com/pvc-protection";

/// Waits for an attach through CNS, checks its markers, and gives the reason for it.
pub async fn attached_through_cns(guest: &Guest, disk: &Disk) -> Result<String> {
    let method = guest.attached(&disk.claim).await?;
    assert_eq!(method["reason"], "CnsAttach");
    assert_eq!(
        guest
            .machine()
            .await?
            .disk(&disk.id)
            .map(|device| &device.fcd_id),
        Some(&disk.id)
    );
    eventually("the claim has the stock markers", || async {
        let claim = disk.metadata().await?;
        ensure_eq!(
            claim["annotations"][format!("cns.vmware.com/usedby-vm-{}", guest.uuid)],
            ""
        );
        ensure!(has_finalizer(&claim, CNS_FINALIZER), "no finalizer");
        Ok(text(&method["message"]))
    })
    .await
}

pub async fn detached(disk: &Disk) -> Result {
    eventually("the claim is free", || async {
        ensure!(
            !has_finalizer(&disk.metadata().await?, CNS_FINALIZER),
            "it has its finalizer"
        );
        Ok(())
    })
    .await?;
    assert_eq!(
        disk.ns
            .sandbox()
            .vcenter()
            .disk(&disk.id)
            .await?
            .attached_to,
        [""; 0]
    );
    Ok(())
}

pub async fn disks_that_cannot_be_owned_say_why(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("through-cns").await?;
    let guest = Guest::create(&ns, "db").await?;
    let encrypted = json!({"metadata": {"annotations": {"csi.vsphere.encryption-class": "gold"}}});
    let cases = [
        (
            "independent",
            json!({}),
            json!({"diskMode": "IndependentPersistent"}),
            "not persistent",
        ),
        (
            "shared",
            json!({}),
            json!({"sharingMode": "MultiWriter"}),
            "multi-writer",
        ),
        ("encrypted", encrypted, json!({}), "encrypted"),
    ];
    let mut disks = Vec::new();
    for (name, claim, ..) in &cases {
        disks.push(Disk::from(&ns, &fixtures::claim(ns.name(), name).with(claim.clone())).await?);
    }
    let volumes: Value = cases
        .iter()
        .map(|(name, _, volume, _)| fixtures::volume(name).with(volume.clone()))
        .collect();
    guest.patch(json!({"spec": {"volumes": volumes}})).await?;
    for (disk, (.., why)) in disks.iter().zip(&cases) {
        let message = attached_through_cns(&guest, disk).await?;
        assert!(message.contains(why), "{message}");
    }
    assert!(!guest.is_held().await?);
    assert_eq!(
        guest
            .machine()
            .await?
            .disk(&disks[0].id)
            .map(|disk| disk.disk_mode.as_str()),
        Some("independent_persistent")
    );

    guest.list(&[]).await?;
    for disk in &disks {
        detached(disk).await?;
        assert_eq!(
            disk.changes().await?,
            ["CnsAttachVolume", "CnsDetachVolume"]
        );
    }
    Ok(())
}

pub async fn encrypted_and_tracked_disks_stay_in_cns(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("stays").await?, sandbox.vcenter());
    let pair = async |name| tokio::try_join!(Guest::create(&ns, name), Disk::create(&ns, name));
    let (vm_key, disk_key, tracked) =
        tokio::try_join!(pair("vm-key"), pair("disk-key"), pair("tracked"))?;
    vcenter.set_vm_key(&vm_key.0.uuid, "key").await?;
    vcenter.set_disk_key(&disk_key.1.id, "key").await?;

    // The disk picks tracking up while the VM owns it, and returns as a volume that CNS did not make.
    tracked.0.attach(&tracked.1).await?;
    tracked.0.write(&tracked.1, "backed up").await?;
    vcenter.track_changes(&tracked.0.uuid, true).await?;
    tracked.0.list(&[]).await?;
    tracked.1.is_back_with("backed up").await?;

    let cases = [
        (vm_key, "the VM is encrypted"),
        (disk_key, "it is encrypted"),
        (tracked, "track changed blocks"),
    ];
    for ((guest, disk), why) in cases {
        guest.list(&[&disk.claim]).await?;
        let message = attached_through_cns(&guest, &disk).await?;
        assert!(message.contains(why), "{message}");
    }
    Ok(())
}

pub async fn a_stock_attachment_is_adopted_with_no_write(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("adopt").await?;
    let (guest, listed, unlisted) = tokio::try_join!(
        Guest::create(&ns, "db"),
        Disk::create(&ns, "data"),
        Disk::create(&ns, "theirs")
    )?;
    guest
        .vcenter()
        .attach(&guest.uuid, &listed.id, Placement::at(1000, 1))
        .await?;
    guest
        .vcenter()
        .attach(&guest.uuid, &unlisted.id, Placement::at(1001, 5))
        .await?;
    guest.list(&["data"]).await?;
    assert!(
        attached_through_cns(&guest, &listed)
            .await?
            .contains("already attached")
    );
    assert_eq!(listed.changes().await?, [""; 0]);

    guest.list(&[]).await?;
    detached(&listed).await?;
    assert!(guest.machine().await?.disk(&unlisted.id).is_some());
    let message = text(&unlisted_disk(&guest).await?["message"]);
    assert!(message.starts_with("\"theirs\": "), "{message}");
    Ok(())
}

/// The attachment's `UnlistedDisk` condition, or null.
async fn unlisted_disk(guest: &Guest) -> Result<Value> {
    let attachment = guest.ns.get(ATTACHMENT, &guest.name).await?;
    Ok(condition(&attachment["status"], "UnlistedDisk"))
}

pub async fn a_disk_that_a_revert_left_unlisted_is_named(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("unlisted").await?;
    let (guest, disk) = tokio::try_join!(Guest::opted_out(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.snapshot("without").await?;
    guest.list(&["data"]).await?;
    attached_through_cns(&guest, &disk).await?;
    guest.write(&disk, "kept").await?;
    guest.snapshot("with").await?;
    guest.revert("without").await?;
    detached(&disk).await?;
    let no_claim_is_listed = || {
        eventually("the attachment lists no claim", || async {
            let attachment = ns.get(ATTACHMENT, "db").await?;
            ensure_eq!(attachment["spec"]["volumes"], Value::Null);
            ensure!(
                attachment["status"]["volumes"][0].is_null(),
                "its status does"
            );
            Ok(())
        })
    };
    no_claim_is_listed().await?;

    sandbox.reconciler().kill().await?;
    guest.revert("with").await?;
    guest.list(&[]).await?;
    no_claim_is_listed().await?;
    sandbox.reconciler().start().await?;
    eventually("the disk is named", || async {
        let message = text(&unlisted_disk(&guest).await?["message"]);
        ensure!(message.starts_with("\"data\": "), "it says {message:?}");
        Ok(())
    })
    .await?;
    assert_eq!(guest.read(&disk).await?, "kept");

    // The remedy that the message gives.
    for snapshot in ["with", "without"] {
        ns.delete(SNAPSHOT, snapshot).await?;
        ns.gone(SNAPSHOT, snapshot).await?;
    }
    guest.list(&["data"]).await?;
    attached_through_cns(&guest, &disk).await?;
    assert_eq!(unlisted_disk(&guest).await?, Value::Null);
    guest.list(&[]).await?;
    detached(&disk).await
}

pub async fn a_replaced_vm_frees_its_volume(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("replaced").await?;
    let (old, disk) = tokio::try_join!(Guest::opted_out(&ns, "db"), Disk::create(&ns, "data"))?;
    old.list(&["data"]).await?;
    assert!(
        attached_through_cns(&old, &disk)
            .await?
            .contains("does not own")
    );
    old.write(&disk, "survives").await?;
    old.vcenter().destroy_vm(&old.uuid).await?;
    ns.delete(VM, "db").await?;
    ns.gone(VM, "db").await?;

    let new = Guest::create(&ns, "db").await?;
    new.list(&["data"]).await?;
    disk.reaches(&["Attached"]).await?;
    assert_eq!(new.read(&disk).await?, "survives");
    Ok(())
}

pub async fn a_namesake_with_no_status_keeps_no_claim_marked(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("namesake").await?;
    let (old, disk) = tokio::try_join!(Guest::opted_out(&ns, "db"), Disk::create(&ns, "data"))?;
    old.list(&["data"]).await?;
    attached_through_cns(&old, &disk).await?;
    sandbox.reconciler().kill().await?;
    ns.delete(VM, "db").await?;
    ns.gone(VM, "db").await?;

    // Paused, it gets no instance UUID that would tell it from the old VM.
    let paused = json!({"metadata": {"annotations": {PAUSED: ""}}});
    ns.create(&fixtures::vm(ns.name(), "db", &[]).with(paused))
        .await?;
    sandbox.reconciler().start().await?;
    ns.gone(ATTACHMENT, "db").await?;
    detached(&disk).await
}

/// An uninstall does the same to a claim whose deletion was waiting.
pub async fn a_disk_whose_claim_was_forced_away_is_deleted_once_its_vm_lets_go(
    sandbox: Sandbox,
) -> Result {
    let (ns, vcenter) = (sandbox.namespace("claimless").await?, sandbox.vcenter());
    let (guest, disk) = tokio::try_join!(Guest::opted_out(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.list(&["data"]).await?;
    attached_through_cns(&guest, &disk).await?;
    guest.write(&disk, "in use").await?;
    ns.delete(CLAIM, "data").await?;
    let unheld = json!({"metadata": {"finalizers": null}});
    ns.patch(CLAIM, "data", &unheld).await?;
    ns.gone(CLAIM, "data").await?;
    after_some_polls(&sandbox).await?;
    assert_eq!(guest.read(&disk).await?, "in use");

    guest.list(&[]).await?;
    eventually("the driver has deleted the volume", || async {
        ensure!(vcenter.disk(&disk.id).await?.lost, "its disk is there");
        Ok(())
    })
    .await
}

pub async fn a_marker_lasts_as_long_as_its_vm_is_in_vcenter(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("marked").await?, sandbox.vcenter());
    let disk = Disk::create(&ns, "data").await?;
    let stranger = vcenter.create_vm(NewVm::named("no-object")).await?;
    let marker = format!("cns.vmware.com/usedby-vm-{}", stranger.instance_uuid);
    let finalizers = ["kubernetes.io/pvc-protection", CNS_FINALIZER];
    let markers = json!({"metadata": {"annotations": {&marker: ""}, "finalizers": finalizers}});
    ns.patch(CLAIM, "data", &markers).await?;
    after_some_polls(&sandbox).await?;
    assert_eq!(disk.metadata().await?["annotations"][&marker], "");

    vcenter.power(&stranger.moref, false).await?;
    vcenter.destroy_vm(&stranger.moref).await?;
    detached(&disk).await?;
    assert_eq!(disk.metadata().await?["annotations"][&marker], Value::Null);
    Ok(())
}

pub async fn a_drain_keeps_the_slot_and_the_contents(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "drain").await?;
    let slot = || async {
        Result::<_>::Ok(
            guest
                .machine()
                .await?
                .disk(&disk.id)
                .map(|disk| (disk.controller_key, disk.unit_number)),
        )
    };
    let before = slot().await?;
    guest.vcenter().snapshot_vm(&guest.uuid, "old").await?;
    guest.write(&disk, "second").await?;
    guest.annotate(OWNS, Some("false")).await?;
    disk.reaches(&["DrainNeedsNoSnapshots"]).await?;
    guest
        .vcenter()
        .remove_vm_snapshot(&guest.uuid, "old")
        .await?;
    disk.reaches(&["DrainNeedsPowerOff"]).await?;
    guest.power_off().await?;
    disk.reaches(&["InCns"]).await?;
    eventually("it is attached through CNS", || async {
        ensure_eq!(guest.attached("data").await?["reason"], "CnsAttach");
        ensure!(!guest.is_held().await?, "the VM is held");
        Ok(())
    })
    .await?;
    assert_eq!(
        (slot().await?, guest.read(&disk).await?),
        (before, "second".to_owned())
    );
    Ok(())
}
