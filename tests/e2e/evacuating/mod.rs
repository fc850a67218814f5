//! `kubectl volwarden move` and `evacuate`.

mod claims;
mod faults;
mod guide;
mod interruptions;
mod reports;
mod scene;

use volwarden_sandbox::{Options, Suite};

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .nodes(2)
        .audit()
        .set("moves.settleTime=1s")
        .set("webhook.replicas=1")
        .set("reconciler.replicas=1");
    let suite = Suite::new("evacuating", options)
        .test(claims::claims_move_by_name_or_label_and_a_refusal_has_its_cause)
        .test(claims::a_terminal_is_asked_and_sees_one_line_redrawn)
        .test(claims::missing_rights_or_consent_change_nothing)
        .test(reports::a_dry_run_changes_nothing_and_the_report_names_all_that_is_left)
        .test(reports::a_datastore_that_the_audit_does_not_know_goes_by_its_url)
        .test(guide::the_guide_retires_a_datastore)
        .exclusive(interruptions::the_same_command_picks_up_and_the_printed_one_cancels)
        .exclusive(interruptions::a_volume_on_its_way_to_the_datastore_is_not_missed)
        .exclusive(reports::what_cannot_be_read_is_shown_and_never_taken_for_empty)
        .exclusive(faults::fifty_volumes_leave_through_kills_lost_replies_and_an_outage);
    vec![suite]
}
