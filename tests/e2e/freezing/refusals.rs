//! The agent checks every request for itself, and does nothing unasked.

use std::fs;

use serde_json::{Value, json};
use volwarden_sandbox::{
    AtPath, Disk, Error, Node, RELEASE, RELEASE_NAMESPACE, Result, Sandbox, Suite, ensure,
    ensure_eq, eventually, fixtures::Manifest,
};
use volwarden_shared::{
    Key, Objects,
    api::{FaultReason, FreezePhase, VolumeFreeze, VolumeFreezeStatus},
};

use super::scene::{Format::Ext4, NODE_1, NODE_2, Workload};
use crate::groups::scene::{CONTENT, CREATE, Group, text};

const STATE: &str = "/run/volwarden";

pub fn add_to(suite: Suite) -> Suite {
    suite
        .section("freezing::refusals")
        .test(counters_that_are_switched_off_fail_the_group)
        .exclusive(a_volume_must_be_attached_to_the_agents_own_node)
        .exclusive(the_staging_path_must_be_the_disks_own_mount)
        .exclusive(an_attempt_has_its_node_until_deleted_and_a_copy_freezes_nothing)
        .exclusive(a_node_that_cannot_thaw_yet_takes_no_other_attempt)
        .exclusive(an_idle_agent_writes_nothing)
}

/// The reason that the node's agent gave for the group's first attempt. The VolumeFreeze itself is soon gone.
pub async fn reported_fault(node: &Node, workload: &Workload, group: &Group) -> Result<String> {
    let content = eventually("the group has its content", || async {
        let content = workload.read(CONTENT, &group.content).await?;
        ensure!(!content.is_null(), "it has none");
        Ok(text(&content["metadata"]["uid"]).to_owned())
    });
    let (content, pod) = (content.await?, node.agent().await?.name);
    eventually(&format!("{pod} reports the attempt's end"), || async {
        let writes = workload.ns.sandbox().agent_proxy().writes();
        let ours = (writes.iter()).filter(|it| it.pod == pod && it.name.starts_with(&content));
        let mut statuses = ours.map(|write| &write.body[1]["value"]);
        let last = statuses.find(|status| status["phase"] == "Released");
        let last = last.ok_or_else(|| Error::failed("it has not"))?;
        Ok(text(&last["fault"]["reason"]).to_owned())
    })
    .await
}

/// What the node remembers of its last freeze. Empty if there was none.
pub fn record(sandbox: &Sandbox, node: &str) -> Result<String> {
    let path = sandbox.reach(sandbox.node(node).host_path(STATE).join("record"));
    if !path.exists() {
        return Ok(String::new());
    }
    fs::read_to_string(&path).at(path)
}

/// Stands in for the reconciler, to ask what it never would. The real one would tidy these away, so it is stopped.
struct Requests {
    workload: Workload,
    freezes: Objects<VolumeFreeze>,
    disks: [Disk; 2],
}

impl Requests {
    async fn new(sandbox: &Sandbox) -> Result<Self> {
        let workload = Workload::new(sandbox, &[(NODE_1, Ext4); 2]).await?;
        sandbox.reconciler().stop().await?;
        let reconciler = format!("system:serviceaccount:{RELEASE_NAMESPACE}:{RELEASE}-reconciler");
        let ns = &workload.ns;
        Ok(Self {
            freezes: Objects::new(sandbox.client_as(&reconciler, &[])?),
            disks: [ns.disk("data-0").await?, ns.disk("data-1").await?],
            workload,
        })
    }

    /// The truth about one of the two volumes.
    async fn volume(&self, number: usize) -> Result<Value> {
        let uuid = self.disks[number].uuid();
        let attachments = self.workload.ns.list("VolumeAttachment").await?;
        let is_its = |it: &&Value| it["status"]["attachmentMetadata"]["diskUUID"] == uuid;
        let attachment = attachments.iter().find(is_its);
        let attachment = attachment.ok_or_else(|| Error::failed("the disk is not attached"))?;
        Ok(json!({
            "volumeHandle": self.workload.volumes[number],
            "attachment": attachment["metadata"]["name"],
            "attachmentUID": attachment["metadata"]["uid"],
            "diskUUID": uuid,
        }))
    }

