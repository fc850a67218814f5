//! `cargo demo`: Volwarden's story, told with real commands and checked as it goes.

mod audit;
mod freezing;
mod groups;
mod install;
mod moves;
mod ownership;
mod story;
mod sync;

pub use freezing::check_freezing;
use futures::{FutureExt, future::LocalBoxFuture};
pub use story::Story;

use crate::{Result, Sandbox};

type Chapter = (
    &'static str,
    for<'a> fn(&'a Story) -> LocalBoxFuture<'a, Result>,
);

const CHAPTERS: &[Chapter] = &[
    ("Volwarden, installed by Helm", |story| {
        install::tell(story).boxed_local()
    }),
    ("A claim goes to a VM and comes back", |story| {
        ownership::round_trip(story).boxed_local()
    }),
    ("Snapshots, reverts and a deleted VM", |story| {
        ownership::lifecycle(story).boxed_local()
    }),
    ("A group snapshot", |story| {
        groups::tell(story).boxed_local()
    }),
    ("A group snapshot of a running workload", |story| {
        freezing::tell(story).boxed_local()
    }),
    ("Drift, and an orphan", |story| {
        sync::tell(story).boxed_local()
    }),
    ("An audit, and a repair", |story| {
        audit::tell(story).boxed_local()
    }),
    ("A datastore is retired", |story| {
        moves::tell(story).boxed_local()
    }),
];

/// Tells every chapter, and fails at the first check that does not hold.
pub async fn tell(sandbox: &Sandbox) -> Result {
    let story = Story::new(sandbox.clone());
    for (title, tell) in CHAPTERS {
        story.heading(title);
        tell(&story).await?;
    }
    story.heading("The end");
    sandbox.ensure_no_breach().await?;
    story.check("vCenter saw no call that could lose or double a disk", true)?;
    story.say("To look around for yourself, run `cargo sandbox up`.");
    Ok(())
}
