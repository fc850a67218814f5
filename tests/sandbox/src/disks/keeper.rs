//! The process that holds the mount namespace, and empties it however the sandbox ends.

use std::{
    env,
    ffi::OsStr,
    fs::{self, File},
    path::{Path, PathBuf},
    process::{self, Stdio},
    sync::Arc,
};

use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{ChildStdin, ChildStdout, Command},
    sync::Mutex,
};

use crate::{
    AtPath, Error, Result, ensure,
    host::{Folder, ProcessGroup, install_mkfs_xfs, log_tail},
};

const LOOP_CONTROL: &str = "/dev/loop-control";

/// Fails, with the reason, where a sandbox cannot have loop disks.
pub fn check_loop_disks() -> Result {
    // The root of a user namespace may not mount a disk.
    let users = fs::read_to_string("/proc/self/uid_map").unwrap_or_default();
    let every_user = users.split_whitespace().eq(["0", "0", "4294967295"]);
    ensure!(
        rustix::process::geteuid().is_root() && every_user,
        "loop disks need root"
    );
    File::open(LOOP_CONTROL)
        .map(drop)
        .map_err(|error| Error::Failed(format!("loop disks need {LOOP_CONTROL}: {error}")))
}

pub(crate) struct Keeper {
    /// A mount point that any user can reach, unlike the sandbox's folder. Outside the namespace it is empty.
    pub root: PathBuf,
    pub script: PathBuf,
    id: u32,
    search_path: PathBuf,
    processes: Arc<ProcessGroup>,
    /// The keeper cleans up when the first closes, and then closes the second.
    pipes: Mutex<(Option<ChildStdin>, Lines<BufReader<ChildStdout>>)>,
}

impl Keeper {
    pub async fn start(folder: &Folder, processes: Arc<ProcessGroup>) -> Result<Self> {
        let search_path = install_mkfs_xfs().await?;
        let root = PathBuf::from(format!("/tmp/volwarden-disks-{:08x}", fastrand::u32(..)));
        let script = folder.write("disks.sh", include_str!("disks.sh"))?;
        let log = folder.log("disks");
        let own_path = env::var_os("PATH").unwrap_or_default();
        let path = env::split_paths(&own_path).chain([search_path.clone()]);
        // Orphaned, in a session of its own, so that whatever kills our process group or tree spares it.
        let mut launcher = Command::new("setsid")
            .args(["--fork", "unshare", "--mount", "--propagation=private"])
            .arg("bash")
            .args([&script, &root])
            .args(["keep", &process::id().to_string()])
            .env_clear()
            .env("PATH", env::join_paths(path).map_err(Error::failed)?)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::create(&log).at(&log)?)
            .spawn()
            .at("setsid")?;
        let failed = || Error::Failed(format!("cannot set up loop disks\n{}", log_tail(&log)));
        let input = launcher.stdin.take();
        let mut output = BufReader::new(launcher.stdout.take().ok_or_else(failed)?).lines();
        launcher.wait().await?;
        let id = output.next_line().await?.and_then(|id| id.parse().ok());
        Ok(Self {
            id: id.ok_or_else(failed)?,
            pipes: Mutex::new((input, output)),
            root,
            script,
            search_path,
            processes,
        })
    }

    /// The argument of `nsenter`.
    pub fn namespace(&self) -> String {
        format!("--mount=/proc/{}/ns/mnt", self.id)
    }

    /// A command that runs in the namespace, as the very process that is started.
    pub fn enter(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(self.namespace()).arg("--").arg(program);
        command
    }

    /// An absolute path of the namespace, as processes outside it reach it.
    pub fn reach(&self, path: &Path) -> PathBuf {
        let relative = path.strip_prefix("/").unwrap_or(path);
        Path::new(&format!("/proc/{}/root", self.id)).join(relative)
    }

    /// Runs a function of `disks.sh`, and gives its output.
    pub async fn call(&self, function: &str, arguments: &[&Path]) -> Result<String> {
        let mut command = self.enter("/bin/bash");
        command
            .args([&self.script, &self.root])
            .arg(function)
            .args(arguments)
            .env_clear()
            .env("PATH", format!("{}:/usr/bin", self.search_path.display()))
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = self.processes.spawn(&mut command)?;
        let output = child.wait_with_output().await?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        let complaint = text(&output.stderr);
        ensure!(
            output.status.success(),
            "{function} {arguments:?}: {complaint}"
        );
        if !complaint.is_empty() {
            tracing::warn!(function, complaint, "a loop disk needed attention");
        }
        Ok(text(&output.stdout))
    }

    /// Returns once the namespace's processes are dead, its file systems thawed and its devices released.
    pub async fn end(&self) {
        let (input, output) = &mut *self.pipes.lock().await;
        input.take();
        while let Ok(Some(_)) = output.next_line().await {}
    }
}
