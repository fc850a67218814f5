//! The reconciler's process: settings, start-up and shutdown.

use std::{fmt::Display, io, path::PathBuf, process::ExitCode};

use clap::{Parser, Subcommand};
use jiff::Timestamp;
use tracing::{error, info};
use volwarden_shared::monitoring::{self, Metrics};
use volwarden_shared::{ApiServer, Cache, Mode, Scope, View, logging, shutdown, supervision};

use crate::jobs::{audit, groups, moves, ownership, schedules, sync};
use crate::leader::{self, Election};
use crate::runner::{Events, Runner};
use crate::vcenters::{self, Vcenters};
use crate::volume::{DiskUsers, Moves, Nodes};
use crate::{cluster::Cluster, context::Context, leave};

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
    #[command(flatten)]
    audit: audit::Settings,
    #[command(flatten)]
    moves: moves::Settings,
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

/// # Panics
///
/// If the runtime cannot start.
// The work is waiting for vCenter and the API server, and each further thread would keep a heap of its own.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    let arguments = Arguments::parse();
    if let Some(Command::CheckConfig { file }) = &arguments.command {
        let checked = vcenters::check_config(file);
        return checked.map_or_else(fail, |settings| {
            println!("{settings}");
            ExitCode::SUCCESS
        });
    }
    arguments.logging.install();
    supervision::exit_on_panic();
    match Box::pin(run(arguments)).await {
        Ok(()) => ExitCode::SUCCESS,
        // Helm shows this to a person, as it is.
        Err(error @ Error::Leave(_)) => fail(error),
        Err(error) => {
            error!(%error, "stopping");
            ExitCode::FAILURE
        }
    }
}

fn fail(error: impl Display) -> ExitCode {
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

async fn run(arguments: Arguments) -> Result<(), Error> {
    let namespace = &arguments.namespace;
    let stop = shutdown::requested().map_err(Error::Signals)?;
    let client = kube::Client::try_default().await;
    let client = client.map_err(|error| Error::Cluster(Box::new(error)))?;
    if let Some(Command::Leave(settings)) = &arguments.command {
        let left = leave::run(client, namespace, settings, &arguments.vcenters, stop);
        return Ok(left.await?);
    }
    let metrics = Metrics::default();
    let election = Election::new(client.clone(), namespace, &arguments.leader, &metrics);
    // vCenter being down is no reason to be unready: the conditions say so, and a restart would not help.
    let monitoring = arguments.monitoring.serve(metrics.clone(), || Ok(()));
    let vcenters = Vcenters::start(
        client.clone(),
        namespace,
        &arguments.vcenters,
        arguments.mode,
        &metrics,
        election.gate(),
        Some(vcenters::ClusterId::new(&client, namespace)),
    );
    let deletions = sync::record_deletions(client.clone(), &arguments.sync);
    let work = Box::pin(run_jobs(client, &arguments, metrics, vcenters.clone()));
    let outcome = tokio::select! {
        served = monitoring => served.map_err(Error::from),
        led = election.lead(work) => led.map_err(Error::from),
        never = deletions => match never {},
        () = stop => {
            info!("asked to stop");
            Ok(())
        }
    };
    vcenters.logout_all().await;
    election.resign().await;
    outcome
}

/// Never ends.
async fn run_jobs(
    client: kube::Client,
    arguments: &Arguments,
    metrics: Metrics,
    vcenters: Vcenters,
) {
    let (namespace, ownership) = (&arguments.namespace, &arguments.ownership);
    let (sync, groups, audit) = (&arguments.sync, &arguments.groups, &arguments.audit);
    let server = ApiServer::new(client.clone());
    let context = Context {
        mode: arguments.mode,
        namespace: namespace.clone(),
        clock: Timestamp::now,
        leading_since: Timestamp::now(),
        metrics,
        vcenters,
        disk_users: arguments.disk_users.clone(),
        claims: server.watch(),
        volumes: server.watch(),
        volume_infos: server.watch(),
        nodes: Nodes::follow(cache_if(
            ownership.enabled || groups.enabled || audit.enabled,
            &server,
        )),
        group_contents: cache_if(groups.enabled, &server),
        moves: Moves::new(server.cache(Scope::default())),
    };
    context.filled().await;
    let runner = Runner::start(server, Events::start(client), &context).await;
    info!(mode = ?context.mode, "started");
    // A job does nothing until it is awaited.
    let ownership_job = ownership::run(context.clone(), runner.clone(), ownership.clone());
    let sync_job = sync::run(context.clone(), runner.clone(), sync.clone());
    let schedules_job = schedules::run(context.clone(), runner.clone(), groups.agent);
    let audit_job = audit::run(context.clone(), runner.clone(), audit.clone());
    let moves_job = moves::run(context.clone(), runner.clone(), arguments.moves);
    tokio::select! {
        never = moves_job => match never {},
        never = audit_job, if audit.enabled => match never {},
        never = ownership_job, if ownership.enabled => match never {},
        never = sync_job, if sync.enabled => match never {},
        never = groups::run(context, runner, groups.clone()), if groups.enabled => match never {},
        never = schedules_job, if groups.enabled => match never {},
    }
}

/// The chart gives the right to watch a kind only with a job that needs it.
fn cache_if<V: View>(needed: bool, server: &ApiServer) -> Cache<V> {
    let watched = needed.then(|| server.cache(Scope::default()));
    watched.unwrap_or_else(|| Cache::from_iter([]))
}
