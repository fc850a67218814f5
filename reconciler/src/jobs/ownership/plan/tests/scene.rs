//! Worlds to plan for, each a small step from a healthy one.

use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use volwarden_shared::Key;
use volwarden_shared::api::{CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState};
use volwarden_shared::markers::persistent_volume::HOLDER;
use volwarden_shared::markers::{self};
use volwarden_shared::views::{Attachment, Vm};
use volwarden_vsphere::{
    self as vsphere, DatastorePath, Disk, DiskUuid, Fault, FaultKind, Fcd, FcdDetails, RunningTask,
    VmSnapshot,
};

use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::plan::markers::{
    claim_markers, holder_mark, record_markers, used_by_markers,
};
use crate::jobs::ownership::plan::step::{HolderMark, Mark, Outline, Request, Step};
use crate::jobs::ownership::plan::{describe, outline};
use crate::jobs::ownership::world::{ProbeResult, Query, Site, Subject, Volume, World};
use crate::volume::{Access, Action, DiskFile, DiskUser, Fact, Failure, Files, Operation, State};

const START: Timestamp = Timestamp::constant(1000, 0);
pub const BASE: &str = "[ds] fcd/a.vmdk";
pub const DELTA: &str = "[ds] fcd/a-000001.vmdk";

fn view<V: DeserializeOwned>(value: Value) -> V {
    serde_json::from_value(value).unwrap()
}

pub fn path(text: &str) -> DatastorePath {
    text.parse().unwrap()
}

fn uuid() -> DiskUuid {
    "6000C29a-0000-0000-0000-000000000001".parse().unwrap()
}

fn file(name: &str, parent: Option<&str>) -> DiskFile {
    let (path, parent, uuid) = (path(name), parent.map(path), uuid());
    DiskFile { path, uuid, parent }
}

pub fn device(chain: &[&str]) -> Disk {
    Disk {
        controller_key: 1000,
        unit_number: 1,
        uuid: Some(uuid()),
        chain: chain.iter().map(|file| path(file)).collect(),
        ..Disk::default()
    }
}

/// Another VM on the datastore, which has this file, or else cannot be read.
pub fn other_vm(file: Option<&str>) -> Fact<Vec<DiskUser>> {
    let (name, disks) = ("other".into(), file.map(|file| vec![device(&[file])]));
    Fact::Known(vec![DiskUser { name, disks }])
}

pub fn running_task() -> Fact<Vec<RunningTask>> {
    Fact::Known(vec![RunningTask {
        id: vsphere::MoRef::default(),
        absent_at: None,
        first_seen: START,
    }])
}

pub fn fault(kind: FaultKind, message: &str) -> Failure {
    let mut fault = Fault::default();
    (fault.kind, fault.message) = (kind, message.into());
    Failure::Vcenter(fault.into())
}

pub fn refused() -> Failure {
    fault(FaultKind::Other, "no")
}

pub fn reply_lost() -> Failure {
    fault(FaultKind::Interrupted, "lost")
}

/// Held VM `db` wants claim `data`, which CNS has.
pub fn wanted() -> World {
    let annotations = json!({markers::vm::OWNED_VOLUMES: "true", markers::vm::HOLD: "x"});
    let entry = json!({"claimName": "data", "diskMode": "persistent", "sharingMode": "sharingNone", "controllerKey": 1000, "unitNumber": 1});
    let volumes = json!([{"name": "data", "persistentVolumeClaim": entry}]);
    let controller = vsphere::Controller {
        key: 1000,
        kind: vsphere::ControllerKind::Scsi,
        bus_number: 0,
    };
    let machine = vsphere::Vm {
        connected: true,
        change_version: "1".into(),
        controllers: vec![controller],
        ..Default::default()
    };
    let fcd = Fcd {
        path: path(BASE),
        ..Fcd::default()
    };
    let (uuid, snapshots, unread) = (uuid(), Vec::new(), Vec::new());
    let found = vec![file(BASE, None)];
    let (key, instance_uuid) = (Key::new("ns", "db"), Some("vm-1".into()));
    World {
        now: START,
        vm: Some(view(json!({
            "metadata": {"name": "db", "annotations": annotations, "finalizers": [markers::vm::FINALIZER]},
            "spec": {"volumes": volumes},
            "status": {"instanceUUID": "vm-1"},
        }))),
        attachment: Some(view(json!({
            "metadata": {"finalizers": [markers::attachment::FINALIZER]},
            "spec": {"instanceUUID": "vm-1", "volumes": volumes},
        }))),
        site: Ok(Site {
            host: "vc".into(),
            cluster_id: "ours".into(),
            machine: Some(machine),
        }),
        volumes: vec![Volume {
            id: "vol-1".into(),
            claim_name: Some("data".into()),
            claim: Some(view(json!({"metadata": {"name": "data"}}))),
            persistent_volume: Some(view(
                json!({"metadata": {"name": "pv"}, "spec": {"claimRef": {"namespace": "ns"}}}),
            )),
            handles: 1,
            access: Access::Free,
            in_cns: Some(vsphere::Volume::default()),
            fcd: Fact::Known(Some(FcdDetails {
                fcd,
                uuid,
                snapshots,
            })),
            files: Fact::Known(Files { found, unread }),
            other_vms: Fact::Known(Vec::new()),
            ..Volume::default()
        }],
        settle_time: Duration::from_secs(10),
        tasks: Fact::Known(Vec::new()),
        probe: Fact::Known(ProbeResult::Passed),
        may_hold_more: Fact::Known(false),
        ..World::new(Subject::Vm { key, instance_uuid })
    }
}

