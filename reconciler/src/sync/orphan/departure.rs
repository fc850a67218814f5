//! What a deleted PV said of its volume. CNS records little of it, and may soon forget the rest.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use volwarden_shared::{
    api::{LastPersistentVolume, OrphanVolume, OrphanVolumeStatus},
    markers::orphan::LAST_VOLUME,
    views::PersistentVolume,
};

use crate::sync::{cluster::is_departing, object_name};

/// It is kept in an annotation, which unlike a status is stored by a creation and by a restore.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default)]
pub struct Departure {
    #[serde(flatten)]
    volume: LastPersistentVolume,
    /// As `namespace/name`.
    #[serde(skip_serializing_if = "String::is_empty")]
    claim: String,
    pub size: String,
    /// Known only of a disk that was given to a VM.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub path: String,
}

impl Departure {
    pub fn of(volume: &PersistentVolume) -> Self {
        let spec = &volume.spec;
        Self {
            volume: LastPersistentVolume {
                name: volume.metadata.name.clone(),
                access_modes: spec.access_modes.clone(),
                volume_mode: spec.volume_mode.clone(),
                fs_type: spec
                    .csi
                    .as_ref()
                    .map(|csi| csi.fs_type.clone())
                    .unwrap_or_default(),
            },
            claim: volume
                .claim_key()
                .map(|claim| claim.to_string())
                .unwrap_or_default(),
            size: spec
                .capacity
                .storage
                .as_str()
                .unwrap_or_default()
                .to_owned(),
            path: volume.holder().unwrap_or_default().disk_path,
        }
    }

    pub fn noted_on(record: &OrphanVolume) -> Option<Self> {
        serde_json::from_str(record.metadata.annotation(LAST_VOLUME)?).ok()
    }

    pub fn to_note(&self) -> String {
        json!(self).to_string()
    }

    pub fn copy_to(&self, status: &mut OrphanVolumeStatus) {
        status.last_persistent_volume = Some(self.volume.clone());
        if !self.claim.is_empty() {
            status.last_claim.clone_from(&self.claim);
        }
    }
}

/// Whether the disk of a deleted PV may remain with nothing in CNS to show for it. The driver
/// deletes a departing one, unless it was out of CNS, and its syncer leaves that one listed.
pub fn may_outlive(volume: &PersistentVolume) -> bool {
    !is_departing(volume) || volume.is_protected()
}

/// A new OrphanVolume.
pub fn manifest(id: &str, departure: Option<&Departure>) -> Value {
    let annotations = departure.map(|departure| json!({LAST_VOLUME: departure.to_note()}));
    json!({
        "metadata": {"name": object_name(id), "annotations": annotations},
        "spec": {"volumeID": id},
    })
}
