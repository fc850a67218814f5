//! A group snapshot: its pairs, a refused attempt to tamper with them, and a restore.

use serde_json::{Value, json};

use super::Story;
use crate::{
    Namespace, Result, ensure_eq,
    fixtures::{self, Manifest},
    stand_ins::json::Json,
};

const NAMESPACE: &str = "ledger";
const CLAIMS: [&str; 2] = ["tables", "journal"];

pub async fn tell(story: &Story) -> Result {
    let ns = story.namespace(NAMESPACE).await?;
    let vcenter = story.sandbox().vcenter();
    ns.apply(&CLAIMS.map(|name| fixtures::claim(NAMESPACE, name).label("app", "ledger")))
        .await?;
    for claim in CLAIMS {
        vcenter
            .write_token(&ns.volume_id(claim).await?, "monday")
            .await?;
    }

    story.say(
        "A stopped database has two claims, and both hold \"monday\". The vSphere CSI driver has no \
         group snapshots, so Volwarden takes this one.",
    );
    let group = fixtures::group(NAMESPACE, "nightly", "vsphere", "ledger");
    story
        .run(
            ns.kubectl("apply -f -")
                .manifests(&[fixtures::group_class("vsphere"), group]),
        )
        .await?;
    let members = story
        .wait("each claim has a ready VolumeSnapshot", || {
            ready_members(&ns)
        })
        .await?;
    let group = ns.get("VolumeGroupSnapshot", "nightly").await?;
    let content = group["status"]["boundVolumeGroupSnapshotContentName"].text();

    story.say("The content pairs each volume with its snapshot.");
    let pairs = r#"-o=jsonpath={range .status.volumeSnapshotInfoList[*]}{.volumeHandle} -> {.snapshotHandle}{"\n"}{end}"#;
    let pairs = story
        .run(story.sandbox().kubectl("get vgsc").arg(content).arg(pairs))
        .await?;
    story.check("there are exactly two pairs", pairs.lines().count() == 2)?;

    story.say("Restores trust those pairs, so nobody may change them.");
    let tamper = json!([{"op": "remove", "path": "/status/volumeSnapshotInfoList/0"}]);
    let patch = story
        .sandbox()
        .kubectl("patch vgsc --subresource=status --type=json")
        .arg(content);
    let denial = story.refused(patch.arg("-p").arg(tamper)).await?;
    story.check(
        "the rule group-pairs-immutable refused it",
        denial.contains("group-pairs-immutable"),
    )?;

    story.say("The database goes on to write \"tuesday\". A claim is restored from a member.");
    for claim in CLAIMS {
        vcenter
            .write_token(&ns.volume_id(claim).await?, "tuesday")
            .await?;
    }
    let restored = fixtures::restored_claim(NAMESPACE, "restored", members[0].name());
    story
        .run(ns.kubectl("apply -f -").manifests(&[restored]))
        .await?;
    let contents = vcenter.read_token(&ns.volume_id("restored").await?).await?;
    story.check(
        "the restored claim holds \"monday\"",
        contents.token == "monday",
    )
}

pub(super) async fn ready_members(ns: &Namespace) -> Result<Vec<Value>> {
    ensure_eq!(
        ns.get("VolumeGroupSnapshot", "nightly").await?["status"]["readyToUse"],
        true
    );
    let mut members = ns.list("VolumeSnapshot").await?;
    members.retain(|member| member["status"]["readyToUse"] == true);
    ensure_eq!(members.len(), CLAIMS.len());
    Ok(members)
}
