//! The policy's table of cases, through a real API server and the chart's own hooks.

mod cases;
mod replicas;
mod requests;
#[allow(dead_code, reason = "some of it is only for the policy's own tests")]
#[path = "../../../webhook/policy/tests/policy/table.rs"]
mod table;

use volwarden_sandbox::{Options, StandIn, Suite};

pub use replicas::{direct_client, while_writing};

pub fn suites() -> Vec<Suite> {
    let upstream = |name, folders| on_any_crds(name).upstream_crds(folders);
    vec![
        on_any_crds("admission")
            .exclusive(cases::check_denies_what_the_cluster_denies)
            .exclusive(cases::a_namespace_with_protected_objects_is_deleted)
            .test(replicas::bad_reviews_are_answered_and_crash_nothing)
            .test(replicas::the_largest_review_is_answered_and_a_larger_one_refused),
        Suite::new("admission_observe", still().set("mode=observe"))
            .exclusive(cases::observe_mode_only_warns_but_for_the_volume_info_writer),
        upstream("admission_v1", &["vm-operator", "cns", "snapshot/v1"]),
        upstream("admission_v1beta1", &["snapshot/v1beta1"]),
        upstream("admission_v1alpha1", &["snapshot/v1alpha1"]),
    ]
}

/// No controller runs, so the table's world stays as it is planted.
fn still() -> Options {
    StandIn::ALL
        .into_iter()
        .fold(Options::default(), Options::without)
        .set("reconciler.replicas=0")
        .set("webhook.replicas=1")
        .set("ownership.namespaces=labelled")
}

fn on_any_crds(name: &'static str) -> Suite {
    Suite::new(name, still())
        .exclusive(cases::every_case_has_its_verdict)
        .exclusive(cases::every_stock_write_passes)
        .exclusive(cases::a_dead_webhook_blocks_only_the_dangerous_writes)
}
