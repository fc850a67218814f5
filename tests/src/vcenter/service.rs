//! The service itself: sessions, outages, delays and switches.

use std::time::Duration;

use serde::Serialize;
use serde_json::json;

use super::{Result, Sessions, VCenter};

/// A behaviour that VMware's documents leave open. `docs/simulator.md` explains each.
#[derive(Clone, Copy, Debug, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub enum Switch {
    KeepId,
    KeepIdOnCreate,
    LateVisibility,
    RepeatUnregister,
    UnregisterInUse,
    UnregisterReportsUuid,
    ForgetAttached,
    BatchAttach,
    HotRemove,
    RemoveHeldDisk,
    MergeRemovedDelta,
    RevertKeepsLaterDisk,
    RevertLeavesDelta,
    SeSparseDeltas,
    MoveChangesUuid,
    IgnoreChangeVersion,
    PagesRepeat,
    PagesSkip,
    SnapshotIdSupported,
    ListUnrecordedSnapshots,
    MethodNotFound,
    OverlapAcrossSessions,
}

impl VCenter {
    pub async fn switch(&self, switch: Switch, on: bool) -> Result<()> {
        self.command("switches", std::collections::BTreeMap::from([(switch, on)]))
            .await
    }

    pub async fn sessions(&self) -> Result<Sessions> {
        self.call("sessions", json!({})).await
    }

    pub async fn expire_sessions(&self) -> Result<()> {
        self.command("sessions/expire", json!({})).await
    }

    /// Open sessions stay.
    pub async fn set_password(&self, password: &str) -> Result<()> {
        self.command("password", json!({"password": password}))
            .await
    }

    /// Ends a lockout that failed logins have caused.
    pub async fn unlock(&self) -> Result<()> {
        self.command("unlock", json!({})).await
    }

    /// During an outage every SOAP request gets HTTP 503.
    pub async fn outage(&self, on: bool) -> Result<()> {
        self.command("outage", json!({"on": on})).await
    }

    /// Slows every request and every task. A task takes effect when it ends.
    pub async fn delay(&self, request: Duration, task: Duration) -> Result<()> {
        let delays = json!({"requestMs": request.as_millis(), "taskMs": task.as_millis()});
        self.command("delay", delays).await
    }
}
