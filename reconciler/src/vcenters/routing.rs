//! The vCenters as configured now, and which has a volume, a disk or a VM. All are asked at once, so
//! one that is down delays no other's answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{OnceCell, watch};
use volwarden_shared::{Cache, Kind, Meta, Objects, Scope, view};
use volwarden_vsphere::{Client, ContainerCluster, Fcd, MoRef, Reads, Volume, VolumeId};

use super::config::{ConfigError, SnapshotLimits};

/// Past this, the jobs start anyway and report that the Secret cannot be read.
const PATIENCE_FOR_SECRET: Duration = Duration::from_secs(30);

/// One vCenter, as configured now. Get it afresh for each piece of work, since a reload can retire its client.
#[derive(Clone, Debug)]
pub struct Vcenter {
    pub host: String,
    pub client: Client,
    /// The same client, for observers.
    pub reads: Arc<dyn Reads>,
    pub cluster: ContainerCluster,
    pub snapshot_limits: SnapshotLimits,
}

/// One to five vCenters, or why no settings could ever be read.
pub type Current = Result<Arc<[Vcenter]>, ConfigError>;

/// What was asked for and the vCenter that has it, if any has.
type Found<T> = Result<Option<(Vcenter, T)>, LookupError>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error("vCenter {0:?} is not configured; add it to the vCenter Secret")]
    NotConfigured(String),
    /// No other vCenter has it, and this one could not say.
    #[error("cannot ask vCenter {host}: {source}")]
    Unanswered {
        host: String,
        source: volwarden_vsphere::Error,
    },
    #[error(
        "no vCenter has volume {0}, and no CNSVolumeInfo says which one should; create one that names its vCenter"
    )]
    Unrouted(VolumeId),
}

