//! The datastores' catalogs, and the disks themselves. Each disk takes a request, so they are read in turn over passes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, future::try_join_all, stream};
use itertools::{Itertools, chain};
use volwarden_shared::ObjectError;
use volwarden_shared::api::{Check, Finding, RepairState};
use volwarden_vsphere::{self as vsphere, Client, Fcd, MoRef, VolumeId};

use super::sites::IDS_PER_QUERY;
use crate::jobs::audit::facts::{AttachmentState, Disk, Facts, Reading, Stranger, Volume};
use crate::jobs::audit::report::unchecked;
use crate::jobs::audit::sources::Sources;
use crate::volume::Fact;

/// How many of each kind one pass reads.
const SUSPECTS: usize = 100;
const UNREAD: usize = 500;
const IN_TURN: usize = 50;
/// A disk that CNS has lost is looked for on every datastore.
const SEARCHES: usize = 10;

pub type Readings = HashMap<VolumeId, Arc<Reading>>;

/// The disks to read, each with the datastore to ask if one is known.
type Chosen = BTreeMap<VolumeId, Option<Arc<str>>>;

/// What the catalogs say of the cluster's volumes.
#[derive(Default)]
struct Catalogs {
    /// The datastore that lists each.
    listed: HashMap<VolumeId, Arc<str>>,
    /// The datastores whose catalogs could be read.
    read: HashSet<Arc<str>>,
}

/// The nodes' VMs, gathered once so that reading a disk looks at none of them.
struct NodeVms<'a> {
    /// With each one's vCenter.
    all: HashSet<(&'a str, &'a MoRef)>,
    /// How many of a vCenter's have each disk that is to be read.
    having: HashMap<(&'a str, &'a VolumeId), usize>,
    /// Otherwise a holder could be a node whose VM was not found.
    are_known: bool,
}

impl<'a> NodeVms<'a> {
    fn of(facts: &'a Facts, chosen: &Chosen) -> Self {
        let machines = || facts.machines().map(|(_, it)| (it.vcenter.as_str(), it));
        let disks = machines().flat_map(|(at, it)| it.volumes.iter().map(move |id| (at, id)));
        Self {
            all: machines().map(|(at, it)| (at, &it.moref)).collect(),
            having: disks.filter(|(_, id)| chosen.contains_key(id)).counts(),
            are_known: !facts.has_unread_node(),
        }
    }
}

pub async fn read(
    sources: &Sources,
    findings: &[Finding],
    readings: &mut Readings,
    facts: &mut Facts,
) -> Result<(), ObjectError> {
    let catalogs = catalogs(sources, facts).await?;
    let strangers: HashSet<_> = facts.strangers.iter().map(|it| &it.id).collect();
    readings.retain(|id, _| {
        strangers.contains(id) || facts.volumes.get(id).is_some_and(|it| !it.is_vms)
    });
    for finding in findings {
        if finding.repair_state() == Some(RepairState::Done) {
            readings.remove(&finding.spec.subject.volume_id.as_str().into());
        }
    }
    let chosen = choose(facts, findings, &catalogs, readings);
    let (seen, nodes) = (&*facts, &NodeVms::of(facts, &chosen));
    let reads = stream::iter(chosen).map(|(id, url)| async move {
        let disk = read_disk(sources, seen, nodes, &id, url.as_deref()).await;
        let (at, disk) = (seen.now, disk.map_or_else(Fact::Unknown, Fact::Known));
        (id, Arc::new(Reading { at, disk }))
    });
    let fresh = reads.buffer_unordered(4).collect::<Vec<_>>().await;
    remember(readings, fresh);
    show(readings, facts);
    Ok(())
}

