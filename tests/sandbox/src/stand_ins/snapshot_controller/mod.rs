//! The stock snapshot-controller with its group gate on, and the vSphere driver's stock
//! csi-snapshotter with that gate off.
//!
//! It binds groups, makes their members and releases them, with the writes that the original
//! makes, awkward ones included. It takes no snapshot itself, not even of a single claim.

mod groups;
mod members;
mod snapshots;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use super::control::{Watch, control};
use super::json::Json;
use super::kinds;
use super::objects::Objects;
use crate::vcenter::VCenter;

struct SnapshotController {
    vcenter: VCenter,
    claims: Objects,
    pvs: Objects,
    classes: Objects,
    groups: Objects,
    group_contents: Objects,
    snapshots: Objects,
    contents: Objects,
}

impl SnapshotController {
    fn new(client: &kube::Client, vcenter: VCenter) -> Self {
        Self {
            vcenter,
            claims: Objects::new(client, kinds::CLAIM),
            pvs: Objects::new(client, kinds::PV),
            classes: Objects::new(client, kinds::GROUP_CLASS),
            groups: Objects::new(client, kinds::GROUP),
            group_contents: Objects::new(client, kinds::GROUP_CONTENT),
            snapshots: Objects::new(client, kinds::SNAPSHOT),
            contents: Objects::new(client, kinds::SNAPSHOT_CONTENT),
        }
    }
}

pub(super) async fn run_sidecar(client: &kube::Client, vcenter: VCenter) {
    let this = &SnapshotController::new(client, vcenter);
    let contents = [Watch::own(&this.contents)];
    control(&contents, |pass| this.reconcile_content(pass)).await;
}

pub(super) async fn run(client: &kube::Client, vcenter: VCenter) {
    let this = &SnapshotController::new(client, vcenter);
    let groups = [
        Watch::own(&this.groups),
        Watch::followed(&this.group_contents),
        Watch::followed(&this.classes),
    ];
    let snapshots = [
        Watch::own(&this.snapshots),
        Watch::followed(&this.contents),
        Watch::followed(&this.groups),
    ];
    tokio::join!(
        control(&groups, |pass| this.reconcile_group(pass)),
        control(&snapshots, |pass| this.reconcile_snapshot(pass)),
    );
}

/// Membership is matched on the owner's kind, name and exact API version.
fn is_member(snapshot: &Value, group: &Value) -> bool {
    snapshot.meta()["ownerReferences"]
        .items()
        .iter()
        .any(|owner| {
            owner["kind"] == kinds::GROUP.name
                && owner["name"] == group.name()
                && owner["apiVersion"] == group["apiVersion"]
        })
}

/// Contents count nanoseconds since the epoch where their snapshots have a timestamp.
fn as_timestamp(time: &Value) -> Value {
    match time
        .as_i64()
        .map(|nanoseconds| Timestamp::from_nanosecond(nanoseconds.into()))
    {
        Some(Ok(timestamp)) => json!(Time(timestamp)),
        _ => time.clone(),
    }
}
