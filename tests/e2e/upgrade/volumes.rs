//! A claim and its VM: at each call of an attach and a return, at rest, and waiting for a person.

use std::cell::Cell;

use futures::FutureExt;
use volwarden_sandbox::{
    Error, Result, ensure, ensure_eq, stand_ins::provisioner::STORAGE_POLICY, vcenter::Rule,
};

use super::{
    Case,
    handover::{BUSY, Fate, Handover},
};
use crate::ownership::{
    guest::{Disk, Guest, SNAPSHOT, VM, attached, retained},
    stuck::is_stuck,
    through_cns::detached,
};

const UNREGISTER: &str = "CnsUnregisterVolumeEx";
const ACKNOWLEDGE: &str = "CnsAcknowledgeUnregister";
const RECONFIGURE: &str = "ReconfigVM_Task";
const REGISTER: &str = "CnsCreateVolume";

pub fn cases(upgrade: &Handover) -> Vec<Case<'_>> {
    let at_rest = [
        ("in use throughout", in_use(upgrade).boxed_local()),
        ("on a VM with a snapshot", on_a_vm(upgrade).boxed_local()),
        (
            "retained, then reverted to",
            readopted(upgrade).boxed_local(),
        ),
        ("retained, then released", released(upgrade).boxed_local()),
        ("on a paused VM", paused(upgrade).boxed_local()),
        (
            "on a VM that is being deleted",
            deleting(upgrade).boxed_local(),
        ),
        (
            "being attached through CNS",
            through_cns(upgrade).boxed_local(),
        ),
        ("ambiguous", ambiguous(upgrade).boxed_local()),
        ("destroyed in vCenter", destroyed(upgrade).boxed_local()),
    ];
    let mut cases = Vec::from(at_rest.map(|(name, story)| (format!("a disk {name}"), story)));
    let mut add =
        |what, method, fate, story| cases.push((format!("{what} at {method}, {fate:?}"), story));
    for fate in Fate::ALL {
        for method in [UNREGISTER, RECONFIGURE] {
            add(
                "an attach",
                method,
                fate,
                attaching(upgrade, method, fate).boxed_local(),
            );
        }
        for method in [RECONFIGURE, REGISTER] {
            add(
                "a return",
                method,
                fate,
                returning(upgrade, method, fate).boxed_local(),
            );
        }
    }
    let fate = Fate::NeverArrives;
    add(
        "an attach",
        ACKNOWLEDGE,
        fate,
        attaching(upgrade, ACKNOWLEDGE, fate).boxed_local(),
    );
    cases
}

fn rule(fate: Fate, method: &str, guest: &Guest, disk: &Disk) -> Rule {
    match method {
        RECONFIGURE => fate.of(method).vm(&guest.uuid),
        _ => fate.of(method).volume(&disk.id),
    }
}

/// CNS has it under its own id and policy, with these contents, and waits for no acknowledgement.
async fn is_back(disk: &Disk, token: &str) -> Result {
    disk.is_back_with(token).await?;
    let vcenter = disk.ns.sandbox().vcenter();
    ensure_eq!(
        vcenter.volume(&disk.id).await?.storage_policy_id,
        STORAGE_POLICY
    );
    let rows = vcenter.pending().await?;
    ensure!(rows.iter().all(|row| row.volume_id != disk.id), "{rows:?}");
    Ok(())
}

async fn attaching(upgrade: &Handover, method: &str, fate: Fate) -> Result {
    let ns = upgrade.sandbox.namespace("attaching").await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.vcenter().write_token(&disk.id, "first").await?;
    let rule = rule(fate, method, &guest, &disk);
    upgrade
        .interrupts(fate, rule, guest.list(&["data"]))
        .await?;

    ensure_eq!(guest.attached("data").await?["reason"], "Reconfig");
    ensure_eq!(guest.read(&disk).await?, "first");
    guest.write(&disk, "second").await?;
    guest.list(&[]).await?;
    is_back(&disk, "second").await
}

async fn returning(upgrade: &Handover, method: &str, fate: Fate) -> Result {
    let (guest, disk) = attached(&upgrade.sandbox, "returning").await?;
    let rule = rule(fate, method, &guest, &disk);
    upgrade.interrupts(fate, rule, guest.list(&[])).await?;
    is_back(&disk, "first").await
}

/// Goes to and fro while the two releases' replicas run side by side.
async fn in_use(upgrade: &Handover) -> Result {
    let (guest, disk) = attached(&upgrade.sandbox, BUSY).await?;
    let upgraded = Cell::new(false);
    let work = async {
        upgrade.nears().await?;
        for round in 0.. {
            let token = format!("round {round}");
            guest.write(&disk, &token).await?;
            guest.list(&[]).await?;
            is_back(&disk, &token).await?;
            if upgraded.get() {
                break;
            }
            guest.attach(&disk).await?;
        }
        Ok(())
    };
    tokio::try_join!(upgrade.passes().inspect(|_| upgraded.set(true)), work).map(drop)
}

