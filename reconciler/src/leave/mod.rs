//! Leaving without damage: what Helm's hooks run before an uninstall, or an upgrade that stops a job.
//!
//! A disk that is out of CNS has only Volwarden to bring it back, so leaving is refused while there may be one.
//! So it is while a node may be frozen, a volume is to be moved or a datastore is suspended.
//! Otherwise the finalizers and holds go, since nobody would be left to remove them.

mod at_risk;
mod audit;
mod deployment;
mod error;
mod evidence;
mod freezes;
mod markers;
mod moves;
mod plan;

use std::collections::BTreeSet;
use std::pin::pin;

use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use k8s_openapi::api::batch;
use kube::api::DeleteParams;
use kube::{Api, Client, ResourceExt};
use tracing::{error, info};

use self::deployment::Reconciler;
pub use self::error::Error;
use self::evidence::Inspector;
use self::plan::{Job, Plan};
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

/// Does nothing when no active job is about to stop. After any failure the reconciler runs again.
pub async fn run(
    client: Client,
    namespace: &str,
    settings: &Settings,
    vcenters: &vcenters::Settings,
    interrupted: impl Future<Output = ()>,
) -> Result<(), Error> {
    let jobs = Api::<batch::v1::Job>::namespaced(client.clone(), namespace);
    if let Some(job) = &settings.hook_job
        && was_applied_by_kubectl(&jobs.get(job).await?)
    {
        info!("kubectl applied this hook along with the chart, so nothing is leaving");
        return Ok(());
    }
    let reconciler = Reconciler::read(client.clone(), namespace, &settings.deployment).await?;
    // The hook may come from another revision, whose Secret the account may not even read.
    let in_use = reconciler.vcenter_settings();
    let vcenters = in_use.unwrap_or_else(|| vcenters.clone());
    let inspector = Inspector::new(client.clone(), namespace, vcenters);
    let leaving = leave(&client, settings, &reconciler, &inspector, interrupted);
    let left = Box::pin(leaving).await;
    inspector.log_out().await;
    left
}

async fn leave(
    client: &Client,
    settings: &Settings,
    reconciler: &Reconciler,
    inspector: &Inspector,
    interrupted: impl Future<Output = ()>,
) -> Result<(), Error> {
    let plan = Plan::new(reconciler.active_jobs().as_ref(), &settings.switched_off);
    let check = async || {
        if settings.switched_off.is_empty() {
            moves::are_over(client).await?;
        }
        if !plan.needs_all_in_cns {
            return Ok(BTreeSet::new());
        }
        inspector.all_in_cns().await
    };
    let mut interrupted = pin!(interrupted);
    tokio::select! {
        seen = check() => seen?,
        () = &mut interrupted => return Err(Error::Interrupted),
    };
    if plan.stopping.is_empty() {
        info!("no job that leaves markers is stopping");
        return Ok(());
    }

    let stop_and_clear = async {
        reconciler.stop().await?;
        if plan.stopping.contains(&Job::Groups) {
            freezes::end(client).await?;
        }
        // A transfer may have started since the first check.
        let in_cns = check().await?;
        if plan.ends_mutations {
            end_mutations(client, &settings.webhook_configuration).await?;
        }
        markers::remove(client, &plan.stopping, &in_cns).await?;
        if plan.stopping.contains(&Job::Audit) {
            audit::clear(client).await;
        }
        Ok(())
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

/// `helm template --dry-run=server` prints hooks, and kubectl then runs them at install time.
fn was_applied_by_kubectl(job: &batch::v1::Job) -> bool {
    job.managed_fields().iter().any(|entry| {
        let (manager, fields) = (entry.manager.as_ref(), entry.fields_v1.as_ref());
        manager.is_some_and(|name| name.starts_with("kubectl"))
            && fields.is_some_and(|fields| fields.0.pointer("/f:spec/f:template").is_some())
    })
}

/// Helm deletes the configuration next, or makes it anew.
async fn end_mutations(client: &Client, name: &str) -> Result<(), Error> {
    let configurations = Api::<MutatingWebhookConfiguration>::all(client.clone());
    match configurations.delete(name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        deleted => Ok(deleted.map(drop)?),
    }
}
