//! Reviews that the API server would not send, and objects that no schema has checked.

use serde_json::{Value, json};
use volwarden_policy::{Finding, Review, ReviewError, Rule};

use crate::harness::{Admission, case, review};
use crate::table::Table;

fn validate(body: &str) -> Result<Vec<Finding>, ReviewError> {
    let admission = Admission::new(&Table::at("v1"), "");
    admission
        .policy
        .validate(&Review::open(body.as_bytes())?, &admission.cluster)
}

fn review_with(name: &str, request: &Value) -> String {
    let mut review = review(case(&Table::at("v1"), name));
    json_patch::merge(&mut review["request"], request);
    review.to_string()
}

#[test]
fn a_malformed_review_keeps_its_uid_if_it_has_one() {
    let vm = r#""kind": {"group": "vmoperator.vmware.com", "kind": "VirtualMachine"}"#;
    let bodies = [
        (String::new(), None, "EOF"),
        ("[]".to_owned(), None, "a JSON object"),
        (
            r#"{"kind": "AdmissionReview"}"#.to_owned(),
            None,
            "request.uid is missing",
        ),
        (
            r#"{"request": {"uid": 7}}"#.to_owned(),
            None,
            "expected a string",
        ),
        (
            r#"{"request": {"kind": 7, "uid": "u"}}"#.to_owned(),
            Some("u"),
            "request.kind",
        ),
        (
            format!(r#"{{"request": {{"uid": "u", {vm}, "object": {{"#),
            Some("u"),
            "EOF",
        ),
        (
            format!(r#"{{"request": {{"uid": "u", {vm}, "operation": "UPDATE"}}}}"#),
            Some("u"),
            "oldObject",
        ),
        (
            format!(r#"{{"request": {{"uid": "u", {vm}, "operation": 7}}}}"#),
            Some("u"),
            "expected",
        ),
    ];
    for (body, expected_uid, expected_cause) in bodies {
        let Err(ReviewError::Malformed { uid, cause }) = validate(&body) else {
            panic!("{body} passed for a review");
        };
        assert_eq!(uid.as_deref(), expected_uid, "{body}");
        assert!(cause.contains(expected_cause), "{body}: {cause}");
    }
}

#[test]
fn a_field_of_the_wrong_type_is_named() {
    let body = review_with(
        "a new VM names that claim",
        &json!({"object": {"spec": {"volumes": "data"}}}),
    );
    assert_eq!(
        validate(&body).unwrap_err().to_string(),
        r#"cannot read this VirtualMachine: spec.volumes: invalid type: string "data", expected a sequence"#
    );
}

#[test]
fn wrong_types_get_no_dangerous_write_through() {
    let garbled = json!({"object": {"spec": 7, "status": {"volumeSnapshotInfoList": 7}}});
    let broken = |name| validate(&review_with(name, &garbled)).unwrap()[0].rule;
    assert_eq!(
        broken("a user changes a disk's path"),
        Rule::VolumeInfoWriter
    );
    assert_eq!(broken("the list is removed"), Rule::GroupPairsImmutable);
    assert_eq!(broken("a user labels one"), Rule::FreezeSpecWriter);
    assert_eq!(broken("the reconciler reports"), Rule::FreezeStatusWriter);

    let table = Table::at("v1");
    let mut replace = review(case(&table, "a terminating VM keeps its hold"));
    replace["request"]["object"]["spec"] = json!(7);
    assert_eq!(Admission::new(&table, "").mutate(&mut replace).len(), 1);
}

#[test]
fn deep_nesting_is_skipped_or_refused_without_using_the_stack() {
    let deep = "[".repeat(500_000) + &"]".repeat(500_000);
    let nested =
        |name, object| review_with(name, &json!({"object": object})).replace(r#""DEEP""#, &deep);

    let unread = nested(
        "a new VM names that claim",
        json!({"spec": {"other": "DEEP"}}),
    );
    assert_eq!(validate(&unread).unwrap()[0].rule, Rule::VmClaimHeld);
    let size = json!({"spec": {"resources": {"requests": {"storage": "DEEP"}}}});
    let error = validate(&nested("a claim grows while a VM holds it", size)).unwrap_err();
    assert!(error.to_string().contains("recursion limit"), "{error}");
}

#[test]
fn a_byte_that_is_not_text_changes_no_verdict() {
    let note = json!({"object": {"metadata": {"annotations": {"note": "^"}}}});
    let body = review_with("a new VM names that claim", &note);
    let body: Vec<_> = (body.bytes())
        .map(|byte| if byte == b'^' { 0xff } else { byte })
        .collect();
    let Admission {
        policy, cluster, ..
    } = Admission::new(&Table::at("v1"), "");
    let findings = policy.validate(&Review::open(&body).unwrap(), &cluster);
    assert_eq!(findings.unwrap()[0].rule, Rule::VmClaimHeld);
}

#[test]
fn a_kind_of_another_group_passes_whatever_its_name() {
    let body = review_with(
        "a new VM names that claim",
        &json!({"kind": {"group": "kubevirt.io"}}),
    );
    assert_eq!(validate(&body).unwrap(), []);
}

#[test]
fn commas_in_text_and_lists_that_no_rule_reads_change_no_verdict() {
    let padding = json!({
        "metadata": {"annotations": {"note": ",".repeat(150_000)}},
        "spec": {"unread": vec![0; 150_000]},
    });
    let padded = json!({"object": padding, "oldObject": padding});
    for (name, rule) in [
        ("a claim grows while a VM holds it", Rule::ClaimHeld),
        ("a held claim loses its finalizer", Rule::MarkersProtected),
        ("a user turns ownership off", Rule::VmOwnershipImmutable),
    ] {
        assert_eq!(validate(&review_with(name, &padded)).unwrap()[0].rule, rule);
    }
}

#[test]
fn an_object_with_too_many_entries_can_only_shrink() {
    let with = |count| json!({"metadata": {"finalizers": vec!["a"; count]}});
    let is_refused = |name, request: Value| {
        let judged = validate(&review_with(name, &request));
        matches!(judged, Err(ReviewError::TooLarge { .. }))
    };
    let (large, larger) = (with(100_001), with(100_002));
    let vm = "other fields are free";
    assert!(!is_refused(
        vm,
        json!({"object": with(99_000), "oldObject": with(99_000)})
    ));
    assert!(is_refused(vm, json!({"object": large})));
    assert!(is_refused(
        vm,
        json!({"object": larger, "oldObject": large})
    ));
    assert!(!is_refused(
        vm,
        json!({"object": large, "oldObject": larger})
    ));
    assert!(is_refused(
        "the list is removed",
        json!({"object": large, "oldObject": larger})
    ));
    assert!(!is_refused(
        "deleting an attached claim",
        json!({"oldObject": large})
    ));
    assert!(!is_refused(
        "the reconciler removes the finalizer",
        json!({"object": large})
    ));
    assert!(!is_refused(
        "a Pod names a held claim",
        json!({"object": large})
    ));
}
