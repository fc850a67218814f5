//! Follows the Secret, and keeps one client per vCenter through its changes.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::join_all;
use itertools::Itertools;
use k8s_openapi::ByteString;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tracing::{error, info, warn};
use volwarden_shared::views::ConfigMap;
use volwarden_shared::{Cache, Key, Kind, Meta, Objects, Scope, View, or_default, view};
use volwarden_vsphere::{Client, Credentials, Endpoint, Options};

use super::cluster_id::ClusterId;
use super::config::{CLUSTER_ID_CONFIG_MAP, Config, ConfigError, SecretData, Server, environment};
use super::metrics::CallMetrics;
use super::refusals::LeaseRefusals;
use super::routing::{Vcenter, Vcenters};
use super::trust;

/// A `ca-file` on disk changes with no event.
const REREAD_INTERVAL: Duration = Duration::from_mins(1);
const AFTER_FAILURE: Duration = Duration::from_secs(2);

#[derive(Clone, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Secret {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    data: BTreeMap<String, ByteString>,
}

view!(
    Secret,
    Kind {
        group: "",
        versions: &["v1"],
        name: "Secret",
        plural: "secrets"
    }
);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Secret {}", self.metadata.name)
    }
}

/// A vCenter, and what its client was made from.
pub(super) struct Entry {
    vcenter: Vcenter,
    endpoint: Endpoint,
    credentials: Credentials,
    /// Closes the client's gate, so that a job which still holds it cannot open a session that nobody would end.
    retired: Arc<AtomicBool>,
}

pub(super) struct Reloader {
    pub vcenters: Vcenters,
    pub options: Options,
    pub refusals: Arc<LeaseRefusals>,
    pub metrics: CallMetrics,
    pub ca_bundle: Option<String>,
    pub entries: Vec<Entry>,
    pub warnings: Vec<String>,
}

impl Reloader {
    pub async fn run(
        mut self,
        kube: kube::Client,
        secret_key: Key,
        mut cluster_id: Option<ClusterId>,
    ) -> Infallible {
        let cluster_id_key = Key::new(&secret_key.namespace, CLUSTER_ID_CONFIG_MAP);
        let changed = Arc::new(Notify::new());
        if let Some(record) = &cluster_id {
            // Only to hear of a confirmation: the record itself is read live.
            watch::<ConfigMap>(&kube, &record.key, &changed);
        }
        let secrets = watch::<Secret>(&kube, &secret_key, &changed);
        let config_maps = watch::<ConfigMap>(&kube, &cluster_id_key, &changed);
        let version = kubernetes_version(&kube).await;
        tokio::join!(secrets.filled(), config_maps.filled());
        loop {
            let generated = config_maps.get(&cluster_id_key);
            let generated_id = generated.as_ref().and_then(|it| it.data.get("clusterID"));
            let mut prepared = match secrets.get(&secret_key) {
                Some(secret) => self.prepare(&secret, generated_id.map(String::as_str), &version),
                None => Err(ConfigError::NoSecret(secret_key.clone())),
            };
            let kept = match &mut cluster_id {
                Some(record) => keep_to(record, prepared.as_deref_mut().unwrap_or_default()).await,
                None => Ok(None),
            };
            let pause = kept.as_ref().map_or(AFTER_FAILURE, |_| REREAD_INTERVAL);
            match (prepared, kept) {
                (Err(problem), _) | (_, Err(problem)) => self.reject(problem),
                (Ok(entries), Ok(waiting)) => self.adopt(entries, waiting).await,
            }
            let _ = timeout(pause, changed.notified()).await;
        }
    }

    /// Changes nothing that is in use, so that a bad edit is refused whole.
    fn prepare(
        &mut self,
        secret: &Secret,
        generated_id: Option<&str>,
        version: &str,
    ) -> Result<Vec<Entry>, ConfigError> {
        self.refusals.key_with(&secret.metadata.uid);
        let data = secret.data.clone().into_iter();
        let data: SecretData = data.map(|(key, value)| (key, value.0)).collect();
        let config = Config::read(&data, &environment())?;
        let known = std::mem::replace(&mut self.warnings, config.warnings);
        for warning in self.warnings.iter().filter(|it| !known.contains(it)) {
            warn!("{warning}");
        }
        let cluster = config.identity.complete(generated_id, version)?;
        let entry = |server: Server| {
            let endpoint = Endpoint {
                address: server.address,
                trust: trust::resolve(server.verification, &data, self.ca_bundle.as_deref())?,
                datacenters: server.datacenters,
            };
            let (client, retired) = match self.entries.iter().find(|it| it.endpoint == endpoint) {
                Some(entry) => (entry.vcenter.client.clone(), entry.retired.clone()),
                None => self.new_client(&endpoint, &server.credentials)?,
            };
            let vcenter = Vcenter {
                host: endpoint.address.host.clone(),
                reads: Arc::new(client.clone()),
                client,
                cluster: cluster.clone(),
                snapshot_limits: config.snapshot_limits,
            };
            Ok(Entry {
                vcenter,
                endpoint,
                credentials: server.credentials,
                retired,
            })
        };
        config.servers.into_iter().map(entry).collect()
    }

