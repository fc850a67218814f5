//! Gauges that are worked out at each scrape, so that they cannot drift or leave a series behind.

use std::fmt;

use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};
use volwarden_shared::monitoring::Metrics;

/// The gauges of one scrape.
pub struct Scrape<'a>(DescriptorEncoder<'a>);

impl Scrape<'_> {
    pub fn gauge(&mut self, name: &str, help: &str, value: impl TryInto<i64>) -> fmt::Result {
        let mut gauge = self
            .0
            .encode_descriptor(name, help, None, MetricType::Gauge)?;
        gauge.encode_gauge(&value.try_into().unwrap_or(i64::MAX))
    }

    /// One series for each value of the label.
    pub fn family(
        &mut self,
        name: &str,
        help: &str,
        label: &str,
        series: impl IntoIterator<Item = (impl fmt::Display, impl TryInto<i64>)>,
    ) -> fmt::Result {
        let series = series.into_iter();
        self.labelled(
            name,
            help,
            series.map(|(of, value)| ([(label, of.to_string())], value)),
        )
    }

    pub fn labelled<'l, const N: usize>(
        &mut self,
        name: &str,
        help: &str,
        series: impl IntoIterator<Item = ([(&'l str, String); N], impl TryInto<i64>)>,
    ) -> fmt::Result {
        let mut family = self
            .0
            .encode_descriptor(name, help, None, MetricType::Gauge)?;
        series.into_iter().try_for_each(|(labels, value)| {
            let value = value.try_into().unwrap_or(i64::MAX);
            family.encode_family(&labels)?.encode_gauge(&value)
        })
    }
}

pub fn at_each_scrape(
    metrics: &Metrics,
    write: impl Fn(&mut Scrape<'_>) -> fmt::Result + Send + Sync + 'static,
) {
    metrics.collect(Gauges(Box::new(write)));
}

type Write = dyn Fn(&mut Scrape<'_>) -> fmt::Result + Send + Sync;
struct Gauges(Box<Write>);

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gauges")
    }
}

impl Collector for Gauges {
    fn encode(&self, encoder: DescriptorEncoder<'_>) -> fmt::Result {
        self.0(&mut Scrape(encoder))
    }
}
