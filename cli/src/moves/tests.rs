use itertools::Itertools;
use serde_json::{Value, json};
use volwarden_shared::{
    Verb,
    api::{MoveReason, VolumeMove},
};

use super::{
    batch::{Batch, Goal},
    meter::{bar, summary},
    options::Options,
    outcome::Outcome,
};

pub(super) fn batch(goal: Goal, dry_run: bool, volumes: &[&str]) -> Batch {
    let options = Options {
        to: vec!["a".into(), "b".into()],
        attached: true,
        dry_run,
        ..Options::default()
    };
    let mut batch = Batch::new("ours".into(), &options, goal);
    batch.add(volumes.iter().map(|it| ((*it).into(), String::new())));
    batch
}

/// The move that the batch would make for this volume, changed by a merge patch.
pub(super) fn a_move(volume: &str, reason: &str, patch: &Value) -> VolumeMove {
    let mut object = json!({
        "metadata": {"name": volume, "uid": volume},
        "spec": {"persistentVolumeName": volume, "datastore": "b", "otherDatastores": ["a"], "allowAttached": true},
        "status": {"reason": reason, "message": "why", "to": {"name": "a"}},
    });
    json_patch::merge(&mut object, patch);
    let mut made: VolumeMove = serde_json::from_value(object).unwrap();
    made.status.phase = made.status.reason.map(MoveReason::phase);
    made
}

/// The writes, or else the stage.
fn step(batch: &mut Batch, all: &[VolumeMove]) -> String {
    let Ok(requests) = batch.advance(all) else {
        return "conflict".to_owned();
    };
    let mut writes = requests
        .iter()
        .flat_map(|it| &it.writes)
        .map(|it| match it.verb {
            Verb::Create(_) => "create",
            _ => "delete",
        });
    match writes.join(" ") {
        none if none.is_empty() => format!("{:?}", batch.items[0].stage),
        writes => writes,
    }
}

#[test]
fn only_a_move_that_has_ended_is_replaced() {
    let elsewhere = json!({"spec": {"datastore": "c"}});
    let by_hand = json!({"metadata": {"name": "mine"}, "spec": {"datastore": "c"}});
    let deleted = json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}});
    let namesake = json!({"spec": {"persistentVolumeName": "another"}});
    let rehearsed = json!({"metadata": {"name": "x", "labels": {"volwarden.io/batch": "ours"}}, "spec": {"dryRun": true}});
    // What `move`, `evacuate` and a dry run of `move` do.
    for (reason, patch, expected) in [
        ("Queued", &json!({}), "Followed|Followed|Underway"),
        ("Copying", &json!({}), "Followed|Followed|Underway"),
        ("Moved", &json!({}), "delete create|delete create|create"),
        ("NoSpace", &elsewhere, "delete create|delete create|create"),
        ("Queued", &elsewhere, "conflict|Followed|conflict"),
        ("Queued", &by_hand, "conflict|Followed|conflict"),
        ("Moved", &by_hand, "create|create|create"),
        ("Copying", &deleted, "Unasked|Unasked|Underway"),
        ("Queued", &namesake, "conflict|conflict|create"),
        ("WouldMove", &rehearsed, "create|create|Followed"),
    ] {
        let all = [a_move("pv", reason, patch)];
        let runs = [
            (Goal::Arrive, false),
            (Goal::Leave, false),
            (Goal::Arrive, true),
        ];
        let steps = runs.map(|(goal, dry_run)| step(&mut batch(goal, dry_run, &["pv"]), &all));
        assert_eq!(steps.join("|"), expected, "{reason} {patch}");
    }
}

#[test]
fn a_cancelled_move_is_not_made_again_and_a_weaker_one_that_fails_is() {
    let detached_only = json!({"spec": {"allowAttached": false}});
    for (patch, end, expected) in [
        (&json!({}), None, "Deleted"),
        (&json!({}), Some("NoSpace"), "Followed"),
        (&detached_only, Some("Attached"), "delete create"),
        (&detached_only, Some("Moved"), "Followed"),
    ] {
        let mut batch = batch(Goal::Leave, false, &["pv"]);
        assert_eq!(
            step(&mut batch, &[a_move("pv", "Queued", patch)]),
            "Followed"
        );
        let all = Vec::from_iter(end.map(|reason| a_move("pv", reason, patch)));
        assert_eq!(step(&mut batch, &all), expected);
        let succeeded = Outcome::of(&batch.items[0]).succeeded;
        assert_eq!(succeeded, end == Some("Moved"));
    }
}

#[test]
fn progress_counts_what_has_ended_and_names_what_runs() {
    let mut batch = batch(Goal::Leave, false, &["p", "q", "r", "s"]);
    let queued = ["p", "q", "r", "s"].map(|it| a_move(it, "Queued", &json!({})));
    batch.advance(&queued).unwrap();
    let running = json!({"status": {"claim": "shop/data", "progress": 40}});
    let now = [
        a_move("p", "Moved", &json!({})),
        a_move("q", "NoSpace", &json!({})),
        a_move("r", "Copying", &running),
        a_move("s", "Queued", &json!({})),
    ];
    batch.advance(&now).unwrap();
    assert_eq!(
        bar(&batch) + &summary(&batch),
        "[############--------] 2 of 4 done, 1 failed (NoSpace), 1 moving: shop/data 40%"
    );
}
