//! A small cluster that obeys the planner's writes, so that a test can run through days of them.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde_json::{from_value, json};
use volwarden_shared::api::RunState;
use volwarden_shared::conditions::{self, Condition};
use volwarden_shared::markers::group as markers;
use volwarden_shared::views::group::{DEFAULT_DEADLINE, GroupSnapshot};
use volwarden_shared::{Mode, Verb, Write};

use super::plan;
use crate::jobs::schedules::hold::Hold;
use crate::jobs::schedules::run::Run;
use crate::jobs::schedules::world::{Member, Memory, Slots, Taken, World};
use crate::runner::{Effect, Next};
use crate::volume::Fact;

struct Scene {
    world: World,
    cns: BTreeMap<String, Slots>,
    /// Why runs fail, while they do.
    failure: Option<&'static str>,
    vcenter_is_up: bool,
    /// When each run that was ever created was due, by the end of its name.
    created: Vec<String>,
}

fn time(text: &str) -> Timestamp {
    format!("2026-{text}:00Z").parse().unwrap()
}

fn ending(name: &str) -> String {
    name.trim_start_matches("nightly-2026").to_owned()
}

impl Scene {
    /// Of the volumes `a` and `b`, at half past two in Berlin, which in June is 00:30.
    fn created_at(now: &str) -> Self {
        let schedule = json!({
            "metadata": {"namespace": "shop", "name": "nightly", "uid": "s", "creationTimestamp": time(now)},
            "spec": {"schedule": "30 2 * * *", "timeZone": "Europe/Berlin", "selector": {"matchLabels": {"app": "db"}}},
        });
        let schedule: volwarden_shared::api::GroupSnapshotSchedule = from_value(schedule).unwrap();
        let world = World {
            now: time(now),
            mode: Mode::Enforce,
            timetable: Ok(schedule.spec.timetable().unwrap()),
            schedule,
            class: Ok("frozen".into()),
            members: Err(Hold::NoClaims),
            runs: Vec::new(),
            restoring: None,
            slots: Fact::Unread,
            sources: BTreeSet::new(),
            is_name_taken: false,
            has_turn: true,
            memory: Memory::default(),
        };
        let mut scene = Self {
            world,
            cns: BTreeMap::new(),
            failure: None,
            vcenter_is_up: true,
            created: Vec::new(),
        };
        scene.select(&["a", "b"]);
        scene
    }

    /// With the groups of 2 and 3 June.
    fn with_two_groups() -> Self {
        let mut scene = Self::created_at("06-01T12:00");
        scene.pass_days(2);
        assert_eq!(scene.groups(), "0602-0030 0603-0030");
        scene
    }

    fn select(&mut self, volumes: &[&str]) {
        let member = |id: &&str| {
            let (claim, shared_with) = (format!("data-{id}"), BTreeMap::new());
            ((*id).to_owned(), Member { claim, shared_with })
        };
        self.world.members = Ok(volumes.iter().map(member).collect());
        for id in volumes {
            let (limit, setting, taken) = (3, "the-limit".to_owned(), Vec::new());
            let slots = Slots {
                limit,
                setting,
                taken,
            };
            self.cns.entry((*id).to_owned()).or_insert(slots);
        }
    }

    fn volume(&mut self, id: &str) -> &mut Slots {
        self.cns.get_mut(id).unwrap()
    }

    fn add_foreign(&mut self, id: &str, name: &str, schedule: Option<&str>) {
        let (handle, remedy) = (format!("{id}+{name}"), name.to_owned());
        let schedule = schedule.map(str::to_owned);
        self.volume(id).taken.push(Taken {
            handle,
            schedule,
            remedy,
        });
    }

    /// Performs at most so many of one round's writes, and says how many it had.
    fn round(&mut self, most: usize) -> usize {
        let world = &mut self.world;
        for run in &mut world.runs {
            let mut records = world.schedule.status.runs.iter();
            run.recorded = records.find(|it| it.uid == run.group.metadata.uid).cloned();
        }
        world.slots = match (world.needs_vcenter(), self.vcenter_is_up) {
            (false, _) => Fact::Unread,
            (true, true) => Fact::Known(self.cns.clone()),
            (true, false) => Fact::Unknown("it is down".into()),
        };
        let plan = plan(world);
        let effects = plan.chains().flat_map(|chain| &chain.effects);
        let writes: Vec<_> = effects
            .filter_map(|effect| match effect {
                Effect::Write(write) => Some(write),
                _ => None,
            })
            .collect();
        for write in writes.iter().take(most) {
            self.perform(write);
        }
        writes.len()
    }

