//! What a deleted PV said of its volume. CNS records little of it, and may soon forget the rest.

use std::{collections::BTreeMap, convert::Infallible, future::pending, time::Duration};

use futures::StreamExt;
use kube::Client;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::sleep;
use tracing::warn;
use volwarden_shared::api::{LastPersistentVolume, OrphanVolume, OrphanVolumeStatus};
use volwarden_shared::markers::orphan::LAST_VOLUME;
use volwarden_shared::views::{PersistentVolume, group::SourceClaim};
use volwarden_shared::{Key, ObjectError, Objects, deletions};

use super::cluster::is_departing;
use super::settings::Settings;
use crate::names::object_name;
use crate::runner::backoff;

/// Annotations may take 256 KiB in all, and a note that is refused would lose the volume's mode too.
const LONGEST_LABELS: usize = 64 * 1024;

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
        let (spec, claim) = (&volume.spec, volume.claim_key());
        let (csi, size) = (spec.csi.as_ref(), spec.capacity.storage.as_str());
        Self {
            volume: LastPersistentVolume {
                name: volume.metadata.name.clone(),
                access_modes: spec.access_modes.clone(),
                volume_mode: spec.volume_mode.clone(),
                fs_type: csi.map(|csi| csi.fs_type.clone()).unwrap_or_default(),
                storage_class_name: Some(spec.storage_class_name.clone()),
                labels: worth_noting(volume.metadata.labels.to_map()),
                claim_labels: worth_noting(volume.claim_labels()),
            },
            claim: claim.map(|claim| claim.to_string()).unwrap_or_default(),
            size: size.unwrap_or_default().to_owned(),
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

fn worth_noting(labels: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let labels = Some(SourceClaim::own_labels(labels));
    let fitting = labels.filter(|it| json!(it).to_string().len() <= LONGEST_LABELS);
    fitting.unwrap_or_default()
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

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// Starts an OrphanVolume from a PV's deletion itself, and runs until dropped.
///
/// The CSI driver's syncer takes such a volume out of CNS at once, and then nothing lists it. So every
/// replica does this, leader or not: it needs no vCenter, and only one creation can succeed.
pub async fn record_deletions(client: Client, settings: &Settings) -> Infallible {
    if settings.enabled {
        let records = Objects::new(client.clone());
        let at_once = settings.concurrency.get();
        let each = |volume| note_without_fail(&records, volume);
        deletions(client).for_each_concurrent(at_once, each).await;
    }
    pending().await
}

async fn note_without_fail(records: &Objects<OrphanVolume>, volume: PersistentVolume) {
    let Some(id) = volume.volume_id() else { return };
    if object_name(id).is_empty() || !may_outlive(&volume) {
        return;
    }
    let mut failures = 0;
    while let Err(error) = note(records, id, &Departure::of(&volume)).await {
        warn!(volume = id, %error, "cannot record a deleted PV");
        if error.status().is_some_and(|status| status.code == 422) {
            return;
        }
        failures += 1;
        sleep(backoff(failures, LONGEST_BACKOFF)).await;
    }
}

async fn note(
    records: &Objects<OrphanVolume>,
    id: &str,
    departure: &Departure,
) -> Result<(), ObjectError> {
    match records.create("", manifest(id, Some(departure))).await {
        Err(error) if error.status().is_some_and(|status| status.code == 409) => {}
        created => return created.map(drop),
    }
    // A leader that has not heard of the deletion may have found the volume first.
    match records.get(&Key::cluster(object_name(id))).await? {
        Some(record) if record.spec.volume_id == id && Departure::noted_on(&record).is_none() => {
            let patch = record.metadata.patch();
            let patch = patch.annotation(LAST_VOLUME, Some(&departure.to_note()));
            records.mark(&patch).await.map(drop)
        }
        _ => Ok(()),
    }
}
