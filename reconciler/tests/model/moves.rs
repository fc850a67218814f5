//! Everything that can happen next.

use crate::{
    actors::{self, OperatorStep, UserAction},
    apply,
    cluster::Outdated,
    execute::{self, Fate},
    explore::Explorer,
    invariants,
    observe::{Outage, Sight},
    pool::Interned,
    script::{Op, Script},
    state::{Caches, EarlyRead, State, Work},
    vcenter::Call,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    Opening {
        vm: usize,
        action: UserAction,
    },
    OpeningEnds,
    User {
        vm: usize,
        action: UserAction,
        hasty: bool,
    },
    Operator {
        vm: usize,
        step: OperatorStep,
    },
    Begin(Interned<Script>, Outage),
    Advance {
        task: usize,
        fate: Fate,
    },
    StrayLands,
    StrayBecomesTask,
    StrayVanishes,
    TimePasses,
    Crash,
    CachesStall,
    CachesCatchUp,
    ReadEarly {
        vm: usize,
    },
}

impl Explorer {
    /// What the system does by itself. Always taking the first is a fair schedule with no faults.
    pub fn own_moves(&self, state: &State) -> Vec<Move> {
        let mut moves = Vec::new();
        moves.extend(state.stray.map(|_| Move::StrayLands));
        moves.extend(state.reconciler.stale_caches.map(|_| Move::CachesCatchUp));
        for vm in [0, 1] {
            moves.extend(actors::operator_step(state, vm).map(|step| Move::Operator { vm, step }));
        }
        if let Some(round) = &state.reconciler.round {
            let tasks = round.script.runnable(&round.done);
            moves.extend(tasks.map(|task| Move::Advance {
                task,
                fate: Fate::Answered,
            }));
            return moves;
        }
        let mut waits = false;
        for script in self.scripts(state, Outage::None) {
            let has_begun = state
                .reconciler
                .early_read
                .is_some_and(|read| script.work == Work::Vm(read.vm));
            if has_begun || !script.tasks.is_empty() {
                moves.push(Move::Begin(script, Outage::None));
            }
            waits |= script.waits;
        }
        // The settle time is the product's bound on how long a call with no version can be on its way.
        let on_its_way = state
            .stray
            .is_some_and(|stray| !stray.running && stray.op.guard().is_none());
        if waits && !on_its_way {
            let mut later = *state;
            execute::pass_time(self, &mut later);
            moves.extend((later != *state).then_some(Move::TimePasses));
        }
        moves
    }

    pub fn all_moves(&self, state: &State) -> Vec<Move> {
        let mut moves = self.own_moves(state);
        let at_work = |step: &Move| {
            matches!(
                step,
                Move::Operator { .. } | Move::Begin(..) | Move::Advance { .. }
            )
        };
        if let Some(place) = state.budget.opening {
            let next = self
                .scenario
                .opening
                .get(place)
                .map(|&(vm, action)| Move::Opening { vm, action });
            return vec![
                moves
                    .into_iter()
                    .find(at_work)
                    .or(next)
                    .unwrap_or(Move::OpeningEnds),
            ];
        }
        let hasty = moves.iter().any(at_work) && !state.budget.unwatched;
        if state.budget.disturbances > 0 {
            self.add_faults(state, &mut moves);
        }
        if let Some(stray) = state.stray.filter(|stray| !stray.running) {
            moves.push(Move::StrayVanishes);
            if matches!(stray.op, Op::Call(call) if !matches!(call, Call::MakeFcd { .. } | Call::Acknowledge { .. }))
            {
                moves.push(Move::StrayBecomesTask);
            }
        }
        if state.budget.actions > 0 && (!hasty || state.budget.disturbances > 0) {
            for vm in [0, 1] {
                let actions = actors::user_actions(&self.scenario, state, vm);
                moves.extend(
                    actions
                        .into_iter()
                        .map(|action| Move::User { vm, action, hasty }),
                );
            }
        }
        moves
    }

