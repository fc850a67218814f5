//! vCenter and CNS. They carry out a dangerous call if they can: judging it is for `invariants`.

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Device {
    pub file: usize,
    pub unit: i32,
}

/// By volume.
pub type Devices = [Option<Device>; 2];

#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Machine {
    pub off: bool,
    pub devices: Devices,
    pub snapshots: [Option<Devices>; 2],
}

/// The volumes' own snapshots, as sets of cuts (see `names::description`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Cuts {
    pub taken: [u16; 2],
    /// A guest has written since one volume was snapshotted, and the other has yet to be.
    overwritten: u16,
    /// A guest wrote between the two.
    pub torn: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct VCenter {
    pub machines: [Option<Machine>; 2],
    pub disks: [Disk; 2],
    pub cuts: Cuts,
    /// Nodes have both disks, for a pod.
    pub on_node: bool,
    pub switches: Switches,
}

/// A write that the reconciler can send. Each names a volume first, or else a VM.
#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::Display)]
pub enum Call {
    #[strum(to_string = "unregister v{0}")]
    Unregister(usize),
    #[strum(to_string = "drop the pending row of v{0}")]
    Acknowledge(usize),
    /// The first half of a return, where CNS cannot pass an id on.
    #[strum(to_string = "make an FCD of file {1} of v{0}")]
    MakeFcd(usize, usize),
    #[strum(to_string = "register file {1} of v{0}")]
    Register(usize, usize),
    #[strum(to_string = "register the FCD v{0}")]
    RegisterFcd(usize),
    #[strum(to_string = "update the metadata of v{0}")]
    Describe(usize),
    #[strum(to_string = "remove v{0} from CNS")]
    Remove(usize),
    #[strum(to_string = "snapshot v{0} for cut {1}")]
    Snapshot(usize, usize),
    #[strum(to_string = "delete the snapshot of v{0} for cut {1}")]
    DeleteSnapshot(usize, usize),
    #[strum(to_string = "attach v{0} to vm{1} through CNS")]
    Attach(usize, usize),
    #[strum(to_string = "detach v{0} from vm{1} through CNS")]
    Detach(usize, usize),
    /// Guarded by the change version. With no disks, it only advances that.
    #[strum(to_string = "reconfigure vm{0}, adding {1:?} and removing {2:?}")]
    Reconfigure(usize, Devices, [bool; 2]),
    #[strum(to_string = "remove the snapshots of vm{0}")]
    RemoveSnapshots(usize),
    #[strum(to_string = "consolidate vm{0}")]
    Consolidate(usize),
    #[strum(to_string = "power vm{0} off")]
    PowerOff(usize),
    #[strum(to_string = "move v{0} to ds{1} (with its policy: {2})")]
    Relocate(usize, u8, bool),
    #[strum(to_string = "have v{0} outlive its VM")]
    KeepAfterDeleteVm(usize),
    #[strum(to_string = "give v{0} its policy")]
    SetPolicy(usize),
}

pub struct Refused;

impl Call {
    pub fn vm(self) -> Option<usize> {
        use Call::{Attach, Consolidate, Detach, PowerOff, Reconfigure, RemoveSnapshots};
        match self {
            Attach(_, vm)
            | Detach(_, vm)
            | Reconfigure(vm, ..)
            | RemoveSnapshots(vm)
            | Consolidate(vm)
            | PowerOff(vm) => Some(vm),
            _ => None,
        }
    }

    pub fn relocated(self) -> Option<usize> {
        match self {
            Self::Relocate(volume, ..) => Some(volume),
            _ => None,
        }
    }

    pub fn is_task(self) -> bool {
        !matches!(
            self,
            Self::MakeFcd(..) | Self::Acknowledge(_) | Self::KeepAfterDeleteVm(_)
        )
    }

    pub fn changes_a_disk(self) -> bool {
        !matches!(self, Self::Describe(_) | Self::Acknowledge(_))
    }

