//! Once the jobs are done, no two programs undo each other's work.

use std::{collections::BTreeSet, time::Duration};

use volwarden_sandbox::{Neighbour, Result, Sandbox, ensure, eventually_within};

use crate::ownership::guest::after_some_polls;

/// The syncer passes once a minute, and takes a minute over each claim that a VM owned.
const SYNCER_PATIENCE: Duration = Duration::from_mins(8);

const KINDS: [&str; 12] = [
    "CnsNodeVMBatchAttachment",
    "CsiVolumeInfo",
    "Node",
    "OrphanVolume",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "VirtualMachine",
    "VolumeAttachment",
    "VolumeGroupSnapshot",
    "VolumeGroupSnapshotContent",
    "VolumeSnapshot",
    "VolumeSnapshotContent",
];

/// Waits until the real syncer, if it runs, has begun and ended so many more passes.
pub async fn syncer_passes(sandbox: &Sandbox, count: usize) -> Result {
    if !sandbox.runs(Neighbour::Syncer) {
        return Ok(());
    }
    let host = &sandbox.endpoints()[0].host;
    let [start, end] = ["start", "end"].map(|word| format!("FullSync for VC {host}: {word}"));
    let seen = sandbox.log_of(Neighbour::Syncer)?.len();
    eventually_within(SYNCER_PATIENCE, "the syncer has passed", || async {
        let log = sandbox.log_of(Neighbour::Syncer)?;
        let (_, since) = log[seen..].split_once(&start).unwrap_or_default();
        let ended = since.matches(&end).count();
        ensure!(ended >= count, "it has ended {ended} of {count} passes");
        Ok(())
    })
    .await
}

async fn versions(sandbox: &Sandbox) -> Result<BTreeSet<String>> {
    let mut versions = BTreeSet::new();
    for kind in KINDS {
        for object in sandbox.in_namespace("").list(kind).await? {
            let metadata = &object["metadata"];
            let (name, version) = (&metadata["name"], &metadata["resourceVersion"]);
            versions.insert(format!("{kind} {name} at {version}"));
        }
    }
    Ok(versions)
}

pub async fn then_nobody_writes(sandbox: Sandbox) -> Result {
    eventually_within(SYNCER_PATIENCE, "a whole round writes nothing", || async {
        let (mark, before) = (sandbox.vcenter().mark().await?, versions(&sandbox).await?);
        sandbox.plugin("sync").run().await?;
        syncer_passes(&sandbox, 1).await?;
        sandbox.plugin("sync").run().await?;
        after_some_polls(&sandbox).await?;

        let writes = sandbox.vcenter().writes(mark).await?;
        ensure!(writes.is_empty(), "vCenter got {writes:?}");
        let after = versions(&sandbox).await?;
        let changed: Vec<_> = before.symmetric_difference(&after).collect();
        ensure!(changed.is_empty(), "these changed: {changed:?}");
        Ok(())
    })
    .await
}
