//! The job's gauges. They come from the moves' statuses, so they outlast a restart.

use itertools::Itertools;
use volwarden_shared::api::{MovePhase, MoveReason, VolumeMove};

use crate::context::Context;
use crate::gauges;

pub fn register(context: &Context) {
    let (clock, moves) = (context.clock, context.moves.cache.clone());
    gauges::at_each_scrape(&context.metrics, move |scrape| {
        use MovePhase::{Failed, Moving, Pending, Succeeded};
        let mut all = moves.all();
        all.retain(|it| !it.spec.dry_run);
        let mut counts = all
            .iter()
            .counts_by(|it| it.status.phase.unwrap_or(Pending).to_string());
        let series = [Pending, Moving, Succeeded, Failed]
            .map(|phase| (phase, counts.remove(&phase.to_string()).unwrap_or(0)));
        scrape.family("moves", "VolumeMoves, by phase", "phase", series)?;
        let held_up = all.iter().filter(|it| is_held_up(it));
        let oldest = held_up.filter_map(|it| it.status.changed_at).min();
        let seconds = oldest.map_or(0, |since| clock().duration_since(since).as_secs().max(0));
        let help = "The longest time for which a move has been neither queued nor copying";
        scrape.gauge("move_held_up_seconds", help, seconds)
    });
}

fn is_held_up(it: &VolumeMove) -> bool {
    !it.has_ended()
        && !matches!(
            it.status.reason,
            Some(MoveReason::Queued | MoveReason::Copying)
        )
}
