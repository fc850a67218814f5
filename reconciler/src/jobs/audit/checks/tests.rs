//! Each check over plain facts.

use std::sync::Arc;

use serde_json::json;
use volwarden_shared::api::{Check, Finding, Subject};
use volwarden_shared::views::{ReclaimPolicy, VolumePhase};
use volwarden_shared::{Key, markers};
use volwarden_vsphere::Snapshot;

use super::run;
use super::words::word;
use crate::jobs::audit::facts::{AttachmentState, Facts, Promise, Stranger};
use crate::jobs::audit::report::Certainty::{self, AtOnce, WhenSeenAfter, WhenSeenAgain};
use crate::jobs::audit::report::{MOST_FINDINGS_OF_A_CHECK, Report, unchecked};
use crate::jobs::audit::scene::{GIB, URL, denied, disk, healthy, minute, object, reading, volume};
use crate::volume::Fact;

type Change = fn(&mut Facts);

/// A fault, and what else may be so at the same time.
struct Case {
    check: Check,
    fault: Change,
    certainty: Certainty,
    /// Part of its evidence or remedy.
    says: &'static str,
    /// With any of these there is no finding, and an earlier one goes.
    excuses: &'static [Change],
    /// With any of these there is no finding, and an earlier one stays.
    doubts: &'static [Change],
}

fn scene(changes: &[Change]) -> Facts {
    let mut facts = healthy();
    for change in changes {
        change(&mut facts);
    }
    facts
}

fn stored(report: &Report) -> Vec<Finding> {
    let findings = report.found.iter().map(|(name, it)| {
        let spec = json!({"check": it.check, "subject": it.subject});
        object(json!({"metadata": {"name": name}, "spec": spec}))
    });
    findings.collect()
}

fn checks(report: &Report) -> Vec<Check> {
    report.found.values().map(|it| it.check).collect()
}

fn judge(case: &Case) {
    let (check, says) = (case.check, case.says);
    let first = run(&scene(&[case.fault]), &[]);
    assert_eq!(checks(&first), [check], "{says}");
    assert_eq!(first.unchecked().count(), 0, "{says}");
    let found = first.found.values().next().unwrap();
    assert_eq!(found.certainty, case.certainty, "{says}");
    let text = format!("{}. {}", found.evidence, found.remedy);
    assert!(text.contains(says), "{text}");

    let findings = stored(&first);
    // Whether it is found, and whether it is in doubt.
    let after = |changes: &[Change]| {
        let report = run(&scene(changes), &findings);
        let doubt = report.doubt(check, &found.subject);
        (checks(&report).contains(&check), doubt.is_some())
    };
    assert_eq!(after(&[]), (false, false), "{says}: mended");
    assert_eq!(after(&[blind]), (false, true), "{says}: blind");
    for (others, stays) in [(case.excuses, false), (case.doubts, true)] {
        for (place, other) in others.iter().enumerate() {
            let outcome = after(&[case.fault, *other]);
            assert_eq!(outcome, (false, stays), "{says}: number {place}");
        }
    }
}

fn blind(facts: &mut Facts) {
    facts.unchecked = vec![unchecked(Check::ALL, Subject::default(), "vCenter is down")];
    (facts.volume().entry, facts.volume().reading) = (Fact::Unread, None);
    facts.datastores.clear();
    facts.nodes.clear();
}

const CUT_OFF: Change = Facts::cut_off;
const IS_VMS: Change = |it| it.volume().is_vms = true;
const IS_FILE: Change = |it| it.entry().is_file = true;
const CHANGING: Change = |it| it.volume().is_changing = true;
const UNREAD: Change = |it| it.volume().reading = None;
const DISK_DENIED: Change = |it| it.reading().disk = denied();
const A_DENIED: Change = |it| *it.node("a") = denied();
const B_DENIED: Change = |it| *it.node("b") = denied();
const FORGOTTEN: Change = |it| it.volume().entry = Fact::Known(None);
const SUPERVISOR: Change = |it| it.gold().is_supervisors = true;
const REATTACHED: Change = |it| it.volume().attachments[0].state = AttachmentState::Changed;
const RELEASED: Change = |it| {
    Arc::make_mut(&mut it.volume().pv).status.phase = VolumePhase::Released;
    it.volume().claim = None;
};

