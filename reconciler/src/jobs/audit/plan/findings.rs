//! A finding's life: listed at first sight, confirmed when it has lasted, and deleted on evidence.

use std::collections::{HashMap, HashSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use volwarden_shared::Write;
use volwarden_shared::api::{Finding, FindingStatus};

use crate::jobs::audit::report::{Certainty, Found, Report};
use crate::jobs::audit::world::World;
use crate::runner::{Chain, Effect, Event};
use crate::volume::Action;

const NEXT_TURN: SignedDuration = SignedDuration::from_mins(1);

/// The writes, and when a later pass could first confirm a finding.
pub fn reconcile(world: &World, report: &Report) -> (Vec<Chain>, Option<Timestamp>) {
    let stored = world
        .findings
        .iter()
        .map(|it| (it.metadata.name.as_str(), it));
    let mut stored: HashMap<_, _> = stored.collect();
    let (mut all, mut confirmable) = (Vec::new(), Vec::new());
    for (name, found) in &report.found {
        let old = stored.remove(name.as_str());
        let (status, due) = status_of(world, found, old);
        confirmable.extend(due);
        all.push(record(name, found, old, &status));
    }
    for old in world
        .findings
        .iter()
        .filter(|it| stored.contains_key(it.metadata.name.as_str()))
    {
        let write = match report.doubt(old.spec.check, &old.spec.subject) {
            // Whatever its version, which a dismissal or a repair may just have changed.
            None => Write {
                version: None,
                ..Write::delete::<Finding>(&old.metadata)
            },
            Some(reason) if reason == old.status.unchecked => continue,
            Some(reason) => Write::patch::<Finding>(
                &old.metadata.key(),
                json!({"status": {"unchecked": reason}}),
            ),
        };
        all.push(vec![write.into()]);
    }
    let chains = all.into_iter().filter(|effects| !effects.is_empty());
    let chains = chains.map(|effects| Chain::new(None, Action::Record, effects));
    (chains.collect(), confirmable.into_iter().min())
}

/// With the time from which it can be confirmed, unless it is.
fn status_of(
    world: &World,
    found: &Found,
    old: Option<&Finding>,
) -> (FindingStatus, Option<Timestamp>) {
    // One that was replaced by hand may have no status.
    let old = old
        .map(|it| &it.status)
        .filter(|it| it.first_seen != Timestamp::default());
    let first_seen = old.map_or(world.read_until, |it| it.first_seen);
    let again = first_seen
        .checked_add(world.settings.confirm_after)
        .unwrap_or(Timestamp::MAX);
    let due = match found.certainty {
        Certainty::AtOnce => None,
        Certainty::WhenSeenAgain => Some(again),
        Certainty::WhenSeenAfter(then) => Some(again.max(then)),
        // Each pass reads the next few of such disks.
        Certainty::Remembered => Some(again.max(world.read_until + NEXT_TURN)),
    };
    let due = due.filter(|due| !old.is_some_and(|old| old.confirmed || *due <= world.facts.now));
    let status = FindingStatus {
        severity: found.check.severity(),
        confirmed: due.is_none(),
        evidence: found.evidence.clone(),
        remedy: found.remedy.clone(),
        claims: found
            .claims
            .iter()
            .map(|it| it.metadata.key().to_string())
            .collect(),
        first_seen,
        unchecked: String::new(),
        repair: None,
    };
    (status, due)
}

fn record(name: &str, found: &Found, old: Option<&Finding>, status: &FindingStatus) -> Vec<Effect> {
    let object = json!({
        "metadata": {"name": name},
        "spec": {"check": found.check, "subject": found.subject},
        "status": status,
    });
    let write = match old {
        None => Write::create::<Finding>("", object),
        Some(old) => {
            let told = FindingStatus {
                repair: None,
                ..old.status.clone()
            };
            if (old.spec.check, &old.spec.subject, &told) == (found.check, &found.subject, status) {
                return Vec::new();
            }
            Write::patch::<Finding>(&old.metadata.key(), object)
        }
    };
    let mut effects = vec![write.into()];
    if status.confirmed && !old.is_some_and(|it| it.spec.dismissed) {
        effects.extend(warnings(found, old));
    }
    effects
}

/// One for each claim that has had none: a claim may be bound, or be made, after the finding was confirmed.
fn warnings(found: &Found, old: Option<&Finding>) -> impl Iterator<Item = Effect> {
    let confirmed = old.into_iter().filter(|it| it.status.confirmed);
    let warned: HashSet<_> = confirmed.flat_map(|it| &it.status.claims).collect();
    let reason = format!("{:?}", found.check);
    let note = format!("{}. {}", found.evidence, found.remedy);
    (found.claims.iter())
        .filter(move |claim| !warned.contains(&claim.metadata.key().to_string()))
        .map(move |claim| Event::warning(&**claim, &reason, &note).into())
}