    async fn create(&self, name: &str, node: &str, volume: &Value, step: &str) -> Result<Key> {
        let ns = self.workload.ns.name();
        let request = json!({
            "group": format!("{ns}/none"), "content": ns, "contentUID": ns, "attempt": 1,
            "freeze": true, "timeoutMillis": 300_000, "volumes": [volume],
        });
        let freeze = json!({
            "metadata": {"name": format!("{ns}-{name}")},
            "spec": {"nodeName": node, "step": step, "request": request},
        });
        let created = self.freezes.create("", freeze).await;
        Ok(created.map_err(Error::failed)?.metadata.key())
    }

    async fn prepared(&self, name: &str) -> Result<Key> {
        let volume = self.volume(0).await?;
        let key = self.create(name, NODE_1, &volume, "Prepare").await?;
        self.reaches(&key, FreezePhase::Prepared).await?;
        Ok(key)
    }

    async fn hold(&self, key: &Key) -> Result {
        let patch = json!({"spec": {"step": "Hold"}});
        let patched = self.freezes.patch(key, &patch).await;
        patched.map(drop).map_err(Error::failed)
    }

    async fn reaches(&self, key: &Key, phase: FreezePhase) -> Result<VolumeFreezeStatus> {
        let what = format!("{key} is {phase:?}");
        let status = eventually(&what, || async {
            let freeze = self.freezes.get(key).await.map_err(Error::failed)?;
            let status = freeze.unwrap_or_default().status;
            ensure!(status.phase >= Some(phase), "it says {status:?}");
            Ok(status)
        });
        let status = status.await?;
        ensure!(status.phase == Some(phase), "{key} says {status:?}");
        Ok(status)
    }

    async fn is_refused(&self, key: &Key, reason: FaultReason, words: &str) -> Result {
        let status = self.reaches(key, FreezePhase::Released).await?;
        let fault = status.fault.as_ref();
        ensure!(
            fault.is_some_and(|it| it.reason == reason && it.message.contains(words))
                && status.frozen_for_millis.is_none(),
            "{key} says {status:?}"
        );
        self.workload.ns.delete("VolumeFreeze", &key.name).await
    }
}

async fn counters_that_are_switched_off_fail_the_group(sandbox: Sandbox) -> Result {
    let workload = Workload::new(&sandbox, &[(NODE_1, Ext4); 2]).await?;
    let _off = workload.ns.disk("data-1").await?.stop_counting()?;
    let group = workload.snapshot(json!({})).await?;
    workload.failed(&group, &["data-1", "iostats"]).await?;
    let reason = reported_fault(&sandbox.node(NODE_1), &workload, &group).await?;
    ensure_eq!(reason, "CountersOff");
    ensure_eq!(workload.calls(CREATE).await?, [0, 0]);
    workload.delete_leaking_nothing(&group).await
}

async fn a_volume_must_be_attached_to_the_agents_own_node(sandbox: Sandbox) -> Result {
    let requests = Requests::new(&sandbox).await?;
    let (own, other) = (requests.volume(0).await?, requests.volume(1).await?);
    let with_others = |field: &str| own.clone().with(json!({field: other[field]}));
    for (name, node, volume, words) in [
        ("node", NODE_2, own.clone(), "does not exist"),
        ("handle", NODE_1, with_others("volumeHandle"), "not the one"),
        ("uid", NODE_1, with_others("attachmentUID"), "not the one"),
        ("disk", NODE_1, with_others("diskUUID"), "another disk"),
    ] {
        let key = requests.create(name, node, &volume, "Prepare").await?;
        (requests.is_refused(&key, FaultReason::NotAttached, words)).await?;
    }
    Ok(())
}

async fn the_staging_path_must_be_the_disks_own_mount(sandbox: Sandbox) -> Result {
    let requests = Requests::new(&sandbox).await?;
    let [own, other] = &requests.disks;
    let staging = own.staging_path().display();
    let unmount = sandbox.on_machine("umount").arg(&staging);
    let mount = |disk: &Disk| {
        let mount = sandbox.on_machine("mount").arg(disk.device().display());
        mount.arg(&staging)
    };

    let key = requests.prepared("unmounted").await?;
    unmount.run().await?;
    requests.hold(&key).await?;
    (requests.is_refused(&key, FaultReason::NotItsMount, "not a mount point")).await?;

    mount(other).run().await?;
    let volume = requests.volume(0).await?;
    let key = requests.create("other", NODE_1, &volume, "Prepare").await?;
    (requests.is_refused(&key, FaultReason::NotItsMount, "another device's")).await?;
    unmount.run().await?;
    mount(own).run().await.map(drop)
}

