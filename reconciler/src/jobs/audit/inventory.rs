//! Keeps on each PV where its disk is, and what a recovery would need. A pass covers all PVs; this job
//! covers one that is new or whose claim has changed, without waiting for it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use volwarden_shared::markers::persistent_volume as markers;
use volwarden_shared::views::group::SourceClaim;
use volwarden_shared::views::{Claim, PersistentVolume};
use volwarden_shared::{Key, MetaPatch, Mode, Write};
use volwarden_vsphere::{DatastorePath, VolumeId, VolumeKind};

use super::facts::{Facts, Volume};
use super::sources::Sources;
use crate::context::Context;
use crate::runner::{Chain, Job, Next, Plan, Queue};
use crate::volume::{Action, Guard, Outcome};

/// An object's annotations may take 256 KiB in all, and every watcher of PVs pays for them.
const LONGEST_LABELS: usize = 16 * 1024;

#[derive(Debug, Default)]
pub struct Placement {
    datastore: String,
    /// `None` if it was not read, which takes a request of its own on older servers.
    path: Option<String>,
    policy_id: Option<String>,
}

impl Placement {
    pub fn seen(facts: &Facts, volume: &Volume) -> Option<Self> {
        let (entry, datastore) = (volume.entry()?, facts.datastore_of(volume)?);
        let is_fresh = volume.reading.as_ref().is_some_and(|it| it.at >= facts.now);
        let read = volume.disk().filter(|_| is_fresh).map(|disk| &disk.path);
        Some(Self {
            datastore: datastore.name.clone(),
            path: entry.path.as_ref().or(read).cloned(),
            policy_id: entry.policy_id.clone(),
        })
    }

    /// Where the disk was when it was given to a VM.
    fn held(pv: &PersistentVolume) -> Option<Self> {
        let holder = pv.holder()?;
        Some(Self {
            datastore: holder.disk_path.parse::<DatastorePath>().ok()?.datastore,
            path: Some(holder.disk_path),
            policy_id: Some(holder.storage_policy_id).filter(|id| !id.is_empty()),
        })
    }
}

/// `None` if the PV says it all already. What is not known stays as it was last seen.
pub fn markers_of(
    pv: &PersistentVolume,
    claim: Option<&Claim>,
    placement: Option<&Placement>,
    mode: Mode,
) -> Option<MetaPatch> {
    let (mut patch, held) = (pv.metadata.patch(), Placement::held(pv));
    if let Some(placement) = placement.or(held.as_ref()) {
        let has_stayed = pv.metadata.annotation(markers::DATASTORE) == Some(&placement.datastore);
        let last_path = pv
            .metadata
            .annotation(markers::DISK_PATH)
            .filter(|_| has_stayed);
        patch = patch
            .annotation(markers::DATASTORE, Some(&placement.datastore))
            .annotation(markers::DISK_PATH, placement.path.as_deref().or(last_path))
            .annotation(markers::STORAGE_POLICY, placement.policy_id.as_deref());
    }
    if let Some(claim) = claim {
        let labels = SourceClaim::own_labels(claim.metadata.labels.to_map());
        let text = serde_json::to_string(&labels).ok();
        let text = text.filter(|text| !labels.is_empty() && text.len() <= LONGEST_LABELS);
        patch = patch.annotation(markers::CLAIM_LABELS, text.as_deref());
    }
    // The driver's syncer would write a label to CNS, which observing promises not to cause.
    if mode == Mode::Enforce && !pv.spec.volume_mode.is_empty() {
        patch = patch.label(markers::VOLUME_MODE, Some(&pv.spec.volume_mode));
    }
    patch.if_needed()
}

/// What the caches replay at first is left to the first pass, which needs far fewer requests.
pub fn feed(context: &Context, queue: Queue<String>) {
    let has_replayed = Arc::new(AtomicBool::new(false));
    let (on_volume, is_news) = (queue.clone(), has_replayed.clone());
    context.volumes.cache.on_change(move |old, new| {
        let phase = |it: &PersistentVolume| it.status.phase;
        if let Some(new) =
            new.filter(|new| is_news.load(Relaxed) && old.map(phase) != Some(phase(new)))
        {
            on_volume.add(new.metadata.name.clone());
        }
    });
    context.claims.cache.on_change(move |old, new| {
        if let Some((old, new)) = old.zip(new)
            && (old.metadata.labels != new.metadata.labels
                || old.spec.volume_name != new.spec.volume_name)
        {
            queue.add(new.spec.volume_name.clone());
        }
    });
    has_replayed.store(true, Relaxed);
}

pub struct Inventory(pub Arc<Sources>);

pub struct World {
    mode: Mode,
    pv: Arc<PersistentVolume>,
    claim: Option<Arc<Claim>>,
    placement: Option<Placement>,
}

impl Inventory {
    /// `None` for any failure too, which the next pass reports.
    async fn locate(&self, id: &VolumeId) -> Option<Placement> {
        let (vcenter, volume) = self.0.context.vcenters.locate(id).await.ok()??;
        let (client, url, mut path) = (&vcenter.client, &volume.datastore_url, volume.path);
        if path.is_none() && volume.kind == VolumeKind::Block {
            path = client.fcd(id, url).await.ok().flatten().map(|fcd| fcd.path);
        }
        Some(Placement {
            datastore: client.datastore_name(url).await.ok()?,
            path: path.map(|path| path.to_string()),
            policy_id: volume.policy_id,
        })
    }
}

impl Job for Inventory {
    const NAME: &'static str = "inventory";
    type Key = String;
    type Memory = ();
    type World = Option<World>;
    type Note = ();
    type Error = std::convert::Infallible;

    async fn observe(
        &self,
        name: &String,
        (): &mut (),
        _: &mut Guard,
    ) -> Result<Option<World>, Self::Error> {
        let context = &self.0.context;
        let cached = || {
            context
                .volumes
                .cache
                .get(&Key::cluster(name))
                .filter(|it| !it.metadata.is_terminating())
        };
        let Some((id, pv)) = cached().and_then(|pv| Some((self.0.id_of(&pv)?, pv))) else {
            return Ok(None);
        };
        let mut placement = None;
        if pv.metadata.annotation(markers::DATASTORE).is_none() {
            placement = self.locate(&id).await;
        }
        let pv = cached().filter(|it| it.metadata.uid == pv.metadata.uid);
        Ok(pv.map(|pv| World {
            mode: context.mode,
            claim: context.bound_claim(&pv),
            pv,
            placement,
        }))
    }

    fn plan(world: &Option<World>) -> Plan<()> {
        let patch = world
            .as_ref()
            .and_then(|it| markers_of(&it.pv, it.claim.as_deref(), it.placement.as_ref(), it.mode));
        let write = patch.map(|patch| Write::mark::<PersistentVolume>(&patch));
        Plan::in_order(
            write.map(|it| Chain::new(None, Action::Report, [it])),
            Next::Rest,
            (),
        )
    }

    fn remember(
        &self,
        _: &Plan<()>,
        outcomes: &[Outcome],
        (): &mut (),
    ) -> Result<Next, Self::Error> {
        Ok(if outcomes.iter().all(Result::is_ok) {
            Next::Rest
        } else {
            Next::Backoff
        })
    }
}

#[cfg(test)]
mod tests;
