//! Starts sync, and turns changes in the cluster into keys for the queues. Each vCenter has a task
//! and a queue of its own, so that one being down holds up no other.

use std::{collections::BTreeMap, convert::Infallible, process, sync::Arc};

use itertools::Itertools;
use tokio::task::JoinSet;
use tracing::error;
use volwarden_shared::api::{CsiVolumeInfo, OrphanVolume};
use volwarden_shared::views::{Claim, Migration, PersistentVolume};
use volwarden_shared::{Cache, Scope, View};

use super::cluster::{Caches, Target};
use super::departure::Departure;
use super::metrics::SyncMetrics;
use super::settings::Settings;
use super::site::{Shared, Site, Sites};
use super::sources::Volumes;
use super::status;
use super::views::Pod;
use crate::cluster::Cluster;
use crate::context::Context;
use crate::runner::Runner;

pub async fn run(context: Context, runner: Runner, settings: Settings) -> Infallible {
    let job = Volumes::new(context.clone(), settings, &runner.server);
    let full_syncs = runner.server.cache(Scope::default());
    tokio::join!(job.filled(), full_syncs.filled());
    let metrics = SyncMetrics::register(&context.metrics, job.orphans.cache.clone());
    let shared = Arc::new(Shared {
        context,
        runner,
        job,
        full_syncs,
        metrics,
    });
    let sites = Sites::default();
    listen(&shared, &sites);
    tokio::select! {
        () = follow_vcenters(&shared, &sites) => {}
        () = status::follow_settings(&shared) => {}
    }
    // A process that has silently stopped syncing is worse than one that restarts.
    error!("a vCenter's sync task has ended; stopping");
    process::exit(1)
}

/// Returns if a vCenter's task ends or panics.
async fn follow_vcenters(shared: &Arc<Shared>, sites: &Sites) {
    let mut changes = shared.context.vcenters.subscribe();
    let (mut running, mut tasks) = (JoinSet::new(), BTreeMap::new());
    loop {
        let vcenters = changes.borrow_and_update().clone().unwrap_or_default();
        for vcenter in vcenters.iter() {
            tasks.entry(vcenter.host.clone()).or_insert_with(|| {
                let (site, workers) = Site::new(shared.clone(), vcenter.host.clone());
                // Before its first pass, so that no change falls between the two.
                sites.write().push(site.clone());
                running.spawn(async move {
                    tokio::select! {
                        () = workers.run(site.shared.job.settings.concurrency, |target| site.work(target)) => {}
                        () = site.run_passes() => {}
                        () = site.publish_status() => {}
                    }
                })
            });
        }
        let is_configured = |host: &str| vcenters.iter().any(|vcenter| vcenter.host == host);
        sites.write().retain(|site| is_configured(&site.host));
        for (host, task) in tasks.extract_if(.., |host, _| !is_configured(host)) {
            task.abort();
            shared.metrics.forget(&host);
        }
        tokio::select! {
            Ok(()) = changes.changed() => {}
            Some(ended) = running.join_next() => if !ended.is_err_and(|it| it.is_cancelled()) { return },
            else => return,
        }
    }
}

/// An object before and after.
type Change<'a, V> = [Option<&'a V>; 2];

/// Each cache first replays what it holds. There is no site yet to hear that, as intended: the first
/// pass covers those volumes with far fewer requests.
fn listen(shared: &Shared, sites: &Sites) {
    let job = &shared.job;
    let (cluster, all) = (job.caches.clone(), sites.clone());
    // First, so that the work which the deletion queues knows of it.
    job.caches.volumes.on_change(move |old, new| {
        if let (Some(deleted), None) = (old, new)
            && let Some(target) = cluster.target_of(deleted)
        {
            for site in all.read().iter() {
                site.deleted.lock().insert(target.clone(), deleted.clone());
            }
        }
    });
    let cluster = &job.caches;
    on_change(sites, cluster, &cluster.volumes, volume_changed);
    on_change(sites, cluster, &cluster.claims, claim_changed);
    on_change(sites, cluster, &cluster.pods, pod_changed);
    on_change(sites, cluster, &cluster.migrations, migration_changed);
    on_change(sites, cluster, &cluster.volume_infos, volume_info_changed);
    on_change(sites, cluster, &job.orphans.cache, orphan_changed);
    let sites = sites.clone();
    let wake = move || sites.read().iter().for_each(|site| site.asked.notify_one());
    shared.full_syncs.on_change(move |_, _| wake());
}

