//! An administrator who follows the guide to retiring a datastore.

use futures::future::try_join_all;
use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::NewVm,
};

use crate::{moving::scene::Volume, operations::manual::RETIRING};

pub async fn the_guide_retires_a_datastore(sandbox: Sandbox) -> Result {
    let (vcenter, shop) = (sandbox.vcenter(), sandbox.in_namespace("shop"));
    for name in ["old-san", "new-1", "new-2"] {
        vcenter.create_datastore(name, "VMFS").await?;
    }
    let datastore = Some("old-san".to_owned());
    vcenter
        .create_vm(NewVm {
            datastore,
            ..NewVm::named("jump-host")
        })
        .await?;
    let class = fixtures::storage_class("old", "ext4");
    let class = class.with(json!({"parameters": {"datastore": "old-san"}}));
    shop.apply(&[fixtures::namespace("shop"), class]).await?;
    let volumes = ["data", "logs", "scratch"].map(async |name| {
        let claim =
            fixtures::claim("shop", name).with(json!({"spec": {"storageClassName": "old"}}));
        shop.create(&claim).await?;
        Volume::of(&shop, name).await
    });
    let volumes = try_join_all(volumes).await?;
    volumes[0].use_on("node-1").await?;

    let [one, rehearse, evacuate, resume] = RETIRING.steps();
    for steps in [one, rehearse, evacuate] {
        steps.follow(&sandbox).await?;
    }
    let moves = vcenter.moves().await?;
    for volume in &volumes {
        ensure_eq!(moves.times_moved(&volume.id), 1);
    }
    ensure_eq!(vcenter.datastore("old-san").await?.suspended, true);
    resume.follow(&sandbox).await?;
    eventually("provisioning is resumed", || async {
        ensure_eq!(vcenter.datastore("old-san").await?.suspended, false);
        Ok(())
    })
    .await
}
