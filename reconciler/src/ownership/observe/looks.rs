//! Reads the costly facts that a plan has asked for.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use volwarden_shared::ObjectError;
use volwarden_vsphere::{self as vsphere, Client, FcdDetails, VolumeId};

use super::{Scene, files, site, traces};
use crate::{
    disk_users::DiskUser,
    ownership::{
        Job,
        world::{Look, Volume, World, recorded_files},
    },
    vcenters::Vcenter,
};

type Looks = [(Option<VolumeId>, Look)];

pub async fn look(job: &Job, scene: &mut Scene, looks: &Looks) -> Result<(), ObjectError> {
    let world = &mut scene.world;
    let asked = |wanted| looks.iter().any(|(_, look)| *look == wanted);
    if asked(Look::Records) {
        world.may_hold_more = Some(traces::may_hold_more(job, world).await?);
    }
    let Some(vcenter) = &scene.vcenter else {
        if looks.iter().any(|(_, look)| *look != Look::Records) {
            world.site = Err("no vCenter is known to have the VM".to_owned());
        }
        return Ok(());
    };
    if asked(Look::Calls) {
        world.calls_running = Some(summarised(
            vcenter
                .client
                .unwatched_cns_tasks()
                .await
                .map(|tasks| !tasks.is_empty()),
        ));
        // A task may have ended between the first reading of CNS and that answer.
        site::read_cns(vcenter, world).await;
        world
            .volumes
            .iter_mut()
            .for_each(|volume| volume.fcd = None);
        return Ok(());
    }
    if asked(Look::WayBack) {
        world.way_back = Some(summarised(
            job.probe
                .way_back(vcenter, job.settings.probe_deadline)
                .await,
        ));
    }
    look_at_volumes(job, vcenter, world, looks).await;
    Ok(())
}

async fn look_at_volumes(job: &Job, vcenter: &Vcenter, world: &mut World, looks: &Looks) {
    let client = &vcenter.client;
    let asked = |volume: &Volume, look| looks.contains(&(Some(volume.id.clone()), look));
    let own = world.machine().map(|machine| machine.moref.clone());

    // Volumes tend to share datastores, and reading all of a datastore's VMs is the costliest look.
    let datastores: BTreeSet<String> = world
        .volumes
        .iter()
        .filter(|volume| asked(volume, Look::OtherVms))
        .flat_map(datastores_of)
        .collect();
    let users = join_all(
        datastores
            .iter()
            .map(|datastore| job.context.disk_users.on(client, datastore, own.as_ref())),
    )
    .await;
    let users: BTreeMap<&String, Result<Vec<DiskUser>, String>> = datastores
        .iter()
        .zip(users.into_iter().map(summarised))
        .collect();

    let reads = world.volumes.iter_mut().map(|volume| async {
        if asked(volume, Look::Fcd) {
            volume.fcd = Some(summarised(fcd(client, volume).await));
        }
        if asked(volume, Look::Files) {
            volume.files = Some(summarised(files::search(client, volume).await));
        }
        if asked(volume, Look::OtherVms) {
            let found = datastores_of(volume)
                .into_iter()
                .filter_map(|datastore| users.get(&datastore).cloned());
            volume.other_vms = Some(
                found
                    .collect::<Result<Vec<_>, _>>()
                    .map(|found| found.concat()),
            );
        }
    });
    join_all(reads).await;
}

async fn fcd(client: &Client, volume: &Volume) -> vsphere::Result<Option<FcdDetails>> {
    match &volume.in_cns {
        Some(in_cns) => client.fcd_details(&volume.id, &in_cns.datastore_url).await,
        None => Ok(None),
    }
}

fn datastores_of(volume: &Volume) -> BTreeSet<String> {
    let files = match &volume.fcd {
        Some(Ok(Some(details))) => vec![details.fcd.path.clone()],
        _ => recorded_files(&volume.status()),
    };
    let chosen = volume.answer().and_then(|answer| answer.parse().ok());
    (files.into_iter().chain(chosen))
        .map(|file| file.datastore)
        .collect()
}

fn summarised<T>(read: vsphere::Result<T>) -> Result<T, String> {
    read.map_err(|error| error.summary())
}
