//! Everything that the next step for one content depends on, as plain data.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::Mode;
use volwarden_shared::api::{FreezeVolume, VolumeFreeze};
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::{
    CutMethod, GroupContent, GroupParameters, GroupSnapshot, ListField, SourceClaim,
};
use volwarden_vsphere::{RunningTask, Snapshot, VolumeId};

use super::freeze::{self, Freeze};
use super::imported::Imported;
use super::memory::Memory;
use super::problem::{Name, Problem};
use super::record::{Phase, Record};
use crate::runner::Next;
use crate::volume::slots::Keeper;
use crate::volume::{Doubt, Fact, Operation, Protection};

#[derive(Clone, Debug, clap::Args)]
#[group(id = "group-snapshots")]
pub struct Settings {
    /// Whether to take group snapshots, once their CRDs are served.
    #[arg(id = "groups", long, default_value_t = true, action = clap::ArgAction::Set)]
    pub enabled: bool,
    /// How many of a group's volumes are snapshotted at once.
    #[arg(id = "groups-concurrency", long)]
    #[arg(value_name = "COUNT", default_value = "16")]
    pub concurrency: NonZeroUsize,
    /// How long a snapshot call whose reply was lost is given to show, before its group is rolled back.
    #[arg(id = "groups-settle-time", long, value_name = "DURATION", default_value = "30s", value_parser = humantime::parse_duration)]
    pub settle_time: Duration,
    /// Whether the nodes run the agent, without which attached volumes can only be cut as they are.
    #[arg(long, default_value_t = false, action = clap::ArgAction::Set)]
    pub agent: bool,
}

#[derive(Clone, Debug)]
pub enum Observation {
    World(Box<World>),
    /// The content is gone, and has left these.
    Gone(Vec<Freeze>),
    /// There is nothing to plan from: the content has just changed, or other work has a volume.
    Later(Next),
}

#[derive(Clone, Debug)]
pub struct World {
    /// When the reading of the volumes began.
    pub now: Timestamp,
    pub mode: Mode,
    pub settings: Settings,
    pub content: GroupContent,
    /// The group that the content is bound to by UID, if it exists.
    pub group: Option<GroupSnapshot>,
    /// The version at which that group is served.
    pub group_version: Option<&'static str>,
    pub class: Result<GroupParameters, Problem>,
    /// Empty unless the content is pre-provisioned.
    pub imported: Vec<Imported>,
    /// Those of the content's own attempts.
    pub freezes: Vec<Freeze>,
    /// Empty unless the world [needs vCenter](Self::needs_vcenter).
    pub storage: Storage,
    pub memory: Memory,
}

/// The part of the world that is costly to read, and is read under the volumes' locks.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// When the reading ended, which with a slow vCenter is much later than it began.
    pub read_until: Timestamp,
    pub members: Vec<Member>,
    /// Each vCenter's CNS tasks that nobody here waits for, by host. Read only to settle a doubt.
    pub unwatched: BTreeMap<String, Fact<Vec<RunningTask>>>,
    /// The version at which contents are served.
    pub version: Option<&'static str>,
    /// `None` where the served CRD would not keep the pairs.
    pub list_field: Option<ListField>,
    /// Whether another group is snapshotting disks of a node that has a member.
    pub node_is_busy: bool,
    /// An earlier freeze of such a node, of any group, whose thaw has not been reported.
    pub unthawed: Option<VolumeFreeze>,
}

impl World {
    /// Whether the group waits for a snapshot. Until it has its finalizer, its deletion would never
    /// be passed on to the content, so it must not get one.
    pub fn may_publish(&self) -> bool {
        let (content, meta) = (&self.content, &self.content.metadata);
        let group = self.group.as_ref().map(|group| &group.metadata);
        group.is_some_and(|it| it.has_finalizer(markers::FINALIZER) && !it.is_terminating())
            && meta.annotation(markers::BEING_DELETED).is_none()
            && content.spec.source.preprovisioned.is_none()
            && matches!(content.phase(), Phase::Waiting | Phase::Cutting)
    }

