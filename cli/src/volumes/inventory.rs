//! Reads the objects that tell of volumes, once or continuously.

use std::sync::Arc;

use kube::Client;
use tokio::sync::Notify;
use volwarden_shared::{
    Cache, ObjectError, Objects, Scope, View,
    api::{CsiVolumeInfo, FullSync, Pass},
    views::{Attachment, Claim, PersistentVolume, Vm},
};

use crate::{
    Failure,
    events::{self, Event},
    release::{self, Component},
};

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
    /// These are `None` if they were not read. Most are cluster-scoped, so many users may not.
    pub claims: Option<Vec<Arc<Claim>>>,
    pub persistent_volumes: Option<Vec<Arc<PersistentVolume>>>,
    pub reconcilers: Option<Vec<Component>>,
    pub full_syncs: Option<Vec<Arc<FullSync>>>,
    /// Those of PersistentVolumes, oldest first. They tell what sync has found between passes.
    pub events: Vec<Event>,
}

impl Inventory {
    /// All that the user may see of which disks are out of CNS.
    pub async fn of_ownership(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let records = Objects::<CsiVolumeInfo>::new(client.clone());
        records.version().await?.ok_or(NotInstalled)?;
        // A record is made before its markers, so in this order a new one is never taken for missing.
        let (claims, persistent_volumes, deployments) = tokio::join!(
            list(client, namespace),
            list(client, ""),
            release::deployments(client)
        );
        let (records, attachments, vms) = tokio::try_join!(
            list(client, namespace),
            list(client, namespace),
            list(client, namespace)
        )?;
        let reconcilers = unless_forbidden(deployments)?
            .map(|all| release::components(&all, "reconciler").collect());
        Ok(Self {
            namespace: namespace.to_owned(),
            records,
            attachments,
            vms,
            claims: if_allowed(claims)?,
            persistent_volumes: if_allowed(persistent_volumes)?,
            reconcilers,
            ..Self::default()
        })
    }

    /// The same, with what sync has found.
    pub async fn of_all(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let of_ownership = Self::of_ownership(client, namespace).await?;
        let (full_syncs, events) = tokio::join!(
            list(client, ""),
            events::list(client, "", "involvedObject.kind=PersistentVolume")
        );
        Ok(Self {
            full_syncs: if_allowed(full_syncs)?,
            events: unless_forbidden(events)?.unwrap_or_default(),
            ..of_ownership
        })
    }

    /// Whether it is known that nothing keeps the records up to date.
    pub fn is_unattended(&self) -> bool {
        (self.reconcilers.as_ref()).is_some_and(|all| all.iter().all(|it| it.ready == 0))
    }

    /// Why a volume that shows no fault may still have one.
    pub fn gaps(&self) -> Vec<String> {
        let gaps = [
            (
                self.is_unattended(),
                "no reconciler is running, so this may be out of date",
            ),
            (
                self.claims.is_none(),
                "you may not list claims, so a missing record may go unnoticed",
            ),
            (
                self.persistent_volumes.is_none(),
                "you may not list PersistentVolumes, so little is known of volumes that no VM has used",
            ),
            (
                self.reconcilers.is_none(),
                "you may not list Deployments, so whether the reconciler runs is unknown",
            ),
        ];
        let gaps = gaps.into_iter().filter(|(applies, _)| *applies);
        (gaps.map(|(_, gap)| gap.to_owned()))
            .chain(sync_gaps(self.full_syncs.as_deref()))
            .collect()
    }

    /// Follows the kinds that could be read for this inventory. Deployments and events stay as they were.
    pub async fn watch(&self, client: &Client) -> Watch {
        let (changed, namespace) = (Arc::default(), self.namespace.as_str());
        let (records, attachments, vms, claims, persistent_volumes, full_syncs) = tokio::join!(
            follow(client, Some(namespace), &changed),
            follow(client, Some(namespace), &changed),
            follow(client, Some(namespace), &changed),
            follow(client, self.claims.as_ref().map(|_| namespace), &changed),
            follow(
                client,
                self.persistent_volumes.as_ref().map(|_| ""),
                &changed
            ),
            follow(client, self.full_syncs.as_ref().map(|_| ""), &changed),
        );
        let namespace = namespace.to_owned();
        let (reconcilers, events) = (self.reconcilers.clone(), self.events.clone());
        let read = Box::new(move || Self {
            namespace: namespace.clone(),
            records: records.iter().flat_map(Cache::all).collect(),
            attachments: attachments.iter().flat_map(Cache::all).collect(),
            vms: vms.iter().flat_map(Cache::all).collect(),
            persistent_volumes: persistent_volumes.as_ref().map(Cache::all),
            claims: claims.as_ref().map(Cache::all),
            full_syncs: full_syncs.as_ref().map(Cache::all),
            reconcilers: reconcilers.clone(),
            events: events.clone(),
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

/// Why sync's silence about a volume proves nothing. `None` stands for objects that may not be listed.
pub(crate) fn sync_gaps(full_syncs: Option<&[Arc<FullSync>]>) -> Vec<String> {
    let gap = |object: &Arc<FullSync>| {
        let why = match &object.status.last_pass {
            None => "no sync pass has ended yet".to_owned(),
            Some(Pass { error: Some(_), .. }) => "the last sync pass failed".to_owned(),
            Some(pass) if pass.failed > pass.failures.len() => format!(
                "the last sync pass names only {} of its {} failures",
                pass.failures.len(),
                pass.failed
            ),
            Some(_) => return None,
        };
        Some(format!("{}: {why}", object.metadata.name))
    };
    match full_syncs {
        None => vec!["you may not list FullSyncs, so what sync has found is unknown".to_owned()],
        Some([]) => vec!["sync is off or has not started, so nothing has looked at CNS".to_owned()],
        Some(all) => all.iter().filter_map(gap).collect(),
    }
}

async fn list<V: View>(client: &Client, namespace: &str) -> Result<Vec<Arc<V>>, ObjectError> {
    let objects = Objects::new(client.clone()).list(namespace).await?;
    Ok(objects.into_iter().map(Arc::new).collect())
}

pub(crate) fn is_forbidden(error: &ObjectError) -> bool {
    error.status().is_some_and(|status| status.code == 403)
}

pub(crate) fn if_allowed<T>(read: Result<T, ObjectError>) -> Result<Option<T>, ObjectError> {
    match read {
        Err(error) if is_forbidden(&error) => Ok(None),
        read => read.map(Some),
    }
}

fn unless_forbidden<T>(read: kube::Result<T>) -> kube::Result<Option<T>> {
    match read {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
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