fn snapshot() -> Snapshot {
    Snapshot {
        id: "s".into(),
        volume: "v".into(),
        created: minute(-5),
        ..Snapshot::default()
    }
}

fn promise(facts: &mut Facts) {
    let group = Promise::Group(Key::new("shop", "nightly"));
    let snapshots = &mut facts.snapshots;
    snapshots.ready.insert("v+s".to_owned(), [group].into());
    snapshots.named.insert("v+s".to_owned());
}

/// The listing lacks the volume's snapshots, and this is what CNS says when asked by id.
fn by_id(facts: &mut Facts, answer: Fact<Option<Vec<Snapshot>>>) {
    facts.snapshots.listed.clear();
    facts.snapshots.confirmed.insert("v".into(), answer);
}

#[test]
fn a_healthy_cluster_has_no_finding_and_nothing_unchecked() {
    let report = run(&healthy(), &[]);
    assert_eq!((report.found.len(), report.unchecked().count()), (0, 0));
}

#[test]
fn disks() {
    let cases = [
        Case {
            check: Check::MissingDisk,
            fault: |it| it.reading().disk = Fact::Known(None),
            certainty: WhenSeenAgain,
            says: "govc disk.ls -R -ds gold",
            excuses: &[IS_VMS, IS_FILE],
            doubts: &[CUT_OFF, CHANGING, UNREAD, DISK_DENIED],
        },
        Case {
            check: Check::DiesWithVm,
            fault: |it| it.disk().outlives_its_vm = false,
            certainty: AtOnce,
            says: "kubectl volwarden repair dies-with-vm-",
            excuses: &[IS_VMS, SUPERVISOR],
            doubts: &[CUT_OFF, UNREAD, DISK_DENIED],
        },
        Case {
            check: Check::ChangeTrackingMismatch,
            fault: |it| (it.disk().tracks_changes, it.vm("a").tracks_changes) = (true, true),
            certainty: AtOnce,
            says: "and the VM of node b does not",
            excuses: &[|it| it.vm("b").tracks_changes = true],
            doubts: &[B_DENIED],
        },
        Case {
            check: Check::UnregisteredDisk,
            fault: |it| {
                let mut disk = disk();
                disk.created = Some(minute(-10));
                it.strangers.push(Stranger {
                    id: "x".into(),
                    datastore_url: URL.into(),
                    reading: Some(reading(0, Fact::Known(Some(disk)))),
                });
            },
            certainty: WhenSeenAfter(minute(50)),
            says: "govc disk.ls -l -ds gold x",
            excuses: &[|it| it.strangers[0].reading = Some(reading(0, Fact::Known(None)))],
            doubts: &[
                |it| it.strangers[0].reading = None,
                |it| it.strangers[0].reading = Some(reading(0, denied())),
            ],
        },
    ];
    cases.iter().for_each(judge);
}

