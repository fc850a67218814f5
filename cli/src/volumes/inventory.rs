//! Reads the objects that tell of volumes, once or continuously.

use std::sync::Arc;

use jiff::Timestamp;
use kube::Client;
use tokio::sync::Notify;
use volwarden_shared::views::NodeAttachment;
use volwarden_shared::{
    Cache, ObjectError, Objects, Scope, View,
    api::{Audit, CsiVolumeInfo, Datastore, Finding, FullSync, Pass, VolumeMove},
    views::{Attachment, Claim, PersistentVolume, Vm, group::VolumeSnapshotContent},
};

use crate::{
    Failure,
    events::{self, Event},
    findings::{Audited, Blind},
    release::{self, Component},
    rights::{if_allowed, unless_forbidden},
    views::{Node, Pod},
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
    pub audited: Option<Audited>,
    pub node_attachments: Option<Vec<Arc<NodeAttachment>>>,
    pub nodes: Option<Vec<Arc<Node>>>,
    pub moves: Option<Vec<Arc<VolumeMove>>>,
    pub datastores: Option<Vec<Arc<Datastore>>>,
    pub pods: Option<Vec<Arc<Pod>>>,
    pub snapshots: Option<Vec<Arc<VolumeSnapshotContent>>>,
}

impl Inventory {
    /// All that the user may see of which disks are out of CNS.
    pub async fn of_ownership(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let records = Objects::<CsiVolumeInfo>::new(client.clone());
        records.version().await?.ok_or(NotInstalled)?;
        // A record is made before its markers, so in this order a new one is never taken for missing.
        let (claims, persistent_volumes, reconcilers) = tokio::join!(
            list(client, namespace),
            list(client, ""),
            release::reconcilers(client)
        );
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
            claims: if_allowed(claims)?,
            persistent_volumes: if_allowed(persistent_volumes)?,
            reconcilers: reconcilers?,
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

    /// The same, with the nodes that have volumes, the moves and what the audit has found.
    pub async fn with_audit(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let of_all = Self::of_all(client, namespace).await?;
        // A node is made before its attachments, so in this order a new one is never taken for gone.
        let node_attachments = if_allowed(list(client, "").await)?;
        let (nodes, moves, datastores, audited) = tokio::join!(
            list(client, ""),
            list(client, ""),
            list(client, ""),
            Audited::read(client)
        );
        Ok(Self {
            audited: Some(audited?),
            node_attachments,
            nodes: if_allowed(nodes)?,
            moves: if_allowed(moves)?,
            datastores: if_allowed(datastores)?,
            ..of_all
        })
    }

    /// The same, with the pods and the snapshots, which are many.
    pub async fn in_full(client: &Client, namespace: &str) -> Result<Self, Failure> {
        let with_audit = Self::with_audit(client, namespace).await?;
        let (pods, snapshots) = tokio::join!(list(client, namespace), list(client, ""));
        Ok(Self {
            pods: if_allowed(pods)?,
            snapshots: if_allowed(snapshots)?,
            ..with_audit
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
                self.audited.is_some() && (self.node_attachments.is_none() || self.nodes.is_none()),
                "you may not list VolumeAttachments or Nodes, so a pod's volume may be stuck on a node unnoticed",
            ),
            (
                self.reconcilers.is_none(),
                "you may not list Deployments, so whether the reconciler runs is unknown",
            ),
        ];
        let gaps = gaps.into_iter().filter(|(applies, _)| *applies);
        (gaps.map(|(_, gap)| gap.to_owned()))
            .chain(sync_gaps(self.full_syncs.as_deref()))
            .chain(self.audit_gaps())
            .collect()
    }

    fn audit_gaps(&self) -> Vec<String> {
        let Some(audited) = &self.audited else {
            return Vec::new();
        };
        let blind = audited.blindness(self.reconcilers.as_deref(), Timestamp::now());
        let blind = blind.filter(|it| *it != Blind::Unattended);
        (blind.iter().map(ToString::to_string))
            .chain(audited.omissions())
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
        let audited = self.audited.clone();
        let of_audit = audited.as_ref().filter(|it| !it.is_hidden).map(|_| "");
        let (findings, audits, node_attachments, nodes, pods, snapshots) = tokio::join!(
            follow::<Finding>(client, of_audit, &changed),
            follow::<Audit>(client, of_audit, &changed),
            follow(client, self.node_attachments.as_ref().map(|_| ""), &changed),
            follow(client, self.nodes.as_ref().map(|_| ""), &changed),
            follow(client, self.pods.as_ref().map(|_| namespace), &changed),
            follow(client, self.snapshots.as_ref().map(|_| ""), &changed),
        );
        let (moves, datastores) = tokio::join!(
            follow(client, self.moves.as_ref().map(|_| ""), &changed),
            follow(client, self.datastores.as_ref().map(|_| ""), &changed),
        );
        let audited = move || match (&findings, &audits) {
            (Some(findings), Some(audits)) => Some(Audited {
                findings: findings.all(),
                pass: (audits.all().iter()).find_map(|it| it.status.last_pass.clone()),
                is_hidden: false,
            }),
            _ => audited.clone(),
        };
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
            audited: audited(),
            node_attachments: node_attachments.as_ref().map(Cache::all),
            nodes: nodes.as_ref().map(Cache::all),
            moves: moves.as_ref().map(Cache::all),
            datastores: datastores.as_ref().map(Cache::all),
            pods: pods.as_ref().map(Cache::all),
            snapshots: snapshots.as_ref().map(Cache::all),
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
