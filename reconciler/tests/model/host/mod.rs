//! One node: the real decisions of its agent and watchdog, carried out on the model's kernel one call at a time.

mod agent;
mod trouble;
mod watchdog;

use std::mem::take;

use volwarden_agent::protocol::{
    Record,
    agent::{Object, Outcome, Thawed},
};
use volwarden_shared::api::{
    FaultReason, FreezeFault, FreezeRequest, FreezeVolume, VolumeFreezeStatus,
};

use self::agent::{AgentProcess, Running};
pub use self::trouble::Trouble;
use self::watchdog::WatchdogProcess;
use crate::prelude::*;

/// The node's VolumeFreezes, as its agent's watch shows them.
pub type Objects = Interned<Vec<Object>>;

#[derive(Clone, Debug, Default, Hash)]
pub struct Host {
    /// By volume.
    pub disks: [Option<BlockDevice>; 2],
    load: Load,
    record: Option<Stored>,
    agent: Option<AgentProcess>,
    watchdog: Option<WatchdogProcess>,
    /// What the agent has started. Only a draining freeze outlasts it.
    calls: Vec<Running>,
    next_call_fails: bool,
    /// By volume: the cuts that it has been frozen for.
    pub freezes: [u16; 2],
    /// Once something has gone wrong, nobody can tell a user's freeze from ours.
    is_troubled: bool,
    /// By volume: but this one was the user's before that, when the agent had finished freezing.
    is_spared: [bool; 2],
    pub breach: Option<Breach>,
}

/// The record's file, with its lock and its deadline.
#[derive(Clone, Debug, Hash)]
struct Stored {
    record: Record,
    request: FreezeRequest,
    is_held: bool,
    is_overdue: bool,
    was_acknowledged: bool,
}

/// A call is named by its place among those that run.
#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum HostStep {
    Drain(usize),
    StartAgent,
    /// Carries out what it had decided, looks, and starts calls until it must wait or write the record.
    AgentLooks,
    AgentCalls(usize),
    AgentLearns(usize),
    AgentExits,
    StartWatchdog,
    /// With the place in the record.
    WatchdogThaws(usize),
    WatchdogLooks,
}

pub type HostSteps = Vec<(HostStep, Interned<Host>)>;

impl Interned<Host> {
    pub fn edit(self, pool: &Pool, edit: impl FnOnce(&mut Host)) -> Self {
        let mut host = Host::clone(&self);
        edit(&mut host);
        host.keep(pool)
    }

    /// The kernel's come first, and then the agent's.
    pub fn steps(self, pool: &Pool, objects: Objects) -> Interned<HostSteps> {
        pool.keep((self, objects), || {
            let all = self.possible_steps().into_iter();
            let all = all.map(|step| (step, self.edit(pool, |host| host.make(step, &objects))));
            let mut all: HostSteps = all.filter(|(_, next)| *next != self).collect();
            if all.iter().any(|(step, _)| *step == HostStep::AgentLooks) {
                all.retain(|(step, _)| *step != HostStep::AgentExits);
            }
            all
        })
    }

    /// Takes the first wanted step, until there is none or they only repeat.
    pub fn run(self, pool: &Pool, objects: Objects, wanted: impl Fn(HostStep) -> bool) -> Self {
        let (mut host, mut passed) = (self, Vec::new());
        while !passed.contains(&host) {
            passed.push(host);
            let steps = host.steps(pool, objects);
            let first = steps.iter().find(|(step, _)| wanted(*step));
            host = first.map_or(host, |(_, next)| *next);
        }
        host
    }

    /// Once the API server has answered, whatever it said.
    pub fn reported(self, pool: &Pool) -> Self {
        let answer = |host: &mut Host| {
            host.calls
                .retain(|it| !matches!(it, Running::Reporting(..)));
            host.calls.push(Running::Returned(Outcome::Reported));
        };
        pool.recall((self, "reported"), || self.edit(pool, answer))
    }
}

impl Host {
    /// With no disks, and with both processes waiting for work.
    pub fn boot(pool: &Pool, load: Load) -> Interned<Self> {
        let host = Self {
            load,
            ..Self::default()
        };
        host.keep(pool).run(pool, pool.intern(Vec::new()), |_| true)
    }

    /// With no epoch, it takes the disk away.
    pub fn plug(&mut self, volume: usize, epoch: Option<u8>) {
        self.disks[volume] = epoch.map(BlockDevice::new);
        if let (Some(disk), Load::Hooked) = (&mut self.disks[volume], self.load) {
            disk.file_system = FileSystem::FrozenByUser;
        }
    }

    /// Whether the workload does so before the next move.
    pub fn writes_to(&self, volume: usize) -> bool {
        self.load != Load::Idle && self.disks[volume].is_some_and(BlockDevice::takes_writes)
    }

    pub fn has_agent(&self) -> bool {
        self.agent.is_some()
    }

    /// Whether both run, and neither has anything left to do.
    pub fn is_idle(&self) -> bool {
        self.agent.as_ref().is_some_and(|it| it.core.is_idle())
            && self
                .watchdog
                .as_ref()
                .is_some_and(WatchdogProcess::is_asleep)
    }

    pub fn stalls(&self) -> impl Iterator<Item = usize> {
        self.disks.iter().filter_map(|disk| (*disk)?.stalled_for())
    }

    /// The status that is on its way to the API server, and the object that it is meant for.
    pub fn report(&self) -> Option<(&Object, &VolumeFreezeStatus)> {
        self.calls.iter().find_map(|call| match call {
            Running::Reporting(object, status) => Some((object, status)),
            _ => None,
        })
    }

