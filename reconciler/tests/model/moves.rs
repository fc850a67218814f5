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
    /// A round gives up on an agent's report. With whether the node could still have made it.
    StopsWaiting(usize, usize, bool),
    Agents(AgentStep),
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
        let agents_steps = self.agents_steps(state);
        moves.extend(agents_steps.iter().copied().map(Move::Agents));
        let (rounds, mut waits) = (state.reconciler.rounds, false);
        for (job, index, request) in in_flight(state) {
            let report = request.report();
            moves.extend(
                match report.filter(|it| verdict(&state.cluster, it).is_none()) {
                    None => Some(Move::Advance(job, index, Fate::Answered)),
                    Some(report) => {
                        let worker = state.workers[number(&report.node)];
                        let may_come =
                            worker.is_some_and(|it| it.can_answer()) && !agents_steps.is_empty();
                        (!may_come).then_some(Move::StopsWaiting(job, index, false))
                    }
                },
            );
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
        // A node is back within that time, or attempts that it never answers would have no end.
        // So too a move's call follows its intent at once, or it could be called off and begun again for ever.
        let is_idle = rounds == [None; 2] && agents_steps.is_empty();
        if waits && !on_its_way && is_idle && !is_about_to_relocate(state) {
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
                if request.report().is_some() {
                    let is_free = moves.contains(&Move::StopsWaiting(job, index, false));
                    moves.extend(
                        (!only && !is_free).then_some(Move::StopsWaiting(job, index, true)),
                    );
                    continue;
                }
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
        moves.extend(self.agents_troubles(state).into_iter().map(Move::Agents));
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
        let other = state.reconciler.rounds[1 - job];
        let taken = other.map_or(Locked::default(), |it| it.progress.planned.locked);
        let mut seen = *state;
        (seen.history, seen.budget, seen.workers) = Default::default();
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
                has_agents: self.scenario.agents.is_some(),
                is_early,
            });
            let (pool, jobs) = (&self.pool, self.scenario.jobs);
            let foreign = match jobs {
                [JobName::Groups, JobName::Groups] => Some(Work::Content(1 - job)),
                [JobName::Moves, JobName::Moves] => Some(Work::Move(1 - job)),
                _ => None,
            };
            match jobs[job] {
                JobName::Ownership => survey::<Ownership>(pool, &reading, taken, foreign),
                JobName::Groups => survey::<Groups>(pool, &reading, taken, foreign),
                JobName::Sync => survey::<Volumes>(pool, &reading, taken, foreign),
                JobName::Moves => survey::<Mover>(pool, &reading, taken, foreign),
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
            Move::StopsWaiting(job, index, _) => self.reply(state, job, index, Reply::Lost),
            Move::Agents(step) => self.take_agents_step(state, step),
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
        state.hide_moving_disk();
        state.vcenter.run_guests(state.is_written());
        // A write that names a version that has gone can only be turned down.
        (state.late)
            .take_if(|it| it.stage != Stage::Followed && it.outdated & it.request.guard != 0);
        state.budget.unwatched &= state.budget.actions > 0;
        state.judge(check_state(&self.scenario, state).and(check_moves(state)));
    }
}

/// Each request with its job, and its place among that job's.
fn in_flight(state: &State) -> impl Iterator<Item = (usize, usize, &'static Request)> {
    (0..2).flat_map(|job| {
        let round = state.reconciler.rounds[job];
        let requests = round.map_or(&[][..], |it| &it.progress.0.in_flight).iter();
        requests
            .enumerate()
            .map(move |(index, (_, request))| (job, index, request.0))
    })
}

impl Move {
    fn is_work(self) -> bool {
        matches!(
            self,
            Self::Controller(_) | Self::Begin(..) | Self::Advance(..) | Self::Agents(_)
        )
    }

    fn is_disturbance(self) -> bool {
        match self {
            Self::User(_, hasty) | Self::StopsWaiting(.., hasty) => hasty,
            Self::Agents(step) => step.is_disturbance(),
            Self::Begin(.., outage) => outage != Outage::None,
            Self::Advance(.., fate) => fate != Fate::Answered,
            Self::Crash | Self::CachesStall | Self::ReadEarly(_) => true,
            _ => false,
        }
    }
}
