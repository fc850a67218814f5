//! A container's HTTP readiness and liveness probes.

use std::{future::pending, time::Duration};

use k8s_openapi::api::core::v1::Probe;
use tokio::time::sleep;

use super::{Kubelet, Replica, report::report_replica, status::Stage};
use crate::{Error, Result};

/// A real kubelet would wait a whole period. Asking sooner makes every start in a test that much shorter.
const EAGER_PERIOD: Duration = Duration::from_millis(100);

/// Keeps the Pod's readiness current, and resolves when its liveness probe gives up.
pub(super) async fn until_unhealthy(kubelet: &Kubelet, replica: &Replica) {
    let liveness = async {
        match &replica.container.liveness_probe {
            Some(probe) => until_failing(kubelet, replica, probe).await,
            None => pending().await,
        }
    };
    tokio::select! {
        () = liveness => tracing::warn!(pod = replica.name, "the liveness probe failed"),
        () = follow_readiness(kubelet, replica) => {}
    }
}

async fn follow_readiness(kubelet: &Kubelet, replica: &Replica) {
    let Some(probe) = &replica.container.readiness_probe else {
        set_ready(kubelet, replica, true).await;
        return pending().await;
    };
    loop {
        set_ready(kubelet, replica, false).await;
        while ask(kubelet, replica, probe).await.is_err() {
            sleep(EAGER_PERIOD).await;
        }
        set_ready(kubelet, replica, true).await;
        until_failing(kubelet, replica, probe).await;
    }
}

async fn set_ready(kubelet: &Kubelet, replica: &Replica, ready: bool) {
    replica.process.send_modify(|process| {
        process.ready = ready;
        if ready {
            process.crashes = 0;
        }
    });
    report_replica(kubelet, replica, Stage::Running { ready }).await;
}

async fn until_failing(kubelet: &Kubelet, replica: &Replica, probe: &Probe) {
    let mut failures = 0;
    while failures < probe.failure_threshold.unwrap_or(3) {
        sleep(seconds(probe.period_seconds.unwrap_or(10))).await;
        failures = if ask(kubelet, replica, probe).await.is_ok() {
            0
        } else {
            failures + 1
        };
    }
}

async fn ask(kubelet: &Kubelet, replica: &Replica, probe: &Probe) -> Result {
    let get = probe
        .http_get
        .as_ref()
        .ok_or_else(|| Error::failed("only HTTP probes are run"))?;
    let url = format!(
        "http://{}{}",
        replica.address(&get.port)?,
        get.path.as_deref().unwrap_or("/")
    );
    let request = kubelet
        .http
        .get(url)
        .timeout(seconds(probe.timeout_seconds.unwrap_or(1)));
    request.send().await?.error_for_status()?;
    Ok(())
}

fn seconds(count: i32) -> Duration {
    Duration::from_secs(count.unsigned_abs().into())
}
