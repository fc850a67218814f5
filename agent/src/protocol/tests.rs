//! The decisions, step by step. The reconciler's state-space search tries every order of them.

use volwarden_shared::api::{
    DiskCounters, FaultReason, FreezePhase, FreezeRequest, FreezeStep, FreezeVolume,
    VolumeFreezeStatus,
};

use super::{
    agent::{Agent, Effect, Froze, Object, Outcome, Seen, Thawed},
    fault::fault,
    record::{Guard, Mark, Record},
    watchdog::{self, Life, Thaw},
};

/// An agent with the request `a` for two volumes. Marks and reports land at once, and the test gives the other outcomes.
struct Node {
    agent: Agent,
    seen: Seen,
    reported: VolumeFreezeStatus,
}

fn object(uid: &str) -> Object {
    Object {
        uid: uid.to_owned(),
        request: FreezeRequest {
            freeze: true,
            volumes: vec![FreezeVolume::default(); 2],
            ..FreezeRequest::default()
        },
        step: FreezeStep::Prepare,
        phase: None,
        is_terminating: false,
    }
}

fn counted() -> Outcome {
    Outcome::Counted("a".to_owned(), Ok(vec![DiskCounters::default(); 2]))
}

impl Node {
    fn new() -> Self {
        Self {
            agent: Agent::default(),
            seen: Seen {
                objects: vec![object("a")],
                has_watchdog: true,
                ..Seen::default()
            },
            reported: VolumeFreezeStatus::default(),
        }
    }

    fn prepared(change: fn(&mut FreezeRequest)) -> Self {
        let mut node = Self::new();
        change(&mut node.seen.objects[0].request);
        assert_eq!(node.run(), "prepare");
        let prepared = Outcome::Prepared("a".to_owned(), Ok(()));
        assert_eq!(node.after(prepared), "a Prepared");
        node
    }

    fn freezing() -> Self {
        let mut node = Self::prepared(|_| {});
        assert_eq!(node.ask(FreezeStep::Hold), "record");
        node.record().guard = Guard::Watching;
        assert_eq!(node.run(), "0 Freezing, freeze 0, 1 Freezing, freeze 1");
        node
    }

    fn held() -> Self {
        let mut node = Self::freezing();
        assert_eq!(node.after(Outcome::Froze(1, Ok(Froze::ByUs))), "1 Frozen");
        assert_eq!(
            node.after(Outcome::Froze(0, Ok(Froze::ByUs))),
            "0 Frozen, count"
        );
        assert_eq!(node.after(counted()), "a Held");
        node
    }

    fn record(&mut self) -> &mut Record {
        self.seen.record.as_mut().unwrap()
    }

    fn ask(&mut self, step: FreezeStep) -> String {
        self.seen.objects[0].step = step;
        self.run()
    }

    fn after(&mut self, outcome: Outcome) -> String {
        self.agent.learn(outcome);
        self.run()
    }

    fn both_thaw(&mut self) -> String {
        assert_eq!(self.after(Outcome::Thawed(0, Ok(Thawed::ByUs))), "0 Clear");
        self.after(Outcome::Thawed(1, Ok(Thawed::ByUs)))
    }

    /// All that the agent does before it waits.
    fn run(&mut self) -> String {
        let mut done = Vec::new();
        while let Some(effect) = self.agent.next(&self.seen) {
            done.push(self.perform(effect));
        }
        done.join(", ")
    }

    fn perform(&mut self, effect: Effect) -> String {
        match effect {
            Effect::Prepare(..) => "prepare".to_owned(),
            Effect::Count(..) => "count".to_owned(),
            Effect::Freeze(volume) => format!("freeze {volume}"),
            Effect::Thaw(volume) => format!("thaw {volume}"),
            Effect::Record(uid, _) => {
                self.seen.record = Some(Record::new(&uid, 2));
                self.agent.learn(Outcome::Recorded(Ok(())));
                "record".to_owned()
            }
            Effect::Mark(volume, mark) => {
                self.record().marks[volume] = mark;
                format!("{volume} {mark:?}")
            }
            Effect::Close => {
                self.agent.learn(Outcome::Closed(7));
                "close".to_owned()
            }
            Effect::Report(uid, status) => {
                let mut objects = self.seen.objects.iter_mut();
                objects.find(|it| it.uid == uid).unwrap().phase = status.phase;
                self.agent.learn(Outcome::Reported);
                self.reported = status;
                match &self.reported.fault {
                    Some(fault) => format!("{uid} {:?}", fault.reason),
                    None => format!("{uid} {:?}", self.reported.phase.unwrap()),
                }
            }
        }
    }
}

