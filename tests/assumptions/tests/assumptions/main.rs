//! `cargo conformance` against the simulator and govmomi's, with no cluster.
#![cfg(test)]

mod leftovers;
mod manual;
mod results;
mod stock;

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::process::{Output, Stdio};

use serde_json::Value;
use tempfile::TempDir;
use tokio::process::Command;
use tokio::sync::OnceCell;
use volwarden_sandbox::vcenter::{Disk, NewVm, NewVolume, VCenter, Vm, Volume};
use volwarden_sandbox::{Programs, Simulator, driver_config};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const PROGRAM: &str = env!("CARGO_BIN_EXE_volwarden-conformance");
const CONFIG: &str = "csi-vsphere.conf";
const RECORD: &str = "volwarden-conformance.record";
const REMOVED: &str = "Every scratch object has been removed.";
const EVERYTHING: [&str; 6] = [
    "--datastore",
    "datastore1",
    "--second-datastore",
    "datastore2",
    "--storage-policy",
    "vSAN Default Storage Policy",
];

/// A simulator that has someone else's VM and disks, named as ours might be.
struct World {
    simulator: Simulator,
    vcenter: VCenter,
    folder: TempDir,
    bystanders: Contents,
}

#[derive(Debug, Default, PartialEq)]
struct Contents {
    vms: Vec<Vm>,
    volumes: Vec<Volume>,
    disks: Vec<Disk>,
    pending: Vec<String>,
}

impl World {
    async fn start() -> Result<Self> {
        Self::with_profile("9.2").await
    }

    async fn with_profile(profile: &str) -> Result<Self> {
        const LOOKALIKE: &str = "volwarden-conformance-0123456789ab";
        static PROGRAMS: OnceCell<Programs> = OnceCell::const_new();
        let programs = PROGRAMS.get_or_try_init(Programs::simulator_only).await?;
        let simulator = Simulator::start(programs, profile).await?;
        let vcenter = VCenter::new(&simulator.endpoint.control)?;
        let folder = TempDir::new()?;
        let config = driver_config(std::slice::from_ref(&simulator.endpoint));
        fs::write(folder.path().join(CONFIG), config)?;

        let vm = format!("{LOOKALIKE}-vm1");
        vcenter.create_vm(NewVm::named(&vm)).await?;
        for on in [Some(vm.clone()), None] {
            let volume = NewVolume::named(&format!("{LOOKALIKE}-disk1"), LOOKALIKE);
            let volume = vcenter
                .create_volume(NewVolume { vm: on, ..volume })
                .await?;
            vcenter.snapshot_volume(&volume.id, "scratch").await?;
        }
        let file = format!("[datastore1] fcd/{LOOKALIKE}-disk2.vmdk");
        vcenter.create_disk(&file, "theirs").await?;
        vcenter.add_pending_row("theirs", &file).await?;
        let mut world = Self {
            simulator,
            vcenter,
            folder,
            bystanders: Contents::default(),
        };
        world.bystanders = world.contents().await?;
        Ok(world)
    }

    fn command(&self, arguments: &[&str]) -> Command {
        command(self.folder.path(), arguments)
    }

    async fn run(&self, arguments: &[&str]) -> Result<Run> {
        Run::of(self.command(arguments).args(["--yes", "--json"])).await
    }

    async fn contents(&self) -> Result<Contents> {
        let state = self.vcenter.state().await?;
        Ok(Contents {
            vms: state.vms,
            volumes: state.volumes,
            disks: (state.disks.into_iter().filter(|it| !it.files.is_empty())).collect(),
            pending: state.pending.into_iter().map(|it| it.volume_id).collect(),
        })
    }

    fn has_record(&self) -> bool {
        self.folder.path().join(RECORD).exists()
    }

    /// vCenter holds what it did at the start, and nothing but a scratch VM's end broke a safety rule.
    async fn assert_untouched(&self, after: &str) -> Result {
        assert_eq!(self.contents().await?, self.bystanders, "after {after}");
        assert!(!self.has_record(), "after {after}");
        let mut breaches = self.vcenter.breaches().await?;
        breaches.retain(|it| !it.message.starts_with("asked to destroy"));
        assert_eq!(breaches, [], "after {after}");
        Ok(())
    }
}

fn command(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command
        .args(["--config", CONFIG])
        .args(arguments)
        .current_dir(folder)
        .env_clear()
        .stdin(Stdio::null())
        .kill_on_drop(true);
    command
}

struct Run {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl From<Output> for Run {
    fn from(output: Output) -> Self {
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        }
    }
}

impl Run {
    async fn of(command: &mut Command) -> Result<Self> {
        Ok(command.output().await?.into())
    }

    #[track_caller]
    fn assert_ends(&self, code: i32, saying: &str) {
        assert!(
            self.code == Some(code) && self.stderr.contains(saying),
            "it ended with {:?}, and not with {code} and {saying:?}:\n{}{}",
            self.code,
            self.stdout,
            self.stderr
        );
    }

    fn report(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("{}", self.stderr))
    }

    /// Each check's result and detail, by name.
    fn results(&self) -> BTreeMap<String, String> {
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let result = |row: &Value| format!("{}: {}", text(&row["result"]), text(&row["detail"]));
        let report = self.report();
        let rows = report["checks"].as_array().unwrap().iter();
        rows.map(|row| (text(&row["name"]), result(row))).collect()
    }

    fn with_result(&self, result: &str) -> Vec<String> {
        let all = self.results().into_iter();
        all.filter(|(_, it)| it.starts_with(result))
            .map(|(name, _)| name)
            .collect()
    }
}

fn checks() -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
    let all = volwarden_conformance::TOPICS
        .into_iter()
        .flat_map(|it| it.1);
    all.map(|check| (check.name, check.switches))
}
