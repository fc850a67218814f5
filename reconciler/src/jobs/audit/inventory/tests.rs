use serde_json::{Value, json};
use volwarden_shared::Mode;
use volwarden_shared::markers::persistent_volume::{
    CLAIM_LABELS, DATASTORE, DISK_PATH, HOLDER, STORAGE_POLICY, VOLUME_MODE,
};
use volwarden_shared::views::{Claim, PersistentVolume};

use super::{LONGEST_LABELS, Placement, markers_of};
use crate::jobs::audit::scene::object;

fn pv(annotations: &Value) -> PersistentVolume {
    let metadata = json!({"uid": "u", "annotations": annotations});
    object(json!({"metadata": metadata, "spec": {"volumeMode": "Block"}}))
}

/// The annotations afterwards, or null if nothing is written.
fn written(before: &Value, claim: Option<&Claim>, placement: Option<&Placement>) -> Value {
    let patch = markers_of(&pv(before), claim, placement, Mode::Observe);
    json!(patch.map(|it| it.result().annotations.to_map()))
}

#[test]
fn a_placement_is_written_only_when_it_changes() {
    let before = json!({DATASTORE: "gold", DISK_PATH: "[gold] a", STORAGE_POLICY: "p"});
    let cases = [
        ("gold", Some("[gold] a"), Some("p"), Value::Null),
        ("gold", None, Some("p"), Value::Null),
        (
            "gold",
            None,
            None,
            json!({DATASTORE: "gold", DISK_PATH: "[gold] a"}),
        ),
        // The old file is certainly wrong after a move.
        (
            "tin",
            None,
            Some("p"),
            json!({DATASTORE: "tin", STORAGE_POLICY: "p"}),
        ),
        (
            "tin",
            Some("[tin] b"),
            None,
            json!({DATASTORE: "tin", DISK_PATH: "[tin] b"}),
        ),
    ];
    for (datastore, path, policy_id, after) in cases {
        let placement = Placement {
            datastore: datastore.to_owned(),
            path: path.map(str::to_owned),
            policy_id: policy_id.map(str::to_owned),
        };
        assert_eq!(written(&before, None, Some(&placement)), after);
    }
    assert_eq!(written(&before, None, None), Value::Null);
}

#[test]
fn a_vms_disk_is_where_its_own_holder_says() {
    for (uid, datastore) in [("u", json!("tin")), ("a copy's", Value::Null)] {
        let holder = json!({"uid": uid, "diskUUID": "6000", "diskPath": "[tin] db/a.vmdk"});
        let after = written(&json!({HOLDER: holder.to_string()}), None, None);
        assert_eq!(after[DATASTORE], datastore);
    }
}

#[test]
fn a_claims_labels_follow_it_and_outlast_it() {
    let before = json!({CLAIM_LABELS: r#"{"app":"db"}"#});
    let cases = [
        (
            json!({"app": "db", "cns.vmware.com/volume-ownership": "vm-owned"}),
            Value::Null,
        ),
        (
            json!({"app": "web"}),
            json!({CLAIM_LABELS: r#"{"app":"web"}"#}),
        ),
        (json!({}), json!({})),
        (json!({"app": "x".repeat(LONGEST_LABELS)}), json!({})),
    ];
    for (labels, after) in cases {
        let claim = object(json!({"metadata": {"labels": labels}}));
        assert_eq!(written(&before, Some(&claim), None), after);
    }
    assert_eq!(written(&before, None, None), Value::Null);
}

#[test]
fn the_mode_is_the_specs_and_is_not_set_while_observing() {
    let mut pv = pv(&json!({}));
    (pv.metadata.labels).insert(VOLUME_MODE.to_owned(), "Filesystem".to_owned());
    assert_eq!(markers_of(&pv, None, None, Mode::Observe), None);
    let patch = markers_of(&pv, None, None, Mode::Enforce).unwrap();
    assert_eq!(patch.result().label(VOLUME_MODE), Some("Block"));
}
