//! Stands in for `ownership::observe`, and runs the real planner on what it sees.

use volwarden_reconciler::{
    disk_users::DiskUser,
    ownership::{
        plan::plan,
        refusals::Refusals,
        step::Plan,
        world::{DiskFile, Look, Site, Volume, WayBack, World},
    },
};
use volwarden_shared::{Key, views::DiskHolder};
use volwarden_vsphere as vsphere;

use crate::{
    cluster::{Attachment, Claim, Cluster, Record, Vm},
    disk::{Disk, Files},
    names::{INSTANCE_UUIDS, NAMESPACE, VMS, VOLUMES, path, volume_of},
    pool::Interned,
    scenario::{Sabotage, Scenario},
    state::{Caches, State, Work},
    vcenter::Machine,
    views,
};

/// Which of a round's reads of vCenter fail.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Outage {
    None,
    CostlyReads,
    AllReads,
}

/// All that one round can read. Many states share a sight, and so a plan.
#[derive(Clone, Copy, Debug, Hash)]
#[expect(clippy::struct_excessive_bools, reason = "they are unrelated facts")]
pub struct Sight {
    pub work: Work,
    /// The vCenter VM that the round is about.
    pub instance: Option<usize>,
    vm: Option<Vm>,
    attachment: Option<Attachment>,
    machine: Option<Machine>,
    machine_disks: [Option<Disk>; 2],
    busy: bool,
    cns_busy: bool,
    volumes: [Option<VolumeSight>; 2],
    named_by_any_record: bool,
    named_by_any_marker: bool,
    refusals: Option<Interned<Refusals>>,
    just_started: bool,
    outage: Outage,
}

#[derive(Clone, Copy, Debug, Hash)]
struct VolumeSight {
    claim: Claim,
    record: Option<Record>,
    note: Option<Interned<DiskHolder>>,
    disk: Disk,
    /// By VM: whether it is attached there, and the top files there and in the snapshots.
    users: [(bool, Files); 2],
}

impl Sight {
    /// `None` if nothing would give the reconciler this work.
    pub fn of(state: &State, caches: &Caches, work: Work, outage: Outage) -> Option<Self> {
        let (cluster, vcenter) = (&state.cluster, &state.vcenter);
        let (vm, attachment, instance) = match work {
            Work::Vm(vm) => {
                let attachment = cluster.attachments[vm];
                let known = cluster.vms[vm].is_some()
                    || attachment.is_some()
                    || caches.holders.contains(&Some(vm))
                    || caches.noted_holders.contains(&Some(vm));
                let instance =
                    known.then_some(attachment.map_or(vm, |attachment| attachment.machine))?;
                (cluster.vms[vm], attachment, Some(instance))
            }
            Work::Loose(volume) => {
                let unacknowledged =
                    vcenter.disks[volume].pending_row.is_some() && caches.holders[volume].is_none();
                (caches.unfinished[volume] || unacknowledged).then_some((None, None, None))?
            }
            Work::Departed(vm) => {
                let marked = caches.used_by.iter().any(|used_by| used_by[vm]);
                let mut attachments = cluster.attachments.iter().flatten();
                let gone = cluster.vms[vm].is_none()
                    && attachments.all(|attachment| attachment.machine != vm);
                (marked && gone).then_some((None, None, Some(vm)))?
            }
        };
        let early = state
            .reconciler
            .early_read
            .as_ref()
            .filter(|read| work == Work::Vm(read.vm));
        let shown = early.map_or(vcenter, |read| &read.vcenter);
        let machine_disk = |volume: usize| {
            instance
                .filter(|vm| shown.has(*vm, volume))
                .map(|_| shown.disks[volume])
        };
        let volume = |volume: usize| {
            let user = |vm: usize| {
                let tops = vcenter.machines[vm]
                    .as_ref()
                    .map(|machine| machine.tops(volume));
                (
                    vcenter.device(vm, volume).is_some(),
                    tops.unwrap_or_default(),
                )
            };
            let last_chance = vm.is_some_and(|vm| {
                vm.terminating && vm.manifest.held && vm.manifest.volumes[volume]
            });
            (last_chance || concerns(work, attachment.as_ref(), caches, volume)).then(|| {
                VolumeSight {
                    claim: cluster.claims[volume],
                    record: cluster.records[volume],
                    note: cluster.notes[volume],
                    disk: vcenter.disks[volume],
                    users: [user(0), user(1)],
                }
            })
        };
        Some(Self {
            work,
            instance,
            vm,
            attachment,
            machine: instance.and_then(|vm| shown.machines[vm]),
            machine_disks: [machine_disk(0), machine_disk(1)],
            busy: early.map_or_else(
                || instance.is_some_and(|vm| state.is_busy(vm)),
                |read| read.busy,
            ),
            cns_busy: state.is_cns_busy(),
            volumes: [volume(0), volume(1)],
            named_by_any_record: (0..2)
                .any(|volume| cluster.holder(volume).map(Work::Vm) == Some(work)),
            named_by_any_marker: (0..2).any(|volume| marks_as_held(cluster, work, volume)),
            refusals: state.reconciler.refusals[work.index()],
            just_started: state.reconciler.just_started,
            outage,
        })
    }

