//! `kubectl volwarden`, `helm test` and the metrics behind the alerts, as an operator meets them.

mod audit;
mod commands;
pub mod doctor;
mod evidence;
mod metrics;
mod version;

use volwarden_sandbox::{Options, Result, Suite, ensure};

use crate::monitoring::scraped;

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .set("ownership.pollInterval=1s")
        .set("ownership.settleTime=2s");
    vec![
        Suite::new("console", options.clone().agent())
            .test(commands::status_and_explain_cover_every_kind_of_volume)
            .test(commands::a_watch_follows_a_volume_until_it_is_deleted)
            .test(commands::a_pause_is_asked_about_and_holds_until_resumed)
            .test(commands::a_drain_says_what_it_waits_for_and_keeps_the_data)
            .test(commands::a_drain_waits_for_a_disk_whose_detach_is_blocked)
            .test(commands::resolve_withdraws_a_bad_file_and_follows_a_good_one)
            .test(commands::a_lost_disk_is_given_up_only_by_a_privileged_user)
            .test(commands::kubectl_completes_the_plugin)
            .test(audit::an_audit_that_is_off_clears_nothing)
            .test(version::version_needs_no_cluster)
            .exclusive(version::version_names_plugin_and_cluster_and_warns_when_they_differ)
            .exclusive(doctor::a_healthy_cluster_passes_with_a_warning_for_its_lossy_crd)
            .exclusive(doctor::a_wrong_password_is_named)
            .exclusive(doctor::a_missing_privilege_on_vm_operator_is_named)
            .exclusive(doctor::a_second_attachment_controller_is_named)
            .exclusive(doctor::an_unreachable_webhook_is_named_and_fails_helm_test)
            .exclusive(commands::an_answer_that_nobody_takes_is_withdrawn),
        Suite::new("console_metrics", options.clone().agent().audit())
            .test(metrics::what_is_queried_is_exported_and_what_is_exported_is_documented)
            .section("monitoring")
            .only_if(scraped::has_prometheus())
            .exclusive(scraped::every_query_finds_its_series_in_a_real_prometheus),
        Suite::new("console_evidence", options)
            .exclusive(evidence::a_claim_with_no_disk_is_not_healthy)
            .exclusive(evidence::a_group_that_fails_with_no_content_is_not_healthy)
            .exclusive(evidence::what_vm_operator_lacks_is_named)
            .exclusive(evidence::orphans_are_taken_back_in_a_loop)
            .exclusive(evidence::a_replace_keeps_the_hold_and_the_disk_outlives_its_vm)
            .exclusive(evidence::a_missing_or_blank_record_is_not_taken_for_a_disk_in_cns)
            .exclusive(evidence::resolve_answers_a_record_that_cannot_be_rebuilt)
            .exclusive(evidence::ownership_that_is_off_under_an_owned_disk_is_not_healthy),
        audit::suite(),
    ]
}

fn says(text: &str, phrases: &[&str]) -> Result {
    for phrase in phrases {
        ensure!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
    Ok(())
}
