//! One install's whole end: each way out is refused while a disk is out of CNS, and works after a drain.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Invocation, Moment, RELEASE_NAMESPACE, Replica, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures,
};
use volwarden_shared::markers;

use super::{
    Volume,
    manual::{GO_BACK, UNINSTALL},
    text,
};

pub const BATCH_ATTACHMENT_CRD: &str = "cnsnodevmbatchattachments.cns.vmware.com";

pub async fn leaving_waits_for_a_drain_and_a_reinstall_carries_on(sandbox: Sandbox) -> Result {
    let volume = Volume::provision(&sandbox, "leaving").await?;
    let member = Volume::provision(&sandbox, "grouped").await?;
    member.request_group_snapshot().await?;
    member.group_snapshot_is_ready().await?;
    a_transfer_that_starts_late_is_caught(&sandbox, &volume).await?;
    every_way_out_is_refused(&sandbox, &volume).await?;

    let namespace = &volume.namespace;
    namespace
        .patch(
            "VirtualMachine",
            "db",
            &json!({"spec": {"powerState": "PoweredOff"}}),
        )
        .await?;
    an_uninstall_leaves_nothing_in_the_way(&sandbox, &volume).await?;

    // The drain left the disk attached through CNS. A new install detaches it, and can hand it to another VM.
    sandbox.install(&[]).await?;
    namespace
        .patch("VirtualMachine", "db", &json!({"spec": {"volumes": []}}))
        .await?;
    namespace
        .create(&fixtures::vm(namespace.name(), "next", &["data"]))
        .await?;
    volume.reaches("VM_MANAGED").await?;
    volume.is_intact().await?;
    member
        .namespace
        .delete("VolumeGroupSnapshot", "nightly")
        .await?;
    eventually("the old install's group snapshot has left CNS", || async {
        ensure_eq!(
            sandbox.vcenter().volume(&member.id).await?.snapshots.len(),
            0
        );
        Ok(())
    })
    .await?;

    volume.detach("next").await?;
    // As if it had stopped before it could tidy up.
    sandbox.reconciler().stop().await?;
    let claim = namespace.get("PersistentVolumeClaim", "data").await?;
    let pv = text(&claim["spec"]["volumeName"]);
    let holder = markers::persistent_volume::HOLDER;
    let marker = json!({"metadata": {"annotations": {holder: "{}"}}});
    namespace.patch("PersistentVolume", pv, &marker).await?;
    sandbox.upgrade(&["ownership.enabled=false"]).await?;
    nothing_of_ours_is_on(&volume).await?;
    let pv = namespace.get("PersistentVolume", pv).await?;
    ensure_eq!(pv["metadata"]["annotations"][holder], Value::Null);
    namespace
        .get("CustomResourceDefinition", BATCH_ATTACHMENT_CRD)
        .await
        .map(drop)
}

/// The volume is claimed after the hook's first look, while the reconciler is being stopped.
async fn a_transfer_that_starts_late_is_caught(sandbox: &Sandbox, volume: &Volume) -> Result {
    let namespace = volume.namespace.name().to_owned();
    let mut claiming = sandbox.proxy().hold(Moment::Before, move |write| {
        write.namespace == namespace && write.body.to_string().contains("TRANSFERRING_TO_VM")
    });
    volume.namespace.create(&volume.vm()).await?;
    claiming.reached().await?;
    let pods = sandbox.reconciler().pods().await?;
    let frozen: Vec<_> = pods.iter().map(Replica::freeze).collect();

    let meanwhile = async {
        eventually("the hook is stopping the reconciler", || async {
            let deployment = sandbox
                .in_namespace(RELEASE_NAMESPACE)
                .get("Deployment", "volwarden-reconciler")
                .await?;
            ensure_eq!(deployment["spec"]["replicas"], 0);
            Ok(())
        })
        .await?;
        claiming.release();
        volume.reaches("TRANSFERRING_TO_VM").await?;
        drop(frozen);
        Ok(())
    };
    tokio::try_join!(is_refused(uninstall(sandbox), volume), meanwhile)?;
    volume.reaches("VM_MANAGED").await?;

    goes_back(sandbox).await?;
    sandbox.rolled_out().await
}

