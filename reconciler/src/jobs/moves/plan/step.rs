//! What a move does next.

use volwarden_shared::api::{MovePhase, MoveReason, MoveStatus};

use crate::jobs::moves::verdict::Verdict;
use crate::runner::{Call, Next};
use crate::volume::Action;

pub enum Step {
    Report(Box<MoveStatus>, Verdict, Next),
    Call(Action, Call),
}

impl Step {
    pub fn report(status: &MoveStatus, verdict: Verdict) -> Self {
        let next = match (verdict.reason, verdict.reason.phase()) {
            // Its turn wakes it.
            (MoveReason::Queued, _) => Next::Rest,
            (MoveReason::Retrying, _) => Next::Backoff,
            (_, MovePhase::Pending | MovePhase::Moving) => Next::Poll,
            (_, MovePhase::Succeeded | MovePhase::Failed) => Next::Again,
        };
        Self::Report(Box::new(status.clone()), verdict, next)
    }
}
