//! Verdicts, and the settings that change them.

use serde_json::{Value, json};
use volwarden_policy::{Jobs, Rule};
use volwarden_shared::markers::vm::{GIVE_UP_DISKS, HOLD};

use crate::harness::{Admission, case, cluster_of, policy, review, starts};
use crate::table::Table;

const LOSSY: &str = "a label is added through v1beta1";

#[test]
fn every_case_has_the_same_verdict_at_each_version_of_the_group_api() {
    for version in ["v1", "v1beta2", "v1beta1", "v1alpha1"] {
        let table = Table::at(version);
        let mut admission = Admission::new(&table, "");
        if table.cases.iter().all(|case| case.version.is_none()) {
            admission.cluster = cluster_of(&table.world);
        }
        for case in &table.cases {
            let mut review = review(case);
            let findings = admission.admit(&mut review);
            assert_eq!(
                starts(&findings),
                case.expected(),
                "{} at {version}",
                case.name
            );
            assert!(
                case.results_in(&review["request"]["object"]),
                "{}: {review}",
                case.name
            );
            for finding in findings {
                assert!(finding.message.contains("; "), "no remedy in {finding}");
            }
        }
    }
}

#[test]
fn all_violations_come_at_once() {
    let table = Table::at("v1");
    let mut case = case(
        &table,
        "a VM gains a volume while a snapshot of it is being taken",
    )
    .clone();
    case.patch = Some(json!({
        "metadata": {"annotations": {"vmoperator.vmware.com/vm-owned-volumes": "false"}},
        "spec": {
            "currentSnapshotName": "db-sunday",
            "volumes": [{"name": "a", "persistentVolumeClaim": {"claimName": "data"}}],
        },
    }));
    let findings = Admission::new(&table, "").validate(&review(&case));
    assert_eq!(
        findings
            .iter()
            .map(|finding| finding.rule)
            .collect::<Vec<_>>(),
        [
            Rule::VmOwnershipImmutable,
            Rule::VmVolumesDuringSnapshot,
            Rule::VmRevertTargetDeleting,
            Rule::VmClaimHeld
        ]
    );
}

#[test]
fn each_rule_but_those_on_writers_can_warn_or_be_off() {
    let table = Table::at("v1");
    let observing = Admission::new(&table, "--mode observe");
    for rule in Rule::ALL {
        let broken = table.breach_of(rule.id());
        let (review, denied) = (review(broken), <[_; 2]>::from(broken.expected()).concat());
        if rule.id().ends_with("-writer") {
            assert_eq!(starts(&observing.validate(&review)), (denied, vec![]));
            continue;
        }
        let set_to =
            |action| Admission::new(&table, &format!("--rule {rule}={action}")).validate(&review);
        assert_eq!(
            starts(&observing.validate(&review)),
            (vec![], denied.clone())
        );
        assert_eq!(starts(&set_to("warn")), (vec![], denied));
        assert_eq!(set_to("off"), []);
    }
}

#[test]
fn a_bad_rule_setting_is_refused_with_the_remedy() {
    let refusal = |flags| policy(flags).unwrap_err().to_string();
    assert!(refusal("--rule volume-info-writer=off").contains("always enforced"));
    assert!(refusal("--rule freeze-spec-writer=warn").contains("always enforced"));
    assert!(refusal("--rule freeze-status-writer=off").contains("always enforced"));
    assert!(refusal("--rule claim-hold=off").contains("the rules are vm-ownership-immutable, "));
    assert!(refusal("--rule claim-held").contains("claim-held=warn"));
}

#[test]
fn the_privileged_are_whoever_the_settings_name() {
    let table = Table::at("v1");
    let denials = |flags, name| {
        Admission::new(&table, flags)
            .validate(&review(case(&table, name)))
            .len()
    };
    assert_eq!(
        denials("--privileged-user alice", "a user turns ownership off"),
        0
    );
    assert_eq!(
        denials("--privileged-group=", "a privileged user drains the VM"),
        1
    );
}

#[test]
fn a_job_that_is_off_adds_no_marker_to_a_new_object() {
    let table = Table::at("v1");
    let jobs = Jobs {
        ownership: false,
        groups: false,
    };
    let admission = Admission {
        jobs,
        ..Admission::new(&table, "")
    };
    for case in table.cases.iter().filter(|case| case.target.is_none()) {
        let edits = admission.mutate(&mut review(case));
        assert!(
            edits.iter().all(|edit| edit.verb() == "remove"),
            "{}",
            case.name
        );
    }
}