#[test]
fn attachments() {
    let cases = [
        Case {
            check: Check::StrayAttachment,
            fault: |it| it.volume().attachments.clear(),
            certainty: WhenSeenAgain,
            says: "Detach it with `kubectl volwarden repair stray-attachment-",
            excuses: &[IS_VMS],
            doubts: &[
                A_DENIED,
                |it| it.vm("a").is_busy = true,
                |it| it.volume().was_detached = true,
            ],
        },
        Case {
            check: Check::StrayAttachment,
            fault: |it| (it.volume().attachments, it.vm("a").is_on) = (Vec::new(), false),
            certainty: WhenSeenAgain,
            says: "govc disk.detach -vm vm-a v",
            excuses: &[],
            doubts: &[],
        },
        Case {
            check: Check::StrayAttachment,
            fault: |it| it.disk().outside_holders.push("my proxy".to_owned()),
            certainty: WhenSeenAgain,
            says: "govc disk.detach -vm 'my proxy' v",
            excuses: &[IS_VMS, SUPERVISOR, |it| {
                it.entry().is_shared_with_another_cluster = true;
            }],
            doubts: &[
                UNREAD,
                DISK_DENIED,
                |it| it.reading().at = minute(-30),
                |it| (*it.node("b"), it.disk().outside_holders) = (denied(), Vec::new()),
            ],
        },
        Case {
            check: Check::MissingAttachment,
            fault: |it| it.vm("a").volumes.clear(),
            certainty: WhenSeenAgain,
            says: "its VM \"vm-a\" lacks the disk",
            excuses: &[IS_FILE, REATTACHED, |it| {
                it.volume().attachments[0].state = AttachmentState::Waiting;
            }],
            doubts: &[A_DENIED, |it| it.vm("a").is_busy = true],
        },
        Case {
            check: Check::NodeVmDown,
            fault: |it| it.vm("a").is_on = false,
            certainty: WhenSeenAgain,
            says: "govc vm.power -on vm-a",
            excuses: &[IS_FILE, REATTACHED],
            doubts: &[A_DENIED],
        },
        Case {
            check: Check::NodeVmDown,
            fault: |it| *it.node("a") = Fact::Known(None),
            certainty: WhenSeenAgain,
            says: "kubectl taint node a node.kubernetes.io/out-of-service",
            excuses: &[|it| it.volume().attachments.clear()],
            doubts: &[A_DENIED],
        },
    ];
    cases.iter().for_each(judge);
}

#[test]
fn nodes() {
    const SNAPSHOTTED: Change = |it| {
        it.vm("a").snapshots = vec![("backup".to_owned(), Some(minute(-20)))];
        it.vm("a").snapshotted.insert("v".into());
    };
    let case = |check, fault: Change, certainty, says| Case {
        check,
        fault,
        certainty,
        says,
        excuses: &[],
        doubts: &[A_DENIED],
    };
    let cases = [
        case(
            Check::NodeVmSnapshot,
            SNAPSHOTTED,
            WhenSeenAfter(minute(100)),
            "has the snapshot \"backup\"",
        ),
        case(
            Check::NodeVmSnapshot,
            |it| {
                SNAPSHOTTED(it);
                it.volume().attachments[0].state = AttachmentState::Leaving;
            },
            WhenSeenAgain,
            "govc snapshot.remove -vm vm-a",
        ),
        case(
            Check::NodeVmSnapshot,
            |it| it.vm("a").needs_consolidation = true,
            WhenSeenAgain,
            "Consolidate",
        ),
        case(
            Check::DiskUuidOff,
            |it| it.vm("a").shows_disk_uuids = false,
            AtOnce,
            "govc vm.change -vm vm-a -e disk.EnableUUID=TRUE",
        ),
        case(
            Check::ChangeTrackingMismatch,
            |it| it.vm("a").tracks_changes = true,
            AtOnce,
            "The VM of node a tracks changed blocks, and that of node b does not",
        ),
    ];
    cases.iter().for_each(judge);
}

#[test]
fn datastores() {
    const DENIED: Change = |it| it.gold().state = denied();
    let cases = [
        Case {
            check: Check::DatastoreFull,
            fault: |it| it.gold_state().space.as_mut().unwrap().free_bytes = 4 * GIB,
            certainty: WhenSeenAgain,
            says: "less than 5% free",
            excuses: &[|it| it.gold_state().space.as_mut().unwrap().free_bytes = 10 * GIB],
            doubts: &[CUT_OFF, DENIED],
        },
        Case {
            check: Check::DatastoreUnreachable,
            fault: |it| it.gold_state().maintenance_mode = "inMaintenance".to_owned(),
            certainty: WhenSeenAgain,
            says: "is in maintenance mode",
            excuses: &[],
            doubts: &[DENIED],
        },
        Case {
            check: Check::DatastoreUnreachable,
            fault: |it| {
                let mount = &mut it.gold_state().mounts[1];
                mount.accessible = false;
                mount.inaccessible_reason = Some("PermanentDeviceLoss".to_owned());
            },
            certainty: AtOnce,
            says: "from the host of node b (PermanentDeviceLoss)",
            excuses: &[|it| it.vm("b").host = it.vm("a").host.clone()],
            doubts: &[DENIED, B_DENIED],
        },
    ];
    cases.iter().for_each(judge);
}

