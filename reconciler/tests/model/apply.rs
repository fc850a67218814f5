//! Turns a plan into single writes, in the order in which `ownership::apply` makes them.
//!
//! A change to that order must be made here too.

use volwarden_reconciler::ownership::{
    plan::{claim_markers, holder_mark, record_markers},
    step::{Change, HolderMark, Mark, Plan, Step},
    world::{Volume, World},
};
use volwarden_shared::{
    api::{CsiVolumeInfoStatus, OwnershipState},
    markers,
};

use crate::{
    cluster::{Record, Status},
    explore::Explorer,
    names::{DISK_UUIDS, file_of, volume_of},
    observe::Sight,
    scenario::Sabotage,
    script::{Op, Purpose, Script, Task},
    state::{MOST_TASKS, Work},
    vcenter::{Call, Device},
    views::{self, CURRENT_VERSION, EARLIER_VERSION, LONG_AGO, NOW, OTHER_ID},
};

pub fn script(explorer: &Explorer, sight: &Sight) -> Script {
    let (world, plan) = sight.plan(&explorer.scenario);
    let waits = !plan.waits.is_empty() || plan.deferred;
    let writer = Writer {
        explorer,
        sight,
        world: &world,
    };
    let tasks = writer.tasks(plan);
    assert!(tasks.len() <= MOST_TASKS);
    Script {
        work: sight.work,
        tasks,
        refusals: explorer.refusals.intern(world.refusals),
        waits,
    }
}

struct Writer<'a> {
    explorer: &'a Explorer,
    sight: &'a Sight,
    world: &'a World,
}

