//! `kubectl volwarden orphans`: lists the volumes that no PV names, and takes them back.

mod last_use;
mod listing;
mod pv;
mod recover;

use std::process::ExitCode;

use jiff::Timestamp;
use serde_json::json;
use volwarden_shared::api::OrphanVolume;

use self::listing::{full_syncs_with_warnings, list};
use crate::{
    Failure, Globals,
    output::{self, Format},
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
