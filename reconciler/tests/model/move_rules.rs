//! The safety rules as they bear on moves, judged like [`invariants`](crate::invariants) from the ground truth.

use serde::Deserialize;
use volwarden_reconciler::runner::Effect;
use volwarden_shared::{
    Verb,
    api::{CsiVolumeInfo, MovePhase, MoveReason, VolumeMove},
    markers::moves::MOVING,
    views::{Claim, PersistentVolume},
};

use crate::invariants::require;
use crate::prelude::*;

/// The volume of a relocate that has been sent, and may still take effect.
fn running(state: &State) -> Option<usize> {
    state.late?.call?.relocated()
}

/// A relocate locks its volume, and with that any VM that has it.
fn is_locked(state: &State, volume: usize) -> bool {
    running(state).is_some_and(|it| it == volume || state.vcenter.on_node)
}

fn lags(state: &State, volume: usize) -> bool {
    let disk = &state.vcenter.disks[volume];
    disk.is_in_cns() && disk.placement.lags()
}

fn is_recorded(state: &State, volume: usize) -> bool {
    state.cluster.all::<VolumeMove>().any(|(_, it)| {
        it.is_moving()
            && it.status.volume_id == VOLUMES[volume]
            && it.metadata.has_finalizer(MOVING)
    })
}

/// Whether ownership's record or markers give the volume to a VM.
fn is_marked(state: &State, volume: usize) -> bool {
    let marks = |cluster: Cluster| {
        let claim = cluster.get::<Claim>(volume);
        cluster.get::<CsiVolumeInfo>(volume).is_some()
            || (cluster.get::<PersistentVolume>(volume)).is_some_and(PersistentVolume::is_protected)
            || claim.is_some_and(|it| it.is_protected() || it.used_by().next().is_some())
    };
    marks(state.cluster) || marks(state.cluster.as_cached(state.reconciler.stalled))
}

/// Whoever forces a move away takes the record of its call with it. A task whose id is stored still holds its volume.
pub fn check_moves(state: &State) -> Check {
    for volume in (0..2).filter(|_| !state.history.forced_a_move) {
        let is_over = running(state) != Some(volume);
        require! {
            S3: is_over || is_recorded(state, volume), "a move let go of its volume while its call could still land";
            S3: !lags(state, volume) || is_recorded(state, volume), "a move let go of its volume while CNS lagged";
        }
    }
    Ok(())
}

pub fn check_call_beside_moves(state: &State, request: &Request, call: Call) -> Check {
    if state.history.forced_a_move {
        return Ok(());
    }
    let Call::Relocate(volume, to, with_policy) = call else {
        let mut own = (0..2).filter(|it| request.purposes[*it].is_some());
        let is_clear = !own.any(|it| is_locked(state, it) || lags(state, it));
        require! { S3: is_clear || matches!(request.work, Work::Move(_)), "another job sent a call for a volume that is being moved"; }
        return Ok(());
    };
    let placement = state.vcenter.disks[volume].placement;
    let is_others = |late: Late| {
        let changes_it = matches!(
            late.call,
            Some(Call::Unregister(_) | Call::Attach(..) | Call::Snapshot(..))
        );
        changes_it && (late.request.purposes[volume].is_some() || state.vcenter.on_node)
    };
    require! {
        S2: is_recorded(state, volume), "a relocate was sent before its intent was stored";
        S5: running(state) != Some(volume), "a relocate was sent again while the first could still take effect";
        S5: placement.on != to, "a relocate was sent after the disk had arrived";
        S3: !is_locked(state, volume), "two moves ran on one VM";
        S3: !state.late.is_some_and(is_others), "a relocate was sent while another job's call could still land";
        S3: !state.vcenter.is_used(volume), "a relocate was sent for a disk that a VM has";
        S8: with_policy || placement.policy == Policy::None, "a relocate was sent without the volume's policy";
    }
    Ok(())
}

/// How a move ends must be true when its round reads the world.
pub fn check_verdict(state: &State, planned: &Planned) -> Check {
    let Work::Move(index) = planned.work else {
        return Ok(());
    };
    let mut effects = planned.plan.chains().flat_map(|chain| &chain.effects);
    let reason = effects.find_map(|effect| match effect {
        Effect::Write(write) if let Verb::ReplaceStatus(status) = &write.verb => {
            MoveReason::deserialize(&status["reason"]).ok()
        }
        _ => None,
    });
    let Some((reason, object)) = reason.zip(state.cluster.get::<VolumeMove>(index)) else {
        return Ok(());
    };
    let volume = number(&object.spec.persistent_volume_name);
    let (vcenter, history) = (&state.vcenter, &state.history);
    let placement = vcenter.disks[volume].placement;
    let is_there = placement.on == datastore_at(&object.spec.datastore);
    let is_true = match reason {
        MoveReason::Moved | MoveReason::AlreadyThere => {
            // An earlier move has said so.
            let was_given_up = history.refused_a_move && history.moves > 1;
            require! {
                S5: is_there, "a move succeeded, and its disk is not on the target";
                S8: placement.is_intact() || history.forced_a_move || was_given_up, "a move succeeded, and its disk lacks its flag or its policy";
            }
            true
        }
        MoveReason::NotRestored => is_there && !placement.is_intact() && history.refused_a_move,
        MoveReason::VcenterRefused => !is_there && history.refused_a_move,
        MoveReason::VmOwned => is_marked(state, volume),
        MoveReason::AttachedWithSnapshots => vcenter.on_node && vcenter.cuts.taken[volume] != 0,
        MoveReason::VolumeNotFound => !vcenter.disks[volume].is_in_cns(),
        _ => !matches!(reason.phase(), MovePhase::Failed | MovePhase::Succeeded),
    };
    require! { S8: is_true || history.forced_a_move, "a move failed for a reason that is not so"; }
    Ok(())
}

pub fn check_moves_at_rest(state: &State) -> Check {
    let history = &state.history;
    for (_, it) in state.cluster.all::<VolumeMove>() {
        require! {
            S8: it.has_ended(), "a move never ends";
            S8: it.metadata.finalizers.is_empty(), "a move that has ended keeps its finalizer";
        }
    }
    let are_intact = state
        .vcenter
        .disks
        .iter()
        .all(|it| it.placement.is_intact());
    require! { S8: are_intact || history.refused_a_move || history.forced_a_move, "a disk never gets its flag or its policy back"; }
    Ok(())
}