#[test]
fn whoever_gives_disks_up_is_told_which() {
    let table = Table::at("v1");
    let mut review = review(case(&table, "a privileged user gives a VM's disks up"));
    let findings = Admission::new(&table, "").admit(&mut review);
    let warning = &findings[0].message;
    assert!(
        warning.contains(r#"["archive", "data", "logs"]"#),
        "{warning}"
    );
}

#[test]
fn consent_that_was_already_there_releases_no_hold_and_the_way_out_is_named() {
    let table = Table::at("v1");
    let mut review = review(case(&table, "a privileged user gives a VM's disks up"));
    review["request"]["oldObject"]["metadata"]["annotations"][GIVE_UP_DISKS] = json!("uid-db");
    let edits = Admission::new(&table, "").mutate(&mut review);
    let annotations = &review["request"]["object"]["metadata"]["annotations"];
    assert!(annotations[HOLD].is_string() && annotations[GIVE_UP_DISKS].is_null());
    assert!(edits[0].warning().unwrap().contains("give-up-disks=uid-db"));
}

fn lossy_findings(objects: &[Value], review: &Value) -> usize {
    let admission = Admission {
        cluster: cluster_of(objects),
        ..Admission::new(&Table::at("v1"), "")
    };
    let findings = admission.validate(review);
    assert!(
        findings
            .iter()
            .all(|finding| finding.rule == Rule::GroupLossyVersion)
    );
    findings.len()
}

#[test]
fn an_old_version_is_safe_behind_a_conversion_webhook() {
    let table = Table::at("v1");
    let mut crd = Table::content_crd();
    crd["spec"]["conversion"] = json!({"strategy": "Webhook"});
    let lossy = case(&table, LOSSY);
    assert_eq!(
        lossy_findings(&[lossy.object.clone(), crd], &review(lossy)),
        0
    );
}

#[test]
fn a_list_published_just_now_is_protected_before_the_cache_has_it() {
    let table = Table::at("v1");
    let mut review = review(case(&table, LOSSY));
    review["request"]["oldObject"]["metadata"]["resourceVersion"] = json!("2");
    let cached_at = |version: &str| {
        let mut unpublished = case(&table, LOSSY).object.clone();
        json_patch::merge(
            &mut unpublished,
            &json!({"metadata": {"resourceVersion": version}, "status": null}),
        );
        lossy_findings(&[unpublished, Table::content_crd()], &review)
    };
    assert_eq!(cached_at("1"), 1);
    assert_eq!(cached_at("2"), 0);
}

#[test]
fn a_converted_request_is_judged_by_the_version_that_the_client_used() {
    let table = Table::at("v1");
    let lossy = case(&table, LOSSY);
    let mut review = review(lossy);
    review["request"]["requestKind"] = review["request"]["kind"].clone();
    review["request"]["kind"]["version"] = json!("v1beta2");
    assert_eq!(
        lossy_findings(&[lossy.object.clone(), Table::content_crd()], &review),
        1
    );
}

#[test]
fn text_from_an_object_cannot_break_a_line_or_drive_a_terminal() {
    let table = Table::at("v1");
    let mut review = review(case(&table, "a class has a misspelt parameter"));
    review["request"]["object"]["parameters"] = json!({"a\n\u{1b}[2J": "", "deadline": "\r\u{9b}"});
    let findings = Admission::new(&table, "").validate(&review);
    assert_eq!(findings.len(), 2);
    assert!(
        findings
            .iter()
            .all(|finding| !finding.to_string().contains(char::is_control))
    );
}

#[test]
fn a_volumes_snapshots_are_named_once_each_and_only_to_those_who_may_see_them() {
    let table = Table::at("v1");
    let message = |name| {
        let findings = Admission::new(&table, "").validate(&review(case(&table, name)));
        findings[0].message.clone()
    };
    let group = r#"VolumeGroupSnapshot "books-monday" of schedule "books""#;
    let growth = message("a claim grows whose volume has snapshots");
    let named =
        format!(r#"has {group}, VolumeSnapshot "by-hand", 1 in another namespace; suspend"#);
    assert!(growth.contains(&named), "{growth}");
    let deletion = message("deleting a PV whose volume carries groups");
    let named = format!("carries {group}, 1 in another namespace; ");
    assert!(deletion.contains(&named), "{deletion}");
    let deletion = message("a privileged user deletes that PV");
    let named =
        format!(r#"VolumeGroupSnapshotContent "books-audit" in namespace "bank", {group}; "#);
    assert!(deletion.contains(&named), "{deletion}");
}
