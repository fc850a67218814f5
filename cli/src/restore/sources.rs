//! Pairs each of a group's snapshots with the claim that it was taken of, or says why it cannot.

use itertools::Itertools;
use volwarden_shared::{
    View,
    markers::group::SOURCES,
    views::group::{GroupContent, SourceClaim, Sources},
};

use super::{views::MemberContent, world::World};
use crate::members::{Member, text};

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unusable {
    #[error("it is being deleted; restore another group")]
    Deleting,
    #[error("it is not ready yet; wait for it, or restore another group")]
    Pending,
    #[error("it is not ready, as its last attempt failed: {0}")]
    Failed(String),
    #[error("it belongs to the driver {0}, not to vSphere's")]
    Foreign(String),
    #[error("it has lost a snapshot, as {0}; restore another group")]
    Lost(String),
    #[error(
        "its annotation {SOURCES} {0}; correct it, or remove it to go by the claims as they are now"
    )]
    BadRecord(String),
    #[error(
        "it does not record the class and labels of claim {0}, which is gone; create a claim by hand, \
         with VolumeSnapshot {1} as its dataSource"
    )]
    NoRecord(String, String),
    #[error(
        "nothing says which claim VolumeSnapshot {0} was taken of; create a claim by hand, with it as \
         its dataSource"
    )]
    Nameless(String),
}

/// Each source with its snapshot's name. Where the record and an object that a tenant cannot edit
/// both say something, the object wins.
pub(super) fn of(world: &World) -> Result<Vec<(SourceClaim, String)>, Unusable> {
    ensure_whole(world)?;
    let record = Sources::of(&world.group.metadata)
        .map_err(|error| Unusable::BadRecord(format!("cannot be read ({error})")))?;
    let record = record.unwrap_or_default().0;
    let pair = |member: &Member| {
        Ok((
            source(world, &record, member)?,
            member.metadata.name.clone(),
        ))
    };
    let mut pairs = (world.members.iter().map(pair)).collect::<Result<Vec<_>, Unusable>>()?;
    pairs.sort_by(|(one, _), (other, _)| one.name.cmp(&other.name));

    let names = || pairs.iter().map(|(source, _)| &source.name);
    if let Some(name) = names().duplicates().next() {
        return Err(Unusable::BadRecord(format!("gives {name} two snapshots")));
    }
    match record.iter().find(|it| !names().contains(&it.name)) {
        Some(source) => Err(Unusable::Lost(format!(
            "claim {:?} has no VolumeSnapshot",
            source.name
        ))),
        None => Ok(pairs),
    }
}

fn ensure_whole(world: &World) -> Result<(), Unusable> {
    let group = &world.group;
    if group.metadata.is_terminating() {
        return Err(Unusable::Deleting);
    }
    if !group.is_ready() {
        let error = group.error().map(str::to_owned);
        return Err(error.map_or(Unusable::Pending, Unusable::Failed));
    }
    match world.content() {
        Some(content) if !content.is_ours() => Err(Unusable::Foreign(content.spec.driver.clone())),
        _ => loss(world).map_or(Ok(()), |loss| Err(Unusable::Lost(loss))),
    }
}

fn loss(world: &World) -> Option<String> {
    if let Some(loss) = world.members.iter().find_map(|it| member_loss(world, it)) {
        return Some(loss);
    }
    if world.members.is_empty() {
        return Some("it has no VolumeSnapshots".to_owned());
    }
    let of_members = world.member_contents.iter().flatten().map(|it| &it.handle);
    let of_group = world
        .content()
        .into_iter()
        .flat_map(GroupContent::snapshot_handles);
    if let Some(loss) = (world.audited).loss_among(&of_members.chain(of_group).collect_vec()) {
        return Some(loss);
    }
    world.group_contents.as_ref()?;
    let content = world.content();
    let Some(content) = content.filter(|it| it.status.ready_to_use) else {
        return Some("its VolumeGroupSnapshotContent is gone or not ready".to_owned());
    };
    let kept = world.member_contents.as_ref()?;
    let is_kept = |handle: &&String| kept.iter().any(|member| member.handle == **handle);
    if let Some(handle) = content.snapshot_handles().find(|it| !is_kept(it)) {
        return Some(format!("{handle} has no VolumeSnapshot"));
    }
    let is_listed = |it: &&MemberContent| content.snapshot_handles().contains(&it.handle);
    let stranger = kept.iter().find(|it| !is_listed(it))?;
    Some(format!("its content does not list {}", stranger.handle))
}

fn member_loss(world: &World, member: &Member) -> Option<String> {
    let name = &member.metadata.name;
    let is_its = |it: &MemberContent| it.is_ready && it.snapshot_uid == member.metadata.uid;
    if member.metadata.is_terminating() {
        Some(format!("VolumeSnapshot {name} is being deleted"))
    } else if !member.is_ready {
        let loss = format!("VolumeSnapshot {name} is not ready {}", member.error);
        Some(loss.trim_end().to_owned())
    } else if world.member_contents.is_some() && !world.content_of(member).is_some_and(is_its) {
        Some(format!(
            "the content of VolumeSnapshot {name} is gone or not ready"
        ))
    } else {
        None
    }
}

fn source(world: &World, record: &[SourceClaim], member: &Member) -> Result<SourceClaim, Unusable> {
    let content = world.content_of(member);
    let id = content.and_then(MemberContent::volume_id);
    let snapshot = || member.metadata.name.clone();
    let recorded = record.iter().find(|source| match member.claim.as_str() {
        "" => id == Some(&source.volume_handle),
        claim => source.name == claim,
    });
    let mut source = match (recorded, world.present.claim(&member.claim)) {
        (Some(recorded), _) => recorded.clone(),
        (None, Some(claim)) => SourceClaim {
            name: member.claim.clone(),
            storage_class_name: claim.class.clone(),
            access_modes: claim.access_modes.clone(),
            volume_mode: claim.volume_mode.clone(),
            labels: claim.meta().labels.to_map(),
            size: text(&claim.brief.spec.resources.requests.storage),
            ..SourceClaim::default()
        },
        (None, None) if member.claim.is_empty() => return Err(Unusable::Nameless(snapshot())),
        (None, None) => return Err(Unusable::NoRecord(member.claim.clone(), snapshot())),
    };
    source.labels = SourceClaim::own_labels(source.labels);
    let known = [
        (&mut source.size, Some(member.size.as_str())),
        (&mut source.volume_handle, id),
        (
            &mut source.volume_mode,
            content.map(|it| it.volume_mode.as_str()),
        ),
        (
            &mut source.volume_name,
            (id.and_then(|id| world.volume_with_id(id))).map(|it| it.metadata.name.as_str()),
        ),
    ];
    for (field, value) in known {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            value.clone_into(field);
        }
    }
    Ok(source)
}
