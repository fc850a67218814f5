//! VM-owned volumes, from the first attach to the deletion of the namespace.

mod attach;
mod crashes;
mod flags;
pub mod guest;
mod lost_records;
mod progress;
pub mod stories;
pub mod stuck;
pub mod through_cns;
mod vcenters;

use volwarden_sandbox::{Options, Suite, vcenter::Switch};

use crate::groups::versions;

/// Each behaviour of vCenter that nobody has seen, set against its likelier default.
const UNKNOWNS: [(&str, Switch, bool); 14] = [
    ("volumes_show_late", Switch::LateVisibility, true),
    ("unregisters_repeat", Switch::RepeatUnregister, true),
    (
        "unregisters_report_uuids",
        Switch::UnregisterReportsUuid,
        true,
    ),
    ("running_vms_keep_their_disks", Switch::HotRemove, false),
    ("held_disks_can_be_removed", Switch::RemoveHeldDisk, true),
    ("removed_deltas_merge", Switch::MergeRemovedDelta, true),
    (
        "reverts_keep_later_disks",
        Switch::RevertKeepsLaterDisk,
        true,
    ),
    ("reverts_leave_deltas", Switch::RevertLeavesDelta, true),
    ("deltas_are_sparse", Switch::SeSparseDeltas, true),
    ("moves_change_uuids", Switch::MoveChangesUuid, true),
    (
        "change_versions_are_ignored",
        Switch::IgnoreChangeVersion,
        true,
    ),
    ("snapshots_are_native", Switch::NativeSnapshots, true),
    ("policies_are_ignored", Switch::RegisterIgnoresPolicy, true),
    (
        "hosts_are_lost_after_their_work",
        Switch::HostLostAfterWork,
        true,
    ),
];

