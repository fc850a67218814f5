//! The nodes beside the reconciler. Here a node runs until it must wait: `node` looks between its calls.

use serde_json::{Value, json};
use strum::VariantArray;
use volwarden_agent::protocol::agent::Object;
use volwarden_reconciler::runner::{Effect, Report};
use volwarden_shared::api::{FreezeStep, VolumeFreeze};

use crate::prelude::*;

/// A scenario's nodes, which run the agent.
#[derive(Clone, Copy, Debug)]
pub struct Agents {
    /// By volume.
    pub nodes: [usize; 2],
    /// Whether each group has one volume, and not both.
    pub are_apart: bool,
    pub load: Load,
    pub troubles: &'static [Trouble],
    /// Whether a node may lose the API server, and an administrator may meddle with a VolumeFreeze.
    pub is_disorderly: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Worker {
    pub host: Interned<Host>,
    /// What its agent last saw, while it cannot reach the API server.
    cut_off: Option<Objects>,
}

/// The first number is the node, or for `Meddle` the VolumeFreeze's slot.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum AgentStep {
    #[strum(to_string = "The agent and the watchdog of node{0} do what they can")]
    Work(usize),
    #[strum(to_string = "On node{0}: {1:?}")]
    Start(usize, HostStep),
    #[strum(to_string = "On node{0}, {1}")]
    Trouble(usize, Trouble),
    #[strum(to_string = "The agent of node{0} loses the API server")]
    CutOff(usize),
    #[strum(to_string = "The agent of node{0} reaches the API server again")]
    Reconnect(usize),
    #[strum(to_string = "An administrator {1} the VolumeFreeze in slot {0}")]
    Meddle(usize, Meddling),
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display, strum::VariantArray)]
pub enum Meddling {
    #[strum(to_string = "deletes")]
    Delete,
    /// A copy has another UID, and no status.
    #[strum(to_string = "replaces")]
    Replace,
    #[strum(to_string = "restores a copy from the start of")]
    Restore,
    #[strum(to_string = "asks for the release of")]
    Release,
}

/// What a round is told if it reads the VolumeFreeze now. `None` while it goes on waiting.
pub fn verdict(cluster: &Cluster, report: &Report) -> Option<Reply> {
    let found = cluster
        .all::<VolumeFreeze>()
        .find(|(_, it)| it.metadata.name == report.freeze.name);
    let verdict = report.verdict(found.map(|(_, freeze)| freeze))?;
    Some(verdict.map_or(Reply::Overtaken, |()| Reply::Done))
}

impl Request {
    pub fn report(&self) -> Option<&Report> {
        match &self.effect {
            Effect::Await(report) => Some(report),
            _ => None,
        }
    }
}

impl Worker {
    pub fn new(pool: &Pool, load: Load) -> Self {
        let (host, cut_off) = (Host::boot(pool, load), None);
        Self { host, cut_off }
    }

    pub fn can_answer(&self) -> bool {
        self.host.has_agent() && self.cut_off.is_none()
    }
}

impl AgentStep {
    pub fn is_disturbance(self) -> bool {
        matches!(self, Self::Trouble(..) | Self::CutOff(_) | Self::Meddle(..))
    }
}

impl Explorer {
    pub fn agents_steps(&self, state: &State) -> Vec<AgentStep> {
        let mut steps = Vec::new();
        for (node, worker) in state.workers() {
            steps.extend(worker.cut_off.map(|_| AgentStep::Reconnect(node)));
            let objects = self.objects(state, node);
            let own = worker.host.steps(&self.pool, objects);
            let starts = own.iter().filter(|(step, _)| step.is_start());
            steps.extend(starts.map(|(step, _)| AgentStep::Start(node, *step)));
            let reports = worker.host.report().is_some() && worker.cut_off.is_none();
            let works = reports || own.iter().any(|(step, _)| !step.is_start());
            steps.extend(works.then_some(AgentStep::Work(node)));
        }
        steps
    }

