//! The command line, which makes this process the agent or its watchdog.

use std::process::ExitCode;

use clap::Parser;
use volwarden_shared::{logging, supervision};

use crate::{
    run::run,
    settings::{Folders, Settings},
    watchdog::watchdog,
};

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

pub fn main() -> ExitCode {
    let command = Command::parse();
    let (Command::Run { logging, .. } | Command::Watchdog { logging, .. }) = &command;
    logging.install();
    supervision::exit_on_panic();
    let ended = match command {
        Command::Run { settings, .. } => run(settings),
        Command::Watchdog { folders, .. } => watchdog(folders),
    };
    match ended {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::FAILURE
        }
    }
}
