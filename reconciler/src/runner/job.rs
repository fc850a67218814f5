//! What a job is.

use std::fmt::Display;
use std::time::Duration;

use volwarden_vsphere::VolumeId;

use super::{effect::Plan, queue::Next};
use crate::volume::{Action, Guard, Outcome};

/// A round of work is [`observe`](Self::observe), [`plan`](Self::plan), the plan's effects, and
/// [`remember`](Self::remember). The state-space search drives the same three.
pub trait Job {
    const NAME: &'static str;
    /// What one piece of work is about. Its text is stored with its operations, so it must not change.
    type Key: Display;
    /// What one round leaves for the next. A crash loses it, so losing it must be safe.
    type Memory;
    type World;
    /// What a plan tells `remember` besides its effects.
    type Note;
    /// Ends the work's turn.
    type Error;

    /// Reads the world, and locks the volumes that it may act on. They stay locked until the round ends.
    fn observe(
        &self,
        key: &Self::Key,
        memory: &mut Self::Memory,
        guard: &mut Guard,
    ) -> impl Future<Output = Result<Self::World, Self::Error>> + Send;

    /// Pure: the same world gives the same plan.
    fn plan(world: &Self::World) -> Plan<Self::Note>;

    /// Takes one outcome for each of [`Plan::chains`], and says when the next round is due. It reads nothing.
    fn remember(
        &self,
        plan: &Plan<Self::Note>,
        outcomes: &[Outcome],
        memory: &mut Self::Memory,
    ) -> Result<Next, Self::Error>;

    /// Then takes how long each call took, however it ended. That is only for messages.
    fn remember_durations(_: Vec<(VolumeId, Action, Duration)>, _: &mut Self::Memory) {}
}