    /// A node that has no VolumeFreeze is left in peace, since it would only start as it was.
    pub fn agents_troubles(&self, state: &State) -> Vec<AgentStep> {
        let (Some(agents), mut steps) = (self.scenario.agents, Vec::new()) else {
            return Vec::new();
        };
        for (node, worker) in state.workers() {
            if self.objects(state, node).is_empty() {
                continue;
            }
            let troubles = agents.troubles.iter();
            let troubles = troubles.filter(|it| worker.host.suffer(&self.pool, **it).is_some());
            steps.extend(troubles.map(|it| AgentStep::Trouble(node, *it)));
            let may_be_cut_off = agents.is_disorderly && worker.cut_off.is_none();
            steps.extend(may_be_cut_off.then_some(AgentStep::CutOff(node)));
        }
        for (slot, _) in state
            .cluster
            .all::<VolumeFreeze>()
            .filter(|_| agents.is_disorderly)
        {
            steps.extend(
                Meddling::VARIANTS
                    .iter()
                    .map(|how| AgentStep::Meddle(slot, *how)),
            );
        }
        steps
    }

    pub fn take_agents_step(&self, state: &mut State, step: AgentStep) {
        let pool = &self.pool;
        match step {
            AgentStep::Work(node) => self.work(state, node),
            AgentStep::Start(node, start) => {
                let objects = self.objects(state, node);
                let host = &mut state.worker(node).host;
                *host = host.run(pool, objects, |step| step == start);
            }
            AgentStep::Trouble(node, trouble) => {
                let host = &mut state.worker(node).host;
                *host = host.suffer(pool, trouble).unwrap_or(*host);
                state
                    .vcenter
                    .run_guests(matches!(trouble, Trouble::Write(_)));
            }
            AgentStep::CutOff(node) => state.worker(node).cut_off = Some(self.objects(state, node)),
            AgentStep::Reconnect(node) => state.worker(node).cut_off = None,
            AgentStep::Meddle(slot, how) => {
                let mut cluster = state.cluster;
                let freeze = cluster
                    .get::<VolumeFreeze>(slot)
                    .expect("the step needs it");
                let copy = |step: FreezeStep| {
                    let uid = format!("copy of {}", freeze.metadata.uid);
                    json!({"metadata": {"uid": uid}, "spec": {"step": step}, "status": null})
                };
                let patch = match how {
                    Meddling::Delete => Value::Null,
                    Meddling::Replace => copy(freeze.spec.step),
                    Meddling::Restore => copy(FreezeStep::Prepare),
                    Meddling::Release => json!({"spec": {"step": FreezeStep::Release}}),
                };
                cluster.apply::<VolumeFreeze>(pool, slot, &patch);
                state.store(&cluster);
            }
        }
    }

    fn work(&self, state: &mut State, node: usize) {
        let pool = &self.pool;
        loop {
            let (objects, mut cluster) = (self.objects(state, node), state.cluster);
            let worker = state.worker(node);
            let run = || worker.host.run(pool, objects, |step| !step.is_start());
            let host = pool.recall((worker.host, objects, "work"), run);
            worker.host = host;
            let Some((seen, status)) = host.report().filter(|_| worker.cut_off.is_none()) else {
                return;
            };
            worker.host = host.reported(pool);
            let current = cluster
                .all::<VolumeFreeze>()
                .find(|(_, it)| Object::from(*it) == *seen);
            if let Some((slot, _)) = current {
                let patch = pool.keep(host, || json!({"status": status}));
                cluster.apply::<VolumeFreeze>(pool, slot, &json!({"status": null}));
                cluster.apply::<VolumeFreeze>(pool, slot, &patch);
                state.store(&cluster);
            }
        }
    }

    fn objects(&self, state: &State, node: usize) -> Objects {
        let all = || {
            state
                .cluster
                .all::<VolumeFreeze>()
                .map(|(_, freeze)| freeze)
        };
        let live = || {
            let own = all().filter(|it| it.spec.node_name == NODES[node]);
            self.pool.intern(own.map(Object::from).collect())
        };
        let cut_off = state.workers[node].and_then(|worker| worker.cut_off);
        let identities: Vec<_> = all().map(std::ptr::from_ref).collect();
        cut_off.unwrap_or_else(|| self.pool.recall((node, identities), live))
    }
}
