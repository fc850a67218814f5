//! An administrator in `system:masters`, who is careless with every privilege but does what the manual says.

mod copies;
mod helm;
mod objects;
mod remedies;
mod secret;

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

pub(super) use self::remedies::attend;
use self::{helm::Chore, secret::Typo};
use super::Stage;
use crate::{Invocation, Result};

const LONGEST_PAUSE_MS: u64 = 2000;
const BETWEEN_ERRANDS_MS: std::ops::Range<u64> = 10_000..45_000;

/// What touches the whole cluster.
#[derive(Clone, Copy)]
enum Errand {
    Mistype(Typo),
    Helm(Chore),
}

/// Goes on until `end`, and leaves Volwarden installed and its Secret right.
pub(super) async fn blunder(
    stage: &Stage<'_>,
    mut random: Rng,
    end: Instant,
    no_helm: bool,
) -> Result {
    let errands = run_errands(stage, random.fork(), end, no_helm);
    let meddling = async {
        let mut desk = objects::Desk::new(stage, random.fork());
        while Instant::now() < end {
            Box::pin(desk.meddle()).await?;
            sleep(Duration::from_millis(random.u64(..LONGEST_PAUSE_MS))).await;
        }
        Ok(())
    };
    tokio::try_join!(errands, meddling).map(drop)
}

/// Takes the errands in rounds, each in a new order, so that a long run misses none.
async fn run_errands(stage: &Stage<'_>, mut random: Rng, end: Instant, no_helm: bool) -> Result {
    let mut errands = Typo::ALL.map(Errand::Mistype).to_vec();
    errands.extend(
        Chore::ALL
            .map(Errand::Helm)
            .into_iter()
            .filter(|_| !no_helm),
    );
    loop {
        random.shuffle(&mut errands);
        for &errand in &errands {
            let due = Instant::now() + Duration::from_millis(random.u64(BETWEEN_ERRANDS_MS));
            if due > end {
                return Ok(());
            }
            sleep_until(due).await;
            match errand {
                Errand::Mistype(typo) => secret::mistype(stage, typo, &mut random).await?,
                Errand::Helm(chore) => Box::pin(helm::run(stage, chore, &mut random)).await?,
            }
        }
    }
}

/// Runs a command that may well be refused, and says whether it succeeded.
async fn attempt(stage: &Stage<'_>, what: &str, command: Invocation) -> Result<bool> {
    let output = command.output().await?;
    if output.code == 0 {
        stage.history.blunder(what);
    } else {
        let lines = output.stderr.lines();
        let why: Vec<_> = lines.filter(|line| !line.starts_with("Warning:")).collect();
        let why = why.join(" ");
        let refusal = format!("{what}, which fails: {why:.400}");
        stage.history.note("administrator", refusal);
    }
    Ok(output.code == 0)
}