#[test]
fn volumes() {
    let cases = [
        Case {
            check: Check::UnhealthyVolume,
            fault: |it| it.entry().ill_health = Some("red".to_owned()),
            certainty: AtOnce,
            says: "no host reaches it",
            excuses: &[],
            doubts: &[CUT_OFF, CHANGING, FORGOTTEN],
        },
        Case {
            check: Check::UnhealthyVolume,
            fault: |it| it.entry().noncompliance = Some("outOfDate".to_owned()),
            certainty: WhenSeenAgain,
            says: "Reapply Policy",
            excuses: &[],
            doubts: &[CUT_OFF],
        },
        Case {
            check: Check::SizeMismatch,
            fault: |it| it.entry().capacity_bytes = 2 * GIB,
            certainty: WhenSeenAgain,
            says: r#"kubectl patch pvc -n shop data -p '{"spec":{"resources":{"requests":{"storage":"2048Mi"}}}}'"#,
            excuses: &[IS_FILE, |it| {
                Arc::make_mut(&mut it.volume().pv).spec.capacity.storage = json!(2 * GIB - 1000);
            }],
            doubts: &[CHANGING, FORGOTTEN, |it| {
                let claim = Arc::make_mut(it.volume().claim.as_mut().unwrap());
                claim.spec.resources.requests.storage = json!("2Gi");
            }],
        },
        Case {
            check: Check::SizeMismatch,
            fault: |it| it.entry().capacity_bytes = GIB / 2,
            certainty: WhenSeenAgain,
            says: r#"kubectl patch pv pv-v -p '{"spec":{"capacity":{"storage":"512Mi"}}}'"#,
            excuses: &[],
            doubts: &[|it| it.entry().capacity_bytes = 0],
        },
        Case {
            check: Check::ReleasedVolume,
            fault: RELEASED,
            certainty: WhenSeenAgain,
            says: "To have the driver destroy its disk",
            excuses: &[|it| {
                FORGOTTEN(it);
                it.reading().disk = Fact::Known(None);
            }],
            doubts: &[CHANGING, FORGOTTEN],
        },
    ];
    cases.iter().for_each(judge);
}

#[test]
fn snapshots() {
    const DOUBTS: &[Change] = &[
        |it| by_id(it, denied()),
        |it| by_id(it, Fact::Unread),
        |it| by_id(it, Fact::Known(None)),
    ];
    let cases = [
        Case {
            check: Check::MissingSnapshot,
            fault: |it| {
                promise(it);
                by_id(it, Fact::Known(Some(Vec::new())));
            },
            certainty: WhenSeenAgain,
            says: "kubectl delete volumegroupsnapshot -n shop nightly",
            excuses: &[|it| by_id(it, Fact::Known(Some(vec![snapshot()])))],
            doubts: DOUBTS,
        },
        Case {
            check: Check::UnknownSnapshot,
            fault: |it| it.snapshots.listed.push(snapshot()),
            certainty: WhenSeenAfter(minute(55)),
            says: "govc volume.snapshot.rm s v",
            excuses: &[promise, |it| by_id(it, Fact::Known(Some(Vec::new())))],
            doubts: DOUBTS,
        },
        Case {
            check: Check::UnknownSnapshot,
            fault: |it| by_id(it, Fact::Known(Some(vec![snapshot()]))),
            certainty: WhenSeenAfter(minute(55)),
            says: "which no content names",
            excuses: &[],
            doubts: &[|it| it.snapshots.being_cut = ["v".to_owned()].into()],
        },
    ];
    cases.iter().for_each(judge);
}