    fn perform(&mut self, write: &Write) {
        let world = &mut self.world;
        match &write.verb {
            Verb::ReplaceStatus(status) => {
                world.schedule.status = from_value(status.clone()).unwrap();
            }
            Verb::Create(group) => {
                assert!(world.running().is_none(), "{} overlaps", write.key);
                let mut group: GroupSnapshot = from_value(group.clone()).unwrap();
                group.metadata.uid = format!("uid-{}", self.created.len());
                group.metadata.creation_timestamp = Some(world.now);
                assert!(Run::is_started_by(&world.schedule, &group));
                self.created.push(ending(&write.key.name));
                world.runs.push(Run {
                    due: world.schedule.status.starting_time.unwrap(),
                    recorded: None,
                    content: None,
                    deadline: DEFAULT_DEADLINE,
                    group,
                });
            }
            Verb::Delete { uid } => {
                assert!(write.version.is_some());
                self.delete(uid);
            }
            other => panic!("{other:?}"),
        }
    }

    fn delete(&mut self, uid: &str) {
        self.world.runs.retain(|run| run.group.metadata.uid != uid);
        for slots in self.cns.values_mut() {
            slots
                .taken
                .retain(|it| !it.handle.ends_with(&format!("+{uid}")));
        }
    }

    /// Plays the snapshot controller and the groups job.
    fn cut(&mut self) {
        let volumes: Vec<_> = self
            .world
            .members
            .iter()
            .flatten()
            .map(|it| it.0.clone())
            .collect();
        let Some(run) = self.world.runs.iter_mut().find(|run| run.content.is_none()) else {
            return;
        };
        let uid = run.group.metadata.uid.clone();
        let mut content =
            json!({"spec": {"deletionPolicy": "Delete", "source": {"volumeHandles": volumes}}});
        if let Some(message) = self.failure {
            content["metadata"] = json!({"labels": {markers::ATTEMPT_STATE: markers::GAVE_UP}});
            content["status"] = json!({"error": {"message": message}});
        } else {
            let pairs = volumes
                .iter()
                .map(|id| json!({"snapshotHandle": format!("{id}+{uid}")}));
            let pairs: Vec<_> = pairs.collect();
            content["status"] = json!({"readyToUse": true, "volumeSnapshotInfoList": pairs});
            let group = json!({"metadata": run.group.metadata, "status": {"readyToUse": true}});
            run.group = from_value(group).unwrap();
        }
        run.content = Some(from_value(content).unwrap());
        for id in volumes
            .iter()
            .filter(|_| self.failure.is_none())
            .collect::<Vec<_>>()
        {
            self.add_foreign(id, &uid, None);
            assert!(self.volume(id).taken.len() <= self.volume(id).limit);
        }
    }

    /// Takes rounds until one writes nothing.
    fn rest(&mut self) {
        assert!(
            (0..10).any(|_| self.round(usize::MAX) == 0),
            "it never rests"
        );
    }

    fn settle(&mut self) {
        self.rest();
        self.cut();
        self.rest();
    }

    /// It wakes only when the plan asks to, and then at the next half hour.
    fn pass_days(&mut self, days: i64) {
        let end = self.world.now + SignedDuration::from_hours(24 * days);
        while self.world.now < end {
            self.settle();
            let Next::After(pause) = plan(&self.world).next else {
                panic!("it would never wake");
            };
            assert!(!pause.is_zero());
            let asked = u64::try_from((self.world.now + pause).as_second()).unwrap();
            let half_hour = i64::try_from(asked.next_multiple_of(1800)).unwrap();
            self.world.now = end.min(Timestamp::from_second(half_hour).unwrap());
        }
    }

    fn groups(&self) -> String {
        let names: Vec<_> = self.world.runs.iter().map(|it| ending(it.name())).collect();
        names.join(" ")
    }

    #[track_caller]
    fn says(&self, kind: &str, reason: &str, words: &[&str]) -> &Condition {
        let found = conditions::find(&self.world.schedule.status.conditions, kind).unwrap();
        let has_words = words.iter().all(|word| found.message.contains(word));
        assert!(found.reason == reason && has_words, "{found:?}");
        found
    }
}

#[test]
fn it_runs_each_night_and_prunes_only_after_the_cut() {
    let mut scene = Scene::with_two_groups();
    scene.world.now = time("06-04T00:30");
    scene.rest();
    assert_eq!(scene.groups(), "0602-0030 0603-0030 0604-0030");
    scene.says("Ready", "Running", &["0604-0030"]);
    scene.settle();
    assert_eq!(scene.groups(), "0603-0030 0604-0030");
    let status = &scene.world.schedule.status;
    assert_eq!(status.last_successful_group, "nightly-20260604-0030");
    assert_eq!(status.next_schedule_time, Some(time("06-05T00:30")));
    assert_eq!(status.success_due_time, status.next_schedule_time);
    assert!(status.conditions.iter().all(Condition::holds));
}