/// The intent is stored, and the unregister is about to be sent.
pub fn claimed() -> World {
    let mut world = wanted();
    let Some((_, Step::Unregister(state), _)) = outline(&world).steps.pop() else {
        panic!("no unregister")
    };
    world.store(&state, None, false);
    world
}

/// The disk is out of CNS and off the VM.
pub fn out(state: OwnershipState) -> World {
    let mut world = claimed();
    world.volume().in_cns = None;
    let status = world.status_mut();
    (status.ownership_state, status.pending_call) = (state, None);
    world.store(&world.volumes[0].state(), None, false);
    world
}

/// The VM owns the disk.
pub fn owned() -> World {
    let mut world = out(OwnershipState::VmManaged);
    world.machine_mut().disks.push(device(&[BASE]));
    world.machine_mut().change_version = "2".into();
    world.settle();
    world
}

impl World {
    pub(super) fn volume(&mut self) -> &mut Volume {
        &mut self.volumes[0]
    }

    pub(super) fn vm_mut(&mut self) -> &mut Vm {
        self.vm.as_mut().unwrap()
    }

    pub(super) fn attachment_mut(&mut self) -> &mut Attachment {
        self.attachment.as_mut().unwrap()
    }

    pub(super) fn machine_mut(&mut self) -> &mut vsphere::Vm {
        self.site.as_mut().unwrap().machine.as_mut().unwrap()
    }

