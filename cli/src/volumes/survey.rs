//! Joins an inventory into volumes. A record knows only a disk that has left CNS: one that is
//! attached through CNS, or still waits to leave, shows only in its VM's attachment.

use std::collections::{BTreeMap, HashSet};

use volwarden_shared::{
    Key,
    api::{CsiVolumeInfo, OwnershipState},
    conditions::{self, Condition},
    markers::{DRIVER, attachment as marker},
    views::{Attachment, AttachmentVolume, ClaimStatus, PersistentVolume, VolumePhase},
};

use super::{
    ABANDONED, Inventory, Volume, Wait, faults::Faults, moves::Moves, places::Places,
    protection::Protection,
};

const PROVISIONER: &str = "volume.kubernetes.io/storage-provisioner";
/// A record's reasons that tell of an obstacle, besides those that are conditions of their own.
const OBSTACLES: [&str; 8] = [
    "AnotherController",
    "Failed",
    "HoldRefused",
    "InUse",
    "OnlyInSnapshots",
    "VCenterUnavailable",
    "VmDisconnected",
    "VmUnreadable",
];
const POLICY_NOT_RESTORED: &str = "PolicyNotRestored";

/// By claim, and then by volume id: a claim's name can be reused while its old disk is still out.
type Volumes = BTreeMap<(Key, String), Volume>;

impl Inventory {
    /// Sorted by namespace and claim.
    pub fn volumes(&self) -> Vec<Volume> {
        let mut volumes = self.persistent();
        let bound: Option<HashSet<&str>> = (self.claims.as_ref()).map(|all| {
            all.iter()
                .map(|claim| claim.spec.volume_name.as_str())
                .collect()
        });
        for record in &self.records {
            let claim = Key::new(&record.metadata.namespace, &record.spec.pvc_name);
            let key = (claim, record.spec.volume_id.clone());
            // The record of a disk in CNS can outlive the binding that it names.
            let current = record.is_out_of_cns() || volumes.contains_key(&key);
            let is_claimed = || {
                bound
                    .as_ref()
                    .is_none_or(|all| all.contains(record.spec.pv_name.as_str()))
            };
            if current || self.persistent_volumes.is_none() && is_claimed() {
                volumes.insert(key, recorded(record));
            }
        }
        for attachment in &self.attachments {
            add_attachment(&mut volumes, attachment);
        }
        self.add_claims(&mut volumes);

        let protection = Protection::of(self);
        let paused = self.vms.iter().filter(|vm| vm.is_paused());
        let paused: HashSet<Key> = paused.map(|vm| vm.metadata.key()).collect();
        let failures = self.sync_failures();
        let (places, faults) = (Places::of(self), self.audited.as_ref().map(Faults::of));
        let moves = Moves::of(self);
        let complete = |mut volume: Volume| {
            protection.note(&mut volume);
            note_pauses(&mut volume, &paused);
            if !volume.is_out_of_cns() && volume.reason != ABANDONED {
                volume
                    .waits
                    .extend(failures.get(volume.volume_id.as_str()).cloned());
            }
            // A finding or a move comes before the failing attach that it explains.
            let own = std::mem::take(&mut volume.waits);
            places.note(&mut volume);
            let symptoms = std::mem::replace(&mut volume.waits, own);
            if let Some(faults) = &faults {
                faults.note(&mut volume);
            }
            moves.note(&mut volume);
            volume.waits.extend(symptoms);
            if let Some(first) = volume.waits.first() {
                (volume.reason, volume.message) = (first.reason.clone(), volume.describe(first));
            }
            volume
        };
        volumes.into_values().map(complete).collect()
    }

    fn persistent(&self) -> Volumes {
        let out = self.records.iter().filter(|record| record.is_out_of_cns());
        let out: HashSet<&str> = out.map(|record| record.spec.pv_name.as_str()).collect();
        let all = self.persistent_volumes.iter().flatten();
        all.filter(|pv| !out.contains(pv.metadata.name.as_str()))
            .filter_map(|pv| in_cns(pv))
            .filter(|volume| self.namespace.is_empty() || volume.namespace == self.namespace)
            .map(|volume| ((volume.key(), volume.volume_id.clone()), volume))
            .collect()
    }

