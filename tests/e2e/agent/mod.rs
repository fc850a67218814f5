//! What surrounds the node agent: who may talk to it, how it is watched over, and how it is removed.

mod leaving;
mod rights;

use volwarden_bench::Benchmark;
use volwarden_sandbox::Suite;

pub fn suites() -> Vec<Suite> {
    let suite = crate::freezing::suite("agent")
        .test(rights::no_namespace_can_freeze_anothers_volume)
        .exclusive(rights::only_a_nodes_own_agent_reports_on_its_freeze)
        .exclusive(leaving::doctor_names_a_node_that_lacks_its_agent);
    let suite = crate::bench::add(suite, Benchmark::Freeze).section("agent");
    vec![suite.exclusive(leaving::an_uninstall_waits_for_the_thaw)]
}
