//! Gauges worked out from the caches at each scrape, so that they cannot drift.

use std::fmt;

use jiff::Timestamp;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, EncodeMetric},
    metrics::{family::Family, gauge::Gauge},
};
use volwarden_shared::{
    Cache,
    api::{CsiVolumeInfo, OwnershipState},
    conditions,
    views::Attachment,
};

use super::{Job, rival::Rival};

pub(super) fn register(job: &Job) {
    job.context.metrics.collect(Gauges {
        records: job.context.volume_infos.cache.clone(),
        attachments: job.attachments.cache.clone(),
        rival: job.rival.clone(),
    });
}

struct Gauges {
    records: Cache<CsiVolumeInfo>,
    attachments: Cache<Attachment>,
    rival: Rival,
}

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Gauges").finish_non_exhaustive()
    }
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        let by_state = Family::<[(&str, String); 1], Gauge>::default();
        let stuck = Family::<[(&str, &str); 1], Gauge>::default();
        let (oldest, failing, rival): (Gauge, Gauge, Gauge) = Default::default();
        let records = self.records.all();
        let count = |matching: usize| i64::try_from(matching).unwrap_or(i64::MAX);

        for state in OwnershipState::ALL {
            let matching = records
                .iter()
                .filter(|record| !record.is_blank() && record.status.ownership_state == state);
            by_state
                .get_or_create(&[("state", state.to_string())])
                .set(count(matching.count()));
        }
        for reason in CsiVolumeInfo::STUCK.into_iter().chain(["DetachBlocked"]) {
            let matching = records
                .iter()
                .filter(|record| conditions::holds(&record.status.conditions, reason));
            stuck
                .get_or_create(&[("reason", reason)])
                .set(count(matching.count()));
        }
        let moving = records
            .iter()
            .map(|record| &record.status)
            .filter(|status| {
                matches!(
                    status.ownership_state,
                    OwnershipState::TransferringToVm | OwnershipState::TransferringToCsi
                )
            });
        let earliest = moving.filter_map(|status| status.since).min();
        oldest.set(earliest.map_or(0, |since| {
            Timestamp::now().duration_since(since).as_secs().max(0)
        }));
        let attachments = self.attachments.all();
        let ready = attachments
            .iter()
            .filter_map(|attachment| conditions::find(&attachment.status.conditions, "Ready"));
        failing.set(count(
            ready.filter(|ready| ready.reason == "Failed").count(),
        ));
        rival.set(self.rival.name().is_some().into());

        let gauges: [(&str, &str, &dyn EncodeMetric); 5] = [
            (
                "volumes",
                "Volumes that have a CsiVolumeInfo, by ownership state.",
                &by_state,
            ),
            (
                "stuck_volumes",
                "Volumes that wait for a person, by reason.",
                &stuck,
            ),
            (
                "oldest_transfer_age_seconds",
                "How long the oldest unfinished transfer has taken, or 0.",
                &oldest,
            ),
            (
                "failing_attachments",
                "VMs with a volume that cannot be attached or detached.",
                &failing,
            ),
            (
                "other_attachment_controller",
                "1 while another controller writes attachment statuses.",
                &rival,
            ),
        ];
        for (name, help, gauge) in gauges {
            gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)?;
        }
        Ok(())
    }
}
