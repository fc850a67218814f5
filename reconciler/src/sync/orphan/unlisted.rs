//! An orphan that CNS does not list. Its object stays until its disk is seen to be gone.

use jiff::Timestamp;
use tokio::time::timeout;
use volwarden_shared::api::{Blocker, OrphanVolume, OrphanVolumeStatus};
use volwarden_vsphere::{DatastorePath, Fcd, VolumeId};

use super::{apply::stored_status, first_unlisted, found_at, may_outlive, unchecked, unregistered};
use crate::{
    queue::Next,
    sync::{problem::Problem, repair::PATIENCE_FOR_OTHERS, site::Visit},
};

enum Search {
    /// Where the status says, or it is a file share, which cannot be looked for.
    Unmoved,
    Found {
        vcenter: String,
        disk: Fcd,
    },
    Gone,
    /// Why it could not be looked for everywhere.
    Failed(String),
}

impl Visit<'_> {
    pub(super) async fn follow_disk(
        &mut self,
        id: &VolumeId,
        record: Option<OrphanVolume>,
    ) -> Result<Next, Problem> {
        let (host, now) = (&self.site.host, Timestamp::now());
        let stored = record.as_ref().and_then(stored_status);
        let is_expected = self
            .site
            .deleted
            .lock()
            .get(self.target)
            .is_some_and(may_outlive);
        // A vCenter that is no longer configured cannot be asked.
        if (record.is_none() && !is_expected) || stored.is_some_and(|it| it.vcenter != *host) {
            return Ok(Next::Rest);
        }
        let departure = self.departure(record.as_ref());
        let mut status = stored
            .cloned()
            .unwrap_or_else(|| first_unlisted(host, id, departure.as_ref(), now));
        if let Some(departure) = &departure {
            departure.copy_to(&mut status);
        }
        let search = self.search(id, &status).await;
        // Each vCenter's queue has the volume, and the one that has it reports it.
        let is_anothers = stored.is_none()
            && self.job.has_several_vcenters()
            && match &search {
                Search::Found { vcenter, .. } => vcenter != host,
                _ => !self.is_nowhere(id).await,
            };
        let (status, next) = match search {
            _ if is_anothers => return Ok(Next::Rest),
            Search::Gone => {
                if let Some(record) = &record {
                    self.delete(record, "its disk is gone").await?;
                }
                return Ok(Next::Rest);
            }
            Search::Unmoved => (unregistered(&status, now), Next::Rest),
            Search::Found { vcenter, disk } => (
                unregistered(&found_at(status, vcenter, &disk), now),
                Next::Rest,
            ),
            Search::Failed(why) => (unchecked(&status, &why, now), Next::Backoff),
        };
        self.store(id, record, status).await.map(|_| next)
    }

    async fn search(&self, id: &VolumeId, status: &OrphanVolumeStatus) -> Search {
        if status.file_share {
            return Search::Unmoved;
        }
        if let Ok(path) = status.path.parse::<DatastorePath>() {
            match self.vcenter.client.disk_uuid(&path).await {
                Ok(Some(_)) => return Search::Unmoved,
                Ok(None) if status.blocked_by == Some(Blocker::StaleEntry) => return Search::Gone,
                // It may have been moved.
                Ok(None) => {}
                Err(error) => return Search::Failed(error.summary()),
            }
        }
        let search = self.job.context.vcenters.find_disk(id);
        let found = if self.job.has_several_vcenters() {
            timeout(PATIENCE_FOR_OTHERS, search).await
        } else {
            Ok(search.await)
        };
        match found {
            Ok(Ok(Some((vcenter, disk)))) => Search::Found {
                vcenter: vcenter.host,
                disk,
            },
            Ok(Ok(None)) => Search::Gone,
            Ok(Err(error)) => Search::Failed(error.summary()),
            Err(_) => Search::Failed("a vCenter did not answer in time".to_owned()),
        }
    }
}
