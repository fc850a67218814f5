//! What only a reading of the disk itself shows.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytesize::ByteSize;
use itertools::Itertools;
use jiff::SignedDuration;
use volwarden_shared::api::{Check, Subject};
use volwarden_shared::markers::persistent_volume::DATASTORE;

use super::words::{IN_FLUX, NODE_UNREAD, UNREAD, some, word};
use crate::jobs::audit::facts::{Datastore, Facts, Volume};
use crate::jobs::audit::report::{Certainty, Found, Report, name};
use crate::volume::Fact;

/// Until then a disk may be on its way into CNS.
const NEW_DISK: SignedDuration = SignedDuration::from_hours(1);

/// One entry for each datastore, since a missing privilege fails every disk alike.
pub fn unreadable(facts: &Facts, report: &mut Report) {
    const CHECKS: &[Check] = &[
        Check::MissingDisk,
        Check::DiesWithVm,
        Check::ChangeTrackingMismatch,
    ];
    let mut failures = BTreeMap::<_, Vec<_>>::new();
    for volume in facts.volumes.values() {
        if let Some(Fact::Unknown(reason)) = volume.reading.as_ref().map(|it| &it.disk) {
            let url = volume.entry().map(|it| &it.datastore_url);
            let failure = (facts.subject(volume), reason.as_str());
            failures.entry(url).or_default().push(failure);
        }
    }
    for failed in failures.values() {
        report.cannot_each(CHECKS, failed);
    }
}

fn block_volumes(facts: &Facts) -> impl Iterator<Item = &Volume> {
    facts
        .volumes
        .values()
        .filter(|it| !it.is_vms && !it.is_file())
}

pub fn missing(facts: &Facts, report: &mut Report) {
    let check = Check::MissingDisk;
    for volume in block_volumes(facts) {
        let reading = volume.reading.as_deref();
        match reading.and_then(|it| Some((it.disk.known()?, it.at >= facts.now))) {
            Some((Some(_), _)) => {}
            Some((None, _)) if volume.is_changing => report.pass_over(check, &volume.id, IN_FLUX),
            Some((None, is_fresh)) => {
                let (subject, pv) = (facts.subject(volume), &volume.pv.metadata.name);
                let evidence = match subject.datastore.as_str() {
                    "" => format!("Neither CNS nor any datastore has the disk of PV {pv}"),
                    it => format!(
                        "CNS lists the volume of PV {pv} on datastore {it:?}, which does not have its disk"
                    ),
                };
                let place = if subject.datastore.is_empty() {
                    let last_seen = volume.pv.metadata.annotation(DATASTORE);
                    last_seen.unwrap_or("DATASTORE")
                } else {
                    &subject.datastore
                };
                let remedy = format!(
                    "If its files are still there, have the catalog rebuilt with `govc disk.ls -R -ds {}`. \
                     Otherwise restore the claim from a backup, and delete this PV",
                    word(place)
                );
                let certainty = if is_fresh {
                    Certainty::WhenSeenAgain
                } else {
                    Certainty::Remembered
                };
                let found = Found::new(check, subject, evidence, remedy);
                report.add(found.affecting([volume]).certain(certainty));
            }
            None => report.pass_over(check, &volume.id, UNREAD),
        }
    }
}

pub fn dies_with_vm(facts: &Facts, report: &mut Report) {
    let check = Check::DiesWithVm;
    let is_meant = |it: &Volume| facts.datastore_of(it).is_some_and(|it| it.is_supervisors);
    for volume in block_volumes(facts).filter(|it| !is_meant(it)) {
        match volume.disk() {
            None => report.pass_over(check, &volume.id, UNREAD),
            Some(disk) if disk.outlives_its_vm => {}
            Some(_) => {
                let subject = facts.subject(volume);
                let evidence = "The disk lacks keepAfterDeleteVm, so deleting a node's VM while it has the disk destroys the disk";
                let remedy = format!(
                    "Set it with `kubectl volwarden repair {}`. vCenter may refuse until the volume is detached",
                    name(check, &subject)
                );
                let found = Found::new(check, subject, evidence.to_owned(), remedy);
                report.add(found.affecting([volume]).certain(Certainty::AtOnce));
            }
        }
    }
}

