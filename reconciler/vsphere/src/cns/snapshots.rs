//! CNS snapshots of single volumes.

use jiff::Timestamp;

use super::{cursor, next_offset, request};
use crate::client::Client;
use crate::error::Result;
use crate::fault::FaultKind;
use crate::ids::{SnapshotId, VolumeId};
use crate::soap::{Effect, Element, Xml};
use crate::tasks::{CUT, Finished};

/// What the CSI driver asks for.
const PAGE_SIZE: usize = 128;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub id: SnapshotId,
    pub volume: VolumeId,
    /// Need not be unique.
    pub description: String,
    pub created: Timestamp,
}

impl Client {
    /// Takes a snapshot.
    ///
    /// A refusal with [`FaultKind::SnapshotCreated`] means that it exists after all, though CNS may not list it.
    pub async fn create_snapshot(&self, volume: &VolumeId, description: &str) -> Result<Snapshot> {
        let spec = Xml::new()
            .id("volumeId", volume)
            .text("description", description);
        let arguments = Xml::new().nest("snapshotSpecs", spec);
        let read = |result: Element<'_>| read_snapshot(result.require("snapshot")?);
        self.write_volume(CUT, arguments, read).await
    }

    /// Succeeds also when the snapshot is already gone, provided that its datastore is able to tell.
    pub async fn delete_snapshot(&self, volume: &VolumeId, id: &SnapshotId) -> Result<()> {
        let spec = Xml::new().id("volumeId", volume).id("snapshotId", id);
        let gone = [
            FaultKind::NotFound,
            FaultKind::SnapshotNotFound,
            FaultKind::InvalidArgument(String::new()),
        ];
        match self
            .write_volume(
                "CnsDeleteSnapshots",
                Xml::new().nest("snapshotDeleteSpecs", spec),
                |_| Ok(()),
            )
            .await
        {
            Err(error) if gone.iter().any(|kind| error.is(kind)) => {
                match self.volume(volume).await? {
                    Some(volume) => {
                        self.confirm_accessible(&self.datastore_at(&volume.datastore_url).await?)
                            .await
                    }
                    None => Ok(()),
                }
            }
            result => result,
        }
    }

    /// A volume's snapshots. `None` if CNS does not have the volume.
    pub async fn snapshots(&self, volume: &VolumeId) -> Result<Option<Vec<Snapshot>>> {
        let mut snapshots = Vec::new();
        let mut next = Some(0);
        while let Some(offset) = next {
            let filter = Xml::new()
                .nest("snapshotQuerySpecs", Xml::new().id("volumeId", volume))
                .nest("cursor", cursor(offset, PAGE_SIZE));
            let query = request(
                Effect::Read,
                "CnsQuerySnapshots",
                Xml::new().nest("snapshotQueryFilter", filter),
            );
            next = match self
                .run(query, |task| read_page(task, offset, &mut snapshots))
                .await
            {
                Err(error) if error.is(&FaultKind::VolumeNotFound) => return Ok(None),
                page => page?,
            };
        }
        Ok(Some(snapshots))
    }
}

fn read_page(
    task: &Finished,
    offset: usize,
    snapshots: &mut Vec<Snapshot>,
) -> Result<Option<usize>> {
    let page = task.result()?;
    for entry in page.children("entries") {
        task.check(entry, "error")?;
        let snapshot = read_snapshot(entry.require("snapshot")?)?;
        if snapshots.iter().all(|seen| seen.id != snapshot.id) {
            snapshots.push(snapshot);
        }
    }
    next_offset(page, offset, page.children("entries").count())
}

pub(crate) fn read_snapshot(snapshot: Element<'_>) -> Result<Snapshot> {
    Ok(Snapshot {
        id: snapshot
            .id("snapshotId")
            .ok_or_else(|| snapshot.lacks("snapshotId"))?,
        volume: snapshot
            .id("volumeId")
            .ok_or_else(|| snapshot.lacks("volumeId"))?,
        description: snapshot.string("description").unwrap_or_default(),
        created: snapshot.required("createTime")?,
    })
}
