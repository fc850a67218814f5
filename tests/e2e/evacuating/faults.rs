//! One command empties a datastore, whatever befalls the reconciler and vCenter meanwhile.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::Value;
use volwarden_sandbox::{
    Result, Sandbox, ensure, ensure_eq, eventually,
    vcenter::{Gate, Rule},
};

use super::scene::{exits, has_line};
use crate::{
    moving::scene::{POLICY, RELOCATE, Scene, Volume},
    restoring::scene::has_all,
};

pub async fn fifty_volumes_leave_through_kills_lost_replies_and_an_outage(
    sandbox: Sandbox,
) -> Result {
    let scene = Scene::new(&sandbox, "fifty").await?;
    let (vcenter, second) = (scene.vcenter(), format!("{}-2", scene.to));
    vcenter.create_datastore(&second, "VMFS").await?;
    let claims = (0..50)
        .map(|number| format!("data-{number}"))
        .collect::<Vec<_>>();
    let mut volumes = try_join_all(claims.iter().map(|it| scene.volume(it))).await?;
    // They move in about this order.
    volumes.sort_by(|a, b| a.pv.cmp(&b.pv));
    let attached = volumes.iter().step_by(7).collect::<Vec<_>>();
    let with_snapshot = volumes.iter().step_by(5).collect::<Vec<_>>();
    let with_both = [&volumes[0], &volumes[35]];
    for volume in &with_snapshot {
        vcenter.snapshot_volume(&volume.id, "nightly").await?;
    }
    let nodes = ["node-1", "node-2"].into_iter().cycle();
    try_join_all(attached.iter().zip(nodes).map(|(it, node)| it.use_on(node))).await?;

    let evacuate = scene.evacuate(&format!("{second} --attached -o json"));
    let trouble = trouble(&scene, &volumes).await?;
    let (first, ()) = tokio::try_join!(exits(1, evacuate.clone()), trouble)?;
    let report: Value = serde_json::from_str(&first.stdout)?;
    let left = report["remaining"].as_array().into_iter().flatten();
    let left = left.filter(|it| it["ours"] == true);
    let left = left.map(|it| format!("{} {}", it["name"], it["reason"]));
    let refused = with_both.map(|it| format!(r#""{}" "AttachedWithSnapshots""#, it.pv));
    ensure_eq!(left.collect::<BTreeSet<_>>(), BTreeSet::from(refused));

    for volume in with_both {
        ensure_eq!(volume.calls().await?, 0);
        scene.ns.delete("Pod", &volume.claim).await?;
    }
    eventually("their nodes have given them up", || async {
        let attachments = scene.ns.list("VolumeAttachment").await?;
        let source = |it: &Value| it["spec"]["source"]["persistentVolumeName"].clone();
        let mut held = attachments.iter().map(source);
        ensure!(
            !held.any(|pv| with_both.iter().any(|it| pv == it.pv)),
            "one is attached"
        );
        Ok(())
    })
    .await?;
    exits(0, evacuate).await?;

    let (moves, mut places) = (vcenter.moves().await?, Vec::new());
    for (index, Volume { id, pv, .. }) in volumes.iter().enumerate() {
        let (entry, disk) = tokio::try_join!(vcenter.volume(id), vcenter.disk(id))?;
        ensure_eq!((&disk.fcd_id, &disk.token), (id, pv));
        ensure_eq!(
            (&*entry.storage_policy_id, disk.keep_after_delete_vm),
            (POLICY, true)
        );
        let (is_attached, has_snapshot) = (index % 7 == 0 && index % 5 != 0, index % 5 == 0);
        ensure_eq!(disk.attached_to.len(), usize::from(is_attached));
        ensure_eq!(entry.snapshots.len(), usize::from(has_snapshot));
        ensure_eq!((id, moves.times_moved(id)), (id, 1));
        places.push(entry.datastore);
    }
    let shares = [&scene.to, &second].map(|name| places.iter().filter(|it| *it == name).count());
    let is_spread = shares[0] + shares[1] == 50 && shares.iter().all(|it| *it >= 15);
    ensure!(is_spread, "the targets got {shares:?}");

    sandbox.plugin("audit").output().await?;
    let datastores = sandbox.plugin("datastores").run().await?;
    has_line(&datastores, &[&scene.from, " 0   ", "Suspended"])
}

/// Sets the faults up, and gives what then kills the reconciler and takes vCenter away.
async fn trouble(scene: &Scene, volumes: &[Volume]) -> Result<impl Future<Output = Result>> {
    let (vcenter, reconciler) = (scene.vcenter(), scene.ns.sandbox().reconciler());
    let on = async |index: usize, rule: Rule| vcenter.inject(rule.volume(&volumes[index].id)).await;
    let unsent = on(3, Rule::hold(RELOCATE)).await?;
    let unanswered = on(22, Rule::hold(RELOCATE).after()).await?;
    let running = on(38, Rule::hold_task(RELOCATE)).await?;
    let lost = [10, 14, 46].map(|index| on(index, Rule::cut(RELOCATE).after()));
    let lost = try_join_all(lost).await?;
    Ok(async move {
        unsent.fired().await?;
        reconciler.kill().await?;
        unsent.cut().await?;
        reconciler.start().await?;

        unanswered.fired().await?;
        reconciler.kill().await?;
        unanswered.cut().await?;
        let deployment = "wait deployment -A -l app.kubernetes.io/component=reconciler --timeout 2m --for jsonpath={.status.unavailableReplicas}=1";
        scene.ns.sandbox().kubectl(deployment).run().await?;
        let refused = exits(2, scene.evacuate("--dry-run")).await?.stderr;
        has_all(&refused, &["no reconciler is running"])?;
        reconciler.start().await?;

        running.fired().await?;
        let outage = Rule::unavailable(Rule::ANY_CALL).forever();
        let outage = vcenter.inject(outage).await?;
        running.release().await?;
        outage.fired_times(5).await?;
        outage.release().await?;
        try_join_all(lost.iter().map(Gate::fired)).await?;
        Ok(())
    })
}
