//! What one volume needs next, and why it waits if it does.

use jiff::Timestamp;
use volwarden_shared::api::CsiVolumeInfo;

use super::demand::Demand;
use super::placement::Placement;
use super::step::{Request, Step};
use crate::jobs::ownership::attempts::{Attempt, LONGEST_WAIT};
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Query, Volume, World};
use crate::volume::{Action, Doubt, Fact, is_long};

/// vSphere names no fault for "a snapshot holds this disk", so we believe it after this many refusals.
const TRIES_AGAINST_SNAPSHOTS: u32 = 3;

#[derive(Clone, Debug)]
pub struct Decision<'a> {
    pub volume: &'a Volume,
    pub demand: Demand<'a>,
    pub route: Option<Route>,
    /// Whether the VM may have the disk, though no record says so.
    pub unrecorded: bool,
    pub next: Move,
    /// Stays set while failed work is tried again, so that conditions do not flicker.
    pub cause: Option<Cause>,
}

/// The way by which a volume is on the VM, or is going there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Route {
    Transfer,
    /// With the reason why it is not transferred.
    ThroughCns(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Move {
    Rest,
    Read(Query),
    Do(Step),
    Ask(Request),
}

/// Why a choice stops short of a next move. It is the error type, so that `?` stops there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Halt {
    Read(Query),
    Wait(Cause),
}

pub type Choice = Result<Move, Halt>;

impl From<Cause> for Halt {
    fn from(cause: Cause) -> Self {
        Self::Wait(cause)
    }
}

impl Move {
    /// This move, unless there is nothing to it.
    pub fn or_else(self, next: impl FnOnce() -> Choice) -> Choice {
        if self == Self::Rest { next() } else { Ok(self) }
    }

    pub fn action(&self) -> Option<Action> {
        match self {
            Self::Rest | Self::Read(_) => None,
            Self::Do(step) => Some(step.action()),
            Self::Ask(request) => Some(request.action()),
        }
    }
}

impl<'a> Decision<'a> {
    pub fn wait(&mut self, cause: Cause) {
        self.next = Move::Rest;
        self.cause = Some(cause);
    }

    /// Whether the volume is where it should be.
    pub fn is_settled(&self) -> bool {
        self.next == Move::Rest && self.cause.is_none()
    }

    /// The cause, unless it is a wait that ends by itself.
    pub fn failure(&self) -> Option<&Cause> {
        self.cause.as_ref().filter(|cause| !cause.is_routine())
    }

    /// Whether only a person can say where the disk is. That holds up nothing but the VM's destruction (S8).
    pub fn is_untraceable(&self) -> bool {
        (self.cause.as_ref()).is_some_and(|cause| cause.reason() == CsiVolumeInfo::RECORD_MISSING)
    }

    /// How the next move went when it was last tried.
    pub fn attempt(&self, world: &'a World) -> Option<&'a Attempt> {
        world.attempt(self.volume, self.next.action()?)
    }

    /// Reports a removal that snapshots seem to block. Once that is plain, it is tried only now and then.
    pub fn blame_snapshots(
        &mut self,
        world: &World,
        refusal: &Attempt,
        placement: &Placement<'_>,
    ) -> Result<(), Halt> {
        let (snapshots, fault) = (placement.snapshot_names(), refusal.message());
        let cause = Cause::DetachBlocked { snapshots, fault };
        self.cause = Some(cause.clone());
        let is_recent = world.now.duration_since(refusal.at).unsigned_abs() < LONGEST_WAIT;
        if refusal.lasting >= TRIES_AGAINST_SNAPSHOTS && is_recent {
            return Err(cause.into());
        }
        Ok(())
    }

    /// Says why the next move has failed, and puts it off until its backoff has run out.
    pub fn back_off(&mut self, world: &'a World) {
        let attempt = self.attempt(world).filter(|attempt| attempt.count > 0);
        let Some((action, attempt)) = self.next.action().zip(attempt) else {
            return;
        };
        let message = attempt.message();
        self.cause.get_or_insert(match action {
            Action::Consolidate => {
                Cause::NeedsConsolidation(format!("vCenter did not merge ({message})"))
            }
            action => Cause::Failed(action, message),
        });
        if world.now < attempt.retry_at {
            self.next = Move::Rest;
        }
    }
}

/// The fact, if it has been read. A failed read is a reason to wait, never an answer (S5).
pub fn need<T>(fact: &Fact<T>, query: Query) -> Result<&T, Halt> {
    match fact {
        Fact::Unread => Err(Halt::Read(query)),
        Fact::Known(fact) => Ok(fact),
        Fact::Unknown(error) => Err(Cause::VCenterUnavailable(error.clone()).into()),
    }
}

/// Waits until no call that was sent for this action can still take effect (S5).
pub fn await_outcome(
    world: &World,
    volume: &Volume,
    action: Action,
    announced: Option<Timestamp>,
) -> Result<(), Halt> {
    let attempt = world.attempt(volume, action);
    // An earlier leader sent its last call before we took over, and we sent ours before it failed.
    let times = announced.into_iter().chain(attempt.map(|it| it.at));
    let sent_by = times.fold(world.leading_since, Timestamp::max);
    let doubt = Doubt::new(sent_by, world.settle_time);
    if !attempt.is_some_and(Attempt::has_failed) && !doubt.has_arrived(world.now) {
        return Err(Cause::AwaitingCns.into());
    }
    match doubt.suspect(need(&world.tasks, Query::Tasks)?) {
        Some(task) if is_long(task.first_seen, world.now) => {
            Err(Cause::TaskRunning(task.id.id.clone()).into())
        }
        Some(_) => Err(Cause::AwaitingCns.into()),
        None => Ok(()),
    }
}
