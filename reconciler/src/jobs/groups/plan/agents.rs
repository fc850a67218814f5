//! What the nodes' agents are asked, and what their answers prove (S9).

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use volwarden_shared::api::{
    FaultReason, FreezePhase, FreezeRequest, FreezeStep, FreezeVolume, VolumeFreeze,
    VolumeFreezeSpec,
};
use volwarden_shared::views::group::{Consistency, CutMethod};

use crate::jobs::groups::memory::Cut;
use crate::jobs::groups::problem::{Name, Problem};
use crate::jobs::groups::record::Record;
use crate::jobs::groups::step::Proof;
use crate::jobs::groups::world::{Block, World};
use crate::volume::DETACHES_REMEMBERED;

/// One for each node that has a member, or none where the class promises nothing.
pub fn requests(world: &World) -> Result<Vec<VolumeFreezeSpec>, Problem> {
    let (content, class) = (&world.content, world.class.clone()?);
    let ask = |(node_name, volumes)| VolumeFreezeSpec {
        node_name,
        step: FreezeStep::Prepare,
        request: FreezeRequest {
            group: content.spec.group.key().to_string(),
            content: content.metadata.name.clone(),
            content_uid: content.metadata.uid.clone(),
            attempt: content.attempt(),
            freeze: class.method == CutMethod::Frozen,
            timeout_millis: class.timeout().as_millis().try_into().unwrap_or(u32::MAX),
            volumes,
        },
    };
    Ok(by_node(world)?.into_iter().map(ask).collect())
}

/// Fails unless an agent can watch everything that could write to a member.
fn by_node(world: &World) -> Result<BTreeMap<String, Vec<FreezeVolume>>, Problem> {
    let mut nodes = BTreeMap::<_, Vec<_>>::new();
    for member in world.members().filter(|_| world.needs_proof()) {
        let Some(block) = member.block().filter(|block| block.is_attached()) else {
            continue;
        };
        let name = || member.name.clone();
        if !world.settings.agent {
            return Err(Problem::Attached(name()));
        }
        if block.consumers > block.attachments.len() {
            return Err(Problem::OnAnotherVm(name()));
        }
        for attachment in &block.attachments {
            if !attachment.is_own {
                return Err(Problem::NotOwn(name()));
            }
            let volume = attachment.volume.clone();
            let volume = volume.ok_or_else(|| Problem::Attaching(name()))?;
            nodes
                .entry(attachment.node.clone())
                .or_default()
                .push(volume);
        }
    }
    Ok(nodes)
}

/// How a whole attempt keeps the class's promise. `None` on any doubt.
pub fn proof(world: &World, cut: &Cut) -> Option<Proof> {
    world.class.as_ref().ok()?;
    let freezes: Vec<_> = world.freezes_of(cut.attempt).collect();
    let stalls = freezes.iter().filter_map(|it| it.status.frozen_for_millis);
    let frozen_for = stalls.max().map(Duration::from_millis);
    let consistency = match freezes.first() {
        _ if !world.needs_proof() && world.storage.members.len() == 1 => Consistency::Single,
        _ if !world.needs_proof() => Consistency::PerVolume,
        _ if !stayed_in_place(world, cut, &freezes) => return None,
        None => Consistency::Detached,
        _ if !cut.was_flawless || !freezes.iter().all(|it| was_still(it)) => return None,
        Some(freeze) if freeze.spec.request.freeze => Consistency::Frozen,
        Some(_) => Consistency::Quiet,
    };
    Some(Proof {
        consistency,
        frozen_for,
    })
}

/// Whether the members were attached throughout exactly where an agent watched them.
fn stayed_in_place(world: &World, cut: &Cut, freezes: &[&VolumeFreeze]) -> bool {
    let watched = freezes.iter().map(|it| &it.spec);
    let watched = watched.map(|it| (it.node_name.clone(), it.request.volumes.clone()));
    let none_left = cut.started.is_some_and(|started| {
        let stayed = |it: &Block| it.detached_at < Some(started);
        world.blocks().all(stayed) && !world.has_passed(started, DETACHES_REMEMBERED)
    });
    none_left && by_node(world) == Ok(watched.collect())
}

fn was_still(freeze: &VolumeFreeze) -> bool {
    let status = &freeze.status;
    let is_unchanged = |volume: &FreezeVolume| is_unchanged(freeze, volume) == Some(true);
    status.phase == Some(FreezePhase::Released)
        && status.fault.is_none()
        && freeze.spec.request.volumes.iter().all(is_unchanged)
}

/// `None` unless both readings were taken.
fn is_unchanged(freeze: &VolumeFreeze, volume: &FreezeVolume) -> Option<bool> {
    let mut disks = freeze.status.disks.iter();
    let disk = disks.find(|disk| disk.volume_handle == volume.volume_handle)?;
    Some(*disk.after.as_ref()? == disk.before)
}

/// The deadline passed because of the cuts, which explains whatever else went wrong.
pub fn timeout(world: &World, cut: &Cut) -> Option<Problem> {
    let has_expired = |it: &&VolumeFreeze| fault_of(it) == Some(FaultReason::DeadlinePassed);
    let expired = world.freezes_of(cut.attempt).find(has_expired)?;
    let timeout = expired.spec.request.timeout();
    let timed = world.members();
    let timed = timed.filter_map(|it| Some((&it.name, cut.took.get(&it.volume)?)));
    let slowest = timed.sorted_by_key(|(_, took)| **took).rev().take(8);
    let mut cuts = slowest.map(|(name, took)| format!("{took:.1?} for {name}"));
    let were_slow = cut.took.values().any(|took| *took > timeout / 2);
    were_slow.then(|| Problem::TimedOut(timeout, cuts.join(", ")))
}

/// Why the agents' answers did not prove the attempt that was last abandoned.
pub fn doubt(world: &World) -> Option<Problem> {
    let attempt = world.content.attempt().saturating_sub(1);
    let freezes = || world.freezes_of(attempt);
    let unanswered = || world.memory.of_attempt(attempt)?.unanswered.clone();
    (freezes().find_map(|it| written(world, it)))
        .or_else(|| freezes().find_map(|it| refused(world, it)))
        .or_else(|| unanswered().map(Problem::NoAnswer))
}

fn written(world: &World, freeze: &VolumeFreeze) -> Option<Problem> {
    let (request, fault) = (&freeze.spec.request, freeze.status.fault.as_ref());
    let volume = request.volumes.iter().find(|volume| match fault {
        Some(it) => it.reason == FaultReason::Writing && it.volume_handle == volume.volume_handle,
        None => is_unchanged(freeze, volume) == Some(false),
    })?;
    let name = name_of(world, &volume.volume_handle)?;
    Some(match (volume.block, request.freeze) {
        (true, _) => Problem::RawWritten(name),
        (false, true) => Problem::WrittenWhileFrozen(name),
        (false, false) => Problem::Written(name),
    })
}

fn refused(world: &World, freeze: &VolumeFreeze) -> Option<Problem> {
    let fault = freeze.status.fault.as_ref()?;
    let member = name_of(world, &fault.volume_handle);
    Some(Problem::Voided {
        node: freeze.spec.node_name.clone(),
        subject: member.map_or_else(|| "the group".to_owned(), |name| name.to_string()),
        message: fault.message.clone(),
    })
}

fn fault_of(freeze: &VolumeFreeze) -> Option<FaultReason> {
    Some(freeze.status.fault.as_ref()?.reason)
}

fn name_of(world: &World, handle: &str) -> Option<Name> {
    let member = world.members().find(|it| it.volume.as_str() == handle)?;
    Some(member.name.clone())
}
