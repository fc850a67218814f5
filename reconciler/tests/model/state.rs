//! One moment of the whole system.

use volwarden_reconciler::ownership::refusals::Refusals;

use crate::{
    cluster::{Cluster, Object, Outdated},
    invariants::Breach,
    pool::Interned,
    script::{Op, Script},
    vcenter::VCenter,
};

/// The report, a step for each volume, and the marks on the VM and its attachment.
pub const MOST_TASKS: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct State {
    pub cluster: Cluster,
    pub vcenter: VCenter,
    pub reconciler: Reconciler,
    pub stray: Option<Stray>,
    /// By VM and volume: a revert has brought back a disk that is in CNS.
    pub restored_in_cns: [[bool; 2]; 2],
    /// By volume: an administrator has removed or replaced its record.
    pub meddled_with: [bool; 2],
    pub budget: Budget,
    pub breach: Option<Breach>,
}

/// All that a crash loses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Reconciler {
    pub round: Option<Round>,
    /// It took over less than the settle time ago.
    pub just_started: bool,
    /// By [`Work::index`].
    pub refusals: [Option<Interned<Refusals>>; Work::ALL.len()],
    /// What the watch caches show while they lag.
    pub stale_caches: Option<Caches>,
    pub early_read: Option<EarlyRead>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Work {
    Vm(usize),
    /// A volume that no VM holds.
    Loose(usize),
    /// A VM that claims are marked with, though no object stands for it.
    Departed(usize),
}

/// A plan that is being carried out.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Round {
    pub script: Interned<Script>,
    /// How many ops of each task are behind it.
    pub done: [usize; MOST_TASKS],
    pub outdated: Outdated,
}

/// What the observer takes from caches, each by volume.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Caches {
    pub holders: [Option<usize>; 2],
    pub noted_holders: [Option<usize>; 2],
    /// Whether it may be out of CNS, and nothing names a VM to look after it.
    pub unfinished: [bool; 2],
    pub used_by: [[bool; 2]; 2],
}

/// A round reads its vCenter VM first, and may then wait some time for the rest and for its locks.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct EarlyRead {
    pub vm: usize,
    pub vcenter: VCenter,
    pub busy: bool,
    pub outdated: Outdated,
}

/// A write that its sender has given up on, and that may still take effect.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Stray {
    pub op: Op,
    pub work: Work,
    /// vCenter shows it as a task.
    pub running: bool,
    pub outdated: Outdated,
}

/// What is left of the bound.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Budget {
    /// The place in the scenario's opening, until that is over.
    pub opening: Option<usize>,
    pub actions: u8,
    pub disturbances: u8,
    /// A disturbance has been paid for since a round last began, so users may act at no further cost.
    pub unwatched: bool,
}

impl Work {
    pub const ALL: [Self; 6] = [
        Self::Vm(0),
        Self::Vm(1),
        Self::Loose(0),
        Self::Loose(1),
        Self::Departed(0),
        Self::Departed(1),
    ];

    pub fn index(self) -> usize {
        match self {
            Self::Vm(vm) => vm,
            Self::Loose(volume) => 2 + volume,
            Self::Departed(vm) => 4 + vm,
        }
    }
}

impl Caches {
    pub fn of(cluster: &Cluster) -> Self {
        let unfinished = |volume: usize| {
            let recorded = cluster.records[volume].filter(|_| !cluster.is_blank(volume));
            let on_record =
                recorded.is_some_and(|record| record.finalizer) || cluster.is_recorded_out(volume);
            let marked = cluster.claims[volume].finalizer
                || cluster.notes[volume].is_some()
                || cluster.is_blank(volume);
            cluster.holder(volume).is_none()
                && (on_record || marked && cluster.noted_holder(volume).is_none())
        };
        Self {
            holders: [cluster.holder(0), cluster.holder(1)],
            noted_holders: [cluster.noted_holder(0), cluster.noted_holder(1)],
            unfinished: [unfinished(0), unfinished(1)],
            used_by: [cluster.claims[0].used_by, cluster.claims[1].used_by],
        }
    }
}

impl State {
    /// Gives the object a new version, so that writes which name the old one fail.
    pub fn touch(&mut self, object: Object) {
        if let Some(round) = &mut self.reconciler.round
            && round.script.depends_on(&round.done, object)
        {
            round.outdated.add(object);
        }
        if let Some(stray) = &mut self.stray
            && stray.op.depends_on(object)
        {
            stray.outdated.add(object);
        }
        let Object::Machine(vm) = object else { return };
        if let Some(read) = self
            .reconciler
            .early_read
            .as_mut()
            .filter(|read| read.vm == vm)
        {
            read.outdated.add(object);
        }
        for volume in 0..2 {
            if self.cluster.holder(volume) == Some(vm)
                && let Some(record) = &mut self.cluster.records[volume]
                && let Some(status) = &mut record.status
            {
                status.version_stands = false;
            }
        }
    }

    /// Whether vCenter shows a task on the VM.
    pub fn is_busy(&self, vm: usize) -> bool {
        matches!(self.stray, Some(Stray { op: Op::Call(call), running: true, .. }) if call.vm() == Some(vm))
    }

    pub fn is_cns_busy(&self) -> bool {
        matches!(self.stray, Some(Stray { op: Op::Call(call), running: true, .. }) if call.is_cns_task())
    }

    /// Removes the terminating objects that no finalizer keeps.
    pub fn collect_garbage(&mut self) {
        for vm in 0..2 {
            // VM Operator's own finalizer goes when it has destroyed the vCenter VM.
            let destroyed = self.vcenter.machines[vm].is_none();
            self.cluster.vms[vm].take_if(|vm| vm.terminating && destroyed && !vm.finalizer);
            self.cluster.attachments[vm]
                .take_if(|attachment| attachment.terminating && !attachment.finalizer);
        }
    }
}
