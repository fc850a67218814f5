//! `kubectl volwarden version`: the plugin's version, and what the cluster runs.

use std::{process::ExitCode, time::Duration};

use itertools::Itertools;
use k8s_openapi::{
    api::{apps::v1::DaemonSet, core::v1::PodTemplateSpec},
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{Api, api::ListParams};
use serde::Serialize;
use tokio::time::timeout;

use crate::{
    Failure, Globals,
    output::{self, Format},
    release::{self, OURS},
};

pub(crate) const HELP: &str = "\
A component's version is its chart's, and its image may have been set to another. If the cluster cannot \
be read, it warns, prints the plugin's version and still exits with 0.";

const PLUGIN: &str = env!("CARGO_PKG_VERSION");
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Do not ask the cluster
    #[arg(long)]
    client: bool,

    /// The output format
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
}

/// Its fields are the output of `-o json`.
#[derive(Serialize)]
struct Versions {
    plugin: &'static str,
    cluster: Option<Cluster>,
}

#[derive(Serialize)]
struct Cluster {
    kubernetes: String,
    components: Vec<Component>,
}

#[derive(Serialize)]
struct Component {
    namespace: String,
    name: String,
    version: String,
    image: String,
}

pub(crate) async fn run(args: &Args, globals: &Globals) -> Result<ExitCode, Failure> {
    let cluster = if args.client {
        None
    } else {
        let read = timeout(PATIENCE, Cluster::read(globals)).await;
        let read = read.unwrap_or_else(|_| Err("it did not answer in time".into()));
        read.inspect_err(|error| {
            output::warn(&format!("the cluster's version is unknown: {error}"));
        })
        .ok()
    };
    let components = cluster.iter().flat_map(|cluster| &cluster.components);
    for version in components.map(|it| &it.version).unique() {
        if version != PLUGIN {
            output::warn(&format!(
                "the cluster runs {version}: install that version of the plugin"
            ));
        }
    }
    let versions = Versions {
        plugin: PLUGIN,
        cluster,
    };
    match args.output {
        Format::Json => output::print_json(&versions)?,
        Format::Text => {
            output::print(&format!("Plugin: {PLUGIN}"))?;
            if let Some(cluster) = &versions.cluster {
                output::print(&cluster.describe())?;
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}

impl Cluster {
    async fn read(globals: &Globals) -> Result<Self, Failure> {
        let client = globals.connect().await?;
        let kubernetes = client.apiserver_version().await?.git_version;
        let deployments = release::deployments(&client).await?.into_iter();
        let deployments = deployments.filter_map(|it| Some((it.metadata, it.spec?.template)));
        let ours = ListParams::default().labels(OURS);
        let sets = Api::<DaemonSet>::all(client).list(&ours).await?.into_iter();
        let sets = sets.filter_map(|it| Some((it.metadata, it.spec?.template)));
        Ok(Self {
            kubernetes,
            components: deployments.chain(sets).map(Component::of).collect(),
        })
    }

    fn describe(&self) -> String {
        let row =
            |it: &Component| [&it.namespace, &it.name, &it.version, &it.image].map(String::clone);
        let installed = match self.components.as_slice() {
            [] => "Volwarden is not installed.".to_owned(),
            all => output::table(
                ["NAMESPACE", "NAME", "VERSION", "IMAGE"],
                all.iter().map(row),
            ),
        };
        format!("Kubernetes: {}\n\n{installed}", self.kubernetes)
    }
}

impl Component {
    fn of((metadata, pod): (ObjectMeta, PodTemplateSpec)) -> Self {
        let mut labels = metadata.labels.unwrap_or_default();
        let mut containers = pod.spec.into_iter().flat_map(|spec| spec.containers);
        Self {
            namespace: metadata.namespace.unwrap_or_default(),
            name: metadata.name.unwrap_or_default(),
            version: labels
                .remove("app.kubernetes.io/version")
                .unwrap_or_default(),
            image: containers.find_map(|it| it.image).unwrap_or_default(),
        }
    }
}
