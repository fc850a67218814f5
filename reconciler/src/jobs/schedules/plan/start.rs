//! Whether a run may start.

use jiff::Timestamp;
use volwarden_shared::Mode;

use super::slots;
use crate::jobs::schedules::hold::Hold;
use crate::jobs::schedules::world::World;
use crate::volume::Fact;

/// The due time of a run that needs only its turn. One that is held stays due, and starts once it can.
pub fn startable(world: &World) -> Option<Timestamp> {
    let is_free = world.running().is_none() && world.slots.known().is_some();
    world.due().filter(|_| is_free && hold(world).is_none())
}

pub fn hold(world: &World) -> Option<Hold> {
    let unknown = match &world.slots {
        Fact::Unknown(reason) => Some(Hold::VCenterUnknown(reason.clone())),
        Fact::Unread | Fact::Known(_) => None,
    };
    let holds = [
        world.schedule.spec.suspend.then_some(Hold::Suspended),
        world.timetable.as_ref().err().cloned(),
        world.restoring.clone().map(Hold::Restoring),
        world.class.as_ref().err().cloned(),
        world.members.as_ref().err().cloned(),
        (world.mode == Mode::Observe).then_some(Hold::Observing),
        unknown,
    ];
    holds
        .into_iter()
        .flatten()
        .next()
        .or_else(|| slots::none_free(world))
}
