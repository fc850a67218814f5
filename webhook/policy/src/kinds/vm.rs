//! The rules on VirtualMachines. The fields that they read are alike at every version.

use std::collections::BTreeSet;

use volwarden_shared::Key;
use volwarden_shared::markers::vm as marker;
use volwarden_shared::views::{Vm, VmVolume};

use super::{Violation, annotation_field, claim_field, finalizer_kept, new_repeats};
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
            found.extend(disks_given_up(old, new, cluster));
            found.extend(volumes_during_snapshot(old, new, cluster));
            found.extend(revert_target_deleting(old, new, cluster));
        }
        found.extend(claims_held(write.change.before(), new, cluster));
        found.extend(claims_listed_once(write.change.before(), new));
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
            let held_disk = cluster.held_disk_of_claim(&new.metadata.namespace, claim)?;
            (held_disk.vm != new.metadata.name).then(|| {
                let (cause, remedy) = held_disk.cause_and_remedy();
                Rule::VmClaimHeld.broken(claim_field(index), cause, remedy)
            })
        });
    held.collect()
}

/// VM Operator would copy both entries to the attachment, which is then refused whole, out of the user's sight.
fn claims_listed_once(old: Option<&Vm>, new: &Vm) -> Vec<Violation> {
    fn claims(vm: &Vm) -> impl Iterator<Item = Option<&str>> {
        vm.spec.volumes.iter().map(VmVolume::claim_name)
    }
    let broken = |(index, claim)| {
        let cause = format!("claim {claim:?} is listed twice");
        Rule::VmClaimRepeated.broken(claim_field(index), cause, "remove one of the entries")
    };
    let repeats = new_repeats(old.into_iter().flat_map(claims), claims(new));
    repeats.into_iter().map(broken).collect()
}

/// The mutation has checked the consent. This says what it costs.
fn disks_given_up(old: &Vm, new: &Vm, cluster: &Cluster) -> Option<Violation> {
    let consent = new.metadata.annotation(marker::GIVE_UP_DISKS);
    if !old.is_held() || new.is_held() || consent != Some(&old.metadata.uid) {
        return None;
    }
    let recorded = cluster.disks_of(&old.metadata.key());
    // A listed claim whose record is missing may be at stake too.
    let listed = old
        .claims()
        .filter(|claim| !cluster.is_known_in_cns(&old.metadata.namespace, claim));
    let claims: BTreeSet<_> = recorded
        .map(|disk| disk.claim.clone())
        .chain(listed.map(str::to_owned))
        .collect();
    let violation = Rule::MarkersProtected.broken(
        annotation_field(marker::GIVE_UP_DISKS),
        format_args!("with its hold gone, deleting this VM can destroy the disks of claims {:?}", Vec::from_iter(claims)),
        "to keep them, remove this annotation and wait for the hold to return before the VM is deleted",
    );
    Some(violation.only_warning(true))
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