fn on_change<V: View>(
    sites: &Sites,
    cluster: &Caches,
    cache: &Cache<V>,
    targets: fn(&Caches, Change<V>) -> Vec<Target>,
) {
    let (sites, cluster) = (sites.clone(), cluster.clone());
    cache.on_change(move |old, new| {
        for target in targets(&cluster, [old, new]) {
            for site in sites.read().iter() {
                site.queue.add(target.clone());
            }
        }
    });
}

fn volume_changed(cluster: &Caches, [old, new]: Change<PersistentVolume>) -> Vec<Target> {
    let both = old.into_iter().chain(new);
    both.filter_map(|it| cluster.target_of(it)).collect()
}

fn claim_changed(cluster: &Caches, [old, new]: Change<Claim>) -> Vec<Target> {
    if let (Some(old), Some(new)) = (old, new)
        && old.metadata.labels == new.metadata.labels
        && old.spec.volume_name == new.spec.volume_name
        && old.is_protected() == new.is_protected()
    {
        return Vec::new();
    }
    let both = old.into_iter().chain(new);
    both.filter_map(|it| cluster.target_behind(it)).collect()
}

fn pod_changed(cluster: &Caches, [old, new]: Change<Pod>) -> Vec<Target> {
    let mut targets = Vec::new();
    for pod in old.into_iter().chain(new) {
        let claims = pod.claims().filter_map(|key| cluster.claims.get(&key));
        targets.extend(claims.filter_map(|claim| cluster.target_behind(&claim)));
        targets.extend(pod.paths.iter().map(|path| cluster.target_at(path)));
    }
    targets
}

fn migration_changed(_: &Caches, [old, new]: Change<Migration>) -> Vec<Target> {
    let both = old.into_iter().chain(new);
    let ids = both.clone().map(|it| Target::by_id(&it.spec.volume_id));
    let paths = both.map(|it| Target::InTree(it.spec.path.clone()));
    ids.interleave(paths).collect()
}

/// A volume that is back in CNS may have missed changes while it was away.
fn volume_info_changed(_: &Caches, [old, new]: Change<CsiVolumeInfo>) -> Vec<Target> {
    let summary = |it: &CsiVolumeInfo| (it.is_blank(), it.is_out_of_cns(), it.index_terms());
    if old.map(summary) == new.map(summary) {
        return Vec::new();
    }
    let ids = old.into_iter().chain(new).flat_map(View::index_terms);
    ids.map(|id| Target::by_id(&id)).collect()
}

/// A new object may already be out of date, if a PV came while it was being made. One that tells of
/// a PV's deletion may come from another replica, and be all that this one hears of it.
fn orphan_changed(cluster: &Caches, [old, new]: Change<OrphanVolume>) -> Vec<Target> {
    let summary = |record: &OrphanVolume| (record.spec.clone(), Departure::noted_on(record));
    let Some(new) = new.filter(|new| old.map(summary) != Some(summary(new))) else {
        return Vec::new();
    };
    let target = Target::by_id(&new.spec.volume_id);
    let is_news = new.status.last_persistent_volume.is_none() && Departure::noted_on(new).is_some();
    let is_due = is_news || new.spec.unregister || !cluster.is_unclaimed(&target);
    is_due.then_some(target).into_iter().collect()
}
