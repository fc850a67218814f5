//! The effects of one attempt. They are one plan, so that nothing slow comes between a freeze and its thaw.
//!
//! Each stage starts once every reply to the one before has come. That, and no clock, puts the cuts
//! between the agents' two readings of the counters.

use std::time::Duration;

use itertools::chain;
use serde_json::json;
use volwarden_shared::api::{FreezePhase, FreezeStep, VolumeFreeze, VolumeFreezeSpec};
use volwarden_shared::{Key, Write};

use crate::runner::{Chain, Effect, Report, Stage};
use crate::volume::Action;

/// A thaw takes milliseconds, and the node keeps the deadline itself.
const PATIENCE_AFTER_CUTS: Duration = Duration::from_secs(10);

/// Puts the agents' steps around the cuts.
pub fn watched(requests: &[VolumeFreezeSpec], cuts: Stage) -> Vec<Stage> {
    let stage = |chain: &dyn Fn(Key, &VolumeFreezeSpec) -> Chain| {
        let chains = requests.iter().enumerate();
        let chains = chains.map(|(place, spec)| chain(key(spec, place), spec));
        (!requests.is_empty()).then(|| Stage::new(chains))
    };
    let (before, after) = (
        [stage(&prepare), stage(&hold)],
        [stage(&confirm), stage(&release)],
    );
    chain!(before, [Some(cuts)], after).flatten().collect()
}

pub fn advance(freeze: &Key, step: FreezeStep) -> Write {
    Write::patch::<VolumeFreeze>(freeze, json!({"spec": {"step": step}}))
}

/// A node's name may be as long as the whole of this one, and so is not in it.
fn key(spec: &VolumeFreezeSpec, place: usize) -> Key {
    let request = &spec.request;
    Key::cluster(format!(
        "{}-{}-{place}",
        request.content_uid, request.attempt
    ))
}

fn prepare(freeze: Key, spec: &VolumeFreezeSpec) -> Chain {
    let object = json!({"metadata": {"name": freeze.name}, "spec": spec});
    let create = Write::create::<VolumeFreeze>("", object).into();
    let prepared = report(freeze, spec, FreezePhase::Prepared, spec.request.patience());
    Chain::new(None, Action::Prepare, [create, prepared]).dependent()
}

fn hold(freeze: Key, spec: &VolumeFreezeSpec) -> Chain {
    let ask = advance(&freeze, FreezeStep::Hold).into();
    let held = report(freeze, spec, FreezePhase::Held, spec.request.patience());
    Chain::new(None, Action::Hold, [ask, held]).dependent()
}

/// Had someone else asked for the release, such as the next leader, the second reading could precede a cut.
fn confirm(freeze: Key, spec: &VolumeFreezeSpec) -> Chain {
    let still_held = report(freeze, spec, FreezePhase::Held, PATIENCE_AFTER_CUTS);
    Chain::new(None, Action::Hold, [still_held]).dependent()
}

/// It is asked for whatever went wrong.
fn release(freeze: Key, spec: &VolumeFreezeSpec) -> Chain {
    let ask = advance(&freeze, FreezeStep::Release).into();
    let released = report(freeze, spec, FreezePhase::Released, PATIENCE_AFTER_CUTS);
    Chain::new(None, Action::Release, [ask, released])
}

fn report(freeze: Key, spec: &VolumeFreezeSpec, phase: FreezePhase, patience: Duration) -> Effect {
    let node = spec.node_name.clone();
    Effect::Await(Report {
        freeze,
        node,
        phase,
        patience,
    })
}
