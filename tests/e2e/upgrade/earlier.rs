//! The earlier release: its installation, and its upgrade.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use volwarden_sandbox::{
    AtPath, Component, Error, Invocation, RELEASE, RELEASE_NAMESPACE, Result, Sandbox, ensure,
};

/// The earlier chart is packaged as this version, so that the image changes while no value does.
const TAG: &str = "earlier";

/// The two ways of leaving the values unchanged that hide the new chart's defaults.
#[derive(Clone, Copy)]
pub enum Values {
    /// The new chart sees none of its own `values.yaml`.
    Reused,
    /// The user's file is a whole copy of the earlier `values.yaml`.
    SameFile,
}

/// It has the earlier commit's `bin` and `chart`.
pub fn folder() -> Option<PathBuf> {
    env::var_os("VOLWARDEN_EARLIER").map(PathBuf::from)
}

pub struct Earlier {
    sandbox: Sandbox,
    components: Vec<Component>,
    upgrade: Invocation,
}

impl Earlier {
    /// `set` is for `helm --set`, and `components` are those that it runs.
    pub async fn install(
        sandbox: &Sandbox,
        values: Values,
        set: &str,
        components: &[Component],
    ) -> Result<Self> {
        let folder = folder().ok_or_else(|| Error::failed("run this with .ci/upgrade-check"))?;
        let (programs, chart) = (folder.join("bin"), folder.join("chart"));
        sandbox.load_image(TAG, &programs)?;
        let package = sandbox
            .helm("package --version 0.0.0 --app-version")
            .arg(TAG);
        let package = package.arg("--destination").arg(sandbox.dir().display());
        package.arg(chart.display()).run().await?;

        let helm = |verb, chart: PathBuf| {
            let command = sandbox.helm(verb).arg(RELEASE).arg(chart.display());
            command.arg("-n").arg(RELEASE_NAMESPACE)
        };
        let install = helm(
            "install --create-namespace",
            sandbox.dir().join("volwarden-0.0.0.tgz"),
        );
        let upgrade = helm("upgrade", sandbox.chart());
        let file = chart.join("values.yaml");
        let [install, upgrade] = match values {
            Values::Reused => [install.arg("--set").arg(set), upgrade.arg("--reuse-values")],
            Values::SameFile => {
                [install, upgrade].map(|it| it.arg("-f").arg(file.display()).arg("--set").arg(set))
            }
        };
        install.run().await?;
        let earlier = Self {
            sandbox: sandbox.clone(),
            components: components.to_vec(),
            upgrade,
        };
        earlier.runs_from(&programs).await?;
        Ok(earlier)
    }

    pub async fn upgrade(&self) -> Result {
        self.upgrade.run().await?;
        self.is_upgraded().await
    }

    pub async fn is_upgraded(&self) -> Result {
        self.runs_from(&self.sandbox.dir().join("bin")).await
    }

    /// Every replica runs a program of this folder, and has never been restarted.
    async fn runs_from(&self, folder: &Path) -> Result {
        self.sandbox.rolled_out().await?;
        let folder = fs::canonicalize(folder).at(folder)?;
        for component in &self.components {
            for pod in component.pods().await? {
                let link = format!("/proc/{}/exe", pod.process_id().unwrap_or_default());
                let (name, program) = (&pod.name, fs::read_link(&link).at(&link)?);
                ensure!(
                    program.starts_with(&folder),
                    "{name} runs {}",
                    program.display()
                );
                ensure!(pod.restarts() == 0, "{name} has restarted");
            }
        }
        Ok(())
    }
}
