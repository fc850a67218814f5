//! The join, and the objects that the commands' tests are made of. All are in namespace `shop`.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use volwarden_shared::{
    api::{CsiVolumeInfo, CsiVolumeInfoStatus, FullSync, Pass},
    conditions::Condition,
    markers,
    views::{Attachment, Claim, PersistentVolume, Vm},
};

use super::{Inventory, Machine};
use crate::{
    events::Event,
    findings::{
        Audited,
        tests::{audited, could_not, dismissed, finding, unconfirmed},
    },
};

/// Type, whether it holds, reason and message.
pub(crate) type Said<'a> = (&'a str, bool, &'a str, &'a str);

pub(crate) const ATTACHED: Said = ("VolumeAttached", true, "True", "");
pub(crate) const OWNED: Said = ("AttachMethod", true, "Reconfig", "");
pub(crate) const THROUGH_CNS: Said = ("AttachMethod", true, "CnsAttach", "it is encrypted");

pub(crate) fn parse<T: DeserializeOwned>(object: Value) -> Arc<T> {
    serde_json::from_value(object).unwrap()
}

pub(crate) fn conditions(said: &[Said]) -> Value {
    let condition = |(kind, holds, reason, message): &Said| {
        let status = if *holds { "True" } else { "False" };
        json!({"type": kind, "status": status, "reason": reason, "message": message})
    };
    said.iter().map(condition).collect()
}

pub(crate) fn pv(claim: &str, phase: &str) -> Arc<PersistentVolume> {
    parse(json!({
        "metadata": {"name": format!("pv-{claim}"), "uid": "pv"},
        "spec": {
            "claimRef": {"namespace": "shop", "name": claim},
            "csi": {"driver": markers::DRIVER, "volumeHandle": format!("id-{claim}")},
        },
        "status": {"phase": phase},
    }))
}

/// The record of claim `data`, with the conditions that the reconciler gives to this reason.
pub(crate) fn record(state: &str, vm: &str, reason: &str) -> Arc<CsiVolumeInfo> {
    let message = format!("about {reason}");
    let rests = ["InCns", "Attached", "Retained"].contains(&reason);
    let mut said = vec![("Ready", rests, reason, message.as_str())];
    if CsiVolumeInfo::STUCK.contains(&reason) {
        said.push((reason, true, reason, &message));
    }
    let retained = reason == "Retained";
    let retained_by = json!({"vmName": vm, "vmInstanceUUID": "u", "snapshots": ["monday"]});
    parse(json!({
        "metadata": {"namespace": "shop", "name": "csi-volume-info-id-data"},
        "spec": {"volumeID": "id-data", "pvcName": "data", "pvName": "pv-data"},
        "status": {
            "ownershipState": state,
            "vmName": if retained { "" } else { vm },
            "retainedBy": retained.then_some(retained_by),
            "diskUUID": "6000",
            "diskPath": "[ds] fcd/data.vmdk",
            "since": "1970-01-01T00:00:00Z",
            "conditions": conditions(&said),
        },
    }))
}

/// Whether the VM asks for claim `data`, and what the status says of it, if anything.
pub(crate) fn attachment(vm: &str, wanted: bool, said: Option<&[Said]>) -> Arc<Attachment> {
    let asked = wanted.then(|| json!({"persistentVolumeClaim": {"claimName": "data"}}));
    let answered = said.map(|said| {
        let claim =
            json!({"claimName": "data", "cnsVolumeId": "id-data", "conditions": conditions(said)});
        json!({"persistentVolumeClaim": claim})
    });
    parse(json!({
        "metadata": {"namespace": "shop", "name": vm},
        "spec": {"volumes": Vec::from_iter(asked)},
        "status": {"volumes": Vec::from_iter(answered)},
    }))
}

pub(crate) fn vm(name: &str, annotation: &str, value: &str) -> Arc<Vm> {
    parse(
        json!({"metadata": {"namespace": "shop", "name": name, "annotations": {annotation: value}}}),
    )
}

pub(crate) fn held(mut vm: Arc<Vm>) -> Arc<Vm> {
    let annotations = &mut Arc::make_mut(&mut vm).metadata.annotations;
    annotations.insert(markers::vm::HOLD.to_owned(), "held".to_owned());
    vm
}

pub(crate) fn protected_claim() -> Arc<Claim> {
    parse(json!({
        "metadata": {"namespace": "shop", "name": "data", "finalizers": [markers::claim::FINALIZER]},
        "spec": {"volumeName": "pv-data"},
    }))
}

