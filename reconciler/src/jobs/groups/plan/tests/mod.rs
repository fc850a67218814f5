//! The planner's table: each case is one change to a plain world, and the step that must follow.

mod attached;

use std::time::Duration;

use itertools::Itertools;
use jiff::Timestamp;
use serde_json::{from_value, json};
use volwarden_shared::api::FreezeStep;
use volwarden_shared::markers::group::{self as markers, BEING_DELETED};
use volwarden_shared::views::group::{CutMethod, GroupParameters, ListField};
use volwarden_shared::{Key, Mode, Verb};
use volwarden_vsphere::{MoRef, RunningTask, Snapshot};

use crate::jobs::groups::effects;
use crate::jobs::groups::imported::Imported;
use crate::jobs::groups::memory::{Cut, Memory, Miss};
use crate::jobs::groups::plan::plan;
use crate::jobs::groups::problem::{Name, Problem};
use crate::jobs::groups::record::{Record, handle};
use crate::jobs::groups::step::{Publication, Step};
use crate::jobs::groups::world::{Block, Cns, Member, Settings, Storage, World};
use crate::runner::Effect;
use crate::volume::slots::Keeper;
use crate::volume::{Action, Fact, Protection};

/// A name, a change, and the start of the next step as [`outline`] tells it.
type Case = (&'static str, fn(&mut World), &'static str);

fn check(start: fn() -> World, cases: &[Case]) {
    for (name, change, expected) in cases {
        let mut world = start();
        change(&mut world);
        let step = outline(&world);
        assert!(step.starts_with(expected), "{name}: planned {step:?}");
    }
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
        ("unknown is not missing", |w| w.cut_off(1), "report vCenter cannot tell"),
        ("about to leave CNS", |w| w.storage.members[1].protection = Protection::Held, "report claim shop/b is out of CNS"),
        ("its record is blank or missing", |w| w.storage.members[1].protection = Protection::Unrecorded, "report a VM may have the disk of claim shop/b"),
        ("marked, and back in CNS", |w| w.storage.members[1].protection = Protection::Marked, "cut 1"),
        ("marked, and not in CNS", |w| { w.storage.members[1].protection = Protection::Marked; w.cns(1, Cns::Absent); }, "report a VM may have"),
        ("one slot left", |w| (0..2).for_each(|_| w.take_foreign(1)), "cut 1"),
        ("at its limit", |w| (0..3).for_each(|_| w.take_foreign(1)), "report claim shop/b already has the 3"),
        ("another group may take the last slot", |w| { (0..2).for_each(|_| w.take_foreign(1)); w.block(1).rivals = 1; }, "poll"),
        ("another group's unrecorded snapshot", |w| { w.take_foreign(1); w.block(1).unrecorded = std::mem::take(&mut w.block(1).snapshots); }, "report CNS took snapshot b+other0"),
        ("attached", |w| w.block(1).consumers = 1, "report claim shop/b is attached"),
        ("attached, per volume", |w| { w.block(1).consumers = 1; w.per_volume(); }, "cut 1"),
        ("attached, alone", |w| { w.block(0).consumers = 1; w.only_a(); }, "cut 1"),
        ("attached is told last", |w| { w.block(0).consumers = 1; w.cns(1, Cns::File); }, "report claim shop/b is a file"),
        ("the same error is not written twice", |w| { w.cns(1, Cns::File); w.run_next_step(); }, "poll"),
        ("another's task holds a member", |w| w.hold(1, false), "poll"),
        ("observe mode", |w| w.mode = Mode::Observe, "report Volwarden would take 2"),
        ("deleted while vCenter is down", |w| { w.give_it_our_finalizer(); w.delete_the_group("Delete"); w.cut_off(0); }, "release"),
    ]);
}

