//! Metrics of the calls to vCenter. The labels are bounded: five hosts, a few dozen methods and four outcomes.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::DescriptorEncoder,
    metrics::{MetricType, counter::Counter, family::Family, histogram::Histogram},
};
use volwarden_shared::monitoring::Metrics;
use volwarden_vsphere::Observer;

use super::Vcenters;

/// From a property read to a task's time limit.
const SECONDS: [f64; 9] = [0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 120.0, 300.0];

type Labels<const N: usize> = [(&'static str, String); N];

pub(super) struct CallMetrics {
    calls: Family<Labels<3>, Counter>,
    durations: Family<Labels<2>, Histogram>,
}

impl CallMetrics {
    pub fn register(metrics: &Metrics) -> Self {
        let histogram: fn() -> Histogram = || Histogram::new(SECONDS);
        Self {
            calls: metrics.register(
                "vcenter_calls",
                "Calls to vCenter, by what became of them",
                Family::default(),
            ),
            durations: metrics.register(
                "vcenter_call_duration_seconds",
                "How long calls to vCenter took, including the wait for a task",
                Family::new_with_constructor(histogram),
            ),
        }
    }

    pub fn observer(&self, host: &str) -> Observer {
        let (calls, durations, host) =
            (self.calls.clone(), self.durations.clone(), host.to_owned());
        Arc::new(move |method, outcome, duration| {
            let (vcenter, method) = (("vcenter", host.clone()), ("method", method.to_owned()));
            calls
                .get_or_create(&[
                    vcenter.clone(),
                    method.clone(),
                    ("outcome", outcome.as_str().to_owned()),
                ])
                .inc();
            durations
                .get_or_create(&[vcenter, method])
                .observe(duration.as_secs_f64());
        })
    }
}

/// Worked out at each scrape, so that a vCenter that is no longer configured leaves no series behind.
#[derive(Debug)]
pub(super) struct Gauges(pub Vcenters);

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let help = "Whether the vCenter settings, as they are now, can be used";
        encoder
            .encode_descriptor("vcenter_config_valid", help, None, MetricType::Gauge)?
            .encode_gauge(&i64::from(self.0.problem().is_none()))?;

        let help = "Whether this vCenter answers and accepts the credentials. Absent before the first call";
        let mut up = encoder.encode_descriptor("vcenter_up", help, None, MetricType::Gauge)?;
        let vcenters = self.0.current().unwrap_or_default();
        for vcenter in vcenters.iter() {
            let health = vcenter.client.health();
            if health.about.is_some() || health.error.is_some() {
                up.encode_family(&[("vcenter", vcenter.host.as_str())])?
                    .encode_gauge(&i64::from(health.problem().is_none()))?;
            }
        }
        Ok(())
    }
}
