//! The agent's own check that a volume is attached here. It does not take the request's word.

use volwarden_shared::{api::FreezeVolume, markers::DRIVER, sha256, views::NodeAttachment};

/// The name that Kubernetes gives the attachment of this volume to this node.
pub(super) fn name(volume: &FreezeVolume, node: &str) -> String {
    let key = format!("{}{DRIVER}{node}", volume.volume_handle);
    format!("csi-{}", sha256(&key, 64))
}

/// How it differs from what the request says.
pub(super) fn objection(
    found: &NodeAttachment,
    volume: &FreezeVolume,
    node: &str,
) -> Option<&'static str> {
    let meta = &found.metadata;
    if found.node() != node || !found.is_ours() {
        Some("is for another node or driver")
    } else if meta.name != volume.attachment || meta.uid != volume.attachment_uid {
        Some("is not the one that the request names")
    } else if !found.is_attached() {
        Some("is being attached or detached")
    } else if found.disk_uuid() != Some(&volume.disk_uuid) {
        Some("names another disk")
    } else {
        None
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
        let objection = |it| objection(&serde_json::from_value(it).unwrap(), &volume, "here");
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