#[test]
#[rustfmt::skip]
fn no_attempt_starts_past_the_deadline() {
    check(fresh, &[
        ("within the default", |w| { w.fail_with("full"); w.now = at(599); }, "cut 1"),
        ("past the default", |w| { w.fail_with("full"); w.now = at(600); }, "report gave up after 10m"),
        ("past the class's", |w| { w.fail_with("full"); w.class.as_mut().unwrap().deadline = Some(Duration::from_secs(5)); }, "report gave up after 5s, the class's `deadline`; delete the group and create it again. The last failure: full"),
        ("a first try", |w| w.now = at(9000), "report gave up after 10m"),
        ("the content came late", |w| w.group.as_mut().unwrap().metadata.creation_timestamp = Some(at(-540)), "report gave up after 10m"),
        ("it passed while vCenter was read", |w| w.storage.read_until = at(600), "report gave up after 10m"),
        ("an earlier release gave up", |w| w.fail_with("gave up after 5s"), "label as given up"),
        ("giving up is final", |w| { w.fail_with("gave up after 5s"); w.run_next_step(); }, "rest"),
        ("whatever replaces the message", |w| { w.fail_with("gave up after 5s"); w.run_next_step(); w.fail_with("locked"); }, "report gave up"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_attempt_is_published_whole_or_abandoned() {
    check(cut, &[
        ("whole", |_| {}, "publish"),
        ("whole, past the deadline", |w| { w.fail_with("slow"); w.now = at(700); }, "publish"),
        ("whole, though a reply was lost", |w| w.miss_b(Miss::InDoubt(None)), "publish"),
        ("a member was refused", |w| w.block(1).snapshots.clear(), "advance to 2"),
        ("a member vanished", |w| w.cns(1, Cns::Absent), "advance to 2"),
        ("a member was cut twice", |w| w.take(1, 1), "advance to 2"),
        ("another content's snapshot is not ours", |w| { w.block(1).snapshots.clear(); w.take_foreign(1); }, "advance to 2"),
        ("unknown decides nothing", |w| w.cut_off(1), "report vCenter cannot tell"),
        ("the group was deleted meanwhile", |w| w.delete_the_group("Retain"), "advance to 2"),
        ("the class was deleted meanwhile", |w| w.class = Err(Problem::NoClass("x".into())), "advance to 2"),
        ("attached meanwhile", |w| w.block(1).consumers = 1, "advance to 2"),
        ("attached and detached meanwhile", |w| w.block(1).detached_at = Some(at(56)), "advance to 2"),
        ("detached before", |w| w.block(1).detached_at = Some(at(40)), "publish"),
        ("too long ago to know of detaches", |w| w.now = at(4000), "advance to 2"),
        ("attached, per volume", |w| { w.block(1).consumers = 1; w.per_volume(); }, "publish"),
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
        ("settled", |w| { w.lose_the_call_for_b(); w.scan(90, None); }, "advance to 2"),
        ("a task runs", |w| { w.lose_the_call_for_b(); w.scan(90, Some(70)); }, "poll"),
        ("for hours", |w| { w.lose_the_call_for_b(); w.scan(9000, Some(70)); }, "report vCenter task task-1"),
        ("some task always runs", |w| { w.lose_the_call_for_b(); w.scan(99, Some(90)); }, "advance to 2"),
        ("the tasks cannot be read", |w| {
            w.lose_the_call_for_b();
            w.now = at(9000);
            w.storage.unwatched.insert(String::new(), Fact::Unknown("it is down".into()));
        }, "report vCenter cannot tell"),
        ("its stored task runs", |w| { w.block(1).snapshots.clear(); w.hold(1, true); }, "poll"),
        ("for hours too", |w| { w.lose_the_call_for_b(); w.scan(9000, None); w.hold(1, true); }, "report vCenter task task-2"),
        ("and then ends", |w| {
            w.lose_the_call_for_b();
            for id in ["a", "b"] { w.memory.note(&id.into(), Action::Snapshot, &Ok(None), at(61)); }
        }, "advance to 2"),
        ("another's task holds up no publication", |w| w.hold(1, false), "publish"),
    ]);
}

#[test]
fn a_rollback_deletes_then_reports_then_tries_again() {
    let mut world = abandoned();
    world.take_foreign(0);
    let steps = [(); 4].map(|()| world.run_next_step());
    let report =
        "report CNS did not snapshot claim shop/b, so the whole attempt was rolled back: full";
    assert_eq!(steps, ["delete a+s1.", report, "tidy", "cut 2"]);
}

#[test]
#[rustfmt::skip]
fn an_abandoned_attempt_is_never_adopted() {
    check(abandoned, &[
        ("it became whole after all", |w| w.take(1, 1), "delete a+s1 b+s1."),
        ("under Retain too", |w| w.delete_the_group("Retain"), "delete a+s1."),
        ("in observe mode", |w| w.mode = Mode::Observe, "report Volwarden would delete 1"),
        ("unknown holds the finalizer", |w| { w.cut_off(0); w.delete_the_group("Delete"); }, "report vCenter cannot tell"),
        ("so does a disk that CNS forgot", |w| {
            (0..3).for_each(|_| drop(w.run_next_step())); w.cns(0, Cns::Forgotten); w.delete_the_group("Delete");
        }, "report claim shop/a is missing from CNS, so"),
        ("our labels were removed", |w| w.content.metadata.labels.clear(), "advance to 2"),
        ("retries pause", |w| { (0..3).for_each(|_| drop(w.run_next_step())); w.now = at(59); }, "poll"),
    ]);
}

#[test]
fn a_snapshot_that_cns_failed_to_record_is_named_and_ends_the_retries() {
    let mut world = cut();
    world.block(1).snapshots.clear();
    world.miss_b(Miss::Unrecorded("b+ghost".into(), "failed".into()));
    assert_eq!(world.run_next_step(), "advance to 2");
    world.memory = Memory::default();
    assert_eq!(world.run_next_step(), "delete a+s1.");
    let report = world.run_next_step();
    assert!(report.starts_with("report CNS took snapshot b+ghost"));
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
            "volumeHandle": volume, "snapshotHandle": format!("{volume}+s1"),
            "creationTime": at(second).as_nanosecond(), "readyToUse": true, "restoreSize": 1 << 30,
        })
    };
    let expected = json!([entry("a", 55), entry("b", 56)]);
    assert_eq!(pairs.spelled_as(field), expected);
    assert_eq!(publication.group_handle, "groupsnapshot-g");
    assert_eq!(publication.created, at(55));
    let planned = effects::of(&cut(), plan(&cut()));
    let tidied = json!({"metadata": {
        "labels": {markers::ATTEMPT_STATE: markers::PUBLISHED},
        "annotations": {markers::SKEW: "1000ms", markers::BEING_CREATED: null},
    }});
    let last = planned.stages[0].chains[0].effects.last();
    assert!(matches!(last, Some(Effect::Write(it)) if it.verb == Verb::Patch(tidied)));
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
        ("and writing it had no effect", |w| { w.content.status.pairs.0.clear(); w.memory.last = Some(plan(w)); }, "pause"),
        ("the status was erased", |w| w.content.status = fresh().content.status, "publish"),
        ("the list and a snapshot are gone", |w| { w.content.status.pairs.0.clear(); w.block(1).snapshots.clear(); }, "rest"),
        ("the attempt label was forged", |w| w.label(markers::ATTEMPT, "9"), "rest"),
        ("an abandoned call landed late", |w| { w.label(markers::ATTEMPT, "2"); w.take(1, 0); }, "delete b+s0."),
        ("the error of a sweep that has since succeeded", |w| {
            w.label(markers::ATTEMPT, "2");
            w.content.status.pairs.0.clear();
            for member in 0..2 { w.block(member).snapshots.clear(); w.take(member, 2); }
            w.run_next_step();
            assert_eq!(outline(w), "rest");
            w.fail_with("locked");
        }, "publish"),
        ("one may yet land", |w| { w.label(markers::ATTEMPT, "2"); w.memory.doubted_at = Some(at(30)); }, "poll"),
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
        ("a task holds one", |w| w.hold(1, false), "poll"),
        ("CNS refused", |w| w.memory.undeleted = Some(("b".into(), "locked".into())), "report CNS did not delete snapshot b+s1: locked"),
        ("it had no effect", |w| w.memory.last = Some(plan(w)), "report CNS did not delete snapshot a+s1: it is still listed"),
        ("one is gone already", |w| w.block(0).snapshots.clear(), "delete b+s1."),
        ("all are gone", |w| drop(w.run_next_step()), "release"),
        ("an erased list", |w| w.content.status.pairs.0.clear(), "delete a+s1 b+s1."),
        ("a forged list", |w| { w.take_foreign(0); w.content.status.pairs.0[0].snapshot_handle = "a+other1".into(); }, "delete a+s1 b+s1."),
        ("Retain", |w| w.delete_the_group("Retain"), "release"),
        ("the group still uses it", |w| w.content.metadata.annotations.clear(), "rest"),
        ("the group vanished without a word", |w| { w.content.metadata.annotations.clear(); w.group = None; }, "delete a+s1 b+s1."),
        ("observe mode", |w| w.mode = Mode::Observe, "report Volwarden would delete 2"),
        ("unknown is not gone", |w| { w.run_next_step(); w.cut_off(1); }, "report vCenter cannot tell"),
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
        ("unknown", |w| w.cut_off(0), "report vCenter cannot tell"),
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
        ("the handle comes first", |w| { w.import(None, None); w.import(None, Some(&[])); }, "tie VolumeSnapshotContent VolumeSnapshotContent."),
        ("a snapshot that was there before", |w| w.import(Some("old"), Some(&["other"])), "tie VolumeSnapshot."),
        ("tied", |w| { w.import(Some("old"), Some(&["g"])); w.import(Some("old"), None); }, "rest"),
        ("another group's", |w| w.import(Some("new"), Some(&[])), "rest"),
        ("no group to own it yet", |w| { w.import(Some("old"), Some(&[])); w.group = None; w.content.spec.group.uid.clear(); }, "rest"),
        ("a stub, whose group never comes", |w| { w.import(None, Some(&[])); w.group = None; w.content.spec.group.uid.clear(); }, "rest"),
        ("observe mode", |w| { w.import(None, None); w.mode = Mode::Observe; }, "rest"),
    ]);
}

