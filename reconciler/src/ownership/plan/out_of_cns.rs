//! A volume that this VM holds: bring the disk onto the VM, keep track of it, or take it back to CNS.

use volwarden_shared::{
    api::{CnsCall, CsiVolumeInfo, CsiVolumeInfoStatus, OwnershipState as State, PendingCall},
    conditions::Condition,
    views::{ClaimEntry, Vm},
};
use volwarden_vsphere::{self as vsphere, DatastorePath, Disk, NewDisk, PowerState};

use super::{
    batch::{free_slot, slot_name},
    demand::Demand,
    files::running_point,
    held::{Held, released},
    marks::missing_hold,
    sighting::Sighting,
    verdict::{Decision, Halt, Next, Request, Verdict, await_outcome, need},
};
use crate::ownership::{
    cause::{Cause, POLICY_LOST},
    refusals::Refusal,
    step::{Action, Step},
    world::{Look, World},
};

/// vSphere names no fault for "a snapshot holds this disk", so we believe it after this many refusals.
const TRIES_AGAINST_SNAPSHOTS: u32 = 3;
/// A policy that cannot be applied, say because it was deleted, is no reason to keep a volume from its user.
const TRIES_FOR_POLICY: u32 = 3;

pub(super) fn decide(world: &World, verdict: &mut Verdict<'_>, record: &CsiVolumeInfo) -> Decision {
    let status = &record.status;
    let sighting = Sighting::of_record(world.machine(), status);
    let held = Held {
        world,
        volume: verdict.volume,
        record,
        status,
        sighting,
    };
    if let Some(step) = held.catch_up_with_cns()? {
        return Ok(Next::Do(step));
    }
    let Some(machine) = world.machine() else {
        return held.leave();
    };
    let demand = match verdict.demand.clone() {
        // Half of a return may have happened, so it is finished before anything else.
        _ if held.pending(CnsCall::Register).is_some() => Demand::Unwanted,
        Demand::Wanted(entry) if held.is_lent_for_consolidation(entry) => Demand::Unwanted,
        Demand::Wanted(entry) if world.vm.as_ref().is_some_and(Vm::is_draining) => {
            verdict.cause = held.drain_obstacle(machine);
            if verdict.cause.is_some() && held.sighting.device.is_some() {
                Demand::Wanted(entry)
            } else {
                Demand::Unwanted
            }
        }
        demand => demand,
    };
    if held.sighting.device.is_none()
        && !matches!(demand, Demand::Undecided(_))
        && let Some(step) = held.doubt_deltas()?
    {
        return Ok(Next::Do(step));
    }
    match (demand, held.sighting.device) {
        (Demand::Wanted(entry), Some(device)) => {
            // The guest may be using the disk by now, so only a person may move it.
            if verdict.cause.is_none() && is_elsewhere(device, entry) {
                let slot = slot_name((device.controller_key, device.unit_number));
                verdict.cause = Some(Cause::WrongSlot(slot));
            }
            Ok(held.store(held.on_vm(State::VmManaged)?))
        }
        (Demand::Wanted(entry), None) => match held.add(machine, entry) {
            // Wanted or not, a disk that only snapshots have is retained, and its claim guarded as such.
            Err(Halt::Wait(cause @ Cause::OnlyInSnapshots(_))) => {
                verdict.cause = Some(cause);
                Ok(held.store(held.retained()))
            }
            decision => decision,
        },
        (Demand::Unwanted, Some(device)) => held.remove(verdict, machine, device),
        (Demand::Unwanted, None) => held.leave(),
        (Demand::Undecided(cause), device) => {
            verdict.cause = Some(cause);
            match device {
                Some(_) if !record.is_retained() => {
                    Ok(held.store(held.on_vm(status.ownership_state)?))
                }
                _ => Ok(Next::Rest),
            }
        }
    }
}

/// Reports a removal that snapshots seem to block, and stops trying once that is plain.
pub(super) fn blocked_by_snapshots(
    verdict: &mut Verdict<'_>,
    refusal: &Refusal,
    sighting: &Sighting<'_>,
) -> Result<(), Halt> {
    let cause = Cause::DetachBlocked(sighting.snapshot_names());
    if refusal.count >= TRIES_AGAINST_SNAPSHOTS {
        return Err(cause.into());
    }
    verdict.cause = Some(cause);
    Ok(())
}

