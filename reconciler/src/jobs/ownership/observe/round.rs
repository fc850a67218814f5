//! What every round reads, in an order that matters.

use std::sync::Arc;

use volwarden_shared::ObjectError;

use super::{cluster, site, traces};
use crate::jobs::ownership::attempts::Memory;
use crate::jobs::ownership::sources::Ownership;
use crate::jobs::ownership::world::{Site, Subject, World};
use crate::volume::Guard;

pub async fn world(
    job: &Ownership,
    subject: &Subject,
    memory: &mut Memory,
    guard: &mut Guard,
) -> Result<World, ObjectError> {
    let context = &job.context;
    let (mut world, found) = loop {
        let mut world = from_caches(job, subject);
        // A snapshot that an object tells of then shows in vCenter, and a revert that changed the disks
        // we see then shows on the VM object.
        let found = site::find_machine(job, subject, memory).await;
        cluster::read_volumes(job, &mut world).await?;
        let ids: Vec<_> = world.volumes.iter().map(|it| it.id.clone()).collect();
        guard.lock(ids).await;
        if guard.ended.is_empty() {
            break (world, found);
        }
        // The VM may have been read before these tasks ended, so it is read again.
        for (id, action, outcome) in guard.ended.drain(..) {
            (memory.attempts).note(&[(Some(id), action)], &outcome, context.now());
        }
    };
    for volume in &mut world.volumes {
        volume.access = guard.access(&volume.id);
    }
    cluster::read_records(job, &mut world).await?;
    traces::confirm_holders(job, &mut world).await?;
    traces::confirm_claims(job, &mut world).await?;

    let found = match found {
        Ok(None) if !world.volumes.is_empty() => {
            let home = site::home_of_volumes(job, &world).await;
            home.map(|home| Some((home, None)))
        }
        found => found.map(|found| found.map(|(vcenter, machine)| (vcenter, Some(machine)))),
    };
    match found {
        Err(error) => world.site = Err(error),
        Ok(None) => world.site = Ok(Site::default()),
        Ok(Some((vcenter, machine))) => {
            world.site = Ok(Site {
                host: vcenter.host,
                cluster_id: vcenter.cluster.id,
                machine,
            });
            world.claims_on_machine = cluster::claims_on_machine(job, &world);
            site::read_cns(&*vcenter.reads, &mut world).await;
        }
    }
    if world.volumes.is_empty() {
        memory.last_seen = None;
    }
    let concerns = |id| world.volumes.iter().any(|volume| volume.id == id);
    let attempts = &mut memory.attempts.entries;
    attempts.retain(|(id, _), _| id.clone().is_none_or(concerns));
    world.attempts = memory.attempts.clone();
    world.now = context.now();
    Ok(world)
}

fn from_caches(job: &Ownership, subject: &Subject) -> World {
    let objects = subject.instance_uuid().map(|uuid| job.vms.cache.find(uuid));
    let snapshots = subject.key().map(|it| job.snapshots.find(&it.to_string()));
    let snapshots = snapshots.into_iter().flatten();
    World {
        mode: job.context.mode,
        foreign: (objects.iter().flatten()).any(|vm| vm.metadata.namespace != subject.namespace()),
        snapshots: snapshots.map(Arc::unwrap_or_clone).collect(),
        rival: job.rival.name(),
        all_disks_are_claims: (job.capabilities.all().iter()).any(|it| it.all_disks_are_claims()),
        settle_time: job.settings.settle_time,
        leading_since: job.context.leading_since,
        ..World::new(subject.clone())
    }
}
