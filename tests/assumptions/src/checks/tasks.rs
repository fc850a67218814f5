//! Sessions and tasks.

use volwarden_vsphere::wire::Xml;
use volwarden_vsphere::{Error, FaultKind, MoRef, Unknown, UnregisterSupport, VolumeId};

use super::{Check, Feature};
use crate::check::{Answer, Finding, Seen, Stop, require, way};
use crate::lab::{Lab, random_uuid};
use crate::scaffold::{at, filter};

pub const CHECKS: &[Check] = &[
    Check::new(
        "api-version",
        |lab| Box::pin(api_version(lab)),
        "`/sdk/vsanServiceVersions.xml` names a version that `/sdk` and `/vsanHealth` accept",
    )
    .risks(Feature::Everything, "Nothing works"),
    Check::new(
        "unknown-method",
        |lab| Box::pin(unknown_method(lab)),
        "`/vsanHealth` answers a method that it lacks with `InvalidRequest` or `MethodNotFound`",
    )
    .risks(Feature::Ownership, "Nothing is transferred")
    .detects(&["methodNotFound"]),
    Check::new(
        "task-later-session",
        |lab| Box::pin(later_session(lab)),
        "A task and its CNS result can be read from a later session of the same user. If not, Volwarden looks again",
    ),
    Check::new(
        "task-listed",
        |lab| Box::pin(listed(lab)),
        "CNS tasks are in `TaskManager.recentTask`, with their user, and `cns` in their name or description id",
    )
    .risks(Feature::Writes, "After a crash, a running call can be taken for finished"),
    Check::new(
        "task-updates",
        |lab| Box::pin(updates(lab)),
        "`WaitForUpdatesEx` gives a task's whole `info`, with its CNS result. If not, Volwarden polls",
    ),
    Check::new(
        "task-on-vm",
        |lab| Box::pin(on_vm(lab)),
        "A VM's `recentTask` lists another session's tasks",
    )
    .risks(Feature::Ownership, "A VM may be read in the middle of a change"),
    Check::new(
        "task-outcome",
        |lab| Box::pin(outcome(lab)),
        "A reconfigure that took effect ends in success, or in a fault of a lost host",
    )
    .risks(Feature::Ownership, "Work that was done is taken for refused")
    .detects(&["hostLostAfterWork"]),
];

async fn api_version(lab: &mut Lab<'_>) -> Finding {
    lab.client.ping().await.tested()?;
    lab.client.volume(&random_uuid().into()).await.tested()?;
    Ok(Seen::Holds)
}

async fn unknown_method(lab: &mut Lab<'_>) -> Finding {
    if lab.client.unregister_support().await.tested()? == UnregisterSupport::TwoPhase {
        return Err(Stop::Skipped(
            "this vCenter has every method that is asked for",
        ));
    }
    match lab.client.pending_unregisters().await {
        Err(error) if error.is(&FaultKind::MethodUnknown) => Ok(way(
            error.fault().is_some_and(|it| it.name == "MethodNotFound"),
            "MethodNotFound",
            "InvalidRequest",
        )),
        other => other
            .tested()
            .and(Err(Stop::Fails("the method comes and goes"))),
    }
}

async fn later_session(lab: &mut Lab<'_>) -> Finding {
    let (id, task) = cns_task(lab).await?;
    lab.client.logout().await;
    match lab.client.await_task(&task).await {
        Ok(result) if result.as_ref().is_some_and(|it| it.id == id) => Ok(Seen::Way("it can")),
        Ok(_) => Ok(Seen::Way("the task can be read, but not its result")),
        Err(Error::Unknown(Unknown::TaskVanished { .. })) => Ok(Seen::Way("the task is gone")),
        Err(error) => Err(error.into()),
    }
}

async fn listed(lab: &mut Lab<'_>) -> Finding {
    let (_, task) = cns_task(lab).await?;
    is_recognisable(lab, &task).await
}

/// The task has ended, since one of a few milliseconds cannot be caught running. vCenter lists both kinds.
pub async fn is_recognisable(lab: &mut Lab<'_>, task: &MoRef) -> Finding {
    let manager = lab.scaffold.manager("taskManager")?;
    let recent = lab.scaffold.references(&manager, "recentTask").await?;
    require(recent.contains(task), "the task is not listed")?;
    let info = lab.scaffold.property(task, "info").await?;
    let field = |path| Some(at(info.as_ref()?.element(), path)?.text().to_lowercase());
    let names = [field(&["descriptionId"]), field(&["name"])];
    let is_of_cns = names.iter().flatten().any(|name| name.contains("cns"));
    require(is_of_cns, "the task's names do not say that it is of CNS")?;
    let ours = lab.client.about().await?.user.to_lowercase();
    let is_ours = field(&["reason", "userName"]).is_none_or(|user| user == ours);
    require(is_ours, "the task is another user's")?;
    Ok(Seen::Holds)
}

async fn updates(lab: &mut Lab<'_>) -> Finding {
    let (_, task) = cns_task(lab).await?;
    let scaffold = &mut *lab.scaffold;
    let shared = scaffold.manager("propertyCollector")?;
    let announced = async {
        let own = (scaffold.create("CreatePropertyCollector", &shared, Xml::new())).await?;
        let arguments = Xml::new()
            .nest("spec", filter(&task, "info"))
            .text("partialUpdates", false);
        scaffold.call("CreateFilter", &own, arguments).await?;
        let options = Xml::new().nest("options", Xml::new().text("maxWaitSeconds", 10));
        scaffold.call("WaitForUpdatesEx", &own, options).await
    };
    let reply = match announced.await {
        Err(Error::Refused(_)) => return Ok(Seen::Way("it refuses")),
        reply => reply?,
    };
    let info = at(
        reply.element(),
        &["returnval", "filterSet", "objectSet", "changeSet", "val"],
    );
    let result = info.and_then(|info| at(info, &["result", "volumeResults"]));
    Ok(way(result.is_some(), "it does", "it leaves the result out"))
}

async fn on_vm(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    let version = lab.read(&vm).await?.change_version;
    let (client, tasks) = lab.client.telling_of_tasks();
    let changed = client.advance_change_version(&vm, &version).await;
    changed.unless_interrupted()?;
    let recent = lab.scaffold.references(&vm, "recentTask").await?;
    let is_listed = tasks.borrow().iter().any(|task| recent.contains(task));
    require(is_listed, "the task is not listed")?;
    Ok(Seen::Holds)
}

async fn outcome(lab: &mut Lab<'_>) -> Finding {
    let vm = lab.vm().await?;
    let version = lab.read(&vm).await?.change_version;
    let changed = lab.client.advance_change_version(&vm, &version).await;
    let took_effect = lab.read(&vm).await?.change_version != version;
    match changed {
        Ok(()) => Ok(Seen::Way("it ends in success")),
        Err(Error::Unknown(Unknown::Interrupted(_))) if took_effect => Ok(Seen::Way(
            "it took effect, and ended in a fault of a lost host",
        )),
        Err(error @ Error::Refused(_)) if took_effect => Err(Stop::Refused(error)),
        Err(error) => Err(error.into()),
    }
}

/// A task of the product's that has ended, of the kind that it looks for after a crash.
async fn cns_task(lab: &mut Lab<'_>) -> Result<(VolumeId, MoRef), Stop> {
    let id = lab.volume().await?;
    let (client, tasks) = lab.client.telling_of_tasks();
    client.remove_keeping_disk(&id).await?;
    let task = tasks.borrow().clone();
    Ok((id, task.ok_or(Stop::Blocked("the call started no task"))?))
}
