//! The process that stands for a container.

use std::{fs, path::PathBuf};

use k8s_openapi::api::core::v1::{Container, EnvVar, Pod};
use kube::ResourceExt;
use tokio::process::Command;

use super::{Kubelet, Replica, container, volumes::Volumes};
use crate::{AtPath, Error, Result};

pub(super) fn volwarden_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    containers.filter(|container| {
        let program = container.command.iter().flatten().next();
        program.is_some_and(|program| program.contains("volwarden"))
    })
}

pub(super) async fn command(
    kubelet: &Kubelet,
    replica: &Replica,
    volumes: &Volumes<'_>,
) -> Result<Command> {
    let container = &replica.container;
    let environment = container
        .env
        .iter()
        .flatten()
        .map(|variable| Ok((variable.name.clone(), value(replica, variable)?)));
    let environment: Vec<_> = environment.collect::<Result<_>>()?;
    let expand = |word: &String| {
        let substitute = |word: String, (name, value): &(String, String)| {
            word.replace(&format!("$({name})"), value)
        };
        environment.iter().fold(word.clone(), substitute)
    };
    let words = container.command.iter().chain(&container.args);
    let words: Vec<_> = words.flatten().map(expand).collect();
    if let Some(image) = &kubelet.machine.image {
        return container::command(kubelet, replica, volumes, image, words, &environment).await;
    }

    let kubeconfig = write_kubeconfig(kubelet, replica, volumes).await?;
    let mut words = words.iter().map(|word| volumes.on_host(word));
    let program = programs(kubelet, container).join(words.next().unwrap_or_default());
    let mut command = match kubelet.disks() {
        Some(disks) if volumes.has_host_path() => {
            let mut confined = disks.keeper.enter("setpriv");
            confined.arg(bounding_set(container)).arg(program);
            confined
        }
        _ => Command::new(program),
    };
    command
        .args(words)
        .env_clear()
        .envs(
            environment
                .iter()
                .map(|(name, value)| (name, volumes.on_host(value))),
        )
        .env("HOSTNAME", &replica.name)
        .env("KUBECONFIG", kubeconfig);
    Ok(command)
}

fn programs(kubelet: &Kubelet, container: &Container) -> PathBuf {
    let (folder, image) = (&kubelet.machine.folder, container.image.as_deref());
    let (_, tag) = image.and_then(|it| it.rsplit_once(':')).unwrap_or_default();
    let loaded = folder.image(tag);
    if loaded.exists() {
        loaded
    } else {
        folder.bin()
    }
}

/// Only the capabilities that the container adds, so that a freeze shows them to be enough.
fn bounding_set(container: &Container) -> String {
    let context = container.security_context.as_ref();
    let added = context.and_then(|context| context.capabilities.as_ref()?.add.as_ref());
    let names = added.into_iter().flatten().map(|name| name.to_lowercase());
    names.fold("--bounding-set=-all".to_owned(), |set, name| {
        set + ",+" + &name
    })
}

fn value(replica: &Replica, variable: &EnvVar) -> Result<String> {
    let Some(source) = &variable.value_from else {
        return Ok(variable.value.clone().unwrap_or_default());
    };
    match source
        .field_ref
        .as_ref()
        .map(|field| field.field_path.as_str())
    {
        Some("metadata.name") => Ok(replica.name.clone()),
        Some("metadata.namespace") => Ok(replica.pod.namespace().unwrap_or_default()),
        Some("metadata.uid") => Ok(replica.pod.uid().unwrap_or_default()),
        Some("spec.nodeName") => Ok(replica.node().to_owned()),
        Some("status.podIP") => Ok(replica.ip.to_string()),
        _ => Err(Error::Failed(format!(
            "the sandbox's kubelet cannot supply the variable {}",
            variable.name
        ))),
    }
}

/// Takes the place of the token that a real kubelet mounts at a fixed path.
async fn write_kubeconfig(
    kubelet: &Kubelet,
    replica: &Replica,
    volumes: &Volumes<'_>,
) -> Result<PathBuf> {
    let namespace = replica.pod.namespace().unwrap_or_default();
    let (machine, token) = (&kubelet.machine, kubelet.token(replica).await?);
    let server = match replica.component() {
        Some("reconciler") => machine.proxy.server_for(&replica.name),
        Some("agent") => machine.agent_proxy.server_for(&replica.name),
        _ => machine.access.server.clone(),
    };
    let path = volumes
        .root()
        .join(format!("{}.kubeconfig", replica.container_name()));
    fs::write(
        &path,
        machine.access.kubeconfig(&server, &token, &namespace),
    )
    .at(&path)?;
    Ok(path)
}
