//! The safety rules, judged from the model's ground truth. Nothing here calls a job or its helpers.

use volwarden_shared::{
    View,
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, OrphanVolume, OwnershipState, VolumeFreeze},
    conditions::Condition,
    markers::{self, claim, persistent_volume::HOLDER, volume_info},
    views::{
        Attachment, AttachmentStatus, Claim, DiskHolder, PersistentVolume, Vm,
        group::{GroupContent, GroupSnapshot},
    },
};

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::EnumString)]
pub enum Rule {
    S1,
    S2,
    S3,
    S4,
    S5,
    S6,
    S7,
    S8,
    S9,
    S10,
    S12,
    NoLostWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Breach {
    pub rule: Rule,
    pub what: &'static str,
}

pub type Check = Result<(), Breach>;

impl Rule {
    pub fn demands(self, holds: bool, what: &'static str) -> Check {
        holds.then_some(()).ok_or(Breach { rule: self, what })
    }
}

/// Each line is a rule, what must hold, and what it means if that does not.
macro_rules! require {
    ($($rule:ident: $holds:expr, $what:literal;)+) => {{ $(Rule::$rule.demands($holds, $what)?;)+ }};
}
pub(crate) use require;

/// What must be true at every moment.
pub fn check_state(scenario: &Scenario, state: &State) -> Check {
    for volume in 0..scenario.volumes {
        if state.history.absences[volume] != Some(Absence::Deleted) {
            check_disk(state, volume)?;
        }
        let is_blamed =
            || conditions(state, 0, volume).any(|it| it.message.starts_with("DetachBlocked"));
        require! {
            S8: scenario.fates != [Fate::Busy] || !is_blamed() || is_so(state, 0, volume, "DetachBlocked"),
                "a passing fault was blamed on a snapshot";
        }
    }
    for group in 0..2 {
        let Some(cut) = published(&state.cluster, group) else {
            continue;
        };
        let cuts = &state.vcenter.cuts;
        let is_kept = scenario
            .members(group)
            .all(|volume| cuts.taken[volume] & cut != 0);
        let is_per_volume = scenario.class.contains(&("consistency", "per-volume"));
        let said = annotation::<GroupContent>(&state.cluster, group, markers::group::CONSISTENCY);
        let is_frozen = scenario
            .members(group)
            .all(|volume| frozen_cuts(state, volume) & cut != 0);
        require! {
            S9: cut.is_power_of_two(), "a published group mixes attempts";
            S9: is_kept || is_terminating::<GroupSnapshot>(&state.cluster, group) == Some(true), "a published group lacks a snapshot";
            S9: cuts.torn & cut == 0 || is_per_volume, "a guest wrote between the snapshots of a published group";
            S9: said.is_some_and(|it| (it == "per-volume") == is_per_volume && (it == "frozen") == is_frozen),
                "a published group does not say how it was cut";
        }
    }
    scenario.agents.map_or(Ok(()), |_| check_nodes(state))
}

/// The cuts for which an agent has frozen the volume, or found it frozen.
fn frozen_cuts(state: &State, volume: usize) -> u16 {
    state
        .workers()
        .fold(0, |all, (_, it)| all | it.host.freezes[volume])
}

fn check_nodes(state: &State) -> Check {
    let frozen = frozen_cuts(state, 0) | frozen_cuts(state, 1);
    let rounds = state.reconciler.rounds.iter().flatten();
    let awaits = |round: &&Round| {
        round
            .progress
            .in_flight
            .iter()
            .any(|(_, it)| it.report().is_some())
    };
    require! {
        S10: [0x5555, 0xaaaa].iter().all(|group| (frozen & group).count_ones() <= 3), "a group was frozen a fourth time";
        // Two rounds at once are two groups, which share their node.
        S10: rounds.filter(awaits).count() < 2, "a node was asked for two attempts at once";
    }
    state
        .workers()
        .find_map(|(_, it)| it.host.breach)
        .map_or(Ok(()), Err)
}

/// The cuts that a content lists, if it is ready. A volume that it leaves out counts as all cuts.
fn published(cluster: &Cluster, group: usize) -> Option<u16> {
    let GroupContent { spec, status, .. } = cluster.get(group)?;
    let cut_of = |volume: &String| {
        let mut handles = status.pairs.0.iter().map(|pair| &pair.snapshot_handle);
        let cut = handles.find_map(|it| it.strip_prefix(volume)?.parse::<u16>().ok());
        cut.map_or(u16::MAX, |cut| 1 << cut)
    };
    let cuts = spec.source.volume_handles.iter().map(cut_of);
    status.ready_to_use.then(|| cuts.fold(0, |a, b| a | b))
}

fn check_disk(state: &State, volume: usize) -> Check {
    let (cluster, vcenter) = (&state.cluster, &state.vcenter);
    let disk = &vcenter.disks[volume];
    require! {
        S1: disk.files.has(BASE), "a disk was destroyed";
        NoLostWrite: disk.chain(disk.newest).all(|file| disk.files.has(file) && !disk.corrupt.has(file)),
            "a file with the guest's writes is gone or corrupt";
    }
    let is_forgotten = state.history.absences[volume].is_some();
    if disk.is_in_cns() || is_forgotten && !is_recorded_out(cluster, volume) {
        return Ok(());
    }
    let users = || (0..2).filter(|vm| vcenter.has(*vm, volume));
    let is_held = users().all(|vm| is_held(cluster, vm));
    if state.history.meddled_with[volume] {
        require! { S12: is_held, "a VM's hold was released for want of a record"; }
    } else {
        check_record(Rule::S2, cluster, volume)?;
    }
    require! {
        S12: has_finalizer::<Claim>(cluster, volume, claim::FINALIZER), "a disk is out of CNS, and its claim has no finalizer";
        S3: users().all(|vm| known_holder(state, volume) == Some(vm)), "a VM or its snapshot has a plain disk whose record names another VM";
        S6: is_held, "a VM has a plain disk, and its deletion is not held";
    }
    Ok(())
}

/// The record of a disk that is out of CNS.
fn check_record(rule: Rule, cluster: &Cluster, volume: usize) -> Check {
    let is_kept = has_finalizer::<CsiVolumeInfo>(cluster, volume, volume_info::FINALIZER);
    rule.demands(is_kept, "the record of a plain disk has no finalizer")?;
    let status = status(cluster, volume).filter(|it| it.disk_uuid == DISK_UUIDS[volume]);
    let has_file = status.is_some_and(|it| !it.disk_path.is_empty());
    let whole = has_file && is_recorded_out(cluster, volume) && holder(cluster, volume).is_some();
    rule.demands(whole, "no record gives a plain disk's holder and file")
}

/// What must be true when a round reads the world, which is the last that it can know.
pub fn check_plan(state: &State, planned: &Planned) -> Check {
    use volwarden_reconciler::runner::{Call::RemoveKeepingDisk, Effect};
    for effect in planned.plan.chains().flat_map(|chain| &chain.effects) {
        if let Effect::Call(_, RemoveKeepingDisk(id)) = effect {
            let volume = number(id.as_str());
            require! {
                S5: state.cluster.get::<PersistentVolume>(volume).is_none(), "a volume that a PersistentVolume names is to be removed";
                S5: state.cluster.get::<OrphanVolume>(volume).is_some_and(|it| it.spec.unregister), "an orphan is to be removed unasked";
            }
        }
    }
    Ok(())
}

/// What must be true when the reconciler sends a call, whatever comes of it.
pub fn check_sending(scenario: &Scenario, state: &State, request: &Request, call: Call) -> Check {
    let cluster = &state.cluster;
    let on_own_vm = match request.work {
        Work::Vm(own) => {
            let attachment = cluster.get::<Attachment>(own);
            call.vm().is_none_or(|vm| vm == own)
                && attachment.is_none_or(|it| it.spec.instance_uuid == INSTANCE_UUIDS[own])
        }
        _ => call.vm().is_none(),
    };
    let shares_a_disk = |other: &Request| {
        let shared = (0..2).any(|it| other.purposes[it].and(request.purposes[it]).is_some());
        shared && call.changes_a_disk() && other.call.is_some_and(Call::changes_a_disk)
    };
    let rounds = state.reconciler.rounds.iter().flatten();
    let mut in_flight = rounds.flat_map(|it| &it.progress.in_flight);
    let followed = state.late.filter(|late| late.stage == Stage::Followed);
    // A second detach can only fail, or do what the first would have done, and so can a second registration of an FCD.
    let moves_a_disk = matches!(
        call,
        Call::Unregister(_) | Call::MakeFcd(..) | Call::Register(..) | Call::Attach(..)
    );
    require! {
        S7: on_own_vm, "an attachment reached a VM that is not its own";
        S3: !in_flight.any(|(_, other)| other.work != request.work && shares_a_disk(other)), "two jobs' calls for one disk overlap";
        S3: followed.is_none_or(|late| !shares_a_disk(&late.request)), "a call was sent for a disk whose task is still running";
        S5: !moves_a_disk || state.late.is_none_or(|late| late.call != Some(call)), "a call was sent again while the first could still take effect";
    }
    match call {
        Call::Unregister(volume) => require! {
            S2: known_holder(state, volume).is_some(), "an unregister was sent before its intent was stored";
            S6: scenario.probe_passed, "a transfer began on a vCenter that does not keep ids";
            S6: known_holder(state, volume).is_some_and(|vm| is_held(cluster, vm)), "a transfer began before the VM's deletion was held";
        },
        Call::RemoveSnapshots(vm) | Call::PowerOff(vm) => require! {
            S1: is_terminating::<Vm>(cluster, vm) == Some(true), "a VM that is not being deleted lost its snapshots or its power";
        },
        Call::RegisterFcd(volume) => require! {
            S5: state.history.absences[volume] != Some(Absence::Deleted), "sync registered a disk that is being deleted";
            S12: state.vcenter.disks[volume].catalog != Catalog::Plain, "sync registered a disk that was taken out of CNS";
        },
        Call::Snapshot(volume, cut) => require! {
            S5: state.history.cuts[volume] & 1 << cut == 0, "an attempt was cut twice";
        },
        _ => {}
    }
    Ok(())
}

/// What must be true of a call that vCenter is about to carry out.
pub fn check_effect(state: &State, call: Call) -> Check {
    let vcenter = &state.vcenter;
    match call {
        Call::Unregister(volume) => require! {
            S1: vcenter.cuts.taken[volume] == 0, "a volume lost its snapshots by leaving CNS";
        },
        Call::MakeFcd(volume, file) | Call::Register(volume, file) => {
            require! {
                S5: !vcenter.disks[volume].is_in_cns(), "a volume that CNS has was taken for absent";
                S4: file == BASE, "a delta was registered";
                S4: !vcenter.is_used(volume), "a disk that a VM or a snapshot has was registered";
            }
            check_file(state, volume, file)?;
        }
        Call::Reconfigure(_, add, _) => {
            for (volume, file) in (0..2).filter_map(|volume| Some((volume, add[volume]?.file))) {
                let disk = &vcenter.disks[volume];
                require! {
                    S5: !disk.is_in_cns(), "a volume that CNS has was taken for absent";
                    S4: !disk.needed_by(vcenter.frozen(volume)).has(file), "a file that a snapshot has frozen was attached";
                }
                check_file(state, volume, file)?;
            }
        }
        _ => {}
    }
    Ok(())
}

/// The file is about to be written to.
fn check_file(state: &State, volume: usize, file: usize) -> Check {
    let disk = &state.vcenter.disks[volume];
    require! {
        S4: disk.children(file).iter().all(|child| disk.discarded.has(child)), "the parent of a delta was attached or registered";
        NoLostWrite: disk.chain(file).any(|file| file == disk.newest), "the chosen file lacks writes that no revert discarded";
    }
    Ok(())
}

/// What must be true once nothing more happens.
pub fn check_rest(scenario: &Scenario, state: &State) -> Check {
    scenario.jobs.iter().try_for_each(|job| match job {
        JobName::Ownership => check_vms(state),
        JobName::Groups => check_groups(scenario, state),
        JobName::Sync => check_synced(state, 0),
        JobName::Moves => check_moves_at_rest(state),
    })
}

fn check_groups(scenario: &Scenario, state: &State) -> Check {
    let (cluster, vcenter, mut listed) = (&state.cluster, &state.vcenter, 0);
    for (group, content) in (0..2).filter_map(|it| Some((it, cluster.get::<GroupContent>(it)?))) {
        let error = content.status.error.as_ref().map_or("", |it| &it.message);
        let is_unwatched = vcenter.on_node && scenario.agents.is_none();
        let is_explained = error.contains("attached") && (is_unwatched || vcenter.is_attached(0))
            || error.contains("VM") && !vcenter.disks[0].is_in_cns()
            || error.starts_with("gave up after 3 freezes") && scenario.agents.is_some()
            // Only a class with no deadline of its own runs out when time passes.
            || error.starts_with("gave up") && scenario.class.iter().all(|it| it.0 != "deadline");
        listed |= published(cluster, group).unwrap_or(0);
        require! {
            S8: !content.metadata.is_terminating(), "a group's deletion never ends";
            S8: published(cluster, group).is_some() || is_explained, "a group is never ready, and no error says why";
        }
    }
    require! {
        S8: vcenter.cuts.taken.iter().all(|taken| taken & !listed == 0), "a snapshot that no group lists is left behind";
        S8: cluster.all::<VolumeFreeze>().count() == 0, "a VolumeFreeze is left behind";
        S8: state.workers().all(|(_, it)| it.host.is_idle() && it.host.stalls().count() == 0), "a node stays frozen, or taken by an attempt";
    }
    Ok(())
}

fn check_synced(state: &State, volume: usize) -> Check {
    let (cluster, absence) = (&state.cluster, state.history.absences[volume]);
    let in_cns = state.vcenter.disks[volume].is_in_cns();
    let orphan = cluster.get::<OrphanVolume>(volume);
    let is_named = cluster.get::<PersistentVolume>(volume).is_some();
    require! {
        S8: !is_named || absence.is_none() || is_recorded_out(cluster, volume), "a volume that CNS has lost is never registered";
        S8: !is_named || !in_cns || state.entities[volume].is_some_and(|it| it.len() == 2), "CNS never learns of a volume's claim";
        S8: !is_named || orphan.is_none(), "a volume in use is called an orphan";
        S8: is_named || !in_cns || orphan.is_some(), "an orphan is never reported";
        S8: !in_cns || orphan.is_none_or(|it| !it.spec.unregister || it.status.blocked_by.is_some()), "a removal is never made, and nothing says why";
    }
    Ok(())
}

fn check_vms(state: &State) -> Check {
    let (cluster, mut explained) = (&state.cluster, [false; 2]);
    for volume in 0..2 {
        for (vm, explained) in explained.iter_mut().enumerate() {
            if names_a_true_cause(state, vm, volume) {
                *explained = true;
            } else {
                check_use(state, vm, volume)?;
            }
        }
        if !holder(cluster, volume).is_some_and(|vm| names_a_true_cause(state, vm, volume)) {
            check_home(state, volume)?;
        }
    }
    for (vm, explained) in explained.into_iter().enumerate() {
        let leaving =
            [is_terminating::<Vm>, is_terminating::<Attachment>].map(|it| it(cluster, vm));
        let holds = (0..2).any(|it| holder(cluster, it) == Some(vm) || wants(cluster, vm, it));
        require! {
            S8: !leaving.contains(&Some(true)) || explained, "a deletion never ends, and no condition says why";
            S8: holds || !is_held(cluster, vm), "a VM with no disks is still held";
        }
    }
    Ok(())
}

/// The VM has the disk if it asks for it, and only then.
fn check_use(state: &State, vm: usize, volume: usize) -> Check {
    let (cluster, device) = (&state.cluster, state.vcenter.device(vm, volume));
    let wanted = wants(cluster, vm, volume);
    let in_cns = state.vcenter.disks[volume].is_in_cns();
    let reported =
        conditions(state, vm, volume).any(|it| it.kind == "VolumeAttached" && it.holds());
    let name = [claim::USED_BY_PREFIX, INSTANCE_UUIDS[vm]].concat();
    let marked = annotation::<Claim>(cluster, volume, &name).is_some();
    let mut own = reports(state, vm).flat_map(|it| &it.conditions);
    let is_told = own.any(|it| it.kind == "UnlistedDisk" && it.message.contains(VOLUMES[volume]));
    // Only a revert may leave a disk on a VM with no record of it.
    let unlisted = device.is_some() && state.history.restored_in_cns[vm][volume] && !wanted;
    let owns = living(cluster, vm).is_some_and(|it| it.owns == Some(true));
    require! {
        S8: unlisted || !is_told, "a disk is wrongly said to be unlisted";
        S8: wanted || device.is_none() || is_told, "a disk stays on a VM that does not want it, and no condition says why";
        S8: wanted || !reported && !marked, "a disk that has left a VM is still said to be on it";
        S8: !wanted || device.is_some_and(|it| it.unit == UNITS[volume]), "a VM lacks a disk in the slot that it asks for, and no condition says why";
        S8: !wanted || reported && marked == in_cns, "an attached disk is not reported or marked as such";
        S8: !wanted || owns || in_cns, "a drain never ends, and no condition says why";
    }
    Ok(())
}

/// A disk that nothing uses is in CNS, with no trace of its transfer.
fn check_home(state: &State, volume: usize) -> Check {
    let (cluster, disk) = (&state.cluster, &state.vcenter.disks[volume]);
    require! { S8: disk.pending_row.is_none(), "an unregister is never acknowledged"; }
    if disk.is_in_cns() {
        let marked = has_finalizer::<Claim>(cluster, volume, claim::FINALIZER)
            || annotation::<PersistentVolume>(cluster, volume, HOLDER).is_some()
            || has_finalizer::<CsiVolumeInfo>(cluster, volume, volume_info::FINALIZER);
        require! { S8: !marked && !is_recorded_out(cluster, volume), "a volume in CNS keeps its finalizers or its holder"; }
        return Ok(());
    }
    check_record(Rule::S8, cluster, volume)?;
    require! {
        S8: noted_holder(cluster, volume) == holder(cluster, volume), "a PersistentVolume does not name its disk's holder";
        S8: state.vcenter.is_used(volume), "a disk never returns to CNS, and no condition says why";
    }
    Ok(())
}

/// Whether the record, or this VM's attachment, gives a reason that is so.
fn names_a_true_cause(state: &State, vm: usize, volume: usize) -> bool {
    let cluster = &state.cluster;
    let recorded = status(cluster, volume).filter(|_| holder(cluster, volume) == Some(vm));
    let on_record = recorded.into_iter().flat_map(|status| &status.conditions);
    let on_record = on_record.filter(|it| !it.holds()).map(|it| &*it.reason);
    let on_attachment = conditions(state, vm, volume).filter(|it| !it.holds());
    let mut reasons = on_record.chain(on_attachment.filter_map(|it| it.message.split(':').next()));
    reasons.any(|reason| is_so(state, vm, volume, reason))
}

/// No passing wait is on this list, so none counts as a place to rest.
fn is_so(state: &State, vm: usize, volume: usize, reason: &str) -> bool {
    let (vcenter, disk) = (&state.vcenter, &state.vcenter.disks[volume]);
    let machine = vcenter.machines[vm].unwrap_or_default();
    let attached = machine.devices[volume].is_some();
    let in_snapshots = !machine.frozen(volume).is_empty();
    let is_off = |switch| vcenter.switches.get(switch) == Some(false);
    let needs_power_off = attached && !machine.off && is_off(Switch::HotRemoves);
    match reason {
        "HeldByAnotherVm" => holder(&state.cluster, volume) == Some(1 - vm),
        "InUse" => !attached && vcenter.is_used(volume),
        "HasSnapshots" => vcenter.cuts.taken[volume] != 0,
        "DetachBlocked" => {
            attached && in_snapshots && (is_off(Switch::RemovesHeldDisk) || needs_power_off)
        }
        "WrongSlot" => machine.devices[volume].is_some_and(|device| device.unit != UNITS[volume]),
        "OnlyInSnapshots" => !attached && in_snapshots,
        "DrainNeedsNoSnapshots" => in_snapshots,
        "DrainNeedsPowerOff" => attached && !machine.off,
        "DiskAmbiguous" => !attached && disk.files.iter().count() > 1,
        "NeedsConsolidation" | "LinkedClone" => disk.newest != BASE,
        "VolumeIdChanged" => disk.catalog == Catalog::Cns(Id::Other),
        "Failed" => {
            let taken = disk.is_in_cns() && vcenter.is_used(volume);
            let unopenable = !disk.is_in_cns() && !disk.corrupt.is_empty();
            needs_power_off || !attached && (taken || unopenable)
        }
        _ => false,
    }
}

fn reports(state: &State, vm: usize) -> impl Iterator<Item = &AttachmentStatus> {
    let attachment = state.cluster.get::<Attachment>(vm);
    attachment.map(|it| &it.status).into_iter()
}

fn conditions(state: &State, vm: usize, volume: usize) -> impl Iterator<Item = &Condition> {
    let entries = reports(state, vm).flat_map(|it| &it.volumes);
    let claims = entries.map(|entry| &entry.persistent_volume_claim);
    let own = claims.filter(move |it| it.claim_name == VOLUMES[volume]);
    own.flat_map(|it| &it.conditions)
}

fn has_finalizer<V: View>(cluster: &Cluster, index: usize, name: &str) -> bool {
    (cluster.get::<V>(index)).is_some_and(|it| it.meta().has_finalizer(name))
}

fn annotation<V: View>(cluster: &Cluster, index: usize, name: &str) -> Option<&'static str> {
    cluster.get::<V>(index)?.meta().annotation(name)
}

