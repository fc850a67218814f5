//! Ordinary work raises no alarm.

use std::time::Duration;

use volwarden_sandbox::{Result, Sandbox, ensure, torture::Torture};

pub async fn a_torture_with_no_planted_fault_confirms_no_finding(sandbox: Sandbox) -> Result {
    let torture = Torture {
        seed: 1,
        minutes: Duration::from_secs(15),
        deltas: None,
        no_kills: true,
        no_blunders: true,
        audit: true,
        json: false,
    };
    let report = torture.run(&sandbox).await?;
    let counts = [report.operations, report.moves, report.alarms.passes];
    ensure!(!counts.contains(&0), "something never happened: {report:?}");
    Ok(())
}
