//! A Pod's status.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc, time::Duration};

use k8s_openapi::{
    api::core::v1::{Container, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Kubelet, Replica};

/// A status is reported once, so it has to outlast a restart of the API server.
const PATIENCE: Duration = Duration::from_mins(1);
const BETWEEN_TRIES: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) enum Stage {
    Waiting,
    Running {
        ready: bool,
    },
    /// `last` when the container will not be started again.
    Exited {
        code: i32,
        last: bool,
    },
}

/// The stage and the restarts of each container, by name.
type Stages = BTreeMap<String, (Stage, i32)>;

/// Shared by a Pod's containers.
#[derive(Clone)]
pub(super) struct PodStatus {
    pub pod: Arc<Pod>,
    pub ip: Ipv4Addr,
    stages: Arc<Mutex<Stages>>,
    /// So that an older report never lands after a newer one.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl PodStatus {
    pub fn new(pod: &Pod, ip: Ipv4Addr, containers: &[&Container], stage: Stage) -> Self {
        let stages = containers
            .iter()
            .map(|container| (container.name.clone(), (stage, 0)));
        Self {
            pod: Arc::new(pod.clone()),
            ip,
            stages: Arc::new(Mutex::new(stages.collect())),
            turn: Arc::default(),
        }
    }
}

pub(super) async fn report_replica(kubelet: &Kubelet, replica: &Replica, stage: Stage) {
    let (name, restarts) = (replica.container_name().to_owned(), replica.restarts());
    replica.status.stages.lock().insert(name, (stage, restarts));
    report(kubelet, &replica.status).await;
}

pub(super) async fn report(kubelet: &Kubelet, shared: &PodStatus) {
    let _turn = shared.turn.lock().await;
    let pod = &shared.pod;
    let status = status(pod, shared.ip, &shared.stages.lock());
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

fn phase(stages: &Stages) -> &'static str {
    let any = |holds: fn(Stage) -> bool| stages.values().any(|(stage, _)| holds(*stage));
    if any(|stage| matches!(stage, Stage::Waiting)) {
        "Pending"
    } else if any(|stage| !matches!(stage, Stage::Exited { last: true, .. })) {
        "Running"
    } else if any(|stage| !matches!(stage, Stage::Exited { code: 0, .. })) {
        "Failed"
    } else {
        "Succeeded"
    }
}

fn status(pod: &Pod, ip: Ipv4Addr, stages: &Stages) -> Value {
    let now = Time(Timestamp::now());
    let is_ready = |stage: &Stage| matches!(stage, Stage::Running { ready: true });
    let state = |stage: &Stage| match stage {
        Stage::Waiting => json!({"waiting": {"reason": "ContainerCreating"}}),
        Stage::Running { .. } => json!({"running": {"startedAt": now}}),
        Stage::Exited { code, .. } => {
            let reason = if *code == 0 { "Completed" } else { "Error" };
            json!({"terminated": {"exitCode": code, "reason": reason, "finishedAt": now}})
        }
    };
    let ready = stages.values().all(|(stage, _)| is_ready(stage));
    let conditions = [("PodScheduled", true), ("Initialized", true), ("ContainersReady", ready), ("Ready", ready)]
        .map(|(name, holds)| json!({"type": name, "status": if holds { "True" } else { "False" }, "lastTransitionTime": now}));
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|container| {
        let (stage, restarts) = stages.get(&container.name)?;
        Some(json!({"name": container.name, "image": container.image, "imageID": "", "ready": is_ready(stage), "restartCount": restarts, "state": state(stage)}))
    });
    json!({
        "phase": phase(stages),
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "conditions": conditions,
        "containerStatuses": containers.collect::<Vec<_>>(),
    })
}
