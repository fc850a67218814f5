//! The main jobs from end to end, beside the stand-ins or the real programs in `VOLWARDEN_NEIGHBOURS`.

mod evacuation;
mod jobs;
pub mod rest;

use volwarden_sandbox::{Neighbour, Options, Suite};

use crate::groups::imports;

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .nodes(2)
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1")
        .set("ownership.pollInterval=500ms")
        .set("ownership.settleTime=2s")
        .set("groups.settleTime=1s");
    vec![
        Suite::new("neighbours", options)
            .neighbours(Neighbour::all())
            .test(jobs::a_claim_is_provisioned_attached_moved_and_deleted)
            .test(jobs::a_vm_takes_a_claim_reverts_and_gives_it_to_a_pod)
            .test(jobs::a_group_is_taken_restored_and_deleted)
            .test(imports::members_are_tied_to_their_group_whichever_comes_first)
            .test(jobs::every_deleted_retained_pv_becomes_an_orphan)
            .test(jobs::a_pv_deleted_before_its_claim_leaves_an_orphan)
            .exclusive(
                evacuation::the_driver_keeps_off_an_emptied_datastore_and_attaches_what_was_moved,
            )
            .exclusive(rest::then_nobody_writes),
    ]
}
