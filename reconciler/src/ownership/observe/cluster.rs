//! Reads a world's Kubernetes objects.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::{TryFutureExt, future::try_join_all};
use volwarden_shared::{
    Key, ObjectError,
    api::CsiVolumeInfo,
    views::{Claim, PersistentVolume, Vm},
};
use volwarden_vsphere::VolumeId;

use super::traces;
use crate::ownership::{
    Job,
    cause::Cause,
    world::{Volume, World},
};

/// A claim, the PersistentVolume that points back at it (S7), and their volume's id.
type Binding = (Claim, PersistentVolume, VolumeId);

pub(super) async fn read_vm(job: &Job, world: &mut World) -> Result<(), ObjectError> {
    let (vm, attachment) = tokio::try_join!(
        job.vms.live.get(&world.key),
        job.attachments.live.get(&world.key)
    )?;
    let own_uuid = vm.as_ref().and_then(Vm::instance_uuid);
    world.superseded = own_uuid.is_some_and(|uuid| uuid != world.instance_uuid);
    world.vm = vm.filter(|_| !world.superseded);
    world.attachment =
        attachment.filter(|attachment| attachment.spec.instance_uuid == world.instance_uuid);

    let mut remembered = traces::unrecorded_volumes(job, world);
    remembered.extend(remembered_volumes(job, world));
    let specified = world
        .attachment
        .iter()
        .flat_map(|attachment| &attachment.spec.volumes);
    let specified: BTreeSet<String> = specified
        .map(|entry| entry.claim_name().to_owned())
        .collect();
    let mut concerned = marked_claims(job, &world.key.namespace, &world.instance_uuid);
    concerned.extend(specified.clone());
    let listed: BTreeSet<String> = world
        .vm
        .iter()
        .flat_map(|vm| vm.claims().map(str::to_owned))
        .chain(specified)
        .collect();

    // S12: the attachment may have been forced away, and the hold is released on what CNS shows.
    if (world.vm.as_ref()).is_some_and(|vm| vm.is_held() && vm.metadata.is_terminating()) {
        concerned.extend(listed.clone());
    }

    let names = concerned.iter().chain(&listed).chain(remembered.values());
    let bindings = bindings(job, &world.key.namespace, names.cloned().collect()).await?;

    let mut volumes = BTreeMap::new();
    for (id, name) in &remembered {
        // A claim that was forced away keeps its disk attached, until its name leads to another volume.
        let claim_name = if bindings.get(name).is_some_and(Result::is_ok) {
            String::new()
        } else {
            name.clone()
        };
        volumes.insert(id.clone(), volume(job, id, claim_name, None));
    }
    for (name, binding) in bindings {
        match binding {
            Ok((claim, persistent_volume, id))
                if concerned.contains(&name) || remembered.contains_key(&id) =>
            {
                let volume = volume(job, &id, name, Some((claim, persistent_volume)));
                volumes.insert(id, volume);
            }
            Err(cause)
                if listed.contains(&name) && !remembered.values().any(|held| *held == name) =>
            {
                world.unusable_claims.push((name, cause));
            }
            _ => {}
        }
    }
    if world
        .vm
        .as_ref()
        .is_some_and(|vm| vm.metadata.is_terminating())
    {
        world.unusable_claims.clear();
    }
    world.volumes = volumes.into_values().collect();
    Ok(())
}

pub(super) async fn read_marked(job: &Job, world: &mut World) -> Result<(), ObjectError> {
    let names = marked_claims(job, &world.key.namespace, &world.instance_uuid);
    let bound = bindings(job, &world.key.namespace, names).await?;
    world.volumes = (bound.into_iter())
        .filter_map(|(name, binding)| {
            let (claim, persistent_volume, id) = binding.ok()?;
            Some(volume(job, &id, name, Some((claim, persistent_volume))))
        })
        .collect();
    Ok(())
}

/// The names of the claims that say that this vCenter VM has them through CNS.
pub(super) fn marked_claims(job: &Job, namespace: &str, instance_uuid: &str) -> BTreeSet<String> {
    (job.context.claims.cache.find(instance_uuid).iter())
        .filter(|claim| claim.metadata.namespace == namespace)
        .map(|claim| claim.metadata.name.clone())
        .collect()
}

/// From the caches alone, since it only ever leads to a condition.
pub(super) fn claims_on_machine(job: &Job, world: &World) -> BTreeMap<VolumeId, String> {
    let claim_of = |volume: Arc<PersistentVolume>| {
        let key = volume.claim_key()?;
        let claim = job.context.claims.cache.get(&key)?;
        let on_node = !job.node_attachments.find(&volume.metadata.name).is_empty();
        (key.namespace == world.key.namespace && volume.is_bound_to(&claim) && !on_node)
            .then_some(key.name)
    };
    let disks = world.machine().into_iter().flat_map(|vm| &vm.disks);
    disks
        .filter_map(|disk| {
            let id = disk.fcd_id.as_ref()?;
            let volumes = job.context.volumes.cache.find(id.as_str());
            Some((id.clone(), volumes.into_iter().filter_map(claim_of).min()?))
        })
        .collect()
}

pub(super) async fn read_loose(
    job: &Job,
    world: &mut World,
    id: &VolumeId,
) -> Result<(), ObjectError> {
    let claims = job
        .context
        .volumes
        .cache
        .find(id.as_str())
        .into_iter()
        .filter_map(|volume| volume.claim_key());
    let bound = match claims
        .into_iter()
        .find(|claim| claim.namespace == world.key.namespace)
    {
        Some(claim) => binding(job, claim)
            .await?
            .ok()
            .filter(|(_, _, bound)| bound == id),
        None => None,
    };
    let name = bound
        .as_ref()
        .map(|(claim, ..)| claim.metadata.name.clone())
        .unwrap_or_default();
    world.volumes = vec![volume(
        job,
        id,
        name,
        bound.map(|(claim, volume, _)| (claim, volume)),
    )];
    Ok(())
}

