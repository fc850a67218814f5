//! A Pod's status.

use std::{net::Ipv4Addr, time::Duration};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Kubelet, Replica};

/// A status is reported once, so it has to outlast a restart of the API server.
const PATIENCE: Duration = Duration::from_mins(1);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Running {
        ready: bool,
    },
    /// `last` when the container will not be started again.
    Exited {
        code: i32,
        last: bool,
    },
}

pub(super) async fn report_replica(kubelet: &Kubelet, replica: &Replica, stage: Stage) {
    report(kubelet, &replica.pod, replica.ip, stage, replica.restarts()).await;
}

pub(super) async fn report(
    kubelet: &Kubelet,
    pod: &Pod,
    ip: Ipv4Addr,
    stage: Stage,
    restarts: i32,
) {
    let patch = Patch::Merge(
        json!({"metadata": {"uid": pod.uid()}, "status": status(pod, ip, stage, restarts)}),
    );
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

fn status(pod: &Pod, ip: Ipv4Addr, stage: Stage, restarts: i32) -> Value {
    let now = Time(Timestamp::now());
    let (phase, ready, container_state) = match stage {
        Stage::Running { ready } => ("Running", ready, json!({"running": {"startedAt": now}})),
        Stage::Exited { code, last } => {
            let (phase, reason) = if code == 0 {
                ("Succeeded", "Completed")
            } else {
                ("Failed", "Error")
            };
            let ended =
                json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}});
            (if last { phase } else { "Running" }, false, ended)
        }
    };
    let conditions = [("PodScheduled", true), ("Initialized", true), ("ContainersReady", ready), ("Ready", ready)]
        .map(|(name, holds)| json!({"type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now}));
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| {
        json!({"name": container.name, "image": container.image, "imageID": "", "ready": ready, "restartCount": restarts, "state": container_state})
    });
    json!({
        "phase": phase,
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "conditions": conditions,
        "containerStatuses": containers.collect::<Vec<_>>(),
    })
}
