use std::time::Duration;

use jiff::Timestamp;
use volwarden_shared::Verb;
use volwarden_shared::api::MoveReason::{Copying, WouldMove};
use volwarden_shared::markers::moves::MOVING;
use volwarden_vsphere::{
    Error, Fault, FaultKind, Fcd, MoRef, NotSent, RunningTask, Unknown, Volume,
};

use super::plan;
use crate::jobs::moves::scene::{place, volume_move};
use crate::jobs::moves::world::{Memory, Settings, State, Whereabouts, World};
use crate::runner::Effect;
use crate::volume::Action::{self, KeepAfterDeleteVm, Relocate, RestorePolicy};
use crate::volume::Outcome;

/// The call went out at second 0, nothing is known of it, and the disk is where it was.
fn sent() -> World {
    let mut object = volume_move("disk", Copying);
    object.metadata.finalizers.push(MOVING.into());
    (object.status.attempts, object.status.started_at) = (1, Some(Timestamp::UNIX_EPOCH));
    (object.status.policy_id, object.status.keep_after_delete_vm) = ("gold".into(), true);
    let entry = Volume {
        datastore_url: place("old").url,
        policy_id: Some("gold".into()),
        ..Volume::default()
    };
    World {
        now: Timestamp::UNIX_EPOCH,
        leading_since: Timestamp::UNIX_EPOCH,
        settings: Settings {
            concurrency: 8.try_into().unwrap(),
            settle_time: Duration::from_secs(30),
        },
        object,
        claim: None,
        memory: Memory::default(),
        state: State::Sent(Ok(Whereabouts {
            entry: Some(entry),
            is_on_source: true,
            ..Whereabouts::default()
        })),
    }
}

impl World {
    fn seen(&mut self) -> &mut Whereabouts {
        match &mut self.state {
            State::Sent(Ok(seen)) => seen,
            _ => unreachable!(),
        }
    }

    fn at(&mut self, second: i64) -> &mut Self {
        self.now = Timestamp::from_second(second).unwrap();
        if let State::Sent(Ok(seen)) = &mut self.state {
            seen.read_at = self.now;
        }
        self
    }

    fn ended(&mut self, action: Action, outcome: Outcome) -> &mut Self {
        self.memory.note(action, outcome, self.now);
        self
    }

    fn faulted(&mut self, action: Action, kind: FaultKind) -> &mut Self {
        let fault = Fault {
            kind,
            ..Fault::default()
        };
        self.ended(action, Err(Error::from(fault).into()))
    }

    fn broke_down(&mut self) -> &mut Self {
        let error = Error::from(Unknown::TaskUnnamed(Box::default()));
        self.ended(Relocate, Err(error.into()))
    }

    fn copied(&mut self, keep_after_delete_vm: bool) -> &mut Self {
        self.seen().on_target = Some(Fcd {
            keep_after_delete_vm,
            ..Fcd::default()
        });
        self.seen().is_on_source = false;
        self
    }

    fn listed(&mut self, policy: &str) -> &mut Self {
        let entry = self.seen().entry.as_mut().unwrap();
        (entry.datastore_url, entry.policy_id) = (place("new").url, Some(policy.into()));
        self
    }

    fn with_task(&mut self) -> &mut Self {
        self.seen().tasks.push(RunningTask {
            id: MoRef::new("Task", "task-1"),
            absent_at: None,
            first_seen: Timestamp::UNIX_EPOCH,
        });
        self
    }
}

/// Each effect in a word: a call's action, a status's reason, or `finalizer`.
fn effects(world: &World) -> String {
    let plan = plan(world);
    let name = |effect: &Effect| match effect {
        Effect::Write(write) => match &write.verb {
            Verb::ReplaceStatus(status) => status["reason"].as_str().unwrap().to_owned(),
            Verb::Delete { .. } => "delete".to_owned(),
            _ => "finalizer".to_owned(),
        },
        _ => format!("{:?}", plan.note),
    };
    let all: Vec<_> = plan.chains().flat_map(|it| &it.effects).map(name).collect();
    all.join(" ")
}

