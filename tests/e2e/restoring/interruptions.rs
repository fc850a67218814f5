//! A restore that is killed, raced or failed.

use serde_json::json;
use tokio::sync::oneshot;
use volwarden_sandbox::{
    Moment, Result, Sandbox, ensure, ensure_eq, eventually, fixtures, proxy::nth,
};

use super::scene::{Backup, CLAIM, PV, REPLACE, WRITES, administrator, has_all};
use crate::groups::scene::GROUP;

/// Each round after the first also replaces claims that are themselves from the group.
pub async fn killed_after_any_write_the_same_command_finishes(sandbox: Sandbox) -> Result {
    let backup = Backup::new(&sandbox).await?;
    let admin = &backup.admin;
    for last in 1..=WRITES {
        let word = format!("before round {last}");
        let old = backup.write(&word).await?;
        let mut hold = (sandbox.proxy()).hold(Moment::After, nth(last, admin.is_writer()));
        let mut killed = admin.plugin(REPLACE).spawn(backup.ns.name())?;
        hold.reached().await?;
        killed.kill().await?;
        drop(hold);

        ensure_eq!(
            (last, backup.is_marked("nightly").await?),
            (last, last < WRITES)
        );
        if last < WRITES {
            has_all(&admin.plugin("groups").run().await?, &["Restoring"])?;
            let output = admin.plugin(REPLACE).output().await?;
            ensure!(output.code == 0, "after write {last}: {output:?}");
            has_all(&output.stderr, &["finishes an interrupted restore"])?;
            for pv in backup.kept(&old, &word).await? {
                let groups = if last == 1 { "nightly" } else { "no group" };
                let mut lines = output.stdout.lines();
                let is_named = lines.any(|it| it.contains(&pv) && it.ends_with(groups));
                ensure!(is_named, "{pv} is not named in {output:?}");
            }
        }
        ensure!(!backup.is_marked("nightly").await?, "the mark is left");
        backup.claims_hold("", "monday").await?;
        backup.kept(&old, &word).await?;
        // No claim was replaced twice.
        let made = admin.writes().into_iter().filter(|it| it.method == "POST");
        ensure_eq!(made.count(), 2 * last);
    }
    let words = ["go back to that moment", "data-0: is deleted", "--yes"];
    backup.refuses("restore nightly --replace", &words).await
}

pub async fn restores_at_once_lose_nothing(sandbox: Sandbox) -> Result {
    let backup = Backup::new(&sandbox).await?;
    backup.group("weekly").await?;
    eventually("the second group is ready", || async {
        let group = backup.ns.get(GROUP, "weekly").await?;
        ensure_eq!(group["status"]["readyToUse"], true);
        Ok(())
    })
    .await?;
    let old = backup.write("wednesday").await?;
    let (slow, rival) = tokio::try_join!(
        administrator(&backup.ns, "slow"),
        administrator(&backup.ns, "rival"),
    )?;
    let proxy = sandbox.proxy();
    let weekly = "restore weekly --replace --yes";

    // The rival has made its checks before the other group is marked.
    let mut rivals_mark = proxy.hold(Moment::Before, rival.is_writer());
    let mut deletion = proxy.hold(Moment::Before, nth(4, slow.is_writer()));
    let (rivals, slows) = (rival.plugin(weekly), slow.plugin(REPLACE));
    let (started, may_start) = oneshot::channel();
    let (held, is_held) = oneshot::channel();
    let race = async {
        let stage = async {
            rivals_mark.reached().await?;
            started.send(()).ok();
            deletion.reached().await?;
            rivals_mark.release();
            held.send(deletion).ok();
            Ok(())
        };
        let (said, ()) = tokio::try_join!(rivals.refused(), stage)?;
        has_all(
            &said,
            &["group nightly is being restored onto the same claims"],
        )?;
        ensure!(
            !backup.is_marked("weekly").await?,
            "the rival's mark is left"
        );
        backup
            .refuses(weekly, &["group nightly is being restored"])
            .await?;

        // The same restore overtakes the slow one, whose deletion then arrives at a claim in use.
        backup.admin.plugin(REPLACE).run().await?;
        backup.claims_hold("", "monday").await?;
        let new = backup.write("thursday").await?;
        if let Ok(deletion) = is_held.await {
            deletion.release();
        }
        Ok(new)
    };
    let slowly = async {
        may_start.await.ok();
        slows.output().await
    };
    let (new, _) = tokio::try_join!(race, slowly)?;
    backup.claims_hold("", "thursday").await?;
    backup.kept(&old, "wednesday").await?;

    backup.admin.plugin(weekly).run().await?;
    backup.claims_hold("", "tuesday").await?;
    backup.kept(&new, "thursday").await.map(drop)
}

/// Nothing in Kubernetes shows that someone deleted a snapshot in vCenter.
pub async fn a_restore_that_the_driver_fails_says_so_and_keeps_the_old_volumes(
    sandbox: Sandbox,
) -> Result {
    let backup = Backup::new(&sandbox).await?;
    let (vcenter, volume) = (sandbox.vcenter(), &backup.volumes[1]);
    for snapshot in vcenter.volume(volume).await?.snapshots {
        vcenter.delete_volume_snapshot(volume, &snapshot.id).await?;
    }
    let impatient = backup.admin.plugin(REPLACE).arg("--timeout=1s");
    eventually("it waits for the driver", || async {
        let words = [
            "data-1: the driver",
            "Run the same command again",
            "volwarden.io/restoring-",
        ];
        has_all(&impatient.refused().await?, &words)
    })
    .await?;
    ensure!(backup.is_marked("nightly").await?, "the mark is gone");
    let pvs = backup.kept(&backup.volumes, "tuesday").await?;

    // The way back, as the guide gives it.
    backup.ns.delete(CLAIM, "data-1").await?;
    backup.ns.gone(CLAIM, "data-1").await?;
    let free = json!({"spec": {"claimRef": {"uid": null, "resourceVersion": null}}});
    backup.ns.patch(PV, &pvs[1], &free).await?;
    let claim = fixtures::claim(backup.ns.name(), "data-1");
    backup.ns.create(&claim).await?;
    ensure_eq!(backup.ns.volume_id("data-1").await?, *volume);
    Ok(())
}
