//! The reconciler is killed at each of its writes.
//!
//! A round parks several groups, each at another write, so that one kill serves them all.

use futures::future::try_join_all;
use serde_json::json;
use volwarden_sandbox::{
    Moment, Result, Sandbox, Suite, ensure, ensure_eq, eventually,
    proxy::{Hold, nth},
    vcenter::{Gate, Rule},
};

use super::scene::{CREATE, DELETE, GROUP, Group, Scene};

pub fn add_to(suite: Suite) -> Suite {
    suite
        .exclusive(killed_at_any_write_of_a_cut_it_publishes_the_group_whole)
        .exclusive(killed_at_any_write_of_a_rollback_it_adopts_nothing_half_deleted)
        .exclusive(killed_at_any_write_of_a_deletion_it_leaves_no_snapshot)
        .exclusive(a_dead_processes_calls_are_adopted_awaited_or_swept)
}

/// Where a group is parked.
#[derive(Clone, Copy)]
enum Point {
    /// At the nth write to its content, counted from when the trap is set.
    Content(usize, Moment),
    /// At a call about its first volume.
    Cns(&'static str, Moment),
}

enum Trap {
    Content(Hold),
    Cns(Gate),
}

impl Trap {
    async fn sprung(&mut self) -> Result {
        match self {
            Self::Content(hold) => hold.reached().await.map(drop),
            Self::Cns(gate) => Ok(gate.fired().await?),
        }
    }
}

fn around(content_writes: &[usize], method: &'static str) -> Vec<Point> {
    let at = |moment| {
        let writes = content_writes
            .iter()
            .map(move |&number| Point::Content(number, moment));
        writes.chain([Point::Cns(method, moment)])
    };
    at(Moment::Before).chain(at(Moment::After)).collect()
}

impl Point {
    async fn set(self, scene: &Scene, group: &Group) -> Result<Trap> {
        Ok(match self {
            Self::Content(number, moment) => {
                let content = group.content.clone();
                let proxy = scene.ns.sandbox().proxy();
                Trap::Content(proxy.hold(moment, nth(number, move |write| write.name == content)))
            }
            Self::Cns(method, moment) => {
                let rule = Rule::hold(method).volume(&scene.volumes[0]);
                let rule = if moment == Moment::After {
                    rule.after()
                } else {
                    rule
                };
                Trap::Cns(scene.vcenter().inject(rule).await?)
            }
        })
    }
}

/// A scene of two claims for each point, with a group that waits for its class.
async fn stage(sandbox: &Sandbox, count: usize) -> Result<Vec<(Scene, Group)>> {
    try_join_all((0..count).map(|_| async {
        let scene = Scene::new(sandbox, 2).await?;
        let group = scene.group("nightly").await?;
        Ok((scene, group))
    }))
    .await
}

/// Sets each run's trap and `go`es, then kills the reconciler, loses what was parked, and restarts it.
async fn kill_at(
    sandbox: &Sandbox,
    points: &[Point],
    runs: &[(Scene, Group)],
    go: impl AsyncFn(&Scene, &Group) -> Result,
) -> Result {
    let mut traps = Vec::new();
    for (point, (scene, group)) in points.iter().zip(runs) {
        traps.push(point.set(scene, group).await?);
        go(scene, group).await?;
    }
    for trap in &mut traps {
        trap.sprung().await?;
    }
    sandbox.reconciler().kill().await?;
    for trap in traps {
        if let Trap::Cns(gate) = trap {
            gate.cut().await?;
        }
    }
    sandbox.reconciler().start().await
}

async fn all_published(runs: &[(Scene, Group)]) -> Result {
    try_join_all(runs.iter().map(|(scene, group)| scene.published(group)))
        .await
        .map(drop)
}

/// The writes to the content are the intent, the proof, the publication and the tidying.
async fn killed_at_any_write_of_a_cut_it_publishes_the_group_whole(sandbox: Sandbox) -> Result {
    let points = around(&[1, 2, 3, 4], CREATE);
    let runs = stage(&sandbox, points.len()).await?;
    kill_at(&sandbox, &points, &runs, async |scene, _| {
        scene.class(json!({})).await
    })
    .await?;
    all_published(&runs).await
}

/// After the intent come the next attempt's number, the error and the tidying.
async fn killed_at_any_write_of_a_rollback_it_adopts_nothing_half_deleted(
    sandbox: Sandbox,
) -> Result {
    let points = around(&[2, 3, 4], DELETE);
    let runs = stage(&sandbox, points.len()).await?;
    kill_at(&sandbox, &points, &runs, async |scene, _| {
        let refusal = Rule::volume_fault(CREATE, "CnsFault").volume(&scene.volumes[1]);
        scene.vcenter().inject(refusal).await?;
        // The class that adopts most readily.
        scene
            .class(json!({"parameters": {"consistency": "per-volume"}}))
            .await
    })
    .await?;
    all_published(&runs).await?;
    for (scene, _) in &runs {
        ensure_eq!(scene.calls(CREATE).await?, [2, 2]);
    }
    Ok(())
}

async fn killed_at_any_write_of_a_deletion_it_leaves_no_snapshot(sandbox: Sandbox) -> Result {
    let points = around(&[1], DELETE);
    let runs = stage(&sandbox, points.len()).await?;
    try_join_all(runs.iter().map(|(scene, _)| scene.class(json!({})))).await?;
    all_published(&runs).await?;
    kill_at(&sandbox, &points, &runs, async |scene, group| {
        scene.delete(GROUP, &group.name).await
    })
    .await?;
    try_join_all(runs.iter().map(|(scene, group)| scene.left_nothing(group)))
        .await
        .map(drop)
}

/// Starts a group whose call about its first volume meets `rule`, once the second has its snapshot.
async fn cut_until(scene: &Scene, rule: Rule) -> Result<Gate> {
    let gate = scene
        .vcenter()
        .inject(rule.volume(&scene.volumes[0]))
        .await?;
    scene
        .class(json!({"parameters": {"consistency": "per-volume"}}))
        .await?;
    gate.fired().await?;
    eventually("the second volume has its snapshot", || async {
        ensure_eq!(
            scene
                .vcenter()
                .volume(&scene.volumes[1])
                .await?
                .snapshots
                .len(),
            1
        );
        Ok(())
    })
    .await?;
    Ok(gate)
}

async fn a_dead_processes_calls_are_adopted_awaited_or_swept(sandbox: Sandbox) -> Result {
    let runs = stage(&sandbox, 4).await?;
    let [finished, running, late, unrecorded] = [0, 1, 2, 3].map(|number| &runs[number].0);
    cut_until(finished, Rule::hold(CREATE).after()).await?;
    let task = cut_until(running, Rule::hold_task(CREATE)).await?;
    let call = cut_until(late, Rule::hold(CREATE)).await?;
    // The process dies before it can note the fault.
    let mut note = Point::Content(2, Moment::Before)
        .set(unrecorded, &runs[3].1)
        .await?;
    cut_until(
        unrecorded,
        Rule::volume_fault(CREATE, "CnsSnapshotCreatedFault").after(),
    )
    .await?;
    note.sprung().await?;
    sandbox.reconciler().kill().await?;
    drop(note);
    sandbox.reconciler().start().await?;

    finished.published(&runs[0].1).await?;
    ensure_eq!(finished.calls(CREATE).await?, [1, 1]);

    // Its pauses between looks start at a quarter of a second and double, so four outlast the settle time.
    let mark = running.vcenter().mark().await?;
    eventually("it has looked again and again", || async {
        let calls = running.vcenter().calls(mark).await?;
        let looks = calls
            .iter()
            .filter(|call| call.method == "CnsQuerySnapshots" && call.names(&running.volumes[0]));
        ensure!(looks.count() >= 4, "not yet");
        Ok(())
    })
    .await?;
    task.release().await?;
    running.published(&runs[1].1).await?;
    ensure_eq!(running.calls(CREATE).await?, [1, 1]);

    late.published(&runs[2].1).await?;
    call.release().await?;
    eventually("the late snapshot is swept", || async {
        ensure_eq!(late.calls(DELETE).await?, [1, 1]);
        Ok(())
    })
    .await?;
    late.published(&runs[2].1).await?;

    let message = unrecorded.failed(&runs[3].1, &["failed to record"]).await?;
    let leftovers = unrecorded.snapshots().await?;
    ensure!(
        matches!(&leftovers[..], [only] if message.contains(only)),
        "{leftovers:?}: {message}"
    );
    Ok(())
}
