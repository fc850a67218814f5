//! Joins an inventory into volumes. A record knows only a disk that has left CNS: one that is
//! attached through CNS, or still waits to leave, shows only in its VM's attachment.

use std::collections::{BTreeMap, HashMap, HashSet};

use volwarden_shared::{
    Key,
    api::{CsiVolumeInfo, OwnershipState},
    conditions::{self, Condition},
    markers::attachment as marker,
    views::{Attachment, AttachmentVolume, ClaimStatus, PersistentVolume, VolumePhase},
};

use super::{ABANDONED, Inventory, Volume, Wait};

/// By claim, and then by volume id: a claim's name can be reused while its old disk is still out.
type Volumes = BTreeMap<(Key, String), Volume>;

impl Inventory {
    /// Sorted by namespace and claim.
    pub fn volumes(&self) -> Vec<Volume> {
        let mut volumes = self.persistent();
        for record in &self.records {
            let claim = Key::new(&record.metadata.namespace, &record.spec.pvc_name);
            let key = (claim, record.spec.volume_id.clone());
            // The record of a disk in CNS can outlive the binding that it names.
            let current = record.is_out_of_cns() || volumes.contains_key(&key);
            if current || self.persistent_volumes.is_none() {
                volumes.insert(key, recorded(record));
            }
        }
        for attachment in &self.attachments {
            add_attachment(&mut volumes, attachment);
        }

        let paused = self.vms.iter().filter(|vm| vm.is_paused());
        let paused: HashSet<Key> = paused.map(|vm| vm.metadata.key()).collect();
        let failures = self.sync_failures();
        let complete = |mut volume: Volume| {
            note_pauses(&mut volume, &paused);
            if !volume.is_out_of_cns() && volume.reason != ABANDONED {
                volume
                    .waits
                    .extend(failures.get(volume.volume_id.as_str()).cloned());
            }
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

    fn sync_failures(&self) -> HashMap<&str, Wait> {
        let full_syncs = self.full_syncs.iter().flatten();
        let passes = full_syncs.filter_map(|object| object.status.last_pass.as_ref());
        let waits = passes.flat_map(|pass| &pass.failures).map(|failure| {
            let message = format!("in the last sync pass: {}", failure.message);
            (
                failure.volume.as_str(),
                wait("", &failure.reason, &message, true),
            )
        });
        waits.collect()
    }
}

fn in_cns(pv: &PersistentVolume) -> Option<Volume> {
    let claim = pv
        .claim_key()
        .filter(|_| pv.status.phase == VolumePhase::Bound);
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
    let blocked = conditions::holds(&record.status.conditions, &ready.reason);
    let waiting = (!ready.holds() && ready.reason != ABANDONED).then(|| {
        wait(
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
        waits: waiting.into_iter().collect(),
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
            let unanswered = wait(vm, "Pending", "waiting for the reconciler to answer", false);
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
        None if wanted => wait(vm, "Attaching", "the disk is on its way to the VM", false),
        None => wait(vm, "Detaching", "the disk is leaving the VM", false),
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
    wait(vm, reason, message, outcome.reason != "InProgress")
}

fn note_pauses(volume: &mut Volume, paused: &HashSet<Key>) {
    let mut vms = volume.holders.clone();
    vms.retain(|vm| paused.contains(&Key::new(&volume.namespace, vm)));
    for vm in vms {
        let message = "work on the VM is paused; `kubectl volwarden resume` restarts it";
        add_wait(volume, wait(&vm, "Paused", message, false));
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

fn wait(vm: &str, reason: &str, message: &str, blocked: bool) -> Wait {
    Wait {
        vm: vm.to_owned(),
        reason: reason.to_owned(),
        message: message.to_owned(),
        blocked,
    }
}
