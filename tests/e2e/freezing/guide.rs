//! A new user who follows the guide to a running database. The test adds only what the image would run.

use std::time::{SystemTime, UNIX_EPOCH};

use volwarden_sandbox::{Error, Result, Sandbox, Suite, ensure};

use super::database::{Postgres, acknowledged_before};
use crate::operations::manual::RUNNING_DATABASE;

const CLAIMS: [&str; 2] = ["data-db-0", "wal-db-0"];

pub fn add_to(suite: Suite) -> Suite {
    suite.exclusive(the_guide_goes_from_a_stateful_set_to_a_restored_one)
}

async fn the_guide_goes_from_a_stateful_set_to_a_restored_one(sandbox: Sandbox) -> Result {
    let [turn_on, deploy, take, restore] = RUNNING_DATABASE.steps();
    sandbox.upgrade(&["agent.enabled=false"]).await?;
    turn_on.follow(&sandbox).await?;
    // Helm does not wait for the old reconciler to exit, which is sooner than a person can type the next command.
    sandbox.rolled_out().await?;

    deploy.follow(&sandbox).await?;
    let postgres = Postgres::install(&sandbox.in_namespace("bank")).await?;
    let server = postgres.create(CLAIMS).await?;
    let load = server.load(0).await?;
    let asked = SystemTime::now().duration_since(UNIX_EPOCH);
    take.follow(&sandbox).await?;
    let acknowledged = acknowledged_before(&load.finish().await?, asked.map_err(Error::failed)?)?;
    server.sql(&["DELETE FROM pgbench_history"]).await?;
    server.stop().await?;

    restore.follow(&sandbox).await?;
    let verdict = postgres.check(CLAIMS, &acknowledged).await?.map(drop);
    ensure!(verdict.is_ok(), "the restored database gave {verdict:?}");
    Ok(())
}
