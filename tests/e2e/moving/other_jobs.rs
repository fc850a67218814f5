//! The other jobs leave a moving volume alone, and an uninstall waits for it.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually, fixtures::Manifest, vcenter::Switch,
};
use volwarden_shared::api::MoveReason as Reason;

use super::scene::{Scene, Volume};
use crate::{
    groups::{
        locks::{is_synced, relabel},
        scene::{GROUP, Group, Scene as Database},
    },
    operations::{is_refused_saying, uninstall},
    ownership::guest::Guest,
    switches::with_switches,
};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .exclusive(nothing_touches_a_volume_or_its_vm_until_it_is_copied_and_cns_says_so)
        .exclusive(an_uninstall_waits_for_moves_and_suspensions)
}

async fn nothing_touches_a_volume_or_its_vm_until_it_is_copied_and_cns_says_so(
    sandbox: Sandbox,
) -> Result {
    // A disk that no datastore shows is the worst that the audit could meet.
    let switches = [Switch::MoveHidesDisk, Switch::CnsLags];
    with_switches(&sandbox, &switches, Box::pin(is_left_alone(&sandbox))).await
}

async fn is_left_alone(sandbox: &Sandbox) -> Result {
    let (scene, own, beside) = tokio::try_join!(
        Scene::new(sandbox, "wanted"),
        Database::new(sandbox, 1),
        Database::new(sandbox, 1),
    )?;
    let (wanted, guest, moving, neighbour) = tokio::try_join!(
        scene.volume("data"),
        Guest::create(&scene.ns, "db"),
        Volume::of(&own.ns, "data-0"),
        Volume::of(&beside.ns, "data-0"),
    )?;
    tokio::try_join!(moving.use_on("node-3"), neighbour.use_on("node-3"))?;
    let ((attached, first), (detached, second)) =
        tokio::try_join!(scene.hold(&moving), scene.hold(&wanted))?;
    let since = sandbox.vcenter().mark().await?;

    let (own_group, group_beside, ..) = tokio::try_join!(
        own.snapshot(json!({})),
        beside.snapshot(json!({})),
        relabel(&own, "gold"),
        relabel(&beside, "gold"),
        guest.list(&["data"]),
    )?;
    own.failed(&own_group, &[&attached.name]).await?;
    beside.failed(&group_beside, &[&attached.name]).await?;
    eventually("the VM is told why it waits", || async {
        let entry = guest.entry("data").await?.to_string();
        ensure!(entry.contains(&detached.name), "its entry is {entry}");
        Ok(())
    })
    .await?;
    are_untouched(sandbox, since, &[&moving, &neighbour, &wanted]).await?;

    tokio::try_join!(first.release(), second.release())?;
    attached.reaches(Reason::WaitingForCns).await?;
    detached.reaches(Reason::WaitingForCns).await?;
    is_published(&beside, &group_beside).await?;
    is_synced(&beside, "gold").await?;
    are_untouched(sandbox, since, &[&moving, &wanted]).await?;

    sandbox.vcenter().switch(Switch::CnsLags, false).await?;
    attached.reaches(Reason::Moved).await?;
    detached.reaches(Reason::Moved).await?;
    is_published(&own, &own_group).await?;
    is_synced(&own, "gold").await?;
    guest.attached("data").await?;
    let disk = sandbox
        .vcenter()
        .read_token_in(&guest.uuid, &wanted.id)
        .await?;
    ensure_eq!(disk.token, wanted.pv);
    Ok(())
}

/// Any change to a group cuts its pause short.
async fn is_published(database: &Database, group: &Group) -> Result {
    let touch = json!({}).annotate("touched", "true");
    database.ns.patch(GROUP, &group.name, &touch).await?;
    database.published(group).await.map(drop)
}

/// After a full sync and an audit, no write has named these volumes, and no disk of theirs was ever called missing.
async fn are_untouched(sandbox: &Sandbox, since: u64, volumes: &[&Volume]) -> Result {
    // Its exit code says whether every volume could be looked at.
    sandbox.plugin("sync").output().await?;
    sandbox.audit().await?;
    let (calls, writes) = (
        sandbox.vcenter().writes(since).await?,
        sandbox.proxy().writes(),
    );
    for Volume { id, .. } in volumes {
        let call = calls.iter().find(|it| it.names(id));
        ensure!(call.is_none(), "vCenter got {call:?}");
        let mut findings = writes.iter().filter(|it| it.lists_a_finding());
        let finding = findings.find(|it| {
            it.body["spec"]["check"] == "missing-disk"
                && it.body["spec"]["subject"]["volumeID"] == **id
        });
        ensure!(finding.is_none(), "the audit listed {finding:?}");
    }
    Ok(())
}

async fn an_uninstall_waits_for_moves_and_suspensions(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "leaving").await?;
    let volume = scene.volume("data").await?;
    let (running, gate) = scene.hold(&volume).await?;
    is_refused_saying(uninstall(&sandbox), &["have not ended", &running.name]).await?;
    gate.release().await?;
    running.reaches(Reason::Moved).await?;
    scene.has_moved(&volume).await?;

    scene.suspend(true).await?;
    scene.suspension_shows(|it| it.marked).await?;
    is_refused_saying(uninstall(&sandbox), &["is suspended", &scene.from]).await?;
    scene.delete_datastore().await
}
