//! Helm commands in the middle of everything, each followed by the manual's steps back to a running Volwarden.

use std::time::Duration;

use fastrand::Rng;
use tokio::time::sleep;

use super::{Context, attempt::attempt};
use crate::{
    Invocation, RELEASE, RELEASE_NAMESPACE, Result, stand_ins::json::Json, tenant::Consent,
};

const LONGEST_ABSENCE_MS: u64 = 8000;

#[derive(Clone, Copy)]
pub(super) enum Operation {
    Upgrade,
    SwitchOwnershipOff,
    Uninstall,
    DrainAndUninstall,
    UninstallPastGuard,
}

impl Operation {
    pub const ALL: [Self; 5] = [
        Self::Upgrade,
        Self::SwitchOwnershipOff,
        Self::Uninstall,
        Self::DrainAndUninstall,
        Self::UninstallPastGuard,
    ];
}

pub(super) async fn run(context: &Context<'_>, operation: Operation, random: &mut Rng) -> Result {
    let _pods = context.pods.lock().await;
    let sandbox = context.sandbox;
    let absence = Duration::from_millis(random.u64(..LONGEST_ABSENCE_MS));
    match operation {
        Operation::Upgrade => {
            let rolls = ["reconciler", "webhook"]
                .map(|part| format!("{part}.podLabels.rollout=r{}", random.u32(..)));
            context
                .history
                .blunder("upgrades, which replaces every Pod");
            sandbox.upgrade(&[&rolls[0], &rolls[1]]).await
        }
        Operation::SwitchOwnershipOff => {
            let off = ["ownership.enabled=false", "mode=observe"][random.usize(..2)];
            if leave(
                context,
                &format!("upgrades to {off}"),
                sandbox.helm_upgrade(&[off]),
            )
            .await?
            {
                sleep(absence).await;
            }
            context.history.blunder("upgrades to the usual values");
            sandbox.upgrade(&[]).await
        }
        Operation::Uninstall => {
            let gone = leave(context, "uninstalls", helm(context, "uninstall")).await?;
            come_back(context, gone, absence).await
        }
        Operation::DrainAndUninstall => {
            let closed = context.maintenance.write().await;
            let drain = sandbox.plugin("drain -A --yes --timeout 30s");
            attempt(context, "drains every VM", drain).await?;
            let gone = leave(context, "uninstalls", helm(context, "uninstall")).await?;
            drop(closed);
            come_back(context, gone, absence).await
        }
        Operation::UninstallPastGuard => uninstall_past_guard(context, absence).await,
    }
}

/// Tries a command that the guard must refuse while a disk is out of CNS, and says whether it got through.
async fn leave(context: &Context<'_>, what: &str, command: Invocation) -> Result<bool> {
    let mut gone_before = Vec::new();
    for tenant in &context.tenants {
        gone_before.push(tenant.lock().await.gone_claims().await?);
    }
    if !attempt(context, what, command).await? {
        return Ok(false);
    }
    for (tenant, gone) in context.tenants.iter().zip(gone_before) {
        let mut tenant = tenant.lock().await;
        // The hook also takes the finalizers off a claim whose deletion was waiting for them.
        for (claim, _) in tenant.claims() {
            if !gone.contains(&claim) {
                tenant.unguard(&claim);
            }
        }
        for (_, volume) in tenant.living_claims() {
            let disk = context.sandbox.vcenter().disk(&volume).await?;
            if !disk.lost && disk.fcd_id.is_empty() {
                let breach =
                    format!("S12: the administrator {what}, though {volume} is out of CNS");
                context.history.breach(breach);
            }
        }
    }
    Ok(true)
}

/// Installs again, or rolls a refused uninstall back to the revision that the history lists last.
async fn come_back(context: &Context<'_>, gone: bool, absence: Duration) -> Result {
    if gone {
        sleep(absence).await;
        context.history.blunder("installs again");
        return context.sandbox.install(&[]).await;
    }
    let revisions = helm(context, "history -o json").json().await?;
    let last = revisions.items().last().cloned().unwrap_or_default();
    let revision = &last["revision"];
    context
        .history
        .blunder(format!("rolls back to revision {revision}"));
    helm(context, "rollback").arg(revision).run().await?;
    context.sandbox.rolled_out().await
}

/// Any disk may be lost from now until Volwarden is back and has put the holds back.
async fn uninstall_past_guard(context: &Context<'_>, absence: Duration) -> Result {
    for tenant in &context.tenants {
        let mut tenant = tenant.lock().await;
        tenant.audit().await?;
        for (claim, _) in tenant.claims() {
            tenant.consent(&claim, Consent::RemovePastGuard).await?;
        }
    }
    helm(context, "uninstall --no-hooks").run().await?;
    context.history.blunder("uninstalls with --no-hooks");
    come_back(context, true, absence).await?;
    for tenant in &context.tenants {
        let mut tenant = tenant.lock().await;
        tenant.await_holds().await?;
        tenant.withdraw(Consent::RemovePastGuard).await?;
    }
    Ok(())
}

fn helm(context: &Context<'_>, verb: &str) -> Invocation {
    (context.sandbox).helm(&format!("{verb} {RELEASE} -n {RELEASE_NAMESPACE}"))
}
