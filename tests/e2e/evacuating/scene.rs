//! What these tests add to the scene of the tests of moves.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::{Child, ChildStderr},
    time::timeout,
};
use volwarden_sandbox::{Error, Invocation, Output, PATIENCE, Result, ensure};

use crate::{
    groups::scene::text,
    moving::scene::{MOVE, Scene, Volume},
};

impl Scene {
    /// From the scene's source to its target, with no question.
    pub fn evacuate(&self, flags: &str) -> Invocation {
        let line = format!("evacuate {} --yes --to {} {flags}", self.from, self.to);
        self.ns.sandbox().plugin(&line)
    }

    pub async fn is_suspended(&self) -> Result<bool> {
        Ok(self.vcenter().datastore(&self.from).await?.suspended)
    }

    /// The spec of each Datastore that has the source's URL.
    pub async fn requests(&self) -> Result<Vec<Value>> {
        let url = self.vcenter().datastore(&self.from).await?.url;
        let all = self.ns.list("Datastore").await?.into_iter();
        let specs = all.map(|mut it| it["spec"].take());
        Ok(specs.filter(|it| it["url"] == url).collect())
    }

    /// The UIDs of this volume's moves, real or not.
    pub async fn moves_of(&self, volume: &Volume) -> Result<Vec<String>> {
        let all = self.ns.list(MOVE).await?;
        let its = (all.iter()).filter(|it| it["spec"]["persistentVolumeName"] == volume.pv);
        Ok(its
            .map(|it| text(&it["metadata"]["uid"]).to_owned())
            .collect())
    }

    /// Runs the first command in `said` that starts with these words.
    pub async fn run_printed(&self, said: &str, start: &str) -> Result {
        let mut commands = said
            .lines()
            .filter_map(|it| it.trim().strip_prefix("kubectl "));
        let command = commands.find(|it| it.starts_with(start));
        ensure!(command.is_some(), "no `kubectl {start}` is in:\n{said}");
        let command = self.ns.sandbox().kubectl(command.unwrap_or_default());
        command.run().await.map(drop)
    }
}

pub async fn exits(code: i32, command: Invocation) -> Result<Output> {
    let output = command.output().await?;
    ensure!(
        output.code == code,
        "`{command}` exited with {}, not {code}:\n{}{}",
        output.code,
        output.stdout,
        output.stderr
    );
    Ok(output)
}

/// Whether one line has all these words.
pub fn has_line(said: &str, words: &[&str]) -> Result {
    let is_it = |line: &str| words.iter().all(|word| line.contains(word));
    ensure!(said.lines().any(is_it), "no line has {words:?} in:\n{said}");
    Ok(())
}

/// A command in the background. It is killed when dropped, as by a closed terminal.
pub struct Running {
    child: Child,
    stderr: ChildStderr,
    said: Vec<u8>,
}

impl Running {
    pub fn start(scene: &Scene, command: &Invocation) -> Result<Self> {
        let mut command = command.command();
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = scene.ns.sandbox().spawn(&mut command)?;
        let stderr = child
            .stderr
            .take()
            .ok_or_else(|| Error::failed("it has no pipe"))?;
        Ok(Self {
            child,
            stderr,
            said: Vec::new(),
        })
    }

    /// Waits until its standard error has these words, and gives all of it.
    pub async fn says(&mut self, words: &str) -> Result<String> {
        read_until(&mut self.stderr, &mut self.said, words).await
    }

    /// Presses Ctrl-C, and gives what it then says.
    pub async fn interrupt(self) -> Result<String> {
        let id = self
            .child
            .id()
            .and_then(|id| Pid::from_raw(id.try_into().ok()?));
        let id = id.ok_or_else(|| Error::failed("it has ended"))?;
        kill_process(id, Signal::INT).map_err(Error::failed)?;
        self.ends(2).await
    }

    /// Gives its standard output, and the rest of its standard error.
    pub async fn ends(mut self, code: i32) -> Result<String> {
        self.child.stderr = Some(self.stderr);
        let output = timeout(PATIENCE, self.child.wait_with_output()).await;
        let output = output.map_err(|_| Error::failed("the command did not end"))??;
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        ensure!(
            output.status.code() == Some(code),
            "{}:\n{said}",
            output.status
        );
        Ok(said)
    }
}

pub async fn read_until(
    stream: &mut (impl AsyncRead + Unpin),
    read: &mut Vec<u8>,
    words: &str,
) -> Result<String> {
    loop {
        let so_far = String::from_utf8_lossy(read).into_owned();
        if so_far.contains(words) {
            return Ok(so_far);
        }
        let more = timeout(PATIENCE, stream.read_buf(read)).await;
        ensure!(
            matches!(more, Ok(Ok(1..))),
            "{words:?} is not in {so_far:?}"
        );
    }
}
