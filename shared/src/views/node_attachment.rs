use serde::{Deserialize, Deserializer};

use super::persistent_volume::CsiSource;
use crate::{Kind, Meta, markers, or_default, view};

/// A VolumeAttachment of any driver, by which a node has a volume. Indexed by the PersistentVolume's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeAttachment {
    pub metadata: Meta,
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    pub status: NodeAttachmentStatus,
}

view!(
    NodeAttachment,
    Kind { group: "storage.k8s.io", versions: &["v1"], name: "VolumeAttachment", plural: "volumeattachments" },
    index: |attachment| attachment.volume_name(),
);

impl NodeAttachment {
    pub fn is_ours(&self) -> bool {
        self.spec.is_ours
    }

    pub fn node(&self) -> &str {
        &self.spec.node_name
    }

    pub fn volume_name(&self) -> Option<&str> {
        self.spec.source.persistent_volume_name.as_deref()
    }

    /// The file of an in-tree disk that a pod names with no PersistentVolume.
    pub fn inline_path(&self) -> Option<&str> {
        let inline = self.spec.source.inline_volume_spec.as_ref()?;
        Some(&inline.csi.volume_handle)
    }

    /// Whether it says that the node has the disk, and is to keep it.
    pub fn is_attached(&self) -> bool {
        self.status.attached && !self.metadata.is_terminating()
    }

    /// By which the node knows the disk. `None` while it is being attached or detached.
    pub fn disk_uuid(&self) -> Option<&str> {
        let uuid = self.status.attachment_metadata.disk_uuid.as_deref();
        uuid.filter(|_| self.is_attached())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(rename = "attacher", deserialize_with = "is_our_driver")]
    is_ours: bool,
    node_name: Box<str>,
    source: Source,
}

fn is_our_driver<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    String::deserialize(deserializer).map(|name| name == markers::DRIVER)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_name: Option<Box<str>>,
    inline_volume_spec: Option<Box<Inline>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Inline {
    csi: CsiSource,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeAttachmentStatus {
    pub attached: bool,
    #[serde(deserialize_with = "or_default")]
    attachment_metadata: Published,
    #[serde(deserialize_with = "or_default")]
    pub attach_error: AttacherError,
    #[serde(deserialize_with = "or_default")]
    pub detach_error: AttacherError,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct AttacherError {
    /// Empty if there is no error.
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
struct Published {
    #[serde(rename = "diskUUID")]
    disk_uuid: Option<Box<str>>,
}
