//! A pod, as a repair reads it.

use serde::Deserialize;
use volwarden_shared::views::InTreeSource;
use volwarden_shared::{Kind, Meta, view};

/// Unlike sync's view, this counts a pod from the moment that it has a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Meta,
    spec: PodSpec,
    status: PodStatus,
}

view!(
    Pod,
    Kind {
        group: "",
        versions: &["v1"],
        name: "Pod",
        plural: "pods"
    }
);

impl Pod {
    /// `claim` must be in the pod's namespace. `path` is an in-tree disk's.
    pub fn uses(&self, node: &str, claim: Option<&str>, path: Option<&str>) -> bool {
        let names_it = |volume: &PodVolume| {
            let ephemeral = (volume.ephemeral.as_ref())
                .map(|_| format!("{}-{}", self.metadata.name, volume.name));
            let named = (volume.persistent_volume_claim.as_ref()).map(|it| it.claim_name.clone());
            let inline = volume.vsphere_volume.as_ref();
            named
                .or(ephemeral)
                .is_some_and(|it| Some(it.as_str()) == claim)
                || inline.is_some_and(|it| Some(it.volume_path.as_str()) == path)
        };
        self.spec.node_name == node
            && !matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
            && self.spec.volumes.iter().any(names_it)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    node_name: String,
    volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    name: String,
    persistent_volume_claim: Option<ClaimName>,
    ephemeral: Option<Ephemeral>,
    vsphere_volume: Option<InTreeSource>,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimName {
    claim_name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
struct Ephemeral {}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}
