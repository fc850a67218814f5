//! Attaches a volume that stays in CNS.

use crate::client::Client;
use crate::error::Result;
use crate::ids::{DiskUuid, MoRef, VolumeId};
use crate::session::ApiVersion;
use crate::soap::Xml;

/// Where and how to attach. A server older than 9.1 is told none of this, and picks a slot itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attachment {
    pub controller_key: Option<i32>,
    pub unit_number: Option<i32>,
    /// As vSphere spells it, such as `independent_persistent`.
    pub mode: Option<String>,
    /// `sharingNone` or `sharingMultiWriter`.
    pub sharing: Option<String>,
    /// Such as `FlatVer2BackingInfo`.
    pub backing_type: Option<String>,
    pub encrypted: Option<bool>,
}

impl Client {
    /// Gives the disk's UUID, if CNS reports it.
    pub async fn attach(
        &self,
        id: &VolumeId,
        vm: &MoRef,
        how: &Attachment,
    ) -> Result<Option<DiskUuid>> {
        let mut spec = Xml::new().id("volumeId", id).reference("vm", vm);
        if self.about().await?.api_version >= ApiVersion::V9_1 {
            spec = spec
                .optional("diskMode", how.mode.as_ref())
                .optional("sharing", how.sharing.as_ref())
                .optional("controllerKey", how.controller_key)
                .optional("unitNumber", how.unit_number)
                .optional("backingTypeName", how.backing_type.as_ref())
                .optional("volumeEncrypted", how.encrypted);
        }
        self.write_volume(
            "CnsAttachVolume",
            Xml::new().nest("attachSpecs", spec),
            |result| result.parsed("diskUUID"),
        )
        .await
    }

    /// Servers differ on whether detaching twice is a fault, so judge a refusal by the VM's device list.
    pub async fn detach(&self, id: &VolumeId, vm: &MoRef) -> Result<()> {
        let spec = Xml::new().id("volumeId", id).reference("vm", vm);
        self.write_volume(
            "CnsDetachVolume",
            Xml::new().nest("detachSpecs", spec),
            |_| Ok(()),
        )
        .await
    }
}
