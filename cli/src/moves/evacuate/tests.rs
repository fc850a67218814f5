use serde_json::{Value, json};
use volwarden_shared::api::{Contents, Datastore};

use super::{report::Report, source::pick};
use crate::moves::{
    batch::Goal,
    tests::{a_move, batch},
};

fn datastore(object: &str, name: &str, url: &str) -> Datastore {
    let object =
        json!({"metadata": {"name": object}, "spec": {"url": url}, "status": {"name": name}});
    serde_json::from_value(object).unwrap()
}

#[test]
fn a_name_that_fits_two_datastores_picks_neither() {
    let all = [
        datastore("old-san", "Old SAN", "ds:///1/"),
        datastore("local", "local", "ds:///2/"),
        datastore("local-2", "local", "ds:///3/"),
    ];
    for (name, expected) in [
        ("Old SAN", "ds:///1/"),
        ("old-san", "ds:///1/"),
        ("ds:///3", "ds:///3/"),
        ("ds:///4", "ds:///4/"),
        ("local", "several"),
        ("other", "none"),
    ] {
        let picked = match pick(&all, name) {
            Ok(picked) => picked.map_or("none".to_owned(), |it| it.spec.url),
            Err(_) => "several".to_owned(),
        };
        assert_eq!(picked, expected, "{name}");
    }
}

fn report(dry_run: bool, reason: &str, contents: Value) -> Report {
    let mut batch = batch(Goal::Leave, dry_run, &["pv"]);
    let made = a_move("pv", reason, &json!({}));
    batch.created(0, made.metadata.clone());
    batch.advance(&[made]).unwrap();
    let contents: Contents = serde_json::from_value(contents).unwrap();
    Report::new(&datastore("old", "old", "ds:///1/"), &contents, &batch)
}

#[test]
fn it_succeeds_only_if_all_was_read_and_none_of_ours_is_listed() {
    let listed = json!({"persistentVolumes": ["pv"]});
    let other = |kind| json!({"others": [{"kind": kind, "name": "x"}]});
    for (dry_run, reason, contents, expected) in [
        (false, "Moved", json!({}), 0),
        (false, "VolumeNotFound", json!({}), 0),
        (false, "NotRestored", json!({}), 1),
        (false, "Moved", other("Vm"), 0),
        (false, "Moved", other("Orphan"), 1),
        (false, "Moved", listed.clone(), 1),
        (false, "Moved", json!({"unread": ["its disks"]}), 2),
        (true, "WouldMove", listed.clone(), 0),
        (true, "AlreadyThere", listed.clone(), 1),
        (true, "NoSpace", listed, 1),
    ] {
        let report = report(dry_run, reason, contents);
        assert_eq!(report.exit_code(), expected, "{}", report.text());
    }
}

#[test]
fn a_name_from_vcenter_cannot_forge_a_line() {
    let forged = "x\nold has no volume";
    let contents = json!({"others": [{"kind": "Orphan", "name": forged, "owner": forged}], "unread": [forged]});
    let text = report(false, "Moved", contents).text();
    assert!(!text.contains("\nold has no volume"), "{text}");
}
