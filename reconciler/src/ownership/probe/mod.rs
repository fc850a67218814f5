//! Shows, on a scratch claim, that a vCenter gives a disk its id back, before any user's disk leaves CNS (S6).
//!
//! The probe only takes the scratch disk out. The job then returns it like any disk that no VM holds,
//! so what is tested is the very code that users' disks depend on.

mod plan;

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use tokio::time::Instant;
use tracing::{info, warn};
use volwarden_shared::{
    Cache, Key, Mode, Objects, Scope,
    api::CsiVolumeInfo,
    markers::{self, claim::PROBE_LEFT_CNS, probe::ID_KEPT},
    views::{Claim, ConfigMap},
};
use volwarden_vsphere::{self as vsphere, UnregisterSupport};

use self::plan::{Move, Trial, next_move};
use super::{
    Job, Memory, Work,
    apply::{self, Error},
    cause::Cause,
    observe::{self, Scene},
    plan::leaving_cns,
    step::Step,
    world::{Look, WayBack},
};
use crate::{
    context::Context,
    queue::{Next, Queue, Workers},
    vcenters::Vcenter,
};

pub(super) struct Probe {
    /// Names both the ConfigMap of results and the scratch claim.
    key: Key,
    config_maps: Objects<ConfigMap>,
    results: Cache<ConfigMap>,
    /// When an attach first waited for each vCenter build.
    asked: Mutex<HashMap<String, Instant>>,
    obstacle: Mutex<String>,
    queue: Queue<()>,
}

impl Probe {
    pub fn start(context: &Context) -> (Self, Workers<()>) {
        let key = Key::new(&context.namespace, markers::probe::NAME);
        let config_maps = Objects::new(context.client.clone());
        let results = Cache::watch(&config_maps, Scope::object(&key));
        let (queue, workers) = Queue::new(Duration::from_secs(30));
        let (on_claim, scratch) = (queue.clone(), key.clone());
        context.claims.cache.on_change(move |old, new| {
            if old
                .or(new)
                .is_some_and(|claim| claim.metadata.key() == scratch)
            {
                on_claim.add(());
            }
        });
        (
            Self {
                key,
                config_maps,
                results,
                asked: Mutex::default(),
                obstacle: Mutex::default(),
                queue,
            },
            workers,
        )
    }

    pub async fn filled(&self) {
        self.results.filled().await;
    }

    /// The answer for a vCenter. Asking starts the probe if there is none yet.
    pub async fn way_back(
        &self,
        vcenter: &Vcenter,
        deadline: Duration,
    ) -> vsphere::Result<WayBack> {
        if vcenter.client.unregister_support().await? == UnregisterSupport::None {
            let version = vcenter.client.about().await?.version;
            return Ok(WayBack::Missing(format!(
                "vCenter {version} cannot hand a disk to a VM; that takes 9.1"
            )));
        }
        let build = build_of(vcenter).await?;
        if let Some(result) = self
            .results
            .get(&self.key)
            .and_then(|results| results.data.get(&build).cloned())
        {
            self.asked.lock().remove(&build);
            return Ok(if result == ID_KEPT {
                WayBack::Proven
            } else {
                WayBack::Missing(result)
            });
        }
        let waited = self
            .asked
            .lock()
            .entry(build)
            .or_insert_with(|| {
                self.queue.add(());
                Instant::now()
            })
            .elapsed();
        if waited < deadline {
            return Ok(WayBack::Probing);
        }
        let deadline = humantime::format_duration(deadline);
        Ok(WayBack::Missing(format!(
            "the probe of vCenter gave no answer within {deadline}: {}",
            self.obstacle.lock()
        )))
    }
}

