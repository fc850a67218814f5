//! Reads the costly facts that a plan has asked for.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use volwarden_shared::ObjectError;
use volwarden_vsphere::{DatastorePath, Reads, VolumeId};

use super::{site, traces};
use crate::jobs::ownership::sources::Ownership;
use crate::jobs::ownership::world::{Query, Volume, World};
use crate::volume::{Fact, files};

type Queries = [(Option<VolumeId>, Query)];

pub async fn answer(
    job: &Ownership,
    world: &mut World,
    queries: &Queries,
) -> Result<(), ObjectError> {
    let asked = |wanted| queries.iter().any(|(_, query)| *query == wanted);
    if let Some(key) = world.subject.key().filter(|_| asked(Query::VmAgain)) {
        world.vm_again = Fact::Known(job.vms.live.get(key).await?);
    }
    if asked(Query::MayHoldMore) {
        world.may_hold_more = Fact::Known(traces::may_hold_more(job, world).await?);
    }
    // Only a volume's decision asks vCenter for more, and only while the site is known.
    let for_vcenter = queries.iter().any(|(volume, _)| volume.is_some());
    let Some(site) = world.site.as_ref().ok().filter(|_| for_vcenter) else {
        return Ok(());
    };
    let reads = match job.context.vcenters.get(&site.host) {
        Ok(vcenter) => vcenter.reads,
        Err(error) => {
            world.site = Err(error.summary());
            return Ok(());
        }
    };
    if asked(Query::Tasks) {
        world.tasks = reads.unwatched_cns_tasks().await.into();
        // A task may have ended between the first reading of CNS and that answer.
        site::read_cns(&*reads, world).await;
        for volume in &mut world.volumes {
            volume.fcd = Fact::Unread;
        }
        return Ok(());
    }
    if asked(Query::Probe) {
        let result = job.probe.of(&*reads, job.settings.probe_deadline);
        world.probe = result.await.into();
    }
    read_volumes(job, &*reads, world, queries).await;
    Ok(())
}

async fn read_volumes(job: &Ownership, reads: &dyn Reads, world: &mut World, queries: &Queries) {
    let asked = |volume: &Volume, query| queries.contains(&(Some(volume.id.clone()), query));
    let own = world.machine().map(|machine| machine.moref.clone());

    // Volumes tend to share datastores, and reading all of a datastore's VMs is the costliest query.
    let asking = world.volumes.iter().filter(|it| asked(it, Query::OtherVms));
    let datastores: BTreeSet<String> = asking.flat_map(datastores_of).collect();
    let disk_users = &job.context.disk_users;
    let users = (datastores.iter()).map(|name| disk_users.on(reads, name, own.as_ref()));
    let users: BTreeMap<_, _> = datastores.iter().zip(join_all(users).await).collect();

    let each = world.volumes.iter_mut().map(|volume| async {
        if asked(volume, Query::Fcd) {
            volume.fcd = match volume.in_cns.as_ref().map(|it| &it.datastore_url) {
                Some(url) => reads.fcd_details(&volume.id, url).await.into(),
                None => Fact::Known(None),
            };
        }
        let pending = volume.pending_row.as_ref().and_then(|it| it.path.as_ref());
        if let Some(path) = pending.filter(|_| asked(volume, Query::PendingUuid)) {
            volume.pending_uuid = reads.disk_uuid(path).await.into();
        }
        if asked(volume, Query::Files) {
            let disk = volume.state().disk;
            let known = disk.files().chain(&disk.abandoned_files).cloned();
            let known: Vec<_> = known.chain(chosen_file(volume)).collect();
            let uuid = disk.uuid();
            volume.files = files::search(reads, &known, uuid.as_ref()).await.into();
        }
        if asked(volume, Query::OtherVms) {
            let names = datastores_of(volume);
            let found = names.iter().filter_map(|name| users.get(name).cloned());
            let found: Result<Vec<_>, _> = found.collect();
            volume.other_vms = found.map(|all| all.concat()).into();
        }
    });
    join_all(each).await;
}

fn datastores_of(volume: &Volume) -> BTreeSet<String> {
    let files = match volume.fcd.known() {
        Some(Some(details)) => vec![details.fcd.path.clone()],
        _ => volume.state().disk.files().cloned().collect(),
    };
    let files = files.into_iter().chain(chosen_file(volume));
    files.map(|file| file.datastore).collect()
}

fn chosen_file(volume: &Volume) -> Option<DatastorePath> {
    volume.answer()?.parse().ok()
}
