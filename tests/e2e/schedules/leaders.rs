//! A change of leader at each of the writes that start a run.

use serde_json::json;
use volwarden_sandbox::proxy::Write;
use volwarden_sandbox::{Error, Moment, Result, Sandbox, Suite, ensure_eq};

use super::scene::{Schedule, is_for_group};
use crate::groups::scene::{CREATE, Scene};

pub fn add_to(suite: Suite) -> Suite {
    suite.exclusive(a_change_of_leader_neither_doubles_nor_loses_a_run)
}

async fn a_change_of_leader_neither_doubles_nor_loses_a_run(sandbox: Sandbox) -> Result {
    type Matches = fn(&Write, &str) -> bool;
    let intent: Matches = |it, namespace| {
        it.namespace == namespace && it.body[1]["value"]["startingTime"].is_string()
    };
    let create: Matches = |it, namespace| is_for_group(it, namespace, "POST");
    let points = [
        (Moment::Before, intent),
        (Moment::After, intent),
        (Moment::Before, create),
        (Moment::After, create),
    ];
    let scene = Scene::new(&sandbox, 1).await?;
    scene.class(json!({})).await?;
    let schedule = Schedule::create(&scene.ns, "nightly", json!({"keep": 1})).await?;
    for (moment, matches) in points {
        let namespace = scene.ns.name().to_owned();
        let mut hold = sandbox
            .proxy()
            .hold(moment, move |it| matches(it, &namespace));
        let run = schedule.fall_due().await?;
        let (sender, pods) = (
            hold.reached().await?.pod,
            sandbox.reconciler().pods().await?,
        );
        let leader = pods.iter().find(|pod| pod.name == sender);
        let leader = leader.ok_or_else(|| Error::failed("the leader has no Pod"))?;
        leader.stop().await?;
        schedule.succeeded(&run).await?;
        // The old leader's write lands only now.
        hold.release();
        leader.start().await?;
        schedule.leaves(&[&run]).await?;
    }
    ensure_eq!(scene.calls(CREATE).await?, [points.len()]);
    Ok(())
}
