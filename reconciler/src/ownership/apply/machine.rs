//! Makes the one change to the vCenter VM.

use futures::future::try_join_all;
use tracing::info;
use volwarden_shared::views::Vm;

use super::{Error, record::store};
use crate::ownership::{Job, observe::Scene, step::Change};

pub(super) async fn change(job: &Job, scene: &Scene, change: &Change) -> Result<(), Error> {
    let world = &scene.world;
    let (Some(vcenter), Some(machine)) = (&scene.vcenter, world.machine()) else {
        return Err(Error::Outdated);
    };
    let (client, vm) = (&vcenter.client, &machine.moref);
    match change {
        Change::Reconfigure { adds, removes } => {
            if !adds.is_empty() {
                confirm(job, scene, Vm::is_held).await?;
            }
            let adds: Vec<_> = adds.iter().map(|(_, disk)| disk.clone()).collect();
            let removes: Vec<_> = removes.iter().map(|(_, disk)| disk.clone()).collect();
            client
                .reconfigure(vm, &machine.change_version, &adds, &removes)
                .await?;
            info!(
                added = adds.len(),
                removed = removes.len(),
                "changed the VM's disks"
            );
        }
        Change::Fence(cancelled) => {
            client
                .advance_change_version(vm, &machine.change_version)
                .await?;
            let stores = cancelled.iter().filter_map(|(id, status)| {
                Some(store(
                    job,
                    world,
                    world.volumes.iter().find(|volume| volume.id == *id)?,
                    status,
                ))
            });
            try_join_all(stores).await?;
        }
        Change::RemoveSnapshots(_) => {
            confirm(job, scene, Vm::is_about_to_be_destroyed).await?;
            client.remove_all_snapshots(vm).await?;
            info!("removed the snapshots of a VM that is being deleted");
        }
        Change::Consolidate(_) => client.consolidate_disks(vm).await?,
        Change::PowerOff(_) => {
            confirm(job, scene, Vm::is_about_to_be_destroyed).await?;
            client.power_off(vm).await?;
            info!("powered off a VM that is being deleted");
        }
    }
    Ok(())
}

/// Reads the VM once more, since the looks that went into the plan can take a while.
async fn confirm(job: &Job, scene: &Scene, premise: impl Fn(&Vm) -> bool) -> Result<(), Error> {
    let planned_for = scene.world.vm.as_ref().map(|vm| &vm.metadata.uid);
    let vm = job.vms.live.get(&scene.world.key).await?;
    vm.filter(|vm| Some(&vm.metadata.uid) == planned_for && premise(vm))
        .map(drop)
        .ok_or(Error::Outdated)
}
