//! CnsNodeVMBatchAttachments.

use std::collections::{BTreeMap, BTreeSet};

use volwarden_shared::markers::attachment::FINALIZER;
use volwarden_shared::views::{Attachment, ClaimEntry};

use super::{Violation, finalizer_kept, new_repeats};
use crate::caller::Caller;
use crate::review::Write;
use crate::{Cluster, Edit, Rule};

pub(crate) fn mutate(new: &Attachment) -> Option<Edit> {
    Edit::finalizer(&new.metadata.finalizers, FINALIZER)
}

pub(crate) fn validate(write: &Write<Attachment>, cluster: &Cluster) -> Vec<Violation> {
    let mut found = Vec::new();
    let old = write.change.before();
    if let Some(new) = write.change.after() {
        found.extend(vm_is_own(old, new, cluster));
        found.extend(claims_listed_once(old, new));
        found.extend(slots_used_once(old, new));
        if let Some(old) = old.filter(|_| write.caller != Caller::VmOperator) {
            found.extend(placements_kept(old, new));
        }
    }
    found.extend(finalizer_kept(write, FINALIZER, |attachment| {
        cluster
            .disks_of(&attachment.metadata.key())
            .find(|disk| disk.retained_in.is_none())
    }));
    found
}

fn vm_is_own(old: Option<&Attachment>, new: &Attachment, cluster: &Cluster) -> Option<Violation> {
    let broken =
        |cause: String, remedy| Rule::AttachmentVm.broken("spec.instanceUUID", cause, remedy);
    let uuid = &new.spec.instance_uuid;
    if let Some(was) = old
        .map(|old| &old.spec.instance_uuid)
        .filter(|was| !was.is_empty())
    {
        return (was != uuid).then(|| {
            broken(
                format!("it cannot change from {was:?}"),
                "delete this attachment and create another",
            )
        });
    }
    let vms = cluster.vms.find(&uuid.to_ascii_lowercase());
    let is_own = vms
        .iter()
        .any(|vm| vm.metadata.namespace == new.metadata.namespace);
    // The message must not say where that VM is: the caller may have no right to know.
    (!vms.is_empty() && !is_own).then(|| {
        broken(
            format!("{uuid:?} belongs to a VM in another namespace"),
            "use the status.instanceUUID of a VM in this one",
        )
    })
}

fn entries(attachment: &Attachment) -> impl Iterator<Item = &ClaimEntry> {
    attachment
        .spec
        .volumes
        .iter()
        .map(|volume| &volume.persistent_volume_claim)
}

fn field(index: usize, name: &str) -> String {
    format!("spec.volumes[{index}].persistentVolumeClaim.{name}")
}

fn repeated<'a, K: Ord + Copy>(
    old: Option<&'a Attachment>,
    new: &'a Attachment,
    key: impl Fn(&'a ClaimEntry) -> Option<K>,
) -> Vec<(usize, K)> {
    new_repeats(
        old.into_iter().flat_map(entries).map(&key),
        entries(new).map(&key),
    )
}

fn claims_listed_once(old: Option<&Attachment>, new: &Attachment) -> Vec<Violation> {
    let repeats = repeated(old, new, |entry| Some(&entry.claim_name)).into_iter();
    let broken = |(index, claim): (usize, &String)| {
        let cause = format!("claim {claim:?} is listed twice");
        Rule::AttachmentVolumes.broken(
            field(index, "claimName"),
            cause,
            "remove one of the entries",
        )
    };
    repeats.map(broken).collect()
}

fn slots_used_once(old: Option<&Attachment>, new: &Attachment) -> Vec<Violation> {
    let repeats = repeated(old, new, |entry| {
        entry.controller_key.zip(entry.unit_number)
    });
    let broken = |(index, (controller, unit))| {
        let cause = format!("unit {unit} of controller {controller} is used twice");
        Rule::AttachmentVolumes.broken(field(index, "unitNumber"), cause, "choose a free slot")
    };
    repeats.into_iter().map(broken).collect()
}

fn placements_kept(old: &Attachment, new: &Attachment) -> Vec<Violation> {
    fn placement(entry: &ClaimEntry) -> (&str, &str, &str, Option<i32>, Option<i32>) {
        (
            &entry.claim_name,
            &entry.disk_mode,
            &entry.sharing_mode,
            entry.controller_key,
            entry.unit_number,
        )
    }
    let placed: BTreeSet<_> = entries(old).map(placement).collect();
    let by_claim: BTreeMap<_, _> = entries(old)
        .map(|entry| (&entry.claim_name, entry))
        .collect();
    let moved = entries(new).enumerate().filter_map(|(index, entry)| {
        let was = by_claim
            .get(&entry.claim_name)
            .filter(|_| !placed.contains(&placement(entry)))?;
        let differences = [
            ("diskMode", was.disk_mode != entry.disk_mode),
            ("sharingMode", was.sharing_mode != entry.sharing_mode),
            ("controllerKey", was.controller_key != entry.controller_key),
            ("unitNumber", was.unit_number != entry.unit_number),
        ];
        Some(
            differences
                .into_iter()
                .filter(|(_, differs)| *differs)
                .map(move |(name, _)| {
                    Rule::AttachmentVolumes.broken(
                        field(index, name),
                        format_args!(
                            "it cannot change while claim {:?} stays attached",
                            entry.claim_name
                        ),
                        "remove the entry, wait for the detach, and add it again",
                    )
                }),
        )
    });
    moved.flatten().collect()
}
