//! A test's handle on one container's process.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    sync::Arc,
};

use k8s_openapi::{
    api::core::v1::{Container, Pod},
    apimachinery::pkg::util::intstr::IntOrString,
};
use kube::ResourceExt;
use rustix::process::{Pid, Signal, kill_process};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::status::PodStatus;
use crate::{AtPath, Error, Result, ensure, host::Folder, proxy::Disturbance, wait::PATIENCE};

/// A container of one of Volwarden's Pods. Only the agent's Pods have two.
#[derive(Clone)]
pub struct Replica {
    /// The Pod's.
    pub name: String,
    pub ip: Ipv4Addr,
    pub(super) pod: Arc<Pod>,
    pub(super) container: Arc<Container>,
    pub(super) deleted: CancellationToken,
    pub(super) order: watch::Sender<Order>,
    pub(super) process: watch::Sender<Process>,
    pub(super) status: PodStatus,
    log: PathBuf,
    http: reqwest::Client,
}

/// What a test wants of the process.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Order {
    Run,
    Terminate,
    Kill,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Process {
    /// `None` while nothing runs.
    pub id: Option<u32>,
    pub ready: bool,
    pub starts: i32,
    /// Failed exits that nobody asked for, since it was last ready.
    pub crashes: i32,
}

impl Replica {
    pub(super) fn new(
        folder: &Folder,
        http: &reqwest::Client,
        status: &PodStatus,
        container: &Container,
        deleted: CancellationToken,
    ) -> Self {
        let (pod, name) = (&status.pod, status.pod.name_any());
        let log = match &pod.spec {
            Some(spec) if spec.containers.len() > 1 => format!("{name}.{}", container.name),
            _ => name.clone(),
        };
        Self {
            name,
            ip: status.ip,
            pod: pod.clone(),
            status: status.clone(),
            container: Arc::new(container.clone()),
            deleted,
            order: watch::Sender::new(Order::Run),
            process: watch::Sender::default(),
            log: folder.log(&log),
            http: http.clone(),
        }
    }

    /// Sends SIGTERM, waits for the exit, and keeps the process down until [`Replica::start`].
    pub async fn stop(&self) -> Result {
        self.command(Order::Terminate, "stop", |process| process.id.is_none())
            .await
    }

    /// Sends SIGKILL, waits for the exit, and keeps the process down until [`Replica::start`].
    pub async fn kill(&self) -> Result {
        self.command(Order::Kill, "die", |process| process.id.is_none())
            .await
    }

    /// Sends SIGKILL, and waits for the exit. The kubelet then starts it again, after a second.
    pub async fn crash(&self) -> Result {
        let id = self.process_id();
        ensure!(id.is_some(), "{} is not running", self.name);
        self.signal(Signal::KILL);
        self.command(Order::Run, "die", |process| process.id != id)
            .await
    }

    /// Lets the process run, and waits until it is ready.
    pub async fn start(&self) -> Result {
        self.command(Order::Run, "become ready", |process| process.ready)
            .await
    }

    async fn command(
        &self,
        order: Order,
        goal: &str,
        reached: impl FnMut(&Process) -> bool,
    ) -> Result {
        self.order.send_replace(order);
        match timeout(PATIENCE, self.process.subscribe().wait_for(reached)).await {
            Ok(_) => Ok(()),
            Err(_) => Err(Error::Failed(format!("{} did not {goal}", self.name))),
        }
    }

    /// Suspends the process, as a paused VM would, until the result is dropped.
    pub fn freeze(&self) -> Disturbance {
        self.signal(Signal::STOP);
        let replica = self.clone();
        Disturbance::undone_by(move || replica.signal(Signal::CONT))
    }

    pub(super) fn signal(&self, signal: Signal) {
        if let Some(id) = self
            .process_id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
        {
            // It fails only if the process has just exited.
            kill_process(id, signal).ok();
        }
    }

    /// The process's id, while it runs.
    pub fn process_id(&self) -> Option<u32> {
        self.process.borrow().id
    }