    /// Whether a scan of CNS's tasks shows it.
    pub fn is_cns_task(self) -> bool {
        let on_volume = self.vm().is_none() && self.is_task() && self.changes_a_disk();
        let on_volume = on_volume && !matches!(self, Self::SetPolicy(_));
        on_volume || matches!(self, Self::Attach(..) | Self::Detach(..))
    }
}

impl Machine {
    /// The files at which its snapshots have frozen the disk.
    pub fn frozen(&self, volume: usize) -> Files {
        let mut files = Files::default();
        for snapshot in &self.snapshots {
            if let Some(devices) = snapshot
                && let Some(device) = devices[volume]
            {
                files.add(device.file);
            }
        }
        files
    }

    /// The top file of each of its devices for the disk, live or in a snapshot.
    pub fn tops(&self, volume: usize) -> Files {
        let mut files = self.frozen(volume);
        if let Some(device) = self.devices[volume] {
            files.add(device.file);
        }
        files
    }
}

impl VCenter {
    /// Whether the VM or one of its snapshots has the disk.
    pub fn has(&self, vm: usize, volume: usize) -> bool {
        matches!(&self.machines[vm], Some(machine) if !machine.tops(volume).is_empty())
    }

    pub fn device(&self, vm: usize, volume: usize) -> Option<Device> {
        self.machines[vm].as_ref()?.devices[volume]
    }

    pub fn is_used(&self, volume: usize) -> bool {
        self.has(0, volume) || self.has(1, volume)
    }

    pub fn is_attached(&self, volume: usize) -> bool {
        self.device(0, volume).is_some() || self.device(1, volume).is_some()
    }

    pub fn frozen(&self, volume: usize) -> Files {
        let machines = self.machines.iter().flatten();
        machines.fold(Files::default(), |all, machine| {
            all.and(machine.frozen(volume))
        })
    }

    /// The caller discards the result of a refused call, but for the switches.
    pub fn serve(&mut self, call: Call) -> Result<(), Refused> {
        match call {
            Call::Unregister(volume) => self.unregister(volume)?,
            Call::Acknowledge(volume) => self.disks[volume].pending_row = None,
            Call::MakeFcd(volume, file) => drop(self.make_fcd(volume, file)?),
            Call::Register(volume, file) => {
                self.disks[volume].catalog = Catalog::Cns(self.make_fcd(volume, file)?);
            }
            Call::RegisterFcd(volume) => {
                let Disk {
                    catalog, placement, ..
                } = &mut self.disks[volume];
                require(matches!(
                    catalog,
                    Catalog::Fcd(Id::Own) | Catalog::Cns(Id::Own)
                ))?;
                (*catalog, placement.listed_on) = (Catalog::Cns(Id::Own), placement.on);
            }
            Call::Describe(volume) => require(self.disks[volume].is_in_cns())?,
            Call::Remove(volume) => {
                require(self.disks[volume].is_in_cns())?;
                self.disks[volume].catalog = Catalog::Fcd(Id::Own);
            }
            Call::Snapshot(volume, cut) => {
                require(self.disks[volume].is_in_cns())?;
                self.cuts.taken[volume] |= 1 << cut;
                self.cuts.torn |= self.cuts.overwritten & 1 << cut;
            }
            Call::DeleteSnapshot(volume, cut) => self.cuts.taken[volume] &= !(1 << cut),
            Call::Attach(volume, vm) => {
                // CNS picks the file itself, so it is trusted not to hand out one that is in use.
                require(self.disks[volume].is_in_cns() && !self.is_used(volume))?;
                let (file, unit) = (self.disks[volume].newest, UNITS[volume]);
                self.add(vm, volume, Device { file, unit })?;
            }
            Call::Detach(volume, vm) => {
                require(self.disks[volume].is_in_cns())?;
                self.remove(vm, volume)?;
            }
            Call::Reconfigure(vm, add, remove) => {
                self.machine(vm)?;
                for volume in (0..2).filter(|volume| remove[*volume]) {
                    self.remove(vm, volume)?;
                }
                for (volume, device) in add.into_iter().enumerate() {
                    device.map_or(Ok(()), |device| self.add(vm, volume, device))?;
                }
            }
            Call::RemoveSnapshots(vm) => {
                self.machine(vm)?;
                (0..2).for_each(|snapshot| self.remove_snapshot(vm, snapshot));
            }
            Call::Consolidate(vm) => {
                let machine = *self.machine(vm)?;
                let held = (0..2).filter(|volume| !machine.tops(*volume).is_empty());
                held.for_each(|volume| self.consolidate(volume, false));
            }
            Call::PowerOff(vm) => self.machine(vm)?.off = true,
            Call::Relocate(volume, to, with_policy) => {
                let disk = &mut self.disks[volume];
                require(disk.is_in_cns())?;
                disk.placement.relocate(to, with_policy, &mut self.switches);
            }
            Call::KeepAfterDeleteVm(it) => self.disks[it].placement.keeps_after_delete_vm = true,
            Call::SetPolicy(volume) => self.disks[volume].placement.policy = Policy::Own,
        }
        Ok(())
    }

