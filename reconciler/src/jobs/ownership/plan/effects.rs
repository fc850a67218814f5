//! Turns an outline into writes, calls and events, in an order that is safe to stop at any point.

use std::iter::once;

use serde_json::json;
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::conditions::{self, Condition};
use volwarden_shared::markers::attachment::UNLISTED_DISK;
use volwarden_shared::markers::persistent_volume::HOLDER;
use volwarden_shared::markers::volume_info as marker;
use volwarden_shared::views::{
    Attachment, AttachmentStatus, Claim, PersistentVolume, Vm, VmSnapshot,
};
use volwarden_shared::{Meta, Mode, Verb, View, Write};
use volwarden_vsphere::{Backing, Registration, VolumeId};

use super::describe;
use super::markers::{claim_markers, holder_mark, record_markers};
use super::step::{Change, HolderMark, Mark, Outline, Request, Step};
use crate::jobs::ownership::cause::{Cause, is_routine};
use crate::jobs::ownership::world::{Volume, World};
use crate::runner::{Call, Chain, Effect, Event, Next, Plan, Stage};
use crate::volume::{Action, POLICY_LOST, State, metadata};

/// For the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Note {
    pub waits: Vec<(String, Cause)>,
    /// What observe mode has left undone.
    pub undone: Vec<(Option<VolumeId>, Action)>,
}

pub fn plan(world: &World, outline: &Outline) -> Plan<Note> {
    let report = world.attachment.as_ref().zip(outline.report.as_ref());
    let steps = outline.steps.iter().filter_map(|(id, step, cause)| {
        step_chain(world, volume_of(world, id)?, step, cause.as_ref())
    });
    let change = (outline.change.as_ref()).and_then(|it| change_chain(world, it));
    let mut stages = vec![
        Stage::new(report.map(|(attachment, status)| report_chain(attachment, status))),
        Stage::new(steps),
        Stage::new(change),
    ];
    stages.extend(outline.marks.iter().map(|mark| {
        let (action, write) = match mark {
            Mark::Vm(patch) => (Action::MarkVm, Write::mark::<Vm>(patch)),
            Mark::Attachment(patch) => (Action::Report, Write::mark::<Attachment>(patch)),
            Mark::Snapshot(patch) => (Action::Report, Write::mark::<VmSnapshot>(patch)),
        };
        Stage::new([Chain::new(None, action, [write])])
    }));
    stages.retain(|stage| !stage.chains.is_empty());

    let (waits, mut undone) = (outline.waits.clone(), Vec::new());
    let next = if world.mode == Mode::Observe {
        let chains = stages.drain(..).flat_map(|stage| stage.chains);
        undone.extend(chains.flat_map(|chain| chain.purposes));
        Next::Rest
    } else if !stages.is_empty() {
        Next::Again
    } else if waits.iter().any(|(_, cause)| cause.is_brief()) {
        Next::Poll
    } else if waits.is_empty() && !outline.deferred {
        Next::Rest
    } else {
        Next::Backoff
    };
    let note = Note { waits, undone };
    Plan { stages, next, note }
}

fn volume_of<'a>(world: &'a World, id: &VolumeId) -> Option<&'a Volume> {
    world.volumes.iter().find(|volume| volume.id == *id)
}

fn report_chain(attachment: &Attachment, status: &AttachmentStatus) -> Chain {
    let changed = |kind| {
        let before = conditions::find(&attachment.status.conditions, kind);
        conditions::find(&status.conditions, kind).filter(|after| before != Some(after))
    };
    let unlisted =
        changed(UNLISTED_DISK).map(|it| Event::warning(attachment, UNLISTED_DISK, &it.message));
    let ready = changed("Ready").and_then(|ready| {
        if ready.holds() && !status.volumes.is_empty() {
            let note = "the VM has the volumes that it asks for";
            let event = Event::normal(attachment, "NodeVmBatchAttachSucceeded", note);
            return Some(event);
        }
        (ready.reason == "Failed")
            .then(|| Event::warning(attachment, "NodeVmBatchAttachFailed", &ready.message))
    });
    let write = Write::replace_status::<Attachment>(&attachment.metadata, status);
    let events = unlisted.into_iter().chain(ready).map(Effect::from);
    Chain::new(None, Action::Report, once(write.into()).chain(events))
}