#[test]
fn the_limits_error_says_how_to_remove_each_snapshot() {
    let mut world = fresh();
    (0..3).for_each(|_| world.take_foreign(1));
    world.block(1).keepers = vec![
        Keeper::Object("volumesnapshot", Key::new("shop", "daily")),
        Keeper::Retained("volumesnapshotcontent", "kept".into()),
        Keeper::None,
    ];
    let told = outline(&world);
    let ways: Vec<_> = told.split_once("them: ").unwrap().1.split("; ").collect();
    let expected = [
        "other0 with `kubectl -n shop delete volumesnapshot daily`",
        "other1, which volumesnapshotcontent kept retains, with `govc volume.snapshot.rm other1 b`",
        "other2 (\"groupsnapshot-cc-1-b\"), which only CNS has, with `govc volume.snapshot.rm other2 b`",
    ];
    assert_eq!(ways, expected);
}

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds).unwrap()
}

/// A minute-old content of the detached volumes `a` and `b`, with nothing done yet.
fn fresh() -> World {
    let content = json!({
        "metadata": {"name": "content", "uid": "c", "creationTimestamp": at(0)},
        "spec": {
            "deletionPolicy": "Delete",
            "volumeGroupSnapshotRef": {"namespace": "shop", "name": "nightly", "uid": "g"},
            "source": {"volumeHandles": ["a", "b"]},
        },
    });
    let group = json!({"metadata": {"uid": "g", "finalizers": [markers::FINALIZER]}});
    let member = |volume: &str| Member {
        volume: volume.into(),
        name: Name::Claim(Key::new("shop", volume)),
        source: None,
        protection: Protection::None,
        holder: None,
        running: None,
        is_moving: false,
        cns: Cns::Block(Block {
            capacity_bytes: 1 << 30,
            limit: 3,
            ..Block::default()
        }),
    };
    World {
        now: at(60),
        mode: Mode::Enforce,
        settings: Settings {
            enabled: true,
            concurrency: 16.try_into().unwrap(),
            settle_time: Duration::from_secs(30),
            agent: false,
        },
        group_version: Some("v1"),
        content: from_value(content).unwrap(),
        group: from_value(group).unwrap(),
        class: Ok(GroupParameters::default()),
        imported: Vec::new(),
        freezes: Vec::new(),
        storage: Storage {
            members: vec![member("a"), member("b")],
            list_field: Some(ListField::InfoList),
            ..Storage::default()
        },
        memory: Memory::default(),
    }
}

