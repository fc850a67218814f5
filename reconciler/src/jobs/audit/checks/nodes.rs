//! Settings and states of the nodes' VMs that make an attach or a detach fail.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use jiff::SignedDuration;
use volwarden_shared::api::{Check, Subject};

use super::words::{some, word};
use crate::jobs::audit::facts::{AttachmentState, Facts, Volume};
use crate::jobs::audit::report::{Certainty, Found, Report};
use crate::volume::Fact;

/// A backup's snapshot is gone by then.
const LONGEST_BACKUP: SignedDuration = SignedDuration::from_hours(2);

pub fn unreadable(facts: &Facts, report: &mut Report) {
    const CHECKS: &[Check] = &[
        Check::MissingAttachment,
        Check::StrayAttachment,
        Check::NodeVmDown,
        Check::NodeVmSnapshot,
        Check::DiskUuidOff,
        Check::ChangeTrackingMismatch,
    ];
    for (node, machine) in &facts.nodes {
        if let Fact::Unknown(reason) = machine {
            let node = node.clone();
            report.cannot(
                CHECKS,
                Subject {
                    node,
                    ..Subject::default()
                },
                reason,
            );
        }
    }
}

pub fn snapshotted(facts: &Facts, report: &mut Report) {
    for (node, machine) in facts.machines() {
        let (name, vm) = (&machine.name, word(&machine.name));
        let (evidence, remedy) = if !machine.snapshots.is_empty() {
            let names = some(
                machine
                    .snapshots
                    .iter()
                    .map(|(name, _)| format!("{name:?}")),
            );
            (
                format!(
                    "VM {name:?}, which is node {node}, has the snapshot {names}. The disks in it cannot be detached"
                ),
                format!(
                    "Remove it with `govc snapshot.remove -vm {vm} '*'`, and leave the nodes out of VM backups"
                ),
            )
        } else if machine.needs_consolidation {
            (
                format!(
                    "VM {name:?}, which is node {node}, needs its disks consolidated. Until then a detach may fail"
                ),
                "In the vSphere Client, choose Snapshots and then Consolidate for that VM"
                    .to_owned(),
            )
        } else {
            continue;
        };
        let held = machine
            .snapshotted
            .iter()
            .filter_map(|id| facts.volumes.get(id));
        let is_leaving = |it: &Volume| {
            it.attachments
                .iter()
                .any(|it| it.node == *node && it.state == AttachmentState::Leaving)
        };
        let oldest = machine
            .snapshots
            .iter()
            .filter_map(|(_, created)| *created)
            .min();
        let certainty = match oldest.and_then(|then| then.checked_add(LONGEST_BACKUP).ok()) {
            Some(then) if !held.clone().any(is_leaving) => Certainty::WhenSeenAfter(then),
            _ => Certainty::WhenSeenAgain,
        };
        let found = Found::new(
            Check::NodeVmSnapshot,
            machine.subject(node),
            evidence,
            remedy,
        );
        report.add(found.affecting(held).certain(certainty));
    }
}

pub fn disk_uuid_off(facts: &Facts, report: &mut Report) {
    let off = facts.machines().filter(|(_, it)| !it.shows_disk_uuids);
    let off: BTreeMap<_, _> = off.collect();
    let mut volumes = HashMap::<_, Vec<_>>::new();
    for volume in facts.volumes.values() {
        let nodes = volume.attachments.iter().map(|it| &it.node);
        for node in nodes.filter(|node| off.contains_key(node)).unique() {
            volumes.entry(node).or_default().push(volume);
        }
    }
    for (node, machine) in off {
        let evidence = format!(
            "VM {:?}, which is node {node}, lacks disk.EnableUUID. An attach succeeds there, and the mount then finds no disk",
            machine.name
        );
        let remedy = format!(
            "Run `govc vm.change -vm {} -e disk.EnableUUID=TRUE`, drain the node, and power the VM off and on. Mend its template too",
            word(&machine.name)
        );
        let found = Found::new(Check::DiskUuidOff, machine.subject(node), evidence, remedy);
        let there = volumes.remove(node).unwrap_or_default();
        report.add(found.affecting(there).certain(Certainty::AtOnce));
    }
}
