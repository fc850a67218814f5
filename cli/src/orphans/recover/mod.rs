//! `kubectl volwarden orphans recover`: gives orphans back their PV and claim.
//!
//! This file and `world` do the I/O. The others decide.

mod args;
mod plan;
mod report;
mod skip;
#[cfg(test)]
mod tests;
mod world;

use std::{collections::BTreeMap, process::ExitCode};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use volwarden_shared::{
    ApiServer, ObjectError, Write,
    api::FullSync,
    conditions,
    views::{Claim, PersistentVolume},
};

pub(super) use self::args::Args;
use self::plan::{Outcome, Plan, Recovery, Request};
use self::report::Report;
use self::world::{Namespace, World};
use super::listing::full_syncs_with_warnings;
use crate::{
    Failure, Globals, consent,
    output::{self, Format},
};

const AT_ONCE: usize = 8;

pub(super) const HELP: &str = "\
With no ID, it takes the orphans whose last claim was in the namespace, or with -A all of them. Each \
PersistentVolume is set to Retain, and a missing namespace is created. If it is interrupted, the same \
command finishes the job. It exits with 1 if a volume was skipped or failed, and gives the reason.";

const CHANGED: &str =
    "nothing was changed: the cluster changed while you were asked; run the command again";

pub(super) async fn run(
    args: &Args,
    format: Format,
    globals: &Globals,
    client: &Client,
) -> Result<ExitCode, Failure> {
    // An id is enough to find a volume, whatever the context's namespace.
    let is_anywhere = !args.ids.is_empty() && globals.namespace.is_none();
    let request = Request {
        args,
        namespace: Some(globals.scope(client)).filter(|it| !(it.is_empty() || is_anywhere)),
        now: Timestamp::now(),
    };
    let mut plan = Plan::new(&World::read(client).await?, &request)?;
    for full_sync in full_syncs_with_warnings(client).await? {
        if conditions::holds(&full_sync.status.conditions, FullSync::CLUSTER_ID_SUSPECT) {
            output::warn(
                "the cluster id is suspect: if another cluster has the same id, these may be its volumes",
            );
        }
    }
    for warning in report::warnings(&plan) {
        output::warn(&warning);
    }
    if args.dry_run {
        print_manifests(&plan, format)?;
        return Ok(exit_code(&plan));
    }
    if plan.recoveries().next().is_some() && !globals.yes {
        consent::ask(globals, &report::question(&plan))?;
        // An answer can take hours, and a volume must never get a second PV.
        let fresh = Plan::new(&World::read(client).await?, &request)?;
        if !fresh.manifests().eq(plan.manifests()) {
            return Err(CHANGED.into());
        }
    }
    carry_out(&ApiServer::new(client.clone()), &mut plan).await;
    let report = Report::new(&plan);
    match format {
        Format::Json => output::print_json(&report)?,
        Format::Text if plan.items.is_empty() => eprintln!("No orphans to recover."),
        Format::Text => output::print(&report.text())?,
    }
    Ok(exit_code(&plan))
}

fn exit_code(plan: &Plan) -> ExitCode {
    let mut outcomes = plan.items.iter().map(|item| &item.outcome);
    let is_left = outcomes.any(|it| matches!(it, Outcome::Skipped(_) | Outcome::Failed(_)));
    ExitCode::from(u8::from(is_left))
}

fn print_manifests(plan: &Plan, format: Format) -> Result<(), Failure> {
    for skipped in report::skips(plan) {
        output::warn(&format!("skipping {skipped}"));
    }
    match format {
        Format::Json => {
            let items: Vec<_> = plan.manifests().collect();
            let list = json!({"apiVersion": "v1", "kind": "List", "items": items});
            Ok(output::print_json(&list)?)
        }
        Format::Text => Ok(plan
            .manifests()
            .try_for_each(|it| output::print_yaml(&it))?),
    }
}

/// Leaves in the plan what came of it. One volume that fails holds up no other.
async fn carry_out(server: &ApiServer, plan: &mut Plan) {
    let mut refusals = BTreeMap::new();
    for name in &plan.namespaces {
        let write = Write::create::<Namespace>("", plan::namespace(name));
        match server.perform(&write).await {
            Err(error) if !error.is_stale() => {
                refusals.insert(name.clone(), error.to_string());
            }
            _ => {}
        }
    }
    plan.namespaces.retain(|name| !refusals.contains_key(name));
    let refusals = &refusals;
    let work = stream::iter(&mut plan.items).for_each_concurrent(AT_ONCE, |item| async move {
        let Outcome::Recovered(recovery) = &item.outcome else {
            return;
        };
        let failure = match refusals.get(&recovery.namespace) {
            Some(refusal) => Some(refusal.clone()),
            None => create(server, recovery)
                .await
                .err()
                .map(|it| it.to_string()),
        };
        if let Some(failure) = failure {
            item.outcome = Outcome::Failed(failure);
        }
    });
    work.await;
}

/// The PV goes first, reserved for its claim. It ends the OrphanVolume, and so has all that the claim needs.
async fn create(server: &ApiServer, recovery: &Recovery) -> Result<(), ObjectError> {
    let volume = (recovery.volume.clone()).map(|it| Write::create::<PersistentVolume>("", it));
    let claim = (recovery.claim.clone()).map(|it| Write::create::<Claim>(&recovery.namespace, it));
    for write in volume.into_iter().chain(claim) {
        server.perform(&write).await?;
    }
    Ok(())
}
