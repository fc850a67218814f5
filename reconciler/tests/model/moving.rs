//! The searches of moves.

use volwarden_shared::api::MoveReason::{
    AlreadyThere, Moved, NotRestored, OutcomeUnknown, VcenterRefused, VmOwned, VolumeBusy,
    WaitingForCns,
};

use crate::{
    EVERY_FATE, ONE_DISK,
    prelude::{
        JobName::{Groups, Moves, Ownership, Sync},
        Sight::{Published, Verdict},
        Switch::{MoveDropsFlag, MoveHidesDisk, MoveIgnoresPolicy},
        Tenant::{Ordinary, Owner},
        UserAction::{
            CreateGroup, CreateMove, DeleteMove, ForceMoveAway, Forget, Relabel, TogglePod,
        },
        *,
    },
    search, searches,
};

const MOVE: UserAction = CreateMove(0, 0, 1);
const ONE_MOVE: Scenario = Scenario {
    jobs: &[Moves],
    tenants: &[],
    snapshots: 0,
    allowed: &[MOVE],
    fates: EVERY_FATE,
    reaches: &[Verdict(Moved)],
    ..ONE_DISK
};
const LOSSLESS: Scenario = Scenario {
    switched_off: &[MoveDropsFlag, MoveIgnoresPolicy, MoveHidesDisk],
    ..ONE_MOVE
};
const ON_A_NODE: Scenario = Scenario {
    volumes: 2,
    opening: &[TogglePod],
    ..LOSSLESS
};

searches! {
    a_move_from_the_start(1, 1) { reaches: &[Verdict(Moved), Verdict(OutcomeUnknown), Verdict(WaitingForCns)], ..ONE_MOVE }
    a_move_under_several_faults(1, 2) { switched_off: &[MoveDropsFlag, MoveIgnoresPolicy], ..ONE_MOVE }
    a_move_that_vcenter_refuses(1, 4) { fates: &[Fate::Refused], reaches: &[Verdict(VcenterRefused), Verdict(NotRestored)], ..ONE_MOVE }
    a_move_on_a_busy_vcenter(1, 1) { busy_vcenter: true, ..LOSSLESS }
    a_move_that_is_deleted_and_made_again(3, 1) { allowed: &[MOVE, DeleteMove(0), ForceMoveAway(0)], ..LOSSLESS }
    a_move_back_after_one_was_forced_away(3, 1) { allowed: &[MOVE, ForceMoveAway(0), CreateMove(1, 0, 0)], ..LOSSLESS }
    a_move_and_a_pod(3, 1) { volumes: 2, allowed: &[MOVE, TogglePod], ..LOSSLESS }
    two_moves_of_one_volume(2, 1) {
        jobs: &[Moves, Moves], allowed: &[MOVE, CreateMove(1, 0, 0), CreateMove(1, 0, 1)],
        reaches: &[Verdict(Moved), Verdict(AlreadyThere), Verdict(VolumeBusy)], ..LOSSLESS
    }
    two_moves_on_one_node(2, 1) { jobs: &[Moves, Moves], allowed: &[MOVE, CreateMove(1, 1, 1)], ..ON_A_NODE }
    a_move_beside_a_transfer(2, 1) { jobs: &[Moves, Ownership], tenants: &[Owner], fates: &[Fate::Unanswered], reaches: &[Verdict(Moved), Verdict(VmOwned)], ..LOSSLESS }
    a_move_beside_an_attach_through_cns(2, 1) { jobs: &[Moves, Ownership], tenants: &[Ordinary], fates: &[Fate::Unanswered], ..LOSSLESS }
    a_move_beside_a_group(2, 1) {
        jobs: &[Moves, Groups], allowed: &[MOVE, CreateGroup(0)], reaches: &[Verdict(Moved), Published("single")], ..LOSSLESS
    }
    a_move_and_sync_on_one_node(2, 1) { jobs: &[Moves, Sync], allowed: &[CreateMove(0, 1, 1), Relabel(0)], ..ON_A_NODE }
    a_move_beside_sync(2, 1) { jobs: &[Moves, Sync], allowed: &[MOVE, Relabel(0), Forget(0)], unwatched: true, ..LOSSLESS }
}
