//! A real container, which runc runs from an image. It shares only the network with this machine.

use std::{fs, path::Path};

use k8s_openapi::api::core::v1::{PodSecurityContext, SecurityContext};
use serde_json::{Value, json};
use tokio::process::Command;

use super::{Kubelet, Replica, volumes::Volumes};
use crate::{AtPath, Error, Result, ensure};

/// What `RuntimeDefault` means to CRI-O. It comes with buildah.
const SECCOMP_PROFILE: &str = "/usr/share/containers/seccomp.json";

/// A container would outlive a runc that is killed, so a process outside our group waits to delete it.
const GUARDED: &str = r#"
setsid --fork sh -c 'tail --pid="$1" --sleep-interval=0.1 --follow /dev/null; runc delete --force "$2"' - $$ "$0"
exec "$@" "$0""#;

/// `image` is an OCI bundle: the folder `rootfs`, and in `config.json` the image's own configuration.
pub(super) async fn command(
    kubelet: &Kubelet,
    replica: &Replica,
    volumes: &Volumes<'_>,
    image: &Path,
    words: Vec<String>,
    environment: &[(String, String)],
) -> Result<Command> {
    let spec = replica.pod.spec.as_ref();
    let pod = spec.and_then(|spec| spec.security_context.clone());
    let own = replica.container.security_context.clone();
    let (pod, own) = (pod.unwrap_or_default(), own.unwrap_or_default());
    let capabilities = capabilities(&own)?;

    let server: url::Url = (kubelet.machine.access.server.parse()).map_err(Error::failed)?;
    let (host, port) = server.authority().split_once(':').unwrap_or_default();
    let mut variables: Vec<String> =
        serde_json::from_value(read(&image.join("config.json"))?["config"]["Env"].take())?;
    variables.extend([
        format!("HOSTNAME={}", replica.name),
        format!("KUBERNETES_SERVICE_HOST={host}"),
        format!("KUBERNETES_SERVICE_PORT={port}"),
    ]);
    variables.extend(environment.iter().map(|(name, it)| format!("{name}={it}")));

    let config = json!({
        "ociVersion": "1.0.2",
        "root": {"path": image.join("rootfs"), "readonly": own.read_only_root_filesystem},
        "process": {
            "args": words,
            "env": variables,
            "cwd": "/",
            "user": {
                "uid": own.run_as_user.or(pod.run_as_user).ok_or_else(|| unsaid("runAsUser"))?,
                "gid": own.run_as_group.or(pod.run_as_group).ok_or_else(|| unsaid("runAsGroup"))?,
            },
            "capabilities": {"bounding": capabilities, "effective": capabilities, "permitted": capabilities},
            "noNewPrivileges": own.allow_privilege_escalation == Some(false),
        },
        "mounts": mounts(kubelet, replica, volumes).await?,
        "linux": {
            "namespaces": [{"type": "pid"}, {"type": "mount"}, {"type": "ipc"}, {"type": "uts"}],
            "rootfsPropagation": "rslave",
            "resources": {"devices": [{"allow": false, "access": "rwm"}]},
            "seccomp": seccomp(&pod, &capabilities)?,
        },
    });
    let bundle = volumes
        .root()
        .join(format!("{}.bundle", replica.container_name()));
    fs::create_dir_all(&bundle).at(&bundle)?;
    fs::write(bundle.join("config.json"), config.to_string()).at(&bundle)?;

    let mut command = Command::new("sh");
    command.args([
        "-c",
        GUARDED,
        &format!("volwarden-{:016x}", fastrand::u64(..)),
    ]);
    if let Some(disks) = kubelet.disks() {
        disks.keeper.call("share", &[]).await?;
        command.args(["nsenter", &disks.keeper.namespace(), "--"]);
    }
    command.args(["runc", "run", "--bundle"]).arg(bundle);
    Ok(command)
}

fn unsaid(field: &str) -> Error {
    Error::Failed(format!("the sandbox's containers need {field}"))
}

fn read(file: &Path) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(file).at(file)?)?)
}

fn capabilities(context: &SecurityContext) -> Result<Vec<String>> {
    let changes = context.capabilities.clone().unwrap_or_default();
    let drops_all = changes.drop.iter().flatten().any(|name| name == "ALL");
    ensure!(drops_all, "{}", unsaid("capabilities.drop=[ALL]"));
    let added = changes.add.iter().flatten();
    Ok(added.map(|name| format!("CAP_{name}")).collect())
}

async fn mounts(kubelet: &Kubelet, replica: &Replica, volumes: &Volumes<'_>) -> Result<Vec<Value>> {
    let mut mounts = vec![
        json!({"destination": "/proc", "type": "proc", "source": "proc"}),
        json!({"destination": "/dev", "type": "tmpfs", "source": "tmpfs", "options": ["mode=755"]}),
        json!({"destination": "/sys", "type": "sysfs", "source": "sysfs", "options": ["ro"]}),
    ];
    for mount in replica.container.volume_mounts.iter().flatten() {
        let source = volumes.source(mount);
        if volumes.holds_token(mount) {
            let access = &kubelet.machine.access;
            let authority = fs::read_to_string(&access.certificate).at(&access.certificate)?;
            let namespace = replica.pod.metadata.namespace.clone().unwrap_or_default();
            let token = kubelet.token(replica).await?;
            for (name, text) in [
                ("token", token),
                ("ca.crt", authority),
                ("namespace", namespace),
            ] {
                fs::write(source.join(name), text).at(&source)?;
            }
        }
        let follows_host = mount.mount_propagation.as_deref() == Some("HostToContainer");
        let options = [
            "rbind",
            if follows_host { "rslave" } else { "rprivate" },
            if mount.read_only == Some(true) {
                "ro"
            } else {
                "rw"
            },
        ];
        mounts.push(json!({"destination": mount.mount_path, "type": "bind", "source": source, "options": options}));
    }
    Ok(mounts)
}

/// The profile is in runc's format, but that some rules depend on capabilities. runc skips other architectures' calls.
fn seccomp(pod: &PodSecurityContext, capabilities: &[String]) -> Result<Value> {
    let wanted = pod.seccomp_profile.as_ref();
    if wanted.is_none_or(|wanted| wanted.type_ != "RuntimeDefault") {
        return Ok(Value::Null);
    }
    let mut profile = read(SECCOMP_PROFILE.as_ref())?;
    if let Some(rules) = profile["syscalls"].as_array_mut() {
        let held = |name: &Value| capabilities.iter().any(|own| name == own);
        rules.retain(|rule| {
            let names = |side: &str| rule[side]["caps"].as_array().into_iter().flatten();
            names("includes").all(held) && !names("excludes").any(held)
        });
    }
    Ok(profile)
}
