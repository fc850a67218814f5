//! The traces that a disk out of CNS leaves besides its record, for when that has been lost (S12).

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::views::{PersistentVolume, Vm};
use volwarden_shared::{Key, ObjectError};
use volwarden_vsphere::VolumeId;

use crate::jobs::ownership::plan::has_settled_holder;
use crate::jobs::ownership::sources::Ownership;
use crate::jobs::ownership::world::{Volume, World};

/// The volumes that the VM may have though no record says so, each with its claim's name.
pub fn unrecorded_volumes(job: &Ownership, world: &World) -> BTreeMap<VolumeId, String> {
    let (subject, namespace) = (&world.subject, world.subject.namespace());
    let (key, volumes) = (subject.key(), &job.context.volumes.cache);
    let noted = key.into_iter().flat_map(|it| volumes.find(&it.to_string()));
    let noted = noted.filter_map(|volume| {
        volume.holder().filter(|holder| subject.is_noted(holder))?;
        let claim = volume.claim_key().filter(|it| it.namespace == namespace);
        Some((volume.volume_id()?.into(), claim.unwrap_or_default().name))
    });
    let mut records = job.context.volume_infos.cache.in_namespace(namespace);
    records.retain(|it| it.has_reason(CsiVolumeInfo::RECORD_MISSING) && world.vm_is(Vm::is_held));
    let specs = records.iter().map(|record| &record.spec);
    let anywhere = specs.map(|it| (it.volume_id.as_str().into(), it.pvc_name.clone()));
    noted.chain(anywhere).collect()
}

/// Reads live each PersistentVolume whose cached copy does not agree with the record.
pub async fn confirm_holders(job: &Ownership, world: &mut World) -> Result<(), ObjectError> {
    let doubted = |volume: &Volume| {
        let key = volume.persistent_volume.as_ref()?.metadata.key();
        (!has_settled_holder(world, volume)).then_some(key)
    };
    let keys: Vec<Option<Key>> = world.volumes.iter().map(doubted).collect();
    let mut reads = Vec::new();
    for (volume, key) in world.volumes.iter_mut().zip(keys) {
        reads.extend(key.map(|key| async move {
            let live = job.context.volumes.live.get(&key).await?;
            volume.persistent_volume = live.filter(|it| it.volume_id() == Some(volume.id.as_str()));
            Ok::<_, ObjectError>(())
        }));
    }
    try_join_all(reads).await?;
    Ok(())
}

/// Reads again each claim that is marked as out of CNS with no record to say so. It was read before its volume's lock
/// was taken, and the work that had the lock may have let go of both.
pub async fn confirm_claims(job: &Ownership, world: &mut World) -> Result<(), ObjectError> {
    let unrecorded = (world.volumes.iter_mut()).filter(|volume| volume.recorded_out().is_none());
    let claims = unrecorded.filter_map(|volume| volume.claim.as_mut());
    let reads = claims.filter(|it| it.is_protected()).map(async |claim| {
        let live = job.context.claims.live.get(&claim.metadata.key()).await?;
        if let Some(live) = live.filter(|it| it.metadata.uid == claim.metadata.uid) {
            *claim = live;
        }
        Ok::<_, ObjectError>(())
    });
    try_join_all(reads.collect::<Vec<_>>()).await.map(drop)
}

/// Whether anything in the namespace, read live, may be about a disk that this VM has.
pub async fn may_hold_more(job: &Ownership, world: &World) -> Result<bool, ObjectError> {
    let (context, namespace) = (&job.context, world.subject.namespace());
    let own_uuid = world.vm.as_ref().and_then(Vm::instance_uuid);
    let is_this_vm = |name: &str, instance_uuid: &str| {
        world.subject.key().is_some_and(|key| key.name == name)
            && own_uuid.is_none_or(|uuid| uuid == instance_uuid)
    };
    let records = context.volume_infos.live.list(namespace).await?;
    let mut holders = records.iter().filter_map(CsiVolumeInfo::holder);
    if holders.any(|vm| is_this_vm(vm.name, vm.instance_uuid)) {
        return Ok(true);
    }
    if !world.vm_is(|vm| vm.is_held() && !vm.has_given_up_disks()) {
        return Ok(false);
    }

    let claims = context.claims.live.list(namespace).await?;
    let protected = claims.iter().filter(|claim| claim.is_protected());
    let mut unexplained: BTreeSet<&str> = protected.map(|it| &*it.spec.volume_name).collect();
    for record in records.iter().filter(|record| record.is_out_of_cns()) {
        if record.is_blank() {
            unexplained.insert(&record.spec.pv_name);
        } else {
            unexplained.remove(record.spec.pv_name.as_str());
        }
    }
    let keys = unexplained.into_iter().map(Key::cluster).collect();
    let volumes = context.volumes.get_all(keys).await?;
    let may_be_ours = |volume: PersistentVolume| match volume.holder() {
        Some(holder) => {
            holder.namespace == namespace && is_this_vm(&holder.vm_name, &holder.vm_instance_uuid)
        }
        None => {
            volume.volume_id().is_some()
                && (volume.claim_key()).is_some_and(|claim| claim.namespace == namespace)
        }
    };
    Ok(volumes.into_iter().any(may_be_ours))
}
