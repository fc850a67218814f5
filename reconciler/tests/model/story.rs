//! Tells a counterexample in words.

use itertools::Itertools;
use serde_json::Value;
use strum::VariantArray;
use volwarden_reconciler::runner::Effect;
use volwarden_shared::Verb;

use crate::prelude::*;

pub fn tell(start: &State, history: &[Transition], rest: &[Transition], breach: Breach) -> String {
    let (mut lines, mut state) = (vec![format!("{:?}: {}.", breach.rule, breach.what)], *start);
    let told = history.iter().chain(rest.iter().take(60));
    for (index, (step, next)) in told.enumerate() {
        if index == history.len() {
            lines.push("From here on there are no users and no faults.".to_owned());
        }
        // Of the opening, only what the users did is worth telling.
        let is_past_it = next.budget.opening.is_none() || next.history.breach.is_some();
        if is_past_it || matches!(step, Move::Opening(_)) {
            state.vcenter.switches = next.vcenter.switches;
            lines.push(format!("{}.", sentence(&mut state, *step)));
        }
        state = *next;
    }
    let switches = Switch::VARIANTS.iter();
    let decided =
        switches.filter_map(|it| Some(format!("{it:?}={}", state.vcenter.switches.get(*it)?)));
    lines.push(format!("vCenter's switches: [{}]", decided.format(", ")));
    lines.join("\n  ")
}

fn sentence(state: &mut State, step: Move) -> String {
    let fixed = match step {
        Move::Opening(action) | Move::User(action, _) => return action.to_string(),
        Move::Controller(step) => return step.to_string(),
        Move::Agents(step) => return step.to_string(),
        Move::StopsWaiting(..) => "  A round gives up waiting for an agent",
        Move::Begin(_, round, outage) => {
            return format!("{} begins a round{outage}", round.planned.work);
        }
        Move::Advance(job, index, fate) => {
            let round = state.reconciler.rounds[job].expect("a request belongs to a round");
            let request = round.progress.in_flight[index].1;
            return format!("  {} {}{fate}", request.work, words(state, &request));
        }
        Move::ReadEarly(vm) => return format!("A round reads vm{vm} from vCenter, and is held up"),
        Move::OpeningEnds => "All is at rest",
        Move::LateLands => "The unanswered request takes effect, if it can",
        Move::LateBecomesTask => "The unanswered request becomes a running task",
        Move::LateFails => "The unanswered request comes to nothing",
        Move::ReadLapses => "That round finds nothing to do",
        Move::TimePasses => "Time passes",
        Move::Crash => "The process dies, and starts again",
        Move::CachesStall => "The watch caches stall",
        Move::CachesCatchUp => "The watch caches catch up",
    };
    fixed.to_owned()
}

fn words(state: &mut State, request: &Request) -> String {
    if let Some(report) = request.report() {
        let (node, phase, reply) = (&report.node, report.phase, verdict(&state.cluster, report));
        let outcome = if reply == Some(Reply::Done) {
            "has"
        } else {
            "will not have"
        };
        return format!("finds that it {outcome} {phase:?} from {node}");
    }
    let Effect::Write(write) = &request.effect else {
        return format!("asks vCenter to {}", next_call(state, request).unwrap());
    };
    let object = format!("{} {}", write.kind.name, write.key.name);
    match &write.verb {
        Verb::Create(_) => format!("creates {object}"),
        Verb::Delete { .. } => format!("deletes {object}"),
        Verb::Patch(patch) => format!("marks {object} [{}]", gist("", patch, true).join(", ")),
        Verb::PatchStatus(status) | Verb::ReplaceStatus(status) => {
            let gist = gist("", status, false).join(", ");
            format!("reports on {object} [{gist}]")
        }
    }
}

/// Every field, or the few that sum a status up.
fn gist(field: &str, value: &Value, all: bool) -> Vec<String> {
    const TELLING: &str = "ownershipState state call reason message blockedBy snapshotHandle";
    let field = field.rsplit('/').next().unwrap_or(field);
    match value {
        Value::Object(map) => map.iter().flat_map(|it| gist(it.0, it.1, all)).collect(),
        Value::Array(list) if !all => list.iter().flat_map(|it| gist(field, it, all)).collect(),
        _ if all => vec![format!("{field}={:.60}", value.to_string())],
        Value::String(text) if TELLING.split(' ').contains(&field) && !text.is_empty() => {
            vec![format!("{text:.40}")]
        }
        _ => Vec::new(),
    }
}
