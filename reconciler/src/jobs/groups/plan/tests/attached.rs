//! The planner's table for groups that need the agents.

use volwarden_shared::api::{
    DiskCounters, DiskReport, FaultReason, FreezeFault, FreezePhase, FreezeVolume, VolumeFreeze,
    VolumeFreezeStatus,
};

use super::*;
use crate::jobs::groups::freeze::Freeze;
use crate::jobs::groups::world::Attachment;
use crate::volume::Failure;

#[test]
#[rustfmt::skip]
fn an_attached_member_is_cut_only_where_an_agent_can_watch_it() {
    check(running, &[
        ("all is well", |_| {}, "cut 1"),
        ("no agent", |w| w.settings.agent = false, "report claim shop/a is attached, and CNS"),
        ("no agent, for one frozen volume", |w| { w.settings.agent = false; w.only_a(); }, "report claim shop/a is attached, and CNS"),
        ("on a VM that is not a node", |w| w.block(1).attachments.clear(), "report claim shop/b is attached to a VM that is not"),
        ("on such a VM too", |w| w.block(1).consumers = 2, "report claim shop/b is attached to a VM that is not"),
        ("for another namespace", |w| w.block(1).attachments[0].is_own = false, "report claim shop/b is attached for a claim that is not in"),
        ("still attaching", |w| w.block(1).attachments[0].volume = None, "report claim shop/b is being attached"),
        ("another group has the node", |w| w.storage.node_is_busy = true, "poll"),
        ("an earlier freeze may hold", |w| w.storage.unthawed = Some(VolumeFreeze::default()), "report the agent on node  has not reported the thaw"),
        ("observe mode", |w| w.mode = Mode::Observe, "report Volwarden would take 2"),
    ]);
}

#[test]
fn the_cuts_come_between_all_the_holds_and_all_the_releases() {
    let stages = |world: &World| {
        let planned = effects::of(world, plan(world));
        let each = planned.stages.iter().map(|it| &it.chains);
        let each = each.map(|all| (all[0].purposes[0].1, all.len(), all[0].is_dependent));
        each.collect_vec()
    };
    let (intent, cuts) = ((Action::Record, 1, false), (Action::Snapshot, 2, true));
    let (prepare, hold) = ((Action::Prepare, 2, true), (Action::Hold, 2, true));
    let release = (Action::Release, 2, false);
    let mut world = running();
    assert_eq!(stages(&world), [intent, prepare, hold, cuts, hold, release]);
    world.per_volume();
    assert_eq!(stages(&world), [intent, cuts]);
}

