//! What to say about an orphan, and whether anything blocks its removal.

mod apply;
mod departure;
mod unlisted;

use jiff::Timestamp;
use ring::digest::{SHA256, digest};
use volwarden_shared::api::{Blocker, MetadataHistory, OrphanState, OrphanVolumeStatus};
use volwarden_vsphere::{DatastorePath, EntityKind, Fcd, Volume, VolumeId, VolumeKind};

pub use self::departure::{Departure, manifest, may_outlive};
use super::diff;

const STALE_ENTRY: &str = "CNS lists the volume but cannot find its disk; reconcile the \
    datastore's inventory in vCenter, then delete this object to have the volume looked at afresh";

/// What is behind a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disk {
    Present {
        path: DatastorePath,
        attached_to: Vec<String>,
        snapshots: usize,
    },
    FileShare,
    Missing,
    /// Why it could not be read.
    Unverified(String),
}

/// An orphan as CNS lists it now.
pub struct Sighting<'a> {
    pub vcenter: &'a str,
    pub cluster_id: &'a str,
    pub volume: &'a Volume,
    pub disk: &'a Disk,
    pub in_tree: bool,
    pub departure: Option<&'a Departure>,
    pub now: Timestamp,
}

impl Sighting<'_> {
    /// Equals `stored` if nothing has changed, so that an orphan at rest costs no write.
    pub fn status(&self, stored: Option<&OrphanVolumeStatus>) -> OrphanVolumeStatus {
        let mut status = stored.cloned().unwrap_or(OrphanVolumeStatus {
            first_seen: self.now,
            ..OrphanVolumeStatus::default()
        });
        self.locate(&mut status);
        self.recall_users(&mut status);
        status.cns_metadata = self.history(stored);
        status.state = OrphanState::Registered;
        let blockers = self.blockers(&status);
        status.blocked_by = blockers.first().map(|(blocker, _)| *blocker);
        status.message = if blockers.is_empty() {
            format!(
                "no PersistentVolume names this volume; take it back with `kubectl volwarden orphans \
                 pv {}`, or set spec.unregister to remove it from CNS and keep its disk",
                self.volume.id
            )
        } else {
            let reasons: Vec<_> = blockers.into_iter().map(|(_, reason)| reason).collect();
            format!("it cannot be removed from CNS: {}", reasons.join("; "))
        };
        status
    }

    fn locate(&self, status: &mut OrphanVolumeStatus) {
        let volume = self.volume;
        self.vcenter.clone_into(&mut status.vcenter);
        status.volume_name.clone_from(&volume.name);
        status.file_share = volume.kind == VolumeKind::File;
        status.size_bytes = volume.capacity_bytes;
        status.size = quantity(volume.capacity_bytes);
        let path = match self.disk {
            Disk::Present { path, .. } => Some(path),
            _ => volume.path.as_ref(),
        };
        if let Some(path) = path {
            status.path = path.to_string();
            status.datastore.clone_from(&path.datastore);
        } else if status.datastore.is_empty() {
            status.datastore.clone_from(&volume.datastore_url);
        }
    }

    fn recall_users(&self, status: &mut OrphanVolumeStatus) {
        let mut ids = self.volume.entities.iter().map(|entity| &entity.id);
        let in_cns = ids
            .find(|id| id.cluster_id == self.cluster_id && id.kind == EntityKind::Claim)
            .map(|id| {
                format!(
                    "{}/{}",
                    id.namespace.as_deref().unwrap_or_default(),
                    id.name
                )
            });
        if status.last_claim.is_empty() {
            status.last_claim = in_cns.unwrap_or_default();
        }
        if let Some(departure) = self.departure {
            departure.copy_to(status);
        }
    }

    /// Volwarden never writes an orphan's metadata, so a change means that someone else does.
    fn history(&self, stored: Option<&OrphanVolumeStatus>) -> MetadataHistory {
        let digest = self.digest();
        let Some(stored) = stored else {
            return MetadataHistory {
                digest,
                ..MetadataHistory::default()
            };
        };
        if stored.cns_metadata.digest == digest && stored.state == OrphanState::Registered {
            return stored.cns_metadata.clone();
        }
        MetadataHistory {
            digest,
            changes: stored.cns_metadata.changes.saturating_add(1),
            last_changed: Some(self.now),
        }
    }

    fn digest(&self) -> String {
        let entities = self.volume.entities.iter();
        let mut lines: Vec<String> = entities
            .filter(|entity| entity.id.cluster_id == self.cluster_id)
            .map(|entity| {
                let labels: Vec<_> = diff::own_labels(entity).collect();
                serde_json::json!([diff::name(&entity.id), labels]).to_string()
            })
            .collect();
        lines.sort();
        let hash = digest(&SHA256, lines.concat().as_bytes());
        let start = hash.as_ref().first_chunk().copied().unwrap_or_default();
        format!("{:016x}", u64::from_be_bytes(start))
    }

    fn blockers(&self, status: &OrphanVolumeStatus) -> Vec<(Blocker, String)> {
        let mut blockers = Vec::new();
        // Once reported it stays, since asking CNS again would only fail again.
        if *self.disk == Disk::Missing || status.blocked_by == Some(Blocker::StaleEntry) {
            blockers.push((Blocker::StaleEntry, STALE_ENTRY.to_owned()));
        }
        if status.unregistered_at.is_some() {
            let reason = "something registered it again after it left CNS, perhaps another cluster \
                with this one's id; if you know that nothing uses it, delete this object to start afresh";
            blockers.push((Blocker::RegisteredAgain, reason.to_owned()));
        }
        blockers.extend(self.disk.blockers());
        if self.in_tree {
            let reason = "it is an in-tree volume, which the CSI driver removes with its \
                CnsVSphereVolumeMigration";
            blockers.push((Blocker::InTree, reason.to_owned()));
        }
        let clusters = self.volume.clusters.iter().map(|cluster| &cluster.id);
        let writers = self.volume.entities.iter().map(|e| &e.id.cluster_id);
        if let Some(other) = clusters
            .chain(writers)
            .filter(|id| *id != self.cluster_id)
            .min()
        {
            let reason = format!("cluster {other:?} uses it too; release it there first");
            blockers.push((Blocker::OtherCluster, reason));
        }
        blockers
    }
}

