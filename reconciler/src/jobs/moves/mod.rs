//! Moves: each VolumeMove takes one volume to another datastore. [`datastores`] helps to empty one.
//!
//! ```text
//!         checks            its turn, checks again            the disk is there, and CNS says so
//! (new) ─────────▶ Pending ───────────────────────▶ Moving ─────────────────────────────────────▶ Succeeded
//!   └──▶ Failed ◀────┘ ▲                              │ no call can still land, and the disk has stayed
//!           ▲          └──────────────────────────────┤
//!           └─────────────────────────────────────────┘
//! ```

mod affinity;
mod checks;
mod datastores;
mod job;
mod metrics;
mod observe;
mod plan;
#[cfg(test)]
mod scene;
mod turns;
mod verdict;
mod world;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;
use volwarden_shared::api::VolumeMove;

pub use self::job::Moves;
pub use self::plan::Note;
pub use self::world::{Memory, Observation, Settings};
use crate::context::Context;
use crate::runner::{Memories, Queue, Runner};

/// Besides those that wait for their call.
const CHECKS_AT_ONCE: usize = 8;
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);

/// Works until it is dropped.
pub async fn run(context: Context, runner: Runner, settings: Settings) -> Infallible {
    let job = Moves::new(context.clone(), settings, &runner.server);
    let (memories, changed) = (Memories::default(), Arc::new(Notify::new()));
    let (queue, workers) = Queue::new(LONGEST_BACKOFF);
    metrics::register(&context);
    feed(&context, queue.clone(), changed.clone());
    let dealing = async {
        loop {
            let _ = timeout(LONGEST_BACKOFF, changed.notified()).await;
            // Ahead of the others, so that a thousand first checks keep no slot idle.
            for next in turns::due(&context.moves.all(), settings.concurrency) {
                queue.add_first(next.metadata.name.clone());
            }
        }
    };
    let work = async |name: String| memories.turn(&runner, &job, name).await;
    let at_once = settings.concurrency.saturating_add(CHECKS_AT_ONCE);
    let emptying = datastores::run(&context, &runner);
    tokio::join!(dealing, emptying, workers.run(at_once, &work)).0
}

/// A move's own status writes do not wake it, or they would cut its backoff short.
fn feed(context: &Context, queue: Queue<String>, changed: Arc<Notify>) {
    context.moves.cache.on_change(move |old, new| {
        let gist = |it: &VolumeMove| {
            (
                it.metadata.uid.clone(),
                it.metadata.deletion_timestamp,
                it.metadata.finalizers.clone(),
            )
        };
        if let Some(it) = new.or(old).filter(|_| old.map(gist) != new.map(gist)) {
            queue.add(it.metadata.name.clone());
        }
        changed.notify_one();
    });
}
