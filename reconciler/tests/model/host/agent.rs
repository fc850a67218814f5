//! What the agent's process does with each of its real decisions.

use volwarden_agent::protocol::{
    Record,
    agent::{Agent, Effect, Froze, Object, Outcome, Seen},
};
use volwarden_shared::api::{FreezeFault, FreezeRequest, FreezeVolume, VolumeFreezeStatus};

use super::Stored;
use crate::prelude::*;

#[derive(Clone, Debug, Default, Hash)]
pub(super) struct AgentProcess {
    pub core: Agent,
    pub is_stopping: bool,
    /// What it will do before it looks again, whatever the watchdog does meanwhile.
    pub decided: Option<Effect>,
}

#[derive(Clone, Debug, Hash)]
pub(super) enum Running {
    Started(Effect),
    Draining(usize),
    /// With the object as the agent saw it.
    Reporting(Object, VolumeFreezeStatus),
    Returned(Outcome),
}

impl Host {
    pub(super) fn agent_looks(&mut self, outcome: Option<Outcome>, objects: &[Object]) {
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
            watchdog.wake(old);
        }
    }

    pub(super) fn call(&mut self, effect: Effect) -> Running {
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

    pub(super) fn freeze(&mut self, place: usize) -> Running {
        let (volume, cut) = (self.stored().volume(place), cut_of(&self.stored().request));
        let disk = self.disks[volume].as_mut();
        match disk.map_or(Some(Froze::ByUs), |disk| disk.freeze(cut)) {
            Some(froze) => Running::Returned(Outcome::Froze(place, Ok(froze))),
            None => Running::Draining(place),
        }
    }

    pub(super) fn kill_agent(&mut self) {
        self.agent = None;
        self.calls.retain(|it| matches!(it, Running::Draining(_)));
    }

    fn stored(&self) -> &Stored {
        self.record.as_ref().expect("a freeze follows a record")
    }
}