    pub fn run_guests(&mut self, they_write: bool) {
        let halves = self.cuts.taken[0] ^ self.cuts.taken[1];
        self.cuts.overwritten &= halves;
        if they_write {
            self.cuts.overwritten = halves;
        }
    }

    pub fn take_snapshot(&mut self, vm: usize, snapshot: usize) {
        let Some(machine) = &mut self.machines[vm] else {
            return;
        };
        machine.snapshots[snapshot] = Some(machine.devices);
        for (device, disk) in machine.devices.iter_mut().zip(&mut self.disks) {
            if let Some(device) = device {
                device.file = disk.run_on_new_delta(device.file);
            }
        }
    }

    pub fn revert(&mut self, vm: usize, snapshot: usize) {
        let Some(mut machine) = self.machines[vm] else {
            return;
        };
        let Some(saved) = machine.snapshots[snapshot] else {
            return;
        };
        for (volume, saved) in saved.into_iter().enumerate() {
            let attached = machine.devices[volume].is_some();
            if saved.is_none() && (!attached || self.switches.ask(Switch::RevertKeepsLaterDisk)) {
                continue;
            }
            // The VM no longer knows the delta of a disk that was removed from it, so it leaves that.
            let frozen = machine.frozen(volume);
            let delete =
                attached && !frozen.is_empty() && !self.switches.ask(Switch::RevertLeavesDelta);
            let disk = &mut self.disks[volume];
            if let Some(kept) = disk.discard_down_to(disk.newest, disk.needed_by(frozen), delete) {
                disk.newest = kept;
            }
            machine.devices[volume] = saved.map(|saved| Device {
                file: disk.run_on_new_delta(saved.file),
                ..saved
            });
        }
        self.machines[vm] = Some(machine);
    }

    pub fn remove_snapshot(&mut self, vm: usize, snapshot: usize) {
        let machine = self.machines[vm].as_mut();
        let Some(devices) = machine.and_then(|machine| machine.snapshots[snapshot].take()) else {
            return;
        };
        for (volume, device) in devices.into_iter().enumerate() {
            let Some(device) = device else { continue };
            // A snapshot on another branch takes with it the deltas that it alone needed.
            let needed = self.disks[volume].needed_by(self.tops(volume, true));
            self.disks[volume].discard_down_to(device.file, needed, true);
            let removed_too =
                !self.is_attached(volume) && self.switches.ask(Switch::MergesRemovedDelta);
            self.consolidate(volume, removed_too);
        }
    }

    /// A plain disk goes with its VM, even from a snapshot. A First Class Disk survives.
    pub fn destroy(&mut self, vm: usize) {
        for volume in 0..2 {
            if self.has(vm, volume) && self.disks[volume].catalog == Catalog::Plain {
                self.disks[volume].destroy();
            }
        }
        self.machines[vm] = None;
    }

