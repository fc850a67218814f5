//! One node: the real decisions of its agent and watchdog, carried out on the model's kernel one call at a time.

use std::mem::take;

use volwarden_agent::protocol::{
    Guard, Mark, Record,
    agent::{Agent, Effect, Froze, Object, Outcome, Seen, Thawed},
    watchdog::{self, Life, Thaw},
};
use volwarden_shared::api::{
    FaultReason, FreezeFault, FreezeRequest, FreezeVolume, VolumeFreezeStatus,
};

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

#[derive(Clone, Debug, Default, Hash)]
struct AgentProcess {
    core: Agent,
    is_stopping: bool,
    /// What it will do before it looks again, whatever the watchdog does meanwhile.
    decided: Option<Effect>,
}

#[derive(Clone, Debug, Default, Hash)]
struct WatchdogProcess {
    is_stopping: bool,
    /// It waits for the next record.
    is_asleep: bool,
    has_opened: bool,
    has_acknowledged: bool,
    /// The record that it has open, once the agent has put another in its place.
    replaced: Option<Stored>,
    /// By place in the record, and with whether `FITHAW` has returned.
    thaws: [Option<(Thaw, bool)>; 2],
}

#[derive(Clone, Debug, Hash)]
enum Running {
    Started(Effect),
    Draining(usize),
    /// With the object as the agent saw it.
    Reporting(Object, VolumeFreezeStatus),
    Returned(Outcome),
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

#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::Display)]
pub enum Trouble {
    #[strum(to_string = "the deadline passes")]
    Deadline,
    #[strum(to_string = "the agent is killed")]
    KillAgent,
    #[strum(to_string = "the watchdog is killed")]
    KillWatchdog,
    #[strum(to_string = "the agent and the watchdog are killed")]
    KillBoth,
    #[strum(to_string = "the agent is told to stop")]
    StopAgent,
    #[strum(to_string = "the watchdog is told to stop")]
    StopWatchdog,
    #[strum(to_string = "the node reboots")]
    Reboot,
    #[strum(to_string = "the next call to the kernel will fail")]
    Refusal,
    #[strum(to_string = "a user's hook freezes v{0}")]
    UserFreezes(usize),
    #[strum(to_string = "someone else thaws v{0}")]
    UserThaws(usize),
    #[strum(to_string = "the workload writes to v{0}")]
    Write(usize),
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

