//! `kubectl volwarden`. It talks to Kubernetes only, and has a module for each subcommand.

mod audit;
mod check;
mod completions;
mod consent;
mod datastores;
mod doctor;
mod drain;
mod events;
mod explain;
mod failure;
mod findings;
mod globals;
mod group_list;
mod groups;
mod members;
mod moves;
mod names;
mod orphans;
mod output;
mod page;
mod pause;
mod progress;
mod release;
mod repair;
mod resolve;
mod restore;
mod rights;
mod status;
mod sync;
mod version;
mod views;
mod volumes;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use failure::Failure;
pub use globals::Globals;

/// Inspects and steers Volwarden, which keeps Kubernetes and vSphere CNS in agreement.
#[derive(Debug, clap::Parser)]
#[command(name = "kubectl-volwarden", bin_name = "kubectl volwarden", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    globals: Globals,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List every volume, who holds it and what it waits for
    Status(status::Args),
    /// Tell one volume's story, and what to do next
    Explain(explain::Args),
    /// List the datastores that hold this cluster's volumes, and how full they are
    #[command(after_help = datastores::HELP)]
    Datastores(datastores::Args),
    /// Move the volumes of claims to another datastore
    #[command(after_help = moves::claims::HELP)]
    Move(moves::claims::Args),
    /// Move this cluster's volumes off a datastore, and list what remains
    #[command(after_help = moves::evacuate::HELP)]
    Evacuate(moves::evacuate::Args),
    /// Compare the volumes, nodes and datastores with vCenter, and print what is wrong
    #[command(after_help = audit::HELP)]
    Audit(audit::Args),
    /// Have the reconciler repair one of the audit's findings
    #[command(after_help = repair::HELP)]
    Repair(repair::Args),
    /// Check the install, the components around it and vCenter, with a remedy for each failure
    #[command(after_help = doctor::HELP)]
    Doctor(doctor::Args),
    /// Run the admission policy on manifests, with no cluster
    #[command(after_help = check::HELP)]
    Check(Box<check::Args>),
    /// Request a full pass, wait for it, and print what it found
    #[command(after_help = sync::HELP)]
    Sync(sync::Args),
    /// List the volumes that sync has found with no PersistentVolume
    #[command(after_help = orphans::HELP)]
    Orphans(orphans::Args),
    /// List the group snapshots, with their claims and how consistent they are
    #[command(after_help = group_list::HELP)]
    Groups(group_list::Args),
    /// Make a claim from each snapshot of a group, beside the old claims or in their place
    #[command(after_help = restore::HELP)]
    Restore(restore::Args),
    /// Have VMs give their disks back to CNS, and wait until they have
    #[command(after_help = drain::HELP)]
    Drain(drain::Args),
    /// Choose a stuck volume's file, or give its disk up
    #[command(after_help = resolve::HELP)]
    Resolve(resolve::Args),
    /// Stop Volwarden's work on one VM
    Pause(pause::Args),
    /// Restart Volwarden's work on one VM
    Resume(pause::Args),
    /// Print the versions of this plugin and of what the cluster runs
    #[command(after_help = version::HELP)]
    Version(version::Args),
    /// Print a script that completes commands and flags
    #[command(after_help = completions::HELP)]
    Completions(completions::Args),
}

/// # Panics
///
/// If the runtime cannot start.
#[tokio::main(flavor = "current_thread")]
pub async fn main() -> ExitCode {
    let Cli { command, globals } = Cli::parse();
    command.run(&globals).await.unwrap_or_else(|failure| {
        eprintln!("error: {}", output::printable(&failure.to_string()));
        ExitCode::from(2)
    })
}

impl Command {
    async fn run(self, globals: &Globals) -> Result<ExitCode, Failure> {
        Ok(match self {
            Self::Status(args) => Box::pin(status::run(&args, globals)).await?,
            Self::Explain(args) => Box::pin(explain::run(&args, globals)).await?,
            Self::Datastores(args) => datastores::run(&args, globals).await?,
            Self::Move(args) => Box::pin(moves::claims::run(&args, globals)).await?,
            Self::Evacuate(args) => Box::pin(moves::evacuate::run(&args, globals)).await?,
            Self::Audit(args) => audit::run(&args, globals).await?,
            Self::Repair(args) => Box::pin(repair::run(&args, globals)).await?,
            Self::Doctor(args) => Box::pin(doctor::run(&args, globals)).await?,
            Self::Groups(args) => group_list::run(&args, globals).await?,
            Self::Restore(args) => Box::pin(restore::run(&args, globals)).await?,
            Self::Drain(args) => drain::run(&args, globals).await?,
            Self::Resolve(args) => resolve::run(&args, globals).await?,
            Self::Pause(args) => pause::run(&args, globals, true).await?,
            Self::Resume(args) => pause::run(&args, globals, false).await?,
            Self::Version(args) => version::run(&args, globals).await?,
            Self::Completions(args) => completions::run(&args, Cli::command())?,
            Self::Check(args) => check::run(&args, globals)?,
            Self::Sync(args) => sync::run(&args, globals).await?,
            Self::Orphans(args) => orphans::run(&args, globals).await?,
        })
    }
}
