//! An administrator who moves volumes between datastores while their users go on, and checks each move at its end.

use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use volwarden_shared::api::{MovePhase, MoveReason, VolumeMove};

use super::{Context, context::weighted};
use crate::{
    Error, Namespace, Result, ensure, ensure_eq, eventually, eventually_within,
    fixtures::{self, Manifest},
    stand_ins::provisioner::STORAGE_POLICY,
    tenant::{Tenant, manifests::CLAIM},
    vcenter::{Call, Disk, Rule, found},
};

pub(super) const COPY: Duration = Duration::from_millis(500);
pub(super) const LAG: Duration = Duration::from_millis(1500);
const KIND: &str = "VolumeMove";
const RELOCATE: &str = "CnsRelocateVolume";
const DATASTORES: [&str; 3] = ["datastore1", "datastore2", "vsanDatastore"];
const LONGEST_PAUSE_MS: u64 = 6000;
/// Volwarden may be uninstalled meanwhile.
const PATIENCE: Duration = Duration::from_mins(4);

/// What the administrator does a moment after asking for a move.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Afterthought {
    None,
    AskAgain,
    Delete,
    ForceAway,
}

const AFTERTHOUGHTS: [(usize, Afterthought); 4] = [
    (6, Afterthought::None),
    (2, Afterthought::AskAgain),
    (2, Afterthought::Delete),
    (1, Afterthought::ForceAway),
];

/// Moves one of the user's volumes after another. Now and then it is one that a VM owns, which must be refused.
pub(super) async fn keep_moving(
    context: &Context<'_>,
    tenant: &Mutex<Tenant>,
    mut random: Rng,
    end: Instant,
) -> Result {
    let ns = tenant.lock().await.namespace().clone();
    while Instant::now() < end {
        let (living, mut claims) = (tenant.lock().await.living_claims(), Vec::new());
        for (claim, volume) in living {
            let is_in_cns = context.sandbox.vcenter().disk(&volume).await?.in_cns;
            claims.push((if is_in_cns { 10 } else { 1 }, (claim, volume)));
        }
        if let Some((claim, volume)) = weighted(&claims, &mut random) {
            Box::pin(move_claim(context, &ns, claim, volume, &mut random)).await?;
        }
        sleep(pause(&mut random)).await;
    }
    Ok(())
}

/// Whatever is wrong at its end is a breach in the history. The ledger checks the disk's contents.
pub(super) async fn move_claim(
    context: &Context<'_>,
    ns: &Namespace,
    claim: &str,
    volume: &str,
    random: &mut Rng,
) -> Result {
    let vcenter = context.sandbox.vcenter();
    let object = eventually("the claim can be read", || ns.find(CLAIM, claim)).await?;
    let object = object.unwrap_or_default();
    let Some(pv) = object["spec"]["volumeName"].as_str() else {
        return Ok(());
    };
    let mut moving = Moving {
        context,
        ns,
        volume,
        mark: vcenter.mark().await?,
        before: vcenter.disk(volume).await?,
        policy: found(vcenter.volume(volume).await)?.map(|it| it.storage_policy_id),
        times_moved: vcenter.moves().await?.times_moved(volume),
        target: "",
        names: Vec::new(),
    };
    let others = DATASTORES.into_iter();
    let others: Vec<_> = others.filter(|it| !is_on(&moving.before, it)).collect();
    moving.target = others[random.usize(..others.len())];
    let choices = &AFTERTHOUGHTS[..AFTERTHOUGHTS.len() - usize::from(!context.may_force_moves)];
    let afterthought = *weighted(choices, random).unwrap_or(&Afterthought::None);

    let gate = vcenter.inject(trouble(random).volume(volume)).await?;
    moving.ask(pv, random).await?;
    sleep(pause(random) / 2).await;
    match afterthought {
        Afterthought::None => {}
        Afterthought::AskAgain => moving.ask(pv, random).await?,
        Afterthought::Delete | Afterthought::ForceAway => {
            moving
                .delete(afterthought == Afterthought::ForceAway)
                .await?;
        }
    }
    sleep(pause(random) / 2).await;
    gate.release().await?;
    if let Err(problem) = moving.check(afterthought).await {
        let (names, target) = (&moving.names, moving.target);
        (context.history).breach(format!("{names:?}, of {volume} to {target}: {problem}"));
    }
    moving.delete(false).await
}

/// A fault that a move must survive. The others would seldom hit so rare a call.
fn trouble(random: &mut Rng) -> Rule {
    match random.usize(..9) {
        0 => Rule::cut(RELOCATE),
        1 => Rule::cut(RELOCATE).after(),
        2 => Rule::vanish(RELOCATE).after(),
        3 => Rule::task_error(RELOCATE, "SystemError").after(),
        4 => Rule::soap_fault(RELOCATE, "SystemError").after(),
        5 => Rule::hold_task(RELOCATE).after(),
        _ => Rule::hold_task(RELOCATE),
    }
}

fn pause(random: &mut Rng) -> Duration {
    Duration::from_millis(random.u64(..LONGEST_PAUSE_MS))
}

