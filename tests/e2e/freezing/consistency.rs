//! What each `consistency` does with a workload that is writing, and what the group then says of itself.

use std::{convert::Infallible, mem, time::Duration};

use serde_json::{Value, json};
use volwarden_sandbox::{
    Result, Sandbox, Sequence, Suite, Writer, ensure, ensure_eq, eventually, vcenter::Gate,
};

use super::scene::{
    FROZEN_FOR,
    Format::{self, Block, Ext4, Xfs},
    NODE_1, NODE_2, Workload, millis,
};
use crate::groups::scene::{CONTENT, CREATE, Scene, text};

const STALLS: &str = "volwarden_group_snapshot_frozen_seconds";
const ON_TWO_NODES: [(&str, Format); 4] =
    [(NODE_1, Ext4), (NODE_2, Xfs), (NODE_1, Xfs), (NODE_2, Ext4)];

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(a_per_volume_group_over_two_nodes_breaks_the_order)
        .test(a_busy_volume_is_not_published_until_it_is_quiet)
        .test(a_raw_block_volume_passes_only_if_it_is_quiet)
        .test(the_users_own_freeze_is_published_and_stays)
        .test(a_frozen_class_thaws_only_what_it_froze)
        .test(detached_volumes_need_no_agent)
        .test(one_volume_is_frozen_only_if_its_class_says_so)
        .exclusive(a_frozen_group_over_two_nodes_keeps_the_order_and_reports_the_stall)
        .exclusive(groups_on_one_node_take_turns_and_the_one_that_waits_is_not_frozen)
}

fn frozen() -> Value {
    json!({"consistency": "frozen"})
}

fn ensure_no_stall(content: &Value) -> Result {
    ensure_eq!(content["metadata"]["annotations"][FROZEN_FOR], Value::Null);
    Ok(())
}

async fn restored_sequence(workload: &Workload) -> Result<Sequence> {
    let copy = workload.restore().await?;
    let sequence = copy.sequence().await?;
    copy.remove().await?;
    Ok(sequence)
}

async fn a_frozen_group_over_two_nodes_keeps_the_order_and_reports_the_stall(
    sandbox: Sandbox,
) -> Result {
    let workload = Workload::new(&sandbox, &ON_TWO_NODES).await?;
    let writer = workload.writer().await?;
    let stalls_before = stalls(&sandbox).await?;
    let stagger = Duration::from_millis(400);
    sandbox.vcenter().stagger_snapshots(stagger).await?;

    let last = workload.hold_cut(3).await?;
    let before = writer.progress()?;
    let group = workload.snapshot(frozen()).await?;
    workload.cut_up_to(&last).await?;
    for claim in &workload.claims {
        ensure!(workload.is_frozen(claim).await?, "{claim} is not frozen");
    }
    last.release().await?;
    let content = workload.published_as(&group, "frozen").await?;
    sandbox.vcenter().stagger_snapshots(Duration::ZERO).await?;
    writer.advances().await?;
    let seen = writer.longest_stall_since(before)?;
    let end = writer.stop().await?;

    let sequence = restored_sequence(&workload).await?;
    ensure!(
        sequence.is_ordered() && (before..end).contains(&sequence.0[3]),
        "it holds {sequence:?}, and was taken between {before} and {end}"
    );

    let stall = millis(&content, FROZEN_FOR)?;
    let skew = millis(&content, "volwarden.io/skew")?;
    ensure!(
        stall >= skew && seen >= stagger * 3,
        "the cuts took {skew} ms, the group reports {stall} ms, and the writer saw {seen:?}"
    );
    eventually("an event and the histogram give the stall", || async {
        let events = workload.ns.list("Event").await?;
        let mut notes = events.iter().map(|event| text(&event["message"]));
        let told = notes.any(|it| it.contains(&format!("while frozen for {stall}ms")));
        ensure!(told, "the events are {events:?}");
        let [count, seconds] = stalls(&sandbox).await?;
        let (count, seconds) = (count - stalls_before[0], seconds - stalls_before[1]);
        ensure!(
            count >= 2.0 && seconds > Duration::from_millis(stall).as_secs_f64(),
            "two nodes added {count} stalls, of {seconds} s"
        );
        Ok(())
    })
    .await?;
    workload.delete_leaking_nothing(&group).await
}