pub(crate) fn without_its_policy() -> Arc<CsiVolumeInfo> {
    let mut record = record("CSI_MANAGED", "", "InCns");
    let lost = Condition::new("PolicyNotRestored", true, "PolicyNotRestored", "no policy");
    Arc::make_mut(&mut record).status.conditions.push(lost);
    record
}

pub(crate) fn failed_pass(reason: &str) -> Arc<FullSync> {
    let failure = json!({"volume": "id-data", "reason": reason, "message": "gone"});
    let mut full_sync = FullSync::default();
    full_sync.status.last_pass = Some(Pass {
        failures: vec![serde_json::from_value(failure).unwrap()],
        ..Pass::default()
    });
    Arc::new(full_sync)
}

/// A cluster whose one PersistentVolume is bound to claim `data`.
pub(crate) fn inventory(
    record: Option<Arc<CsiVolumeInfo>>,
    attachments: &[Arc<Attachment>],
) -> Inventory {
    Inventory {
        records: Vec::from_iter(record),
        attachments: attachments.to_vec(),
        claims: Some(Vec::new()),
        persistent_volumes: Some(vec![pv("data", "Bound")]),
        ..Inventory::default()
    }
}

/// The same, where the volume is on datastore `ds`, has a snapshot, and is attached to node `a` for a pod.
pub(crate) fn on_a_node(audited: Audited) -> Inventory {
    let mut pv = pv("data", "Bound");
    let own = Arc::make_mut(&mut pv);
    own.spec.capacity.storage = json!("768Mi");
    let datastore = markers::persistent_volume::DATASTORE.to_owned();
    own.metadata.annotations.insert(datastore, "ds".to_owned());
    let volumes = json!([{"persistentVolumeClaim": {"claimName": "data"}}]);
    let pod = |name, phase| {
        parse(json!({
            "metadata": {"namespace": "shop", "name": name}, "spec": {"volumes": volumes}, "status": {"phase": phase},
        }))
    };
    Inventory {
        persistent_volumes: Some(vec![pv]),
        audited: Some(audited),
        node_attachments: Some(vec![parse(json!({
            "spec": {"nodeName": "a", "source": {"persistentVolumeName": "pv-data"}},
            "status": {"attached": true},
        }))]),
        nodes: Some(vec![parse(json!({
            "metadata": {"name": "a"}, "status": {"conditions": [{"type": "Ready", "status": "True"}]},
        }))]),
        pods: Some(vec![pod("db-0", "Running"), pod("job", "Succeeded")]),
        snapshots: Some(vec![parse(json!({
            "spec": {"driver": markers::DRIVER}, "status": {"snapshotHandle": "id-data+s"},
        }))]),
        ..inventory(None, &[])
    }
}

/// Each volume as `claim holders reason`, and then each wait as `vm:reason`, with `!` if blocked.
fn outline(inventory: &Inventory) -> String {
    let volumes = inventory.volumes().into_iter().map(|volume| {
        let holders = volume.holders.join(",");
        let mut words = vec![format!("{} [{holders}] {}", volume.key(), volume.reason)];
        words.extend(volume.waits.iter().map(|wait| {
            format!(
                "{}:{}{}",
                wait.vm,
                wait.reason,
                if wait.blocked { "!" } else { "" }
            )
        }));
        words.join(" ")
    });
    volumes.collect::<Vec<_>>().join("; ")
}

#[test]
fn a_volume_in_cns_is_told_by_its_attachments() {
    let db = |wanted, said: &[Said]| attachment("db", wanted, Some(said));
    let refused = |reason, message| db(true, &[("VolumeAttached", false, reason, message)]);
    let web = attachment("web", true, Some(&[THROUGH_CNS, ATTACHED]));
    let cases = [
        (vec![], "[] InCns"),
        (vec![attachment("db", true, None)], "[] Pending db:Pending"),
        (vec![db(true, &[THROUGH_CNS])], "[] Attaching db:Attaching"),
        (
            vec![db(true, &[THROUGH_CNS, ATTACHED])],
            "[db] AttachedThroughCns",
        ),
        (
            vec![db(true, &[ATTACHED]), web],
            "[db,web] AttachedThroughCns",
        ),
        (
            vec![db(false, &[THROUGH_CNS, ATTACHED])],
            "[db] Detaching db:Detaching",
        ),
        (
            vec![db(false, &[("VolumeDetached", true, "True", "")])],
            "[] InCns",
        ),
        (
            vec![refused("InProgress", "Probing: soon")],
            "[] Probing db:Probing",
        ),
        (
            vec![refused("AttachFailed", "LinkedClone: no")],
            "[] LinkedClone db:LinkedClone!",
        ),
        (
            vec![refused("AttachFailed", "failed to: no")],
            "[] AttachFailed db:AttachFailed!",
        ),
    ];
    for (attachments, expected) in cases {
        assert_eq!(
            outline(&inventory(None, &attachments)),
            format!("shop/data {expected}")
        );
    }
}

