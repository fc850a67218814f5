//! Reads a world's Kubernetes objects.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{TryFutureExt, future::try_join_all};
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::views::{Claim, PersistentVolume, Vm};
use volwarden_shared::{Key, ObjectError};
use volwarden_vsphere::VolumeId;

use super::traces;
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::sources::Ownership;
use crate::jobs::ownership::world::{Subject, Volume, World};
use crate::volume::{Phase, being_cut, given};

/// A claim, the PersistentVolume that points back at it (S7), and their volume's id.
type Binding = (Claim, PersistentVolume, VolumeId);

/// Finds the volumes that concern the subject.
pub async fn read_volumes(job: &Ownership, world: &mut World) -> Result<(), ObjectError> {
    let namespace = world.subject.namespace();
    match world.subject.clone() {
        Subject::Vm { key, instance_uuid } => {
            let (vm, attachment) =
                tokio::try_join!(job.vms.live.get(&key), job.attachments.live.get(&key))?;
            let own_uuid = vm.as_ref().and_then(Vm::instance_uuid);
            world.superseded = own_uuid.is_some() && own_uuid != instance_uuid.as_deref();
            world.vm = vm.filter(|_| !world.superseded);
            world.attachment =
                attachment.filter(|it| given(&it.spec.instance_uuid) == instance_uuid);
            read_claims(job, world).await?;
        }
        Subject::Departed { .. } => read_claims(job, world).await?,
        Subject::Loose { id, .. } => {
            let volumes = job.context.volumes.cache.find(id.as_str());
            let mut claims = volumes.iter().filter_map(|volume| volume.claim_key());
            let bound = match claims.find(|claim| claim.namespace == namespace) {
                Some(claim) => binding(job, claim).await?.ok(),
                None => None,
            };
            world.volumes = vec![volume(job, &id, bound.filter(|(.., bound)| *bound == id))];
        }
    }
    Ok(())
}

async fn read_claims(job: &Ownership, world: &mut World) -> Result<(), ObjectError> {
    let namespace = world.subject.namespace();
    let mut remembered = traces::unrecorded_volumes(job, world);
    remembered.extend(remembered_volumes(job, world));
    let entries = world.attachment.iter().flat_map(|it| &it.spec.volumes);
    let specified: BTreeSet<String> = entries.map(|entry| entry.claim_name().to_owned()).collect();
    let uuid = world.subject.instance_uuid().into_iter();
    let marked = uuid.flat_map(|uuid| job.context.claims.cache.find(uuid));
    let marked = marked.filter(|claim| claim.metadata.namespace == namespace);
    let mut concerned = specified.clone();
    concerned.extend(marked.map(|claim| claim.metadata.name.clone()));
    let mut listed = specified;
    listed.extend(world.vm.iter().flat_map(Vm::claims).map(str::to_owned));
    // S12: the attachment may have been forced away, and the hold is released on what CNS shows.
    if world.is_vm_terminating() && world.vm_is(Vm::is_held) {
        concerned.extend(listed.clone());
    }

    let names = concerned.iter().chain(&listed).chain(remembered.values());
    let bindings = bindings(job, namespace, names.cloned().collect()).await?;
    let mut volumes = BTreeMap::new();
    for (id, name) in &remembered {
        // A claim that was forced away keeps its disk attached, until its name leads to another volume.
        let mut volume = volume(job, id, None);
        volume.claim_name = given(name).filter(|it| !bindings.get(it).is_some_and(Result::is_ok));
        volumes.insert(id.clone(), volume);
    }
    for (name, binding) in bindings {
        match binding {
            Ok(bound) if concerned.contains(&name) || remembered.contains_key(&bound.2) => {
                let id = bound.2.clone();
                volumes.insert(id.clone(), volume(job, &id, Some(bound)));
            }
            Err(cause)
                if listed.contains(&name) && !remembered.values().any(|held| *held == name) =>
            {
                world.unusable_claims.push((name, cause));
            }
            _ => {}
        }
    }
    if world.is_vm_terminating() {
        world.unusable_claims.clear();
    }
    world.volumes = volumes.into_values().collect();
    Ok(())
}

/// From the caches alone, since it only ever leads to a condition.
pub fn claims_on_machine(job: &Ownership, world: &World) -> BTreeMap<VolumeId, String> {
    let context = &job.context;
    let claim_of = |volume: Arc<PersistentVolume>| {
        let key = volume.claim_key()?;
        let is_bound = volume.is_bound_to(&*context.claims.cache.get(&key)?);
        let on_node = context.nodes.having(&[volume]).is_some();
        (key.namespace == world.subject.namespace() && is_bound && !on_node).then_some(key.name)
    };
    let disks = world.machine().into_iter().flat_map(|vm| &vm.disks);
    let claims = disks.filter_map(|disk| {
        let id = disk.fcd_id.as_ref()?;
        let volumes = context.volumes.cache.find(id.as_str());
        Some((id.clone(), volumes.into_iter().filter_map(claim_of).min()?))
    });
    claims.collect()
}

