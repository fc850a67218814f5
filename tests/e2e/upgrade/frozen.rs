//! A node whose file systems the earlier agent keeps frozen.

use serde_json::json;
use volwarden_sandbox::{Result, Sandbox, ensure};

use super::earlier::{Earlier, Values};
use crate::freezing::scene::{Format, NODE_1, Workload};

pub async fn a_frozen_node_is_thawed_and_its_group_taken_again(sandbox: Sandbox) -> Result {
    let set = "agent.enabled=true,groups.settleTime=2s,reconciler.replicas=1,webhook.replicas=1,\
        leaderElection.leaseSeconds=90";
    let components = [sandbox.reconciler(), sandbox.agents()];
    let earlier = Earlier::install(&sandbox, Values::Reused, set, &components).await?;
    let workload =
        Workload::new(&sandbox, &[(NODE_1, Format::Ext4), (NODE_1, Format::Xfs)]).await?;
    let (writer, gate) = (workload.writer().await?, workload.hold_cut(1).await?);
    // It must outlast the upgrade, and is also the pause before the next attempt.
    let class = json!({"consistency": "frozen", "freezeTimeout": "80s"});
    let group = workload.snapshot(class).await?;
    workload.cut_up_to(&gate).await?;
    ensure!(workload.is_frozen("data-0").await?, "it is not frozen");
    let first_cut = workload.snapshots().await?.concat();

    earlier.upgrade().await?;
    writer.advances().await?;
    gate.release().await?;
    workload.failed(&group, &["stopped or restarted"]).await?;
    workload.published_as(&group, "frozen").await?;
    let is_kept = workload.snapshots().await?.contains(&first_cut);
    ensure!(!is_kept, "a snapshot from before the thaw is published");
    writer.advances().await?;
    writer.stop().await?;
    let sequence = workload.restore().await?.sequence().await?;
    ensure!(sequence.is_ordered(), "the copy holds {:?}", sequence.0);
    workload.delete_leaking_nothing(&group).await
}
