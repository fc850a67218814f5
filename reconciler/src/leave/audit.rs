//! Removing what the audit wrote, which would otherwise go stale and mislead.
//!
//! What a recovery needs stays: the volume mode's label, which cannot go stale, and the labels of a claim that is gone.

use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use tracing::warn;
use volwarden_shared::api::{Audit, Datastore, Finding};
use volwarden_shared::markers::persistent_volume::{
    CLAIM_LABELS, DATASTORE, DISK_PATH, STORAGE_POLICY,
};
use volwarden_shared::views::{PersistentVolume, VolumePhase};
use volwarden_shared::{MetaPatch, Objects, View};

use super::error::Error;
use super::markers::{AT_ONCE, strip};

/// None of it blocks anything, so a failure does not stand in the way of leaving.
pub async fn clear(client: &Client) {
    let outcomes = [
        delete::<Finding>(client, |_| true).await,
        delete::<Datastore>(client, |it| !it.spec.suspend_provisioning).await,
        delete::<Audit>(client, |_| true).await,
        strip(client, without_inventory).await,
    ];
    for error in outcomes.into_iter().filter_map(Result::err) {
        warn!(%error, "some of the audit's objects or annotations stay; they are safe to remove by hand");
    }
}

fn without_inventory(volume: &PersistentVolume) -> MetaPatch {
    let has_claim = volume.status.phase == VolumePhase::Bound;
    let names = [DATASTORE, DISK_PATH, STORAGE_POLICY].into_iter();
    let names = names.chain(has_claim.then_some(CLAIM_LABELS));
    names.fold(volume.metadata.patch(), |patch, name| {
        patch.annotation(name, None)
    })
}

async fn delete<V: View>(client: &Client, is_doomed: fn(&V) -> bool) -> Result<(), Error> {
    let objects = Objects::<V>::new(client.clone());
    let delete = async |object: V| objects.delete(object.meta()).await;
    let listed = stream::iter(objects.list_where("", &is_doomed).await?);
    let deleting = listed.map(&delete).buffer_unordered(AT_ONCE);
    Ok(deleting.try_collect().await?)
}