#[test]
#[rustfmt::skip]
fn any_doubt_voids_an_attempt() {
    check(released, &[
        ("none", |_| {}, "publish as frozen"),
        ("only watched", World::only_watch, "publish as quiet"),
        ("a sector was written", |w| w.after_b().sectors_written += 1, "advance to 2"),
        ("or discarded", |w| w.after_b().sectors_discarded += 1, "advance to 2"),
        ("the counters began again", |w| w.after_b().epoch = "rebooted".into(), "advance to 2"),
        ("there is no second reading", |w| w.status_b().disks[0].after = None, "advance to 2"),
        ("or none at all", |w| w.status_b().disks.clear(), "advance to 2"),
        ("someone else thawed", |w| w.fault_b(FaultReason::ThawedByOther), "advance to 2"),
        ("the thaw was not reported", |w| w.status_b().phase = Some(FreezePhase::Held), "advance to 2"),
        ("a VolumeFreeze was deleted", |w| drop(w.freezes.pop()), "advance to 2"),
        ("all were", |w| w.freezes.clear(), "advance to 2"),
        ("a cut ended after the thaw", |w| w.memory.cut.as_mut().unwrap().was_flawless = false, "advance to 2"),
        ("we restarted", World::restart, "advance to 2"),
        ("it was attached again", |w| w.block(1).attachments[0].volume.as_mut().unwrap().attachment_uid = "new".into(), "advance to 2"),
        ("a second node had it for a while", |w| w.block(1).detached_at = Some(at(56)), "advance to 2"),
        ("a VM has it too", |w| w.block(1).consumers = 2, "advance to 2"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_group_says_how_consistent_it_is() {
    check(cut, &[
        ("detached", |_| {}, "publish as detached"),
        ("with nothing to freeze", |w| w.class.as_mut().unwrap().method = CutMethod::Frozen, "publish as detached"),
        ("per volume", World::per_volume, "publish as per-volume"),
        ("one volume", |w| { w.only_a(); w.block(0).consumers = 1; }, "publish as single"),
    ]);
    let Step::Publish(publication) = plan(&released()) else { panic!("it was not published") };
    assert_eq!(publication.proof.unwrap().frozen_for, Some(Duration::from_millis(901)));
}

#[test]
#[rustfmt::skip]
fn the_error_says_what_voided_the_attempt() {
    fn voided() -> World {
        let mut world = released();
        world.memory.cut.as_mut().unwrap().was_flawless = false;
        let steps = [(); 2].map(|()| world.run_next_step());
        assert_eq!(steps, ["advance to 2", "delete a+s1 b+s1."]);
        world
    }
    check(voided, &[
        ("a write", |w| { w.only_watch(); w.after_b().sectors_written += 1; }, "report claim shop/b was written to while the group was cut, so the attempt was rolled back; use a class"),
        ("a write in flight", |w| { w.only_watch(); w.fault_b(FaultReason::Writing); }, "report claim shop/b was written to while"),
        ("a write under our freeze", |w| w.after_b().sectors_written += 1, "report claim shop/b was written to although"),
        ("to a raw device", |w| { w.freezes[1].object.spec.request.volumes[0].block = true; w.after_b().sectors_written += 1; },
            "report claim shop/b was written to while the group was cut, so the attempt was rolled back; a raw"),
        ("a refusal", |w| w.fault_b(FaultReason::CountersOff), "report the agent on node node-b cannot vouch for claim shop/b, so the attempt was rolled back: why"),
        ("no answer", |w| w.memory.cut.as_mut().unwrap().unanswered = Some("silence".into()), "report an attempt was rolled back: silence"),
        ("the deadline, after quick cuts", |w| {
            w.fault_b(FaultReason::DeadlinePassed);
            w.memory.cut.as_mut().unwrap().took = [("a".into(), Duration::from_secs(1))].into();
        }, "report the agent on node node-b cannot vouch"),
        ("the deadline", |w| {
            w.fault_b(FaultReason::DeadlinePassed);
            w.memory.cut.as_mut().unwrap().took = [("a", 12), ("b", 31)].map(|(id, took)| (id.into(), Duration::from_secs(took))).into();
        }, "report the cuts did not end within 30s, so the attempt was rolled back; raise the class's `freezeTimeout`, which may be up to 5m. They took 31.0s for claim shop/b, 12.0s for claim shop/a"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_thaw_comes_before_all_else() {
    fn held() -> World {
        let mut world = released();
        world.freezes[1].object.spec.step = FreezeStep::Hold;
        world.status_b().phase = Some(FreezePhase::Held);
        world.restart();
        world
    }
    fn given_up() -> World {
        let mut world = held();
        let steps = [(); 6].map(|()| world.run_next_step());
        assert_eq!((&*steps[0], &*steps[5]), ("thaw 1", "discard 1"));
        world
    }
    assert!(!held().needs_vcenter());
    check(given_up, &[
        ("one that may be frozen stays", |_| {}, "poll"),
        ("until its agent answers", |w| w.freezes[0].object.status.phase = Some(FreezePhase::Released), "discard 1"),
        ("or its disks leave the node", |w| w.freezes[0].is_attached = false, "discard 1"),
    ]);
}

#[test]
fn a_group_gets_three_freezes_well_apart() {
    let mut world = released();
    let mut pauses = Vec::new();
    loop {
        world.fault_b(FaultReason::ThawedByOther);
        let voided = world.now;
        let step = std::iter::repeat_with(|| {
            let step = outline(&world);
            if !step.starts_with("cut") {
                world.run_next_step();
            }
            world.now += Duration::from_secs((step == "poll").into());
            step
        })
        .find(|step| step.starts_with("cut") || step.starts_with("report gave up"));
        if let Some(last) = step.filter(|step| step.starts_with("report")) {
            assert!(last.starts_with("report gave up after 3 freezes"), "{last}");
            break;
        }
        pauses.push(world.now.duration_since(voided).as_secs());
        world.freeze_and_cut();
    }
    assert_eq!(pauses, [30, 30]);
}

#[test]
fn an_attempt_that_no_agent_took_up_costs_no_freeze() {
    let silence = Err(Failure::Cluster("silence".into()));
    let (done, skipped) = (Ok(None), Err(Failure::Overtaken));
    let freezes = |prepare, hold| {
        let mut world = released();
        let chains = [(Action::Prepare, prepare), (Action::Hold, hold)];
        world.memory.cut = (world.memory.cut).map(|cut| cut.with_outcomes(chains.into_iter()));
        assert_eq!(world.run_next_step(), "advance to 2");
        let count = world.content.metadata.label(markers::FREEZES);
        count.map(str::to_owned)
    };
    assert_eq!(freezes(&silence, &skipped), None);
    assert_eq!(freezes(&done, &skipped).as_deref(), Some("1"));
}

/// Each volume is on a node of its own, and the class says `frozen`.
fn running() -> World {
    let mut world = fresh();
    world.settings.agent = true;
    world.class.as_mut().unwrap().method = CutMethod::Frozen;
    for (member, name) in ["a", "b"].into_iter().enumerate() {
        let volume = FreezeVolume {
            volume_handle: name.into(),
            ..FreezeVolume::default()
        };
        world.block(member).consumers = 1;
        world.block(member).attachments = vec![Attachment {
            node: format!("node-{name}"),
            is_own: true,
            volume: Some(volume),
        }];
    }
    world
}

/// This process has just cut both, and both agents report that nothing moved.
fn released() -> World {
    let mut world = running();
    world.freeze_and_cut();
    world
}

impl World {
    fn freeze_and_cut(&mut self) {
        let Step::Cut(_, requests) = plan(self) else {
            panic!("it was not cut")
        };
        self.run_next_step();
        let attempt = self.content.attempt();
        for (member, mut spec) in requests.into_iter().enumerate() {
            self.take(member, attempt);
            spec.step = FreezeStep::Release;
            let status = VolumeFreezeStatus {
                phase: Some(FreezePhase::Released),
                disks: vec![DiskReport {
                    volume_handle: spec.request.volumes[0].volume_handle.clone(),
                    before: DiskCounters::default(),
                    after: Some(DiskCounters::default()),
                }],
                frozen_for_millis: Some(900 + member as u64),
                fault: None,
            };
            let object = from_value(json!({"spec": spec, "status": status})).unwrap();
            let is_attached = true;
            self.freezes.push(Freeze {
                object,
                is_attached,
            });
        }
        self.memory.cut = Some(Cut {
            attempt,
            started: Some(at(50)),
            ended: at(59),
            was_flawless: true,
            ..Cut::default()
        });
    }

    fn only_watch(&mut self) {
        self.class.as_mut().unwrap().method = CutMethod::IfQuiet;
        for freeze in &mut self.freezes {
            freeze.object.spec.request.freeze = false;
        }
    }

    fn status_b(&mut self) -> &mut VolumeFreezeStatus {
        &mut self.freezes[1].object.status
    }

    fn after_b(&mut self) -> &mut DiskCounters {
        self.status_b().disks[0].after.as_mut().unwrap()
    }

    fn fault_b(&mut self, reason: FaultReason) {
        self.status_b().fault = Some(FreezeFault {
            reason,
            volume_handle: "b".into(),
            message: "why".into(),
        });
    }
}
