//! S12: a record that is missing, blank or outdated releases nothing.

use serde_json::json;
use volwarden_shared::api::{CnsCall, CsiVolumeInfoStatus};
use volwarden_shared::markers::vm::{GIVE_UP_DISKS, HOLD};
use volwarden_shared::markers::vm_snapshot::{SYNC, SYNC_REQUESTED};
use volwarden_shared::markers::volume_info::{ABANDON, RESOLVE};

use super::scene::{BASE, other_vm, owned, wanted};
use super::{check, marks_a_snapshot};
use crate::jobs::ownership::plan::step::{HolderMark, Mark};
use crate::jobs::ownership::world::World;
use crate::volume::Phase;

impl World {
    pub(super) fn answer(&mut self, answer: &str) {
        let meta = &mut self.volume().record.as_mut().unwrap().metadata;
        meta.annotations.insert(RESOLVE.into(), answer.into());
    }

    /// Leaves the claim's markers as the only sign that the disk is out.
    fn lose_every_trace(&mut self) {
        self.volume().record = None;
        self.mark_volume(Some(HolderMark::Clear));
        self.attachment.as_mut().unwrap().status.volumes.clear();
    }

    fn give_up_disks(&mut self, uid: &str) {
        self.vm_mut().metadata.uid = "own".into();
        self.annotate(GIVE_UP_DISKS, Some(uid));
        self.annotate(HOLD, None);
    }
}

#[test]
#[rustfmt::skip]
fn a_lost_record_is_rebuilt() {
    let losses: [fn(&mut World); 3] = [
        |w| w.volume().record = None,
        |w| *w.status_mut() = CsiVolumeInfoStatus::default(),
        |w| *w.status_mut() = CsiVolumeInfoStatus { disk_uuid: w.status_mut().disk_uuid.clone(), ..Default::default() },
    ];
    for lose in losses {
        let mut world = owned();
        lose(&mut world);
        check(&world, &[
            ("on the VM", |_| {}, "VM_MANAGED"),
            ("from the attachment alone", |w| w.mark_volume(Some(HolderMark::Clear)), "VM_MANAGED"),
            ("CNS still lists it", |w| w.volume().in_cns = wanted().volumes[0].in_cns.clone(), "VM_MANAGED"),
            ("the VM is deleted", World::delete_vm, "TRANSFERRING_TO_CSI, Remove"),
            ("off the VM", |w| { w.unlist(); w.machine_mut().disks.clear(); }, "TRANSFERRING_TO_VM, Fence"),
            ("the VM is gone", |w| w.site.as_mut().unwrap().machine = None, "TRANSFERRING_TO_CSI, Register [ds] fcd/a.vmdk"),
            ("vCenter is down", |w| { w.delete_vm(); w.site = Err("down".into()); }, "CSI_MANAGED, VCenterUnavailable"),
        ]);
    }
}

#[test]
#[rustfmt::skip]
fn with_no_trace_left_the_hold_waits_for_a_person() {
    let mut world = owned();
    world.lose_every_trace();
    world.delete_vm();
    assert_eq!(world.outlook(), "TRANSFERRING_TO_CSI, RecordMissing");
    check(&world, &[
        ("the file is named", |w| w.answer(BASE), "TRANSFERRING_TO_CSI, Remove"),
        ("another VM has that file", |w| { w.answer(BASE); w.machine_mut().disks.clear(); w.volume().other_vms = other_vm(Some(BASE)); }, "TRANSFERRING_TO_CSI, RecordMissing"),
        ("it is given up", |w| w.answer(ABANDON), "CSI_MANAGED, let go"),
        ("CNS has it after all", |w| w.volume().in_cns = wanted().volumes[0].in_cns.clone(), "TRANSFERRING_TO_CSI, unmark"),
    ]);
}