    /// `None` if it cannot happen now, or would change nothing.
    pub fn suffer(self, pool: &Pool, trouble: Trouble) -> Option<Self> {
        let suffer = || self.edit(pool, |host| host.undergo(trouble));
        let next = pool.recall((self, "trouble", trouble), suffer);
        let writes = matches!(trouble, Trouble::Write(it) if self.disks[it].is_some_and(BlockDevice::takes_writes));
        (next != self || writes).then_some(next)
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
            && self.watchdog.as_ref().is_some_and(|it| it.is_asleep)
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
            Vec::from_iter(disks),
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
            steps.extend((!watchdog.is_asleep).then_some(HostStep::WatchdogLooks));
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

    fn agent_looks(&mut self, outcome: Option<Outcome>, objects: &[Object]) {
        let mut agent = self.agent.take().expect("the step needs it");
        let written = agent.decided.take().and_then(|it| self.write_record(it));
        outcome
            .into_iter()
            .chain(written)
            .for_each(|it| agent.core.learn(it));
        let seen = Seen {
            objects: objects.to_vec(),
            record: self.record.as_ref().map(|it| it.record.clone()),
            is_overdue: self.record.as_ref().is_some_and(|it| it.is_overdue),
            has_watchdog: self.watchdog.is_some(),
            is_stopping: agent.is_stopping,
        };
        while let Some(effect) = agent.core.next(&seen) {
            match effect {
                Effect::Record(..) | Effect::Mark(..) | Effect::Close => {
                    agent.decided = Some(effect);
                    break;
                }
                Effect::Report(uid, status) => {
                    let object = objects.iter().find(|it| it.uid == uid).cloned();
                    let object = object.expect("it reports only on what it was shown");
                    self.calls.push(Running::Reporting(object, status));
                }
                effect => self.calls.push(Running::Started(effect)),
            }
        }
        self.agent = Some(agent);
    }

    fn write_record(&mut self, effect: Effect) -> Option<Outcome> {
        match (effect, &mut self.record) {
            (Effect::Mark(place, mark), Some(stored)) => {
                stored.record.marks[place] = mark;
                None
            }
            (Effect::Close, Some(stored)) => {
                stored.is_held = false;
                Some(Outcome::Closed(1))
            }
            (Effect::Record(uid, request), _) => {
                let found = self.find(&request.volumes);
                Some(Outcome::Recorded(
                    found.map(|()| self.replace_record(&uid, request)),
                ))
            }
            (effect, _) => unreachable!("{effect:?} with no record"),
        }
    }

    fn replace_record(&mut self, uid: &str, request: FreezeRequest) {
        let old = self.record.replace(Stored {
            record: Record::new(uid, request.volumes.len()),
            request,
            is_held: true,
            is_overdue: false,
            was_acknowledged: false,
        });
        if let Some(watchdog) = &mut self.watchdog {
            watchdog.is_asleep = false;
            if watchdog.has_opened && watchdog.replaced.is_none() {
                watchdog.replaced = old;
            }
        }
    }

    fn call(&mut self, effect: Effect) -> Running {
        Running::Returned(match effect {
            Effect::Prepare(uid, request) => Outcome::Prepared(uid, self.find(&request.volumes)),
            Effect::Count(uid, request) => {
                let found = self.find(&request.volumes);
                let count = |volume: &FreezeVolume| {
                    let volume = number(&volume.volume_handle);
                    let disk = self.disks[volume].as_mut().expect("it was found");
                    self.is_spared[volume] |=
                        !self.is_troubled && disk.file_system == FileSystem::FrozenByUser;
                    disk.count()
                };
                Outcome::Counted(
                    uid,
                    found.map(|()| request.volumes.iter().map(count).collect()),
                )
            }
            Effect::Freeze(place) => match self.begin_freeze(place) {
                Ok(()) => return self.freeze(place),
                Err(fault) => Outcome::Froze(place, Err(fault)),
            },
            Effect::Thaw(place) => Outcome::Thawed(place, self.thaw(self.stored().volume(place))),
            effect => unreachable!("{effect:?} is no call"),
        })
    }

    fn stored(&self) -> &Stored {
        self.record.as_ref().expect("a freeze follows a record")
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

    fn begin_freeze(&mut self, place: usize) -> Result<(), FreezeFault> {
        let stored = self.stored().clone();
        let (request, volume, cut) = (
            &stored.request,
            stored.volume(place),
            cut_of(&stored.request),
        );
        let is_member = request.freeze && !request.volumes[place].block;
        self.demand(
            is_member,
            "something was frozen that no class asked to have frozen",
        );
        self.demand(
            stored.was_acknowledged,
            "a freeze began that no watchdog had acknowledged",
        );
        self.demand(
            self.freezes[volume] & 1 << cut == 0,
            "an attempt froze a volume twice",
        );
        let is_alone = self.stalls().all(|other| other == cut);
        self.demand(is_alone, "a node was frozen for two attempts at once");
        self.freezes[volume] |= 1 << cut;
        self.find(&request.volumes[place..=place])
    }

    fn freeze(&mut self, place: usize) -> Running {
        let (volume, cut) = (self.stored().volume(place), cut_of(&self.stored().request));
        let disk = self.disks[volume].as_mut();
        match disk.map_or(Some(Froze::ByUs), |disk| disk.freeze(cut)) {
            Some(froze) => Running::Returned(Outcome::Froze(place, Ok(froze))),
            None => Running::Draining(place),
        }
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

    fn watchdog_looks(&mut self) {
        use watchdog::Effect;
        let mut dog = self.watchdog.take().expect("the step needs it");
        let Some(stored) = dog.replaced.as_mut().or(self.record.as_mut()) else {
            return self.end_watch(&dog);
        };
        dog.has_opened = true;
        let seen = watchdog::Seen {
            is_held: stored.is_held,
            is_overdue: stored.is_overdue,
            life: match (dog.is_stopping, dog.has_acknowledged) {
                (true, _) => Life::Stopping,
                (false, true) => Life::Acknowledged,
                (false, false) => Life::New,
            },
        };
        match watchdog::next(&stored.record, seen) {
            Some(Effect::Acknowledge) if !take(&mut self.next_call_fails) => {
                stored.record.guard = Guard::Watching;
                (stored.was_acknowledged, dog.has_acknowledged) = (true, true);
            }
            Some(Effect::Acknowledge | Effect::Withdraw) => stored.record.guard = Guard::Withdrawn,
            Some(Effect::Thaw(thaws)) => {
                for thaw in thaws {
                    dog.thaws[thaw.volume].get_or_insert((thaw, false));
                }
            }
            Some(Effect::Close) if dog.thaws == [None; 2] => return self.end_watch(&dog),
            Some(Effect::Close) | None => {}
        }
        self.watchdog = Some(dog);
    }

    fn end_watch(&mut self, old: &WatchdogProcess) {
        let is_clear = self.stalls().count() == 0;
        self.demand(
            is_clear || !old.is_stopping,
            "a watchdog stopped and left a freeze",
        );
        self.watchdog = (!old.is_stopping).then(|| WatchdogProcess {
            is_asleep: old.replaced.is_none(),
            ..WatchdogProcess::default()
        });
    }

    fn watchdog_thaws(&mut self, place: usize) {
        let mut dog = self.watchdog.take().expect("the step needs it");
        let (thaw, has_returned) = dog.thaws[place].take().expect("the step needs it");
        let stored = dog.replaced.as_mut().or(self.record.as_mut());
        let stored = stored.expect("a thaw follows a record");
        if has_returned {
            stored.record.marks[place] = Mark::Clear;
        } else {
            let volume = stored.volume(place);
            dog.thaws[place] = (self.thaw(volume).is_ok() && thaw.is_last).then_some((thaw, true));
        }
        self.watchdog = Some(dog);
    }

    fn kill_agent(&mut self) {
        self.agent = None;
        self.calls.retain(|it| matches!(it, Running::Draining(_)));
    }

    fn undergo(&mut self, trouble: Trouble) {
        let (before, is_stalled) = (fingerprint(self), self.stalls().count() > 0);
        match trouble {
            Trouble::Deadline => {
                if let Some(stored) = &mut self.record {
                    stored.is_overdue |= stored.is_held || is_stalled;
                }
            }
            Trouble::KillAgent => self.kill_agent(),
            Trouble::KillWatchdog => self.watchdog = None,
            Trouble::KillBoth => {
                self.kill_agent();
                self.watchdog = None;
            }
            Trouble::StopAgent => self.agent.iter_mut().for_each(|it| it.is_stopping = true),
            Trouble::StopWatchdog => {
                if let Some(watchdog) = &mut self.watchdog {
                    (watchdog.is_stopping, watchdog.is_asleep) = (true, false);
                }
            }
            Trouble::Reboot => {
                *self = Self {
                    disks: (self.disks).map(|it| Some(BlockDevice::new(it?.epoch() + 1))),
                    load: self.load,
                    freezes: self.freezes,
                    ..Self::default()
                };
            }
            Trouble::Refusal => self.next_call_fails = true,
            Trouble::UserFreezes(volume) | Trouble::UserThaws(volume) | Trouble::Write(volume) => {
                return self.use_disk(volume, trouble);
            }
        }
        self.is_troubled |= fingerprint(self) != before;
    }

    fn use_disk(&mut self, volume: usize, trouble: Trouble) {
        let Some(disk) = &mut self.disks[volume] else {
            return;
        };
        match trouble {
            Trouble::UserFreezes(_) if disk.file_system == FileSystem::Thawed => {
                disk.file_system = FileSystem::FrozenByUser;
            }
            Trouble::UserThaws(_) if !disk.takes_writes() => {
                self.is_troubled |= disk.stalled_for().is_some();
                self.is_spared[volume] = false;
                disk.thaw();
            }
            Trouble::Write(_) if disk.takes_writes() => disk.write(),
            _ => {}
        }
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