    fn new_client(
        &self,
        endpoint: &Endpoint,
        credentials: &Credentials,
    ) -> Result<(Client, Arc<AtomicBool>), ConfigError> {
        let host = &endpoint.address.host;
        let retired = Arc::new(AtomicBool::new(false));
        let (is_retired, gate) = (retired.clone(), self.options.gate.clone());
        let options = Options {
            gate: Some(Arc::new(move || {
                !is_retired.load(Ordering::SeqCst) && gate.as_ref().is_none_or(|is_open| is_open())
            })),
            observer: Some(self.metrics.observer(host)),
            ..self.options.clone()
        };
        let invalid = |error| ConfigError::Invalid(format!("vCenter {host}: {error}"));
        let client = Client::new(endpoint, credentials.clone(), options).map_err(invalid)?;
        Ok((client, retired))
    }

    /// `waiting` tells of a part of the settings that is not taken yet.
    async fn adopt(&mut self, entries: Vec<Entry>, waiting: Option<ConfigError>) {
        let shared = &self.vcenters.0;
        let is_news = std::mem::replace(&mut *shared.problem.lock(), waiting.clone()) != waiting;
        if let Some(problem) = waiting.filter(|_| is_news) {
            error!(error = %problem, "cannot use all of the vCenter settings");
        }
        let old = std::mem::replace(&mut self.entries, entries);
        let (new, settings) = (&self.entries, Entry::settings);
        if !is_news && old.iter().map(settings).eq(new.iter().map(settings)) {
            return;
        }
        let vcenters: Arc<[Vcenter]> = new.iter().map(|it| it.vcenter.clone()).collect();
        let hosts = vcenters.iter().map(|vcenter| &vcenter.host).join(", ");
        info!(vcenters = hosts, "read the vCenter settings");

        // A client takes new credentials only between logins, so each is announced as it is ready.
        let updates = new.iter().map(|entry| async {
            let client = &entry.vcenter.client;
            client.set_credentials(entry.credentials.clone()).await;
            shared.current.send_modify(|it| *it = Ok(vcenters.clone()));
        });
        let is_dropped = |old: &&Entry| new.iter().all(|new| new.endpoint != old.endpoint);
        let retirements = old.iter().filter(is_dropped).map(Entry::retire);
        tokio::join!(join_all(retirements), join_all(updates));
    }

    /// Settings that worked stay in use: a slip in an edit, or a Secret that is being replaced, must not stop the work.
    fn reject(&self, problem: ConfigError) {
        let shared = &self.vcenters.0;
        if shared.problem.lock().replace(problem.clone()).as_ref() == Some(&problem) {
            return;
        }
        error!(error = %problem, keeping_previous = !self.entries.is_empty(), "cannot use the vCenter settings");
        shared.current.send_modify(|current| {
            if let Err(previous) = current {
                *previous = problem;
            }
        });
    }
}

impl Entry {
    fn settings(&self) -> impl PartialEq {
        let (cluster, limits) = (&self.vcenter.cluster, self.vcenter.snapshot_limits);
        (&self.endpoint, &self.credentials, cluster, limits)
    }

    async fn retire(&self) {
        self.retired.store(true, Ordering::SeqCst);
        self.vcenter.client.logout().await;
    }
}

/// Gives the entries the cluster id in use, and tells of another that waits for confirmation.
async fn keep_to(
    record: &mut ClusterId,
    entries: &mut [Entry],
) -> Result<Option<ConfigError>, ConfigError> {
    let configured = entries.first().map(|it| it.vcenter.cluster.id.clone());
    let in_use = record.settle(configured.as_deref()).await?;
    let Some((in_use, configured)) = in_use.zip(configured).filter(|(a, b)| a != b) else {
        return Ok(None);
    };
    for entry in entries {
        entry.vcenter.cluster.id.clone_from(&in_use);
    }
    Ok(Some(record.unconfirmed(&in_use, &configured)))
}

fn watch<V: View>(kube: &kube::Client, key: &Key, changed: &Arc<Notify>) -> Cache<V> {
    let cache = Cache::watch(&Objects::new(kube.clone()), Scope::object(key));
    let changed = changed.clone();
    cache.on_change(move |_, _| changed.notify_one());
    cache
}

async fn kubernetes_version(kube: &kube::Client) -> String {
    const PATIENCE: Duration = Duration::from_secs(30);
    loop {
        if let Ok(Ok(version)) = timeout(PATIENCE, kube.apiserver_version()).await {
            return version.git_version;
        }
        warn!("cannot read the API server's version; trying again");
        sleep(AFTER_FAILURE).await;
    }
}
