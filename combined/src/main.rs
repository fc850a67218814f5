//! Runs the program whose name it was started under.
//!
//! Each program has some 7 MB of the same libraries, which the image then holds only once. The webhook stays apart,
//! because it has an allocator of its own.

use std::{env, path::PathBuf, process::ExitCode};

fn main() -> ExitCode {
    let started_as = PathBuf::from(env::args_os().next().unwrap_or_default());
    match started_as.file_name().and_then(|name| name.to_str()) {
        Some("volwarden-reconciler") => volwarden_reconciler::main(),
        Some("volwarden-agent") => volwarden_agent::main(),
        Some("kubectl-volwarden") => kubectl_volwarden::main(),
        _ => {
            eprintln!(
                "error: this file holds three programs; start it through a link named volwarden-reconciler, \
                 volwarden-agent or kubectl-volwarden"
            );
            ExitCode::from(2)
        }
    }
}
