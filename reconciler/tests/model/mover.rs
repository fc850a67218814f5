//! The job of moves as the search runs it.
//!
//! What a move has decided is shared with every job of the process. The search keeps that with the move's memory,
//! which a crash loses too.

use std::sync::Arc;

use itertools::Itertools;
use volwarden_reconciler::{
    cluster::Cluster,
    jobs::moves::{self, Note, Observation},
    runner::{Job, Next, Plan},
    volume::{self, Guard, Outcome},
};
use volwarden_shared::{ObjectError, Scope, api::VolumeMove};

use crate::prelude::*;

pub struct Mover(moves::Moves, volume::Moves);

#[derive(Clone, Debug, Default, PartialEq)]
pub struct MoversMemory {
    own: moves::Memory,
    decided: Option<Arc<VolumeMove>>,
}

fn memories(state: &State) -> impl Iterator<Item = (usize, &'static MoversMemory)> {
    let mut reconciler = state.reconciler;
    (0..2).filter_map(move |it| Some((it, (*reconciler.memory(Work::Move(it)))?.0.of()?)))
}

/// The moves as every job sees them.
pub fn known_moves(reading: &Reading) -> volume::Moves {
    let moves = volume::Moves::new(reading.cache(Scope::default()));
    for decided in memories(&reading.state).filter_map(|(_, it)| it.decided.as_deref()) {
        moves.decide(decided.clone());
    }
    moves
}

/// Whether a move has stored its intent, and has yet to send its call.
pub fn is_about_to_relocate(state: &State) -> bool {
    memories(state).any(|(index, memory)| {
        let object = state.cluster.get::<VolumeMove>(index);
        object.is_some_and(|it| it.is_moving() && memory.own.unsent == Some(it.status.attempts))
    })
}

impl Job for Mover {
    const NAME: &'static str = moves::Moves::NAME;
    type Key = String;
    type Memory = MoversMemory;
    type World = Observation;
    type Note = Note;
    type Error = ObjectError;

    async fn observe(
        &self,
        name: &String,
        memory: &mut MoversMemory,
        guard: &mut Guard,
    ) -> Result<Observation, ObjectError> {
        let world = self.0.observe(name, &mut memory.own, guard).await;
        memory.decided = self.1.decided.lock().get(name).cloned();
        world
    }

    fn plan(world: &Observation) -> Plan<Note> {
        moves::Moves::plan(world)
    }

    fn remember(
        &self,
        plan: &Plan<Note>,
        outcomes: &[Outcome],
        memory: &mut MoversMemory,
    ) -> Result<Next, ObjectError> {
        self.1.decided.lock().clear();
        let next = self.0.remember(plan, outcomes, &mut memory.own);
        if let Some((_, decided)) = self.1.decided.lock().pop_first() {
            memory.decided = Some(decided);
        }
        next
    }
}

impl Searched for Mover {
    const SHARES_ITS_MEMORY: bool = true;

    fn build(pool: &Pool, reading: &Arc<Reading>) -> Self {
        let context = context(pool, reading);
        let shared = context.moves.clone();
        Self(
            moves::Moves::new(context, defaults(pool), &**reading),
            shared,
        )
    }

    fn work(&self, state: &State) -> Vec<(Work, String)> {
        let exists = state.cluster.all::<VolumeMove>().map(|(index, _)| index);
        let indexes = exists.chain(memories(state).map(|(index, _)| index));
        let work = |index: usize| (Work::Move(index), MOVES[index].to_owned());
        indexes.unique().map(work).collect()
    }

    fn tidy(_: &mut MoversMemory, _: bool) {}

    fn age(memory: &mut MoversMemory) {
        for (_, at) in memory.own.ended.values_mut() {
            *at = EARLIER;
        }
    }
}
