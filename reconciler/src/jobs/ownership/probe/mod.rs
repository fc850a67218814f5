//! Shows, on a scratch claim, that a vCenter gives a disk its id back, before any user's disk leaves CNS (S6).
//!
//! The probe only takes the scratch disk out. The job then returns it like any disk that no VM holds,
//! so what is tested is the very code that users' disks depend on.

mod moves;

use std::{num::NonZeroUsize, time::Duration};

use serde_json::json;
use tracing::info;
use volwarden_shared::api::CsiVolumeInfo;
use volwarden_shared::markers::claim::PROBE_LEFT_CNS;
use volwarden_shared::markers::volume_info::{ABANDON, RESOLVE};
use volwarden_shared::views::{Claim, ConfigMap};
use volwarden_shared::{Mode, Write};

use self::moves::{Move, Trial, next_move};
use super::attempts::Memory;
use super::cause::Cause;
use super::observe;
use super::plan::{Step, leaving_cns, step_chain};
use super::probe_results::build_of;
use super::sources::Ownership;
use super::world::{Query, Subject, Volume, World};
use crate::runner::{Chain, Job, Next, Plan, Queue, Runner};
use crate::volume::{Access, Action, Fact, Guard, Origin, Outcome, Phase, given};

pub async fn run(job: &Ownership, runner: &Runner) {
    if job.context.mode == Mode::Observe {
        return;
    }
    let (queue, workers) = Queue::new(Duration::from_secs(30));
    let (asked, scratch) = (job.probe.newly_asked.clone(), job.probe.key.clone());
    job.context.claims.cache.on_change(move |old, new| {
        if old.or(new).is_some_and(|it| it.metadata.key() == scratch) {
            asked.notify_one();
        }
    });
    let feed = async {
        loop {
            job.probe.newly_asked.notified().await;
            queue.add(());
        }
    };
    let work = async |()| {
        let converged = runner.converge(&Probe(job), &"claim", &mut ()).await;
        converged.unwrap_or_else(|obstacle| {
            info!(obstacle, "the probe waits");
            *job.probe.obstacle.lock() = obstacle;
            Next::Backoff
        })
    };
    tokio::join!(feed, workers.run(NonZeroUsize::MIN, work));
}

struct Probe<'a>(&'a Ownership);

enum Scratch {
    Unneeded,
    /// The write that creates it.
    Missing(Write),
    Bound(Bound),
}

struct Bound {
    world: Box<World>,
    build: String,
    results: Option<ConfigMap>,
    wanted: bool,
}

impl Job for Probe<'_> {
    const NAME: &'static str = "probe";
    type Key = &'static str;
    type Memory = ();
    type World = Scratch;
    /// What it waits for, once the effects are done.
    type Note = Option<String>;
    type Error = String;

    async fn observe(&self, _: &&str, (): &mut (), guard: &mut Guard) -> Result<Scratch, String> {
        let (job, key) = (self.0, &self.0.probe.key);
        let results = job.probe.stored.live.get(key).await.map_err(text)?;
        let answered = |build| results.iter().any(|it| it.data.contains_key(build));
        let asked: Vec<String> = job.probe.asked.lock().keys().cloned().collect();
        let wanted = !asked.iter().all(answered);
        let id = match observe::binding(job, key.clone()).await.map_err(text)? {
            Ok((claim, ..)) if claim.metadata.is_terminating() => {
                return Err(text("its last claim is still being deleted"));
            }
            Ok((.., id)) => id,
            Err(Cause::ClaimNotFound(_)) if wanted => return Ok(Scratch::Missing(new_claim(job))),
            Err(Cause::ClaimNotFound(_)) => return Ok(Scratch::Unneeded),
            Err(cause) => return Err(format!("in namespace {}, {cause}", key.namespace)),
        };
        let records = job.context.volume_infos.cache.find(id.as_str());
        let host = records.first().and_then(|it| given(&it.status.vcenter));
        let (namespace, fcd) = (key.namespace.clone(), [(Some(id.clone()), Query::Fcd)]);
        let subject = Subject::Loose {
            namespace,
            id,
            host,
        };
        let world = observe::world(job, &subject, &mut Memory::default(), guard).await;
        let mut world = Box::new(world.map_err(text)?);
        observe::answer(job, &mut world, &fcd).await.map_err(text)?;
        let host = &world.site.as_ref()?.host;
        let vcenter = job.context.vcenters.get(host).map_err(text)?;
        let build = build_of(&*vcenter.reads).await.map_err(|it| it.summary())?;
        Ok(Scratch::Bound(Bound {
            world,
            build,
            results,
            wanted,
        }))
    }

    fn plan(scratch: &Scratch) -> Plan<Option<String>> {
        let (chain, obstacle) = match scratch {
            Scratch::Unneeded => return Plan::in_order([], Next::Rest, None),
            Scratch::Missing(create) => (Some(writing(create.clone())), None),
            Scratch::Bound(bound) => match advance(bound) {
                Ok((chain, obstacle)) => (Some(chain), obstacle),
                Err(obstacle) => (None, Some(obstacle)),
            },
        };
        Plan::in_order(chain, Next::After(Duration::from_millis(50)), obstacle)
    }

    fn remember(
        &self,
        plan: &Plan<Option<String>>,
        outcomes: &[Outcome],
        (): &mut (),
    ) -> Result<Next, String> {
        let failure = outcomes.iter().find_map(|outcome| outcome.as_ref().err());
        let obstacle = failure.map(text).or(plan.note.clone());
        obstacle.map_or(Ok(plan.next), Err)
    }
}

