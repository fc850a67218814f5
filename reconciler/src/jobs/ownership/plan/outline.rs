//! Gathers the volumes' decisions into one round's work.

use volwarden_shared::views::Vm;

use super::decision::Move;
use super::step::{Outline, Request};
use super::{batch, describe, hold, report, transitions, unlisted};
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{Query, World};

pub fn outline(world: &World) -> Outline {
    let decide = |volume| transitions::decide(world, volume);
    let mut decisions: Vec<_> = world.volumes.iter().map(decide).collect();
    let change = batch::combine(world, &mut decisions);
    for decision in &mut decisions {
        describe::keep_current(world, decision);
    }
    let mut outline = Outline {
        report: report::status(world, &decisions),
        deferred: world.attachment.is_some() && world.site.is_err(),
        ..Outline::default()
    };
    for decision in &decisions {
        let (id, cause) = (decision.volume.id.clone(), decision.cause.clone());
        let wait = cause.clone().map(|it| (decision.volume.claim_text(), it));
        outline.waits.extend(wait);
        match &decision.next {
            Move::Read(query) => outline.queries.push((Some(id), *query)),
            Move::Do(step) => outline.steps.push((id, step.clone(), cause)),
            Move::Rest | Move::Ask(_) => {}
        }
    }
    outline.waits.extend(world.unusable_claims.iter().cloned());
    for claim in unlisted::claims(world).into_iter().flatten() {
        outline.waits.push((claim.to_owned(), Cause::UnlistedDisk));
    }
    // Waiting for the other volumes' steps lets their disks share one reconfigure. One that keeps
    // failing may have a step in every round, so it is not waited for (S8).
    let is_failing =
        |id: &_| (world.attempts.entries.keys()).any(|(it, _)| it.as_ref() == Some(id));
    outline.change = change.filter(|_| outline.steps.iter().all(|(id, ..)| is_failing(id)));
    hold::add_marks(world, &decisions, &mut outline);
    confirm_change(world, &mut outline);
    outline
}

/// The last thing read before a change that rests on the VM's object is that object.
fn confirm_change(world: &World, outline: &mut Outline) {
    let mut requests = outline.change.iter().flatten();
    let premise = requests.find_map(|(_, request)| match request {
        Request::Add(_) => Some(Vm::is_held as fn(&Vm) -> bool),
        Request::RemoveSnapshots | Request::PowerOff => Some(Vm::is_about_to_be_destroyed),
        _ => None,
    });
    let Some(premise) = premise.filter(|_| outline.queries.is_empty()) else {
        return;
    };
    match world.vm_again.known() {
        None => outline.queries.push((None, Query::VmAgain)),
        Some(Some(vm)) if premise(vm) && world.vm_is(|it| it.metadata.uid == vm.metadata.uid) => {}
        Some(_) => (outline.change, outline.deferred) = (None, true),
    }
}