    /// Adds the claims that nothing else tells of, since their PersistentVolumes are hidden or gone.
    fn add_claims(&self, volumes: &mut Volumes) {
        let all = self.persistent_volumes.iter().flatten();
        let foreign: HashSet<&str> = (all.filter(|pv| pv.volume_id().is_none()))
            .map(|pv| pv.metadata.name.as_str())
            .collect();
        for claim in self.claims.iter().flatten() {
            let (key, name) = (claim.metadata.key(), &claim.spec.volume_name);
            if name.is_empty() || foreign.contains(name.as_str()) {
                continue;
            }
            let from_here = volumes.range_mut((key.clone(), String::new())..);
            let known = (from_here.take_while(|((of, _), _)| *of == key))
                .map(|(_, volume)| volume)
                .find(|it| it.persistent_volume.is_empty() || it.persistent_volume == *name);
            let provisioner = claim.metadata.annotation(PROVISIONER);
            let is_hidden =
                self.persistent_volumes.is_none() && provisioner.is_none_or(|it| it == DRIVER);
            if let Some(volume) = known {
                volume.persistent_volume.clone_from(name);
            } else if is_hidden || claim.is_protected() {
                let volume = Volume {
                    namespace: key.namespace.clone(),
                    claim: key.name.clone(),
                    persistent_volume: name.clone(),
                    reason: "Unchecked".to_owned(),
                    message: "no VirtualMachine has it, and you may not read its PersistentVolume"
                        .to_owned(),
                    ..Volume::default()
                };
                volumes.insert((key, String::new()), volume);
            }
        }
    }
}

fn in_cns(pv: &PersistentVolume) -> Option<Volume> {
    // A disk that may be out of CNS stays in its claim's namespace, as its record would.
    let claim = pv
        .claim_key()
        .filter(|_| pv.status.phase == VolumePhase::Bound || pv.is_protected())
        .or_else(|| Some(Key::new(pv.holder()?.namespace, "")));
    let (reason, message) = match claim {
        Some(_) => ("InCns", "the CSI driver manages the volume"),
        None => ("Unclaimed", "no claim is bound to the volume"),
    };
    let Key { namespace, name } = claim.unwrap_or_default();
    Some(Volume {
        namespace,
        claim: name,
        persistent_volume: pv.metadata.name.clone(),
        volume_id: pv.volume_id().or(pv.in_tree_path())?.to_owned(),
        state: Some(OwnershipState::CsiManaged),
        reason: reason.to_owned(),
        message: message.to_owned(),
        ..Volume::default()
    })
}

fn recorded(record: &CsiVolumeInfo) -> Volume {
    let holder = record.holder().map(|vm| vm.name);
    let new = Condition::new(CsiVolumeInfo::READY, true, "InCns", "CNS has the volume");
    let ready = record.ready().unwrap_or(&new);
    // What needs a person is also a condition of its own.
    let blocked = conditions::holds(&record.status.conditions, &ready.reason)
        || OBSTACLES.contains(&ready.reason.as_str());
    let policy = conditions::find(&record.status.conditions, POLICY_NOT_RESTORED)
        .filter(|policy| policy.holds())
        .map(|policy| Wait::new("", POLICY_NOT_RESTORED, &policy.message, true));
    let waiting = (!ready.holds() && ready.reason != ABANDONED).then(|| {
        Wait::new(
            holder.unwrap_or_default(),
            &ready.reason,
            &ready.message,
            blocked,
        )
    });
    Volume {
        namespace: record.metadata.namespace.clone(),
        claim: record.spec.pvc_name.clone(),
        persistent_volume: record.spec.pv_name.clone(),
        volume_id: record.spec.volume_id.clone(),
        state: Some(record.status.ownership_state),
        since: record.status.since,
        holders: holder.into_iter().map(str::to_owned).collect(),
        reason: ready.reason.clone(),
        message: ready.message.clone(),
        waits: waiting.into_iter().chain(policy).collect(),
        ..Volume::default()
    }
}

