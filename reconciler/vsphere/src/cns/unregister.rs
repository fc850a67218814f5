//! Takes a volume out of CNS. Every way of doing so keeps the disk.

use super::request;
use crate::client::Client;
use crate::error::{Error, NotSent, Result};
use crate::fault::FaultKind;
use crate::ids::{DatastorePath, VolumeId};
use crate::session::{ApiVersion, UnregisterSupport};
use crate::soap::{Effect, Element, Xml};

/// CNS's record of a volume that has left it, kept until it is acknowledged.
///
/// The disk UUID that CNS puts beside the path is known to be wrong on some datastores, so it is not read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PendingUnregister {
    pub volume: VolumeId,
    pub path: Option<DatastorePath>,
}

impl Client {
    /// Removes a volume from CNS. Its FCD or file share stays.
    pub async fn remove_keeping_disk(&self, id: &VolumeId) -> Result<()> {
        let arguments = Xml::new().id("volumeIds", id).text("deleteDisk", false);
        self.write_volume("CnsDeleteVolume", arguments, |_| Ok(()))
            .await
    }

    /// Asks once per session.
    pub async fn unregister_support(&self) -> Result<UnregisterSupport> {
        let session = self.session().await?;
        let probe = || async {
            // An unknown method and a request that CNS cannot read give one fault, so first see that it can read ours.
            self.volume(&"00000000-0000-0000-0000-000000000000".into())
                .await?;
            match self.pending_unregisters().await {
                Ok(_) => Ok(UnregisterSupport::TwoPhase),
                Err(error) if !error.is(&FaultKind::MethodUnknown) => Err(error),
                Err(_) if session.about.api_version >= ApiVersion::V9_1 => {
                    Ok(UnregisterSupport::OnePhase)
                }
                Err(_) => Ok(UnregisterSupport::None),
            }
        };
        session
            .unregister_support
            .get_or_try_init(probe)
            .await
            .copied()
    }

    /// Turns a volume into a plain VMDK, by whichever call this vCenter has.
    pub async fn make_plain_disk(&self, id: &VolumeId) -> Result<()> {
        match self
            .unregister_support()
            .await
            .map_err(Error::before_write)?
        {
            UnregisterSupport::TwoPhase => self.begin_unregister(id).await.map(drop),
            UnregisterSupport::OnePhase | UnregisterSupport::None => self.unregister(id).await,
        }
    }

    /// Turns a volume into a plain VMDK at once. CNS keeps no record of where it is, so store its path first.
    pub async fn unregister(&self, id: &VolumeId) -> Result<()> {
        self.require_version(ApiVersion::V9_1, "unregister a volume")
            .await?;
        self.write_volume("CnsUnregisterVolume", to_plain_disk(id), |_| Ok(()))
            .await
    }

    /// Turns a volume into a plain VMDK, and leaves a record of its path in CNS.
    pub async fn begin_unregister(&self, id: &VolumeId) -> Result<PendingUnregister> {
        let read = |result: Element<'_>| {
            Ok(PendingUnregister {
                volume: id.clone(),
                path: path(result),
            })
        };
        self.write_volume("CnsUnregisterVolumeEx", to_plain_disk(id), read)
            .await
    }

    /// Deletes these volumes' records, which is safe to repeat. Store their paths first.
    pub async fn acknowledge_unregister(&self, ids: &[VolumeId]) -> Result<()> {
        if !ids.is_empty() {
            let arguments = Xml::new().each(ids, |xml, id| xml.id("volumeIds", id));
            self.call(request(
                Effect::Write,
                "CnsAcknowledgeUnregister",
                arguments,
            ))
            .await?;
        }
        Ok(())
    }

    /// Every unacknowledged record on this vCenter, other clusters' included.
    pub async fn pending_unregisters(&self) -> Result<Vec<PendingUnregister>> {
        let reply = self
            .call(request(
                Effect::Read,
                "CnsQueryPendingUnregisters",
                Xml::new(),
            ))
            .await?;
        let read = |row: Element<'_>| {
            Ok(PendingUnregister {
                volume: row.id("volumeId").ok_or_else(|| row.lacks("volumeId"))?,
                path: path(row),
            })
        };
        reply.element().children("returnval").map(read).collect()
    }

    pub(super) async fn require_version(&self, needed: ApiVersion, action: &str) -> Result<()> {
        let actual = self.about().await?.api_version;
        if actual < needed {
            return Err(NotSent::Unprepared(format!(
                "vCenter {actual} cannot {action}; that needs {needed} or later"
            ))
            .into());
        }
        Ok(())
    }
}

/// The other target, `FCD`, would leave a disk that the CSI driver registers again.
fn to_plain_disk(id: &VolumeId) -> Xml {
    Xml::new().nest(
        "unregisterSpec",
        Xml::new()
            .id("volumeId", id)
            .text("targetVolumeType", "LEGACY_DISK"),
    )
}

fn path(record: Element<'_>) -> Option<DatastorePath> {
    record.text_of("backingDiskPath")?.parse().ok()
}
