//! Each case spoils a healthy cluster in one way.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};
use volwarden_shared::{
    Key,
    api::{FullSync, Pass},
    conditions::Condition,
    views::{Attachment, Claim},
};

use super::{
    checks::diagnose,
    dry_runs::DryRun,
    facts::{Facts, Leader},
    finding::Severity::{self, Early, Failed, Ok, Skipped, Warning},
    report,
};
use crate::{
    events::Event,
    release::Component,
    volumes::tests::{
        attachment, failed_pass, inventory, parse, protected_claim, record, vm, without_its_policy,
    },
};

/// What is spoiled, the one check that then speaks up, its severity, and words of its cause or remedy.
type Case = (fn(&mut Facts), &'static str, Severity, &'static str);

fn minute(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

fn healthy() -> Facts {
    let component = |name: &str, arguments: &str| Component {
        key: Key::new("ns", name),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        wanted: 2,
        ready: 2,
        account: name.to_owned(),
        arguments: arguments.split(' ').map(str::to_owned).collect(),
    };
    let mut full_sync = FullSync::default();
    full_sync.status.last_pass = Some(Pass::default());
    full_sync.status.conditions = ["Configured", "Connected", "Synced"]
        .map(|kind| Condition::new(kind, true, kind, ""))
        .into();
    Facts {
        now: minute(60),
        reconciler: component(
            "reconciler",
            "--ownership=true --sync=true --groups=true --vcenter-secret=csi/conf",
        ),
        webhook: Some(component("webhook", "--mode=enforce")),
        leader: Some(Leader {
            since: minute(30),
            alive: true,
            ..Leader::default()
        }),
        full_syncs: vec![full_sync],
        inventory: inventory(None, &[]),
        ..Facts::default()
    }
}

fn say(facts: &mut Facts, kind: &str, holds: bool, reason: &str) {
    let conditions = &mut facts.full_syncs[0].status.conditions;
    conditions.retain(|condition| condition.kind != kind);
    conditions.push(Condition::new(kind, holds, reason, reason));
}

fn webhook(facts: &mut Facts) -> &mut Component {
    facts.webhook.as_mut().unwrap()
}

fn rival_wrote(facts: &mut Facts, at: Timestamp) {
    let other_writer = Some(("syncer".to_owned(), at));
    facts.inventory.attachments.push(Arc::new(Attachment {
        other_writer,
        ..Attachment::default()
    }));
}

fn disk_unlisted(facts: &mut Facts) {
    let mut attachment = Attachment::default();
    let condition = Condition::new("UnlistedDisk", true, "UnlistedDisk", "\"data\": why");
    attachment.status.conditions.push(condition);
    facts.inventory.attachments.push(Arc::new(attachment));
}

fn hold_refused(facts: &mut Facts) {
    let said = [("VolumeAttached", false, "AttachFailed", "HoldRefused: no")];
    facts.inventory = inventory(None, &[attachment("db", true, Some(&said))]);
}

fn group_crd(facts: &mut Facts, lists: &[&str]) {
    let versions = lists.iter().enumerate().map(|(index, list)| {
        let schema = json!({"openAPIV3Schema": {"properties": {"status": {"properties": {*list: {}}}}}});
        json!({"name": format!("v{index}"), "served": true, "storage": index == 0, "schema": schema})
    });
    facts.group_crd = Arc::into_inner(parse(
        json!({"spec": {"versions": versions.collect::<Vec<_>>()}}),
    ));
}

fn lossy(facts: &mut Facts) {
    group_crd(
        facts,
        &["volumeSnapshotInfoList", "volumeSnapshotHandlePairList"],
    );
}

fn check(cases: &[Case]) {
    for (spoil, check, severity, words) in cases {
        let mut facts = healthy();
        spoil(&mut facts);
        let findings = diagnose(Some(&facts));
        let text = report(&findings).plain();
        let mut troubles = findings
            .iter()
            .filter(|finding| !matches!(finding.severity, Ok | Skipped));
        assert!(
            troubles.clone().all(|finding| !finding.remedy.is_empty()),
            "{text}"
        );
        assert!(
            troubles.all(|finding| finding.check == *check && finding.severity == *severity),
            "{words}:\n{text}"
        );
        let mut expected = findings
            .iter()
            .filter(|finding| finding.check == *check && finding.severity == *severity);
        assert!(
            expected.any(|it| format!("{} {}", it.message, it.remedy).contains(words)),
            "{words}:\n{text}"
        );
    }
}

#[test]
#[rustfmt::skip]
fn faults_of_the_install_are_named() {
    check(&[
        (|_| {}, "install", Ok, "enforce mode"),
        (|f| f.reconciler.version = "0.0.1".into(), "install", Warning, "install version 0.0.1"),
        (|f| f.other_releases.push("old".into()), "install", Failed, "namespace old"),
        (|f| f.unserved.push("FullSync"), "install", Failed, "no CRD for FullSync"),
        (|f| f.webhook = None, "webhook", Failed, "helm upgrade"),
        (|f| f.missing_configurations.push("Mutating"), "webhook", Failed, "no Mutating"),
        (|f| f.webhook_dry_run = DryRun::Failed("timeout".into()), "webhook", Failed, "network policies"),
        (|f| f.webhook_dry_run = DryRun::Failed("x509: expired".into()), "webhook", Failed, "caBundle"),
        (|f| f.webhook_dry_run = DryRun::Impossible("forbidden".into()), "webhook", Skipped, "forbidden"),
        (|f| webhook(f).ready = 0, "webhook", Failed, "describe pods"),
        (|f| webhook(f).ready = 1, "webhook", Warning, "1 of 2"),
        (|f| (f.reconciler.ready, f.reconciler.wanted) = (0, 0), "reconciler", Failed, "kubectl scale"),
        (|f| f.leader = None, "reconciler", Early, "none leads"),
        (|f| f.leader = Some(Leader::default()), "reconciler", Early, "silent for 60m"),
    ]);
}

#[test]
#[rustfmt::skip]
fn faults_of_vcenter_are_named_once() {
    check(&[
        (|f| f.full_syncs.clear(), "vcenter", Early, "has not reported"),
        (|f| f.full_syncs[0].status.conditions.clear(), "vcenter", Early, "has not answered"),
        (|f| say(f, "Configured", false, "Invalid"), "vcenter", Failed, "correct Secret csi/conf"),
        (|f| say(f, "Configured", false, "ClusterIdChanged"), "vcenter", Failed, "confirm the new one"),
        (|f| say(f, "Connected", false, "Untrusted"), "vcenter", Failed, "thumbprint"),
        (|f| say(f, "Connected", false, "Unreachable"), "vcenter", Failed, "vCenter is up"),
        (|f| { say(f, "Connected", false, "LoginRefused"); say(f, "Synced", false, "PassFailed") }, "vcenter", Failed, "password in Secret csi/conf"),
        (|f| { say(f, "Connected", false, "Unreachable"); f.reconciler.arguments.clear() }, "vcenter", Skipped, "it is off"),
        (|f| say(f, "Synced", false, "PassFailed"), "sync", Early, "missing privilege"),
        (|f| say(f, "Synced", false, "VolumesFailed"), "sync", Warning, "lists each"),
        (|f| say(f, "Synced", false, "Drifted"), "sync", Ok, "Drifted"),
        (|f| say(f, "ClusterIdSuspect", true, "ManyOrphans"), "sync", Warning, "ManyOrphans"),
    ]);
}

#[test]
#[rustfmt::skip]
fn faults_of_ownership_are_named() {
    check(&[
        (|f| f.unserved.push("VirtualMachine"), "vm-operator", Failed, "install VM Operator"),
        (|f| f.hold_dry_run = DryRun::Failed("no".into()), "vm-operator", Failed, "add system:serviceaccount:ns:reconciler to"),
        (|f| f.hold_dry_run = DryRun::Impossible("no VM".into()), "vm-operator", Skipped, "no VM"),
        (hold_refused, "volumes", Warning, "1 blocked, such as shop/data"),
        (disk_unlisted, "attachments", Warning, "\"data\": why"),
        (|f| rival_wrote(f, minute(55)), "attachments", Failed, "syncer wrote"),
        (|f| rival_wrote(f, minute(45)), "attachments", Ok, "no other"),
        (|f| { rival_wrote(f, minute(55)); f.leader.as_mut().unwrap().since = minute(56) }, "attachments", Ok, "no other"),
        (|f| f.rival_events.push(Event { at: minute(59), message: "syncer".into(), ..Event::default() }), "attachments", Failed, "syncer"),
        (|f| f.probe_results = Arc::into_inner(parse(json!({"data": {"b": "id kept"}}))), "probe", Ok, "build b gives"),
        (|f| f.probe_results = Arc::into_inner(parse(json!({"data": {"b": "id lost"}}))), "probe", Warning, "id lost"),
        (|f| f.probe_claim = Some(Claim::default()), "probe", Warning, "ownership.probe.storageClass"),
        (|f| f.inventory = inventory(Some(record("TRANSFERRING_TO_CSI", "db", "DiskLost")), &[]), "volumes", Failed, "explain data -n shop"),
        (|f| f.inventory = inventory(Some(record("TRANSFERRING_TO_VM", "db", "Attaching")), &[]), "volumes", Ok, "1 out of CNS"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_volume_that_is_broken_or_unknown_is_never_healthy() {
    fn owned(facts: &mut Facts) {
        facts.inventory = inventory(Some(record("VM_MANAGED", "db", "Attached")), &[]);
    }
    check(&[
        (|f| f.inventory.claims = Some(vec![protected_claim()]), "volumes", Early, "shop/data is RecordMissing"),
        (|f| f.inventory.full_syncs = Some(vec![failed_pass("DiskNotFound")]), "volumes", Failed, "shop/data is DiskNotFound"),
        (|f| { owned(f); f.reconciler.arguments.remove(0); f.inventory.reconcilers = Some(vec![f.reconciler.clone()]) }, "volumes", Failed, "is OwnershipOff"),
        (|f| { owned(f); f.inventory.vms.push(vm("db", "other", "")) }, "volumes", Early, "is HoldMissing"),
        (|f| f.inventory.records.push(record("TRANSFERRING_TO_CSI", "db", "VmUnreadable")), "volumes", Warning, "about VmUnreadable"),
        (|f| f.inventory.records.push(without_its_policy()), "volumes", Warning, "no policy"),
        (|f| f.inventory.records.push(record("CSI_MANAGED", "", "Abandoned")), "volumes", Warning, "1 abandoned"),
        (|f| f.inventory.claims = None, "volumes", Warning, "may not list"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_vm_operator_needs_is_checked() {
    fn capability(facts: &mut Facts, activated: bool) {
        let supervisor = json!({"supports_shared_disks_with_VM_service_VMs": {"activated": activated}});
        facts.capabilities = Arc::into_inner(parse(json!({"status": {"supervisor": supervisor}})));
    }
    fn asks_for_a_claim(facts: &mut Facts) {
        let spec = json!({"volumes": [{"persistentVolumeClaim": {"claimName": "data"}}]});
        facts.inventory.vms.push(parse(json!({"spec": spec, "status": {"instanceUUID": "u"}})));
    }
    check(&[
        (|_| {}, "vm-operator", Skipped, "is unknown"),
        (|f| capability(f, true), "vm-operator", Ok, "is on"),
        (|f| capability(f, false), "vm-operator", Failed, "is off"),
        (|f| f.unserved.push("CnsNodeVmAttachment"), "vm-operator", Failed, "no CRD for CnsNodeVmAttachment"),
        (asks_for_a_claim, "vm-operator", Early, "has written no BatchAttachment"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_group_with_no_content_and_a_content_with_no_group_fail() {
    fn groups(facts: &mut Facts, snapshots: Value, contents: Value) {
        group_crd(facts, &["volumeSnapshotInfoList"]);
        facts.groups.snapshots = serde_json::from_value(snapshots).unwrap();
        facts.groups.contents = serde_json::from_value(contents).unwrap();
        facts.groups.classes = serde_json::from_value(json!([{"metadata": {"name": "theirs"}, "driver": "other"}])).unwrap();
    }
    fn failed(class: &str) -> Value {
        json!([{"metadata": {"uid": "g"}, "spec": {"volumeGroupSnapshotClassName": class}, "status": {"error": {"message": "no claim matches"}}}])
    }
    fn content(is_ready: bool) -> Value {
        let spec = json!({"driver": "csi.vsphere.vmware.com", "volumeGroupSnapshotRef": {"uid": "g"}});
        json!([{"metadata": {"name": "left"}, "spec": spec, "status": {"readyToUse": is_ready}}])
    }
    check(&[
        (|f| groups(f, failed("typo"), json!([])), "groups", Failed, "no claim matches"),
        (|f| groups(f, failed("theirs"), json!([])), "groups", Ok, "served as"),
        (|f| groups(f, json!([]), content(false)), "groups", Failed, "delete volumegroupsnapshotcontent left"),
        (|f| groups(f, json!([]), content(true)), "groups", Ok, "served as"),
        (|f| groups(f, json!([{"metadata": {"uid": "g"}}]), content(false)), "groups", Ok, "served as"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_missing_agent_and_an_overdue_freeze_are_named() {
    fn agents(facts: &mut Facts, ready: &[&str], needed: &[&str]) {
        facts.reconciler.arguments.push("--agent=true".into());
        facts.agents.ready = ready.iter().map(ToString::to_string).collect();
        facts.agents.needed = needed.iter().map(ToString::to_string).collect();
    }
    fn class(facts: &mut Facts, driver: &str, consistency: &str) {
        let class = json!({"metadata": {"name": "live"}, "driver": driver, "parameters": {"consistency": consistency}});
        facts.groups.classes.push(serde_json::from_value(class).unwrap());
    }
    fn freeze(facts: &mut Facts, created: i64, phase: &str) {
        let request = json!({"group": "shop/nightly", "content": "", "contentUID": "", "attempt": 1, "freeze": true, "timeoutMillis": 30_000, "volumes": []});
        let spec = json!({"nodeName": "a", "step": "Release", "request": request});
        let freeze = json!({"metadata": {"name": "left", "creationTimestamp": minute(created)}, "spec": spec, "status": {"phase": phase}});
        facts.agents.freezes.push(serde_json::from_value(freeze).unwrap());
    }
    const OURS: &str = volwarden_shared::markers::DRIVER;
    check(&[
        (|f| class(f, OURS, "frozen"), "agent", Failed, "class live cannot freeze"),
        (|f| class(f, OURS, "per-volume"), "agent", Skipped, "it is off"),
        (|f| class(f, "other", "frozen"), "agent", Skipped, "it is off"),
        (|f| { class(f, OURS, "frozen"); agents(f, &["a", "b"], &["a"]) }, "agent", Ok, "ready on 2"),
        (|f| agents(f, &["a"], &["a", "b"]), "agent", Early, "such as b"),
        (|f| agents(f, &[], &[]), "agent", Early, "enforce=privileged"),
        (|f| { agents(f, &[], &[]); f.agents.is_partial = true }, "agent", Warning, "may not list"),
        (|f| { agents(f, &[], &[]); f.unserved.push("VolumeFreeze") }, "agent", Failed, "no CRD"),
        (|f| { agents(f, &["a"], &["a"]); freeze(f, 50, "Held") }, "agent", Failed, "shop/nightly may still be frozen on node a"),
        (|f| freeze(f, 50, "Held"), "agent", Failed, "delete volumefreeze left"),
        (|f| { agents(f, &["a"], &["a"]); freeze(f, 60, "Held") }, "agent", Ok, "ready on 1"),
        (|f| { agents(f, &["a"], &["a"]); freeze(f, 50, "Released") }, "agent", Ok, "ready on 1"),
    ]);
}

#[test]
fn a_refused_hold_shows_the_missing_privilege_to_someone_who_cannot_try_it() {
    let mut facts = Facts {
        hold_dry_run: DryRun::Impossible(String::new()),
        ..healthy()
    };
    hold_refused(&mut facts);
    let findings = diagnose(Some(&facts));
    assert!(
        findings
            .iter()
            .any(|it| it.fails() && it.remedy.contains("PRIVILEGED_USERS"))
    );
}

#[test]
#[rustfmt::skip]
fn a_lossy_group_crd_fails_only_where_its_rule_was_relaxed() {
    check(&[
        (|f| group_crd(f, &["volumeSnapshotInfoList"]), "groups", Ok, "served as v0"),
        (|f| group_crd(f, &["other"]), "groups", Warning, "v8.2 or later"),
        (lossy, "groups", Warning, "stop serving v1"),
        (|f| { lossy(f); f.reconciler.arguments.push("--mode=observe".into()) }, "groups", Warning, "in enforce mode"),
        (|f| { lossy(f); webhook(f).arguments.push("--rule=group-class=off".into()) }, "groups", Warning, "denies such writes"),
        (|f| { lossy(f); webhook(f).arguments.push("--rule=group-lossy-version=warn".into()) }, "groups", Failed, "not enforced"),
    ]);
}

#[test]
#[rustfmt::skip]
fn only_a_confirmed_error_fails_and_only_a_whole_audit_is_healthy() {
    use crate::findings::{Audited, tests::{audited, could_not, dismissed, finding, unconfirmed}};
    let error = || finding("missing-disk", &json!({"claim": "shop/data"}));
    for (audited, words, summary) in [
        (audited(&[]), "with no finding", "Healthy: 0 failed, 0 warned."),
        (audited(&[error()]), "Remedy: mend missing-disk", "Not healthy: 1 failed, 0 warned."),
        (audited(&[dismissed(error())]), "1 dismissed finding", "Healthy: 0 failed, 0 warned."),
        (audited(&[finding("datastore-full", &json!({}))]), "saw datastore-full", "Healthy: 0 failed, 1 warned."),
        (audited(&[unconfirmed(error())]), "of claim shop/data", "Not known to be healthy: 0 failed, 1 warned."),
        (could_not("missing-disk", &json!({})), "no answer", "Not known to be healthy: 0 failed, 1 warned."),
        (Audited::default(), "no audit has ended", "Not known to be healthy: 0 failed, 1 warned."),
    ] {
        let mut facts = Facts { audited, ..healthy() };
        facts.reconciler.arguments.push("--audit=true".into());
        let text = report(&diagnose(Some(&facts))).plain();
        assert!(text.contains(words) && text.lines().last() == Some(summary), "{text}");
    }
    assert!(report(&diagnose(Some(&healthy()))).plain().contains("not audited"));
}

#[test]
fn a_cluster_without_volwarden_is_not_healthy() {
    let expected = "\
FAIL  install  no Deployment of Volwarden's reconciler is in this cluster
               Remedy: install the chart, or check --context

Not healthy: 1 failed, 0 warned.";
    assert_eq!(report(&diagnose(None)).plain(), expected);
}
