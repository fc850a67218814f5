//! One moment of the whole system.

use volwarden_vsphere::{self as vsphere, Entity};

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct State {
    pub cluster: Cluster,
    pub vcenter: VCenter,
    /// What CNS says of each volume. It is kept only while sync is on.
    pub entities: [Option<Interned<Vec<Entity>>>; 2],
    /// The nodes, if they run the agent.
    pub workers: [Option<Worker>; 2],
    pub reconciler: Reconciler,
    pub late: Option<Late>,
    pub history: History,
    pub budget: Budget,
}

/// What the reconciler cannot see: the other actors' own state, and what the rules need of the past.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct History {
    /// By VM.
    pub reverts: [Option<Revert>; 2],
    /// By snapshot: what it keeps of its VM's object.
    pub manifests: [Option<Manifest>; 2],
    /// By VM and volume: a revert has brought back a disk that is in CNS.
    pub restored_in_cns: [[bool; 2]; 2],
    /// By volume: an administrator has removed or replaced its record.
    pub meddled_with: [bool; 2],
    /// By volume: why it has left CNS, if not for a VM.
    pub absences: [Option<Absence>; 2],
    /// By volume: the cuts that a snapshot has been asked for.
    pub cuts: [u16; 2],
    /// How often a pod has started on nodes that run the agent.
    pub pods: u8,
    /// How many moves have been made.
    pub moves: u8,
    /// An administrator has removed one that had its finalizer.
    pub forced_a_move: bool,
    /// vCenter has refused or failed a call of one.
    pub refused_a_move: bool,
    pub breach: Option<Breach>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Absence {
    Forgotten,
    /// The CSI driver is deleting its disk, or has done so.
    Deleted,
}

/// All that a crash loses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash)]
pub struct Reconciler {
    /// By the job's place in the scenario.
    pub rounds: [Option<Round>; 2],
    /// It took over less than the settle time ago.
    pub just_started: bool,
    /// By work.
    pub memories: [[Option<Interned<Memory>>; 2]; 6],
    /// By volume: a task that was followed to its end, until its owner comes for the outcome.
    pub ended: [Option<(Interned<Request>, Reply)>; 2],
    /// When it saw the pod leave its node.
    pub detached_at: Option<jiff::Timestamp>,
    pub stalled: Option<Stalled>,
    pub early_read: Option<EarlyRead>,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum JobName {
    Ownership,
    Groups,
    Sync,
    Moves,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::Display)]
pub enum Work {
    #[strum(to_string = "Ownership, at vm{0},")]
    Vm(usize),
    /// A volume that no VM holds.
    #[strum(to_string = "Ownership, at v{0},")]
    Loose(usize),
    /// A VM that claims are marked with, though no object stands for it.
    #[strum(to_string = "Ownership, at the markers of vm{0},")]
    Departed(usize),
    #[strum(to_string = "Groups, at content{0},")]
    Content(usize),
    #[strum(to_string = "Sync, at v{0},")]
    Volume(usize),
    #[strum(to_string = "Moves, at move{0},")]
    Move(usize),
}

/// A plan that is being carried out.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Round {
    pub progress: Interned<Progress>,
    /// What has changed since the round read it, and what since the round last wrote it.
    pub outdated: [Places; 2],
}

/// A round reads its vCenter VM first, and may then wait some time for the rest and for its locks.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct EarlyRead {
    pub vm: usize,
    pub shown: Interned<Option<vsphere::Vm>>,
    pub outdated: Places,
}

/// A request that its sender no longer waits for, and that may still take effect.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Late {
    pub request: Interned<Request>,
    /// The part of the request that was sent, if that is a call.
    pub call: Option<Call>,
    pub stage: Stage,
    /// Time has passed since it became a task.
    pub is_old: bool,
    pub outdated: Places,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Stage {
    OnItsWay,
    Task,
    /// A task whose id is stored, so that every leader follows it.
    Followed,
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

impl History {
    pub fn note_reply(&mut self, request: &Request, reply: Reply) {
        let is_refusal = matches!(reply, Reply::Refused | Reply::Busy);
        self.refused_a_move |= is_refusal && matches!(request.work, Work::Move(_));
    }
}

impl Reconciler {
    pub fn memory(&mut self, work: Work) -> &mut Option<Interned<Memory>> {
        let (kind, index) = match work {
            Work::Vm(index) => (0, index),
            Work::Loose(index) => (1, index),
            Work::Departed(index) => (2, index),
            Work::Content(index) => (3, index),
            Work::Volume(index) => (4, index),
            Work::Move(index) => (5, index),
        };
        &mut self.memories[kind][index]
    }
}

impl State {
    /// Gives new versions, so that writes which name the old ones fail. Only what will be asked is noted.
    pub fn touch(&mut self, changed: Places) {
        for round in self.reconciler.rounds.iter_mut().flatten() {
            round.outdated = (round.outdated).map(|it| it | changed & round.progress.depends_on);
        }
        if let Some(late) = &mut self.late {
            late.outdated |= changed & late.request.depends_on;
        }
        if let Some(read) = &mut self.reconciler.early_read {
            read.outdated |= changed & machine(read.vm);
        }
    }

    /// Keeps the first breach.
    pub fn judge(&mut self, check: Result<(), Breach>) {
        self.history.breach = self.history.breach.or(check.err());
    }

    pub fn store(&mut self, cluster: &Cluster) {
        self.touch(self.cluster.differences(cluster));
        self.cluster = *cluster;
    }

    pub fn touch_machine(&mut self, pool: &Pool, vm: usize) {
        self.touch(machine(vm));
        self.age(pool, Aging::Machine(vm));
    }

    pub fn age(&mut self, pool: &Pool, aging: Aging) {
        self.cluster.age(pool, Places::MAX, aging);
        if self.reconciler.stalled.is_some() {
            let mut cached = self.cluster.as_cached(self.reconciler.stalled);
            cached.age(pool, Places::MAX, aging);
            self.reconciler.stalled = Some(cached.stall());
        }
    }

    pub fn workers(&self) -> impl Iterator<Item = (usize, Worker)> {
        (0..2).filter_map(|node| Some((node, self.workers[node]?)))
    }

    pub fn worker(&mut self, node: usize) -> &mut Worker {
        self.workers[node].as_mut().expect("the scenario has it")
    }

    /// Whether a guest writes to a volume before the next move. Only a node that runs the agent can be still.
    pub fn is_written(&self) -> bool {
        let (vcenter, mut hosts) = (&self.vcenter, self.workers().map(|(_, it)| it.host));
        let on_node = match self.workers[0] {
            Some(_) => hosts.any(|host| host.writes_to(0) || host.writes_to(1)),
            None => vcenter.on_node,
        };
        on_node || vcenter.is_attached(0) || vcenter.is_attached(1)
    }

    /// The call that vCenter shows as a task.
    pub fn task(&self) -> Option<Call> {
        self.late.filter(|late| late.stage != Stage::OnItsWay)?.call
    }
}
