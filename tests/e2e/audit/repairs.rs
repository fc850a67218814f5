//! A request for a repair sends one call, whatever becomes of it.

use serde_json::json;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    vcenter::{Rule, Switch},
};
use volwarden_shared::api::{Finding, RepairState, RepairStatus};

use super::scene::{DETACH, FINDING, SET_FLAGS, Scene};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_stuck_pod_starts_only_once_a_repair_is_asked_for)
        .test(a_flag_that_needs_a_detach_is_told_and_set_afterwards)
        .test(a_lost_reply_sends_no_second_call)
        .exclusive(a_killed_reconciler_sends_no_second_call)
}

/// Dates the running repair back, in place of the wait in which its call may still land.
async fn outwait(scene: &Scene, finding: &Finding) -> Result<RepairStatus> {
    let long_ago = json!({"status": {"repair": {"time": "2020-01-01T00:00:00Z"}}});
    scene.edit(finding, long_ago).await?;
    scene.answer(finding).await
}

async fn a_stuck_pod_starts_only_once_a_repair_is_asked_for(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "stuck").await?;
    let finding = scene.plant_stray_attachment().await?;
    scene.let_outlive_its_vm(false).await?;
    scene.create_pod("node-1").await?;
    eventually("the attach has failed", || async {
        let mut all = scene.ns.list("VolumeAttachment").await?;
        all.retain(|it| it["spec"]["source"]["persistentVolumeName"] == scene.pv);
        let failed = |it: &serde_json::Value| it["status"]["attachError"].is_object();
        ensure!(all.iter().any(failed), "{all:?}");
        Ok(())
    })
    .await?;
    sandbox.audit().await?;
    ensure_eq!(scene.findings().await?.len(), 2);
    ensure_eq!(scene.repair_calls().await?, [""; 0]);

    ensure_eq!(scene.repair(&finding).await?.state, RepairState::Done);
    scene.pod_runs().await?;
    scene.ns.gone(FINDING, &finding.metadata.name).await?;
    ensure_eq!(scene.repair_calls().await?, [DETACH]);
    scene.let_outlive_its_vm(true).await?;
    scene.is_clear().await
}

async fn a_flag_that_needs_a_detach_is_told_and_set_afterwards(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "in-use").await?;
    // No other test sets the flag of an attached disk.
    (scene.vcenter().switch(Switch::FlagsNeedDetach, true)).await?;
    scene.add_node().await?;
    scene.attach().await?;
    let finding = scene.plant_dies_with_vm().await?;
    let answer = scene.repair(&finding).await?;
    ensure!(
        answer.state == RepairState::Failed && answer.message.contains("InvalidState"),
        "{answer:?}"
    );
    scene.detach().await?;
    let kept = scene.listed(finding.spec.check).await?;
    ensure_eq!(kept.status.repair, Some(answer));
    ensure_eq!(scene.repair_calls().await?, [SET_FLAGS]);

    ensure_eq!(scene.repair(&finding).await?.state, RepairState::Done);
    scene.is_clear().await
}

async fn a_lost_reply_sends_no_second_call(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "lost").await?;
    let (vcenter, volume) = (scene.vcenter(), &scene.volume);
    let flag = scene.plant_dies_with_vm().await?;
    (vcenter.inject(Rule::cut(SET_FLAGS).volume(volume).after())).await?;
    ensure_eq!(scene.repair(&flag).await?.state, RepairState::Done);

    // This call is lost before it has any effect.
    let stray = scene.plant_stray_attachment().await?;
    let lost = vcenter.inject(Rule::cut(DETACH).volume(volume)).await?;
    scene.ask_for_repair(&stray).await?;
    lost.fired().await?;
    ensure_eq!(outwait(&scene, &stray).await?.state, RepairState::Failed);
    scene.listed(stray.spec.check).await?;
    ensure_eq!(scene.repair_calls().await?, [SET_FLAGS, DETACH]);

    (vcenter.inject(Rule::cut(DETACH).volume(volume).after())).await?;
    ensure_eq!(scene.repair(&stray).await?.state, RepairState::Done);
    scene.is_clear().await?;
    ensure_eq!(scene.repair_calls().await?, [SET_FLAGS, DETACH, DETACH]);
    Ok(())
}

async fn a_killed_reconciler_sends_no_second_call(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "killed").await?;
    let finding = scene.plant_stray_attachment().await?;
    let parked = Rule::hold(DETACH).volume(&scene.volume);
    let parked = scene.vcenter().inject(parked).await?;
    scene.ask_for_repair(&finding).await?;
    parked.fired().await?;
    sandbox.reconciler().kill().await?;
    sandbox.reconciler().start().await?;
    sandbox.audit().await?;
    ensure_eq!(outwait(&scene, &finding).await?.state, RepairState::Failed);
    parked.release().await?;
    scene.is_clear().await?;
    ensure_eq!(scene.repair_calls().await?, [DETACH]);
    Ok(())
}
