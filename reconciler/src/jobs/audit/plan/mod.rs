//! Turns a pass's facts into writes. Pure, and nothing is written that has not changed.

mod datastores;
mod findings;
#[cfg(test)]
mod tests;

use std::time::Duration;

use itertools::chain;
use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::api::{Audit, AuditPass, Unchecked};
use volwarden_shared::views::PersistentVolume;
use volwarden_shared::{Key, Verb, Write};

use super::checks;
use super::inventory::{Placement, markers_of};
use super::world::World;
use crate::runner::{Chain, Next, Plan, Stage};
use crate::volume::Action;

const WRITES_AT_ONCE: usize = 8;
/// These two keep a plan and a status small.
const MOST_ANNOTATED: usize = 1000;
const MOST_UNCHECKED: usize = 100;
/// The pause while a pass has left work to the next, or could not read a vCenter.
const SOON: Duration = Duration::from_mins(1);

pub fn plan(world: &World) -> Plan<AuditPass> {
    let facts = &world.facts;
    let report = checks::run(facts, &world.findings);
    let (findings, confirmable) = findings::reconcile(world, &report);
    let datastores = datastores::reconcile(world).into_iter();
    let records = chain!(
        findings,
        datastores.map(|it| Chain::new(None, Action::Record, [it]))
    );
    let annotations = facts
        .volumes
        .values()
        .filter(|it| !it.is_changing)
        .filter_map(|volume| {
            let placement = Placement::seen(facts, volume);
            let patch = markers_of(
                &volume.pv,
                volume.claim.as_deref(),
                placement.as_ref(),
                world.mode,
            )?;
            Some(Chain::new(
                None,
                Action::Report,
                [Write::mark::<PersistentVolume>(&patch)],
            ))
        });
    let annotations: Vec<_> = annotations.take(MOST_ANNOTATED).collect();
    let unread = facts
        .volumes
        .values()
        .filter(|it| it.is_readable() && it.reading.is_none() && !facts.is_cut_off(it));
    let pass = AuditPass {
        request: world.audit.as_ref().map_or(0, |it| it.spec.request),
        started_at: facts.now,
        finished_at: world.read_until,
        volumes: facts.volumes.len(),
        nodes: facts.nodes.len(),
        datastores: facts.datastores.len(),
        unread_disks: unread.count(),
        unchecked: report.unchecked().take(MOST_UNCHECKED).collect(),
    };
    let is_blind = pass.unchecked.iter().any(Unchecked::is_total);
    let is_unfinished = is_blind || pass.unread_disks > 0 || annotations.len() == MOST_ANNOTATED;
    let until = |then: Timestamp| {
        then.duration_since(world.read_until)
            .try_into()
            .unwrap_or_default()
    };
    let pauses = chain!(
        [world.settings.interval],
        is_unfinished.then_some(SOON),
        confirmable.map(until)
    );
    let pause = pauses.min().unwrap_or(SOON).max(Duration::from_secs(1));
    let stage = |chains| Stage {
        at_once: WRITES_AT_ONCE,
        ..Stage::new(chains)
    };
    // The status says that the findings are up to date, so it must come after them.
    let status = vec![status(world, &pass).dependent()];
    let stages = vec![stage(records.collect()), stage(status), stage(annotations)];
    Plan {
        stages,
        next: Next::After(pause),
        note: pass,
    }
}

fn status(world: &World, pass: &AuditPass) -> Chain {
    let object = json!({"metadata": {"name": Audit::NAME}, "spec": {}});
    let create = world
        .audit
        .is_none()
        .then(|| Write::create::<Audit>("", object));
    let status = Write {
        verb: Verb::PatchStatus(json!({"status": {"lastPass": pass}})),
        ..Write::patch::<Audit>(&Key::cluster(Audit::NAME), json!({}))
    };
    Chain::new(None, Action::Record, chain!(create, [status]))
}
