//! The planner's table: each case is one change to a plain world, and the step that must follow.

mod worlds;

use std::time::Duration;

use serde_json::json;
use volwarden_shared::{Key, Mode, markers::group as markers};

use self::worlds::{GIB, abandoned, at, cut, fresh, outline, preprovisioned, published};
use super::{Step, plan};
use crate::groups::{
    problem::Problem,
    slots::Keeper,
    world::{Cns, Memory, World},
};
use crate::protection::Protection;

/// A name, a change, and the start of the next step as [`outline`] tells it.
type Case = (&'static str, fn(&mut World), &'static str);

fn check(start: fn() -> World, cases: &[Case]) {
    for (name, change, expected) in cases {
        let mut world = start();
        change(&mut world);
        let step = outline(&world);
        assert!(
            step.starts_with(expected),
            "{name}: expected {expected:?}, planned {step:?}"
        );
    }
}

fn down() -> Cns {
    Cns::Unknown("it is down".into())
}

#[test]
#[rustfmt::skip]
fn every_member_is_checked_before_any_is_cut() {
    check(fresh, &[
        ("all is well", |_| {}, "cut 1"),
        ("no finalizer on the group yet", |w| w.group.as_mut().unwrap().metadata.finalizers.clear(), "rest"),
        ("the group is gone", |w| w.group = None, "report its VolumeGroupSnapshot shop/nightly is gone"),
        ("and that is said once", |w| { w.group = None; w.run_next_step(); }, "rest"),
        ("the group is terminating", |w| w.group.as_mut().unwrap().metadata.deletion_timestamp = Some(at(1)), "rest"),
        ("no field for the pairs", |w| w.storage.list_field = None, "report the VolumeGroupSnapshotContent CRD"),
        ("no volumes", |w| w.storage.members.clear(), "report the content names no volume"),
        ("no class", |w| w.class = Err(Problem::NoClass("x".into())), "report class \"x\""),
        ("matchExpressions", |w| {
            let spec = json!({"source": {"selector": {"matchExpressions": [{}]}}});
            w.group = serde_json::from_value(json!({"metadata": w.group.take().unwrap().metadata, "spec": spec})).unwrap();
        }, "report the snapshot controller ignores matchExpressions"),
        ("missing", |w| w.cns(1, Cns::Absent), "report claim shop/b is missing"),
        ("a file volume", |w| w.cns(1, Cns::File), "report claim shop/b is a file volume"),
        ("in-tree", |w| w.storage.members[1].volume = "[ds] b.vmdk".into(), "report claim shop/b is an in-tree"),
        ("unknown is not missing", |w| w.cns(1, down()), "report vCenter cannot tell"),
        ("about to leave CNS", |w| w.storage.members[1].protection = Protection::Held, "report claim shop/b is out of CNS"),
        ("its record is blank or missing", |w| w.storage.members[1].protection = Protection::Unrecorded, "report a VM may have the disk of claim shop/b"),
        ("marked, and back in CNS", |w| w.storage.members[1].protection = Protection::Marked, "cut 1"),
        ("marked, and not in CNS", |w| { w.storage.members[1].protection = Protection::Marked; w.cns(1, Cns::Absent); }, "report a VM may have"),
        ("one slot left", |w| (0..2).for_each(|_| w.take_foreign(1)), "cut 1"),
        ("at its limit", |w| (0..3).for_each(|_| w.take_foreign(1)), "report claim shop/b already has the 3"),
        ("another group may take the last slot", |w| { (0..2).for_each(|_| w.take_foreign(1)); w.block(1).rivals = 1; }, "poll"),
        ("another group's unrecorded snapshot", |w| {
            w.take_foreign(1);
            w.block(1).unrecorded = std::mem::take(&mut w.block(1).snapshots);
        }, "report CNS took snapshot b+other0"),
        ("attached", |w| w.block(1).attached = true, "report claim shop/b is attached"),
        ("attached, per volume", |w| { w.block(1).attached = true; w.per_volume(); }, "cut 1"),
        ("attached, alone", |w| { w.block(0).attached = true; w.only_a(); }, "cut 1"),
        ("attached is told last", |w| { w.block(0).attached = true; w.cns(1, Cns::File); }, "report claim shop/b is a file"),
        ("the same error is not written twice", |w| { w.cns(1, Cns::File); w.run_next_step(); }, "poll"),
        ("observe mode", |w| w.mode = Mode::Observe, "report Volwarden would take 2"),
        ("deleted while vCenter is down", |w| {
            w.content.metadata.finalizers.push(markers::CONTENT_FINALIZER.into());
            w.delete_the_group("Delete");
            w.cns(0, down());
        }, "release"),
    ]);
}

