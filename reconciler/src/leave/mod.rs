//! Leaving without damage: what Helm's hooks run before an uninstall, or an upgrade that stops a job.
//!
//! A disk that is out of CNS has only Volwarden to bring it back, so leaving is refused while there may be one.
//! Otherwise the finalizers and holds go, since nobody would be left to remove them.

mod deployment;
mod evidence;
mod markers;
mod refusal;
mod stakes;

use std::{collections::BTreeSet, pin::pin};

use clap::ValueEnum;
use k8s_openapi::api::{admissionregistration::v1::MutatingWebhookConfiguration, batch};
use kube::{Api, Client, ResourceExt, api::DeleteParams};
use tracing::{error, info};
use volwarden_shared::ObjectError;

use self::{deployment::Reconciler, evidence::Evidence, refusal::Refusal};
use crate::vcenters;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "leave")]
pub struct Settings {
    /// The name of the reconciler's Deployment.
    #[arg(long)]
    deployment: String,
    /// The name of the MutatingWebhookConfiguration.
    #[arg(long)]
    webhook_configuration: String,
    /// The jobs that an upgrade leaves switched off. Without it, Volwarden is being uninstalled.
    #[arg(long, value_delimiter = ',', value_name = "JOBS")]
    switched_off: Vec<Job>,
    /// The Job that runs this as a hook. If kubectl made it, and not Helm, nothing is done.
    #[arg(long, value_name = "NAME")]
    hook_job: Option<String>,
}

