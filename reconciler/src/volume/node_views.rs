//! What Kubernetes says of a node and its VM.

use serde::Deserialize;
use volwarden_shared::{Kind, Meta, markers, or_default, view};

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Node {
    pub metadata: Meta,
    spec: NodeSpec,
    status: NodeStatus,
}

view!(
    Node,
    Kind {
        group: "",
        versions: &["v1"],
        name: "Node",
        plural: "nodes"
    }
);

impl Node {
    pub fn is_ready(&self) -> bool {
        let mut conditions = self.status.conditions.iter();
        conditions.any(|it| it.r#type == "Ready" && it.status == "True")
    }

    /// Whether the kubelet or the attach-detach controller counts the volume as this node's.
    pub fn lists(&self, handle: &str) -> bool {
        let attached = self.status.volumes_attached.iter().map(|it| &it.name);
        let mut names = attached.chain(&self.status.volumes_in_use);
        names.any(|name| name.ends_with(handle))
    }
}

/// The BIOS UUID of a node's VM. Drivers before v2.5 give the node's name instead, and another cloud provider may own `providerID`.
pub fn bios_uuid(
    csi_node: Option<&CsiNode>,
    node: Option<&Node>,
    attachers: Option<&str>,
) -> Option<String> {
    let provided = node.and_then(|it| it.spec.provider_id.strip_prefix("vsphere://"));
    let ids = [csi_node.and_then(CsiNode::id), provided, attachers];
    let is_uuid =
        |id: &&str| id.len() == 36 && id.bytes().all(|it| it == b'-' || it.is_ascii_hexdigit());
    ids.into_iter()
        .flatten()
        .find(is_uuid)
        .map(str::to_ascii_lowercase)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct NodeSpec {
    #[serde(rename = "providerID")]
    provider_id: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Vec<NodeCondition>,
    volumes_attached: Vec<AttachedVolume>,
    volumes_in_use: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct NodeCondition {
    r#type: String,
    status: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct AttachedVolume {
    name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct CsiNode {
    pub metadata: Meta,
    spec: CsiNodeSpec,
}

view!(
    CsiNode,
    Kind {
        group: "storage.k8s.io",
        versions: &["v1"],
        name: "CSINode",
        plural: "csinodes"
    }
);

impl CsiNode {
    /// `None` unless the vSphere driver runs there.
    pub fn id(&self) -> Option<&str> {
        let ours = self
            .spec
            .drivers
            .iter()
            .find(|it| it.name == markers::DRIVER);
        Some(&ours?.node_id)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct CsiNodeSpec {
    #[serde(deserialize_with = "or_default")]
    drivers: Vec<Driver>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Driver {
    name: String,
    #[serde(rename = "nodeID")]
    node_id: String,
}
