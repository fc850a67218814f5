//! The inventory and the audit: where every volume is, and what the stock driver never notices.
//!
//! ```text
//! observe ─▶ facts ─▶ checks ─▶ report ─▶ plan: Findings, Datastores, annotations on PVs
//! ```
//!
//! A pass sends nothing to vCenter that changes it. Only a [`repair`] does, on request.

mod checks;
mod facts;
mod inventory;
mod metrics;
mod observe;
mod pass;
mod plan;
mod repair;
mod report;
#[cfg(test)]
mod scene;
mod settings;
mod sources;
mod views;
mod world;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use tracing::warn;
use volwarden_shared::Scope;
use volwarden_shared::api::{Audit, Finding, FullSync, RepairState};

use self::inventory::Inventory;
use self::pass::Passes;
use self::repair::Repairs;
pub use self::settings::Settings;
use self::sources::Sources;
use crate::cluster::Cluster;
use crate::context::Context;
use crate::runner::{Job, Next, Queue, Runner};

const AT_ONCE: NonZeroUsize = NonZeroUsize::MIN.saturating_add(3);
const LONGEST_BACKOFF: Duration = Duration::from_mins(1);

/// Works until it is dropped.
pub async fn run(context: Context, runner: Runner, settings: Settings) -> Infallible {
    let sources = Arc::new(Sources::new(context, settings, &runner.server));
    sources.filled().await;
    let (passes, passing) = Queue::new(LONGEST_BACKOFF);
    let (volumes, annotating) = Queue::new(LONGEST_BACKOFF);
    let (repairs, repairing) = Queue::new(LONGEST_BACKOFF);
    ask_for_passes(&sources, &runner.server, &passes);
    inventory::feed(&sources.context, volumes);
    sources.findings.cache.on_change(move |_, new| {
        if let Some(wanted) = new.filter(|it| it.awaits_repair()) {
            repairs.add(wanted.metadata.name.clone());
        }
    });

    let (job, memory) = (Passes::new(sources.clone()), tokio::sync::Mutex::default());
    let pass = async |key| turn(&runner, &job, &key, &mut *memory.lock().await).await;
    let (inventory, repair) = (Inventory(sources.clone()), Repairs(sources.clone()));
    let annotate = async |name: String| turn(&runner, &inventory, &name, &mut ()).await;
    let repair = async |name: String| turn(&runner, &repair, &name, &mut None).await;
    let mut settings = sources.context.vcenters.subscribe();
    let follow_settings = async {
        loop {
            passes.add(Audit::NAME);
            if settings.changed().await.is_err() {
                return std::future::pending().await;
            }
        }
    };
    tokio::join!(
        follow_settings,
        passing.run(NonZeroUsize::MIN, &pass),
        annotating.run(AT_ONCE, &annotate),
        repairing.run(AT_ONCE, &repair),
    )
    .0
}

async fn turn<J: Job<Error: std::fmt::Display>>(
    runner: &Runner,
    job: &J,
    key: &J::Key,
    memory: &mut J::Memory,
) -> Next {
    runner
        .converge(job, key, memory)
        .await
        .unwrap_or_else(|error| {
            warn!(job = J::NAME, %key, %error, "will try again");
            Next::Backoff
        })
}

/// On a request for an audit or for a full sync, and after a repair, whose finding only a pass removes.
fn ask_for_passes(sources: &Sources, cluster: &impl Cluster, passes: &Queue<&'static str>) {
    let on_audit = passes.clone();
    sources.audits.cache.on_change(move |old, new| {
        let request = |it: Option<&Audit>| it.map_or(0, |it| it.spec.request);
        if new.is_none() || request(old) != request(new) {
            on_audit.add(Audit::NAME);
        }
    });
    let on_sync = passes.clone();
    cluster
        .cache::<FullSync>(Scope::default())
        .on_change(move |old, new| {
            if old.zip(new).is_some_and(|(old, new)| old.spec != new.spec) {
                on_sync.add(Audit::NAME);
            }
        });
    let on_repair = passes.clone();
    sources.findings.cache.on_change(move |old, new| {
        let is_done = |it: &Finding| it.repair_state() == Some(RepairState::Done);
        if new.is_some_and(is_done) && old.is_some_and(|old| !is_done(old)) {
            on_repair.add(Audit::NAME);
        }
    });
}
