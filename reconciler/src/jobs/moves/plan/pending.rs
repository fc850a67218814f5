//! A move that has not begun is refused, queued or started.

use volwarden_shared::api::{MoveReason as Reason, MoveStatus, VolumeMove};

use super::step::Step;
use crate::jobs::moves::checks::target;
use crate::jobs::moves::turns;
use crate::jobs::moves::verdict::Verdict;
use crate::jobs::moves::world::{Prospect, World};
use crate::runner::Next;

pub fn plan(world: &World, status: &MoveStatus, prospect: Result<&Prospect, &Verdict>) -> Step {
    let mut own = VolumeMove {
        status: status.clone(),
        ..world.object.clone()
    };
    let chosen = prospect.map_err(Verdict::clone);
    let chosen = chosen.and_then(|prospect| Ok((prospect, target::choose(&own, prospect)?)));
    let prospect = match chosen {
        Err(verdict) => return Step::report(status, verdict),
        Ok((prospect, choice)) => {
            (own.status.to, own.status.warnings) = choice;
            prospect
        }
    };
    if own.spec.dry_run {
        let message = format!(
            "it passes the checks for datastore {:?}",
            own.status.to.name
        );
        return Step::report(&own.status, Verdict::new(Reason::WouldMove, message));
    }
    let concurrency = world.settings.concurrency;
    if !(prospect.may_start && turns::is_due(&own, &prospect.other_moves, concurrency)) {
        let message = "it has passed the checks, and waits for its turn";
        return Step::report(&own.status, Verdict::new(Reason::Queued, message));
    }
    own.status.attempts += 1;
    own.status.started_at = Some(world.now);
    let verdict = Verdict::copying(&own.status);
    Step::Report(Box::new(own.status), verdict, Next::Again)
}
