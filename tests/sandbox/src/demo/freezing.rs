//! A group snapshot of a running writer: frozen, cut and restored.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Story, groups::ready_members};
use crate::{
    Error, Invocation, Namespace, Programs, Result, Sequence, Writer, check_loop_disks,
    fixtures::{self, Manifest},
    stand_ins::json::Json,
};

const NAMESPACE: &str = "bank";
const CLAIMS: [&str; 2] = ["log", "data"];
const COPIES: [&str; 2] = ["restored-log", "restored-data"];

/// Fails, with the reason, where this chapter cannot be told.
pub fn check_freezing() -> Result {
    check_loop_disks()?;
    Programs::check_agent()
}

pub async fn tell(story: &Story) -> Result {
    let sandbox = story.sandbox();
    if let Err(reason) = check_freezing() {
        story.say(format!("This chapter is left out: {reason}."));
        return Ok(());
    }
    if sandbox.kubelet().disks().is_none() {
        story.say("This chapter is left out: it needs `--disks loop`.");
        return Ok(());
    }
    let ns = story.namespace(NAMESPACE).await?;
    let claims = CLAIMS.map(|name| fixtures::claim(NAMESPACE, name).label("app", "bank"));
    ns.apply(&claims).await?;
    run_pod(&ns, "database", CLAIMS).await?;
    let writer = Writer::start(&ns, &CLAIMS).await?;
    story.say(
        "A running Pod has two claims, each a real ext4 file system. It writes 1 to its log and then \
         to its data, then 2, and so on.",
    );
    story.run(show(&ns, CLAIMS)).await?;

    story.say(
        "vCenter cuts one disk at a time, here a second apart. So the class asks the node's agent to \
         freeze both until the last is cut.",
    );
    let stagger = sandbox.vcenter_command("delay --snapshot-stagger-ms 1000");
    story.run(stagger).await?;
    let before = writer.progress()?;
    let class =
        fixtures::group_class("frozen").with(json!({"parameters": {"consistency": "frozen"}}));
    let group = fixtures::group(NAMESPACE, "nightly", "frozen", "bank");
    story
        .run(ns.kubectl("apply -f -").manifests(&[class, group]))
        .await?;
    let members = story
        .wait("each claim has a ready VolumeSnapshot", || {
            ready_members(&ns)
        })
        .await?;
    sandbox.vcenter().stagger_snapshots(Duration::ZERO).await?;
    let marks = r#"-o=jsonpath={.metadata.annotations.volwarden\.io/consistency} for {.metadata.annotations.volwarden\.io/frozen-for}{"\n"}"#;
    let marks = story.run(ns.kubectl("get vgs nightly").arg(marks)).await?;
    story.check(
        "the group says that it was frozen",
        marks.starts_with("frozen for"),
    )?;
    writer.advances().await?;
    let stall = writer.longest_stall_since(before)?;
    story.check(
        format!(
            "the writer waited for {} ms, and went on with no error",
            stall.as_millis()
        ),
        stall >= Duration::from_secs(1) && writer.stop().await.is_ok(),
    )?;

    story.say("Both members are restored, and a new Pod mounts them.");
    let copies = [restored(&members, 0)?, restored(&members, 1)?];
    story
        .run(ns.kubectl("apply -f -").manifests(&copies))
        .await?;
    run_pod(&ns, "restored", COPIES).await?;
    story.run(show(&ns, COPIES)).await?;
    let sequence = Sequence::read(&ns, &COPIES).await?;
    story.check(
        "they are of one instant, and lack nothing written before the snapshot",
        sequence.is_ordered() && sequence.0.iter().all(|number| *number >= before),
    )
}

async fn run_pod(ns: &Namespace, name: &str, claims: [&str; 2]) -> Result {
    ns.apply(&[fixtures::pod(NAMESPACE, name, &claims)]).await?;
    tokio::try_join!(ns.disk(claims[0]), ns.disk(claims[1])).map(drop)
}

fn show(ns: &Namespace, claims: [&str; 2]) -> Invocation {
    let [log, data] = claims;
    ns.with_claims(&claims, &format!("grep . {log}/sequence {data}/sequence"))
}

fn restored(members: &[Value], index: usize) -> Result<Value> {
    let mut members = members.iter();
    let member =
        members.find(|it| it["spec"]["source"]["persistentVolumeClaimName"] == CLAIMS[index]);
    let member = member.ok_or_else(|| Error::Failed(format!("{} has no member", CLAIMS[index])))?;
    Ok(fixtures::restored_claim(
        NAMESPACE,
        COPIES[index],
        member.name(),
    ))
}
