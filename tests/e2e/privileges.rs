//! The manual's table of vCenter privileges, job by job, against the simulator's checks.

use std::collections::BTreeSet;

use serde_json::json;
use volwarden_sandbox::{
    Options, Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{CLUSTER_ID, DiskFlag, NewVm, NewVolume, Placement},
};

use crate::{
    groups::scene::Scene,
    ownership::{
        guest::{Disk, Guest},
        stories,
    },
};

const MANUAL: &str = include_str!("../../docs/reference/vcenter.md");

pub fn suites() -> Vec<Suite> {
    let options = Options::default()
        .without_chart()
        .nodes(1)
        .set("reconciler.replicas=1")
        .set("webhook.replicas=1")
        .set("ownership.pollInterval=500ms")
        .set("ownership.settleTime=2s");
    vec![Suite::new("privileges", options).exclusive(each_job_works_with_its_documented_rows)]
}

/// The privileges in the table's rows for all jobs, and for this one.
pub fn documented(job: &str) -> Vec<&'static str> {
    let rows = MANUAL
        .lines()
        .skip_while(|line| !line.starts_with("| privilege |"))
        .take_while(|line| line.starts_with('|'));
    rows.filter_map(|row| {
        let cells: Vec<_> = row.split('|').map(str::trim).collect();
        let mut jobs = cells.get(3)?.split(", ");
        let privilege = cells.get(1)?.strip_prefix('`')?.strip_suffix('`')?;
        jobs.any(|named| named == "all" || named == job)
            .then_some(privilege)
    })
    .collect()
}

/// Does the work with only that job's privileges. No call may be refused for lack of one.
async fn with_role<T>(
    sandbox: &Sandbox,
    job: &str,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let vcenter = sandbox.vcenter();
    vcenter.limit_privileges(Some(&documented(job))).await?;
    let done = work.await;
    let calls = vcenter.calls(0).await?.into_iter();
    let refused: BTreeSet<_> = calls
        .filter(|call| call.outcome == "NoPermission")
        .map(|call| call.method)
        .collect();
    ensure!(refused.is_empty(), "the rows for {job} forbid {refused:?}");
    done
}

async fn each_job_works_with_its_documented_rows(sandbox: Sandbox) -> Result {
    with_role(&sandbox, "all", observe(&sandbox)).await?;
    with_role(&sandbox, "all", take_a_group(&sandbox)).await?;
    let volume = with_role(&sandbox, "all", audit(&sandbox)).await?;
    with_role(&sandbox, "repair", repair(&sandbox, &volume)).await?;
    with_role(&sandbox, "sync", describe_a_file_volume(&sandbox)).await?;
    // Sync may look for the file once more, which the next role allows too.
    with_role(&sandbox, "in-tree", register_an_in_tree_disk(&sandbox)).await?;
    with_role(&sandbox, "ownership", Box::pin(own_disks(&sandbox))).await
}

async fn observe(sandbox: &Sandbox) -> Result {
    sandbox
        .install(&["mode=observe", "ownership.enabled=false"])
        .await?;
    let stray = NewVolume::named("stray", CLUSTER_ID);
    let stray = sandbox.vcenter().create_volume(stray).await?;
    sandbox.plugin("sync").run().await?;
    let audited = [
        "ownership.enabled=false",
        "audit.enabled=true",
        "audit.confirmAfter=1s",
    ];
    sandbox.upgrade(&audited).await?;
    eventually("the orphan's disk has been read", || async {
        sandbox.plugin("sync").run().await?;
        let ns = sandbox.in_namespace("default");
        let status = ns.get("OrphanVolume", &stray.id).await?["status"].take();
        ensure_eq!(
            (&status["path"], &status["blockedBy"]),
            (&json!(stray.path), &json!(null))
        );
        Ok(())
    })
    .await
}

async fn take_a_group(sandbox: &Sandbox) -> Result {
    let scene = Scene::new(sandbox, 2).await?;
    let group = scene.snapshot(json!({})).await?;
    scene.published(&group).await?;
    scene.members().await?;
    scene.delete_leaving_nothing(&group).await
}