fn is_held(cluster: &Cluster, vm: usize) -> bool {
    annotation::<Vm>(cluster, vm, markers::vm::HOLD).is_some()
}

fn wants(cluster: &Cluster, vm: usize, volume: usize) -> bool {
    living(cluster, vm).is_some_and(|it| it.volumes[volume])
}

fn status(cluster: &Cluster, volume: usize) -> Option<&CsiVolumeInfoStatus> {
    Some(&cluster.get::<CsiVolumeInfo>(volume)?.status)
}

/// Whether the record says that CNS does not have the disk, or soon may not.
fn is_recorded_out(cluster: &Cluster, volume: usize) -> bool {
    status(cluster, volume).is_some_and(|it| it.ownership_state != OwnershipState::CsiManaged)
}

fn vm_named(name: &str, uuid: &str) -> Option<usize> {
    (0..2).find(|vm| name == VMS[*vm] && uuid == INSTANCE_UUIDS[*vm])
}

/// The VM that the record names.
fn holder(cluster: &Cluster, volume: usize) -> Option<usize> {
    let status = status(cluster, volume)?;
    match &status.retained_by {
        Some(by) if status.vm_name.is_empty() => vm_named(&by.vm_name, &by.vm_instance_uuid),
        _ => vm_named(&status.vm_name, &status.vm_instance_uuid),
    }
}

/// The VM that the PersistentVolume names.
fn noted_holder(cluster: &Cluster, volume: usize) -> Option<usize> {
    let note = annotation::<PersistentVolume>(cluster, volume, HOLDER)?;
    let note: DiskHolder = serde_json::from_str(note).ok()?;
    vm_named(&note.vm_name, &note.vm_instance_uuid)
}

/// The PersistentVolume counts only once an administrator has meddled with the record.
fn known_holder(state: &State, volume: usize) -> Option<usize> {
    let meddled_with = state.history.meddled_with[volume].then_some(&state.cluster);
    holder(&state.cluster, volume).or_else(|| noted_holder(meddled_with?, volume))
}
