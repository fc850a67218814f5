//! Keeps a volume's OrphanVolume true, and removes the volume from CNS when that is asked and safe.

use std::time::Duration;

use jiff::Timestamp;
use tracing::info;
use volwarden_shared::{
    Key,
    api::{Blocker, OrphanState, OrphanVolume, OrphanVolumeStatus, SyncAction},
};
use volwarden_vsphere::{Client, Error, Volume, VolumeId, VolumeKind};

use super::{Departure, Disk, Sighting, manifest, stale, stranded, unregistered};
use crate::{
    queue::Next,
    sync::{
        cluster::Cluster, diff, object_name, problem::Problem, repair::is_not_found, site::Visit,
    },
};

/// Nothing tells us when a disk is detached or loses its last snapshot.
const WHILE_BLOCKED: Duration = Duration::from_mins(1);
/// By then the CSI driver's syncer has taken the volume of a deleted PV out of CNS, if it is going to.
const SYNCERS_TURN: Duration = Duration::from_secs(10);

impl Visit<'_> {
    /// Deletes the object of a volume that a PV names again.
    pub async fn withdraw_orphan(&self) -> Result<(), Problem> {
        for record in self.job.orphans.cache.find(&self.target.to_string()) {
            if self.has_live_volume().await? {
                self.delete(&record, "the volume is in use again").await?;
            }
        }
        Ok(())
    }

    pub async fn tend_orphan(&mut self, id: &VolumeId) -> Result<Next, Problem> {
        let name = object_name(id.as_str());
        let mut next = Next::Rest;
        if !name.is_empty() {
            let record = self.job.orphans.live.get(&Key::cluster(name)).await?;
            if record
                .as_ref()
                .is_none_or(|record| self.is_ours(record, id))
            {
                next = self.tend(id, record).await?;
            }
        }
        self.site.deleted.lock().remove(self.target);
        Ok(next)
    }

    async fn tend(&mut self, id: &VolumeId, record: Option<OrphanVolume>) -> Result<Next, Problem> {
        let requested = record.as_ref().is_some_and(|record| record.spec.unregister);
        let (site, job) = (self.site, self.job);
        // Before anything is read, so that what justifies a removal is fresh when it is sent.
        let _locks = if requested || self.ticket.swept {
            Some((
                site.removing.lock().await,
                job.context.locks.lock(id.as_str()).await,
            ))
        } else {
            None
        };
        // Never from a page: the driver may since have deleted the volume, and then its PV.
        let Some(volume) = self.vcenter.client.volume(id).await? else {
            return self.follow_disk(id, record).await;
        };
        // An object outlasts a change of the cluster's id, under which CNS does not list the volume.
        let is_listed = diff::lists_cluster(&volume, &self.vcenter.cluster.id);
        if !(self.is_unwanted(&job.cluster, &volume) && (is_listed || record.is_some())) {
            return Ok(Next::Rest);
        }
        let disk = inspect(&self.vcenter.client, &volume).await;
        let (stored, departure) = (
            record.as_ref().and_then(stored_status),
            self.departure(record.as_ref()),
        );
        let mut status = Sighting {
            vcenter: &site.host,
            cluster_id: &self.vcenter.cluster.id,
            volume: &volume,
            disk: &disk,
            in_tree: job.cluster.is_in_tree(id),
            departure: departure.as_ref(),
            now: Timestamp::now(),
        }
        .status(stored);
        if status.blocked_by.is_none() && job.cluster.is_stranded(&status.last_claim) {
            status = stranded(status);
        }
        self.outcome.orphan = is_listed.then(|| status.clone());
        let as_swept = stored.is_some_and(|stored| stored.cns_metadata == status.cns_metadata);
        let record = self.store(id, record, status).await?;
        match record.status.blocked_by {
            None if is_listed && (requested || (self.ticket.swept && as_swept)) => {
                self.unregister(&volume, record).await?;
            }
            Some(Blocker::Attached | Blocker::Snapshots | Blocker::Unverified) if requested => {
                return Ok(Next::After(WHILE_BLOCKED));
            }
            _ if departure.is_some() => return Ok(Next::After(SYNCERS_TURN)),
            _ => {}
        }
        Ok(Next::Rest)
    }

    /// What the volume's last PV said, if that is not yet in the object's status.
    pub(super) fn departure(&self, record: Option<&OrphanVolume>) -> Option<Departure> {
        let seen = self.site.deleted.lock().get(self.target).map(Departure::of);
        let unread = record.filter(|record| record.status.last_persistent_volume.is_none());
        seen.or_else(|| Departure::noted_on(unread?))
    }

    /// An object of a vCenter that is no longer configured, perhaps renamed, is free to be taken.
    fn is_ours(&self, record: &OrphanVolume, id: &VolumeId) -> bool {
        let owner = self.job.context.vcenters.get(&record.status.vcenter);
        record.spec.volume_id == id.as_str()
            && !owner.is_ok_and(|owner| owner.host != self.site.host)
    }

    fn is_unwanted(&self, cluster: &Cluster, volume: &Volume) -> bool {
        cluster.is_unclaimed(self.target) && !cluster.expects(volume)
    }

    async fn unregister(&mut self, volume: &Volume, record: OrphanVolume) -> Result<(), Problem> {
        let id = &volume.id;
        if self.may_write() {
            let live = self.live_cluster().await?;
            if !self.is_unwanted(&live, volume)
                || live.is_in_tree(id)
                || live.is_stranded(&record.status.last_claim)
            {
                // The caches lag, and bring the volume back here when they catch up.
                return Ok(());
            }
            let client = &self.vcenter.client;
            if let Err(error) = client.remove_keeping_disk(id).await
                && client.volume(id).await?.is_some()
            {
                if !is_not_found(&error) {
                    return Err(error.into());
                }
                let status = stale(&record.status);
                self.store(id, Some(record), status).await?;
                return Err(Problem::StaleEntry);
            }
        }
        self.changed(SyncAction::Unregister, record.status.path.clone());
        if self.may_write() {
            let status = unregistered(&record.status, Timestamp::now());
            self.store(id, Some(record), status).await?;
        }
        Ok(())
    }

    pub(super) async fn store(
        &mut self,
        id: &VolumeId,
        record: Option<OrphanVolume>,
        status: OrphanVolumeStatus,
    ) -> Result<OrphanVolume, Problem> {
        let objects = &self.job.orphans.live;
        // A pass counts only what CNS lists under this cluster's id.
        let counts = self.outcome.orphan.is_some() && status.state == OrphanState::Registered;
        self.outcome.orphan = counts.then(|| status.clone());
        if record.as_ref().and_then(stored_status).is_none() {
            info!(
                vcenter = status.vcenter,
                volume = id.as_str(),
                size = status.size,
                "found an orphan"
            );
        }
        let record = if let Some(record) = record {
            record
        } else {
            let object = manifest(id.as_str(), self.departure(None).as_ref());
            objects.create("", object).await?
        };
        if record.status == status {
            return Ok(record);
        }
        Ok(objects.replace_status(&record.metadata, &status).await?)
    }

    pub(super) async fn delete(&self, record: &OrphanVolume, why: &str) -> Result<(), Problem> {
        self.job.orphans.live.delete(&record.metadata).await?;
        info!(volume = record.spec.volume_id, why, "withdrew an orphan");
        Ok(())
    }
}

/// `None` between an object's creation and the first write of its status.
pub(super) fn stored_status(record: &OrphanVolume) -> Option<&OrphanVolumeStatus> {
    Some(&record.status).filter(|status| !status.vcenter.is_empty())
}

/// A disk that cannot be read is still reported, with that as what blocks its removal.
async fn inspect(client: &Client, volume: &Volume) -> Disk {
    if volume.kind == VolumeKind::File {
        return Disk::FileShare;
    }
    match client.fcd_details(&volume.id, &volume.datastore_url).await {
        Ok(Some(details)) => Disk::Present {
            path: details.fcd.path,
            attached_to: details.fcd.consumers,
            snapshots: details.snapshots.len(),
        },
        Ok(None) => Disk::Missing,
        Err(_) if has_no_file(client, volume).await == Ok(true) => Disk::Missing,
        Err(error) => Disk::Unverified(error.summary()),
    }
}

/// A file that was deleted by hand stays in the catalog.
async fn has_no_file(client: &Client, volume: &Volume) -> Result<bool, Error> {
    match &volume.path {
        Some(path) => Ok(client.disk_uuid(path).await?.is_none()),
        None => Ok(false),
    }
}
