//! A move's observer and planner, as the runner drives them.

use volwarden_shared::ObjectError;
use volwarden_vsphere::{Error, Unknown};

use super::observe::{Sources, observe};
use super::plan::{Note, plan};
use super::world::{Memory, Observation, Settings};
use crate::cluster::Cluster;
use crate::context::Context;
use crate::runner::{Job, Next, Plan};
use crate::volume::{Failure, Guard, Outcome};

pub struct Moves(Sources);

impl Moves {
    pub fn new(context: Context, settings: Settings, cluster: &impl Cluster) -> Self {
        Self(Sources::new(context, settings, cluster))
    }
}

impl Job for Moves {
    const NAME: &'static str = "moves";
    type Key = String;
    type Memory = Memory;
    type World = Observation;
    type Note = Note;
    type Error = ObjectError;

    async fn observe(
        &self,
        name: &String,
        memory: &mut Memory,
        guard: &mut Guard,
    ) -> Result<Observation, ObjectError> {
        Box::pin(observe(&self.0, name, memory, guard)).await
    }

    fn plan(observation: &Observation) -> Plan<Note> {
        match observation {
            Observation::World(world) => plan(world),
            Observation::Later(next) => Plan::in_order([], *next, Note::None),
        }
    }

    fn remember(
        &self,
        plan: &Plan<Note>,
        outcomes: &[Outcome],
        memory: &mut Memory,
    ) -> Result<Next, ObjectError> {
        let context = &self.0.context;
        let Some(outcome) = outcomes.first() else {
            return Ok(plan.next);
        };
        match (&plan.note, outcome) {
            (Note::Calls(action), outcome) => {
                memory.unsent = None;
                // The runner follows such a task, and gives its outcome later.
                let is_followed = matches!(
                    outcome,
                    Err(Failure::Vcenter(Error::Unknown(
                        Unknown::TaskUnfinished { .. }
                    )))
                );
                if !is_followed {
                    memory.note(*action, outcome.clone(), context.now());
                }
                return Ok(Next::Again);
            }
            (_, Err(Failure::Overtaken)) => return Ok(Next::Again),
            (Note::Decides(written), _) => {
                context.moves.decide((**written).clone());
                memory.ended.clear();
                memory.unsent = outcome.is_ok().then_some(written.status.attempts);
            }
            (Note::None, _) => {}
        }
        Ok(outcome.as_ref().map_or(Next::Backoff, |_| plan.next))
    }
}
