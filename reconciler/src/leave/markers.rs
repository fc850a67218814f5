//! Taking our finalizers and holds off other people's objects.
//!
//! Labels and `usedby-vm` annotations stay: they block nothing, and tell the next controller what is attached.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use tracing::info;
use volwarden_shared::{
    MetaPatch, ObjectError, Objects, View,
    api::CsiVolumeInfo,
    markers::{attachment, claim, group, persistent_volume, vm, vm_snapshot, volume_info},
    views::{Attachment, Claim, PersistentVolume, Vm, VmSnapshot, group::GroupContent},
};
use volwarden_vsphere::VolumeId;

use super::{Error, Job};

const AT_ONCE: usize = 16;

pub async fn remove(
    client: &Client,
    jobs: &BTreeSet<Job>,
    in_cns: &BTreeSet<VolumeId>,
) -> Result<(), Error> {
    if jobs.contains(&Job::Ownership) {
        // With ownership on, we are the only BatchAttachment controller, so the stock finalizers are ours too.
        let attachments = Objects::<Attachment>::new(client.clone()).list("").await?;
        let our_vms: BTreeSet<_> = attachments
            .iter()
            .map(|attachment| attachment.spec.instance_uuid.as_str())
            .collect();
        strip(client, |object: &Claim| {
            without_claim_finalizers(object, &our_vms)
        })
        .await?;
        strip(client, |object: &PersistentVolume| {
            let patch = object.metadata.patch();
            match object.volume_id() {
                Some(id) if in_cns.contains(&id.into()) => {
                    patch.annotation(persistent_volume::HOLDER, None)
                }
                _ => patch,
            }
        })
        .await?;
        strip(client, |object: &CsiVolumeInfo| {
            without(object, volume_info::FINALIZER)
        })
        .await?;
        strip(client, |object: &Attachment| {
            without(object, attachment::FINALIZER)
        })
        .await?;
        strip(client, |object: &VmSnapshot| {
            without(object, vm_snapshot::FINALIZER)
        })
        .await?;
        strip(client, |object: &Vm| {
            without(object, vm::FINALIZER).annotation(vm::HOLD, None)
        })
        .await?;
    }
    if jobs.contains(&Job::Groups) {
        strip(client, |object: &GroupContent| {
            if object.is_ours() {
                without(object, group::CONTENT_FINALIZER)
            } else {
                object.metadata.patch()
            }
        })
        .await?;
    }
    Ok(())
}

fn without(object: &impl View, finalizer: &str) -> MetaPatch {
    object.meta().patch().finalizer(finalizer, false)
}

/// The stock finalizer stays on a claim that some other controller has attached.
fn without_claim_finalizers(object: &Claim, our_vms: &BTreeSet<&str>) -> MetaPatch {
    let annotations = object.metadata.annotations.keys();
    let users: BTreeSet<_> = annotations
        .filter_map(|name| name.strip_prefix(claim::USED_BY_PREFIX))
        .collect();
    let patch = without(object, claim::FINALIZER);
    if !users.is_empty() && users.is_subset(our_vms) {
        patch.finalizer(claim::CNS_FINALIZER, false)
    } else {
        patch
    }
}

/// Changes each object once. Looking again could go on for ever, since snapshot-controller puts a bound group
/// content's finalizer back.
async fn strip<V: View>(
    client: &Client,
    cleaned: impl Fn(&V) -> MetaPatch,
) -> Result<(), ObjectError> {
    let objects = Objects::<V>::new(client.clone());
    let clean = async |object: V| {
        let key = object.meta().key();
        let mut current = Some(object);
        while let Some(patch) = current.and_then(|object| cleaned(&object).if_needed()) {
            match objects.mark(&patch).await {
                Err(error) if error.is_stale() => current = objects.get(&key).await?,
                marked => return marked.map(drop),
            }
        }
        Ok(())
    };
    info!(kind = V::KIND.name, "removing our markers");
    let listed = stream::iter(objects.list("").await?);
    listed
        .map(&clean)
        .buffer_unordered(AT_ONCE)
        .try_collect()
        .await
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stock_finalizer_goes_only_from_a_claim_that_we_alone_attached() {
        for (users, kept) in [
            (&["ours"][..], false),
            (&["ours", "theirs"], true),
            (&[], true),
        ] {
            let used_by = users
                .iter()
                .map(|vm| (format!("{}{vm}", claim::USED_BY_PREFIX), json!("")));
            let object: Claim = serde_json::from_value(json!({"metadata": {
                "annotations": used_by.collect::<serde_json::Map<_, _>>(),
                "finalizers": ["kubernetes.io/pvc-protection", claim::FINALIZER, claim::CNS_FINALIZER],
            }}))
            .unwrap();
            let patch = without_claim_finalizers(&object, &BTreeSet::from(["ours"]));
            assert!(patch.result().has_finalizer("kubernetes.io/pvc-protection"));
            assert!(!patch.result().has_finalizer(claim::FINALIZER));
            assert_eq!(
                patch.result().has_finalizer(claim::CNS_FINALIZER),
                kept,
                "{users:?}"
            );
        }
    }
}