/// `None` only where the world lacks what the step was chosen for.
pub fn step_chain(
    world: &World,
    volume: &Volume,
    step: &Step,
    cause: Option<&Cause>,
) -> Option<Chain> {
    let (id, site) = (&volume.id, world.site.as_ref().ok());
    let answers = matches!(step, Step::Resolve(_));
    let stored = |state| store(world, volume, state, cause, answers);
    let call = |call| Some(vec![Effect::Call(site?.host.clone(), call)]);
    let vm = || Some(world.machine()?.moref.clone());
    let effects = match step {
        Step::Store(state) | Step::Resolve(state) => stored(state),
        Step::Discard(record) => discard(record),
        Step::Unmark => {
            let marks = mark_volume_and_claim(world, volume, &State::default());
            let record = volume.record.iter().flat_map(|it| discard(&it.metadata));
            marks.into_iter().flatten().chain(record).collect()
        }
        // The next round reads the outcome from CNS, just as one after a crash would.
        Step::Unregister(state) => [stored(state), call(Call::Unregister(id.clone()))?].concat(),
        Step::Acknowledge => call(Call::Acknowledge(id.clone()))?,
        Step::Register(state, path) => {
            let (pv, cluster_id) = (volume.persistent_volume.as_ref(), &site?.cluster_id);
            let registration = Registration {
                name: pv.map_or_else(|| id.to_string(), |pv| pv.metadata.name.clone()),
                backing: Backing::Vmdk {
                    path: path.clone(),
                    id: Some(id.clone()),
                },
                policy_id: state.disk.policy_id.clone(),
                entities: pv.map_or(Vec::new(), |pv| {
                    metadata::entities(cluster_id, pv, volume.claim.as_ref())
                }),
            };
            [stored(state), call(Call::Register(registration))?].concat()
        }
        Step::RestorePolicy(state) => {
            let policy = Call::SetPolicy {
                volume: id.clone(),
                datastore_url: volume.in_cns.as_ref()?.datastore_url.clone(),
                policy_id: state.disk.policy_id.clone()?,
            };
            [call(policy)?, stored(state)].concat()
        }
        Step::AttachThroughCns(how) => call(Call::Attach(id.clone(), vm()?, how.clone()))?,
        Step::DetachThroughCns => call(Call::Detach(id.clone(), vm()?))?,
        Step::MarkClaim(patch) => vec![Write::mark::<Claim>(patch).into()],
        Step::MarkVolume(mark) => vec![mark_volume(volume, mark)?],
    };
    let mut chain = Chain::new(Some(id), step.action(), effects);
    // The attachment's status is the record of these two steps' intent.
    chain.is_dependent = matches!(step, Step::Acknowledge | Step::AttachThroughCns(_));
    Some(chain)
}

fn change_chain(world: &World, change: &Change) -> Option<Chain> {
    let machine = world.machine()?;
    let (vm, version) = (machine.moref.clone(), machine.change_version.clone());
    let (mut adds, mut removes) = (Vec::new(), Vec::new());
    for (_, request) in change {
        match request {
            Request::Add(disk) => adds.push(disk.clone()),
            Request::Remove(disk, _) => removes.push(disk.clone()),
            _ => {}
        }
    }
    let call = match change.first()?.1 {
        Request::Add(_) | Request::Remove(..) => Call::Reconfigure {
            vm,
            version,
            adds,
            removes,
        },
        Request::Fence(_) => Call::Fence(vm, version),
        Request::RemoveSnapshots => Call::RemoveSnapshots(vm),
        Request::Consolidate => Call::Consolidate(vm),
        Request::PowerOff => Call::PowerOff(vm),
    };
    let stores = change.iter().filter_map(|(id, request)| {
        let (volume, state) = (volume_of(world, id)?, request.state()?);
        Some(store(world, volume, state, None, false))
    });
    let call = Effect::Call(world.site.as_ref().ok()?.host.clone(), call);
    let purposes = (change.iter()).map(|(id, request)| (Some(id.clone()), request.action()));
    Some(Chain {
        purposes: purposes.collect(),
        effects: [call].into_iter().chain(stores.flatten()).collect(),
        is_dependent: false,
    })
}

/// Stores a state, with its markers on whichever side of the write keeps the volume protected (S2).
/// Every write to the record names the version before it, so two writers cannot both succeed (S3).
fn store(
    world: &World,
    volume: &Volume,
    state: &State,
    cause: Option<&Cause>,
    answers: bool,
) -> Vec<Effect> {
    let (mut record, create) = match &volume.record {
        Some(record) => (record.clone(), None),
        None => new_record(world, volume, state),
    };
    let [mark_volume, mark_claim] = mark_volume_and_claim(world, volume, state);
    let mark_record = |record: &mut CsiVolumeInfo, answered| {
        let patch = record_markers(record, state, answered)?;
        record.metadata.clone_from(patch.result());
        Some(Write::mark::<CsiVolumeInfo>(&patch).into())
    };
    let set_status = |record: &mut CsiVolumeInfo| {
        let Some(status) = describe::status(world, volume, state, cause) else {
            return Vec::new();
        };
        let before = std::mem::replace(&mut record.status, status);
        let write = Write::replace_status::<CsiVolumeInfo>(&record.metadata, &record.status);
        let events = announce(volume, record, &before.conditions);
        once(write.into()).chain(events).collect()
    };
    let mut effects = Vec::new();
    if state.phase.needs_protection() && !volume.phase().is_out() {
        // A retained PersistentVolume may have been bound to a new claim since the record was made.
        let claim = volume.claim.as_ref().map(|claim| &claim.metadata.name);
        let claim = claim.filter(|name| **name != record.spec.pvc_name);
        let rebind = claim.map(|name| Verb::Patch(json!({"spec": {"pvcName": name}})));
        let rebind =
            rebind.map(|it| Write::if_unchanged::<CsiVolumeInfo>(&record.metadata, it).into());
        let finalizer = mark_record(&mut record, false);
        let marks = [mark_volume, create, rebind, finalizer, mark_claim];
        effects.extend(marks.into_iter().flatten().chain(set_status(&mut record)));
        effects.extend(answers.then(|| mark_record(&mut record, true)).flatten());
    } else {
        effects.extend(create.into_iter().chain(set_status(&mut record)));
        // The record's finalizer goes last: while it is there, a crash leaves a sign of unfinished work.
        let marks = [mark_volume, mark_claim, mark_record(&mut record, answers)];
        effects.extend(marks.into_iter().flatten());
    }
    effects
}

