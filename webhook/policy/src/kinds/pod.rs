//! Pods. They are only ever warned: the claim may be on its way back, and the Pod then starts by itself.

use serde::Deserialize;
use volwarden_shared::views::VmVolume;
use volwarden_shared::{Kind, Meta, or_default, view};

use super::Violation;
use crate::review::{Change, Write};
use crate::{Cluster, Rule};

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct Pod {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: Spec,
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

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Spec {
    /// A Pod names a claim as a VM does.
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<VmVolume>,
}

pub(crate) fn validate(write: &Write<Pod>, cluster: &Cluster) -> Vec<Violation> {
    let Change::Create(pod) = &write.change else {
        return Vec::new();
    };
    let volumes = pod.spec.volumes.iter().enumerate();
    let held = volumes.filter_map(|(index, volume)| {
        let held_disk =
            cluster.held_disk_of_claim(&pod.metadata.namespace, volume.claim_name()?)?;
        let field = super::claim_field(index);
        let violation = held_disk.forbids(Rule::ClaimHeld, field, "the Pod cannot start");
        Some(violation.only_warning(true))
    });
    held.collect()
}
