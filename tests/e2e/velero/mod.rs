//! Velero's backup, restore and deletion of a group, as a stand-in makes its writes.

mod backups;
pub mod hooks;
mod members;
mod stand_in;
mod warnings;

use volwarden_sandbox::{
    Options, Suite,
    stand_ins::crds::{GroupRelease, group_snapshots},
};

pub fn suites() -> Vec<Suite> {
    // Velero needs a snapshot controller of its own API version, and the stand-in's follows the CRDs.
    let options = Options::default()
        .crd_values(group_snapshots(GroupRelease::V1Beta1))
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1")
        .set("groups.settleTime=1s");
    vec![
        Suite::new("velero", options)
            .test(warnings::growing_a_claim_or_deleting_its_pv_names_the_groups)
            .test(members::a_member_is_shown_only_when_ready_and_never_put_back)
            .exclusive(backups::version_1_18_0_backs_up_restores_and_deletes)
            .exclusive(backups::doctor_warns_of_a_velero_that_speaks_another_version)
            .exclusive(backups::version_1_18_1_does_so_with_a_stub_content),
    ]
}
