//! Every retry stalls the workload again, so a group gets few freezes, well apart.

use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::MetaPatch;
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::CutMethod;

use crate::jobs::groups::memory::Cut;
use crate::jobs::groups::world::{Block, World};

pub const MOST_FREEZES: u32 = 3;
/// For each freeze so far. The workload also gets at least as long as it may have been stalled.
const RESPITE: Duration = Duration::from_secs(15);

pub fn is_spent(world: &World) -> bool {
    freezes(world) >= MOST_FREEZES
}

pub fn is_too_soon(world: &World) -> bool {
    let second = world.content.metadata.label(markers::NEXT_FREEZE);
    let second = second.and_then(|text| text.parse().ok());
    second.is_some_and(|second: i64| world.now.as_second() < second)
}

/// Counts an attempt that is being abandoned, unless it is known to have frozen nothing.
pub fn charge(world: &World, cut: &Cut, patch: MetaPatch) -> MetaPatch {
    let class = world.class.clone().unwrap_or_default();
    let was_asked = world
        .freezes_of(cut.attempt)
        .any(|it| it.spec.request.freeze)
        || class.method == CutMethod::Frozen && world.blocks().any(Block::is_attached);
    if cut.held_nothing || !was_asked {
        return patch;
    }
    let count = freezes(world).saturating_add(1);
    let pause = class.timeout().max(RESPITE.saturating_mul(count));
    let next = world.now.checked_add(pause).unwrap_or(Timestamp::MAX);
    let patch = patch.label(markers::FREEZES, Some(&count.to_string()));
    patch.label(markers::NEXT_FREEZE, Some(&next.as_second().to_string()))
}

fn freezes(world: &World) -> u32 {
    let label = world.content.metadata.label(markers::FREEZES);
    label.and_then(|count| count.parse().ok()).unwrap_or(0)
}