#[test]
fn a_read_that_failed_is_told_though_there_is_no_finding() {
    let cases: [(Check, Change); 6] = [
        (Check::MissingDisk, DISK_DENIED),
        (Check::StrayAttachment, B_DENIED),
        (Check::DatastoreUnreachable, |it| it.gold().state = denied()),
        (Check::MissingSnapshot, |it| {
            promise(it);
            by_id(it, denied());
        }),
        (Check::MissingSnapshot, |it| {
            promise(it);
            by_id(it, Fact::Unread);
        }),
        (Check::UnregisteredDisk, |it| {
            it.strangers.push(Stranger {
                id: "x".into(),
                datastore_url: URL.into(),
                reading: Some(reading(0, denied())),
            });
        }),
    ];
    for (check, change) in cases {
        let report = run(&scene(&[change]), &[]);
        let told: Vec<_> = report.unchecked().collect();
        assert_eq!((report.found.len(), told.len()), (0, 1), "{check}");
        assert!(told[0].checks.contains(&check), "{check}");
    }
}

#[test]
fn a_datastore_that_fails_is_one_finding_even_if_cns_no_longer_places_its_volumes() {
    for url in [URL, ""] {
        let mut facts = healthy();
        (facts.entry().ill_health, facts.entry().datastore_url) =
            (Some("red".to_owned()), url.into());
        let name = markers::persistent_volume::DATASTORE.to_owned();
        let pv = Arc::make_mut(&mut facts.volume().pv);
        pv.metadata.annotations.insert(name, "gold".to_owned());
        facts.cut_off();
        assert_eq!(checks(&run(&facts, &[])), [Check::DatastoreUnreachable]);
    }
}

#[test]
fn no_remedy_destroys_a_disk_that_something_else_needs() {
    let cases: [(Change, &str); 3] = [
        (promise, "Keep it for as long as you need"),
        (
            |it| it.entry().is_shared_with_another_cluster = true,
            "Another cluster uses the disk",
        ),
        (
            |it| {
                let spec = &mut Arc::make_mut(&mut it.volume().pv).spec;
                spec.persistent_volume_reclaim_policy = ReclaimPolicy::Delete;
            },
            "The driver should have deleted it",
        ),
    ];
    for (change, start) in cases {
        let report = run(&scene(&[RELEASED, change]), &[]);
        let remedy = &report.found.values().next().unwrap().remedy;
        assert!(remedy.starts_with(start), "{remedy}");
    }
}

#[test]
fn past_the_limit_a_mended_finding_still_goes_and_no_other_does() {
    let mut facts = healthy();
    for number in 0..MOST_FINDINGS_OF_A_CHECK + 10 {
        let mut volume = volume(&format!("w{number:03}"));
        volume.reading = Some(reading(0, Fact::Known(None)));
        facts.volumes.insert(volume.id.clone(), volume);
    }
    let first = run(&facts, &[]);
    assert_eq!(first.found.len(), MOST_FINDINGS_OF_A_CHECK);
    assert_eq!(first.unchecked().count(), 1);

    // One is mended, and one that sorts before them all is new.
    facts.volumes.insert("w000".into(), volume("w000"));
    facts.reading().disk = Fact::Known(None);
    let findings = stored(&first);
    let second = run(&facts, &findings);
    let gone = findings.iter().filter(|it| {
        !second.found.contains_key(&it.metadata.name)
            && second.doubt(it.spec.check, &it.spec.subject).is_none()
    });
    let gone: Vec<_> = gone.map(|it| it.spec.subject.volume_id.as_str()).collect();
    assert_eq!(gone, ["w000"]);
    assert_eq!(second.found.len(), MOST_FINDINGS_OF_A_CHECK - 1);
}

#[test]
fn a_name_is_one_word_of_a_command() {
    for (name, written) in [
        ("vm-1", "vm-1"),
        ("a; reboot", "'a; reboot'"),
        ("a\u{3}reboot\n", "NAME"),
    ] {
        assert_eq!(word(name), written);
    }
}