#[test]
fn a_record_and_its_attachments_make_one_volume() {
    let owned = attachment("db", true, Some(&[OWNED, ATTACHED]));
    let refused = |vm, wanted, kind, message| {
        attachment(vm, wanted, Some(&[(kind, false, "Failed", message)]))
    };
    let rival = refused("web", true, "VolumeAttached", "HeldByAnotherVm: db");
    let lost = refused("db", false, "VolumeDetached", "DiskLost: gone");
    let cases = [
        (
            ("VM_MANAGED", "db", "Attached"),
            vec![owned.clone()],
            "[db] Attached",
        ),
        (("VM_MANAGED", "db", "Retained"), vec![], "[db] Retained"),
        (
            ("VM_MANAGED", "db", "Attached"),
            vec![owned.clone(), rival],
            "[db] HeldByAnotherVm web:HeldByAnotherVm!",
        ),
        (
            ("TRANSFERRING_TO_VM", "db", "Attaching"),
            vec![attachment("db", true, Some(&[OWNED]))],
            "[db] Attaching db:Attaching",
        ),
        (
            ("TRANSFERRING_TO_CSI", "db", "DiskLost"),
            vec![lost],
            "[db] DiskLost db:DiskLost!",
        ),
        (
            ("TRANSFERRING_TO_CSI", "", "DiskLost"),
            vec![],
            "[] DiskLost :DiskLost!",
        ),
        (("CSI_MANAGED", "", "Abandoned"), vec![], "[] Abandoned"),
        // The disk is back in CNS, so the attachment's word on it is out of date.
        (
            ("CSI_MANAGED", "", "InCns"),
            vec![owned],
            "[] Attaching db:Attaching",
        ),
    ];
    for ((state, vm, reason), attachments, expected) in cases {
        let inventory = inventory(Some(record(state, vm, reason)), &attachments);
        assert_eq!(outline(&inventory), format!("shop/data {expected}"));
    }
}

#[test]
fn a_released_volume_has_no_namespace_unless_its_disk_is_out() {
    let released = |namespace: &str, record| {
        outline(&Inventory {
            namespace: namespace.to_owned(),
            persistent_volumes: Some(vec![pv("data", "Released")]),
            ..inventory(Some(record), &[])
        })
    };
    let back = || record("CSI_MANAGED", "", "InCns");
    assert_eq!(released("", back()), "pv/pv-data [] Unclaimed");
    assert_eq!(released("shop", back()), "");
    assert_eq!(
        released("", record("VM_MANAGED", "db", "Retained")),
        "shop/data [db] Retained"
    );
}

#[test]
fn a_pause_and_a_failed_sync_show_as_waits() {
    let mut paused = inventory(Some(record("VM_MANAGED", "db", "Attached")), &[]);
    paused.vms.push(held(vm("db", markers::vm::PAUSED, "true")));
    assert_eq!(outline(&paused), "shop/data [db] Paused db:Paused");

    let mut failed = inventory(None, &[]);
    failed.full_syncs = Some(vec![failed_pass("DiskNotFound")]);
    assert_eq!(outline(&failed), "shop/data [] DiskNotFound :DiskNotFound!");

    for (reason, expected) in [
        ("Registered", "InCns"),
        ("StaleEntry", "StaleEntry :StaleEntry!"),
    ] {
        failed.events.push(Event {
            at: jiff::Timestamp::MAX,
            reason: reason.to_owned(),
            about: "pv".to_owned(),
            ..Event::default()
        });
        assert_eq!(outline(&failed), format!("shop/data [] {expected}"));
    }
}

