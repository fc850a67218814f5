//! The conditions on a volume's record.

use volwarden_shared::{
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState as State},
    conditions::{self, Condition},
};

use super::{
    demand::Demand,
    verdict::{Next, Verdict},
};
use crate::ownership::{
    cause::{Cause, Names, POLICY_LOST},
    step::{Action, Step},
    world::World,
};

/// Puts the conditions in the status that the volume is about to store, or has it store them alone.
pub(super) fn conditions(world: &World, verdict: &mut Verdict<'_>) {
    let stored = verdict.volume.status();
    let cause = verdict.cause.clone();
    let complete = |status: &mut CsiVolumeInfoStatus, abandoned: bool| {
        if status.ownership_state != stored.ownership_state {
            status.since = Some(world.now);
        }
        let mut wanted = if abandoned {
            vec![ready(
                false,
                CsiVolumeInfo::ABANDONED,
                "a person gave the disk up; Volwarden no longer protects it",
            )]
        } else {
            describe(status, cause.as_ref())
        };
        wanted.extend(conditions::find(&status.conditions, POLICY_LOST).cloned());
        status.conditions = conditions::stamp(wanted, &stored.conditions, world.now);
    };
    match &mut verdict.next {
        // Tidying up after a release leaves its account of itself as it is.
        Next::Do(Step::Record(status))
            if status.ownership_state == State::CsiManaged && *status == stored => {}
        Next::Do(step) => {
            let resolves = matches!(step, Step::Resolve(_));
            if let Some(status) = step.status_mut() {
                complete(
                    status,
                    resolves && status.ownership_state == State::CsiManaged,
                );
            }
        }
        Next::Look(_) => {}
        Next::Rest | Next::Ask(_) => {
            let mut status = stored.clone();
            // Such a volume gets a blank record, to carry the condition and to take a person's answer.
            if verdict.is_untraceable() {
                status.ownership_state = State::TransferringToCsi;
            }
            complete(&mut status, false);
            if status != stored && may_describe(world, verdict) {
                verdict.next = Next::Do(Step::Record(status));
            }
        }
    }
}

fn may_describe(world: &World, verdict: &Verdict<'_>) -> bool {
    let refusal = world.refusals.get(Some(&verdict.volume.id), Action::Record);
    if !verdict.volume.locked || refusal.is_some_and(|refusal| world.now < refusal.retry_at) {
        return false;
    }
    let record = verdict.volume.record.as_ref();
    let Some(record) = record.filter(|record| world.holds(record)) else {
        return verdict.is_untraceable() && verdict.volume.can_be_recorded();
    };
    // An outage is no news for a disk that needs nothing from vCenter.
    let at_rest = record.status.ownership_state == State::VmManaged
        && record.is_retained() == (verdict.demand == Demand::Unwanted);
    let unseen = matches!(verdict.cause, Some(Cause::VCenterUnavailable(_)));
    !(at_rest && unseen)
}

fn describe(status: &CsiVolumeInfoStatus, cause: Option<&Cause>) -> Vec<Condition> {
    let Some(cause) = cause.filter(|_| status.ownership_state != State::CsiManaged) else {
        return vec![progress(status)];
    };
    let mut conditions = vec![ready(false, cause.reason(), &cause.to_string())];
    if cause.is_stuck() || matches!(cause, Cause::DetachBlocked(_)) {
        conditions.push(Condition::new(
            cause.reason(),
            true,
            cause.reason(),
            cause.to_string(),
        ));
    }
    conditions
}

fn progress(status: &CsiVolumeInfoStatus) -> Condition {
    let vm = &status.vm_name;
    match (status.ownership_state, &status.retained_by) {
        (State::CsiManaged, _) => ready(true, "InCns", "CNS has the volume"),
        (State::TransferringToVm, _) => ready(
            false,
            "Attaching",
            &format!("the disk is on its way to VM {vm}"),
        ),
        (State::VmManaged, None) => ready(true, "Attached", &format!("VM {vm} owns the disk")),
        (State::VmManaged, Some(by)) => {
            let snapshots: Names = by.snapshots.iter().collect();
            let message = format!(
                "the disk has left VM {}, and returns to CNS once no snapshot holds it: {snapshots}",
                by.vm_name
            );
            ready(true, "Retained", &message)
        }
        (State::TransferringToCsi, _) => {
            ready(false, "Detaching", "the disk is on its way back to CNS")
        }
    }
}

fn ready(holds: bool, reason: &str, message: &str) -> Condition {
    Condition::new(CsiVolumeInfo::READY, holds, reason, message)
}
