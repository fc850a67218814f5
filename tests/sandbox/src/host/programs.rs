//! Finds or builds everything that a sandbox runs.

use std::{
    env, fs,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use serde_json::Value;
use tokio::process::Command;

use super::{
    folder::{repository, scratch},
    process::{lock, run_visibly},
    tools,
};
use crate::{AtPath, Error, Result, ensure};

const BIN_DIR: &str = "VOLWARDEN_BIN_DIR";
const AGENT: &str = "volwarden-agent";
const PRODUCT: [&str; 4] = [
    AGENT,
    "volwarden-webhook",
    "volwarden-reconciler",
    "kubectl-volwarden",
];
const LOAD_GENERATOR: &str = "volwarden-load";

/// The tools, the simulator, Volwarden's binaries and its chart. Prepare them once for any number of sandboxes.
#[derive(Clone, Debug)]
pub struct Programs {
    tools: PathBuf,
    built: Vec<PathBuf>,
    chart: PathBuf,
    profile: &'static str,
}

impl Programs {
    /// Builds from this checkout, except for what `VOLWARDEN_BIN_DIR` and `VOLWARDEN_CHART` name.
    pub async fn prepare() -> Result<Self> {
        Self::with_profile("dev").await
    }

    /// [`Programs::prepare`] with optimised binaries, for benchmarks.
    pub async fn prepare_release() -> Result<Self> {
        Self::with_profile("release").await
    }

    async fn with_profile(profile: &'static str) -> Result<Self> {
        let tools = tools::install().await?;
        let (mut built, simulator) = tokio::try_join!(product(profile), simulator(&tools))?;
        built.push(simulator);
        let chart = match env::var_os("VOLWARDEN_CHART") {
            Some(chart) => fs::canonicalize(&chart).at(chart)?,
            None => repository().join("charts/volwarden"),
        };
        Ok(Self {
            tools,
            built,
            chart,
            profile,
        })
    }

    /// Enough for a [`Simulator`](crate::Simulator), and not for a sandbox.
    pub async fn simulator_only() -> Result<Self> {
        let tools = tools::install().await?;
        Ok(Self {
            built: vec![simulator(&tools).await?],
            chart: PathBuf::new(),
            profile: "dev",
            tools,
        })
    }

    /// Fails if the binaries are given, and the agent is not among them.
    pub(crate) fn check_agent() -> Result {
        ensure!(
            env::var_os(BIN_DIR).is_none() || prebuilt(AGENT).is_some(),
            "the folder in {BIN_DIR} has no {AGENT}"
        );
        Ok(())
    }

    pub(crate) fn tool(&self, name: &str) -> PathBuf {
        self.tools.join(name)
    }

    /// The admission benchmark's program, optimised as the product is. Nothing else needs it, so it is built late.
    pub(crate) async fn load_generator(&self) -> Result<PathBuf> {
        let program = match prebuilt(LOAD_GENERATOR) {
            None => build(&[LOAD_GENERATOR], self.profile).await?.pop(),
            prebuilt => prebuilt,
        };
        program.ok_or_else(|| Error::Failed(format!("cargo built no {LOAD_GENERATOR}")))
    }

    /// Packages the chart into a sandbox's own file, so that it too stays as it was when the sandbox started.
    pub(crate) async fn package_chart(&self, package: &Path) -> Result {
        if self.chart.is_file() {
            return fs::copy(&self.chart, package).map(drop).at(&self.chart);
        }
        // Helm chooses the file's name, so it gets a folder to itself.
        let folder = tempfile::tempdir_in(scratch()?)?;
        let mut helm = Command::new(self.tool("helm"));
        helm.arg("package")
            .arg(&self.chart)
            .arg("--destination")
            .arg(folder.path())
            .env_clear();
        run_visibly(&mut helm, "package the chart").await?;
        for made in fs::read_dir(folder.path())? {
            fs::copy(made?.path(), package).at(package)?;
        }
        Ok(())
    }

    /// Fills a sandbox's own `bin`, so that a later build does not change a sandbox that is running.
    pub(crate) fn link_into(&self, bin: &Path) -> Result {
        for tool in ["kubectl", "helm"] {
            symlink(self.tool(tool), bin.join(tool)).at(bin)?;
        }
        for program in &self.built {
            let own = bin.join(program.file_name().unwrap_or_default());
            // An image has links to its programs, which would lead nowhere from here.
            let program = &fs::canonicalize(program).at(program)?;
            fs::hard_link(program, &own)
                .or_else(|_| fs::copy(program, &own).map(drop))
                .at(program)?;
        }
        Ok(())
    }
}

fn prebuilt(name: &str) -> Option<PathBuf> {
    let program = Path::new(&env::var_os(BIN_DIR)?).join(name);
    program.is_file().then_some(program)
}

async fn product(profile: &str) -> Result<Vec<PathBuf>> {
    if env::var_os(BIN_DIR).is_none() {
        return build(&PRODUCT, profile).await;
    }
    let found: Vec<_> = PRODUCT.into_iter().filter_map(prebuilt).collect();
    ensure!(
        !found.is_empty(),
        "the folder in {BIN_DIR} has none of {PRODUCT:?}"
    );
    Ok(found)
}

async fn build(names: &[&str], profile: &str) -> Result<Vec<PathBuf>> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // The whole workspace, so that features resolve as they did for our own build and its libraries are reused.
    cargo
        .args(["build", "--workspace", "--profile", profile])
        .args(names.iter().flat_map(|name| ["--bin", name]))
        .arg("--message-format=json-render-diagnostics")
        .current_dir(repository());
    // Cargo set these for us. Build scripts watch them, and would rebuild ring and all that depends on it.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&name);
        }
    }
    let messages = run_visibly(&mut cargo, "build Volwarden").await?;
    let programs = messages
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .filter_map(|message| message["executable"].as_str().map(PathBuf::from))
        .filter(|program| names.iter().any(|name| program.ends_with(name)));
    Ok(programs.collect())
}

async fn simulator(tools: &Path) -> Result<PathBuf> {
    if let Some(prebuilt) = prebuilt("vcenter") {
        return Ok(prebuilt);
    }
    let scratch = scratch()?;
    let program = scratch.join("vcenter");
    let _building = lock(&scratch.join("vcenter.lock")).await?;
    if !program.exists() {
        eprintln!("Building the vCenter simulator");
    }
    let mut go = Command::new(tools.join("go"));
    go.args(["build", "-buildvcs=false", "-o"])
        .arg(&program)
        .current_dir(repository().join("tests/vcenter"))
        .envs([("CGO_ENABLED", "0"), ("GOTOOLCHAIN", "local")])
        .env_remove("GOROOT");
    run_visibly(&mut go, "build the vCenter simulator").await?;
    Ok(program)
}
