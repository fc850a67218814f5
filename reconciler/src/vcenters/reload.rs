//! Follows the Secret, and keeps one client per vCenter through its changes.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, future::join_all, stream::FuturesUnordered};
use k8s_openapi::ByteString;
use serde::Deserialize;
use tokio::{
    sync::Notify,
    time::{sleep, timeout},
};
use tracing::{error, info, warn};
use volwarden_shared::{
    Cache, Key, Kind, Meta, Objects, Scope, View, or_default, view, views::ConfigMap,
};
use volwarden_vsphere::{Client, Credentials, Endpoint, Options};

use super::{
    ConfigError, Vcenter, Vcenters,
    cluster_id::ClusterId,
    config::{CLUSTER_ID_CONFIG_MAP, Config, SecretData, Server},
    environment,
    metrics::CallMetrics,
    trust,
};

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
        f.debug_struct("Secret")
            .field("name", &self.metadata.name)
            .finish_non_exhaustive()
    }
}

/// A vCenter, and what its client was made from.
#[derive(Clone)]
struct Entry {
    vcenter: Vcenter,
    endpoint: Endpoint,
    credentials: Credentials,
    /// Closes the client's gate, so that a job which still holds it cannot open a session that nobody would end.
    retired: Arc<AtomicBool>,
}

pub(super) struct Reloader {
    vcenters: Vcenters,
    options: Options,
    metrics: CallMetrics,
    ca_bundle: Option<String>,
    entries: Vec<Entry>,
    warnings: Vec<String>,
}

impl Reloader {
    pub fn new(
        vcenters: Vcenters,
        options: Options,
        metrics: CallMetrics,
        ca_bundle: Option<String>,
    ) -> Self {
        Self {
            vcenters,
            options,
            metrics,
            ca_bundle,
            entries: Vec::new(),
            warnings: Vec::new(),
        }
    }

    pub async fn run(mut self, mut cluster_id: Option<ClusterId>) {
        let (kube, secret_key) = (self.vcenters.0.kube.clone(), self.vcenters.0.secret.clone());
        let cluster_id_key = Key::new(&secret_key.namespace, CLUSTER_ID_CONFIG_MAP);
        let changed = Arc::new(Notify::new());
        if let Some(record) = &cluster_id {
            // Only to hear of a confirmation: the record itself is read live.
            watch::<ConfigMap>(&kube, &record.key, &changed);
        }
        let (secrets, config_maps, version) = tokio::join!(
            follow::<Secret>(&kube, &secret_key, &changed),
            follow::<ConfigMap>(&kube, &cluster_id_key, &changed),
            kubernetes_version(&kube),
        );
        loop {
            let generated_id = config_maps
                .get(&cluster_id_key)
                .and_then(|map| map.data.get("clusterID").cloned());
            let secret = secrets
                .get(&secret_key)
                .ok_or_else(|| ConfigError::NoSecret(secret_key.clone()));
            let mut prepared =
                secret.and_then(|secret| self.prepare(&secret, generated_id.as_deref(), &version));
            let kept = match &mut cluster_id {
                Some(record) => keep_to(record, prepared.as_deref_mut().unwrap_or_default()).await,
                None => Ok(None),
            };
            let pause = if kept.is_ok() {
                REREAD_INTERVAL
            } else {
                AFTER_FAILURE
            };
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
        self.vcenters.0.refusals.key_with(&secret.metadata.uid);
        let data: SecretData = secret
            .data
            .iter()
            .map(|(key, value)| (key.clone(), value.0.clone()))
            .collect();
        let Config {
            identity,
            servers,
            snapshot_limits,
            warnings,
        } = Config::read(&data, &environment())?;
        for warning in warnings
            .iter()
            .filter(|warning| !self.warnings.contains(warning))
        {
            warn!("{warning}");
        }
        self.warnings = warnings;
        let cluster = identity.complete(generated_id, version)?;
        let entry = |Server {
                         address,
                         credentials,
                         verification,
                         datacenters,
                     }| {
            let trust = trust::resolve(verification, &data, self.ca_bundle.as_deref())?;
            let endpoint = Endpoint {
                address,
                trust,
                datacenters,
            };
            let (client, retired) =
                match self.entries.iter().find(|entry| entry.endpoint == endpoint) {
                    Some(entry) => (entry.vcenter.client.clone(), entry.retired.clone()),
                    None => self.new_client(&endpoint, &credentials)?,
                };
            let vcenter = Vcenter {
                host: endpoint.address.host.clone(),
                client,
                cluster: cluster.clone(),
                snapshot_limits,
            };
            Ok(Entry {
                vcenter,
                endpoint,
                credentials,
                retired,
            })
        };
        servers.into_iter().map(entry).collect()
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
        let client = Client::new(endpoint, credentials.clone(), options);
        Ok((
            client.map_err(|error| ConfigError::Invalid(format!("vCenter {host}: {error}")))?,
            retired,
        ))
    }

    /// `waiting` tells of a part of the settings that is not taken yet.
    async fn adopt(&mut self, entries: Vec<Entry>, waiting: Option<ConfigError>) {
        let shared = &self.vcenters.0;
        let is_news = std::mem::replace(&mut *shared.problem.lock(), waiting.clone()) != waiting;
        if let Some(problem) = waiting.filter(|_| is_news) {
            error!(error = %problem, "cannot use all of the vCenter settings");
        }
        let old = std::mem::replace(&mut self.entries, entries);
        if !is_news
            && old
                .iter()
                .map(Entry::settings)
                .eq(self.entries.iter().map(Entry::settings))
        {
            return;
        }
        let hosts: Vec<_> = self
            .entries
            .iter()
            .map(|entry| entry.vcenter.host.as_str())
            .collect();
        info!(vcenters = hosts.join(", "), "read the vCenter settings");

        // A client takes new credentials only between logins, so each is announced as it is ready.
        let vcenters: Arc<[Vcenter]> = self
            .entries
            .iter()
            .map(|entry| entry.vcenter.clone())
            .collect();
        let updates = self.entries.iter().map(|entry| {
            entry
                .vcenter
                .client
                .set_credentials(entry.credentials.clone())
        });
        let updates = updates.collect::<FuturesUnordered<_>>();
        let announce = updates.for_each(|()| {
            shared
                .current
                .send_modify(|current| *current = Ok(vcenters.clone()));
            std::future::ready(())
        });
        let dropped = old
            .iter()
            .filter(|old| self.entries.iter().all(|new| new.endpoint != old.endpoint));
        tokio::join!(join_all(dropped.map(Entry::retire)), announce);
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
        (
            &self.endpoint,
            &self.credentials,
            &self.vcenter.cluster,
            self.vcenter.snapshot_limits,
        )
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

async fn follow<V: View>(kube: &kube::Client, key: &Key, changed: &Arc<Notify>) -> Cache<V> {
    let cache = watch(kube, key, changed);
    cache.filled().await;
    cache
}

async fn kubernetes_version(kube: &kube::Client) -> String {
    const PATIENCE: Duration = Duration::from_secs(30);
    loop {
        if let Ok(Ok(version)) = timeout(PATIENCE, kube.apiserver_version()).await {
            return version.git_version;
        }
        warn!("cannot read the API server's version; trying again");
        sleep(Duration::from_secs(2)).await;
    }
}
