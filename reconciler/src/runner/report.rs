//! Waits for a node's agent, in the middle of a plan, so that the round keeps its locks meanwhile.

use std::time::Duration;

use humantime::format_duration;
use tokio::time::{Instant, sleep, timeout};
use volwarden_shared::api::{FreezePhase, FreezeStep, VolumeFreeze};
use volwarden_shared::{ApiServer, Key};

use crate::volume::Failure;

/// A report that an agent is to put on a VolumeFreeze.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Report {
    pub freeze: Key,
    pub node: String,
    pub phase: FreezePhase,
    pub patience: Duration,
}

impl Report {
    /// `None` while it may yet come. The object itself says why it will not.
    pub fn verdict(&self, freeze: Option<&VolumeFreeze>) -> Option<Result<(), Failure>> {
        let Some(VolumeFreeze { spec, status, .. }) = freeze else {
            return Some(Err(Failure::Overtaken));
        };
        match status.phase {
            _ if spec.step == FreezeStep::Release && self.phase != FreezePhase::Released => {
                Some(Err(Failure::Overtaken))
            }
            Some(phase) if phase == self.phase && status.fault.is_none() => Some(Ok(())),
            Some(FreezePhase::Released) => Some(Err(Failure::Overtaken)),
            // An agent that never answered was never asked to freeze.
            None if self.phase == FreezePhase::Released => Some(Err(Failure::Overtaken)),
            _ => None,
        }
    }

    pub fn missed(&self) -> Failure {
        let (node, phase, patience) = (&self.node, self.phase, format_duration(self.patience));
        Failure::Cluster(format!(
            "the agent on node {node} did not report {phase:?} within {patience}"
        ))
    }

    /// It reads live: writers are stalled meanwhile, and a watch that lags or is broken gives no sign of that.
    pub(super) async fn wait(&self, server: &ApiServer) -> Result<(), Failure> {
        let (freezes, since) = (server.objects(), Instant::now());
        let waiting = async {
            loop {
                let read = freezes.get(&self.freeze).await;
                if let Some(verdict) = read.ok().and_then(|it| self.verdict(it.as_ref())) {
                    return verdict;
                }
                sleep(Duration::from_millis(10) + since.elapsed() / 20).await;
            }
        };
        let verdict = timeout(self.patience, waiting).await;
        verdict.unwrap_or_else(|_| Err(self.missed()))
    }
}
