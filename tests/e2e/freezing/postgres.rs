//! Groups of a running PostgreSQL. One check passes every frozen group, and fails every other.

use std::{env, time::Duration};

use serde_json::{Value, json};
use volwarden_sandbox::{Error, Result, Sandbox, Suite, ensure};

use super::{
    database::{Flaw, Postgres, Server, acknowledged_before},
    scene::{FROZEN_FOR, Format, NODE_1, Workload, millis},
};
use crate::groups::scene::{Group, entries};

const STAGGER_MILLIS: u64 = 2000;
const GROUPS_IN_CI: usize = 2;

/// The checkpoint recycles the WAL that a restore of earlier data would start from, and makes later data name WAL
/// that an earlier copy lacks. So it spoils two cuts that it comes between, whichever is first.
const CHECKPOINT: [&str; 2] = ["SELECT pg_switch_wal()", "CHECKPOINT"];

pub fn add_to(suite: Suite) -> Suite {
    suite
        .test(the_check_finds_a_lost_commit_a_wrong_balance_and_a_corrupt_index)
        .exclusive(postgres_passes_the_check_from_every_frozen_group)
        .exclusive(postgres_fails_the_check_from_every_per_volume_group)
}

/// A per-volume group never gets as far as these parts of the check.
async fn the_check_finds_a_lost_commit_a_wrong_balance_and_a_corrupt_index(
    sandbox: Sandbox,
) -> Result {
    let workload = Workload::new(&sandbox, &[(NODE_1, Format::Ext4); 2]).await?;
    let postgres = Postgres::install(&workload.ns).await?;
    let server = postgres.create(pair(&workload)).await?;
    let commits = server.load(0).await?.finish().await?;
    let all = acknowledged_before(&commits, Duration::MAX)?;
    let after = async |damage: &[&str]| {
        server.sql(damage).await?;
        server.examine(&all).await
    };
    let found = after(&["SELECT"]).await?;
    ensure!(matches!(&found, Ok(held) if *held == all), "{found:?}");

    let forget = format!(
        "UPDATE pgbench_history SET filler = '' WHERE filler = '{}'",
        commits[0].0
    );
    let found = after(&[&forget]).await?;
    ensure!(
        matches!(&found, Err(Flaw::Lost(lost)) if lost.len() == 1),
        "{found:?}"
    );
    let found =
        after(&["UPDATE pgbench_accounts SET abalance = abalance + 1 WHERE aid = 1"]).await?;
    ensure!(matches!(found, Err(Flaw::Unbalanced(_))), "{found:?}");
    let found = after(&[
        "UPDATE pg_index SET indisready = false WHERE indrelid = 'pgbench_tellers'::regclass",
        "INSERT INTO pgbench_tellers VALUES (11, 1, 0)",
        "UPDATE pg_index SET indisready = true WHERE NOT indisready",
    ])
    .await?;
    ensure!(matches!(found, Err(Flaw::Corrupt(_))), "{found:?}");
    server.stop().await?;
    workload.remove().await
}

async fn postgres_passes_the_check_from_every_frozen_group(sandbox: Sandbox) -> Result {
    Box::pin(restore_each_group(&sandbox, "frozen", Result::is_ok)).await
}

async fn postgres_fails_the_check_from_every_per_volume_group(sandbox: Sandbox) -> Result {
    let lacks_its_checkpoint = |verdict: &Result<(), Flaw>| match verdict {
        Err(Flaw::DoesNotStart(log)) => log.contains("could not locate a valid checkpoint record"),
        _ => false,
    };
    let restoring = restore_each_group(&sandbox, "per-volume", lacks_its_checkpoint);
    Box::pin(restoring).await
}

async fn restore_each_group(
    sandbox: &Sandbox,
    consistency: &str,
    is_expected: fn(&Result<(), Flaw>) -> bool,
) -> Result {
    let groups = match env::var("VOLWARDEN_POSTGRES_GROUPS") {
        Ok(count) => count.parse().map_err(Error::failed)?,
        Err(_) => GROUPS_IN_CI,
    };
    let workload = Workload::new(sandbox, &[(NODE_1, Format::Ext4), (NODE_1, Format::Xfs)]).await?;
    let class = json!({"parameters": {"consistency": consistency}});
    workload.class(class).await?;
    let postgres = Postgres::install(&workload.ns).await?;
    let server = postgres.create(pair(&workload)).await?;
    let stagger = Duration::from_millis(STAGGER_MILLIS);
    sandbox.vcenter().stagger_snapshots(stagger).await?;

    let mut commits = Vec::new();
    for number in 0..groups {
        let load = server.load(number).await?;
        let (group, content) = cut(&workload, &server, number, consistency).await?;
        server.commits_more().await?;
        commits.extend(load.finish().await?);

        // A freeze comes before the first cut, so this asks for more than all that came before the freeze.
        let acknowledged = acknowledged_before(&commits, first_cut(&content)?)?;
        let copy = workload.restore().await?;
        let verdict = postgres.check(pair(&copy), &acknowledged).await?;
        if let Ok(held) = &verdict {
            let lacks_later = commits.iter().any(|(name, _)| !held.contains(name));
            ensure!(lacks_later, "the copy has what came after the group");
        }
        let verdict = verdict.map(drop);
        ensure!(is_expected(&verdict), "group {number} gave {verdict:?}");
        if groups > GROUPS_IN_CI {
            let stall = &content["metadata"]["annotations"][FROZEN_FOR];
            let (passes, count) = (verdict.is_ok(), acknowledged.len());
            eprintln!(
                "{consistency} group {number}: passes {passes}, of {count} commits, frozen for {stall}"
            );
        }
        tokio::try_join!(copy.remove(), workload.delete_leaking_nothing(&group))?;
    }
    sandbox.vcenter().stagger_snapshots(Duration::ZERO).await?;
    server.stop().await
}

/// Takes a group, with the WAL first if its number is even, and asks for a checkpoint between the two cuts.
async fn cut(
    workload: &Workload,
    server: &Server<'_>,
    number: usize,
    consistency: &str,
) -> Result<(Group, Value)> {
    let second = workload.hold_cut(number % 2).await?;
    let group = workload.group(&format!("group-{number}")).await?;
    workload.cut_up_to(&second).await?;
    let checkpoint = server.sql(&CHECKPOINT);
    let release = async { Ok(second.release().await?) };
    if consistency == "frozen" {
        // It has the stagger's time to get through, and must not.
        tokio::try_join!(checkpoint, release)?;
    } else {
        checkpoint.await?;
        release.await?;
    }
    let content = workload.published_as(&group, consistency).await?;
    let skew = millis(&content, "volwarden.io/skew")?;
    ensure!(skew >= STAGGER_MILLIS, "the cuts were {skew} ms apart");
    Ok((group, content))
}

/// By the simulator's clock, which is also pgbench's.
fn first_cut(content: &Value) -> Result<Duration> {
    let times = entries(content)
        .iter()
        .map(|it| it["creationTime"].as_u64());
    let first = times.min().flatten().map(Duration::from_nanos);
    first.ok_or_else(|| Error::failed(format!("a member has no time in {content}")))
}

fn pair(workload: &Workload) -> [&str; 2] {
    [&workload.claims[0], &workload.claims[1]]
}
