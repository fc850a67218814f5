//! Stores a volume's status, with its markers on whichever side of the write keeps it protected (S2).

use serde_json::json;
use tracing::info;
use volwarden_shared::{
    View,
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState},
    conditions::Condition,
    markers::volume_info as marker,
};

use super::Error;
use crate::ownership::{
    Job,
    plan::{claim_markers, record_markers},
    world::{Volume, World},
};

/// Every write names the version that came before it, so two writers cannot both succeed (S3).
pub(super) async fn store(
    job: &Job,
    world: &World,
    volume: &Volume,
    status: &CsiVolumeInfoStatus,
) -> Result<CsiVolumeInfo, Error> {
    let mut record = match &volume.record {
        Some(record) => record.clone(),
        None => create(job, world, volume, status).await?,
    };
    let leaving_cns =
        !record.is_out_of_cns() && status.ownership_state != OwnershipState::CsiManaged;
    if leaving_cns {
        record = mark_record(job, rebind(job, record, volume).await?, status).await?;
        if record.metadata.is_terminating() && !record.metadata.has_finalizer(marker::FINALIZER) {
            return Err(Error::Gone("the volume's record".to_owned()));
        }
        mark_claim(job, volume, status).await?;
    }
    if record.status != *status {
        let before = record.ready().cloned();
        record = job
            .context
            .volume_infos
            .live
            .replace_status(&record.metadata, status)
            .await?;
        announce(job, volume, &record, before.as_ref());
    }
    if leaving_cns {
        return Ok(record);
    }
    // The record's finalizer goes last: while it is there, a crash leaves a sign of unfinished work.
    mark_claim(job, volume, status).await?;
    mark_record(job, record, status).await
}

async fn create(
    job: &Job,
    world: &World,
    volume: &Volume,
    status: &CsiVolumeInfoStatus,
) -> Result<CsiVolumeInfo, Error> {
    let owner = &volume
        .persistent_volume
        .as_ref()
        .ok_or_else(|| Error::Gone("its PersistentVolume".to_owned()))?
        .metadata;
    let key = CsiVolumeInfo::key(&world.key.namespace, volume.id.as_str());
    let record = json!({
        "metadata": {
            "name": key.name,
            "labels": {marker::DISK_UUID: status.disk_uuid},
            "finalizers": [marker::FINALIZER],
            "ownerReferences": [{
                "apiVersion": "v1", "kind": "PersistentVolume", "name": owner.name, "uid": owner.uid, "controller": true,
            }],
        },
        "spec": {"volumeID": volume.id.as_str(), "pvName": owner.name, "pvcName": volume.claim_name},
    });
    Ok(job
        .context
        .volume_infos
        .live
        .create(&key.namespace, record)
        .await?)
}

/// A retained PersistentVolume may have been bound to a new claim since the record was made.
async fn rebind(job: &Job, record: CsiVolumeInfo, volume: &Volume) -> Result<CsiVolumeInfo, Error> {
    if volume.claim.is_none() || record.spec.pvc_name == volume.claim_name {
        return Ok(record);
    }
    let patch = json!({"metadata": {"resourceVersion": record.metadata.resource_version}, "spec": {"pvcName": volume.claim_name}});
    Ok(job
        .context
        .volume_infos
        .live
        .patch(&record.metadata.key(), &patch)
        .await?)
}

async fn mark_record(
    job: &Job,
    record: CsiVolumeInfo,
    status: &CsiVolumeInfoStatus,
) -> Result<CsiVolumeInfo, Error> {
    match record_markers(&record, status) {
        Some(patch) => Ok(job.context.volume_infos.live.mark(&patch).await?),
        None => Ok(record),
    }
}

async fn mark_claim(job: &Job, volume: &Volume, status: &CsiVolumeInfoStatus) -> Result<(), Error> {
    if let Some(patch) = volume
        .claim
        .as_ref()
        .and_then(|claim| claim_markers(claim, status))
    {
        job.context.claims.live.mark(&patch).await?;
    }
    Ok(())
}

/// Tells of a new state or cause, on the claim, where its user looks, and on the record.
fn announce(job: &Job, volume: &Volume, record: &CsiVolumeInfo, before: Option<&Condition>) {
    let Some(ready) = record
        .ready()
        .filter(|ready| before.is_none_or(|before| before.reason != ready.reason))
    else {
        return;
    };
    info!(volume = %volume.id, claim = volume.claim_name, reason = ready.reason, "{}", ready.message);
    let routine = ready.holds() || crate::ownership::cause::is_routine(&ready.reason);
    event(job, record, ready, routine);
    if let Some(claim) = &volume.claim {
        event(job, claim, ready, routine);
    }
}

fn event(job: &Job, object: &impl View, ready: &Condition, routine: bool) {
    if routine {
        job.context
            .events
            .normal(object, &ready.reason, &ready.message);
    } else {
        job.context
            .events
            .warning(object, &ready.reason, &ready.message);
    }
}
