//! Keeps the audit busy, and reads from the reconciler's writes what it found, however briefly.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::{Result, Sandbox, proxy::Write};

const BETWEEN_PASSES: Duration = Duration::from_millis(200);

#[derive(Debug, Default)]
pub struct Alarms {
    pub passes: usize,
    /// How often a finding was listed, confirmed or not.
    pub sightings: usize,
    pub confirmed: Vec<String>,
}

impl Alarms {
    pub fn in_writes(writes: &[Write]) -> Self {
        let confirmed = writes.iter().filter(|it| it.confirms_a_finding());
        let describe = |it: &Write| {
            let (spec, status) = (&it.body["spec"], &it.body["status"]);
            let (name, claim) = (&it.name, &spec["subject"]["claim"]);
            let (since, evidence) = (&status["firstSeen"], &status["evidence"]);
            format!("{name} of claim {claim}, first seen at {since}, is confirmed: {evidence}")
        };
        Self {
            passes: writes.iter().filter(|it| it.ends_an_audit()).count(),
            sightings: writes.iter().filter(|it| it.lists_a_finding()).count(),
            confirmed: confirmed.map(describe).collect(),
        }
    }
}

pub(super) async fn ask_for_passes(sandbox: &Sandbox, end: Instant) -> Result {
    while Instant::now() < end {
        sandbox.audit().await?;
        sleep(BETWEEN_PASSES).await;
    }
    Ok(())
}
