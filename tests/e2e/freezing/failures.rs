//! Whatever fails while file systems are frozen, their writers go on, and nothing doubtful is published or leaked.

use std::time::Duration;

use serde_json::json;
use volwarden_sandbox::{
    Disk, Error, RELEASE_NAMESPACE, Result, Sandbox, Suite, Writer, ensure, ensure_eq, eventually,
    vcenter::Gate,
};

use super::{
    refusals::{record, reported_fault},
    scene::{
        Format::{Ext4, Xfs},
        NODE_1, NODE_2, Workload,
    },
};
use crate::groups::scene::{Group, text};

/// The deadline of the tests that wait for it. A slow machine must get to see the freeze first.
const SHORT: Duration = Duration::from_secs(6);
/// Longer than any test waits, so whatever thaws is not the deadline.
const LONG: Duration = Duration::from_mins(5);

pub fn add_to(suite: Suite) -> Suite {
    suite
        .section("freezing::failures")
        .exclusive(vcenter_hangs)
        .exclusive(the_reconciler_is_killed)
        .exclusive(the_api_server_is_gone)
        .exclusive(agent_and_watchdog_each_keep_the_deadline_alone)
        .exclusive(the_workloads_pod_is_deleted)
        .exclusive(someone_else_thaws)
        .exclusive(the_agent_is_killed_or_stopped)
        .exclusive(the_watchdog_is_killed_or_stopped)
        .exclusive(the_agents_pod_is_deleted)
        .exclusive(both_are_killed_and_either_thaws_at_its_start)
}

/// A writer's two volumes, seen to be frozen. The first is cut, and the cut of the second is parked.
struct Frozen {
    workload: Workload,
    disks: [Disk; 2],
    writer: Writer,
    group: Group,
    first_cut: String,
}

impl Frozen {
    async fn on(
        sandbox: &Sandbox,
        nodes: [&'static str; 2],
        timeout: Duration,
    ) -> Result<(Self, Gate)> {
        let workload = Workload::new(sandbox, &[(nodes[0], Ext4), (nodes[1], Xfs)]).await?;
        let ns = &workload.ns;
        let disks = [ns.disk("data-0").await?, ns.disk("data-1").await?];
        let writer = workload.writer().await?;
        let gate = workload.hold_cut(1).await?;
        let timeout = format!("{}s", timeout.as_secs());
        let class = json!({"consistency": "frozen", "freezeTimeout": timeout});
        let group = workload.snapshot(class).await?;
        workload.cut_up_to(&gate).await?;
        let frozen = Self {
            first_cut: workload.snapshots().await?.concat(),
            workload,
            disks,
            writer,
            group,
        };
        frozen.still().await?;
        Ok((frozen, gate))
    }

    async fn still(&self) -> Result {
        for disk in &self.disks {
            ensure!(disk.is_frozen().await?, "{} is not frozen", disk.uuid());
        }
        Ok(())
    }

    /// The margin is for a busy machine, and would not cover a wait for any other timeout.
    async fn thaws_at_the_deadline(&self) -> Result {
        self.writer.advances().await?;
        let stall = self.writer.longest_stall_since(0)?;
        let expected = SHORT / 2..SHORT * 3 / 2;
        ensure!(expected.contains(&stall), "the writer stood for {stall:?}");
        Ok(())
    }

    async fn faults(&self, reason: &str) -> Result {
        for disk in &self.disks {
            let node = self.workload.ns.sandbox().node(disk.node());
            ensure_eq!(
                reported_fault(&node, &self.workload, &self.group).await?,
                reason
            );
        }
        Ok(())
    }

    /// And the writer has seen no error.
    async fn ends_rolled_back(self, words: &[&str]) -> Result {
        self.leaves_nothing(words).await?;
        self.writer.stop().await.map(drop)
    }

    /// A later attempt may rightly succeed, so this follows the first one's cut, and reads the error from its event.
    async fn leaves_nothing(&self, words: &[&str]) -> Result {
        let workload = &self.workload;
        eventually("the attempt is rolled back", || async {
            let is_kept = workload.snapshots().await?.contains(&self.first_cut);
            ensure!(!is_kept, "CNS still has {}", self.first_cut);
            let events = workload.ns.list("Event").await?;
            let told: Vec<_> = events.iter().map(|it| text(&it["message"])).collect();
            let says_why = |message: &&str| words.iter().all(|word| message.contains(word));
            ensure!(told.iter().any(says_why), "the events say {told:?}");
            Ok(())
        })
        .await?;
        workload.delete_leaving_nothing(&self.group).await?;
        eventually("its VolumeFreezes are gone", || async {
            ensure_eq!(workload.freezes().await?.len(), 0);
            Ok(())
        })
        .await?;
        for disk in &self.disks {
            disk.thawed().await?;
        }
        Ok(())
    }
}

async fn vcenter_hangs(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1, NODE_2], SHORT).await?;
    frozen.thaws_at_the_deadline().await?;
    frozen.faults("DeadlinePassed").await?;
    cut.release().await?;
    let ns = frozen.workload.ns.name();
    let took = [0, 1].map(|number| format!("s for claim {ns}/data-{number}"));
    let words = ["within 6s", "freezeTimeout", &took[0], &took[1]];
    frozen.ends_rolled_back(&words).await
}

async fn the_reconciler_is_killed(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1, NODE_2], SHORT).await?;
    sandbox.reconciler().kill().await?;
    cut.release().await?;
    frozen.thaws_at_the_deadline().await?;
    sandbox.reconciler().start().await?;
    frozen.ends_rolled_back(&["rolled back"]).await
}

