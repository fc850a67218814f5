//! PersistentVolumeClaims.

use volwarden_shared::Key;
use volwarden_shared::markers::claim as marker;
use volwarden_shared::views::{Claim, bytes};

use super::{Violation, finalizer_kept, snapshot_warnings};
use crate::caller::Caller;
use crate::cluster::HeldDisk;
use crate::review::{Change, Write};
use crate::{Cluster, Rule};

pub(crate) fn validate(write: &Write<Claim>, cluster: &Cluster) -> Vec<Violation> {
    let Some(old) = write.change.before() else {
        return Vec::new();
    };
    let size = |claim: &Claim| bytes(&claim.spec.resources.requests.storage);
    let grows = write
        .change
        .after()
        .is_some_and(|new| size(new) > size(old));
    let Some(held_disk) = cluster.held_disk_of_marked_claim(old) else {
        let warning = grows.then(|| snapshot_warnings::growth(old, write.caller, cluster));
        return Vec::from_iter(warning.flatten());
    };
    let Change::Update { new, .. } = &write.change else {
        return deletion(old, &held_disk, cluster).into_iter().collect();
    };
    let mut found = Vec::new();
    if grows {
        let field = "spec.resources.requests.storage";
        found.push(held_disk.forbids(Rule::ClaimHeld, field, "it cannot grow"));
    }
    let label = old.metadata.label(marker::OWNERSHIP);
    if label.is_some()
        && label != new.metadata.label(marker::OWNERSHIP)
        && write.caller != Caller::Privileged
    {
        let field = format!("metadata.labels[{}]", marker::OWNERSHIP);
        found.push(held_disk.forbids(Rule::MarkersProtected, field, "it must stay as it is"));
    }
    found.extend(finalizer_kept(write, marker::FINALIZER, |_| {
        Some(held_disk)
    }));
    found
}

fn deletion(claim: &Claim, held_disk: &HeldDisk, cluster: &Cluster) -> Option<Violation> {
    if claim.metadata.is_terminating() {
        return None;
    }
    let vm = cluster
        .vms
        .get(&Key::new(&claim.metadata.namespace, &held_disk.vm));
    let can_be_reverted_to =
        held_disk.retained_in.is_some() && vm.is_some_and(|vm| !vm.metadata.is_terminating());
    let refusal = if can_be_reverted_to {
        "it cannot be deleted"
    } else {
        "the deletion will wait"
    };
    Some(
        held_disk
            .forbids(Rule::ClaimHeld, "metadata.name", refusal)
            .only_warning(!can_be_reverted_to),
    )
}