    pub fn describe(&self) -> String {
        let record = self.record.as_ref().map(|it| &it.record);
        let record = record.map(|it| format!("{} {:?} {:?}", it.uid, it.guard, it.marks));
        let disks = self.disks.iter().flatten().map(|it| it.file_system);
        format!(
            "{:?}, {}",
            disks.collect::<Vec<_>>(),
            record.as_deref().unwrap_or("no record")
        )
    }

    fn keep(mut self, pool: &Pool) -> Interned<Self> {
        let disks = self.disks.iter_mut().flatten();
        let written = disks.filter(|it| self.load != Load::Idle && it.takes_writes());
        written.for_each(BlockDevice::write);
        // A dead process keeps its lock until its last call has returned.
        if let (None, [], Some(stored)) = (&self.agent, &self.calls[..], &mut self.record) {
            stored.is_held = false;
        }
        self.calls.sort_by_key(fingerprint);
        pool.keep(fingerprint(&self), || self)
    }

    fn demand(&mut self, holds: bool, what: &'static str) {
        self.breach = self.breach.or(Rule::S10.demands(holds, what).err());
    }

    fn possible_steps(&self) -> Vec<HostStep> {
        let calls = |step: fn(usize) -> HostStep, wanted: fn(&Running) -> bool| {
            let places = 0..self.calls.len();
            places.filter(move |it| wanted(&self.calls[*it])).map(step)
        };
        let mut steps: Vec<_> =
            calls(HostStep::Drain, |it| matches!(it, Running::Draining(_))).collect();
        if let Some(agent) = &self.agent {
            steps.push(HostStep::AgentLooks);
            steps.extend(calls(HostStep::AgentCalls, |it| {
                matches!(it, Running::Started(_))
            }));
            if agent.decided.is_none() {
                steps.extend(calls(HostStep::AgentLearns, |it| {
                    matches!(it, Running::Returned(_))
                }));
                let may_exit = agent.is_stopping && !agent.core.is_holding();
                steps.extend(may_exit.then_some(HostStep::AgentExits));
            }
        } else if self.calls.is_empty() {
            steps.push(HostStep::StartAgent);
        }
        if let Some(watchdog) = &self.watchdog {
            let thawing = (0..2).filter(|place| watchdog.thaws[*place].is_some());
            steps.extend(thawing.map(HostStep::WatchdogThaws));
            steps.extend((!watchdog.is_asleep()).then_some(HostStep::WatchdogLooks));
        } else {
            steps.push(HostStep::StartWatchdog);
        }
        steps
    }

    fn make(&mut self, step: HostStep, objects: &[Object]) {
        match step {
            HostStep::StartAgent => self.agent = Some(AgentProcess::default()),
            HostStep::AgentLooks => self.agent_looks(None, objects),
            HostStep::Drain(call) | HostStep::AgentCalls(call) | HostStep::AgentLearns(call) => {
                let next = match self.calls.remove(call) {
                    Running::Returned(outcome) => return self.agent_looks(Some(outcome), objects),
                    Running::Started(effect) => self.call(effect),
                    Running::Draining(place) => self.freeze(place),
                    Running::Reporting(..) => unreachable!("that is the API server's step"),
                };
                self.calls.extend(self.agent.is_some().then_some(next));
            }
            HostStep::AgentExits => {
                self.kill_agent();
                self.demand(
                    self.stalls().count() == 0,
                    "an agent stopped and left a freeze",
                );
            }
            HostStep::StartWatchdog => self.watchdog = Some(WatchdogProcess::default()),
            HostStep::WatchdogThaws(place) => self.watchdog_thaws(place),
            HostStep::WatchdogLooks => self.watchdog_looks(),
        }
    }

    fn find(&mut self, volumes: &[FreezeVolume]) -> Result<(), FreezeFault> {
        let is_there = |it: &FreezeVolume| self.disks[number(&it.volume_handle)].is_some();
        let are_there = volumes.iter().all(is_there);
        let reason = match (take(&mut self.next_call_fails), are_there) {
            (false, true) => return Ok(()),
            (false, false) => FaultReason::DiskNotFound,
            (true, _) => FaultReason::CannotFreeze,
        };
        Err(FreezeFault {
            reason,
            volume_handle: String::new(),
            message: String::new(),
        })
    }

    fn thaw(&mut self, volume: usize) -> Result<Thawed, FreezeFault> {
        self.find(&[])?;
        let is_users =
            self.disks[volume].is_some_and(|it| it.file_system == FileSystem::FrozenByUser);
        let is_excused = self.is_troubled && !self.is_spared[volume];
        self.demand(!is_users || is_excused, "a user's own freeze was thawed");
        let disk = self.disks[volume].as_mut();
        Ok(disk.map_or(Thawed::ByOther, BlockDevice::thaw))
    }
}

impl Stored {
    fn volume(&self, place: usize) -> usize {
        number(&self.request.volumes[place].volume_handle)
    }
}

impl HostStep {
    pub fn is_start(self) -> bool {
        matches!(self, Self::StartAgent | Self::StartWatchdog)
    }

    pub fn is_watchdogs(self) -> bool {
        matches!(
            self,
            Self::StartWatchdog | Self::WatchdogThaws(_) | Self::WatchdogLooks
        )
    }
}

/// As `names::description` numbers them.
pub fn cut_of(request: &FreezeRequest) -> usize {
    2 * (request.attempt as usize - 1) + number(&request.content_uid)
}
