//! Where Kubernetes and vCenter disagree on which VM has a disk.

use volwarden_shared::api::{Check, Subject};

use super::words::{IN_FLUX, NODE_UNREAD, UNREAD, word};
use crate::jobs::audit::facts::{AttachmentState, Facts, Volume};
use crate::jobs::audit::report::{Found, Report, name};
use crate::volume::Fact;

const BUSY: &str = "a task is running on the VM";

pub fn stray(facts: &Facts, report: &mut Report) {
    let check = Check::StrayAttachment;
    for (node, machine) in facts.machines() {
        let volumes = machine
            .volumes
            .iter()
            .filter_map(|id| facts.volumes.get(id));
        for volume in volumes.filter(|it| !it.is_vms && !it.is_on(node)) {
            if machine.is_busy || volume.was_detached {
                report.pass_over(
                    check,
                    &volume.id,
                    if machine.is_busy { BUSY } else { IN_FLUX },
                );
                continue;
            }
            let subject = on(facts, volume, node, &machine.name);
            let evidence = format!(
                "VM {:?}, which is node {node}, has the disk, and no VolumeAttachment says so. No other node can attach it",
                machine.name
            );
            let repair = format!("`kubectl volwarden repair {}`", name(check, &subject));
            // The repair needs the node's word that it has nothing mounted. A VM that is off has not.
            let remedy = if machine.is_on {
                format!("Detach it with {repair}")
            } else {
                format!(
                    "The VM is not running. Start it, and detach the disk with {repair} once the node is Ready. \
                     If it is to stay off, run `govc disk.detach -vm {} {}`",
                    word(&machine.name),
                    word(volume.id.as_str())
                )
            };
            report.add(Found::new(check, subject, evidence, remedy).affecting([volume]));
        }
    }
    let has_unread_node = facts.has_unread_node();
    for volume in facts.volumes.values() {
        held_outside(facts, volume, has_unread_node, report);
    }
}

fn held_outside(facts: &Facts, volume: &Volume, has_unread_node: bool, report: &mut Report) {
    let check = Check::StrayAttachment;
    let is_shared = volume
        .entry()
        .is_some_and(|it| it.is_shared_with_another_cluster);
    // A Supervisor attaches claims to VMs that are not its nodes.
    let is_meant = (facts.datastore_of(volume)).is_some_and(|it| it.is_supervisors);
    if volume.is_vms || is_shared || is_meant || volume.is_file() {
        return;
    }
    // Holders are not looked up then.
    if has_unread_node && report.has_outside_holder(&volume.id) {
        return report.pass_over(check, &volume.id, NODE_UNREAD);
    }
    let Some(disk) = volume.disk() else {
        let is_unknown = volume.reading.as_ref().is_none_or(|it| it.has_failed());
        if is_unknown && report.has_outside_holder(&volume.id) {
            report.pass_over(check, &volume.id, UNREAD);
        }
        return;
    };
    for vm in &disk.outside_holders {
        if volume.is_changing || volume.reading.as_ref().is_some_and(|it| it.at < facts.now) {
            return report.pass_over(check, &volume.id, UNREAD);
        }
        let evidence = format!(
            "VM {vm:?} has the disk, and is not one of this cluster's nodes. No node can attach it"
        );
        let remedy = format!(
            "If that VM is a backup's, wait for the backup to end. Otherwise unmount the disk there, and run \
             `govc disk.detach -vm {} {}`",
            word(vm),
            word(volume.id.as_str())
        );
        report.add(
            Found::new(check, on(facts, volume, "", vm), evidence, remedy).affecting([volume]),
        );
    }
}

pub fn missing(facts: &Facts, report: &mut Report) {
    let check = Check::MissingAttachment;
    for volume in facts.volumes.values().filter(|it| !it.is_file()) {
        for attachment in &volume.attachments {
            let node = &attachment.node;
            let Some(Fact::Known(Some(machine))) = facts.nodes.get(node) else {
                continue;
            };
            if attachment.state != AttachmentState::Attached || machine.volumes.contains(&volume.id)
            {
                continue;
            }
            if machine.is_busy {
                report.pass_over(check, &volume.id, BUSY);
                continue;
            }
            let evidence = format!(
                "A VolumeAttachment says that node {node} has the volume, but its VM {:?} lacks the disk",
                machine.name
            );
            let remedy = "The driver's attacher should attach it again within minutes; if not, read its log. \
                          Then delete the pods that use the claim, whose mounts are dead";
            let subject = on(facts, volume, node, &machine.name);
            report.add(Found::new(check, subject, evidence, remedy.to_owned()).affecting([volume]));
        }
    }
}

pub fn node_down(facts: &Facts, report: &mut Report) {
    // No node keeps a file share from another.
    for volume in facts.volumes.values().filter(|it| !it.is_file()) {
        let steady = volume
            .attachments
            .iter()
            .filter(|it| it.state != AttachmentState::Changed);
        for node in steady.map(|it| &it.node) {
            let (vm, evidence, first) = match facts.nodes.get(node).and_then(Fact::known) {
                Some(None) => (
                    "",
                    format!("No vCenter shows the VM of node {node}"),
                    "If the VM is only hidden from our vCenter user, let that user see it"
                        .to_owned(),
                ),
                Some(Some(it)) if !it.is_on => (
                    it.name.as_str(),
                    format!("VM {:?}, which is node {node}, is not running", it.name),
                    format!("Start it with `govc vm.power -on {}`", word(&it.name)),
                ),
                _ => continue,
            };
            let evidence = format!("{evidence}, and a VolumeAttachment keeps the volume there");
            let remedy = format!(
                "{first}. If it is to stay down, free its volumes with \
                 `kubectl taint node {node} node.kubernetes.io/out-of-service=nodeshutdown:NoExecute`, or delete the Node. \
                 If the VolumeAttachment outlasts the Node, read the log of the driver's attacher"
            );
            let found = Found::new(
                Check::NodeVmDown,
                on(facts, volume, node, vm),
                evidence,
                remedy,
            );
            report.add(found.affecting([volume]));
        }
    }
}

fn on(facts: &Facts, volume: &Volume, node: &str, vm: &str) -> Subject {
    Subject {
        node: node.to_owned(),
        vm: vm.to_owned(),
        ..facts.subject(volume)
    }
}
