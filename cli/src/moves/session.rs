//! Asks for a batch's moves and waits for them, which may take hours.

use std::{
    future::pending,
    process,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::Client;
use volwarden_shared::{
    ApiServer, Meta, ObjectError, Write, api::VolumeMove, markers::moves::BATCH, sha256,
};

use super::{
    batch::{Batch, Conflicts, Request},
    meter::{Meter, summary},
    options::Options,
};
use crate::{
    Failure, Globals, output,
    progress::Progress,
    release::{self, Component},
};

/// How long to wait with no sign that a reconciler is at work. One takes over from another sooner.
const PATIENCE: Duration = Duration::from_mins(2);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error(transparent)]
    Kubernetes(#[from] ObjectError),
    #[error(transparent)]
    Conflicts(#[from] Conflicts),
    #[error(
        "this cluster has no VolumeMove kind; install or upgrade Volwarden's chart, or check --context"
    )]
    NotInstalled,
    #[error("no reconciler is running; `kubectl volwarden doctor` says why")]
    Unattended,
    #[error("Volwarden is in observe mode, and moves nothing; set the chart value mode=enforce")]
    Observing,
    #[error(
        "nothing has happened for two minutes ({0}); remove any cause that is named above, or run `kubectl volwarden doctor`"
    )]
    Stalled(String),
    #[error("the time is up")]
    TimedOut,
    #[error("interrupted")]
    Interrupted,
}

pub(super) struct Session {
    pub client: Client,
    pub server: ApiServer,
    pub meter: Meter,
}

/// One wait, which lasts for as long as a reconciler is at work.
pub(super) struct Wait {
    progress: Progress,
    at_work: Instant,
}

impl Wait {
    pub fn start() -> Self {
        Self {
            progress: Progress::start(),
            at_work: Instant::now(),
        }
    }
}

/// For an error that comes before the first write.
pub(super) fn unchanged(cause: impl Into<Failure>) -> Failure {
    format!("nothing was changed: {}", cause.into()).into()
}

/// The same for the same real command, so that it covers the moves of every run. A dry run's is fresh.
pub(super) fn label(options: &Options, command: &str, subject: &str) -> String {
    if options.dry_run {
        let fresh = format!("{} {}", Timestamp::now(), process::id());
        format!("dry-run-{}", sha256(&fresh, 10))
    } else {
        format!("{command}-{}", sha256(subject, 10))
    }
}

/// Runs `work` until it ends, the time is up or the user presses Ctrl-C.
pub(super) async fn until_stopped<T>(
    timeout: Duration,
    work: impl Future<Output = Result<T, Failure>>,
) -> Result<T, Failure> {
    let deadline = async {
        if timeout.is_zero() {
            pending::<()>().await;
        }
        tokio::time::sleep(timeout).await;
    };
    tokio::select! {
        biased;
        Ok(()) = tokio::signal::ctrl_c() => Err(Error::Interrupted.into()),
        () = deadline => Err(Error::TimedOut.into()),
        done = Box::pin(work) => done,
    }
}

impl Session {
    /// A request that nobody takes would be carried out whenever a reconciler next starts, so one must run.
    pub async fn open(globals: &Globals, options: &Options) -> Result<Self, Failure> {
        let client = globals.connect().await?;
        let server = ApiServer::new(client.clone());
        let version = server.objects::<VolumeMove>().version().await?;
        version.ok_or(Error::NotInstalled)?;
        match release::reconcilers(&client).await? {
            Some(all) if are_down(&all) => Err(unchanged(Error::Unattended)),
            Some(all) if !options.dry_run && all.iter().all(Component::observes) => {
                Err(unchanged(Error::Observing))
            }
            _ => Ok(Self {
                client,
                server,
                meter: Meter::start(),
            }),
        }
    }

    pub async fn moves(&self) -> Result<Vec<VolumeMove>, ObjectError> {
        self.server.objects().list("").await
    }

