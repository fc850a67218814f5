//! The job's gauges, worked out from the caches.

use std::fmt;

use volwarden_shared::api::OwnershipState::{self, TransferringToCsi, TransferringToVm};
use volwarden_shared::{api::CsiVolumeInfo, conditions};

use super::sources::Ownership;
use crate::gauges::{Scrape, at_each_scrape};

pub(super) fn register(job: &Ownership) {
    let own = job.clone();
    at_each_scrape(&job.context.metrics, move |scrape| write(&own, scrape));
}

fn write(job: &Ownership, scrape: &mut Scrape<'_>) -> fmt::Result {
    let records = job.context.volume_infos.cache.all();
    let statuses = || records.iter().map(|record| &record.status);

    let by_state = OwnershipState::ALL.map(|state| {
        let usable = records.iter().filter(|record| !record.is_blank());
        let matching = usable.filter(|it| it.status.ownership_state == state);
        (state, matching.count())
    });
    let help = "Volumes that have a CsiVolumeInfo, by ownership state.";
    scrape.family("volumes", help, "state", by_state)?;

    let reasons = CsiVolumeInfo::STUCK.into_iter().chain(["DetachBlocked"]);
    let stuck = reasons.map(|reason| {
        let matching = statuses().filter(|it| conditions::holds(&it.conditions, reason));
        (reason, matching.count())
    });
    let help = "Volumes that wait for a person, by reason.";
    scrape.family("stuck_volumes", help, "reason", stuck)?;

    let moving =
        statuses().filter(|it| matches!(it.ownership_state, TransferringToVm | TransferringToCsi));
    let earliest = moving.filter_map(|status| status.since).min();
    let age = earliest.map_or(0, |it| job.context.now().duration_since(it).as_secs());
    let help = "How long the oldest unfinished transfer has taken, or 0.";
    scrape.gauge("oldest_transfer_age_seconds", help, age.max(0))?;

    let attachments = job.attachments.cache.all();
    let ready =
        (attachments.iter()).filter_map(|it| conditions::find(&it.status.conditions, "Ready"));
    let failing = ready.filter(|ready| ready.reason == "Failed").count();
    let help = "VMs with a volume that cannot be attached or detached.";
    scrape.gauge("failing_attachments", help, failing)?;

    let has_rival = job.rival.name().is_some();
    let help = "1 while another controller writes attachment statuses.";
    scrape.gauge("other_attachment_controller", help, has_rival)
}
