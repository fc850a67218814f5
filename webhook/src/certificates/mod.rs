//! The serving certificate: where it comes from, and how it is replaced under live traffic.

mod authority;
mod files;
mod pair;
mod self_managed;
mod trust;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use volwarden_shared::monitoring::Metrics;

use pair::Pair;

/// Leaves an API server time to learn of each new authority before the old one ends.
const SHORTEST_LIFETIME: Duration = Duration::from_secs(20);
const LONGEST_LIFETIME: Duration = Duration::from_hours(24 * 3650);

#[derive(Debug, clap::Args)]
#[group(id = "certificates")]
#[command(next_help_heading = "Certificates")]
pub(crate) struct Settings {
    /// The name of this webhook's Service, of its two webhook configurations and, with `-ca`
    /// appended, of the Secret that holds the self-managed authority.
    #[arg(long, default_value = "volwarden-webhook")]
    name: String,

    /// Serve tls.crt and tls.key from this folder, instead of a self-managed certificate.
    #[arg(long, value_name = "FOLDER")]
    tls_dir: Option<PathBuf>,

    /// How long a self-managed authority is valid. It is renewed when a third of that is left.
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = lifetime)]
    certificate_lifetime: Duration,
}

fn lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    (SHORTEST_LIFETIME..=LONGEST_LIFETIME)
        .contains(&lifetime)
        .then_some(lifetime)
        .ok_or_else(|| "give a duration from 20s to 3650d".to_owned())
}

/// Keeps `serving` supplied with a valid certificate, until dropped.
pub(crate) async fn maintain(
    settings: Settings,
    client: kube::Client,
    namespace: &str,
    serving: &Serving,
) {
    let host = format!("{}.{namespace}.svc", settings.name);
    if let Some(folder) = settings.tls_dir {
        files::follow(&folder, &host, serving).await;
    } else {
        let lifetime = settings.certificate_lifetime;
        self_managed::Manager::new(&client, namespace, &settings.name, host, lifetime)
            .run(serving)
            .await;
    }
}

/// The pair that new connections are given. Open connections are unaffected by a change.
#[derive(Debug, Default)]
pub(crate) struct Serving {
    pair: RwLock<Option<Pair>>,
    expiry: Gauge,
}

impl Serving {
    pub(crate) fn new(metrics: &Metrics) -> Self {
        let expiry = metrics.register(
            "webhook_certificate_expiry_timestamp_seconds",
            "When the certificate that this replica serves expires, or 0 while it has none",
            Gauge::default(),
        );
        Self {
            pair: RwLock::default(),
            expiry,
        }
    }

    /// Goes by the wall clock, because a monotonic one stands still while a node's VM is stunned.
    pub(crate) fn is_valid(&self) -> bool {
        let pair = self.pair.read();
        pair.as_ref()
            .is_some_and(|pair| pair.validity.covers(Timestamp::now()))
    }

    fn replace(&self, pair: Pair) {
        tracing::info!(expires = %pair.validity.end, "serving a new certificate");
        self.expiry.set(pair.validity.end.as_second());
        *self.pair.write() = Some(pair);
    }
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.pair.read().as_ref().map(|pair| Arc::clone(&pair.key))
    }
}
