//! Groups of running workloads, on real file systems and with the node agent. These need root.

mod consistency;
mod database;
mod failures;
mod guide;
mod postgres;
mod refusals;
pub mod scene;

use volwarden_sandbox::{Options, Suite};

/// A sandbox with two nodes, loop disks and the agent.
pub fn suite(name: &str) -> Suite {
    let options = Options::default()
        .nodes(2)
        .loop_disks()
        .agent()
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1")
        .set("groups.settleTime=1s");
    Suite::new(name, options).recent_snapshot_controller()
}

pub fn suites() -> Vec<Suite> {
    let parts = [
        consistency::add_to,
        postgres::add_to,
        guide::add_to,
        crate::restoring::scheduled::add_to,
        crate::velero::hooks::add_to,
    ];
    let add = |suite, add_to: &fn(Suite) -> Suite| add_to(suite).section("freezing");
    let scheduled =
        crate::schedules::capacity::a_run_that_waits_for_its_node_is_neither_created_nor_frozen;
    vec![
        parts
            .iter()
            .fold(suite("freezing"), add)
            .exclusive(scheduled),
        // These mostly wait for deadlines, which the others need not wait for.
        failures::add_to(refusals::add_to(suite("freezing_failures"))),
    ]
}
