//! What users ask for, and what VM Operator does about it.

use crate::{
    cluster::{Object, Ownership, Record, Revert, Vm},
    scenario::Scenario,
    state::State,
    switches::Switch,
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UserAction {
    Attach(usize),
    Detach(usize),
    Snapshot(usize),
    DeleteSnapshot(usize),
    Revert(usize),
    Drain,
    PowerOff,
    Delete,
    ForceRecordAway(usize),
    /// A copy has no status.
    RestoreRecord(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OperatorStep {
    WriteAttachment,
    RevertDisks(usize),
    ReplaceSpec(usize),
    EmptyStatus,
    RefillStatus,
    Destroy,
    /// By the garbage collector, once the VM's object has gone.
    DeleteAttachment,
}

/// No admission rule narrows these, since safety must not depend on one.
pub fn user_actions(scenario: &Scenario, state: &State, vm: usize) -> Vec<UserAction> {
    let (Some(object), Some(machine)) = (&state.cluster.vms[vm], &state.vcenter.machines[vm])
    else {
        return Vec::new();
    };
    let meddled_with = (0..scenario.volumes).filter(|_| scenario.careless && vm == 0);
    let mut actions: Vec<_> = meddled_with
        .map(|volume| match state.cluster.records[volume] {
            Some(_) => UserAction::ForceRecordAway(volume),
            None => UserAction::RestoreRecord(volume),
        })
        .collect();
    if object.terminating {
        return actions;
    }
    actions.push(UserAction::Delete);
    actions.extend((0..scenario.volumes).map(|volume| {
        if object.manifest.volumes[volume] {
            UserAction::Detach(volume)
        } else {
            UserAction::Attach(volume)
        }
    }));
    if object.revert.is_none() {
        let free =
            (0..scenario.snapshots).find(|snapshot| state.cluster.manifests[*snapshot].is_none());
        actions.extend(free.map(UserAction::Snapshot));
        for snapshot in (0..2).filter(|snapshot| machine.snapshots[*snapshot].is_some()) {
            actions.extend([
                UserAction::DeleteSnapshot(snapshot),
                UserAction::Revert(snapshot),
            ]);
        }
    }
    if object.manifest.ownership == Ownership::Owns {
        actions.push(UserAction::Drain);
    }
    let power_matters = object.manifest.ownership == Ownership::Drains
        || state.vcenter.switches.get(Switch::HotRemoves) == Some(false);
    if power_matters && !machine.off {
        actions.push(UserAction::PowerOff);
    }
    actions
}

pub fn act(state: &mut State, vm: usize, action: UserAction) {
    match action {
        UserAction::Attach(volume) => edit(state, vm, |vm| vm.manifest.volumes[volume] = true),
        UserAction::Detach(volume) => edit(state, vm, |vm| vm.manifest.volumes[volume] = false),
        UserAction::Revert(snapshot) => edit(state, vm, |vm| {
            vm.revert = Some(Revert::Requested(snapshot));
        }),
        UserAction::Drain => edit(state, vm, |vm| vm.manifest.ownership = Ownership::Drains),
        UserAction::Delete => edit(state, vm, |vm| vm.terminating = true),
        UserAction::Snapshot(snapshot) => {
            state.cluster.manifests[snapshot] = state.cluster.vms[vm].map(|vm| vm.manifest);
            state.vcenter.take_snapshot(vm, snapshot);
            state.touch(Object::Machine(vm));
        }
        UserAction::DeleteSnapshot(snapshot) => {
            state.cluster.manifests[snapshot] = None;
            state.vcenter.remove_snapshot(vm, snapshot);
            state.touch(Object::Machine(vm));
        }
        UserAction::ForceRecordAway(volume) => meddle(state, volume, None),
        UserAction::RestoreRecord(volume) => meddle(state, volume, Some(Record::CREATED)),
        UserAction::PowerOff => {
            state.vcenter.machines[vm]
                .iter_mut()
                .for_each(|machine| machine.off = true);
        }
    }
}

fn meddle(state: &mut State, volume: usize, record: Option<Record>) {
    state.cluster.records[volume] = record;
    state.meddled_with[volume] = true;
    state.touch(Object::Record(volume));
}

/// VM Operator works on a VM in order, so it has one next step at most.
pub fn operator_step(state: &State, vm: usize) -> Option<OperatorStep> {
    let attachment = state.cluster.attachments[vm]
        .as_ref()
        .filter(|attachment| attachment.machine == vm);
    let Some(object) = &state.cluster.vms[vm] else {
        return attachment
            .filter(|attachment| !attachment.terminating)
            .map(|_| OperatorStep::DeleteAttachment);
    };
    match object.revert {
        Some(Revert::DisksChanged(snapshot)) => Some(OperatorStep::ReplaceSpec(snapshot)),
        Some(Revert::SpecReplaced) => Some(OperatorStep::EmptyStatus),
        Some(Revert::StatusEmptied) => Some(OperatorStep::RefillStatus),
        // Only the hold delays this: finalizers and attached disks do not.
        _ if object.terminating => (!object.manifest.held && state.vcenter.machines[vm].is_some())
            .then_some(OperatorStep::Destroy),
        Some(Revert::Requested(snapshot)) => Some(OperatorStep::RevertDisks(snapshot)),
        None => (attachment?.volumes != object.manifest.volumes)
            .then_some(OperatorStep::WriteAttachment),
    }
}

pub fn operate(state: &mut State, vm: usize, step: OperatorStep) {
    match step {
        OperatorStep::WriteAttachment | OperatorStep::DeleteAttachment => {
            let attachment = state.cluster.attachments[vm]
                .as_mut()
                .expect("the step needs it");
            match state.cluster.vms[vm] {
                Some(vm) => attachment.volumes = vm.manifest.volumes,
                None => attachment.terminating = true,
            }
            state.touch(Object::Attachment(vm));
        }
        OperatorStep::RevertDisks(snapshot) => {
            let before = state.vcenter;
            state.vcenter.revert(vm, snapshot);
            for volume in 0..2 {
                state.restored_in_cns[vm][volume] |= before.device(vm, volume).is_none()
                    && state.vcenter.device(vm, volume).is_some()
                    && before.disks[volume].is_in_cns();
            }
            state.touch(Object::Machine(vm));
            let object = state.cluster.vms[vm].as_mut().expect("the step needs it");
            object.revert = Some(Revert::DisksChanged(snapshot));
        }
        OperatorStep::ReplaceSpec(snapshot) => {
            let mut manifest = state.cluster.manifests[snapshot].expect("the revert has read it");
            // The webhook puts back a hold that a revert drops, and fails closed.
            manifest.held |= state.cluster.is_held(vm);
            edit(state, vm, |vm| {
                (vm.manifest, vm.revert) = (manifest, Some(Revert::SpecReplaced));
            });
        }
        OperatorStep::EmptyStatus => edit(state, vm, |vm| vm.revert = Some(Revert::StatusEmptied)),
        OperatorStep::RefillStatus => edit(state, vm, |vm| vm.revert = None),
        OperatorStep::Destroy => {
            state.vcenter.destroy(vm);
            state.touch(Object::Machine(vm));
            state.touch(Object::Vm(vm));
        }
    }
}

fn edit(state: &mut State, vm: usize, change: impl FnOnce(&mut Vm)) {
    change(
        state.cluster.vms[vm]
            .as_mut()
            .expect("only a VM that exists is edited"),
    );
    state.touch(Object::Vm(vm));
}
