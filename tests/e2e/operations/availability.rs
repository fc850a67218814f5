//! Two replicas of each part, while one of them goes.

use std::pin::pin;

use futures::FutureExt;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, PostParams},
};
use volwarden_sandbox::{
    RELEASE_NAMESPACE, Replica, Result, Sandbox, ensure, ensure_eq, eventually, fixtures,
    vcenter::{Gate, Rule},
};
use volwarden_shared::markers;

use super::{Volume, text};

pub async fn a_rolling_upgrade_fails_no_request(sandbox: Sandbox) -> Result {
    let namespace = sandbox.namespace("rolling").await?;
    let kind = ApiResource::from_gvk(&GroupVersionKind::gvk(
        "vmoperator.vmware.com",
        "v1alpha6",
        "VirtualMachine",
    ));
    let vms = Api::<DynamicObject>::namespaced_with(
        sandbox.client_as("alice", &[])?,
        namespace.name(),
        &kind,
    );
    let vm = serde_json::from_value(fixtures::vm(namespace.name(), "db", &[]))?;
    let dry_run = PostParams {
        dry_run: true,
        ..PostParams::default()
    };
    let before = pod_names(&sandbox).await?;

    let mut upgrade = pin!(sandbox.upgrade(&["log.format=plain"]));
    let mut pace = tokio::time::interval(std::time::Duration::from_millis(20));
    while (&mut upgrade).now_or_never().transpose()?.is_none() {
        // The hook fails open, so a request that the webhook missed shows only as a missing annotation.
        let annotations = vms
            .create(&dry_run, &vm)
            .await?
            .metadata
            .annotations
            .unwrap_or_default();
        ensure!(
            annotations.contains_key(markers::vm::OWNED_VOLUMES),
            "a request passed the webhook by"
        );
        pace.tick().await;
    }

    let after = pod_names(&sandbox).await?;
    ensure_eq!(after.len(), 4);
    ensure!(
        after.iter().all(|name| !before.contains(name)),
        "{before:?} became {after:?}"
    );
    Ok(())
}

pub async fn a_stopped_leader_hands_over_at_once(sandbox: Sandbox) -> Result {
    let old = leader(&sandbox).await?;
    old.stop().await?;
    ensure!(
        lease_holder(&sandbox).await? != old.name,
        "the Lease was not released"
    );
    successor(&sandbox, &old).await?;
    Ok(())
}

pub async fn a_killed_leader_is_replaced_in_the_middle_of_a_transfer(sandbox: Sandbox) -> Result {
    let transfer = Transfer::begin(&sandbox, "killed").await?;
    transfer.leader.kill().await?;
    transfer.unregister.cut().await?;

    successor(&sandbox, &transfer.leader).await?;
    transfer.volume.reaches("VM_MANAGED").await?;
    transfer.volume.is_intact().await
}

pub async fn a_leader_that_is_cut_off_stops_before_the_next_starts(sandbox: Sandbox) -> Result {
    let Transfer {
        volume,
        leader,
        session,
        unregister,
    } = Transfer::begin(&sandbox, "cut-off").await?;
    let (mark, restarts) = (sandbox.vcenter().mark().await?, leader.restarts());
    let _partition = sandbox.proxy().partition(&leader.name);

    successor(&sandbox, &leader).await?;
    ensure!(
        leader.restarts() > restarts || leader.process_id().is_none(),
        "the old leader outlived its Lease"
    );
    ensure!(
        leader
            .logs()
            .await?
            .contains("could not renew the Lease in time"),
        "it did not say why it stopped"
    );
    unregister.release().await?;
    volume.reaches("VM_MANAGED").await?;

    let calls = sandbox.vcenter().calls(mark).await?;
    let mut since_the_next_started = calls.iter().skip_while(|call| call.session == session);
    ensure!(
        since_the_next_started.all(|call| call.session != session),
        "the leaders' calls interleave: {calls:#?}"
    );
    volume.is_intact().await
}

/// No timer fires in a frozen process, so only a look at the clock before each call can stop it.
pub async fn a_frozen_leader_wakes_to_do_nothing(sandbox: Sandbox) -> Result {
    let Transfer {
        volume,
        leader,
        session,
        unregister,
    } = Transfer::begin(&sandbox, "frozen").await?;
    let restarts = leader.restarts();
    let frozen = leader.freeze();
    unregister.release().await?;
    successor(&sandbox, &leader).await?;
    volume.reaches("VM_MANAGED").await?;

    let mark = sandbox.vcenter().mark().await?;
    drop(frozen);
    eventually("the old leader has exited", || async {
        ensure!(leader.restarts() > restarts, "it still runs");
        Ok(())
    })
    .await?;
    let mut calls = sandbox.vcenter().calls(mark).await?;
    calls.retain(|call| call.session == session && call.method != "Logout");
    ensure!(calls.is_empty(), "it woke and called vCenter: {calls:#?}");
    volume.is_intact().await
}

/// A volume that has just left CNS, whose leader has not been told so yet.
struct Transfer {
    volume: Volume,
    leader: Replica,
    /// The leader's vCenter session.
    session: String,
    unregister: Gate,
}

impl Transfer {
    async fn begin(sandbox: &Sandbox, hint: &str) -> Result<Self> {
        const UNREGISTER: &str = "CnsUnregisterVolumeEx";

        let volume = Volume::provision(sandbox, hint).await?;
        let unregister = sandbox
            .vcenter()
            .inject(Rule::hold(UNREGISTER).after().volume(&volume.id))
            .await?;
        volume.namespace.create(&volume.vm()).await?;
        unregister.fired().await?;
        let session = sandbox
            .vcenter()
            .writes_to(&volume.id)
            .await?
            .pop()
            .map(|call| call.session)
            .unwrap_or_default();
        ensure!(
            !session.is_empty(),
            "the simulator did not name the session"
        );
        Ok(Self {
            leader: leader(sandbox).await?,
            volume,
            session,
            unregister,
        })
    }
}

async fn lease_holder(sandbox: &Sandbox) -> Result<String> {
    let lease = sandbox
        .in_namespace(RELEASE_NAMESPACE)
        .get("Lease", "volwarden-reconciler")
        .await?;
    Ok(text(&lease["spec"]["holderIdentity"]).to_owned())
}

async fn leader(sandbox: &Sandbox) -> Result<Replica> {
    eventually("a reconciler leads", || async {
        let holder = lease_holder(sandbox).await?;
        let mut pods = sandbox.reconciler().pods().await?;
        pods.retain(|pod| pod.name == holder);
        ensure!(pods.len() == 1, "the Lease names {holder:?}");
        ensure!(
            pods[0].metric("volwarden_leader").await? > 0.0,
            "{holder} does not say that it leads"
        );
        Ok(pods.remove(0))
    })
    .await
}

async fn successor(sandbox: &Sandbox, old: &Replica) -> Result<Replica> {
    eventually("the Lease has passed on", || async {
        ensure!(
            lease_holder(sandbox).await? != old.name,
            "{} has it",
            old.name
        );
        Ok(())
    })
    .await?;
    leader(sandbox).await
}

async fn pod_names(sandbox: &Sandbox) -> Result<Vec<String>> {
    let pods = [
        sandbox.webhook().pods().await?,
        sandbox.reconciler().pods().await?,
    ];
    Ok(pods.into_iter().flatten().map(|pod| pod.name).collect())
}
