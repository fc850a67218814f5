//! The snapshot controller's writes to the members of Velero's groups.

use serde_json::{Value, json};

use crate::harness::{Admission, cluster_of, review};
use crate::table::{Caller, Case, Table};

const GROUP_NAME: &str = "/status/volumeGroupSnapshotName";
const OWNER: &str = "/metadata/ownerReferences/1";

fn merged(mut object: Value, patch: &Value) -> Value {
    json_patch::merge(&mut object, patch);
    object
}

fn owners(group: &str) -> Value {
    json!({"metadata": {"ownerReferences": [
        {"kind": "ConfigMap", "name": "other", "uid": "other"},
        {"kind": "VolumeGroupSnapshot", "name": group, "uid": group},
    ]}})
}

/// Whether the field is still there once a member that is as `stored` has been given `patch`.
fn keeps(field: &str, stored: &Value, patch: &Value) -> bool {
    let group = |name, labels| json!({"kind": "VolumeGroupSnapshot", "metadata": {"namespace": "shop", "name": name, "labels": labels}});
    let content = |name, driver| {
        json!({
            "kind": "VolumeGroupSnapshotContent",
            "metadata": {"name": format!("groupsnapcontent-{name}")},
            "spec": {"driver": driver},
            "status": {"volumeSnapshotInfoList": [{"volumeHandle": "a", "snapshotHandle": "a+1"}]},
        })
    };
    let mut admission = Admission::new(&Table::at("v1"), "");
    admission.cluster = cluster_of(&[
        group("ours", json!({"velero.io/backup-name": "b"})),
        content("ours", "csi.vsphere.vmware.com"),
        group("ceph", json!({"velero.io/backup-name": "b"})),
        content("ceph", "rbd.csi.ceph.com"),
        group("by-hand", json!({})),
        content("by-hand", "csi.vsphere.vmware.com"),
        json!({
            "kind": "VolumeSnapshotContent",
            "metadata": {"name": "outlasting"},
            "spec": {"driver": "csi.vsphere.vmware.com"},
            "status": {"snapshotHandle": "a+2"},
        }),
    ]);
    let member = json!({
        "apiVersion": "snapshot.storage.k8s.io/v1",
        "kind": "VolumeSnapshot",
        "metadata": {"namespace": "shop", "name": "member"},
        "spec": {"source": {"persistentVolumeClaimName": "data"}},
    });
    let mut review = review(&Case {
        caller: Caller::SnapshotController,
        object: merged(member, stored),
        target: Some(String::new()),
        patch: Some(patch.clone()),
        status: patch.get("status").cloned(),
        ..Case::default()
    });
    admission.mutate(&mut review);
    review["request"]["object"].pointer(field).is_some()
}

#[test]
fn a_member_names_a_group_of_veleros_only_once_it_is_ready() {
    let named =
        |is_ready| json!({"status": {"volumeGroupSnapshotName": "any", "readyToUse": is_ready}});
    assert!(!keeps(GROUP_NAME, &owners("ours"), &named(false)));
    assert!(keeps(GROUP_NAME, &owners("ours"), &named(true)));
    let was_ready = merged(owners("ours"), &named(true));
    for stored in [was_ready, owners("ceph"), owners("by-hand")] {
        assert!(keeps(GROUP_NAME, &stored, &named(false)), "{stored}");
    }
}

#[test]
fn a_member_that_velero_took_out_of_its_group_stays_out() {
    let taken = json!({"metadata": {"labels": {"velero.io/backup-name": "b"}}});
    let with = |patch| merged(taken.clone(), &patch);
    assert!(!keeps(OWNER, &taken, &owners("ours")));
    let bound = with(json!({"status": {"boundVolumeSnapshotContentName": "outlasting"}}));
    assert!(!keeps(OWNER, &bound, &owners("whose-content-is-gone")));

    assert!(keeps(OWNER, &taken, &owners("ceph")));
    let mut restored = taken.clone();
    restored["spec"] = json!({"source": {"persistentVolumeClaimName": null}});
    for stored in [json!({}), restored, with(owners("ours"))] {
        assert!(keeps(OWNER, &stored, &owners("ours")), "{stored}");
    }
}