async fn the_api_server_is_gone(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1, NODE_2], SHORT).await?;
    let outage = sandbox.pause_api_server().await?;
    cut.release().await?;
    frozen.thaws_at_the_deadline().await?;
    drop(outage);
    frozen.faults("DeadlinePassed").await?;
    frozen.ends_rolled_back(&["rolled back"]).await
}

/// A suspended process still looks alive, so only the clock can end these two freezes.
async fn agent_and_watchdog_each_keep_the_deadline_alone(sandbox: Sandbox) -> Result {
    let agent = sandbox.node(NODE_1).agent().await?;
    let watchdog = sandbox.node(NODE_2).watchdog().await?;
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1, NODE_2], SHORT).await?;
    let suspended = (agent.freeze(), watchdog.freeze());
    frozen.thaws_at_the_deadline().await?;

    // The agent wakes up believing that it has this frozen.
    eventually("the watchdog has cleared its mark", || async {
        ensure_eq!(record(&sandbox, NODE_1)?.lines().next(), Some("x-"));
        Ok(())
    })
    .await?;
    frozen.disks[0].freeze().await?;
    drop(suspended);
    frozen.faults("DeadlinePassed").await?;
    ensure!(
        frozen.disks[0].is_frozen().await?,
        "the user's freeze was thawed"
    );
    frozen.disks[0].thaw().await?;
    cut.release().await?;
    frozen.ends_rolled_back(&["freezeTimeout"]).await
}

async fn the_workloads_pod_is_deleted(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1; 2], SHORT).await?;
    frozen.workload.ns.delete("Pod", NODE_1).await?;
    frozen.faults("DeadlinePassed").await?;
    cut.release().await?;
    frozen.leaves_nothing(&["rolled back"]).await?;
    // It could not end while frozen. Its claims have left with the Pod, so its last round may fail.
    let Frozen { writer, disks, .. } = frozen;
    writer.stop().await.ok();
    eventually("nothing of the agent's keeps the disks", || async {
        ensure!(!disks.iter().any(Disk::has_device), "one is attached");
        Ok(())
    })
    .await
}

/// The writer waits on the other volume, so the counters may well show nothing.
async fn someone_else_thaws(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1; 2], LONG).await?;
    frozen.disks[1].thaw().await?;
    cut.release().await?;
    frozen.writer.advances().await?;
    frozen.faults("ThawedByOther").await?;
    frozen.ends_rolled_back(&["data-1", "someone else"]).await
}

async fn the_agent_is_killed_or_stopped(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1, NODE_2], LONG).await?;
    let killed = sandbox.node(NODE_1).agent().await?;
    let stopped = sandbox.node(NODE_2).agent().await?;
    let watchdog = sandbox.node(NODE_2).watchdog().await?;
    let suspended = watchdog.freeze();
    tokio::try_join!(killed.kill(), stopped.stop())?;
    frozen.writer.advances().await?;
    drop(suspended);

    // They find the step still at Hold.
    tokio::try_join!(killed.start(), stopped.start())?;
    frozen.faults("Interrupted").await?;
    frozen.writer.advances().await?;
    cut.release().await?;
    frozen.ends_rolled_back(&["stopped or restarted"]).await
}

async fn the_watchdog_is_killed_or_stopped(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1, NODE_2], LONG).await?;
    let killed = sandbox.node(NODE_1).watchdog().await?;
    let stopped = sandbox.node(NODE_2).watchdog().await?;
    let agent = sandbox.node(NODE_1).agent().await?;
    let gauges = || async {
        let up = agent.metric("volwarden_agent_watchdog_up").await?;
        let frozen = agent.metric("volwarden_agent_frozen_volumes").await?;
        Ok::<_, Error>(format!("{up} up, {frozen} frozen"))
    };
    ensure_eq!(gauges().await?, "1 up, 1 frozen");
    tokio::try_join!(killed.kill(), stopped.stop())?;
    frozen.writer.advances().await?;
    frozen.faults("NoWatchdog").await?;
    ensure_eq!(gauges().await?, "0 up, 0 frozen");
    cut.release().await?;
    frozen.ends_rolled_back(&["watchdog"]).await
}

async fn the_agents_pod_is_deleted(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1; 2], LONG).await?;
    let node = sandbox.node(NODE_1);
    let pod = node.agent().await?.name;
    let release = sandbox.in_namespace(RELEASE_NAMESPACE);
    release.delete("Pod", &pod).await?;
    frozen.writer.advances().await?;
    release.gone("Pod", &pod).await?;
    node.agent().await?.start().await?;
    cut.release().await?;
    frozen.ends_rolled_back(&[NODE_1, "rolled back"]).await
}

async fn both_are_killed_and_either_thaws_at_its_start(sandbox: Sandbox) -> Result {
    let (frozen, cut) = Frozen::on(&sandbox, [NODE_1, NODE_2], LONG).await?;
    let nodes = [NODE_1, NODE_2].map(|name| sandbox.node(name));
    for node in &nodes {
        node.kill_agent_and_watchdog().await?;
    }
    frozen.still().await?;
    let (watchdog, agent) = (nodes[0].watchdog().await?, nodes[1].agent().await?);
    watchdog.start().await?;
    tokio::select! {
        biased;
        _ = agent.start() => return Err(Error::failed("the agent was ready with no watchdog")),
        advanced = frozen.writer.advances() => advanced?,
    }
    sandbox.agents().start().await?;
    frozen.faults("Interrupted").await?;

    // The record is still there, and owes nothing.
    frozen.disks[0].freeze().await?;
    sandbox.agents().restart().await?;
    ensure!(
        frozen.disks[0].is_frozen().await?,
        "the user's freeze was thawed"
    );
    frozen.disks[0].thaw().await?;
    cut.release().await?;
    frozen.ends_rolled_back(&["stopped or restarted"]).await
}