    /// Plans, reading each costly fact that the plan turns out to need.
    pub fn plan(&self, scenario: &Scenario) -> (World, Plan) {
        let mut world = self.world();
        self.sabotage(scenario, &mut world);
        for _ in 0..20 {
            let plan = plan(&world);
            if plan.looks.is_empty() {
                return (world, plan);
            }
            for (volume, look) in &plan.looks {
                self.look(scenario, &mut world, volume.as_ref().map(volume_of), *look);
            }
        }
        panic!("the planner never stops asking for facts, given {world:#?}");
    }

    fn world(&self) -> World {
        let mut world = World::new(
            Key::new(NAMESPACE, ""),
            self.instance.map_or("", |vm| INSTANCE_UUIDS[vm]),
        );
        (world.now, world.settle_time) = (views::NOW, views::SETTLE_TIME);
        world.leading_since = if self.just_started {
            views::NOW
        } else {
            views::LONG_AGO
        };
        if let Work::Vm(index) = self.work {
            world.key.name = VMS[index].to_owned();
            world.vm = self.vm.map(|vm| views::vm(index, vm));
            world.attachment = self
                .attachment
                .map(|attachment| views::attachment(index, attachment));
        }
        let machine = self
            .instance
            .zip(self.machine)
            .map(|(index, machine)| vsphere::Vm {
                busy: self.busy,
                ..views::machine(index, &machine, &self.machine_disks)
            });
        world.site = answer(self.outage != Outage::AllReads, || Site {
            host: "vcenter".to_owned(),
            machine,
        });
        world.volumes = (0..2)
            .filter_map(|index| Some(self.volumes[index]?.view(index, world.site.is_ok())))
            .collect();
        let disks = world.machine().into_iter().flat_map(|vm| &vm.disks);
        world.claims_on_machine = (disks.filter_map(|disk| disk.fcd_id.clone()))
            .filter(|id| VOLUMES.contains(&id.as_str()))
            .map(|id| (id.clone(), id.to_string()))
            .collect();

        let mut refusals = self.refusals.as_deref().cloned().unwrap_or_default();
        if let Some(machine) = world.machine() {
            refusals.review(machine);
        }
        refusals.retain(|id| self.volumes[volume_of(id)].is_some());
        World { refusals, ..world }
    }

    fn look(&self, scenario: &Scenario, world: &mut World, volume: Option<usize>, look: Look) {
        let works = self.outage == Outage::None;
        let asker = || {
            let index = volume.expect("only a volume asks for this");
            (
                index,
                self.volumes[index].expect("the planner was shown it"),
            )
        };
        let view = world
            .volumes
            .iter_mut()
            .find(|view| Some(volume_of(&view.id)) == volume);
        match (look, view) {
            (Look::Records, _) => {
                let marked =
                    self.named_by_any_marker && !scenario.is_sabotaged(Sabotage::TrustRecordsAlone);
                world.may_hold_more = Some(self.named_by_any_record || marked);
            }
            (Look::Calls, _) => world.calls_running = Some(answer(works, || self.cns_busy)),
            (Look::WayBack, _) => {
                let proven =
                    scenario.probe_passed || scenario.is_sabotaged(Sabotage::TakeProbeForGranted);
                let way_back = if proven {
                    WayBack::Proven
                } else {
                    WayBack::Missing("the id is not kept".to_owned())
                };
                world.way_back = Some(answer(works, || way_back));
            }
            (Look::Fcd, Some(view)) => view.fcd = Some(answer(works, || asker().1.fcd(asker().0))),
            (Look::Files, Some(view)) => {
                view.files = Some(answer(works, || asker().1.files(asker().0)));
            }
            (Look::OtherVms, Some(view)) => {
                view.other_vms = Some(answer(works, || {
                    asker().1.other_vms(asker().0, self.instance)
                }));
            }
            (look, None) => panic!("{look:?} was asked of no volume"),
        }
    }

