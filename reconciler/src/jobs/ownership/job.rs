//! One round for one VM.

use tracing::{debug, info};
use volwarden_shared::{Mode, ObjectError};

use super::attempts::Memory;
use super::observe;
use super::plan::{self, Note, Outline};
use super::sources::Ownership;
use super::world::{Subject, World};
use crate::runner::{Job, Next, Plan};
use crate::volume::{Action, Failure, Guard, Outcome};

impl Job for Ownership {
    const NAME: &'static str = "ownership";
    type Key = Subject;
    type Memory = Memory;
    /// With its outline, which is a pure function of it, and had to be made to know what to read.
    type World = (World, Outline);
    type Note = Note;
    type Error = ObjectError;

    /// Reads what every round needs, and then each costly fact that the plan turns out to need.
    async fn observe(
        &self,
        subject: &Subject,
        memory: &mut Memory,
        guard: &mut Guard,
    ) -> Result<Self::World, ObjectError> {
        let mut world = observe::world(self, subject, memory, guard).await?;
        loop {
            let outline = plan::outline(&world);
            if outline.queries.is_empty() {
                return Ok((world, outline));
            }
            observe::answer(self, &mut world, &outline.queries).await?;
        }
    }

    fn plan((world, outline): &Self::World) -> Plan<Note> {
        plan::plan(world, outline)
    }

    fn remember(
        &self,
        plan: &Plan<Note>,
        outcomes: &[Outcome],
        memory: &mut Memory,
    ) -> Result<Next, ObjectError> {
        self.log(&plan.note);
        let mut next = plan.next;
        for (chain, outcome) in plan.chains().zip(outcomes) {
            match (&chain.purposes[..], outcome) {
                // No plan can go another way round this, so only waiting can help.
                ([(_, Action::Report)], Err(Failure::Cluster(_))) => next = Next::Backoff,
                (purposes, _) => memory.attempts.note(purposes, outcome, self.context.now()),
            }
        }
        Ok(next)
    }
}

impl Ownership {
    fn log(&self, note: &Note) {
        for (volume, action) in &note.undone {
            if let Some(volume) = volume {
                info!(%volume, "observe mode: would {action}");
            }
        }
        for (claim, cause) in &note.waits {
            let reason = cause.reason();
            if self.context.mode == Mode::Observe {
                let message = "observe mode: would attach or detach, but";
                info!(claim, reason, "{message}: {cause}");
            } else {
                debug!(claim, reason, %cause, "waiting");
            }
        }
    }
}
