//! `volwarden-agent run`: serves this node's VolumeFreezes.
//!
//! The [`Keeper`] decides, on a thread that never waits for the network, a disk or the log.
//! All of those are left to the runtime on the main thread, or to a thread for one call.

mod attachment;
mod cluster;
mod keeper;
mod metrics;

use std::sync::{Arc, mpsc};

use tokio::{runtime, task::spawn_blocking};
use tracing::info;
use volwarden_shared::{monitoring::Metrics, shutdown};

use self::{
    cluster::Cluster,
    keeper::{Event, Keeper},
};
use crate::{
    error::Error,
    host::{Node, State},
    settings::Settings,
};

/// Serves until SIGTERM or SIGINT, and then thaws.
pub fn run(settings: Settings) -> Result<(), Error> {
    let state = State(settings.folders.state_dir.clone());
    let _only = state.claim("agent")?;
    let runtime = runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(Error::Start)?;
    let served = runtime.block_on(serve(settings, state));
    // A flush may be stuck on its disk.
    runtime.shutdown_background();
    served
}

async fn serve(settings: Settings, state: State) -> Result<(), Error> {
    let stop = shutdown::requested().map_err(Error::Start)?;
    let node = Arc::new(Node::new(settings.folders.staging_dir)?);
    let client = kube::Client::try_default().await;
    let client = client.map_err(|error| Error::Kubernetes(error.into()))?;
    let registry = Metrics::default();
    let attempts = metrics::register(&registry, state.clone(), node.clone());
    let cluster = Cluster::watch(client, settings.node_name, attempts);

    let (events, inbox) = mpsc::channel();
    let changes = events.clone();
    cluster.on_change(move || drop(changes.send(Event::Changed)));
    let (dev, outcomes) = (settings.dev_dir, events.clone());
    let keeper = Keeper::new(cluster.clone(), state.clone(), node, dev, outcomes)?;
    let mut keeper = spawn_blocking(move || keeper.keep(&inbox));

    let ready = move || readiness(&cluster, &state);
    let served = tokio::select! {
        kept = &mut keeper => return Ok(kept.map_err(|error| Error::Start(error.into()))??),
        served = settings.monitoring.serve(registry, ready) => served,
        () = stop => Ok(()),
    };
    let _ = events.send(Event::Stop);
    keeper.await.map_err(|error| Error::Start(error.into()))??;
    info!("stopped, with nothing frozen");
    Ok(served?)
}

fn readiness(cluster: &Cluster, state: &State) -> Result<(), String> {
    if !state.has_watchdog() {
        Err("the watchdog is not running; see its container's log".to_owned())
    } else if !cluster.is_watching() {
        Err("still listing VolumeFreezes; check that their CRD is installed".to_owned())
    } else {
        Ok(())
    }
}
