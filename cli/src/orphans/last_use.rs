//! How a volume was last used, and the PV that repeats that.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use volwarden_shared::{
    Key,
    api::OrphanVolume,
    markers::DRIVER,
    views::{PersistentVolume, group::SourceClaim},
};

use crate::names;

pub(super) const FILESYSTEM: &str = "Filesystem";
pub(super) const BLOCK: &str = "Block";

/// `None` is what nothing has recorded.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct LastUse {
    pub id: String,
    pub size: String,
    pub is_file_share: bool,
    /// The PV's.
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub claim: Option<Key>,
    pub claim_labels: BTreeMap<String, String>,
    pub class: Option<String>,
    pub access_modes: Option<Vec<String>>,
    pub volume_mode: Option<String>,
    pub fs_type: Option<String>,
}

fn known(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

impl LastUse {
    /// What the deleted PV said, or else what CNS did.
    pub fn of(orphan: &OrphanVolume) -> Self {
        let status = &orphan.status;
        let mut pv = status.last_persistent_volume.clone().unwrap_or_default();
        let cns = status.last_in_cns.clone().unwrap_or_default();
        // CNS may still describe an earlier PV or claim of the volume.
        if pv.name.is_empty() {
            (pv.name, pv.volume_mode) = (cns.persistent_volume.clone(), cns.volume_mode);
        }
        if pv.labels.is_empty() && cns.persistent_volume == pv.name {
            pv.labels = cns.labels;
        }
        if pv.claim_labels.is_empty() && cns.claim == status.last_claim {
            pv.claim_labels = cns.claim_labels;
        }
        let share_mode = status.file_share.then(|| FILESYSTEM.to_owned());
        Self {
            id: orphan.spec.volume_id.clone(),
            size: status.size.clone(),
            is_file_share: status.file_share,
            name: names::name(&pv.name).unwrap_or_else(|_| made_up_name(orphan)),
            labels: pv.labels,
            claim: claim_key(&status.last_claim),
            claim_labels: pv.claim_labels,
            class: pv.storage_class_name,
            access_modes: Some(pv.access_modes).filter(|modes| !modes.is_empty()),
            volume_mode: known(pv.volume_mode).or(share_mode),
            fs_type: known(pv.fs_type),
        }
    }

    /// As a PV that exists has it.
    pub fn by(pv: &PersistentVolume) -> Self {
        let source = pv.spec.csi.clone().unwrap_or_default();
        let size = pv.spec.capacity.storage.as_str();
        Self {
            id: source.volume_handle,
            size: size.unwrap_or_default().to_owned(),
            is_file_share: pv.is_file(),
            name: pv.metadata.name.clone(),
            labels: SourceClaim::own_labels(pv.metadata.labels.to_map()),
            claim: pv.claim_key(),
            claim_labels: pv.claim_labels(),
            class: Some(pv.spec.storage_class_name.clone()),
            access_modes: Some(pv.spec.access_modes.clone()),
            volume_mode: Some(pv.spec.volume_mode.clone()),
            fs_type: known(source.fs_type),
        }
    }

    /// Whether it is a disk with a file system, of a type that is not known.
    pub fn lacks_fs_type(&self) -> bool {
        let is_mounted = self.volume_mode.as_deref() == Some(FILESYSTEM);
        is_mounted && !self.is_file_share && self.fs_type.is_none()
    }

    /// The driver tells a share from a disk by these, and one writer is safe for any disk.
    pub fn access_modes(&self) -> Vec<String> {
        let usual = if self.is_file_share {
            "ReadWriteMany"
        } else {
            "ReadWriteOnce"
        };
        (self.access_modes.clone()).unwrap_or_else(|| vec![usual.to_owned()])
    }

    /// Under `Retain`, so that a mistake with the new claim cannot delete the disk. It has no labels.
    pub fn persistent_volume(&self, volume_mode: &str) -> Value {
        let kind = if self.is_file_share {
            "vSphere CNS File Volume"
        } else {
            "vSphere CNS Block Volume"
        };
        let mut pv = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolume",
            "metadata": {"name": self.name},
            "spec": {
                "accessModes": self.access_modes(),
                "capacity": {"storage": self.size},
                "csi": {"driver": DRIVER, "volumeHandle": self.id, "volumeAttributes": {"type": kind}},
                "persistentVolumeReclaimPolicy": "Retain",
                "storageClassName": self.class.as_deref().unwrap_or_default(),
                "volumeMode": volume_mode,
            },
        });
        if let Some(fs_type) = &self.fs_type {
            pv["spec"]["csi"]["fsType"] = json!(fs_type);
        }
        if let Some(claim) = &self.claim {
            pv["spec"]["claimRef"] = json!({"namespace": claim.namespace, "name": claim.name});
        }
        pv
    }
}

pub(super) fn made_up_name(orphan: &OrphanVolume) -> String {
    format!("recovered-{}", orphan.metadata.name)
}

/// CNS takes any text for a name, and these become part of a URL.
fn claim_key(text: &str) -> Option<Key> {
    let (namespace, name) = text.split_once('/')?;
    let (namespace, name) = (names::name(namespace).ok()?, names::name(name).ok()?);
    Some(Key::new(namespace, name))
}
