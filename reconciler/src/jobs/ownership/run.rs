//! Feeds the job's queue, from the cluster's watches and from a poll of vCenter, and works it off.

use std::{collections::HashMap, convert::Infallible, time::Duration};

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::{debug, warn};
use volwarden_shared::{Cache, View};
use volwarden_vsphere::{self as vsphere, UnregisterSupport};

use super::attempts::Memory;
use super::sources::{Ownership, Settings};
use super::work::Work;
use super::world::Subject;
use super::{copied_markers, metrics, probe};
use crate::context::Context;
use crate::runner::{Next, Queue, Runner};
use crate::vcenters::Vcenter;

const LONGEST_BACKOFF: Duration = Duration::from_mins(1);

struct Service {
    job: Ownership,
    runner: Runner,
    queue: Queue<Work>,
    /// By subject within each piece of work, because a name can pass from one VM to another.
    memories: Mutex<HashMap<Work, HashMap<Subject, Memory>>>,
}

pub async fn run(context: Context, runner: Runner, settings: Settings) -> Infallible {
    let job = Ownership::new(context, settings, &runner.server);
    let attachments = &job.attachments.cache;
    job.rival.watch(attachments, runner.events.clone());
    job.filled().await;
    metrics::register(&job);
    let (queue, workers) = Queue::new(LONGEST_BACKOFF);
    let service = Service {
        job,
        runner,
        queue,
        memories: Mutex::default(),
    };
    let (job, context) = (&service.job, &service.job.context);
    service.wake_on(&job.vms.cache, |_, vm| Work::of_vm(vm));
    service.wake_on(&job.attachments.cache, |_, it| Work::of_attachment(it));
    service.wake_on(&job.snapshots, |_, snapshot| vec![Work::Vm(snapshot.vm())]);
    service.wake_on(&context.volume_infos.cache, Ownership::work_of_record);
    service.wake_on(&context.volumes.cache, Ownership::work_of_volume);
    service.wake_on(&context.claims.cache, Ownership::work_of_claim);
    let (never, ..) = tokio::join!(
        service.poll_vcenters(),
        workers.run(job.settings.concurrency, |work| service.work(work)),
        probe::run(job, &service.runner),
        copied_markers::run(context, &service.runner),
    );
    never
}

impl Service {
    /// Wakes work for every object there is, and then for each change.
    fn wake_on<V: View>(&self, cache: &Cache<V>, concerns: fn(&Ownership, &V) -> Vec<Work>) {
        let (job, queue) = (self.job.clone(), self.queue.clone());
        cache.on_change(move |old, new| {
            let work = old.into_iter().chain(new).flat_map(|it| concerns(&job, it));
            work.for_each(|work| queue.add(work));
        });
    }

    async fn work(&self, work: Work) -> Next {
        let mut earlier = self.memories.lock().remove(&work).unwrap_or_default();
        let (mut memories, mut next) = (HashMap::new(), Next::Rest);
        for subject in self.job.subjects(&work) {
            let mut memory = earlier.remove(&subject).unwrap_or_default();
            let converged = self.runner.converge(&self.job, &subject, &mut memory).await;
            let wanted = converged.unwrap_or_else(|error| {
                warn!(%subject, %error, "could not read the cluster; trying again");
                Next::Backoff
            });
            if next == Next::Rest || wanted == Next::Poll {
                next = wanted;
            }
            if wanted != Next::Rest || memory.last_seen.is_some() {
                memories.insert(subject, memory);
            }
        }
        if !memories.is_empty() {
            self.memories.lock().insert(work, memories);
        }
        next
    }

    /// Wakes work for what changes in vCenter, where nothing announces it: one batched read an interval.
    async fn poll_vcenters(&self) -> Infallible {
        loop {
            let vcenters = self.job.context.vcenters.current().unwrap_or_default();
            join_all(vcenters.iter().map(|vcenter| self.poll(vcenter))).await;
            sleep(self.job.settings.poll_interval).await;
        }
    }

    async fn poll(&self, vcenter: &Vcenter) {
        let (vms, rows) = tokio::join!(self.changed_vms(vcenter), self.pending_rows(vcenter));
        for found in [vms, rows] {
            match found {
                Ok(found) => found.into_iter().for_each(|work| self.queue.add(work)),
                Err(error) => debug!(vcenter = vcenter.host, %error, "could not poll vCenter"),
            }
        }
    }

    async fn changed_vms(&self, vcenter: &Vcenter) -> vsphere::Result<Vec<Work>> {
        let mut known: Vec<(Work, vsphere::Vm)> = Vec::new();
        for (work, memories) in self.memories.lock().iter() {
            let seen = memories.values().filter_map(|it| it.last_seen.as_ref());
            let here = seen.filter(|(host, _)| *host == vcenter.host);
            known.extend(here.map(|(_, vm)| (work.clone(), vm.clone())));
        }
        if known.is_empty() {
            return Ok(Vec::new());
        }
        let morefs: Vec<_> = known.iter().map(|(_, vm)| vm.moref.clone()).collect();
        let changed = (known.into_iter().zip(vcenter.reads.vms(&morefs).await?)).filter(
            |((_, before), now)| now.as_ref().is_ok_and(|now| now.as_ref() != Some(before)),
        );
        Ok(changed.map(|((work, _), _)| work).collect())
    }

    async fn pending_rows(&self, vcenter: &Vcenter) -> vsphere::Result<Vec<Work>> {
        if vcenter.reads.unregister_support().await? != UnregisterSupport::TwoPhase {
            return Ok(Vec::new());
        }
        let rows = vcenter.reads.pending_unregisters().await?.into_iter();
        let work = rows.filter_map(|row| self.job.work_of_row(&row.volume, &vcenter.host));
        Ok(work.collect())
    }
}