#[test]
#[rustfmt::skip]
fn a_move_that_has_begun_ends_only_on_evidence() {
    type Change = fn(&mut World) -> &mut World;
    let cases: &[(&str, Change, &str)] = &[
        ("just decided", |w| { w.state = State::Unsent; w }, "Calls(Relocate)"),
        ("decided long ago", |w| { w.state = State::Unsent; w.at(31) }, "Retrying finalizer"),
        ("deleted before the call", |w| { w.state = State::Unsent; w.object.metadata.deletion_timestamp = Some(w.now); w }, "Retrying finalizer"),
        ("replaced while it runs", |w| { w.state = State::Running(Some(5)); w.object.metadata.finalizers.clear(); w }, "finalizer Copying"),
        ("vCenter is down", |w| { w.state = State::Sent(Err("down".into())); w.at(999) }, "OutcomeUnknown"),
        ("the call may be on its way", |w| w.at(29), "OutcomeUnknown"),
        ("the last leader's may be", |w| { w.leading_since = w.at(90).now; w }, "OutcomeUnknown"),
        ("a task may be the call", |w| w.at(999).with_task(), "OutcomeUnknown"),
        ("it never arrived", |w| w.at(30), "Retrying finalizer"),
        ("it was never sent", |w| w.ended(Relocate, Err(Error::from(NotSent::GateClosed).into())), "Retrying finalizer"),
        ("refused at once", |w| w.faulted(Relocate, FaultKind::Other), "Retrying finalizer"),
        ("refused again and again", |w| { w.object.status.attempts = 4; w.faulted(Relocate, FaultKind::Other) }, "VcenterRefused finalizer"),
        ("failed after an hour", |w| w.at(3600).faulted(Relocate, FaultKind::Other), "VcenterRefused finalizer"),
        ("vCenter broke down in the call", |w| w.broke_down().at(29), "OutcomeUnknown"),
        ("and began a task", |w| w.broke_down().at(999).with_task(), "OutcomeUnknown"),
        ("and began none", |w| w.broke_down().at(999), "Retrying finalizer"),
        ("every time", |w| { w.object.status.attempts = 4; w.broke_down().at(30) }, "VcenterRefused finalizer"),
        ("not allowed", |w| w.faulted(Relocate, FaultKind::NoPermission), "PrivilegeMissing finalizer"),
        ("cancelled", |w| w.faulted(Relocate, FaultKind::Interrupted).at(30), "VcenterRefused finalizer"),
        ("a success that does not show", |w| w.ended(Relocate, Ok(None)), "OutcomeUnknown"),
        ("on both, while a task runs", |w| { w.copied(true).seen().is_on_source = true; w.at(99).with_task() }, "OutcomeUnknown"),
        ("arrived, while a task runs", |w| w.copied(true).listed("gold").with_task(), "OutcomeUnknown"),
        ("the same, without its flag", |w| w.copied(false).at(99).with_task(), "OutcomeUnknown"),
        ("CNS lags", |w| w.copied(true), "WaitingForCns"),
        ("done", |w| w.copied(true).listed("gold"), "Moved finalizer"),
        ("the flag is lost", |w| w.copied(false), "Calls(KeepAfterDeleteVm)"),
        ("and refused once", |w| w.copied(false).faulted(KeepAfterDeleteVm, FaultKind::Other).at(3), "Calls(KeepAfterDeleteVm)"),
        ("for good", |w| (0..3).fold(w.copied(false).listed("gold"), |w, _| w.faulted(KeepAfterDeleteVm, FaultKind::InvalidState)), "NotRestored finalizer"),
        ("the policy is lost", |w| w.copied(true).listed("default"), "Calls(RestorePolicy)"),
        ("and has just been set", |w| w.copied(true).listed("default").ended(RestorePolicy, Ok(None)), "Restoring"),
        ("in vain", |w| w.copied(true).listed("default").ended(RestorePolicy, Ok(None)).at(31), "NotRestored finalizer"),
        ("nowhere, while a task runs", |w| { w.seen().is_on_source = false; w.at(99).with_task() }, "OutcomeUnknown"),
        ("nowhere", |w| { w.seen().is_on_source = false; w.at(99) }, "DiskNotFound finalizer"),
        ("deleted", |w| { *w.seen() = Whereabouts::default(); w.at(99) }, "VolumeNotFound finalizer"),
    ];
    for (case, change, expected) in cases {
        assert_eq!(effects(change(&mut sent())), *expected, "{case}");
    }
}

#[test]
fn the_pause_after_a_failed_call_grows_with_the_attempts() {
    let left = |world: &World, attempts| {
        let left = world.memory.pause_left(attempts, world.now);
        left.map(|it| it.as_secs())
    };
    let mut world = sent();
    assert_eq!(left(&world, 1), None);
    world.faulted(Relocate, FaultKind::Other).at(3);
    assert_eq!(
        [1, 2, 3, 99].map(|attempts| left(&world, attempts)),
        [None, Some(1), Some(3), Some(27)]
    );
}

#[test]
fn a_forgotten_dry_run_is_deleted_after_an_hour() {
    let mut world = sent();
    (world.object, world.state) = (volume_move("disk", WouldMove), State::Over);
    assert_eq!(effects(world.at(3600)), "");
    world.object.spec.dry_run = true;
    assert_eq!(effects(world.at(3599)), "");
    assert_eq!(effects(world.at(3600)), "delete");
}
