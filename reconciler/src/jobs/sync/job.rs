//! The work on one volume on one vCenter.

use tracing::info;

use super::observe::observe;
use super::plan::{Note, plan};
use super::problem::{Problem, is_not_found};
use super::sources::Volumes;
use super::world::{Key, Memory, World};
use crate::runner::{Job, Next, Plan};
use crate::volume::{Action, Failure, Guard, Outcome};

impl Job for Volumes {
    const NAME: &'static str = "sync";
    type Key = Key;
    type Memory = Memory;
    type World = World;
    type Note = Note;
    type Error = Problem;

    async fn observe(
        &self,
        key: &Key,
        memory: &mut Memory,
        guard: &mut Guard,
    ) -> Result<World, Problem> {
        observe(self, key, memory, guard).await
    }

    fn plan(world: &World) -> Plan<Note> {
        plan(world)
    }

    fn remember(
        &self,
        plan: &Plan<Note>,
        outcomes: &[Outcome],
        memory: &mut Memory,
    ) -> Result<Next, Problem> {
        let (note, findings) = (&plan.note, &mut memory.findings);
        findings.orphan.clone_from(&note.orphan);
        if findings.change.is_none() && outcomes.first().is_none_or(Result::is_ok) {
            findings.change.clone_from(&note.change);
        }
        let mut turn = note.turn.clone();
        let actions = plan.chains().flat_map(|chain| &chain.purposes);
        for (&(_, action), outcome) in actions.zip(outcomes) {
            let needs_a_round = match (action, outcome) {
                (Action::Register, Ok(_)) | (Action::RemoveOrphan, Err(_)) => true,
                (_, Ok(_)) => false,
                // Something else has recorded the in-tree disk's id.
                (Action::Record, Err(Failure::Overtaken)) => break,
                (_, Err(failure)) if is_not_found(failure) => true,
                (_, Err(failure)) => return Err(failure.clone().into()),
            };
            if needs_a_round {
                turn.ended = Some((action, outcome.clone()));
                turn.is_complete = outcomes.iter().all(Result::is_ok);
                memory.turn = turn;
                return Ok(Next::Again);
            }
        }
        if let Some(news) = note.news {
            info!("{news}");
        }
        match (plan.next, &note.problem) {
            (Next::Poll, wait) => findings.wait.clone_from(wait),
            (_, Some(problem)) => return Err(problem.clone()),
            (Next::Again, None) => {
                (turn.ended, turn.is_complete) = (None, false);
                memory.turn = turn;
            }
            _ if turn.is_orphan => memory.deleted = None,
            _ => {}
        }
        Ok(plan.next)
    }
}
