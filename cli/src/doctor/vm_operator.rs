//! What VM Operator needs before it writes a BatchAttachment. Without those, nothing reaches Volwarden.

use std::collections::HashSet;

use volwarden_shared::{
    Key,
    views::{Capabilities, SHARED_DISKS},
};

use super::{
    facts::Facts,
    finding::{
        Check, Finding,
        Severity::{Early, Failed, Warning},
    },
    views::SingleAttachment,
};

pub(super) const VM_OPERATOR: Check = Check("vm-operator");

pub(super) fn prerequisites(facts: &Facts) -> Vec<Finding> {
    let mut findings = vec![capability(facts)];
    if !facts.serves::<SingleAttachment>() {
        // Attachments show that the controller has started, so it is the next start that would fail.
        let has_started = !facts.inventory.attachments.is_empty();
        findings.push(VM_OPERATOR.found(
            if has_started { Warning } else { Failed },
            "the cluster has no CRD for CnsNodeVmAttachment, without which VM Operator's volume controller cannot start",
            "install that CRD from the vSphere CSI driver's manifests, and restart VM Operator",
        ));
    }
    findings
}

fn capability(facts: &Facts) -> Finding {
    let activate = format!("activate capability {SHARED_DISKS}");
    let is_on = facts
        .capabilities
        .as_ref()
        .map(Capabilities::has_shared_disks);
    if is_on == Some(false) {
        return VM_OPERATOR.found(
            Failed,
            format!("capability {SHARED_DISKS} is off, so VM Operator writes no BatchAttachments"),
            format!("{activate}, or set ownership.enabled=false"),
        );
    }
    let attachments = facts.inventory.attachments.iter();
    let attached: HashSet<Key> = attachments.map(|it| it.metadata.key()).collect();
    let unserved = facts.inventory.vms.iter().find(|vm| {
        vm.instance_uuid().is_some()
            && vm.claims().next().is_some()
            && !vm.metadata.is_terminating()
            && !attached.contains(&vm.metadata.key())
    });
    match unserved {
        Some(vm) => VM_OPERATOR.found(
            if attached.is_empty() { Early } else { Warning },
            format!("VM {} lists a claim, but VM Operator has written no BatchAttachment for it", vm.metadata.key()),
            format!("read VM Operator's log, and {activate} if it is off"),
        ),
        None if is_on.is_some() => VM_OPERATOR.ok(format!("capability {SHARED_DISKS} is on")),
        None if !attached.is_empty() => VM_OPERATOR.ok("it writes BatchAttachments"),
        None => VM_OPERATOR.skipped(format!(
            "whether capability {SHARED_DISKS} is on is unknown: Capabilities {} cannot be read, and no VM has asked for a claim yet",
            Capabilities::key()
        )),
    }
}
