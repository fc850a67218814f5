//! VolumeGroupSnapshotContents, but for the rules on their handle pairs.

use volwarden_shared::markers::group::CONTENT_FINALIZER;
use volwarden_shared::views::group::{GroupContent, GroupContentCrd};

use super::{Violation, group_pairs};
use crate::review::{Change, Write};
use crate::{Cluster, Edit, Rule};

pub(crate) fn mutate(new: &GroupContent) -> Option<Edit> {
    Edit::finalizer(&new.metadata.finalizers, CONTENT_FINALIZER).filter(|_| new.is_ours())
}

pub(crate) fn validate(write: &Write<GroupContent>, cluster: &Cluster) -> Vec<Violation> {
    let mut found = Vec::new();
    if let Some(new) = write.change.after() {
        found.extend(group_pairs::validate(write.change.before(), new));
    }
    if let Change::Update { old, new } = &write.change {
        found.extend(spec_kept(old, new));
        found.extend(handle_kept(old, new));
    }
    found.extend(
        write
            .change
            .before()
            .and_then(|old| lossless(old, &write.version, cluster)),
    );
    found
}

pub(crate) fn unreadable_status(cause: &str) -> Violation {
    Rule::GroupPairsImmutable.broken(
        "status",
        format_args!("it cannot be checked ({cause})"),
        "give each field its proper type",
    )
}

fn spec_kept(old: &GroupContent, new: &GroupContent) -> impl Iterator<Item = Violation> + use<> {
    let (old, new) = (&old.spec, &new.spec);
    // Binding a pre-provisioned content fills in the UID.
    let uid_changes = !old.group.uid.is_empty() && old.group.uid != new.group.uid;
    let changes = [
        ("spec.driver", old.driver != new.driver),
        ("spec.source", old.source != new.source),
        (
            "spec.volumeGroupSnapshotRef.namespace",
            old.group.namespace != new.group.namespace,
        ),
        (
            "spec.volumeGroupSnapshotRef.name",
            old.group.name != new.group.name,
        ),
        ("spec.volumeGroupSnapshotRef.uid", uid_changes),
    ];
    changes
        .into_iter()
        .filter(|(_, changes)| *changes)
        .map(|(field, _)| {
            Rule::GroupIdentityImmutable.broken(
                field,
                "it says which snapshots these are, and cannot change",
                "keep it, and create another content for other snapshots",
            )
        })
}

fn handle_kept(old: &GroupContent, new: &GroupContent) -> Option<Violation> {
    let (was, is) = (&old.status.group_handle, &new.status.group_handle);
    // The sidecar clears the handle once it has deleted the snapshots.
    let is_cleared_by_deletion = is.is_empty() && old.metadata.is_terminating();
    (!was.is_empty() && was != is && !is_cleared_by_deletion).then(|| {
        Rule::GroupIdentityImmutable.broken(
            "status.volumeGroupSnapshotHandle",
            format_args!("it is set to {was:?}, and the group's deletion depends on it"),
            "keep that value",
        )
    })
}

/// Both objects of a lossy request have been pruned already, so only the cache shows the list.
fn lossless(old: &GroupContent, version: &str, cluster: &Cluster) -> Option<Violation> {
    let crd = cluster
        .content_crd
        .get(&GroupContentCrd::key())
        .filter(|crd| crd.erases_pairs(version))?;
    let cached = cluster.snapshots.contents.get(&old.metadata.key());
    let is_current = cached
        .as_ref()
        .is_some_and(|cached| cached.metadata.resource_version == old.metadata.resource_version);
    // The handle is published with the list, so it stands in for a list that the cache has yet to see.
    let may_be_unseen = !is_current
        && !old.status.group_handle.is_empty()
        && old.spec.source.preprovisioned.is_none();
    let has_pairs = !old.status.pairs.is_empty() || cached.is_some_and(|cached| cached.has_pairs);
    (has_pairs || may_be_unseen).then(|| {
        let safe: Vec<_> = crd.served_versions().filter(|served| !crd.erases_pairs(served)).collect();
        let violation = Rule::GroupLossyVersion.broken(
            "apiVersion",
            format_args!("a write through {version:?} erases the stored handle pairs, as the CRD has no conversion"),
            format_args!("use one of {safe:?}"),
        );
        violation.only_warning(old.metadata.is_terminating())
    })
}