/// The record as it will be once it is created, which drops its status, and the write that creates it.
fn new_record(world: &World, volume: &Volume, state: &State) -> (CsiVolumeInfo, Option<Effect>) {
    let key = CsiVolumeInfo::key(world.subject.namespace(), volume.id.as_str());
    // A disk whose PersistentVolume was forced away still has to be brought back.
    let owner = volume.persistent_volume.as_ref().map(|it| &it.metadata);
    let owners = owner.map(|owner| {
        json!([{"apiVersion": "v1", "kind": "PersistentVolume", "name": owner.name, "uid": owner.uid, "controller": true}])
    });
    let object = json!({
        "metadata": {
            "name": key.name,
            "namespace": key.namespace,
            "labels": {marker::DISK_UUID: state.disk.first_uuid.as_deref().unwrap_or_default()},
            "finalizers": [marker::FINALIZER],
            "ownerReferences": owners,
        },
        "spec": {
            "volumeID": volume.id.as_str(),
            "pvName": owner.map_or("", |owner| &owner.name),
            "pvcName": volume.claim_text(),
        },
    });
    let record = serde::Deserialize::deserialize(&object).unwrap_or_default();
    let create = Write::create::<CsiVolumeInfo>(&key.namespace, object);
    (record, Some(create.into()))
}

fn discard(record: &Meta) -> Vec<Effect> {
    let release = record.patch().finalizer(marker::FINALIZER, false);
    let release = (release.if_needed()).map(|patch| Write::mark::<CsiVolumeInfo>(&patch).into());
    let delete = Write::delete::<CsiVolumeInfo>(record).into();
    release.into_iter().chain([delete]).collect()
}

fn mark_volume_and_claim(world: &World, volume: &Volume, state: &State) -> [Option<Effect>; 2] {
    let claim = (volume.claim.as_ref()).and_then(|claim| claim_markers(claim, &state.phase));
    [
        holder_mark(world, volume, state).and_then(|mark| mark_volume(volume, &mark)),
        claim.map(|patch| Write::mark::<Claim>(&patch).into()),
    ]
}

/// Names no version, since the PersistentVolume came from a cache. A write that lands late is put
/// right when its change is seen.
fn mark_volume(volume: &Volume, mark: &HolderMark) -> Option<Effect> {
    let meta = &volume.persistent_volume.as_ref()?.metadata;
    let holder = match mark {
        HolderMark::Set(holder) => Some(json!(holder).to_string()),
        HolderMark::Clear => None,
    };
    let patch = json!({"metadata": {"uid": meta.uid, "annotations": {HOLDER: holder}}});
    Some(Write::patch::<PersistentVolume>(&meta.key(), patch).into())
}

/// Tells of a new state or cause, on the claim, where its user looks, and on the record.
fn announce(volume: &Volume, record: &CsiVolumeInfo, before: &[Condition]) -> Vec<Effect> {
    let mut events = Vec::new();
    for kind in [CsiVolumeInfo::READY, POLICY_LOST] {
        let earlier = conditions::find(before, kind).map(|it| &it.reason);
        let news = conditions::find(&record.status.conditions, kind);
        let Some(news) = news.filter(|it| earlier != Some(&it.reason)) else {
            continue;
        };
        let (reason, message) = (&news.reason, &news.message);
        let on_claim = (volume.claim.as_ref()).map(|claim| Event::normal(claim, reason, message));
        for mut event in once(Event::normal(record, reason, message)).chain(on_claim) {
            event.is_warning = kind == POLICY_LOST || !(news.holds() || is_routine(reason));
            event.is_repeat = event.kind == Claim::KIND;
            events.push(event.into());
        }
    }
    events
}
