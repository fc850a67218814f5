//! Users of pods, who give the audit passing states to mistake for faults. They leave nothing that is one.

use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{Context, context::weighted, moves};
use crate::{
    Namespace, Result, ensure_eq, eventually,
    fixtures::{self, Manifest},
    tenant::{
        Tenant,
        manifests::{CLAIM, GROUP},
    },
};

pub(super) const NODES: u8 = 2;
const LONGEST_PAUSE_MS: u64 = 600;
const SNAPSHOT: &str = "VolumeSnapshot";
const APP: &str = "pods";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    /// Deletes the pod, if there is one, and starts another on any node.
    MovePod,
    StopPod,
    MoveVolume,
    Resize,
    Snapshot,
    Group,
    DeleteSnapshots,
    ReplaceClaim,
}

const STEPS: [(usize, Step); 8] = [
    (5, Step::MovePod),
    (2, Step::StopPod),
    (2, Step::MoveVolume),
    (3, Step::Resize),
    (2, Step::Snapshot),
    (2, Step::Group),
    (1, Step::DeleteSnapshots),
    (1, Step::ReplaceClaim),
];
/// What each user begins with, so that even a short run has it all.
const FIRST: [Step; 5] = [
    Step::MovePod,
    Step::MoveVolume,
    Step::Resize,
    Step::Snapshot,
    Step::Group,
];

/// One claim, and what the user has made of it.
struct Workload<'a> {
    tenant: &'a Tenant,
    random: Rng,
    claim: String,
    mebibytes: u64,
    pod: Option<String>,
    /// Each one's kind and name.
    snapshots: Vec<(&'static str, String)>,
}

pub(super) async fn live(context: &Context<'_>, mut random: Rng, end: Instant) -> Result {
    let tenant = eventually("a user moves in", || Tenant::new(context.sandbox, APP)).await?;
    let mut first = FIRST.to_vec();
    random.shuffle(&mut first);
    let mut workload = Workload::new(&tenant, random, "data").await?;
    for turn in 1.. {
        let drawn = weighted(&STEPS, &mut workload.random).copied();
        let Some(step) = first.pop().or(drawn.filter(|_| Instant::now() < end)) else {
            break;
        };
        Box::pin(workload.take(context, step, format!("turn-{turn}"))).await?;
        let user = tenant.namespace().name();
        context.history.operation(user, format!("{step:?}"));
        sleep(workload.pause()).await;
    }
    Ok(())
}

impl<'a> Workload<'a> {
    async fn new(tenant: &'a Tenant, random: Rng, claim: &str) -> Result<Self> {
        let workload = Self {
            tenant,
            random,
            claim: claim.to_owned(),
            mebibytes: 1024,
            pod: None,
            snapshots: Vec::new(),
        };
        let ns = workload.ns();
        let manifest = fixtures::claim(ns.name(), claim).label("app", APP);
        workload.create(manifest).await?;
        ns.volume_id(claim).await?;
        Ok(workload)
    }

    async fn take(&mut self, context: &Context<'_>, step: Step, name: String) -> Result {
        let (ns, pause) = (self.ns(), self.pause());
        // A snapshot blocks a resize and a deletion, and a volume may have only three.
        let is_full = self.snapshots.len() > 1 && matches!(step, Step::Snapshot | Step::Group);
        if is_full || matches!(step, Step::Resize | Step::ReplaceClaim) {
            self.delete_snapshots().await?;
        }
        match step {
            Step::StopPod => self.stop_pod().await?,
            Step::DeleteSnapshots => self.delete_snapshots().await?,
            Step::MovePod => {
                self.stop_pod().await?;
                let node = format!("node-{}", self.random.u8(1..=NODES));
                let pod = fixtures::pod(ns.name(), &name, &[&self.claim]);
                self.create(pod.with(json!({"spec": {"nodeName": node}})))
                    .await?;
                self.until("Pod", &name, "phase", json!("Running")).await?;
                self.pod = Some(name);
            }
            Step::MoveVolume => {
                let (claim, volume) = (&self.claim, ns.volume_id(&self.claim).await?);
                moves::move_claim(context, ns, claim, &volume, &mut self.random).await?;
            }
            Step::Resize => {
                self.mebibytes += 64;
                let requests = json!({"storage": format!("{}Mi", self.mebibytes)});
                let patch = json!({"spec": {"resources": {"requests": requests}}});
                let ask = || ns.patch(CLAIM, &self.claim, &patch);
                eventually("the claim asks for more", ask).await?;
                ns.finish_resize(&self.claim, self.mebibytes, pause).await?;
            }
            Step::Snapshot => {
                ns.take_snapshot(&self.claim, &name, pause).await?;
                self.snapshots.push((SNAPSHOT, name));
            }
            Step::Group => {
                self.create(fixtures::group(ns.name(), &name, ns.name(), APP))
                    .await?;
                self.until(GROUP, &name, "readyToUse", json!(true)).await?;
                self.snapshots.push((GROUP, name));
            }
            Step::ReplaceClaim => {
                self.stop_pod().await?;
                self.delete(CLAIM, &self.claim).await?;
                *self = Self::new(self.tenant, self.random.fork(), &name).await?;
            }
        }
        Ok(())
    }

    async fn stop_pod(&mut self) -> Result {
        match self.pod.take() {
            Some(pod) => self.delete("Pod", &pod).await,
            None => Ok(()),
        }
    }

    async fn delete_snapshots(&mut self) -> Result {
        while let Some((kind, name)) = self.snapshots.pop() {
            self.delete(kind, &name).await?;
        }
        Ok(())
    }

    async fn create(&self, manifest: Value) -> Result {
        let manifests = [manifest];
        eventually("the object is created", || self.ns().apply(&manifests)).await
    }

    /// Admission may refuse for a moment, until it has seen the claim's snapshots go.
    async fn delete(&self, kind: &str, name: &str) -> Result {
        eventually(&format!("{kind} {name} is deleted"), || async {
            self.tenant.delete(kind, name).await?;
            ensure_eq!(self.ns().find(kind, name).await?, None::<Value>);
            Ok(())
        })
        .await
    }

    async fn until(&self, kind: &str, name: &str, field: &str, value: Value) -> Result {
        eventually(&format!("{kind} {name} is ready"), || async {
            ensure_eq!(self.ns().get(kind, name).await?["status"][field], value);
            Ok(())
        })
        .await
    }

    fn pause(&mut self) -> Duration {
        Duration::from_millis(self.random.u64(..LONGEST_PAUSE_MS))
    }

    fn ns(&self) -> &'a Namespace {
        self.tenant.namespace()
    }
}
