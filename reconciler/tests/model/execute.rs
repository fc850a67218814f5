//! Lets one request take effect, or go wrong.

use volwarden_reconciler::runner::{self, Effect};
use volwarden_vsphere::Entity;

use crate::prelude::*;

/// What becomes of a request.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::VariantArray)]
pub enum Fate {
    #[strum(to_string = "")]
    Answered,
    /// With a fault that may be a lasting one, though it is not.
    #[strum(to_string = ", and is refused")]
    Refused,

    /// The write takes effect at once, later or never.
    #[strum(to_string = ", but no reply comes")]
    Unanswered,
    #[strum(to_string = ", and dies before the reply")]
    Orphaned,
    #[strum(to_string = ", and is told that another task is in progress")]
    Busy,
    #[strum(to_string = ", stores the task's id, and stops waiting")]
    Outlasted,
    #[strum(to_string = ", stores the task's id, and dies")]
    Inherited,
}

/// The call that goes out next for a request. Where CNS cannot pass an id on, a return takes two.
pub fn next_call(state: &mut State, request: &Request) -> Option<Call> {
    match request.call? {
        Call::Register(volume, file)
            if state.vcenter.disks[volume].catalog == Catalog::Plain
                && !state.vcenter.switches.ask(Switch::TwoPhase) =>
        {
            Some(Call::MakeFcd(volume, file))
        }
        call => Some(call),
    }
}

pub fn begin(state: &mut State, job: usize, progress: Interned<Progress>) {
    let (planned, reconciler) = (progress.planned, &mut state.reconciler);
    let early = (reconciler.early_read).take_if(|read| planned.work == Work::Vm(read.vm));
    let outdated = early.map_or(0, |read| read.outdated);
    for (ended, locked) in reconciler.ended.iter_mut().zip(planned.locked.volumes) {
        ended.take_if(|(request, _)| locked && request.work == planned.work);
    }
    state.budget.unwatched = false;
    state.judge(check_plan(state, &planned).and(check_verdict(state, &planned)));
    resume(state, job, progress, [outdated; 2]);
}

fn resume(state: &mut State, job: usize, progress: Interned<Progress>, outdated: [Places; 2]) {
    let outdated = outdated.map(|places| places & progress.depends_on);
    let round = Round { progress, outdated };
    state.reconciler.rounds[job] = progress.ending.is_none().then_some(round);
    *state.reconciler.memory(progress.planned.work) =
        (progress.ending).map_or(progress.planned.meanwhile, |it| it.0);
}

pub fn crash(state: &mut State) {
    state.reconciler = Reconciler::default();
    (state.reconciler.just_started, state.budget.unwatched) = (true, true);
}

impl Explorer {
    pub fn advance(&self, state: &mut State, job: usize, index: usize, fate: Fate) {
        let round = state.reconciler.rounds[job].expect("a request belongs to a round");
        let request = round.progress.in_flight[index].1;
        if let Some(report) = request.report() {
            let reply = verdict(&state.cluster, report).expect("the move needs one");
            return self.reply(state, job, index, reply);
        }
        let call = next_call(state, &request);
        if let Some(call) = call {
            state.judge(check_call_beside_moves(state, &request, call));
            state.judge(check_sending(&self.scenario, state, &request, call));
        }
        if let Some(Call::Snapshot(volume, cut)) = call {
            state.history.cuts[volume] |= 1 << cut;
        }
        let outdated = match version_in(&request.effect) {
            Some(STALE) => round.outdated[0] | request.guard,
            Some(WRITTEN) => round.outdated[1],
            // A create names no version.
            None if call.is_none() => round.outdated[0] & !request.guard,
            _ => round.outdated[0],
        };
        let mut late = Late {
            request,
            call,
            stage: Stage::OnItsWay,
            is_old: false,
            outdated: outdated & request.depends_on,
        };
        if matches!(fate, Fate::Outlasted | Fate::Inherited) {
            late.stage = Stage::Followed;
        }
        let reply = match fate {
            Fate::Answered => self.land(state, late),
            Fate::Refused => Reply::Refused,
            Fate::Busy => Reply::Busy,
            // No other job tells that from a lost reply.
            Fate::Outlasted if matches!(request.work, Work::Move(_)) => Reply::Unfinished,
            _ => Reply::Lost,
        };
        let is_late = matches!(reply, Reply::Lost | Reply::Unfinished);
        state.late = state.late.or(is_late.then_some(late));
        state.history.note_reply(&request, reply);
        if matches!(fate, Fate::Orphaned | Fate::Inherited) {
            return crash(state);
        }
        let round = state.reconciler.rounds[job].as_mut();
        let round = round.expect("it has not ended");
        match (&request.effect, reply) {
            (Effect::Write(write), Reply::Done) => round.outdated[1] &= !(1 << place_of(write)),
            (_, Reply::Done) if call != request.call => return,
            _ => {}
        }
        self.reply(state, job, index, reply);
    }