    /// How often the process has been started again.
    pub fn restarts(&self) -> i32 {
        (self.process.borrow().starts - 1).max(0)
    }

    /// All that it has logged, over all its restarts.
    pub async fn logs(&self) -> Result<String> {
        tokio::fs::read_to_string(&self.log).await.at(&self.log)
    }

    /// The text of `/metrics`.
    pub async fn metrics(&self) -> Result<String> {
        let address = self.metrics_address()?;
        let response = self
            .http
            .get(format!("http://{address}/metrics"))
            .send()
            .await?;
        Ok(response.error_for_status()?.text().await?)
    }

    /// The sum of the series that match, such as `name` or `name{label="value"}`. It is 0 if none does.
    pub async fn metric(&self, series: &str) -> Result<f64> {
        Ok(sum(&self.metrics().await?, series))
    }

    pub fn container_name(&self) -> &str {
        &self.container.name
    }

    pub fn node(&self) -> &str {
        let spec = self.pod.spec.as_ref();
        spec.and_then(|spec| spec.node_name.as_deref())
            .unwrap_or_default()
    }

    pub(crate) fn has_metrics(&self) -> bool {
        self.metrics_address().is_ok()
    }

    fn metrics_address(&self) -> Result<SocketAddr> {
        self.address(&IntOrString::String("metrics".to_owned()))
    }

    pub(crate) fn component(&self) -> Option<&str> {
        self.pod
            .labels()
            .get("app.kubernetes.io/component")
            .map(String::as_str)
    }

    pub(crate) fn log_file(&self) -> &Path {
        &self.log
    }

    pub(crate) fn is_live(&self) -> bool {
        !self.deleted.is_cancelled()
    }

    pub(crate) fn is_terminating(&self) -> bool {
        !self.is_live() && self.process_id().is_some()
    }

    pub(crate) fn is_held_down(&self) -> bool {
        *self.order.borrow() != Order::Run
    }

    pub(crate) fn crashes(&self) -> i32 {
        self.process.borrow().crashes
    }

    /// Where a port of the container, given by name or number, listens.
    pub(super) fn address(&self, port: &IntOrString) -> Result<SocketAddr> {
        let number = match port {
            IntOrString::Int(number) => Some(*number),
            IntOrString::String(name) => {
                let mut ports = self.container.ports.iter().flatten();
                ports
                    .find(|port| port.name.as_ref() == Some(name))
                    .map(|port| port.container_port)
            }
        };
        let number = number.and_then(|number| u16::try_from(number).ok());
        let number =
            number.ok_or_else(|| Error::Failed(format!("{} has no port {port:?}", self.name)))?;
        Ok((self.ip, number).into())
    }
}

fn sum(exposition: &str, wanted: &str) -> f64 {
    fn split(series: &str) -> (&str, Vec<&str>) {
        let (name, labels) = series
            .trim_end_matches('}')
            .split_once('{')
            .unwrap_or((series, ""));
        (name, labels.split_terminator(',').collect())
    }

    let (wanted_name, wanted_labels) = split(wanted);
    let samples = exposition.lines().filter_map(|line| line.rsplit_once(' '));
    let matching = samples.filter(|(series, _)| {
        let (name, labels) = split(series);
        name == wanted_name && wanted_labels.iter().all(|label| labels.contains(label))
    });
    matching
        .filter_map(|(_, value)| value.parse::<f64>().ok())
        .fold(0.0, |sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_metric_sums_the_series_that_have_its_labels() {
        let text =
            "# HELP calls 9\ncalls{a=\"1\",b=\"x\"} 2\ncalls{a=\"2\",b=\"x\"} 3\ncalls_more 7\n";
        for (series, expected) in [
            ("calls", "5"),
            ("calls{a=\"2\"}", "3"),
            ("calls{b=\"y\"}", "0"),
        ] {
            assert_eq!(super::sum(text, series).to_string(), expected, "{series}");
        }
    }
}
