//! A move that has begun is followed to its end. The disk, and not the call's reply, says how it went (S5).

use jiff::{SignedDuration, Timestamp};
use volwarden_shared::api::{MoveReason as Reason, MoveStatus};
use volwarden_vsphere::{Error, FaultKind, Fcd, Unknown, VolumeId};

use super::step::Step;
use crate::jobs::moves::verdict::Verdict;
use crate::jobs::moves::world::{PAUSE, Whereabouts, World};
use crate::runner::Call;
use crate::volume::{Action, Doubt, Failure, is_long};

/// After this, the checks are out of date.
const SENT_WITHIN: SignedDuration = SignedDuration::from_secs(30);
/// A busy VM gives the same fault as anything else, but at once. A copy that failed later is not repeated.
const REFUSED_WITHIN: SignedDuration = SignedDuration::from_mins(1);
const MOST_REFUSALS: u32 = 4;
/// A passing fault may look like a lasting one, and a disk that lacks its flag dies with its VM.
const MOST_REFUSED_RESTORES: u32 = 3;

pub fn send(world: &World) -> Step {
    let status = &world.object.status;
    if world.object.metadata.is_terminating() || age(world, status.started_at) > SENT_WITHIN {
        return retry(status, "the call was not sent");
    }
    let call = Call::Relocate {
        volume: id(status),
        target_url: status.to.url.clone(),
        policy_id: Some(status.policy_id.clone()).filter(|it| !it.is_empty()),
    };
    Step::Call(Action::Relocate, call)
}

pub fn running(world: &World, progress: Option<u8>) -> Step {
    let mut status = world.object.status.clone();
    status.progress = progress.or(status.progress);
    Step::report(&status, Verdict::copying(&status))
}

pub fn conclude(world: &World, seen: Result<&Whereabouts, &String>) -> Step {
    let status = &world.object.status;
    let wait = |message: String| {
        let reason = status
            .copied_at
            .map_or(Reason::OutcomeUnknown, |_| Reason::WaitingForCns);
        Step::report(status, Verdict::new(reason, message))
    };
    let seen = match seen {
        Ok(seen) => seen,
        Err(cause) => {
            return wait(format!(
                "vCenter cannot show the disk, and will be asked again: {cause}. If a datastore is gone for good, \
                 delete this move and remove its finalizer"
            ));
        }
    };
    if let Some(disk) = seen.on_target.as_ref().filter(|_| !seen.is_on_source) {
        // A task locks the volume and its VM to its end, which may come after the disk's arrival.
        return suspect_task(world, seen).map_or_else(|| arrived(world, seen, disk), wait);
    }
    if world.object.is_copying()
        && let Some(message) = doubt(world, seen)
    {
        return wait(message);
    }
    let to = &status.to.name;
    let (reason, message) = match (&seen.elsewhere, &seen.entry) {
        _ if seen.is_on_source && seen.on_target.is_some() && has_succeeded(world) => {
            return wait(format!(
                "both datastores list the disk; if that lasts, {}",
                rebuild(status)
            ));
        }
        _ if seen.is_on_source && world.object.is_copying() => return stayed(world),
        // It was found there between two reads.
        (Some(place), _) if place == to => return wait("the disk has just arrived".to_owned()),
        (None, None) if !seen.is_on_source => (
            Reason::VolumeNotFound,
            "the volume was deleted during the move".to_owned(),
        ),
        (None, Some(_)) if !seen.is_on_source => (
            Reason::DiskNotFound,
            format!(
                "no datastore lists the disk; look for its files, and {}",
                rebuild(status)
            ),
        ),
        (place, _) => (
            Reason::VcenterRefused,
            format!(
                "somebody else has moved the disk to datastore {:?}; make another move if it belongs on {to:?}",
                place.as_ref().unwrap_or(&status.from.name)
            ),
        ),
    };
    Step::report(status, Verdict::new(reason, message))
}

fn has_succeeded(world: &World) -> bool {
    matches!(world.memory.ended.get(&Action::Relocate), Some((Ok(_), _)))
}

fn last_call(world: &World) -> Doubt {
    let ended = world.memory.ended.get(&Action::Relocate).map(|(_, at)| *at);
    let started = world.object.status.started_at.unwrap_or_default();
    let sent_by = ended.unwrap_or(started.max(world.leading_since));
    Doubt::new(sent_by, world.settings.settle_time)
}

/// What to wait for, while the call may still be on its way or running.
fn doubt(world: &World, seen: &Whereabouts) -> Option<String> {
    // After a success, the catalogs get as long to show it.
    if !(world.memory.is_in_doubt() || has_succeeded(world)) {
        None
    } else if !last_call(world).has_arrived(seen.read_at) {
        Some("waiting to see what became of the call".to_owned())
    } else {
        suspect_task(world, seen)
    }
}

fn suspect_task(world: &World, seen: &Whereabouts) -> Option<String> {
    let task = &last_call(world).suspect(&seen.tasks)?.id.id;
    Some(format!(
        "vCenter's task {task} may be the move; let it end, or cancel it in vCenter"
    ))
}