#[test]
#[rustfmt::skip]
fn no_attempt_starts_past_the_deadline() {
    check(fresh, &[
        ("within the default", |w| { w.fail_with("full"); w.now = at(599); }, "cut 1"),
        ("past the default", |w| { w.fail_with("full"); w.now = at(600); }, "report gave up after 10m"),
        ("past the class's", |w| {
            w.fail_with("full");
            w.class.as_mut().unwrap().deadline = Some(Duration::from_secs(5));
        }, "report gave up after 5s, the class's `deadline`; delete the group and create it again. The last failure: full"),
        ("a first try", |w| w.now = at(9000), "report gave up after 10m"),
        ("the content came late", |w| w.group.as_mut().unwrap().metadata.creation_timestamp = Some(at(-540)), "report gave up after 10m"),
        ("it passed while vCenter was read", |w| w.storage.read_until = at(600), "report gave up after 10m"),
        ("giving up is final", |w| w.fail_with("gave up after 5s"), "rest"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_attempt_is_published_whole_or_abandoned() {
    check(cut, &[
        ("whole", |_| {}, "publish"),
        ("whole, past the deadline", |w| { w.fail_with("slow"); w.now = at(700); }, "publish"),
        ("whole, though a reply was lost", |w| w.cut().in_doubt = true, "publish"),
        ("a member was refused", |w| w.block(1).snapshots.clear(), "advance to 2"),
        ("a member vanished", |w| w.cns(1, Cns::Absent), "advance to 2"),
        ("a member was cut twice", |w| w.take(1, 1), "advance to 2"),
        ("another content's snapshot is not ours", |w| { w.block(1).snapshots.clear(); w.take_foreign(1); }, "advance to 2"),
        ("unknown decides nothing", |w| w.cns(1, down()), "report vCenter cannot tell"),
        ("the group was deleted meanwhile", |w| w.delete_the_group("Retain"), "advance to 2"),
        ("the class was deleted meanwhile", |w| w.class = Err(Problem::NoClass("x".into())), "advance to 2"),
        ("attached meanwhile", |w| w.block(1).attached = true, "advance to 2"),
        ("attached and detached meanwhile", |w| w.block(1).detached_at = Some(at(56)), "advance to 2"),
        ("detached before", |w| w.block(1).detached_at = Some(at(40)), "publish"),
        ("too long ago to know of detaches", |w| w.now = at(4000), "advance to 2"),
        ("attached, per volume", |w| { w.block(1).attached = true; w.per_volume(); }, "publish"),
        ("after a crash, one volume is adopted", |w| { w.only_a(); w.restart(); }, "publish"),
        ("after a crash, per volume is adopted", |w| { w.per_volume(); w.restart(); }, "publish"),
        ("after a crash, nobody saw that all stayed detached", World::restart, "advance to 2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_call_that_may_still_land_is_waited_for() {
    check(cut, &[
        ("just now", World::lose_the_call_for_b, "poll"),
        ("even by a deletion", |w| { w.lose_the_call_for_b(); w.delete_the_group("Delete"); }, "poll"),
        ("settled", |w| { w.lose_the_call_for_b(); w.now = at(90); }, "advance to 2"),
        ("a task runs", |w| { w.lose_the_call_for_b(); w.now = at(90); w.storage.tasks_running = true; }, "poll"),
        ("some task always runs", |w| { w.lose_the_call_for_b(); w.now = at(660); w.storage.tasks_running = true; }, "advance to 2"),
    ]);
}

#[test]
fn a_rollback_deletes_then_reports_then_tries_again() {
    let mut world = abandoned();
    world.take_foreign(0);
    let steps = [(); 4].map(|()| world.run_next_step());
    let report =
        "report CNS did not snapshot volume \"b\", so the whole attempt was rolled back: full";
    assert_eq!(steps, ["delete a+s1.", report, "tidy", "cut 2"]);
}

#[test]
#[rustfmt::skip]
fn an_abandoned_attempt_is_never_adopted() {
    check(abandoned, &[
        ("it became whole after all", |w| w.take(1, 1), "delete a+s1 b+s1."),
        ("under Retain too", |w| w.delete_the_group("Retain"), "delete a+s1."),
        ("in observe mode", |w| w.mode = Mode::Observe, "report Volwarden would delete 1"),
        ("unknown holds the finalizer", |w| { w.cns(0, down()); w.delete_the_group("Delete"); }, "report vCenter cannot tell"),
        ("so does a disk that CNS forgot", |w| {
            (0..3).for_each(|_| drop(w.run_next_step()));
            w.cns(0, Cns::Forgotten);
            w.delete_the_group("Delete");
        }, "report claim shop/a is missing from CNS, so"),
        ("our labels were removed", |w| w.content.metadata.labels.clear(), "advance to 2"),
        ("retries pause", |w| { (0..3).for_each(|_| drop(w.run_next_step())); w.now = at(59); }, "poll"),
    ]);
}

#[test]
fn a_snapshot_that_cns_failed_to_record_is_named_and_ends_the_retries() {
    let mut world = cut();
    world.block(1).snapshots.clear();
    world.cut().unrecorded = vec!["b+ghost".into()];
    assert_eq!(world.run_next_step(), "advance to 2");
    world.memory = Memory::default();
    assert_eq!(world.run_next_step(), "delete a+s1.");
    assert!(
        world
            .run_next_step()
            .starts_with("report CNS took snapshot b+ghost")
    );
    assert_eq!([(); 2].map(|()| world.run_next_step()), ["tidy", "rest"]);
}

#[test]
fn a_publication_has_every_field_and_the_skew() {
    let Step::Publish(publication) = plan(&cut()) else {
        panic!("it was not published")
    };
    let (field, pairs) = publication.list.unwrap();
    let entry = |volume: &str, second: i64| {
        json!({
            "volumeHandle": volume,
            "snapshotHandle": format!("{volume}+s1"),
            "creationTime": at(second).as_nanosecond(),
            "readyToUse": true,
            "restoreSize": GIB,
        })
    };
    assert_eq!(
        pairs.spelled_as(field),
        json!([entry("a", 55), entry("b", 56)])
    );
    assert_eq!(
        (publication.group_handle.as_str(), publication.created),
        ("groupsnapshot-g", at(55))
    );
    let tidied = published().content.metadata;
    assert_eq!(tidied.annotation(markers::SKEW), Some("1000ms"));
    assert_eq!(tidied.annotation(markers::BEING_CREATED), None);
}

#[test]
#[rustfmt::skip]
fn a_published_group_is_never_rolled_back() {
    check(published, &[
        ("at rest", |_| {}, "rest"),
        ("the group is gone, under Retain", |w| { w.group = None; w.content.spec.deletion_policy = "Retain".into(); }, "rest"),
        ("the group is gone, under Delete", |w| w.group = None, "report its VolumeGroupSnapshot shop/nightly is gone"),
        ("that is said once", |w| { w.group = None; w.run_next_step(); }, "rest"),
        ("and withdrawn under Retain", |w| { w.group = None; w.run_next_step(); w.content.spec.deletion_policy = "Retain".into(); }, "publish"),
        ("our labels were removed", |w| w.content.metadata.labels.clear(), "rest"),
        ("the list was erased", |w| w.content.status.pairs.0.clear(), "publish"),
        ("the status was erased", |w| w.content.status = fresh().content.status, "publish"),
        ("the list and a snapshot are gone", |w| { w.content.status.pairs.0.clear(); w.block(1).snapshots.clear(); }, "rest"),
        ("the attempt label was forged", |w| drop(w.content.metadata.labels.insert(markers::ATTEMPT.into(), "9".into())), "rest"),
        ("an abandoned call landed late", |w| {
            w.content.metadata.labels.insert(markers::ATTEMPT.into(), "2".into());
            w.take(1, 0);
        }, "delete b+s0."),
        ("the error of a sweep that has since succeeded", |w| {
            w.content.metadata.labels.insert(markers::ATTEMPT.into(), "2".into());
            w.content.status.pairs.0.clear();
            for member in 0..2 {
                w.block(member).snapshots.clear();
                w.take(member, 2);
            }
            w.run_next_step();
            assert_eq!(outline(w), "rest");
            w.fail_with("locked");
        }, "publish"),
        ("one may yet land", |w| {
            w.content.metadata.labels.insert(markers::ATTEMPT.into(), "2".into());
            w.memory.doubted_at = Some(at(30));
        }, "poll"),
    ]);
}

#[test]
#[rustfmt::skip]
fn deletion_goes_by_the_content_alone() {
    fn deleted() -> World {
        let mut world = published();
        world.delete_the_group("Delete");
        world
    }
    check(deleted, &[
        ("only its own", |w| w.take_foreign(0), "delete a+s1 b+s1."),
        ("one is gone already", |w| w.block(0).snapshots.clear(), "delete b+s1."),
        ("all are gone", |w| drop(w.run_next_step()), "release"),
        ("an erased list", |w| w.content.status.pairs.0.clear(), "delete a+s1 b+s1."),
        ("a forged list", |w| { w.take_foreign(0); w.content.status.pairs.0[0].snapshot_handle = "a+other1".into(); }, "delete a+s1 b+s1."),
        ("Retain", |w| w.delete_the_group("Retain"), "release"),
        ("the group still uses it", |w| w.content.metadata.annotations.clear(), "rest"),
        ("the group vanished without a word", |w| { w.content.metadata.annotations.clear(); w.group = None; }, "delete a+s1 b+s1."),
        ("observe mode", |w| w.mode = Mode::Observe, "report Volwarden would delete 2"),
        ("unknown is not gone", |w| { w.run_next_step(); w.cns(1, down()); }, "report vCenter cannot tell"),
        ("CNS forgot a volume", |w| { w.run_next_step(); w.cns(1, Cns::Forgotten); }, "report claim shop/b is missing from CNS, so"),
        ("no datastore has its disk", |w| { w.run_next_step(); w.cns(1, Cns::Absent); }, "release"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_preprovisioned_group_is_checked_and_never_cut() {
    check(preprovisioned, &[
        ("all exist", |_| {}, "publish"),
        ("before it is bound", |w| { w.group = None; w.content.spec.group.uid.clear(); }, "publish"),
        ("its group is gone", |w| { w.run_next_step(); w.group = None; }, "report its VolumeGroupSnapshot shop/nightly is gone"),
        ("which Retain withdraws", |w| { w.run_next_step(); w.group = None; w.run_next_step(); w.content.spec.deletion_policy = "Retain".into(); }, "publish"),
        ("ready", |w| drop(w.run_next_step()), "rest"),
        ("no handles", |w| w.give(&[]), "report the content names no"),
        ("malformed", |w| w.give(&["a"]), "report \"a\" is not of the form"),
        ("not in CNS", |w| w.give(&["a+other0", "b+none"]), "report CNS has no snapshot \"b+none\""),
        ("unknown", |w| w.cns(0, down()), "report vCenter cannot tell"),
        ("Delete takes only those named", |w| { w.run_next_step(); w.delete_the_group("Delete"); }, "delete a+other0."),
        ("Retain", |w| { w.run_next_step(); w.delete_the_group("Retain"); }, "release"),
        ("never accepted", |w| w.delete_the_group("Delete"), "release"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_ready_preprovisioned_group_ties_its_members() {
    fn ready() -> World {
        let mut world = preprovisioned();
        world.run_next_step();
        world
    }
    check(ready, &[
        ("the handle comes first", |w| { w.import(None, None); w.import(None, Some(&[])); }, "tie handle handle."),
        ("a snapshot that was there before", |w| w.import(Some("old"), Some(&["other"])), "tie owner."),
        ("tied", |w| { w.import(Some("old"), Some(&["g"])); w.import(Some("old"), None); }, "rest"),
        ("another group's", |w| w.import(Some("new"), Some(&[])), "rest"),
        ("no group to own it yet", |w| { w.import(Some("old"), Some(&[])); w.group = None; w.content.spec.group.uid.clear(); }, "rest"),
        ("observe mode", |w| { w.import(None, None); w.mode = Mode::Observe; }, "rest"),
    ]);
}

#[test]
fn the_limits_error_says_how_to_remove_each_snapshot() {
    let mut world = fresh();
    world.fill(&[
        Keeper::Object {
            kind: "volumesnapshot",
            key: Key::new("shop", "daily"),
        },
        Keeper::Retained {
            kind: "volumesnapshotcontent",
            name: "kept".into(),
        },
        Keeper::None,
    ]);
    let told = outline(&world);
    let ways: Vec<_> = told.split_once("them: ").unwrap().1.split("; ").collect();
    assert_eq!(
        ways,
        [
            "other0 with `kubectl -n shop delete volumesnapshot daily`",
            "other1, which volumesnapshotcontent kept retains, with `govc volume.snapshot.rm other1 b`",
            "other2 (\"groupsnapshot-cc-1-b\"), which only CNS has, with `govc volume.snapshot.rm other2 b`",
        ]
    );
}
