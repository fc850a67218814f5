//! What must happen once the faults stop.

use std::time::Duration;

use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};

use super::Context;
use crate::{
    Result, Sandbox,
    stand_ins::json::Json,
    tenant::{Action, Manifests, Tenant},
};

const PATIENCE: Duration = Duration::from_mins(3);
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than the reconciler's poll and settle times together.
const REST: Duration = Duration::from_secs(6);

/// Gives what did not settle. Everything must first come to rest as the users left it, and stay silent. Then they
/// delete their VMs, and every disk must come back to CNS.
pub(super) async fn settle(context: &Context<'_>) -> Result<Vec<String>> {
    let Context {
        sandbox,
        history,
        tenants,
        ..
    } = context;
    sandbox.clear_faults().await?;
    history.note("everyone", "the faults stop, and the groups are deleted");
    // A group's snapshots rightly keep a volume from its VM, and a claim from being deleted.
    delete_all(tenants, |manifests| &manifests.groups, Action::DeleteGroup).await?;
    let mut unsettled = wait_for(tenants).await?;
    if unsettled.is_empty() {
        unsettled = restless(sandbox).await?;
    }
    if unsettled.is_empty() {
        history.note("everyone", "the VMs are deleted");
        delete_all(tenants, |manifests| &manifests.vms, Action::DeleteVm).await?;
        unsettled = wait_for(tenants).await?;
    }
    for tenant in tenants {
        tenant.lock().await.audit().await?;
    }
    Ok(unsettled)
}

async fn delete_all(
    tenants: &[Mutex<Tenant>],
    kind: fn(&Manifests) -> &Value,
    delete: fn(String) -> Action,
) -> Result {
    for tenant in tenants {
        let mut tenant = tenant.lock().await;
        tenant.audit().await?;
        for object in kind(&tenant.manifests().await?).items() {
            tenant.must(&delete(object.name().to_owned())).await?;
        }
    }
    Ok(())
}

async fn wait_for(tenants: &[Mutex<Tenant>]) -> Result<Vec<String>> {
    let deadline = Instant::now() + PATIENCE;
    let mut unsettled = Vec::new();
    for tenant in tenants {
        let mut problems = tenant.lock().await.unsettled().await?;
        while !problems.is_empty() && Instant::now() < deadline {
            sleep(POLL_INTERVAL).await;
            problems = tenant.lock().await.unsettled().await?;
        }
        let user = tenant.lock().await.namespace().name().to_owned();
        unsettled.extend(problems.iter().map(|problem| format!("{user}: {problem}")));
    }
    Ok(unsettled)
}

/// Waits for a stretch with no write to Kubernetes or vCenter, and gives the last writes if none comes.
async fn restless(sandbox: &Sandbox) -> Result<Vec<String>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let (seen, mark) = (
            sandbox.proxy().writes().len(),
            sandbox.vcenter().mark().await?,
        );
        sleep(REST).await;
        let objects = sandbox.proxy().writes().into_iter().skip(seen);
        let objects = objects
            .filter(|write| write.resource != "fullsyncs" && !write.ends_an_audit())
            .map(|write| format!("{} {}/{}", write.resource, write.namespace, write.name));
        let calls = sandbox.vcenter().writes(mark).await?.into_iter();
        let calls = calls.map(|call| format!("{} {:?}", call.method, call.volumes));
        let mut writes: Vec<_> = objects
            .chain(calls)
            .map(|what| format!("it keeps writing {what}"))
            .collect();
        if writes.is_empty() || Instant::now() > deadline {
            writes.sort();
            writes.dedup();
            return Ok(writes);
        }
    }
}