/// Nothing is running, and the disk is where it was.
fn stayed(world: &World) -> Step {
    let status = &world.object.status;
    let (cause, may_pass) = match world.memory.ended.get(&Action::Relocate).map(|it| &it.0) {
        Some(Ok(_)) => ("vCenter reported success".to_owned(), true),
        Some(Err(Failure::Vcenter(error))) if error.is(&FaultKind::NoPermission) => {
            return Step::report(status, error.clone().into());
        }
        // Somebody may have cancelled it.
        Some(Err(it @ Failure::Vcenter(Error::Unknown(Unknown::Interrupted(_))))) => {
            (it.to_string(), false)
        }
        Some(Err(it @ Failure::Vcenter(Error::Unknown(Unknown::TaskUnnamed(_))))) => {
            (it.to_string(), true)
        }
        Some(Err(it @ Failure::Vcenter(Error::Refused(_)))) => (
            it.to_string(),
            age(world, status.started_at) < REFUSED_WITHIN,
        ),
        Some(Err(failure)) => return retry(status, &failure.to_string()),
        None => return retry(status, "the reconciler was restarted"),
    };
    if may_pass && status.attempts < MOST_REFUSALS {
        return retry(status, &cause);
    }
    let message = format!(
        "the disk is still on datastore {:?}: {cause}; see the task in vCenter, then make another move",
        status.from.name
    );
    Step::report(status, Verdict::new(Reason::VcenterRefused, message))
}

fn retry(status: &MoveStatus, cause: &str) -> Step {
    let message = format!("the disk has not moved, and it will be tried again: {cause}");
    Step::report(status, Verdict::new(Reason::Retrying, message))
}

fn arrived(world: &World, seen: &Whereabouts, disk: &Fcd) -> Step {
    let mut status = world.object.status.clone();
    let (to, url) = (status.to.name.clone(), status.to.url.clone());
    // First, since the disk now dies with its VM, and the VM's next move would make the call fail.
    let flag = Action::KeepAfterDeleteVm;
    let mut lost = None;
    if status.keep_after_delete_vm && !disk.keep_after_delete_vm {
        match restore(
            world,
            flag,
            Call::KeepAfterDeleteVm(id(&status), url.clone()),
        ) {
            Ok(step) => return step,
            Err(cause) => {
                lost = Some(format!(
                    "its flag keepAfterDeleteVm ({cause}); repair the audit's dies-with-vm finding"
                ));
            }
        }
    }
    let copied_at = *status.copied_at.get_or_insert(world.now);
    match &seen.entry {
        Some(entry) if entry.datastore_url != url => {
            let mut message = format!("the disk is on datastore {to:?}, and CNS has yet to say so");
            if is_long(copied_at, world.now) {
                message = format!("{message}; {}", rebuild(&status));
            }
            return Step::report(&status, Verdict::new(Reason::WaitingForCns, message));
        }
        Some(entry)
            if !status.policy_id.is_empty()
                && entry.policy_id.as_ref() != Some(&status.policy_id) =>
        {
            let call = Call::SetPolicy {
                volume: id(&status),
                datastore_url: url,
                policy_id: status.policy_id.clone(),
            };
            match restore(world, Action::RestorePolicy, call) {
                Ok(step) => return step,
                Err(cause) => {
                    lost = lost.or(Some(format!(
                        "its storage policy {} ({cause}); apply the policy in vCenter",
                        status.policy_id
                    )));
                }
            }
        }
        Some(_) => {}
        None => status
            .warnings
            .push("CNS has lost the volume; a full sync registers it again".to_owned()),
    }
    let verdict = match lost {
        Some(lost) => Verdict::new(
            Reason::NotRestored,
            format!("the disk is on datastore {to:?}, and lost {lost}"),
        ),
        None => Verdict::new(
            Reason::Moved,
            format!(
                "the volume went from datastore {:?} to {to:?}",
                status.from.name
            ),
        ),
    };
    Step::report(&status, verdict)
}

/// Both calls are safe to repeat. Gives the cause once there is no more to try.
fn restore(world: &World, action: Action, call: Call) -> Result<Step, String> {
    let Some((outcome, at)) = world.memory.ended.get(&action) else {
        return Ok(Step::Call(action, call));
    };
    let waited = age(world, Some(*at)).unsigned_abs();
    let is_hopeless = world.memory.refusals.get(&action) >= Some(&MOST_REFUSED_RESTORES);
    let cause = match outcome {
        Ok(_) if waited > world.settings.settle_time => {
            return Err("vCenter ignored the call".to_owned());
        }
        Ok(_) => "vCenter has yet to show it".to_owned(),
        Err(Failure::Vcenter(error)) if error.is(&FaultKind::NoPermission) => {
            return Err(error.summary());
        }
        Err(failure) if is_hopeless => return Err(failure.to_string()),
        Err(_) if waited > PAUSE => return Ok(Step::Call(action, call)),
        Err(failure) => failure.to_string(),
    };
    let message = format!("the disk has moved, and it remains to {action}: {cause}");
    Ok(Step::report(
        &world.object.status,
        Verdict::new(Reason::Restoring, message),
    ))
}

fn rebuild(status: &MoveStatus) -> String {
    let (from, to) = (&status.from.name, &status.to.name);
    format!("have the catalogs of {from:?} and {to:?} rebuilt with `govc disk.ls -R -ds NAME`")
}

fn id(status: &MoveStatus) -> VolumeId {
    status.volume_id.as_str().into()
}

fn age(world: &World, then: Option<Timestamp>) -> SignedDuration {
    world.now.duration_since(then.unwrap_or_default())
}
