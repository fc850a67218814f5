//! Reads how a move that has begun is going.

use volwarden_shared::api::VolumeMove;
use volwarden_vsphere::{MoRef, VolumeId};

use super::sources::Sources;
use crate::jobs::moves::world::{Memory, State, Whereabouts};
use crate::runner::Next;
use crate::vcenters::LookupError;
use crate::volume::{Access, Action, Guard};

pub async fn observe(
    sources: &Sources,
    object: &VolumeMove,
    memory: &mut Memory,
    guard: &mut Guard,
) -> Result<State, Next> {
    let (context, status) = (&sources.context, &object.status);
    let id = VolumeId::from(status.volume_id.as_str());
    guard.lock([id.clone()]).await;
    let is_unsent = memory.unsent == Some(status.attempts);
    for (_, action, outcome) in guard.ended.drain(..).filter(|_| !is_unsent) {
        memory.note(action, outcome, context.now());
    }
    match guard.access_apart_from_moves(&id) {
        Access::Free if is_unsent => Ok(State::Unsent),
        Access::Free => Ok(State::Sent(whereabouts(sources, object, memory, &id).await)),
        Access::Running(it) if it.action == Action::Relocate => {
            let vcenter = context.vcenters.get(&it.vcenter).map_err(|_| Next::Poll)?;
            let progress = vcenter
                .reads
                .task_progress(&MoRef::new("Task", it.task))
                .await;
            Ok(State::Running(progress.ok().flatten()))
        }
        _ => Err(Next::Poll),
    }
}

async fn whereabouts(
    sources: &Sources,
    object: &VolumeMove,
    memory: &Memory,
    id: &VolumeId,
) -> Result<Whereabouts, String> {
    let (vcenters, status) = (&sources.context.vcenters, &object.status);
    let unasked = |error: LookupError| error.summary();
    let reads = vcenters.get(&status.vcenter).map_err(unasked)?.reads;
    let read = async {
        let mut seen = Whereabouts {
            read_at: sources.context.now(),
            ..Whereabouts::default()
        };
        // Before the disk, or a task could end in between and show in neither.
        if object.is_copying() && memory.is_in_doubt() {
            seen.tasks = reads.unwatched_cns_tasks().await?;
        }
        (seen.entry, seen.on_target) =
            tokio::try_join!(reads.volume(id), reads.fcd(id, &status.to.url))?;
        let is_listed = (seen.entry.as_ref()).is_some_and(|it| it.datastore_url == status.to.url);
        let is_copied = is_listed || !object.is_copying();
        if !(seen.on_target.is_some() && is_copied) {
            seen.is_on_source = reads.fcd(id, &status.from.url).await?.is_some();
        }
        Ok::<_, volwarden_vsphere::Error>(seen)
    };
    let mut seen = read.await.map_err(|error| error.summary())?;
    if seen.on_target.is_none() && !seen.is_on_source {
        let found = vcenters.find_disk(id).await.map_err(unasked)?;
        seen.elsewhere = found.map(|(_, disk)| disk.path.datastore);
    }
    Ok(seen)
}