fn add_attachment(volumes: &mut Volumes, attachment: &Attachment) {
    let (namespace, vm) = (&attachment.metadata.namespace, &attachment.metadata.name);
    let entries = attachment
        .status
        .volumes
        .iter()
        .map(|entry| &entry.persistent_volume_claim);
    let asked: Vec<&str> = attachment
        .spec
        .volumes
        .iter()
        .map(AttachmentVolume::claim_name)
        .collect();
    for entry in entries.clone() {
        if !conditions::holds(&entry.conditions, marker::VOLUME_DETACHED) {
            let claim = Key::new(namespace, &entry.claim_name);
            let wanted = asked.contains(&entry.claim_name.as_str());
            add_entry(
                volume_of(volumes, claim, &entry.cns_volume_id),
                vm,
                entry,
                wanted,
            );
        }
    }
    for claim in asked {
        if !entries.clone().any(|entry| entry.claim_name == claim) {
            let unanswered =
                Wait::new(vm, "Pending", "waiting for the reconciler to answer", false);
            add_wait(
                volume_of(volumes, Key::new(namespace, claim), ""),
                unanswered,
            );
        }
    }
}

/// An empty id stands for whichever volume the claim has.
fn volume_of<'a>(volumes: &'a mut Volumes, claim: Key, id: &str) -> &'a mut Volume {
    let next = volumes.range((claim.clone(), String::new())..).next();
    let known = next
        .map(|(key, _)| key)
        .filter(|key| id.is_empty() && key.0 == claim);
    let key = known
        .cloned()
        .unwrap_or_else(|| (claim.clone(), id.to_owned()));
    volumes.entry(key).or_insert_with(|| Volume {
        namespace: claim.namespace,
        claim: claim.name,
        volume_id: id.to_owned(),
        state: (!id.is_empty()).then_some(OwnershipState::CsiManaged),
        ..Volume::default()
    })
}

fn add_entry(volume: &mut Volume, vm: &str, entry: &ClaimStatus, wanted: bool) {
    let find = |kind| conditions::find(&entry.conditions, kind);
    // The stock controller names no method, and has only the one.
    let method = find(marker::ATTACH_METHOD);
    let through_cns = method.is_none_or(|method| method.reason == marker::CNS_ATTACH);
    let attached = conditions::holds(&entry.conditions, marker::VOLUME_ATTACHED);
    if attached && through_cns && !volume.is_out_of_cns() {
        volume.holders.push(vm.to_owned());
        "AttachedThroughCns".clone_into(&mut volume.reason);
        volume.message = match method {
            Some(method) => format!("VM {vm} has the disk; {}", method.message),
            None => format!("VM {vm} has the disk through CNS"),
        };
    }

    let outcomes = [marker::VOLUME_DETACHED, marker::VOLUME_ATTACHED].map(find);
    let holds = volume.holders.iter().any(|holder| holder == vm);
    let told = volume.waits.iter().any(|wait| wait.vm == vm);
    let waiting = match outcomes
        .into_iter()
        .flatten()
        .find(|outcome| !outcome.holds())
    {
        Some(outcome) => refused(vm, outcome),
        None if told || wanted == (attached && holds) => return,
        None if wanted => Wait::new(vm, "Attaching", "the disk is on its way to the VM", false),
        None => Wait::new(vm, "Detaching", "the disk is leaving the VM", false),
    };
    add_wait(volume, waiting);
}

/// VM Operator knows only a few reasons, so the reconciler puts the precise one before the message.
fn refused(vm: &str, outcome: &Condition) -> Wait {
    let is_word = |text: &str| {
        text.starts_with(char::is_uppercase) && text.chars().all(char::is_alphanumeric)
    };
    let precise = outcome
        .message
        .split_once(": ")
        .filter(|(reason, _)| is_word(reason));
    let (reason, message) = precise.unwrap_or((&outcome.reason, &outcome.message));
    Wait::new(vm, reason, message, outcome.reason != "InProgress")
}

fn note_pauses(volume: &mut Volume, paused: &HashSet<Key>) {
    let mut vms = volume.holders.clone();
    vms.retain(|vm| paused.contains(&Key::new(&volume.namespace, vm)));
    for vm in vms {
        let message = "work on the VM is paused; `kubectl volwarden resume` restarts it";
        add_wait(volume, Wait::new(&vm, "Paused", message, false));
    }
}

/// The record and the attachment often tell of the same wait.
fn add_wait(volume: &mut Volume, new: Wait) {
    let mut waits = volume.waits.iter_mut();
    match waits.find(|old| old.vm == new.vm && old.reason == new.reason) {
        Some(old) => old.blocked |= new.blocked,
        None => volume.waits.push(new),
    }
}
