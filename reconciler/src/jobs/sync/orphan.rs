//! What to say about an orphan, and whether anything blocks its removal.

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::api::{Blocker, OrphanState, OrphanVolumeStatus as Status};
use volwarden_shared::sha256;
use volwarden_vsphere::{DatastorePath, Entity, Fcd, Volume, VolumeId, VolumeKind};

use super::departure::Departure;
use super::{diff, recall};
use crate::volume::DiskUsers;

const STALE_ENTRY: &str = "CNS lists the volume but cannot find its disk; reconcile the \
    datastore's inventory in vCenter, then delete this object to have the volume looked at afresh";

/// What is behind a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Disk {
    /// With the VMs that it is attached to, and the number of its snapshots.
    Present(DatastorePath, Vec<String>, usize),
    FileShare,
    Missing,
    /// Why it could not be read.
    Unverified(String),
}

/// An orphan as CNS lists it now.
pub struct Listed<'a> {
    pub vcenter: &'a str,
    pub cluster_id: &'a str,
    pub users: &'a DiskUsers,
    pub volume: &'a Volume,
    pub disk: &'a Disk,
    pub in_tree: bool,
    pub departure: Option<&'a Departure>,
    pub now: Timestamp,
}

impl Listed<'_> {
    /// The id under which the volume was last used. Once this cluster is listed on it, it is ours.
    fn last_cluster(&self) -> &str {
        let mut ids = self.own_ids();
        let listed = ids.find(|id| diff::lists_cluster(self.volume, id));
        listed.unwrap_or(self.cluster_id)
    }

    /// Newest first.
    fn own_ids(&self) -> impl Iterator<Item = &str> {
        let former = self.users.former_clusters.iter().map(String::as_str);
        [self.cluster_id].into_iter().chain(former)
    }

    /// Equals `stored` if nothing has changed, so that an orphan at rest costs no write.
    pub fn status(&self, stored: Option<&Status>) -> Status {
        let mut status = stored.cloned().unwrap_or_default();
        status.first_seen = stored.map_or(self.now, |it| it.first_seen);
        self.locate(&mut status);
        self.recall_users(&mut status);
        // The digest of another id's entities differs, though nothing was written.
        let is_comparable = stored.is_some_and(|it| it.former_cluster == status.former_cluster);
        let (digest, history) = (self.digest(), &mut status.cns_metadata);
        // Volwarden never writes an orphan's metadata, so a change means that someone else does.
        let is_back = stored.is_some_and(|it| it.state != OrphanState::Registered);
        if is_back || (is_comparable && history.digest != digest) {
            history.changes = history.changes.saturating_add(1);
            history.last_changed = Some(self.now);
        }
        history.digest = digest;
        status.state = OrphanState::Registered;
        let blockers = self.blockers(&status);
        if let Some((first, _)) = blockers.first() {
            return blocked(status, *first, &blockers.iter().map(|it| &it.1).join("; "));
        }
        let (id, command) = (&self.volume.id, way_back(&status));
        let cause = match status.former_cluster.as_str() {
            "" => "no PersistentVolume names this volume".to_owned(),
            former => format!("the former cluster {former:?} left this volume"),
        };
        status.blocked_by = None;
        status.message = format!(
            "{cause}; take it back with `{command} {id}`, or set spec.unregister to remove it from \
             CNS and keep its disk"
        );
        status
    }

    fn locate(&self, status: &mut Status) {
        let volume = self.volume;
        self.vcenter.clone_into(&mut status.vcenter);
        status.volume_name.clone_from(&volume.name);
        status.file_share = volume.kind == VolumeKind::File;
        status.size_bytes = volume.capacity_bytes;
        status.size = quantity(volume.capacity_bytes);
        let path = match self.disk {
            Disk::Present(path, ..) => Some(path),
            _ => volume.path.as_ref(),
        };
        if let Some(path) = path {
            status.path = path.to_string();
            status.datastore.clone_from(&path.datastore);
        } else if status.datastore.is_empty() {
            status.datastore.clone_from(&volume.datastore_url);
        }
    }

    fn recall_users(&self, status: &mut Status) {
        let last = self.last_cluster();
        let former = Some(last).filter(|id| *id != self.cluster_id);
        let other = self.users.other_cluster(self.volume, self.cluster_id);
        status.former_cluster = former.unwrap_or_default().into();
        status.other_cluster = other.unwrap_or_default().into();
        let (known, own_ids) = (status.last_in_cns.take(), self.own_ids().collect_vec());
        status.last_in_cns = recall::from_cns(self.volume, last, &own_ids, known);
        if let Some(in_cns) = &status.last_in_cns
            && status.last_claim.is_empty()
        {
            status.last_claim.clone_from(&in_cns.claim);
        }
        if let Some(departure) = self.departure {
            departure.copy_to(status);
        }
    }

    fn digest(&self) -> String {
        let line = |it: &Entity| json!([diff::name(&it.id), diff::own_labels(it).collect_vec()]);
        let entities = diff::entities_of(self.volume, self.last_cluster());
        let lines = entities.map(|it| line(it).to_string());
        sha256(&lines.sorted().join(""), 16)
    }

    fn blockers(&self, status: &Status) -> Vec<(Blocker, String)> {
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
        if let Disk::Present(_, vms, _) = self.disk
            && !vms.is_empty()
        {
            let reason = format!("it is attached to VM {}; detach it", vms.join(", "));
            blockers.push((Blocker::Attached, reason));
        }
        if let Disk::Present(_, _, snapshots @ 1..) = self.disk {
            let reason = format!("it has snapshots ({snapshots}); delete them");
            blockers.push((Blocker::Snapshots, reason));
        }
        if let Disk::Unverified(why) = self.disk {
            let reason = format!("its disk could not be checked: {why}");
            blockers.push((Blocker::Unverified, reason));
        }
        if self.in_tree {
            let reason = "it is an in-tree volume, which the CSI driver removes with its \
                CnsVSphereVolumeMigration";
            blockers.push((Blocker::InTree, reason.to_owned()));
        }
        if !status.other_cluster.is_empty() {
            let other = &status.other_cluster;
            let reason = format!("cluster {other:?} uses it too; release it there first");
            blockers.push((Blocker::OtherCluster, reason));
        }
        blockers
    }
}

