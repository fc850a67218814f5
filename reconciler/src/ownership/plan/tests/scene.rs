//! Worlds to plan for, each a small step from a healthy one.

use std::time::Duration;

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use volwarden_shared::{
    Key,
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState},
    markers,
    views::Vm,
};
use volwarden_vsphere::{
    self as vsphere, DatastorePath, Disk, DiskUuid, Fcd, FcdDetails, VmSnapshot,
};

use crate::{
    disk_users::DiskUser,
    ownership::{
        plan::{claim_markers, holder_mark, marks::used_by_markers, plan, record_markers},
        refusals::Failure,
        step::{Action, Change, HolderMark, Mark, Plan, Step},
        world::{DiskFile, Seen, Site, Volume, WayBack, World},
    },
};

pub const BASE: &str = "[ds] fcd/a.vmdk";
pub const DELTA: &str = "[ds] fcd/a-000001.vmdk";

fn view<V: DeserializeOwned>(value: Value) -> V {
    serde_json::from_value(value).unwrap()
}

pub fn path(text: &str) -> DatastorePath {
    text.parse().unwrap()
}

fn uuid() -> DiskUuid {
    "60 00 C2 9a 00 00 00 00-00 00 00 00 00 00 00 01"
        .parse()
        .unwrap()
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
#[expect(clippy::unnecessary_wraps, reason = "it is a field's value")]
pub fn other_vm(file: Option<&str>) -> Seen<Vec<DiskUser>> {
    Some(Ok(vec![DiskUser {
        name: "other".into(),
        disks: file.map(|file| vec![device(&[file])]),
    }]))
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
    World {
        now: Timestamp::from_second(1000).unwrap(),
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
            machine: Some(machine),
        }),
        volumes: vec![Volume {
            id: "vol-1".into(),
            claim_name: "data".into(),
            claim: Some(view(json!({"metadata": {"name": "data"}}))),
            persistent_volume: Some(view(
                json!({"metadata": {"name": "pv"}, "spec": {"claimRef": {"namespace": "ns"}}}),
            )),
            handles: 1,
            locked: true,
            in_cns: Some(vsphere::Volume::default()),
            fcd: Some(Ok(Some(FcdDetails {
                fcd,
                uuid: uuid(),
                snapshots: Vec::new(),
            }))),
            files: Some(Ok(vec![DiskFile {
                path: path(BASE),
                uuid: uuid(),
                parent: None,
            }])),
            other_vms: Some(Ok(Vec::new())),
            ..Volume::default()
        }],
        settle_time: Duration::from_secs(10),
        calls_running: Some(Ok(false)),
        way_back: Some(Ok(WayBack::Proven)),
        may_hold_more: Some(false),
        ..World::new(Key::new("ns", "db"), "vm-1")
    }
}

/// The intent is stored, and the unregister is about to be sent.
pub fn claimed() -> World {
    let mut world = wanted();
    let Some((_, Step::Unregister(status))) = plan(&world).steps.pop() else {
        panic!("no unregister")
    };
    world.store(status);
    world
}

/// The disk is out of CNS and off the VM.
pub fn out(state: OwnershipState) -> World {
    let mut world = claimed();
    world.volume().in_cns = None;
    let status = CsiVolumeInfoStatus {
        ownership_state: state,
        pending_call: None,
        ..world.volume().status()
    };
    world.store(status);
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

    pub(super) fn machine_mut(&mut self) -> &mut vsphere::Vm {
        self.site.as_mut().unwrap().machine.as_mut().unwrap()
    }

    pub(super) fn fcd(&mut self) -> &mut FcdDetails {
        self.volume()
            .fcd
            .as_mut()
            .unwrap()
            .as_mut()
            .unwrap()
            .as_mut()
            .unwrap()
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
        claim.metadata = used_by_markers(claim, instance_uuid, true)
            .unwrap()
            .result()
            .clone();
    }

    pub(super) fn attach_through_cns(&mut self) {
        self.mark_used_by("vm-1");
        let mut disk = device(&[BASE]);
        disk.fcd_id = Some("vol-1".into());
        self.machine_mut().disks.push(disk);
    }

    pub(super) fn unlist(&mut self) {
        self.vm_mut().spec.volumes.clear();
        self.attachment.as_mut().unwrap().spec.volumes.clear();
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
        self.volume().files.as_mut().unwrap().as_mut().unwrap()
    }

    pub(super) fn add_file(&mut self, file: &str, parent: Option<&str>) {
        self.files().push(DiskFile {
            path: path(file),
            uuid: uuid(),
            parent: parent.map(path),
        });
    }

    pub(super) fn fail(&mut self, action: Action, definite: bool, times: u32) {
        for _ in 0..times {
            let failure = Failure {
                message: "no".into(),
                definite,
            };
            self.refusals
                .note(Some(&"vol-1".into()), action, Err(failure), self.now);
        }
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
        let name = markers::persistent_volume::HOLDER;
        *meta = meta
            .patch()
            .annotation(name, note.as_deref())
            .result()
            .clone();
    }

    fn store(&mut self, status: CsiVolumeInfoStatus) {
        self.mark_volume(holder_mark(self, &self.volumes[0], &status));
        let volume = self.volume();
        let record = volume.record.get_or_insert_with(CsiVolumeInfo::default);
        record.spec.pv_name = "pv".into();
        if let Some(patch) = record_markers(record, &status) {
            record.metadata = patch.result().clone();
        }
        let claim = volume.claim.as_mut().unwrap();
        if let Some(patch) = claim_markers(claim, &status) {
            claim.metadata = patch.result().clone();
        }
        record.status = status;
    }

    /// Makes every write to the record and the attachment's status that plans ask for, and gives the plan after them.
    pub(super) fn settle(&mut self) -> Plan {
        for _ in 0..8 {
            let plan = plan(self);
            match (plan.steps.first(), plan.report.clone()) {
                (Some((_, Step::Record(status) | Step::Resolve(status))), _) => {
                    self.store(status.clone());
                }
                (Some((_, Step::Discard(_))), _) => self.volume().record = None,
                (_, Some(report)) => self.attachment.as_mut().unwrap().status = report,
                _ => return plan,
            }
        }
        panic!("the plan does not settle: {:#?}", plan(self));
    }

    /// The record's state, and then all that is planned beyond bookkeeping, in a few words.
    pub(super) fn outlook(&mut self) -> String {
        let plan = self.settle();
        let mut words = vec![self.volume().status().ownership_state.to_string()];
        words.extend(
            plan.looks
                .iter()
                .map(|(_, look)| format!("look at {look:?}")),
        );
        words.extend(plan.steps.iter().map(|(_, step)| match step {
            Step::Unmark => "unmark".to_owned(),
            Step::MarkClaim(_) => "mark the claim".to_owned(),
            Step::Register(_, file) => format!("Register {file}"),
            step => format!("{:?}", step.action()),
        }));
        match &plan.change {
            Some(Change::Reconfigure { adds, .. }) if !adds.is_empty() => {
                words.push(format!("Add {}", adds[0].1.path));
            }
            change => words.extend(
                change
                    .iter()
                    .flat_map(Change::actions)
                    .map(|(_, action)| format!("{action:?}")),
            ),
        }
        words.extend(
            plan.waits
                .iter()
                .map(|(_, cause)| cause.reason().to_owned()),
        );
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
