//! Metrics of the calls to vCenter. The labels are bounded: five hosts, a few dozen methods and four outcomes.

use std::fmt;
use std::sync::Arc;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use volwarden_shared::monitoring::Metrics;
use volwarden_vsphere::Observer;

use super::routing::Vcenters;
use crate::gauges::Scrape;

/// From a property read to a task's time limit.
const SECONDS: [f64; 9] = [0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 300.0];

type Labels<const N: usize> = [(&'static str, String); N];

#[derive(Clone)]
pub(super) struct CallMetrics {
    calls: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram>,
}

impl CallMetrics {
    pub fn register(metrics: &Metrics) -> Self {
        let help = "Calls to vCenter, by what became of them";
        let calls = metrics.register("vcenter_calls", help, Family::default());
        let help = "How long calls to vCenter took, including the wait for a task";
        let histogram: fn() -> Histogram = || Histogram::new(SECONDS);
        let durations = Family::new_with_constructor(histogram);
        let durations = metrics.register("vcenter_call_duration_seconds", help, durations);
        Self { calls, durations }
    }

    pub fn observer(&self, host: &str) -> Observer {
        let (Self { calls, durations }, host) = (self.clone(), host.to_owned());
        Arc::new(move |method, outcome, took| {
            let (vcenter, method) = (("vcenter", host.clone()), ("method", method.to_owned()));
            let call = [vcenter.clone(), method.clone()];
            durations.get_or_create(&call).observe(took.as_secs_f64());
            let outcome = ("outcome", outcome.as_str().to_owned());
            calls.get_or_create(&[vcenter, method, outcome]).inc();
        })
    }
}

pub(super) fn gauges(vcenters: &Vcenters, scrape: &mut Scrape<'_>) -> fmt::Result {
    let help = "Whether the vCenter settings, as they are now, can be used";
    scrape.gauge("vcenter_config_valid", help, vcenters.problem().is_none())?;
    let help =
        "Whether this vCenter answers and accepts the credentials. Absent before the first call";
    let vcenters = vcenters.current().unwrap_or_default();
    let series = vcenters.iter().filter_map(|vcenter| {
        let health = vcenter.client.health();
        let was_called = health.about.is_some() || health.error.is_some();
        was_called.then(|| (&vcenter.host, health.problem().is_none()))
    });
    scrape.family("vcenter_up", help, "vcenter", series)
}
