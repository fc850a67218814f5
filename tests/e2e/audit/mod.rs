//! The inventory, the audit and its repairs, as their objects show them.

mod checks;
mod false_alarms;
mod findings;
mod inventory;
mod refusals;
mod repairs;
mod scene;
mod unchecked;

use volwarden_sandbox::{Options, Suite, torture::Torture};

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .nodes(2)
        .audit()
        .set("audit.confirmAfter=1s")
        .set("groups.settleTime=1h")
        .set("webhook.replicas=1")
        .set("reconciler.replicas=1");
    let parts = [
        checks::add_to,
        findings::add_to,
        inventory::add_to,
        unchecked::add_to,
        repairs::add_to,
        refusals::add_to,
    ];
    let suite = Suite::new("audit", options);
    let torture = Suite::new("audit_torture", Torture::options())
        .exclusive(false_alarms::a_torture_with_no_planted_fault_confirms_no_finding)
        .exclusive(inventory::it_works_in_observe_mode_with_a_read_only_user)
        .section("crash_sweep")
        .exclusive(crate::crash_sweep::a_short_torture_loses_nothing);
    vec![
        parts.iter().fold(suite, |suite, add_to| add_to(suite)),
        torture,
    ]
}
