//! Drift is repaired, and an orphan is reported and taken back.

use serde_json::json;

use super::Story;
use crate::{
    Result, ensure, ensure_eq,
    fixtures::{self, Manifest},
};

pub async fn tell(story: &Story) -> Result {
    let (sandbox, ns) = (story.sandbox(), story.namespace("archive").await?);
    let vcenter = sandbox.vcenter();
    story.say(
        "CNS keeps a record of who uses each volume. Volwarden writes it as the cluster changes.",
    );
    let claim = fixtures::claim(ns.name(), "invoices").label("app", "billing");
    story
        .run(ns.kubectl("apply -f -").manifests(&[claim]))
        .await?;
    let (pv, before) = story
        .wait("CNS shows the PV and the claim", || async {
            let claim = ns.get("PersistentVolumeClaim", "invoices").await?;
            ensure_eq!(claim["status"]["phase"], "Bound");
            let name = claim["spec"]["volumeName"].as_str().unwrap_or_default();
            let pv = ns.get("PersistentVolume", name).await?;
            let id = pv["spec"]["csi"]["volumeHandle"]
                .as_str()
                .unwrap_or_default();
            let volume = vcenter.volume(id).await?;
            ensure_eq!(volume.entities.len(), 2);
            // The inventory labels the PV a moment after it is bound.
            let mut labels = volume.entities.iter().map(|entity| &entity.labels);
            let has_mode = labels.any(|it| it.contains_key("volwarden.io/volume-mode"));
            ensure!(has_mode, "CNS lacks the PV's volume mode");
            Ok((name.to_owned(), volume))
        })
        .await?;
    let id = &before.id;

    story.say(
        "Now CNS forgets the volume, as after a restore of vCenter. A full pass puts it back.",
    );
    story
        .run(sandbox.vcenter_command("volume forget").arg(id))
        .await?;
    story.run(sandbox.plugin("sync")).await?;
    let restored = vcenter.volume(id).await?.entities == before.entities;
    story.check("CNS has it again, with the same id and metadata", restored)?;

    story.say("Someone deletes the claim and its retained PV. The disk still fills the datastore.");
    let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
    story
        .run(sandbox.kubectl("patch pv").arg(&pv).arg("-p").arg(retain))
        .await?;
    story.run(ns.kubectl("delete pvc invoices")).await?;
    story.run(sandbox.kubectl("delete pv").arg(&pv)).await?;
    story
        .wait("the orphan is reported", || async {
            ensure_eq!(
                ns.get("OrphanVolume", id).await?["status"]["lastClaim"],
                "archive/invoices"
            );
            Ok(())
        })
        .await?;
    story.run(sandbox.plugin("orphans")).await?;
    story.check(
        "Volwarden has left the volume in CNS",
        vcenter.disk(id).await?.in_cns,
    )?;

    story.say("It was a mistake. A static PV takes the volume back.");
    let print = sandbox
        .plugin("orphans pv")
        .arg(id)
        .arg("--claim")
        .arg("archive/invoices");
    let manifest = print.run().await?;
    story.say(format!("This is what `{print}` prints:"));
    story
        .run(sandbox.kubectl("apply -f -").stdin(manifest))
        .await?;
    story
        .wait("the orphan is withdrawn", || ns.gone("OrphanVolume", id))
        .await
}
