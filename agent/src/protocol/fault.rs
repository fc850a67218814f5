//! Why an attempt is void, in words for the group's error.

use std::time::Duration;

use volwarden_shared::api::{FaultReason, FreezeFault};

/// `handle` is empty for a fault of the whole node.
pub(crate) fn fault_of(
    handle: &str,
    reason: FaultReason,
    message: impl Into<String>,
) -> FreezeFault {
    FreezeFault {
        reason,
        volume_handle: handle.to_owned(),
        message: message.into(),
    }
}

pub(super) fn fault(reason: FaultReason, message: &str) -> FreezeFault {
    fault_of("", reason, message)
}

pub(super) fn deadline_passed(timeout: Duration) -> FreezeFault {
    let message = format!(
        "the node thawed at its deadline, after {timeout:?}: raise the class's freezeTimeout if the \
         cuts are slow, or see why the reconciler or the API server did not answer"
    );
    fault(FaultReason::DeadlinePassed, &message)
}

pub(super) fn interrupted() -> FreezeFault {
    let message = "the node's agent was stopped or restarted, or did not prepare this attempt: \
                   if this recurs, see why its Pod restarts";
    fault(FaultReason::Interrupted, message)
}

pub(super) fn no_watchdog() -> FreezeFault {
    let message = "the node's watchdog is not running, or does not answer: \
                   see the log of the container watchdog in the agent's Pod";
    fault(FaultReason::NoWatchdog, message)
}

pub(super) fn thawed_by_other(handle: &str) -> FreezeFault {
    let message = "someone else thawed the file system during the cuts: \
                   remove any hook that runs fsfreeze on it, or use a class without consistency";
    fault_of(handle, FaultReason::ThawedByOther, message)
}
