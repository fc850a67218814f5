//! Whether to send a repair's call, and what came of it. Pure.

use std::time::Duration;

use serde_json::json;
use volwarden_shared::api::{Check, Finding, RepairState, RepairStatus};
use volwarden_shared::{Mode, Verb, Write};

use super::world::{Target, World};
use crate::runner::{Call, Chain, Effect, Event, Next, Plan};
use crate::volume::{Action, Doubt, Failure, Outcome};

/// For how long a call with no known outcome is given to show.
const SETTLE_TIME: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
enum Refusal {
    #[error("{0}")]
    Unread(String),
    #[error("Volwarden is in observe mode; set mode: enforce")]
    Observing,
    #[error(
        "a VirtualMachine has the disk, or may have it; `kubectl volwarden explain` on the claim says which"
    )]
    VmOwned,
    #[error("cluster {0:?} uses the volume too; look at it there first")]
    OtherCluster(String),
    #[error("a group snapshot is being cut of the volume; ask again when it has ended")]
    BeingCut,
    #[error("a Supervisor decides that flag itself")]
    Supervisor,
    #[error("its datastore does not have the disk")]
    NoDisk,
    #[error(
        "the VM is not one of this cluster's nodes, and may be a backup's; follow the finding's remedy"
    )]
    NotOurNode,
    #[error("the node still uses the volume, according to {0}")]
    InUse(String),
    #[error(
        "the node is not Ready, so what it has mounted is unknown; bring it back, or shut its VM down and detach the disk in vCenter"
    )]
    NotReady,
    #[error(
        "the node's VM has a snapshot or needs consolidation, so a detach would fail; see to that first"
    )]
    VmSnapshot,
    #[error("a task is running on the node's VM; ask again when it has ended")]
    VmBusy,
}

pub fn plan(world: &World) -> Plan<bool> {
    let finding = &world.finding;
    let running = finding
        .status
        .repair
        .as_ref()
        .filter(|it| it.state == RepairState::Running);
    let target = world.target.as_ref();
    if target.is_ok_and(|target| is_mended(finding.spec.check, target)) {
        return tell(
            world,
            RepairState::Done,
            "vCenter shows that the fault is gone".to_owned(),
        );
    }
    if let Some(running) = running {
        let is_over = |outcome: &Outcome| !outcome.as_ref().is_err_and(Failure::is_in_doubt);
        let is_settled = world.ended.as_ref().is_some_and(is_over) && target.is_ok();
        if !is_settled && !Doubt::new(running.time, SETTLE_TIME).has_arrived(world.now) {
            return Plan::in_order([], Next::Poll, false);
        }
        let message = match (&world.ended, target) {
            (Some(Err(failure)), _) => failure.to_string(),
            (_, Err(reason)) => format!("what came of the call cannot be read: {reason}"),
            _ => "the fault is still there; look at vCenter's tasks, and ask again".to_owned(),
        };
        return tell(world, RepairState::Failed, message);
    }
    match target
        .map_err(|why| Refusal::Unread(why.clone()))
        .and_then(|it| Ok((it, call(world, it)?)))
    {
        Err(refusal) => tell(world, RepairState::Refused, refusal.to_string()),
        Ok((target, (action, call))) => {
            let intent = status(world, RepairState::Running, format!("trying to {action}"));
            let effects = [intent.into(), Effect::Call(target.vcenter.clone(), call)];
            Plan::in_order(
                [Chain::new(Some(&target.id), action, effects)],
                Next::Again,
                true,
            )
        }
    }
}

fn is_mended(check: Check, target: &Target) -> bool {
    let machine = target.node.as_ref().and_then(|node| node.machine.as_ref());
    match check {
        Check::DiesWithVm => target
            .disk
            .as_ref()
            .is_some_and(|it| it.keep_after_delete_vm),
        _ => machine.is_some_and(|it| !it.volumes.contains(&target.id)),
    }
}

fn call(world: &World, target: &Target) -> Result<(Action, Call), Refusal> {
    let refuse_if = |condition: bool, refusal| if condition { Err(refusal) } else { Ok(()) };
    refuse_if(world.mode == Mode::Observe, Refusal::Observing)?;
    refuse_if(target.is_vms, Refusal::VmOwned)?;
    refuse_if(target.is_being_cut, Refusal::BeingCut)?;
    let id = target.id.clone();
    if world.finding.spec.check == Check::DiesWithVm {
        refuse_if(target.is_supervisors, Refusal::Supervisor)?;
        refuse_if(target.disk.is_none(), Refusal::NoDisk)?;
        return Ok((
            Action::KeepAfterDeleteVm,
            Call::KeepAfterDeleteVm(id, target.datastore_url.clone()),
        ));
    }
    let node = target.node.as_ref().ok_or(Refusal::NotOurNode)?;
    let machine = node
        .machine
        .as_ref()
        .filter(|it| it.vcenter == target.vcenter);
    let machine = machine.ok_or(Refusal::NotOurNode)?;
    target
        .other_cluster
        .clone()
        .map_or(Ok(()), |it| Err(Refusal::OtherCluster(it)))?;
    node.user
        .clone()
        .map_or(Ok(()), |it| Err(Refusal::InUse(it)))?;
    refuse_if(!node.is_ready, Refusal::NotReady)?;
    refuse_if(
        !machine.snapshots.is_empty() || machine.needs_consolidation,
        Refusal::VmSnapshot,
    )?;
    refuse_if(machine.is_busy, Refusal::VmBusy)?;
    Ok((
        Action::DetachThroughCns,
        Call::Detach(id, machine.moref.clone()),
    ))
}

fn tell(world: &World, state: RepairState, message: String) -> Plan<bool> {
    let event = match state {
        RepairState::Done => Event::normal(&world.finding, "Repaired", &message),
        _ => Event::warning(&world.finding, "NotRepaired", &message),
    };
    let effects: [Effect; 2] = [status(world, state, message).into(), event.into()];
    Plan::in_order(
        [Chain::new(None, Action::Report, effects)],
        Next::Rest,
        false,
    )
}

/// It takes the request in the same write, so that no request is acted on twice.
fn status(world: &World, state: RepairState, message: String) -> Write {
    let repair = RepairStatus {
        state,
        message,
        time: world.now,
    };
    let patch = json!({"spec": {"repair": false}, "status": {"repair": repair}});
    Write::if_unchanged::<Finding>(&world.finding.metadata, Verb::Patch(patch))
}

#[cfg(test)]
mod tests;