/// This process has just cut both volumes.
fn cut() -> World {
    let mut world = fresh();
    world.run_next_step();
    world.take(0, 1);
    world.take(1, 1);
    world.memory.cut = Some(Cut {
        attempt: 1,
        started: Some(at(50)),
        ended: at(59),
        ..Cut::default()
    });
    world
}

/// The first attempt was abandoned, and its snapshot of `a` is still there.
fn abandoned() -> World {
    let mut world = cut();
    world.block(1).snapshots.clear();
    world.miss_b(Miss::Refused("full".into()));
    world.run_next_step();
    world
}

fn published() -> World {
    let mut world = cut();
    world.run_next_step();
    world.run_next_step();
    world
}

fn preprovisioned() -> World {
    let mut world = fresh();
    world.take_foreign(0);
    world.take_foreign(0);
    world.give_it_our_finalizer();
    world.content.spec.source.volume_handles.clear();
    world.give(&["a+other0"]);
    world
}

impl World {
    fn block(&mut self, member: usize) -> &mut Block {
        match &mut self.storage.members[member].cns {
            Cns::Block(block) => block,
            other => panic!("{other:?} is not a block volume"),
        }
    }

    fn give_it_our_finalizer(&mut self) {
        self.content.metadata.finalizers = vec![markers::CONTENT_FINALIZER.into()];
    }