    pub fn reply(&self, state: &mut State, job: usize, index: usize, reply: Reply) {
        let round = state.reconciler.rounds[job].expect("a request belongs to a round");
        let progress = round.progress.after(&self.pool, index, reply);
        resume(state, job, progress, round.outdated);
    }

    /// The outcome of a task that is followed goes to its owner.
    pub fn end_late(&self, state: &mut State, lands: bool) {
        let late = state.late.take().expect("the move needs it");
        let reply = lands.then(|| self.land(state, late));
        let reply = reply.unwrap_or(Reply::Refused);
        if late.stage == Stage::Followed {
            state.history.note_reply(&late.request, reply);
        }
        let held = (0..2).filter(|it| late.request.purposes[*it].is_some());
        for volume in held.filter(|_| late.stage == Stage::Followed) {
            state.reconciler.ended[volume] = Some((late.request, reply));
        }
    }

    /// Lets the settle time, every backoff and every freeze run out.
    pub fn pass_time(&self, state: &mut State) {
        state.age(&self.pool, Aging::Time);
        for Worker { host, .. } in state.workers.iter_mut().flatten() {
            *host = host.suffer(&self.pool, Trouble::Deadline).unwrap_or(*host);
        }
        let reconciler = &mut state.reconciler;
        reconciler.just_started = false;
        reconciler.detached_at = reconciler.detached_at.and(Some(EARLIER));
        for memory in reconciler.memories.iter_mut().flatten().flatten() {
            *memory = memory.0.1.unwrap_or(*memory);
        }
        if let Some(late) = &mut state.late {
            late.is_old = late.stage != Stage::OnItsWay;
        }
    }

    fn land(&self, state: &mut State, late: Late) -> Reply {
        let mut cluster = state.cluster;
        match (&late.request.0.effect, late.call) {
            _ if late.outdated & late.request.guard != 0 => Reply::Overtaken,
            (Effect::Call(_, real), Some(call)) => self.serve(state, call, real),
            (Effect::Write(write), _) if cluster.write(&self.pool, write) => {
                for vm in (0..2).filter(|vm| late.outdated & machine(*vm) != 0) {
                    let written: Places = 1 << place_of(write);
                    cluster.age(&self.pool, written, Aging::Machine(vm));
                }
                state.store(&cluster);
                Reply::Done
            }
            _ => Reply::Overtaken,
        }
    }

    fn serve(&self, state: &mut State, call: Call, real: &'static runner::Call) -> Reply {
        let (before, mut after) = (state.vcenter, state.vcenter);
        if after.serve(call).is_err() {
            state.vcenter.switches = after.switches;
            return match call {
                Call::RegisterFcd(_) | Call::Describe(_) | Call::Remove(_) => Reply::NotFound,
                _ => Reply::Refused,
            };
        }
        state.judge(check_effect(state, call));
        state.vcenter = after;
        if let Some(vm) = call.vm().filter(|vm| call != Call::PowerOff(*vm)) {
            state.touch_machine(&self.pool, vm);
        }
        match call {
            Call::Register(volume, _) | Call::RegisterFcd(volume) => {
                let already = matches!(before.disks[volume].catalog, Catalog::Cns(_));
                if !already {
                    self.describe(state, volume, real);
                }
                state.history.absences[volume].take_if(|it| *it == Absence::Forgotten);
                let kept = after.disks[volume].catalog == Catalog::Cns(Id::Own);
                return Reply::Registered(kept.then_some(volume), already);
            }
            Call::Describe(volume) => self.describe(state, volume, real),
            Call::Remove(it) => _ = state.history.absences[it].get_or_insert(Absence::Forgotten),
            _ => {}
        }
        Reply::Done
    }

    fn describe(&self, state: &mut State, volume: usize, call: &'static runner::Call) {
        let old = state.entities[volume];
        let new = || {
            let mut entities: Vec<Entity> = old.map(|it| it.0.clone()).unwrap_or_default();
            match call {
                runner::Call::UpdateMetadata { set, remove, .. } => {
                    entities.retain(|old| set.iter().chain(remove).all(|it| it.id != old.id));
                    entities.extend_from_slice(set);
                }
                runner::Call::Register(what) => entities.clone_from(&what.entities),
                _ => {}
            }
            entities.sort_by_key(|it| it.id.clone());
            self.pool.intern(entities)
        };
        if self.scenario.jobs.contains(&JobName::Sync) {
            state.entities[volume] = Some(self.pool.recall((old, std::ptr::from_ref(call)), new));
        }
    }
}
