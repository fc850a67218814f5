//! What VM Operator's stand-in does to disks and holds. These tests run in the stand-ins' suites.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    stand_ins::vm_operator::{FAST_DEPLOY, HOLD_PREFIX, SKIP_VALIDATION},
    vcenter::{Disk, Placement, found},
};
use volwarden_shared::markers::vm::GIVE_UP_DISKS;

use crate::stand_ins::{becomes, field, provision};

const VM: &str = "VirtualMachine";
const ATTACHMENT: &str = "CnsNodeVMBatchAttachment";

/// Creates the VM, and gives its moref.
async fn create(ns: &Namespace, vm: Value) -> Result<String> {
    ns.create(&vm).await?;
    field(ns, VM, "db", "/status/uniqueID").await
}

/// Provisions a claim and takes its disk out of CNS.
async fn plain_disk(ns: &Namespace, claim: &str) -> Result<Disk> {
    let (volume, _) = provision(ns, claim).await?;
    Ok(ns.sandbox().vcenter().unregister(&volume, false).await?)
}

/// The stand-in looks at vCenter only when the object changes.
async fn nudge(ns: &Namespace) -> Result {
    ns.patch(VM, "db", &json!({}).annotate("example.com/nudge", "1"))
        .await
        .map(drop)
}

pub async fn a_tenant_can_write_a_hold_only_where_validation_is_skipped(
    sandbox: Sandbox,
) -> Result {
    let ns = sandbox.namespace("guard").await?;
    let hold = format!("{HOLD_PREFIX}backup");
    let held_vm = |name| fixtures::vm(ns.name(), name, &[]).annotate(&hold, "busy");
    create(&ns, held_vm("db")).await?;
    let as_tenant = |line: &str| ns.kubectl(line).arg("--dry-run=server").as_user("alice");
    let lift = || as_tenant(&format!("annotate vm db {hold}-"));
    eventually("the guard is in force", || async {
        for write in [
            lift(),
            as_tenant("create -f -").manifests(&[held_vm("copy")]),
        ] {
            let denial = write.refused().await?;
            ensure!(denial.contains("only privileged users"), "{denial}");
        }
        Ok(())
    })
    .await?;
    lift().arg(format!("{SKIP_VALIDATION}=true")).run().await?;
    ns.delete(VM, "db").await?;
    lift().run().await.map(drop)
}

pub async fn a_vm_starts_only_once_its_volumes_are_attached(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("start").await?;
    provision(&ns, "data").await?;
    create(&ns, fixtures::vm(ns.name(), "db", &["data"])).await?;
    field(&ns, ATTACHMENT, "db", "/spec/volumes/0/name").await?;
    ensure_eq!(
        ns.get(VM, "db").await?["status"]["powerState"],
        "PoweredOff"
    );
    // The driver's CRD keeps one or the other, by its version.
    let condition = json!({
        "type": "VolumeAttached", "status": "True", "reason": "True", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    });
    let attached = json!({"attached": true, "conditions": [condition]});
    let entry = fixtures::volume("data").with(json!({"persistentVolumeClaim": attached}));
    ns.patch_status(ATTACHMENT, "db", &json!({"status": {"volumes": [entry]}}))
        .await?;
    becomes(&ns, VM, "db", "/status/powerState", json!("PoweredOn")).await
}

pub async fn an_attachment_that_the_vm_does_not_control_is_left_alone(sandbox: Sandbox) -> Result {
    let ns = sandbox.namespace("foreign").await?;
    let foreign = fixtures::attachment(ns.name(), "db", "an-earlier-vm", &[]);
    let foreign = ns.create(&foreign).await?;
    create(&ns, fixtures::vm(ns.name(), "db", &[])).await?;
    // A later pass shows that the first has ended.
    ns.patch(VM, "db", &json!({"spec": {"powerState": "PoweredOff"}}))
        .await?;
    becomes(&ns, VM, "db", "/status/powerState", json!("PoweredOff")).await?;
    ensure_eq!(ns.get(ATTACHMENT, "db").await?, foreign);

    ns.delete(ATTACHMENT, "db").await?;
    let uuid = field(&ns, VM, "db", "/status/instanceUUID").await?;
    becomes(&ns, ATTACHMENT, "db", "/spec/instanceUUID", json!(uuid)).await
}

