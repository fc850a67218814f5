//! Turns changes in the cluster into keys for the queues.
//!
//! Each cache first replays what it holds. There is no site yet to hear that, as intended: the first
//! pass covers those volumes with far fewer requests.

use std::sync::Arc;

use volwarden_shared::{
    Cache, View,
    api::{CsiVolumeInfo, OrphanVolume},
    views::{Claim, PersistentVolume},
};

use super::{
    Job,
    cluster::Target,
    orphan::Departure,
    views::{Migration, Pod},
};

pub fn listen(job: &Arc<Job>) {
    let cluster = &job.cluster;
    on_change(job, &cluster.volumes, volume_changed);
    on_change(job, &cluster.claims, claim_changed);
    on_change(job, &cluster.pods, pod_changed);
    on_change(job, &cluster.migrations, migration_changed);
    on_change(job, &cluster.volume_infos, volume_info_changed);
    on_change(job, &job.orphans.cache, orphan_changed);
    on_change(job, &job.full_syncs.cache, |job, _, _| {
        job.sites
            .read()
            .iter()
            .for_each(|site| site.asked.notify_one());
        Vec::new()
    });
}

fn on_change<V: View>(
    job: &Arc<Job>,
    cache: &Cache<V>,
    targets: fn(&Job, Option<&V>, Option<&V>) -> Vec<Target>,
) {
    let job = job.clone();
    cache.on_change(move |old, new| {
        for target in targets(&job, old, new) {
            for site in job.sites.read().iter() {
                site.queue.add(target.clone());
            }
        }
    });
}

fn volume_changed(
    job: &Job,
    old: Option<&PersistentVolume>,
    new: Option<&PersistentVolume>,
) -> Vec<Target> {
    if let (Some(deleted), None) = (old, new)
        && let Some(target) = job.cluster.target_of(deleted)
    {
        for site in job.sites.read().iter() {
            site.deleted.lock().insert(target.clone(), deleted.clone());
        }
    }
    let both = old.into_iter().chain(new);
    both.filter_map(|volume| job.cluster.target_of(volume))
        .collect()
}

fn claim_changed(job: &Job, old: Option<&Claim>, new: Option<&Claim>) -> Vec<Target> {
    if let (Some(old), Some(new)) = (old, new)
        && old.metadata.labels == new.metadata.labels
        && old.spec.volume_name == new.spec.volume_name
        && old.is_protected() == new.is_protected()
    {
        return Vec::new();
    }
    let both = old.into_iter().chain(new);
    both.filter_map(|claim| job.cluster.target_behind(claim))
        .collect()
}

fn pod_changed(job: &Job, old: Option<&Pod>, new: Option<&Pod>) -> Vec<Target> {
    let cluster = &job.cluster;
    let mut targets = Vec::new();
    for pod in old.into_iter().chain(new) {
        let claims = pod.claims().filter_map(|key| cluster.claims.get(&key));
        targets.extend(claims.filter_map(|claim| cluster.target_behind(&claim)));
        targets.extend(pod.paths.iter().map(|path| cluster.target_at(path)));
    }
    targets
}

fn migration_changed(_: &Job, old: Option<&Migration>, new: Option<&Migration>) -> Vec<Target> {
    let both = old.into_iter().chain(new);
    let by_id_and_path = |Migration { spec, .. }: &Migration| {
        [by_id(&spec.volume_id), Target::InTree(spec.path.clone())]
    };
    both.flat_map(by_id_and_path).collect()
}

/// A volume that is back in CNS may have missed changes while it was away.
fn volume_info_changed(
    _: &Job,
    old: Option<&CsiVolumeInfo>,
    new: Option<&CsiVolumeInfo>,
) -> Vec<Target> {
    let summary =
        |info: &CsiVolumeInfo| (info.is_blank(), info.is_out_of_cns(), info.index_terms());
    if old.map(summary) == new.map(summary) {
        return Vec::new();
    }
    let ids = old.into_iter().chain(new).flat_map(View::index_terms);
    ids.map(|id| by_id(&id)).collect()
}

/// A new object may already be out of date, if a PV came while it was being made. One that tells of
/// a PV's deletion may come from another replica, and be all that this one hears of it.
fn orphan_changed(
    job: &Job,
    old: Option<&OrphanVolume>,
    new: Option<&OrphanVolume>,
) -> Vec<Target> {
    let summary = |record: &OrphanVolume| (record.spec.clone(), Departure::noted_on(record));
    let Some(new) = new.filter(|new| old.map(summary) != Some(summary(new))) else {
        return Vec::new();
    };
    let target = by_id(&new.spec.volume_id);
    let is_news = new.status.last_persistent_volume.is_none() && Departure::noted_on(new).is_some();
    let is_due = is_news || new.spec.unregister || !job.cluster.is_unclaimed(&target);
    is_due.then_some(target).into_iter().collect()
}

fn by_id(id: &str) -> Target {
    Target::Volume(id.into())
}
