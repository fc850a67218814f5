//! Starts an OrphanVolume from a PV's deletion itself.
//!
//! The CSI driver's syncer takes such a volume out of CNS at once, and then nothing lists it. So every
//! replica does this, leader or not: it needs no vCenter, and only one creation can succeed.

use std::{convert::Infallible, future::pending, time::Duration};

use futures::StreamExt;
use kube::Client;
use tokio::time::sleep;
use tracing::warn;
use volwarden_shared::{
    Key, ObjectError, Objects, api::OrphanVolume, deletions, markers::orphan::LAST_VOLUME,
    views::PersistentVolume,
};

use super::{
    Settings, object_name,
    orphan::{self, Departure},
};
use crate::queue::backoff;

const LONGEST_BACKOFF: Duration = Duration::from_secs(30);

/// Runs until dropped.
pub async fn witness(client: Client, settings: &Settings) -> Infallible {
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
    if object_name(id).is_empty() || !orphan::may_outlive(&volume) {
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
    match records
        .create("", orphan::manifest(id, Some(departure)))
        .await
    {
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