/// `recover` needs a claim to give the volume to.
fn way_back(status: &Status) -> &'static str {
    if status.last_claim.is_empty() {
        "kubectl volwarden orphans pv"
    } else {
        "kubectl volwarden orphans recover"
    }
}

/// The status once CNS no longer lists the volume, while its disk is not known to be gone.
pub fn unregistered(status: &Status, now: Timestamp) -> Status {
    let message = if status.path.is_empty() {
        "it has left CNS, and Volwarden cannot tell whether its storage remains; once you have \
         deleted that in vCenter, delete this object"
            .to_owned()
    } else {
        format!(
            "it has left CNS, but its disk still fills the datastore; delete the disk in vCenter, or \
             take it back with `{}`",
            way_back(status)
        )
    };
    Status {
        state: OrphanState::Unregistered,
        unregistered_at: status.unregistered_at.or(Some(now)),
        blocked_by: None,
        message,
        ..status.clone()
    }
}

/// The status once CNS has refused to remove the volume as not found, and still lists it.
pub fn stale(status: &Status) -> Status {
    blocked(status.clone(), Blocker::StaleEntry, STALE_ENTRY)
}

/// The status while the volume's claim is still marked as a VM's, with no PV and no record.
pub fn stranded(status: &Status) -> Status {
    let reason = format!(
        "claim {} has lost its PV, and says that a VM may have the disk; give it the PV back with \
         `kubectl volwarden orphans recover`",
        status.last_claim
    );
    blocked(status.clone(), Blocker::Unverified, &reason)
}

fn blocked(mut status: Status, blocker: Blocker, reason: &str) -> Status {
    status.blocked_by = Some(blocker);
    status.message = format!("it cannot be removed from CNS: {reason}");
    status
}

/// All that is known of a volume that had left CNS before it was first looked at.
pub fn first_unlisted(host: &str, id: &VolumeId, pv: Option<&Departure>, now: Timestamp) -> Status {
    let Departure { size, path, .. } = pv.cloned().unwrap_or_default();
    let parsed = path.parse::<DatastorePath>();
    Status {
        vcenter: host.to_owned(),
        file_share: id.as_str().starts_with("file:"),
        size_bytes: bytes(&size).unwrap_or_default(),
        size,
        datastore: parsed.map(|path| path.datastore).unwrap_or_default(),
        path,
        first_seen: now,
        ..Status::default()
    }
}

/// The status with what a datastore's own catalog says of the disk.
pub fn found_at(status: Status, vcenter: String, disk: &Fcd) -> Status {
    Status {
        vcenter,
        size: quantity(disk.capacity_bytes),
        size_bytes: disk.capacity_bytes,
        datastore: disk.path.datastore.clone(),
        path: disk.path.to_string(),
        ..status
    }
}

/// The status while CNS does not list the volume, and its disk cannot be looked for everywhere.
pub fn unchecked(status: &Status, why: &str, now: Timestamp) -> Status {
    let mut status = unregistered(status, now);
    status.blocked_by = Some(Blocker::Unverified);
    status.message = format!(
        "it is not in CNS, and its disk could not be looked for: {why}; if you know that the disk \
         is gone, delete this object"
    );
    status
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
