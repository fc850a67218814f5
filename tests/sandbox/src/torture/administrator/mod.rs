//! An administrator in `system:masters`, who is careless with every privilege but does what the manual says.

mod attempt;
mod copies;
mod helm;
mod objects;
mod remedies;
mod secret;

use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep, sleep_until};

pub(super) use self::remedies::apply_remedies;
use self::{helm::Operation, secret::Typo};
use super::Context;
use crate::Result;

const LONGEST_PAUSE_MS: u64 = 2000;
const BETWEEN_CHANGES_MS: std::ops::Range<u64> = 10_000..45_000;

/// What touches the whole cluster.
#[derive(Clone, Copy)]
enum Change {
    Mistype(Typo),
    Helm(Operation),
}

/// Goes on until `end`, and leaves Volwarden installed and its Secret right.
pub(super) async fn blunder(
    context: &Context<'_>,
    mut random: Rng,
    end: Instant,
    no_helm: bool,
) -> Result {
    let changes = change_cluster(context, random.fork(), end, no_helm);
    let editing = async {
        let mut editor = objects::Editor::new(context, random.fork());
        while Instant::now() < end {
            Box::pin(editor.edit()).await?;
            sleep(Duration::from_millis(random.u64(..LONGEST_PAUSE_MS))).await;
        }
        Ok(())
    };
    tokio::try_join!(changes, editing).map(drop)
}

/// Takes the changes in rounds, each in a new order, so that a long run misses none.
async fn change_cluster(
    context: &Context<'_>,
    mut random: Rng,
    end: Instant,
    no_helm: bool,
) -> Result {
    let mut changes = Typo::ALL.map(Change::Mistype).to_vec();
    changes.extend(
        Operation::ALL
            .map(Change::Helm)
            .into_iter()
            .filter(|_| !no_helm),
    );
    loop {
        random.shuffle(&mut changes);
        for &change in &changes {
            let due = Instant::now() + Duration::from_millis(random.u64(BETWEEN_CHANGES_MS));
            if due > end {
                return Ok(());
            }
            sleep_until(due).await;
            match change {
                Change::Mistype(typo) => secret::mistype(context, typo, &mut random).await?,
                Change::Helm(operation) => {
                    Box::pin(helm::run(context, operation, &mut random)).await?;
                }
            }
        }
    }
}