impl Writer<'_> {
    fn tasks(&self, plan: Plan) -> Vec<Task> {
        let mut tasks = Vec::new();
        let mut push = |purpose, ops| tasks.push(Task { purpose, ops });
        if let Some(status) = plan.report {
            let status = self.explorer.reports.intern(status);
            push(
                Purpose::Report,
                vec![Op::Report {
                    vm: self.vm(),
                    status,
                }],
            );
        }
        for (id, step) in &plan.steps {
            let volume = volume_of(id);
            let (action, follows_report) = (step.action(), step.follows_report());
            push(
                Purpose::Step {
                    volume,
                    action,
                    follows_report,
                },
                self.step(volume, step),
            );
        }
        if let Some(change) = plan.change {
            let ops = self.change(&change);
            push(Purpose::Change(change), ops);
        }
        for mark in &plan.marks {
            match mark {
                Mark::Vm(patch) => {
                    let held = patch.result().annotation(markers::vm::HOLD).is_some();
                    let finalizer = patch.result().has_finalizer(markers::vm::FINALIZER);
                    push(
                        Purpose::MarkVm,
                        vec![Op::MarkVm {
                            vm: self.vm(),
                            held,
                            finalizer,
                        }],
                    );
                }
                Mark::Attachment(patch) => {
                    let finalizer = patch.result().has_finalizer(markers::attachment::FINALIZER);
                    push(
                        Purpose::MarkAttachment,
                        vec![Op::MarkAttachment {
                            vm: self.vm(),
                            finalizer,
                        }],
                    );
                }
                Mark::Snapshot(_) => panic!("the model has no snapshot objects"),
            }
        }
        tasks
    }

    fn step(&self, volume: usize, step: &Step) -> Vec<Op> {
        let sabotaged = |how| self.explorer.scenario.is_sabotaged(how);
        let call = |call| vec![Op::Call(call)];
        match step {
            Step::Record(status) | Step::Resolve(status) => self.store(volume, status),
            Step::RecordStray(status, _) => {
                let disk_uuid = DISK_UUIDS[volume].to_owned();
                self.store(
                    volume,
                    &CsiVolumeInfoStatus {
                        disk_uuid,
                        ..status.clone()
                    },
                )
            }
            Step::Unregister(status) => {
                let mut parts = [
                    self.store(volume, status),
                    call(Call::Unregister { volume }),
                ];
                if sabotaged(Sabotage::UnregisterBeforeIntent) {
                    parts.reverse();
                }
                parts.concat()
            }
            Step::Acknowledge => call(Call::Acknowledge { volume }),
            Step::Register(status, path) => {
                let mut ops = self.store(volume, status);
                ops.push(Op::Call(Call::Register {
                    volume,
                    file: file_of(volume, path),
                }));
                if !sabotaged(Sabotage::SkipIdComparison) {
                    let returned_volume_id = Some(OTHER_ID.to_owned());
                    let status = self.status(CsiVolumeInfoStatus {
                        returned_volume_id,
                        ..status.clone()
                    });
                    ops.push(Op::StoreNewId { volume, status });
                }
                ops
            }
            Step::AttachThroughCns(_) => call(Call::Attach {
                volume,
                vm: self.machine(),
            }),
            Step::DetachThroughCns => call(Call::Detach {
                volume,
                vm: self.machine(),
            }),
            Step::MarkClaim(patch) => vec![Op::MarkClaim {
                volume,
                claim: views::claim_from(patch.result()),
            }],
            Step::MarkVolume(mark) => vec![self.mark_volume(volume, mark.clone())],
            Step::Discard(_) => self.discard(volume),
            Step::Unmark => {
                let markers = self.markers(volume, &CsiVolumeInfoStatus::default());
                (markers.into_iter().flatten().chain(self.discard(volume))).collect()
            }
            Step::RestorePolicy(_) => panic!("the model has no storage policies"),
        }
    }

    fn discard(&self, volume: usize) -> Vec<Op> {
        let finalizer = false;
        let ops = [
            Op::MarkRecord { volume, finalizer },
            Op::DeleteRecord { volume },
        ];
        self.volume(volume)
            .record
            .iter()
            .flat_map(|_| ops)
            .collect()
    }

    fn mark_volume(&self, volume: usize, mark: HolderMark) -> Op {
        let note = match mark {
            HolderMark::Set(holder) => Some(self.explorer.notes.intern(holder)),
            HolderMark::Clear => None,
        };
        Op::MarkVolume { volume, note }
    }

    /// The writes to the PersistentVolume and to the claim that go with a status.
    fn markers(&self, volume: usize, status: &CsiVolumeInfoStatus) -> [Option<Op>; 2] {
        let view = self.volume(volume);
        let patch = (view.claim.as_ref()).and_then(|claim| claim_markers(claim, status));
        [
            holder_mark(self.world, view, status).map(|mark| self.mark_volume(volume, mark)),
            patch.map(|patch| Op::MarkClaim {
                volume,
                claim: views::claim_from(patch.result()),
            }),
        ]
    }

    fn change(&self, change: &Change) -> Vec<Op> {
        let vm = self.machine();
        let doomed = Op::ConfirmDoomed { vm: self.vm() };
        let (mut add, mut remove) = ([None; 2], [false; 2]);
        match change {
            Change::Reconfigure { adds, removes } => {
                for (id, disk) in adds {
                    let volume = volume_of(id);
                    add[volume] = Some(Device {
                        file: file_of(volume, &disk.path),
                        unit: disk.unit_number,
                    });
                }
                for (id, _) in removes {
                    remove[volume_of(id)] = true;
                }
                let confirm = (!adds.is_empty()).then_some(Op::ConfirmHeld { vm: self.vm() });
                confirm
                    .into_iter()
                    .chain([Op::Call(Call::Reconfigure { vm, add, remove })])
                    .collect()
            }
            Change::Fence(cancelled) => {
                let stores = cancelled
                    .iter()
                    .flat_map(|(id, status)| self.store(volume_of(id), status));
                [Op::Call(Call::Reconfigure { vm, add, remove })]
                    .into_iter()
                    .chain(stores)
                    .collect()
            }
            Change::RemoveSnapshots(_) => vec![doomed, Op::Call(Call::RemoveSnapshots { vm })],
            Change::Consolidate(_) => vec![Op::Call(Call::Consolidate { vm })],
            Change::PowerOff(_) => vec![doomed, Op::Call(Call::PowerOff { vm })],
        }
    }

    /// Markers go on before a status that takes the disk out of CNS, and come off after any other.
    fn store(&self, volume: usize, status: &CsiVolumeInfoStatus) -> Vec<Op> {
        let view = self.volume(volume);
        let create = view.record.is_none().then_some(Op::CreateRecord { volume });
        let created = || views::record(volume, Record::CREATED);
        let record = view.record.clone().unwrap_or_else(created);
        let mark_record = record_markers(&record, status).map(|patch| Op::MarkRecord {
            volume,
            finalizer: patch
                .result()
                .has_finalizer(markers::volume_info::FINALIZER),
        });
        let [mark_volume, mark_claim] = self.markers(volume, status);
        let store = (record.status != *status).then(|| Op::Store {
            volume,
            status: self.status(status.clone()),
        });
        let [was_out, is_out] = [&record.status, status]
            .map(|status| status.ownership_state != OwnershipState::CsiManaged);
        let ops = if is_out && !was_out {
            [mark_volume, create, mark_record, mark_claim, store]
        } else {
            [create, store, mark_volume, mark_claim, mark_record]
        };
        ops.into_iter().flatten().collect()
    }

    fn status(&self, mut fields: CsiVolumeInfoStatus) -> Status {
        let version_stands = fields.vm_change_version == CURRENT_VERSION;
        if version_stands {
            EARLIER_VERSION.clone_into(&mut fields.vm_change_version);
        }
        let sent = fields
            .pending_call
            .as_mut()
            .map(|call| std::mem::replace(&mut call.at, LONG_AGO));
        Status {
            fields: self.explorer.statuses.intern(fields),
            call_is_recent: sent == Some(NOW),
            version_stands,
        }
    }

    fn volume(&self, volume: usize) -> &Volume {
        let found = self
            .world
            .volumes
            .iter()
            .find(|view| volume_of(&view.id) == volume);
        found.expect("the planner was shown it")
    }

    fn vm(&self) -> usize {
        match self.sight.work {
            Work::Vm(vm) => vm,
            Work::Loose(_) | Work::Departed(_) => panic!("this work has no VM object"),
        }
    }

    fn machine(&self) -> usize {
        self.sight
            .instance
            .expect("a loose volume has no VM to change")
    }
}
