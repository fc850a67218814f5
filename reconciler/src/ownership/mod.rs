//! VM-owned volumes: a claim's disk leaves CNS to join its VM, and returns under the same id.
//!
//! The unit of work is one VM. Each round [`observe`]s it into a [`world::World`], makes a
//! [`plan`], and [`apply`]s that, until a plan has nothing left to do.

mod apply;
pub mod cause;
mod copied_markers;
mod metrics;
mod observe;
pub mod plan;
mod probe;
pub mod refusals;
mod rival;
pub mod step;
pub(crate) mod views;
mod wake;
pub mod world;

use std::{collections::HashMap, num::NonZeroUsize, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use tracing::{Instrument, debug, info, info_span, warn};
use volwarden_shared::{
    Cache, Key, Mode, ObjectError, Objects, Scope,
    views::{Attachment, Vm, VmSnapshot},
};
use volwarden_vsphere::{self as vsphere, VolumeId};

use self::{
    observe::Scene,
    probe::Probe,
    refusals::Refusals,
    rival::Rival,
    step::Plan,
    views::{Capabilities, NodeAttachment},
};
use crate::{
    context::{Context, Watched},
    queue::{Next, Queue},
};

const LONGEST_BACKOFF: Duration = Duration::from_mins(1);
const BRIEF_WAIT: Duration = Duration::from_millis(400);
/// The longest workflow takes about ten. Past this, the VM gives its turn to others.
const MOST_ROUNDS: usize = 30;

#[derive(Clone, Debug, clap::Args)]
#[group(id = "ownership_settings")]
pub struct Settings {
    /// Serve VM Operator's attachments, and hand volumes to the VMs that own theirs.
    #[arg(long = "ownership", id = "ownership", default_value_t = false, action = clap::ArgAction::Set)]
    enabled: bool,
    /// How many VMs to work on at once.
    #[arg(
        long = "ownership-concurrency",
        id = "ownership_concurrency",
        default_value = "16"
    )]
    concurrency: NonZeroUsize,
    /// How often to look for snapshots, moves and other changes made directly in vCenter.
    #[arg(long = "ownership-poll-interval", default_value = "10s", value_parser = humantime::parse_duration)]
    poll_interval: Duration,
    /// How long after a CNS call with no known outcome it may still reach vCenter.
    #[arg(long = "ownership-settle-time", id = "ownership_settle_time", default_value = "10s", value_parser = humantime::parse_duration)]
    settle_time: Duration,
    /// The StorageClass of the probe's scratch claim. It must bind at once. [default: the cluster's]
    #[arg(long = "ownership-probe-storage-class")]
    probe_storage_class: Option<String>,
    /// How long attaches wait for the probe before they go through CNS instead.
    #[arg(long = "ownership-probe-deadline", default_value = "5m", value_parser = humantime::parse_duration)]
    probe_deadline: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Work {
    Vm(Key),
    /// A volume that no VM holds, but that may be out of CNS. The host is empty if unknown.
    Loose {
        namespace: String,
        id: VolumeId,
        host: String,
    },
    /// A vCenter VM that claims may still be marked with, though no object stands for it.
    Departed {
        namespace: String,
        instance_uuid: String,
    },
}

/// What is remembered of one vCenter VM between rounds. All of it can be lost safely.
#[derive(Default)]
struct Memory {
    refusals: Refusals,
    /// Its vCenter's host, and how it last looked.
    last_seen: Option<(String, vsphere::Vm)>,
}

struct Job {
    context: Context,
    settings: Settings,
    vms: Watched<Vm>,
    attachments: Watched<Attachment>,
    snapshots: Watched<VmSnapshot>,
    node_attachments: Cache<NodeAttachment>,
    capabilities: Cache<Capabilities>,
    probe: Probe,
    rival: Rival,
    started: Timestamp,
    /// By instance UUID within each piece of work, because a name can pass from one VM to another.
    memories: Mutex<HashMap<Work, HashMap<String, Memory>>>,
}

/// Runs until dropped. Returns at once if the job is off.
pub async fn run(context: Context, settings: Settings) {
    if !settings.enabled {
        return;
    }
    let (probe, probe_workers) = Probe::start(&context);
    let job = Job::start(context, settings, probe).await;
    let (queue, workers) = Queue::new(LONGEST_BACKOFF);
    metrics::register(&job);
    wake::on_changes(&job, &queue);
    tokio::join!(
        workers.run(job.settings.concurrency, |work| job.reconcile(work)),
        probe_workers.run(NonZeroUsize::MIN, |()| probe::advance(&job)),
        wake::on_vcenter_changes(&job, &queue),
        copied_markers::run(&job.context),
    );
}

