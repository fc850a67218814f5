//! Reads the objects that tell of volumes, once or continuously.

use std::sync::Arc;

use kube::Client;
use tokio::sync::Notify;
use volwarden_shared::{
    Cache, ObjectError, Objects, Scope, View,
    api::{CsiVolumeInfo, FullSync},
    views::{Attachment, PersistentVolume, Vm},
};

use crate::Failure;

#[derive(Debug, thiserror::Error)]
#[error("this cluster has no CsiVolumeInfo kind; install Volwarden's chart, or check --context")]
pub(crate) struct NotInstalled;

#[derive(Clone, Debug, Default)]
pub(crate) struct Inventory {
    /// Empty for all of them.
    pub namespace: String,
    pub records: Vec<Arc<CsiVolumeInfo>>,
    pub attachments: Vec<Arc<Attachment>>,
    pub vms: Vec<Arc<Vm>>,
    /// `None` if they were not read. They are cluster-scoped, so many users may not.
    pub persistent_volumes: Option<Vec<Arc<PersistentVolume>>>,
    pub full_syncs: Option<Vec<Arc<FullSync>>>,
}

impl Inventory {
    /// Only the volumes that a VM has, had or wants.
    pub async fn of_vms(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let records = Objects::<CsiVolumeInfo>::new(client.clone());
        records.version().await?.ok_or(NotInstalled)?;
        let (records, attachments, vms) = tokio::try_join!(
            list(client, namespace),
            list(client, namespace),
            list(client, namespace)
        )?;
        Ok(Self {
            namespace: namespace.to_owned(),
            records,
            attachments,
            vms,
            ..Self::default()
        })
    }

    /// Every volume that the user may see.
    pub async fn of_all(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let of_vms = Self::of_vms(client, namespace).await?;
        let (persistent_volumes, full_syncs) = tokio::join!(list(client, ""), list(client, ""));
        Ok(Self {
            persistent_volumes: if_allowed(persistent_volumes)?,
            full_syncs: if_allowed(full_syncs)?,
            ..of_vms
        })
    }

    /// Follows the kinds that could be read for this inventory.
    pub async fn watch(&self, client: &Client) -> Watch {
        let (changed, namespace) = (Arc::default(), self.namespace.as_str());
        let (records, attachments, vms, persistent_volumes, full_syncs) = tokio::join!(
            follow(client, Some(namespace), &changed),
            follow(client, Some(namespace), &changed),
            follow(client, Some(namespace), &changed),
            follow(
                client,
                self.persistent_volumes.as_ref().map(|_| ""),
                &changed
            ),
            follow(client, self.full_syncs.as_ref().map(|_| ""), &changed),
        );
        let namespace = namespace.to_owned();
        let read = Box::new(move || Self {
            namespace: namespace.clone(),
            records: records.iter().flat_map(Cache::all).collect(),
            attachments: attachments.iter().flat_map(Cache::all).collect(),
            vms: vms.iter().flat_map(Cache::all).collect(),
            persistent_volumes: persistent_volumes.as_ref().map(Cache::all),
            full_syncs: full_syncs.as_ref().map(Cache::all),
        });
        Watch { changed, read }
    }
}

pub(crate) struct Watch {
    changed: Arc<Notify>,
    read: Box<dyn Fn() -> Inventory>,
}

impl Watch {
    pub fn current(&self) -> Inventory {
        (self.read)()
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

async fn list<V: View>(client: &Client, namespace: &str) -> Result<Vec<Arc<V>>, ObjectError> {
    let objects = Objects::new(client.clone()).list(namespace).await?;
    Ok(objects.into_iter().map(Arc::new).collect())
}

fn if_allowed<T>(read: Result<T, ObjectError>) -> Result<Option<T>, ObjectError> {
    match read {
        Err(error) if error.status().is_some_and(|status| status.code == 403) => Ok(None),
        read => read.map(Some),
    }
}

async fn follow<V: View>(
    client: &Client,
    namespace: Option<&str>,
    changed: &Arc<Notify>,
) -> Option<Cache<V>> {
    let scope = Scope {
        namespace: Some(namespace?.to_owned()).filter(|name| !name.is_empty()),
        ..Scope::default()
    };
    let cache = Cache::watch(&Objects::new(client.clone()), scope);
    cache.filled().await;
    let changed = changed.clone();
    cache.on_change(move |_, _| changed.notify_one());
    Some(cache)
}