impl LookupError {
    /// The message without the parts that differ on every try.
    pub fn summary(&self) -> String {
        match self {
            Self::Unanswered { host, source } => {
                format!("cannot ask vCenter {host}: {}", source.summary())
            }
            other => other.to_string(),
        }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Vcenters(pub(super) Arc<Shared>);

pub(super) struct Shared {
    pub current: watch::Sender<Current>,
    pub problem: Mutex<Option<ConfigError>>,
    pub stopped: Arc<AtomicBool>,
    routes: Option<Routes>,
}

impl Vcenters {
    /// These and no others, with no Secret and no routes.
    pub fn fixed(vcenters: Vec<Vcenter>) -> Self {
        Self::new(Ok(vcenters.into()), None)
    }

    pub(super) fn new(current: Current, routes: Option<Routes>) -> Self {
        Self(Arc::new(Shared {
            problem: Mutex::new(current.clone().err()),
            current: watch::Sender::new(current),
            stopped: Arc::default(),
            routes,
        }))
    }

    /// Waits for the first reading of the Secret, good or bad.
    pub async fn loaded(&self) {
        let mut changes = self.subscribe();
        let read = changes.wait_for(|current| !matches!(current, Err(ConfigError::NotRead(_))));
        let _ = tokio::time::timeout(PATIENCE_FOR_SECRET, read).await;
    }

    /// The last settings that could be used.
    pub fn current(&self) -> Current {
        self.0.current.borrow().clone()
    }

    /// What is wrong with the Secret as it is now, even while earlier settings stay in use.
    pub fn problem(&self) -> Option<ConfigError> {
        self.0.problem.lock().clone()
    }

    /// Wakes when any setting changes, a password included, or [`Self::problem`] does.
    pub fn subscribe(&self) -> watch::Receiver<Current> {
        self.0.current.subscribe()
    }

    /// Ends every session, and lets no call open another.
    pub async fn logout_all(&self) {
        /// A login that hangs must not outlast the Pod's grace period.
        const PATIENCE: Duration = Duration::from_secs(10);
        self.0.stopped.store(true, Ordering::SeqCst);
        let vcenters = self.current().unwrap_or_default();
        let logouts = join_all(vcenters.iter().map(|vcenter| vcenter.client.logout()));
        let _ = tokio::time::timeout(PATIENCE, logouts).await;
    }

    pub fn get(&self, host: &str) -> Result<Vcenter, LookupError> {
        let is_it = |vcenter: &&Vcenter| vcenter.host.eq_ignore_ascii_case(host);
        let found = self.current()?.iter().find(is_it).cloned();
        found.ok_or_else(|| LookupError::NotConfigured(host.to_owned()))
    }

    /// The vCenter that a volume belongs to, even if CNS has lost it. With one vCenter this sends nothing.
    pub async fn route(&self, id: &VolumeId) -> Result<Vcenter, LookupError> {
        if let [only] = &*self.current()? {
            return Ok(only.clone());
        }
        if let Some(host) = self.recorded_host(id).await {
            return self.get(&host);
        }
        let found = self.locate(id).await?.map(|(vcenter, _)| vcenter);
        found.ok_or_else(|| LookupError::Unrouted(id.clone()))
    }

    /// The host that the driver's CNSVolumeInfo gives for a volume. Sends nothing to any vCenter.
    pub async fn recorded_host(&self, id: &VolumeId) -> Option<String> {
        self.0.routes.as_ref()?.host_of(id).await
    }

    /// The volume, live. `None` only if every vCenter says that it does not have it.
    pub async fn locate(&self, id: &VolumeId) -> Found<Volume> {
        self.ask_all(|reads| async move { reads.volume(id).await })
            .await
    }

    /// The First Class Disk with this id, whether or not CNS lists it. `None` only if every
    /// datastore of every vCenter says that it does not have it.
    pub async fn find_disk(&self, id: &VolumeId) -> Found<Fcd> {
        self.ask_all(|reads| async move {
            let mut absent = Ok(None);
            for url in reads.datastore_urls().await? {
                match reads.fcd(id, &url).await {
                    Ok(None) => {}
                    Err(error) => absent = absent.and(Err(error)),
                    found => return found,
                }
            }
            absent
        })
        .await
    }

    /// The name of the datastore at this URL, live. `None` only if every vCenter says that it does not have it.
    pub async fn find_datastore(&self, url: &str) -> Found<String> {
        self.ask_all(|reads| async move {
            let mut all = reads.datastore_names().await?.into_iter();
            Ok(all.find(|(its, _)| its == url).map(|(_, name)| name))
        })
        .await
    }

    /// The VM with this instance UUID, live. `None` only if every vCenter says that it does not have it.
    pub async fn find_vm(&self, instance_uuid: &str) -> Found<MoRef> {
        self.ask_all(|reads| async move { reads.find_vm(instance_uuid).await })
            .await
    }

    async fn ask_all<T, F>(&self, ask: impl Fn(Arc<dyn Reads>) -> F) -> Found<T>
    where
        F: Future<Output = volwarden_vsphere::Result<Option<T>>>,
    {
        let mut answers = FuturesUnordered::new();
        for vcenter in self.current()?.iter() {
            let (vcenter, answer) = (vcenter.clone(), ask(vcenter.reads.clone()));
            answers.push(async move { (vcenter, answer.await) });
        }
        let mut failures = Vec::new();
        while let Some((vcenter, answer)) = answers.next().await {
            match answer {
                Ok(Some(found)) => return Ok(Some((vcenter, found))),
                Ok(None) => {}
                Err(error) => failures.push((vcenter.host, error)),
            }
        }
        // By name and not by arrival, so that a condition which quotes it does not flap.
        match failures.into_iter().min_by_key(|(host, _)| host.clone()) {
            Some((host, source)) => Err(LookupError::Unanswered { host, source }),
            None => Ok(None),
        }
    }
}

/// The routes are a shortcut, so they are not worth a long wait.
const PATIENCE_FOR_ROUTES: Duration = Duration::from_secs(10);

/// Which vCenter the driver has recorded for each volume. Watched from first need, which a cluster with one vCenter never has.
pub(super) struct Routes {
    objects: Objects<Route>,
    scope: Scope,
    cache: OnceCell<Cache<Route>>,
}

impl Routes {
    pub fn new(kube: &kube::Client, namespace: &str) -> Self {
        Self {
            objects: Objects::new(kube.clone()),
            scope: Scope {
                namespace: Some(namespace.to_owned()),
                ..Scope::default()
            },
            cache: OnceCell::new(),
        }
    }

    pub async fn host_of(&self, id: &VolumeId) -> Option<String> {
        let start = || async {
            let cache = Cache::watch(&self.objects, self.scope.clone());
            let _ = tokio::time::timeout(PATIENCE_FOR_ROUTES, cache.filled()).await;
            cache
        };
        let routes = self.cache.get_or_init(start).await.find(id.as_str());
        routes.first().map(|route| route.spec.host.clone())
    }
}

/// The driver's record of a volume's vCenter, which it keeps when there are several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Route {
    metadata: Meta,
    spec: RouteSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct RouteSpec {
    #[serde(rename = "volumeID")]
    volume_id: String,
    #[serde(rename = "vCenterServer")]
    host: String,
}

view!(
    Route,
    Kind { group: "cns.vmware.com", versions: &["v1alpha1"], name: "CNSVolumeInfo", plural: "cnsvolumeinfoes" },
    index: |route| [route.spec.volume_id.as_str()],
);