#[test]
fn through_a_week_of_failures_the_good_groups_stay_and_a_success_is_owed() {
    let mut scene = Scene::with_two_groups();
    scene.failure = Some("the datastore is full");
    for day in 4..=10 {
        scene.pass_days(1);
        assert_eq!(
            scene.groups(),
            format!("0602-0030 0603-0030 06{day:02}-0030")
        );
        assert!(
            !scene
                .says("Ready", "RunFailed", &["the datastore is full"])
                .holds()
        );
        let status = &scene.world.schedule.status;
        assert_eq!(status.success_due_time, Some(time("06-04T00:30")));
        assert_eq!(status.last_successful_time, Some(time("06-03T00:30")));
    }
    scene.failure = None;
    scene.pass_days(1);
    assert_eq!(scene.groups(), "0603-0030 0611-0030");
    assert_eq!(
        scene.world.schedule.status.success_due_time,
        Some(time("06-12T00:30"))
    );
}

#[test]
fn each_night_has_one_run_through_both_changes_of_the_clocks() {
    for (from, expected) in [
        ("03-27T12:00", ["0328-0130", "0329-0100", "0330-0030"]),
        ("10-23T12:00", ["1024-0030", "1025-0030", "1026-0130"]),
    ] {
        let mut scene = Scene::created_at(from);
        // Also between its own wakes, as a new leader would look.
        for _ in 0..3 * 24 * 6 {
            scene.settle();
            scene.world.now += SignedDuration::from_mins(10);
        }
        assert_eq!(scene.created, expected);
    }
}

#[test]
fn whatever_holds_runs_back_is_followed_by_one_catch_up_and_deletes_nothing() {
    type Change = fn(&mut Scene, bool);
    let holds: [(&str, Change); 7] = [
        ("Suspended", |it, on| it.world.schedule.spec.suspend = on),
        ("Waiting", |it, on| it.world.has_turn = !on),
        ("VCenterUnknown", |it, on| it.vcenter_is_up = !on),
        ("Restoring", |it, on| {
            it.world.restoring = on.then(String::new);
        }),
        ("Observing", |it, on| {
            it.world.mode = if on { Mode::Observe } else { Mode::Enforce }
        }),
        ("BadClass", |it, on| {
            it.world.class = if on {
                Err(Hold::BadClass(String::new()))
            } else {
                Ok(String::new())
            };
        }),
        ("NoClaims", |it, on| {
            if on {
                it.world.members = Err(Hold::NoClaims);
            } else {
                it.select(&["a", "b"]);
            }
        }),
    ];
    for (reason, hold) in holds {
        let mut scene = Scene::with_two_groups();
        hold(&mut scene, true);
        scene.pass_days(3);
        scene.says("Ready", reason, &[]);
        assert_eq!(scene.groups(), "0602-0030 0603-0030", "{reason}");
        let owed = scene.world.schedule.status.success_due_time;
        assert_eq!(owed, (reason != "Suspended").then(|| time("06-04T00:30")));
        hold(&mut scene, false);
        scene.settle();
        assert_eq!(scene.created[2..], ["0606-0030"], "{reason}");
    }
}

#[test]
fn a_crash_after_any_write_neither_doubles_nor_loses_a_run() {
    for writes in 0..=2 {
        let mut scene = Scene::with_two_groups();
        scene.world.now = time("06-04T00:30");
        assert_eq!(scene.round(writes), 2);
        scene.settle();
        assert_eq!(scene.created[2..], ["0604-0030"]);
        scene.delete("uid-2");
        scene.settle();
        assert_eq!(scene.groups(), "0603-0030", "a deleted run came back");
    }
}

#[test]
fn a_run_that_is_deleted_before_it_is_recorded_does_not_come_back() {
    let mut scene = Scene::with_two_groups();
    scene.world.now = time("06-04T00:30");
    scene.round(usize::MAX);
    scene.world.memory.created = Some(scene.world.now);
    scene.delete("uid-2");
    scene.rest();
    scene.world.memory = Memory::default();
    scene.rest();
    assert_eq!(scene.created[2..], ["0604-0030"]);
}