pub fn suites() -> Vec<Suite> {
    let brisk = || {
        Options::default()
            .set("ownership.pollInterval=500ms")
            .set("ownership.settleTime=2s")
    };
    let main = Suite::new("ownership", brisk())
        .test(attach::a_claim_goes_to_a_vm_and_comes_back)
        .test(attach::unusable_claims_hold_up_no_other_and_recover)
        .test(attach::each_obstacle_is_named_and_clears_by_itself)
        .test(attach::a_refused_disk_holds_up_no_other_change)
        .test(attach::an_attachment_cannot_reach_another_namespace)
        .test(attach::an_emptied_attachment_detaches_nothing_that_the_vm_lists)
        .test(attach::a_claim_deleted_while_attached_waits_for_its_return)
        .test(attach::a_retained_volume_serves_a_new_claim)
        .test(attach::a_paused_vm_is_left_alone)
        .test(attach::cancelling_mid_attach_returns_the_disk)
        .test(attach::a_row_of_ours_is_recovered_and_a_strangers_is_left)
        .test(flags::an_entry_says_attached_or_gives_its_error_without_conditions)
        .test(stories::snapshot_write_detach_and_snapshot_deletion)
        .test(stories::reverts_backwards_and_forwards_across_an_attach)
        .test(stories::deleting_a_vm_that_has_snapshots)
        .test(stories::deleting_the_namespace)
        .test(stories::snapshots_and_moves_made_in_vcenter)
        .test(stories::nothing_changes_at_any_step_of_a_revert)
        .test(stories::a_vm_that_outlives_its_object_keeps_its_snapshots)
        .test(stuck::a_vm_destroyed_in_vcenter_gives_disk_lost)
        .test(stuck::a_stray_delta_is_left_to_a_person)
        .test(stuck::a_delta_that_will_not_merge_is_never_returned)
        .test(stuck::a_delta_of_a_vm_that_was_forced_away_holds_up_no_namesake)
        .test(progress::a_blocked_detach_quotes_vcenter)
        .test(progress::a_blocked_detach_keeps_no_deleted_attachment)
        .test(progress::an_unreadable_neighbour_holds_up_no_return)
        .test(progress::a_renamed_disk_is_found_among_many_neighbours)
        .test(progress::an_unread_file_is_named_and_no_loss_is_claimed)
        .test(through_cns::disks_that_cannot_be_owned_say_why)
        .test(through_cns::encrypted_and_tracked_disks_stay_in_cns)
        .test(lost_records::copied_markers_go_once_cns_shows_the_disk)
        .test(lost_records::a_deleted_record_stays_gone_once_its_disk_is_given_up)
        .test(lost_records::a_restored_record_asks_again_about_a_disk_that_was_given_up)
        .test(lost_records::a_restored_record_goes_if_its_volume_goes_before_it_is_rebuilt)
        .test(lost_records::an_orphaned_attachment_names_its_remedy)
        .test(lost_records::a_disowned_attachment_keeps_no_snapshot)
        .exclusive(lost_records::no_lost_record_costs_a_disk)
        .exclusive(attach::an_unreadable_vm_blocks_its_datastore_until_it_is_ignored)
        .exclusive(stuck::a_delta_that_went_stale_unobserved_is_never_added)
        .exclusive(stuck::a_delta_of_another_branch_of_snapshots_is_never_added)
        .exclusive(stuck::a_policy_that_cns_ignores_is_put_back_or_reported)
        .test(through_cns::a_stock_attachment_is_adopted_with_no_write)
        .test(through_cns::a_replaced_vm_frees_its_volume)
        .test(through_cns::a_disk_whose_claim_was_forced_away_is_deleted_once_its_vm_lets_go)
        .test(through_cns::a_marker_lasts_as_long_as_its_vm_is_in_vcenter)
        .test(through_cns::a_drain_keeps_the_slot_and_the_contents)
        .exclusive(through_cns::a_disk_that_a_revert_left_unlisted_is_named)
        .exclusive(through_cns::a_namesake_with_no_status_keeps_no_claim_marked)
        .exclusive(crashes::an_attach_survives_a_kill_around_each_write)
        .exclusive(crashes::an_outage_is_named_and_is_never_taken_for_a_detach)
        .exclusive(crashes::two_vms_racing_leave_the_claim_on_one)
        .exclusive(crashes::a_dead_leaders_write_takes_no_disk_from_its_new_holder)
        .exclusive(crashes::nothing_leaves_cns_without_the_hold)
        .exclusive(crashes::a_second_controller_stops_new_attaches)
        .exclusive(stories::a_retained_disk_goes_back_to_its_vm_and_then_all_rests)
        .exclusive(crate::takeover::what_62c0d10_stored_is_taken_over_in_every_state)
        .exclusive(stuck::another_id_is_stored_and_keeps_every_finalizer);
    let unknowns = Suite::new("ownership_unknowns", brisk())
        .exclusive(stories::nothing_is_lost_if_native_snapshots_show_as_parents);
    let unknowns = UNKNOWNS
        .into_iter()
        .fold(unknowns, |suite, (name, switch, on)| {
            suite.exclusive_named(format!("nothing_is_lost_if_{name}"), move |sandbox| {
                stories::all_with(sandbox, switch, on)
            })
        });
    let with_groups = || brisk().set("groups.settleTime=1s");
    let upstream = Suite::new("ownership_on_upstream_crds", with_groups())
        .upstream_crds(&["vm-operator", "cns", "snapshot/v1"])
        .test(attach::a_claim_goes_to_a_vm_and_comes_back)
        .test(stories::reverts_backwards_and_forwards_across_an_attach)
        .exclusive(stories::a_retained_disk_goes_back_to_its_vm_and_then_all_rests);
    let oldest = Suite::new("ownership_on_8_0", with_groups().vcenter("8.0"))
        .test(vcenters::an_old_vcenter_attaches_through_cns);
    vec![
        unknowns,
        main,
        versions::add_upstream_v1(upstream),
        Suite::new("ownership_on_9_1", brisk().vcenter("9.1"))
            .test(attach::a_claim_goes_to_a_vm_and_comes_back)
            .test(stories::deleting_a_vm_that_has_snapshots)
            .exclusive(progress::passing_faults_do_not_block_a_detach)
            .exclusive(progress::another_users_task_stalls_no_detach)
            .exclusive(progress::an_endless_stream_of_our_users_tasks_stalls_no_detach)
            .exclusive(vcenters::no_users_volume_leaves_a_vcenter_that_changes_ids)
            .exclusive(vcenters::attaches_go_through_cns_when_the_probe_is_late),
        // Groups need no newer vCenter.
        versions::add_generated_crds(oldest),
    ]
}
