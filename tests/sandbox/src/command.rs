//! Runs the real kubectl, Helm and plugin against a sandbox.

use std::{fmt, process::Stdio};

use serde_json::Value;
use tokio::{
    io::AsyncWriteExt,
    process::{Child, Command},
    time::timeout,
};

use crate::{Error, Result, Sandbox, USERS, control_plane::GO_GC, ensure, wait::PATIENCE};

/// A command that has not run yet. It displays as a person would type it.
#[derive(Clone)]
#[must_use]
pub struct Invocation {
    sandbox: Sandbox,
    program: &'static str,
    arguments: Vec<String>,
    environment: Vec<(String, String)>,
    input: String,
}

#[derive(Clone, Debug)]
pub struct Output {
    /// -1 if a signal ended it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    pub fn kubectl(&self, line: &str) -> Invocation {
        Invocation::new(self, "kubectl", line)
    }

    pub fn helm(&self, line: &str) -> Invocation {
        Invocation::new(self, "helm", line)
    }

    /// `kubectl volwarden`.
    pub fn plugin(&self, line: &str) -> Invocation {
        self.kubectl(&format!("volwarden {line}"))
    }

    /// The simulator's own command, for showing people. Tests use [`Sandbox::vcenter`].
    pub fn vcenter_command(&self, line: &str) -> Invocation {
        Invocation::new(self, "vcenter", line)
    }
}

impl Invocation {
    /// Splits `line` into words as a shell would, but expands nothing.
    pub(crate) fn new(sandbox: &Sandbox, program: &'static str, line: &str) -> Self {
        Self {
            sandbox: sandbox.clone(),
            program,
            // With a quote left open the program gets one odd argument, and its complaint shows the line.
            arguments: shlex::split(line).unwrap_or_else(|| vec![line.to_owned()]),
            environment: Vec::new(),
            input: String::new(),
        }
    }

    /// Adds one argument, exactly as given.
    pub fn arg(mut self, argument: impl fmt::Display) -> Self {
        self.arguments.push(argument.to_string());
        self
    }

    pub fn env(mut self, name: &str, value: impl fmt::Display) -> Self {
        self.environment.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn stdin(mut self, text: impl Into<String>) -> Self {
        self.input = text.into();
        self
    }

    /// Gives these objects on standard input, for `-f -`.
    pub fn manifests(self, manifests: &[Value]) -> Self {
        let documents = manifests.iter().map(|manifest| {
            serde_saphyr::to_string(manifest).unwrap_or_else(|_| format!("{manifest}\n"))
        });
        self.stdin(documents.collect::<Vec<_>>().join("---\n"))
    }

    /// Acts as a user whom RBAC allows everything, and whom admission does not count as privileged.
    pub fn as_user(self, user: &str) -> Self {
        self.arg(format!("--as={user}")).as_group(USERS)
    }

    pub fn as_group(self, group: &str) -> Self {
        self.arg(format!("--as-group={group}"))
    }

    pub(crate) fn input(&self) -> &str {
        &self.input
    }

    /// For a caller that wires the streams itself, and starts it with [`Sandbox::spawn`].
    pub fn command(&self) -> Command {
        let folder = self.sandbox.folder();
        let mut command = Command::new(folder.bin().join(self.program));
        // Nothing of the user's environment gets through, least of all their kubeconfig.
        command
            .args(&self.arguments)
            .env_clear()
            .env("KUBECONFIG", folder.kubeconfig())
            .env("HOME", folder.state().join("home"))
            .env(GO_GC.0, GO_GC.1)
            .env("PATH", folder.bin())
            .env("VCENTER_CONTROL", &self.sandbox.endpoints()[0].control)
            .envs(self.environment.iter().cloned());
        command
    }

    /// Starts it in the background, with its output in the sandbox's log of this name. It dies when dropped.
    pub fn spawn(&self, log: &str) -> Result<Child> {
        let log = self.sandbox.folder().log(log);
        self.sandbox
            .processes()
            .spawn_logged(&mut self.command(), &log)
    }

    /// Runs to the end, whatever the exit code.
    pub async fn output(&self) -> Result<Output> {
        let mut command = self.command();
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = self.sandbox.processes().spawn(&mut command)?;
        let stdin = child.stdin.take();
        let feed = async {
            if let Some(mut stdin) = stdin {
                // A command may exit without reading its input, and its output then says why.
                stdin.write_all(self.input.as_bytes()).await.ok();
            }
        };
        let finished = timeout(PATIENCE * 2, async {
            tokio::join!(feed, child.wait_with_output()).1
        });
        let output = finished
            .await
            .map_err(|_| Error::Failed(format!("`{self}` did not finish")))??;
        Ok(Output {
            code: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }

    /// Expects success, and returns standard output.
    pub async fn run(&self) -> Result<String> {
        let Output {
            code,
            stdout,
            stderr,
        } = self.output().await?;
        ensure!(code == 0, "`{self}` exited with {code}:\n{stdout}{stderr}");
        Ok(stdout)
    }

    /// Expects success, and parses standard output. The line must ask for JSON.
    pub async fn json(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.run().await?)?)
    }

    /// Expects failure, and returns standard error.
    pub async fn refused(&self) -> Result<String> {
        let Output {
            code,
            stdout,
            stderr,
        } = self.output().await?;
        ensure!(
            code != 0,
            "`{self}` should have been refused, but succeeded:\n{stdout}{stderr}"
        );
        Ok(stderr)
    }
}

impl fmt::Display for Invocation {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.program)?;
        self.arguments.iter().try_for_each(|argument| {
            // shlex also quotes `=` and `,`, which nobody does when typing flags.
            let plain =
                |character: char| character.is_alphanumeric() || "-_=,.:/@+".contains(character);
            match shlex::try_quote(argument) {
                Ok(quoted) if argument.is_empty() || !argument.chars().all(plain) => {
                    write!(formatter, " {quoted}")
                }
                _ => write!(formatter, " {argument}"),
            }
        })
    }
}
