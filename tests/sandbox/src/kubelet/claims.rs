//! With loop disks: the disks that a Node sees, and the claims that it mounts for its Pods.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    InUse, Kubelet, placement,
    scheduler::{ensure_listed, get, unique_name},
};
use crate::{
    Result,
    disks::{LoopDisks, Volume},
    fixtures::DRIVER,
    stand_ins::{
        control::{Pass, Watch, control},
        json::Json,
        kinds,
        objects::Key,
    },
};

const BETWEEN_TRIES: Duration = Duration::from_millis(500);

/// Plays the hypervisor and udev: a Node sees a disk for as long as it is attached.
pub(super) async fn follow_attachments(kubelet: Kubelet) {
    let Some(disks) = kubelet.disks() else { return };
    let (kubelet, attachments) = (&kubelet, &kubelet.objects(kinds::VOLUME_ATTACHMENT));
    let reconcile = |pass: Pass| async move {
        let attachment = pass.follow(attachments, &pass.key).await?;
        let outcome = match attachment.filter(|it| it["status"]["attached"] == true) {
            Some(attachment) => plug(kubelet, disks, &attachment).await,
            None => disks.unplug(&pass.key.name).await,
        };
        outcome.inspect_err(|error| warn!(%error, "cannot plug or unplug a disk"))
    };
    control(&[Watch::own(attachments)], reconcile).await;
}

async fn plug(kubelet: &Kubelet, disks: &LoopDisks, attachment: &Value) -> Result {
    let node = attachment["spec"]["nodeName"].text();
    let uuid = attachment["status"]["attachmentMetadata"]["diskUUID"].text();
    if uuid.is_empty() || attachment.is_terminating() || !kubelet.serves(node) {
        return Ok(());
    }
    let pv = Key::global(attachment["spec"]["source"]["persistentVolumeName"].text());
    let pv = get(kubelet, kinds::PV, &pv).await?;
    let handle = pv["spec"]["csi"]["volumeHandle"].text();
    let size = kubelet.machine.vcenter.volume(handle).await?.capacity_mb;
    disks
        .plug(attachment.name(), node, handle, uuid, size)
        .await
}

/// Returns false if the Pod is deleted first. A step that has begun is never cut short.
pub(super) async fn mount(kubelet: &Kubelet, pod: &Pod, deleted: &CancellationToken) -> bool {
    let Some(disks) = kubelet.disks() else {
        return true;
    };
    let mut last = String::new();
    while !deleted.is_cancelled() {
        match try_mount(kubelet, disks, &json!(pod)).await {
            Ok(()) => return true,
            Err(error) => complain(pod, "mount", &error.to_string(), &mut last).await,
        }
    }
    false
}

/// Tries for as long as a mount is busy, and only then lets the attach-detach controller have the volume.
pub(super) async fn unmount(kubelet: &Kubelet, pod: &Pod) {
    let Some(disks) = kubelet.disks() else { return };
    let mut last = String::new();
    while let Err(error) = try_unmount(kubelet, disks, &pod.uid().unwrap_or_default()).await {
        complain(pod, "unmount", &error.to_string(), &mut last).await;
    }
}

async fn complain(pod: &Pod, verb: &str, error: &str, last: &mut String) {
    if error != last {
        warn!(pod = pod.name_any(), error, "cannot {verb} a claim yet");
        error.clone_into(last);
    }
    sleep(BETWEEN_TRIES).await;
}

async fn try_mount(kubelet: &Kubelet, disks: &LoopDisks, pod: &Value) -> Result {
    let node = pod["spec"]["nodeName"].text();
    for name in placement::claims(pod) {
        let Some(volume) = block_volume(kubelet, Key::of(pod).sibling(name)).await? else {
            continue;
        };
        let mut in_use = kubelet.in_use.lock().await;
        let users = in_use.entry((node.to_owned(), volume.handle.clone()));
        users.or_default().insert(pod.uid().to_owned());
        report(kubelet, node, &in_use).await?;
        // A detach may have begun before the report.
        ensure_listed(kubelet, node, &volume.handle).await?;
        disks.mount(node, &volume).await?;
    }
    Ok(())
}

async fn try_unmount(kubelet: &Kubelet, disks: &LoopDisks, pod: &str) -> Result {
    let mut in_use = kubelet.in_use.lock().await;
    let mut outcome = Ok(());
    for (key, mut users) in in_use.clone() {
        if !users.remove(pod) {
            continue;
        }
        if !users.is_empty() {
            in_use.insert(key, users);
            continue;
        }
        let mut rest = in_use.clone();
        rest.remove(&key);
        let (node, handle) = &key;
        let unmounted = async {
            disks.unmount(node, handle).await?;
            report(kubelet, node, &rest).await
        };
        match unmounted.await {
            Ok(()) => *in_use = rest,
            Err(error) => outcome = Err(error),
        }
    }
    outcome
}

/// File volumes and other drivers' are not mounted.
async fn block_volume(kubelet: &Kubelet, claim: Key) -> Result<Option<Volume>> {
    let bound = get(kubelet, kinds::CLAIM, &claim).await?;
    let pv = Key::global(bound["spec"]["volumeName"].text());
    let spec = &get(kubelet, kinds::PV, &pv).await?["spec"];
    let (source, raw) = (&spec["csi"], spec["volumeMode"] == "Block");
    let handle = source["volumeHandle"].text().to_owned();
    let is_disk = source["driver"] == DRIVER && !handle.starts_with("file:");
    Ok(is_disk.then(|| Volume {
        file_system: (!raw).then(|| source["fsType"].as_str().unwrap_or("ext4").to_lowercase()),
        claim,
        handle,
    }))
}

async fn report(kubelet: &Kubelet, node: &str, in_use: &InUse) -> Result {
    let here = in_use.keys().filter(|(own, _)| own == node);
    let names: Vec<_> = here.map(|(_, handle)| unique_name(handle)).collect();
    let patch = Patch::Merge(json!({"status": {"volumesInUse": names}}));
    Api::<Node>::all(kubelet.client.clone())
        .patch_status(node, &PatchParams::default(), &patch)
        .await?;
    Ok(())
}
