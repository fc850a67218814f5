//! One Pod's life, from binding to deletion.

use std::{net::Ipv4Addr, os::unix::process::ExitStatusExt, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    ResourceExt,
    api::{DeleteParams, Preconditions},
};
use rustix::process::Signal;
use tokio::{process::Child, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    Kubelet, Replica, claims, launch, probes,
    replica::Order,
    report::{report, report_replica},
    scheduler,
    status::{PodStatus, Stage},
    volumes::Volumes,
};
use crate::{Error, Result};

const RESTART_PAUSE: Duration = Duration::from_secs(1);

pub(super) async fn run(kubelet: Kubelet, pod: Pod, ip: Ipv4Addr, deleted: CancellationToken) {
    let name = pod.name_any();
    let admitted = scheduler::admit(&kubelet, pod.clone());
    match deleted.run_until_cancelled(admitted).await {
        Some(Ok(pod)) => start(&kubelet, &pod, ip, &deleted).await,
        Some(Err(error)) => warn!(pod = name, %error, "cannot bind the Pod"),
        None => {}
    }

    deleted.cancelled().await;
    let this_one = Preconditions {
        uid: pod.uid(),
        resource_version: None,
    };
    // It fails when the Pod is already gone.
    let at_once = DeleteParams::default()
        .grace_period(0)
        .preconditions(this_one);
    kubelet.pods(&pod).delete(&name, &at_once).await.ok();
    claims::unmount(&kubelet, &pod).await;
}

async fn start(kubelet: &Kubelet, pod: &Pod, ip: Ipv4Addr, deleted: &CancellationToken) {
    if !claims::mount(kubelet, pod, deleted).await {
        return;
    }
    let containers: Vec<_> = launch::volwarden_containers(pod).collect();
    if containers.is_empty() {
        let all: Vec<_> = pod.spec.iter().flat_map(|spec| &spec.containers).collect();
        let running = PodStatus::new(pod, ip, &all, Stage::Running { ready: true });
        return report(kubelet, &running).await;
    }
    let (folder, status) = (
        &kubelet.machine.folder,
        PodStatus::new(pod, ip, &containers, Stage::Waiting),
    );
    let replicas: Vec<_> = containers
        .into_iter()
        .map(|container| Replica::new(folder, &kubelet.http, &status, container, deleted.clone()))
        .collect();
    kubelet.replicas.lock().extend(replicas.clone());
    join_all(replicas.iter().map(|replica| supervise(kubelet, replica))).await;
}

/// Runs the container, again and again if its restart policy says so, until the Pod ends or is deleted.
async fn supervise(kubelet: &Kubelet, replica: &Replica) {
    let policy = replica
        .pod
        .spec
        .as_ref()
        .and_then(|spec| spec.restart_policy.as_deref());
    while replica
        .deleted
        .run_until_cancelled(ordered(replica, |order| order == Order::Run))
        .await
        .is_some()
    {
        match run_once(kubelet, replica).await {
            Ok(code) => {
                let last = !replica.is_live()
                    || policy == Some("Never")
                    || (policy == Some("OnFailure") && code == 0);
                report_replica(kubelet, replica, Stage::Exited { code, last }).await;
                if last {
                    return;
                }
            }
            Err(error) => warn!(pod = replica.name, %error, "cannot start the Pod yet"),
        }
        if replica.crashes() > 0 || replica.process.borrow().starts == 0 {
            sleep(RESTART_PAUSE).await;
        }
    }
}

/// Returns the exit code.
async fn run_once(kubelet: &Kubelet, replica: &Replica) -> Result<i32> {
    let volumes = Volumes::new(kubelet, replica)?;
    let started = async {
        volumes.prepare_host_paths()?;
        volumes.refresh().await?;
        let mut command = launch::command(kubelet, replica, &volumes).await?;
        kubelet
            .machine
            .processes
            .spawn_logged(&mut command, replica.log_file())
    };
    let mut child = started.await.inspect_err(|error| {
        // A missing Secret may yet come. A missing program will not.
        let hopeless = matches!(error, Error::File { .. });
        replica
            .process
            .send_modify(|process| process.crashes += i32::from(hopeless));
    })?;
    replica
        .process
        .send_modify(|process| (process.id, process.starts) = (child.id(), process.starts + 1));

    let exited_unasked = tokio::select! {
        _ = child.wait() => true,
        () = probes::until_unhealthy(kubelet, replica) => false,
        () = volumes.keep_fresh() => false,
        () = ordered(replica, |order| order != Order::Run) => false,
        () = replica.deleted.cancelled() => false,
    };
    replica.process.send_modify(|process| process.ready = false);
    if !exited_unasked {
        terminate(replica, &mut child).await;
    }
    let status = child.wait().await?;
    replica.process.send_modify(|process| {
        process.id = None;
        process.crashes += i32::from(exited_unasked && !status.success());
    });
    Ok(status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or_default()))
}

/// The pre-stop pause, SIGTERM, and SIGKILL once the grace period is over or a test asks for it.
async fn terminate(replica: &Replica, child: &mut Child) {
    let seconds =
        |seconds: Option<i64>| Duration::from_secs(seconds.unwrap_or_default().unsigned_abs());
    let grace = replica
        .pod
        .spec
        .as_ref()
        .and_then(|spec| spec.termination_grace_period_seconds);
    let pre_stop = replica
        .container
        .lifecycle
        .as_ref()
        .and_then(|hooks| hooks.pre_stop.as_ref()?.sleep.as_ref());
    let gracefully = async {
        if !replica.is_held_down() {
            sleep(seconds(pre_stop.map(|pause| pause.seconds))).await;
        }
        replica.signal(Signal::TERM);
        child.wait().await
    };
    tokio::select! {
        biased;
        () = ordered(replica, |order| order == Order::Kill) => {}
        _ = gracefully => {}
        () = sleep(seconds(grace)) => warn!(pod = replica.name, "the Pod outlived its grace period"),
    }
    child.start_kill().ok();
}

async fn ordered(replica: &Replica, wanted: impl Fn(Order) -> bool) {
    replica
        .order
        .subscribe()
        .wait_for(|order| wanted(*order))
        .await
        .ok();
}
