//! VolumeSnapshots.

use volwarden_shared::views::group::VolumeSnapshot;

use super::Violation;
use crate::review::{Change, Write};
use crate::{Cluster, Rule};

pub(crate) fn validate(write: &Write<VolumeSnapshot>, cluster: &Cluster) -> Vec<Violation> {
    let Change::Create(new) = &write.change else {
        return Vec::new();
    };
    let claim = new.claim_to_snapshot();
    let held_disk =
        claim.and_then(|claim| cluster.held_disk_of_claim(&new.metadata.namespace, claim));
    let field = "spec.source.persistentVolumeClaimName";
    held_disk
        .iter()
        .map(|held_disk| held_disk.forbids(Rule::ClaimHeld, field, "CNS cannot take a snapshot"))
        .collect()
}
