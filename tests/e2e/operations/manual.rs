//! Runs the guides' own commands, so that they cannot drift from what works.

use std::{fs, path::Path, time::Duration};

use tokio::{process::Command, time::timeout};
use volwarden_sandbox::{Error, Result, Sandbox, ensure, vcenter::CLUSTER_ID};

pub const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/guides");
const PATIENCE: Duration = Duration::from_mins(4);

/// A guide, with the number of its `sh` blocks. Whoever adds one must then give it to a test.
#[derive(Clone, Copy)]
pub struct Guide<const BLOCKS: usize>(&'static str);

pub const INSTALL: Guide<3> = Guide("install.md");
pub const FIRST_AUDIT: Guide<3> = Guide("first-audit.md");
pub const STUCK_POD: Guide<2> = Guide("stuck-pod.md");
pub const VM_SNAPSHOTS: Guide<5> = Guide("vm-snapshots.md");
pub const GROUP_SNAPSHOTS: Guide<3> = Guide("group-snapshots.md");
pub const RUNNING_DATABASE: Guide<4> = Guide("running-database.md");
pub const BACKUPS: Guide<6> = Guide("backups.md");
pub const ORPHANS: Guide<3> = Guide("orphans.md");
pub const REBUILDING: Guide<3> = Guide("rebuilding.md");
pub const RETIRING: Guide<4> = Guide("retiring-a-datastore.md");
pub const CHECK: Guide<2> = Guide("check-manifests.md");
const LEAVING: Guide<3> = Guide("upgrade-and-uninstall.md");
const RENDERED: Guide<3> = Guide("rendered-manifests.md");

pub const PAGES: [&str; 14] = [
    // It needs no cluster, so tests/assumptions follows it.
    "conformance.md",
    INSTALL.0,
    FIRST_AUDIT.0,
    STUCK_POD.0,
    VM_SNAPSHOTS.0,
    GROUP_SNAPSHOTS.0,
    RUNNING_DATABASE.0,
    BACKUPS.0,
    ORPHANS.0,
    REBUILDING.0,
    RETIRING.0,
    CHECK.0,
    LEAVING.0,
    RENDERED.0,
];

pub const UPGRADE: Steps = LEAVING.steps()[0];
pub const UNINSTALL: Steps = LEAVING.steps()[1];
pub const GO_BACK: Steps = LEAVING.steps()[2];
pub const INSTALL_RENDERED: Steps = RENDERED.steps()[0];
pub const LEAVE_RENDERED: Steps = RENDERED.steps()[1];
pub const ADOPT: Steps = RENDERED.steps()[2];

impl<const BLOCKS: usize> Guide<BLOCKS> {
    pub const fn steps(self) -> [Steps; BLOCKS] {
        let mut all = [Steps {
            page: self.0,
            index: 0,
            of: BLOCKS,
        }; BLOCKS];
        let mut index = 0;
        while index < BLOCKS {
            all[index].index = index;
            index += 1;
        }
        all
    }
}

/// One `sh` block of a guide. A `text` block after it is part of what it must print.
#[derive(Clone, Copy)]
pub struct Steps {
    page: &'static str,
    index: usize,
    of: usize,
}

impl Steps {
    /// Runs in [`Sandbox::dir`], up to the first command that fails. The error has all that was printed.
    pub async fn follow(self, sandbox: &Sandbox) -> Result {
        let (script, expected) = self.read()?;
        let script = script
            .replace("charts/volwarden", &sandbox.chart().to_string_lossy())
            .replace("volwarden restore", "volwarden restore --yes")
            .replace("orphans recover", "orphans recover --yes")
            .replace("my-old-cluster", CLUSTER_ID)
            .replace("volwarden repair", "volwarden repair --yes")
            .replace("volwarden move", "volwarden move --yes")
            .replace("volwarden evacuate", "volwarden evacuate --yes")
            .replace("drain -A", "drain -A --yes");

        let dir = sandbox.dir();
        let running = Command::new("bash")
            .args(["-e", "-o", "pipefail", "-c", &script])
            .current_dir(dir)
            .env_clear()
            .env(
                "PATH",
                format!("{}:/usr/bin:/bin", dir.join("bin").display()),
            )
            .env("HOME", dir.join("home"))
            .env("KUBECONFIG", dir.join("kubeconfig"))
            .kill_on_drop(true)
            .output();
        let output = timeout(PATIENCE, running)
            .await
            .map_err(|_| Error::failed(format!("{script}did not finish")))??;
        let printed = [output.stdout, output.stderr].concat();
        let printed = String::from_utf8_lossy(&printed);
        ensure!(output.status.success(), "{script}{printed}");
        ensure!(
            shows(&printed, &expected),
            "{script}printed\n{printed}and not\n{expected}"
        );
        Ok(())
    }

    /// The commands, and the output that the guide shows for them.
    fn read(self) -> Result<(String, String)> {
        let Self { page, index, of } = self;
        let text = fs::read_to_string(Path::new(FOLDER).join(page))?;
        let blocks: Vec<_> = text.split("```sh\n").skip(1).collect();
        ensure!(
            blocks.len() == of,
            "{page} has {} blocks of commands, and its tests know of {of}",
            blocks.len()
        );
        let fenced = |text: &str| text.split("```").next().unwrap_or_default().to_owned();
        let shown = blocks[index].split_once("```text\n").unwrap_or_default().1;
        Ok((fenced(blocks[index]), fenced(shown)))
    }
}

/// Whether `printed` has all of `expected`, in order and whatever the spacing. `...` stands for any text.
fn shows(printed: &str, expected: &str) -> bool {
    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let printed = words(printed);
    let mut pieces = expected.lines().flat_map(|line| line.split("..."));
    let rest = pieces.try_fold(printed.as_str(), |rest, piece| {
        Some(rest.split_once(&words(piece))?.1)
    });
    rest.is_some()
}
