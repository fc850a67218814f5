//! The group snapshots that have gone wrong.

use kube::Client;
use volwarden_shared::{
    ObjectError, Objects,
    markers::DRIVER,
    views::group::{GroupClass, GroupContent, GroupSnapshot},
};

use crate::rights::if_allowed;

/// What the user may not list is empty, or `None` where that would read as gone.
#[derive(Debug, Default)]
pub(crate) struct Groups {
    pub contents: Vec<GroupContent>,
    pub snapshots: Option<Vec<GroupSnapshot>>,
    pub classes: Vec<GroupClass>,
    pub is_partial: bool,
}

impl Groups {
    pub async fn read(client: &Client, namespace: &str) -> Result<Self, ObjectError> {
        // A group is made before its content, so in this order a new one is never taken for gone.
        let contents = if_allowed(Objects::new(client.clone()).list("").await)?;
        let snapshots = if_allowed(Objects::new(client.clone()).list(namespace).await)?;
        let classes = if_allowed(Objects::new(client.clone()).list("").await)?;
        let is_partial = contents.is_none() || snapshots.is_none();
        let mut contents: Vec<GroupContent> = contents.unwrap_or_default();
        contents.retain(|it| namespace.is_empty() || it.spec.group.namespace == namespace);
        Ok(Self {
            contents,
            snapshots,
            classes: classes.unwrap_or_default(),
            is_partial,
        })
    }

    /// With their errors. A group whose class is missing may be meant for any driver, so it counts.
    pub fn failed_with_no_content(&self) -> impl Iterator<Item = (&GroupSnapshot, &str)> {
        let is_foreign = |group: &GroupSnapshot| {
            (self.classes.iter())
                .any(|class| class.metadata.name == group.class_name() && class.driver != DRIVER)
        };
        let has_content = |group: &GroupSnapshot| {
            (self.contents.iter()).any(|content| content.spec.group.uid == group.metadata.uid)
        };
        (self.snapshots.iter().flatten())
            .filter_map(|group| Some((group, group.error()?)))
            .filter(move |(group, _)| !has_content(group) && !is_foreign(group))
    }

    /// Whether the content can never become ready, because its group is gone.
    pub fn is_stranded(&self, content: &GroupContent) -> bool {
        let uid = &content.spec.group.uid;
        let is_gone =
            |groups: &Vec<GroupSnapshot>| groups.iter().all(|group| group.metadata.uid != *uid);
        content.is_ours()
            && !content.status.ready_to_use
            && !content.metadata.is_terminating()
            && !uid.is_empty()
            && self.snapshots.as_ref().is_some_and(is_gone)
    }

    /// What to do about each failed group that has the volume, or may have been meant to.
    pub fn advice(&self, volume_id: &str) -> Vec<String> {
        let unbound = self.failed_with_no_content().map(|(group, error)| {
            let group = group.metadata.key();
            format!("Correct or delete VolumeGroupSnapshot {group}, which may be meant for this claim and has failed: {error}")
        });
        let has_it = |content: &&GroupContent| {
            (content.spec.source.volume_handles.iter()).any(|handle| handle == volume_id)
        };
        let bound = self.contents.iter().filter(has_it).filter_map(|content| {
            let (name, group) = (&content.metadata.name, content.spec.group.key());
            if self.is_stranded(content) {
                return Some(format!(
                    "VolumeGroupSnapshot {group} is gone, and left its content behind. Run: kubectl delete volumegroupsnapshotcontent {name}"
                ));
            }
            let error = &content.status.error.as_ref()?.message;
            Some(format!("See to VolumeGroupSnapshot {group}, which is failing: {error}"))
        });
        unbound.chain(bound).collect()
    }
}
