//! Whether each volume has a snapshot slot for the next run, now and once every schedule has all that it keeps.

use itertools::Itertools;
use volwarden_shared::api::RunState;

use super::retention::{Fate, fates};
use crate::jobs::schedules::hold::Hold;
use crate::jobs::schedules::world::{Member, Slots, Taken, World};

/// A run would only fail, and wait out its deadline.
pub fn none_free(world: &World) -> Option<Hold> {
    let (member, slots) = world
        .member_slots()
        .find(|(_, it)| it.taken.len() >= it.limit)?;
    let leaving = world.runs.iter().zip(fates(world)).find(|(run, fate)| {
        (*fate == Fate::Delete || run.state(world.now) == RunState::Deleting)
            && slots.taken.iter().any(|it| run.has_snapshot(&it.handle))
    });
    Some(match leaving {
        Some((run, _)) => Hold::Pruning(run.name().to_owned()),
        None => Hold::NoSlot(format!(
            "claim {} has no free snapshot slot: it has {} snapshots, and may have {}; {}",
            member.claim,
            slots.taken.len(),
            slots.limit,
            remedy(
                world,
                member,
                slots,
                needed(world, member, slots).max(slots.taken.len() + 1)
            )
        )),
    })
}

/// The message for the first volume on which `keep` leaves no slot spare.
pub fn shortage(world: &World) -> Option<String> {
    world.member_slots().find_map(|(member, slots)| {
        let (needed, limit) = (needed(world, member, slots), slots.limit);
        let sharing = member.shared_with.iter();
        let sharing = sharing.map(|(name, keep)| format!(", {keep} that schedule {name} keeps"));
        (needed > limit).then(|| {
            format!(
                "claim {} may have {limit} snapshots, and needs {needed}: {} to keep{}, {} of others, and \
                 one for the next run; {}",
                member.claim,
                world.schedule.spec.groups_to_keep(),
                sharing.format(""),
                foreign(world, member, slots).count(),
                remedy(world, member, slots, needed)
            )
        })
    })
}

fn needed(world: &World, member: &Member, slots: &Slots) -> usize {
    let kept = world.schedule.spec.groups_to_keep() + member.shared_with.values().sum::<usize>();
    kept + foreign(world, member, slots).count() + 1
}

/// The snapshots that no schedule of this claim will prune.
fn foreign<'a>(
    world: &'a World,
    member: &'a Member,
    slots: &'a Slots,
) -> impl Iterator<Item = &'a Taken> {
    slots.taken.iter().filter(move |taken| {
        let is_scheduled = taken.schedule.as_ref().is_some_and(|name| {
            *name == world.schedule.metadata.name || member.shared_with.contains_key(name)
        });
        !is_scheduled && !world.runs.iter().any(|run| run.has_snapshot(&taken.handle))
    })
}

fn remedy(world: &World, member: &Member, slots: &Slots, needed: usize) -> String {
    let raise = format!("raise {} to {needed}", slots.setting);
    match foreign(world, member, slots)
        .map(|it| &it.remedy)
        .join("; ")
    {
        others if others.is_empty() => {
            format!("{raise}, lower spec.keep, or delete one of status.runs")
        }
        others => format!(
            "{raise}, lower spec.keep, or delete a snapshot that this schedule did not make: {others}"
        ),
    }
}
