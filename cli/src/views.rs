//! The built-in kinds that say who uses a volume, and where, and what commands ask of a move.

use serde::Deserialize;
use serde_json::Value;
use volwarden_shared::{Kind, Meta, api::VolumeMove, view};

use crate::members::{items, text};

pub(crate) const fn kind(group: &'static str, name: &'static str, plural: &'static str) -> Kind {
    Kind {
        group,
        versions: &["v1"],
        name,
        plural,
    }
}

pub(crate) fn meta(object: &Value) -> Meta {
    Meta::deserialize(&object["metadata"]).unwrap_or_default()
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Pod {
    pub metadata: Meta,
    pub claims: Vec<String>,
    pub has_ended: bool,
}

view!(Pod, kind("", "Pod", "pods"));

impl From<Value> for Pod {
    fn from(object: Value) -> Self {
        let metadata = meta(&object);
        let ephemeral = items(&object["spec"]["volumes"])
            .filter(|volume| volume["ephemeral"].is_object())
            .map(|volume| format!("{}-{}", metadata.name, text(&volume["name"])));
        let phase = object["status"]["phase"].as_str();
        Self {
            claims: named_claims(&object["spec"]).chain(ephemeral).collect(),
            has_ended: matches!(phase, Some("Succeeded" | "Failed")),
            metadata,
        }
    }
}

pub(crate) fn named_claims(pod_spec: &Value) -> impl Iterator<Item = String> {
    items(&pod_spec["volumes"]).map(|volume| text(&volume["persistentVolumeClaim"]["claimName"]))
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Node {
    pub metadata: Meta,
    /// Its VM's. Empty if another cloud provider names the node.
    pub bios_uuid: String,
    pub is_ready: bool,
}

view!(Node, kind("", "Node", "nodes"));

impl From<Value> for Node {
    fn from(object: Value) -> Self {
        let id = text(&object["spec"]["providerID"]);
        let is_ready = |it: &Value| it["type"] == "Ready" && it["status"] == "True";
        Self {
            metadata: meta(&object),
            bios_uuid: id.strip_prefix("vsphere://").unwrap_or_default().to_owned(),
            is_ready: items(&object["status"]["conditions"]).any(is_ready),
        }
    }
}

/// Whether it may yet move its volume.
pub(crate) fn is_live(it: &VolumeMove) -> bool {
    !it.spec.dry_run && !it.has_ended()
}

pub(crate) fn targets(it: &VolumeMove) -> impl Iterator<Item = &String> {
    std::iter::once(&it.spec.datastore).chain(&it.spec.other_datastores)
}
