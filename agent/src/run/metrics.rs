//! The agent's metrics. The gauges are read from the host at each scrape, so they hold even if the keeper is stuck.

use std::{fmt, sync::Arc};

use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{MetricType, counter::Counter, family::Family, gauge::ConstGauge},
};
use volwarden_shared::{api::FreezeFault, monitoring::Metrics};

use crate::host::{Node, RecordFile, State};

#[derive(Clone)]
pub(super) struct Attempts(Family<[(&'static str, String); 1], Counter>);

impl Attempts {
    pub fn count(&self, fault: Option<&FreezeFault>) {
        self.of(fault).inc();
    }

    fn of(&self, fault: Option<&FreezeFault>) -> Counter {
        let outcome = fault.map_or_else(|| "Released".to_owned(), |it| format!("{:?}", it.reason));
        self.0.get_or_create_owned(&[("outcome", outcome)])
    }
}

pub(super) fn register(metrics: &Metrics, state: State, node: Arc<Node>) -> Attempts {
    metrics.collect(Gauges { state, node });
    let help = "Attempts that have ended on this node, by their fault, or Released without one";
    let attempts = Attempts(metrics.register("agent_attempts", help, Family::default()));
    // A series that starts at zero shows its first increase.
    attempts.of(None);
    attempts
}

#[derive(Debug)]
struct Gauges {
    state: State,
    node: Arc<Node>,
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let record = RecordFile::open(&self.state.record(), &self.node).map_err(|_| fmt::Error)?;
        let frozen = record.as_ref().map_or(0, |it| it.read().owed().count());
        let is_overdue = record.is_some_and(|it| it.is_overdue());
        let mut gauge = |name, help, value: usize| {
            let series = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            ConstGauge::new(i64::try_from(value).unwrap_or(i64::MAX)).encode(series)
        };
        let is_up = self.state.has_watchdog();
        gauge(
            "agent_watchdog_up",
            "Whether the node's watchdog is running",
            is_up.into(),
        )?;
        gauge(
            "agent_frozen_volumes",
            "File systems that the agent has frozen",
            frozen,
        )?;
        let overdue = if is_overdue { frozen } else { 0 };
        gauge(
            "agent_overdue_volumes",
            "File systems still frozen after their deadline",
            overdue,
        )
    }
}