impl Disk {
    fn blockers(&self) -> Vec<(Blocker, String)> {
        let mut blockers = Vec::new();
        match self {
            Self::Present {
                attached_to,
                snapshots,
                ..
            } => {
                if !attached_to.is_empty() {
                    let reason =
                        format!("it is attached to VM {}; detach it", attached_to.join(", "));
                    blockers.push((Blocker::Attached, reason));
                }
                if *snapshots > 0 {
                    let reason = format!("it has snapshots ({snapshots}); delete them");
                    blockers.push((Blocker::Snapshots, reason));
                }
            }
            Self::Unverified(why) => {
                let reason = format!("its disk could not be checked: {why}");
                blockers.push((Blocker::Unverified, reason));
            }
            Self::FileShare | Self::Missing => {}
        }
        blockers
    }
}

/// The status once CNS no longer lists the volume, while its disk is not known to be gone.
pub fn unregistered(status: &OrphanVolumeStatus, now: Timestamp) -> OrphanVolumeStatus {
    let message = if status.path.is_empty() {
        "it has left CNS, and Volwarden cannot tell whether its storage remains; once you have \
         deleted that in vCenter, delete this object"
    } else {
        "it has left CNS, but its disk still fills the datastore; delete the disk in vCenter, or take \
         it back with `kubectl volwarden orphans pv`"
    };
    OrphanVolumeStatus {
        state: OrphanState::Unregistered,
        unregistered_at: status.unregistered_at.or(Some(now)),
        blocked_by: None,
        message: message.to_owned(),
        ..status.clone()
    }
}

/// The status once CNS has refused to remove the volume as not found, and still lists it.
pub fn stale(status: &OrphanVolumeStatus) -> OrphanVolumeStatus {
    OrphanVolumeStatus {
        blocked_by: Some(Blocker::StaleEntry),
        message: format!("it cannot be removed from CNS: {STALE_ENTRY}"),
        ..status.clone()
    }
}

/// The status while the volume's claim is still marked as a VM's, with no PV and no record.
pub fn stranded(status: OrphanVolumeStatus) -> OrphanVolumeStatus {
    OrphanVolumeStatus {
        blocked_by: Some(Blocker::Unverified),
        message: format!(
            "it cannot be removed from CNS: claim {} has lost its PV, and says that a VM may have the \
             disk; give it the PV back with `kubectl volwarden orphans pv`",
            status.last_claim
        ),
        ..status
    }
}

/// All that is known of a volume that had left CNS before it was first looked at.
pub fn first_unlisted(
    vcenter: &str,
    id: &VolumeId,
    departure: Option<&Departure>,
    now: Timestamp,
) -> OrphanVolumeStatus {
    let Departure { size, path, .. } = departure.cloned().unwrap_or_default();
    OrphanVolumeStatus {
        vcenter: vcenter.to_owned(),
        file_share: id.as_str().starts_with("file:"),
        size_bytes: bytes(&size).unwrap_or_default(),
        size,
        datastore: path
            .parse()
            .map(|path: DatastorePath| path.datastore)
            .unwrap_or_default(),
        path,
        first_seen: now,
        ..OrphanVolumeStatus::default()
    }
}

/// The status with what a datastore's own catalog says of the disk.
pub fn found_at(status: OrphanVolumeStatus, vcenter: String, disk: &Fcd) -> OrphanVolumeStatus {
    OrphanVolumeStatus {
        vcenter,
        size: quantity(disk.capacity_bytes),
        size_bytes: disk.capacity_bytes,
        datastore: disk.path.datastore.clone(),
        path: disk.path.to_string(),
        ..status
    }
}

/// The status while CNS does not list the volume, and its disk cannot be looked for everywhere.
pub fn unchecked(status: &OrphanVolumeStatus, why: &str, now: Timestamp) -> OrphanVolumeStatus {
    OrphanVolumeStatus {
        blocked_by: Some(Blocker::Unverified),
        message: format!(
            "it is not in CNS, and its disk could not be looked for: {why}; if you know that the \
             disk is gone, delete this object"
        ),
        ..unregistered(status, now)
    }
}

const UNITS: [(u64, &str); 6] = [
    (1 << 40, "Ti"),
    (1 << 30, "Gi"),
    (1 << 20, "Mi"),
    (1_000_000_000_000, "T"),
    (1_000_000_000, "G"),
    (1_000_000, "M"),
];

/// In the first unit that is exact, so that a PV can repeat it.
fn quantity(bytes: u64) -> String {
    let mut exact = UNITS.into_iter().filter(|_| bytes > 0);
    match exact.find(|(size, _)| bytes.is_multiple_of(*size)) {
        Some((size, unit)) => format!("{}{unit}", bytes / size),
        None => bytes.to_string(),
    }
}

fn bytes(quantity: &str) -> Option<u64> {
    let mut units = UNITS.into_iter().chain([(1, "")]);
    units.find_map(|(size, unit)| size.checked_mul(quantity.strip_suffix(unit)?.parse().ok()?))
}

#[cfg(test)]
mod tests;
