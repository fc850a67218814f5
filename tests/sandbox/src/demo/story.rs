//! The demo's narrator.

use std::io::{IsTerminal, stdout};

use serde_json::json;

use crate::{Invocation, Namespace, Output, Result, Sandbox, ensure, eventually};

const BOLD: &str = "1";
const DIM: &str = "2";
const RED: &str = "31";
const GREEN: &str = "32";
const CYAN: &str = "36";

/// Prints what it does, and does what it prints.
pub struct Story {
    sandbox: Sandbox,
    coloured: bool,
}

impl Story {
    pub(super) fn new(sandbox: Sandbox) -> Self {
        let coloured = stdout().is_terminal() && std::env::var_os("NO_COLOR").is_none();
        Self { sandbox, coloured }
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.sandbox
    }

    /// The namespace of exactly this name, made if need be.
    pub async fn namespace(&self, name: &str) -> Result<Namespace> {
        let namespace = self.sandbox.in_namespace(name);
        namespace
            .apply(&[json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})])
            .await?;
        eventually("the namespace has its service account", || {
            namespace.get("ServiceAccount", "default")
        })
        .await?;
        Ok(namespace)
    }

    pub(super) fn heading(&self, title: &str) {
        println!("\n{}", self.paint(BOLD, &format!("== {title} ==")));
    }

    pub fn say(&self, text: impl AsRef<str>) {
        println!("\n{}", text.as_ref());
    }

    /// Shows a command and its output, and returns standard output. The command must succeed.
    pub async fn run(&self, command: Invocation) -> Result<String> {
        let output = self.show(&command).await?;
        ensure!(output.code == 0, "`{command}` exited with {}", output.code);
        Ok(output.stdout)
    }

    /// Shows a command and its output, and returns standard error. The command must fail.
    pub async fn refused(&self, command: Invocation) -> Result<String> {
        let output = self.show(&command).await?;
        ensure!(output.code != 0, "`{command}` should have been refused");
        Ok(output.stderr)
    }

    /// Shows whether a claim holds, and ends the demo if it does not.
    pub fn check(&self, claim: impl AsRef<str>, holds: bool) -> Result {
        let mark = if holds {
            self.paint(GREEN, "ok")
        } else {
            self.paint(RED, "FAILED")
        };
        println!("  [{mark}] {}", claim.as_ref());
        ensure!(holds, "this check failed: {}", claim.as_ref());
        Ok(())
    }

    /// [`eventually`], announced.
    pub async fn wait<T, F>(&self, what: &str, check: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        println!("  {}", self.paint(DIM, &format!("waiting until {what}")));
        eventually(what, check).await
    }

    async fn show(&self, command: &Invocation) -> Result<Output> {
        if command.input().is_empty() {
            println!("  {}", self.paint(CYAN, &format!("$ {command}")));
        } else {
            println!("  {}", self.paint(CYAN, &format!("$ {command} <<EOF")));
            for line in command.input().lines().chain(["EOF"]) {
                println!("  {}", self.paint(DIM, line));
            }
        }
        let output = command.output().await?;
        // As in a terminal, progress and warnings come before the result, and an error after it.
        let streams = match output.code {
            0 => [&output.stderr, &output.stdout],
            _ => [&output.stdout, &output.stderr],
        };
        for line in streams.iter().flat_map(|stream| stream.lines()) {
            println!("  {line}");
        }
        Ok(output)
    }

    fn paint(&self, style: &str, text: &str) -> String {
        if self.coloured {
            format!("\x1b[{style}m{text}\x1b[0m")
        } else {
            text.to_owned()
        }
    }
}