pub async fn a_disk_seen_before_it_is_reported_is_classic_and_stays_so(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("classic").await?, sandbox.vcenter());
    let (early, late) = (
        plain_disk(&ns, "early").await?,
        plain_disk(&ns, "late").await?,
    );
    let vm = create(&ns, fixtures::vm(ns.name(), "db", &["early", "late"])).await?;
    field(&ns, ATTACHMENT, "db", "/spec/volumes/1/name").await?;
    let report = async |disks: &[(&str, &Disk)]| {
        let entry = |(claim, disk): &(&str, &Disk)| {
            fixtures::volume(claim)
                .with(json!({"persistentVolumeClaim": {"diskUUID": disk.disk_uuid}}))
        };
        let volumes: Value = disks.iter().map(entry).collect();
        ns.patch_status(ATTACHMENT, "db", &json!({"status": {"volumes": volumes}}))
            .await
    };
    vcenter
        .add_disk(&vm, &early.path, Placement::at(1000, 1))
        .await?;
    nudge(&ns).await?;
    becomes(&ns, VM, "db", "/status/volumes/0/type", json!("Classic")).await?;

    report(&[("early", &early), ("late", &late)]).await?;
    becomes(
        &ns,
        VM,
        "db",
        "/status/volumes/1/diskUUID",
        json!(late.disk_uuid),
    )
    .await?;
    vcenter
        .add_disk(&vm, &late.path, Placement::at(1000, 2))
        .await?;
    report(&[("late", &late)]).await?;
    becomes(
        &ns,
        VM,
        "db",
        "/status/hardware/controllers/0/devices/2/unitNumber",
        json!(2),
    )
    .await?;
    let volumes = ns.get(VM, "db").await?["status"]["volumes"].take();
    let shown =
        [0, 1].map(|index| json!([volumes[index]["type"], volumes[index]["attached"] == true]));
    ensure_eq!(shown, [json!(["Classic", true]), json!(["Managed", false])]);
    Ok(())
}

pub async fn fast_deploy_encrypts_and_promotes_plain_disks_and_spares_fcds(
    sandbox: Sandbox,
) -> Result {
    let (ns, vcenter) = (sandbox.namespace("fast-deploy").await?, sandbox.vcenter());
    let (whole, chained) = (
        plain_disk(&ns, "whole").await?,
        plain_disk(&ns, "chained").await?,
    );
    let (fcd, _) = provision(&ns, "fcd").await?;
    let class = |name| json!({"spec": {"crypto": {"encryptionClassName": name}}});
    let vm = fixtures::vm(ns.name(), "db", &[]).annotate(FAST_DEPLOY, "linked");
    let promotion = |mode| json!({"spec": {"promoteDisksMode": mode}});
    let vm = create(&ns, vm.with(class("first")).with(promotion("Disabled"))).await?;
    let delta = vcenter
        .add_stray_delta(&chained.disk_uuid)
        .await?
        .files
        .remove(1);
    for path in [&whole.path, &delta.path] {
        vcenter.add_disk(&vm, path, Placement::default()).await?;
    }
    vcenter.attach(&vm, &fcd, Placement::default()).await?;
    nudge(&ns).await?;
    // A promotion leaves the status as it was, so nothing but the patch wakes the stand-in.
    for (patch, key, chained) in [
        (class("first"), "first", (2, "")),
        (promotion("Online"), "first", (1, "first")),
        (class("second"), "second", (1, "second")),
    ] {
        ns.patch(VM, "db", &patch).await?;
        eventually("the whole plain disks have the VM's key", || async {
            let machine = vcenter.vm(&vm).await?;
            let disks: Vec<_> = machine
                .disks
                .iter()
                .map(|disk| (disk.chain.len(), &*disk.key_id))
                .collect();
            ensure_eq!(
                (&*machine.key_id, disks),
                (key, vec![(1, key), (1, key), chained, (1, "")])
            );
            Ok(())
        })
        .await?;
    }
    Ok(())
}

/// The suite ends by checking that there was no breach.
pub async fn a_disk_that_is_given_up_by_the_vms_uid_goes_with_it(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("give-up").await?, sandbox.vcenter());
    let disk = plain_disk(&ns, "data").await?;
    let vm = create(&ns, fixtures::vm(ns.name(), "db", &[])).await?;
    vcenter
        .add_disk(&vm, &disk.path, Placement::default())
        .await?;
    let uid = field(&ns, VM, "db", "/metadata/uid").await?;
    ns.patch(VM, "db", &json!({}).annotate(GIVE_UP_DISKS, &uid))
        .await?;
    ns.delete(VM, "db").await?;
    ns.gone(VM, "db").await?;
    ensure_eq!(found(vcenter.vm(&vm).await)?, None);
    ensure!(
        vcenter.disk(&disk.disk_uuid).await?.lost,
        "the disk is left"
    );
    Ok(())
}
