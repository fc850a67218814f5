//! vCenters from which there is no way back.

use volwarden_sandbox::{RELEASE_NAMESPACE, Result, Sandbox, vcenter::Switch};

use super::{
    guest::{CLAIM, Disk, Guest},
    through_cns::{attached_through_cns, detached},
};

const PROBE: &str = "volwarden-probe";

/// Attaches and detaches a claim, checks that it never left CNS, and gives the reason.
async fn stays_in_cns(sandbox: &Sandbox) -> Result<String> {
    let ns = sandbox.namespace("no-way-back").await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.list(&["data"]).await?;
    let why = attached_through_cns(&guest, &disk).await?;
    guest.list(&[]).await?;
    detached(&disk).await?;
    assert_eq!(
        disk.changes().await?,
        ["CnsAttachVolume", "CnsDetachVolume"]
    );
    Ok(why)
}

async fn forget_probe(sandbox: &Sandbox) -> Result {
    let own = sandbox.in_namespace(RELEASE_NAMESPACE);
    own.gone(CLAIM, PROBE).await?;
    own.kubectl("delete configmap --ignore-not-found")
        .arg(PROBE)
        .run()
        .await
        .map(drop)
}

pub async fn an_old_vcenter_attaches_through_cns(sandbox: Sandbox) -> Result {
    let why = stays_in_cns(&sandbox).await?;
    assert!(why.contains("9.1"), "{why}");
    Ok(())
}

pub async fn no_users_volume_leaves_a_vcenter_that_changes_ids(sandbox: Sandbox) -> Result {
    forget_probe(&sandbox).await?;
    sandbox.vcenter().switch(Switch::KeepId, false).await?;
    let why = stays_in_cns(&sandbox).await;
    sandbox.vcenter().switch(Switch::KeepId, true).await?;
    let why = why?;
    assert!(why.contains("does not give a disk its id back"), "{why}");
    forget_probe(&sandbox).await
}

pub async fn attaches_go_through_cns_when_the_probe_is_late(sandbox: Sandbox) -> Result {
    forget_probe(&sandbox).await?;
    sandbox
        .upgrade(&[
            "ownership.probe.storageClass=missing",
            "ownership.probe.deadline=1s",
        ])
        .await?;
    let why = stays_in_cns(&sandbox).await?;
    assert!(why.contains("gave no answer within 1s"), "{why}");
    Ok(())
}
