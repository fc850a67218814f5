//! A Pod's status.

use std::{collections::BTreeMap, net::Ipv4Addr, sync::Arc};

use k8s_openapi::{
    api::core::v1::{Container, Pod},
    apimachinery::pkg::apis::meta::v1::Time,
    jiff::Timestamp,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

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
    pub turn: Arc<tokio::sync::Mutex<()>>,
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

    pub fn set(&self, container: &str, stage: Stage, restarts: i32) {
        self.stages
            .lock()
            .insert(container.to_owned(), (stage, restarts));
    }

    pub fn to_json(&self) -> Value {
        status(&self.pod, self.ip, &self.stages.lock())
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
    let describe = |stage: &Stage| match stage {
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
        Some(json!({"name": container.name, "image": container.image, "imageID": "", "ready": is_ready(stage), "restartCount": restarts, "state": describe(stage)}))
    });
    json!({
        "phase": phase(stages),
        "podIP": ip,
        "podIPs": [{"ip": ip}],
        "conditions": conditions,
        "containerStatuses": containers.collect::<Vec<_>>(),
    })
}