async fn an_attempt_has_its_node_until_deleted_and_a_copy_freezes_nothing(
    sandbox: Sandbox,
) -> Result {
    let requests = Requests::new(&sandbox).await?;
    let (disk, ns) = (&requests.disks[0], &requests.workload.ns);
    let key = requests.prepared("first").await?;
    requests.hold(&key).await?;
    requests.reaches(&key, FreezePhase::Held).await?;

    let other = requests.volume(1).await?;
    let second = requests.create("second", NODE_1, &other, "Prepare").await?;
    (requests.is_refused(&second, FaultReason::Busy, "another group")).await?;
    ensure!(disk.is_frozen().await?, "the first is not frozen");

    let before = record(&sandbox, NODE_1)?;
    ns.delete("VolumeFreeze", &key.name).await?;
    disk.thawed().await?;

    let volume = requests.volume(0).await?;
    let copy = requests.create("first", NODE_1, &volume, "Hold").await?;
    (requests.is_refused(&copy, FaultReason::Interrupted, "did not prepare")).await?;
    ensure!(!disk.is_frozen().await?, "the copy froze it");
    let after = record(&sandbox, NODE_1)?;
    ensure_eq!(after.lines().nth(1), before.lines().nth(1));
    Ok(())
}

/// A freeze outlives an unmount, which nothing hinders while agent and watchdog are both dead.
async fn a_node_that_cannot_thaw_yet_takes_no_other_attempt(sandbox: Sandbox) -> Result {
    let requests = Requests::new(&sandbox).await?;
    let (disk, staging) = (
        &requests.disks[0],
        requests.disks[0].staging_path().display(),
    );
    let key = requests.prepared("first").await?;
    requests.hold(&key).await?;
    requests.reaches(&key, FreezePhase::Held).await?;
    sandbox.node(NODE_1).kill_agent_and_watchdog().await?;
    sandbox.on_machine("umount").arg(&staging).run().await?;
    sandbox.agents().start().await?;

    let other = requests.volume(1).await?;
    let second = requests.create("second", NODE_1, &other, "Prepare").await?;
    (requests.is_refused(&second, FaultReason::Busy, "yet to thaw")).await?;
    requests.reaches(&key, FreezePhase::Held).await?;
    ensure!(disk.is_frozen().await?, "it is not frozen");

    let mount = sandbox.on_machine("mount").arg(disk.device().display());
    mount.arg(&staging).run().await?;
    (requests.is_refused(&key, FaultReason::Interrupted, "restarted")).await?;
    ensure!(!disk.is_frozen().await?, "it is still frozen");
    Ok(())
}

/// It is idle while the other node serves a whole group, which it sees through its watch.
async fn an_idle_agent_writes_nothing(sandbox: Sandbox) -> Result {
    let workload = Workload::new(&sandbox, &[(NODE_2, Ext4); 2]).await?;
    let before = [
        traces(&sandbox, NODE_1).await?,
        traces(&sandbox, NODE_2).await?,
    ];
    let group = workload.snapshot(json!({"consistency": "frozen"})).await?;
    workload.published_as(&group, "frozen").await?;
    workload.delete_leaking_nothing(&group).await?;
    ensure_eq!(traces(&sandbox, NODE_1).await?, before[0]);
    let busy = traces(&sandbox, NODE_2).await?;
    let all_show = busy.iter().zip(&before[1]).all(|(now, then)| now != then);
    ensure!(all_show, "a busy agent left only {busy:?}");
    Ok(())
}

/// What a node's agent and watchdog have written to the API server, their logs and the host.
async fn traces(sandbox: &Sandbox, node: &str) -> Result<[String; 3]> {
    let node = sandbox.node(node);
    let (agent, watchdog) = (node.agent().await?, node.watchdog().await?);
    let writes = sandbox.agent_proxy().writes();
    let writes = writes.iter().filter(|write| write.pod == agent.name);
    let logged = agent.logs().await?.len() + watchdog.logs().await?.len();
    let files = sandbox.on_machine("ls -lA --full-time");
    Ok([
        format!("{} writes", writes.count()),
        format!("{logged} bytes of logs"),
        files.arg(node.host_path(STATE).display()).run().await?,
    ])
}
