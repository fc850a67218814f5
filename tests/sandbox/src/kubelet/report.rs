//! Telling the API server a Pod's status.

use std::time::Duration;

use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::{
    Kubelet, Replica,
    status::{PodStatus, Stage},
};

/// A status is reported once, so it has to outlast a restart of the API server.
const PATIENCE: Duration = Duration::from_mins(1);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);

pub(super) async fn report_replica(kubelet: &Kubelet, replica: &Replica, stage: Stage) {
    replica
        .status
        .set(replica.container_name(), stage, replica.restarts());
    report(kubelet, &replica.status).await;
}

pub(super) async fn report(kubelet: &Kubelet, shared: &PodStatus) {
    let _turn = shared.turn.lock().await;
    let pod = &shared.pod;
    let status = shared.to_json();
    let patch = Patch::Merge(json!({"metadata": {"uid": pod.uid()}, "status": status}));
    let (pods, name, params) = (kubelet.pods(pod), pod.name_any(), PatchParams::default());
    let deadline = Instant::now() + PATIENCE;
    while let Err(error) = pods.patch_status(&name, &params, &patch).await {
        // The Pod is gone, or another has its name.
        if matches!(&error, kube::Error::Api(status) if matches!(status.code, 404 | 409 | 422)) {
            return;
        }
        if Instant::now() > deadline {
            tracing::warn!(pod = name, %error, "cannot report the Pod's status");
            return;
        }
        sleep(BETWEEN_TRIES).await;
    }
}