/// The histogram's count and sum.
async fn stalls(sandbox: &Sandbox) -> Result<[f64; 2]> {
    let reconciler = sandbox.reconciler();
    Ok([
        reconciler.metric(&format!("{STALLS}_count")).await?,
        reconciler.metric(&format!("{STALLS}_sum")).await?,
    ])
}

/// The control for the test above.
async fn a_per_volume_group_over_two_nodes_breaks_the_order(sandbox: Sandbox) -> Result {
    let workload = Workload::new(&sandbox, &ON_TWO_NODES).await?;
    let writer = workload.writer().await?;
    let last = workload.hold_cut(3).await?;
    let per_volume = json!({"consistency": "per-volume"});
    let group = workload.snapshot(per_volume).await?;
    workload.cut_up_to(&last).await?;
    writer.advances().await?;
    last.release().await?;
    ensure_no_stall(&workload.published_as(&group, "per-volume").await?)?;
    writer.stop().await?;

    let sequence = restored_sequence(&workload).await?;
    ensure!(!sequence.is_ordered(), "it holds {sequence:?}");
    workload.delete_leaking_nothing(&group).await
}

async fn a_busy_volume_is_not_published_until_it_is_quiet(sandbox: Sandbox) -> Result {
    let workload = Workload::new(&sandbox, &[(NODE_1, Ext4), (NODE_2, Xfs)]).await?;
    workload.class(json!({})).await?;
    let content = passes_only_if_quiet(&workload, "consistency: frozen", "quiet").await?;
    ensure_no_stall(&content)
}

async fn a_raw_block_volume_passes_only_if_it_is_quiet(sandbox: Sandbox) -> Result {
    let workload = Workload::new(&sandbox, &[(NODE_1, Ext4), (NODE_1, Block)]).await?;
    workload.class(json!({"parameters": frozen()})).await?;
    let content = passes_only_if_quiet(&workload, "raw block", "frozen").await?;
    millis(&content, FROZEN_FOR).map(drop)
}

/// Takes one group while `data-1` is written to, and another afterwards, whose content it gives.
async fn passes_only_if_quiet(
    workload: &Workload,
    words: &str,
    consistency: &str,
) -> Result<Value> {
    workload.writer().await?.stop().await?;
    let writer = Writer::start(&workload.ns, &["data-1"]).await?;
    let mut gate = workload.hold_cut(1).await?;
    let refused = async {
        let group = workload.group("busy").await?;
        let claim = format!("claim {}/data-1", workload.ns.name());
        workload.failed(&group, &[&claim, words]).await?;
        workload.delete_leaking_nothing(&group).await
    };
    tokio::select! {
        refused = refused => refused?,
        Err(error) = write_during_every_cut(workload, &writer, &mut gate) => return Err(error),
    }
    gate.release().await?;
    let end = writer.stop().await?;

    let group = workload.group("idle").await?;
    let content = workload.published_as(&group, consistency).await?;
    ensure_eq!(restored_sequence(workload).await?.0[1], end);
    workload.delete_leaking_nothing(&group).await?;
    Ok(content)
}

/// The simulator is so fast that an attempt could otherwise fall between two writes, and rightly pass.
async fn write_during_every_cut(
    workload: &Workload,
    writer: &Writer,
    gate: &mut Gate,
) -> Result<Infallible> {
    loop {
        gate.fired().await?;
        writer.advances().await?;
        let next = workload.hold_cut(1).await?;
        mem::replace(gate, next).release().await?;
    }
}

async fn the_users_own_freeze_is_published_and_stays(sandbox: Sandbox) -> Result {
    let content = with_hook(&sandbox, &["data-0", "data-1"], json!({}), "quiet").await?;
    ensure_no_stall(&content)
}

async fn a_frozen_class_thaws_only_what_it_froze(sandbox: Sandbox) -> Result {
    let content = with_hook(&sandbox, &["data-1"], frozen(), "frozen").await?;
    millis(&content, FROZEN_FOR).map(drop)
}

