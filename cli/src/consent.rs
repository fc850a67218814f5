//! The question that comes before a change.

use std::io::{self, IsTerminal};

use crate::{Globals, output::printable};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Refusal {
    #[error("nothing was changed: there is no terminal to ask on, so pass --yes to go ahead")]
    NoTerminal,
    #[error("nothing was changed: the answer was not yes")]
    Declined,
    #[error("nothing was changed: cannot read the answer: {0}")]
    Unreadable(#[from] io::Error),
}

/// Describes a change, and returns once the user has agreed to it.
pub(crate) fn ask(globals: &Globals, change: &str) -> Result<(), Refusal> {
    if globals.yes {
        return Ok(());
    }
    eprintln!("{}", printable(change));
    if !io::stdin().is_terminal() {
        return Err(Refusal::NoTerminal);
    }
    eprint!("Go ahead? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Refusal::Declined),
    }
}

/// The same, for a change that is described even with `--yes`.
pub(crate) fn announce(globals: &Globals, change: &str) -> Result<(), Refusal> {
    if globals.yes {
        eprintln!("{}", printable(change));
    }
    ask(globals, change)
}