#[test]
fn a_marked_volume_is_in_cns_only_once_its_markers_are_gone() {
    let mut blank = record("CSI_MANAGED", "", "InCns");
    Arc::make_mut(&mut blank).status = CsiVolumeInfoStatus::default();
    let mut noted = pv("data", "Released");
    let holder = json!({"uid": "pv", "diskUUID": "6000", "namespace": "shop", "vmName": "db"});
    let annotations = &mut Arc::make_mut(&mut noted).metadata.annotations;
    annotations.insert(
        markers::persistent_volume::HOLDER.to_owned(),
        holder.to_string(),
    );

    for (record, expected) in [
        (None, "RecordMissing :RecordMissing!"),
        (Some(blank.clone()), "RecordMissing :RecordMissing!"),
        (
            Some(record("CSI_MANAGED", "", "InCns")),
            "Verifying :Verifying",
        ),
    ] {
        let mut inventory = inventory(record, &[]);
        inventory.namespace = "shop".to_owned();
        inventory.claims = Some(vec![protected_claim()]);
        assert_eq!(outline(&inventory), format!("shop/data [] {expected}"));
        inventory.persistent_volumes = None;
        assert_eq!(outline(&inventory), format!("shop/data [] {expected}"));
        (inventory.claims, inventory.persistent_volumes) = (None, Some(vec![noted.clone()]));
        assert_eq!(outline(&inventory), format!("shop/data [db] {expected}"));
    }
    assert_eq!(
        outline(&inventory(Some(blank), &[])),
        "shop/data [] Verifying :Verifying"
    );
}

#[test]
#[rustfmt::skip]
fn a_volume_has_its_own_findings_and_those_of_its_node_and_datastore() {
    let of = |check, subject: Value| finding(check, &subject);
    let lost = || of("missing-disk", json!({"volumeID": "id-data"}));
    for (finding, expected) in [
        (lost(), "1 node/a [] MissingDisk :MissingDisk!"),
        (unconfirmed(lost()), "1 node/a [] MissingDisk :MissingDisk"),
        (dismissed(lost()), "1 node/a [] InCns"),
        (of("missing-disk", json!({"volumeID": "migrated", "persistentVolume": "pv-data"})), "1 node/a [] MissingDisk :MissingDisk!"),
        (of("missing-disk", json!({"volumeID": "other", "claim": "shop/data", "datastore": "ds", "node": "a"})), "0 node/a [] InCns"),
        (of("datastore-unreachable", json!({"datastore": "ds"})), "1 node/a [] DatastoreUnreachable :DatastoreUnreachable!"),
        (of("datastore-unreachable", json!({"datastore": "other"})), "0 node/a [] InCns"),
        (of("disk-uuid-off", json!({"node": "a", "vm": "vm-a"})), "1 vm-a [] InCns"),
        (of("disk-uuid-off", json!({"node": "b", "vm": "vm-b"})), "0 node/a [] InCns"),
        (of("missing-attachment", json!({"volumeID": "id-data", "node": "a", "vm": "vm-a"})), "1  [] MissingAttachment :MissingAttachment!"),
        (of("stray-attachment", json!({"volumeID": "id-data", "persistentVolume": "pv-data", "vm": "proxy"})), "1 node/a,proxy [] StrayAttachment :StrayAttachment!"),
    ] {
        let inventory = on_a_node(audited(&[finding]));
        let volume = &inventory.volumes()[0];
        let vms: Vec<_> = volume.vms.iter().map(Machine::label).collect();
        let outline = outline(&inventory).replace("shop/data ", "");
        assert_eq!(format!("{} {} {outline}", volume.findings.len(), vms.join(",")), expected);
    }
}

#[test]
fn a_volume_on_a_dead_node_waits_although_the_audit_has_found_nothing() {
    let mut inventory = on_a_node(audited(&[]));
    for nodes in [vec![parse(json!({"metadata": {"name": "a"}}))], vec![]] {
        inventory.nodes = Some(nodes);
        assert_eq!(
            outline(&inventory),
            "shop/data [] NodeNotReady :NodeNotReady!"
        );
    }
    inventory.nodes = None;
    assert_eq!(outline(&inventory), "shop/data [] InCns");
}

#[test]
#[rustfmt::skip]
fn what_the_audit_could_not_check_is_told_of_the_volumes_that_it_may_concern() {
    let neighbour = json!({"volumeID": "other", "persistentVolume": "other", "datastore": "ds"});
    for (check, subject, expected) in [
        ("missing-disk", json!({"vcenter": "vc"}), 1),
        ("missing-disk", json!({"datastore": "ds"}), 1),
        ("missing-disk", json!({"datastore": "other"}), 0),
        ("missing-disk", neighbour.clone(), 1),
        ("missing-snapshot", neighbour, 0),
        ("node-vm-down", json!({"node": "a"}), 1),
        ("node-vm-down", json!({"node": "b"}), 0),
    ] {
        let volumes = on_a_node(could_not(check, &subject)).volumes();
        assert_eq!(volumes[0].not_checked.len(), expected, "{check} {subject}");
    }
}