    fn add_faults(&self, state: &State, moves: &mut Vec<Move>) {
        let reconciler = &state.reconciler;
        moves.push(Move::Crash);
        let Some(round) = &reconciler.round else {
            for outage in [Outage::CostlyReads, Outage::AllReads] {
                for script in self.scripts(state, outage) {
                    if !script.tasks.is_empty()
                        && !moves.contains(&Move::Begin(script, Outage::None))
                    {
                        moves.push(Move::Begin(script, outage));
                    }
                }
            }
            moves.extend(
                reconciler
                    .stale_caches
                    .is_none()
                    .then_some(Move::CachesStall),
            );
            let readable = (0..2).filter(|vm| {
                reconciler.early_read.is_none() && state.vcenter.machines[*vm].is_some()
            });
            return moves.extend(readable.map(|vm| Move::ReadEarly { vm }));
        };
        for task in round.script.runnable(&round.done) {
            let op = round.script.tasks[task].ops[round.done[task]];
            let is_call = matches!(op, Op::Call(_));
            moves.extend(is_call.then_some(Move::Advance {
                task,
                fate: Fate::Refused,
            }));
            let is_read = matches!(op, Op::ConfirmHeld { .. } | Op::ConfirmDoomed { .. });
            if state.stray.is_none() && !is_read {
                moves.extend(
                    [Fate::Unanswered, Fate::Orphaned].map(|fate| Move::Advance { task, fate }),
                );
            }
        }
    }

    fn scripts(&self, state: &State, outage: Outage) -> impl Iterator<Item = Interned<Script>> {
        let caches = state
            .reconciler
            .stale_caches
            .unwrap_or_else(|| Caches::of(&state.cluster));
        let sights = Work::ALL
            .into_iter()
            .filter_map(move |work| Sight::of(state, &caches, work, outage));
        sights.map(|sight| self.scripts.recall(&sight, || apply::script(self, &sight)))
    }

    /// The states that a move can lead to: one for each setting of the switches that it is the first to need.
    pub fn outcomes(&self, state: &State, step: Move, found: &mut impl FnMut(State)) {
        let mut next = *state;
        self.make(&mut next, step);
        let Some(switch) = next.vcenter.switches.wanted else {
            return found(next);
        };
        for on in [true, false] {
            let mut decided = *state;
            decided.vcenter.switches.decide(switch, on);
            self.outcomes(&decided, step, found);
        }
    }

    fn make(&self, state: &mut State, step: Move) {
        if step.is_disturbance() {
            state.budget.disturbances -= 1;
        }
        match step {
            Move::Opening { vm, action } => {
                state.budget.opening = state.budget.opening.map(|place| place + 1);
                actors::act(state, vm, action);
            }
            Move::OpeningEnds => {
                (state.budget.opening, state.budget.unwatched) = (None, self.scenario.unwatched);
            }
            Move::User { vm, action, hasty } => {
                state.budget.actions -= 1;
                state.budget.unwatched |= hasty;
                actors::act(state, vm, action);
            }
            Move::Operator { vm, step } => actors::operate(state, vm, step),
            Move::Begin(script, _) => execute::begin(state, script),
            Move::Advance { task, fate } => execute::advance(self, state, task, fate),
            Move::StrayLands => execute::land_stray(self, state),
            Move::StrayBecomesTask => state
                .stray
                .iter_mut()
                .for_each(|stray| stray.running = true),
            Move::StrayVanishes => state.stray = None,
            Move::TimePasses => execute::pass_time(self, state),
            Move::Crash => execute::crash(state),
            Move::CachesStall => state.reconciler.stale_caches = Some(Caches::of(&state.cluster)),
            Move::CachesCatchUp => state.reconciler.stale_caches = None,
            Move::ReadEarly { vm } => {
                let (vcenter, busy) = (state.vcenter, state.is_busy(vm));
                state.reconciler.early_read = Some(EarlyRead {
                    vm,
                    vcenter,
                    busy,
                    outdated: Outdated::default(),
                });
                state.budget.unwatched = true;
            }
        }
        state.collect_garbage();
        state
            .stray
            .take_if(|stray| execute::is_overtaken(self, &stray.op, stray.outdated));
        state.budget.unwatched &= state.budget.actions > 0;
        for volume in 0..self.scenario.volumes {
            state.breach = state
                .breach
                .or(invariants::check_state(state, volume).err());
        }
    }
}

impl Move {
    fn is_disturbance(self) -> bool {
        match self {
            Self::User { hasty, .. } => hasty,
            Self::Begin(_, outage) => outage != Outage::None,
            Self::Advance { fate, .. } => fate != Fate::Answered,
            Self::Crash | Self::CachesStall | Self::ReadEarly { .. } => true,
            _ => false,
        }
    }
}
