//! Carries a script out, one request at a time, and lets each go wrong.

use volwarden_reconciler::ownership::{
    refusals::{Failure, Refusals},
    step::Action,
};
use volwarden_vsphere::VolumeId;

use crate::{
    cluster::{Object, Outdated, Record},
    disk::{Catalog, Id},
    explore::Explorer,
    invariants,
    names::VOLUMES,
    pool::Interned,
    scenario::Sabotage,
    script::{Op, Purpose, Script},
    state::{MOST_TASKS, Reconciler, Round, State, Stray, Work},
    switches::Switch,
    vcenter::Call,
    views::{LONG_AGO, NOW},
};

/// The planner tells no higher count of failures apart.
const MOST_FAILURES: u32 = 3;
const ACTIONS: [Action; 13] = [
    Action::Record,
    Action::Unregister,
    Action::Acknowledge,
    Action::Register,
    Action::AttachThroughCns,
    Action::DetachThroughCns,
    Action::Add,
    Action::Remove,
    Action::Fence,
    Action::RemoveSnapshots,
    Action::Consolidate,
    Action::PowerOff,
    Action::MarkVm,
];

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Answered,
    /// vCenter says no, for no lasting reason.
    Refused,
    /// No reply comes. The write takes effect at once, later or never.
    Unanswered,
    /// Likewise, because the process dies.
    Orphaned,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
enum Outcome {
    Done,
    /// The world had changed since it was read.
    Overtaken,
    Refused,
    Unknown,
}

pub fn begin(state: &mut State, script: Interned<Script>) {
    let reconciler = &mut state.reconciler;
    let early = reconciler
        .early_read
        .take_if(|read| script.work == Work::Vm(read.vm));
    let memory = &mut reconciler.refusals[script.work.index()];
    *memory = memory.and_then(|_| unless_empty(script.refusals));
    let round = Round {
        script,
        done: [0; MOST_TASKS],
        outdated: early.map(|read| read.outdated).unwrap_or_default(),
    };
    reconciler.round = (!script.tasks.is_empty()).then_some(round);
    state.budget.unwatched = false;
}

/// The request that a task makes next.
pub fn next_op(state: &mut State, task: usize) -> Op {
    let round = state.reconciler.round.expect("a task belongs to a round");
    match round.script.tasks[task].ops[round.done[task]] {
        Op::Call(Call::Register { volume, file })
            if state.vcenter.disks[volume].catalog == Catalog::Plain
                && !state.vcenter.switches.ask(Switch::TwoPhase) =>
        {
            Op::Call(Call::MakeFcd { volume, file })
        }
        op => op,
    }
}

pub fn advance(explorer: &Explorer, state: &mut State, task: usize, fate: Fate) {
    let op = next_op(state, task);
    // Taken out, so that the round's own write does not outdate it.
    let mut round = state
        .reconciler
        .round
        .take()
        .expect("a task belongs to a round");
    let (work, outdated) = (round.script.work, round.outdated);
    if let Op::Call(call) = op {
        state.breach = invariants::check_sending(&explorer.scenario, state, work, call).err();
    }
    let outcome = match fate {
        Fate::Answered => land(explorer, state, op, work, outdated),
        Fate::Refused => Outcome::Refused,
        Fate::Unanswered | Fate::Orphaned => {
            state.stray = Some(Stray {
                op,
                work,
                running: false,
                outdated,
            });
            Outcome::Unknown
        }
    };
    if fate == Fate::Orphaned {
        return crash(state);
    }
    if let (Op::Call(call), Outcome::Done) = (op, outcome)
        && let Some(vm) = call.vm()
        && round.script.depends_on(&round.done, Object::Machine(vm))
    {
        round.outdated.add(Object::Machine(vm));
    }
    let script = round.script;
    let ops = &script.tasks[task].ops;
    round.done[task] = match (outcome, op) {
        (Outcome::Done, Op::Call(Call::MakeFcd { .. })) => round.done[task],
        (Outcome::Done, Op::Call(Call::Register { volume, .. }))
            if state.vcenter.disks[volume].catalog == Catalog::Cns(Id::Own) =>
        {
            ops.len()
        }
        (Outcome::Done, _) => round.done[task] + 1,
        _ => ops.len(),
    };
    if round.done[task] == ops.len() {
        finish(explorer, state, &mut round, task, outcome);
    }
    let open = script.runnable(&round.done).next().is_some();
    state.reconciler.round = open.then_some(round);
}

pub fn crash(state: &mut State) {
    state.reconciler = Reconciler {
        just_started: true,
        ..Reconciler::default()
    };
    state.budget.unwatched = true;
}

pub fn land_stray(explorer: &Explorer, state: &mut State) {
    if let Some(stray) = state.stray.take() {
        land(explorer, state, stray.op, stray.work, stray.outdated);
    }
}

/// Whether the write names a version that has gone, and so can only be turned down.
pub fn is_overtaken(explorer: &Explorer, op: &Op, outdated: Outdated) -> bool {
    let unguarded = matches!(op, Op::Store { .. })
        && explorer
            .scenario
            .is_sabotaged(Sabotage::StoreWithoutVersion);
    !unguarded && op.guard().is_some_and(|object| outdated.has(object))
}

/// Lets the settle time and every backoff run out.
pub fn pass_time(explorer: &Explorer, state: &mut State) {
    state.reconciler.just_started = false;
    for status in state
        .cluster
        .records
        .iter_mut()
        .flatten()
        .flat_map(|record| &mut record.status)
    {
        status.call_is_recent = false;
    }
    for refusals in state.reconciler.refusals.iter_mut().flatten() {
        let recent = *refusals;
        *refusals = explorer.refusals.recall(&recent, || aged(&recent));
    }
}

