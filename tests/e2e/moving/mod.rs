//! Moves and suspensions, as their objects show them.

mod following;
mod limits;
mod other_jobs;
mod refusals;
pub mod scene;
mod suspension;

use volwarden_sandbox::{Options, Suite};

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .nodes(3)
        .audit()
        .set("audit.confirmAfter=1s")
        .set("moves.settleTime=1s")
        .set("ownership.pollInterval=500ms")
        .set("webhook.replicas=1")
        .set("reconciler.replicas=1");
    let parts = [
        following::add_to,
        refusals::add_to,
        suspension::add_to,
        limits::add_to,
        other_jobs::add_to,
    ];
    let suite = Suite::new("moving", options);
    vec![parts.iter().fold(suite, |suite, add_to| add_to(suite))]
}
