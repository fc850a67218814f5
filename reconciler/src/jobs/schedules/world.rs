//! Everything that one schedule's next step depends on, as plain data.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use volwarden_shared::Mode;
use volwarden_shared::api::{GroupSnapshotSchedule, RunState};
use volwarden_shared::timetable::Timetable;

use super::hold::Hold;
use super::run::Run;
use crate::runner::Next;
use crate::volume::Fact;

#[derive(Clone, Debug)]
pub enum Observation {
    World(Box<World>),
    /// The schedule is gone, or something has just changed.
    Later(Next),
}

/// What one round leaves for the next.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    /// Why the API server did not create the group of the run that is due.
    pub refusal: Option<String>,
    /// When the run was due whose group was just created. It may be deleted before it is seen.
    pub created: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct World {
    pub now: Timestamp,
    pub mode: Mode,
    pub schedule: GroupSnapshotSchedule,
    pub timetable: Result<Timetable, Hold>,
    /// The name of the class that a run would have.
    pub class: Result<String, Hold>,
    /// The claims that a run would take, by their volumes' ids.
    pub members: Result<BTreeMap<String, Member>, Hold>,
    /// Read live. Oldest first.
    pub runs: Vec<Run>,
    /// A group from which these claims are being restored, whoever made it.
    pub restoring: Option<String>,
    /// By the id of each member and each run's volume that CNS has. Unread unless it [is needed](Self::needs_vcenter).
    pub slots: Fact<BTreeMap<String, Slots>>,
    /// The names of the groups that an unbound claim is restored from. Read only when one is to be deleted.
    pub sources: BTreeSet<String>,
    /// Whether a group that it did not make has the due run's name.
    pub is_name_taken: bool,
    /// Whether there is capacity to cut the due run now.
    pub has_turn: bool,
    pub memory: Memory,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub claim: String,
    /// The namespace's other schedules that take it, with how many groups each keeps.
    pub shared_with: BTreeMap<String, usize>,
}

/// A volume's snapshots, and how many it may have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slots {
    pub limit: usize,
    /// Where the limit is set.
    pub setting: String,
    pub taken: Vec<Taken>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Taken {
    pub handle: String,
    /// The schedule in this namespace that made it, if one did.
    pub schedule: Option<String>,
    /// Names it, and the command that removes it.
    pub remedy: String,
}

impl World {
    pub fn runs_in(&self, state: RunState) -> impl DoubleEndedIterator<Item = &Run> {
        self.runs
            .iter()
            .filter(move |it| it.state(self.now) == state)
    }

    pub fn running(&self) -> Option<&Run> {
        self.runs_in(RunState::Running).next_back()
    }

    /// While a run is cut, nothing in vCenter could change the next step.
    pub fn needs_vcenter(&self) -> bool {
        self.running().is_none() && self.restoring.is_none()
    }

    pub fn last_started(&self) -> Option<Timestamp> {
        let status = &self.schedule.status;
        let created = status
            .starting_time
            .filter(|due| Some(*due) == self.memory.created);
        let last = self.runs.iter().map(|run| run.due).max();
        last.max(created).max(status.last_schedule_time)
    }

    /// Of the due times that have passed with no run, only the last counts.
    pub fn due(&self) -> Option<Timestamp> {
        let since = self
            .last_started()
            .or(self.schedule.metadata.creation_timestamp)?;
        let due = self.timetable.as_ref().ok()?.latest_by(self.now)?;
        (due > since).then_some(due)
    }

    /// The members' slots, as far as they were read.
    pub fn member_slots(&self) -> impl Iterator<Item = (&Member, &Slots)> {
        let members = self.members.iter().flatten();
        members.filter_map(|(id, member)| Some((member, self.slots.known()?.get(id)?)))
    }
}
