//! Warnings of what a volume's snapshots prevent, and of what they depend on.

use volwarden_shared::views::{Claim, PersistentVolume};

use super::Violation;
use crate::caller::Caller;
use crate::snapshots::Snapshot;
use crate::{Cluster, Rule};

/// The API server cuts warnings short once they pass 4 KiB in all.
const MOST_NAMED: usize = 8;

/// For a claim that is asked to grow.
pub(super) fn growth(claim: &Claim, caller: Caller, cluster: &Cluster) -> Option<Violation> {
    let home = &claim.metadata.namespace;
    let snapshots = cluster.snapshots.all_of(&cluster.volume_id_of(claim)?);
    let is_scheduled = |it: &Snapshot| it.schedule.is_some() && it.namespace == *home;
    let remedy = if snapshots.iter().any(is_scheduled) {
        "suspend the schedule, delete those snapshots, and resume it once the claim has grown"
    } else {
        "delete those snapshots first"
    };
    let named = in_words(snapshots, home, caller)?;
    let violation = Rule::ClaimHasSnapshots.broken(
        "spec.resources.requests.storage",
        format_args!("a volume cannot grow while it has snapshots, and this one has {named}"),
        remedy,
    );
    Some(violation.only_warning(true))
}

/// For a PersistentVolume that is being deleted.
pub(super) fn deletion(
    volume: &PersistentVolume,
    caller: Caller,
    cluster: &Cluster,
) -> Option<Violation> {
    let home = volume.claim_key().unwrap_or_default().namespace;
    let groups = cluster.snapshots.groups_of(volume.volume_id()?);
    let named = in_words(groups, &home, caller)?;
    let violation = Rule::VolumeHasGroups.broken(
        "spec.csi.volumeHandle",
        format_args!(
            "a group can be restored only while CNS has its volumes, and this one carries {named}"
        ),
        "keep a PersistentVolume for it until you have deleted those groups",
    );
    Some(violation.only_warning(true))
}

/// `None` if there is none. Those outside `home` are named only to a privileged user (S7).
fn in_words(mut snapshots: Vec<Snapshot>, home: &str, caller: Caller) -> Option<String> {
    snapshots.sort();
    snapshots.dedup();
    let named = snapshots.iter().filter_map(|it| match caller {
        _ if it.namespace == home => Some(it.to_string()),
        Caller::Privileged => Some(format!("{it} in namespace {:?}", it.namespace)),
        _ => None,
    });
    let mut words: Vec<_> = named.collect();
    let hidden = snapshots.len() - words.len();
    let more = words.len().saturating_sub(MOST_NAMED);
    words.truncate(MOST_NAMED);
    words.extend((more > 0).then(|| format!("{more} more")));
    words.extend((hidden > 0).then(|| format!("{hidden} in another namespace")));
    (!words.is_empty()).then(|| words.join(", "))
}
