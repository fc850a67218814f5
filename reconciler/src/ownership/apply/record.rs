//! Stores a volume's status, with its markers on whichever side of the write keeps it protected (S2).

use serde_json::json;
use tracing::info;
use volwarden_shared::{
    Meta, View,
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState},
    conditions::{self, Condition},
    markers::{persistent_volume::HOLDER, volume_info as marker},
};

use super::Error;
use crate::ownership::{
    Job,
    cause::{POLICY_LOST, is_routine},
    plan::{claim_markers, holder_mark, record_markers},
    step::HolderMark,
    world::{Volume, World},
};

/// Every write names the version that came before it, so two writers cannot both succeed (S3).
pub(super) async fn store(
    job: &Job,
    world: &World,
    volume: &Volume,
    status: &CsiVolumeInfoStatus,
) -> Result<CsiVolumeInfo, Error> {
    let recorded_out = (volume.record.as_ref())
        .is_some_and(|record| record.status.ownership_state != OwnershipState::CsiManaged);
    let leaving_cns = !recorded_out && status.ownership_state != OwnershipState::CsiManaged;
    let holder = holder_mark(world, volume, status);
    if leaving_cns {
        mark_volume(job, volume, holder.as_ref()).await?;
    }
    let mut record = match &volume.record {
        Some(record) => record.clone(),
        None => create(job, world, volume, status).await?,
    };
    if leaving_cns {
        record = mark_record(job, rebind(job, record, volume).await?, status).await?;
        if record.metadata.is_terminating() && !record.metadata.has_finalizer(marker::FINALIZER) {
            return Err(Error::Gone("the volume's record".to_owned()));
        }
        mark_claim(job, volume, status).await?;
    }
    if record.status != *status {
        let before = record.status.conditions.clone();
        record = job
            .context
            .volume_infos
            .live
            .replace_status(&record.metadata, status)
            .await?;
        announce(job, volume, &record, &before);
    }
    if leaving_cns {
        return Ok(record);
    }
    // The record's finalizer goes last: while it is there, a crash leaves a sign of unfinished work.
    mark_volume(job, volume, holder.as_ref()).await?;
    mark_claim(job, volume, status).await?;
    mark_record(job, record, status).await
}

pub(super) async fn unmark(job: &Job, world: &World, volume: &Volume) -> Result<(), Error> {
    let in_cns = CsiVolumeInfoStatus::default();
    mark_volume(job, volume, holder_mark(world, volume, &in_cns).as_ref()).await?;
    mark_claim(job, volume, &in_cns).await?;
    match &volume.record {
        Some(record) => discard(job, &record.metadata).await,
        None => Ok(()),
    }
}

pub(super) async fn discard(job: &Job, record: &Meta) -> Result<(), Error> {
    let records = &job.context.volume_infos.live;
    let released = match record
        .patch()
        .finalizer(marker::FINALIZER, false)
        .if_needed()
    {
        Some(patch) => &records.mark(&patch).await?.metadata,
        None => record,
    };
    Ok(records.delete(released).await?)
}

/// Names no version, since the PersistentVolume came from a cache. A write that lands late is put
/// right when its change is seen.
pub(super) async fn mark_volume(
    job: &Job,
    volume: &Volume,
    mark: Option<&HolderMark>,
) -> Result<(), Error> {
    let (Some(persistent_volume), Some(mark)) = (&volume.persistent_volume, mark) else {
        return Ok(());
    };
    let holder = match mark {
        HolderMark::Set(holder) => Some(json!(holder).to_string()),
        HolderMark::Clear => None,
    };
    let meta = &persistent_volume.metadata;
    let patch = json!({"metadata": {"uid": meta.uid, "annotations": {HOLDER: holder}}});
    job.context.volumes.live.patch(&meta.key(), &patch).await?;
    Ok(())
}

async fn create(
    job: &Job,
    world: &World,
    volume: &Volume,
    status: &CsiVolumeInfoStatus,
) -> Result<CsiVolumeInfo, Error> {
    let key = CsiVolumeInfo::key(&world.key.namespace, volume.id.as_str());
    // A disk whose PersistentVolume was forced away still has to be brought back.
    let owner = volume
        .persistent_volume
        .as_ref()
        .map(|owner| &owner.metadata);
    let owners = owner.map(|owner| {
        json!([{"apiVersion": "v1", "kind": "PersistentVolume", "name": owner.name, "uid": owner.uid, "controller": true}])
    });
    let pv_name = owner.map_or("", |owner| &owner.name);
    let record = json!({
        "metadata": {
            "name": key.name,
            "labels": {marker::DISK_UUID: status.disk_uuid},
            "finalizers": [marker::FINALIZER],
            "ownerReferences": owners,
        },
        "spec": {"volumeID": volume.id.as_str(), "pvName": pv_name, "pvcName": volume.claim_name},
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
fn announce(job: &Job, volume: &Volume, record: &CsiVolumeInfo, before: &[Condition]) {
    for kind in [CsiVolumeInfo::READY, POLICY_LOST] {
        let earlier = conditions::find(before, kind);
        let Some(news) = conditions::find(&record.status.conditions, kind)
            .filter(|now| earlier.is_none_or(|earlier| earlier.reason != now.reason))
        else {
            continue;
        };
        info!(volume = %volume.id, claim = volume.claim_name, reason = news.reason, "{}", news.message);
        let routine = kind == CsiVolumeInfo::READY && (news.holds() || is_routine(&news.reason));
        event(job, record, news, routine);
        if let Some(claim) = &volume.claim {
            event(job, claim, news, routine);
        }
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
