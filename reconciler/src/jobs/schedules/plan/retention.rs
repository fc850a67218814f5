//! Which of its groups a schedule deletes (S11).

use std::collections::BTreeMap;

use volwarden_shared::Mode;
use volwarden_shared::api::RunState;

use crate::jobs::schedules::run::Run;
use crate::jobs::schedules::world::{Slots, World};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fate {
    Keep,
    /// It stays whatever `keep` says, for this reason.
    Spare(String),
    /// Nothing is decided until vCenter is read.
    Undecided,
    Delete,
}

type AllSlots = BTreeMap<String, Slots>;

pub fn prunes_a_ready_group(world: &World) -> bool {
    let mut fates = world.runs.iter().zip(fates(world));
    fates.any(|(run, fate)| fate == Fate::Delete && run.state(world.now) == RunState::Ready)
}

/// One for each run.
pub fn fates(world: &World) -> Vec<Fate> {
    let may_delete = world.mode == Mode::Enforce && world.restoring.is_none();
    let slots = world
        .slots
        .known()
        .filter(|_| may_delete && world.running().is_none());
    let last = world.runs.last().map(|run| run.due);
    let fate = |run: &Run| {
        match (run.state(world.now), slots) {
        // The last failure stays for its events, until another run takes its place.
        (RunState::Failed, _) if may_delete && Some(run.due) != last => Fate::Delete,
        (RunState::Damaged, _) => Fate::Spare(
            "it is no longer ready, so what it holds is unknown; delete it when it is of no more use"
                .to_owned(),
        ),
        (RunState::Ready, None) => Fate::Undecided,
        (RunState::Ready, Some(slots)) if is_among_newest(world, slots, run) => {
            let is_followed = newer(world, slots, run).next().is_some();
            let reason = last_of_a_volume(world, slots, run).filter(|_| is_followed);
            reason.map_or(Fate::Keep, Fate::Spare)
        }
        (RunState::Ready, Some(slots)) => protection(world, slots, run).map_or(Fate::Delete, Fate::Spare),
        _ => Fate::Keep,
    }
    };
    let mut fates: Vec<_> = world.runs.iter().map(fate).collect();
    if let Some(slots) = slots {
        make_room(world, slots, &mut fates);
    }
    fates
}

/// The ready groups after this one that have lost no snapshot, as far as CNS has their volumes.
fn newer<'a>(world: &'a World, slots: &'a AllSlots, run: &'a Run) -> impl Iterator<Item = &'a Run> {
    let ready = world.runs_in(RunState::Ready);
    ready.filter(move |it| it.due > run.due && is_whole(slots, it))
}

fn is_whole(slots: &AllSlots, run: &Run) -> bool {
    let mut known = run.volumes().iter().filter_map(|id| slots.get(id));
    known.all(|slots| slots.taken.iter().any(|it| run.has_snapshot(&it.handle)))
}

/// One that has lost a snapshot stays only until a whole one follows it.
fn is_among_newest(world: &World, slots: &AllSlots, run: &Run) -> bool {
    let room = if is_whole(slots, run) {
        world.schedule.spec.groups_to_keep()
    } else {
        1
    };
    newer(world, slots, run).count() < room
}

fn last_of_a_volume(world: &World, slots: &AllSlots, run: &Run) -> Option<String> {
    let is_replaced = |id: &&String| newer(world, slots, run).any(|it| it.volumes().contains(id));
    let volume = run.volumes().iter().find(|id| !is_replaced(id))?;
    Some(format!(
        "it is the newest group of volume {volume}, which later runs did not take: its claim was \
         deleted, replaced or relabelled. The driver may delete that volume once this group is gone, \
         so restore the group, or delete it when that data is no longer needed"
    ))
}

/// Why a ready group must stay, whatever `keep` says.
fn protection(world: &World, slots: &AllSlots, run: &Run) -> Option<String> {
    if let Some(reason) = last_of_a_volume(world, slots, run) {
        return Some(reason);
    }
    if world.sources.contains(run.name()) {
        return Some("a claim that is not bound yet is being restored from it".to_owned());
    }
    let content = run.content.as_ref();
    content
        .filter(|it| it.spec.deletion_policy != "Delete")
        .map(|it| {
            format!(
                "its content {} has deletionPolicy Retain, so deleting it would free no slot",
                it.metadata.name
            )
        })
}

/// A spared group takes a slot of the volumes that it shares with later runs. Where that leaves none for the
/// next run, it counts towards `keep`, so that losing one claim does not end the other claims' snapshots.
fn make_room(world: &World, slots: &AllSlots, fates: &mut [Fate]) {
    let members = world.members.iter().flat_map(BTreeMap::keys);
    for (id, volume) in members.filter_map(|id| Some((id, slots.get(id)?))) {
        let has_it = |(_, run): &(usize, &Run)| run.volumes().contains(id);
        let (mut staying, mut leaving) = (Vec::new(), 0);
        for (place, run) in world.runs.iter().enumerate().filter(has_it) {
            let has_slot = volume.taken.iter().any(|it| run.has_snapshot(&it.handle));
            match (run.state(world.now), &fates[place]) {
                (RunState::Deleting, _) | (_, Fate::Delete) => leaving += usize::from(has_slot),
                (RunState::Ready, _) if has_slot => staying.push((place, run)),
                _ => {}
            }
        }
        let lacking = (volume.taken.len() + 1).saturating_sub(volume.limit + leaving);
        let surplus = staying
            .len()
            .saturating_sub(world.schedule.spec.groups_to_keep());
        staying.retain(|(_, run)| protection(world, slots, run).is_none());
        // Deleting some would be no use unless it frees a slot.
        if lacking <= surplus.min(staying.len()) {
            for (place, _) in staying.into_iter().take(lacking) {
                fates[place] = Fate::Delete;
            }
        }
    }
}
