//! Users who act at random, and seldom wait for the last thing to finish.

use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep},
};
use volwarden_shared::markers;

use super::Context;
use crate::{
    Result, Sandbox,
    stand_ins::json::Json,
    tenant::{Action, Manifests, Outcome, Tenant},
};

/// The names come round again, so that a new VM can meet what an old one left.
pub(super) const VMS: [&str; 2] = ["web", "db"];
const APPS: [&str; 2] = ["a", "b"];
const MOST_CLAIMS: usize = 3;
const MOST_SNAPSHOTS: usize = 3;
const LONGEST_PAUSE_MS: u64 = 2000;

/// A user with a VM that owns two disks, so that there is something to lose from the first second.
pub(super) async fn move_in(sandbox: &Sandbox) -> Result<Tenant> {
    let mut tenant = Tenant::new(sandbox, "user").await?;
    let vm = || VMS[0].to_owned();
    tenant
        .must(&Action::CreateVm {
            vm: vm(),
            owned: true,
        })
        .await?;
    for claim in ["first", "second"].map(str::to_owned) {
        tenant.must(&Action::CreateClaim(claim.clone())).await?;
        tenant.must(&Action::Attach { vm: vm(), claim }).await?;
    }
    tenant.settle().await?;
    Ok(tenant)
}

pub(super) async fn live(
    context: &Context<'_>,
    tenant: &Mutex<Tenant>,
    mut random: Rng,
    end: Instant,
) -> Result {
    for turn in (1..).take_while(|_| Instant::now() < end) {
        take_turn(context, tenant, turn, &mut random).await?;
        sleep(Duration::from_millis(random.u64(..LONGEST_PAUSE_MS))).await;
    }
    Ok(())
}

async fn take_turn(
    context: &Context<'_>,
    tenant: &Mutex<Tenant>,
    turn: u64,
    random: &mut Rng,
) -> Result {
    let _open = context.maintenance.read().await;
    let mut tenant = tenant.lock().await;
    let user = tenant.namespace().name().to_owned();
    let choices = choices(&tenant.manifests().await?, turn, random);
    if let Some(action) = super::context::weighted(&choices, random) {
        match tenant.act(action).await? {
            Outcome::Done => context.history.operation(&user, format!("{action:?}")),
            Outcome::Refused(why) => {
                let refusal = format!("{action:?} is refused: {why:.120}");
                context.history.note(&user, refusal);
            }
        }
    }
    Ok(())
}

/// What the user could do now, each with its weight. Some of it admission should refuse.
fn choices(manifests: &Manifests, turn: u64, random: &mut Rng) -> Vec<(usize, Action)> {
    let mut choices = Vec::new();
    let app = APPS[random.usize(..APPS.len())].to_owned();
    let claims = Manifests::living(&manifests.claims);
    if claims.len() < MOST_CLAIMS {
        choices.push((16, Action::CreateClaim(format!("data-{turn}"))));
    }
    for claim in claims.iter().map(|claim| claim.name().to_owned()) {
        choices.push((1, Action::DeleteClaim(claim.clone())));
        let app = app.clone();
        choices.push((2, Action::Relabel { claim, app }));
    }
    for name in VMS {
        let vm = manifests.vms.items().iter().find(|vm| vm.name() == name);
        match vm {
            Some(vm) if vm.is_terminating() => {}
            Some(vm) => choices.extend(vm_choices(manifests, vm, turn)),
            None => {
                let (vm, owned) = (name.to_owned(), random.usize(..5) > 0);
                choices.push((16, Action::CreateVm { vm, owned }));
            }
        }
    }
    if let Some(group) = manifests.groups.items().first() {
        choices.push((12, Action::DeleteGroup(group.name().to_owned())));
    } else {
        let group = format!("group-{turn}");
        choices.push((4, Action::Group { group, app }));
    }
    choices
}

fn vm_choices(manifests: &Manifests, object: &Value, turn: u64) -> Vec<(usize, Action)> {
    let vm = || object.name().to_owned();
    let mut choices = vec![(2, Action::DeleteVm(vm()))];
    let listed = Manifests::claims_of(object);
    for claim in listed.iter().map(|&claim| claim.to_owned()) {
        choices.push((
            5,
            Action::Detach {
                vm: vm(),
                claim: claim.clone(),
            },
        ));
        choices.push((10, Action::Write { vm: vm(), claim }));
    }
    for claim in Manifests::living(&manifests.claims)
        .into_iter()
        .map(Json::name)
    {
        let mut vms = manifests.vms.items().iter();
        let contested = vms.any(|other| Manifests::claims_of(other).contains(&claim));
        if !listed.contains(&claim) {
            let attach = Action::Attach {
                vm: vm(),
                claim: claim.to_owned(),
            };
            choices.push((if contested { 1 } else { 8 }, attach));
        }
    }
    // A snapshot of a VM that has FCDs only blocks their detach, and a group snapshot would make a revert fail.
    if object.annotation(markers::vm::OWNED_VOLUMES) != Some("true") {
        return choices;
    }
    let mut snapshots = Manifests::living(&manifests.snapshots);
    snapshots.retain(|snapshot| snapshot.meta()["ownerReferences"][0]["uid"] == object.uid());
    if snapshots.len() < MOST_SNAPSHOTS {
        let snapshot = format!("snapshot-{turn}");
        choices.push((6, Action::Snapshot { vm: vm(), snapshot }));
    }
    for object in snapshots {
        let snapshot = object.name().to_owned();
        choices.push((4, Action::DeleteSnapshot(snapshot.clone())));
        if Manifests::is_ready(object) {
            choices.push((5, Action::Revert { vm: vm(), snapshot }));
        }
    }
    choices
}
