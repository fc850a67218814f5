//! What the manual tells a person to do, done only where Volwarden asks for it and is right to.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use volwarden_shared::markers;

use super::{Stage, attempt};
use crate::{
    Result,
    stand_ins::json::Json,
    tenant::{
        Action, Consent, Outcome, Picture, Tenant,
        picture::{ATTACHMENT, SNAPSHOT, VM, named},
    },
    vcenter::{Disk, DiskFlag, found},
};

const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);

/// Follows the runbook until dropped. A volume that is stuck for any other cause stays stuck.
pub(in crate::torture) async fn attend(stage: &Stage<'_>) -> Result {
    loop {
        for tenant in &stage.tenants {
            let mut tenant = tenant.lock().await;
            let picture = tenant.picture().await?;
            for (claim, volume) in tenant.claims() {
                let Some(record) = picture.record_of(&volume) else {
                    continue;
                };
                let conditions = &record["status"]["conditions"];
                let disk = stage.sandbox.vcenter().disk(&volume).await?;
                let untraceable = conditions.holds("RecordMissing") && tenant.lost_its_note(&claim);
                if (conditions.holds("DiskLost") || untraceable) && disk.lost {
                    abandon(stage, &mut tenant, &claim).await?;
                } else if untraceable {
                    name_the_disk(stage, &mut tenant, &claim, &disk).await?;
                } else if conditions.holds("DiskAmbiguous") {
                    clear_away(stage, &volume, &disk).await?;
                    vouch_for_delta(stage, &tenant, &claim, record, &disk).await?;
                } else if !disk.retained_by.is_empty() {
                    remove_stranded_snapshots(stage, &picture, record, &disk).await?;
                }
            }
            discard_lost_claims(stage, &mut tenant, &picture).await?;
            help_drains(stage, &tenant, &picture).await?;
            remove_leftovers(stage, &tenant, &picture).await?;
        }
        sleep(BETWEEN_ROUNDS).await;
    }
}

/// The plugin refuses this unless the volume is stuck.
pub(super) async fn abandon(stage: &Stage<'_>, tenant: &mut Tenant, claim: &str) -> Result {
    tenant.audit().await?;
    // A held VM can be destroyed with the disk before the command has ended.
    if let Ok(volume) = tenant.volume_of(claim) {
        (stage
            .sandbox
            .vcenter()
            .set_disk_flag(volume, DiskFlag::GivenUp, true))
        .await?;
    }
    let ns = tenant.namespace();
    let command = ns.plugin(&format!("resolve {claim} --abandon --yes --timeout 10s"));
    if attempt(stage, &format!("abandon {}/{claim}", ns.name()), command).await? {
        tenant.consent(claim, Consent::Abandon).await
    } else {
        tenant.tell_simulator(claim).await
    }
}

/// Names the newest file, or else the base by which a snapshot shows the disk. If neither is taken, gives the disk up.
async fn name_the_disk(stage: &Stage<'_>, tenant: &mut Tenant, claim: &str, disk: &Disk) -> Result {
    let base = disk.files.iter().find(|file| file.parent.is_empty());
    for path in [Some(&disk.path), base.map(|file| &file.path)]
        .into_iter()
        .flatten()
    {
        if choose_file(stage, tenant, claim, path).await? {
            return Ok(());
        }
    }
    abandon(stage, tenant, claim).await
}

async fn choose_file(stage: &Stage<'_>, tenant: &Tenant, claim: &str, path: &str) -> Result<bool> {
    let ns = tenant.namespace();
    let resolve = format!("resolve {claim} --file '{path}' --yes --timeout 10s");
    let taken = ns.plugin(&resolve).output().await?.code == 0;
    if taken {
        (stage.history).intervention(format!("chooses {path} for {}/{claim}", ns.name()));
    }
    Ok(taken)
}

/// The claim of a disk that was given up is taken out of its VM and deleted, once Volwarden has let go of it.
async fn discard_lost_claims(stage: &Stage<'_>, tenant: &mut Tenant, picture: &Picture) -> Result {
    for claim in Picture::living(&picture.claims).into_iter().map(Json::name) {
        let record = (tenant.volume_of(claim).ok()).and_then(|id| picture.record_of(id));
        let guarded = record.is_some_and(|it| it.has_finalizer(markers::volume_info::FINALIZER));
        if guarded || !tenant.is_written_off(claim) {
            continue;
        }
        for vm in Picture::living(&picture.vms) {
            if Picture::claims_of(vm).contains(&claim) {
                let (vm, claim) = (vm.name().to_owned(), claim.to_owned());
                tenant.act(&Action::Detach { vm, claim }).await?;
            }
        }
        if tenant.act(&Action::DeleteClaim(claim.to_owned())).await? == Outcome::Done {
            let namespace = tenant.namespace().name();
            (stage.history).intervention(format!("deletes the diskless {namespace}/{claim}"));
        }
    }
    Ok(())
}