/// While a volume's vCenter or datastore does not answer, an old reading says nothing of it.
fn show(readings: &Readings, facts: &mut Facts) {
    let current = |it: &Volume| {
        let reading = readings.get(&it.id).cloned();
        reading.filter(|_| it.is_readable() && !facts.is_cut_off(it))
    };
    let current = facts.volumes.values().map(current).collect_vec();
    for (volume, reading) in facts.volumes.values_mut().zip(current) {
        volume.reading = reading;
    }
    for stranger in &mut facts.strangers {
        stranger.reading = readings.get(&stranger.id).cloned();
    }
}

/// Once a read that had failed works, the others that failed count as unread, and so are tried within minutes.
fn remember(readings: &mut Readings, fresh: Vec<(VolumeId, Arc<Reading>)>) {
    let has_recovered = fresh
        .iter()
        .any(|(id, new)| !new.has_failed() && readings.get(id).is_some_and(|old| old.has_failed()));
    readings.retain(|_, it| !(has_recovered && it.has_failed()));
    readings.extend(fresh);
}

async fn catalogs(sources: &Sources, facts: &mut Facts) -> Result<Catalogs, ObjectError> {
    let (context, mut catalogs) = (&sources.context, Catalogs::default());
    let orphans = sources.orphans.list("").await?;
    let orphans: HashSet<_> = orphans.into_iter().map(|it| it.spec.volume_id).collect();
    for (url, datastore) in facts.datastores.iter().filter(|(_, it)| it.is_accessible()) {
        let Ok(vcenter) = context.vcenters.get(&datastore.vcenter) else {
            continue;
        };
        let strangers = async {
            let ids = vcenter.client.fcd_ids(url).await?;
            let (own, mut others): (Vec<_>, Vec<_>) = ids
                .into_iter()
                .partition(|id| facts.volumes.contains_key(id));
            catalogs
                .listed
                .extend(own.into_iter().map(|id| (id, url.clone())));
            catalogs.read.insert(url.clone());
            others.retain(|id| {
                !orphans.contains(id.as_str())
                    && context.volume_infos.cache.find(id.as_str()).is_empty()
            });
            unknown_to_cns(&vcenter.client, others).await
        };
        match strangers.await {
            Ok(ids) => facts.strangers.extend(ids.into_iter().map(|id| Stranger {
                id,
                datastore_url: url.clone(),
                reading: None,
            })),
            Err(error) => {
                let checks = [Check::MissingDisk, Check::UnregisteredDisk];
                facts
                    .unchecked
                    .push(unchecked(&checks, datastore.subject(), &error.summary()));
            }
        }
    }
    Ok(catalogs)
}

async fn unknown_to_cns(client: &Client, ids: Vec<VolumeId>) -> vsphere::Result<Vec<VolumeId>> {
    let mut known = HashSet::new();
    for ids in ids.chunks(IDS_PER_QUERY) {
        known.extend(client.volumes(ids).await?.into_iter().map(|it| it.id));
    }
    Ok(ids.into_iter().filter(|id| !known.contains(id)).collect())
}