impl Held<'_> {
    /// Deals with what CNS shows. `None` means that the disk is out, and no call can bring it back unseen.
    fn catch_up_with_cns(&self) -> Result<Option<Step>, Halt> {
        let (world, volume, status) = (self.world, self.volume, self.status);
        if let Some(row) = &volume.pending_row {
            // Until the disk has been on a VM, the row has its freshest path.
            let fresher = row.path.as_ref().map(ToString::to_string);
            return Ok(Some(
                match fresher
                    .filter(|path| status.disk_chain.is_empty() && *path != status.disk_path)
                {
                    Some(disk_path) => Step::Record(CsiVolumeInfoStatus {
                        disk_path,
                        ..status.clone()
                    }),
                    None => Step::Acknowledge,
                },
            ));
        }
        let plain_on_vm = self
            .sighting
            .device
            .is_some_and(|disk| disk.fcd_id.is_none());
        if volume.in_cns.is_some() && !plain_on_vm {
            if let Some(sent) = self.pending(CnsCall::Unregister) {
                await_outcome(world, volume, Action::Unregister, Some(sent))?;
            }
            // CNS can go on listing a volume whose disk it no longer has.
            if let Some(details) = need(&volume.fcd, Look::Fcd)? {
                let disk_path = details.fcd.path.to_string();
                let back = CsiVolumeInfoStatus {
                    disk_path,
                    disk_chain: Vec::new(),
                    returned_volume_id: None,
                    ..released(status)
                };
                return Ok(Some(self.with_its_policy(back)));
            }
        }
        if let Some(id) = &status.returned_volume_id {
            return Err(Cause::VolumeIdChanged(id.clone()).into());
        }
        if let Some(sent) = self.pending(CnsCall::Register) {
            await_outcome(world, volume, Action::Register, Some(sent))?;
        }
        Ok(None)
    }

    /// Stores the return, once the volume has its policy: CNS may ignore the one that a registration names.
    fn with_its_policy(&self, mut back: CsiVolumeInfoStatus) -> Step {
        let wanted = &self.status.storage_policy_id;
        let present = (self.volume.in_cns.as_ref()).and_then(|volume| volume.policy_id.as_ref());
        if self.pending(CnsCall::Register).is_none() || wanted.is_empty() || present == Some(wanted)
        {
            return Step::Record(back);
        }
        let refusal = (self.world.refusals).get(Some(&self.volume.id), Action::RestorePolicy);
        let Some(refusal) = refusal.filter(|refusal| refusal.count >= TRIES_FOR_POLICY) else {
            return Step::RestorePolicy(back);
        };
        let message = format!(
            "the volume is back in CNS without its storage policy {wanted}; assign that in vCenter: {}",
            refusal.failure.message
        );
        back.conditions = vec![Condition::new(POLICY_LOST, true, POLICY_LOST, message)];
        Step::Record(back)
    }

    fn add(&self, machine: &vsphere::Vm, entry: &ClaimEntry) -> Decision {
        let (volume, status) = (self.volume, self.status);
        if volume.claim.is_none() {
            return Err(Cause::ClaimNotFound(volume.claim_name.clone()).into());
        }
        wait_until_idle(machine)?;
        let fresh_from_cns =
            status.disk_chain.is_empty() && status.vm_change_version == machine.change_version;
        let path = match status.disk_path.parse() {
            Ok(path) if fresh_from_cns => path,
            _ => running_point(volume, status, &self.sighting)?.path.clone(),
        };
        let arriving = CsiVolumeInfoStatus {
            disk_path: path.to_string(),
            retained_by: None,
            pending_call: status.pending_call,
            ..self.with_state(State::TransferringToVm)
        };
        if let step @ Next::Do(_) = self.store(arriving) {
            return Ok(step);
        }
        self.put_on_vm(machine, path, entry.controller_key.zip(entry.unit_number))
    }

    fn put_on_vm(
        &self,
        machine: &vsphere::Vm,
        path: DatastorePath,
        slot: Option<(i32, i32)>,
    ) -> Decision {
        // S6: the VM's destruction would take the disk with it. `marks` asks for the hold.
        if !self.world.vm.as_ref().is_some_and(Vm::is_held) {
            return Err(missing_hold(self.world).into());
        }
        let (controller_key, unit_number) = slot
            .or_else(|| free_slot(self.world, machine))
            .ok_or(Cause::NoFreeSlot)?;
        let policy_id = Some(self.status.storage_policy_id.clone()).filter(|id| !id.is_empty());
        Ok(Next::Ask(Request::Add(NewDisk {
            path,
            controller_key,
            unit_number,
            policy_id,
            capacity_bytes: 0,
        })))
    }

    fn remove(&self, verdict: &mut Verdict<'_>, machine: &vsphere::Vm, device: &Disk) -> Decision {
        let doomed = self
            .world
            .vm
            .as_ref()
            .is_some_and(Vm::is_about_to_be_destroyed);
        let in_snapshots = self.sighting.is_in_snapshots();
        let refusal = self
            .world
            .refusals
            .get(Some(&self.volume.id), Action::Remove);
        let refusal = refusal.filter(|refusal| refusal.failure.definite && refusal.count > 0);
        let blocked = refusal.filter(|_| in_snapshots && !doomed);

        let state = if blocked.is_some() {
            State::VmManaged
        } else {
            State::TransferringToCsi
        };
        let next = self.store(self.on_vm(state)?);
        if let Some(refusal) = blocked {
            let tries = blocked_by_snapshots(verdict, refusal, &self.sighting);
            if next == Next::Rest {
                tries?;
            }
        }
        if next != Next::Rest {
            return Ok(next);
        }
        wait_until_idle(machine)?;
        // Deltas merge only while the disk is on the VM.
        Ok(Next::Ask(if doomed && in_snapshots {
            Request::RemoveSnapshots
        } else if !in_snapshots && device.chain.len() > 1 {
            Request::Consolidate
        } else if doomed && refusal.is_some() && machine.power != PowerState::Off {
            Request::PowerOff
        } else {
            Request::Remove(device.clone())
        }))
    }

    /// The disk is off the VM and unwanted: retain it, or return it.
    fn leave(&self) -> Decision {
        let machine = self.world.machine();
        let leaving = CsiVolumeInfoStatus {
            pending_call: self.status.pending_call,
            ..self.with_state(State::TransferringToCsi)
        };
        if let Some(machine) = machine {
            wait_until_idle(machine)?;
            if self.status.ownership_state == State::TransferringToVm {
                return Ok(Next::Ask(Request::Fence(Box::new(leaving))));
            }
        }
        if self.sighting.is_in_snapshots() {
            let doomed = self
                .world
                .vm
                .as_ref()
                .is_some_and(Vm::is_about_to_be_destroyed);
            return match self.store(self.retained()) {
                Next::Rest if doomed => Ok(Next::Ask(Request::RemoveSnapshots)),
                next => Ok(next),
            };
        }
        if let step @ Next::Do(_) = self.store(leaving.clone()) {
            return Ok(step);
        }
        let file = running_point(self.volume, self.status, &self.sighting)?;
        if file.parent.is_none() {
            let pending_call = Some(PendingCall {
                call: CnsCall::Register,
                at: self.world.now,
            });
            let status = CsiVolumeInfoStatus {
                disk_path: file.path.to_string(),
                pending_call,
                ..leaving
            };
            return Ok(Next::Do(Step::Register(status, file.path.clone())));
        }
        match (machine, &self.world.vm, &self.status.pending_call) {
            (Some(_), Some(_), _) if self.is_frozen_by_revert() => Err(Cause::Reverting.into()),
            (Some(machine), Some(vm), None) if vm.is_held() || !vm.metadata.is_terminating() => {
                self.put_on_vm(machine, file.path.clone(), None)
            }
            _ => Err(
                Cause::NeedsConsolidation(format!("no VM is left to merge ({})", file.path)).into(),
            ),
        }
    }

    fn is_frozen_by_revert(&self) -> bool {
        self.world
            .vm
            .as_ref()
            .is_some_and(|vm| vm.is_reverting() && !vm.metadata.is_terminating())
    }

    fn drain_obstacle(&self, machine: &vsphere::Vm) -> Option<Cause> {
        if self.sighting.is_in_snapshots() {
            return Some(Cause::DrainNeedsNoSnapshots(self.sighting.snapshot_names()));
        }
        let in_use = self.sighting.device.is_some() && machine.power != PowerState::Off;
        in_use.then_some(Cause::DrainNeedsPowerOff)
    }

    /// Whether the disk is on the VM only to be consolidated, and so not where the VM wants it.
    fn is_lent_for_consolidation(&self, entry: &ClaimEntry) -> bool {
        let device = self.sighting.device;
        self.status.ownership_state == State::TransferringToCsi
            && device.is_some_and(|device| is_elsewhere(device, entry))
            && !self.sighting.is_in_snapshots()
    }
}

fn is_elsewhere(device: &Disk, entry: &ClaimEntry) -> bool {
    let wanted = entry.controller_key.zip(entry.unit_number);
    wanted.is_some_and(|slot| slot != (device.controller_key, device.unit_number))
}

/// A running snapshot or consolidation is about to change the files that we see.
fn wait_until_idle(machine: &vsphere::Vm) -> Result<(), Cause> {
    if machine.busy {
        Err(Cause::VmBusy)
    } else {
        Ok(())
    }
}
