//! The steps of the driver's resizer and snapshotter, which have no stand-in, in the originals' order.
//!
//! `pause` comes between the steps, where Kubernetes and vCenter disagree. Each request waits out an API server that is down.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    Namespace, Result, ensure_eq, eventually,
    fixtures::DRIVER,
    stand_ins::json::{Json, object_reference},
    tenant::manifests::{CLAIM, PV},
};

const SNAPSHOT_API: &str = "snapshot.storage.k8s.io/v1";
const SNAPSHOT: &str = "VolumeSnapshot";
const CONTENT: &str = "VolumeSnapshotContent";

impl Namespace {
    /// Grows the disk, the PV and then the claim's status, for a claim that asks for this size.
    pub async fn finish_resize(&self, claim: &str, mebibytes: u64, pause: Duration) -> Result {
        let volume = self.volume_id(claim).await?;
        let object = eventually("the claim is read", || self.get(CLAIM, claim)).await?;
        let capacity = json!({"capacity": {"storage": format!("{mebibytes}Mi")}});
        let (spec, status) = (json!({"spec": capacity}), json!({"status": capacity}));
        let (pv, vcenter) = (
            object["spec"]["volumeName"].text(),
            self.sandbox().vcenter(),
        );
        vcenter.resize_disk(&volume, mebibytes).await?;
        sleep(pause).await;
        eventually("the PV grows", || self.patch(PV, pv, &spec)).await?;
        sleep(pause).await;
        let grow = || self.patch_status(CLAIM, claim, &status);
        eventually("the claim grows", grow).await.map(drop)
    }

    /// Makes a ready VolumeSnapshot of one claim, under `Delete`, and gives the snapshot's id in CNS.
    pub async fn take_snapshot(&self, claim: &str, name: &str, pause: Duration) -> Result<String> {
        let volume = self.volume_id(claim).await?;
        let spec = json!({"source": {"persistentVolumeClaimName": claim}});
        self.store(SNAPSHOT, name, spec).await?;
        let snapshot = eventually("the snapshot is read", || self.get(SNAPSHOT, name)).await?;
        let content = format!("snapcontent-{}", snapshot.uid());
        let spec = json!({
            "driver": DRIVER,
            "deletionPolicy": "Delete",
            "source": {"volumeHandle": volume},
            "volumeSnapshotRef": object_reference(&snapshot),
        });
        self.store(CONTENT, &content, spec).await?;
        let bound = json!({"status": {"boundVolumeSnapshotContentName": content}});
        let bind = || self.patch_status(SNAPSHOT, name, &bound);
        eventually("the snapshot is bound", bind).await?;

        let vcenter = self.sandbox().vcenter();
        let id = vcenter.snapshot_volume(&volume, &content).await?.id;
        sleep(pause).await;
        let ready =
            json!({"status": {"snapshotHandle": format!("{volume}+{id}"), "readyToUse": true}});
        let report = || self.patch_status(CONTENT, &content, &ready);
        eventually("the content is ready", report).await?;
        eventually("the snapshot is ready", || async {
            ensure_eq!(
                self.get(SNAPSHOT, name).await?["status"]["readyToUse"],
                true
            );
            Ok(())
        })
        .await?;
        Ok(id)
    }

    async fn store(&self, kind: &str, name: &str, spec: Value) -> Result {
        let metadata = json!({"name": name});
        let manifests =
            [json!({"apiVersion": SNAPSHOT_API, "kind": kind, "metadata": metadata, "spec": spec})];
        eventually(&format!("{kind} {name} exists"), || self.apply(&manifests)).await
    }
}