#[test]
fn the_counters_are_read_again_before_the_thaw_and_reported_after_it() {
    let mut node = Node::held();
    assert_eq!(node.ask(FreezeStep::Release), "count");
    assert_eq!(node.after(counted()), "thaw 0, thaw 1");
    assert_eq!(node.both_thaw(), "1 Clear, close, a Released");
    assert_eq!(node.reported.frozen_for_millis, Some(7));
    assert!(node.reported.disks.iter().all(|disk| disk.after.is_some()));
    assert!(node.agent.is_idle());
}

#[test]
fn a_witness_needs_no_record_and_no_watchdog() {
    let witness: fn(&mut FreezeRequest) = |it| it.freeze = false;
    let all_raw: fn(&mut FreezeRequest) = |it| it.volumes.iter_mut().for_each(|it| it.block = true);
    for change in [witness, all_raw] {
        let mut node = Node::prepared(change);
        node.seen.has_watchdog = false;
        assert_eq!(node.ask(FreezeStep::Hold), "count");
        assert_eq!(node.after(counted()), "a Held");
        assert_eq!(node.ask(FreezeStep::Release), "count");
        assert_eq!(node.after(counted()), "a Released");
        assert_eq!(node.reported.frozen_for_millis, None);
    }
}

#[test]
fn every_doubt_thaws_at_once() {
    type Case = (fn(&mut Node), &'static str);
    let cases: [Case; 6] = [
        (|it| it.seen.is_overdue = true, ", a DeadlinePassed"),
        (|it| it.seen.is_stopping = true, ", a Interrupted"),
        (|it| it.seen.has_watchdog = false, ", a NoWatchdog"),
        (|it| it.record().guard = Guard::Withdrawn, ", a NoWatchdog"),
        (
            |it| it.seen.objects[0].is_terminating = true,
            ", a Interrupted",
        ),
        (|it| it.seen.objects.clear(), ""),
    ];
    for (change, report) in cases {
        let mut node = Node::held();
        change(&mut node);
        assert_eq!(node.run(), "thaw 0, thaw 1");
        assert_eq!(node.both_thaw(), format!("1 Clear, close{report}"));
    }
}

#[test]
fn nothing_freezes_without_the_watchdogs_word() {
    let mut node = Node::prepared(|_| {});
    assert_eq!(node.ask(FreezeStep::Hold), "record");
    node.seen.is_overdue = true;
    assert_eq!(node.run(), "close, a NoWatchdog");
}

#[test]
fn a_users_freeze_is_counted_and_never_thawed() {
    let mut node = Node::freezing();
    assert_eq!(node.after(Outcome::Froze(0, Ok(Froze::ByOther))), "0 Clear");
    assert_eq!(
        node.after(Outcome::Froze(1, Ok(Froze::ByUs))),
        "1 Frozen, count"
    );
    node.seen.is_overdue = true;
    assert_eq!(node.run(), "thaw 1");
}

#[test]
fn a_freeze_that_is_still_draining_holds_up_only_the_report() {
    let mut node = Node::freezing();
    node.after(Outcome::Froze(0, Ok(Froze::ByUs)));
    node.seen.is_overdue = true;
    assert_eq!(node.run(), "thaw 0");
    assert_eq!(node.after(Outcome::Thawed(0, Ok(Thawed::ByUs))), "0 Clear");
    assert_eq!(node.after(Outcome::Froze(1, Ok(Froze::ByUs))), "thaw 1");
    let found_thawed = Outcome::Thawed(1, Ok(Thawed::ByOther));
    assert_eq!(node.after(found_thawed), "1 Clear, close, a DeadlinePassed");
}

#[test]
fn a_strangers_thaw_explains_the_write_that_was_seen() {
    let mut node = Node::held();
    node.ask(FreezeStep::Release);
    let writing = Outcome::Counted("a".to_owned(), Err(fault(FaultReason::Writing, "")));
    assert_eq!(node.after(writing), "thaw 0, thaw 1");
    node.after(Outcome::Thawed(0, Ok(Thawed::ByOther)));
    let last = node.after(Outcome::Thawed(1, Ok(Thawed::ByUs)));
    assert_eq!(last, "1 Clear, close, a ThawedByOther");
}

#[test]
fn a_new_process_thaws_what_is_marked_and_freezes_nothing() {
    let mut node = Node::freezing();
    node.agent = Agent::default();
    assert_eq!(node.run(), "thaw 0, thaw 1");
    assert_eq!(node.both_thaw(), "1 Clear, close, a Interrupted");

    // Not even if the object goes back in time.
    for step in [FreezeStep::Prepare, FreezeStep::Hold] {
        node.seen.objects = vec![object("a")];
        assert_eq!(node.ask(step), "a Interrupted");
    }
}

#[test]
fn a_node_that_cannot_thaw_keeps_trying_and_takes_nothing_new() {
    let mut node = Node::held();
    node.seen.objects.push(object("b"));
    assert_eq!(node.run(), "b Busy");
    node.seen.objects = vec![object("c")];
    assert_eq!(node.run(), "thaw 0, thaw 1");
    let failed = Outcome::Thawed(0, Err(fault(FaultReason::CannotFreeze, "")));
    assert_eq!(node.after(failed), "thaw 0, c Busy");
    node.seen.objects.push(object("d"));
    node.agent.learn(Outcome::Thawed(0, Ok(Thawed::ByUs)));
    let last = node.after(Outcome::Thawed(1, Ok(Thawed::ByUs)));
    assert_eq!(last, "0 Clear, 1 Clear, close, prepare");
}

#[test]
fn an_abandoned_preparation_does_not_count_for_the_next() {
    let mut node = Node::new();
    node.run();
    node.seen.objects.push(object("b"));
    assert_eq!(node.ask(FreezeStep::Release), "a Released, prepare");
    assert_eq!(node.reported.phase, Some(FreezePhase::Released));
    assert_eq!(node.after(Outcome::Prepared("a".to_owned(), Ok(()))), "");
}

#[test]
#[rustfmt::skip]
fn the_watchdog_thaws_what_is_marked_until_no_freeze_can_follow() {
    use {Guard::{Asked, Watching, Withdrawn}, Life::{Acknowledged, New, Stopping}, Mark::{Clear, Freezing, Frozen}};
    use watchdog::Effect::{Acknowledge, Close, Withdraw};

    let thaw = |is_last| Some(watchdog::Effect::Thaw(vec![Thaw { volume: 1, is_last }]));
    for (case, guard, mark, is_held, is_overdue, life, expected) in [
        ("asked", Asked, Clear, true, false, New, Some(Acknowledge)),
        ("asked too late", Asked, Clear, true, true, New, Some(Withdraw)),
        ("asked while stopping", Asked, Clear, true, false, Stopping, Some(Withdraw)),
        ("all is well", Watching, Frozen, true, false, Acknowledged, None),
        ("the deadline", Watching, Frozen, true, true, Acknowledged, Some(Withdraw)),
        ("restarted", Watching, Frozen, true, false, New, Some(Withdraw)),
        ("frozen", Withdrawn, Frozen, true, true, Acknowledged, thaw(true)),
        ("draining", Withdrawn, Freezing, true, true, Acknowledged, thaw(false)),
        ("a freeze may start late", Withdrawn, Clear, true, true, Stopping, None),
        ("the agent died", Watching, Freezing, false, false, Acknowledged, thaw(true)),
        ("an old record", Watching, Clear, false, true, New, Some(Close)),
    ] {
        let record = Record { uid: String::new(), guard, marks: vec![Clear, mark] };
        let seen = watchdog::Seen { is_held, is_overdue, life };
        assert_eq!(watchdog::next(&record, seen), expected, "{case}");
    }
}
