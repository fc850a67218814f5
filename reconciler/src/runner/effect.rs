//! What a plan can ask for, and the order in which it is done. Nothing here leaves the runner a choice.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures::{StreamExt, stream};
use itertools::Itertools;
use volwarden_shared::{Key, Kind, Meta, Write};
use volwarden_vsphere::{Registered, VolumeId};

use super::{call::Call, events::Event, queue::Next, report::Report};
use crate::volume::{Action, Failure, Outcome, given};

/// One round's work. Its stages run one after another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Plan<Note> {
    pub stages: Vec<Stage>,
    /// When the next round is due if all goes well.
    pub next: Next,
    pub note: Note,
}

/// Chains that run side by side.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stage {
    pub chains: Vec<Chain>,
    pub at_once: usize,
    /// Whether no more chains start once one has failed for certain.
    pub all_or_nothing: bool,
}

/// Effects that run in order, and stop at the first failure. So an intent that comes before a call is stored before it (S2).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain {
    /// What it is for. A call holds these volumes for as long as its task runs.
    pub purposes: Vec<(Option<VolumeId>, Action)>,
    pub effects: Vec<Effect>,
    /// Whether it runs only if all the earlier stages succeeded.
    pub is_dependent: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// If it names a version, and its chain has already written the object, it names the version that that gave.
    Write(Write),
    /// To the vCenter with this host.
    Call(String, Call),
    Event(Event),
    Await(Report),
}

pub enum Answer {
    Done,
    Written(Meta),
    Registered(Registered),
}

/// Carries out single effects: the runner in the real world, and the search in its model.
pub trait Performer {
    /// `place` is the effect's index in the chain.
    fn perform(
        &self,
        chain: &Chain,
        place: usize,
        effect: Effect,
    ) -> impl Future<Output = Result<Answer, Failure>> + Send;
}

impl<Note> Plan<Note> {
    /// Each chain is a stage of its own.
    pub fn in_order(chains: impl IntoIterator<Item = Chain>, next: Next, note: Note) -> Self {
        let stages = chains.into_iter().map(|it| Stage::new([it])).collect();
        Self { stages, next, note }
    }

    pub fn chains(&self) -> impl Iterator<Item = &Chain> {
        self.stages.iter().flat_map(|stage| &stage.chains)
    }

    /// Gives one outcome for each of [`Self::chains`].
    pub async fn perform(&self, performer: &(impl Performer + Sync)) -> Vec<Outcome> {
        let mut outcomes: Vec<Outcome> = Vec::new();
        for stage in &self.stages {
            let is_sound = outcomes.iter().all(Result::is_ok);
            outcomes.extend(stage.perform(is_sound, performer).await);
        }
        outcomes
    }
}

impl Stage {
    pub fn new(chains: impl IntoIterator<Item = Chain>) -> Self {
        Self {
            chains: chains.into_iter().collect(),
            at_once: usize::MAX,
            all_or_nothing: false,
        }
    }

    async fn perform(&self, is_sound: bool, performer: &(impl Performer + Sync)) -> Vec<Outcome> {
        let stopped = &AtomicBool::new(false);
        let run = |place: usize| async move {
            let chain = &self.chains[place];
            if stopped.load(Relaxed) || chain.is_dependent && !is_sound {
                return (place, Err(Failure::Overtaken));
            }
            let outcome = chain.perform(performer).await;
            let failed = matches!(&outcome, Err(failure) if !failure.is_in_doubt());
            stopped.fetch_or(failed && self.all_or_nothing, Relaxed);
            (place, outcome)
        };
        let running = stream::iter(0..self.chains.len()).map(run);
        let mut outcomes: Vec<_> = running.buffer_unordered(self.at_once).collect().await;
        outcomes.sort_by_key(|(place, _)| *place);
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }
}

impl Chain {
    pub fn new(
        volume: Option<&VolumeId>,
        action: Action,
        effects: impl IntoIterator<Item = impl Into<Effect>>,
    ) -> Self {
        Self {
            purposes: vec![(volume.cloned(), action)],
            effects: effects.into_iter().map(Into::into).collect(),
            is_dependent: false,
        }
    }

    pub fn dependent(mut self) -> Self {
        self.is_dependent = true;
        self
    }

    /// For the log, as is [`Self::work`].
    pub(super) fn volumes(&self) -> Option<String> {
        let mut ids = self.purposes.iter().filter_map(|(id, _)| id.as_ref());
        given(&ids.join(", "))
    }

    pub(super) fn work(&self) -> String {
        let actions = self.purposes.iter().map(|(_, action)| action);
        actions.unique().join(" and ")
    }

    async fn perform(&self, performer: &(impl Performer + Sync)) -> Outcome {
        let (mut written, mut registered) = (Vec::<(Kind, Meta)>::new(), None);
        for (place, effect) in self.effects.iter().enumerate() {
            let latest = |kind: Kind, key: &Key| {
                let mut own = written.iter().filter(|(of, _)| *of == kind);
                own.rfind(|(_, meta)| meta.key() == *key).map(|it| &it.1)
            };
            let mut sent = effect.clone();
            match &mut sent {
                Effect::Write(write) if let Some(meta) = latest(write.kind, &write.key) => {
                    write.version = write
                        .version
                        .as_ref()
                        .map(|_| meta.resource_version.clone());
                }
                Effect::Event(event)
                    if let Some(meta) = latest(event.kind, &event.object.key()) =>
                {
                    event.object.clone_from(meta);
                }
                _ => {}
            }
            match (performer.perform(self, place, sent).await?, effect) {
                (Answer::Written(meta), Effect::Write(write)) => written.push((write.kind, meta)),
                (Answer::Registered(answer), _) => registered = Some(answer),
                _ => {}
            }
        }
        Ok(registered)
    }
}

impl From<Write> for Effect {
    fn from(write: Write) -> Self {
        Self::Write(write)
    }
}

impl From<Event> for Effect {
    fn from(event: Event) -> Self {
        Self::Event(event)
    }
}
