//! The vCenters that this cluster uses: their settings, one client for each, and which has what.

mod check;
mod cluster_id;
mod config;
mod metrics;
mod refusals;
mod reload;
mod routing;
mod trust;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use volwarden_shared::monitoring::Metrics;
use volwarden_shared::{Key, Mode, supervision};
use volwarden_vsphere::{Gate, Options};

pub use self::check::{check_config, describe_config, read_config};
pub use self::cluster_id::ClusterId;
pub use self::config::{ConfigError, SnapshotLimits};
use self::metrics::CallMetrics;
use self::refusals::LeaseRefusals;
use self::reload::Reloader;
use self::routing::Routes;
pub use self::routing::{Current, LookupError, Vcenter, Vcenters};
use crate::gauges;

const PING_INTERVAL: Duration = Duration::from_mins(1);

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
        let secret = settings.vcenter_secret.clone();
        let routes = Routes::new(&kube, &secret.namespace);
        let vcenters = Self::new(Err(ConfigError::NotRead(secret.clone())), Some(routes));
        let refusals = Arc::new(LeaseRefusals::new(kube.clone(), namespace));
        let stopped = vcenters.0.stopped.clone();
        let may_call: Gate = Arc::new(move || !stopped.load(Ordering::SeqCst) && may_call());
        let reloader = Reloader {
            vcenters: vcenters.clone(),
            options: Options {
                read_only: mode == Mode::Observe,
                gate: Some(may_call),
                refusals: Some(refusals.clone()),
                ..Options::default()
            },
            refusals,
            metrics: CallMetrics::register(metrics),
            ca_bundle: settings.vcenter_ca_bundle.clone(),
            entries: Vec::new(),
            warnings: Vec::new(),
        };
        let scraped = vcenters.clone();
        gauges::at_each_scrape(metrics, move |scrape| metrics::gauges(&scraped, scrape));
        supervision::spawn("vCenter pings", vcenters.clone().keep_in_touch());
        supervision::spawn("vCenter settings", reloader.run(kube, secret, cluster_id));
        vcenters
    }

    /// Keeps each health true while the jobs have nothing to do. On a standby the gate stops it.
    async fn keep_in_touch(self) -> Infallible {
        loop {
            tokio::time::sleep(PING_INTERVAL).await;
            for vcenter in self.current().unwrap_or_default().iter() {
                let client = vcenter.client.clone();
                tokio::spawn(async move { client.ping().await });
            }
        }
    }
}