fn land(explorer: &Explorer, state: &mut State, op: Op, work: Work, outdated: Outdated) -> Outcome {
    if is_overtaken(explorer, &op, outdated) {
        return Outcome::Overtaken;
    }
    if let Op::Call(call) = op {
        return serve(state, call);
    }
    if write(state, op, work, outdated).is_none() {
        return Outcome::Overtaken;
    }
    if let Some(object) = op.guard() {
        state.touch(object);
    }
    Outcome::Done
}

/// `None` if the object is gone, or is not as a confirming read expects.
fn write(state: &mut State, op: Op, work: Work, outdated: Outdated) -> Option<()> {
    let cluster = &mut state.cluster;
    match op {
        Op::Report { vm, status } => cluster.attachments[vm].as_mut()?.status = Some(status),
        Op::MarkAttachment { vm, finalizer } => {
            cluster.attachments[vm].as_mut()?.finalizer = finalizer;
        }
        Op::MarkVm {
            vm,
            held,
            finalizer,
        } => {
            let vm = cluster.vms[vm].as_mut()?;
            (vm.manifest.held, vm.finalizer) = (held, finalizer);
        }
        Op::MarkClaim { volume, claim } => cluster.claims[volume] = claim,
        Op::MarkVolume { volume, note } => cluster.notes[volume] = note,
        Op::CreateRecord { volume } => cluster.records[volume] = Some(Record::CREATED),
        Op::DeleteRecord { volume } => cluster.records[volume] = None,
        Op::MarkRecord { volume, finalizer } => {
            cluster.records[volume].as_mut()?.finalizer = finalizer;
        }
        Op::Store { volume, mut status } | Op::StoreNewId { volume, mut status } => {
            status.version_stands &=
                !matches!(work, Work::Vm(vm) if outdated.has(Object::Machine(vm)));
            cluster.records[volume].as_mut()?.status = Some(status);
        }
        Op::ConfirmHeld { vm } => cluster.is_held(vm).then_some(())?,
        Op::ConfirmDoomed { vm } => cluster.is_terminating(vm).then_some(())?,
        Op::Call(_) => panic!("a call goes to vCenter"),
    }
    Some(())
}

fn serve(state: &mut State, call: Call) -> Outcome {
    let mut after = state.vcenter;
    if after.serve(call).is_err() {
        state.vcenter.switches = after.switches;
        return Outcome::Refused;
    }
    state.breach = state.breach.or(invariants::check_effect(state, call).err());
    state.vcenter = after;
    if let Some(vm) = call.vm().filter(|_| !matches!(call, Call::PowerOff { .. })) {
        state.touch(Object::Machine(vm));
    }
    Outcome::Done
}

fn finish(
    explorer: &Explorer,
    state: &mut State,
    round: &mut Round,
    task: usize,
    outcome: Outcome,
) {
    let script = round.script;
    let purpose = &script.tasks[task].purpose;
    if matches!(purpose, Purpose::Report) && outcome != Outcome::Done {
        for (task, done) in script.tasks.iter().zip(&mut round.done) {
            if matches!(
                task.purpose,
                Purpose::Step {
                    follows_report: true,
                    ..
                }
            ) {
                *done = task.ops.len();
            }
        }
    }
    let memory = &mut state.reconciler.refusals[script.work.index()];
    let before = memory.unwrap_or(script.refusals);
    let after = explorer
        .refusals
        .recall(&(script, task, before, outcome), || {
            noted(&before, purpose, outcome)
        });
    if after != before {
        *memory = unless_empty(after);
    }
}

fn noted(before: &Refusals, purpose: &Purpose, outcome: Outcome) -> Refusals {
    let mut refusals = before.clone();
    let failure = |message: &str, definite| {
        Err(Failure {
            message: message.to_owned(),
            definite,
        })
    };
    let outcome = match outcome {
        Outcome::Done => Ok(()),
        Outcome::Overtaken => return refusals,
        Outcome::Refused => failure("it was refused", true),
        Outcome::Unknown => failure("no reply came", false),
    };
    match purpose {
        Purpose::Step { volume, action, .. } => {
            refusals.note(Some(&VOLUMES[*volume].into()), *action, outcome, NOW);
        }
        Purpose::Change(change) => refusals.note_change(change, &outcome, NOW),
        Purpose::MarkVm => refusals.note(None, Action::MarkVm, outcome, NOW),
        Purpose::Report | Purpose::MarkAttachment => {}
    }
    refusals
}

/// The same failures, as if they had happened long ago.
fn aged(recent: &Refusals) -> Refusals {
    let mut refusals = recent.clone();
    for volume in [
        None,
        Some(VolumeId::from(VOLUMES[0])),
        Some(VOLUMES[1].into()),
    ] {
        for action in ACTIONS {
            let Some(refusal) = recent
                .get(volume.as_ref(), action)
                .filter(|refusal| refusal.count > 0)
            else {
                continue;
            };
            refusals.note(volume.as_ref(), action, Ok(()), LONG_AGO);
            for _ in 0..refusal.count.min(MOST_FAILURES) {
                refusals.note(
                    volume.as_ref(),
                    action,
                    Err(refusal.failure.clone()),
                    LONG_AGO,
                );
            }
        }
    }
    refusals
}

/// With no failure to remember, how the VM last looked makes no difference, and would only split states.
fn unless_empty(refusals: Interned<Refusals>) -> Option<Interned<Refusals>> {
    let mut own = (*refusals).clone();
    own.retain(|_| false);
    (own != *refusals || own.get(None, Action::MarkVm).is_some()).then_some(refusals)
}
