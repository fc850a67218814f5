//! The job as the runner sees it, and what it keeps of each round.

use std::time::Duration;

use tracing::warn;
use volwarden_shared::ObjectError;
use volwarden_vsphere::VolumeId;

use super::effects::{self, Note};
use super::freeze;
use super::memory::{Cut, Key, Memory};
use super::metrics::GroupMetrics;
use super::observe::Observer;
use super::plan::plan;
use super::step::Step;
use super::world::{Observation, Settings};
use crate::cluster::Cluster;
use crate::context::Context;
use crate::runner::{Job, Next, Plan};
use crate::volume::{Action, Guard, Outcome};

pub struct Groups {
    pub(super) observer: Observer,
    pub(super) metrics: GroupMetrics,
}

impl Groups {
    pub fn new(context: Context, settings: Settings, cluster: &impl Cluster) -> Self {
        let observer = Observer::new(context, settings, cluster);
        let metrics = GroupMetrics::new();
        Self { observer, metrics }
    }
}

impl Job for Groups {
    const NAME: &'static str = "groups";
    type Key = Key;
    type Memory = Memory;
    type World = Observation;
    type Note = Note;
    type Error = ObjectError;

    async fn observe(
        &self,
        key: &Key,
        memory: &mut Memory,
        guard: &mut Guard,
    ) -> Result<Observation, ObjectError> {
        self.observer.observe(key, memory, guard).await
    }

    fn plan(observation: &Observation) -> Plan<Note> {
        match observation {
            Observation::World(world) => effects::of(world, plan(world)),
            Observation::Gone(freezes) => {
                effects::of_freezes(freeze::tidy(freezes, None).unwrap_or_default())
            }
            Observation::Later(next) => Plan::in_order([], *next, Note::default()),
        }
    }

    fn remember(
        &self,
        plan: &Plan<Note>,
        outcomes: &[Outcome],
        memory: &mut Memory,
    ) -> Result<Next, ObjectError> {
        let (note, now) = (&plan.note, self.observer.context.now());
        let (step, succeeded) = (&note.step, outcomes.iter().all(Result::is_ok));
        let last = memory.last.take();
        // A round that planned nothing has not reported it.
        if note.read_at.is_some() {
            memory.undeleted = None;
        }
        match step {
            // Without the intent no call was sent.
            Step::Cut(..) if outcomes.first().is_some_and(Result::is_ok) => {
                let cut = Cut {
                    attempt: note.attempt,
                    started: note.read_at,
                    ended: now,
                    ..Cut::default()
                };
                let actions = plan.chains().flat_map(|it| &it.purposes).map(|it| it.1);
                memory.cut = Some(cut.with_outcomes(actions.zip(outcomes)));
            }
            Step::Delete(_) => {}
            _ if !succeeded => return Ok(Next::Backoff),
            Step::Publish(publication) => self.metrics.published(publication.skew),
            Step::Finish(skew) => self.metrics.published(*skew),
            Step::Discard(freezes) => self.metrics.thawed(freezes),
            Step::Report(problem) => self.metrics.reported(problem),
            Step::NoEffect => warn!(step = ?last, "a step had no effect"),
            _ => {}
        }
        for (chain, outcome) in plan.chains().zip(outcomes) {
            if let [(Some(volume), action)] = &chain.purposes[..] {
                memory.note(volume, *action, outcome, now);
            }
        }
        if matches!(step, Step::Delete(_)) && !succeeded && memory.undeleted.is_none() {
            return Ok(Next::Backoff);
        }
        if succeeded && !outcomes.is_empty() && plan.next == Next::Again {
            memory.last = Some(step.clone());
        }
        Ok(plan.next)
    }

    fn remember_durations(calls: Vec<(VolumeId, Action, Duration)>, memory: &mut Memory) {
        let cuts = calls.into_iter().filter(|it| it.1 == Action::Snapshot);
        if let Some(cut) = &mut memory.cut {
            cut.took
                .extend(cuts.map(|(volume, _, took)| (volume, took)));
        }
    }
}
