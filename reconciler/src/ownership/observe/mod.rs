//! Reads the world. Caches say where to look; what a plan acts on is read live (S5).

mod cluster;
mod files;
mod looks;
mod site;
mod traces;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures::future::join_all;
use jiff::Timestamp;
use tokio::time::timeout;
use volwarden_shared::{Key, ObjectError};

pub(super) use self::{
    cluster::{binding, could_be_a_name},
    looks::look,
};
use super::{
    Job, Memory, Work,
    world::{Site, World},
};
use crate::{locks::VolumeGuard, vcenters::Vcenter};

/// Past this, a volume that another job has is left for later, so that it holds up no other.
const PATIENCE_FOR_LOCK: Duration = Duration::from_secs(2);

/// A world, and what it takes to act on it.
pub(super) struct Scene {
    pub world: World,
    pub vcenter: Option<Vcenter>,
    _locks: Vec<VolumeGuard>,
}

/// The instance UUIDs of the vCenter VMs that the work concerns. An empty one stands for no VM.
pub(super) fn instances(job: &Job, work: &Work) -> BTreeSet<String> {
    match work {
        Work::Vm(key) => instances_named(job, key),
        Work::Loose { .. } => [String::new()].into(),
        Work::Departed {
            namespace,
            instance_uuid,
        } => has_only_markers(job, namespace, instance_uuid)
            .then(|| instance_uuid.clone())
            .into_iter()
            .collect(),
    }
}

fn instances_named(job: &Job, key: &Key) -> BTreeSet<String> {
    let mut uuids = BTreeSet::new();
    uuids.extend(
        job.vms
            .cache
            .get(key)
            .and_then(|vm| vm.instance_uuid().map(str::to_owned)),
    );
    uuids.extend(
        job.attachments
            .cache
            .get(key)
            .map(|attachment| attachment.spec.instance_uuid.clone()),
    );
    for record in job.context.volume_infos.cache.in_namespace(&key.namespace) {
        uuids.extend(
            record
                .holder()
                .filter(|vm| vm.name == key.name)
                .map(|vm| vm.instance_uuid.to_owned()),
        );
    }
    let noted = traces::holders(job, key).into_iter();
    uuids.extend(noted.map(|holder| holder.vm_instance_uuid));
    if uuids.is_empty() {
        uuids.insert(String::new());
    }
    uuids
}

/// Whether claims are marked with a vCenter VM that no VirtualMachine or attachment names.
fn has_only_markers(job: &Job, namespace: &str, instance_uuid: &str) -> bool {
    let vms = job.vms.cache.find(instance_uuid);
    !vms.iter().any(|vm| vm.metadata.namespace == namespace)
        && !cluster::marked_claims(job, namespace, instance_uuid).is_empty()
        && (job.attachments.cache.in_namespace(namespace).iter())
            .all(|attachment| attachment.spec.instance_uuid != instance_uuid)
}

pub(super) async fn scene(
    job: &Job,
    work: &Work,
    instance_uuid: &str,
    memory: &mut Memory,
) -> Result<Scene, ObjectError> {
    let mut world = empty_world(job, work, instance_uuid);
    // The order matters. A snapshot that an object tells of then shows in vCenter, and a revert that
    // changed the disks we see then shows on the VM object.
    let snapshots = job.snapshots.cache.find(&world.key.to_string());
    world.snapshots = snapshots.into_iter().map(Arc::unwrap_or_clone).collect();
    let found = site::find_machine(job, instance_uuid, memory).await;
    match work {
        Work::Vm(_) => cluster::read_vm(job, &mut world).await?,
        Work::Loose { id, .. } => cluster::read_loose(job, &mut world, id).await?,
        Work::Departed { .. } => cluster::read_marked(job, &mut world).await?,
    }

    let locking = world.volumes.iter_mut().map(|volume| async {
        let guard = timeout(
            PATIENCE_FOR_LOCK,
            job.context.locks.lock(volume.id.as_str()),
        )
        .await
        .ok();
        volume.locked = guard.is_some();
        guard
    });
    let locks = join_all(locking).await.into_iter().flatten().collect();
    cluster::read_records(job, &mut world).await?;
    traces::confirm_holders(job, &mut world).await?;

    let mut vcenter = None;
    world.site = match found {
        Ok(Some((found, machine))) => {
            memory.refusals.review(&machine);
            Ok(Site {
                host: vcenter.insert(found).host.clone(),
                machine: Some(machine),
            })
        }
        Ok(None) if world.volumes.is_empty() => Ok(Site::default()),
        Ok(None) => site::home_of_volumes(job, work, &world)
            .await
            .map(|home| Site {
                host: vcenter.insert(home).host.clone(),
                machine: None,
            }),
        Err(error) => Err(error),
    };
    world.claims_on_machine = cluster::claims_on_machine(job, &world);
    if let Some(vcenter) = &vcenter {
        site::read_cns(vcenter, &mut world).await;
    }
    if world.volumes.is_empty() {
        memory.last_seen = None;
    }
    memory
        .refusals
        .retain(|id| world.volumes.iter().any(|volume| volume.id == *id));
    world.refusals = memory.refusals.clone();
    world.now = Timestamp::now();
    Ok(Scene {
        world,
        vcenter,
        _locks: locks,
    })
}

fn empty_world(job: &Job, work: &Work, instance_uuid: &str) -> World {
    let key = match work {
        Work::Vm(key) => key.clone(),
        Work::Loose { namespace, .. } | Work::Departed { namespace, .. } => Key::new(namespace, ""),
    };
    World {
        foreign: (job.vms.cache.find(instance_uuid).iter())
            .any(|vm| vm.metadata.namespace != key.namespace),
        rival: job.rival.name(),
        all_disks_are_claims: job
            .capabilities
            .all()
            .iter()
            .any(|switches| switches.all_disks_are_claims()),
        settle_time: job.settings.settle_time,
        leading_since: job.started,
        ..World::new(key, instance_uuid)
    }
}
