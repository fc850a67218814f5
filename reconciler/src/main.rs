//! The reconciler's process: settings, start-up and shutdown.

use std::{
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::{Parser, Subcommand};
use tracing::{error, info};
use volwarden_reconciler::{
    context::Context,
    disk_users::DiskUsers,
    groups,
    leader::{self, Election},
    leave, ownership, sync,
    vcenters::{self, Vcenters},
};
use volwarden_shared::{
    Mode, logging,
    monitoring::{self, Metrics},
    shutdown,
};

/// Keeps Kubernetes and vSphere Cloud Native Storage in agreement.
#[derive(Parser)]
#[command(version)]
struct Arguments {
    /// Whether to act, or only to report what would be done.
    #[arg(long, value_enum, default_value_t)]
    mode: Mode,
    /// The namespace that Volwarden is installed in.
    #[arg(long, env = "POD_NAMESPACE", default_value = "volwarden-system")]
    namespace: String,
    #[command(flatten)]
    logging: logging::Settings,
    #[command(flatten)]
    monitoring: monitoring::Settings,
    #[command(flatten)]
    vcenters: vcenters::Settings,
    #[command(flatten)]
    disk_users: DiskUsers,
    #[command(flatten)]
    leader: leader::Settings,
    #[command(flatten)]
    ownership: ownership::Settings,
    #[command(flatten)]
    sync: sync::Settings,
    #[command(flatten)]
    groups: groups::Settings,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Shows how a csi-vsphere.conf is read, without its passwords.
    CheckConfig { file: PathBuf },
    /// Removes our finalizers and holds, or refuses while a volume may be out of CNS. Helm's hooks run it.
    Leave(leave::Settings),
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("cannot listen for signals: {0}")]
    Signals(#[source] io::Error),
    #[error("cannot find the cluster: {0}; run in a Pod, or set KUBECONFIG")]
    Cluster(#[source] Box<kube::Error>),
    #[error(transparent)]
    Monitoring(#[from] monitoring::ServeError),
    #[error("no longer the leader: {0}")]
    Deposed(#[from] leader::Lost),
    #[error("cannot leave: {0}")]
    Leave(#[from] leave::Error),
}

// The work is waiting for vCenter and the API server, and each further thread would keep a heap of its own.
#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(Command::CheckConfig { file }) = &arguments.command {
        return check_config(file);
    }
    arguments.logging.install();
    volwarden_shared::supervision::exit_on_panic();
    match Box::pin(run(arguments)).await {
        Ok(()) => ExitCode::SUCCESS,
        // Helm shows this to a person, as it is.
        Err(error @ Error::Leave(_)) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        Err(error) => {
            error!(%error, "stopping");
            ExitCode::FAILURE
        }
    }
}

fn check_config(file: &Path) -> ExitCode {
    match vcenters::check_config(file) {
        Ok(settings) => {
            println!("{settings}");
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn run(arguments: Arguments) -> Result<(), Error> {
    let stop = shutdown::requested().map_err(Error::Signals)?;
    let client = kube::Client::try_default()
        .await
        .map_err(|error| Error::Cluster(Box::new(error)))?;
    if let Some(Command::Leave(settings)) = &arguments.command {
        return Ok(leave::run(
            client,
            &arguments.namespace,
            settings,
            &arguments.vcenters,
            stop,
        )
        .await?);
    }
    let metrics = Metrics::default();
    let election = Election::new(
        client.clone(),
        &arguments.namespace,
        &arguments.leader,
        &metrics,
    );
    // vCenter being down is no reason to be unready: the conditions say so, and a restart would not help.
    let monitoring = arguments.monitoring.serve(metrics.clone(), || Ok(()));
    let vcenters = Vcenters::start(
        client.clone(),
        &arguments.namespace,
        &arguments.vcenters,
        arguments.mode,
        &metrics,
        election.gate(),
        Some(vcenters::ClusterId::new(&client, &arguments.namespace)),
    );
    let witness = sync::witness(client.clone(), &arguments.sync);
    let work = async {
        let context = Context::start(
            client,
            arguments.mode,
            arguments.namespace.clone(),
            metrics,
            vcenters.clone(),
            arguments.disk_users.clone(),
        )
        .await;
        info!(mode = ?context.mode, "started");
        tokio::join!(
            ownership::run(context.clone(), arguments.ownership.clone()),
            sync::run(context.clone(), arguments.sync.clone()),
            groups::run(context.clone(), arguments.groups.clone()),
        );
    };
    let outcome = tokio::select! {
        served = monitoring => served.map_err(Error::from),
        led = election.lead(work) => led.map_err(Error::from),
        never = witness => match never {},
        () = stop => {
            info!("asked to stop");
            Ok(())
        }
    };
    vcenters.logout_all().await;
    election.resign().await;
    outcome
}