    fn label(&mut self, name: &str, value: &str) {
        let labels = &mut self.content.metadata.labels;
        labels.insert(name.into(), value.into());
    }

    fn cns(&mut self, member: usize, cns: Cns) {
        self.storage.members[member].cns = cns;
    }

    fn cut_off(&mut self, member: usize) {
        self.cns(member, Cns::Unknown("it is down".into()));
    }

    fn miss_b(&mut self, miss: Miss) {
        let cut = self.memory.cut.as_mut().unwrap();
        cut.misses.insert("b".into(), miss);
    }

    /// Makes it `now`, with a scan that shows a task that was absent at that second, if one is given.
    fn scan(&mut self, now: i64, absent_at: Option<i64>) {
        self.now = at(now);
        let task = |second| RunningTask {
            id: MoRef::new("Task", "task-1"),
            absent_at: Some(at(second)),
            first_seen: at(now),
        };
        let tasks = Fact::Known(absent_at.map(task).into_iter().collect());
        self.storage.unwatched.insert(String::new(), tasks);
    }

    fn hold(&mut self, member: usize, is_own: bool) {
        let operation = json!({
            "volumeID": "", "action": "Snapshot", "owner": "", "vcenter": "", "task": "task-2", "sentAt": at(50),
        });
        self.storage.members[member].running = Some((from_value(operation).unwrap(), is_own));
    }

    /// Adds a snapshot that is described as this content's and attempt's.
    fn add(&mut self, member: usize, id: &str, uid: &str, attempt: u32) {
        let volume = self.storage.members[member].volume.clone();
        self.block(member).snapshots.push(Snapshot {
            id: id.into(),
            description: format!("groupsnapshot-{uid}-{attempt}-{volume}"),
            created: at(55 + i64::try_from(member).unwrap()),
            volume,
        });
    }

    fn take(&mut self, member: usize, attempt: u32) {
        self.add(member, &format!("s{attempt}"), "c", attempt);
    }

    fn take_foreign(&mut self, member: usize) {
        let id = format!("other{}", self.block(member).snapshots.len());
        self.add(member, &id, "cc", 1);
    }

    fn give(&mut self, handles: &[&str]) {
        let given = json!({"volumeGroupSnapshotHandle": "old", "volumeSnapshotHandles": handles});
        self.content.spec.source.preprovisioned = from_value(given).unwrap();
    }

    /// Adds a member's content with this group handle, and its snapshot if that has these owners.
    fn import(&mut self, handle: Option<&str>, owners: Option<&[&str]>) {
        let content = json!({"status": {"volumeGroupSnapshotHandle": handle}});
        let owner = |uid| json!({"uid": uid});
        let owners = owners.map(|uids| uids.iter().map(owner).collect_vec());
        let snapshot = owners.map(|owners| json!({"metadata": {"ownerReferences": owners}}));
        let (content, snapshot) = from_value(json!([content, snapshot])).unwrap();
        self.imported.push(Imported { content, snapshot });
    }

