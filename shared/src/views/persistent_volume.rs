use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Claim, claim::Requests};
use crate::{Key, Kind, Meta, markers, or_default, view};

/// A PersistentVolume of any driver. Indexed by CNS volume id, or by path if it is in-tree, and by
/// the key of its holder, as text.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PersistentVolume {
    pub metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    pub spec: PersistentVolumeSpec,
    #[serde(deserialize_with = "or_default")]
    pub status: PersistentVolumeStatus,
}

view!(
    PersistentVolume,
    Kind { group: "", versions: &["v1"], name: "PersistentVolume", plural: "persistentvolumes" },
    index: |volume| {
        let name = volume.volume_id().or(volume.in_tree_path()).map(str::to_owned);
        name.into_iter().chain(volume.holder().map(|holder| holder.vm().to_string()))
    },
);

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolumeSpec {
    #[serde(deserialize_with = "crate::meta::small_list")]
    pub access_modes: Vec<String>,
    pub capacity: Requests,
    pub claim_ref: Option<ClaimRef>,
    pub csi: Option<CsiSource>,
    pub persistent_volume_reclaim_policy: ReclaimPolicy,
    #[serde(deserialize_with = "or_default")]
    pub storage_class_name: String,
    pub volume_mode: String,
    pub vsphere_volume: Option<InTreeSource>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum ReclaimPolicy {
    Delete,
    #[default]
    #[serde(other)]
    Retain,
}

/// A disk as the in-tree plugin named it, before the CSI driver.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InTreeSource {
    pub volume_path: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct PersistentVolumeStatus {
    pub phase: VolumePhase,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum VolumePhase {
    Available,
    Bound,
    Released,
    Failed,
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ClaimRef {
    pub namespace: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiSource {
    pub driver: String,
    pub fs_type: String,
    pub volume_handle: String,
    #[serde(deserialize_with = "or_default")]
    pub volume_attributes: VolumeAttributes,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct VolumeAttributes {
    #[serde(rename = "storagePolicyID")]
    pub storage_policy_id: Option<String>,
}

/// What it takes to rebuild the record of a disk that is out of CNS. It is kept on the
/// PersistentVolume, which no tenant can write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DiskHolder {
    /// The PersistentVolume's. A copy may be of another disk or in another cluster, and is not believed.
    pub uid: String,
    #[serde(rename = "diskUUID")]
    pub disk_uuid: String,
    pub disk_path: String,
    pub namespace: String,
    /// Empty for a disk that no VM holds.
    pub vm_name: String,
    #[serde(rename = "vmInstanceUUID")]
    pub vm_instance_uuid: String,
    pub vcenter: String,
    #[serde(rename = "storagePolicyID")]
    pub storage_policy_id: String,
}

impl DiskHolder {
    pub fn vm(&self) -> Key {
        Key::new(&self.namespace, &self.vm_name)
    }

    pub fn is(&self, vm: &Key, instance_uuid: &str) -> bool {
        self.vm() == *vm && self.vm_instance_uuid == instance_uuid
    }
}

impl PersistentVolume {
    /// Whether it says that its disk may be out of CNS, even in words that cannot be read.
    pub fn is_protected(&self) -> bool {
        (self.metadata.annotations).contains_key(markers::persistent_volume::HOLDER)
    }

    pub fn holder(&self) -> Option<DiskHolder> {
        let text = self
            .metadata
            .annotation(markers::persistent_volume::HOLDER)?;
        let holder: DiskHolder = serde_json::from_str(text).ok()?;
        (holder.uid == self.metadata.uid && !holder.disk_uuid.is_empty()).then_some(holder)
    }

    /// The CNS volume id, if the vSphere CSI driver serves this volume.
    pub fn volume_id(&self) -> Option<&str> {
        let csi = self
            .spec
            .csi
            .as_ref()
            .filter(|csi| csi.driver == markers::DRIVER)?;
        Some(&csi.volume_handle)
    }

    pub fn in_tree_path(&self) -> Option<&str> {
        Some(&self.spec.vsphere_volume.as_ref()?.volume_path)
    }

    pub fn claim_key(&self) -> Option<Key> {
        self.spec
            .claim_ref
            .as_ref()
            .map(|claim| Key::new(&claim.namespace, &claim.name))
    }

    /// The labels of its claim, or of its last one, as far as they were noted on it.
    pub fn claim_labels(&self) -> BTreeMap<String, String> {
        let noted = self
            .metadata
            .annotation(markers::persistent_volume::CLAIM_LABELS);
        let labels = noted.and_then(|text| serde_json::from_str(text).ok());
        labels.unwrap_or_default()
    }

    /// Whether the two point at each other. The UID keeps a claim from borrowing another's volume.
    pub fn is_bound_to(&self, claim: &Claim) -> bool {
        claim.spec.volume_name == self.metadata.name
            && self.spec.claim_ref.as_ref().is_some_and(|to| {
                (&to.namespace, &to.name, &to.uid)
                    == (
                        &claim.metadata.namespace,
                        &claim.metadata.name,
                        &claim.metadata.uid,
                    )
            })
    }

    /// Whether several machines may use it at once.
    pub fn is_shared(&self) -> bool {
        self.spec
            .access_modes
            .iter()
            .any(|mode| mode == "ReadWriteMany" || mode == "ReadOnlyMany")
    }

    /// Whether it is a file share. A shared volume in `Block` mode is a multi-writer disk instead.
    pub fn is_file(&self) -> bool {
        self.is_shared() && self.spec.volume_mode != "Block"
    }
}
