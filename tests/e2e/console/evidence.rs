//! The plugin reports success and health only on evidence (S12).

use serde_json::{Value, json};
use volwarden_sandbox::{
    Output, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    stand_ins::{crds, vm_operator::RECONCILER},
    vcenter::{CLUSTER_ID, NewVolume},
};

use super::{commands::as_account, says};
use crate::ownership::guest::{CLAIM, Disk, HOLD, VM, attached, retained, text};

const PV: &str = "PersistentVolume";

pub async fn a_replace_keeps_the_hold_and_the_disk_outlives_its_vm(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "replace").await?;
    let ns = &guest.ns;
    sandbox.reconciler().stop().await?;
    let manifest = [fixtures::vm(ns.name(), "db", &["data"])];
    let replace = ns.kubectl("replace -o json -f -").manifests(&manifest);
    let replaced = eventually("the VM is replaced", || replace.json()).await;
    ns.delete(VM, "db").await?;
    sandbox.reconciler().start().await?;
    ensure!(
        replaced?["metadata"]["annotations"][HOLD].is_string(),
        "the hold is gone"
    );
    ns.gone(VM, "db").await?;
    disk.is_in_cns_with("first").await
}

pub async fn a_missing_or_blank_record_is_not_taken_for_a_disk_in_cns(sandbox: Sandbox) -> Result {
    let (guest, disk) = attached(&sandbox, "missing").await?;
    let ns = &guest.ns;
    sandbox.reconciler().stop().await?;
    let checked = async {
        let copy = disk.force_record_away().await?;
        let tenant = as_account(ns, "admin", "owner", "explain data").await?;
        for is_restored in [false, true] {
            if is_restored {
                ns.create(&copy).await?;
            }
            let status = ns.plugin("status -o json").json().await?["items"].take();
            ensure_eq!(status[0]["reason"], "RecordMissing");
            ensure_eq!(status[0]["holders"], json!(["db"]));
            says(
                &tenant.run().await?,
                &["RecordMissing", "resolve data", "Not checked"],
            )?;
            is_ill(&sandbox, &format!("{}/data is RecordMissing", ns.name())).await?;
            let drain = ns.plugin("drain --yes --timeout 1ms");
            says(&drain.refused().await?, &["missing or blank"])?;
            let resolve = ns.plugin("resolve data --abandon --yes");
            says(
                &resolve.refused().await?,
                &["has no record to take an answer"],
            )?;
        }

        // Only the PV still names the holder.
        let again = fixtures::vm(ns.name(), "again", &[])
            .with(json!({"spec": {"instanceUUID": guest.uuid}}));
        let create = ns
            .kubectl("create --dry-run=server -o json -f -")
            .manifests(&[again]);
        eventually("a VM that is made again is held", || async {
            let vm = create.json().await?;
            ensure!(
                vm["metadata"]["annotations"][HOLD].is_string(),
                "it is {vm}"
            );
            Ok(())
        })
        .await
    }
    .await;
    sandbox.reconciler().start().await?;
    checked?;
    guest.power_off().await?;
    says(&ns.plugin("drain --yes").run().await?, &["Drained"])?;
    ensure!(
        sandbox.vcenter().disk(&disk.id).await?.in_cns,
        "it is not in CNS"
    );
    ensure_eq!(guest.read(&disk).await?, "first");
    Ok(())
}

pub async fn resolve_answers_a_record_that_cannot_be_rebuilt(sandbox: Sandbox) -> Result {
    let (guest, disk) = retained(&sandbox, "unrebuilt").await?;
    let (ns, file) = (&guest.ns, sandbox.vcenter().disk(&disk.id).await?.path);
    sandbox.reconciler().stop().await?;
    let pv = text(&disk.force_record_away().await?["spec"]["pvName"]);
    let unmark = ns.kubectl(&format!("annotate pv {pv} volwarden.io/holder-"));
    let unmarked = unmark.as_user(RECONCILER).run().await;
    sandbox.reconciler().start().await?;
    unmarked?;

    disk.reaches(&["RecordMissing"]).await?;
    let resolve = ns.plugin("resolve data --yes").arg("--file").arg(&file);
    says(&resolve.run().await?, &["resolved: "])?;
    disk.reaches(&["Retained"]).await.map(drop)
}

pub async fn a_claim_with_no_disk_is_not_healthy(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("no-disk").await?;
    let name = ns.name();
    ns.apply(&[
        fixtures::pv(name, "00000000-0000-4000-8000-000000000001"),
        fixtures::claim_of(name, "data", name),
    ])
    .await?;
    let named = async {
        is_ill(&sandbox, &format!("{name}/data is DiskNotFound")).await?;
        for subject in ["data".to_owned(), format!("pv/{name}")] {
            let story = ns.plugin("explain").arg(subject).run().await?;
            says(&story, &["DiskNotFound", "kubectl volwarden sync"])?;
        }
        Result::<()>::Ok(())
    }
    .await;
    ns.delete(CLAIM, "data").await?;
    ns.delete(PV, name).await?;
    ns.gone(PV, name).await?;
    named
}

