//! Each row changes a healthy world a little, and says what must follow.

mod diagram;
mod lost_records;
mod scene;

use volwarden_shared::api::OwnershipState::{TransferringToCsi, TransferringToVm};
use volwarden_shared::api::{CnsCall, PendingCall};
use volwarden_shared::conditions;
use volwarden_shared::markers::attachment::UNLISTED_DISK;
use volwarden_shared::markers::claim::{OWNERSHIP, RETAINED};
use volwarden_shared::markers::vm::{HOLD, OWNED_VOLUMES, PAUSED, SKIP_DELETE};
use volwarden_shared::markers::vm_snapshot::{
    FINALIZER as SNAPSHOT_FINALIZER, SYNC, SYNC_REQUESTED,
};
use volwarden_shared::views::VmStatus;
use volwarden_vsphere::{FaultKind, PendingUnregister, PowerState, Registered, VmSnapshot};

use self::scene::{
    BASE, DELTA, claimed, device, fault, other_vm, out, owned, path, refused, reply_lost,
    running_task, wanted,
};
use super::{outline, plan, step::Mark};
use crate::jobs::ownership::cause::Cause;
use crate::jobs::ownership::world::{ProbeResult, Subject, World};
use crate::volume::{Access, Action, Fact};

type Case<Expected> = (&'static str, fn(&mut World), Expected);
type Row = Case<&'static str>;

#[track_caller]
fn check(start: &World, rows: &[Row]) {
    let wrong = rows.iter().filter_map(|(case, change, expected)| {
        let mut world = start.clone();
        change(&mut world);
        let outlook = world.outlook();
        (outlook != *expected).then(|| format!("{case}: expected {expected:?}, got {outlook:?}"))
    });
    let wrong: Vec<String> = wrong.collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
#[rustfmt::skip]
fn a_volume_in_cns() {
    check(&wanted(), &[
        ("healthy", |_| {}, "CSI_MANAGED, Unregister"),
        ("no hold yet", |w| w.annotate(HOLD, None), "CSI_MANAGED, AwaitingHold, hold"),
        ("no hold, so no costly read", |w| { w.annotate(HOLD, None); w.volume().fcd = Fact::Unread; }, "CSI_MANAGED, AwaitingHold, hold"),
        ("probe running", |w| w.probe = Fact::Known(ProbeResult::Running), "CSI_MANAGED, Probing"),
        ("probe failed", |w| w.probe = Fact::Known(ProbeResult::Failed("old".into())), "CSI_MANAGED, mark the claim"),
        ("VM not owned", |w| w.annotate(OWNED_VOLUMES, None), "CSI_MANAGED, mark the claim, let go"),
        ("the same, once the claim is marked", |w| { w.annotate(OWNED_VOLUMES, None); w.mark_used_by("vm-1"); }, "CSI_MANAGED, AttachThroughCns, let go"),
        ("marked by another VM", |w| w.mark_used_by("vm-2"), "CSI_MANAGED, InUse"),
        ("still marked from an attach through CNS", |w| w.mark_used_by("vm-1"), "CSI_MANAGED, mark the claim"),
        ("two PVs", |w| w.volume().handles = 2, "CSI_MANAGED, mark the claim"),
        ("all disks are claims", |w| w.all_disks_are_claims = true, "CSI_MANAGED, mark the claim"),
        ("FCD unread", |w| w.volume().fcd = Fact::Unread, "CSI_MANAGED, read Fcd"),
        ("FCD unreadable", |w| w.volume().fcd = Fact::Unknown("down".into()), "CSI_MANAGED, VCenterUnavailable"),
        ("FCD snapshots", |w| w.fcd().snapshots.push(volwarden_vsphere::Snapshot::default()), "CSI_MANAGED, HasSnapshots"),
        ("a delta", |w| w.fcd().fcd.parent = Some(path(DELTA)), "CSI_MANAGED, LinkedClone"),
        ("an encrypted VM", |w| w.machine_mut().encrypted = true, "CSI_MANAGED, mark the claim"),
        ("encrypted by its policy", |w| w.fcd().fcd.encrypted = true, "CSI_MANAGED, mark the claim"),
        ("tracked", |w| w.fcd().fcd.changed_block_tracking = true, "CSI_MANAGED, ChangedBlockTracking"),
        ("tracked, as the VM is", |w| { w.fcd().fcd.changed_block_tracking = true; w.machine_mut().changed_block_tracking = true; }, "CSI_MANAGED, mark the claim"),
        ("another VM is unreadable", |w| w.volume().other_vms = other_vm(None), "CSI_MANAGED, VmUnreadable"),
        ("a group is being cut", |w| w.volume().is_being_cut = true, "CSI_MANAGED, VolumeBusy"),
        ("on a node", |w| w.volume().node = Some("n".into()), "CSI_MANAGED, InUse"),
        ("in another VM's snapshot", |w| w.volume().other_vms = other_vm(Some(BASE)), "CSI_MANAGED, InUse"),
        ("in its own snapshot", |w| w.machine_mut().snapshots.push(VmSnapshot { disks: vec![device(&[BASE])], ..Default::default() }), "CSI_MANAGED, InUse"),
        ("forgotten by CNS", |w| w.volume().in_cns = None, "CSI_MANAGED, NotInCns"),
        ("another job has it", |w| w.volume().access = Access::Locked, "CSI_MANAGED, VolumeBusy"),
        ("no VM object", |w| w.vm = None, "CSI_MANAGED, VmNotInNamespace"),
        ("VM terminating", World::delete_vm, "CSI_MANAGED, let go"),
        ("a record that the cache missed", |w| { w.unlist(); w.may_hold_more = Fact::Known(true); }, "CSI_MANAGED"),
        ("records not yet listed", |w| { w.unlist(); w.may_hold_more = Fact::Unread; }, "CSI_MANAGED, read MayHoldMore"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_late_report_does_not_hide_an_attach_through_cns() {
    let mut reported = wanted();
    reported.annotate(OWNED_VOLUMES, None);
    reported.annotate(HOLD, None);
    reported.attach_through_cns();
    reported.settle();
    reported.machine_mut().disks.clear();
    reported.wait(60);

    // Only the first plan sees that report, since it replaces it.
    let cases: [Case<bool>; 6] = [
        ("nothing was sent", |_| {}, false),
        ("an earlier leader may have sent one", |w| w.leading_since = w.now, true),
        ("a reply was lost", |w| w.fail(Action::AttachThroughCns, reply_lost(), 1), true),
        ("one may be running", |w| w.tasks = running_task(), true),
        ("called off, and nothing was sent", World::unlist, false),
        ("called off, and one may be running", |w| { w.unlist(); w.tasks = running_task(); }, true),
    ];
    for (case, change, waits) in cases {
        let mut world = reported.clone();
        change(&mut world);
        let plan = outline(&world);
        let awaits = plan.waits.iter().any(|(_, cause)| *cause == Cause::AwaitingCns);
        assert_eq!((awaits, plan.steps.is_empty()), (waits, waits), "{case}");
    }
}

#[test]
fn a_refused_detach_is_reported_though_only_a_marker_tells_of_the_disk() {
    let mut world = wanted();
    world.unlist();
    world.attach_through_cns();
    world.fail(Action::DetachThroughCns, refused(), 1);
    world.settle();

    let entry = &world.attachment.unwrap().status.volumes[0];
    assert_eq!(entry.name, "vol-1:detaching");
    let claim = &entry.persistent_volume_claim;
    let detached = conditions::find(&claim.conditions, "VolumeDetached").unwrap();
    assert_eq!(claim.claim_name, "data");
    assert_eq!(detached.reason, "DetachFailed");
}

#[test]
#[rustfmt::skip]
fn a_deleted_claim_keeps_its_marker_only_while_the_vm_has_its_disk() {
    let mut deleted = wanted();
    deleted.annotate(HOLD, None);
    deleted.mark_used_by("vm-1");
    deleted.volume().claim.as_mut().unwrap().metadata.deletion_timestamp = Some(deleted.now);
    check(&deleted, &[
        ("its attach failed", |_| {}, "CSI_MANAGED, mark the claim"),
        ("its attach landed", |w| {
            let disk = volwarden_vsphere::Disk { fcd_id: Some("vol-1".into()), ..device(&[BASE]) };
            w.machine_mut().disks.push(disk);
        }, "CSI_MANAGED"),
    ]);
}

#[test]
fn an_attachment_that_vm_operator_will_never_update_says_so() {
    for (disowned, outdated) in [(true, true), (true, false), (false, true)] {
        let mut world = owned();
        let attachment = world.attachment_mut();
        attachment.disowned = disowned;
        attachment.spec.volumes.retain(|_| !outdated);
        world.settle();

        let status = world.attachment.unwrap().status;
        let ready = conditions::find(&status.conditions, "Ready").unwrap();
        let says_so = ready.message == Cause::AttachmentDisowned.to_string();
        assert_eq!(says_so, disowned && outdated, "{ready:?}");
    }
}

/// The VM has the disk of claim `data` through CNS, and nothing lists the claim.
fn with_an_unlisted_disk() -> World {
    let mut world = wanted();
    world.unlist();
    world.annotate(HOLD, None);
    world.volumes.clear();
    world.claims_on_machine = [("vol-1".into(), "data".to_owned())].into();
    world
}

fn is_reported_unlisted(world: &mut World) -> bool {
    let plan = world.settle();
    assert_eq!((plan.steps, plan.change), (Vec::new(), None));
    let status = &world.attachment.as_ref().unwrap().status;
    conditions::holds(&status.conditions, UNLISTED_DISK)
}

#[test]
#[rustfmt::skip]
fn an_unlisted_disk_is_named_only_when_that_is_known() {
    // Each with whether the condition is raised, and whether one that was raised before stays.
    let cases: [Case<(bool, bool)>; 7] = [
        ("nothing lists it", |_| {}, (true, true)),
        ("it has left", |w| w.claims_on_machine.clear(), (false, false)),
        ("the VM lists it", |w| w.vm_mut().spec = wanted().vm.unwrap().spec, (false, false)),
        ("it is among the VM's volumes", |w| w.volumes = wanted().volumes, (false, false)),
        ("the VM is going", World::delete_vm, (false, false)),
        ("vCenter is down", |w| w.site = Err("down".into()), (false, true)),
        ("a revert has emptied the status", |w| w.vm_mut().status = VmStatus::default(), (false, true)),
    ];
    for (case, change, expected) in cases {
        let (mut fresh, mut reported) = (with_an_unlisted_disk(), with_an_unlisted_disk());
        reported.settle();
        change(&mut fresh);
        change(&mut reported);
        assert_eq!((is_reported_unlisted(&mut fresh), is_reported_unlisted(&mut reported)), expected, "{case}");
    }
}

#[test]
fn a_vm_with_no_volumes_is_looked_at_again_after_an_outage() {
    let mut world = with_an_unlisted_disk();
    assert!(!world.settle().deferred);
    world.site = Err("down".into());
    assert!(world.settle().deferred);
}

#[test]
#[rustfmt::skip]
fn a_claim_marked_with_a_vm_that_has_no_object() {
    let mut marked = World { vm: None, attachment: None, ..wanted() };
    marked.subject = Subject::Departed { namespace: "ns".into(), instance_uuid: "vm-1".into() };
    marked.mark_used_by("vm-1");
    check(&marked, &[
        ("vCenter has the VM", |_| {}, "CSI_MANAGED"),
        ("vCenter is down", |w| w.site = Err("down".into()), "CSI_MANAGED, VCenterUnavailable"),
        ("no vCenter has it", |w| w.site.as_mut().unwrap().machine = None, "CSI_MANAGED, mark the claim"),
    ]);

    let mut asked_for = World { vm: None, ..wanted() };
    asked_for.mark_used_by("vm-1");
    check(&asked_for, &[
        ("by an attachment, and vCenter has the VM", |_| {}, "CSI_MANAGED, VmNotInNamespace"),
        ("by an attachment, and no vCenter has it", |w| w.site.as_mut().unwrap().machine = None, "CSI_MANAGED, mark the claim"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_unregister_with_no_known_outcome() {
    fn row(world: &mut World, file: &str) {
        world.volume().in_cns = None;
        world.volume().pending_row = Some(PendingUnregister { volume: "vol-1".into(), path: Some(path(file)) });
    }
    check(&claimed(), &[
        ("just sent", |_| {}, "TRANSFERRING_TO_VM, AwaitingCns"),
        ("never arrived", |w| w.wait(10), "CSI_MANAGED, Unregister"),
        ("still running", |w| { w.wait(10); w.tasks = running_task(); }, "TRANSFERRING_TO_VM, AwaitingCns"),
        ("running for ten minutes", |w| { w.wait(600); w.tasks = running_task(); }, "TRANSFERRING_TO_VM, TaskRunning"),
        ("only a later task runs", |w| { w.wait(20); w.tasks = running_task(); if let Fact::Known(it) = &mut w.tasks { it[0].absent_at = Some(w.now); } }, "CSI_MANAGED, Unregister"),
        ("its own task runs", |w| w.run_task(), "TRANSFERRING_TO_VM, AwaitingCns"),
        ("the same, for an hour", |w| { w.run_task(); w.wait(3600); }, "TRANSFERRING_TO_VM, TaskRunning"),
        ("sent late, by an earlier leader", |w| { w.wait(60); w.leading_since = w.now; }, "TRANSFERRING_TO_VM, AwaitingCns"),
        ("sent late, reply lost", |w| { w.wait(60); w.fail(Action::Unregister, reply_lost(), 1); }, "TRANSFERRING_TO_VM, AwaitingCns"),
        ("refused", |w| w.fail(Action::Unregister, refused(), 1), "CSI_MANAGED, Failed"),
        ("done, with a row", |w| row(w, BASE), "TRANSFERRING_TO_VM, Acknowledge"),
        ("done, with none", |w| w.volume().in_cns = None, "TRANSFERRING_TO_VM, Add [ds] fcd/a.vmdk"),
    ]);

    let mut moved = claimed();
    row(&mut moved, "[other] a.vmdk");
    assert_eq!(moved.outlook(), "TRANSFERRING_TO_VM, Acknowledge");
    assert_eq!(moved.status_mut().disk_path, "[other] a.vmdk");
    assert_eq!(moved.attachment.unwrap().status.volumes[0].persistent_volume_claim.disk_path, "[other] a.vmdk");
}

#[test]
#[rustfmt::skip]
fn a_disk_on_its_way_to_the_vm() {
    check(&out(TransferringToVm), &[
        ("hold dropped", |w| w.annotate(HOLD, None), "TRANSFERRING_TO_VM, AwaitingHold, hold"),
        ("hold dropped since it was read", |w| w.vm_again = Fact::Known(None), "TRANSFERRING_TO_VM"),
        ("landed", |w| w.machine_mut().disks.push(device(&[BASE])), "VM_MANAGED"),
        ("cancelled", World::unlist, "TRANSFERRING_TO_VM, Fence"),
        ("cancelled after landing", |w| { w.unlist(); w.machine_mut().disks.push(device(&[BASE])); }, "TRANSFERRING_TO_CSI, Remove"),
        ("slot taken", |w| w.machine_mut().disks.push(volwarden_vsphere::Disk { uuid: None, ..device(&["[ds] x.vmdk"]) }), "TRANSFERRING_TO_VM, SlotTaken"),
        ("grew a child while we were away", |w| { w.machine_mut().change_version = "9".into(); w.add_file(DELTA, Some(BASE)); }, "TRANSFERRING_TO_VM, DiskAmbiguous"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_disk_that_the_vm_owns() {
    check(&owned(), &[
        ("at rest", |_| {}, "VM_MANAGED"),
        ("detached", World::unlist, "TRANSFERRING_TO_CSI, Remove"),
        ("only the attachment dropped it", |w| w.attachment_mut().spec.volumes.clear(), "VM_MANAGED, AttachmentOutOfDate"),
        ("reverting", |w| { w.unlist(); w.vm_mut().spec.current_snapshot_name = "s".into(); }, "VM_MANAGED, Reverting"),
        ("status emptied", |w| { w.unlist(); w.vm_mut().status.instance_uuid.clear(); }, "VM_MANAGED, VmStatusEmpty"),
        ("paused", |w| { w.unlist(); w.annotate(PAUSED, Some("")); }, "VM_MANAGED, Paused"),
        ("vCenter down", |w| { w.unlist(); w.site = Err("down".into()); }, "VM_MANAGED, VCenterUnavailable"),
        ("claim forced away", |w| w.volume().claim = None, "VM_MANAGED"),
        ("a stale CNS record", |w| w.volume().in_cns = Some(volwarden_vsphere::Volume::default()), "VM_MANAGED"),
        ("removed by hand", |w| w.machine_mut().disks.clear(), "TRANSFERRING_TO_VM, Add [ds] fcd/a.vmdk"),
        ("VM gone, file left", |w| w.site.as_mut().unwrap().machine = None, "TRANSFERRING_TO_CSI, Register [ds] fcd/a.vmdk"),
        ("drain, running", |w| { w.annotate(OWNED_VOLUMES, Some("false")); w.machine_mut().power = PowerState::On; }, "VM_MANAGED, DrainNeedsPowerOff"),
        ("drain, off", |w| w.annotate(OWNED_VOLUMES, Some("false")), "TRANSFERRING_TO_CSI, Remove"),
        ("no hot removal", |w| { w.unlist(); w.machine_mut().power = PowerState::On; w.fail(Action::Remove, refused(), 1); }, "TRANSFERRING_TO_CSI, Failed"),
        ("the same, VM doomed", |w| { w.delete_vm(); w.machine_mut().power = PowerState::On; w.fail(Action::Remove, refused(), 1); }, "TRANSFERRING_TO_CSI, PowerOff"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_deleted_attachment_waits_for_a_detach_unless_that_fails() {
    let cases: [Case<bool>; 5] = [
        ("under way", |_| {}, true),
        ("refused", |w| w.fail(Action::Remove, refused(), 3), false),
        ("the same, VM deleted", |w| { w.fail(Action::Remove, refused(), 3); w.delete_vm(); }, true),
        ("the same, VM forced away", |w| { w.fail(Action::Remove, refused(), 3); w.vm = None; }, false),
        ("the disk is lost", |w| { w.machine_mut().disks.clear(); w.files().clear(); }, false),
    ];
    for (case, change, waits) in cases {
        let mut world = owned();
        world.unlist();
        world.attachment_mut().metadata.deletion_timestamp = Some(world.now);
        change(&mut world);
        let is_released = world.settle().marks.iter().any(|mark| matches!(mark, Mark::Attachment(_)));
        assert_eq!(!is_released, waits, "{case}");
    }
}

#[test]
fn a_refused_detach_through_cns_keeps_the_attachment_of_a_vm_that_is_gone() {
    for is_gone in [false, true] {
        let mut world = wanted();
        world.annotate(OWNED_VOLUMES, None);
        world.attach_through_cns();
        world.settle();
        world.unlist();
        world.fail(Action::DetachThroughCns, refused(), 1);
        world.attachment_mut().metadata.deletion_timestamp = Some(world.now);
        world.vm.take_if(|_| is_gone);
        let marks = world.settle().marks;
        let is_released = marks.iter().any(|mark| matches!(mark, Mark::Attachment(_)));
        assert_eq!(is_released, !is_gone);
    }
}

#[test]
#[rustfmt::skip]
fn a_disk_that_a_snapshot_holds() {
    let mut world = owned();
    world.snapshot();
    assert_eq!(world.status_mut().disk_chain, [DELTA, BASE]);
    check(&world, &[
        ("removal refused", |w| { w.unlist(); w.fail(Action::Remove, refused(), 3); w.wait(60); }, "VM_MANAGED, DetachBlocked"),
        ("the same, long ago", |w| { w.unlist(); w.fail(Action::Remove, refused(), 3); w.wait(300); }, "VM_MANAGED, Remove, DetachBlocked"),
        ("refused in passing", |w| { w.unlist(); w.fail(Action::Remove, fault(FaultKind::TaskInProgress, ""), 3); w.wait(60); }, "TRANSFERRING_TO_CSI, Remove, Failed"),
        ("removed", |w| { w.unlist(); w.machine_mut().disks.clear(); }, "VM_MANAGED"),
        ("lent for consolidation, then wanted", |w| { w.status_mut().ownership_state = TransferringToCsi; w.machine_mut().disks[0].unit_number = 15; }, "VM_MANAGED, WrongSlot"),
        ("removed by us, and wanted again", |w| { w.status_mut().ownership_state = TransferringToCsi; w.machine_mut().disks.clear(); }, "TRANSFERRING_TO_VM, Add [ds] fcd/a-000001.vmdk"),
        ("removed unobserved, and wanted", |w| w.machine_mut().disks.clear(), "TRANSFERRING_TO_CSI, DiskAmbiguous"),
        ("removed unobserved, like its snapshot", |w| { w.unlist(); w.machine_mut().disks.clear(); w.machine_mut().snapshots.clear(); }, "TRANSFERRING_TO_CSI, DiskAmbiguous"),
        ("wanted, with its delta gone", |w| { w.machine_mut().disks.clear(); w.files().pop(); }, "VM_MANAGED, OnlyInSnapshots"),
        ("snapshot gone, delta left", |w| { w.unlist(); w.machine_mut().snapshots.clear(); }, "TRANSFERRING_TO_CSI, Consolidate"),
        ("VM doomed", World::delete_vm, "TRANSFERRING_TO_CSI, RemoveSnapshots"),
        ("VM to survive", |w| { w.delete_vm(); w.annotate(SKIP_DELETE, Some("")); }, "TRANSFERRING_TO_CSI, Remove"),
        ("VM held by another", |w| { w.delete_vm(); w.annotate("delete.check.vmoperator.vmware.com/backup", Some("")); }, "TRANSFERRING_TO_CSI, Remove"),
    ]);
}

#[test]
#[rustfmt::skip]
fn which_file_returns() {
    fn recorded_delta(world: &mut World) {
        world.add_file(DELTA, Some(BASE));
        world.status_mut().disk_chain = vec![DELTA.into(), BASE.into()];
    }
    let mut world = out(TransferringToCsi);
    world.unlist();
    check(&world, &[
        ("one base disk", |_| {}, "TRANSFERRING_TO_CSI, Register [ds] fcd/a.vmdk"),
        ("renamed in its folder", |w| w.files()[0].path = path("[ds] fcd/b.vmdk"), "TRANSFERRING_TO_CSI, Register [ds] fcd/b.vmdk"),
        ("no file", |w| w.files().clear(), "TRANSFERRING_TO_CSI, DiskLost"),
        ("no file, and one unread", |w| if let Fact::Known(it) = &mut w.volume().files { it.unread.push(it.found.remove(0).path); }, "TRANSFERRING_TO_CSI, DiskAmbiguous"),
        ("another disk under its name", |w| w.files()[0].uuid = "ab".repeat(16).parse().unwrap(), "TRANSFERRING_TO_CSI, DiskLost"),
        ("search failed", |w| w.volume().files = Fact::Unknown("down".into()), "TRANSFERRING_TO_CSI, VCenterUnavailable"),
        ("a copy", |w| w.add_file("[ds] fcd/b.vmdk", None), "TRANSFERRING_TO_CSI, DiskAmbiguous"),
        ("an unrecorded child", |w| w.add_file(DELTA, Some(BASE)), "TRANSFERRING_TO_CSI, DiskAmbiguous"),
        ("an abandoned child", |w| { w.add_file(DELTA, Some(BASE)); w.status_mut().abandoned_files.push(DELTA.into()); }, "TRANSFERRING_TO_CSI, DiskAmbiguous"),
        ("a recorded delta", recorded_delta, "TRANSFERRING_TO_CSI, Add [ds] fcd/a-000001.vmdk"),
        ("the same, with no VM", |w| { recorded_delta(w); w.site.as_mut().unwrap().machine = None; }, "TRANSFERRING_TO_CSI, NeedsConsolidation"),
        ("the same, with no base", |w| { recorded_delta(w); w.files().remove(0); }, "TRANSFERRING_TO_CSI, DiskLost"),
        ("another VM has it", |w| w.volume().other_vms = other_vm(Some(BASE)), "TRANSFERRING_TO_CSI, InUse"),
        ("another VM is unreadable", |w| w.volume().other_vms = other_vm(None), "TRANSFERRING_TO_CSI, VmUnreadable"),
        ("a task on the VM", |w| w.machine_mut().busy = true, "TRANSFERRING_TO_CSI, VmBusy"),
        ("reply lost", |w| w.status_mut().pending_call = Some(PendingCall { call: CnsCall::Register, at: w.now }), "TRANSFERRING_TO_CSI, AwaitingCns"),
        ("back", |w| w.volume().in_cns = Some(volwarden_vsphere::Volume::default()), "CSI_MANAGED, let go"),
        ("just given another id", |w| { w.status_mut().pending_call = Some(PendingCall { call: CnsCall::Register, at: w.now }); w.attempts.note(&[(Some("vol-1".into()), Action::Register)], &Ok(Some(Registered { id: "vol-2".into(), already: false })), w.now); }, "TRANSFERRING_TO_CSI, VolumeIdChanged"),
        ("back under another id", |w| w.status_mut().returned_volume_id = Some("vol-2".into()), "TRANSFERRING_TO_CSI, VolumeIdChanged"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_returned_disk_gets_its_policy_back() {
    let mut world = out(TransferringToCsi);
    world.unlist();
    world.status_mut().storage_policy_id = "gold".into();
    world.status_mut().pending_call = Some(PendingCall { call: CnsCall::Register, at: world.now });
    world.volume().in_cns = Some(volwarden_vsphere::Volume::default());
    check(&world, &[
        ("CNS ignored it", |_| {}, "TRANSFERRING_TO_CSI, RestorePolicy"),
        ("CNS applied it", |w| w.volume().in_cns.as_mut().unwrap().policy_id = Some("gold".into()), "CSI_MANAGED, let go"),
    ]);
    world.fail(Action::RestorePolicy, refused(), 3);
    assert_eq!(world.outlook(), "CSI_MANAGED, let go");
    assert!(conditions::holds(&world.status_mut().conditions, "PolicyNotRestored"));
}

#[test]
fn disks_share_one_reconfigure_until_it_is_refused() {
    let mut world = out(TransferringToVm);
    let mut second = world.volume().clone();
    (second.id, second.claim_name) = ("vol-2".into(), Some("logs".into()));
    world.volumes.push(second);
    let mut listed = world.vm_mut().spec.volumes[0].clone();
    listed.persistent_volume_claim.as_mut().unwrap().claim_name = "logs".into();
    world.vm_mut().spec.volumes.push(listed);
    let entries = &mut world.attachment_mut().spec.volumes;
    entries.push(entries[0].clone());
    entries[1].name = "logs".into();
    let claim = &mut entries[1].persistent_volume_claim;
    (claim.claim_name, claim.unit_number) = ("logs".into(), Some(2));

    let added = |world: &World| outline(world).change.unwrap().len();
    assert_eq!(added(&world), 2);

    let planned = plan(&world, &outline(&world));
    let batch = planned.chains().last().unwrap().purposes.clone();
    world.attempts.note(&batch, &Err(refused()), world.now);
    assert_eq!(added(&world), 1);

    // A step of the other volume is waited for, unless that volume keeps failing.
    world.attempts.entries.clear();
    let volume = "vol-1".into();
    world.volume().pending_row = Some(PendingUnregister { volume, path: None });
    assert_eq!(outline(&world).change, None);
    world.fail(Action::Acknowledge, refused(), 1);
    world.wait(60);
    assert_eq!((outline(&world).steps.len(), added(&world)), (1, 1));
}

#[test]
fn a_missing_hold_is_reported_only_once_it_is_refused() {
    let mut world = wanted();
    world.annotate(HOLD, None);
    assert_eq!(outline(&world).report, None);
    let refusal = Err(fault(FaultKind::Other, "not privileged"));
    (world.attempts).note(&[(None, Action::MarkVm)], &refusal, world.now);
    let report = outline(&world).report.unwrap();
    assert!(report.conditions[0].message.contains("not privileged"));
}

#[test]
fn a_wanted_disk_that_a_revert_left_only_in_snapshots_is_retained() {
    let mut world = owned();
    world.snapshot();
    world.machine_mut().disks.clear();
    world.files().pop();
    assert_eq!(world.outlook(), "VM_MANAGED, OnlyInSnapshots");
    assert!(world.volume().record.as_ref().unwrap().is_retained());
    let claim = world.volume().claim.clone().unwrap();
    assert_eq!(claim.metadata.label(OWNERSHIP), Some(RETAINED));
}

#[test]
fn a_pruned_path_is_not_written_again() {
    let mut world = owned();
    let entry = &mut world.attachment_mut().status.volumes[0];
    entry.persistent_volume_claim.disk_path.clear();
    assert_eq!(plan(&world, &outline(&world)).stages, []);
}

#[test]
fn a_deleted_snapshot_goes_though_an_attachment_outlives_its_vm() {
    let mut world = wanted();
    (world.vm, world.volumes) = (None, Vec::new());
    let deleted = serde_json::json!({"metadata": {
        "deletionTimestamp": "2026-01-01T00:00:00Z", "finalizers": [SNAPSHOT_FINALIZER],
    }});
    world.snapshots = vec![serde_json::from_value(deleted).unwrap()];
    assert!(marks_a_snapshot(&world));
    world.superseded = true;
    assert!(!marks_a_snapshot(&world), "it is another VM's to judge");
}

fn marks_a_snapshot(world: &World) -> bool {
    (outline(world).marks.iter()).any(|mark| matches!(mark, Mark::Snapshot(_)))
}

#[test]
fn a_snapshot_is_ready_only_once_its_chain_is_recorded() {
    let mut world = owned();
    let requested = serde_json::json!({"metadata": {"annotations": {SYNC: SYNC_REQUESTED}}});
    world.snapshots = vec![serde_json::from_value(requested).unwrap()];
    world.machine_mut().disks = vec![device(&[DELTA, BASE])];
    assert!(!marks_a_snapshot(&world));
    world.volume().access = Access::Locked;
    assert!(!marks_a_snapshot(&world));
    world.volume().access = Access::Free;
    world.settle();
    assert!(marks_a_snapshot(&world));
}
