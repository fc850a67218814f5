//! The pair that new connections are given. Open connections are unaffected by a change.

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use prometheus_client::metrics::gauge::Gauge;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use volwarden_shared::monitoring::Metrics;

use super::pair::Pair;

#[derive(Debug, Default)]
pub(crate) struct Serving {
    pair: RwLock<Option<Pair>>,
    pub(super) expiry: Gauge,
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

    pub(super) fn replace(&self, pair: Pair) {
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
