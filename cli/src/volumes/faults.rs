//! What the audit says of a volume: its own findings, and those of its nodes and its datastore.

use std::collections::HashMap;

use itertools::{Itertools, chain};
use volwarden_shared::api::{Check, Finding, Unchecked};

use super::{Machine, Volume, Wait};
use crate::findings::{Audited, Brief, describe_unchecked};

/// What ties a finding to a volume.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Tie {
    VolumeId,
    PersistentVolume,
    Node,
    Datastore,
    Claim,
}

pub(super) struct Faults<'a> {
    audited: &'a Audited,
    findings: HashMap<Tie, HashMap<&'a str, Vec<&'a Finding>>>,
}

/// A finding about one volume names its node and datastore too, without being about them.
fn ties(finding: &Finding) -> Vec<(Tie, &str)> {
    let subject = &finding.spec.subject;
    if !subject.volume_id.is_empty() {
        return vec![
            (Tie::VolumeId, subject.volume_id.as_str()),
            (Tie::PersistentVolume, subject.persistent_volume.as_str()),
        ];
    }
    // These are all that ties it for a user who may not read PersistentVolumes.
    let claims = (finding.status.claims.iter()).map(|it| (Tie::Claim, it.as_str()));
    let places = [
        (Tie::Node, subject.node.as_str()),
        (Tie::Datastore, subject.datastore.as_str()),
    ];
    chain!(places, claims).collect()
}

impl<'a> Faults<'a> {
    pub fn of(audited: &'a Audited) -> Self {
        let mut findings: HashMap<_, HashMap<_, Vec<_>>> = HashMap::new();
        for finding in &audited.findings {
            for (tie, name) in ties(finding).into_iter().filter(|(_, it)| !it.is_empty()) {
                let of_tie = findings.entry(tie).or_default();
                of_tie.entry(name).or_default().push(&**finding);
            }
        }
        Self { audited, findings }
    }

    fn by(&self, tie: Tie, name: &str) -> Vec<&'a Finding> {
        let found = self.findings.get(&tie).and_then(|all| all.get(name));
        found.cloned().unwrap_or_default()
    }

    pub fn note(&self, volume: &mut Volume) {
        let mut all = self.by(Tie::VolumeId, &volume.volume_id);
        all.extend(self.by(Tie::PersistentVolume, &volume.persistent_volume));
        for finding in &all {
            correct_vms(&mut volume.vms, finding);
        }
        let nodes = chain!(&volume.nodes, volume.vms.iter().map(|vm| &vm.node));
        all.extend(nodes.flat_map(|node| self.by(Tie::Node, node)));
        all.extend(self.by(Tie::Datastore, &volume.datastore));
        all.extend(self.by(Tie::Claim, &volume.key().to_string()));
        volume.findings = Brief::worst_first(all);

        for vm in volume.vms.iter_mut().filter(|vm| vm.name.is_empty()) {
            let mut subjects = volume.findings.iter().map(|it| &it.subject);
            let named = subjects.find(|it| it.node == vm.node && !it.vm.is_empty());
            vm.name = named.map(|it| it.vm.clone()).unwrap_or_default();
        }
        for error in volume.findings.iter().filter(|it| it.is_error()) {
            let status = &error.status;
            let doubt = if status.confirmed {
                ""
            } else {
                " (unconfirmed)"
            };
            let message = format!("{}{doubt}", status.evidence);
            let wait = Wait::new("", &error.reason(), &message, status.confirmed);
            volume.waits.push(wait);
        }
        volume.not_checked = self.not_checked(volume);
    }

    fn not_checked(&self, volume: &Volume) -> Vec<String> {
        let unchecked = self
            .audited
            .unchecked()
            .filter(|it| may_concern(it, volume));
        let unchecked =
            unchecked.map(|it| format!("the audit could not check {}", describe_unchecked(it)));
        let pass = self.audited.pass.as_ref();
        let is_new = pass.is_some_and(|pass| volume.created_at > Some(pass.started_at));
        let new = is_new.then(|| "the volume is newer than the last audit".to_owned());
        chain!(unchecked, new).unique().collect()
    }
}

/// What vCenter showed outranks a VolumeAttachment.
fn correct_vms(vms: &mut Vec<Machine>, finding: &Finding) {
    let subject = &finding.spec.subject;
    let is_it = |vm: &Machine| match subject.node.as_str() {
        "" => vm.name == subject.vm,
        node => vm.node == node,
    };
    match finding.spec.check {
        Check::MissingAttachment => vms.retain(|vm| !is_it(vm)),
        Check::StrayAttachment if !vms.iter().any(is_it) => vms.push(Machine {
            name: subject.vm.clone(),
            node: subject.node.clone(),
            bios_uuid: String::new(),
        }),
        _ => {}
    }
}

fn may_concern(unchecked: &Unchecked, volume: &Volume) -> bool {
    let subject = &unchecked.subject;
    let may_be_there = volume.datastore.is_empty() || volume.datastore == subject.datastore;
    if !subject.volume_id.is_empty() {
        // One entry stands for all of a datastore's disks that could not be read.
        subject.volume_id == volume.volume_id
            || subject.persistent_volume == volume.persistent_volume
            || unchecked.checks.contains(&Check::MissingDisk) && may_be_there
    } else if !subject.node.is_empty() {
        // A VM that cannot be read may have any disk that is not known to be elsewhere.
        volume.nodes.contains(&subject.node) || volume.vms.is_empty() && volume.holders.is_empty()
    } else {
        subject.datastore.is_empty() || may_be_there
    }
}
