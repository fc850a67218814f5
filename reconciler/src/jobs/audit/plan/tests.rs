//! A finding's life, over passes whose writes are applied.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use volwarden_shared::api::{Datastore, Finding};
use volwarden_shared::{Mode, Verb, View};

use super::plan;
use crate::jobs::audit::facts::Facts;
use crate::jobs::audit::scene::{denied, healthy, minute, object};
use crate::jobs::audit::settings::Settings;
use crate::jobs::audit::world::World;
use crate::runner::{Effect, Next};
use crate::volume::Fact;

type Change = fn(&mut Facts);

const HEALTHY: Change = |_| {};
const DISK_GONE: Change = |it| it.reading().disk = Fact::Known(None);
const DISK_DENIED: Change = |it| it.reading().disk = denied();
const DISK_WAS_GONE: Change = |it| {
    DISK_GONE(it);
    it.reading().at = minute(0);
};

/// The API server, for a cluster with one finding at most.
#[derive(Default)]
struct Stored {
    finding: Option<Value>,
    datastore: Option<Value>,
}

impl Stored {
    /// What the pass does to the finding, and the minutes until the next.
    fn pass(&mut self, at: i64, change: Change) -> (String, u64) {
        let mut facts = healthy();
        (facts.now, facts.reading().at) = (minute(at), minute(at));
        change(&mut facts);
        let plan = plan(&self.world(facts));
        let mut done = Vec::new();
        for effect in plan.chains().flat_map(|it| &it.effects) {
            match effect {
                Effect::Write(write) if write.kind == Finding::KIND => {
                    done.push(apply(&mut self.finding, &write.verb).to_owned());
                }
                Effect::Write(write) if write.kind == Datastore::KIND => {
                    apply(&mut self.datastore, &write.verb);
                }
                Effect::Event(event) => {
                    done.push(format!("{} on {}", event.reason, event.object.key()));
                }
                Effect::Write(_) => {}
                other => panic!("a pass must not ask for {other:?}"),
            }
        }
        let Next::After(pause) = plan.next else {
            panic!("no pass follows");
        };
        (done.join(", "), pause.as_secs() / 60)
    }

    fn world(&self, facts: Facts) -> World {
        World {
            mode: Mode::Enforce,
            settings: Settings {
                enabled: true,
                interval: Duration::from_mins(30),
                confirm_after: Duration::from_mins(10),
            },
            audit: None,
            findings: self.finding.iter().cloned().map(object).collect(),
            datastores: self.datastore.iter().cloned().map(object).collect(),
            read_until: facts.now,
            facts,
        }
    }

    fn state(&self) -> String {
        let Some(Finding { status, .. }) = self.finding.clone().map(object) else {
            return "none".to_owned();
        };
        let state = if status.confirmed {
            "confirmed"
        } else {
            "seen"
        };
        let doubt = if status.unchecked.is_empty() { "" } else { "?" };
        format!("{state}{doubt}")
    }

    /// Each step has a minute, the facts, what is done, the finding's state, and the pause.
    fn live(&mut self, steps: &[(i64, Change, &str, &str, u64)]) {
        for &(at, change, done, state, pause) in steps {
            let outcome = (self.pass(at, change), self.state());
            let expected = ((done.to_owned(), pause), state.to_owned());
            assert_eq!(outcome, expected, "at minute {at}");
        }
    }

    fn edit(&mut self, patch: &Value) {
        json_patch::merge(self.finding.as_mut().unwrap(), patch);
    }
}

fn apply(stored: &mut Option<Value>, verb: &Verb) -> &'static str {
    match verb {
        Verb::Create(new) => {
            assert_eq!(stored.replace(new.clone()), None);
            "create"
        }
        Verb::Patch(patch) => {
            json_patch::merge(stored.as_mut().unwrap(), patch);
            "patch"
        }
        Verb::Delete { .. } => {
            *stored = None;
            "delete"
        }
        other => panic!("these kinds have no status subresource: {other:?}"),
    }
}

const CONFIRM: &str = "patch, MissingDisk on shop/data";

