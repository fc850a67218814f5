use serde_json::json;
use volwarden_shared::api::{Check, RepairState, RepairStatus};
use volwarden_shared::{Mode, Verb};
use volwarden_vsphere::{Error, Fcd, MoRef, NotSent, Unknown};

use super::{Refusal, plan};
use crate::jobs::audit::repair::world::{NodeUse, Target, World};
use crate::jobs::audit::scene::{URL, minute, object};
use crate::runner::{Call, Effect};
use crate::volume::Failure;
use crate::volume::machines::Machine;

type Change = fn(&mut World);

/// A request that nothing stands in the way of.
fn asked(check: Check) -> World {
    let machine = Machine {
        vcenter: "vc".to_owned(),
        moref: MoRef::vm("vm-1"),
        volumes: ["v".into()].into(),
        ..Machine::default()
    };
    World {
        now: minute(0),
        mode: Mode::Enforce,
        finding: object(json!({"spec": {"check": check, "subject": {}, "repair": true}})),
        ended: None,
        target: Ok(Target {
            id: "v".into(),
            vcenter: "vc".to_owned(),
            datastore_url: URL.to_owned(),
            disk: Some(Fcd::default()),
            node: Some(NodeUse {
                is_ready: true,
                machine: Some(machine),
                user: None,
            }),
            ..Target::default()
        }),
    }
}

fn target(world: &mut World) -> &mut Target {
    world.target.as_mut().unwrap()
}

fn node(world: &mut World) -> &mut NodeUse {
    target(world).node.as_mut().unwrap()
}

fn vm(world: &mut World) -> &mut Machine {
    node(world).machine.as_mut().unwrap()
}

/// What is told, and what is then sent.
fn outcome(world: &World) -> (Option<RepairStatus>, Option<Call>) {
    let (mut told, mut sent) = (None, None);
    for effect in plan(world).chains().flat_map(|it| &it.effects) {
        match effect {
            Effect::Write(write) => {
                let Verb::Patch(patch) = &write.verb else {
                    panic!("{write:?}");
                };
                assert!(write.version.is_some() && patch["spec"]["repair"] == false);
                told = Some(object(patch["status"]["repair"].clone()));
            }
            Effect::Call(_, call) => {
                assert!(told.is_some(), "the intent must be stored first");
                sent = Some(call.clone());
            }
            _ => {}
        }
    }
    (told, sent)
}

fn state(world: &World) -> (Option<RepairState>, Option<Call>) {
    let (told, sent) = outcome(world);
    (told.map(|it| it.state), sent)
}

const UNREADABLE: Change = |it| it.target = Err("vCenter is down".to_owned());

#[test]
fn each_repair_sends_its_one_call_unless_the_fault_is_gone() {
    let cases: [(Check, Call, Change); 2] = [
        (
            Check::StrayAttachment,
            Call::Detach("v".into(), MoRef::vm("vm-1")),
            |it| vm(it).volumes.clear(),
        ),
        (
            Check::DiesWithVm,
            Call::KeepAfterDeleteVm("v".into(), URL.to_owned()),
            |it| target(it).disk.as_mut().unwrap().keep_after_delete_vm = true,
        ),
    ];
    for (check, call, mend) in cases {
        let mut world = asked(check);
        assert_eq!(state(&world), (Some(RepairState::Running), Some(call)));
        mend(&mut world);
        assert_eq!(state(&world), (Some(RepairState::Done), None));
    }
}

#[test]
fn every_refusal_sends_nothing_and_says_why() {
    const STRAY: &[Check] = &[Check::StrayAttachment];
    const FLAG: &[Check] = &[Check::DiesWithVm];
    const BOTH: &[Check] = &[Check::StrayAttachment, Check::DiesWithVm];
    let cases: [(&[Check], Change, Refusal); 15] = [
        (
            BOTH,
            UNREADABLE,
            Refusal::Unread("vCenter is down".to_owned()),
        ),
        (BOTH, |it| it.mode = Mode::Observe, Refusal::Observing),
        (BOTH, |it| target(it).is_vms = true, Refusal::VmOwned),
        (BOTH, |it| target(it).is_being_cut = true, Refusal::BeingCut),
        (
            FLAG,
            |it| target(it).is_supervisors = true,
            Refusal::Supervisor,
        ),
        (FLAG, |it| target(it).disk = None, Refusal::NoDisk),
        (STRAY, |it| target(it).node = None, Refusal::NotOurNode),
        (STRAY, |it| node(it).machine = None, Refusal::NotOurNode),
        (STRAY, |it| vm(it).vcenter.push('2'), Refusal::NotOurNode),
        (
            STRAY,
            |it| target(it).other_cluster = Some("dr".to_owned()),
            Refusal::OtherCluster("dr".to_owned()),
        ),
        (
            STRAY,
            |it| node(it).user = Some("pod db".to_owned()),
            Refusal::InUse("pod db".to_owned()),
        ),
        (STRAY, |it| node(it).is_ready = false, Refusal::NotReady),
        (
            STRAY,
            |it| vm(it).snapshots.push((String::new(), None)),
            Refusal::VmSnapshot,
        ),
        (
            STRAY,
            |it| vm(it).needs_consolidation = true,
            Refusal::VmSnapshot,
        ),
        (STRAY, |it| vm(it).is_busy = true, Refusal::VmBusy),
    ];
    for (checks, change, refusal) in cases {
        for check in checks {
            let mut world = asked(*check);
            change(&mut world);
            let (told, sent) = outcome(&world);
            let told = told.map(|it| (it.state, it.message));
            let refused = (RepairState::Refused, refusal.to_string());
            assert_eq!((told, sent), (Some(refused), None), "{check}");
        }
    }
}

#[test]
fn a_call_that_may_have_been_sent_is_never_sent_again() {
    const LATER: Change = |it| it.now = minute(1);
    const ANSWERED: Change = |it| it.ended = Some(Ok(None));
    const NOT_SENT: Change = |it| {
        it.ended = Some(Err(Failure::Vcenter(Error::from(NotSent::GateClosed))));
    };
    const LOST: Change = |it| {
        let lost = Unknown::TaskVanished { method: "detach" };
        it.ended = Some(Err(Failure::Vcenter(lost.into())));
    };
    let cases: [(&[Change], Option<RepairState>); 8] = [
        (&[], None),
        (&[LOST], None),
        (&[ANSWERED, UNREADABLE], None),
        (
            &[LOST, |it| vm(it).volumes.clear()],
            Some(RepairState::Done),
        ),
        (&[LATER], Some(RepairState::Failed)),
        (&[LATER, UNREADABLE], Some(RepairState::Failed)),
        (&[ANSWERED], Some(RepairState::Failed)),
        (&[NOT_SENT], Some(RepairState::Failed)),
    ];
    for (place, (changes, told)) in cases.into_iter().enumerate() {
        let mut world = asked(Check::StrayAttachment);
        world.finding.status.repair = outcome(&world).0;
        for change in changes {
            change(&mut world);
        }
        assert_eq!(state(&world), (told, None), "case {place}");
    }
}
