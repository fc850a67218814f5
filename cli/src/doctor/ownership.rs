//! The checks of VM-owned volumes.

use jiff::SignedDuration;
use volwarden_shared::{
    conditions,
    markers::{attachment::UNLISTED_DISK, probe::ID_KEPT},
    views::{Attachment, Vm},
};

use super::{
    dry_runs::DryRun,
    facts::Facts,
    finding::{
        Check, Finding, REPAIR,
        Severity::{Failed, Warning},
    },
    vm_operator::{self, VM_OPERATOR},
};
use crate::volumes::{Volume, Wait};

const OWNERSHIP: Check = Check("ownership");
const ATTACHMENTS: Check = Check("attachments");
const PROBE: Check = Check("probe");

/// How long the reconciler stands aside after another controller's last write.
const RIVAL_MEMORY: SignedDuration = SignedDuration::from_mins(10);

pub(super) fn diagnose(facts: &Facts, volumes: &[Volume]) -> Vec<Finding> {
    if !facts.reconciler.is_on("ownership") {
        return vec![OWNERSHIP.skipped("VM-owned volumes are off")];
    }
    if !facts.serves::<Vm>() {
        let remedy = "install VM Operator, or set ownership.enabled=false";
        return vec![VM_OPERATOR.found(Failed, "the cluster has no VirtualMachine kind", remedy)];
    }
    let mut findings = vec![hold(facts, volumes)];
    findings.extend(vm_operator::prerequisites(facts));
    findings.push(attachments(facts));
    findings.extend(unlisted_disks(facts));
    findings.extend(probe(facts));
    findings
}

fn hold(facts: &Facts, volumes: &[Volume]) -> Finding {
    let missing = |evidence: &str| {
        let message = format!(
            "the reconciler is not a privileged user, so it cannot hold a VM's deletion, and transfers nothing: {evidence}"
        );
        let remedy = format!(
            "add {} to VM Operator's PRIVILEGED_USERS",
            facts.reconciler.user()
        );
        VM_OPERATOR.found(Failed, message, remedy)
    };
    // A dry run tells of the present. A volume's condition lags, but needs no right to impersonate.
    let refused = waits(volumes).find(|(_, wait)| wait.reason == "HoldRefused");
    match (&facts.hold_dry_run, refused) {
        (DryRun::Passed, _) => VM_OPERATOR.ok("the reconciler may hold a VM's deletion"),
        (DryRun::Failed(refusal), _) => missing(refusal),
        (DryRun::Impossible(_), Some((volume, wait))) => {
            missing(&format!("{}: {}", volume.key(), wait.message))
        }
        (DryRun::Impossible(why), None) => VM_OPERATOR.skipped(format!(
            "whether the reconciler may hold a VM's deletion is untried: {why}"
        )),
    }
}

fn attachments(facts: &Facts) -> Finding {
    if !facts.serves::<Attachment>() {
        return ATTACHMENTS.found(
            Failed,
            "the cluster has no CRD for CnsNodeVMBatchAttachment",
            REPAIR,
        );
    }
    // What the stock controller wrote before this leader took over is no conflict.
    let term = facts
        .leader
        .as_ref()
        .map_or(facts.now, |leader| leader.since);
    let is_recent = |time| time >= term && facts.now.duration_since(time) < RIVAL_MEMORY;
    let written = facts.inventory.attachments.iter().find_map(|attachment| {
        let (manager, _) = attachment
            .other_writer
            .as_ref()
            .filter(|(_, time)| is_recent(*time))?;
        Some(format!(
            "{manager} wrote the status of {}",
            attachment.metadata.key()
        ))
    });
    // Our next write can erase that trace, so the reconciler also leaves an event.
    let noticed = facts.rival_events.iter().rfind(|event| is_recent(event.at));
    match noticed.map(|event| event.message.clone()).or(written) {
        None => ATTACHMENTS.ok("no other BatchAttachment controller has been seen"),
        Some(evidence) => ATTACHMENTS.found(
            Failed,
            format!("a second BatchAttachment controller is running: {evidence}"),
            "stop that controller, or drain and set ownership.enabled=false. Work goes on 10 minutes after its last write, or once the reconciler is restarted",
        ),
    }
}

fn unlisted_disks(facts: &Facts) -> Option<Finding> {
    let mut vms = facts.inventory.attachments.iter().filter_map(|attachment| {
        let condition = conditions::find(&attachment.status.conditions, UNLISTED_DISK)?;
        Some((attachment.metadata.key(), condition))
    });
    let (vm, condition) = vms.next()?;
    let message = format!(
        "{} VM(s) with an unlisted disk, such as {vm}: {}",
        1 + vms.count(),
        condition.message
    );
    let remedy = "`kubectl get batchattach -A -o yaml` shows each, as the condition UnlistedDisk";
    Some(ATTACHMENTS.found(Warning, message, remedy))
}

fn probe(facts: &Facts) -> Vec<Finding> {
    let results = facts.probe_results.iter().flat_map(|results| &results.data);
    let mut findings: Vec<_> = results
        .map(|(build, result)| match result.as_str() {
            ID_KEPT => PROBE.ok(format!("vCenter build {build} gives a disk its id back")),
            _ => PROBE.found(
                Warning,
                format!(
                    "on vCenter build {build}, volumes are attached through CNS instead: {result}"
                ),
                "upgrade vCenter: each new build is probed again",
            ),
        })
        .collect();
    match &facts.probe_claim {
        Some(claim) if claim.spec.volume_name.is_empty() => findings.push(PROBE.found(
            Warning,
            format!("its claim {} is not bound, and no disk leaves CNS until it is", claim.metadata.key()),
            "set ownership.probe.storageClass to a vSphere class that binds at once, and delete that claim",
        )),
        Some(_) if findings.is_empty() => findings.push(PROBE.skipped("it is running")),
        None if findings.is_empty() => {
            findings.push(PROBE.skipped("it runs before the first transfer, on vCenter 9.1 or later"));
        }
        _ => {}
    }
    findings
}

pub(super) fn waits(volumes: &[Volume]) -> impl Iterator<Item = (&Volume, &Wait)> {
    volumes
        .iter()
        .flat_map(|volume| volume.waits.iter().map(move |wait| (volume, wait)))
}
