//! The search of one node, call by call, under a reconciler that may ask anything of it at any time.
//!
//! It shows what the larger searches take on trust, in which a node runs until it must wait.

use std::collections::HashSet;

use itertools::Itertools;
use parking_lot::Mutex;
use stateright::{Checker, Model, Property};
use volwarden_agent::protocol::agent::Object;
use volwarden_shared::api::{
    FreezePhase, FreezeRequest, FreezeStep, FreezeVolume, VolumeFreezeStatus,
};

use crate::prelude::*;

#[derive(Clone, Copy, Debug)]
pub struct NodeScenario {
    /// The volumes of each attempt. There are one or two.
    pub attempts: &'static [&'static [usize]],
    pub freeze: bool,
    pub raw_volume: Option<usize>,
    pub load: Load,
    pub troubles: &'static [Trouble],
    /// Whether requests may come out of turn, and the agent's watch may stall.
    pub is_disorderly: bool,
    pub reaches: &'static [Sight],
}

/// By attempt: its VolumeFreeze, if that exists.
type Freezes = [Option<(FreezeStep, Option<FreezePhase>)>; 2];

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
struct NodeState {
    host: Interned<Host>,
    freezes: Freezes,
    created: usize,
    /// What the agent's watch shows while it lags.
    stalled: Option<Freezes>,
    /// By attempt: a disk was written to while the reconciler had leave to cut it.
    is_torn: [bool; 2],
    disturbances: u8,
    breach: Option<Breach>,
}

/// A number is an attempt.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
enum NodeMove {
    #[strum(to_string = "{0:?}")]
    Host(HostStep),
    #[strum(to_string = "The agent's report arrives")]
    Report,
    #[strum(to_string = "The reconciler asks for {1:?} in attempt {0}")]
    Ask(usize, FreezeStep),
    #[strum(to_string = "The VolumeFreeze of attempt {0} is deleted")]
    Delete(usize),
    #[strum(to_string = "The agent's watch stalls")]
    Stall,
    #[strum(to_string = "The agent's watch catches up")]
    CatchUp,
    #[strum(to_string = "Now {0}")]
    Trouble(Trouble),
}

struct NodeExplorer {
    scenario: NodeScenario,
    disturbances: u8,
    pool: Pool,
    sought: Option<Rule>,
    unseen: Mutex<Vec<Sight>>,
    /// The states that are known to come to a proper rest.
    settling: Mutex<HashSet<u64>>,
}

/// Gives the number of states within the bound, or what went wrong, in words.
pub fn explore_node(
    scenario: NodeScenario,
    disturbances: u8,
    sought: Option<Rule>,
) -> Result<usize, String> {
    let explorer = NodeExplorer {
        scenario,
        disturbances,
        pool: Pool::default(),
        sought,
        unseen: scenario.reaches.to_vec().into(),
        settling: Mutex::default(),
    };
    let checker = explorer.checker().spawn_bfs().join();
    let Some(path) = checker.discovery("safe") else {
        return all_seen(&checker.model().unseen.lock()).map(|()| checker.unique_state_count());
    };
    let breach = checker.model().breach(path.last_state());
    let breach = breach.expect("it failed the property");
    let moves = path.into_actions().into_iter();
    let mut lines = moves.map(|(step, next)| format!("{step}: {}.", next.host.describe()));
    let Breach { rule, what } = breach;
    Err(format!("{rule:?}: {what}.\n  {}", lines.join("\n  ")))
}

impl NodeExplorer {
    fn objects(&self, freezes: Freezes) -> Objects {
        let volume = |volume: &usize| FreezeVolume {
            volume_handle: VOLUMES[*volume].to_owned(),
            block: self.scenario.raw_volume == Some(*volume),
            ..FreezeVolume::default()
        };
        let object = |attempt: usize| {
            let (step, phase) = freezes[attempt]?;
            let request = FreezeRequest {
                content_uid: attempt.to_string(),
                attempt: 1,
                freeze: self.scenario.freeze,
                volumes: self.scenario.attempts[attempt].iter().map(volume).collect(),
                ..FreezeRequest::default()
            };
            Some(Object {
                uid: attempt.to_string(),
                request,
                step,
                phase,
                is_terminating: false,
            })
        };
        self.pool
            .keep(freezes, || (0..2).filter_map(object).collect())
    }

    fn shown(&self, state: &NodeState) -> Objects {
        self.objects(state.stalled.unwrap_or(state.freezes))
    }

