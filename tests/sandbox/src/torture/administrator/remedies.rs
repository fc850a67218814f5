//! What the manual tells a person to do, done only where Volwarden asks for it and is right to.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;
use volwarden_shared::markers;

use super::{Context, attempt::attempt};
use crate::{
    Result,
    stand_ins::json::Json,
    tenant::{
        Action, Consent, Manifests, Outcome, Tenant,
        manifests::{ATTACHMENT, SNAPSHOT, VM, named},
    },
    vcenter::{Disk, DiskFlag, found},
};

const BETWEEN_ROUNDS: Duration = Duration::from_secs(2);

/// Follows the runbook until dropped. A volume that is stuck for any other cause stays stuck.
pub(in crate::torture) async fn apply_remedies(context: &Context<'_>) -> Result {
    loop {
        for tenant in &context.tenants {
            let mut tenant = tenant.lock().await;
            let manifests = tenant.manifests().await?;
            for (claim, volume) in tenant.claims() {
                let Some(record) = manifests.record_of(&volume) else {
                    continue;
                };
                let conditions = &record["status"]["conditions"];
                let disk = context.sandbox.vcenter().disk(&volume).await?;
                let untraceable = conditions.holds("RecordMissing") && tenant.lost_its_note(&claim);
                if (conditions.holds("DiskLost") || untraceable) && disk.lost {
                    abandon(context, &mut tenant, &claim).await?;
                } else if untraceable {
                    name_the_disk(context, &mut tenant, &claim, &disk).await?;
                } else if conditions.holds("DiskAmbiguous") {
                    clear_away(context, &volume, &disk).await?;
                    vouch_for_delta(context, &tenant, &claim, record, &disk).await?;
                } else if !disk.retained_by.is_empty() {
                    remove_stranded_snapshots(context, &manifests, record, &disk).await?;
                } else if conditions.holds("NeedsConsolidation") && is_loose_delta(&disk) {
                    merge_stranded_delta(context, &manifests, record, &volume).await?;
                }
            }
            discard_lost_claims(context, &mut tenant, &manifests).await?;
            help_drains(context, &tenant, &manifests).await?;
            remove_leftovers(context, &tenant, &manifests).await?;
        }
        sleep(BETWEEN_ROUNDS).await;
    }
}

/// The plugin refuses this unless the volume is stuck.
pub(super) async fn abandon(context: &Context<'_>, tenant: &mut Tenant, claim: &str) -> Result {
    tenant.audit().await?;
    // A held VM can be destroyed with the disk before the command has ended.
    if let Ok(volume) = tenant.volume_of(claim) {
        (context
            .sandbox
            .vcenter()
            .set_disk_flag(volume, DiskFlag::GivenUp, true))
        .await?;
    }
    let ns = tenant.namespace();
    let command = ns.plugin(&format!("resolve {claim} --abandon --yes --timeout 10s"));
    if attempt(context, &format!("abandon {}/{claim}", ns.name()), command).await? {
        tenant.consent(claim, Consent::Abandon).await
    } else {
        tenant.tell_simulator(claim).await
    }
}

/// Names the newest file, or else the base by which a snapshot shows the disk. If neither is taken, gives the disk up.
async fn name_the_disk(
    context: &Context<'_>,
    tenant: &mut Tenant,
    claim: &str,
    disk: &Disk,
) -> Result {
    let base = disk.files.iter().find(|file| file.parent.is_empty());
    for path in [Some(&disk.path), base.map(|file| &file.path)]
        .into_iter()
        .flatten()
    {
        if choose_file(context, tenant, claim, path).await? {
            return Ok(());
        }
    }
    abandon(context, tenant, claim).await
}

async fn choose_file(
    context: &Context<'_>,
    tenant: &Tenant,
    claim: &str,
    path: &str,
) -> Result<bool> {
    let ns = tenant.namespace();
    let resolve = format!("resolve {claim} --file '{path}' --yes --timeout 10s");
    let taken = ns.plugin(&resolve).output().await?.code == 0;
    if taken {
        (context.history).intervention(format!("chooses {path} for {}/{claim}", ns.name()));
    }
    Ok(taken)
}

