//! Group snapshots, beside the stock snapshot controller or its stand-in.

mod crashes;
mod failures;
pub mod imports;
mod leftovers;
mod lifecycle;
pub mod locks;
mod refusals;
pub mod scene;
pub mod versions;

use volwarden_sandbox::{Options, Suite};

/// Low enough that a group of a hundred shows the bound.
const CONCURRENCY: u32 = 8;

fn options() -> Options {
    Options::default()
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1")
        .set("groups.settleTime=1s")
        .set(format!("groups.concurrency={CONCURRENCY}"))
}

pub fn suites() -> Vec<Suite> {
    let shared = [
        lifecycle::add_to,
        refusals::add_to,
        failures::add_to,
        imports::add_to,
        leftovers::add_to,
        locks::add_to,
        crashes::add_to,
    ];
    let shared = shared
        .iter()
        .fold(Suite::new("groups", options()), |suite, add_to| {
            add_to(suite)
        })
        .recent_snapshot_controller();
    let observed = Suite::new("groups_observed", options().set("mode=observe"))
        .test(refusals::observe_mode_says_what_it_would_take_and_takes_nothing)
        .section("schedules_observed")
        .test(crate::schedules::refusals::observe_mode_creates_no_group);
    [shared, observed]
        .into_iter()
        .chain(versions::suites())
        .collect()
}
