//! Taking our finalizers and holds off other people's objects.
//!
//! Labels and `usedby-vm` annotations stay: they block nothing, and tell the next controller what is attached.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use tracing::info;
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::markers::{
    attachment, claim, group, persistent_volume, vm, vm_snapshot, volume_info,
};
use volwarden_shared::views::group::GroupContent;
use volwarden_shared::views::{Attachment, Claim, PersistentVolume, Vm, VmSnapshot};
use volwarden_shared::{MetaPatch, Objects, View};
use volwarden_vsphere::VolumeId;

use super::error::Error;
use super::plan::Job;

pub const AT_ONCE: usize = 16;

pub async fn remove(
    client: &Client,
    jobs: &BTreeSet<Job>,
    in_cns: &BTreeSet<VolumeId>,
) -> Result<(), Error> {
    if jobs.contains(&Job::Ownership) {
        // With ownership on, we are the only BatchAttachment controller, so the stock finalizers are ours too.
        let attachments = Objects::<Attachment>::new(client.clone()).list("").await?;
        let our_vms = attachments.iter().map(|it| it.spec.instance_uuid.as_str());
        let our_vms: BTreeSet<_> = our_vms.collect();
        strip(client, |claim| without_claim_finalizers(claim, &our_vms)).await?;
        strip(client, |volume| without_holder(volume, in_cns)).await?;
        release::<CsiVolumeInfo>(client, volume_info::FINALIZER).await?;
        release::<Attachment>(client, attachment::FINALIZER).await?;
        release::<VmSnapshot>(client, vm_snapshot::FINALIZER).await?;
        let without_hold = |it: &Vm| without(it, vm::FINALIZER).annotation(vm::HOLD, None);
        strip(client, without_hold).await?;
    }
    if jobs.contains(&Job::Groups) {
        let released = |it: &GroupContent| {
            if it.is_ours() {
                without(it, group::CONTENT_FINALIZER)
            } else {
                it.metadata.patch()
            }
        };
        strip(client, released).await?;
    }
    Ok(())
}

fn without_holder(volume: &PersistentVolume, in_cns: &BTreeSet<VolumeId>) -> MetaPatch {
    let patch = volume.metadata.patch();
    match volume.volume_id() {
        Some(id) if in_cns.contains(&id.into()) => {
            patch.annotation(persistent_volume::HOLDER, None)
        }
        _ => patch,
    }
}

async fn release<V: View>(client: &Client, finalizer: &str) -> Result<(), Error> {
    strip(client, |object: &V| without(object, finalizer)).await
}

fn without(object: &impl View, finalizer: &str) -> MetaPatch {
    object.meta().patch().finalizer(finalizer, false)
}

/// The stock finalizer stays on a claim that some other controller has attached.
fn without_claim_finalizers(object: &Claim, our_vms: &BTreeSet<&str>) -> MetaPatch {
    let annotations = object.metadata.annotations.keys();
    let users = annotations.filter_map(|name| name.strip_prefix(claim::USED_BY_PREFIX));
    let users: BTreeSet<_> = users.collect();
    let patch = without(object, claim::FINALIZER);
    if !users.is_empty() && users.is_subset(our_vms) {
        patch.finalizer(claim::CNS_FINALIZER, false)
    } else {
        patch
    }
}

/// Changes each object once. Looking again could go on for ever, since snapshot-controller puts a bound group
/// content's finalizer back.
pub async fn strip<V: View>(
    client: &Client,
    cleaned: impl Fn(&V) -> MetaPatch,
) -> Result<(), Error> {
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
    let cleaning = listed.map(&clean).buffer_unordered(AT_ONCE);
    Ok(cleaning.try_collect().await?)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_stock_finalizer_goes_only_from_a_claim_that_we_alone_attached() {
        for (users, kept) in [("ours", false), ("ours theirs", true), ("", true)] {
            let used_by = |vm| (format!("{}{vm}", claim::USED_BY_PREFIX), json!(""));
            let object: Claim = serde_json::from_value(json!({"metadata": {
                "annotations": users.split_whitespace().map(used_by).collect::<serde_json::Map<_, _>>(),
                "finalizers": ["kubernetes.io/pvc-protection", claim::FINALIZER, claim::CNS_FINALIZER],
            }}))
            .unwrap();
            let patch = without_claim_finalizers(&object, &BTreeSet::from(["ours"]));
            let has = |finalizer| patch.result().has_finalizer(finalizer);
            assert!(has("kubernetes.io/pvc-protection") && !has(claim::FINALIZER));
            assert_eq!(has(claim::CNS_FINALIZER), kept, "{users}");
        }
    }
}
