//! What an evacuation ends with, in a dry run and a real one.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, ensure, ensure_eq, eventually,
    vcenter::{CLUSTER_ID, Entity, NewVm, NewVolume, Rule, VolumeKind},
};

use super::scene::{Running, exits, has_line};
use crate::{moving::scene::Scene, restoring::scene::has_all};

/// A name in vCenter that tries to clear the screen.
const VM: &str = "backup\u{9b}2J";

/// Gives the ids of an orphan, another cluster's volume and file share, and a disk outside CNS.
async fn add_strangers(scene: &Scene) -> Result<[String; 4]> {
    let (vcenter, datastore) = (scene.vcenter(), Some(scene.from.clone()));
    let mut ids = [const { String::new() }; 4];
    let wanted = [
        ("orphan", CLUSTER_ID, VolumeKind::Block),
        ("theirs", "prod", VolumeKind::Block),
        ("share", "prod", VolumeKind::File),
        ("disk", "prod", VolumeKind::Block),
    ];
    for (id, (name, cluster, kind)) in ids.iter_mut().zip(wanted) {
        let volume = NewVolume {
            kind: Some(kind),
            datastore: datastore.clone(),
            entities: vec![
                Entity::pv(cluster, name),
                Entity::claim(cluster, "bank", name, name),
            ],
            ..NewVolume::named(name, cluster)
        };
        *id = vcenter.create_volume(volume).await?.id;
    }
    vcenter.forget_volume(&ids[3]).await?;
    vcenter
        .create_vm(NewVm {
            datastore,
            ..NewVm::named("backup")
        })
        .await?;
    vcenter.rename_vm("backup", VM).await?;
    Ok(ids)
}

pub async fn a_dry_run_changes_nothing_and_the_report_names_all_that_is_left(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, "report").await?;
    let (free, busy) = tokio::try_join!(scene.volume("free"), scene.volume("busy"))?;
    busy.use_on("node-1").await?;
    let [orphan, theirs, share, disk] = add_strangers(&scene).await?;

    let plan = exits(1, scene.evacuate("--dry-run -o json")).await?;
    let plan: Value = serde_json::from_str(&plan.stdout)?;
    let all = |list: &str, fields: [&str; 3]| -> Value {
        let items = plan[list].as_array().into_iter().flatten();
        items
            .map(|it| json!(fields.map(|field| it.pointer(field))))
            .collect()
    };
    ensure_eq!(
        all("moves", ["/persistentVolume", "/reason", "/to/name"]),
        json!([[busy.pv, "Attached", ""], [free.pv, "WouldMove", scene.to]])
    );
    ensure_eq!(
        all("remaining", ["/kind", "/name", "/ours"]),
        json!([
            ["PersistentVolume", busy.pv, true],
            ["Orphan", orphan, true],
            ["Volume", theirs, false],
            ["FileShare", share, false],
            ["Disk", disk, false],
            ["Vm", VM, false],
            ["Vm", "node-1", false],
        ])
    );
    ensure_eq!(
        (scene.is_suspended().await?, free.calls().await?),
        (false, 0)
    );
    ensure_eq!(
        (scene.moves_of(&free).await?, scene.moves_of(&busy).await?),
        (vec![], vec![])
    );

    let real = exits(1, scene.evacuate("")).await?;
    has_all(&real.stderr, &["EVERY cluster on that vCenter"])?;
    for words in [
        &["Moved 1 volume: 1 to", &scene.to][..],
        &[&busy.pv, "this cluster, claim", "/busy", "Attached"],
        &[&busy.pv, "node node-1 has the volume", "--attached"],
        &["Orphan", &orphan, "this cluster", "claim bank/orphan"],
        &["Volume", &theirs, "cluster prod, claim bank/theirs"],
        &["FileShare", &share, "cluster prod"],
        &["Disk", &disk, "<unknown>"],
        &["Vm", r"backup\u009b2J"],
        &["Vm", "this cluster's node node-1"],
        &["has 2 volumes of this cluster."],
    ] {
        has_line(&real.stdout, words)?;
    }
    ensure!(scene.is_suspended().await?, "it is not suspended");
    ensure_eq!(scene.requests().await?[0]["listContents"], 0);

    scene.vcenter().delete_volume(&orphan).await?;
    let last = exits(0, scene.evacuate("--attached")).await?.stdout;
    has_all(&last, &["has no volume of this cluster", &theirs])?;
    tokio::try_join!(scene.has_moved(&free), scene.has_moved(&busy))?;
    scene.run_printed(&last, "patch").await?;
    eventually("provisioning is resumed", || async {
        ensure_eq!(scene.is_suspended().await?, false);
        Ok(())
    })
    .await
}

pub async fn a_datastore_that_the_audit_does_not_know_goes_by_its_url(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "unknown").await?;
    let unknown = exits(2, scene.evacuate("")).await?.stderr;
    has_all(
        &unknown,
        &["nothing was changed", "is known: the audit", "Give its URL"],
    )?;

    let url = scene.vcenter().datastore(&scene.from).await?.url;
    let by_url = |url: &str| sandbox.plugin(&format!("evacuate {url} --yes --to {}", scene.to));
    exits(0, by_url(&url).arg("--dry-run")).await?;
    eventually("the dry run's Datastore is gone", || async {
        ensure_eq!(scene.requests().await?.len(), 0);
        Ok(())
    })
    .await?;
    let empty = exits(0, by_url(url.trim_end_matches('/'))).await?.stdout;
    has_all(&empty, &["has no volume, First Class Disk or VM"])?;
    ensure!(scene.is_suspended().await?, "it is not suspended");

    let mistyped = by_url("ds:///vmfs/volumes/mistyped/").arg("--dry-run");
    has_line(
        &exits(2, mistyped).await?.stdout,
        &["Not read: no vCenter shows"],
    )
}

pub async fn what_cannot_be_read_is_shown_and_never_taken_for_empty(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "blind").await?;
    let (vcenter, volume) = (scene.vcenter(), scene.volume("data").await?);

    let refused = Rule::soap_fault("SetField", "NoPermission").forever();
    let gate = vcenter.inject(refused).await?;
    let mut run = Running::start(&scene, &scene.evacuate(""))?;
    run.says("Cannot suspend provisioning: ").await?;
    has_all(
        &run.interrupt().await?,
        &["the request to suspend is withdrawn"],
    )?;
    ensure_eq!(scene.requests().await?[0]["suspendProvisioning"], false);
    ensure_eq!(scene.moves_of(&volume).await?.len(), 0);
    gate.release().await?;

    let unanswered = Rule::unavailable("PbmCheckCompatibility").forever();
    let gate = vcenter.inject(unanswered).await?;
    let mut run = Running::start(&scene, &scene.evacuate("--dry-run"))?;
    run.says("/data: Retrying: ").await?;
    has_all(&run.interrupt().await?, &["interrupted"])?;
    ensure_eq!(scene.moves_of(&volume).await?.len(), 0);
    let late = scene.ns.plugin("move data --dry-run --timeout 1s");
    has_all(
        &exits(2, late.arg("--to").arg(&scene.to)).await?.stderr,
        &["the time is up"],
    )?;
    gate.release().await?;

    let unlisted = Rule::soap_fault("ListVStorageObject", "NoPermission").forever();
    vcenter.inject(unlisted).await?;
    let partial = exits(2, scene.evacuate("")).await?.stdout;
    has_all(
        &partial,
        &["Not read: its disks", "is not known to be empty"],
    )?;
    scene.has_moved(&volume).await
}
