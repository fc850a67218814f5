//! The vCenters that this cluster uses: their settings, one client for each, and which has what.

mod check;
mod cluster_id;
mod config;
mod metrics;
mod refusals;
mod reload;
mod routing;
mod trust;

use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, watch};
use volwarden_shared::{Cache, Key, Mode, monitoring::Metrics};
use volwarden_vsphere::{Client, ContainerCluster, Gate, Options};

pub use self::{
    check::{check_config, describe_config},
    cluster_id::ClusterId,
    config::{ConfigError, SnapshotLimits},
    routing::LookupError,
};
use self::{
    config::Environment,
    metrics::{CallMetrics, Gauges},
    refusals::LeaseRefusals,
    reload::Reloader,
    routing::Route,
};

const PING_INTERVAL: Duration = Duration::from_mins(1);
/// Past this, the jobs start anyway and report that the Secret cannot be read.
const PATIENCE_FOR_SECRET: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, clap::Args)]
#[group(id = "vcenters")]
pub struct Settings {
    /// The Secret that says how to reach vCenter.
    #[arg(long, value_name = "NAMESPACE/NAME", default_value = "vmware-system-csi/vsphere-config-secret", value_parser = secret_key)]
    pub vcenter_secret: Key,
    /// PEM certificates of vCenter's CA, for when the Secret does not hold them.
    #[arg(long, value_name = "PEM")]
    pub vcenter_ca_bundle: Option<String>,
}

fn secret_key(text: &str) -> Result<Key, &'static str> {
    match text.split('/').collect::<Vec<_>>()[..] {
        [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
            Ok(Key::new(namespace, name))
        }
        _ => Err("write the Secret's namespace and name with one slash between them"),
    }
}

/// One vCenter, as configured now. Get it afresh for each piece of work, since a reload can retire its client.
#[derive(Clone, Debug)]
pub struct Vcenter {
    pub host: String,
    pub client: Client,
    pub cluster: ContainerCluster,
    pub snapshot_limits: SnapshotLimits,
}

/// One to five vCenters, or why no settings could ever be read.
pub type Current = Result<Arc<[Vcenter]>, ConfigError>;

/// Cheap to clone.
#[derive(Clone)]
pub struct Vcenters(Arc<Shared>);

struct Shared {
    kube: kube::Client,
    secret: Key,
    current: watch::Sender<Current>,
    problem: Mutex<Option<ConfigError>>,
    refusals: Arc<LeaseRefusals>,
    routes: OnceCell<Cache<Route>>,
    stopped: Arc<AtomicBool>,
}

impl Vcenters {
    /// Starts following the Secret. No request goes to any vCenter while `may_call` answers `false`.
    /// With no `cluster_id` to keep to, the Secret's is taken as it is, which suits only a reader.
    pub fn start(
        kube: kube::Client,
        namespace: &str,
        settings: &Settings,
        mode: Mode,
        metrics: &Metrics,
        may_call: Gate,
        cluster_id: Option<ClusterId>,
    ) -> Self {
        let refusals = Arc::new(LeaseRefusals::new(kube.clone(), namespace));
        let unread = ConfigError::NotRead(settings.vcenter_secret.clone());
        let stopped = Arc::new(AtomicBool::new(false));
        let vcenters = Self(Arc::new(Shared {
            kube,
            secret: settings.vcenter_secret.clone(),
            current: watch::Sender::new(Err(unread.clone())),
            problem: Mutex::new(Some(unread)),
            refusals: refusals.clone(),
            routes: OnceCell::new(),
            stopped: stopped.clone(),
        }));
        let options = Options {
            read_only: mode == Mode::Observe,
            gate: Some(Arc::new(move || {
                !stopped.load(Ordering::SeqCst) && may_call()
            })),
            refusals: Some(refusals),
            ..Options::default()
        };
        tokio::spawn(vcenters.clone().keep_in_touch());
        metrics.collect(Gauges(vcenters.clone()));
        let ca_bundle = settings.vcenter_ca_bundle.clone();
        tokio::spawn(
            Reloader::new(
                vcenters.clone(),
                options,
                CallMetrics::register(metrics),
                ca_bundle,
            )
            .run(cluster_id),
        );
        vcenters
    }

    /// Keeps each health true while the jobs have nothing to do. On a standby the gate stops it.
    async fn keep_in_touch(self) {
        loop {
            tokio::time::sleep(PING_INTERVAL).await;
            for vcenter in self.current().unwrap_or_default().iter() {
                let client = vcenter.client.clone();
                tokio::spawn(async move { client.ping().await });
            }
        }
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
        let _ = tokio::time::timeout(
            PATIENCE,
            join_all(vcenters.iter().map(|vcenter| vcenter.client.logout())),
        )
        .await;
    }
}

impl fmt::Debug for Vcenters {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Vcenters").field(&self.current()).finish()
    }
}

fn environment() -> Environment {
    let variables = std::env::vars_os();
    variables
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .collect()
}
