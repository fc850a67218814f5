//! Reads a move's world.

mod moving;
mod nodes;
mod pending;
mod recent;
mod sources;

use volwarden_shared::{Key, ObjectError};

pub use self::nodes::NodeVms;
pub use self::sources::Sources;
use super::world::{Memory, Observation, State, World};
use crate::runner::Next;
use crate::volume::Guard;

pub async fn observe(
    sources: &Sources,
    name: &str,
    memory: &mut Memory,
    guard: &mut Guard,
) -> Result<Observation, ObjectError> {
    let context = &sources.context;
    let object = sources.moves.get(&Key::cluster(name)).await?;
    context.moves.compare(name, object.as_ref());
    let Some(object) = object else {
        *memory = Memory::default();
        return Ok(Observation::Later(Next::Rest));
    };
    if memory.uid != object.metadata.uid {
        *memory = Memory {
            uid: object.metadata.uid.clone(),
            first_seen: context.now(),
            ..Memory::default()
        };
    }
    let state = if object.is_moving() {
        moving::observe(sources, &object, memory, guard).await
    } else if object.has_ended() || object.metadata.is_terminating() {
        *memory = Memory::default();
        Ok(State::Over)
    } else {
        pending::observe(sources, &object, memory, guard).await
    };
    let world = |state| {
        let pv = context
            .volumes
            .cache
            .get(&Key::cluster(&object.spec.persistent_volume_name));
        Observation::World(Box::new(World {
            now: context.now(),
            leading_since: context.leading_since,
            settings: sources.settings,
            claim: pv.and_then(|pv| context.bound_claim(&pv)),
            memory: memory.clone(),
            object,
            state,
        }))
    };
    Ok(state.map_or_else(Observation::Later, world))
}
