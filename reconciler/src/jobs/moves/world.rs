//! What one round of a move knows.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::api::{MoveStatus, Place, VolumeMove};
use volwarden_shared::views::Claim;
use volwarden_vsphere::{DatastoreState, Fcd, MoRef, RunningTask, Volume};

use super::verdict::Verdict;
use crate::runner::Next;
use crate::volume::{Action, Failure, Outcome};

/// Before a call that failed is sent again.
pub const PAUSE: Duration = Duration::from_secs(2);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, clap::Args)]
#[group(id = "moves")]
pub struct Settings {
    /// How many volumes are moved at once on each vCenter, which itself runs at most 8 on a datastore.
    #[arg(
        id = "moves-concurrency",
        long,
        value_name = "COUNT",
        default_value = "8"
    )]
    pub concurrency: NonZeroUsize,
    /// How long a call whose reply was lost may take to show up as a task in vCenter.
    #[arg(id = "moves-settle-time", long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    pub settle_time: Duration,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// The rest is about this very object.
    pub uid: String,
    pub first_seen: Timestamp,
    /// The attempt whose intent this process has stored, and whose call it has yet to send.
    pub unsent: Option<u32>,
    /// How and when this attempt's calls ended.
    pub ended: BTreeMap<Action, (Outcome, Timestamp)>,
    /// How often vCenter has refused each call.
    pub refusals: BTreeMap<Action, u32>,
}

impl Memory {
    pub fn note(&mut self, action: Action, outcome: Outcome, now: Timestamp) {
        if outcome.as_ref().is_err_and(Failure::is_lasting) {
            *self.refusals.entry(action).or_default() += 1;
        }
        self.ended.insert(action, (outcome, now));
    }

    /// Whether the move's call may still be on its way or running, as far as this process knows.
    pub fn is_in_doubt(&self) -> bool {
        let outcome = self
            .ended
            .get(&Action::Relocate)
            .map(|(outcome, _)| outcome);
        outcome.is_none_or(|it| it.as_ref().is_err_and(Failure::is_in_doubt))
    }

    /// What is left of the pause after so many attempts. It goes by the clock, since any event may wake a move.
    pub fn pause_left(&self, attempts: u32, now: Timestamp) -> Option<Duration> {
        let (_, ended) = self.ended.get(&Action::Relocate)?;
        let pause = PAUSE.saturating_mul(attempts).min(LONGEST_PAUSE);
        pause.checked_sub(now.duration_since(*ended).unsigned_abs())
    }
}

pub enum Observation {
    Later(Next),
    World(Box<World>),
}

pub struct World {
    pub now: Timestamp,
    pub leading_since: Timestamp,
    pub settings: Settings,
    pub object: VolumeMove,
    /// Whose owner is told how the move ends.
    pub claim: Option<Arc<Claim>>,
    pub memory: Memory,
    pub state: State,
}

pub enum State {
    /// It has ended, or was deleted before it began.
    Over,
    /// With all that has been learnt of the volume.
    Pending(MoveStatus, Result<Prospect, Verdict>),
    /// The intent is stored, and the call is certain not to have been sent.
    Unsent,
    /// With the task's progress.
    Running(Option<u8>),
    /// No task is known to be running. With the reason, if vCenter could not be read.
    Sent(Result<Whereabouts, String>),
}

/// Where a volume that may be moved could go.
#[derive(Default)]
pub struct Prospect {
    pub source: DatastoreState,
    /// In the order of the spec.
    pub targets: Vec<Target>,
    /// The targets' free space was measured after this.
    pub measured_at: Timestamp,
    /// Those that may run a pod with the volume.
    pub nodes: Vec<NodePlace>,
    /// The hosts of those nodes' compute clusters, with their names.
    pub hosts: Vec<(MoRef, String)>,
    pub other_moves: Vec<Arc<VolumeMove>>,
    /// Whether all of this was read afresh, and the locks are held of the queue and of whatever the move would hold.
    pub may_start: bool,
}

#[derive(Default)]
pub struct Target {
    pub place: Place,
    pub state: DatastoreState,
    /// The custom attributes that suspend provisioning there.
    pub marks: Vec<String>,
    /// Why it does not meet the volume's storage policy.
    pub objections: Vec<String>,
}

#[derive(Clone, Default)]
pub struct NodePlace {
    pub node: String,
    pub vcenter: String,
    pub host: Option<MoRef>,
}

#[derive(Default)]
pub struct Whereabouts {
    /// When the reading began.
    pub read_at: Timestamp,
    /// CNS's tasks that nobody follows, read before the rest. Empty unless the call is in doubt.
    pub tasks: Vec<RunningTask>,
    pub entry: Option<Volume>,
    pub on_target: Option<Fcd>,
    /// Not read if CNS and the target agree that the disk has arrived.
    pub is_on_source: bool,
    /// The name of the datastore that has the disk, if neither of those does.
    pub elsewhere: Option<String>,
}
