//! Scheduled group snapshots.

pub mod capacity;
mod leaders;
pub mod refusals;
mod retention;
mod runs;
pub mod scene;

use volwarden_sandbox::{Options, Suite};

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .set("webhook.replicas=1")
        .set("groups.settleTime=1s");
    let parts = [
        runs::add_to,
        retention::add_to,
        refusals::add_to,
        leaders::add_to,
        capacity::add_to,
    ];
    let suite = Suite::new("schedules", options).recent_snapshot_controller();
    vec![parts.iter().fold(suite, |suite, add_to| add_to(suite))]
}
