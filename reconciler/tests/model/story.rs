//! Tells a counterexample in words.

use itertools::Itertools;

use crate::{
    actors::{OperatorStep, UserAction},
    execute::{Fate, next_op},
    explore::Transition,
    invariants::Breach,
    moves::Move,
    names::{SNAPSHOTS, VMS, VOLUMES, path},
    observe::Outage,
    script::Op,
    state::{State, Work},
    switches::Switch,
    vcenter::Call,
};

pub fn tell(start: &State, history: &[Transition], rest: &[Transition], breach: Breach) -> String {
    let mut lines = vec![format!("{:?}: {}.", breach.rule, breach.what)];
    let mut state = start;
    for (index, transition) in history.iter().chain(rest).enumerate() {
        if index == history.len() {
            lines.push("  From here on there are no users and no faults.".to_owned());
        }
        // Of the opening, only what the users did is worth telling.
        if transition.next.budget.opening.is_some()
            && transition.next.breach.is_none()
            && !matches!(transition.step, Move::Opening { .. })
        {
            state = &transition.next;
            continue;
        }
        let mut before = *state;
        before.vcenter.switches = transition.next.vcenter.switches;
        let (step, state_after) = (transition.step, &transition.next);
        match (step, lines.last_mut()) {
            // A round's uneventful requests share its line.
            (
                Move::Advance {
                    fate: Fate::Answered,
                    ..
                },
                Some(line),
            ) if line.starts_with("  The reconciler") => {
                *line = format!("{line} It {}.", sentence(&mut before, step));
            }
            (Move::Advance { .. }, _) => {
                lines.push(format!("  The reconciler {}.", sentence(&mut before, step)));
            }
            _ => lines.push(format!("  {}.", sentence(&mut before, step))),
        }
        state = state_after;
    }
    let decided = Switch::ALL.into_iter().filter_map(|switch| {
        Some(format!(
            "{switch:?}={}",
            state.vcenter.switches.get(switch)?
        ))
    });
    lines.push(format!("  vCenter's switches: [{}]", decided.format(", ")));
    lines.join("\n")
}

fn sentence(state: &mut State, step: Move) -> String {
    match step {
        Move::OpeningEnds => "All is at rest".to_owned(),
        Move::Opening { vm, action } | Move::User { vm, action, .. } => {
            format!("A user {} VM {}", user(action), VMS[vm])
        }
        Move::Operator { vm, step } => format!("VM Operator {} VM {}", operator(step), VMS[vm]),
        Move::Begin(script, outage) => {
            let outage = if outage == Outage::None {
                ""
            } else {
                ", and vCenter fails to answer"
            };
            match script.work {
                Work::Vm(vm) => format!("The reconciler looks at VM {}{outage}", VMS[vm]),
                Work::Departed(vm) => {
                    format!(
                        "The reconciler looks at the markers of VM {}{outage}",
                        VMS[vm]
                    )
                }
                Work::Loose(volume) => {
                    format!("The reconciler looks at {}{outage}", VOLUMES[volume])
                }
            }
        }
        Move::Advance { task, fate } => {
            let fate = match fate {
                Fate::Answered => "",
                Fate::Refused => ", and is refused",
                Fate::Unanswered => ", but no reply comes",
                Fate::Orphaned => ", and dies before the reply",
            };
            format!("{}{fate}", request(next_op(state, task)))
        }
        Move::StrayLands => "The unanswered request takes effect, if it can".to_owned(),
        Move::StrayBecomesTask => "The unanswered request becomes a running task".to_owned(),
        Move::StrayVanishes => "The unanswered request is lost".to_owned(),
        Move::TimePasses => "Time passes".to_owned(),
        Move::Crash => "The process dies, and starts again".to_owned(),
        Move::CachesStall => "The watch caches stall".to_owned(),
        Move::CachesCatchUp => "The watch caches catch up".to_owned(),
        Move::ReadEarly { vm } => format!(
            "A round reads VM {} from vCenter, and is then held up",
            VMS[vm]
        ),
    }
}

fn user(action: UserAction) -> String {
    match action {
        UserAction::Attach(volume) => format!("adds {} to", VOLUMES[volume]),
        UserAction::Detach(volume) => format!("takes {} out of", VOLUMES[volume]),
        UserAction::Snapshot(snapshot) => format!("takes snapshot {} of", SNAPSHOTS[snapshot]),
        UserAction::DeleteSnapshot(snapshot) => {
            format!("deletes snapshot {} of", SNAPSHOTS[snapshot])
        }
        UserAction::Revert(snapshot) => format!("asks for a revert to {} of", SNAPSHOTS[snapshot]),
        UserAction::ForceRecordAway(volume) => {
            format!("forces away the record of {}, beside", VOLUMES[volume])
        }
        UserAction::RestoreRecord(volume) => format!(
            "applies a copy of the record of {}, beside",
            VOLUMES[volume]
        ),
        UserAction::Drain => "drains".to_owned(),
        UserAction::PowerOff => "powers off".to_owned(),
        UserAction::Delete => "deletes".to_owned(),
    }
}

