//! Backups of a workload that is writing, with and without hooks that freeze it.
//!
//! Here the stand-in speaks whichever version of the group API the sandbox's controller does.

use std::{convert::Infallible, mem};

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, Sequence, Suite, Writer, ensure, ensure_eq, eventually, fixtures,
};

use super::{backups::handles, stand_in::Velero};
use crate::freezing::scene::{Format::Ext4, NODE_1, Workload};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .section("velero_hooks")
        .test(hooks_that_freeze_make_a_backup_that_keeps_the_order)
        .test(a_frozen_class_makes_one_with_no_hooks)
        .test(with_neither_a_busy_volume_is_never_published)
        .test(a_group_that_a_failed_backup_left_is_not_published_after_the_thaw)
}

async fn busy(sandbox: &Sandbox, parameters: Value) -> Result<(Workload, Writer)> {
    let workload = Workload::new(sandbox, &[(NODE_1, Ext4), (NODE_1, Ext4)]).await?;
    workload.class(json!({"parameters": parameters})).await?;
    let writer = workload.writer().await?;
    Ok((workload, writer))
}

async fn hook(workload: &Workload, flag: &str) -> Result {
    for claim in &workload.claims {
        workload.run(&["fsfreeze", flag, claim]).await?;
    }
    Ok(())
}

async fn hooks_that_freeze_make_a_backup_that_keeps_the_order(sandbox: Sandbox) -> Result {
    let (workload, writer) = busy(&sandbox, json!({})).await?;
    let (velero, before) = (Velero::new(&workload)?, writer.progress()?);
    hook(&workload, "--freeze").await?;
    let group = velero.ask().await?;
    workload.published_as(&group, "quiet").await?;
    let members = velero.take_members(&group).await?;
    // This fails on a file system that someone else has thawed.
    hook(&workload, "--unfreeze").await?;
    restore_and_delete(&workload, writer, &members, before).await
}

async fn a_frozen_class_makes_one_with_no_hooks(sandbox: Sandbox) -> Result {
    let (workload, writer) = busy(&sandbox, json!({"consistency": "frozen"})).await?;
    let (velero, before) = (Velero::new(&workload)?, writer.progress()?);
    let group = velero.ask().await?;
    workload.published_as(&group, "frozen").await?;
    let members = velero.take_members(&group).await?;
    restore_and_delete(&workload, writer, &members, before).await
}

/// The copy must hold one instant, from no earlier than the writer's round `before`.
async fn restore_and_delete(
    workload: &Workload,
    writer: Writer,
    members: &[Value],
    before: u64,
) -> Result {
    let velero = Velero::new(workload)?;
    let backup = velero.finalize(members).await?;
    writer.advances().await?;
    let end = writer.stop().await?;

    let target = workload.ns.sandbox().namespace("restored").await?;
    velero.restore(&backup, &target).await?;
    let pod = fixtures::pod(target.name(), "app", &["data-0", "data-1"]);
    target.create(&pod).await?;
    eventually("the restored Pod runs", || async {
        ensure_eq!(
            target.get("Pod", "app").await?["status"]["phase"],
            "Running"
        );
        Ok(())
    })
    .await?;
    let sequence = Sequence::read(&target, &workload.claims).await?;
    ensure!(
        sequence.is_ordered() && (before..end).contains(&sequence.0[1]),
        "it holds {sequence:?}, and was taken between {before} and {end}"
    );
    target.delete("Namespace", target.name()).await?;

    ensure_eq!(workload.snapshots().await?, handles(&backup));
    velero.delete_backup(&backup).await?;
    ensure_eq!(workload.snapshots().await?, [""; 0]);
    ensure_eq!(workload.freezes().await?, [Value::Null; 0]);
    Ok(())
}

async fn with_neither_a_busy_volume_is_never_published(sandbox: Sandbox) -> Result {
    let (workload, writer) = busy(&sandbox, json!({})).await?;
    fails_once_written_to(&workload, &writer, async { Ok(()) }).await
}

/// Velero gives up while a cut is still out, runs its post hooks, and deletes nothing.
async fn a_group_that_a_failed_backup_left_is_not_published_after_the_thaw(
    sandbox: Sandbox,
) -> Result {
    let (workload, writer) = busy(&sandbox, json!({})).await?;
    hook(&workload, "--freeze").await?;
    fails_once_written_to(&workload, &writer, hook(&workload, "--unfreeze")).await
}

/// Asks for a group, and runs `post_hook` between its first attempt's two cuts.
async fn fails_once_written_to(
    workload: &Workload,
    writer: &Writer,
    post_hook: impl Future<Output = Result>,
) -> Result {
    let mut gate = workload.hold_cut(1).await?;
    let group = Velero::new(workload)?.ask().await?;
    workload.cut_up_to(&gate).await?;
    post_hook.await?;
    // The simulator is so fast that a retry could otherwise fall between two writes, and rightly pass.
    let write_during_every_cut = async {
        loop {
            gate.fired().await?;
            writer.advances().await?;
            let next = workload.hold_cut(1).await?;
            mem::replace(&mut gate, next).release().await?;
        }
    };
    let refused = async {
        workload.failed(&group, &["consistency: frozen"]).await?;
        ensure_eq!(workload.ns.list("VolumeSnapshot").await?, [Value::Null; 0]);
        workload.delete_leaking_nothing(&group).await
    };
    tokio::select! {
        refused = refused => refused?,
        Err::<Infallible, _>(error) = write_during_every_cut => return Err(error),
    }
    Ok(gate.release().await?)
}
