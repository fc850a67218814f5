//! One install's whole end: each way out is refused while a disk is out of CNS, and works after a drain.

use serde_json::json;
use volwarden_sandbox::{
    Invocation, Moment, RELEASE_NAMESPACE, Replica, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures,
};
use volwarden_shared::markers;

use super::{Volume, text};

const BATCH_ATTACHMENT_CRD: &str = "cnsnodevmbatchattachments.cns.vmware.com";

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
    sandbox.plugin("drain -A --yes").run().await?;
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

    namespace
        .patch("VirtualMachine", "next", &json!({"spec": {"volumes": []}}))
        .await?;
    volume.reaches("CSI_MANAGED").await?;
    sandbox.upgrade(&["ownership.enabled=false"]).await?;
    nothing_of_ours_is_on(&volume).await?;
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

    // The way back from a refused uninstall.
    sandbox
        .helm("rollback volwarden 1 -n volwarden-system")
        .run()
        .await?;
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
    is_refused(sandbox.helm_upgrade(&["mode=observe"]), volume).await?;
    // The refused upgrade just made revision 4, with `mode: observe`.
    is_refused(
        sandbox.helm("rollback volwarden 4 -n volwarden-system"),
        volume,
    )
    .await?;
    // The way back from a refused rollback, which Helm leaves pending.
    sandbox
        .helm("rollback volwarden 2 -n volwarden-system")
        .run()
        .await?;
    sandbox.upgrade(&[]).await?;
    is_refused(uninstall(sandbox), volume).await?;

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
    uninstall(sandbox).run().await?;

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

fn uninstall(sandbox: &Sandbox) -> Invocation {
    sandbox.helm("uninstall volwarden -n volwarden-system")
}

/// Helm itself must show which claim is in the way, and what to do.
async fn is_refused(command: Invocation, volume: &Volume) -> Result {
    let output = command.output().await?;
    let shown = format!("{}{}", output.stdout, output.stderr);
    let claim = format!("claim {}/data", volume.namespace.name());
    ensure!(
        output.code != 0 && shown.contains(&claim) && shown.contains("kubectl volwarden drain"),
        "`{command}` exited with {}:\n{shown}",
        output.code
    );
    Ok(())
}