    fn sabotage(&self, scenario: &Scenario, world: &mut World) {
        match (scenario.sabotage, self.vm, self.instance) {
            (Some(Sabotage::TakeHoldForGranted), Some(mut vm), Some(index)) => {
                vm.manifest.held |= vm.manifest.volumes.contains(&true);
                world.vm = Some(views::vm(index, vm));
            }
            (Some(Sabotage::TrustAttachment), None, Some(index)) => {
                let volumes = self
                    .attachment
                    .map(|attachment| attachment.volumes)
                    .unwrap_or_default();
                world.vm = scenario.start().cluster.vms[index].map(|mut vm| {
                    (vm.manifest.volumes, vm.manifest.held) = (volumes, true);
                    views::vm(index, vm)
                });
            }
            (Some(Sabotage::SkipSnapshotTree), ..) => {
                let machines = world.site.iter_mut().flat_map(|site| &mut site.machine);
                machines.for_each(|machine| machine.snapshots.clear());
            }
            (Some(Sabotage::TrustRecordsAlone), ..) => {
                let listed = self.vm.map(|vm| vm.manifest.volumes).unwrap_or_default();
                (world.volumes).retain(|view| view.record.is_some() || listed[volume_of(&view.id)]);
            }
            (Some(Sabotage::TrustListing), ..) => {
                let moving = world
                    .volumes
                    .iter_mut()
                    .filter(|volume| volume.status().pending_call.is_some());
                moving.for_each(|volume| volume.in_cns = None);
            }
            _ => {}
        }
    }
}

/// The attachment is read live. Which records and claims name the VM comes from caches.
fn concerns(work: Work, attachment: Option<&Attachment>, caches: &Caches, volume: usize) -> bool {
    let vm = match work {
        Work::Vm(vm) => vm,
        Work::Loose(loose) => return loose == volume,
        Work::Departed(vm) => return caches.used_by[volume][vm],
    };
    let listed = attachment.is_some_and(|attachment| {
        let mut reported = attachment.status.iter().flat_map(|status| &status.volumes);
        attachment.volumes[volume]
            || reported.any(|entry| entry.persistent_volume_claim.cns_volume_id == VOLUMES[volume])
    });
    let instance = attachment.map_or(vm, |attachment| attachment.machine);
    let named = [caches.holders[volume], caches.noted_holders[volume]].contains(&Some(vm));
    listed || named || caches.used_by[volume][instance]
}

/// Whether, read live, a volume with no usable record may be this held VM's.
fn marks_as_held(cluster: &Cluster, work: Work, volume: usize) -> bool {
    let Work::Vm(vm) = work else { return false };
    let unexplained = cluster.is_blank(volume)
        || cluster.claims[volume].finalizer && !cluster.is_recorded_out(volume);
    cluster.is_held(vm)
        && unexplained
        && (cluster.notes[volume].is_none() || cluster.noted_holder(volume) == Some(vm))
}

fn answer<T>(works: bool, fact: impl FnOnce() -> T) -> Result<T, String> {
    works
        .then(fact)
        .ok_or_else(|| "it did not answer".to_owned())
}

impl VolumeSight {
    fn view(&self, index: usize, cns_answers: bool) -> Volume {
        let id = vsphere::VolumeId::from(VOLUMES[index]);
        let row = self.disk.pending_row.filter(|_| cns_answers);
        Volume {
            claim_name: VOLUMES[index].to_owned(),
            claim: Some(views::claim(index, self.claim)),
            persistent_volume: Some(views::persistent_volume(index, self.note.as_deref())),
            handles: 1,
            record: self.record.map(|record| views::record(index, record)),
            locked: true,
            in_cns: (cns_answers && self.disk.is_in_cns()).then(|| vsphere::Volume {
                id: id.clone(),
                ..vsphere::Volume::default()
            }),
            pending_row: row.map(|file| vsphere::PendingUnregister {
                volume: id.clone(),
                path: Some(path(index, file)),
            }),
            id,
            ..Volume::default()
        }
    }

    fn fcd(&self, index: usize) -> Option<vsphere::FcdDetails> {
        let consumers = (0..2).filter(|vm| self.users[*vm].0);
        self.disk.is_in_cns().then(|| vsphere::FcdDetails {
            fcd: vsphere::Fcd {
                path: path(index, self.disk.newest),
                parent: self
                    .disk
                    .parent(self.disk.newest)
                    .map(|file| path(index, file)),
                consumers: consumers.map(|vm| INSTANCE_UUIDS[vm].to_owned()).collect(),
                ..vsphere::Fcd::default()
            },
            uuid: views::disk_uuid(index),
            snapshots: Vec::new(),
        })
    }

    fn files(&self, index: usize) -> Vec<DiskFile> {
        let view = |file| DiskFile {
            path: path(index, file),
            uuid: views::disk_uuid(index),
            parent: self.disk.parent(file).map(|parent| path(index, parent)),
        };
        self.disk.files.iter().map(view).collect()
    }

    fn other_vms(&self, index: usize, own: Option<usize>) -> Vec<DiskUser> {
        let disk = |top| vsphere::Disk {
            chain: self.disk.chain(top).map(|file| path(index, file)).collect(),
            ..vsphere::Disk::default()
        };
        let view = |vm: usize| DiskUser {
            name: VMS[vm].to_owned(),
            disks: Some(self.users[vm].1.iter().map(disk).collect()),
        };
        (0..2).filter(|vm| Some(*vm) != own).map(view).collect()
    }
}
