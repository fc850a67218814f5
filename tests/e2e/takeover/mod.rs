//! What 62c0d10 stored, in every state, is taken over.
//!
//! While no reconciler runs, each case puts vCenter into its state and stores the objects of the file that it is named
//! after. One start then serves them all.

mod groups;
mod orphans;
mod stored;
mod volumes;

use futures::future::try_join_all;
use serde_json::json;
use volwarden_sandbox::{RELEASE_NAMESPACE, Result, Sandbox, ensure, ensure_eq, eventually};

use self::{groups::StoredGroup, orphans::StoredOrphan, stored::Stored, volumes::StoredVolume};

/// What each disk holds.
const DATA: &str = "precious";

pub async fn what_62c0d10_stored_is_taken_over_in_every_state(sandbox: Sandbox) -> Result {
    sandbox.reconciler().stop().await?;
    let (volumes, groups, orphans, ()) = tokio::try_join!(
        try_join_all(volumes::STATES.map(|state| StoredVolume::new(&sandbox, state))),
        try_join_all(groups::STATES.map(|state| StoredGroup::new(&sandbox, state))),
        try_join_all(orphans::STATES.map(|state| StoredOrphan::new(&sandbox, state))),
        store_the_clusters_own(&sandbox),
    )?;
    let seen = sandbox.proxy().writes().len();
    sandbox.reconciler().start().await?;

    tokio::try_join!(
        try_join_all(volumes.iter().map(StoredVolume::finishes)),
        try_join_all(groups.iter().map(StoredGroup::finishes)),
    )?;
    the_full_sync_takes_a_request(&sandbox).await?;
    try_join_all(orphans.iter().map(StoredOrphan::finishes)).await?;

    let writes = sandbox.proxy().writes();
    let probing = writes[seen..]
        .iter()
        .find(|write| write.name == "volwarden-probe");
    ensure!(probing.is_none(), "it probed again: {probing:?}");
    Ok(())
}

async fn store_the_clusters_own(sandbox: &Sandbox) -> Result {
    let release = sandbox.in_namespace(RELEASE_NAMESPACE);
    // 62c0d10 had none.
    let cluster_id = "volwarden-cluster-id";
    if release.find("ConfigMap", cluster_id).await?.is_some() {
        release.delete("ConfigMap", cluster_id).await?;
    }
    let vcenter = sandbox.vcenter().state().await?.instance_uuid;
    let values = [
        ("volume", "long-gone"),
        ("pv", "pvc-long-gone"),
        ("vcenterUUID", &vcenter),
    ];
    let stored = Stored::read(&release, "cluster", &values).await?;
    stored.store().await
}

async fn the_full_sync_takes_a_request(sandbox: &Sandbox) -> Result {
    let (ns, name) = (sandbox.in_namespace(""), &sandbox.endpoints()[0].host);
    ns.patch("FullSync", name, &json!({"spec": {"request": 2}}))
        .await?;
    eventually("the pass has ended", || async {
        let pass = ns.get("FullSync", name).await?["status"]["lastPass"].take();
        ensure_eq!(pass["request"], 2);
        ensure!(
            pass["error"].is_null() && !pass.to_string().contains("long-gone"),
            "it is {pass}"
        );
        Ok(())
    })
    .await
}