/// Takes a group while the user keeps these claims frozen, and gives its content.
async fn with_hook(
    sandbox: &Sandbox,
    hooked: &[&str],
    parameters: Value,
    consistency: &str,
) -> Result<Value> {
    let workload = Workload::new(sandbox, &[(NODE_2, Ext4), (NODE_2, Xfs)]).await?;
    let writer = workload.writer().await?;
    for claim in hooked {
        workload.ns.disk(claim).await?.freeze().await?;
    }
    let group = workload.snapshot(parameters).await?;
    let content = workload.published_as(&group, consistency).await?;
    let sequence = restored_sequence(&workload).await?;
    ensure!(sequence.is_ordered(), "it holds {sequence:?}");
    eventually("the attempt is over", || async {
        ensure_eq!(workload.freezes().await?.len(), 0);
        Ok(())
    })
    .await?;

    for claim in workload.claims.iter().map(String::as_str) {
        let is_hooked = hooked.contains(&claim);
        ensure_eq!(
            (claim, workload.is_frozen(claim).await?),
            (claim, is_hooked)
        );
        if is_hooked {
            workload.ns.disk(claim).await?.thaw().await?;
        }
    }
    writer.advances().await?;
    writer.stop().await?;
    workload.delete_leaking_nothing(&group).await?;
    Ok(content)
}

async fn detached_volumes_need_no_agent(sandbox: Sandbox) -> Result {
    let scene = Scene::new(&sandbox, 2).await?;
    let group = scene.snapshot(json!({})).await?;
    ensure_no_stall(&scene.published_as(&group, "detached").await?)
}

async fn one_volume_is_frozen_only_if_its_class_says_so(sandbox: Sandbox) -> Result {
    for (parameters, consistency) in [(json!({}), "single"), (frozen(), "frozen")] {
        let workload = Workload::new(&sandbox, &[(NODE_1, Ext4)]).await?;
        let writer = workload.writer().await?;
        let cut = workload.hold_cut(0).await?;
        let group = workload.snapshot(parameters).await?;
        cut.fired().await?;
        let freezes = consistency == "frozen";
        ensure_eq!(workload.is_frozen("data-0").await?, freezes);
        if !freezes {
            writer.advances().await?;
        }
        cut.release().await?;
        let content = workload.published_as(&group, consistency).await?;
        ensure_eq!(millis(&content, FROZEN_FOR).is_ok(), freezes);
        writer.stop().await?;
        workload.delete_leaking_nothing(&group).await?;
    }
    Ok(())
}

async fn groups_on_one_node_take_turns_and_the_one_that_waits_is_not_frozen(
    sandbox: Sandbox,
) -> Result {
    let (first, second, elsewhere) = tokio::try_join!(
        Workload::new(&sandbox, &[(NODE_1, Ext4); 2]),
        Workload::new(&sandbox, &[(NODE_1, Ext4); 2]),
        Workload::new(&sandbox, &[(NODE_2, Ext4); 2]),
    )?;
    let writer = second.writer().await?;
    let cut = first.hold_cut(1).await?;
    let patient = json!({"consistency": "frozen", "freezeTimeout": "5m"});
    let holding = first.snapshot(patient).await?;
    cut.fired().await?;

    let waiting = second.snapshot(frozen()).await?;
    eventually("the second group has its content", || async {
        let content = second.read(CONTENT, &waiting.content).await?;
        ensure!(!content.is_null(), "it has none");
        Ok(())
    })
    .await?;
    // A later group goes all the way, so the second has had its chance.
    let later = elsewhere.snapshot(frozen()).await?;
    elsewhere.published_as(&later, "frozen").await?;
    writer.advances().await?;
    ensure_eq!(second.freezes().await?.len(), 0);
    ensure_eq!(second.calls(CREATE).await?, [0, 0]);
    ensure!(first.is_frozen("data-0").await?, "the first was thawed");

    cut.release().await?;
    first.published_as(&holding, "frozen").await?;
    second.published_as(&waiting, "frozen").await?;
    ensure_eq!(second.calls(CREATE).await?, [1, 1]);
    writer.stop().await?;
    tokio::try_join!(
        first.delete_leaking_nothing(&holding),
        second.delete_leaking_nothing(&waiting),
        elsewhere.delete_leaking_nothing(&later),
    )
    .map(drop)
}