    /// Always taking the first is a fair schedule with no faults.
    fn own_moves(&self, state: &NodeState) -> Vec<NodeMove> {
        let mut moves = Vec::from_iter(state.stalled.map(|_| NodeMove::CatchUp));
        moves.extend(state.host.report().map(|_| NodeMove::Report));
        let steps = state.host.steps(&self.pool, self.shown(state));
        moves.extend(steps.iter().map(|(step, _)| NodeMove::Host(*step)));
        moves
    }

    /// Each with whether it is a disturbance.
    fn others_moves(&self, state: &NodeState) -> Vec<(NodeMove, bool)> {
        use FreezePhase::{Held, Prepared, Released};
        use FreezeStep::{Hold, Prepare, Release};
        let mut moves = vec![];
        if state.created < self.scenario.attempts.len() {
            let is_early = state.freezes != [None; 2];
            moves.push((NodeMove::Ask(state.created, Prepare), is_early));
        }
        for (attempt, (step, phase)) in (0..2).filter_map(|it| Some((it, state.freezes[it]?))) {
            let asks = [(Hold, Prepared), (Release, Held)].into_iter();
            let asks = asks.filter(|(next, _)| step < *next && phase != Some(Released));
            moves
                .extend(asks.map(|(next, due)| (NodeMove::Ask(attempt, next), phase != Some(due))));
            moves.push((NodeMove::Delete(attempt), phase != Some(Released)));
        }
        moves.extend(state.stalled.is_none().then_some((NodeMove::Stall, true)));
        moves.retain(|(_, is_disturbance)| self.scenario.is_disorderly || !is_disturbance);
        if state.disturbances > 0 {
            let troubles = self.scenario.troubles.iter();
            let troubles = troubles.filter(|it| state.host.suffer(&self.pool, **it).is_some());
            moves.extend(troubles.map(|it| (NodeMove::Trouble(*it), true)));
        }
        moves.retain(|(_, is_disturbance)| state.disturbances > 0 || !is_disturbance);
        moves
    }

    fn make(&self, mut state: NodeState, step: NodeMove) -> NodeState {
        let (pool, host) = (&self.pool, state.host);
        match step {
            NodeMove::Host(step) => {
                let steps = host.steps(pool, self.shown(&state));
                let taken = steps.iter().find(|(it, _)| *it == step);
                state.host = taken.expect("it was on offer").1;
            }
            NodeMove::Report => {
                let (seen, status) = host.report().expect("the move needs it");
                let attempt = number(&seen.uid);
                if state.freezes[attempt] == Some((seen.step, seen.phase)) {
                    state.freezes[attempt] = Some((seen.step, status.phase));
                    state.breach = check_report(&state, attempt, status).err();
                    self.unseen.lock().retain(|it| !it.is_in_report(status));
                }
                state.host = host.reported(pool);
            }
            NodeMove::Ask(attempt, step) => {
                state.created = state.created.max(attempt + 1);
                state.freezes[attempt].get_or_insert((step, None)).0 = step;
            }
            NodeMove::Delete(it) => (state.freezes[it], state.is_torn[it]) = (None, false),
            NodeMove::Stall => state.stalled = Some(state.freezes),
            NodeMove::CatchUp => state.stalled = None,
            NodeMove::Trouble(trouble) => state.host = host.suffer(pool, trouble).unwrap_or(host),
        }
        for (attempt, volumes) in self.scenario.attempts.iter().enumerate() {
            let is_written = |volume: &usize| {
                step == NodeMove::Trouble(Trouble::Write(*volume)) || state.host.writes_to(*volume)
            };
            let may_cut =
                state.freezes[attempt] == Some((FreezeStep::Hold, Some(FreezePhase::Held)));
            state.is_torn[attempt] |= may_cut && volumes.iter().any(is_written);
        }
        state.breach = state.breach.or(state.host.breach);
        state
    }

    fn breach(&self, state: &NodeState) -> Option<Breach> {
        let is_sought = |breach: &Breach| self.sought.is_none_or(|rule| rule == breach.rule);
        if state.breach.is_some() {
            return state.breach.filter(is_sought);
        }
        let (host, objects) = (state.host, self.shown(state));
        let deadline = (self.pool).keep((host, objects), || self.check_deadline(host, objects));
        (deadline.err().filter(is_sought)).or_else(|| self.settle(*state).err().filter(is_sought))
    }

