//! Everything that can happen next.

use std::sync::Arc;

use volwarden_reconciler::jobs::{groups::Groups, ownership::Ownership, sync::Volumes};
use volwarden_vsphere::Vm;

use crate::prelude::*;

/// A job is named by its place in the scenario.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    Opening(UserAction),
    OpeningEnds,
    /// With whether the system has yet to come to rest.
    User(UserAction, bool),
    Controller(ControllerStep),
    Begin(usize, Interned<Progress>, Outage),
    /// One of the job's requests in flight.
    Advance(usize, usize, Fate),
    LateLands,
    LateBecomesTask,
    LateFails,
    TimePasses,
    Crash,
    CachesStall,
    CachesCatchUp,
    ReadEarly(usize),
    /// The round that read early has found nothing to do.
    ReadLapses,
}

impl Explorer {
    /// What the system does by itself. Always taking the first is a fair schedule with no faults.
    pub fn own_moves(&self, state: &State) -> Vec<Move> {
        let mut moves = Vec::from_iter(state.late.map(|_| Move::LateLands));
        moves.extend(state.reconciler.stalled.map(|_| Move::CachesCatchUp));
        let steps = (0..2).flat_map(|index| controller_steps(state, index));
        moves.extend(steps.map(Move::Controller));
        let (rounds, mut waits) = (state.reconciler.rounds, false);
        for (job, round) in rounds.iter().enumerate() {
            let requests = round.map_or(0, |round| round.progress.in_flight.len());
            moves.extend((0..requests).map(|index| Move::Advance(job, index, Fate::Answered)));
        }
        for job in (0..self.scenario.jobs.len()).filter(|job| rounds[*job].is_none()) {
            let survey = self.survey(state, job, Outage::None);
            let begun = survey.rounds.iter().copied();
            moves.extend(begun.map(|it| Move::Begin(job, it, Outage::None)));
            waits |= survey.waits;
        }
        moves.extend(state.reconciler.early_read.map(|_| Move::ReadLapses));
        // The settle time is the product's bound on how long a call with no version can be on its way.
        let on_its_way = (state.late)
            .is_some_and(|late| late.stage == Stage::OnItsWay && late.request.guard == 0);
        if waits && !on_its_way && rounds == [None; 2] {
            let mut later = *state;
            self.pass_time(&mut later);
            moves.extend((later != *state).then_some(Move::TimePasses));
        }
        moves
    }

    pub fn all_moves(&self, state: &State) -> Vec<Move> {
        let (mut moves, budget) = (self.own_moves(state), state.budget);
        let work = moves.iter().copied().find(|step| step.is_work());
        if let Some(place) = budget.opening {
            let next = self.scenario.opening.get(place).copied().map(Move::Opening);
            return vec![work.or(next).unwrap_or(Move::OpeningEnds)];
        }
        let hasty = work.is_some() && !budget.unwatched;
        if budget.disturbances > 0 {
            self.add_faults(state, &mut moves);
        }
        if let Some(late) = state.late {
            moves.extend((late.stage != Stage::Task).then_some(Move::LateFails));
            let starts = late.stage == Stage::OnItsWay && late.call.is_some_and(Call::is_task);
            moves.extend(starts.then_some(Move::LateBecomesTask));
        }
        if budget.actions > 0 && (!hasty || budget.disturbances > 0) {
            let actions = user_actions(&self.scenario, state).into_iter();
            moves.extend(actions.map(|action| Move::User(action, hasty)));
        }
        moves
    }

    fn add_faults(&self, state: &State, moves: &mut Vec<Move>) {
        let (reconciler, only) = (&state.reconciler, self.scenario.fates.len() == 1);
        for (job, name) in self.scenario.jobs.iter().enumerate() {
            let requests = reconciler.rounds[job].map_or(&[][..], |it| &it.progress.0.in_flight);
            for (index, (_, request)) in requests.iter().enumerate() {
                let call = next_call(&mut state.clone(), request);
                let fates = self.scenario.fates.iter().filter(|fate| match fate {
                    Fate::Refused | Fate::Busy => call.is_some(),
                    Fate::Unanswered | Fate::Orphaned => state.late.is_none(),
                    _ => state.late.is_none() && call.is_some_and(Call::is_task),
                });
                moves.extend(fates.map(|fate| Move::Advance(job, index, *fate)));
            }
            if only || reconciler.rounds[job].is_some() {
                continue;
            }
            let vms = (0..2).filter(|vm| state.vcenter.machines[*vm].is_some());
            let outages = [Outage::CostlyReads, Outage::Cns, Outage::AllReads];
            for outage in outages.into_iter().chain(vms.clone().map(Outage::Machine)) {
                for round in &self.survey(state, job, outage).rounds {
                    let is_it = |it: &Move| matches!(it, Move::Begin(_, same, _) if same == round);
                    if !moves.iter().any(is_it) {
                        moves.push(Move::Begin(job, *round, outage));
                    }
                }
            }
            if *name == JobName::Ownership && reconciler.early_read.is_none() {
                moves.extend(vms.map(Move::ReadEarly));
            }
        }
        if !only {
            let may_stall = reconciler.stalled.is_none() && reconciler.rounds == [None; 2];
            moves.extend(may_stall.then_some(Move::CachesStall));
            moves.push(Move::Crash);
        }
    }

