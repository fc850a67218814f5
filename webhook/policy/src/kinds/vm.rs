//! The rules on VirtualMachines. The fields that they read are alike at every version.

use std::collections::BTreeSet;

use volwarden_shared::Key;
use volwarden_shared::markers::vm as marker;
use volwarden_shared::views::Vm;

use super::{Violation, annotation_field, finalizer_kept};
use crate::caller::Caller;
use crate::review::{Change, Write};
use crate::{Cluster, Rule};

pub(crate) fn validate(write: &Write<Vm>, cluster: &Cluster) -> Vec<Violation> {
    let mut found = Vec::new();
    // VM Operator's writes record what vSphere has already done, as in a revert.
    if let Some(new) = write
        .change
        .after()
        .filter(|_| write.caller != Caller::VmOperator)
    {
        if let Change::Update { old, .. } = &write.change {
            found.extend(
                ownership_immutable(old, new).filter(|_| write.caller != Caller::Privileged),
            );
            found.extend(volumes_during_snapshot(old, new, cluster));
            found.extend(revert_target_deleting(old, new, cluster));
        }
        found.extend(claims_held(write.change.before(), new, cluster));
    }
    found.extend(finalizer_kept(write, marker::FINALIZER, |vm| {
        cluster.disks_of(&vm.metadata.key()).next()
    }));
    found
}

fn ownership_immutable(old: &Vm, new: &Vm) -> Option<Violation> {
    let was = old.metadata.annotation(marker::OWNED_VOLUMES);
    if was == new.metadata.annotation(marker::OWNED_VOLUMES) {
        return None;
    }
    let field = annotation_field(marker::OWNED_VOLUMES);
    Some(match was {
        Some(was) => Rule::VmOwnershipImmutable.broken(
            field,
            format_args!("it was fixed as {was:?} when the VM was created"),
            "keep that value, or ask a privileged user to change it",
        ),
        None => Rule::VmOwnershipImmutable.broken(
            field,
            "it cannot be added to an existing VM",
            "leave it out, or ask a privileged user to add it",
        ),
    })
}

fn claims_held(old: Option<&Vm>, new: &Vm, cluster: &Cluster) -> Vec<Violation> {
    let listed: BTreeSet<_> = old.into_iter().flat_map(Vm::claims).collect();
    let held = new
        .spec
        .volumes
        .iter()
        .enumerate()
        .filter_map(|(index, volume)| {
            let claim = volume
                .claim_name()
                .filter(|claim| !listed.contains(claim))?;
            let custody = cluster.custody_of_claim(&new.metadata.namespace, claim)?;
            (custody.vm != new.metadata.name).then(|| {
                let (cause, remedy) = custody.cause_and_remedy();
                let field = format!("spec.volumes[{index}].persistentVolumeClaim.claimName");
                Rule::VmClaimHeld.broken(field, cause, remedy)
            })
        });
    held.collect()
}

fn volumes_during_snapshot(old: &Vm, new: &Vm, cluster: &Cluster) -> Option<Violation> {
    fn entries(vm: &Vm) -> BTreeSet<(&str, Option<&str>)> {
        vm.spec
            .volumes
            .iter()
            .map(|volume| (volume.name.as_str(), volume.claim_name()))
            .collect()
    }
    if !old.owns_volumes() || old.spec.volumes == new.spec.volumes || entries(old) == entries(new) {
        return None;
    }
    let snapshot = cluster
        .vm_snapshots
        .find(&old.metadata.key().to_string())
        .pop()?;
    Some(Rule::VmVolumesDuringSnapshot.broken(
        "spec.volumes",
        format_args!(
            "snapshot {:?} of this VM is being taken",
            snapshot.metadata.name
        ),
        "wait until it has been created, or delete it",
    ))
}

fn revert_target_deleting(old: &Vm, new: &Vm, cluster: &Cluster) -> Option<Violation> {
    let target = &new.spec.current_snapshot_name;
    if *target == old.spec.current_snapshot_name {
        return None;
    }
    let snapshot = cluster
        .vm_snapshots
        .get(&Key::new(&new.metadata.namespace, target))?;
    snapshot.metadata.is_terminating().then(|| {
        Rule::VmRevertTargetDeleting.broken(
            "spec.currentSnapshotName",
            format_args!("snapshot {target:?} is being deleted"),
            "revert to another snapshot",
        )
    })
}
