//! The stand-ins by themselves. The other tests prove little unless these are as harsh as the originals.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Neighbour, Options, Result, Sandbox, StandIn, Suite, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    stand_ins::{
        crds,
        vm_operator::{HOLD_PREFIX, RevertStep, STALL_REVERT},
    },
    vcenter::{Placement, found},
};

use crate::vm_operator;

const VM: &str = "VirtualMachine";
const SNAPSHOT: &str = "VirtualMachineSnapshot";
const ATTACHMENT: &str = "CnsNodeVMBatchAttachment";

pub fn suites() -> Vec<Suite> {
    let suite = |name| {
        Suite::new(
            name,
            Options::default()
                .without_chart()
                .nodes(2)
                .neighbour(Neighbour::SnapshotController, crate::sandbox::IDLE)
                .crd_values(vec![crds::attachments()]),
        )
        .test(bound_claims_reach_the_attachment_and_keep_their_slots)
        .test(a_revert_changes_the_disks_first_and_the_attachment_last)
        .test(only_a_hold_delays_the_destroy)
        .test(vm_operator::a_tenant_can_write_a_hold_only_where_validation_is_skipped)
        .test(vm_operator::a_vm_starts_only_once_its_volumes_are_attached)
        .test(vm_operator::an_attachment_that_the_vm_does_not_control_is_left_alone)
        .test(vm_operator::a_disk_seen_before_it_is_reported_is_classic_and_stays_so)
        .test(vm_operator::fast_deploy_encrypts_and_promotes_plain_disks_and_spares_fcds)
        .test(vm_operator::a_disk_that_is_given_up_by_the_vms_uid_goes_with_it)
        .test(a_vm_destroyed_in_vcenter_is_not_made_again)
        .test(a_deleted_claim_takes_its_volume_and_one_out_of_cns_counts_as_deleted)
        .test(a_stateful_sets_claims_are_attached_to_its_nodes_and_detached)
        .test(a_daemon_set_runs_on_every_node)
        .test(a_pod_waits_for_a_volume_that_is_out_of_cns)
        .test(a_supplied_program_replaces_its_stand_in_and_has_only_its_own_rights)
    };
    vec![
        suite("stand_ins"),
        suite("stand_ins_upstream").upstream_crds(&["vm-operator", "cns"]),
    ]
}

/// Waits until the object has a value at the JSON pointer, and gives it.
pub async fn field(ns: &Namespace, kind: &str, name: &str, pointer: &str) -> Result<String> {
    eventually(&format!("{kind} {name} has {pointer}"), || async {
        let object = ns.get(kind, name).await?;
        let value = object
            .pointer(pointer)
            .and_then(Value::as_str)
            .unwrap_or_default();
        ensure!(!value.is_empty(), "it is {object}");
        Ok(value.to_owned())
    })
    .await
}

pub async fn becomes(
    ns: &Namespace,
    kind: &str,
    name: &str,
    pointer: &str,
    expected: Value,
) -> Result {
    eventually(
        &format!("{pointer} of {kind} {name} is {expected}"),
        || async {
            ensure_eq!(
                ns.get(kind, name)
                    .await?
                    .pointer(pointer)
                    .unwrap_or(&Value::Null),
                &expected
            );
            Ok(())
        },
    )
    .await
}

pub async fn provision(ns: &Namespace, claim: &str) -> Result<(String, String)> {
    ns.create(&fixtures::claim(ns.name(), claim)).await?;
    let pv = field(ns, "PersistentVolumeClaim", claim, "/spec/volumeName").await?;
    Ok((
        field(ns, "PersistentVolume", &pv, "/spec/csi/volumeHandle").await?,
        pv,
    ))
}