async fn every_way_out_is_refused(sandbox: &Sandbox, volume: &Volume) -> Result {
    let pods = [
        sandbox.reconciler().pods().await?,
        sandbox.webhook().pods().await?,
    ]
    .concat();
    let processes = || pods.iter().map(Replica::process_id).collect::<Vec<_>>();
    let before = processes();

    is_refused(sandbox.helm_upgrade(&["ownership.enabled=false"]), volume).await?;
    // That leaves the refused values last in the history.
    is_refused(uninstall(sandbox), volume).await?;
    GO_BACK.follow(sandbox).await?;
    // The refused revision and the running one are now both `uninstalling`, in that order.
    is_refused(uninstall(sandbox), volume).await?;
    goes_back(sandbox).await?;

    is_refused(sandbox.helm_upgrade(&["mode=observe"]), volume).await?;
    let observing = status(sandbox).await?["version"].take();
    let rollback = sandbox.helm(&format!(
        "rollback volwarden {observing} -n volwarden-system"
    ));
    is_refused(rollback.clone(), volume).await?;
    goes_back(sandbox).await?;

    // And now in the other order.
    for command in [uninstall(sandbox), rollback, uninstall(sandbox)] {
        is_refused(command, volume).await?;
    }
    goes_back(sandbox).await?;

    ensure_eq!(processes(), before);
    let vm = volume.namespace.get("VirtualMachine", "db").await?;
    ensure!(
        vm["metadata"]["annotations"][markers::vm::HOLD].is_string(),
        "the hold is gone: {vm}"
    );
    volume
        .namespace
        .get("MutatingWebhookConfiguration", "volwarden-webhook")
        .await
        .map(drop)
}

async fn an_uninstall_leaves_nothing_in_the_way(sandbox: &Sandbox, volume: &Volume) -> Result {
    let namespace = &volume.namespace;
    let crds = namespace.list("CustomResourceDefinition").await?.len();
    UNINSTALL.follow(sandbox).await?;

    for kind in [
        "MutatingWebhookConfiguration",
        "ValidatingWebhookConfiguration",
    ] {
        ensure_eq!(namespace.list(kind).await?.len(), 0);
    }
    let roles = namespace.list("ClusterRole").await?;
    let ours = roles
        .iter()
        .map(|role| text(&role["metadata"]["name"]))
        .find(|name| name.contains("volwarden"));
    ensure_eq!(ours, None::<&str>);
    ensure_eq!(
        namespace.list("CustomResourceDefinition").await?.len(),
        crds
    );
    nothing_of_ours_is_on(volume).await?;
    volume.is_intact().await
}

/// Only the finalizers of Kubernetes and VM Operator may remain.
async fn nothing_of_ours_is_on(volume: &Volume) -> Result {
    for kind in [
        "VirtualMachine",
        "CnsNodeVMBatchAttachment",
        "PersistentVolumeClaim",
        "CsiVolumeInfo",
    ] {
        for object in volume.namespace.list(kind).await? {
            let metadata = &object["metadata"];
            let mut finalizers = metadata["finalizers"]
                .as_array()
                .into_iter()
                .flatten()
                .map(text);
            let clean = finalizers
                .all(|name| name.starts_with("kubernetes.io/") || name.contains("vmoperator"));
            ensure!(
                clean && metadata["annotations"][markers::vm::HOLD].is_null(),
                "a {kind} has {metadata}"
            );
        }
    }
    Ok(())
}

/// The manual's way back ends at the values that ran, in a release that Helm will upgrade.
async fn goes_back(sandbox: &Sandbox) -> Result {
    GO_BACK.follow(sandbox).await?;
    let release = status(sandbox).await?;
    ensure_eq!(release["info"]["status"], "deployed");
    ensure_eq!(
        release["config"],
        json!({"ownership": {"enabled": true, "namespaces": "all"}})
    );
    sandbox.upgrade(&[]).await
}

async fn status(sandbox: &Sandbox) -> Result<Value> {
    sandbox
        .helm("status volwarden -n volwarden-system -o json")
        .json()
        .await
}

pub fn uninstall(sandbox: &Sandbox) -> Invocation {
    sandbox.helm("uninstall volwarden -n volwarden-system")
}

/// Helm itself must show which claim is in the way, and what to do.
pub async fn is_refused(command: Invocation, volume: &Volume) -> Result {
    let claim = format!("claim {}/data", volume.namespace.name());
    is_refused_saying(command, &[&claim, "kubectl volwarden drain"]).await
}

pub async fn is_refused_saying(command: Invocation, words: &[&str]) -> Result {
    let output = command.output().await?;
    let shown = format!("{}{}", output.stdout, output.stderr);
    ensure!(
        output.code != 0 && words.iter().all(|text| shown.contains(text)),
        "`{command}` exited with {}:\n{shown}",
        output.code
    );
    Ok(())
}