    fn machine(&mut self, vm: usize) -> Result<&mut Machine, Refused> {
        self.machines[vm].as_mut().ok_or(Refused)
    }

    fn unregister(&mut self, volume: usize) -> Result<(), Refused> {
        require(self.disks[volume].is_in_cns())?;
        require(!self.is_used(volume) || self.switches.ask(Switch::UnregistersInUse))?;
        let disk = &mut self.disks[volume];
        disk.catalog = Catalog::Plain;
        disk.pending_row = self.switches.ask(Switch::TwoPhase).then_some(disk.newest);
        Ok(())
    }

    fn make_fcd(&mut self, volume: usize, file: usize) -> Result<Id, Refused> {
        let disk = &mut self.disks[volume];
        require(disk.files.has(file))?;
        if let Catalog::Fcd(id) | Catalog::Cns(id) = disk.catalog {
            return Ok(id);
        }
        let id = if self.switches.ask(Switch::KeepsId) {
            Id::Own
        } else {
            Id::Other
        };
        disk.catalog = Catalog::Fcd(id);
        disk.run_on(file);
        Ok(id)
    }

    fn add(&mut self, vm: usize, volume: usize, device: Device) -> Result<(), Refused> {
        let disk = &self.disks[volume];
        require(disk.files.has(device.file))?;
        // vSphere opens no delta whose parent's content id has changed (VMware's article 1007969).
        let stale = disk.chain(device.file).any(|file| disk.corrupt.has(file));
        require(!stale || !self.switches.ask(Switch::AddChecksContentId))?;
        let devices = &mut self.machine(vm)?.devices;
        let slot_taken = devices
            .iter()
            .flatten()
            .any(|other| other.unit == device.unit);
        require(devices[volume].is_none() && !slot_taken)?;
        devices[volume] = Some(device);
        self.disks[volume].run_on(device.file);
        Ok(())
    }

    fn remove(&mut self, vm: usize, volume: usize) -> Result<(), Refused> {
        let machine = *self.machine(vm)?;
        require(machine.devices[volume].is_some())?;
        require(machine.off || self.switches.ask(Switch::HotRemoves))?;
        require(machine.frozen(volume).is_empty() || self.switches.ask(Switch::RemovesHeldDisk))?;
        self.machine(vm)?.devices[volume] = None;
        Ok(())
    }

    /// The files that devices name, and with `newest_too` the one that the disk last ran on.
    fn tops(&self, volume: usize, newest_too: bool) -> Files {
        let machines = self.machines.iter().flatten();
        let mut tops = machines.fold(Files::default(), |all, machine| {
            all.and(machine.tops(volume))
        });
        if newest_too {
            tops.add(self.disks[volume].newest);
        }
        tops
    }

    /// Merges each delta whose parent nothing else needs.
    fn consolidate(&mut self, volume: usize, removed_too: bool) {
        while let Some((delta, parent)) = self.mergeable(volume, removed_too) {
            self.disks[volume].merge(delta, parent);
            for machine in self.machines.iter_mut().flatten() {
                let lists = machine
                    .snapshots
                    .iter_mut()
                    .flatten()
                    .chain([&mut machine.devices]);
                let devices = lists.filter_map(|devices| devices[volume].as_mut());
                devices
                    .filter(|device| device.file == delta)
                    .for_each(|device| device.file = parent);
            }
        }
    }

    fn mergeable(&self, volume: usize, removed_too: bool) -> Option<(usize, usize)> {
        let disk = &self.disks[volume];
        let tops = self.tops(volume, true);
        let needed = disk.needed_by(tops);
        disk.needed_by(self.tops(volume, removed_too))
            .iter()
            .find_map(|delta| {
                let parent = disk.parent(delta)?;
                let shared = disk
                    .children(parent)
                    .iter()
                    .any(|other| other != delta && needed.has(other));
                (!tops.has(parent) && !shared).then_some((delta, parent))
            })
    }
}

fn require(condition: bool) -> Result<(), Refused> {
    if condition { Ok(()) } else { Err(Refused) }
}
