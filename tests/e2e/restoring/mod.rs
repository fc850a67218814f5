//! `kubectl volwarden restore` and `groups`.

mod claims;
mod interruptions;
mod refusals;
pub mod scene;
pub mod scheduled;

use volwarden_sandbox::{Options, Suite};

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .nodes(1)
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1")
        .set("groups.settleTime=1s");
    let suite = Suite::new("restoring", options)
        .recent_snapshot_controller()
        .test(interruptions::killed_after_any_write_the_same_command_finishes)
        .test(interruptions::restores_at_once_lose_nothing)
        .test(interruptions::a_restore_that_the_driver_fails_says_so_and_keeps_the_old_volumes)
        .test(claims::a_namespaces_admin_restores_deleted_claims)
        .test(claims::a_claim_that_waits_for_its_consumer_counts_as_done)
        .test(claims::a_group_with_no_record_goes_by_its_claims)
        .test(refusals::claims_in_use_and_missing_rights_are_refused)
        .test(refusals::what_the_driver_could_not_do_is_refused)
        .test(refusals::a_group_that_is_not_whole_is_refused);
    vec![suite]
}