pub fn change_tracking(facts: &Facts, report: &mut Report) {
    const ENABLE: &str = "Set ctkEnabled=TRUE on each of those VMs with `govc vm.change -vm VM -e ctkEnabled=TRUE`, and power it off and on";
    let check = Check::ChangeTrackingMismatch;
    let untracked: Vec<_> = facts
        .machines()
        .filter(|(_, it)| !it.tracks_changes)
        .collect();
    // A node whose host lacks the datastore could not attach its volumes anyway.
    let eligible = |datastore: &Datastore| {
        let mounts = datastore.state().into_iter().flat_map(|it| &it.mounts);
        let hosts: HashSet<_> = mounts.map(|it| Some(&it.host)).collect();
        let eligible = untracked.iter().filter(|(_, it)| {
            let has_it = hosts.is_empty() || hosts.contains(&it.host.as_ref());
            it.vcenter == datastore.vcenter && has_it
        });
        some(eligible.map(|(node, _)| node))
    };
    let (mut is_told, mut by_url) = (false, HashMap::new());
    let has_unread_node = facts.has_unread_node();
    for volume in block_volumes(facts) {
        let (Some(disk), Some(datastore)) = (volume.disk(), facts.datastore_of(volume)) else {
            report.pass_over(check, &volume.id, UNREAD);
            continue;
        };
        if !disk.tracks_changes {
            continue;
        }
        let url = volume.entry().map(|it| &it.datastore_url);
        let nodes = by_url.entry(url).or_insert_with(|| eligible(datastore));
        if !nodes.is_empty() {
            let evidence = format!(
                "The disk tracks changed blocks, and the VM of node {nodes} does not. An attach fails there"
            );
            let found = Found::new(check, facts.subject(volume), evidence, ENABLE.to_owned());
            report.add(found.affecting([volume]).certain(Certainty::AtOnce));
            is_told = true;
        } else if has_unread_node {
            report.pass_over(check, &volume.id, NODE_UNREAD);
        }
    }
    let tracked = facts
        .machines()
        .filter(|(_, it)| it.tracks_changes)
        .collect_vec();
    if !is_told && !tracked.is_empty() && !untracked.is_empty() {
        let [on, off] = [tracked, untracked].map(|all| some(all.into_iter().map(|(node, _)| node)));
        let evidence = format!(
            "The VM of node {on} tracks changed blocks, and that of node {off} does not. A disk that has been on the first kind cannot be attached to the second"
        );
        let found = Found::new(check, Subject::default(), evidence, ENABLE.to_owned());
        report.add(found.certain(Certainty::AtOnce));
    } else if has_unread_node {
        report.pass_over(check, &"".into(), NODE_UNREAD);
    }
}

pub fn unregistered(facts: &Facts, report: &mut Report) {
    let check = Check::UnregisteredDisk;
    let mut failures = Vec::new();
    for stranger in &facts.strangers {
        let (id, datastore) = (&stranger.id, facts.datastores.get(&stranger.datastore_url));
        let subject = Subject {
            volume_id: id.to_string(),
            ..datastore.map(Datastore::subject).unwrap_or_default()
        };
        let read = stranger.reading.as_ref().map(|it| &it.disk);
        let (Some(Fact::Known(disk)), Some(datastore)) = (read, datastore) else {
            if let Some(Fact::Unknown(reason)) = read {
                failures.push((subject, reason.as_str()));
            }
            report.pass_over(check, id, UNREAD);
            continue;
        };
        let Some(disk) = disk else { continue };
        let evidence = format!(
            "Disk {:?}, of {}, is in the datastore's catalog, and neither CNS nor this cluster knows it",
            disk.path,
            ByteSize(disk.capacity_bytes)
        );
        let remedy = format!(
            "Its owner cannot be known from here: it may be a backup tool's or another cluster's. \
             Look at it with `govc disk.ls -l -ds {} {}`. A static PV with that volumeHandle gives it back to this cluster",
            word(&datastore.name),
            word(id.as_str())
        );
        let aged = disk
            .created
            .and_then(|then| then.checked_add(NEW_DISK).ok());
        let certainty = aged.map_or(Certainty::WhenSeenAgain, Certainty::WhenSeenAfter);
        report.add(Found::new(check, subject, evidence, remedy).certain(certainty));
    }
    report.cannot_each(&[check], &failures);
}
