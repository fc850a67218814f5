//! A datastore is emptied with one command.

use serde_json::json;

use super::Story;
use crate::{
    Result,
    fixtures::{self, Manifest},
    vcenter::NewVolume,
};

const CLAIMS: [&str; 3] = ["maps", "photos", "scans"];

pub async fn tell(story: &Story) -> Result {
    let (sandbox, ns) = (story.sandbox(), story.namespace("museum").await?);
    let vcenter = sandbox.vcenter();
    for name in ["old-san", "new-1", "new-2"] {
        vcenter.create_datastore(name, "VMFS").await?;
    }
    let class = fixtures::storage_class("old", "ext4");
    ns.create(&class.with(json!({"parameters": {"datastore": "old-san"}})))
        .await?;
    let mut ids = Vec::new();
    for name in CLAIMS {
        let claim = fixtures::claim(ns.name(), name);
        ns.create(&claim.with(json!({"spec": {"storageClassName": "old"}})))
            .await?;
        let id = ns.volume_id(name).await?;
        vcenter.write_token(&id, name).await?;
        ids.push(id);
    }
    let theirs = NewVolume {
        datastore: Some("old-san".to_owned()),
        ..NewVolume::named("theirs", "another-cluster")
    };
    vcenter.create_volume(theirs).await?;

    story.say("The datastore old-san is to be retired. It has three of our volumes, and another cluster's. A dry run makes every check.");
    let evacuate = sandbox.plugin("evacuate old-san --to new-1 new-2");
    story.run(evacuate.clone().arg("--dry-run")).await?;
    story.check("nothing has moved", vcenter.moves().await?.moves.is_empty())?;

    story.say("The real run keeps the driver off it, moves what is ours, and says what is left.");
    story.run(evacuate.arg("--yes")).await?;
    let mut are_whole = true;
    for (name, id) in CLAIMS.iter().zip(&ids) {
        are_whole &= vcenter.volume(id).await?.datastore != "old-san"
            && vcenter.read_token(id).await?.token == *name;
    }
    story.check("each volume has left, with its id and its data", are_whole)?;
    let is_suspended = vcenter.datastore("old-san").await?.suspended;
    story.check("provisioning there is suspended", is_suspended)
}
