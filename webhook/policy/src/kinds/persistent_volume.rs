//! PersistentVolumes.

use volwarden_shared::markers::persistent_volume::HOLDER;
use volwarden_shared::views::{PersistentVolume, VolumePhase};

use super::{Violation, snapshot_warnings};
use crate::edit::{Map::Annotation, Marked};
use crate::review::{Change, Write};
use crate::{Cluster, Edit, Rule};

/// A lost record is rebuilt from this annotation, so no replace may drop it or bring an older one (S12).
pub(crate) fn mutate(write: Write<Marked>) -> Vec<Edit> {
    let Change::Update { old, mut new } = write.change else {
        return Vec::new();
    };
    if let Some(holder) = old.metadata.get(Annotation, HOLDER)
        && let Some(edit) = new.metadata.set(Annotation, HOLDER, holder)
    {
        edit.warn(format!(
            "Volwarden kept {HOLDER}, which goes by itself once the disk is back in CNS"
        ));
    }
    new.metadata.edits
}

pub(crate) fn validate(write: &Write<PersistentVolume>, cluster: &Cluster) -> Option<Violation> {
    let volume = match &write.change {
        Change::Delete(volume) if !volume.metadata.is_terminating() => volume,
        _ => return None,
    };
    let Some(held_disk) = cluster.held_disk_of_volume(volume) else {
        return snapshot_warnings::deletion(volume, write.caller, cluster);
    };
    // With neither a record nor a claim, nothing could ever lift a denial.
    let is_unclaimed = held_disk.is_unknown() && volume.status.phase != VolumePhase::Bound;
    let refusal = if is_unclaimed {
        "the last trace of its disk goes with the PersistentVolume"
    } else {
        "the PersistentVolume cannot be deleted"
    };
    let violation = held_disk.forbids(Rule::ClaimHeld, "spec.csi.volumeHandle", refusal);
    Some(violation.only_warning(is_unclaimed))
}
