//! The kinds that only sync reads.

use serde::Deserialize;
use volwarden_shared::{Key, Kind, Meta, View, or_default, views::InTreeSource};

/// What a pod mounts, and nothing else: a cluster can have very many.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "PodObject")]
pub struct Pod {
    pub metadata: Meta,
    /// Empty unless the pod is running.
    claims: Box<[String]>,
    /// Its inline in-tree disks, which have no PV.
    pub paths: Box<[String]>,
}

impl Pod {
    /// The claims that it uses, if it is running.
    pub fn claims(&self) -> impl Iterator<Item = Key> {
        let key = |name| Key::new(&self.metadata.namespace, name);
        self.claims.iter().map(key)
    }
}

impl View for Pod {
    const KIND: Kind = Kind {
        group: "",
        versions: &["v1"],
        name: "Pod",
        plural: "pods",
    };

    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut Meta {
        &mut self.metadata
    }

    /// Each claim's key, and each inline path.
    fn index_terms(&self) -> Vec<String> {
        let claims = self.claims().map(|claim| claim.to_string());
        claims.chain(self.paths.iter().cloned()).collect()
    }

    fn is_worth_caching(&self) -> bool {
        !(self.claims.is_empty() && self.paths.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodObject {
    metadata: PodName,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodName {
    namespace: String,
    name: String,
    resource_version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodSpec {
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<PodVolume>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PodVolume {
    persistent_volume_claim: Option<ClaimName>,
    vsphere_volume: Option<InTreeSource>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimName {
    claim_name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
}

impl From<PodObject> for Pod {
    fn from(pod: PodObject) -> Self {
        let (mut claims, mut paths) = (Vec::new(), Vec::new());
        for volume in pod.spec.volumes {
            if pod.status.phase == "Running" {
                claims.extend(volume.persistent_volume_claim.map(|claim| claim.claim_name));
            }
            paths.extend(volume.vsphere_volume.map(|disk| disk.volume_path));
        }
        Self {
            metadata: Meta {
                namespace: pod.metadata.namespace,
                name: pod.metadata.name,
                resource_version: pod.metadata.resource_version,
                ..Meta::default()
            },
            claims: claims.into(),
            paths: paths.into(),
        }
    }
}