impl Job {
    async fn start(context: Context, settings: Settings, probe: Probe) -> Self {
        let client = &context.client;
        let attachments = Watched::start(client);
        let job = Self {
            vms: Watched::start(client),
            snapshots: Watched::start(client),
            node_attachments: Cache::watch(&Objects::new(client.clone()), Scope::default()),
            capabilities: Cache::watch(&Objects::new(client.clone()), Scope::default()),
            rival: Rival::watch(&attachments.cache, context.events.clone()),
            started: Timestamp::now(),
            memories: Mutex::default(),
            attachments,
            probe,
            settings,
            context,
        };
        tokio::join!(
            job.vms.cache.filled(),
            job.attachments.cache.filled(),
            job.snapshots.cache.filled(),
            job.node_attachments.filled(),
            job.capabilities.filled(),
            job.probe.filled(),
        );
        job
    }

    async fn reconcile(&self, work: Work) -> Next {
        let mut earlier = self.memories.lock().remove(&work).unwrap_or_default();
        let mut memories = HashMap::new();
        let mut next = Next::Rest;
        for instance_uuid in observe::instances(self, &work) {
            let span = match &work {
                Work::Vm(key) => info_span!("ownership", vm = %key),
                Work::Loose { id, .. } => info_span!("ownership", volume = %id),
                Work::Departed { .. } => info_span!("ownership", instance_uuid),
            };
            let mut memory = earlier.remove(&instance_uuid).unwrap_or_default();
            let converged = self
                .converge(&work, &instance_uuid, &mut memory)
                .instrument(span.clone())
                .await;
            let wanted = converged.unwrap_or_else(|error| {
                warn!(parent: &span, %error, "could not read the cluster; trying again");
                Next::Backoff
            });
            if next == Next::Rest || matches!(wanted, Next::After(_)) {
                next = wanted;
            }
            if wanted != Next::Rest || memory.last_seen.is_some() {
                memories.insert(instance_uuid, memory);
            }
        }
        if !memories.is_empty() {
            self.memories.lock().insert(work, memories);
        }
        next
    }

    async fn converge(
        &self,
        work: &Work,
        instance_uuid: &str,
        memory: &mut Memory,
    ) -> Result<Next, ObjectError> {
        for _ in 0..MOST_ROUNDS {
            let mut scene = observe::scene(self, work, instance_uuid, memory).await?;
            let plan = self.plan(&mut scene).await?;
            for (claim, cause) in &plan.waits {
                debug!(claim, reason = cause.reason(), %cause, "waiting");
            }
            if self.context.mode == Mode::Observe {
                report_only(&plan);
                return Ok(Next::Rest);
            }
            if !plan.has_work() {
                return Ok(next_look(&plan));
            }
            if apply::plan(self, &scene, plan, &mut memory.refusals)
                .await
                .is_break()
            {
                break;
            }
        }
        Ok(Next::Backoff)
    }

    /// Plans, reading each costly fact that the plan turns out to need.
    async fn plan(&self, scene: &mut Scene) -> Result<Plan, ObjectError> {
        loop {
            let plan = plan::plan(&scene.world);
            if plan.looks.is_empty() {
                return Ok(plan);
            }
            observe::look(self, scene, &plan.looks).await?;
        }
    }
}

fn next_look(plan: &Plan) -> Next {
    if plan.waits.iter().any(|(_, cause)| cause.is_brief()) {
        Next::After(BRIEF_WAIT)
    } else if plan.waits.is_empty() && !plan.deferred {
        Next::Rest
    } else {
        Next::Backoff
    }
}

fn report_only(plan: &Plan) {
    let steps = plan
        .steps
        .iter()
        .map(|(id, step)| (id.clone(), step.action()));
    for (volume, action) in steps.chain(plan.change.iter().flat_map(step::Change::actions)) {
        info!(%volume, "observe mode: would {action}");
    }
    for (claim, cause) in &plan.waits {
        info!(
            claim,
            reason = cause.reason(),
            "observe mode: would attach or detach, but: {cause}"
        );
    }
}
