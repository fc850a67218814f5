//! The safety rules, judged from the model's ground truth. Nothing here calls the planner or its helpers.

use crate::{
    cluster::Ownership,
    disk::{BASE, Catalog, Id},
    names::{DISK_UUIDS, UNITS, VOLUMES},
    scenario::Scenario,
    script::Op,
    state::{State, Work},
    switches::Switch,
    vcenter::Call,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::IntoStaticStr)]
pub enum Rule {
    S1,
    S2,
    S3,
    S4,
    S5,
    S6,
    S7,
    S8,
    S12,
    NoLostWrite,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Breach {
    pub rule: Rule,
    pub what: &'static str,
}

type Verdict = Result<(), Breach>;

impl Rule {
    fn demands(self, holds: bool, what: &'static str) -> Verdict {
        if holds {
            Ok(())
        } else {
            Err(Breach { rule: self, what })
        }
    }
}

/// What must be true at every moment.
pub fn check_state(state: &State, volume: usize) -> Verdict {
    let (cluster, vcenter) = (&state.cluster, &state.vcenter);
    let disk = &vcenter.disks[volume];
    Rule::S1.demands(disk.files.has(BASE), "a disk was destroyed")?;
    let readable = disk
        .chain(disk.newest)
        .all(|file| disk.files.has(file) && !disk.corrupt.has(file));
    Rule::NoLostWrite.demands(
        readable,
        "a file with the guest's writes is gone or corrupt",
    )?;
    if disk.is_in_cns() {
        return Ok(());
    }

    let holder = if state.meddled_with[volume] {
        Rule::S12.demands(
            (0..2).all(|vm| !vcenter.has(vm, volume) || cluster.is_held(vm)),
            "a VM's hold was released for want of a record",
        )?;
        cluster.holder(volume).or(cluster.noted_holder(volume))
    } else {
        check_record(state, volume)?;
        cluster.holder(volume)
    };
    Rule::S12.demands(
        cluster.claims[volume].finalizer,
        "a disk is out of CNS, and its claim has no finalizer",
    )?;

    for vm in [0, 1] {
        if vcenter.has(vm, volume) {
            Rule::S3.demands(
                holder == Some(vm),
                "a VM or its snapshot has a plain disk whose record names another VM",
            )?;
            Rule::S6.demands(
                cluster.is_held(vm),
                "a VM has a plain disk, and its deletion is not held",
            )?;
        }
    }
    Ok(())
}

/// The record of a disk that is out of CNS.
fn check_record(state: &State, volume: usize) -> Verdict {
    let cluster = &state.cluster;
    Rule::S2.demands(
        matches!(cluster.records[volume], Some(record) if record.finalizer),
        "a disk is out of CNS, and its record has no finalizer",
    )?;
    let findable = cluster.is_recorded_out(volume)
        && cluster.status(volume).is_some_and(|status| {
            status.disk_uuid == DISK_UUIDS[volume] && !status.disk_path.is_empty()
        });
    Rule::S2.demands(
        findable && cluster.holder(volume).is_some(),
        "a disk is out of CNS, and no record gives its holder and file",
    )
}

/// What must be true when the reconciler sends a call, whatever comes of it.
pub fn check_sending(scenario: &Scenario, state: &State, work: Work, call: Call) -> Verdict {
    let cluster = &state.cluster;
    let on_own_vm = match work {
        Work::Vm(own) => {
            call.vm().is_none_or(|vm| vm == own)
                && state.cluster.attachments[own].is_none_or(|attachment| attachment.machine == own)
        }
        Work::Loose(_) | Work::Departed(_) => call.vm().is_none(),
    };
    Rule::S7.demands(on_own_vm, "an attachment reached a VM that is not its own")?;
    // A second detach can only fail, or do what the first would have done.
    let moves_a_disk = matches!(
        call,
        Call::Unregister { .. }
            | Call::MakeFcd { .. }
            | Call::Register { .. }
            | Call::Attach { .. }
    );
    let repeated = moves_a_disk && state.stray.is_some_and(|stray| stray.op == Op::Call(call));
    Rule::S5.demands(
        !repeated,
        "a call was sent again while the first could still take effect",
    )?;
    match call {
        Call::Unregister { volume } => {
            let noted = cluster
                .noted_holder(volume)
                .filter(|_| state.meddled_with[volume]);
            let holder = cluster.holder(volume).or(noted);
            Rule::S2.demands(
                holder.is_some(),
                "an unregister was sent before its intent was stored",
            )?;
            Rule::S6.demands(
                scenario.probe_passed,
                "a transfer began on a vCenter that does not keep ids",
            )?;
            Rule::S6.demands(
                holder.is_some_and(|vm| cluster.is_held(vm)),
                "a transfer began before the VM's deletion was held",
            )
        }
        Call::RemoveSnapshots { vm } | Call::PowerOff { vm } => Rule::S1.demands(
            cluster.is_terminating(vm),
            "a VM that is not being deleted lost its snapshots or its power",
        ),
        _ => Ok(()),
    }
}

/// What must be true of a call that vCenter is about to carry out.
pub fn check_effect(state: &State, call: Call) -> Verdict {
    let vcenter = &state.vcenter;
    match call {
        Call::MakeFcd { volume, file } | Call::Register { volume, file } => {
            Rule::S5.demands(
                !vcenter.disks[volume].is_in_cns(),
                "a volume that CNS has was taken for absent",
            )?;
            Rule::S4.demands(file == BASE, "a delta was registered")?;
            Rule::S4.demands(
                !vcenter.is_used(volume),
                "a disk that a VM or a snapshot has was registered",
            )?;
            check_file(state, volume, file)
        }
        Call::Reconfigure { add, .. } => (0..2).try_for_each(|volume| {
            let Some(device) = add[volume] else {
                return Ok(());
            };
            Rule::S5.demands(
                !vcenter.disks[volume].is_in_cns(),
                "a volume that CNS has was taken for absent",
            )?;
            let frozen = vcenter.disks[volume]
                .needed_by(vcenter.frozen(volume))
                .has(device.file);
            Rule::S4.demands(!frozen, "a file that a snapshot has frozen was attached")?;
            check_file(state, volume, device.file)
        }),
        _ => Ok(()),
    }
}

/// The file is about to be written to.
fn check_file(state: &State, volume: usize, file: usize) -> Verdict {
    let disk = &state.vcenter.disks[volume];
    let childless = disk
        .children(file)
        .iter()
        .all(|child| disk.discarded.has(child));
    Rule::S4.demands(
        childless,
        "the parent of a delta was attached or registered",
    )?;
    let complete = disk.chain(file).any(|file| file == disk.newest);
    Rule::NoLostWrite.demands(
        complete,
        "the chosen file lacks writes that no revert discarded",
    )
}

/// What must be true once nothing more happens.
pub fn check_rest(state: &State) -> Verdict {
    let mut explained = [false; 2];
    for volume in 0..2 {
        let shortfalls = [0, 1].map(|vm| check_use(state, vm, volume));
        for (vm, shortfall) in shortfalls.into_iter().enumerate() {
            let named = names_a_true_cause(state, Some(vm), volume);
            shortfall.or_else(|breach| if named { Ok(()) } else { Err(breach) })?;
            explained[vm] |= named;
        }
        if !names_a_true_cause(state, None, volume) {
            check_home(state, volume)?;
        }
    }
    for (vm, explained) in explained.into_iter().enumerate() {
        let cluster = &state.cluster;
        let leaving = cluster.is_terminating(vm)
            || cluster.attachments[vm].is_some_and(|attachment| attachment.terminating);
        Rule::S8.demands(
            !leaving || explained,
            "a deletion never ends, and no condition says why",
        )?;
        let holds =
            (0..2).any(|volume| cluster.holder(volume) == Some(vm) || wants(state, vm, volume));
        Rule::S8.demands(
            holds || !cluster.is_held(vm),
            "a VM with no disks is still held",
        )?;
    }
    Ok(())
}

fn wants(state: &State, vm: usize, volume: usize) -> bool {
    state.cluster.vms[vm].is_some_and(|vm| !vm.terminating && vm.manifest.volumes[volume])
}

/// The VM has the disk if it asks for it, and only then.
fn check_use(state: &State, vm: usize, volume: usize) -> Verdict {
    let device = state.vcenter.device(vm, volume);
    let reported = conditions(state, vm, volume)
        .any(|condition| condition.kind == "VolumeAttached" && condition.status == "True");
    let marked = state.cluster.claims[volume].used_by[vm];
    let named = is_called_unlisted(state, vm, volume);
    // Only a revert may leave a disk on a VM with no record of it.
    let unlisted =
        device.is_some() && state.restored_in_cns[vm][volume] && !wants(state, vm, volume);
    Rule::S8.demands(unlisted || !named, "a disk is wrongly said to be unlisted")?;
    if !wants(state, vm, volume) {
        Rule::S8.demands(
            device.is_none() || named,
            "a disk stays on a VM that does not want it, and no condition says why",
        )?;
        return Rule::S8.demands(
            !reported && !marked,
            "a disk that has left a VM is still said to be on it",
        );
    }
    let in_slot = device.is_some_and(|device| device.unit == UNITS[volume]);
    Rule::S8.demands(
        in_slot,
        "a VM lacks a disk in the slot that it asks for, and no condition says why",
    )?;
    let in_cns = state.vcenter.disks[volume].is_in_cns();
    Rule::S8.demands(
        reported && marked == in_cns,
        "an attached disk is not reported or marked as such",
    )?;
    let owns = state.cluster.vms[vm].is_some_and(|vm| vm.manifest.ownership == Ownership::Owns);
    Rule::S8.demands(
        owns || in_cns,
        "a drain never ends, and no condition says why",
    )
}

fn is_called_unlisted(state: &State, vm: usize, volume: usize) -> bool {
    let statuses = state.cluster.attachments[vm]
        .iter()
        .flat_map(|attachment| &attachment.status);
    let claim = format!("{:?}", VOLUMES[volume]);
    statuses
        .flat_map(|status| &status.conditions)
        .any(|condition| condition.kind == "UnlistedDisk" && condition.message.contains(&claim))
}

/// A disk that nothing uses is in CNS, with no trace of its transfer.
fn check_home(state: &State, volume: usize) -> Verdict {
    let (cluster, disk) = (&state.cluster, &state.vcenter.disks[volume]);
    Rule::S8.demands(
        disk.pending_row.is_none(),
        "an unregister is never acknowledged",
    )?;
    if !disk.is_in_cns() {
        check_record(state, volume).map_err(|breach| Breach {
            rule: Rule::S8,
            ..breach
        })?;
        Rule::S8.demands(
            cluster.noted_holder(volume) == cluster.holder(volume),
            "a PersistentVolume does not name its disk's holder",
        )?;
        return Rule::S8.demands(
            state.vcenter.is_used(volume),
            "a disk never returns to CNS, and no condition says why",
        );
    }
    let marked = cluster.claims[volume].finalizer
        || cluster.notes[volume].is_some()
        || cluster.records[volume].is_some_and(|record| record.finalizer);
    Rule::S8.demands(
        !marked && !cluster.is_recorded_out(volume),
        "a volume in CNS keeps its finalizers or its holder",
    )
}

fn conditions(
    state: &State,
    vm: usize,
    volume: usize,
) -> impl Iterator<Item = &volwarden_shared::conditions::Condition> {
    let statuses = state.cluster.attachments[vm]
        .iter()
        .flat_map(|attachment| &attachment.status);
    let claims = statuses
        .flat_map(|status| &status.volumes)
        .map(|entry| &entry.persistent_volume_claim);
    claims
        .filter(move |claim| claim.claim_name == VOLUMES[volume])
        .flat_map(|claim| &claim.conditions)
}

/// Whether the record, or this VM's attachment, gives a reason that is so.
fn names_a_true_cause(state: &State, vm: Option<usize>, volume: usize) -> bool {
    let holder = state.cluster.holder(volume);
    let Some(vm) = vm.or(holder) else {
        return false;
    };
    let recorded = state.cluster.status(volume).filter(|_| holder == Some(vm));
    let on_record = recorded.into_iter().flat_map(|status| &status.conditions);
    let on_record = on_record
        .filter(|condition| condition.status == "False")
        .map(|condition| condition.reason.as_str());
    let on_attachment =
        conditions(state, vm, volume).filter(|condition| condition.status == "False");
    let on_attachment = on_attachment.filter_map(|condition| condition.message.split(':').next());
    on_record
        .chain(on_attachment)
        .any(|reason| is_so(state, vm, volume, reason))
}

/// No passing wait is on this list, so none counts as a place to rest.
fn is_so(state: &State, vm: usize, volume: usize, reason: &str) -> bool {
    let (vcenter, other) = (&state.vcenter, 1 - vm);
    let disk = &vcenter.disks[volume];
    let machine = vcenter.machines[vm].unwrap_or_default();
    let (attached, in_snapshots) = (
        machine.devices[volume].is_some(),
        !machine.frozen(volume).is_empty(),
    );
    let is_off = |switch| vcenter.switches.get(switch) == Some(false);
    let needs_power_off = attached && !machine.off && is_off(Switch::HotRemoves);
    match reason {
        "HeldByAnotherVm" => state.cluster.holder(volume) == Some(other),
        "InUse" => !attached && vcenter.is_used(volume),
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
