//! Finds which vCenter has a volume, a disk or a VM. All are asked at once, so one that is down delays no other's answer.

use std::time::Duration;

use futures::{StreamExt, stream::FuturesUnordered};
use serde::Deserialize;
use volwarden_shared::{Cache, Kind, Meta, Objects, Scope, view};
use volwarden_vsphere::{Client, Fcd, MoRef, Volume, VolumeId};

use super::{ConfigError, Vcenter, Vcenters};

/// The routes are a shortcut, so they are not worth a long wait.
const PATIENCE_FOR_ROUTES: Duration = Duration::from_secs(10);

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

/// The driver's record of a volume's vCenter, which it keeps when there are several.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub(super) struct Route {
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

impl Vcenters {
    pub fn get(&self, host: &str) -> Result<Vcenter, LookupError> {
        let found = self
            .current()?
            .iter()
            .find(|vcenter| vcenter.host.eq_ignore_ascii_case(host))
            .cloned();
        found.ok_or_else(|| LookupError::NotConfigured(host.to_owned()))
    }

    /// The vCenter that a volume belongs to, even if CNS has lost it. With one vCenter this sends nothing.
    pub async fn route(&self, id: &VolumeId) -> Result<Vcenter, LookupError> {
        if let [only] = &*self.current()? {
            return Ok(only.clone());
        }
        if let Some(route) = self.routes().await.find(id.as_str()).first() {
            return self.get(&route.spec.host);
        }
        self.locate(id)
            .await?
            .map(|(vcenter, _)| vcenter)
            .ok_or_else(|| LookupError::Unrouted(id.clone()))
    }

    /// The host that the driver's CNSVolumeInfo gives for a volume. Sends nothing to any vCenter.
    pub async fn recorded_host(&self, id: &VolumeId) -> Option<String> {
        let routes = self.routes().await.find(id.as_str());
        routes.first().map(|route| route.spec.host.clone())
    }

    /// The volume, live. `None` only if every vCenter says that it does not have it.
    pub async fn locate(&self, id: &VolumeId) -> Result<Option<(Vcenter, Volume)>, LookupError> {
        self.ask_all(|client| async move { client.volume(id).await })
            .await
    }

    /// The First Class Disk with this id, whether or not CNS lists it. `None` only if every
    /// datastore of every vCenter says that it does not have it.
    pub async fn find_disk(&self, id: &VolumeId) -> Result<Option<(Vcenter, Fcd)>, LookupError> {
        self.ask_all(|client| async move {
            let mut absent = Ok(None);
            for url in client.datastore_urls().await? {
                match client.fcd(id, &url).await {
                    Ok(None) => {}
                    Err(error) => absent = absent.and(Err(error)),
                    found => return found,
                }
            }
            absent
        })
        .await
    }

    /// The VM with this instance UUID, live. `None` only if every vCenter says that it does not have it.
    pub async fn find_vm(
        &self,
        instance_uuid: &str,
    ) -> Result<Option<(Vcenter, MoRef)>, LookupError> {
        self.ask_all(|client| async move { client.find_vm(instance_uuid).await })
            .await
    }

    async fn ask_all<T, F>(
        &self,
        ask: impl Fn(Client) -> F,
    ) -> Result<Option<(Vcenter, T)>, LookupError>
    where
        F: Future<Output = volwarden_vsphere::Result<Option<T>>>,
    {
        let mut answers = FuturesUnordered::new();
        for vcenter in self.current()?.iter() {
            let (vcenter, answer) = (vcenter.clone(), ask(vcenter.client.clone()));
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
        let failure = failures.into_iter().min_by(|(a, _), (b, _)| a.cmp(b));
        failure.map_or(Ok(None), |(host, source)| {
            Err(LookupError::Unanswered { host, source })
        })
    }

    /// Watched from first need, which a cluster with one vCenter never has.
    async fn routes(&self) -> &Cache<Route> {
        let start = || async {
            let scope = Scope {
                namespace: Some(self.0.secret.namespace.clone()),
                ..Scope::default()
            };
            let routes = Cache::watch(&Objects::new(self.0.kube.clone()), scope);
            let _ = tokio::time::timeout(PATIENCE_FOR_ROUTES, routes.filled()).await;
            routes
        };
        self.0.routes.get_or_init(start).await
    }
}