fn operator(step: OperatorStep) -> &'static str {
    match step {
        OperatorStep::WriteAttachment => "updates the attachment of",
        OperatorStep::RevertDisks(_) => "reverts the disks of",
        OperatorStep::ReplaceSpec(_) => "replaces the spec of",
        OperatorStep::EmptyStatus => "empties the status of",
        OperatorStep::RefillStatus => "refills the status of",
        OperatorStep::Destroy => "destroys",
        OperatorStep::DeleteAttachment => "leaves to the garbage collector the attachment of",
    }
}

fn request(op: Op) -> String {
    match op {
        Op::Report { status, .. } => {
            let conditions = status.volumes.iter().flat_map(|entry| {
                let conditions = &entry.persistent_volume_claim.conditions;
                conditions.iter().map(|condition| {
                    let cause = condition
                        .message
                        .split(':')
                        .next()
                        .filter(|_| !condition.holds());
                    format!(
                        "{} {}={}",
                        entry.name,
                        condition.kind,
                        cause.unwrap_or(&condition.reason)
                    )
                })
            });
            format!("reports [{}]", conditions.format(", "))
        }
        Op::MarkVm { held: true, .. } => "holds the VM".to_owned(),
        Op::MarkVm { held: false, .. } => "releases the VM".to_owned(),
        Op::MarkAttachment { .. } => "marks the attachment".to_owned(),
        Op::MarkClaim { volume, .. } => format!("marks claim {}", VOLUMES[volume]),
        Op::MarkVolume { volume, note } => {
            let holder = note.as_ref().map_or("nobody", |note| &note.vm_name);
            format!(
                "notes on its PersistentVolume that {holder} holds {}",
                VOLUMES[volume]
            )
        }
        Op::DeleteRecord { volume } => format!("deletes the record of {}", VOLUMES[volume]),
        Op::CreateRecord { volume } => format!("creates the record of {}", VOLUMES[volume]),
        Op::MarkRecord { volume, .. } => format!("marks the record of {}", VOLUMES[volume]),
        Op::Store { volume, status } => {
            let reason = status
                .fields
                .conditions
                .first()
                .map_or("", |ready| &ready.reason);
            format!(
                "records {} as {} ({reason})",
                VOLUMES[volume], status.fields.ownership_state
            )
        }
        Op::StoreNewId { volume, .. } => format!("records the new id of {}", VOLUMES[volume]),
        Op::ConfirmHeld { .. } | Op::ConfirmDoomed { .. } => "reads the VM again".to_owned(),
        Op::Call(call) => format!("asks vCenter to {}", wish(call)),
    }
}

fn wish(call: Call) -> String {
    match call {
        Call::Unregister { volume } => format!("unregister {}", VOLUMES[volume]),
        Call::Acknowledge { volume } => format!("drop the pending row of {}", VOLUMES[volume]),
        Call::MakeFcd { volume, file } => {
            format!("make an FCD of {}", path(volume, file).file_name())
        }
        Call::Register { volume, file } => format!("register {}", path(volume, file).file_name()),
        Call::Attach { volume, .. } => format!("attach {} through CNS", VOLUMES[volume]),
        Call::Detach { volume, .. } => format!("detach {} through CNS", VOLUMES[volume]),
        Call::Reconfigure {
            add: [None, None],
            remove: [false, false],
            ..
        } => "advance the change version".to_owned(),
        Call::Reconfigure { add, remove, .. } => {
            let removals = (0..2)
                .filter(|volume| remove[*volume])
                .map(|volume| format!("remove {}", VOLUMES[volume]));
            let additions = (0..2).filter_map(|volume| {
                let device = add[volume]?;
                Some(format!(
                    "add {} at unit {}",
                    path(volume, device.file).file_name(),
                    device.unit
                ))
            });
            removals.chain(additions).join(" and ")
        }
        Call::RemoveSnapshots { .. } => "remove the snapshots".to_owned(),
        Call::Consolidate { .. } => "consolidate".to_owned(),
        Call::PowerOff { .. } => "power the VM off".to_owned(),
    }
}
