//! Reads a pass's facts, within a bounded number of requests.

mod cluster;
mod disks;
pub(super) mod machines;
mod sites;
mod snapshots;

use volwarden_shared::ObjectError;
use volwarden_shared::api::{Check, Finding, Subject};

use super::facts::Facts;
use super::report::unchecked;
use super::sources::Sources;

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
    Ok(facts)
}
