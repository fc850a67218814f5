//! Helm commands in the middle of everything, each followed by the manual's steps back to a running Volwarden.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::{Stage, attempt};
use crate::{
    Invocation, RELEASE, RELEASE_NAMESPACE, Result, stand_ins::json::Json, tenant::Consent,
};

const LONGEST_ABSENCE_MS: u64 = 8000;

#[derive(Clone, Copy)]
pub(super) enum Chore {
    Upgrade,
    SwitchOwnershipOff,
    Uninstall,
    DrainAndUninstall,
    UninstallPastGuard,
}

impl Chore {
    pub const ALL: [Self; 5] = [
        Self::Upgrade,
        Self::SwitchOwnershipOff,
        Self::Uninstall,
        Self::DrainAndUninstall,
        Self::UninstallPastGuard,
    ];
}

pub(super) async fn run(stage: &Stage<'_>, chore: Chore, random: &mut Rng) -> Result {
    let _pods = stage.pods.lock().await;
    let sandbox = stage.sandbox;
    let absence = Duration::from_millis(random.u64(..LONGEST_ABSENCE_MS));
    match chore {
        Chore::Upgrade => {
            let rolls = ["reconciler", "webhook"]
                .map(|part| format!("{part}.podLabels.rollout=r{}", random.u32(..)));
            stage.history.blunder("upgrades, which replaces every Pod");
            sandbox.upgrade(&[&rolls[0], &rolls[1]]).await
        }
        Chore::SwitchOwnershipOff => {
            let off = ["ownership.enabled=false", "mode=observe"][random.usize(..2)];
            if leave(
                stage,
                &format!("upgrades to {off}"),
                sandbox.helm_upgrade(&[off]),
            )
            .await?
            {
                sleep(absence).await;
            }
            stage.history.blunder("upgrades to the usual values");
            sandbox.upgrade(&[]).await
        }
        Chore::Uninstall => {
            let gone = leave(stage, "uninstalls", helm(stage, "uninstall")).await?;
            come_back(stage, gone, absence).await
        }
        Chore::DrainAndUninstall => {
            let closed = stage.maintenance.write().await;
            let drain = sandbox.plugin("drain -A --yes --timeout 30s");
            attempt(stage, "drains every VM", drain).await?;
            let gone = leave(stage, "uninstalls", helm(stage, "uninstall")).await?;
            drop(closed);
            come_back(stage, gone, absence).await
        }
        Chore::UninstallPastGuard => uninstall_past_guard(stage, absence).await,
    }
}

/// Tries a command that the guard must refuse while a disk is out of CNS, and says whether it got through.
async fn leave(stage: &Stage<'_>, what: &str, command: Invocation) -> Result<bool> {
    if !attempt(stage, what, command).await? {
        return Ok(false);
    }
    for tenant in &stage.tenants {
        let mut tenant = tenant.lock().await;
        for (claim, volume) in tenant.living_claims() {
            tenant.unguard(&claim);
            let disk = stage.sandbox.vcenter().disk(&volume).await?;
            if !disk.lost && disk.fcd_id.is_empty() {
                let breach =
                    format!("S12: the administrator {what}, though {volume} is out of CNS");
                stage.history.breach(breach);
            }
        }
    }
    Ok(true)
}

/// Installs again, or rolls a refused uninstall back to the revision that the history lists last.
async fn come_back(stage: &Stage<'_>, gone: bool, absence: Duration) -> Result {
    if gone {
        sleep(absence).await;
        stage.history.blunder("installs again");
        return stage.sandbox.install(&[]).await;
    }
    let revisions = helm(stage, "history -o json").json().await?;
    let last = revisions.items().last().cloned().unwrap_or_default();
    let revision = &last["revision"];
    stage
        .history
        .blunder(format!("rolls back to revision {revision}"));
    helm(stage, "rollback").arg(revision).run().await?;
    stage.sandbox.rolled_out().await
}

/// Any disk may be lost from now until Volwarden is back and has put the holds back.
async fn uninstall_past_guard(stage: &Stage<'_>, absence: Duration) -> Result {
    for tenant in &stage.tenants {
        let mut tenant = tenant.lock().await;
        tenant.audit().await?;
        for (claim, _) in tenant.claims() {
            tenant.consent(&claim, Consent::RemovePastGuard).await?;
        }
    }
    helm(stage, "uninstall --no-hooks").run().await?;
    stage.history.blunder("uninstalls with --no-hooks");
    come_back(stage, true, absence).await?;
    for tenant in &stage.tenants {
        let mut tenant = tenant.lock().await;
        tenant.await_holds().await?;
        tenant.withdraw(Consent::RemovePastGuard).await?;
    }
    Ok(())
}

fn helm(stage: &Stage<'_>, verb: &str) -> Invocation {
    (stage.sandbox).helm(&format!("{verb} {RELEASE} -n {RELEASE_NAMESPACE}"))
}