/// Waits until the attachment has exactly these claims, on these units of the first controller.
async fn slots_are(ns: &Namespace, slots: &[(&str, i32)]) -> Result {
    let entry = |&(claim, unit): &(&str, i32)| {
        let attachment = fixtures::attachment("", "", "", &[claim]);
        attachment["spec"]["volumes"][0]
            .clone()
            .with(json!({"persistentVolumeClaim": {"unitNumber": unit}}))
    };
    becomes(
        ns,
        ATTACHMENT,
        "db",
        "/spec/volumes",
        slots.iter().map(entry).collect(),
    )
    .await
}

async fn bound_claims_reach_the_attachment_and_keep_their_slots(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("slots").await?;
    provision(&ns, "b").await?;
    ns.apply(&[fixtures::vm(ns.name(), "db", &["a", "b"])])
        .await?;
    slots_are(&ns, &[("b", 2)]).await?;
    provision(&ns, "a").await?;
    slots_are(&ns, &[("a", 1), ("b", 2)]).await?;

    // A server-side apply keeps the defaults, and a merge patch drops them.
    ns.apply(&[fixtures::vm(ns.name(), "db", &["b"])]).await?;
    slots_are(&ns, &[("b", 2)]).await?;
    ns.patch(
        VM,
        "db",
        &json!({"spec": {"volumes": fixtures::volumes(&["b", "a"])}}),
    )
    .await?;
    slots_are(&ns, &[("b", 2), ("a", 1)]).await?;

    let attached = json!({
        "type": "VolumeAttached", "status": "True", "reason": "True", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let entry =
        fixtures::volume("b").with(json!({"persistentVolumeClaim": {"conditions": [attached]}}));
    ns.patch_status(ATTACHMENT, "db", &json!({"status": {"volumes": [entry]}}))
        .await?;
    becomes(&ns, VM, "db", "/status/volumes/0/attached", json!(true)).await?;
    becomes(&ns, VM, "db", "/status/volumes/1/attached", json!(false)).await
}

async fn a_revert_changes_the_disks_first_and_the_attachment_last(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("revert").await?, sandbox.vcenter());
    ns.create(&fixtures::vm(ns.name(), "db", &[])).await?;
    let moref = field(&ns, VM, "db", "/status/uniqueID").await?;
    ns.create(&fixtures::vm_snapshot(ns.name(), "empty", "db"))
        .await?;
    becomes(
        &ns,
        SNAPSHOT,
        "empty",
        "/metadata/annotations/csi.vsphere.volume.sync",
        json!("requested"),
    )
    .await?;
    becomes(
        &ns,
        SNAPSHOT,
        "empty",
        "/status/conditions/2/status",
        json!("False"),
    )
    .await?;
    ns.patch(
        SNAPSHOT,
        "empty",
        &json!({}).annotate("csi.vsphere.volume.sync", "completed"),
    )
    .await?;
    becomes(
        &ns,
        SNAPSHOT,
        "empty",
        "/status/conditions/2/status",
        json!("True"),
    )
    .await?;

    let (volume, _) = provision(&ns, "data").await?;
    let later = json!({"spec": {"volumes": fixtures::volumes(&["data"])}}).annotate("later", "yes");
    ns.patch(VM, "db", &later).await?;
    slots_are(&ns, &[("data", 1)]).await?;
    vcenter
        .attach(&moref, &volume, Placement::at(1000, 1))
        .await?;

    // Whether the disk, the annotation, the VM's id and the attachment's entry are there.
    let stages = [
        [false, true, true, true],
        [false, false, true, true],
        [false, false, false, true],
        [false, false, true, true],
        [false, false, true, false],
    ];
    let stalls = RevertStep::ALL
        .map(RevertStep::name)
        .into_iter()
        .chain(["nothing"]);
    for (number, (stall, expected)) in stalls.zip(stages).enumerate() {
        ns.patch(SNAPSHOT, "empty", &json!({}).annotate(STALL_REVERT, stall))
            .await?;
        if number == 0 {
            ns.patch(VM, "db", &json!({"spec": {"currentSnapshotName": "empty"}}))
                .await?;
        }
        eventually(&format!("the revert stands after {stall}"), || async {
            let (vm, attachment) = (ns.get(VM, "db").await?, ns.get(ATTACHMENT, "db").await?);
            let seen = [
                vcenter.vm(&moref).await?.disk(&volume).is_some(),
                vm["metadata"]["annotations"]["later"].is_string(),
                vm["status"]["uniqueID"].is_string(),
                attachment["spec"]["volumes"].is_array(),
            ];
            ensure_eq!(seen, expected);
            Ok(())
        })
        .await?;
    }

    ns.delete(SNAPSHOT, "empty").await?;
    ns.gone(SNAPSHOT, "empty").await?;
    ensure_eq!(vcenter.vm(&moref).await?.snapshots.len(), 0);
    Ok(())
}

async fn only_a_hold_delays_the_destroy(sandbox: Sandbox) -> Result {
    let (ns, hold) = (
        sandbox.namespace("hold").await?,
        format!("{HOLD_PREFIX}backup"),
    );
    let vm = |name| fixtures::vm(ns.name(), name, &[]);
    ns.create(&vm("held").annotate(&hold, "busy")).await?;
    ns.create(&vm("finalized").with(json!({"metadata": {"finalizers": ["example.com/keep"]}})))
        .await?;
    let survivor = field(&ns, VM, "held", "/status/uniqueID").await?;
    let finalized = field(&ns, VM, "finalized", "/status/uniqueID").await?;
    ns.delete(VM, "held").await?;
    ns.delete(VM, "finalized").await?;
    becomes(
        &ns,
        VM,
        "finalized",
        "/metadata/finalizers",
        json!(["example.com/keep"]),
    )
    .await?;
    ensure_eq!(found(sandbox.vcenter().vm(&finalized).await)?, None);

    sandbox.vcenter().vm(&survivor).await?;
    ns.kubectl(&format!("annotate vm held {hold}-"))
        .run()
        .await?;
    ns.gone(VM, "held").await?;
    ensure_eq!(found(sandbox.vcenter().vm(&survivor).await)?, None);
    Ok(())
}

async fn a_vm_destroyed_in_vcenter_is_not_made_again(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("destroyed").await?;
    ns.create(&fixtures::vm(ns.name(), "db", &[])).await?;
    let uuid = field(&ns, VM, "db", "/status/instanceUUID").await?;
    sandbox.vcenter().destroy_vm(&uuid).await?;
    ns.patch(VM, "db", &json!({}).label("look", "again"))
        .await?;
    becomes(
        &ns,
        VM,
        "db",
        "/status/conditions/0/reason",
        json!("NotFound"),
    )
    .await?;
    ensure_eq!(found(sandbox.vcenter().vm(&uuid).await)?, None);
    ns.delete(VM, "db").await?;
    ns.gone(VM, "db").await
}

async fn a_deleted_claim_takes_its_volume_and_one_out_of_cns_counts_as_deleted(
    sandbox: Sandbox,
) -> Result {
    let (ns, vcenter) = (sandbox.namespace("reclaim").await?, sandbox.vcenter());
    for (claim, leaks) in [("registered", false), ("unregistered", true)] {
        let (volume, pv) = provision(&ns, claim).await?;
        if leaks {
            vcenter.unregister(&volume, false).await?;
        }
        ns.delete("PersistentVolumeClaim", claim).await?;
        ns.gone("PersistentVolume", &pv).await?;
        let disk = found(vcenter.disk(&volume).await)?;
        ensure_eq!(disk.is_some_and(|disk| !disk.lost), leaks);
    }
    Ok(())
}

fn workload(kind: &str, name: &str) -> Value {
    let labels = json!({"app": name});
    let template =
        json!({"metadata": {"labels": labels}, "spec": fixtures::pod("", "", &[])["spec"]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

async fn a_stateful_sets_claims_are_attached_to_its_nodes_and_detached(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("stateful").await?, sandbox.vcenter());
    let spec = json!({"replicas": 2, "volumeClaimTemplates": [fixtures::claim(ns.name(), "data")]});
    ns.create(&workload("StatefulSet", "db").with(json!({"spec": spec})))
        .await?;
    becomes(&ns, "StatefulSet", "db", "/status/readyReplicas", json!(2)).await?;
    for pod in ["db-0", "db-1"] {
        let node = field(&ns, "Pod", pod, "/spec/nodeName").await?;
        let vm = vcenter.vm(&node).await?;
        let node_id = field(&ns, "CSINode", &node, "/spec/drivers/0/nodeID").await?;
        ensure_eq!(node_id, vm.bios_uuid);
        let volume = ns.volume_id(&format!("data-{pod}")).await?;
        ensure_eq!(vcenter.volume(&volume).await?.attached_to, [vm.moref]);
    }

    ns.patch("StatefulSet", "db", &json!({"spec": {"replicas": 1}}))
        .await?;
    let volume = ns.volume_id("data-db-1").await?;
    eventually("the volume is detached", || async {
        ensure_eq!(vcenter.volume(&volume).await?.attached_to, [""; 0]);
        Ok(())
    })
    .await
}

async fn a_daemon_set_runs_on_every_node(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("daemons").await?;
    ns.create(&workload("DaemonSet", "agent")).await?;
    becomes(&ns, "DaemonSet", "agent", "/status/numberReady", json!(2)).await?;
    let pods = ns.list("Pod").await?;
    let mut nodes: Vec<_> = pods
        .iter()
        .map(|pod| pod["spec"]["nodeName"].as_str())
        .collect();
    nodes.sort_unstable();
    ensure_eq!(nodes, [Some("node-1"), Some("node-2")]);
    Ok(())
}

async fn a_pod_waits_for_a_volume_that_is_out_of_cns(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("waits").await?;
    let (volume, pv) = provision(&ns, "data").await?;
    sandbox.vcenter().unregister(&volume, false).await?;
    ns.create(&fixtures::pod(ns.name(), "db", &["data"]))
        .await?;
    eventually("its attachment has failed", || async {
        let mut attachments = ns.list("VolumeAttachment").await?;
        attachments.retain(|it| it["spec"]["source"]["persistentVolumeName"] == pv);
        let failed = |it: &Value| it["status"]["attachError"].is_object();
        ensure!(attachments.iter().any(failed), "{attachments:?}");
        Ok(())
    })
    .await?;
    ensure_eq!(ns.get("Pod", "db").await?["status"]["phase"], "Pending");
    Ok(())
}

async fn a_supplied_program_replaces_its_stand_in_and_has_only_its_own_rights(
    sandbox: Sandbox,
) -> Result {
    // The stand-in would at once report that this selects no claim.
    let ns = sandbox.namespace("supplied").await?;
    ns.create(&fixtures::group(ns.name(), "nightly", "none", "none"))
        .await?;

    let kubeconfig = eventually("the program has started", || async {
        let log = sandbox.log_of(Neighbour::SnapshotController)?;
        ensure!(log.ends_with('\n'), "it has said nothing");
        Ok(log.trim().to_owned())
    })
    .await?;
    let kubectl = |line| sandbox.kubectl(line).env("KUBECONFIG", &kubeconfig);
    let own = kubectl("auth whoami -o json").json().await?;
    ensure_eq!(
        own["status"]["userInfo"]["username"],
        StandIn::SnapshotController.user()
    );
    kubectl("get volumegroupsnapshots -A").run().await?;
    let refusal = kubectl("get secrets -A").refused().await?;
    ensure!(refusal.contains("Forbidden"), "{refusal}");

    provision(&ns, "data").await?;
    ensure_eq!(
        ns.get("VolumeGroupSnapshot", "nightly").await?["status"],
        Value::Null
    );
    Ok(())
}
