//! The audit's metrics.

use itertools::Itertools;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use volwarden_shared::api::{AuditPass, Check};

use super::sources::Sources;
use crate::gauges;

pub struct AuditMetrics {
    last_pass: Gauge,
    unchecked: Family<[(&'static str, &'static str); 1], Gauge>,
}

impl AuditMetrics {
    pub fn register(sources: &Sources) -> Self {
        let (metrics, findings) = (&sources.context.metrics, sources.findings.cache.clone());
        gauges::at_each_scrape(metrics, move |scrape| {
            let all = findings.all();
            let counts = all
                .iter()
                .filter(|it| it.stands())
                .counts_by(|it| it.spec.check);
            let series = Check::ALL.iter().map(|check| {
                let labels = [
                    ("check", check.to_string()),
                    ("severity", check.severity().to_string()),
                ];
                (labels, counts.get(check).copied().unwrap_or(0))
            });
            scrape.labelled(
                "findings",
                "Confirmed findings that are not dismissed",
                series,
            )
        });
        let interval: Gauge = Gauge::default();
        let seconds = sources.settings.interval.as_secs();
        interval.set(seconds.try_into().unwrap_or(i64::MAX));
        let help = "The longest time that is meant to pass between audits";
        metrics.register("audit_interval_seconds", help, interval);
        let (last_pass, unchecked) = (Gauge::default(), Family::default());
        let help = "When the last audit ended";
        metrics.register("audit_last_pass_timestamp_seconds", help, last_pass.clone());
        let help = "Things that the last audit could not check, by check";
        metrics.register("audit_unchecked", help, unchecked.clone());
        Self {
            last_pass,
            unchecked,
        }
    }

    pub fn passed(&self, pass: &AuditPass) {
        self.last_pass.set(pass.finished_at.as_second());
        for check in Check::ALL {
            let count = pass
                .unchecked
                .iter()
                .filter(|it| it.checks.contains(check))
                .count();
            let gauge = self.unchecked.get_or_create(&[("check", check.into())]);
            gauge.set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}