/// Reads the records, which stay as read for as long as the volumes' locks are held.
pub async fn read_records(job: &Ownership, world: &mut World) -> Result<(), ObjectError> {
    let namespace = world.subject.namespace();
    let name = |volume: &Volume| CsiVolumeInfo::key(namespace, volume.id.as_str()).name;
    let mut volumes: Vec<&mut Volume> = world.volumes.iter_mut().collect();
    volumes.retain(|volume| volume.can_be_recorded());
    let names = volumes.iter().map(|volume| name(volume)).collect();
    let mut own = job.context.volume_infos.get_each(namespace, names).await?;
    let foreign = (volumes.iter()).map(|it| foreign_record(job, namespace, &it.id));
    let foreign = try_join_all(foreign).await?;
    for (volume, foreign) in volumes.into_iter().zip(foreign) {
        volume.record = own.remove(&name(volume));
        volume.foreign_record = foreign;
        volume.is_being_cut = !being_cut(&job.context.group_contents, &volume.id).is_empty();
    }
    Ok(())
}

/// A record of the volume in another namespace, preferring one that holds the disk.
async fn foreign_record(
    job: &Ownership,
    namespace: &str,
    id: &VolumeId,
) -> Result<Option<CsiVolumeInfo>, ObjectError> {
    let records = &job.context.volume_infos;
    let mut found = records.cache.find(id.as_str());
    found.retain(|it| it.metadata.namespace != namespace && it.spec.volume_id == id.as_str());
    found.sort_by_key(|it| (!it.is_blank(), it.is_out_of_cns()));
    match found.last() {
        Some(record) => records.live.get(&record.metadata.key()).await,
        None => Ok(None),
    }
}

/// The volumes that a record or the attachment's status gives to this VM, each with its claim's name.
fn remembered_volumes(job: &Ownership, world: &World) -> BTreeMap<VolumeId, String> {
    let entries = world.attachment.iter().flat_map(|it| &it.status.volumes);
    let reported = entries.map(|entry| &entry.persistent_volume_claim);
    let reported = reported.filter(|claim| !claim.cns_volume_id.is_empty());
    let (subject, records) = (&world.subject, &job.context.volume_infos.cache);
    let records = records.in_namespace(subject.namespace());
    let held = records.iter().filter(|it| subject.holds(&Phase::of(it)));
    (reported.map(|claim| (&claim.cns_volume_id, &claim.claim_name)))
        .chain(held.map(|record| (&record.spec.volume_id, &record.spec.pvc_name)))
        .map(|(id, claim)| (id.as_str().into(), claim.clone()))
        .collect()
}

pub async fn binding(job: &Ownership, key: Key) -> Result<Result<Binding, Cause>, ObjectError> {
    let claim = job.context.claims.live.get(&key).await?;
    bind(job, key.name, claim).await
}

async fn bindings(
    job: &Ownership,
    namespace: &str,
    names: BTreeSet<String>,
) -> Result<BTreeMap<String, Result<Binding, Cause>>, ObjectError> {
    let claims = &job.context.claims;
    let mut claims = claims.get_each(namespace, names.clone()).await?;
    let bound = names.into_iter().map(|name| {
        bind(job, name.clone(), claims.remove(&name)).map_ok(|binding| (name, binding))
    });
    Ok(try_join_all(bound).await?.into_iter().collect())
}

async fn bind(
    job: &Ownership,
    claim_name: String,
    claim: Option<Claim>,
) -> Result<Result<Binding, Cause>, ObjectError> {
    let Some(claim) = claim else {
        return Ok(Err(Cause::ClaimNotFound(claim_name)));
    };
    let (volumes, name) = (&job.context.volumes, Key::cluster(&claim.spec.volume_name));
    // A PersistentVolume's handle cannot change, so a cached one that has this claim's UID will do.
    let volume = match volumes.cache.get(&name).filter(|it| it.is_bound_to(&claim)) {
        Some(cached) => Some(Arc::unwrap_or_clone(cached)),
        None => volumes.live.get(&name).await?,
    };
    let Some(volume) = volume.filter(|it| it.is_bound_to(&claim)) else {
        return Ok(Err(Cause::ClaimNotBound(claim_name)));
    };
    let id = volume.volume_id().map(VolumeId::from);
    let bound = id.map(|id| (claim, volume, id));
    Ok(bound.ok_or(Cause::ClaimOfAnotherDriver(claim_name)))
}

fn volume(job: &Ownership, id: &VolumeId, bound: Option<Binding>) -> Volume {
    let (claim, bound_volume) = bound.map(|(claim, volume, _)| (claim, volume)).unzip();
    let handles = job.context.volumes.cache.find(id.as_str());
    Volume {
        id: id.clone(),
        claim_name: claim.as_ref().map(|claim| claim.metadata.name.clone()),
        claim,
        handles: handles.len(),
        node: job.context.nodes.having(&handles),
        persistent_volume: bound_volume
            .or_else(|| handles.first().map(|it| PersistentVolume::clone(it))),
        ..Volume::default()
    }
}
