//! What users ask for, and what VM Operator, the snapshot controller and the CSI driver do about it.

use serde_json::{Value, json};
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::{
    View,
    api::{CsiVolumeInfo, OrphanVolume, VolumeMove},
    markers::{
        self, group,
        vm::{HOLD, HOLD_REASON, OWNED_VOLUMES},
    },
    views::{
        Attachment, Claim, PersistentVolume, Vm, VolumePhase,
        group::{GroupContent, GroupSnapshot},
    },
};

use crate::prelude::*;

/// Those that concern a VM name it first.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum UserAction {
    #[strum(to_string = "A user adds v{1} to vm{0}")]
    Attach(usize, usize),
    #[strum(to_string = "A user takes v{1} out of vm{0}")]
    Detach(usize, usize),
    #[strum(to_string = "A user takes snapshot s{1} of vm{0}")]
    Snapshot(usize, usize),
    #[strum(to_string = "A user deletes snapshot s{1} of vm{0}")]
    DeleteSnapshot(usize, usize),
    #[strum(to_string = "A user asks for a revert of vm{0} to s{1}")]
    RevertTo(usize, usize),
    #[strum(to_string = "A user drains vm{0}")]
    Drain(usize),
    #[strum(to_string = "A user powers vm{0} off")]
    PowerOff(usize),
    #[strum(to_string = "A user deletes vm{0}")]
    Delete(usize),
    #[strum(to_string = "A user forces the record of v{0} away")]
    ForceRecordAway(usize),
    #[strum(to_string = "A user applies a copy of the record of v{0}, which has no status")]
    RestoreRecord(usize),
    #[strum(to_string = "A user asks for a snapshot of the volumes, as group{0}")]
    CreateGroup(usize),
    #[strum(to_string = "A user deletes group{0}")]
    DeleteGroup(usize),
    #[strum(to_string = "A pod that uses the volumes starts, or stops")]
    TogglePod,
    #[strum(to_string = "CNS forgets v{0}")]
    Forget(usize),
    #[strum(to_string = "A user deletes the claim and PersistentVolume of v{0}, but not its disk")]
    DeleteVolume(usize),
    #[strum(to_string = "A user gives v{0} a claim and a PersistentVolume again")]
    RestoreVolume(usize),
    #[strum(to_string = "A user deletes the claim of v{0}, whose disk is to go with it")]
    Release(usize),
    #[strum(to_string = "A user asks for the orphan v{0} to be removed from CNS")]
    RequestRemoval(usize),
    #[strum(to_string = "A user labels the claim of v{0}")]
    Relabel(usize),
    #[strum(to_string = "A user asks, as move{0}, for v{1} to go to ds{2}")]
    CreateMove(usize, usize, usize),
    #[strum(to_string = "A user deletes move{0}")]
    DeleteMove(usize),
    #[strum(to_string = "A user forces move{0} away")]
    ForceMoveAway(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub enum ControllerStep {
    #[strum(to_string = "VM Operator updates the attachment of vm{0}")]
    WriteAttachment(usize),
    #[strum(to_string = "VM Operator, reverting vm{0}, does its next step: {1:?}")]
    Revert(usize, Revert),
    #[strum(to_string = "VM Operator destroys vm{0}")]
    Destroy(usize),
    #[strum(to_string = "The garbage collector deletes the attachment of vm{0}")]
    DeleteAttachment(usize),
    #[strum(to_string = "The snapshot controller deletes content{0}")]
    DeleteContent(usize),
    /// From CNS, then from its datastore, and then its PersistentVolume.
    #[strum(to_string = "The CSI driver goes on deleting v{0}")]
    DeleteVolume(usize),
    #[strum(to_string = "CNS learns where v{0} has gone")]
    CatchUp(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Revert {
    ChangeDisks(usize),
    ReplaceSpec(usize),
    EmptyStatus,
    RefillStatus,
}

/// The parts of a VM that a revert puts back.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Manifest {
    pub volumes: [bool; 2],
    /// `Some(false)` drains it.
    pub owns: Option<bool>,
    pub held: bool,
}

impl Manifest {
    pub fn of(vm: &Vm) -> Self {
        let meta = &vm.metadata;
        Self {
            volumes: VOLUMES.map(|name| vm.spec.volumes.iter().any(|volume| volume.name == name)),
            owns: meta.annotation(OWNED_VOLUMES).map(|value| value == "true"),
            held: meta.annotation(HOLD).is_some(),
        }
    }

    fn patch(self) -> Value {
        let owns = self.owns.map(|owns| owns.to_string());
        let hold = self.held.then_some(HOLD_REASON);
        json!({"metadata": {"annotations": {OWNED_VOLUMES: owns, HOLD: hold}}, "spec": {"volumes": attachment_volumes(self.volumes)}})
    }
}

/// A VM's own list has the same form.
pub fn attachment_volumes(volumes: [bool; 2]) -> Value {
    let entry = |volume: usize| {
        json!({"name": VOLUMES[volume], "persistentVolumeClaim": {
            "claimName": VOLUMES[volume], "diskMode": "persistent", "sharingMode": "sharingNone",
            "controllerKey": CONTROLLER, "unitNumber": UNITS[volume],
        }})
    };
    (0..2).filter(|it| volumes[*it]).map(entry).collect()
}

/// `None` if there is no such object.
pub fn is_terminating<V: View>(cluster: &Cluster, index: usize) -> Option<bool> {
    Some(cluster.get::<V>(index)?.meta().deletion_timestamp.is_some())
}

/// `None` once the VM is being deleted.
pub fn living(cluster: &Cluster, vm: usize) -> Option<Manifest> {
    let vm: &Vm = cluster.get(vm)?;
    (!vm.metadata.is_terminating()).then(|| Manifest::of(vm))
}

fn phase(cluster: &Cluster, volume: usize) -> Option<VolumePhase> {
    Some(cluster.get::<PersistentVolume>(volume)?.status.phase)
}

/// No admission rule narrows these, since safety must not depend on one.
pub fn user_actions(scenario: &Scenario, state: &State) -> Vec<UserAction> {
    use UserAction as Do;
    let (cluster, history) = (&state.cluster, &state.history);
    let orphan = |volume| cluster.get::<OrphanVolume>(volume);
    let mut actions = scenario.allowed.to_vec();
    actions.retain(|action| match *action {
        Do::ForceRecordAway(volume) => cluster.get::<CsiVolumeInfo>(volume).is_some(),
        Do::RestoreRecord(volume) => cluster.get::<CsiVolumeInfo>(volume).is_none(),
        Do::CreateGroup(group) => cluster.get::<GroupSnapshot>(group).is_none(),
        Do::DeleteGroup(group) => is_terminating::<GroupSnapshot>(cluster, group) == Some(false),
        Do::Forget(volume) => state.vcenter.disks[volume].is_in_cns(),
        Do::DeleteVolume(it) | Do::Release(it) => phase(cluster, it) == Some(VolumePhase::Bound),
        Do::RestoreVolume(volume) => {
            phase(cluster, volume).is_none() && history.absences[volume] != Some(Absence::Deleted)
        }
        Do::RequestRemoval(volume) => orphan(volume).is_some_and(|it| !it.spec.unregister),
        Do::Relabel(it) => {
            (cluster.get::<Claim>(it)).is_some_and(|it| it.metadata.label("app").is_none())
        }
        Do::CreateMove(index, ..) => cluster.get::<VolumeMove>(index).is_none(),
        Do::DeleteMove(index) => is_terminating::<VolumeMove>(cluster, index) == Some(false),
        Do::ForceMoveAway(index) => {
            (cluster.get::<VolumeMove>(index)).is_some_and(|it| !it.metadata.finalizers.is_empty())
        }
        // vCenter attaches and detaches nothing meanwhile.
        Do::TogglePod => state.moving().is_none(),
        _ => true,
    });
    for vm in 0..2 {
        let Some((manifest, machine)) = living(cluster, vm).zip(state.vcenter.machines[vm]) else {
            continue;
        };
        actions.push(Do::Delete(vm));
        for (volume, listed) in (0..scenario.volumes).zip(manifest.volumes) {
            actions.push(if listed { Do::Detach } else { Do::Attach }(vm, volume));
        }
        if history.reverts[vm].is_none() {
            let free = (0..scenario.snapshots).find(|it| history.manifests[*it].is_none());
            actions.extend(free.map(|snapshot| Do::Snapshot(vm, snapshot)));
            for snapshot in (0..2).filter(|snapshot| machine.snapshots[*snapshot].is_some()) {
                actions.extend([Do::DeleteSnapshot(vm, snapshot), Do::RevertTo(vm, snapshot)]);
            }
        }
        actions.extend((manifest.owns == Some(true)).then_some(Do::Drain(vm)));
        let needs_off = state.vcenter.switches.get(Switch::HotRemoves) == Some(false);
        if (manifest.owns == Some(false) || needs_off) && !machine.off {
            actions.push(Do::PowerOff(vm));
        }
    }
    actions
}

pub fn act(scenario: &Scenario, pool: &Pool, state: &mut State, action: UserAction) {
    use UserAction as Do;
    let (mut cluster, history, vcenter) = (state.cluster, &mut state.history, &mut state.vcenter);
    let manifest = |vm| Manifest::of(state.cluster.get(vm).expect("the VM exists"));
    match action {
        Do::Attach(vm, volume) | Do::Detach(vm, volume) => {
            let mut manifest = manifest(vm);
            manifest.volumes[volume] ^= true;
            cluster.apply::<Vm>(pool, vm, &manifest.patch());
        }
        Do::Snapshot(vm, snapshot) => {
            history.manifests[snapshot] = Some(manifest(vm));
            vcenter.take_snapshot(vm, snapshot);
            return state.touch_machine(pool, vm);
        }
        Do::DeleteSnapshot(vm, snapshot) => {
            history.manifests[snapshot] = None;
            vcenter.remove_snapshot(vm, snapshot);
            return state.touch_machine(pool, vm);
        }
        Do::RevertTo(vm, snapshot) => {
            history.reverts[vm] = Some(Revert::ChangeDisks(snapshot));
            cluster.apply::<Vm>(pool, vm, &json!({"spec": {"currentSnapshotName": "a"}}));
        }
        Do::Drain(vm) => cluster.apply::<Vm>(pool, vm, &annotate(OWNED_VOLUMES, "false")),
        Do::PowerOff(vm) => vcenter.machines[vm].iter_mut().for_each(|it| it.off = true),
        Do::Delete(vm) => cluster.apply::<Vm>(pool, vm, &delete()),
        Do::ForceRecordAway(volume) | Do::RestoreRecord(volume) => {
            use markers::volume_info::{DISK_UUID, FINALIZER};
            let (id, name) = (VOLUMES[volume], format!("csi-volume-info-v{volume}"));
            let meta = json!({"name": name, "namespace": NAMESPACE, "finalizers": [FINALIZER], "labels": {DISK_UUID: DISK_UUIDS[volume]}});
            let spec = json!({"volumeID": id, "pvcName": id, "pvName": id});
            let copy = json!({"metadata": meta, "spec": spec});
            let copy = (action == Do::RestoreRecord(volume)).then_some(copy);
            cluster.apply::<CsiVolumeInfo>(pool, volume, &copy.unwrap_or_default());
            history.meddled_with[volume] = true;
        }
        Do::CreateGroup(index) => {
            let meta = metadata(&format!("group{index}"), &[group::FINALIZER]);
            let name = format!("content{index}");
            let volumes: Vec<_> = scenario.members(index).map(|it| VOLUMES[it]).collect();
            cluster.apply::<GroupSnapshot>(pool, index, &json!({"metadata": meta}));
            let content = json!({"metadata": {"name": name, "namespace": "", "uid": name, "creationTimestamp": NOW}, "spec": {
                "driver": markers::DRIVER, "deletionPolicy": "Delete", "volumeGroupSnapshotClassName": "class",
                "volumeGroupSnapshotRef": meta, "source": {"volumeHandles": volumes},
            }});
            cluster.apply::<GroupContent>(pool, index, &content);
        }
        Do::DeleteGroup(index) => cluster.apply::<GroupSnapshot>(pool, index, &delete()),
        Do::TogglePod => return toggle_pod(scenario, pool, state),
        Do::Forget(volume) => {
            vcenter.disks[volume].catalog = Catalog::Fcd(Id::Own);
            vcenter.disks[volume].placement.policy = Policy::None;
            history.absences[volume] = Some(Absence::Forgotten);
        }
        Do::DeleteVolume(volume) | Do::Release(volume) => {
            cluster.apply::<Claim>(pool, volume, &Value::Null);
            let released = json!({"spec": {"persistentVolumeReclaimPolicy": "Delete"}, "status": {"phase": "Released"}});
            let released = (action == Do::Release(volume)).then_some(released);
            cluster.apply::<PersistentVolume>(pool, volume, &json!(released));
        }
        Do::RestoreVolume(volume) => provision(pool, &mut cluster, volume),
        Do::RequestRemoval(volume) => {
            cluster.apply::<OrphanVolume>(pool, volume, &json!({"spec": {"unregister": true}}));
        }
        Do::Relabel(it) => {
            cluster.apply::<Claim>(pool, it, &json!({"metadata": {"labels": {"app": "a"}}}));
        }
        Do::CreateMove(index, volume, to) => {
            history.moves += 1;
            let meta =
                json!({"name": MOVES[index], "namespace": "", "uid": history.moves.to_string()});
            let spec = json!({"persistentVolumeName": VOLUMES[volume], "datastore": DATASTORES[to], "allowAttached": true});
            cluster.apply::<VolumeMove>(pool, index, &json!({"metadata": meta, "spec": spec}));
        }
        Do::DeleteMove(index) => cluster.apply::<VolumeMove>(pool, index, &delete()),
        Do::ForceMoveAway(index) => {
            history.forced_a_move = true;
            cluster.apply::<VolumeMove>(pool, index, &Value::Null);
        }
    }
    state.store(&cluster);
}

/// A disk leaves its node whether or not it is frozen, as it does when the detach is forced.
fn toggle_pod(scenario: &Scenario, pool: &Pool, state: &mut State) {
    let (mut cluster, starts) = (state.cluster, !state.vcenter.on_node);
    state.vcenter.on_node = starts;
    state.reconciler.detached_at = (!starts).then_some(NOW);
    state.history.pods += u8::from(starts && scenario.agents.is_some());
    for (volume, name) in VOLUMES.into_iter().enumerate() {
        let (node, pod) = (
            scenario.agents.map_or(0, |it| it.nodes[volume]),
            state.history.pods,
        );
        let object = json!({
            "metadata": {"name": name, "uid": format!("{name} of pod{pod}")},
            "spec": {"nodeName": NODES[node], "source": {"persistentVolumeName": name}},
            "status": {"attached": true, "attachmentMetadata": {"diskUUID": DISK_UUIDS[volume]}},
        });
        cluster.apply::<NodeAttachment>(pool, volume, &json!(starts.then_some(object)));
        if let Some(Worker { host, .. }) = &mut state.workers[node] {
            *host = host.edit(pool, |host| host.plug(volume, starts.then_some(pod)));
        }
    }
    state.store(&cluster);
}

fn annotate(name: &str, value: &str) -> Value {
    json!({"metadata": {"annotations": {name: value}}})
}

fn delete() -> Value {
    json!({"metadata": {"deletionTimestamp": EARLIER}})
}

/// Each controller works on an object in order, so it has one next step for it at most.
pub fn controller_steps(state: &State, index: usize) -> impl Iterator<Item = ControllerStep> {
    let cluster = &state.cluster;
    let deletes_content = is_terminating::<GroupSnapshot>(cluster, index) == Some(true)
        && is_terminating::<GroupContent>(cluster, index) == Some(false);
    let deletes_volume = phase(cluster, index) == Some(VolumePhase::Released);
    let lags = state.vcenter.disks[index].placement.lags();
    (operator_step(state, index).into_iter())
        .chain(lags.then_some(ControllerStep::CatchUp(index)))
        .chain(deletes_content.then_some(ControllerStep::DeleteContent(index)))
        .chain(deletes_volume.then_some(ControllerStep::DeleteVolume(index)))
}

fn operator_step(state: &State, vm: usize) -> Option<ControllerStep> {
    let attachment = state.cluster.get::<Attachment>(vm);
    let attachment = attachment.filter(|it| it.spec.instance_uuid == INSTANCE_UUIDS[vm]);
    let Some(object) = state.cluster.get::<Vm>(vm) else {
        return (!attachment?.metadata.is_terminating())
            .then_some(ControllerStep::DeleteAttachment(vm));
    };
    match state.history.reverts[vm] {
        // Only the hold delays this: finalizers and attached disks do not.
        None | Some(Revert::ChangeDisks(_)) if object.metadata.is_terminating() => {
            let is_free = !Manifest::of(object).held && state.vcenter.machines[vm].is_some();
            is_free.then_some(ControllerStep::Destroy(vm))
        }
        Some(step) => Some(ControllerStep::Revert(vm, step)),
        None => {
            let listed = attachment?.spec.volumes.iter().map(|it| &it.name);
            let differs = listed.ne(object.spec.volumes.iter().map(|it| &it.name));
            differs.then_some(ControllerStep::WriteAttachment(vm))
        }
    }
}

pub fn control(pool: &Pool, state: &mut State, step: ControllerStep) {
    let mut cluster = state.cluster;
    let object = |vm| cluster.get::<Vm>(vm).expect("the step needs it");
    match step {
        ControllerStep::WriteAttachment(vm) => {
            let volumes = attachment_volumes(Manifest::of(object(vm)).volumes);
            cluster.apply::<Attachment>(pool, vm, &json!({"spec": {"volumes": volumes}}));
        }
        ControllerStep::DeleteAttachment(vm) => cluster.apply::<Attachment>(pool, vm, &delete()),
        ControllerStep::Revert(vm, Revert::ChangeDisks(snapshot)) => {
            let before = state.vcenter;
            state.vcenter.revert(vm, snapshot);
            for volume in 0..2 {
                state.history.restored_in_cns[vm][volume] |= before.device(vm, volume).is_none()
                    && state.vcenter.device(vm, volume).is_some()
                    && before.disks[volume].is_in_cns();
            }
            state.history.reverts[vm] = Some(Revert::ReplaceSpec(snapshot));
            return state.touch_machine(pool, vm);
        }
        ControllerStep::Revert(vm, Revert::ReplaceSpec(snapshot)) => {
            let mut manifest = state.history.manifests[snapshot].expect("the revert has read it");
            // The webhook puts back a hold that a revert drops, and fails closed.
            manifest.held |= Manifest::of(object(vm)).held;
            let mut patch = manifest.patch();
            patch["spec"]["currentSnapshotName"] = Value::Null;
            cluster.apply::<Vm>(pool, vm, &patch);
            state.history.reverts[vm] = Some(Revert::EmptyStatus);
        }
        ControllerStep::Revert(vm, step) => {
            let uuid = (step == Revert::RefillStatus).then_some(INSTANCE_UUIDS[vm]);
            cluster.apply::<Vm>(pool, vm, &json!({"status": {"instanceUUID": uuid}}));
            state.history.reverts[vm] = uuid.is_none().then_some(Revert::RefillStatus);
        }
        ControllerStep::Destroy(vm) => {
            let left = &object(vm).metadata.finalizers[1..];
            cluster.apply::<Vm>(pool, vm, &json!({"metadata": {"finalizers": left}}));
            state.vcenter.destroy(vm);
            state.history.reverts[vm] = None;
            state.store(&cluster);
            return state.touch_machine(pool, vm);
        }
        ControllerStep::DeleteContent(index) => {
            cluster.apply::<GroupContent>(pool, index, &annotate(group::BEING_DELETED, "yes"));
            cluster.apply::<GroupContent>(pool, index, &delete());
        }
        ControllerStep::CatchUp(volume) => {
            let placement = &mut state.vcenter.disks[volume].placement;
            placement.listed_on = placement.on;
        }
        ControllerStep::DeleteVolume(volume) => {
            let disk = &mut state.vcenter.disks[volume];
            let absence = &mut state.history.absences[volume];
            if disk.is_in_cns() && absence.is_none() {
                (disk.catalog, *absence) = (Catalog::Fcd(Id::Own), Some(Absence::Deleted));
            } else if *absence == Some(Absence::Deleted) && !disk.files.is_empty() {
                disk.destroy();
                disk.catalog = Catalog::Plain;
            } else {
                cluster.apply::<PersistentVolume>(pool, volume, &Value::Null);
            }
        }
    }
    state.store(&cluster);
}
