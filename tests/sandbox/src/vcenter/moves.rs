//! Watching and pacing the relocations of volumes. To stop one halfway, hold the task of `CnsRelocateVolume`.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::{Result, VCenter};

/// Every relocation that has got a task, in order.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Moves {
    pub moves: Vec<Move>,
    pub most_at_once: usize,
    /// The most that vCenter had to queue at once.
    pub most_queued: usize,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Move {
    pub volume: String,
    pub from: String,
    pub to: String,
    /// The moref of the VM that it locks, if any.
    pub vm: String,
    /// `queued`, `running`, `moved` or `failed`.
    pub state: String,
}

impl Moves {
    pub fn times_moved(&self, volume: &str) -> usize {
        let moved = self.moves.iter().filter(|it| it.state == "moved");
        moved.filter(|it| it.volume == volume).count()
    }
}

impl VCenter {
    pub async fn moves(&self) -> Result<Moves> {
        self.call("moves", json!({})).await
    }

    /// Each move takes `run` more than any task, and CNS then shows the old datastore for `lag`.
    pub async fn pace_moves(&self, run: Duration, lag: Duration) -> Result<()> {
        let pace = json!({"runMs": run.as_millis(), "lagMs": lag.as_millis()});
        self.command("move/pace", pace).await
    }
}