/// Reads the records, which stay as read for as long as the volumes' locks are held.
pub(super) async fn read_records(job: &Job, world: &mut World) -> Result<(), ObjectError> {
    let records = &job.context.volume_infos;
    let namespace = &world.key.namespace;
    let name = |volume: &Volume| CsiVolumeInfo::key(namespace, volume.id.as_str()).name;
    let mut volumes: Vec<&mut Volume> = world.volumes.iter_mut().collect();
    volumes.retain(|volume| volume.can_be_recorded());
    let names = volumes.iter().map(|volume| name(volume)).collect();
    let mut own = records.get_each(namespace, names).await?;
    let twins = try_join_all(
        volumes
            .iter()
            .map(|volume| twin(job, namespace, &volume.id)),
    )
    .await?;
    for (volume, twin) in volumes.into_iter().zip(twins) {
        volume.record = own.remove(&name(volume));
        volume.twin = twin;
    }
    Ok(())
}

/// A record of the volume in another namespace, preferring one that holds the disk.
async fn twin(
    job: &Job,
    namespace: &str,
    id: &VolumeId,
) -> Result<Option<CsiVolumeInfo>, ObjectError> {
    let records = &job.context.volume_infos;
    let mut twins = records.cache.find(id.as_str());
    twins.retain(|twin| twin.metadata.namespace != namespace && twin.spec.volume_id == id.as_str());
    match twins
        .iter()
        .max_by_key(|twin| (!twin.is_blank(), twin.is_out_of_cns()))
    {
        Some(twin) => records.live.get(&twin.metadata.key()).await,
        None => Ok(None),
    }
}

/// The volumes that a record or the attachment's status gives to this VM, each with its claim's name.
fn remembered_volumes(job: &Job, world: &World) -> BTreeMap<VolumeId, String> {
    let reported = world
        .attachment
        .iter()
        .flat_map(|attachment| &attachment.status.volumes);
    let reported = reported
        .map(|entry| &entry.persistent_volume_claim)
        .filter(|claim| !claim.cns_volume_id.is_empty());
    let records = job
        .context
        .volume_infos
        .cache
        .in_namespace(&world.key.namespace);
    let held = records.iter().filter(|record| world.holds(record));
    (reported.map(|claim| (&claim.cns_volume_id, &claim.claim_name)))
        .chain(held.map(|record| (&record.spec.volume_id, &record.spec.pvc_name)))
        .map(|(id, claim)| (id.as_str().into(), claim.clone()))
        .collect()
}

pub(in crate::ownership) async fn binding(
    job: &Job,
    key: Key,
) -> Result<Result<Binding, Cause>, ObjectError> {
    let mut found = bindings(job, &key.namespace, [key.name.clone()].into()).await?;
    Ok(found
        .remove(&key.name)
        .unwrap_or(Err(Cause::ClaimNotFound(key.name))))
}

async fn bindings(
    job: &Job,
    namespace: &str,
    names: BTreeSet<String>,
) -> Result<BTreeMap<String, Result<Binding, Cause>>, ObjectError> {
    let possible = names.iter().filter(|name| could_be_a_name(name)).cloned();
    let mut claims = job
        .context
        .claims
        .get_each(namespace, possible.collect())
        .await?;
    let bound = names.into_iter().map(|name| {
        bind(job, name.clone(), claims.remove(&name)).map_ok(|binding| (name, binding))
    });
    Ok(try_join_all(bound).await?.into_iter().collect())
}

/// The API server would refuse to look anything else up.
pub(in crate::ownership) fn could_be_a_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric()) && !text.contains(['/', '%'])
}

async fn bind(
    job: &Job,
    claim_name: String,
    claim: Option<Claim>,
) -> Result<Result<Binding, Cause>, ObjectError> {
    let Some(claim) = claim else {
        return Ok(Err(Cause::ClaimNotFound(claim_name)));
    };
    let volumes = &job.context.volumes;
    let name = Key::cluster(&claim.spec.volume_name);
    // A PersistentVolume's handle cannot change, so a cached one that has this claim's UID will do.
    let volume = match volumes
        .cache
        .get(&name)
        .filter(|volume| volume.is_bound_to(&claim))
    {
        Some(cached) => Some(Arc::unwrap_or_clone(cached)),
        None if !could_be_a_name(&name.name) => None,
        None => volumes
            .live
            .get(&name)
            .await?
            .filter(|volume| volume.is_bound_to(&claim)),
    };
    let Some(volume) = volume else {
        return Ok(Err(Cause::ClaimNotBound(claim_name)));
    };
    let id = volume
        .volume_id()
        .map(VolumeId::from)
        .ok_or(Cause::ClaimOfAnotherDriver(claim_name));
    Ok(id.map(|id| (claim, volume, id)))
}

fn volume(
    job: &Job,
    id: &VolumeId,
    claim_name: String,
    bound: Option<(Claim, PersistentVolume)>,
) -> Volume {
    let (claim, bound_volume) = bound.unzip();
    let handles = job.context.volumes.cache.find(id.as_str());
    let on_nodes = handles
        .iter()
        .flat_map(|volume| job.node_attachments.find(&volume.metadata.name));
    Volume {
        id: id.clone(),
        claim_name,
        claim,
        handles: handles.len(),
        node: on_nodes
            .map(|attachment| attachment.spec.node_name.clone())
            .min(),
        persistent_volume: bound_volume.or_else(|| {
            handles
                .first()
                .map(|volume| PersistentVolume::clone(volume))
        }),
        ..Volume::default()
    }
}
