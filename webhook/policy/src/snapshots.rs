//! The snapshots that a volume has, as far as Kubernetes shows them.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use volwarden_shared::views::group::{
    GroupContent, GroupSnapshot, HandlePair, VolumeSnapshot, VolumeSnapshotContent,
};
use volwarden_shared::{Cache, Key, Meta, View, markers, view};

use crate::identity::identity;

/// A snapshot of a volume, by the object that a user would delete to be rid of it.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Snapshot {
    /// The namespace that it was taken for, even if only its content is left.
    pub namespace: String,
    kind: &'static str,
    name: String,
    pub schedule: Option<String>,
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.name)?;
        match &self.schedule {
            Some(schedule) => write!(f, " of schedule {schedule:?}"),
            None => Ok(()),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Snapshots {
    pub contents: Cache<ContentSummary>,
    pub groups: Cache<GroupSummary>,
    pub singles: Cache<SingleSummary>,
}

impl Snapshots {
    /// Whether a member is the vSphere driver's. Its own content is cached later than its group's, and outlasts it.
    pub fn is_cut_by_us(&self, group_uid: &str, member_content: &str) -> bool {
        let group_content = Key::cluster(format!("groupsnapcontent-{group_uid}"));
        let group_content = self.contents.get(&group_content);
        let member_content = self.singles.get(&Key::cluster(member_content));
        group_content.is_some_and(|it| !it.handles.is_empty())
            || member_content.is_some_and(|it| !it.handle.is_empty())
    }

    pub fn is_for_velero(&self, group: &Key) -> bool {
        self.groups.get(group).is_some_and(|it| it.is_for_velero)
    }

    /// The groups that have a snapshot of the volume.
    pub fn groups_of(&self, volume_id: &str) -> Vec<Snapshot> {
        let mut contents = self.contents.find(volume_id);
        contents.retain(|content| !content.metadata.is_terminating());
        let named = |content: Arc<ContentSummary>| {
            let group = self.groups.get(&content.group);
            let (kind, name) = match &group {
                Some(group) => (GroupSnapshot::KIND.name, &group.metadata.name),
                None => (GroupContent::KIND.name, &content.metadata.name),
            };
            Snapshot {
                namespace: content.group.namespace.clone(),
                kind,
                name: name.clone(),
                schedule: group.as_ref().and_then(|group| group.schedule.clone()),
            }
        };
        contents.into_iter().map(named).collect()
    }

    /// Those groups, and the volume's snapshots that are in none of them.
    pub fn all_of(&self, volume_id: &str) -> Vec<Snapshot> {
        let contents = self.contents.find(volume_id);
        let is_in_group = |handle| contents.iter().any(|it| it.handles.contains(handle));
        let singles = self.singles.find(volume_id);
        let singles = singles
            .iter()
            .filter(|it| !it.metadata.is_terminating() && !is_in_group(&it.handle))
            .map(|it| Snapshot {
                namespace: it.snapshot.namespace.clone(),
                kind: VolumeSnapshot::KIND.name,
                name: it.snapshot.name.clone(),
                schedule: None,
            });
        singles.chain(self.groups_of(volume_id)).collect()
    }
}

fn volume_of(handle: &str) -> Option<&str> {
    Some(HandlePair::split(handle)?.0)
}

/// Indexed by the volume of each of its snapshots.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "GroupContent")]
pub(crate) struct ContentSummary {
    pub metadata: Meta,
    pub has_pairs: bool,
    group: Key,
    /// Empty for another driver's.
    handles: Vec<String>,
}

view!(
    ContentSummary,
    GroupContent::KIND,
    index: |content| content.handles.iter().filter_map(|handle| volume_of(handle)),
);

impl From<GroupContent> for ContentSummary {
    fn from(content: GroupContent) -> Self {
        let handles = content.snapshot_handles().filter(|_| content.is_ours());
        Self {
            has_pairs: !content.status.pairs.is_empty(),
            group: content.spec.group.key(),
            handles: handles.cloned().collect(),
            metadata: identity(content.metadata),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "GroupSnapshot")]
pub(crate) struct GroupSummary {
    metadata: Meta,
    schedule: Option<String>,
    is_for_velero: bool,
}

view!(GroupSummary, GroupSnapshot::KIND);

impl From<GroupSnapshot> for GroupSummary {
    fn from(group: GroupSnapshot) -> Self {
        let schedule = group.metadata.label(markers::group::SCHEDULE);
        Self {
            schedule: schedule.map(str::to_owned),
            is_for_velero: group
                .metadata
                .label(markers::group::VELERO_BACKUP)
                .is_some(),
            metadata: identity(group.metadata),
        }
    }
}

/// Indexed by its volume.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(from = "VolumeSnapshotContent")]
pub(crate) struct SingleSummary {
    metadata: Meta,
    snapshot: Key,
    /// Empty for another driver's, and until it is taken.
    handle: String,
}

view!(SingleSummary, VolumeSnapshotContent::KIND, index: |single| volume_of(&single.handle));

impl From<VolumeSnapshotContent> for SingleSummary {
    fn from(content: VolumeSnapshotContent) -> Self {
        Self {
            snapshot: content.spec.snapshot.key(),
            handle: content.snapshot_handle().unwrap_or_default().to_owned(),
            metadata: identity(content.metadata),
        }
    }
}