fn choose(facts: &Facts, findings: &[Finding], catalogs: &Catalogs, readings: &Readings) -> Chosen {
    let needs_reading = |it: &&Finding| {
        matches!(
            it.spec.check,
            Check::MissingDisk
                | Check::DiesWithVm
                | Check::ChangeTrackingMismatch
                | Check::StrayAttachment
        )
    };
    let found: HashSet<_> = findings
        .iter()
        .filter(needs_reading)
        .map(|it| it.spec.subject.volume_id.as_str())
        .collect();
    let place = |it: &Volume| {
        let by_cns = it
            .entry()
            .map(|it| &it.datastore_url)
            .filter(|url| !url.is_empty());
        catalogs.listed.get(&it.id).or(by_cns).cloned()
    };
    let is_suspect = |it: &&Volume| {
        let reading = readings.get(&it.id).map(|it| &it.disk);
        found.contains(it.id.as_str())
            || matches!(reading, Some(Fact::Known(None)))
            || place(it).is_some_and(|url| catalogs.read.contains(&url))
                && !catalogs.listed.contains_key(&it.id)
            || it
                .attachments
                .iter()
                .any(|it| it.state == AttachmentState::Waiting)
    };
    let readable = facts
        .volumes
        .values()
        .filter(|it| it.is_readable() && !facts.is_cut_off(it));
    // The longest unread first, and of those the attached, which have most to lose.
    let in_turn = readable.sorted_by_cached_key(|it| {
        (
            readings.get(&it.id).map(|it| it.at),
            it.attachments.is_empty(),
        )
    });
    let (placed, lost): (Vec<_>, Vec<_>) = in_turn.partition(|it| place(it).is_some());
    let (unread, read): (Vec<&Volume>, Vec<_>) =
        placed.iter().partition(|it| !readings.contains_key(&it.id));
    let has_failed = |it: &&Volume| readings.get(&it.id).is_some_and(|it| it.has_failed());
    let volumes = chain!(
        placed.iter().copied().filter(has_failed).take(IN_TURN),
        placed.iter().copied().filter(is_suspect).take(SUSPECTS),
        unread.into_iter().take(UNREAD),
        read.into_iter().take(IN_TURN),
        lost.into_iter().take(SEARCHES),
    );
    let strangers = facts.strangers.iter();
    let strangers = strangers
        .filter(|it| readings.get(&it.id).is_none_or(|it| it.has_failed()))
        .sorted_by_key(|it| readings.get(&it.id).map(|it| it.at))
        .take(SUSPECTS)
        .map(|it| (it.id.clone(), Some(it.datastore_url.clone())));
    volumes
        .map(|it| (it.id.clone(), place(it)))
        .chain(strangers)
        .collect()
}

async fn read_disk(
    sources: &Sources,
    facts: &Facts,
    nodes: &NodeVms<'_>,
    id: &VolumeId,
    url: Option<&str>,
) -> Result<Option<Disk>, String> {
    let vcenters = &sources.context.vcenters;
    let Some((url, datastore)) = url.and_then(|url| facts.datastores.get_key_value(url)) else {
        let found = vcenters
            .find_disk(id)
            .await
            .map_err(|error| error.summary())?;
        return Ok(found.map(|(_, fcd)| describe(&fcd, Vec::new())));
    };
    let client = vcenters
        .get(&datastore.vcenter)
        .map_err(|error| error.summary())?
        .client;
    let read = async {
        let Some(fcd) = client.fcd(id, url).await? else {
            return Ok(None);
        };
        let host = datastore.vcenter.as_str();
        let on_nodes = nodes.having.get(&(host, id)).copied().unwrap_or_default();
        let mut holders = Vec::new();
        if fcd.consumers.len() > on_nodes && nodes.are_known && facts.volumes.contains_key(id) {
            holders = client.fcd_holders(id, url).await?;
            holders.retain(|vm| !nodes.all.contains(&(host, vm)));
        }
        let names = try_join_all(holders.iter().map(|vm| client.vm_name(vm))).await?;
        vsphere::Result::Ok(Some(describe(&fcd, names.into_iter().flatten().collect())))
    };
    let disk = read
        .await
        .map_err(|error: vsphere::Error| error.summary())?;
    let search = async { Some(vcenters.find_disk(id).await.ok()??.1) };
    Ok(or_elsewhere(disk, search).await)
}

/// A disk may have been moved, and a catalog may go on listing it where it was.
async fn or_elsewhere(
    disk: Option<Disk>,
    search: impl Future<Output = Option<Fcd>>,
) -> Option<Disk> {
    match disk {
        None => search.await.map(|fcd| describe(&fcd, Vec::new())),
        disk => disk,
    }
}

fn describe(fcd: &Fcd, outside_holders: Vec<String>) -> Disk {
    Disk {
        path: fcd.path.to_string(),
        created: fcd.created,
        capacity_bytes: fcd.capacity_bytes,
        outlives_its_vm: fcd.keep_after_delete_vm,
        tracks_changes: fcd.changed_block_tracking,
        outside_holders,
    }
}

#[cfg(test)]
mod tests;
