//! Metrics, health and readiness over plain HTTP.

use std::{
    io,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    response::{IntoResponse, Response},
    routing::get,
};
use parking_lot::RwLock;
use prometheus_client::{
    collector::Collector,
    encoding::text,
    registry::{Metric, Registry},
};
use tokio::net::TcpListener;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A process's metrics. Every name gains the prefix `volwarden_`. Cheap to clone.
#[derive(Clone)]
pub struct Metrics(Arc<RwLock<Registry>>);

impl Default for Metrics {
    fn default() -> Self {
        Self(Arc::new(RwLock::new(Registry::with_prefix("volwarden"))))
    }
}

impl Metrics {
    /// Registers a metric and hands it back. A counter's name gains the suffix `_total`.
    pub fn register<M: Metric + Clone>(&self, name: &str, help: &str, metric: M) -> M {
        self.0.write().register(name, help, metric.clone());
        metric
    }

    /// Registers metrics that are worked out at each scrape.
    pub fn collect(&self, collector: impl Collector) {
        self.0.write().register_collector(Box::new(collector));
    }

    fn respond(&self) -> Response {
        let mut body = String::new();
        match text::encode(&mut body, &self.0.read()) {
            Ok(()) => ([(CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
            Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
        }
    }
}

#[derive(Clone, Debug, clap::Args)]
#[group(id = "monitoring")]
pub struct Settings {
    /// The address to listen on.
    #[arg(long, env = "POD_IP", default_value = "127.0.0.1")]
    pub listen_address: IpAddr,
    /// The port of /metrics, /healthz and /readyz.
    #[arg(long, default_value_t = 8080)]
    pub metrics_port: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot serve metrics on {address}: {source}; check --listen-address and --metrics-port")]
pub struct ServeError {
    address: SocketAddr,
    source: io::Error,
}

impl Settings {
    /// Serves until it fails. `ready` answers /readyz, with the reason when the process is not ready.
    pub async fn serve(
        &self,
        metrics: Metrics,
        ready: impl Fn() -> Result<(), String> + Clone + Send + Sync + 'static,
    ) -> Result<(), ServeError> {
        let address = SocketAddr::new(self.listen_address, self.metrics_port);
        let readiness = move || {
            std::future::ready(
                ready()
                    .map(|()| "ok")
                    .map_err(|why| (StatusCode::SERVICE_UNAVAILABLE, why)),
            )
        };
        let routes = Router::new()
            .route(
                "/metrics",
                get(move || std::future::ready(metrics.respond())),
            )
            .route("/healthz", get("ok"))
            .route("/readyz", get(readiness));
        let served = async { axum::serve(TcpListener::bind(address).await?, routes).await };
        served
            .await
            .map_err(|source| ServeError { address, source })
    }
}
