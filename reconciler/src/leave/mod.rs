//! Leaving without damage: what Helm's hooks run before an uninstall, or an upgrade that stops a job.
//!
//! A disk that is out of CNS has only Volwarden to bring it back, so leaving is refused while there is one.
//! Otherwise the finalizers and holds go, since nobody would be left to remove them.

mod deployment;
mod markers;

use std::{collections::BTreeSet, fmt};

use clap::ValueEnum;
use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
use kube::{Api, Client, api::DeleteParams};
use tracing::{error, info};
use volwarden_shared::{Key, ObjectError, Objects, api::CsiVolumeInfo};

use self::deployment::Reconciler;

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
    Refused(OutOfCns),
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

/// Does nothing when no active job is about to stop. After any failure the reconciler runs again.
pub async fn run(
    client: Client,
    namespace: &str,
    settings: &Settings,
    interrupted: impl Future<Output = ()>,
) -> Result<(), Error> {
    let reconciler = Reconciler::read(client.clone(), namespace, &settings.deployment).await?;
    let plan = Plan::new(&reconciler.active_jobs(), &settings.switched_off);
    if plan.needs_all_in_cns {
        ensure_all_in_cns(&client).await?;
    }
    if plan.stopping.is_empty() {
        info!("no job that holds finalizers is stopping");
        return Ok(());
    }

    let leave = async {
        reconciler.stop().await?;
        if plan.needs_all_in_cns {
            // A transfer may have started since the first look.
            ensure_all_in_cns(&client).await?;
        }
        if plan.ends_mutations {
            end_mutations(&client, &settings.webhook_configuration).await?;
        }
        markers::remove(&client, &plan.stopping).await
    };
    let left = tokio::select! {
        left = leave => left,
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
    fn new(active: &BTreeSet<Job>, switched_off: &[Job]) -> Self {
        let uninstalling = switched_off.is_empty();
        let (stopping, staying): (BTreeSet<_>, BTreeSet<_>) = active
            .iter()
            .partition(|job| uninstalling || switched_off.contains(job));
        Self {
            needs_all_in_cns: uninstalling || stopping.contains(&Job::Ownership),
            ends_mutations: !staying.contains(&Job::Ownership),
            stopping,
        }
    }
}

async fn ensure_all_in_cns(client: &Client) -> Result<(), Error> {
    let mut volumes = Objects::<CsiVolumeInfo>::new(client.clone())
        .list("")
        .await?;
    volumes.retain(CsiVolumeInfo::is_out_of_cns);
    if volumes.is_empty() {
        Ok(())
    } else {
        Err(Error::Refused(OutOfCns(volumes)))
    }
}

/// Helm deletes the configuration next, or makes it anew.
async fn end_mutations(client: &Client, name: &str) -> Result<(), Error> {
    let configurations = Api::<MutatingWebhookConfiguration>::all(client.clone());
    match configurations.delete(name, &DeleteParams::default()).await {
        Err(kube::Error::Api(status)) if status.is_not_found() => Ok(()),
        deleted => Ok(deleted.map(drop)?),
    }
}

/// The volumes that stand in the way.
#[derive(Debug)]
pub struct OutOfCns(Vec<CsiVolumeInfo>);

impl std::error::Error for OutOfCns {}

impl fmt::Display for OutOfCns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LISTED: usize = 10;

        writeln!(
            f,
            "these volumes are out of CNS, and only Volwarden can bring them back:"
        )?;
        for volume in self.0.iter().take(LISTED) {
            let claim = Key::new(&volume.metadata.namespace, &volume.spec.pvc_name);
            write!(f, "  claim {claim}: {}", volume.status.ownership_state)?;
            match volume.holder() {
                Some(vm) if volume.is_retained() => {
                    writeln!(f, ", in a snapshot of VM {}", vm.name)?;
                }
                Some(vm) => writeln!(f, ", VM {}", vm.name)?,
                None => writeln!(f)?,
            }
        }
        if self.0.len() > LISTED {
            writeln!(f, "  and {} more", self.0.len() - LISTED)?;
        }
        f.write_str(
            "No finalizer or hold was removed. Run `kubectl volwarden drain -A`, then try again.",
        )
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
            let plan = Plan::new(&active.iter().copied().collect(), switched_off);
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
    fn the_holds_stay_guarded_while_ownership_stays_on() {
        let both = BTreeSet::from([Ownership, Groups]);
        assert!(!Plan::new(&both, &[Groups]).ends_mutations);
        assert!(Plan::new(&both, &[Ownership]).ends_mutations);
    }
}
