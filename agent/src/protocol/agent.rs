//! The agent's decision: which attempt the node serves, and what the others are told.

use volwarden_shared::api::{FaultReason, FreezePhase, FreezeStep, VolumeFreezeStatus};

pub use super::messages::{Effect, Froze, Object, Outcome, Seen, Thawed};
use super::{
    attempt::Attempt,
    fault::{fault, interrupted},
};

/// All that the process remembers. It starts empty, so only the process that prepared an attempt can freeze it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Agent {
    attempt: Option<Attempt>,
    is_reporting: bool,
}

impl Agent {
    /// The next effect, which counts as started. `None` means to wait for an outcome or a change.
    pub fn next(&mut self, seen: &Seen) -> Option<Effect> {
        self.attempt.take_if(|attempt| attempt.is_over(seen));
        if self.attempt.is_none() {
            self.attempt = Self::take_up(seen);
        }
        let work = self.attempt.as_mut().and_then(|attempt| attempt.next(seen));
        work.or_else(|| self.report(seen))
    }

    pub fn learn(&mut self, outcome: Outcome) {
        match (outcome, &mut self.attempt) {
            (Outcome::Reported, _) => self.is_reporting = false,
            (outcome, Some(attempt)) => attempt.learn(outcome),
            (_, None) => {}
        }
    }

    /// Whether it may have something frozen, and so must neither sleep long nor exit.
    pub fn is_holding(&self) -> bool {
        self.attempt.as_ref().is_some_and(Attempt::is_holding)
    }

    /// Whether it has nothing left to do or to say.
    pub fn is_idle(&self) -> bool {
        self.attempt.is_none() && !self.is_reporting
    }

    fn take_up(seen: &Seen) -> Option<Attempt> {
        let inherited = seen.record.as_ref().and_then(Attempt::inherit);
        inherited.or_else(|| {
            let object = seen.objects.iter().find(|object| is_new(object, seen))?;
            (!seen.is_stopping).then(|| Attempt::new(object))
        })
    }

    fn report(&mut self, seen: &Seen) -> Option<Effect> {
        if self.is_reporting {
            return None;
        }
        let news = seen.objects.iter().filter_map(|object| {
            let status = self.status_of(object, seen)?;
            (status.phase > object.phase).then_some((object, status))
        });
        // Our own comes first, because other nodes may be frozen while they wait for it.
        let (object, status) = news.min_by_key(|(object, _)| self.serving(object).is_none())?;
        self.is_reporting = true;
        Some(Effect::Report(object.uid.clone(), status))
    }

    fn serving(&self, object: &Object) -> Option<&Attempt> {
        self.attempt.as_ref().filter(|it| it.uid == object.uid)
    }

    fn status_of(&self, object: &Object, seen: &Seen) -> Option<VolumeFreezeStatus> {
        if let Some(attempt) = self.serving(object) {
            return attempt.status();
        }
        let fault = if is_new(object, seen) {
            // It waits for an attempt that is nearly over, or for the next agent.
            let message = self.attempt.as_ref()?.why_busy()?;
            Some(fault(FaultReason::Busy, message))
        } else if object.step == FreezeStep::Release && object.phase.is_none() {
            None
        } else {
            Some(interrupted())
        };
        Some(VolumeFreezeStatus {
            phase: Some(FreezePhase::Released),
            fault,
            ..VolumeFreezeStatus::default()
        })
    }
}

/// Whether no agent has touched it, and it is still wanted.
fn is_new(object: &Object, seen: &Seen) -> bool {
    let is_recorded = seen.record.as_ref().is_some_and(|it| it.uid == object.uid);
    object.step == FreezeStep::Prepare
        && object.phase.is_none()
        && !object.is_terminating
        && !is_recorded
}