/// The claim of a disk that was given up is taken out of its VM and deleted, once Volwarden has let go of it.
async fn discard_lost_claims(
    context: &Context<'_>,
    tenant: &mut Tenant,
    manifests: &Manifests,
) -> Result {
    for claim in Manifests::living(&manifests.claims)
        .into_iter()
        .map(Json::name)
    {
        let record = (tenant.volume_of(claim).ok()).and_then(|id| manifests.record_of(id));
        let guarded = record.is_some_and(|it| it.has_finalizer(markers::volume_info::FINALIZER));
        if guarded || !tenant.is_written_off(claim) {
            continue;
        }
        for vm in Manifests::living(&manifests.vms) {
            if Manifests::claims_of(vm).contains(&claim) {
                let (vm, claim) = (vm.name().to_owned(), claim.to_owned());
                tenant.act(&Action::Detach { vm, claim }).await?;
            }
        }
        if tenant.act(&Action::DeleteClaim(claim.to_owned())).await? == Outcome::Done {
            let namespace = tenant.namespace().name();
            (context.history).intervention(format!("deletes the diskless {namespace}/{claim}"));
        }
    }
    Ok(())
}

async fn clear_away(context: &Context<'_>, volume: &str, Disk { files, .. }: &Disk) -> Result {
    let has_child = |path: &str| files.iter().any(|file| file.parent == path);
    for file in files {
        if file.abandoned && !has_child(&file.path) {
            (context
                .sandbox
                .vcenter()
                .delete_disk_file(volume, &file.path))
            .await?;
            (context.history).intervention(format!("moves away {} of {volume}", file.path));
        }
    }
    Ok(())
}

/// Chooses a delta that Volwarden doubts, if it is in truth what the disk last ran on.
async fn vouch_for_delta(
    context: &Context<'_>,
    tenant: &Tenant,
    claim: &str,
    record: &Value,
    Disk { path, .. }: &Disk,
) -> Result {
    if (record["status"]["doubtfulFiles"].items().iter()).any(|file| file == path) {
        choose_file(context, tenant, claim, path).await?;
    }
    Ok(())
}

/// A snapshot that the record names, and whose own object or whose VM's is gone, can be deleted only in vCenter.
async fn remove_stranded_snapshots(
    context: &Context<'_>,
    manifests: &Manifests,
    record: &Value,
    disk: &Disk,
) -> Result {
    let (vcenter, status) = (context.sandbox.vcenter(), &record["status"]);
    let said = format!("{} {}", status["retainedBy"], status["conditions"]);
    let Some(holder) = holder_of(record) else {
        return Ok(());
    };
    let Some(machine) = found(vcenter.vm(holder).await)? else {
        return Ok(());
    };
    let has_object = manifests.vms.items().iter().any(|vm| vm.uid() == holder);
    for snapshot in &machine.snapshots {
        let stranded = !has_object || named(&manifests.snapshots, &snapshot.name).is_none();
        if stranded && disk.retained_by.contains(&snapshot.moref) && said.contains(&snapshot.name) {
            found(vcenter.remove_vm_snapshot(holder, &snapshot.name).await)?;
            let what = format!("deletes {} of VM {holder} in vCenter", snapshot.name);
            context.history.intervention(what);
        }
    }
    Ok(())
}

fn is_loose_delta(disk: &Disk) -> bool {
    let running_point = disk.files.iter().find(|file| file.path == disk.path);
    disk.attached_to.is_empty() && running_point.is_some_and(|file| !file.parent.is_empty())
}

/// Only a VM that was forced away is in vCenter and not in the cluster. With any other, Volwarden must do the merging.
async fn merge_stranded_delta(
    context: &Context<'_>,
    manifests: &Manifests,
    record: &Value,
    volume: &str,
) -> Result {
    let vcenter = context.sandbox.vcenter();
    if let Some(holder) = holder_of(record)
        && manifests.vms.items().iter().all(|vm| vm.uid() != holder)
        && found(vcenter.vm(holder).await)?.is_some()
    {
        vcenter.merge_on_scratch_vm(volume).await?;
        (context.history).intervention(format!("merges the delta of {volume} on a scratch VM"));
    }
    Ok(())
}