    pub(super) fn fcd(&mut self) -> &mut FcdDetails {
        match &mut self.volume().fcd {
            Fact::Known(Some(details)) => details,
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn status_mut(&mut self) -> &mut CsiVolumeInfoStatus {
        &mut self.volume().record.as_mut().unwrap().status
    }

    pub(super) fn annotate(&mut self, name: &str, value: Option<&str>) {
        let meta = &mut self.vm_mut().metadata;
        *meta = meta.patch().annotation(name, value).result().clone();
    }

    pub(super) fn mark_used_by(&mut self, instance_uuid: &str) {
        let claim = self.volume().claim.as_mut().unwrap();
        let patch = used_by_markers(claim, instance_uuid, true).unwrap();
        claim.metadata = patch.result().clone();
    }

    pub(super) fn attach_through_cns(&mut self) {
        self.mark_used_by("vm-1");
        let mut disk = device(&[BASE]);
        disk.fcd_id = Some("vol-1".into());
        self.machine_mut().disks.push(disk);
    }

    pub(super) fn unlist(&mut self) {
        self.vm_mut().spec.volumes.clear();
        self.attachment_mut().spec.volumes.clear();
    }

    pub(super) fn delete_vm(&mut self) {
        self.vm_mut().metadata.deletion_timestamp = Some(self.now);
    }

    /// Takes a snapshot, which gives the disk a delta.
    pub(super) fn snapshot(&mut self) {
        let machine = self.machine_mut();
        machine.snapshots.push(VmSnapshot {
            name: "s".into(),
            disks: vec![device(&[BASE])],
            ..VmSnapshot::default()
        });
        machine.disks = vec![device(&[DELTA, BASE])];
        self.add_file(DELTA, Some(BASE));
        self.settle();
    }

    pub(super) fn files(&mut self) -> &mut Vec<DiskFile> {
        match &mut self.volume().files {
            Fact::Known(files) => &mut files.found,
            other => panic!("{other:?}"),
        }
    }

    pub(super) fn add_file(&mut self, name: &str, parent: Option<&str>) {
        self.files().push(file(name, parent));
    }

    pub(super) fn fail(&mut self, action: Action, failure: Failure, times: u32) {
        let (purposes, outcome) = ([(Some("vol-1".into()), action)], Err(failure));
        (0..times).for_each(|_| self.attempts.note(&purposes, &outcome, self.now));
    }

    pub(super) fn run_task(&mut self) {
        let stored = json!({"volumeID": "vol-1", "action": "Unregister", "owner": "", "vcenter": "vc", "task": "task-1", "sentAt": self.now});
        self.volume().access = Access::Running(view::<Operation>(stored));
    }

    pub(super) fn wait(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
    }

    pub(super) fn mark_volume(&mut self, mark: Option<HolderMark>) {
        let note = match mark {
            Some(HolderMark::Set(holder)) => Some(json!(holder).to_string()),
            Some(HolderMark::Clear) => None,
            None => return,
        };
        let meta = &mut self.volume().persistent_volume.as_mut().unwrap().metadata;
        let patch = meta.patch().annotation(HOLDER, note.as_deref());
        *meta = patch.result().clone();
    }

    pub(super) fn store(&mut self, state: &State, cause: Option<&Cause>, answered: bool) {
        let status = describe::status(self, &self.volumes[0], state, cause);
        self.mark_volume(holder_mark(self, &self.volumes[0], state));
        let volume = self.volume();
        let record = volume.record.get_or_insert_with(CsiVolumeInfo::default);
        record.spec.pv_name = "pv".into();
        record.status = status.unwrap_or(record.status.clone());
        if let Some(patch) = record_markers(record, state, answered) {
            record.metadata = patch.result().clone();
        }
        let claim = volume.claim.as_mut().unwrap();
        if let Some(patch) = claim_markers(claim, &state.phase) {
            claim.metadata = patch.result().clone();
        }
    }

    /// Makes every write to the record and the attachment's status that plans ask for, and gives the plan after them.
    pub(super) fn settle(&mut self) -> Outline {
        for _ in 0..8 {
            let plan = outline(self);
            match (plan.steps.first(), plan.report.clone()) {
                (Some((_, step @ (Step::Store(state) | Step::Resolve(state)), cause)), _) => {
                    self.store(state, cause.as_ref(), matches!(step, Step::Resolve(_)));
                }
                (Some((_, Step::Discard(_), _)), _) => self.volume().record = None,
                (_, Some(report)) => self.attachment_mut().status = report,
                _ if plan.queries == [(None, Query::VmAgain)] => {
                    self.vm_again = Fact::Known(self.vm.clone());
                }
                _ => return plan,
            }
        }
        panic!("the plan does not settle: {:#?}", outline(self));
    }

    /// The record's state, and then all that is planned beyond bookkeeping, in a few words.
    pub(super) fn outlook(&mut self) -> String {
        let plan = self.settle();
        let stored = self.volume().record.clone().unwrap_or_default().status;
        let mut words = vec![stored.ownership_state.to_string()];
        words.extend(plan.queries.iter().map(|(_, it)| format!("read {it:?}")));
        words.extend(plan.steps.iter().map(|(_, step, _)| match step {
            Step::Unmark => "unmark".to_owned(),
            Step::MarkClaim(_) => "mark the claim".to_owned(),
            Step::Register(_, file) => format!("Register {file}"),
            step => format!("{:?}", step.action()),
        }));
        words.extend(plan.change.iter().flatten().map(|(_, it)| match it {
            Request::Add(disk) => format!("Add {}", disk.path),
            request => format!("{:?}", request.action()),
        }));
        words.extend(plan.waits.iter().map(|(_, it)| it.reason().to_owned()));
        words.extend(plan.marks.iter().filter_map(|mark| match mark {
            Mark::Vm(patch) if patch.result().annotation(markers::vm::HOLD).is_some() => {
                Some("hold".to_owned())
            }
            Mark::Vm(_) => Some("let go".to_owned()),
            _ => None,
        }));
        words.join(", ")
    }
}
