//! A changed cluster id reaches CNS only once it is confirmed.

use serde_json::json;
use volwarden_sandbox::{
    RELEASE_NAMESPACE, Result, Sandbox, Suite, driver_config, ensure, ensure_eq, eventually,
    fixtures,
    vcenter::{CLUSTER_ID, Entity},
};
use volwarden_shared::{
    api::{Blocker, FullSync},
    conditions::{self, Condition},
    markers::cluster_id::{CONFIRM, NAME},
};

use super::{available, gets_entities, orphan, orphan_until, pass, stray, sync_all};

pub fn tests(suite: Suite) -> Suite {
    suite.exclusive(a_changed_cluster_id_waits_for_confirmation_and_costs_no_orphan)
}

async fn configure(sandbox: &Sandbox, id: &str) -> Result {
    let file = driver_config(sandbox.endpoints()).replacen(
        &format!("{CLUSTER_ID:?}"),
        &format!("{id:?}"),
        1,
    );
    let patch = json!({"stringData": {"csi-vsphere.conf": file}});
    let driver = sandbox.in_namespace("vmware-system-csi");
    driver
        .patch("Secret", "vsphere-config-secret", &patch)
        .await
        .map(drop)
}

/// Waits until a pass has run under this id, with this reason for `Configured`.
async fn works_as(sandbox: &Sandbox, id: &str, reason: &str) -> Result<Condition> {
    eventually("the settings are as expected", || async {
        let status = sync_all(sandbox).await?.pop().unwrap_or_default().status;
        let found = conditions::find(&status.conditions, FullSync::CONFIGURED);
        let found = found.cloned().unwrap_or_default();
        ensure_eq!([&status.cluster_id, &found.reason], [id, reason]);
        Ok(found)
    })
    .await
}

async fn a_changed_cluster_id_waits_for_confirmation_and_costs_no_orphan(
    sandbox: Sandbox,
) -> Result {
    let outcome = change_the_id(&sandbox).await;
    configure(&sandbox, CLUSTER_ID).await?;
    let back = json!({"metadata": {"annotations": {CONFIRM: CLUSTER_ID}}});
    let system = sandbox.in_namespace(RELEASE_NAMESPACE);
    outcome.and(system.patch("ConfigMap", NAME, &back).await)?;
    works_as(&sandbox, CLUSTER_ID, "Valid").await.map(drop)
}

async fn change_the_id(sandbox: &Sandbox) -> Result {
    let (ns, vcenter) = (sandbox.in_namespace("default"), sandbox.vcenter());
    let (used, left) = (stray(vcenter).await?, stray(vcenter).await?);
    available(&ns, fixtures::pv("renamed", &used)).await?;
    let ours = Entity::pv(CLUSTER_ID, "renamed");
    gets_entities(vcenter, &used, std::slice::from_ref(&ours)).await?;
    pass(sandbox).await?;
    let reported = orphan_until(sandbox, &left, |_| true).await?;

    configure(sandbox, "new id").await?;
    works_as(sandbox, CLUSTER_ID, FullSync::CLUSTER_ID_CHANGED).await?;
    // With no FullSync object, only the record has the old id. The first release kept only that object.
    let system = sandbox.in_namespace(RELEASE_NAMESPACE);
    let mut waiting = Condition::default();
    for lost in ["fullsyncs --all", &format!("configmap {NAME}")] {
        sandbox.reconciler().stop().await?;
        system.kubectl(&format!("delete {lost}")).run().await?;
        sandbox.reconciler().start().await?;
        waiting = works_as(sandbox, CLUSTER_ID, FullSync::CLUSTER_ID_CHANGED).await?;
    }
    let clusters = vcenter.volume(&used).await?.clusters;
    let ids: Vec<_> = clusters.iter().map(|it| &it.cluster_id).collect();
    ensure_eq!(ids, [CLUSTER_ID]);
    ensure_eq!(orphan(sandbox, &left).await?, Some(reported));

    let command = waiting.message.split('`').nth(1).unwrap_or_default();
    sandbox
        .kubectl(command.trim_start_matches("kubectl "))
        .run()
        .await?;
    works_as(sandbox, "new id", "Valid").await?;
    gets_entities(vcenter, &used, &[ours, Entity::pv("new id", "renamed")]).await?;
    orphan_until(sandbox, &left, |it| {
        it.blocked_by == Some(Blocker::OtherCluster)
    })
    .await?;
    let record = system.get("ConfigMap", NAME).await?;
    ensure!(
        record["metadata"]["annotations"][CONFIRM].is_null(),
        "the confirmation was not used up"
    );
    Ok(())
}
