//! The kinds that only this job reads.

use std::collections::BTreeMap;

use serde::Deserialize;
use volwarden_shared::{Kind, Meta, or_default, view};

/// A VolumeAttachment, by which a node has a volume. Indexed by the PersistentVolume's name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct NodeAttachment {
    pub metadata: Meta,
    pub spec: NodeAttachmentSpec,
}

view!(
    NodeAttachment,
    Kind { group: "storage.k8s.io", versions: &["v1"], name: "VolumeAttachment", plural: "volumeattachments" },
    index: |attachment| attachment.spec.source.persistent_volume_name.as_deref(),
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeAttachmentSpec {
    pub node_name: String,
    source: Source,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Source {
    persistent_volume_name: Option<String>,
}

/// A Supervisor's feature switches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Capabilities {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    status: CapabilitiesStatus,
}

view!(
    Capabilities,
    Kind {
        group: "iaas.vmware.com",
        versions: &["v1alpha1"],
        name: "Capabilities",
        plural: "capabilities"
    },
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct CapabilitiesStatus {
    supervisor: BTreeMap<String, Capability>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Capability {
    activated: bool,
}

impl Capabilities {
    /// Whether VM Operator registers every plain disk as a claim of its own.
    pub fn all_disks_are_claims(&self) -> bool {
        self.status
            .supervisor
            .get("supports_vm_service_all_disks_are_pvcs")
            .is_some_and(|capability| capability.activated)
    }
}
