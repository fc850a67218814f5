//! Runs a command that may well be refused, and says whether it succeeded.

use super::Context;
use crate::{Invocation, Result};

pub(super) async fn attempt(
    context: &Context<'_>,
    what: &str,
    command: Invocation,
) -> Result<bool> {
    let output = command.output().await?;
    if output.code == 0 {
        context.history.blunder(what);
    } else {
        let lines = output.stderr.lines();
        let why: Vec<_> = lines.filter(|line| !line.starts_with("Warning:")).collect();
        let why = why.join(" ");
        let refusal = format!("{what}, which fails: {why:.400}");
        context.history.note("administrator", refusal);
    }
    Ok(output.code == 0)
}
