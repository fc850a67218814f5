//! The two ways in which people first meet Volwarden: with its defaults, or only observing.

use serde_json::json;
use volwarden_sandbox::{Result, Sandbox, ensure, ensure_eq, eventually, fixtures::Manifest};
use volwarden_shared::markers;

use super::{
    Volume,
    leaving::{BATCH_ATTACHMENT_CRD, uninstall},
    text,
};

pub async fn the_defaults_sync_a_cluster_with_no_optional_crds(sandbox: Sandbox) -> Result {
    let crds = sandbox
        .in_namespace("default")
        .list("CustomResourceDefinition")
        .await?;
    let names: Vec<_> = crds
        .iter()
        .map(|crd| text(&crd["metadata"]["name"]))
        .collect();
    ensure_eq!(
        names,
        [
            "audits.volwarden.io",
            "csivolumeinfos.cns.vmware.com",
            "datastores.volwarden.io",
            "findings.volwarden.io",
            "fullsyncs.volwarden.io",
            "groupsnapshotschedules.volwarden.io",
            "orphanvolumes.volwarden.io",
            "volumefreezes.volwarden.io",
            "volumemoves.volwarden.io"
        ]
    );

    sandbox.upgrade(&["audit.enabled=true"]).await?;
    let volume = Volume::provision(&sandbox, "bare").await?;
    volume
        .namespace
        .kubectl("label pvc data tier=gold")
        .run()
        .await?;
    has_label_in_cns(&volume).await?;
    eventually("the audit has made a pass", || async {
        let audit = volume.namespace.get("Audit", "cluster").await?;
        ensure_eq!(audit["status"]["lastPass"]["unchecked"], json!([]));
        Ok(())
    })
    .await?;

    // An ordinary upgrade, and then an uninstall with nothing at stake, which needs no vCenter.
    let pods = sandbox.reconciler().pods().await?;
    sandbox.upgrade(&["audit.enabled=true"]).await?;
    ensure!(
        pods.iter().all(|pod| pod.process_id().is_some()),
        "an upgrade that changed nothing stopped the reconciler"
    );
    sandbox.vcenter().outage(true).await?;
    let left = uninstall(&sandbox).run().await;
    sandbox.vcenter().outage(false).await?;
    left?;
    sandbox.install(&[]).await
}

pub async fn observe_mode_writes_nothing_to_vcenter(sandbox: Sandbox) -> Result {
    // Work for each job: a label to copy, a VM to attach to, and a group to snapshot.
    let volume = Volume::provision(&sandbox, "observed").await?;
    let namespace = &volume.namespace;
    namespace
        .create(&volume.vm().annotate(markers::vm::OWNED_VOLUMES, "true"))
        .await?;
    let member = Volume::provision(&sandbox, "member").await?;
    member
        .namespace
        .kubectl("label pvc data tier=gold")
        .run()
        .await?;
    member.request_group_snapshot().await?;
    eventually("the other controllers have done their part", || async {
        namespace.get("CnsNodeVMBatchAttachment", "db").await?;
        ensure_eq!(namespace.list("VolumeGroupSnapshotContent").await?.len(), 1);
        Ok(())
    })
    .await?;

    sandbox.plugin("sync --yes").run().await?;
    // Stopping flushes whatever was under way.
    sandbox.reconciler().stop().await?;
    let counts = sandbox.vcenter().counts().await?;
    ensure!(
        counts.total > 0 && counts.writes == 0,
        "vCenter saw {counts:?}"
    );

    sandbox.upgrade(&["mode=enforce"]).await?;
    has_label_in_cns(&member).await?;
    volume.reaches("VM_MANAGED").await?;
    member.group_snapshot_is_ready().await
}

async fn has_label_in_cns(volume: &Volume) -> Result {
    eventually("CNS has the claim's label", || async {
        let entities = volume
            .namespace
            .sandbox()
            .vcenter()
            .volume(&volume.id)
            .await?
            .entities;
        ensure!(
            entities
                .iter()
                .any(|entity| entity.labels.contains_key("tier")),
            "it has {entities:?}"
        );
        Ok(())
    })
    .await
}

pub async fn the_batch_attachment_crd_is_upgraded_only_while_it_is_ours(
    sandbox: Sandbox,
) -> Result {
    const DESCRIPTION: &str = "/spec/versions/0/schema/openAPIV3Schema/description";

    let upgrade = sandbox.helm_upgrade(&["ownership.enabled=true"]);
    let get = sandbox.kubectl(&format!("get crd {BATCH_ATTACHMENT_CRD} -o json"));
    upgrade.run().await?;
    for (writer, description, stays) in [
        ("helm", "An older Volwarden's.", false),
        ("driver", "The driver's.", true),
    ] {
        let mut crd = get.json().await?;
        if let Some(metadata) = crd["metadata"].as_object_mut() {
            metadata.remove("resourceVersion");
        }
        crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["description"] = description.into();
        let apply = format!("apply --server-side --force-conflicts --field-manager={writer} -f -");
        sandbox.kubectl(&apply).stdin(crd.to_string()).run().await?;

        upgrade.run().await?;
        let crd = get.json().await?;
        let stayed = crd.pointer(DESCRIPTION).is_some_and(|it| it == description);
        ensure_eq!((writer, stayed), (writer, stays));
    }
    Ok(())
}
