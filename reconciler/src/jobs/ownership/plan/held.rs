//! A disk that this VM holds: where it is, what its record should say, and how to move it.

use itertools::Itertools;
use jiff::Timestamp;
use volwarden_shared::views::{ClaimEntry, Vm};
use volwarden_vsphere::{
    DatastorePath, Disk, Fcd, NewDisk, PendingUnregister, PowerState, VolumeId,
};

use super::batch::{free_slot, slot_name};
use super::decision::{Choice, Decision, Halt, Move, await_outcome, need};
use super::demand::Demand;
use super::files::{Family, running_point};
use super::markers::{holder_of, is_mismarked, missing_hold};
use super::placement::Placement;
use super::step::{HolderMark, Request, Step};
use crate::jobs::ownership::attempts::Attempt;
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Query, Volume, World};
use crate::volume::{Action, DiskFile, Origin, Phase, State, VmId};

/// A policy that cannot be applied, say because it was deleted, is no reason to keep a volume from
/// its user. It is given up after this many refusals, or this many failures of any kind.
const TRIES_FOR_POLICY: (u32, u32) = (3, 10);

pub struct Held<'a> {
    world: &'a World,
    volume: &'a Volume,
    pub state: State,
    pub placement: Placement<'a>,
}

/// Where the disk was seen.
pub enum Place<'a> {
    /// It was not looked for, since the record does not give it to this VM.
    NotOurs,
    /// It has left CNS, which still has a record of that.
    Unacknowledged(&'a PendingUnregister),
    Cns(&'a Fcd),
    OnVm(&'a Disk),
    /// Only snapshots of the VM have it.
    Snapshots,
    OffVm,
}

impl<'a> Held<'a> {
    pub fn of(world: &'a World, volume: &'a Volume) -> Self {
        let state = volume.state();
        let placement = Placement::of_record(world.machine(), &state.disk);
        Self {
            world,
            volume,
            state,
            placement,
        }
    }

    /// Waits while a call that was announced can still move the disk unseen (S5).
    pub fn locate(&self) -> Result<Place<'a>, Halt> {
        let (world, volume, phase) = (self.world, self.volume, &self.state.phase);
        if !world.subject.holds(phase) {
            return Ok(Place::NotOurs);
        }
        if let Some(row) = &volume.pending_row {
            return Ok(Place::Unacknowledged(row));
        }
        let device = self.placement.device;
        if volume.in_cns.is_some() && device.is_none_or(|disk| disk.fcd_id.is_some()) {
            if let Some(at) = phase.unregistering() {
                await_outcome(world, volume, Action::Unregister, Some(at))?;
            }
            // CNS can go on listing a volume whose disk it no longer has.
            if let Some(details) = need(&volume.fcd, Query::Fcd)? {
                return Ok(Place::Cns(&details.fcd));
            }
        }
        if let (Phase::Registering { at, .. }, None) = (phase, self.other_id()) {
            await_outcome(world, volume, Action::Register, Some(*at))?;
        }
        Ok(match device {
            Some(device) => Place::OnVm(device),
            None if self.placement.is_in_snapshots() => Place::Snapshots,
            None => Place::OffVm,
        })
    }

    /// What the VM asks for, unless the disk has to go through CNS first.
    pub fn demand<'d>(&self, place: &Place<'_>, decision: &mut Decision<'d>) -> Demand<'d> {
        let is_out = matches!(place, Place::OnVm(_) | Place::Snapshots | Place::OffVm);
        let Some(machine) = self.world.machine().filter(|_| is_out) else {
            return Demand::Unwanted;
        };
        let (device, in_snapshots) = (self.placement.device, self.placement.is_in_snapshots());
        match (&self.state.phase, decision.demand.clone()) {
            // Half of a return may have happened, so it is finished before anything else.
            (Phase::Registering { .. } | Phase::IdChanged { .. }, _) => Demand::Unwanted,
            // It is on the VM only to be consolidated, and so not where the VM wants it.
            (Phase::Detaching { .. }, Demand::Wanted(_, entry))
                if !in_snapshots
                    && device.is_some_and(|it| Self::wrong_slot(it, entry).is_some()) =>
            {
                Demand::Unwanted
            }
            (_, wanted @ Demand::Wanted(..)) if self.world.vm_is(Vm::is_draining) => {
                let in_use = device.is_some() && machine.power != PowerState::Off;
                let blocked = in_snapshots
                    .then(|| Cause::DrainNeedsNoSnapshots(self.placement.snapshot_names()));
                decision.cause = blocked.or(in_use.then_some(Cause::DrainNeedsPowerOff));
                if decision.cause.is_some() && device.is_some() {
                    wanted
                } else {
                    Demand::Unwanted
                }
            }
            (_, demand) => {
                if let Demand::Undecided(cause) = &demand {
                    decision.cause = Some(cause.clone());
                }
                demand
            }
        }
    }

    /// Stores the state if it is news, and repairs the markers that go with it.
    pub fn store(&self, state: State) -> Move {
        if state != self.state || is_mismarked(self.world, self.volume, &state) {
            return Move::Do(Step::Store(state));
        }
        // Where the record and the PersistentVolume name different VMs, the one that has the disk is right.
        let seen =
            holder_of(self.world, self.volume, &state).filter(|_| !self.placement.is_empty());
        let news = seen.filter(|it| self.volume.holder().as_ref() != Some(it));
        news.map_or(Move::Rest, |it| {
            Move::Do(Step::MarkVolume(HolderMark::Set(it)))
        })
    }

    /// Until the disk has been on a VM, the row has its freshest path, which is stored before the row goes.
    pub fn acknowledge(&self, row: &PendingUnregister) -> Move {
        let mut state = self.state.clone();
        if row.path.is_none() || !state.disk.chain.is_empty() || row.path == state.disk.path {
            return Move::Do(Step::Acknowledge);
        }
        state.disk.path.clone_from(&row.path);
        Move::Do(Step::Store(state))
    }

    /// The id that CNS has just given the disk, if that is not the volume's own.
    pub fn other_id(&self) -> Option<VolumeId> {
        let outcome = &self.world.attempt(self.volume, Action::Register)?.outcome;
        Some(outcome.as_ref().ok()?.as_ref()?.id.clone())
    }

    pub fn in_cns(&self, fcd: &Fcd) -> State {
        let mut state = self.state.with(Phase::InCns);
        state.disk.path = Some(fcd.path.clone());
        state.disk.chain.clear();
        state.disk.doubtful_files.clear();
        state
    }

    /// Stores the return, once the volume has its policy: CNS may ignore the one that a registration names.
    pub fn with_its_policy(&self, mut back: State) -> Move {
        let wanted = self.state.disk.policy_id.as_deref();
        let Some(wanted) = wanted.filter(|_| self.volume.lacks_policy(wanted)) else {
            return Move::Do(Step::Store(back));
        };
        let is_hopeless =
            |it: &&Attempt| it.lasting >= TRIES_FOR_POLICY.0 || it.count >= TRIES_FOR_POLICY.1;
        let attempt = self.world.attempt(self.volume, Action::RestorePolicy);
        let Some(attempt) = attempt.filter(is_hopeless) else {
            return Move::Do(Step::RestorePolicy(back));
        };
        back.disk.policy_lost = Some(format!(
            "the volume is back in CNS without its storage policy {wanted}; assign that in vCenter: {}",
            attempt.message()
        ));
        Move::Do(Step::Store(back))
    }

    /// Notes the deltas of a disk that has left the VM without our removal. Unless a snapshot
    /// vouches for one, a revert may have abandoned it, and its parent may have changed since (S4).
    pub fn doubt_deltas(&self) -> Result<Option<State>, Halt> {
        let disk = &self.state.disk;
        let mut loose = disk.files().collect_vec();
        loose.retain(|file| !self.placement.frozen_files().contains(file));
        if self.world.machine().is_none() || disk.chain.len() < 2 || loose.is_empty() {
            return Ok(None);
        }
        let files = need(&self.volume.files, Query::Files)?.found.iter();
        let deltas = files.filter(|file| file.parent.is_some() && loose.contains(&&file.path));
        let deltas = deltas.map(|file| &file.path).collect_vec();
        let mut state = self.state.with(self.detaching(None));
        state.disk.doubtful_files = distinct(deltas.iter().copied().chain(&disk.doubtful_files));
        Ok((!deltas.is_empty()).then_some(state))
    }

    /// The present phase, for a disk that the VM is seen to have: its unregister has plainly taken effect.
    pub fn phase_on_vm(&self) -> Phase {
        let mut phase = self.state.phase.clone();
        if let Phase::Attaching { unregistering, .. } | Phase::Detaching { unregistering, .. } =
            &mut phase
        {
            *unregistering = None;
        }
        phase
    }

    /// The state of a disk that is on the VM, which shows all of its files.
    pub fn on_vm(&self, phase: Phase) -> Result<State, Halt> {
        let (mut state, recorded) = (self.state.with(phase), &self.state.disk);
        let chain = distinct(self.placement.files());
        // A file that has dropped out of sight was merged, moved or deleted, or else left behind by a revert.
        if recorded.files().any(|file| !chain.contains(file)) {
            match need(&self.volume.files, Query::Files) {
                Ok(files) => {
                    let was_known = |file: &&DatastorePath| {
                        recorded.files().contains(file) || recorded.abandoned_files.contains(file)
                    };
                    let family = Family::of(&files.found, recorded.uuid().as_ref());
                    state.disk.abandoned_files = distinct(family.paths().filter(was_known));
                }
                Err(read @ Halt::Read(_)) => return Err(read),
                // The new chain matters more. An unlisted leftover is still found, and refused, at the return.
                Err(Halt::Wait(_)) => {}
            }
        }
        let disk = &mut state.disk;
        disk.abandoned_files.retain(|file| !chain.contains(file));
        disk.path = chain.first().cloned().or(disk.path.take());
        disk.chain = chain;
        // One may outlast its snapshot and the disk's own deltas, and would then seem the newest file (S4).
        disk.doubtful_files = distinct(self.placement.side_deltas());
        Ok(state)
    }

    pub fn attaching(&self, vm: VmId, file: &DatastorePath) -> State {
        let mut state = self.state.with(match &self.state.phase {
            same @ Phase::Attaching { .. } => same.clone(),
            other => Phase::Attaching {
                vm,
                unregistering: other.unregistering(),
                change_version: None,
            },
        });
        state.disk.path = Some(file.clone());
        state
    }

    pub fn detaching(&self, unregistering: Option<Timestamp>) -> Phase {
        let phase = &self.state.phase;
        let from = Origin {
            vm: phase.vm().cloned(),
            snapshots: phase.snapshots().map(<[_]>::to_vec),
        };
        Phase::detaching(from, unregistering)
    }

    pub fn retained(&self, vm: VmId) -> State {
        let seen = self.placement.snapshots.iter();
        let snapshots = seen.map(|(name, _)| (*name).to_owned()).collect();
        let mut state = self.state.with(Phase::Retained { vm, snapshots });
        // No snapshot shows the delta that the disk last ran on, so what was recorded is kept.
        state.disk.chain = distinct(self.state.disk.files().chain(self.placement.files()));
        state
    }

    /// The guest may be using the disk by now, so only a person may move it.
    pub fn wrong_slot(device: &Disk, entry: &ClaimEntry) -> Option<Cause> {
        let wanted = entry.controller_key.zip(entry.unit_number)?;
        let slot = (device.controller_key, device.unit_number);
        (wanted != slot).then(|| Cause::WrongSlot(slot_name(slot)))
    }

    pub fn running_point(&self) -> Result<&'a DiskFile, Halt> {
        running_point(self.volume, &self.state.disk, &self.placement)
    }

    pub fn file_to_add(&self) -> Result<DatastorePath, Halt> {
        if self.volume.claim.is_none() {
            return Err(Cause::ClaimNotFound(self.volume.claim_text()).into());
        }
        self.wait_until_idle()?;
        let version = self.world.machine().map(|machine| &machine.change_version);
        match (&self.state.phase, &self.state.disk.path) {
            // It is fresh from CNS, so it has no other file.
            (Phase::Attaching { change_version, .. }, Some(path))
                if self.state.disk.chain.is_empty() && change_version.as_ref() == version =>
            {
                Ok(path.clone())
            }
            _ => Ok(self.running_point()?.path.clone()),
        }
    }

    pub fn add(&self, path: DatastorePath, slot: Option<(i32, i32)>) -> Choice {
        // S6: the VM's destruction would take the disk with it. `hold` asks for the hold.
        if !self.world.vm_is(Vm::is_held) {
            return Err(missing_hold(self.world).into());
        }
        let slot = slot.or_else(|| free_slot(self.world));
        let (controller_key, unit_number) = slot.ok_or(Cause::NoFreeSlot)?;
        Ok(Move::Ask(Request::Add(NewDisk {
            path,
            controller_key,
            unit_number,
            policy_id: self.state.disk.policy_id.clone(),
            capacity_bytes: 0,
        })))
    }

    /// Deltas merge only while the disk is on the VM.
    pub fn add_for_consolidation(&self, delta: &DiskFile) -> Choice {
        let vm = self.world.machine().and(self.world.vm.as_ref());
        let phase = &self.state.phase;
        let is_quiet = matches!(phase, Phase::Detaching { .. }) && phase.unregistering().is_none();
        match vm.map(|vm| (vm, vm.metadata.is_terminating())) {
            Some((vm, false)) if vm.is_reverting() => Err(Cause::Reverting.into()),
            Some((vm, going)) if is_quiet && (vm.is_held() || !going) => {
                self.add(delta.path.clone(), None)
            }
            _ => {
                let why = format!("no VM is left to merge ({})", delta.path);
                Err(Cause::NeedsConsolidation(why).into())
            }
        }
    }

    /// A refused removal for which the VM's snapshots seem to be to blame.
    pub fn blocked_removal(&self) -> Option<(VmId, &'a Attempt)> {
        let stay =
            self.placement.is_in_snapshots() && !self.world.vm_is(Vm::is_about_to_be_destroyed);
        let refusal = self.refused_removal().filter(|_| stay)?;
        Some((self.state.phase.vm()?.clone(), refusal))
    }

    pub fn remove(&self, device: &Disk, afterwards: Option<State>) -> Choice {
        self.wait_until_idle()?;
        let doomed = self.world.vm_is(Vm::is_about_to_be_destroyed);
        let runs = (self.world.machine()).is_some_and(|vm| vm.power != PowerState::Off);
        Ok(Move::Ask(match self.placement.is_in_snapshots() {
            true if doomed => Request::RemoveSnapshots,
            false if device.chain.len() > 1 => Request::Consolidate,
            _ if doomed && runs && self.refused_removal().is_some() => Request::PowerOff,
            _ => Request::Remove(device.clone(), afterwards),
        }))
    }

    fn refused_removal(&self) -> Option<&'a Attempt> {
        let attempt = self.world.attempt(self.volume, Action::Remove);
        attempt.filter(|attempt| attempt.lasting > 0)
    }

    /// A running snapshot or consolidation is about to change the files that we see.
    fn wait_until_idle(&self) -> Result<(), Cause> {
        let busy = self.world.machine().filter(|machine| machine.busy);
        busy.map_or(Ok(()), |_| Err(Cause::VmBusy))
    }
}

pub fn distinct<'a>(files: impl Iterator<Item = &'a DatastorePath>) -> Vec<DatastorePath> {
    files.unique().cloned().collect()
}
