use std::process::ExitCode;

use clap::Parser;
use volwarden_agent::{Folders, Settings};
use volwarden_shared::{logging, supervision};

/// Volwarden's node agent.
#[derive(Debug, Parser)]
#[command(name = "volwarden-agent", version)]
enum Command {
    /// Freezes this node's volumes for group snapshots, and reports their disks' counters.
    Run {
        #[command(flatten)]
        settings: Settings,
        #[command(flatten)]
        logging: logging::Settings,
    },
    /// Thaws them at the deadline, or as soon as the agent dies. Run it in a container of its own.
    Watchdog {
        #[command(flatten)]
        folders: Folders,
        #[command(flatten)]
        logging: logging::Settings,
    },
}

fn main() -> ExitCode {
    let command = Command::parse();
    let (Command::Run { logging, .. } | Command::Watchdog { logging, .. }) = &command;
    logging.install();
    supervision::exit_on_panic();
    let ended = match command {
        Command::Run { settings, .. } => volwarden_agent::run(settings),
        Command::Watchdog { folders, .. } => volwarden_agent::watchdog(folders),
    };
    match ended {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