/// The jobs that put finalizers on other people's objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Job {
    Ownership,
    Groups,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Refused(Box<Refusal>),
    #[error("cannot read or change the objects that carry Volwarden's markers: {0}")]
    Objects(#[from] ObjectError),
    #[error("a request to the API server failed: {0}")]
    Request(Box<kube::Error>),
    #[error("the reconciler's Pods did not stop: {0}; check their nodes, then try again")]
    StillRunning(String),
    #[error("interrupted")]
    Interrupted,
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Request(Box::new(error))
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

/// Does nothing when no active job is about to stop. After any failure the reconciler runs again.
pub async fn run(
    client: Client,
    namespace: &str,
    settings: &Settings,
    vcenters: &vcenters::Settings,
    interrupted: impl Future<Output = ()>,
) -> Result<(), Error> {
    if let Some(job) = &settings.hook_job
        && was_applied_by_kubectl(&client, namespace, job).await?
    {
        info!("kubectl applied this hook along with the chart, so nothing is leaving");
        return Ok(());
    }
    let reconciler = Reconciler::read(client.clone(), namespace, &settings.deployment).await?;
    // The hook may come from another revision, whose Secret the account may not even read.
    let vcenters = reconciler
        .vcenter_settings()
        .unwrap_or_else(|| vcenters.clone());
    let evidence = Evidence::new(client.clone(), namespace, vcenters);
    let left = Box::pin(leave(
        &client,
        settings,
        &reconciler,
        &evidence,
        interrupted,
    ))
    .await;
    evidence.log_out().await;
    left
}

async fn leave(
    client: &Client,
    settings: &Settings,
    reconciler: &Reconciler,
    evidence: &Evidence,
    interrupted: impl Future<Output = ()>,
) -> Result<(), Error> {
    let plan = Plan::new(reconciler.active_jobs().as_ref(), &settings.switched_off);
    let look = async || {
        if plan.needs_all_in_cns {
            evidence.all_in_cns().await
        } else {
            Ok(BTreeSet::new())
        }
    };
    let mut interrupted = pin!(interrupted);
    tokio::select! {
        seen = look() => seen?,
        () = &mut interrupted => return Err(Error::Interrupted),
    };
    if plan.stopping.is_empty() {
        info!("no job that holds finalizers is stopping");
        return Ok(());
    }

    let stop_and_clear = async {
        reconciler.stop().await?;
        // A transfer may have started since the first look.
        let in_cns = look().await?;
        if plan.ends_mutations {
            end_mutations(client, &settings.webhook_configuration).await?;
        }
        markers::remove(client, &plan.stopping, &in_cns).await
    };
    let left = tokio::select! {
        left = stop_and_clear => left,
        () = interrupted => Err(Error::Interrupted),
    };
    if left.is_err()
        && let Err(error) = reconciler.restart().await
    {
        error!(%error, deployment = settings.deployment, "cannot restart the reconciler: scale its Deployment up");
    }
    left
}

#[derive(Debug, PartialEq, Eq)]
struct Plan {
    stopping: BTreeSet<Job>,
    needs_all_in_cns: bool,
    /// Until Helm gets to it, the webhook would put finalizers on new objects. But it also guards the VMs' holds, so
    /// it stays while they matter.
    ends_mutations: bool,
}

impl Plan {
    /// Where it is not known which jobs are `active`, disks may be out, but no marker is known to be ours.
    fn new(active: Option<&BTreeSet<Job>>, switched_off: &[Job]) -> Self {
        let uninstalling = switched_off.is_empty();
        let may_own = active.is_none_or(|jobs| jobs.contains(&Job::Ownership));
        let (stopping, staying): (BTreeSet<_>, BTreeSet<_>) = active
            .into_iter()
            .flatten()
            .partition(|job| uninstalling || switched_off.contains(job));
        Self {
            needs_all_in_cns: uninstalling || (may_own && switched_off.contains(&Job::Ownership)),
            ends_mutations: !staying.contains(&Job::Ownership),
            stopping,
        }
    }
}

/// `helm template --dry-run=server` prints hooks, and kubectl then runs them at install time.
async fn was_applied_by_kubectl(
    client: &Client,
    namespace: &str,
    job: &str,
) -> Result<bool, Error> {
    let jobs = Api::<batch::v1::Job>::namespaced(client.clone(), namespace);
    let job = jobs.get(job).await?;
    let mut writers = job.managed_fields().iter();
    Ok(writers.any(|entry| {
        let wrote_spec = entry
            .fields_v1
            .iter()
            .any(|fields| fields.0.pointer("/f:spec/f:template").is_some());
        wrote_spec
            && entry
                .manager
                .as_deref()
                .is_some_and(|name| name.starts_with("kubectl"))
    }))
}

/// Helm deletes the configuration next, or makes it anew.
async fn end_mutations(client: &Client, name: &str) -> Result<(), Error> {
    let configurations = Api::<MutatingWebhookConfiguration>::all(client.clone());
    match configurations.delete(name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        deleted => Ok(deleted.map(drop)?),
    }
}

#[cfg(test)]
mod tests {
    use super::{
        Job::{Groups, Ownership},
        *,
    };

    #[test]
    fn only_a_job_that_was_active_and_will_not_be_loses_its_markers() {
        /// Active, switched off, stopping, and whether all must be in CNS.
        type Case = (&'static [Job], &'static [Job], &'static [Job], bool);
        let cases: [Case; 6] = [
            (&[Ownership, Groups], &[], &[Ownership, Groups], true),
            (&[], &[], &[], true),
            (&[Ownership, Groups], &[Ownership], &[Ownership], true),
            (&[Ownership, Groups], &[Groups], &[Groups], false),
            (&[Groups], &[Ownership], &[], false),
            (&[], &[Ownership, Groups], &[], false),
        ];
        for (active, switched_off, stopping, needs_all_in_cns) in cases {
            let plan = Plan::new(Some(&active.iter().copied().collect()), switched_off);
            assert!(
                plan.stopping.iter().eq(stopping),
                "{active:?} {switched_off:?}"
            );
            assert_eq!(
                plan.needs_all_in_cns, needs_all_in_cns,
                "{active:?} {switched_off:?}"
            );
        }
    }

    #[test]
    fn a_missing_deployment_is_no_evidence_that_ownership_was_off() {
        assert!(Plan::new(None, &[Ownership]).needs_all_in_cns);
        assert!(!Plan::new(None, &[Groups]).needs_all_in_cns);
    }

    #[test]
    fn the_holds_stay_guarded_while_ownership_stays_on() {
        let both = BTreeSet::from([Ownership, Groups]);
        assert!(!Plan::new(Some(&both), &[Groups]).ends_mutations);
        assert!(Plan::new(Some(&both), &[Ownership]).ends_mutations);
    }
}
