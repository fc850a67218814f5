//! The job's metrics. The gauges come from the schedules' statuses, so they outlast a restart.

use itertools::Itertools;
use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use volwarden_shared::api::GroupSnapshotSchedule;
use volwarden_shared::{Cache, conditions};

use super::plan::{Note, READY, WAITING};
use crate::context::Context;
use crate::gauges;

#[derive(Default)]
pub struct ScheduleMetrics {
    runs: Family<[(&'static str, &'static str); 1], Counter>,
    pruned: Counter,
}

impl ScheduleMetrics {
    pub fn ended(&self, note: &Note) {
        for (result, count) in [("success", note.successes), ("failure", note.failures)] {
            self.runs.get_or_create(&[("result", result)]).inc_by(count);
        }
    }

    pub fn pruned(&self) {
        self.pruned.inc();
    }

    pub fn register(&self, context: &Context, schedules: &Cache<GroupSnapshotSchedule>) {
        let (metrics, clock, schedules) = (&context.metrics, context.clock, schedules.clone());
        gauges::at_each_scrape(metrics, move |scrape| {
            let all = schedules.all();
            let mut counts = all.iter().counts_by(|it| state_of(it));
            let series = ["ready", "waiting", "failing", "suspended"]
                .map(|state| (state, counts.remove(state).unwrap_or(0)));
            scrape.family(
                "schedules",
                "Group snapshot schedules, by state",
                "state",
                series,
            )?;
            let oldest = all.iter().filter_map(|it| success_due(it)).min();
            let overdue = oldest.map_or(0, |due| clock().duration_since(due).as_secs().max(0));
            let help = "The longest time for which any schedule has owed a successful run";
            scrape.gauge("schedule_overdue_seconds", help, overdue)
        });
        // So that a first failure is an increase.
        self.ended(&Note::default());
        let help = "Scheduled runs that ended, by result";
        metrics.register("schedule_runs", help, self.runs.clone());
        let help = "Groups that their schedule deleted";
        metrics.register("schedule_groups_pruned", help, self.pruned.clone());
    }
}

fn state_of(schedule: &GroupSnapshotSchedule) -> &'static str {
    match conditions::find(&schedule.status.conditions, READY) {
        _ if schedule.spec.suspend => "suspended",
        Some(ready) if !ready.holds() => "failing",
        Some(ready) if ready.reason != WAITING => "ready",
        _ => "waiting",
    }
}

/// One whose status could never be written counts from its creation.
fn success_due(schedule: &GroupSnapshotSchedule) -> Option<Timestamp> {
    let (meta, status) = (&schedule.metadata, &schedule.status);
    let unseen = meta
        .creation_timestamp
        .filter(|_| status.conditions.is_empty());
    let is_off = schedule.spec.suspend || meta.is_terminating();
    status.success_due_time.or(unseen).filter(|_| !is_off)
}
