//! Why Volwarden may not or could not leave, as Helm shows it to a person.

use std::fmt;

use volwarden_shared::api::{CsiVolumeInfo, Datastore, VolumeFreeze, VolumeMove};
use volwarden_shared::{Key, ObjectError};

use super::at_risk::{Subject, claim_of};
use crate::vcenters::LookupError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(Box<Refusal>),
    #[error("cannot read or change the objects that carry Volwarden's markers: {0}")]
    Objects(#[from] ObjectError),
    #[error("a request to the API server failed: {0}")]
    Request(Box<kube::Error>),
    #[error("the reconciler's Pods did not stop: {0}; check their nodes, then try again")]
    StillRunning(String),
    #[error("interrupted")]
    Interrupted,
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Request(Box::new(error))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

#[derive(Debug)]
pub enum Refusal {
    OutOfCns(Vec<CsiVolumeInfo>),
    Unidentified(Vec<Key>),
    /// Every vCenter has answered that it does not have them.
    Absent(Vec<Subject>),
    Unconfirmed(Vec<Subject>, Unanswered),
    /// Their agents were asked to thaw, and have not answered.
    Frozen(Vec<VolumeFreeze>),
    Moving(Vec<VolumeMove>),
    Suspended(Vec<Datastore>),
}

#[derive(Debug, thiserror::Error)]
pub enum Unanswered {
    #[error(transparent)]
    Lookup(#[from] LookupError),
    #[error("vCenter {0} did not answer in time")]
    Slow(String),
}

impl std::error::Error for Refusal {}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let remedy = match self {
            Self::OutOfCns(records) => {
                let heading =
                    "these volumes are out of CNS, and only Volwarden can bring them back";
                list(f, heading, records.iter().map(describe))?;
                "Run `kubectl volwarden drain -A`, then try again."
            }
            Self::Unidentified(claims) => {
                let heading = "these volumes may be out of CNS, and their PVs and records are gone";
                list(f, heading, claims.iter().cloned().map(Subject::Claim))?;
                "Restore each PV; or, to give its disk up, take the claim off its VM, delete it and remove its \
                 finalizers. Then try again."
            }
            Self::Absent(subjects) => {
                let heading = "CNS does not have these volumes, so a VM may have their disks";
                list(f, heading, subjects.iter())?;
                "Run `kubectl volwarden drain -A`, then try again. `kubectl volwarden explain` says what each waits \
                 for; delete the claim and PV of a disk that is gone for good."
            }
            Self::Unconfirmed(subjects, cause) => {
                let heading = "these volumes may be out of CNS, and vCenter could not say";
                list(f, heading, subjects.iter())?;
                writeln!(f, "The cause: {cause}")?;
                "Restore access to vCenter, which `kubectl volwarden doctor` checks, then try again."
            }
            Self::Frozen(freezes) => {
                let heading = "these nodes may still be frozen, and their agents have not answered";
                list(f, heading, freezes.iter().map(describe_freeze))?;
                "Get each node's agent running; or thaw by hand, as the runbook says under VolwardenFreezeOverdue, \
                 and run `kubectl delete volumefreeze NAME`. Then try again."
            }
            Self::Moving(moves) => {
                let names = moves.iter().map(|it| &it.metadata.name);
                list(f, "these VolumeMoves have not ended", names)?;
                "Wait for them, or cancel those that are pending with `kubectl delete volumemove NAME`. Then try again."
            }
            Self::Suspended(datastores) => {
                let names = datastores.iter().map(|it| &it.metadata.name);
                list(
                    f,
                    "provisioning is suspended on these Datastores, for every cluster",
                    names,
                )?;
                "Resume it with `kubectl delete datastore NAME`; or, to leave the mark in vCenter, remove the \
                 Datastore's finalizer with the reconciler scaled to zero. Then try again."
            }
        };
        write!(f, "No finalizer or hold was removed. {remedy}")
    }
}

fn list(
    f: &mut fmt::Formatter<'_>,
    heading: &str,
    lines: impl ExactSizeIterator<Item: fmt::Display>,
) -> fmt::Result {
    const LISTED: usize = 10;

    writeln!(f, "{heading}:")?;
    let unlisted = lines.len().saturating_sub(LISTED);
    for line in lines.take(LISTED) {
        writeln!(f, "  {line}")?;
    }
    if unlisted > 0 {
        writeln!(f, "  and {unlisted} more")?;
    }
    Ok(())
}

fn describe(record: &CsiVolumeInfo) -> String {
    let holder = match record.holder() {
        Some(vm) if record.is_retained() => format!(", in a snapshot of VM {}", vm.name),
        Some(vm) => format!(", VM {}", vm.name),
        None => String::new(),
    };
    let (claim, state) = (claim_of(record), record.status.ownership_state);
    format!("claim {claim}: {state}{holder}")
}

fn describe_freeze(freeze: &VolumeFreeze) -> String {
    let (name, spec) = (&freeze.metadata.name, &freeze.spec);
    let (node, group) = (&spec.node_name, &spec.request.group);
    format!("node {node}: VolumeFreeze {name}, of group {group}")
}
