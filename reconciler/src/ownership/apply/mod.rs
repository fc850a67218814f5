//! Carries a plan out. It decides nothing, and notes each failure for the next plan to see.

mod machine;
mod record;
mod volume;

use std::ops::ControlFlow;

use futures::future::join_all;
use jiff::Timestamp;
use tracing::{debug, warn};
use volwarden_shared::{
    ObjectError, conditions,
    markers::attachment::UNLISTED_DISK,
    views::{Attachment, AttachmentStatus},
};
use volwarden_vsphere::{self as vsphere, FaultKind};

pub(super) use self::volume::step;
use super::{
    Job,
    observe::Scene,
    refusals::{Failure, Refusals},
    step::{Action, Mark, Plan},
};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Cluster(#[from] ObjectError),
    #[error(transparent)]
    Vcenter(#[from] vsphere::Error),
    #[error("{0} is gone")]
    Gone(String),
    #[error("the world has changed since it was read")]
    Outdated,
}

impl Error {
    /// `None` when nothing is wrong but that the plan was made from an older world.
    fn failure(&self) -> Option<Failure> {
        let (message, definite) = match self {
            Self::Outdated => return None,
            Self::Cluster(error) if error.is_stale() => return None,
            Self::Vcenter(error) if error.is(&FaultKind::ConcurrentAccess) => return None,
            Self::Vcenter(error) => (
                error.summary(),
                !matches!(error, vsphere::Error::Unknown(_)),
            ),
            // The write may have come after a call, or have been applied after all.
            Self::Cluster(_) => (self.to_string(), false),
            Self::Gone(_) => (self.to_string(), true),
        };
        Some(Failure { message, definite })
    }
}

/// Breaks when something failed that no plan can see, so that only waiting can help.
pub(super) async fn plan(
    job: &Job,
    scene: &Scene,
    plan: Plan,
    refusals: &mut Refusals,
) -> ControlFlow<()> {
    let mut flow = ControlFlow::Continue(());
    let mut steps = plan.steps;
    if let Some((attachment, status)) = scene.world.attachment.as_ref().zip(plan.report) {
        let reported = outcome("report", report(job, attachment, &status).await);
        if reported != Some(Ok(())) {
            steps.retain(|(_, step)| !step.follows_report());
        }
        if matches!(reported, Some(Err(_))) {
            flow = ControlFlow::Break(());
        }
    }

    let running = steps.iter().filter_map(|(id, step)| {
        let volume = scene.world.volumes.iter().find(|volume| volume.id == *id)?;
        Some(async move {
            (
                id,
                step.action(),
                volume::step(job, scene, volume, step).await,
            )
        })
    });
    for (id, action, done) in join_all(running).await {
        if let Some(outcome) = outcome(&format!("{action} ({id})"), done) {
            refusals.note(Some(id), action, outcome, Timestamp::now());
        }
    }
    if let Some(change) = &plan.change
        && let Some(outcome) = outcome("change the VM", machine::change(job, scene, change).await)
    {
        refusals.note_change(change, &outcome, Timestamp::now());
    }
    for mark in &plan.marks {
        match (mark, outcome("change markers", self::mark(job, mark).await)) {
            (Mark::Vm(_), Some(outcome)) => {
                refusals.note(None, Action::MarkVm, outcome, Timestamp::now());
            }
            (_, Some(Err(_))) => flow = ControlFlow::Break(()),
            _ => {}
        }
    }
    flow
}

/// Logs a failure. `None` means that the work was overtaken, and counts as neither done nor failed.
fn outcome(what: &str, done: Result<(), Error>) -> Option<Result<(), Failure>> {
    let Err(error) = done else {
        return Some(Ok(()));
    };
    let failure = error.failure();
    if failure.is_some() {
        warn!(%error, "could not {what}");
    } else {
        debug!(%error, "did not {what}; looking again");
    }
    failure.map(Err)
}

async fn report(
    job: &Job,
    attachment: &Attachment,
    status: &AttachmentStatus,
) -> Result<(), Error> {
    let stored = job
        .attachments
        .live
        .replace_status(&attachment.metadata, status)
        .await?;
    let changed = |kind| {
        let before = conditions::find(&attachment.status.conditions, kind);
        conditions::find(&status.conditions, kind).filter(|after| before != Some(after))
    };
    if let Some(unlisted) = changed(UNLISTED_DISK) {
        job.context
            .events
            .warning(&stored, UNLISTED_DISK, &unlisted.message);
    }
    match changed("Ready") {
        Some(ready) if ready.holds() && !status.volumes.is_empty() => {
            job.context.events.normal(
                &stored,
                "NodeVmBatchAttachSucceeded",
                "the VM has the volumes that it asks for",
            );
        }
        Some(ready) if ready.reason == "Failed" => {
            job.context
                .events
                .warning(&stored, "NodeVmBatchAttachFailed", &ready.message);
        }
        _ => {}
    }
    Ok(())
}

async fn mark(job: &Job, mark: &Mark) -> Result<(), Error> {
    Ok(match mark {
        Mark::Vm(patch) => job.vms.live.mark(patch).await.map(drop),
        Mark::Attachment(patch) => job.attachments.live.mark(patch).await.map(drop),
        Mark::Snapshot(patch) => job.snapshots.live.mark(patch).await.map(drop),
    }?)
}
