//! Reads the OrphanVolumes.

use std::sync::Arc;

use kube::Client;
use volwarden_shared::{
    ObjectError, Objects,
    api::{FullSync, OrphanVolume},
};

use crate::{output, rights::if_allowed, volumes::sync_gaps};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Kubernetes(#[from] ObjectError),
    #[error("this cluster has no OrphanVolume kind; install Volwarden's chart, or check --context")]
    NotInstalled,
    #[error("no orphan has the id {0:?}; `kubectl volwarden orphans` lists them")]
    NoSuchOrphan(String),
    #[error("{0} cannot be taken back as it is: {1}")]
    Unusable(String, String),
}

/// Oldest first. An object with no status yet is still being made.
pub(super) async fn list(client: &Client) -> Result<Vec<OrphanVolume>, Error> {
    let objects = Objects::<OrphanVolume>::new(client.clone());
    objects.version().await?.ok_or(Error::NotInstalled)?;
    let mut orphans = objects.list("").await?;
    let all = orphans.len();
    orphans.retain(|orphan| !orphan.status.vcenter.is_empty());
    if let unfinished @ 1.. = all - orphans.len() {
        output::warn(&format!(
            "{unfinished} that the reconciler has yet to look at are left out"
        ));
    }
    orphans.sort_by_key(|orphan| orphan.status.first_seen);
    Ok(orphans)
}

/// Says why the list of orphans may be incomplete.
pub(super) async fn full_syncs_with_warnings(
    client: &Client,
) -> Result<Vec<Arc<FullSync>>, ObjectError> {
    let full_syncs = if_allowed(Objects::new(client.clone()).list("").await)?;
    let full_syncs: Option<Vec<_>> = full_syncs.map(|all| all.into_iter().map(Arc::new).collect());
    for gap in sync_gaps(full_syncs.as_deref()) {
        output::warn(&gap);
    }
    Ok(full_syncs.unwrap_or_default())
}

pub(super) fn is_named(orphan: &OrphanVolume, id: &str) -> bool {
    orphan.spec.volume_id == id || orphan.metadata.name == id
}