    /// False when nothing in vCenter could change the next step, so that it need not be read.
    pub fn needs_vcenter(&self) -> bool {
        let content = &self.content;
        if freeze::tidy(&self.freezes, Some(content)).is_some() {
            return false;
        }
        let deletes = self.is_deleting() && content.spec.deletion_policy == "Delete";
        if content.spec.source.preprovisioned.is_some() {
            let is_settled = content.status.ready_to_use && content.status.error.is_none();
            return deletes || !(is_settled || self.is_left_behind());
        }
        match content.phase() {
            _ if content.attempt() > 1 => true,
            Phase::Cutting | Phase::Publishing => true,
            Phase::Published => {
                deletes
                    || content.status.pairs.is_empty()
                    || (content.status.error.is_some() && !self.is_left_behind())
            }
            Phase::Waiting | Phase::GaveUp => self.may_publish(),
        }
    }

    /// The calls of the present attempt that may still take effect, and whose tasks are not known.
    pub fn doubt(&self) -> Option<Doubt> {
        let cut = self.memory.of_attempt(self.content.attempt())?;
        let is_cutting = self.content.phase() == Phase::Cutting;
        let is_open = is_cutting && cut.misses.keys().any(|it| cut.doubts(it));
        is_open.then(|| Doubt::new(cut.ended, self.settings.settle_time))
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

    /// Whether the class promises that nothing wrote to a member during the cuts.
    pub fn needs_proof(&self) -> bool {
        match self.class.as_ref().map(|class| class.method) {
            Ok(CutMethod::Frozen) => true,
            Ok(CutMethod::PerVolume) => false,
            Ok(CutMethod::IfQuiet) | Err(_) => self.content.spec.source.volume_handles.len() > 1,
        }
    }

    pub fn freezes_of(&self, attempt: u32) -> impl Iterator<Item = &VolumeFreeze> {
        let all = self.freezes.iter().map(|freeze| &freeze.object);
        all.filter(move |freeze| freeze.spec.request.attempt == attempt)
    }

    /// Every CNS snapshot of every member, whoever took it.
    pub fn snapshots(&self) -> impl Iterator<Item = &Snapshot> {
        self.blocks().flat_map(|block| &block.snapshots)
    }

    /// Names the first member that vCenter gave no answer about.
    pub fn unknown(&self) -> Option<Problem> {
        self.members().find_map(|it| match &it.cns {
            Cns::Unknown(reason) => Some(it.unknown(reason)),
            _ => None,
        })
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.storage.members.iter()
    }

    pub fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.members().filter_map(Member::block)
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
    /// `None` unless a claim in the group's namespace is bound to it.
    pub source: Option<SourceClaim>,
    pub protection: Protection,
    /// The VM that the volume's record names, if any.
    pub holder: Option<String>,
    /// A task that holds the volume, and whether this content started it.
    pub running: Option<(Operation, bool)>,
    /// Whether a move holds it, so that CNS's word cannot be trusted.
    pub is_moving: bool,
    pub cns: Cns,
}

impl Member {
    pub fn unknown(&self, reason: &str) -> Problem {
        let problem = if self.is_moving {
            Problem::Moving
        } else {
            Problem::Unknown
        };
        problem(self.name.clone(), reason.to_owned())
    }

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
    pub keepers: Vec<Keeper>,
    /// How many other contents have calls out that may yet take a snapshot of it.
    pub rivals: usize,
    /// How many VMs have it, by its own account.
    pub consumers: usize,
    pub attachments: Vec<Attachment>,
    /// When it was last seen to leave a node.
    pub detached_at: Option<Timestamp>,
}

impl Block {
    pub fn is_attached(&self) -> bool {
        self.consumers > 0 || !self.attachments.is_empty()
    }
}

/// A node has the member, or is getting or losing it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Attachment {
    pub node: String,
    /// Whether it is for a claim in the group's own namespace (S7).
    pub is_own: bool,
    /// `None` while it is being attached or detached.
    pub volume: Option<FreezeVolume>,
}
