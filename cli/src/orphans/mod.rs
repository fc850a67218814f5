//! `kubectl volwarden orphans`: lists the volumes that no PV names, and takes them back.

mod last_use;
mod pv;
mod recover;

use std::{process::ExitCode, sync::Arc};

use jiff::Timestamp;
use kube::Client;
use serde_json::{Value, json};
use volwarden_shared::{
    ObjectError, Objects,
    api::{FullSync, OrphanVolume},
};

use crate::{
    Failure, Globals,
    output::{self, Format},
    volumes::{if_allowed, sync_gaps},
};

pub const HELP: &str = "\
With -n, only those whose last claim was in that namespace. A volume is missed if its \
PersistentVolume was deleted while no reconciler ran, and it left CNS before the next pass.";

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Option<Command>,

    /// The output format
    #[arg(short, long, value_enum, default_value_t, global = true)]
    output: Format,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Give orphans back their PersistentVolume and claim, under their last names and labels
    #[command(after_help = recover::HELP)]
    Recover(recover::Args),
    /// Print a static PersistentVolume that takes an orphan back, for `kubectl apply -f -`
    Pv(pv::Args),
}

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Kubernetes(#[from] ObjectError),
    #[error("this cluster has no OrphanVolume kind; install Volwarden's chart, or check --context")]
    NotInstalled,
    #[error("no orphan has the id {0:?}; `kubectl volwarden orphans` lists them")]
    NoSuchOrphan(String),
    #[error("{0} cannot be taken back as it is: {1}")]
    Unusable(String, String),
}

pub async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let client = globals.connect().await?;
    if let Some(Command::Recover(recover)) = &args.command {
        return Box::pin(recover::run(recover, args.output, globals, &client)).await;
    }
    let mut orphans = list(&client).await?;
    let namespace = (globals.namespace.as_ref()).filter(|_| !globals.all_namespaces);
    if let Some(Command::Pv(pv)) = &args.command {
        if namespace.is_some() {
            output::warn(
                "a PV has no namespace, so -n is ignored; --claim reserves it for a claim",
            );
        }
        pv::print(pv, &orphans, args.output)?;
        return Ok(ExitCode::SUCCESS);
    }
    full_syncs_with_warnings(&client).await?;
    if let Some(namespace) = namespace {
        keep_those_of(namespace, &mut orphans);
    }
    match args.output {
        Format::Json => output::print_json(&json!({"items": orphans}))?,
        Format::Text if orphans.is_empty() => eprintln!("No orphans found."),
        Format::Text => output::print(&table(&orphans, Timestamp::now()))?,
    }
    Ok(ExitCode::SUCCESS)
}

/// Oldest first. An object with no status yet is still being made.
async fn list(client: &Client) -> Result<Vec<OrphanVolume>, Error> {
    let objects = Objects::<OrphanVolume>::new(client.clone());
    objects.version().await?.ok_or(Error::NotInstalled)?;
    let mut orphans = objects.list("").await?;
    let all = orphans.len();
    orphans.retain(|orphan| !orphan.status.vcenter.is_empty());
    if let unfinished @ 1.. = all - orphans.len() {
        output::warn(&format!(
            "{unfinished} that the reconciler has yet to look at are left out"
        ));
    }
    orphans.sort_by_key(|orphan| orphan.status.first_seen);
    Ok(orphans)
}

/// Says why the list of orphans may be incomplete.
async fn full_syncs_with_warnings(client: &Client) -> Result<Vec<Arc<FullSync>>, ObjectError> {
    let full_syncs = if_allowed(Objects::new(client.clone()).list("").await)?;
    let full_syncs: Option<Vec<_>> = full_syncs.map(|all| all.into_iter().map(Arc::new).collect());
    for gap in sync_gaps(full_syncs.as_deref()) {
        output::warn(&gap);
    }
    Ok(full_syncs.unwrap_or_default())
}

fn keep_those_of(namespace: &str, orphans: &mut Vec<OrphanVolume>) {
    let (all, prefix) = (orphans.len(), format!("{namespace}/"));
    orphans.retain(|orphan| orphan.status.last_claim.starts_with(&prefix));
    if let others @ 1.. = all - orphans.len() {
        output::warn(&format!(
            "{others} with no known claim in namespace {namespace} are left out; -A lists them"
        ));
    }
}

fn table(orphans: &[OrphanVolume], now: Timestamp) -> String {
    let row = |OrphanVolume { spec, status, .. }: &OrphanVolume| {
        [
            spec.volume_id.clone(),
            status.state.to_string(),
            status.size.clone(),
            status.datastore.clone(),
            status.last_claim.clone(),
            status
                .blocked_by
                .map(|it| it.to_string())
                .unwrap_or_default(),
            output::age(status.first_seen, now),
        ]
    };
    let heading = [
        "ID",
        "STATE",
        "SIZE",
        "DATASTORE",
        "LAST CLAIM",
        "BLOCKED BY",
        "AGE",
    ];
    output::table(heading, orphans.iter().map(row))
}

fn is_named(orphan: &OrphanVolume, id: &str) -> bool {
    orphan.spec.volume_id == id || orphan.metadata.name == id
}

/// Without the separator, kubectl reads several of these as one object.
fn print_yaml(manifest: &Value) -> Result<(), Failure> {
    let yaml = serde_saphyr::to_string(manifest)?;
    Ok(output::print(&format!("---\n{}", yaml.trim_end()))?)
}
