//! A group that a schedule made, and how far it is.

use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::api::{GroupSnapshotSchedule, RunRecord, RunState};
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::{GroupContent, GroupSnapshot};

/// Past its deadline, the groups job gets this long to say why a group failed.
const TIME_TO_GIVE_UP: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq)]
pub struct Run {
    pub due: Timestamp,
    /// What the status says of it. `None` until it is recorded.
    pub recorded: Option<RunRecord>,
    pub group: GroupSnapshot,
    /// The one that is bound to the group by UID.
    pub content: Option<GroupContent>,
    /// Its class's.
    pub deadline: Duration,
}

impl Run {
    /// Whether the schedule made this very group and has not been told to let it go (S11). A marker proves
    /// nothing: anyone who may edit a group can add one, and a copy has them all.
    pub fn is_recorded(record: &RunRecord, group: &GroupSnapshot) -> bool {
        group.metadata.uid == record.uid && group.metadata.label(markers::SCHEDULE).is_some()
    }

    /// For the group with the name that the schedule was about to use, which was free just before.
    pub fn is_started_by(schedule: &GroupSnapshotSchedule, group: &GroupSnapshot) -> bool {
        let uid = group.metadata.annotation(markers::SCHEDULE_UID);
        uid == Some(&schedule.metadata.uid) && group.selector().is_some()
    }

    pub fn name(&self) -> &str {
        &self.group.metadata.name
    }

    pub fn recorded_state(&self) -> Option<RunState> {
        self.recorded.as_ref().map(|record| record.state)
    }

    pub fn state(&self, now: Timestamp) -> RunState {
        let content = self.content.as_ref();
        let is_published =
            content.is_some_and(|it| it.status.ready_to_use || !it.status.group_handle.is_empty());
        let is_usable = content.is_some_and(|it| {
            it.status.ready_to_use && !it.status.pairs.is_empty() && !it.metadata.is_terminating()
        });
        let was_ready = matches!(
            self.recorded_state(),
            Some(RunState::Ready | RunState::Damaged)
        );
        let is_cutting = content.is_some_and(|it| attempt_state(it) == Some(markers::CUTTING));
        let is_late = self.ends_by().is_some_and(|end| end <= now);
        match () {
            () if self.group.metadata.is_terminating() => RunState::Deleting,
            () if self.group.is_ready() && is_usable => RunState::Ready,
            () if self.group.is_ready() || was_ready => RunState::Damaged,
            // An attempt that began in time may still be published.
            () if is_published || is_cutting => RunState::Running,
            () if is_late || content.is_some_and(gave_up) => RunState::Failed,
            () => RunState::Running,
        }
    }

    /// No attempt at it starts later.
    pub fn ends_by(&self) -> Option<Timestamp> {
        let created = self.group.metadata.creation_timestamp?;
        let wait = self.deadline.saturating_add(TIME_TO_GIVE_UP);
        created.checked_add(wait).ok()
    }

    /// From the content, which no tenant can write.
    pub fn volumes(&self) -> &[String] {
        let content = self.content.as_ref();
        content.map_or(&[], |it| &it.spec.source.volume_handles)
    }

    pub fn has_snapshot(&self, handle: &str) -> bool {
        let mut handles = self.content.iter().flat_map(GroupContent::snapshot_handles);
        handles.any(|it| it == handle)
    }

    pub fn error(&self) -> Option<&str> {
        let own = self
            .content
            .as_ref()
            .and_then(|it| it.status.error.as_ref());
        let error = own.map(|it| it.message.as_str()).or(self.group.error());
        error.filter(|it| !it.is_empty())
    }
}

pub fn gave_up(content: &GroupContent) -> bool {
    attempt_state(content) == Some(markers::GAVE_UP)
}

fn attempt_state(content: &GroupContent) -> Option<&str> {
    content.metadata.label(markers::ATTEMPT_STATE)
}
