use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

use crate::{
    FIELD_MANAGER, Kind, Meta,
    conditions::{self, Condition},
    markers::attachment::VOLUME_ATTACHED,
    or_default, view,
};

/// A CnsNodeVMBatchAttachment: VM Operator writes its spec, and we write its status.
/// It has its VM's name. Indexed by the key of each claim in its spec, as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Stored")]
pub struct Attachment {
    pub metadata: Meta,
    pub spec: AttachmentSpec,
    pub status: AttachmentStatus,
    /// The last field manager but us to write the status, and when it did.
    pub other_writer: Option<(String, Timestamp)>,
    /// It has no controlling owner, as after a replace, so VM Operator will not touch it.
    pub disowned: bool,
}

view!(
    Attachment,
    Kind {
        group: "cns.vmware.com",
        versions: &["v1alpha1"],
        name: "CnsNodeVMBatchAttachment",
        plural: "cnsnodevmbatchattachments",
    },
    index: |attachment| attachment.spec.volumes.iter().map(|volume| {
        crate::Key::new(&attachment.metadata.namespace, volume.claim_name()).to_string()
    }),
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct AttachmentSpec {
    #[serde(rename = "instanceUUID")]
    pub instance_uuid: String,
    #[serde(deserialize_with = "or_default")]
    pub volumes: Vec<AttachmentVolume>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AttachmentVolume {
    pub name: String,
    pub persistent_volume_claim: ClaimEntry,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimEntry {
    pub claim_name: String,
    pub disk_mode: String,
    pub sharing_mode: String,
    pub controller_key: Option<i32>,
    pub unit_number: Option<i32>,
}

impl AttachmentVolume {
    pub fn claim_name(&self) -> &str {
        &self.persistent_volume_claim.claim_name
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct AttachmentStatus {
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
    #[serde(deserialize_with = "or_default")]
    pub volumes: Vec<VolumeStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeStatus {
    /// Ends in `:detaching` during a detach.
    pub name: String,
    #[serde(serialize_with = "with_outcome")]
    pub persistent_volume_claim: ClaimStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimStatus {
    pub claim_name: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cns_volume_id: String,
    #[serde(rename = "diskUUID", skip_serializing_if = "String::is_empty")]
    pub disk_uuid: String,
    /// The released CRD prunes it.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub disk_path: String,
    #[serde(deserialize_with = "or_default")]
    pub conditions: Vec<Condition>,
}

/// Repeats the conditions as `attached` and `error`. VM Operator v1.10 reads only those, and powers no VM on until each
/// volume is `attached`. The driver's v3.7 CRD requires that field, and later ones prune both, so we never read them.
fn with_outcome<S: Serializer>(claim: &ClaimStatus, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Written<'a> {
        #[serde(flatten)]
        claim: &'a ClaimStatus,
        attached: bool,
        #[serde(skip_serializing_if = "Option::is_none")]
        error: Option<&'a str>,
    }
    let failure = (claim.conditions.iter())
        .find(|condition| !condition.holds() && condition.reason != "InProgress");
    let written = Written {
        claim,
        attached: conditions::holds(&claim.conditions, VOLUME_ATTACHED),
        error: failure.map(|condition| condition.message.as_str()),
    };
    written.serialize(serializer)
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    metadata: StoredMeta,
    #[serde(deserialize_with = "or_default")]
    spec: AttachmentSpec,
    #[serde(deserialize_with = "or_default")]
    status: AttachmentStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredMeta {
    #[serde(deserialize_with = "or_default")]
    managed_fields: Vec<Manager>,
    #[serde(deserialize_with = "or_default")]
    owner_references: Vec<Owner>,
    #[serde(flatten)]
    rest: Meta,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Manager {
    #[serde(rename = "manager")]
    name: String,
    subresource: String,
    time: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Owner {
    controller: Option<bool>,
}

impl From<Stored> for Attachment {
    fn from(
        Stored {
            metadata,
            spec,
            status,
        }: Stored,
    ) -> Self {
        let managers = metadata.managed_fields.into_iter();
        let other_writer = managers
            .filter(|manager| manager.subresource == "status" && manager.name != FIELD_MANAGER)
            .filter_map(|manager| Some((manager.name, manager.time?)))
            .max_by_key(|(_, time)| *time);
        Self {
            metadata: metadata.rest,
            spec,
            status,
            other_writer,
            disowned: !(metadata.owner_references.iter())
                .any(|owner| owner.controller == Some(true)),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_status_write_by_someone_else_counts_as_another_writer() {
        let attachment: Attachment = serde_json::from_value(json!({"metadata": {"name": "db", "managedFields": [
            {"manager": "vm-operator", "time": "2026-01-03T00:00:00Z"},
            {"manager": FIELD_MANAGER, "subresource": "status", "time": "2026-01-02T00:00:00Z"},
            {"manager": "vsphere-syncer", "subresource": "status", "time": "2026-01-01T00:00:00Z"},
        ]}}))
        .unwrap();
        assert_eq!(attachment.metadata.name, "db");
        assert_eq!(attachment.other_writer.unwrap().0, "vsphere-syncer");
    }
}