fn advance(bound: &Bound) -> Result<(Chain, Option<String>), String> {
    let (world, build, results) = (&bound.world, bound.build.as_str(), bound.results.as_ref());
    let volume = world.volumes.first().filter(|it| it.access == Access::Free);
    let free = volume.and_then(|volume| Some((volume, volume.claim.as_ref()?)));
    let (volume, claim) = free.ok_or_else(|| text(Cause::VolumeBusy))?;
    let key = claim.metadata.key();
    let write = match next_move(&Trial {
        build,
        answered: results.is_some_and(|results| results.data.contains_key(build)),
        wanted: bound.wanted,
        left_cns: claim.metadata.annotation(PROBE_LEFT_CNS),
        in_cns: volume.in_cns.is_some(),
        record: volume.record.as_ref(),
    }) {
        Move::TakeOut => return Ok((take_out(world, volume, claim, build)?, None)),
        Move::Store(result) => {
            let object = json!({"metadata": {"name": key.name}, "data": {build: result}});
            match results {
                Some(_) => Write::patch::<ConfigMap>(&key, object),
                None => Write::create::<ConfigMap>(&key.namespace, object),
            }
        }
        Move::Abandon => {
            let record = CsiVolumeInfo::key(&key.namespace, volume.id.as_str());
            let answer = json!({"metadata": {"annotations": {RESOLVE: ABANDON}}});
            let chain = writing(Write::patch::<CsiVolumeInfo>(&record, answer));
            return Ok((chain, Some(text("its disk is being given up"))));
        }
        Move::DeleteClaim => Write::delete::<Claim>(&claim.metadata),
        Move::Wait(obstacle) => return Err(obstacle),
    };
    Ok((writing(write), None))
}

fn take_out(world: &World, volume: &Volume, claim: &Claim, build: &str) -> Result<Chain, String> {
    let details = match &volume.fcd {
        Fact::Known(Some(details)) => details,
        Fact::Unknown(error) => return Err(error.clone()),
        _ => return Err(text(Cause::NotInCns)),
    };
    let phase = Phase::detaching(Origin::default(), Some(world.now));
    let state = leaving_cns(world, volume, phase, &details.uuid, &details.fcd.path);
    let step = Step::Unregister(state);
    let mut chain = step_chain(world, volume, &step, None).ok_or_else(|| text(Cause::NotInCns))?;
    // The lock is still ours, so the disk cannot have returned yet. A crash before this only repeats the probe.
    let proof =
        json!({"metadata": {"uid": claim.metadata.uid, "annotations": {PROBE_LEFT_CNS: build}}});
    let proof = Write::patch::<Claim>(&claim.metadata.key(), proof);
    chain.effects.push(proof.into());
    Ok(chain)
}

fn new_claim(job: &Ownership) -> Write {
    let claim = json!({
        "metadata": {"name": job.probe.key.name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "10Mi"}},
            "storageClassName": job.settings.probe_storage_class,
        },
    });
    Write::create::<Claim>(&job.probe.key.namespace, claim)
}

fn writing(write: Write) -> Chain {
    Chain::new(None, Action::Report, [write])
}

fn text(what: impl std::fmt::Display) -> String {
    format!("{what}")
}
