//! Reading, stopping and restarting the reconciler's own Deployment.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::{Arg, Args, Command, FromArgMatches, ValueEnum};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{ListParams, Patch, PatchParams};
use kube::core::Selector;
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};
use tracing::info;
use volwarden_shared::FIELD_MANAGER;

use super::error::Error;
use super::plan::Job;
use crate::vcenters;

/// The chart lists here the jobs by which the Deployment marks other people's objects.
const ACTIVE_JOBS: &str = "volwarden.io/active-jobs";

/// Twice a Pod's grace period, and well within Helm's five minutes.
const STOP_DEADLINE: Duration = Duration::from_mins(1);
const POLL_PERIOD: Duration = Duration::from_millis(250);

pub struct Reconciler {
    deployments: Api<Deployment>,
    pods: Api<Pod>,
    /// As it was found. It is `None` when an earlier uninstall got as far as deleting it.
    deployment: Option<Deployment>,
    name: String,
}

impl Reconciler {
    pub async fn read(client: Client, namespace: &str, name: &str) -> Result<Self, Error> {
        let deployments = Api::namespaced(client.clone(), namespace);
        Ok(Self {
            deployment: deployments.get_opt(name).await?,
            deployments,
            pods: Api::namespaced(client, namespace),
            name: name.to_owned(),
        })
    }

    /// `None` if the Deployment is gone, or does not say.
    pub fn active_jobs(&self) -> Option<BTreeSet<Job>> {
        let listed = self.deployment.as_ref()?.annotations().get(ACTIVE_JOBS)?;
        let jobs = listed.split(',').map(|job| Job::from_str(job, false));
        Some(jobs.flatten().collect())
    }

    /// How it reaches vCenter.
    pub fn vcenter_settings(&self) -> Option<vcenters::Settings> {
        let spec = self.deployment.as_ref()?.spec.as_ref()?;
        let containers = &spec.template.spec.as_ref()?.containers;
        vcenter_settings(containers.first()?.args.as_ref()?)
    }

    /// Returns once none of its processes can still be running.
    pub async fn stop(&self) -> Result<(), Error> {
        info!("stopping the reconciler");
        self.scale(0).await?;
        let deadline = Instant::now() + STOP_DEADLINE;
        loop {
            match self.still_running().await? {
                None => return Ok(()),
                Some(what) if Instant::now() >= deadline => return Err(Error::StillRunning(what)),
                Some(_) => sleep(POLL_PERIOD).await,
            }
        }
    }

    pub async fn restart(&self) -> Result<(), Error> {
        info!("restarting the reconciler");
        let found = self.deployment.as_ref();
        let found = found.and_then(|deployment| deployment.spec.as_ref()?.replicas);
        // Zero is what a hook that was killed leaves behind.
        self.scale(found.unwrap_or_default().max(1)).await
    }

    async fn still_running(&self) -> Result<Option<String>, Error> {
        let deployment = self.deployments.get(&self.name).await?;
        let status = deployment.status.unwrap_or_default();
        if status.observed_generation < deployment.metadata.generation {
            let cause = "the Deployment controller has not seen the change";
            return Ok(Some(cause.to_owned()));
        }
        let labels = deployment.spec.and_then(|spec| spec.selector.match_labels);
        let its =
            ListParams::default().labels_from(&Selector::from_iter(labels.unwrap_or_default()));
        let pods = self.pods.list(&its).await?;
        let running = pods.iter().find(|pod| {
            let phase = pod.status.as_ref().and_then(|it| it.phase.as_deref());
            !matches!(phase, Some("Succeeded" | "Failed"))
        });
        Ok(running.map(|pod| format!("{} is still there", pod.name_any())))
    }

    async fn scale(&self, replicas: i32) -> Result<(), Error> {
        let mut scaled = self.patch(json!({"spec": {"replicas": replicas}})).await?;
        // Helm 4 applies server-side, and would fail on a field that we own. So we disown it.
        loop {
            let mut managers = scaled.managed_fields().to_vec();
            managers.retain(|entry| entry.manager.as_deref() != Some(FIELD_MANAGER));
            let version = scaled.resource_version();
            let metadata = json!({"resourceVersion": version, "managedFields": managers});
            match self.patch(json!({"metadata": metadata})).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => {
                    scaled = self.deployments.get(&self.name).await?;
                }
                disowned => return Ok(disowned.map(drop)?),
            }
        }
    }

    async fn patch(&self, patch: Value) -> kube::Result<Deployment> {
        let params = PatchParams {
            field_manager: Some(FIELD_MANAGER.to_owned()),
            ..PatchParams::default()
        };
        let patch = Patch::Merge(patch);
        self.deployments.patch(&self.name, &params, &patch).await
    }
}

/// Picks them out of all the reconciler's arguments, which the chart writes as `--flag=value`.
fn vcenter_settings(arguments: &[String]) -> Option<vcenters::Settings> {
    let parser = vcenters::Settings::augment_args(Command::default().no_binary_name(true));
    let flags = parser.get_arguments().filter_map(Arg::get_long);
    let prefixes: Vec<_> = flags.map(|flag| format!("--{flag}=")).collect();
    let is_known = |argument: &&String| prefixes.iter().any(|it| argument.starts_with(it));
    let known = arguments.iter().filter(is_known);
    vcenters::Settings::from_arg_matches(&parser.try_get_matches_from(known).ok()?).ok()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_running_reconcilers_vcenter_is_found_among_its_other_flags() {
        let arguments = [
            "--mode=enforce",
            "--vcenter-secret=csi/conf",
            "--vcenter-ignored-vm=broken",
            "--vcenter-ca-bundle=-----BEGIN\nx=",
        ];
        let settings = super::vcenter_settings(&arguments.map(str::to_owned)).unwrap();
        assert_eq!(settings.vcenter_secret.to_string(), "csi/conf");
        assert_eq!(settings.vcenter_ca_bundle.unwrap(), "-----BEGIN\nx=");
    }
}