#[test]
fn a_run_that_nothing_takes_up_fails_at_its_deadline_but_one_that_is_being_cut_does_not() {
    for (state, expected) in [
        ("", RunState::Failed),
        (markers::CUTTING, RunState::Running),
    ] {
        let mut scene = Scene::with_two_groups();
        scene.world.now = time("06-04T00:30");
        scene.rest();
        let content = json!({"metadata": {"labels": {markers::ATTEMPT_STATE: state}}});
        scene.world.runs[2].content = Some(from_value(content).unwrap());
        scene.world.now = time("06-04T00:41");
        scene.rest();
        assert_eq!(scene.world.schedule.status.runs[2].state, expected);
        scene.world.now = time("06-05T00:30");
        scene.rest();
        assert_eq!(scene.created.len() == 4, expected == RunState::Failed);
    }
}

#[test]
fn a_run_whose_name_is_taken_fails_and_touches_nothing() {
    let mut scene = Scene::with_two_groups();
    (scene.world.now, scene.world.is_name_taken) = (time("06-04T00:30"), true);
    scene.world.has_turn = false;
    scene.rest();
    scene.says("Ready", "RunFailed", &["0604-0030", "did not make"]);
    assert_eq!(scene.groups(), "0602-0030 0603-0030");
}

#[test]
fn the_last_group_of_replaced_claims_stays_and_the_runs_go_on() {
    // A volume that both have lacks a slot for a fourth group, unless its limit is higher.
    for (volumes, limit, expected) in [
        (["c", "d"], 3, "0603-0030 0607-0030 0608-0030"),
        (["a", "d"], 3, "0603-0030 0608-0030"),
        (["a", "d"], 4, "0603-0030 0607-0030 0608-0030"),
    ] {
        let mut scene = Scene::with_two_groups();
        scene.select(&volumes);
        scene.volume("a").limit = limit;
        scene.pass_days(5);
        assert_eq!(scene.groups(), expected);
        scene.says(
            "Ready",
            "Scheduled",
            &["0603-0030 is kept", "newest group of volume"],
        );
    }
}

#[test]
fn lowering_keep_deletes_the_older_group_unless_something_protects_it() {
    type Change = fn(&mut Scene);
    let cases: [(Change, bool); 9] = [
        (|_| {}, false),
        (|it| it.world.schedule.spec.keep = -1, false),
        (|it| it.world.restoring = Some("any".into()), true),
        (
            |it| it.world.sources = ["nightly-20260602-0030".into()].into(),
            true,
        ),
        (|it| it.world.mode = Mode::Observe, true),
        (|it| it.vcenter_is_up = false, true),
        (
            |it| {
                it.world.runs[0]
                    .content
                    .as_mut()
                    .unwrap()
                    .spec
                    .deletion_policy = "Retain".into();
            },
            true,
        ),
        (|it| drop(it.volume("b").taken.pop()), true),
        (|it| it.world.runs[1].content = None, true),
    ];
    for (number, (change, stays)) in cases.into_iter().enumerate() {
        let mut scene = Scene::with_two_groups();
        scene.world.schedule.spec.keep = 1;
        change(&mut scene);
        scene.rest();
        let expected = if stays {
            "0602-0030 0603-0030"
        } else {
            "0603-0030"
        };
        assert_eq!(scene.groups(), expected, "case {number}");
    }
}

#[test]
fn a_group_that_lost_a_snapshot_gives_way_before_an_older_whole_one() {
    let mut scene = Scene::with_two_groups();
    scene.volume("b").taken.pop();
    scene.pass_days(1);
    assert_eq!(scene.groups(), "0602-0030 0604-0030");
}

#[test]
fn other_snapshots_are_named_when_they_use_up_the_slots() {
    let mut scene = Scene::with_two_groups();
    scene.add_foreign("b", "veleros", None);
    scene.pass_days(2);
    let words = [
        "claim data-b",
        "raise the-limit to 4",
        "did not make: veleros",
    ];
    scene.says("EnoughSlots", "TooFewSlots", &words);
    scene.says("Ready", "NoSlot", &words);
    assert_eq!(scene.groups(), "0602-0030 0603-0030");
    scene.volume("b").limit = 4;
    scene.settle();
    assert_eq!(scene.groups(), "0603-0030 0605-0030");
    scene.says("EnoughSlots", "SlotSpare", &[]);
}

#[test]
fn another_schedule_counts_with_all_that_it_will_keep() {
    for (keeps, reason) in [(1, "SlotSpare"), (2, "TooFewSlots")] {
        let mut scene = Scene::created_at("06-01T12:00");
        scene.volume("a").limit = 4;
        scene.add_foreign("a", "first", Some("weekly"));
        let member = scene.world.members.as_mut().unwrap().get_mut("a").unwrap();
        member.shared_with.insert("weekly".into(), keeps);
        scene.rest();
        let message = &scene.says("EnoughSlots", reason, &[]).message;
        assert_eq!(message.contains("2 that schedule weekly keeps"), keeps == 2);
    }
}
