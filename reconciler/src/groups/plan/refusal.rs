//! The checks that a whole group passes before any snapshot of it is taken.

use crate::{
    groups::{
        problem::Problem,
        record::handle,
        world::{Cns, Member, World},
    },
    protection::Protection,
};

pub fn of(world: &World) -> Option<Problem> {
    let selector = world.group.as_ref().and_then(|group| group.selector());
    if world.storage.list_field.is_none() {
        return Some(Problem::NoPairList);
    }
    if world.storage.members.is_empty() {
        return Some(Problem::NoSource);
    }
    if selector.is_some_and(|selector| !selector.match_expressions.is_empty()) {
        return Some(Problem::Expressions);
    }
    if let Err(problem) = &world.class {
        return Some(problem.clone());
    }
    // Being attached comes last, so that nobody stops a database only to learn of another cause.
    world.storage.members.iter().find_map(unfit).or_else(|| {
        let mut members = world.storage.members.iter().filter(|_| world.needs_quiet());
        let attached = members.find(|member| member.block().is_some_and(|block| block.attached))?;
        Some(Problem::Attached(attached.name.clone()))
    })
}

fn unfit(member: &Member) -> Option<Problem> {
    let name = member.name.clone();
    if member.protection == Protection::Held {
        let vm = member.holder.clone();
        return Some(Problem::OutOfCns { member: name, vm });
    }
    if member.protection.is_unexplained(member.cns != Cns::Absent) {
        return Some(Problem::RecordMissing(name));
    }
    if member.volume.as_str().contains(".vmdk") {
        return Some(Problem::InTree(name));
    }
    match &member.cns {
        Cns::File => Some(Problem::FileVolume(name)),
        Cns::Absent | Cns::Forgotten => Some(Problem::Missing(name)),
        Cns::Unknown(reason) => Some(Problem::Unknown {
            member: name,
            reason: reason.clone(),
        }),
        Cns::Block(block) => match block.unrecorded.first() {
            Some(leftover) => Some(Problem::Unrecorded(handle(leftover))),
            None => (block.snapshots.len() >= block.limit).then(|| Problem::AtLimit {
                member: name,
                limit: block.limit,
                slots: block.slots.clone(),
            }),
        },
    }
}