#[test]
fn a_finding_is_listed_confirmed_kept_in_doubt_and_deleted_on_evidence() {
    Stored::default().live(&[
        (0, DISK_GONE, "create", "seen", 10),
        (9, DISK_GONE, "", "seen", 1),
        (10, DISK_GONE, CONFIRM, "confirmed", 30),
        (40, DISK_GONE, "", "confirmed", 30),
        (70, DISK_DENIED, "patch", "confirmed?", 30),
        (100, DISK_DENIED, "", "confirmed?", 30),
        (130, DISK_GONE, "patch", "confirmed", 30),
        (160, HEALTHY, "delete", "none", 30),
    ]);
}

#[test]
fn a_passing_state_is_never_confirmed_and_its_return_starts_anew() {
    Stored::default().live(&[
        (0, DISK_GONE, "create", "seen", 10),
        (5, HEALTHY, "delete", "none", 30),
        (12, DISK_GONE, "create", "seen", 10),
        (22, DISK_DENIED, "patch", "seen?", 30),
    ]);
}

#[test]
fn an_old_reading_confirms_nothing_and_writes_nothing() {
    Stored::default().live(&[
        (0, DISK_GONE, "create", "seen", 10),
        (10, DISK_WAS_GONE, "", "seen", 1),
        (11, DISK_GONE, CONFIRM, "confirmed", 30),
        (41, DISK_WAS_GONE, "", "confirmed", 30),
    ]);
}

#[test]
fn what_cannot_be_a_passing_state_is_confirmed_at_first_sight() {
    const UNKEPT: Change = |it| it.disk().outlives_its_vm = false;
    let mut stored = Stored::default();
    stored.live(&[(
        0,
        UNKEPT,
        "create, DiesWithVm on shop/data",
        "confirmed",
        30,
    )]);
    let repair = json!({"state": "Refused", "message": "no", "time": minute(1)});
    stored.edit(&json!({"status": {"repair": repair}}));
    stored.live(&[(30, UNKEPT, "", "confirmed", 30)]);
}

#[test]
fn a_dismissed_finding_stays_dismissed_and_gives_no_event() {
    let mut stored = Stored::default();
    stored.pass(0, DISK_GONE);
    stored.edit(&json!({"spec": {"dismissed": true}}));
    stored.live(&[(10, DISK_GONE, "patch", "confirmed", 30)]);
    assert!(!object::<Finding>(stored.finding.unwrap()).stands());
}

#[test]
fn a_claim_that_joins_a_confirmed_finding_is_told_once() {
    const UNBOUND: Change = |it| {
        DISK_GONE(it);
        it.volume().claim = None;
    };
    let mut stored = Stored::default();
    stored.pass(0, UNBOUND);
    stored.live(&[
        (10, UNBOUND, "patch", "confirmed", 30),
        (40, DISK_GONE, CONFIRM, "confirmed", 30),
        (70, DISK_GONE, "", "confirmed", 30),
    ]);
}

#[test]
fn a_finding_that_lost_its_status_must_last_again() {
    let mut stored = Stored::default();
    stored.pass(0, DISK_GONE);
    stored.edit(&json!({"status": null}));
    stored.live(&[(60, DISK_GONE, "patch", "seen", 10)]);
}

#[test]
fn a_pass_that_leaves_a_disk_unread_is_soon_followed_by_another() {
    Stored::default().live(&[(0, |it| it.volume().reading = None, "", "none", 1)]);
}

#[test]
fn at_rest_only_the_audit_is_written() {
    let mut stored = Stored::default();
    stored.pass(0, HEALTHY);
    let mut facts = healthy();
    let annotations =
        json!({"volwarden.io/datastore": "gold", "volwarden.io/disk-path": "[gold] fcd/v.vmdk"});
    let labels = json!({"volwarden.io/volume-mode": "Filesystem"});
    Arc::make_mut(&mut facts.volume().pv).metadata =
        object(json!({"name": "pv-v", "annotations": annotations, "labels": labels}));
    let plan = plan(&stored.world(facts));
    for effect in plan.chains().flat_map(|it| &it.effects) {
        let is_status = matches!(effect, Effect::Write(it) if it.kind.name == "Audit");
        assert!(is_status, "{effect:?}");
    }
}
