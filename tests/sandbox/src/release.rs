//! Volwarden's Helm release in a sandbox.

use std::{os::unix::fs::symlink, path::Path};

use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::{ResourceExt, api::ListParams};

use crate::{AtPath, Error, Invocation, Replica, Result, Sandbox, ensure, eventually};

pub const RELEASE: &str = "volwarden";
pub const RELEASE_NAMESPACE: &str = "volwarden-system";

/// A process that has crashed this often at start-up is not worth waiting for.
const HOPELESS_CRASHES: i32 = 3;

impl Sandbox {
    /// Installs the chart with the sandbox's own values and then these, and waits until it is ready.
    pub async fn install(&self, values: &[&str]) -> Result {
        self.helm_install(values).run().await?;
        self.rolled_out().await
    }

    /// Upgrades to the sandbox's own values and then these, and waits until it is ready.
    /// So `upgrade(&[])` undoes an earlier upgrade.
    pub async fn upgrade(&self, values: &[&str]) -> Result {
        self.helm_upgrade(values).run().await?;
        self.rolled_out().await
    }

    /// Has containers whose image has this tag run the programs of that folder, in place of the sandbox's own.
    pub fn load_image(&self, tag: &str, programs: &Path) -> Result {
        let programs = programs.canonicalize().at(programs)?;
        symlink(&programs, self.folder().image(tag)).at(programs)
    }

    pub fn helm_install(&self, values: &[&str]) -> Invocation {
        self.with_chart("install", values).arg("--create-namespace")
    }

    pub fn helm_upgrade(&self, values: &[&str]) -> Invocation {
        self.with_chart("upgrade", values).arg("--reset-values")
    }

    fn with_chart(&self, verb: &str, values: &[&str]) -> Invocation {
        let command = self
            .helm(verb)
            .arg(RELEASE)
            .arg(self.chart().display())
            .arg("-n")
            .arg(RELEASE_NAMESPACE);
        let own = self.options().values();
        own.chain(values.iter().copied())
            .fold(command, |command, value| command.arg("--set").arg(value))
    }

    /// Waits until every Deployment and DaemonSet of the release runs only its newest Pods, and they are ready.
    pub async fn rolled_out(&self) -> Result {
        let deployments = self.in_namespace(RELEASE_NAMESPACE).api::<Deployment>();
        let daemon_sets = self.in_namespace(RELEASE_NAMESPACE).api::<DaemonSet>();
        eventually("Volwarden is ready", || async {
            let replicas = self.kubelet().replicas();
            if let Some(hopeless) = replicas
                .iter()
                .find(|pod| pod.is_live() && pod.crashes() >= HOPELESS_CRASHES)
            {
                return Ok(Err(Error::Failed(format!(
                    "{} keeps crashing",
                    hopeless.name
                ))));
            }
            for deployment in deployments.list(&ListParams::default()).await? {
                ensure!(
                    is_rolled_out(&deployment),
                    "{} has {:?}",
                    deployment.name_any(),
                    deployment.status
                );
            }
            for set in daemon_sets.list(&ListParams::default()).await? {
                ensure!(
                    covers_its_nodes(&set),
                    "{} has {:?}",
                    set.name_any(),
                    set.status
                );
            }
            ensure!(
                !replicas.iter().any(Replica::is_terminating),
                "an old Pod is still running"
            );
            Ok(Ok(()))
        })
        .await?
    }
}

fn covers_its_nodes(set: &DaemonSet) -> bool {
    set.status.as_ref().is_some_and(|status| {
        let counts = [status.updated_number_scheduled, status.number_available];
        status.observed_generation == set.metadata.generation
            && counts
                .iter()
                .all(|count| count.unwrap_or(0) == status.desired_number_scheduled)
    })
}

fn is_rolled_out(deployment: &Deployment) -> bool {
    let wanted = deployment
        .spec
        .as_ref()
        .and_then(|spec| spec.replicas)
        .unwrap_or(1);
    deployment.status.as_ref().is_some_and(|status| {
        let counts = [
            status.replicas,
            status.updated_replicas,
            status.available_replicas,
        ];
        status.observed_generation == deployment.metadata.generation
            && counts.iter().all(|count| count.unwrap_or(0) == wanted)
    })
}
