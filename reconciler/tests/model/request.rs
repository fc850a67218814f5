//! A plan's effects in the model's terms, and the model's replies in the product's.

use volwarden_reconciler::{
    runner::{self, Chain, Effect},
    volume::{Action, Failure, Outcome},
};
use volwarden_shared::Verb;
use volwarden_vsphere::{Backing, Error, Fault, FaultKind, Registered, Unknown, VolumeId};

use crate::prelude::*;

pub const OTHER_ID: &str = "other";

#[derive(Debug)]
pub struct Request {
    pub work: Work,
    pub effect: Effect,
    pub call: Option<Call>,
    /// By volume: what a call holds it for while its task runs.
    pub purposes: [Option<Action>; 2],
    /// What it fails on, once that has changed.
    pub guard: Places,
    /// Likewise, and each VM whose change version it stores.
    pub depends_on: Places,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Reply {
    Done,
    /// With the volume, unless it got another id, and whether CNS had it already.
    Registered(Option<usize>, bool),
    Overtaken,
    Refused,
    NotFound,
    Busy,
    Lost,
    /// The runner goes on following the task.
    Unfinished,
}

impl Request {
    pub fn new(work: Work, chain: &Chain, effect: Effect) -> Self {
        let (mut call, mut purposes, mut guard, mut stored) = (None, [None; 2], 0, 0);
        match &effect {
            Effect::Write(write) => {
                if write.version.is_some() || matches!(write.verb, Verb::Create(_)) {
                    guard = 1 << place_of(write);
                }
                if let Verb::ReplaceStatus(status) = &write.verb {
                    let named = (0..2).find(|vm| status["vmChangeVersion"] == VERSIONS[*vm]);
                    stored = named.map_or(0, machine);
                }
            }
            Effect::Call(_, real) => {
                if let Call::Reconfigure(vm, ..) = call.insert(translate(real)) {
                    guard = machine(*vm);
                }
                for (volume, action) in &chain.purposes {
                    if let Some(id) = volume {
                        purposes[number(id.as_str())] = Some(*action);
                    }
                }
            }
            Effect::Event(_) | Effect::Await(_) => {}
        }
        let depends_on = guard | stored;
        Self {
            work,
            effect,
            call,
            purposes,
            guard,
            depends_on,
        }
    }
}

pub fn version_in(effect: &Effect) -> Option<&str> {
    match effect {
        Effect::Write(write) => write.version.as_deref(),
        _ => None,
    }
}

fn translate(call: &runner::Call) -> Call {
    use runner::Call as Real;
    let volume = |id: &VolumeId| {
        let found = VOLUMES.iter().position(|name| *name == id.as_str());
        found.expect("a job names only volumes that it was shown")
    };
    match call {
        Real::Unregister(id) => Call::Unregister(volume(id)),
        Real::Acknowledge(id) => Call::Acknowledge(volume(id)),
        Real::Register(what) => match &what.backing {
            Backing::Vmdk { path, .. } => Call::Register(file_at(path).0, file_at(path).1),
            Backing::Fcd(id) | Backing::FileShare(id) => Call::RegisterFcd(volume(id)),
        },
        Real::Relocate {
            volume: id,
            target_url,
            policy_id,
        } => {
            let with_policy = policy_id.as_deref() == Some(POLICY);
            Call::Relocate(volume(id), datastore_at(target_url), with_policy)
        }
        Real::SetPolicy { volume: id, .. } => Call::SetPolicy(volume(id)),
        Real::KeepAfterDeleteVm(id, _) => Call::KeepAfterDeleteVm(volume(id)),
        Real::MarkSuspension { .. } => panic!("the model suspends no datastore"),
        Real::UpdateMetadata { volume: id, .. } => Call::Describe(volume(id)),
        Real::RemoveKeepingDisk(id) => Call::Remove(volume(id)),
        Real::CreateSnapshot(id, text) => {
            let cut = (0..16).find(|cut| description(volume(id), *cut) == *text);
            Call::Snapshot(volume(id), cut.expect("the bound allows eight attempts"))
        }
        Real::DeleteSnapshot(id, cut) => {
            Call::DeleteSnapshot(volume(id), cut.as_str().parse().unwrap())
        }
        Real::Attach(id, vm, _) => Call::Attach(volume(id), number(&vm.id)),
        Real::Detach(id, vm) => Call::Detach(volume(id), number(&vm.id)),
        Real::Reconfigure {
            vm, adds, removes, ..
        } => {
            let (mut add, mut remove) = ([None; 2], [false; 2]);
            for disk in adds {
                let ((volume, file), unit) = (file_at(&disk.path), disk.unit_number);
                add[volume] = Some(Device { file, unit });
            }
            for disk in removes {
                remove[file_at(&disk.chain[0]).0] = true;
            }
            Call::Reconfigure(number(&vm.id), add, remove)
        }
        Real::Fence(vm, _) => Call::Reconfigure(number(&vm.id), [None; 2], [false; 2]),
        Real::RemoveSnapshots(vm) => Call::RemoveSnapshots(number(&vm.id)),
        Real::Consolidate(vm) => Call::Consolidate(number(&vm.id)),
        Real::PowerOff(vm) => Call::PowerOff(number(&vm.id)),
    }
}

impl Reply {
    pub fn outcome(self, request: &Request) -> Outcome {
        let (method, reason) = ("a call", "no reply came".to_owned());
        let refused = |kind| {
            Error::from(Fault {
                kind,
                ..Fault::default()
            })
        };
        Err(Failure::Vcenter(match self {
            Self::Done => return Ok(None),
            Self::Registered(volume, already) => {
                let id = volume.map_or(OTHER_ID, |volume| VOLUMES[volume]).into();
                return Ok(Some(Registered { id, already }));
            }
            Self::Overtaken => return Err(Failure::Overtaken),
            Self::Lost if let Some(report) = request.report() => return Err(report.missed()),
            Self::Lost if request.call.is_none() => return Err(Failure::Cluster(reason)),
            Self::Refused => refused(FaultKind::Other),
            Self::NotFound => refused(FaultKind::NotFound),
            Self::Busy => refused(FaultKind::TaskInProgress),
            Self::Lost => Unknown::ReplyLost { method, reason }.into(),
            Self::Unfinished => Unknown::TaskUnfinished { method, reason }.into(),
        }))
    }
}