/// Gives the id of a volume with both of the faults that can be repaired.
async fn audit(sandbox: &Sandbox) -> Result<String> {
    let (ns, vcenter) = (sandbox.namespace("audit").await?, sandbox.vcenter());
    vcenter.create_vm(NewVm::named("proxy")).await?;
    ns.apply(&["proxy", "node-1"].map(|vm| fixtures::claim(ns.name(), vm)))
        .await?;
    for vm in ["proxy", "node-1"] {
        vcenter
            .attach(vm, &ns.volume_id(vm).await?, Placement::default())
            .await?;
    }
    let id = ns.volume_id("node-1").await?;
    vcenter
        .set_disk_flag(&id, DiskFlag::KeepAfterDeleteVm, false)
        .await?;
    eventually("the three faults are confirmed", || async {
        sandbox.plugin("sync").run().await?;
        let findings = ns.list("Finding").await?.into_iter();
        let confirmed = findings.filter(|it| it["status"]["confirmed"] == true);
        let checks: Vec<_> = confirmed.map(|mut it| it["spec"]["check"].take()).collect();
        ensure_eq!(
            checks,
            ["dies-with-vm", "stray-attachment", "stray-attachment"]
        );
        Ok(())
    })
    .await?;
    Ok(id)
}

async fn repair(sandbox: &Sandbox, volume: &str) -> Result {
    let (ns, request) = (
        sandbox.in_namespace("default"),
        json!({"spec": {"repair": true}}),
    );
    for finding in ns.list("Finding").await? {
        if finding["spec"]["subject"]["volumeID"] == volume {
            let name = finding["metadata"]["name"].as_str().unwrap_or_default();
            ns.patch("Finding", name, &request).await?;
        }
    }
    eventually("the disk is free, and outlives a VM", || async {
        let disk = sandbox.vcenter().disk(volume).await?;
        ensure_eq!(
            (disk.attached_to.len(), disk.keep_after_delete_vm),
            (0, true)
        );
        Ok(())
    })
    .await
}

async fn register_an_in_tree_disk(sandbox: &Sandbox) -> Result {
    let (path, vcenter) = ("[datastore1] kubevols/old.vmdk", sandbox.vcenter());
    vcenter.create_disk(path, "").await?;
    let source = json!({"spec": {"csi": null, "vsphereVolume": {"volumePath": path}}});
    let pv = fixtures::pv("in-tree", "").with(source);
    sandbox.in_namespace("default").create(&pv).await?;
    eventually("the disk is in CNS", || async {
        ensure_eq!(vcenter.volume(path).await?.entities.len(), 1);
        Ok(())
    })
    .await
}

async fn describe_a_file_volume(sandbox: &Sandbox) -> Result {
    let ns = sandbox.namespace("share").await?;
    ns.create(&fixtures::file_claim(ns.name(), "share")).await?;
    let id = ns.volume_id("share").await?;
    eventually("CNS knows the PV and the claim", || async {
        ensure_eq!(sandbox.vcenter().volume(&id).await?.entities.len(), 2);
        Ok(())
    })
    .await
}

async fn own_disks(sandbox: &Sandbox) -> Result {
    sandbox.upgrade(&[]).await?;
    let through_cns = async {
        let ns = sandbox.namespace("through-cns").await?;
        let (guest, disk) =
            tokio::try_join!(Guest::opted_out(&ns, "db"), Disk::create(&ns, "data"))?;
        guest.list(&["data"]).await?;
        guest.attached("data").await?;
        guest.list(&[]).await?;
        eventually("CNS has detached it", || async {
            ensure_eq!(guest.machine().await?.disk(&disk.id), None);
            Ok(())
        })
        .await
    };
    tokio::try_join!(
        through_cns,
        stories::deleting_a_vm_that_has_snapshots(sandbox.clone()),
        stories::snapshots_and_moves_made_in_vcenter(sandbox.clone()),
    )
    .map(drop)
}
