//! Group snapshots: the csi-snapshotter's part for VolumeGroupSnapshotContents of the vSphere driver.
//!
//! CNS has no group and no call for several volumes. So a group is one snapshot a volume, each
//! with a description that names the content and the attempt, and is published whole or rolled back.

mod apply;
mod attachments;
mod imported;
mod metrics;
mod observe;
mod plan;
mod problem;
mod record;
mod slots;
mod unbound;
mod world;

use std::{collections::HashMap, num::NonZeroUsize, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tracing::{Instrument, debug, info_span, warn};
use volwarden_shared::{
    Key, ObjectError, Objects,
    views::{
        ConfigMap,
        group::{GroupClass, GroupContent, GroupContentCrd, GroupSnapshot, VolumeSnapshotContent},
    },
};
use volwarden_vsphere::VolumeId;

use self::{
    attachments::Attachments,
    imported::OwnedSnapshot,
    metrics::GroupMetrics,
    plan::{Step, plan},
    record::Record,
    world::{Memory, Storage},
};
use crate::{
    context::{Context, Watched},
    queue::{Next, Queue},
};

const GROUPS_AT_ONCE: NonZeroUsize = NonZeroUsize::MIN.saturating_add(7);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
/// Enough for an attempt and its rollback. Past that, others get a turn at the volumes' locks.
const STEPS_IN_A_PASS: usize = 8;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "group-snapshots")]
pub struct Settings {
    /// Whether to take group snapshots, once their CRDs are served.
    #[arg(id = "groups", long, default_value_t = true, action = clap::ArgAction::Set)]
    enabled: bool,
    /// How many of a group's volumes are snapshotted at once.
    #[arg(
        id = "groups-concurrency",
        long,
        value_name = "COUNT",
        default_value = "16"
    )]
    concurrency: NonZeroUsize,
    /// How long a snapshot call whose reply was lost is given to show, before its group is rolled back.
    #[arg(id = "groups-settle-time", long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    settle_time: Duration,
}

struct Job {
    context: Context,
    settings: Settings,
    contents: Watched<GroupContent>,
    groups: Watched<GroupSnapshot>,
    snapshot_contents: Watched<VolumeSnapshotContent>,
    snapshots: Objects<OwnedSnapshot>,
    classes: Objects<GroupClass>,
    crds: Objects<GroupContentCrd>,
    config_maps: Objects<ConfigMap>,
    attachments: Attachments,
    /// By the content's UID.
    memories: Arc<Mutex<HashMap<String, Memory>>>,
    metrics: GroupMetrics,
}

/// Works until it is dropped.
pub async fn run(context: Context, settings: Settings) {
    if !settings.enabled {
        return std::future::pending().await;
    }
    let client = context.client.clone();
    let contents = Watched::start(&client);
    let job = Job {
        settings,
        groups: Watched::start(&client),
        snapshot_contents: Watched::start(&client),
        snapshots: Objects::new(client.clone()),
        classes: Objects::new(client.clone()),
        crds: Objects::new(client.clone()),
        config_maps: Objects::new(client.clone()),
        attachments: Attachments::watch(&client).await,
        memories: Arc::default(),
        metrics: GroupMetrics::register(&context.metrics, contents.cache.clone()),
        contents,
        context,
    };
    // Attempts that another process left in doubt must be known before any new one starts.
    job.contents.cache.filled().await;
    let (queue, workers) = Queue::new(LONGEST_BACKOFF);
    job.feed(queue);
    tokio::join!(
        workers.run(GROUPS_AT_ONCE, |key| job.work(key)),
        job.count_unbound()
    );
}

impl Job {
    fn feed(&self, queue: Queue<Key>) {
        let (contents, on_group) = (self.contents.cache.clone(), queue.clone());
        self.groups.cache.on_change(move |old, new| {
            let bound = new.or(old).map(|group| contents.find(&group.metadata.uid));
            for content in bound.iter().flatten().filter(|content| content.is_ours()) {
                on_group.add(content.metadata.key());
            }
        });
        let (contents, on_member) = (self.contents.cache.clone(), queue.clone());
        self.snapshot_contents.cache.on_change(move |_, new| {
            let groups = new
                .and_then(VolumeSnapshotContent::snapshot_handle)
                .map(|handle| contents.find(handle));
            for content in groups.iter().flatten() {
                if content.spec.source.preprovisioned.is_some() {
                    on_member.add(content.metadata.key());
                }
            }
        });
        let memories = self.memories.clone();
        self.contents
            .cache
            .on_change(move |old, new| match (old, new) {
                (_, Some(content)) if content.is_ours() => queue.add(content.metadata.key()),
                (Some(gone), None) => drop(memories.lock().remove(&gone.metadata.uid)),
                _ => {}
            });
    }

    async fn work(&self, key: Key) -> Next {
        let pass = async {
            self.pass(&key).await.unwrap_or_else(|error| {
                if error.is_stale() {
                    debug!(%error, "the content changed meanwhile");
                } else {
                    warn!(%error, "will try again");
                }
                Next::Backoff
            })
        };
        pass.instrument(info_span!("group", content = %key)).await
    }

    /// Takes steps until the plan says to wait. The volumes stay locked from the first look at
    /// vCenter, so no other job or group comes between the checks and the cut.
    async fn pass(&self, key: &Key) -> Result<Next, ObjectError> {
        let (mut locks, mut storage, mut last_step) = (None, None::<Storage>, None);
        for _ in 0..STEPS_IN_A_PASS {
            let Some(mut world) = self.observe(key).await? else {
                return Ok(Next::Rest);
            };
            if world.needs_vcenter() {
                let uid = &world.content.metadata.uid;
                match &locks {
                    Some((locked_for, _)) if locked_for == uid => {}
                    Some(_) => return Ok(Next::Backoff),
                    None => {
                        let volumes = world.content.volumes();
                        let guards = self
                            .context
                            .locks
                            .lock_all(volumes.iter().map(VolumeId::as_str).collect::<Vec<_>>());
                        locks = Some((uid.clone(), guards.await));
                        continue;
                    }
                }
                world.storage = match storage.take() {
                    Some(unchanged) => unchanged,
                    None => self.observe_storage(&world).await?,
                };
            }
            let step = plan(&world);
            if last_step.replace(step.clone()).as_ref() == Some(&step) {
                self.report_no_effect(&world, &step).await?;
                return Ok(Next::Backoff);
            }
            match &step {
                Step::Rest => return Ok(Next::Rest),
                Step::Poll => return Ok(Next::Backoff),
                Step::Cut(intent) => self.cut(&world, intent).await?,
                Step::Publish(publication) => self.publish(&world, publication).await?,
                Step::Mark(patch) => drop(self.contents.live.mark(patch).await?),
                Step::Tie(ties) => self.tie(&world, ties).await?,
                Step::Report(problem) => self.report(&world, problem).await?,
                Step::Delete(doomed) => {
                    if let Err(problem) = self.delete(&world, doomed).await {
                        return self.report(&world, &problem).await.map(|()| Next::Backoff);
                    }
                }
            }
            // A report, or the tidying after a publication, can go by what was just read.
            let reusable = matches!(step, Step::Publish(_) | Step::Report(_));
            storage = (reusable && world.needs_vcenter()).then_some(world.storage);
        }
        Ok(Next::Backoff)
    }
}
