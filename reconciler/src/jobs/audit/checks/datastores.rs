//! A datastore's fault is one finding, however many volumes it has.

use itertools::Itertools;
use volwarden_shared::api::Check;

use super::words::{some, word};
use crate::jobs::audit::facts::{Datastore, Facts};
use crate::jobs::audit::report::{Certainty, Found, Report};
use crate::volume::Fact;

/// What cannot be known of the volumes on a datastore that does not answer.
const OF_ITS_DISKS: [Check; 6] = [
    Check::MissingDisk,
    Check::MissingSnapshot,
    Check::DiesWithVm,
    Check::UnhealthyVolume,
    Check::UnregisteredDisk,
    Check::DatastoreFull,
];

pub fn unreadable(facts: &Facts, report: &mut Report) {
    for datastore in facts.datastores.values().filter(|it| !it.is_accessible()) {
        let (mut checks, mut reason) = (OF_ITS_DISKS.to_vec(), "the datastore is inaccessible");
        if let Fact::Unknown(why) = &datastore.state {
            checks.push(Check::DatastoreUnreachable);
            reason = why;
        }
        report.cannot(&checks, datastore.subject(), reason);
    }
}

pub fn unreachable(facts: &Facts, report: &mut Report) {
    for (url, datastore) in &facts.datastores {
        let Some((fault, remedy, certainty)) = outage(facts, datastore) else {
            let mut mounts = datastore.state().into_iter().flat_map(|it| &it.mounts);
            if facts.has_unread_node() && mounts.any(|it| !it.accessible) {
                let reason = "a host has lost it, and a node whose VM cannot be read may be there";
                report.cannot(&[Check::DatastoreUnreachable], datastore.subject(), reason);
            }
            continue;
        };
        let evidence = format!("Datastore {:?} {fault}", datastore.name);
        let found = Found::new(
            Check::DatastoreUnreachable,
            datastore.subject(),
            evidence,
            remedy.to_owned(),
        );
        report.add(found.affecting(facts.volumes_on(url)).certain(certainty));
    }
}

pub fn outage(facts: &Facts, datastore: &Datastore) -> Option<(String, &'static str, Certainty)> {
    const RECONNECT: &str = "Restore the hosts' paths to that storage and rescan it. Then delete the pods whose mounts have failed";
    let Some(state) = datastore.state.known()? else {
        let remedy = "Mount it on the hosts again, or let our vCenter user see it";
        return Some((
            "is no longer shown by vCenter".to_owned(),
            remedy,
            Certainty::WhenSeenAgain,
        ));
    };
    let lost = state.mounts.iter().filter(|mount| !mount.accessible);
    let machines = facts.machines();
    let nodes = machines
        .filter(|(_, it)| it.vcenter == datastore.vcenter)
        .filter_map(|(node, it)| Some((it.host.as_ref()?, node)))
        .into_group_map();
    let on_host = |host| nodes.get(host).into_iter().flatten();
    let lost: Vec<_> = lost
        .filter(|it| state.space.is_none() || on_host(&it.host).next().is_some())
        .collect();
    let is_lasting =
        |reason: &str| matches!(reason, "PermanentDeviceLoss" | "AllPathsDown_Timeout");
    let lasting = lost
        .iter()
        .filter_map(|it| it.inaccessible_reason.as_deref())
        .find(|it| is_lasting(it));
    let certainty = lasting.map_or(Certainty::WhenSeenAgain, |_| Certainty::AtOnce);
    let why = lasting
        .map(|reason| format!(" ({reason})"))
        .unwrap_or_default();
    if state.space.is_none() {
        Some((format!("is inaccessible{why}"), RECONNECT, certainty))
    } else if !lost.is_empty() {
        let nodes = some(lost.iter().flat_map(|it| on_host(&it.host)));
        Some((
            format!("cannot be reached from the host of node {nodes}{why}"),
            RECONNECT,
            certainty,
        ))
    } else {
        let remedy =
            "Take it out of maintenance mode in vCenter, or move its volumes to another datastore";
        let fault = format!("is in maintenance mode ({})", state.maintenance_mode);
        (state.maintenance_mode != "normal").then_some((fault, remedy, certainty))
    }
}

pub fn full(facts: &Facts, report: &mut Report) {
    for (url, datastore) in &facts.datastores {
        let Some(space) = datastore.state().and_then(|state| state.space) else {
            continue;
        };
        let is_under = |percent: &u64| space.free_bytes < space.capacity_bytes / 100 * percent;
        let Some(percent) = [1, 5, 10].into_iter().find(is_under) else {
            continue;
        };
        let evidence = format!(
            "Datastore {:?} has less than {percent}% free. When thin disks fill it, the VMs that write to it are paused",
            datastore.name
        );
        let remedy = format!(
            "Grow it, or free space on it. `kubectl volwarden status -A -o wide --datastore {}` lists our volumes there, \
             and `kubectl volwarden orphans` those that nobody uses",
            word(&datastore.name)
        );
        let found = Found::new(Check::DatastoreFull, datastore.subject(), evidence, remedy);
        report.add(found.affecting(facts.volumes_on(url)));
    }
}
