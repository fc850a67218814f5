//! Runs the manual's own commands, so that it cannot drift from what works.

use std::{fs, path::Path};

use tokio::process::Command;
use volwarden_sandbox::{Error, Result, Sandbox};

const LEAVING: &str = "upgrade-and-uninstall.md";

/// The first shell block under a heading of a page.
#[derive(Clone, Copy)]
pub struct Steps(&'static str, &'static str);

pub const INSTALL_RENDERED: Steps = Steps("install.md", "Rendered manifests");
pub const UNINSTALL: Steps = Steps(LEAVING, "Uninstall");
pub const GO_BACK: Steps = Steps(LEAVING, "After a refusal");
pub const LEAVE_RENDERED: Steps = Steps(LEAVING, "Leaving without Helm");
pub const ADOPT: Steps = Steps(LEAVING, "Adopting rendered manifests");

impl Steps {
    /// Runs in [`Sandbox::dir`], up to the first command that fails. The error has all that was printed.
    pub async fn follow(self, sandbox: &Sandbox) -> Result {
        let Self(page, heading) = self;
        let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs");
        let page = fs::read_to_string(docs.join(page))?;
        let block = page
            .split_once(&format!("# {heading}\n"))
            .and_then(|(_, section)| section.split_once("```sh\n")?.1.split_once("```"));
        let script = block
            .ok_or_else(|| Error::failed(format!("the manual has no commands under {heading}")))?
            .0
            .replace("charts/volwarden", &sandbox.chart().to_string_lossy())
            .replace("drain -A", "drain -A --yes");

        let dir = sandbox.dir();
        let output = Command::new("bash")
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
            .output()
            .await?;
        if output.status.success() {
            return Ok(());
        }
        let shown = [output.stdout, output.stderr].concat();
        Err(Error::failed(format!(
            "{script}{}",
            String::from_utf8_lossy(&shown)
        )))
    }
}
