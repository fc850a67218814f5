//! `kubectl volwarden`. It talks to Kubernetes only, and has a module for each subcommand.

mod check;
mod globals;
mod orphans;
mod output;
mod sync;

use std::process::ExitCode;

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
    /// Run the admission policy on manifests, with no cluster
    #[command(after_help = check::HELP)]
    Check(Box<check::Args>),
    /// Request a full pass, wait for it, and print what it found
    #[command(after_help = sync::HELP)]
    Sync(sync::Args),
    /// List the volumes that no PersistentVolume names
    Orphans(orphans::Args),
}

/// Why a command could not do its work. It is printed, and the exit code is 2.
type Failure = Box<dyn std::error::Error + Send + Sync>;

impl Cli {
    pub async fn run(self) -> ExitCode {
        let Self { command, globals } = self;
        command.run(&globals).await.unwrap_or_else(|failure| {
            eprintln!("error: {}", output::printable(&failure.to_string()));
            ExitCode::from(2)
        })
    }
}

impl Command {
    async fn run(self, globals: &Globals) -> Result<ExitCode, Failure> {
        Ok(match self {
            Self::Check(args) => check::run(&args, globals)?,
            Self::Sync(args) => sync::run(&args, globals).await?,
            Self::Orphans(args) => orphans::run(&args, globals).await?,
        })
    }
}