pub async fn ownership_that_is_off_under_an_owned_disk_is_not_healthy(sandbox: Sandbox) -> Result {
    let (guest, _) = attached(&sandbox, "switched-off").await?;
    let system = sandbox.in_namespace("volwarden-system");
    sandbox.reconciler().stop().await?;
    let deployment = system.get("Deployment", "volwarden-reconciler").await?;
    let on = deployment["spec"]["template"].to_string();
    let run_with = async |template: &str| {
        let patch = json!({"spec": {"template": serde_json::from_str::<Value>(template)?}});
        system
            .patch("Deployment", "volwarden-reconciler", &patch)
            .await
    };
    run_with(&on.replace("--ownership=true", "--ownership=false")).await?;
    let story = guest.ns.plugin("explain data").run().await;
    let named = is_ill(&sandbox, "/data is OwnershipOff").await;
    run_with(&on).await?;
    sandbox.reconciler().start().await?;
    says(&story?, &["OwnershipOff", "ownership.enabled=true"])?;
    named
}

pub async fn a_group_that_fails_with_no_content_is_not_healthy(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("no-content").await?;
    Disk::create(&ns, "data").await?;
    ns.create(&fixtures::group(ns.name(), "nightly", "typo", "db"))
        .await?;
    let named = is_ill(&sandbox, "1 failed with no content").await;
    let story = ns.plugin("explain data").run().await;
    ns.delete("VolumeGroupSnapshot", "nightly").await?;
    ns.gone("VolumeGroupSnapshot", "nightly").await?;
    named?;
    says(
        &story?,
        &["Correct or delete VolumeGroupSnapshot", "/nightly"],
    )
}

pub async fn what_vm_operator_lacks_is_named(sandbox: Sandbox) -> Result {
    let ns = sandbox.in_namespace("default");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "capabilities.iaas.vmware.com"},
        "spec": {
            "group": "iaas.vmware.com",
            "scope": "Cluster",
            "names": {"kind": "Capabilities", "plural": "capabilities"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        },
    });
    let off = [json!({
        "apiVersion": "iaas.vmware.com/v1alpha1",
        "kind": "Capabilities",
        "metadata": {"name": "supervisor-capabilities"},
        "status": {"supervisor": {"supports_shared_disks_with_VM_service_VMs": {"activated": false}}},
    })];
    ns.apply(&[crd]).await?;
    let create = ns.kubectl("create -f -").manifests(&off);
    eventually("the kind is served", || create.run()).await?;
    ns.kubectl("delete crd cnsnodevmattachments.cns.vmware.com")
        .run()
        .await?;
    let named = async {
        is_ill(&sandbox, "supports_shared_disks_with_VM_service_VMs is off").await?;
        is_ill(&sandbox, "no CRD for CnsNodeVmAttachment").await
    }
    .await;
    ns.kubectl("delete crd capabilities.iaas.vmware.com")
        .run()
        .await?;
    ns.apply(&[crds::single_attachments()]).await?;
    named
}

pub async fn orphans_are_taken_back_in_a_loop(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("loop").await?;
    let mut ids = Vec::new();
    for name in ["one", "two"] {
        ids.push(
            sandbox
                .vcenter()
                .create_volume(NewVolume::named(name, CLUSTER_ID))
                .await?
                .id,
        );
    }
    eventually("both are orphans", || async {
        sandbox.plugin("sync").run().await?;
        says(&sandbox.plugin("orphans").run().await?, &[&ids[0], &ids[1]])
    })
    .await?;
    let mut manifests = String::new();
    for id in &ids {
        manifests += sandbox.plugin("orphans pv").arg(id).run().await?.trim_end();
        manifests.push('\n');
    }
    let elsewhere = ns.plugin("orphans").output().await?;
    let made = sandbox.kubectl("apply -f -").stdin(manifests).run().await?;
    says(&made, &[&ids[0], &ids[1]])?;
    ensure_eq!(elsewhere.stdout, "");
    says(&elsewhere.stderr, &["no known claim in namespace"])?;
    let story = sandbox.plugin(&format!("explain pv/recovered-{}", ids[0]));
    says(&story.run().await?, &["Unclaimed"])
}

async fn is_ill(sandbox: &Sandbox, cause: &str) -> Result {
    eventually("doctor finds the fault", || async {
        let Output { code, stdout, .. } = sandbox.plugin("doctor --timeout 1ms").output().await?;
        says(&stdout, &[cause, "Not healthy"])?;
        ensure_eq!(code, 1);
        Ok(())
    })
    .await
}
