//! Reads a pass's facts, within a bounded number of requests.

mod cluster;
mod disks;
mod sites;
mod snapshots;

use jiff::Timestamp;
use volwarden_shared::ObjectError;
use volwarden_shared::api::{Check, Finding, Subject};
use volwarden_vsphere::VolumeId;

use super::facts::Facts;
use super::report::unchecked;
use super::sources::Sources;
use crate::volume::machines;

/// What saves the next pass requests. Losing it costs only those.
#[derive(Default)]
pub struct Memory {
    machines: machines::Known,
    readings: disks::Readings,
}

pub async fn facts(
    sources: &Sources,
    findings: &[Finding],
    memory: &mut Memory,
) -> Result<Facts, ObjectError> {
    let mut facts = Facts {
        now: sources.context.now(),
        ..Facts::default()
    };
    let before = cluster::begin(sources, &mut facts).await?;
    for (id, until) in moved(sources) {
        if memory.readings.get(&id).is_some_and(|it| it.at <= until) {
            memory.readings.remove(&id);
        }
    }
    let contents = snapshots::contents(sources).await?;
    match sources.context.vcenters.current() {
        Ok(vcenters) => {
            sites::read(&vcenters, &sources.context.disk_users, &mut facts).await;
            facts.nodes = machines::read(&vcenters, &before.nodes, &mut memory.machines).await;
            disks::read(sources, findings, &mut memory.readings, &mut facts).await?;
            snapshots::read(sources, findings, contents, &mut facts).await?;
        }
        Err(error) => (facts.unchecked).push(unchecked(
            Check::ALL,
            Subject::default(),
            &error.to_string(),
        )),
    }
    cluster::end(sources, &before, findings, &mut facts).await?;
    for (id, _) in moved(sources).filter(|(_, until)| *until >= facts.now) {
        if let Some(volume) = facts.volumes.get_mut(&id) {
            volume.is_changing = true;
        }
    }
    Ok(facts)
}

/// Each volume that a move has had, and until when. What was read of it before then may mislead.
fn moved(sources: &Sources) -> impl Iterator<Item = (VolumeId, Timestamp)> {
    let begun = sources.context.moves.all().into_iter();
    begun.filter(|it| it.status.attempts > 0).map(|it| {
        let until = it.status.changed_at.filter(|_| !it.is_moving());
        (
            it.status.volume_id.as_str().into(),
            until.unwrap_or(Timestamp::MAX),
        )
    })
}