    /// The deadline passes, the API server is gone, and either process hangs. The other, or its next start, must thaw.
    fn check_deadline(&self, host: Interned<Host>, objects: Objects) -> Result<(), Breach> {
        let pool = &self.pool;
        let late = host.suffer(pool, Trouble::Deadline).unwrap_or(host);
        for (is_watchdog, what) in [
            (
                true,
                "a freeze outlasts its deadline though the watchdog runs",
            ),
            (
                false,
                "a freeze outlasts its deadline though the agent runs",
            ),
        ] {
            let drains = |step| matches!(step, HostStep::Drain(_));
            let is_its = |step: HostStep| step.is_watchdogs() == is_watchdog && !drains(step);
            let is_frozen = |it: &BlockDevice| it.stalled_for().is_some() && !it.takes_writes();
            // A freeze that never returns holds up no other's thaw, unless it keeps the next agent from starting.
            let first = late.run(pool, objects, is_its);
            let can_run = is_watchdog || first.has_agent();
            Rule::S10.demands(
                !can_run || !first.disks.iter().flatten().any(is_frozen),
                what,
            )?;
            let then = first.run(pool, objects, |step| drains(step) || is_its(step));
            Rule::S10.demands(then.stalls().count() == 0, what)?;
        }
        Ok(())
    }

    /// Stops the faults, asks for every release, and lets the node run until it has nothing to do.
    fn settle(&self, mut state: NodeState) -> Result<(), Breach> {
        state.disturbances = 0;
        for (step, _) in state.freezes.iter_mut().flatten() {
            *step = FreezeStep::Release;
        }
        let mut passed = Vec::new();
        // The search reaches a breach by itself, and tells of it under its own rule.
        while state.breach.is_none() && !self.settling.lock().contains(&fingerprint(&state)) {
            Rule::S8.demands(
                !passed.contains(&fingerprint(&state)),
                "a node never comes to rest",
            )?;
            passed.push(fingerprint(&state));
            let Some(step) = self.own_moves(&state).first().copied() else {
                let mut phases = state.freezes.iter().flatten().map(|(_, phase)| *phase);
                let is_told = phases.all(|phase| phase == Some(FreezePhase::Released));
                Rule::S8.demands(is_told, "a release is never reported")?;
                Rule::S8.demands(state.host.is_idle(), "a node stays taken by an attempt")?;
                Rule::S8.demands(
                    state.host.stalls().count() == 0,
                    "a release leaves a freeze",
                )?;
                break;
            };
            state = self.make(state, step);
        }
        self.settling.lock().extend(passed);
        Ok(())
    }
}

/// What the reconciler goes by.
fn check_report(
    state: &NodeState,
    attempt: usize,
    status: &VolumeFreezeStatus,
) -> Result<(), Breach> {
    let is_stalled = state.host.stalls().any(|cut| cut == attempt);
    let is_released = status.phase == Some(FreezePhase::Released);
    Rule::S10.demands(
        !is_released || !is_stalled,
        "a release was reported before its thaw",
    )?;
    let is_false = Sight::Stillness.is_in_report(status) && state.is_torn[attempt];
    Rule::S9.demands(!is_false, "an agent vouched for a disk that was written to")
}

impl Model for NodeExplorer {
    type State = NodeState;
    type Action = (NodeMove, NodeState);

    fn init_states(&self) -> Vec<NodeState> {
        let attach = |host: &mut Host| (0..2).for_each(|volume| host.plug(volume, Some(0)));
        vec![NodeState {
            host: Host::boot(&self.pool, self.scenario.load).edit(&self.pool, attach),
            freezes: [None; 2],
            created: 0,
            stalled: None,
            is_torn: [false; 2],
            disturbances: self.disturbances,
            breach: None,
        }]
    }

    fn actions(&self, state: &NodeState, transitions: &mut Vec<Self::Action>) {
        if state.breach.is_some() {
            return;
        }
        let own = self.own_moves(state).into_iter().map(|step| (step, false));
        for (step, is_disturbance) in own.chain(self.others_moves(state)) {
            let mut next = self.make(*state, step);
            next.disturbances -= u8::from(is_disturbance);
            transitions.push((step, next));
        }
    }

    fn next_state(&self, _: &NodeState, (_, next): Self::Action) -> Option<NodeState> {
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let is_safe = |explorer: &Self, state: &NodeState| explorer.breach(state).is_none();
        vec![Property::always("safe", is_safe)]
    }
}
