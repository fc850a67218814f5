//! The two repairs. Each request sends at most one call, and only after every precondition has been
//! read live under the volume's lock. The finding itself is trusted for nothing but where to look.

mod observe;
mod plan;
mod world;

use std::sync::Arc;

use volwarden_shared::ObjectError;

use self::world::Observation;
use super::sources::Sources;
use crate::runner::{Job, Next, Plan};
use crate::volume::{Failure, Guard, Outcome};

pub struct Repairs(pub Arc<Sources>);

impl Job for Repairs {
    const NAME: &'static str = "repair";
    type Key = String;
    /// How the call ended, if this turn saw that.
    type Memory = Option<Outcome>;
    type World = Observation;
    /// Whether the plan sends the call.
    type Note = bool;
    type Error = ObjectError;

    async fn observe(
        &self,
        name: &String,
        ended: &mut Option<Outcome>,
        guard: &mut Guard,
    ) -> Result<Observation, ObjectError> {
        observe::observe(&self.0, name, ended.take(), guard).await
    }

    fn plan(observation: &Observation) -> Plan<bool> {
        match observation {
            Observation::World(world) => plan::plan(world),
            Observation::Later(next) => Plan::in_order([], *next, false),
        }
    }

    fn remember(
        &self,
        plan: &Plan<bool>,
        outcomes: &[Outcome],
        ended: &mut Option<Outcome>,
    ) -> Result<Next, ObjectError> {
        Ok(match outcomes.first() {
            Some(Err(Failure::Overtaken)) => Next::Again,
            Some(outcome) if plan.note => {
                *ended = Some(outcome.clone());
                Next::Again
            }
            Some(Err(_)) => Next::Backoff,
            _ => plan.next,
        })
    }
}
