//! Clears our markers from claims that have no vSphere volume, as a backup tool's copies may not.
//!
//! Nothing else would, and they would keep the claim and its namespace from ever being deleted.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use tracing::warn;
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::markers::claim::{CNS_FINALIZER, FINALIZER, OWNERSHIP, USED_BY_PREFIX};
use volwarden_shared::views::{Claim, PersistentVolume};
use volwarden_shared::{Key, MetaPatch, Mode, ObjectError, Write};

use crate::context::Context;
use crate::runner::{Chain, Job, Next, Plan, Queue, Runner};
use crate::volume::{Action, Guard, Outcome};

pub async fn run(context: &Context, runner: &Runner) {
    let (queue, workers) = Queue::new(Duration::from_mins(1));
    if context.mode != Mode::Observe {
        context.claims.cache.on_change(move |_, new| {
            if let Some(claim) = new.filter(|claim| is_marked(claim)) {
                queue.add(claim.metadata.key());
            }
        });
    }
    let work = async |key: Key| {
        let job = CopiedMarkers(context);
        let converged = runner.converge(&job, &key, &mut ()).await;
        converged.unwrap_or_else(|error| {
            warn!(claim = %key, %error, "could not clear copied markers; trying again");
            Next::Backoff
        })
    };
    workers.run(NonZeroUsize::MIN, work).await;
}

struct CopiedMarkers<'a>(&'a Context);

impl Job for CopiedMarkers<'_> {
    const NAME: &'static str = "copied markers";
    type Key = Key;
    type Memory = ();
    /// A marked claim that seems to have no volume of ours, its PersistentVolume and its namespace's records.
    type World = Option<(Arc<Claim>, Option<PersistentVolume>, Vec<CsiVolumeInfo>)>;
    type Note = ();
    type Error = ObjectError;

    async fn observe(
        &self,
        key: &Key,
        (): &mut (),
        _: &mut Guard,
    ) -> Result<Self::World, ObjectError> {
        let (claims, volumes) = (&self.0.claims, &self.0.volumes);
        let Some(claim) = claims.cache.get(key).filter(|claim| is_marked(claim)) else {
            return Ok(None);
        };
        let name = Key::cluster(&claim.spec.volume_name);
        if (volumes.cache.get(&name)).is_some_and(|it| serves(&it, &claim)) {
            return Ok(None);
        }
        let volume = volumes.live.get(&name).await?;
        let records = self.0.volume_infos.live.list(&key.namespace).await?;
        Ok(Some((claim, volume, records)))
    }

    fn plan(world: &Self::World) -> Plan<()> {
        let Some((claim, volume, records)) = world else {
            return Plan::in_order([], Next::Rest, ());
        };
        let Some(patch) = plan(claim, volume.as_ref(), records) else {
            return Plan::in_order([], Next::Backoff, ());
        };
        let clear = Chain::new(None, Action::Report, [Write::mark::<Claim>(&patch)]);
        Plan::in_order([clear], Next::Rest, ())
    }

    fn remember(
        &self,
        plan: &Plan<()>,
        outcomes: &[Outcome],
        (): &mut (),
    ) -> Result<Next, ObjectError> {
        let failed = outcomes.iter().any(Result::is_err);
        Ok(if failed { Next::Backoff } else { plan.next })
    }
}

fn is_marked(claim: &Claim) -> bool {
    claim.is_protected() || claim.used_by().next().is_some()
}

fn serves(volume: &PersistentVolume, claim: &Claim) -> bool {
    volume.is_bound_to(claim) && volume.volume_id().is_some()
}

/// `None` while the markers may be about a disk (S12).
fn plan(
    claim: &Claim,
    volume: Option<&PersistentVolume>,
    records: &[CsiVolumeInfo],
) -> Option<MetaPatch> {
    let recorded = records.iter().any(|record| {
        record.is_out_of_cns()
            && (&record.spec.pvc_name, &record.spec.pv_name)
                == (&claim.metadata.name, &claim.spec.volume_name)
    });
    // Its PersistentVolume may have been forced away. To delete the claim is to give the disk up.
    let vanished =
        volume.is_none() && !claim.spec.volume_name.is_empty() && !claim.metadata.is_terminating();
    if recorded || vanished || volume.is_some_and(|volume| serves(volume, claim)) {
        return None;
    }
    let patch = claim.metadata.patch().label(OWNERSHIP, None);
    let patch = patch.finalizer(FINALIZER, false);
    let patch = claim.used_by().fold(patch, |patch, instance_uuid| {
        (patch.annotation(&format!("{USED_BY_PREFIX}{instance_uuid}"), None))
            .finalizer(CNS_FINALIZER, false)
    });
    patch.if_needed()
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};
    use volwarden_shared::markers::{DRIVER, claim::VM_OWNED};

    use super::*;

    #[test]
    #[rustfmt::skip]
    fn markers_go_only_where_they_cannot_be_about_a_disk() {
        let claim = |volume: &str, deleted: Option<&str>| -> Claim {
            from_value(json!({
                "metadata": {
                    "name": "data", "namespace": "shop", "uid": "own", "deletionTimestamp": deleted,
                    "labels": {OWNERSHIP: VM_OWNED}, "finalizers": [FINALIZER, CNS_FINALIZER],
                    "annotations": {format!("{USED_BY_PREFIX}vm-1"): ""},
                },
                "spec": {"volumeName": volume},
            })).unwrap()
        };
        let volume = |driver: &str, uid: &str| -> Option<PersistentVolume> {
            from_value(json!({
                "metadata": {"name": "pv"},
                "spec": {"csi": {"driver": driver}, "claimRef": {"namespace": "shop", "name": "data", "uid": uid}},
            })).unwrap()
        };
        let record: CsiVolumeInfo = from_value(json!({"spec": {"volumeID": "x", "pvcName": "data", "pvName": "pv"}})).unwrap();
        let deleted = Some("2026-01-01T00:00:00Z");
        let cases = [
            ("it names no volume", claim("", None), None, None, true),
            ("it names another claim's", claim("pv", None), volume(DRIVER, "other"), None, true),
            ("another driver serves it", claim("pv", None), volume("nfs", "own"), None, true),
            ("it has a vSphere volume", claim("pv", deleted), volume(DRIVER, "own"), None, false),
            ("its volume is gone", claim("pv", None), None, None, false),
            ("the same, and it was deleted", claim("pv", deleted), None, None, true),
            ("the same, with a record", claim("pv", deleted), None, Some(record), false),
        ];
        for (case, claim, volume, record, cleared) in cases {
            let left = plan(&claim, volume.as_ref(), record.as_slice()).map(|patch| {
                let meta = patch.result();
                meta.labels.keys().chain(meta.annotations.keys()).count() + meta.finalizers.len()
            });
            assert_eq!(left, cleared.then_some(0), "{case}");
        }
    }
}
