//! An evacuation that is stopped, picked up or cancelled, and what the other commands show meanwhile.

use volwarden_sandbox::{Result, Sandbox, ensure_eq, vcenter::Rule};
use volwarden_shared::api::MoveReason;

use super::scene::{Running, exits, has_line};
use crate::{
    moving::scene::{Move, RELOCATE, Scene, Volume},
    restoring::scene::has_all,
};

pub async fn the_same_command_picks_up_and_the_printed_one_cancels(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "closed").await?;
    let (a, b) = tokio::try_join!(scene.volume("a"), scene.volume("b"))?;
    // A node has one move at a time, so one runs and the other waits.
    tokio::try_join!(a.use_on("node-2"), b.use_on("node-2"))?;
    // The other commands know a volume's datastore from the audit.
    sandbox.plugin("audit").output().await?;
    let gate = scene.vcenter().inject(Rule::hold_task(RELOCATE)).await?;
    let evacuate = scene.evacuate("--attached");

    let closed = Running::start(&scene, &evacuate)?;
    gate.fired().await?;
    let (running, queued) = if a.calls().await? == 1 {
        (a, b)
    } else {
        (b, a)
    };
    let waiting = Move {
        ns: scene.ns.clone(),
        name: queued.pv.clone(),
    };
    waiting.reaches(MoveReason::Queued).await?;
    drop(closed);
    the_other_commands_show(&scene, &running, &queued).await?;
    let moves = async || tokio::try_join!(scene.moves_of(&running), scene.moves_of(&queued));
    let before = moves().await?;

    let elsewhere = format!("move {} --attached --yes --to datastore1", queued.claim);
    let refused = exits(2, scene.ns.plugin(&elsewhere)).await?.stderr;
    has_all(&refused, &["nothing was changed", "in the way", &queued.pv])?;

    let mut again = Running::start(&scene, &evacuate)?;
    again.says("0 of 2 done, 1 moving: ").await?;
    let goodbye = again.interrupt().await?;
    has_all(&goodbye, &["The moves go on", "stays suspended"])?;
    ensure_eq!(moves().await?, before);

    let mut again = Running::start(&scene, &evacuate)?;
    again.says("0 of 2 done").await?;
    scene.run_printed(&goodbye, "delete").await?;
    waiting.gone().await?;
    gate.release().await?;
    has_line(
        &again.ends(1).await?,
        &[&queued.pv, "someone cancelled its move"],
    )?;
    scene.has_moved(&running).await?;
    ensure_eq!(queued.calls().await?, 0);

    exits(0, evacuate).await?;
    tokio::try_join!(scene.has_moved(&running), scene.has_moved(&queued)).map(drop)
}

async fn the_other_commands_show(scene: &Scene, running: &Volume, queued: &Volume) -> Result {
    let (ns, from, to) = (&scene.ns, &scene.from, &scene.to);
    let status = exits(0, ns.plugin("status")).await?;
    has_line(&status.stdout, &["Moving", "its move to", to])?;
    has_line(&status.stdout, &["MovePending", "Queued"])?;
    has_line(
        &status.stderr,
        &["provisioning is suspended on datastore", from],
    )?;
    for (volume, reason) in [(running, "Moving: "), (queued, "MovePending: ")] {
        let story = ns.plugin("explain").arg(&volume.claim).run().await?;
        has_all(
            &story,
            &[reason, "where provisioning is suspended", "get volumemoves"],
        )?;
    }
    let datastores = ns.sandbox().plugin("datastores").run().await?;
    has_line(&datastores, &[from, "Accessible,Suspended,MovingOut(2)"])?;
    let doctor = ns.sandbox().plugin("doctor").output().await?.stdout;
    has_line(&doctor, &["warn", from, "is suspended"])?;
    has_line(&doctor, &["ok", "2 moves under way"])
}

pub async fn a_volume_on_its_way_to_the_datastore_is_not_missed(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, "arrival").await?;
    let volume = scene.volume("data").await?;
    let (_, gate) = scene.hold(&volume).await?;

    let url = scene.vcenter().datastore(&scene.to).await?.url;
    let back = sandbox.plugin(&format!("evacuate {url} --yes --to {}", scene.from));
    let mut run = Running::start(&scene, &back)?;
    run.says("Waiting for 1 move to this datastore").await?;
    gate.release().await?;
    has_line(&run.ends(0).await?, &["Moved 1 volume", &scene.from])?;
    ensure_eq!(
        scene.vcenter().volume(&volume.id).await?.datastore,
        scene.from
    );
    Ok(())
}