#[test]
#[rustfmt::skip]
fn an_unmarked_volume_that_cns_lacks_keeps_the_hold_until_its_claim_is_deleted() {
    let mut world = wanted();
    world.volume().in_cns = None;
    world.delete_vm();
    check(&world, &[
        ("the claim stays", |_| {}, "CSI_MANAGED, NotInCns"),
        ("it is deleted", |w| { let now = w.now; w.volume().claim.as_mut().unwrap().metadata.deletion_timestamp = Some(now); }, "CSI_MANAGED, let go"),
    ]);
}

#[test]
fn a_record_lost_during_a_return_does_not_cost_the_policy() {
    let mut world = owned();
    let mut holder = world.volume().holder().unwrap();
    holder.storage_policy_id = "gold".into();
    world.mark_volume(Some(HolderMark::Set(holder)));
    world.unlist();
    world.machine_mut().disks.clear();
    world.volume().record = None;
    world.volume().in_cns = Some(volwarden_vsphere::Volume::default());
    assert_eq!(world.outlook(), "TRANSFERRING_TO_CSI, RestorePolicy");
    assert_eq!(world.status_mut().storage_policy_id, "gold");
}

#[test]
fn a_record_that_cannot_be_rebuilt_holds_up_no_snapshot_or_attachment() {
    let mut world = owned();
    world.lose_every_trace();
    let requested = json!({"metadata": {"annotations": {SYNC: SYNC_REQUESTED}}});
    world.snapshots = vec![serde_json::from_value(requested).unwrap()];
    assert_eq!(world.outlook(), "TRANSFERRING_TO_CSI, RecordMissing");
    assert!(marks_a_snapshot(&world));

    world.unlist();
    world.attachment_mut().metadata.deletion_timestamp = Some(world.now);
    let marks = world.settle().marks;
    assert!(marks.iter().any(|mark| matches!(mark, Mark::Attachment(_))));
}

#[test]
fn an_answer_that_came_with_a_copy_gives_nothing_up() {
    let mut world = owned();
    *world.status_mut() = CsiVolumeInfoStatus::default();
    world.answer(ABANDON);
    assert_eq!(world.volume().answer(), None);
    assert_eq!(world.outlook(), "VM_MANAGED");
}

#[test]
#[rustfmt::skip]
fn only_a_vms_own_uid_gives_its_disks_up() {
    check(&owned(), &[
        ("its own", |w| w.give_up_disks("own"), "VM_MANAGED"),
        ("a copied one", |w| w.give_up_disks("other"), "VM_MANAGED, hold"),
    ]);
}

#[test]
#[rustfmt::skip]
fn what_earlier_releases_stored_has_the_right_phase() {
    let (to_vm, owned, to_cns) = ("TRANSFERRING_TO_VM", "VM_MANAGED", "TRANSFERRING_TO_CSI");
    let pending = |call| json!({"call": call, "at": "2026-01-01T00:00:00Z"});
    let by = json!({"vmName": "db", "vmInstanceUUID": "vm-1", "snapshots": ["s"]});
    let (register, unregister) = (pending(CnsCall::Register), pending(CnsCall::Unregister));
    let cases = [
        ("CSI_MANAGED", json!({}), "InCns", false),
        (to_vm, json!({"vmName": "db", "pendingCall": unregister}), "Attaching", true),
        (owned, json!({"vmName": "db", "vmChangeVersion": "1"}), "Attached", true),
        (owned, json!({"retainedBy": by}), "Retained", true),
        (to_cns, json!({"vmName": "db", "retainedBy": by}), "Detaching", true),
        (to_cns, json!({"pendingCall": unregister}), "Detaching", false),
        (to_cns, json!({"vmName": "db", "pendingCall": register}), "Registering", true),
        (to_cns, json!({"pendingCall": register, "returnedVolumeID": "x"}), "IdChanged", false),
    ];
    for (state, mut status, name, has_vm) in cases {
        (status["ownershipState"], status["diskUUID"]) = (state.into(), "aa".into());
        let phase = Phase::of(&serde_json::from_value(json!({"spec": {"volumeID": "v", "pvName": "p", "pvcName": "c"}, "status": status})).unwrap());
        assert_eq!((<&str>::from(&phase), phase.vm().is_some()), (name, has_vm), "{status}");
    }
}