/// The instance UUID of the VM that has the disk, or whose snapshots do.
fn holder_of(record: &Value) -> Option<&str> {
    let status = &record["status"];
    let holders = [status, &status["retainedBy"]].map(|it| it["vmInstanceUUID"].text());
    holders.into_iter().find(|id| !id.is_empty())
}

async fn help_drains(context: &Context<'_>, tenant: &Tenant, manifests: &Manifests) -> Result {
    let namespace = tenant.namespace().name();
    for record in manifests.records.items() {
        let (vm, said) = (
            record["status"]["vmName"].text(),
            &record["status"]["conditions"],
        );
        if said.item("reason", "DrainNeedsPowerOff").is_some() {
            let off = |_: &Value| json!({"spec": {"powerState": "PoweredOff"}});
            tenant.edit(VM, vm, off).await?;
            (context.history).intervention(format!("powers {namespace}/{vm} off for its drain"));
        }
        if snapshots_hold_up_drain(said, named(&manifests.vms, vm)) {
            for snapshot in Manifests::living(&manifests.snapshots) {
                if snapshot["spec"]["vmName"] == vm {
                    remove(context, tenant, SNAPSHOT, snapshot.name()).await?;
                }
            }
        }
    }
    Ok(())
}

/// A blocked detach may last for as long as its VM owns its volumes, but a drain waits for that disk too.
fn snapshots_hold_up_drain(conditions: &Value, vm: Option<&Value>) -> bool {
    let says = |reason| conditions.item("reason", reason).is_some();
    let drains = vm.is_some_and(|vm| vm.annotation(markers::vm::OWNED_VOLUMES) == Some("false"));
    says("DrainNeedsNoSnapshots") || drains && says("DetachBlocked")
}

/// Deletes an attachment that is another VM's or that Volwarden calls disowned, and the snapshots that a VM left orphaned.
async fn remove_leftovers(context: &Context<'_>, tenant: &Tenant, manifests: &Manifests) -> Result {
    let is_there = |uid: &Value| manifests.vms.items().iter().any(|vm| uid == vm.uid());
    for attachment in Manifests::living(&manifests.attachments) {
        let in_the_way = named(&manifests.vms, attachment.name()).is_some();
        let disowned = (attachment["status"].to_string()).contains("lost its owner reference");
        if disowned || !is_there(&attachment["spec"]["instanceUUID"]) && in_the_way {
            remove(context, tenant, ATTACHMENT, attachment.name()).await?;
        }
    }
    for snapshot in Manifests::living(&manifests.snapshots) {
        let orphaned = snapshot.meta()["ownerReferences"].items().is_empty();
        if orphaned && named(&manifests.vms, snapshot["spec"]["vmName"].text()).is_none() {
            remove(context, tenant, SNAPSHOT, snapshot.name()).await?;
        }
    }
    Ok(())
}

pub(super) async fn remove(
    context: &Context<'_>,
    tenant: &Tenant,
    kind: &str,
    name: &str,
) -> Result {
    tenant.delete(kind, name).await?;
    let namespace = tenant.namespace().name();
    (context.history).intervention(format!("deletes {kind} {namespace}/{name}"));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn snapshots_that_block_a_detach_are_deleted_only_for_a_drain() {
        let deletes = |reason: &str, owned: &str| {
            let vm = json!({"metadata": {"annotations": {markers::vm::OWNED_VOLUMES: owned}}});
            snapshots_hold_up_drain(&json!([{"type": "Ready", "reason": reason}]), Some(&vm))
        };
        assert!(deletes("DrainNeedsNoSnapshots", "false"));
        assert!(deletes("DetachBlocked", "false"));
        assert!(!deletes("DetachBlocked", "true"));
        assert!(!deletes("DrainNeedsPowerOff", "false"));
    }
}