async fn on_a_vm(upgrade: &Handover) -> Result {
    let (guest, disk) = attached(&upgrade.sandbox, "owned").await?;
    guest.snapshot("nightly").await?;
    guest.write(&disk, "second").await?;
    let calls = disk.changes().await?;
    upgrade.passes().await?;

    ensure_eq!(disk.changes().await?, calls);
    ensure!(guest.is_held().await?, "the VM has lost its hold");
    ensure_eq!(guest.read(&disk).await?, "second");
    guest.revert("nightly").await?;
    guest.ns.delete(VM, "db").await?;
    guest.ns.gone(VM, "db").await?;
    is_back(&disk, "first").await
}

async fn readopted(upgrade: &Handover) -> Result {
    let (guest, disk) = retained(&upgrade.sandbox, "readopted").await?;
    upgrade.passes().await?;

    guest.revert("after").await?;
    guest.attached("data").await?;
    ensure_eq!(guest.read(&disk).await?, "first");
    guest.ns.delete(VM, "db").await?;
    is_back(&disk, "first").await
}

async fn released(upgrade: &Handover) -> Result {
    let (guest, disk) = retained(&upgrade.sandbox, "released").await?;
    upgrade.passes().await?;

    disk.reaches(&["Retained"]).await?;
    guest.ns.delete(SNAPSHOT, "after").await?;
    is_back(&disk, "first").await?;
    guest.ns.gone(SNAPSHOT, "after").await
}

async fn paused(upgrade: &Handover) -> Result {
    let (guest, disk) = attached(&upgrade.sandbox, "paused").await?;
    guest.annotate("volwarden.io/paused", Some("true")).await?;
    guest.list(&[]).await?;
    disk.reaches(&["Paused"]).await?;
    upgrade.passes().await?;

    ensure_eq!(guest.read(&disk).await?, "first");
    guest.annotate("volwarden.io/paused", None).await?;
    is_back(&disk, "first").await
}

async fn deleting(upgrade: &Handover) -> Result {
    let (guest, disk) = attached(&upgrade.sandbox, "deleting").await?;
    let fate = Fate::NeverArrives;
    let rule = rule(fate, RECONFIGURE, &guest, &disk);
    upgrade
        .interrupts(fate, rule, guest.ns.delete(VM, "db"))
        .await?;

    guest.ns.gone(VM, "db").await?;
    is_back(&disk, "first").await
}

async fn through_cns(upgrade: &Handover) -> Result {
    let ns = upgrade.sandbox.namespace("through-cns").await?;
    let (guest, disk) = tokio::try_join!(Guest::opted_out(&ns, "db"), Disk::create(&ns, "data"))?;
    let fate = Fate::TaskRuns;
    let rule = rule(fate, "CnsAttachVolume", &guest, &disk);
    upgrade
        .interrupts(fate, rule, guest.list(&["data"]))
        .await?;

    ensure_eq!(guest.attached("data").await?["reason"], "CnsAttach");
    guest.write(&disk, "first").await?;
    guest.list(&[]).await?;
    detached(&disk).await?;
    disk.is_in_cns_with("first").await
}

async fn ambiguous(upgrade: &Handover) -> Result {
    let (guest, disk) = attached(&upgrade.sandbox, "ambiguous").await?;
    let base = guest.vcenter().disk(&disk.id).await?.path;
    let files = guest.vcenter().add_stray_delta(&disk.id).await?.files;
    let delta = files.into_iter().find(|file| file.parent == base);
    let delta = delta.ok_or_else(|| Error::failed("there is no stray delta"))?;
    guest.list(&[]).await?;
    is_stuck(&disk, "DiskAmbiguous").await?;
    upgrade.passes().await?;

    is_stuck(&disk, "DiskAmbiguous").await?;
    disk.answer(&delta.path).await?;
    is_back(&disk, "first").await
}

async fn destroyed(upgrade: &Handover) -> Result {
    let (guest, disk) = attached(&upgrade.sandbox, "destroyed").await?;
    guest.vcenter().destroy_vm(&guest.uuid).await?;
    is_stuck(&disk, "DiskLost").await?;
    upgrade.passes().await?;

    is_stuck(&disk, "DiskLost").await?;
    disk.answer("abandon").await?;
    disk.reaches(&["Abandoned"]).await?;
    guest.ns.delete(VM, "db").await?;
    guest.ns.gone(VM, "db").await?;
    let pv = disk.retain().await?;
    guest.ns.delete("PersistentVolumeClaim", "data").await?;
    guest.ns.delete("PersistentVolume", &pv).await?;
    guest.ns.gone("PersistentVolume", &pv).await
}
