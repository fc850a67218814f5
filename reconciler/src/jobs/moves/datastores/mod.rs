//! What emptying a datastore takes besides moves: keeping the driver off it, and saying what is left.

mod contents;
mod job;
mod plan;

use std::num::NonZeroUsize;
use std::time::Duration;

use volwarden_shared::api::Datastore;
use volwarden_shared::markers::moves::SUSPENDED;

use self::job::Datastores;
use crate::cluster::Cluster;
use crate::context::Context;
use crate::jobs::moves::observe::NodeVms;
use crate::runner::{Queue, Runner};

const AT_ONCE: NonZeroUsize = NonZeroUsize::MIN.saturating_add(1);
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);

/// Works until it is dropped.
pub async fn run(context: &Context, runner: &Runner) {
    let job = Datastores {
        context: context.clone(),
        objects: runner.server.watch(),
        nodes: NodeVms::new(&runner.server, context.clock),
    };
    let (queue, workers) = Queue::new(LONGEST_BACKOFF);
    job.objects.cache.filled().await;
    job.objects.cache.on_change(move |old, new| {
        // The old one counts too: a replace can wipe all sign of a mark that is still set.
        let is_concerned =
            |it: &Datastore| it.is_being_emptied() || it.metadata.has_finalizer(SUSPENDED);
        let gist = |it: &Datastore| {
            (
                it.spec.clone(),
                it.metadata.deletion_timestamp,
                it.metadata.finalizers.clone(),
                it.status.suspension.is_some(),
            )
        };
        if let Some(it) = new.filter(|_| old.map(gist) != new.map(gist))
            && old.into_iter().chain(new).any(is_concerned)
        {
            queue.add(it.metadata.name.clone());
        }
    });
    let work = async |name: String| runner.turn(&job, &name, &mut None).await;
    workers.run(AT_ONCE, &work).await;
}