/// Names a vCenter and its build, in the characters that a ConfigMap's key allows.
async fn build_of(vcenter: &Vcenter) -> vsphere::Result<String> {
    let about = vcenter.client.about().await?;
    let name = format!("{}.{}.{}", about.instance_uuid, about.version, about.build);
    Ok(name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-"))
}

pub(super) async fn advance(job: &Job) -> Next {
    if job.context.mode == Mode::Observe {
        return Next::Rest;
    }
    let obstacle = match take_turn(job).await {
        Ok(Turn::Idle) => return Next::Rest,
        Ok(Turn::Moved) => return Next::After(Duration::from_millis(50)),
        Ok(Turn::Waiting(obstacle)) => obstacle,
        Err(error) => {
            warn!(%error, "the probe failed; trying again");
            error.to_string()
        }
    };
    *job.probe.obstacle.lock() = obstacle;
    Next::Backoff
}

enum Turn {
    Idle,
    Moved,
    Waiting(String),
}

async fn take_turn(job: &Job) -> Result<Turn, Error> {
    let probe = &job.probe;
    let results = probe.config_maps.get(&probe.key).await?;
    let answered = |build: &String| {
        results
            .as_ref()
            .is_some_and(|results| results.data.contains_key(build))
    };
    let wanted = !probe.asked.lock().keys().all(answered);
    let id = match observe::binding(job, probe.key.clone()).await? {
        Ok((claim, ..)) if claim.metadata.is_terminating() => {
            return Ok(Turn::Waiting(
                "its last claim is still being deleted".to_owned(),
            ));
        }
        Ok((.., id)) => id,
        Err(Cause::ClaimNotFound(_)) if wanted => {
            return create_claim(job).await.map(|()| Turn::Moved);
        }
        Err(Cause::ClaimNotFound(_)) => return Ok(Turn::Idle),
        Err(cause) => {
            return Ok(Turn::Waiting(format!(
                "in namespace {}, {cause}",
                probe.key.namespace
            )));
        }
    };

    let records = job.context.volume_infos.cache.find(id.as_str());
    let host = records
        .first()
        .map(|record| record.status.vcenter.clone())
        .unwrap_or_default();
    let work = Work::Loose {
        namespace: probe.key.namespace.clone(),
        id,
        host,
    };
    let mut scene = observe::scene(job, &work, "", &mut Memory::default()).await?;
    let (Some(vcenter), Ok(_), [volume]) =
        (&scene.vcenter, &scene.world.site, &scene.world.volumes[..])
    else {
        return Ok(Turn::Waiting(scene.world.site.err().unwrap_or_default()));
    };
    let Some(claim) = volume.claim.clone().filter(|_| volume.locked) else {
        return Ok(Turn::Waiting(Cause::VolumeBusy.to_string()));
    };
    let build = build_of(vcenter).await?;
    let left_cns = claim.metadata.annotation(PROBE_LEFT_CNS);
    match next_move(&Trial {
        build: &build,
        answered: answered(&build),
        wanted,
        left_cns,
        in_cns: volume.in_cns.is_some(),
        record: volume.record.as_ref(),
    }) {
        Move::TakeOut => return take_out(job, &mut scene, &claim, &build).await,
        Move::Store(result) => store(probe, results.is_some(), &build, &result).await?,
        Move::Abandon => {
            let answer = json!({"metadata": {"annotations": {markers::volume_info::RESOLVE: markers::volume_info::ABANDON}}});
            job.context
                .volume_infos
                .live
                .patch(
                    &CsiVolumeInfo::key(&probe.key.namespace, volume.id.as_str()),
                    &answer,
                )
                .await?;
            return Ok(Turn::Waiting("its disk is being given up".to_owned()));
        }
        Move::DeleteClaim => job.context.claims.live.delete(&claim.metadata).await?,
        Move::Wait(obstacle) => return Ok(Turn::Waiting(obstacle)),
    }
    Ok(Turn::Moved)
}

async fn create_claim(job: &Job) -> Result<(), Error> {
    let claim = json!({
        "metadata": {"name": job.probe.key.name},
        "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "10Mi"}},
            "storageClassName": job.settings.probe_storage_class,
        },
    });
    job.context
        .claims
        .live
        .create(&job.probe.key.namespace, claim)
        .await?;
    Ok(())
}

async fn take_out(job: &Job, scene: &mut Scene, claim: &Claim, build: &str) -> Result<Turn, Error> {
    let looks: Vec<_> = scene
        .world
        .volumes
        .iter()
        .map(|volume| (Some(volume.id.clone()), Look::Fcd))
        .collect();
    observe::look(job, scene, &looks).await?;
    let volume = scene.world.volumes.first().ok_or(Error::Outdated)?;
    let details = match &volume.fcd {
        Some(Ok(Some(details))) => details,
        Some(Err(error)) => return Ok(Turn::Waiting(error.clone())),
        _ => return Ok(Turn::Waiting(Cause::NotInCns.to_string())),
    };
    apply::step(
        job,
        scene,
        volume,
        &Step::Unregister(leaving_cns(&scene.world, volume, details)),
    )
    .await?;
    // The lock is still ours, so the disk cannot have returned yet. A crash before this only repeats the probe.
    let proof =
        json!({"metadata": {"uid": claim.metadata.uid, "annotations": {PROBE_LEFT_CNS: build}}});
    job.context
        .claims
        .live
        .patch(&claim.metadata.key(), &proof)
        .await?;
    Ok(Turn::Moved)
}

async fn store(probe: &Probe, exists: bool, build: &str, result: &str) -> Result<(), Error> {
    let results = json!({"metadata": {"name": probe.key.name}, "data": {build: result}});
    if exists {
        probe.config_maps.patch(&probe.key, &results).await?;
    } else {
        probe
            .config_maps
            .create(&probe.key.namespace, results)
            .await?;
    }
    info!(build, result, "probed vCenter");
    Ok(())
}
