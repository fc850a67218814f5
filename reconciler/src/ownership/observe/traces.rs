//! The traces that a disk out of CNS leaves besides its record, for when that has been lost (S12).

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use volwarden_shared::{
    Key, ObjectError,
    api::CsiVolumeInfo,
    views::{DiskHolder, PersistentVolume, Vm},
};
use volwarden_vsphere::VolumeId;

use super::cluster::could_be_a_name;
use crate::ownership::{Job, plan::holder_mark, world::World};

/// What the PersistentVolumes that name this VirtualMachine say.
pub(super) fn holders(job: &Job, vm: &Key) -> Vec<DiskHolder> {
    let volumes = job.context.volumes.cache.find(&vm.to_string());
    volumes
        .iter()
        .filter_map(|volume| volume.holder())
        .collect()
}

/// The volumes that the VM may have though no record says so, each with its claim's name.
pub(super) fn unrecorded_volumes(job: &Job, world: &World) -> BTreeMap<VolumeId, String> {
    let namespace = &world.key.namespace;
    let noted = job.context.volumes.cache.find(&world.key.to_string());
    let noted = noted.iter().filter_map(|volume| {
        (volume.holder()).filter(|holder| holder.is(&world.key, &world.instance_uuid))?;
        let claim = volume
            .claim_key()
            .filter(|claim| claim.namespace == *namespace);
        Some((volume.volume_id()?.into(), claim.unwrap_or_default().name))
    });
    let held = world.vm.as_ref().is_some_and(Vm::is_held);
    let records = job.context.volume_infos.cache.in_namespace(namespace);
    let anywhere = (records.iter())
        .filter(|record| held && record.has_reason(CsiVolumeInfo::RECORD_MISSING))
        .map(|record| {
            (
                record.spec.volume_id.as_str().into(),
                record.spec.pvc_name.clone(),
            )
        });
    noted.chain(anywhere).collect()
}

/// Reads live each PersistentVolume whose cached copy does not agree with the record.
pub(super) async fn confirm_holders(job: &Job, world: &mut World) -> Result<(), ObjectError> {
    let doubted = world
        .volumes
        .iter()
        .enumerate()
        .filter_map(|(index, volume)| {
            let key = volume.persistent_volume.as_ref()?.metadata.key();
            let agrees = match &volume.record {
                Some(record) if !record.is_blank() => {
                    holder_mark(world, volume, &record.status).is_none()
                        && (volume.holder()).is_none_or(|holder| {
                            record.holder().map_or("", |vm| vm.instance_uuid)
                                == holder.vm_instance_uuid
                        })
                }
                Some(_) => false,
                None => !volume.is_protected(),
            };
            let live = async move { Ok((index, job.context.volumes.live.get(&key).await?)) };
            (!agrees).then_some(live)
        });
    let confirmed: Result<Vec<_>, ObjectError> = try_join_all(doubted).await;
    for (index, live) in confirmed? {
        let volume = &mut world.volumes[index];
        volume.persistent_volume = live.filter(|live| live.volume_id() == Some(volume.id.as_str()));
    }
    Ok(())
}

/// Whether anything in the namespace, read live, may be about a disk that this VM has.
pub(super) async fn may_hold_more(job: &Job, world: &World) -> Result<bool, ObjectError> {
    let (context, namespace) = (&job.context, &world.key.namespace);
    let own_uuid = world.vm.as_ref().and_then(Vm::instance_uuid);
    let is_this_vm = |name: &str, instance_uuid: &str| {
        name == world.key.name && own_uuid.is_none_or(|uuid| uuid == instance_uuid)
    };
    let records = context.volume_infos.live.list(namespace).await?;
    let mut holders = records.iter().filter_map(CsiVolumeInfo::holder);
    if holders.any(|vm| is_this_vm(vm.name, vm.instance_uuid)) {
        return Ok(true);
    }
    if !(world.vm.as_ref()).is_some_and(|vm| vm.is_held() && !vm.has_given_up_disks()) {
        return Ok(false);
    }

    let claims = context.claims.live.list(namespace).await?;
    let protected = claims.iter().filter(|claim| claim.is_protected());
    let mut unexplained: BTreeSet<&str> = protected
        .map(|claim| claim.spec.volume_name.as_str())
        .collect();
    for record in records.iter().filter(|record| record.is_out_of_cns()) {
        if record.is_blank() {
            unexplained.insert(&record.spec.pv_name);
        } else {
            unexplained.remove(record.spec.pv_name.as_str());
        }
    }
    let names = unexplained.into_iter().filter(|name| could_be_a_name(name));
    let read = async |name| context.volumes.live.get(&Key::cluster(name)).await;
    let volumes = try_join_all(names.map(read)).await?;
    let may_be_ours = |volume: PersistentVolume| match volume.holder() {
        Some(holder) => {
            holder.namespace == *namespace && is_this_vm(&holder.vm_name, &holder.vm_instance_uuid)
        }
        None => {
            volume.volume_id().is_some()
                && (volume.claim_key()).is_some_and(|claim| claim.namespace == *namespace)
        }
    };
    Ok(volumes.into_iter().flatten().any(may_be_ours))
}
