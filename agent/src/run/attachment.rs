//! The agent's own check that a volume is attached here. It does not take the request's word.

use serde::Deserialize;
use volwarden_shared::{Kind, Meta, api::FreezeVolume, markers::DRIVER, or_default, view};

use crate::host::sha256;

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct VolumeAttachment {
    metadata: Meta,
    spec: Spec,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

view!(
    VolumeAttachment,
    Kind {
        group: "storage.k8s.io",
        versions: &["v1"],
        name: "VolumeAttachment",
        plural: "volumeattachments"
    },
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    attacher: String,
    node_name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    attached: bool,
    #[serde(deserialize_with = "or_default")]
    attachment_metadata: Published,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Published {
    #[serde(rename = "diskUUID")]
    disk_uuid: String,
}

/// The name that Kubernetes gives the attachment of this volume to this node.
pub(super) fn name(volume: &FreezeVolume, node: &str) -> String {
    let key = format!("{}{DRIVER}{node}", volume.volume_handle);
    format!("csi-{}", sha256(&key))
}

impl VolumeAttachment {
    /// How it differs from what the request says.
    pub fn objection(&self, volume: &FreezeVolume, node: &str) -> Option<&'static str> {
        if self.spec.node_name != node || self.spec.attacher != DRIVER {
            Some("is for another node or driver")
        } else if self.metadata.name != volume.attachment
            || self.metadata.uid != volume.attachment_uid
        {
            Some("is not the one that the request names")
        } else if !self.status.attached || self.metadata.is_terminating() {
            Some("is being attached or detached")
        } else if self.status.attachment_metadata.disk_uuid != volume.disk_uuid {
            Some("names another disk")
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_part_of_an_attachment_must_match() {
        let volume = FreezeVolume {
            attachment: "csi-1".to_owned(),
            attachment_uid: "u".to_owned(),
            disk_uuid: "ab".to_owned(),
            ..FreezeVolume::default()
        };
        let good = json!({
            "metadata": {"name": "csi-1", "uid": "u", "deletionTimestamp": null},
            "spec": {"attacher": DRIVER, "nodeName": "here"},
            "status": {"attached": true, "attachmentMetadata": {"diskUUID": "ab"}},
        });
        let objection = |it| {
            VolumeAttachment::deserialize(it)
                .unwrap()
                .objection(&volume, "here")
        };
        assert_eq!(objection(good.clone()), None);
        for (field, value) in [
            ("/metadata/name", json!("csi-2")),
            ("/metadata/uid", json!("v")),
            ("/metadata/deletionTimestamp", json!("2026-01-01T00:00:00Z")),
            ("/spec/attacher", json!("other")),
            ("/spec/nodeName", json!("there")),
            ("/status/attached", json!(false)),
            ("/status/attachmentMetadata/diskUUID", json!("cd")),
        ] {
            let mut bad = good.clone();
            *bad.pointer_mut(field).unwrap() = value;
            assert!(objection(bad).is_some(), "{field}");
        }
    }
}
