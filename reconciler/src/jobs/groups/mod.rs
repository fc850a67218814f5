//! Group snapshots: the csi-snapshotter's part for VolumeGroupSnapshotContents of the vSphere driver.
//!
//! CNS has no group and no call for several volumes. So a group is one snapshot a volume, each
//! with a description that names the content and the attempt, and is published whole or rolled back.

mod cut;
mod effects;
mod freeze;
mod imported;
mod job;
mod members;
mod memory;
mod metrics;
mod observe;
mod plan;
mod problem;
mod record;
mod step;
mod world;

use std::collections::HashMap;
use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tracing::warn;
use volwarden_shared as shared;

pub use self::effects::Note;
pub use self::job::Groups;
pub use self::memory::{Cut, Key, Memory, Miss};
use self::observe::Observer;
pub use self::step::Step;
pub use self::world::{Observation, Settings};
use crate::context::Context;
use crate::runner::{Next, Queue, Runner};

const GROUPS_AT_ONCE: NonZeroUsize = NonZeroUsize::MIN.saturating_add(7);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

/// Works until it is dropped.
pub async fn run(context: Context, runner: Runner, settings: Settings) -> Infallible {
    let job = Groups::new(context.clone(), settings, &runner.server);
    let contents = &context.group_contents;
    let memories = Arc::new(Mutex::new(HashMap::new()));
    let (queue, workers) = Queue::new(LONGEST_BACKOFF);
    let work = async |key: Key| {
        let mut memory = memories.lock().remove(&key).unwrap_or_default();
        let next = runner.converge(&job, &key, &mut memory).await;
        let cached = contents.get(&shared::Key::cluster(&key.name));
        if memory != Memory::default() && cached.is_some_and(|it| it.metadata.uid == key.uid) {
            memories.lock().insert(key.clone(), memory);
        }
        next.unwrap_or_else(|error| {
            warn!(content = key.name, %error, "will try again");
            Next::Backoff
        })
    };
    let working = async {
        context.nodes.attachments.filled().await;
        // Attempts that another process left in doubt must be known before any new one starts.
        contents.filled().await;
        job.observer.freezes.cache.filled().await;
        feed(&job.observer, queue, memories.clone());
        workers.run(GROUPS_AT_ONCE, &work).await;
    };
    tokio::join!(job.metrics.serve(&job.observer), working).0
}

fn feed(observer: &Observer, queue: Queue<Key>, memories: Arc<Mutex<HashMap<Key, Memory>>>) {
    let (contents, on_group) = (observer.contents.cache.clone(), queue.clone());
    observer.groups.cache.on_change(move |old, new| {
        let bound = new.or(old).map(|group| contents.find(&group.metadata.uid));
        for content in bound.iter().flatten().filter(|content| content.is_ours()) {
            on_group.add(Key::of(content));
        }
    });
    let (contents, on_member) = (observer.contents.cache.clone(), queue.clone());
    observer.snapshot_contents.cache.on_change(move |_, new| {
        let handle = new.and_then(shared::views::group::VolumeSnapshotContent::snapshot_handle);
        for content in handle.iter().flat_map(|handle| contents.find(handle)) {
            if content.spec.source.preprovisioned.is_some() {
                on_member.add(Key::of(&content));
            }
        }
    });
    let on_freeze = queue.clone();
    observer.freezes.cache.on_change(move |old, new| {
        new.or(old)
            .into_iter()
            .for_each(|it| on_freeze.add(Key::behind(it)));
    });
    let (freezes, on_detach) = (observer.freezes.cache.clone(), queue.clone());
    observer
        .context
        .nodes
        .attachments
        .on_change(move |old, new| {
            let left = old
                .filter(|_| new.is_none())
                .map(|it| freezes.find(it.node()));
            left.iter()
                .flatten()
                .for_each(|it| on_detach.add(Key::behind(it)));
        });
    let freezes = observer.freezes.cache.clone();
    observer.contents.cache.on_change(move |old, new| {
        let (was, is) = (old.map(Key::of), new.map(Key::of));
        if let Some(gone) = was.filter(|was| Some(was) != is.as_ref()) {
            memories.lock().remove(&gone);
            if !freezes.find(&gone.uid).is_empty() {
                queue.add(gone);
            }
        }
        if let Some(content) = new.filter(|content| content.is_ours()) {
            queue.add(Key::of(content));
        }
    });
}
