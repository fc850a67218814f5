//! The queue is ours: vCenter never has to keep one, and a move that waits can be cancelled.

use futures::future::try_join_all;
use volwarden_sandbox::{
    Result, Sandbox, Suite, ensure_eq,
    vcenter::{Placement, Rule},
};
use volwarden_shared::api::MoveReason as Reason;

use super::scene::{RELOCATE, Scene};

pub fn add_to(suite: Suite) -> Suite {
    suite.exclusive(a_vm_has_one_move_a_host_two_and_a_vcenter_eight_and_the_rest_can_be_cancelled)
}

async fn a_vm_has_one_move_a_host_two_and_a_vcenter_eight_and_the_rest_can_be_cancelled(
    sandbox: Sandbox,
) -> Result {
    const NODES: [&str; 4] = ["node-1", "node-1", "node-2", "node-3"];
    const WAITING: [usize; 4] = [1, 3, 10, 11];
    let scene = Scene::new(&sandbox, "limits").await?;
    let vcenter = scene.vcenter();
    let volumes = (0..12).map(async |number| scene.volume(&format!("data-{number}")).await);
    let mut volumes = try_join_all(volumes).await?;
    for (volume, node) in volumes.iter().zip(NODES) {
        vcenter.migrate_vm(node, "esx1").await?;
        vcenter
            .attach(node, &volume.id, Placement::default())
            .await?;
    }
    let gate = vcenter.inject(Rule::hold_task(RELOCATE).forever()).await?;
    let mut moves = Vec::new();
    for (number, volume) in volumes.iter().enumerate() {
        let asked = scene.ask_attached(volume).await?;
        let reason = if WAITING.contains(&number) {
            Reason::Queued
        } else {
            Reason::Copying
        };
        asked.reaches(reason).await?;
        moves.push(asked);
    }
    let (cancelled, left) = (moves.remove(10), volumes.remove(10));
    cancelled.delete().await?;
    cancelled.gone().await?;

    gate.fired_times(8).await?;
    gate.release().await?;
    for (asked, volume) in moves.iter().zip(&volumes) {
        asked.reaches(Reason::Moved).await?;
        scene.has_moved(volume).await?;
    }
    ensure_eq!(left.calls().await?, 0);
    let seen = vcenter.moves().await?;
    ensure_eq!((seen.most_at_once, seen.most_queued), (8, 0));
    Ok(())
}
