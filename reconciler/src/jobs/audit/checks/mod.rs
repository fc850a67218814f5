//! One pure function for each check.

mod attachments;
mod datastores;
mod disks;
mod nodes;
mod snapshots;
#[cfg(test)]
mod tests;
mod volumes;
mod words;

use volwarden_shared::api::{Check, Finding};

use super::facts::Facts;
use super::report::Report;

pub fn run(facts: &Facts, findings: &[Finding]) -> Report {
    let mut report = Report::new(findings, facts.unchecked.clone());
    nodes::unreadable(facts, &mut report);
    datastores::unreadable(facts, &mut report);
    disks::unreadable(facts, &mut report);
    for check in Check::ALL {
        let function: fn(&Facts, &mut Report) = match check {
            Check::MissingDisk => disks::missing,
            Check::MissingSnapshot => snapshots::missing,
            Check::MissingAttachment => attachments::missing,
            Check::StrayAttachment => attachments::stray,
            Check::NodeVmDown => attachments::node_down,
            Check::DatastoreUnreachable => datastores::unreachable,
            Check::DatastoreFull => datastores::full,
            Check::DiesWithVm => disks::dies_with_vm,
            Check::UnhealthyVolume => volumes::unhealthy,
            Check::SizeMismatch => volumes::size_mismatch,
            Check::UnknownSnapshot => snapshots::unknown,
            Check::NodeVmSnapshot => nodes::snapshotted,
            Check::DiskUuidOff => nodes::disk_uuid_off,
            Check::ChangeTrackingMismatch => disks::change_tracking,
            Check::UnregisteredDisk => disks::unregistered,
            Check::ReleasedVolume => volumes::released,
        };
        function(facts, &mut report);
    }
    report
}