    /// Has RBAC and admission judge each kind of write that the batch may make, and `more`.
    pub async fn rehearse(&self, batch: &Batch, more: Option<Write>) -> Result<(), ObjectError> {
        let sample = Meta {
            name: batch.label.clone(),
            ..Meta::default()
        };
        let (creation, server) = (batch.creation(&sample.name), self.server.clone().dry_run());
        for write in [creation, deletion(&sample)].into_iter().chain(more) {
            match server.perform(&write).await {
                Err(error) if !error.is_stale() => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }

    /// Returns once every move of the batch has ended.
    pub async fn follow(&mut self, batch: &mut Batch) -> Result<(), Error> {
        let mut wait = Wait::start();
        while !batch.is_done() {
            let (before, all) = (batch.done(), self.moves().await);
            let all = self.tolerate(all)?;
            let requests = all.as_deref().map(|all| batch.advance(all)).transpose()?;
            self.submit(batch, requests.unwrap_or_default()).await?;
            if batch.is_done() {
                break;
            }
            self.meter.show_batch(batch);
            let is_at_work = batch.done() > before || all.is_some() && batch.is_taken_up();
            self.pause(&mut wait, is_at_work, &summary(batch)).await?;
        }
        Ok(())
    }

    async fn submit(&mut self, batch: &mut Batch, requests: Vec<Request>) -> Result<(), Error> {
        for Request { item, writes } in requests {
            let made = async {
                let mut made = Meta::default();
                for write in &writes {
                    made = self.server.perform(write).await?;
                }
                Ok::<_, ObjectError>(made)
            };
            match made.await {
                Ok(made) => batch.created(item, made),
                Err(error) if error.is_stale() => {}
                failed => return self.tolerate(failed).map(drop),
            }
        }
        Ok(())
    }

    /// `None` for a failure that may pass, since the API server may restart during so long a wait.
    pub fn tolerate<T>(&mut self, answer: Result<T, ObjectError>) -> Result<Option<T>, Error> {
        let may_pass = |error: &ObjectError| match error.status() {
            Some(status) => status.code == 429 || status.code >= 500,
            None => !matches!(error, ObjectError::NotServed { .. }),
        };
        match answer {
            Err(error) if may_pass(&error) => {
                self.meter.say(&format!("Trying again: {error}"));
                Ok(None)
            }
            answer => Ok(Some(answer?)),
        }
    }

    /// Between two looks. It fails once there has been no sign of work for [`PATIENCE`].
    pub async fn pause(
        &mut self,
        wait: &mut Wait,
        is_at_work: bool,
        awaited: &str,
    ) -> Result<(), Error> {
        wait.progress.pause().await;
        let reconcilers = release::reconcilers(&self.client).await;
        if matches!(reconcilers, Ok(Some(all)) if are_down(&all)) {
            self.meter.say("No reconciler is running.");
        } else if is_at_work {
            wait.at_work = Instant::now();
        }
        if wait.at_work.elapsed() >= PATIENCE {
            return Err(Error::Stalled(awaited.to_owned()));
        }
        Ok(())
    }

    /// Clears the meter, and the moves of a dry run.
    pub async fn close(&self, batch: &Batch) {
        self.meter.erase();
        let delete = async {
            let is_own = |it: &&VolumeMove| it.metadata.label(BATCH) == Some(&batch.label);
            for own in self.moves().await?.iter().filter(is_own) {
                self.server.perform(&deletion(&own.metadata)).await?;
            }
            Ok::<_, ObjectError>(())
        };
        if batch.options.dry_run
            && let Err(error) = delete.await
        {
            output::warn(&format!(
                "the dry run's VolumeMoves are left for the reconciler to delete: {error}"
            ));
        }
    }
}

fn are_down(reconcilers: &[Component]) -> bool {
    reconcilers.iter().all(|it| it.ready == 0)
}

/// Whatever the reconciler has written to it since.
fn deletion(meta: &Meta) -> Write {
    Write {
        version: None,
        ..Write::delete::<VolumeMove>(meta)
    }
}