    fn per_volume(&mut self) {
        self.class.as_mut().unwrap().method = CutMethod::PerVolume;
    }

    fn only_a(&mut self) {
        self.content.spec.source.volume_handles.pop();
        self.storage.members.pop();
    }

    fn restart(&mut self) {
        self.memory = Memory::default();
        self.memory.inherit(&self.content, at(60));
    }

    fn lose_the_call_for_b(&mut self) {
        self.block(1).snapshots.clear();
        self.restart();
    }

    fn delete_the_group(&mut self, policy: &str) {
        self.content.spec.deletion_policy = policy.into();
        let meta = &mut self.content.metadata;
        meta.deletion_timestamp = Some(at(60));
        meta.annotations.insert(BEING_DELETED.into(), "yes".into());
    }

    fn fail_with(&mut self, message: &str) {
        self.content.status.error = from_value(json!({"message": message})).unwrap();
    }

    /// Plays the next step, except that a cut takes no snapshot, and tells it.
    fn run_next_step(&mut self) -> String {
        let (step, told) = (plan(self), outline(self));
        match step {
            Step::Cut(patch, _) | Step::Mark(patch) => {
                self.content.metadata = patch.result().clone();
            }
            Step::Report(problem) => self.fail_with(&problem.to_string()),
            Step::Delete(doomed) => {
                for member in 0..self.storage.members.len() {
                    let snapshots = &mut self.block(member).snapshots;
                    snapshots.retain(|snapshot| !doomed.contains(snapshot));
                }
            }
            Step::Publish(publication) => {
                let status = &mut self.content.status;
                (status.group_handle, status.ready_to_use) = (publication.group_handle, true);
                status.pairs = publication.list.unwrap_or_default().1;
            }
            Step::Finish(_) => self.label(markers::ATTEMPT_STATE, markers::PUBLISHED),
            Step::Thaw(_) => {
                (self.freezes.iter_mut()).for_each(|it| it.object.spec.step = FreezeStep::Release);
            }
            Step::Discard(done) => self.freezes.retain(|it| !done.contains(&it.object)),
            Step::Tie(_) | Step::Poll | Step::NoEffect | Step::Rest => {}
        }
        told
    }
}

/// The next step in a few words. The planner sees storage only where the job would have read it.
fn outline(world: &World) -> String {
    let mut world = world.clone();
    if !world.needs_vcenter() {
        world.storage = Storage::default();
    }
    let (meta, giving_up) = (&world.content.metadata, world.content.giving_up());
    match plan(&world) {
        Step::Cut(intent, _) => format!("cut {}", intent.result().label(markers::ATTEMPT).unwrap()),
        Step::Thaw(freezes) => format!("thaw {}", freezes.len()),
        Step::Discard(freezes) => format!("discard {}", freezes.len()),
        Step::Publish(Publication {
            proof: Some(proof), ..
        }) => format!("publish as {}", proof.consistency),
        Step::Publish(_) => "publish".into(),
        Step::Delete(doomed) => format!("delete {}.", doomed.iter().map(handle).join(" ")),
        Step::Report(problem) => format!("report {problem}"),
        Step::Tie(ties) => format!("tie {}.", ties.iter().map(|it| it.kind.name).join(" ")),
        Step::Finish(_) => "tidy".into(),
        Step::NoEffect => "pause".into(),
        Step::Poll => "poll".into(),
        Step::Rest => "rest".into(),
        Step::Mark(patch) if patch.result().finalizers != meta.finalizers => "release".into(),
        Step::Mark(patch) if Some(&patch) == giving_up.as_ref() => "label as given up".into(),
        Step::Mark(patch) => match patch.result().label(markers::ATTEMPT) {
            attempt if attempt == meta.label(markers::ATTEMPT) => "tidy".into(),
            attempt => format!("advance to {}", attempt.unwrap()),
        },
    }
}
