//! PersistentVolumes.

use volwarden_shared::views::PersistentVolume;

use super::Violation;
use crate::review::{Change, Write};
use crate::{Cluster, Rule};

pub(crate) fn validate(write: &Write<PersistentVolume>, cluster: &Cluster) -> Vec<Violation> {
    let volume_id = match &write.change {
        Change::Delete(volume) if !volume.metadata.is_terminating() => volume.volume_id(),
        _ => None,
    };
    let custody = volume_id.and_then(|id| cluster.custody_of_volume(id));
    let refusal = "the PersistentVolume cannot be deleted";
    custody
        .iter()
        .map(|custody| custody.forbids(Rule::ClaimHeld, "spec.csi.volumeHandle", refusal))
        .collect()
}
