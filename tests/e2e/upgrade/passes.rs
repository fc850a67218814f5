//! What sync and the audit keep: orphans, a repair under way, and a finding that a person has dismissed.

use futures::FutureExt;
use serde_json::{Value, json};
use volwarden_sandbox::{Error, Result, ensure, ensure_eq, eventually, fixtures};

use super::{
    Case,
    handover::{Fate, Handover},
};
use crate::ownership::guest::{CLAIM, Disk, text};

const ORPHAN: &str = "OrphanVolume";

/// How far a person's request to take an orphan out of CNS has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Removal {
    Unasked,
    UnderWay,
    Done,
}

pub async fn cases(upgrade: &Handover) -> Result<Vec<Case<'_>>> {
    let orphans = [Removal::Unasked, Removal::UnderWay, Removal::Done].map(|removal| {
        let name = format!("an orphan whose removal is {removal:?}");
        (name, orphan(upgrade, removal).boxed_local())
    });
    let mut cases = Vec::from(orphans);
    cases.push(("a new label".into(), relabelled(upgrade).boxed_local()));
    if upgrade.has("findings").await? {
        cases.push(("a finding".into(), dismissed(upgrade).boxed_local()));
    }
    Ok(cases)
}

/// Waits until CNS's metadata of the volume has these words.
async fn cns_says(disk: &Disk, words: &str) -> Result {
    eventually(&format!("CNS says {words}"), || async {
        let entities = disk.ns.sandbox().vcenter().volume(&disk.id).await?.entities;
        let entities = json!(entities).to_string();
        ensure!(entities.contains(words), "it has {entities}");
        Ok(())
    })
    .await
}

async fn orphan_is(disk: &Disk, state: &str) -> Result<Value> {
    eventually(&format!("the orphan is {state}"), || async {
        let status = disk.ns.get(ORPHAN, &disk.id).await?["status"].take();
        ensure_eq!(status["state"], state);
        Ok(status)
    })
    .await
}

async fn orphan(upgrade: &Handover, removal: Removal) -> Result {
    let (sandbox, ns) = (&upgrade.sandbox, upgrade.sandbox.namespace("orphan").await?);
    let disk = Disk::create(&ns, "data").await?;
    sandbox.vcenter().write_token(&disk.id, "first").await?;
    cns_says(&disk, ns.name()).await?;
    let pv = disk.retain().await?;
    ns.delete(CLAIM, "data").await?;
    ns.gone(CLAIM, "data").await?;
    ns.delete("PersistentVolume", &pv).await?;
    let before = orphan_is(&disk, "Registered").await?;

    let request = json!({"spec": {"unregister": true}});
    let ask = async { ns.patch(ORPHAN, &disk.id, &request).await.map(drop) };
    match removal {
        Removal::Unasked => upgrade.passes().await?,
        Removal::UnderWay => {
            let fate = Fate::ReplyIsLost;
            let rule = fate.of("CnsDeleteVolume").volume(&disk.id);
            upgrade.interrupts(fate, rule, ask).await?;
        }
        Removal::Done => {
            ask.await?;
            orphan_is(&disk, "Unregistered").await?;
            upgrade.passes().await?;
        }
    }

    let stays = removal == Removal::Unasked;
    let after = orphan_is(&disk, if stays { "Registered" } else { "Unregistered" }).await?;
    ensure_eq!(sandbox.vcenter().disk(&disk.id).await?.in_cns, stays);
    for kept in ["firstSeen", "lastClaim", "lastPersistentVolume", "path"] {
        ensure_eq!(after[kept], before[kept]);
    }
    let print = sandbox.plugin("orphans pv").arg(&disk.id).arg("--claim");
    let manifest = print.arg(format!("{}/data", ns.name())).run().await?;
    sandbox.kubectl("apply -f -").stdin(manifest).run().await?;
    ns.create(&fixtures::claim_of(ns.name(), "data", &pv))
        .await?;
    ns.gone(ORPHAN, &disk.id).await?;
    cns_says(&disk, ns.name()).await?;
    disk.is_in_cns_with("first").await
}

async fn relabelled(upgrade: &Handover) -> Result {
    let ns = upgrade.sandbox.namespace("relabelled").await?;
    let disk = Disk::create(&ns, "data").await?;
    cns_says(&disk, ns.name()).await?;
    let fate = Fate::NeverArrives;
    let rule = fate.of("CnsUpdateVolumeMetadata").volume(&disk.id);
    let label = json!({"metadata": {"labels": {"tier": "gold"}}});
    let relabel = async { ns.patch(CLAIM, "data", &label).await.map(drop) };
    upgrade.interrupts(fate, rule, relabel).await?;
    cns_says(&disk, "gold").await
}

async fn dismissed(upgrade: &Handover) -> Result {
    let (sandbox, ns) = (
        &upgrade.sandbox,
        upgrade.sandbox.namespace("finding").await?,
    );
    let disk = Disk::create(&ns, "data").await?;
    sandbox.vcenter().set_health(&disk.id, "red").await?;
    let audited = || async {
        // Its exit code depends on the other cases' volumes.
        sandbox.plugin("audit").output().await?;
        let mut findings = ns.list("Finding").await?.into_iter();
        findings
            .find(|it| it["spec"]["subject"].to_string().contains(&disk.id))
            .ok_or_else(|| Error::failed("the volume has no finding"))
    };
    let name = text(&eventually("it is found", audited).await?["metadata"]["name"]);
    let dismissal = json!({"spec": {"dismissed": true}});
    let before = ns.patch("Finding", &name, &dismissal).await?;
    upgrade.passes().await?;

    let after = audited().await?;
    ensure_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    ensure_eq!(after["spec"]["dismissed"], true);
    sandbox.vcenter().set_health(&disk.id, "green").await?;
    sandbox.plugin("audit").output().await?;
    ns.gone("Finding", &name).await
}
