//! The breadth-first search, and the run to rest that follows each state.

use std::{
    collections::HashSet,
    hash::{Hash, Hasher},
};

use parking_lot::Mutex;
use stateright::{Checker, Model, Property};

use crate::prelude::*;

pub struct Explorer {
    pub scenario: Scenario,
    pub pool: Pool,
    /// The only rule whose breach counts, if there is one.
    sought: Option<Rule>,
    unseen: Mutex<Vec<Sight>>,
    /// The states that are known to come to a proper rest.
    settling: Mutex<HashSet<u64>>,
}

pub type Transition = (Move, State);

/// Gives the number of states within the scenario's bound, or the shortest history that breaks a rule, in words.
pub fn explore(scenario: Scenario, sought: Option<Rule>) -> Result<usize, String> {
    let (pool, settling) = Default::default();
    let explorer = Explorer {
        scenario,
        pool,
        sought,
        unseen: scenario.reaches.to_vec().into(),
        settling,
    };
    let checker = explorer.checker().spawn_bfs().join();
    let Some(path) = checker.discovery("safe") else {
        return all_seen(&checker.model().unseen.lock()).map(|()| checker.unique_state_count());
    };
    let (explorer, last) = (checker.model(), path.last_state().0);
    let (breach, rest) = explorer.breach(&last).expect("it failed the property");
    let start = scenario.start(&explorer.pool);
    Err(tell(&start, &path.into_actions(), &rest, breach))
}

impl Explorer {
    /// With the run to rest that shows it, if it takes one.
    fn breach(&self, state: &State) -> Option<(Breach, Vec<Transition>)> {
        let found = match state.history.breach {
            Some(breach) => Some((breach, Vec::new())),
            None if self.sought.is_none_or(|rule| rule == Rule::S8) => self.settle(*state).err(),
            None => None,
        };
        found.filter(|(breach, _)| self.sought.is_none_or(|rule| rule == breach.rule))
    }

    /// Stops the users and the faults, and lets the system run until nothing more is written.
    fn settle(&self, mut state: State) -> Result<(), (Breach, Vec<Transition>)> {
        let (mut run, mut passed) = (Vec::<Transition>::new(), Vec::new());
        let rest = loop {
            state.budget = Budget::default();
            let key = fingerprint(&state);
            // The search reaches that breach by itself, and tells of it under its own rule.
            if state.history.breach.is_some() || self.settling.lock().contains(&key) {
                break Ok(());
            }
            let cycle = passed.iter().position(|earlier| *earlier == key);
            if cycle.is_some_and(|start| !is_mere_retrying(&run[start..])) || run.len() > 2000 {
                break Rule::S8.demands(false, "the reconciler never stops writing");
            }
            passed.push(key);
            let step = self.own_moves(&state).first().copied();
            let Some(step) = step.filter(|_| cycle.is_none()) else {
                break check_rest(&self.scenario, &state);
            };
            let mut first = None;
            self.outcomes(&state, step, &mut |next| first = first.or(Some(next)));
            state = first.expect("a move has an outcome");
            run.push((step, state));
        };
        rest.map_err(|breach| (breach, run))?;
        self.settling.lock().extend(passed);
        Ok(())
    }
}

/// A call that vCenter goes on refusing may be tried for ever, provided that nothing is written.
fn is_mere_retrying(cycle: &[Transition]) -> bool {
    let world = |(_, state): &Transition| (state.cluster, state.vcenter);
    cycle.iter().any(|(step, _)| *step == Move::TimePasses)
        && cycle.iter().all(|step| world(step) == world(&cycle[0]))
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node(State);

impl Hash for Node {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(fingerprint(&self.0));
    }
}

impl Model for Explorer {
    type State = Node;
    type Action = Transition;

    fn init_states(&self) -> Vec<Node> {
        vec![Node(self.scenario.start(&self.pool))]
    }

    fn actions(&self, Node(state): &Node, transitions: &mut Vec<Transition>) {
        self.unseen.lock().retain(|it| !it.is_in(&state.cluster));
        if state.history.breach.is_none() {
            for step in self.all_moves(state) {
                self.outcomes(state, step, &mut |next| transitions.push((step, next)));
            }
        }
    }

    fn next_state(&self, _: &Node, (_, next): Transition) -> Option<Node> {
        Some(Node(next))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let is_safe = |explorer: &Self, node: &Node| explorer.breach(&node.0).is_none();
        vec![Property::always("safe", is_safe)]
    }
}
