//! Everything that the next step for one content depends on, as plain data.

use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::{
    Mode,
    markers::group as markers,
    views::group::{GroupContent, GroupParameters, GroupSnapshot, ListField},
};
use volwarden_vsphere::{Snapshot, VolumeId};

use super::{
    imported::Imported,
    problem::{Name, Problem},
    record::Record,
    slots::Slot,
};
use crate::protection::Protection;

/// For how long [`Block::detached_at`] is known.
pub const DETACHES_REMEMBERED: Duration = Duration::from_hours(1);

#[derive(Clone, Debug)]
pub struct World {
    pub now: Timestamp,
    pub mode: Mode,
    /// How long a call whose reply never came may take to become a task.
    pub settle_time: Duration,
    pub content: GroupContent,
    /// The group that the content is bound to by UID, if it exists.
    pub group: Option<GroupSnapshot>,
    pub class: Result<GroupParameters, Problem>,
    /// Empty unless the content is pre-provisioned.
    pub imported: Vec<Imported>,
    /// Empty unless the world [needs vCenter](Self::needs_vcenter).
    pub storage: Storage,
    pub memory: Memory,
}

/// The part of the world that is costly to read, and is read under the volumes' locks.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// When the reading began.
    pub read_at: Timestamp,
    /// When it ended, which with a slow vCenter is much later.
    pub read_until: Timestamp,
    pub members: Vec<Member>,
    /// Whether vCenter may be running a CNS task that nobody here waits for.
    pub tasks_running: bool,
    /// `None` where the served CRD would not keep the pairs.
    pub list_field: Option<ListField>,
}

impl World {
    /// Whether the group waits for a snapshot. Until it has its finalizer, its deletion would never
    /// be passed on to the content, so it must not get one.
    pub fn may_publish(&self) -> bool {
        let content = &self.content;
        let group = self.group.as_ref().map(|group| &group.metadata);
        group
            .is_some_and(|group| group.has_finalizer(markers::FINALIZER) && !group.is_terminating())
            && content
                .metadata
                .annotation(markers::BEING_DELETED)
                .is_none()
            && content.spec.source.preprovisioned.is_none()
            && !content.is_published()
            && !content.has_given_up()
    }

    /// False when nothing in vCenter could change the next step, so that it need not be read.
    pub fn needs_vcenter(&self) -> bool {
        let content = &self.content;
        let deletes = self.is_deleting() && content.spec.deletion_policy == "Delete";
        if content.spec.source.preprovisioned.is_some() {
            let is_settled = content.status.ready_to_use && content.status.error.is_none();
            deletes || !(is_settled || self.is_left_behind())
        } else if content.attempt() > 1 || content.is_cutting() {
            true
        } else if content.is_published() {
            deletes
                || content.status.pairs.is_empty()
                || (content.status.error.is_some() && !self.is_left_behind())
        } else {
            self.may_publish()
        }
    }

    /// Deleting a content that its group still uses only waits, as with the stock sidecar.
    pub fn is_deleting(&self) -> bool {
        let meta = &self.content.metadata;
        meta.is_terminating()
            && (meta.annotation(markers::BEING_DELETED).is_some() || self.group.is_none())
    }

    /// Whether the group went without taking the content along, as it should have.
    pub fn is_left_behind(&self) -> bool {
        let content = &self.content;
        self.group.is_none()
            && !content.spec.group.uid.is_empty()
            && !content.metadata.is_terminating()
            && (content.spec.deletion_policy == "Delete" || !content.is_published())
    }

    /// Whether the members must show one instant, which holds only if nothing can write to them.
    pub fn needs_quiet(&self) -> bool {
        self.content.spec.source.volume_handles.len() > 1
            && !self.class.as_ref().is_ok_and(|class| class.per_volume)
    }

    /// Every CNS snapshot of every member, whoever took it.
    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.storage
            .members
            .iter()
            .filter_map(Member::block)
            .flat_map(|block| &block.snapshots)
    }

    /// Names the first member that vCenter gave no answer about.
    pub fn unknown(&self) -> Option<Problem> {
        self.storage
            .members
            .iter()
            .find_map(|member| match &member.cns {
                Cns::Unknown(reason) => Some(Problem::Unknown {
                    member: member.name.clone(),
                    reason: reason.clone(),
                }),
                _ => None,
            })
    }

    pub fn has_passed(&self, since: Timestamp, wait: Duration) -> bool {
        since.checked_add(wait).is_ok_and(|then| then <= self.now)
    }
}

/// One volume of the content.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub volume: VolumeId,
    pub name: Name,
    pub protection: Protection,
    /// The VM that the volume's record names, if any.
    pub holder: String,
    pub cns: Cns,
}

impl Member {
    pub fn block(&self) -> Option<&Block> {
        match &self.cns {
            Cns::Block(block) => Some(block),
            _ => None,
        }
    }
}

/// What CNS says of a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cns {
    Block(Block),
    File,
    /// Every vCenter has confirmed that it has no such volume.
    Absent,
    /// The same, but a datastore has its disk, snapshots and all. Told apart only for a deletion.
    Forgotten,
    Unknown(String),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Block {
    /// The host of the vCenter that has it.
    pub vcenter: String,
    pub capacity_bytes: u64,
    pub snapshots: Vec<Snapshot>,
    /// Snapshots of any group that the disk has and CNS does not list.
    pub unrecorded: Vec<Snapshot>,
    pub limit: usize,
    /// What keeps each of `snapshots`.
    pub slots: Vec<Slot>,
    /// How many other contents have calls out that may yet take a snapshot of it.
    pub rivals: usize,
    pub attached: bool,
    /// When it was last seen to leave a node.
    pub detached_at: Option<Timestamp>,
}

/// What this process remembers of a content. Losing it costs time, and never a snapshot.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Memory {
    pub cut: Option<Cut>,
    /// When a call of any attempt last ended with no known outcome.
    pub doubted_at: Option<Timestamp>,
}

/// How the calls of the latest attempt went.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Cut {
    pub attempt: u32,
    /// `None` if another process made the calls, so that nobody watched the volumes meanwhile.
    pub started: Option<Timestamp>,
    pub ended: Timestamp,
    /// Whether one of them may still take effect.
    pub in_doubt: bool,
    pub failure: Option<Problem>,
    /// The handles that `CnsSnapshotCreatedFault` named.
    pub unrecorded: Vec<String>,
}

impl Memory {
    pub fn remember(&mut self, cut: Cut) {
        if cut.in_doubt {
            self.doubted_at = Some(cut.ended);
        }
        self.cut = Some(cut);
    }

    pub fn of_attempt(&self, attempt: u32) -> Option<&Cut> {
        self.cut.as_ref().filter(|cut| cut.attempt == attempt)
    }
}
