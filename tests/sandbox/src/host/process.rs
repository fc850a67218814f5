//! Child processes that cannot outlive the sandbox.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::Pid;
use tokio::process::{Child, Command};

use crate::{AtPath, Error, Result, ensure};

/// Processes that all die when this is dropped, or when the sandbox's own process ends in any way.
///
/// The group's leader is a shell that reads a pipe from us and then kills the group. The kernel closes that pipe
/// even after a SIGKILL, when no handler of ours could run.
pub(crate) struct ProcessGroup {
    leader: parking_lot::Mutex<std::process::Child>,
    id: i32,
}

impl ProcessGroup {
    pub fn new() -> Result<Self> {
        use std::os::unix::process::CommandExt;

        let leader = std::process::Command::new("/bin/sh")
            .args(["-c", "read _; kill -s KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .at("/bin/sh")?;
        Ok(Self {
            id: leader.id().cast_signed(),
            leader: leader.into(),
        })
    }

    pub fn spawn(&self, command: &mut Command) -> Result<Child> {
        let child = command.process_group(self.id).kill_on_drop(true).spawn();
        child.at(command.as_std().get_program())
    }

    /// Starts a process that appends its output to `log`.
    pub fn spawn_logged(&self, command: &mut Command, log: &Path) -> Result<Child> {
        let file = File::options()
            .create(true)
            .append(true)
            .open(log)
            .at(log)?;
        command
            .stdin(Stdio::null())
            .stdout(file.try_clone()?)
            .stderr(file);
        self.spawn(command)
    }

    /// Kills every process in the group.
    pub fn end(&self) {
        // Waiting closes the pipe first. It fails only if the leader is already reaped.
        self.leader.lock().wait().ok();
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        self.end();
    }
}

/// A server that should run for as long as the sandbox does.
pub(crate) struct Daemon {
    child: Child,
    log: PathBuf,
}

impl Daemon {
    pub fn start(processes: &ProcessGroup, command: &mut Command, log: PathBuf) -> Result<Self> {
        let child = processes.spawn_logged(command, &log)?;
        Ok(Self { child, log })
    }

    pub fn id(&self) -> Result<Pid> {
        let id = self
            .child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()));
        id.ok_or_else(|| Error::failed("the server has stopped"))
    }

    /// Resolves, with the end of the log, when the server exits.
    pub async fn failure(&mut self) -> Error {
        match self.child.wait().await {
            Ok(status) => Error::Failed(format!(
                "a server stopped, {status}\n{}",
                log_tail(&self.log)
            )),
            Err(error) => error.into(),
        }
    }

    /// Sends SIGKILL, and waits for the exit.
    pub async fn kill(&mut self) -> Result {
        Ok(self.child.kill().await?)
    }

    /// Waits for `ready`, but gives up at once if the server exits.
    pub async fn until<T>(&mut self, ready: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            ready = ready => ready,
            failure = self.failure() => Err(failure),
        }
    }
}

/// Runs an installer or a compiler to its end, showing its progress, and returns its standard output.
pub(super) async fn run_visibly(command: &mut Command, purpose: &str) -> Result<String> {
    let processes = ProcessGroup::new()?;
    let child = processes.spawn(command.stdin(Stdio::null()).stdout(Stdio::piped()))?;
    let output = child.wait_with_output().await?;
    ensure!(
        output.status.success(),
        "cannot {purpose}: the messages above say why"
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// Takes an exclusive lock on a file, shared with other sandboxes' processes, until the result is dropped.
pub(super) async fn lock(path: &Path) -> Result<File> {
    let file = File::create(path).at(path)?;
    let locked = tokio::task::spawn_blocking(move || file.lock().map(|()| file));
    locked.await.map_err(Error::failed)?.at(path)
}

/// A log's path and last lines.
pub(crate) fn log_tail(log: &Path) -> String {
    const LINES: usize = 20;

    let text = fs::read_to_string(log).unwrap_or_else(|error| error.to_string());
    let lines: Vec<_> = text.lines().collect();
    let tail = &lines[lines.len().saturating_sub(LINES)..];
    format!("==> {} <==\n{}\n", log.display(), tail.join("\n"))
}
