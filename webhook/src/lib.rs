//! Volwarden's admission webhook: a TLS server around [`volwarden_policy`].
//!
//! It has no vCenter credentials, and makes no API call while it answers: it reads watch caches.

mod answer;
mod certificates;
mod metrics;
mod routes;
mod server;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;
use volwarden_policy::{Cluster, Jobs, Policy, Source};
use volwarden_shared::monitoring::{self, Metrics};
use volwarden_shared::{Cache, Objects, Scope, View, logging, shutdown};

use certificates::Serving;
use metrics::Counters;
use routes::Admission;

/// Volwarden's admission webhook.
#[derive(Debug, clap::Parser)]
#[command(name = "volwarden-webhook", version)]
pub struct Settings {
    /// The namespace that this webhook runs in.
    #[arg(long, env = "POD_NAMESPACE", default_value = "volwarden-system")]
    namespace: String,

    /// The port on which reviews are answered, over TLS.
    #[arg(long, default_value_t = 8443)]
    port: u16,

    /// How long to go on answering after SIGTERM, while the API servers stop sending here.
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = humantime::parse_duration)]
    drain_delay: Duration,

    /// The reconciler handles VM-owned volumes: opt new VMs in, and add that job's finalizers.
    #[arg(long)]
    ownership: bool,

    /// The reconciler handles group snapshots: add the finalizer to their contents.
    #[arg(long)]
    groups: bool,

    #[command(flatten)]
    pub logging: logging::Settings,

    #[command(flatten)]
    monitoring: monitoring::Settings,

    #[command(flatten)]
    policy: Policy,

    #[command(flatten)]
    certificates: certificates::Settings,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot reach Kubernetes: {0}; run in a Pod, or set KUBECONFIG")]
    Kubernetes(#[source] Box<kube::Error>),
    #[error("cannot listen for signals: {0}")]
    Signals(#[source] std::io::Error),
    #[error("cannot serve reviews on {0}: {1}; check --listen-address and --port")]
    Listen(SocketAddr, #[source] std::io::Error),
    #[error(transparent)]
    Monitoring(#[from] monitoring::ServeError),
}

/// Serves until SIGTERM or SIGINT, and then drains.
pub async fn run(settings: Settings) -> Result<(), Error> {
    let stop = shutdown::requested().map_err(Error::Signals)?;
    let client = kube::Client::try_default()
        .await
        .map_err(|error| Error::Kubernetes(error.into()))?;
    let metrics = Metrics::default();
    let serving = Arc::new(Serving::new(&metrics));
    let admission = Arc::new(Admission {
        policy: settings.policy,
        cluster: Cluster::new(&mut Watches(client.clone())),
        jobs: Jobs {
            ownership: settings.ownership,
            groups: settings.groups,
        },
        counters: Counters::new(&metrics),
        draining: CancellationToken::new(),
        large_turn: Arc::default(),
    });
    let ready = {
        let (admission, serving) = (admission.clone(), serving.clone());
        move || readiness(&admission, &serving)
    };
    let drained = async {
        stop.await;
        tracing::info!("draining");
        admission.draining.cancel();
        tokio::time::sleep(settings.drain_delay).await;
    };
    let address = SocketAddr::new(settings.monitoring.listen_address, settings.port);
    let routes = {
        let admission = admission.clone();
        move |request| admission.respond(request)
    };
    // Polled in order, so that the port is open before readiness can be asked for.
    tokio::select! {
        biased;
        served = server::serve(address, serving.clone(), routes, drained) => {
            served.map_err(|error| Error::Listen(address, error))
        }
        monitored = settings.monitoring.serve(metrics, ready) => Ok(monitored?),
        () = certificates::maintain(settings.certificates, client, &settings.namespace, &serving) => Ok(()),
    }
}

fn readiness(admission: &Admission, serving: &Serving) -> Result<(), String> {
    if admission.draining.is_cancelled() {
        Err("shutting down".to_owned())
    } else if !serving.is_valid() {
        Err("there is no valid certificate; the log says why".to_owned())
    } else if let Some(kind) = admission.cluster.still_listing() {
        Err(format!("still listing {kind}"))
    } else {
        Ok(())
    }
}

struct Watches(kube::Client);

impl Source for Watches {
    fn cache<V: View>(&mut self, scope: Scope) -> Cache<V> {
        Cache::watch(&Objects::new(self.0.clone()), scope)
    }
}
