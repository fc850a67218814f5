//! Keeps a volume's OrphanVolume true, and removes the volume from CNS when that is asked and safe.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use tracing::info;
use volwarden_shared::{
    Cache, Key,
    api::{Blocker, OrphanState, OrphanVolume, OrphanVolumeStatus, SyncAction},
};
use volwarden_vsphere::{Client, DatastorePath, Error, Volume, VolumeId, VolumeKind};

use super::{Disk, Sighting, stale, unregistered};
use crate::{
    queue::Next,
    sync::{
        cluster::Cluster, diff, object_name, problem::Problem, repair::is_not_found, site::Visit,
    },
};

/// Nothing tells us when a disk is detached or loses its last snapshot.
const WHILE_BLOCKED: Duration = Duration::from_mins(1);

impl Visit<'_> {
    /// Deletes the object of a volume that something accounts for again.
    pub async fn withdraw_orphan(&self) -> Result<(), Problem> {
        for record in self.job.orphans.cache.find(&self.target.to_string()) {
            self.delete(&record, "the volume is in use again").await?;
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
            if let Some(record) = record {
                self.follow_disk(id, &record).await?;
            }
            return Ok(Next::Rest);
        };
        let disk = inspect(&self.vcenter.client, &volume).await;
        if !self.is_orphan(&job.cluster, &volume) {
            if let Some(record) = record {
                self.delete(&record, "the volume is no orphan of this cluster")
                    .await?;
            }
            return Ok(Next::Rest);
        }
        let stored = record.as_ref().and_then(stored_status);
        let status = Sighting {
            vcenter: &site.host,
            cluster_id: &self.vcenter.cluster.id,
            volume: &volume,
            disk: &disk,
            in_tree: job.cluster.is_in_tree(id),
            deleted: site.deleted.lock().get(self.target),
            now: Timestamp::now(),
        }
        .status(stored);
        let as_swept = stored.is_some_and(|stored| stored.cns_metadata == status.cns_metadata);
        let record = self.store(id, record, status).await?;
        match record.status.blocked_by {
            None if requested || (self.ticket.swept && as_swept) => {
                self.unregister(&volume, record).await?;
            }
            Some(Blocker::Attached | Blocker::Snapshots | Blocker::Unverified) if requested => {
                return Ok(Next::After(WHILE_BLOCKED));
            }
            _ => {}
        }
        Ok(Next::Rest)
    }

    /// An object of a vCenter that is no longer configured, perhaps renamed, is free to be taken.
    fn is_ours(&self, record: &OrphanVolume, id: &VolumeId) -> bool {
        let owner = self.job.context.vcenters.get(&record.status.vcenter);
        record.spec.volume_id == id.as_str()
            && !owner.is_ok_and(|owner| owner.host != self.site.host)
    }

    fn is_orphan(&self, cluster: &Cluster, volume: &Volume) -> bool {
        diff::lists_cluster(volume, &self.vcenter.cluster.id)
            && cluster.is_unclaimed(self.target)
            && !cluster.expects(volume)
    }

    async fn unregister(&mut self, volume: &Volume, record: OrphanVolume) -> Result<(), Problem> {
        let id = &volume.id;
        if self.may_write() {
            let live = self.live_cluster().await?;
            if !self.is_orphan(&live, volume) || live.is_in_tree(id) {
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

    /// A cache may lack a PV that exists, and PVs cannot be looked up by handle (S5). Pods are left
    /// out, since they can only use an in-tree volume, which is never removed.
    async fn live_cluster(&self) -> Result<Cluster, Problem> {
        let context = &self.job.context;
        Ok(Cluster {
            claims: Cache::from_iter(context.claims.live.list("").await?),
            migrations: Cache::from_iter(self.job.migrations.list("").await?),
            volume_infos: Cache::from_iter(context.volume_infos.live.list("").await?),
            volumes: Cache::from_iter(context.volumes.live.list("").await?),
            pods: self.job.cluster.pods.clone(),
        })
    }

    /// For a volume that has left CNS: its object stays for as long as its disk may.
    async fn follow_disk(&mut self, id: &VolumeId, record: &OrphanVolume) -> Result<(), Problem> {
        let Some(status) = stored_status(record) else {
            // With several vCenters, another may be about to fill it in.
            if self.job.has_several_vcenters() {
                return Ok(());
            }
            return self.delete(record, "CNS has no such volume").await;
        };
        if status.vcenter != self.site.host {
            return Ok(());
        }
        let client = &self.vcenter.client;
        if let Ok(path) = status.path.parse::<DatastorePath>()
            && client.disk_uuid(&path).await?.is_none()
            && (status.blocked_by == Some(Blocker::StaleEntry)
                || !client.fcd_exists(id, &path.datastore).await?)
        {
            return self.delete(record, "its disk is gone").await;
        }
        let status = unregistered(status, Timestamp::now());
        self.store(id, Some(record.clone()), status).await.map(drop)
    }

    async fn store(
        &mut self,
        id: &VolumeId,
        record: Option<OrphanVolume>,
        status: OrphanVolumeStatus,
    ) -> Result<OrphanVolume, Problem> {
        let objects = &self.job.orphans.live;
        self.outcome.orphan = Some(status.clone()).filter(|it| it.state == OrphanState::Registered);
        let record = if let Some(record) = record {
            record
        } else {
            info!(
                vcenter = status.vcenter,
                volume = id.as_str(),
                size = status.size,
                "found an orphan"
            );
            let name = object_name(id.as_str());
            let object = json!({"metadata": {"name": name}, "spec": {"volumeID": id.as_str()}});
            objects.create("", object).await?
        };
        if record.status == status {
            return Ok(record);
        }
        Ok(objects.replace_status(&record.metadata, &status).await?)
    }

    async fn delete(&self, record: &OrphanVolume, why: &str) -> Result<(), Problem> {
        self.job.orphans.live.delete(&record.metadata).await?;
        info!(volume = record.spec.volume_id, why, "withdrew an orphan");
        Ok(())
    }
}

/// `None` between an object's creation and the first write of its status.
fn stored_status(record: &OrphanVolume) -> Option<&OrphanVolumeStatus> {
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