    fn shown(&self, state: &State, vm: usize) -> Interned<Option<Vm>> {
        let show = || self.pool.intern(show_vm(state, vm));
        self.pool.recall((vm, state.vcenter, state.task()), show)
    }

    /// Leaves out what no observer can read, so that many states share one survey.
    fn survey(&self, state: &State, job: usize, outage: Outage) -> Interned<Survey> {
        let taken =
            state.reconciler.rounds[1 - job].map_or([false; 2], |it| it.progress.planned.locked);
        let mut seen = *state;
        (seen.history, seen.budget) = Default::default();
        seen.reconciler.rounds = [None; 2];
        (seen.reconciler.stalled).take_if(|stalled| *stalled == state.cluster.stall());
        seen.late.take_if(|late| late.stage == Stage::OnItsWay);
        (seen.reconciler.early_read).take_if(|read| read.shown == self.shown(state, read.vm));
        seen.vcenter.switches = Switches::default();
        if state.vcenter.switches.get(Switch::TwoPhase) == Some(false) {
            seen.vcenter.switches.decide(Switch::TwoPhase, false);
        }
        self.pool.keep((&seen, job, outage, taken), || {
            let (busy_vcenter, is_early) = (self.scenario.busy_vcenter, false.into());
            let reading = Arc::new(Reading {
                state: seen,
                outage,
                busy_vcenter,
                is_early,
            });
            match self.scenario.jobs[job] {
                JobName::Ownership => survey::<Ownership>(&self.pool, &reading, taken),
                JobName::Groups => survey::<Groups>(&self.pool, &reading, taken),
                JobName::Sync => survey::<Volumes>(&self.pool, &reading, taken),
            }
        })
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
        let (budget, pool) = (&mut state.budget, &self.pool);
        budget.disturbances -= u8::from(step.is_disturbance());
        match step {
            Move::Opening(action) => {
                budget.opening = budget.opening.map(|place| place + 1);
                act(&self.scenario, pool, state, action);
            }
            Move::OpeningEnds => {
                (budget.opening, budget.unwatched) = (None, self.scenario.unwatched);
            }
            Move::User(action, hasty) => {
                budget.actions -= 1;
                budget.unwatched |= hasty;
                act(&self.scenario, pool, state, action);
            }
            Move::Controller(step) => control(pool, state, step),
            Move::Begin(job, progress, _) => begin(state, job, progress),
            Move::Advance(job, index, fate) => self.advance(state, job, index, fate),
            Move::LateLands | Move::LateFails => self.end_late(state, step == Move::LateLands),
            Move::LateBecomesTask => state.late.iter_mut().for_each(|it| it.stage = Stage::Task),
            Move::TimePasses => self.pass_time(state),
            Move::Crash => crash(state),
            Move::CachesStall => state.reconciler.stalled = Some(state.cluster.stall()),
            Move::CachesCatchUp => state.reconciler.stalled = None,
            Move::ReadLapses => (state.reconciler.early_read, budget.unwatched) = (None, false),
            Move::ReadEarly(vm) => {
                budget.unwatched = true;
                let (shown, outdated) = (self.shown(state, vm), 0);
                state.reconciler.early_read = Some(EarlyRead {
                    vm,
                    shown,
                    outdated,
                });
            }
        }
        state.vcenter.run_guests();
        // A write that names a version that has gone can only be turned down.
        (state.late)
            .take_if(|it| it.stage != Stage::Followed && it.outdated & it.request.guard != 0);
        state.budget.unwatched &= state.budget.actions > 0;
        state.judge(check_state(&self.scenario, state));
    }
}

impl Move {
    fn is_work(self) -> bool {
        matches!(
            self,
            Self::Controller(_) | Self::Begin(..) | Self::Advance(..)
        )
    }

    fn is_disturbance(self) -> bool {
        match self {
            Self::User(_, hasty) => hasty,
            Self::Begin(.., outage) => outage != Outage::None,
            Self::Advance(.., fate) => fate != Fate::Answered,
            Self::Crash | Self::CachesStall | Self::ReadEarly(_) => true,
            _ => false,
        }
    }
}
