//! The breadth-first search, and the run to rest that follows each state.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{Hash, Hasher},
};

use parking_lot::Mutex;
use stateright::{Checker, HasDiscoveries, Model, Property};
use volwarden_reconciler::ownership::refusals::Refusals;
use volwarden_shared::{
    api::CsiVolumeInfoStatus,
    views::{AttachmentStatus, DiskHolder},
};

use crate::{
    invariants::{self, Breach, Rule},
    moves::Move,
    pool::{Pool, fingerprint},
    scenario::Scenario,
    script::Script,
    state::{Budget, State},
    story,
};

pub struct Explorer {
    pub scenario: Scenario,
    pub scripts: Pool<Script>,
    pub refusals: Pool<Refusals>,
    pub statuses: Pool<CsiVolumeInfoStatus>,
    pub reports: Pool<AttachmentStatus>,
    pub notes: Pool<DiskHolder>,
    /// The states that are known to come to a proper rest.
    settling: Mutex<HashSet<u64>>,
    /// The first breach of each rule, with the run to rest that shows it, if it takes one.
    breaches: Mutex<BTreeMap<Rule, (Breach, Vec<Transition>)>>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transition {
    pub step: Move,
    pub next: State,
}

pub struct Findings {
    pub states: usize,
    /// The shortest history that breaks each rule, in words.
    pub stories: BTreeMap<Rule, String>,
}

/// Visits every state within the scenario's bound, or stops once `until` is broken.
pub fn explore(scenario: Scenario, until: Option<Rule>) -> Findings {
    let explorer = Explorer {
        scenario,
        scripts: Pool::default(),
        refusals: Pool::default(),
        statuses: Pool::default(),
        reports: Pool::default(),
        notes: Pool::default(),
        settling: Mutex::default(),
        breaches: Mutex::default(),
    };
    let end = HasDiscoveries::AnyOf(until.into_iter().map(Into::into).collect());
    let checker = explorer.checker().finish_when(end).spawn_bfs().join();
    let breaches = checker.model().breaches.lock().clone();
    let mut paths = checker.discoveries();
    let stories = breaches.into_iter().map(|(rule, (breach, rest))| {
        let history = paths
            .remove(<&str>::from(rule))
            .expect("a breach fails its property");
        (
            rule,
            story::tell(&scenario.start(), &history.into_actions(), &rest, breach),
        )
    });
    Findings {
        stories: stories.collect(),
        states: checker.unique_state_count(),
    }
}

impl Explorer {
    /// False only for a rule's first breach: stateright keeps the last, and the first is the shortest.
    fn keeps(&self, rule: Rule, state: &State) -> bool {
        let breach = match state.breach {
            Some(breach) if breach.rule == rule => Some((breach, Vec::new())),
            None if rule == Rule::S8 && !self.breaches.lock().contains_key(&rule) => {
                self.settle(*state).err()
            }
            _ => None,
        };
        let Some(breach) = breach else { return true };
        let mut breaches = self.breaches.lock();
        breaches.contains_key(&rule) || breaches.insert(rule, breach).is_some()
    }

    /// Stops the users and the faults, and lets the system run until nothing more is written.
    fn settle(&self, mut state: State) -> Result<(), (Breach, Vec<Transition>)> {
        state.budget = Budget::default();
        let (mut run, mut passed) = (Vec::<Transition>::new(), Vec::new());
        let verdict = loop {
            let key = fingerprint(&state);
            // The search reaches that breach by itself, and tells of it under its own rule.
            if state.breach.is_some() || self.settling.lock().contains(&key) {
                break Ok(());
            }
            if let Some(start) = passed.iter().position(|earlier| *earlier == key) {
                break check_cycle(&run[start..]).and_then(|()| invariants::check_rest(&state));
            }
            passed.push(key);
            let Some(&step) = self.own_moves(&state).first() else {
                break invariants::check_rest(&state);
            };
            let mut first = None;
            self.outcomes(&state, step, &mut |next| first = first.or(Some(next)));
            state = first.expect("a move has an outcome");
            state.budget = Budget::default();
            run.push(Transition { step, next: state });
        };
        verdict.map_err(|breach| (breach, run))?;
        self.settling.lock().extend(passed);
        Ok(())
    }
}

/// A call that vCenter goes on refusing may be tried for ever, provided that nothing is written.
fn check_cycle(cycle: &[Transition]) -> Result<(), Breach> {
    let world = |step: &Transition| (step.next.cluster, step.next.vcenter);
    let waits = cycle.iter().any(|step| step.step == Move::TimePasses);
    if waits && cycle.iter().all(|step| world(step) == world(&cycle[0])) {
        return Ok(());
    }
    Err(Breach {
        rule: Rule::S8,
        what: "the reconciler never stops writing",
    })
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
        vec![Node(self.scenario.start())]
    }

    fn actions(&self, Node(state): &Node, transitions: &mut Vec<Transition>) {
        if state.breach.is_none() {
            for step in self.all_moves(state) {
                self.outcomes(state, step, &mut |next| {
                    transitions.push(Transition { step, next });
                });
            }
        }
    }

    fn next_state(&self, _: &Node, transition: Transition) -> Option<Node> {
        Some(Node(transition.next))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        // A property is a plain function, so it cannot capture its rule.
        macro_rules! always {
            ($($rule:ident),*) => {
                vec![$(Property::<Self>::always(Rule::$rule.into(), |model, node| model.keeps(Rule::$rule, &node.0))),*]
            };
        }
        always![S1, S2, S3, S4, S5, S6, S7, S8, S12, NoLostWrite]
    }
}
