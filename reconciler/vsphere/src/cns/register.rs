//! Puts existing storage into CNS. There is no way here to ask for a new, empty disk.

use url::Url;

use super::metadata::{self, ContainerCluster, Entity};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::fault::FaultKind;
use crate::ids::{DatastorePath, MoRef, VolumeId};
use crate::session::{ApiVersion, UnregisterSupport};
use crate::soap::{Request, Xml};

const MAX_NAME_BYTES: usize = 80;

/// The storage to register.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backing {
    /// An FCD, which keeps its id.
    Fcd(VolumeId),
    /// A vSAN file share, which keeps its id.
    FileShare(VolumeId),
    /// A plain VMDK. `id` asks for the id that it had before, which a server may ignore.
    Vmdk {
        path: DatastorePath,
        id: Option<VolumeId>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registration {
    /// Cut to the length that CNS allows.
    pub name: String,
    pub backing: Backing,
    pub policy_id: Option<String>,
    pub entities: Vec<Entity>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Registered {
    /// The id that CNS has for the storage. Compare it with the one that was asked for.
    pub id: VolumeId,
    /// CNS had it already, and so ignored the entities.
    pub already: bool,
}

impl Client {
    /// Makes a plain VMDK an FCD, ready for [`Backing::Fcd`], and gives the id that it has. Compare that with `id`.
    ///
    /// On 9.1 this is the only way to ask for an id, since CNS does not pass one on.
    pub async fn register_disk(
        &self,
        path: &DatastorePath,
        name: &str,
        id: &VolumeId,
    ) -> Result<VolumeId> {
        self.require_version(ApiVersion::V9_1, "restore a volume's id")
            .await?;
        let arguments = Xml::new()
            .text("path", self.folder_url(path).await?)
            .text("name", shorten(name))
            .id("id", id);
        match self
            .call(Request::write(
                "RegisterDisk",
                &self.session().await?.managers.fcds,
                arguments,
            ))
            .await
        {
            Ok(reply) => {
                let config = reply.element().require("returnval")?.require("config")?;
                config.id("id").ok_or_else(|| config.lacks("id"))
            }
            Err(error) => registered_as(&error).ok_or(error),
        }
    }

    async fn folder_url(&self, path: &DatastorePath) -> Result<Url> {
        let datastore = self
            .datastore_named(&path.datastore)
            .await
            .map_err(Error::before_write)?;
        Ok(path.folder_url(&self.connection.transport.base, &datastore.datacenter_path))
    }

    /// Registers the storage with CNS, for this cluster.
    pub async fn register(
        &self,
        cluster: &ContainerCluster,
        registration: &Registration,
    ) -> Result<Registered> {
        const BLOCK: (&str, &str) = ("BLOCK", "CnsBlockBackingDetails");
        const FILE: (&str, &str) = ("FILE", "CnsVsanFileShareBackingDetails");
        let about = self.about().await?;
        let ((volume_type, details_type), details, id) = match &registration.backing {
            Backing::Fcd(id) => (BLOCK, Xml::new().text("backingDiskId", id), None),
            Backing::FileShare(id) => (FILE, Xml::new().text("backingFileId", id), None),
            Backing::Vmdk { path, id } => {
                if id.is_some() {
                    self.require_version(ApiVersion::V9_1, "restore a volume's id")
                        .await?;
                }
                let url = self.folder_url(path).await?;
                (
                    BLOCK,
                    Xml::new().text("backingDiskUrlPath", url),
                    id.as_ref(),
                )
            }
        };
        let spec = Xml::new()
            .text("name", shorten(&registration.name))
            .text("volumeType", volume_type)
            .each(id, |spec, id| spec.id("volumeId", id))
            .nest(
                "metadata",
                metadata::write(cluster, &about.user, &registration.entities, &[]),
            )
            .typed("backingObjectDetails", details_type, details)
            .storage_policy(registration.policy_id.as_deref());
        let created = self.write_volume(
            "CnsCreateVolume",
            Xml::new().nest("createSpecs", spec),
            |result| {
                Ok(Registered {
                    id: result
                        .id("volumeId")
                        .ok_or_else(|| result.lacks("volumeId"))?,
                    already: false,
                })
            },
        );
        created.await.or_else(already_registered)
    }

    /// Like [`Self::register`], but a VMDK that asks for an id gets it by whichever calls this vCenter honours.
    pub async fn register_keeping_id(
        &self,
        cluster: &ContainerCluster,
        registration: &Registration,
    ) -> Result<Registered> {
        let Backing::Vmdk { path, id: Some(id) } = &registration.backing else {
            return self.register(cluster, registration).await;
        };
        let (is_fcd, support) = tokio::try_join!(
            self.fcd_exists(id, &path.datastore),
            self.unregister_support()
        )
        .map_err(Error::before_write)?;
        let mut registration = registration.clone();
        if is_fcd {
            registration.backing = Backing::Fcd(id.clone());
        } else if support != UnregisterSupport::TwoPhase {
            let given = self.register_disk(path, &registration.name, id).await?;
            registration.backing = Backing::Fcd(given);
        }
        self.register(cluster, &registration).await
    }

    /// Waits for the task of any write, perhaps another process's. A CNS task's result names its volume.
    pub async fn await_task(&self, task: &MoRef) -> Result<Option<Registered>> {
        let waiting = (self.poller).wait(&self.connection, "an earlier call", task.clone());
        let result = waiting.await.and_then(|task| {
            let batch = task.result().ok();
            let Some(result) = batch.and_then(|batch| batch.child("volumeResults")) else {
                return Ok(None);
            };
            task.check(result, "fault")?;
            let already = false;
            Ok(result.id("volumeId").map(|id| Registered { id, already }))
        });
        result.or_else(|error| already_registered(error).map(Some))
    }
}

fn already_registered(error: Error) -> Result<Registered> {
    let id = registered_as(&error).ok_or(error)?;
    Ok(Registered { id, already: true })
}

fn registered_as(error: &Error) -> Option<VolumeId> {
    error.fault()?.chain().find_map(|fault| match &fault.kind {
        FaultKind::AlreadyRegistered(id) => Some(id.clone()),
        FaultKind::AlreadyExists(name) if is_id(name) => Some(name.as_str().into()),
        _ => None,
    })
}

/// The FCD manager names the FCD that a file already is, but the same fault can also name a file.
fn is_id(name: &str) -> bool {
    name.bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-')
}

/// Cuts where the CSI driver does, so that a volume has one name whoever registers it.
fn shorten(name: &str) -> &str {
    if name.len() > MAX_NAME_BYTES {
        &name[..name.floor_char_boundary(MAX_NAME_BYTES - 1)]
    } else {
        name
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_name_is_cut_between_characters() {
        assert_eq!(
            ["a".repeat(80), "a".repeat(81), "é".repeat(41)].map(|name| shorten(&name).len()),
            [80, 79, 78]
        );
    }
}
