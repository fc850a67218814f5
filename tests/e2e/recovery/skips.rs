//! Volumes that only CNS describes, and that must not simply come back.

use serde_json::json;
use volwarden_sandbox::{
    Namespace, Result, Sandbox, ensure_eq, eventually, fixtures,
    vcenter::{CLUSTER_ID, Cluster, Entity, NewVolume},
};
use volwarden_shared::markers::persistent_volume::VOLUME_MODE;

use super::{Bound, results};

/// A volume whose PV went while no reconciler ran.
async fn left(ns: &Namespace, pv: &str, claim: &str, mode: Option<&str>) -> Result<String> {
    let mut entity = Entity::pv(CLUSTER_ID, pv);
    (entity.labels).extend(mode.map(|mode| (VOLUME_MODE.to_owned(), mode.to_owned())));
    let volume = NewVolume {
        entities: vec![entity, Entity::claim(CLUSTER_ID, ns.name(), claim, pv)],
        ..NewVolume::named(pv, CLUSTER_ID)
    };
    Ok(ns.sandbox().vcenter().create_volume(volume).await?.id)
}

pub async fn each_skip_has_its_reason_and_holds_up_no_other_volume(sandbox: Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.namespace("skips").await?, sandbox.vcenter());
    ns.create(&fixtures::claim(ns.name(), "taken")).await?;
    let present = Bound::read(&ns, "taken").await?;
    let files = Some("Filesystem");
    let fine = left(&ns, "pv-fine", "fine", files).await?;
    let claim_taken = left(&ns, "pv-taken", "taken", files).await?;
    let pv_taken = left(&ns, present.pv_name(), "namesake", files).await?;
    let older = left(&ns, "pv-older", "twice", Some("Block")).await?;
    let newer = left(&ns, "pv-newer", "twice", Some("Block")).await?;
    let unknown = left(&ns, "pv-unknown", "unknown", None).await?;
    let theirs = left(&ns, "pv-theirs", "theirs", files).await?;
    (vcenter.add_metadata(&theirs, &[Cluster::vanilla("theirs")], &[])).await?;
    // Its snapshot comes first among the things that block its removal.
    vcenter.snapshot_volume(&theirs, "nightly").await?;
    eventually("all are reported", || async {
        sandbox.plugin("sync").output().await?;
        let listed = ns.plugin("orphans -o json").json().await?;
        ensure_eq!(listed["items"].as_array().map(Vec::len), Some(7));
        let shared = ns.get("OrphanVolume", &theirs).await?;
        ensure_eq!(shared["status"]["blockedBy"], "Snapshots");
        Ok(())
    })
    .await?;

    let expected = json!({
        &fine: "Recovered",
        &claim_taken: "NameTaken",
        &pv_taken: "NameTaken",
        &older: "NameContested",
        &newer: "NameContested",
        &unknown: "ModeUnknown",
        &theirs: "OtherCluster",
    });
    assert_eq!(results(ns.plugin("orphans recover"), 1).await?, expected);
    assert_eq!(ns.volume_id("fine").await?, fine);
    assert_eq!(ns.volume_id("taken").await?, present.id);
    assert_eq!(ns.list("PersistentVolumeClaim").await?.len(), 2);

    // One mode for all would be a guess, and a known one cannot be overruled.
    let for_all = ns.plugin("orphans recover --yes --volume-mode Filesystem");
    assert!(for_all.refused().await?.contains("<ID>"));
    let with_mode = |mode: &str| ns.plugin(&format!("orphans recover --volume-mode {mode}"));
    let overruled = results(with_mode("Filesystem").arg(&newer), 1).await?;
    assert_eq!(overruled, json!({&newer: "ModeDiffers"}));

    results(with_mode("Block").arg(&newer).arg(&unknown), 0).await?;
    for (claim, id) in [("twice", &newer), ("unknown", &unknown)] {
        let back = Bound::read(&ns, claim).await?;
        assert_eq!(back.id, *id);
        assert_eq!(back.pv["spec"]["volumeMode"], "Block");
    }
    let typo = ns.plugin("orphans recover --yes no-such-id");
    assert!(typo.refused().await?.contains("no orphan has the id"));
    Ok(())
}
