//! The job as the runner sees it.

use volwarden_shared::{Key, ObjectError};

use super::metrics::ScheduleMetrics;
use super::observe::Observer;
use super::plan::{Note, plan};
use super::world::{Memory, Observation};
use crate::cluster::Cluster;
use crate::context::Context;
use crate::runner::{Job, Next, Plan, Queue};
use crate::volume::{Action, Failure, Guard, Outcome};

pub struct Schedules {
    pub observer: Observer,
    pub metrics: ScheduleMetrics,
}

impl Schedules {
    pub fn new(
        context: Context,
        has_agents: bool,
        cluster: &impl Cluster,
        queue: Queue<Key>,
    ) -> Self {
        let observer = Observer::new(context, has_agents, cluster, queue);
        let metrics = ScheduleMetrics::default();
        Self { observer, metrics }
    }
}

impl Job for Schedules {
    const NAME: &'static str = "schedules";
    type Key = Key;
    type Memory = Memory;
    type World = Observation;
    type Note = Note;
    type Error = ObjectError;

    /// It sends vCenter no write, and so locks no volume.
    async fn observe(
        &self,
        key: &Key,
        memory: &mut Memory,
        _: &mut Guard,
    ) -> Result<Observation, ObjectError> {
        self.observer.observe(key, memory).await
    }

    fn plan(observation: &Observation) -> Plan<Note> {
        match observation {
            Observation::World(world) => plan(world),
            Observation::Later(next) => Plan::in_order([], *next, Note::default()),
        }
    }

    fn remember(
        &self,
        plan: &Plan<Note>,
        outcomes: &[Outcome],
        memory: &mut Memory,
    ) -> Result<Next, ObjectError> {
        if !plan.note.is_due {
            memory.refusal = None;
        }
        for (chain, outcome) in plan.chains().zip(outcomes) {
            match (&chain.purposes[..], outcome) {
                ([(_, Action::Report)], Ok(_)) => self.metrics.ended(&plan.note),
                ([(_, Action::Prune)], Ok(_)) => self.metrics.pruned(),
                ([(_, Action::StartRun)], Ok(_)) => {
                    (memory.refusal, memory.created) = (None, plan.note.start);
                }
                ([(_, Action::StartRun)], Err(Failure::Cluster(error))) => {
                    memory.refusal = Some(error.clone());
                }
                _ => {}
            }
        }
        let succeeded = outcomes.iter().all(Result::is_ok);
        Ok(if succeeded { plan.next } else { Next::Backoff })
    }
}
