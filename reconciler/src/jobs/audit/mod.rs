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

use volwarden_shared::Scope;
use volwarden_shared::api::{Audit, Finding, FullSync, RepairState, VolumeMove};

use self::inventory::Inventory;
use self::pass::Passes;
use self::repair::Repairs;
pub use self::settings::Settings;
use self::sources::Sources;
use crate::cluster::Cluster;
use crate::context::Context;
use crate::runner::{Queue, Runner};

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
    let pass = async |key| runner.turn(&job, &key, &mut *memory.lock().await).await;
    let (inventory, repair) = (Inventory(sources.clone()), Repairs(sources.clone()));
    let annotate = async |name: String| runner.turn(&inventory, &name, &mut ()).await;
    let repair = async |name: String| runner.turn(&repair, &name, &mut None).await;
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

/// On a request for an audit or for a full sync, after a repair, whose finding only a pass removes, and
/// after the last of some moves, which leave the inventory out of date.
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
    let (on_move, moves) = (passes.clone(), sources.context.moves.cache.clone());
    sources.context.moves.cache.on_change(move |old, new| {
        let is_over =
            old.is_some_and(VolumeMove::is_moving) && !new.is_some_and(VolumeMove::is_moving);
        if is_over && moves.all().iter().all(|it| it.has_ended()) {
            on_move.add(Audit::NAME);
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
