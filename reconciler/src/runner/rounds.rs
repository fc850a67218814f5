//! Drives a job's rounds, and performs their effects in the real world.

use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, debug, info, info_span, warn};
use volwarden_shared::ApiServer;
use volwarden_vsphere::{Error, MoRef, NotSent, Unknown, VolumeId};

use super::call::Call;
use super::effect::{Answer, Chain, Effect, Performer};
use super::events::Events;
use super::job::Job;
use super::operations::Operations;
use super::queue::Next;
use crate::context::Context;
use crate::volume::{Action, Failure, Operation};

/// The longest workflow takes about ten. Past this, the work gives its turn to others.
const MOST_ROUNDS: usize = 30;
/// Most tasks end sooner, and so cost no write beyond their intent.
const STORE_AFTER: Duration = Duration::from_secs(2);

/// Cheap to clone.
#[derive(Clone)]
pub struct Runner {
    pub server: ApiServer,
    pub events: Events,
    operations: Operations,
}

impl Runner {
    pub async fn start(server: ApiServer, events: Events, context: &Context) -> Self {
        let operations = Operations::take_over(&server, context).await;
        Self {
            server,
            events,
            operations,
        }
    }

    /// [`Self::converge`], backing off after an error.
    pub async fn turn<J: Job<Error: Display>>(
        &self,
        job: &J,
        key: &J::Key,
        memory: &mut J::Memory,
    ) -> Next {
        let next = self.converge(job, key, memory).await;
        next.unwrap_or_else(|error| {
            warn!(job = J::NAME, %key, %error, "will try again");
            Next::Backoff
        })
    }

    /// Takes rounds until one says to wait.
    pub async fn converge<J: Job>(
        &self,
        job: &J,
        key: &J::Key,
        memory: &mut J::Memory,
    ) -> Result<Next, J::Error> {
        let owner = format!("{} {key}", J::NAME);
        let owner = owner.as_str();
        let rounds = async {
            for _ in 0..MOST_ROUNDS {
                let mut guard = self.operations.locks.guard(owner.to_owned());
                let plan = J::plan(&job.observe(key, memory, &mut guard).await?);
                let round = Round {
                    runner: self,
                    owner,
                    durations: Mutex::default(),
                };
                let outcomes = plan.perform(&round).await;
                let next = job.remember(&plan, &outcomes, memory)?;
                J::remember_durations(round.durations.into_inner(), memory);
                match next {
                    Next::Again => {}
                    next => return Ok(next),
                }
            }
            Ok(Next::Backoff)
        };
        rounds.instrument(info_span!("job", work = owner)).await
    }
}

struct Round<'a> {
    runner: &'a Runner,
    owner: &'a str,
    durations: Mutex<Vec<(VolumeId, Action, Duration)>>,
}

impl Performer for Round<'_> {
    async fn perform(&self, chain: &Chain, _: usize, effect: Effect) -> Result<Answer, Failure> {
        let answer = match effect {
            Effect::Write(write) => match self.runner.server.perform(&write).await {
                Ok(meta) => Ok(Answer::Written(meta)),
                Err(error) if error.is_stale() => Err(Failure::Overtaken),
                Err(error) => Err(Failure::Cluster(error.to_string())),
            },
            Effect::Call(host, call) => self.call(chain, &host, &call).await,
            Effect::Event(event) => {
                self.runner.events.send(event);
                Ok(Answer::Done)
            }
            Effect::Await(report) => {
                (report.wait(&self.runner.server).await).map(|()| Answer::Done)
            }
        };
        let Err(failure) = &answer else {
            return answer;
        };
        let (volume, work) = (chain.volumes(), chain.work());
        match failure {
            Failure::Overtaken => debug!(volume, "did not {work}; looking again"),
            // The log says so when the task is followed.
            Failure::Vcenter(Error::Unknown(Unknown::TaskUnfinished { .. })) => {}
            // In full, with the id to search vCenter's own logs for.
            Failure::Vcenter(error) => warn!(volume, %error, "could not {work}"),
            Failure::Cluster(error) => warn!(volume, error, "could not {work}"),
        }
        answer
    }
}

impl Round<'_> {
    async fn call(&self, chain: &Chain, host: &str, call: &Call) -> Result<Answer, Failure> {
        let (operations, sent_at) = (&self.runner.operations, Timestamp::now());
        let vcenter = operations.vcenters.get(host);
        let vcenter = vcenter.map_err(|error| Error::from(NotSent::Unprepared(error.summary())))?;
        let (client, mut tasks) = vcenter.client.telling_of_tasks();
        let operations_of = |task: Option<MoRef>| -> Vec<Operation> {
            let each = chain.purposes.iter().filter_map(|(volume, action)| {
                Some(Operation {
                    volume: volume.as_ref()?.to_string(),
                    action: *action,
                    owner: self.owner.to_owned(),
                    vcenter: host.to_owned(),
                    task: task.as_ref()?.id.clone(),
                    sent_at,
                })
            });
            each.collect()
        };
        // Dropping the client ends the loop below.
        let sending = async move { call.send(&client, &vcenter.cluster).await };
        // A call may run several tasks in turn. No store is cut short, since it could then land after the erasure.
        let mut stored = Vec::new();
        let storing = async {
            let mut is_stored = true;
            loop {
                match timeout(STORE_AFTER, tasks.changed()).await {
                    Ok(Ok(())) => is_stored = false,
                    Ok(Err(_ended)) => return,
                    Err(_) if is_stored => {}
                    Err(_) => {
                        stored = operations_of(tasks.borrow().clone());
                        is_stored = operations.store(&stored).await;
                    }
                }
            }
        };
        let started = Instant::now();
        let (reply, ()) = tokio::join!(sending, storing);
        let timed = chain.purposes.iter().cloned();
        let timed = timed.filter_map(|(volume, action)| Some((volume?, action, started.elapsed())));
        self.durations.lock().extend(timed);
        if let Err(Error::Unknown(Unknown::TaskUnfinished { .. })) = &reply {
            let running = operations_of(tasks.borrow().clone());
            operations.store(&running).await;
            operations.follow(running);
        } else {
            operations.erase(&stored).await;
        }
        let registered = reply.map_err(|error| match chain.purposes.first() {
            Some((_, action)) => Failure::of_call(*action, error),
            None => error.into(),
        })?;
        // Sync logs these itself, with what they changed.
        if !matches!(call, Call::UpdateMetadata { .. }) {
            info!(volume = chain.volumes(), "done: {}", chain.work());
        }
        Ok(registered.map_or(Answer::Done, Answer::Registered))
    }
}
