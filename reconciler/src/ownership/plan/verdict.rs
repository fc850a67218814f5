//! What one volume needs next, and why it waits if it does.

use jiff::Timestamp;
use volwarden_shared::{
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, PendingCall},
    views::Vm,
};
use volwarden_vsphere::{Disk, NewDisk};

use super::{demand::Demand, in_cns, out_of_cns, rebuild, resolve};
use crate::ownership::{
    cause::Cause,
    refusals::Refusal,
    step::{Action, Step},
    world::{Look, Seen, Volume, World},
};

#[derive(Clone, Debug)]
pub(super) struct Verdict<'a> {
    pub volume: &'a Volume,
    pub demand: Demand<'a>,
    pub route: Option<Route>,
    /// Whether the VM may have the disk, though no record says so.
    pub unrecorded: bool,
    pub next: Next,
    /// Stays set while failed work is tried again, so that conditions do not flicker.
    pub cause: Option<Cause>,
}

/// The way by which a volume is on the VM, or is going there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Route {
    Transfer,
    /// With the reason why it is not transferred.
    ThroughCns(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(
    clippy::large_enum_variant,
    reason = "there is one a volume, for one round"
)]
pub(super) enum Next {
    Rest,
    Look(Look),
    Do(Step),
    Ask(Request),
}

/// What a volume asks of the vCenter VM.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Request {
    Add(NewDisk),
    Remove(Disk),
    Fence(Box<CsiVolumeInfoStatus>),
    RemoveSnapshots,
    Consolidate,
    PowerOff,
}

/// Why a decision stops short of a next step. It is the error type, so that `?` stops there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Halt {
    Look(Look),
    Wait(Cause),
}

impl From<Cause> for Halt {
    fn from(cause: Cause) -> Self {
        Self::Wait(cause)
    }
}

pub(super) type Decision = Result<Next, Halt>;

/// The fact, if it has been read. A failed read is a reason to wait, never an answer (S5).
#[expect(clippy::ref_option, reason = "every caller has a `Seen` field in hand")]
pub(super) fn need<T>(seen: &Seen<T>, look: Look) -> Result<&T, Halt> {
    match seen {
        None => Err(Halt::Look(look)),
        Some(Ok(fact)) => Ok(fact),
        Some(Err(error)) => Err(Cause::VCenterUnavailable(error.clone()).into()),
    }
}

impl<'a> Verdict<'a> {
    pub fn of(world: &'a World, volume: &'a Volume) -> Self {
        let demand = Demand::of(world, volume);
        let mut verdict = Self {
            volume,
            demand,
            route: None,
            unrecorded: rebuild::may_be_on_vm(world, volume),
            next: Next::Rest,
            cause: None,
        };
        let decision = match verdict.decide(world) {
            Err(Halt::Wait(cause)) if cause.is_stuck() => resolve::answer(world, volume, cause),
            decision => decision,
        };
        match decision {
            Ok(next) => verdict.next = next,
            Err(Halt::Look(look)) => verdict.next = Next::Look(look),
            Err(Halt::Wait(cause)) => verdict.wait(cause),
        }
        verdict.heed_refusal(world);
        if world.vm.as_ref().is_some_and(Vm::is_paused) && verdict.next != Next::Rest {
            verdict.wait(Cause::Paused);
        }
        verdict
    }

    pub fn wait(&mut self, cause: Cause) {
        self.next = Next::Rest;
        self.cause = Some(cause);
    }

    /// Whether the volume is where it should be.
    pub fn is_settled(&self) -> bool {
        self.next == Next::Rest && self.cause.is_none()
    }

    /// Whether only a person can say where the disk is. That holds up nothing but the VM's destruction (S8).
    pub fn is_untraceable(&self) -> bool {
        (self.cause.as_ref()).is_some_and(|cause| cause.reason() == CsiVolumeInfo::RECORD_MISSING)
    }

    pub fn refusal(&self, world: &'a World) -> Option<&'a Refusal> {
        world
            .refusals
            .get(Some(&self.volume.id), self.next.action()?)
    }

    fn decide(&mut self, world: &World) -> Decision {
        let held = self
            .volume
            .record
            .as_ref()
            .filter(|record| world.holds(record));
        if held.is_some() {
            self.route = Some(Route::Transfer);
        }
        let site = world
            .site
            .as_ref()
            .map_err(|error| Cause::VCenterUnavailable(error.clone()))?;
        if site
            .machine
            .as_ref()
            .is_some_and(|machine| !machine.connected)
        {
            return Err(Cause::VmDisconnected.into());
        }
        if !self.volume.locked {
            return Err(Cause::VolumeBusy.into());
        }
        match held {
            Some(record) => out_of_cns::decide(world, self, record),
            None if rebuild::is_needed(world, self.volume) => rebuild::decide(world, self),
            None => in_cns::decide(world, self),
        }
    }

    fn heed_refusal(&mut self, world: &'a World) {
        let (Some(action), Some(refusal)) = (self.next.action(), self.refusal(world)) else {
            return;
        };
        if refusal.count > 0 && self.cause.is_none() {
            let message = refusal.failure.message.clone();
            self.cause = Some(match action {
                Action::Consolidate => {
                    Cause::NeedsConsolidation(format!("vCenter did not merge ({message})"))
                }
                action => Cause::Failed(action, message),
            });
        }
        if refusal.count > 0 && world.now < refusal.retry_at {
            self.next = Next::Rest;
        }
    }
}

impl Next {
    fn action(&self) -> Option<Action> {
        match self {
            Self::Rest | Self::Look(_) => None,
            Self::Do(step) => Some(step.action()),
            Self::Ask(Request::Add(_)) => Some(Action::Add),
            Self::Ask(Request::Remove(_)) => Some(Action::Remove),
            Self::Ask(Request::Fence(_)) => Some(Action::Fence),
            Self::Ask(Request::RemoveSnapshots) => Some(Action::RemoveSnapshots),
            Self::Ask(Request::Consolidate) => Some(Action::Consolidate),
            Self::Ask(Request::PowerOff) => Some(Action::PowerOff),
        }
    }
}

/// Waits until no call that was sent for this action can still take effect (S5).
pub(super) fn await_outcome(
    world: &World,
    volume: &Volume,
    action: Action,
    announced: Option<PendingCall>,
) -> Result<(), Halt> {
    let refusal = world.refusals.get(Some(&volume.id), action);
    let answered = refusal.is_some_and(|refusal| refusal.failure.definite);
    // An earlier leader sent its last call before we took over, and we sent ours before it failed.
    let times = [
        announced.map(|call| call.at),
        refusal.map(|refusal| refusal.at),
    ];
    let sent_by = times
        .into_iter()
        .flatten()
        .fold(world.leading_since, Timestamp::max);
    let arrived = sent_by
        .saturating_add(world.settle_time)
        .is_ok_and(|latest| latest <= world.now);
    if !(answered || arrived) || *need(&world.calls_running, Look::Calls)? {
        return Err(Cause::AwaitingCns.into());
    }
    Ok(())
}