async fn clear_away(stage: &Stage<'_>, volume: &str, Disk { files, .. }: &Disk) -> Result {
    let has_child = |path: &str| files.iter().any(|file| file.parent == path);
    for file in files {
        if file.abandoned && !has_child(&file.path) {
            (stage.sandbox.vcenter().delete_disk_file(volume, &file.path)).await?;
            (stage.history).intervention(format!("moves away {} of {volume}", file.path));
        }
    }
    Ok(())
}

/// Chooses a delta that Volwarden doubts, if it is in truth what the disk last ran on.
async fn vouch_for_delta(
    stage: &Stage<'_>,
    tenant: &Tenant,
    claim: &str,
    record: &Value,
    Disk { path, .. }: &Disk,
) -> Result {
    if (record["status"]["doubtfulFiles"].items().iter()).any(|file| file == path) {
        choose_file(stage, tenant, claim, path).await?;
    }
    Ok(())
}

/// A snapshot that the record names, and whose own object or whose VM's is gone, can be deleted only in vCenter.
async fn remove_stranded_snapshots(
    stage: &Stage<'_>,
    picture: &Picture,
    record: &Value,
    disk: &Disk,
) -> Result {
    let (vcenter, status) = (stage.sandbox.vcenter(), &record["status"]);
    let said = format!("{} {}", status["retainedBy"], status["conditions"]);
    let holders = [
        &status["vmInstanceUUID"],
        &status["retainedBy"]["vmInstanceUUID"],
    ];
    let Some(holder) = holders
        .into_iter()
        .map(Json::text)
        .find(|id| !id.is_empty())
    else {
        return Ok(());
    };
    let Some(machine) = found(vcenter.vm(holder).await)? else {
        return Ok(());
    };
    let has_object = picture.vms.items().iter().any(|vm| vm.uid() == holder);
    for snapshot in &machine.snapshots {
        let stranded = !has_object || named(&picture.snapshots, &snapshot.name).is_none();
        if stranded && disk.retained_by.contains(&snapshot.moref) && said.contains(&snapshot.name) {
            found(vcenter.remove_vm_snapshot(holder, &snapshot.name).await)?;
            let what = format!("deletes {} of VM {holder} in vCenter", snapshot.name);
            stage.history.intervention(what);
        }
    }
    Ok(())
}

async fn help_drains(stage: &Stage<'_>, tenant: &Tenant, picture: &Picture) -> Result {
    let namespace = tenant.namespace().name();
    for record in picture.records.items() {
        let (vm, said) = (
            record["status"]["vmName"].text(),
            &record["status"]["conditions"],
        );
        if said.item("reason", "DrainNeedsPowerOff").is_some() {
            let off = |_: &Value| json!({"spec": {"powerState": "PoweredOff"}});
            tenant.edit(VM, vm, off).await?;
            (stage.history).intervention(format!("powers {namespace}/{vm} off for its drain"));
        }
        if said.item("reason", "DrainNeedsNoSnapshots").is_some() {
            for snapshot in Picture::living(&picture.snapshots) {
                if snapshot["spec"]["vmName"] == vm {
                    remove(stage, tenant, SNAPSHOT, snapshot.name()).await?;
                }
            }
        }
    }
    Ok(())
}

/// Deletes an attachment that is another VM's or that Volwarden calls disowned, and the snapshots that a VM left orphaned.
async fn remove_leftovers(stage: &Stage<'_>, tenant: &Tenant, picture: &Picture) -> Result {
    let is_there = |uid: &Value| picture.vms.items().iter().any(|vm| uid == vm.uid());
    for attachment in Picture::living(&picture.attachments) {
        let in_the_way = named(&picture.vms, attachment.name()).is_some();
        let disowned = (attachment["status"].to_string()).contains("lost its owner reference");
        if disowned || !is_there(&attachment["spec"]["instanceUUID"]) && in_the_way {
            remove(stage, tenant, ATTACHMENT, attachment.name()).await?;
        }
    }
    for snapshot in Picture::living(&picture.snapshots) {
        let orphaned = snapshot.meta()["ownerReferences"].items().is_empty();
        if orphaned && named(&picture.vms, snapshot["spec"]["vmName"].text()).is_none() {
            remove(stage, tenant, SNAPSHOT, snapshot.name()).await?;
        }
    }
    Ok(())
}

pub(super) async fn remove(stage: &Stage<'_>, tenant: &Tenant, kind: &str, name: &str) -> Result {
    tenant.delete(kind, name).await?;
    let namespace = tenant.namespace().name();
    (stage.history).intervention(format!("deletes {kind} {namespace}/{name}"));
    Ok(())
}