fn is_on(disk: &Disk, datastore: &str) -> bool {
    disk.path.starts_with(&format!("[{datastore}]"))
}

/// One volume on its way to one datastore.
struct Moving<'a> {
    context: &'a Context<'a>,
    ns: &'a Namespace,
    volume: &'a str,
    mark: u64,
    before: Disk,
    policy: Option<String>,
    times_moved: usize,
    target: &'a str,
    names: Vec<String>,
}

impl Moving<'_> {
    async fn ask(&mut self, pv: &str, random: &mut Rng) -> Result {
        let name = format!("move-{:08x}", random.u32(..));
        let attached = json!({"spec": {"allowAttached": random.usize(..4) > 0}});
        let manifests = [fixtures::volume_move(&name, pv, self.target).with(attached)];
        eventually("the move is created", || self.ns.apply(&manifests)).await?;
        let what = format!("{name} takes {} to {}", self.volume, self.target);
        self.context.history.operation("administrator", what);
        self.names.push(name);
        Ok(())
    }

    async fn delete(&self, force: bool) -> Result {
        let patch = json!({"metadata": {"finalizers": null}});
        for name in &self.names {
            eventually("the move is deleted", || async {
                if self.ns.find(KIND, name).await?.is_some() {
                    self.ns.delete(KIND, name).await?;
                    let what = format!("deletes {name}");
                    self.context.history.note("administrator", what);
                }
                if force && self.ns.find(KIND, name).await?.is_some() {
                    self.ns.patch(KIND, name, &patch).await?;
                    self.context.history.blunder(format!("forces {name} away"));
                }
                Ok(())
            })
            .await?;
        }
        Ok(())
    }

    async fn check(&self, afterthought: Afterthought) -> Result {
        let (vcenter, history) = (self.context.sandbox.vcenter(), self.context.history);
        let ended = eventually_within(PATIENCE, "it has ended", || self.ended()).await?;
        if afterthought == Afterthought::ForceAway {
            eventually("its task has ended", || self.ensure_no_copy()).await?;
        }
        self.ensure_no_copy().await?;
        let disk = vcenter.disk(self.volume).await?;
        let volume = found(vcenter.volume(self.volume).await)?;
        let mut calls = vcenter.writes(self.mark).await?;
        calls.retain(|call| call.names(self.volume));

        let relocates = calls.iter().filter(|it| it.method == RELOCATE);
        let outcomes: Vec<_> = relocates.map(|it| it.outcome.as_str()).collect();
        let times = vcenter.moves().await?.times_moved(self.volume) - self.times_moved;
        ensure!(
            times <= 1 && !outcomes.contains(&"AlreadyExists"),
            "it was sent again after the disk had arrived: {outcomes:?}"
        );
        // Its user has deleted it.
        if disk.lost {
            return Ok(());
        }
        let statuses: Vec<_> = ended.iter().map(|it| &it.status).collect();
        let succeeded = (statuses.iter()).any(|it| it.phase == Some(MovePhase::Succeeded));
        ensure!(
            ended.is_empty() || succeeded == is_on(&disk, self.target),
            "its disk is at {}, and its status is {}",
            disk.path,
            json!(statuses)
        );
        for it in ended {
            let (name, reason) = (it.metadata.name, it.status.reason);
            let what = format!("{name} ends with {reason:?}: {:.120}", it.status.message);
            match reason {
                Some(MoveReason::Moved) => history.moved(what),
                _ => history.note("administrator", what),
            }
        }
        // A transfer may put the policy back a little later, so the ledger checks those at the end.
        let is_transfer = |it: &Call| it.method.starts_with("CnsUnregister");
        let has_stayed = self.before.in_cns && !calls.iter().any(is_transfer);
        if let Some(volume) = volume.filter(|_| has_stayed && times == 1) {
            ensure_eq!(volume.id, self.volume);
            let (policy, kept) = (&*volume.storage_policy_id, self.policy.as_deref());
            let is_right = Some(policy) == kept || policy == STORAGE_POLICY;
            ensure!(is_right, "its policy is now {policy:?}");
            ensure_eq!(disk.keep_after_delete_vm, self.before.keep_after_delete_vm);
        }
        Ok(())
    }

    /// Those that still exist.
    async fn ended(&self) -> Result<Vec<VolumeMove>> {
        let mut ended = Vec::new();
        for name in &self.names {
            let Some(object) = self.ns.find(KIND, name).await? else {
                continue;
            };
            let it: VolumeMove = serde_json::from_value(object.clone())?;
            if !it.has_ended() || !it.metadata.finalizers.is_empty() {
                return Err(Error::Failed(format!("it is {object}")));
            }
            ended.push(it);
        }
        Ok(ended)
    }

    async fn ensure_no_copy(&self) -> Result {
        let mut all = self
            .context
            .sandbox
            .vcenter()
            .moves()
            .await?
            .moves
            .into_iter();
        let runs =
            all.any(|it| it.volume == self.volume && ["queued", "running"].contains(&&*it.state));
        ensure!(!runs, "vCenter is still copying the disk");
        Ok(())
    }
}
