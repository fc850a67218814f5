//! The service itself: sessions, privileges, outages, delays, other users' tasks and switches.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Result, Sessions, VCenter};

/// A behaviour that VMware's documents leave open. `tests/vcenter/README.md` explains each.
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
    AddsStaleDelta,
    NativeSnapshots,
    NativeShowsParent,
    RegisterIgnoresPolicy,
    PlusIsLiteral,
    RefuseNewSelections,
    IgnoreNewSelections,
    ShortPageById,
    HostLostAfterWork,
    FlagsNeedDetach,
    StaleCatalog,
    CnsLags,
    BusyQueues,
    AlreadyThereInTask,
    MoveDropsKeepFlag,
    MoveIgnoresPolicy,
    MoveReportsProgress,
    MoveAttachedSnapshots,
    MoveHidesDisk,
    MoveShowsEarly,
    SnapshotSizeUnknown,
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

    /// Leaves the user the Read-only role and these privileges. `None` gives it everything again.
    pub async fn limit_privileges(&self, only: Option<&[&str]>) -> Result<()> {
        self.command("privileges", json!({"only": only})).await
    }

    /// It goes on behaving as its profile. Every session ends, as in an upgrade.
    pub async fn set_version(&self, version: &str, build: &str) -> Result<()> {
        self.command("version", json!({"version": version, "build": build}))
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

    /// While the storage policy service is out, a query that asks for compliance or health fails.
    pub async fn policy_service_outage(&self, on: bool) -> Result<()> {
        self.command("outage", json!({"on": on, "policyService": true}))
            .await
    }

    /// Shows a running task of another user, on a VM or on none, and gives its moref.
    pub async fn start_others_task(&self, method: &str, vm: Option<&str>) -> Result<String> {
        self.start_task(json!({"method": method, "vm": vm})).await
    }

    /// The same for a client that logs in as Volwarden's own user, as the CSI driver may.
    pub async fn start_own_users_task(&self, method: &str) -> Result<String> {
        self.start_task(json!({"method": method, "user": r"VSPHERE.LOCAL\volwarden"}))
            .await
    }

    async fn start_task(&self, request: serde_json::Value) -> Result<String> {
        #[derive(Deserialize)]
        struct Reply {
            task: String,
        }
        Ok(self.call::<Reply>("task/start", request).await?.task)
    }

    pub async fn end_others_task(&self, task: &str) -> Result<()> {
        self.command("task/end", json!({"task": task})).await
    }

    /// Slows every request and every task. A task takes effect when it ends.
    pub async fn delay(&self, request: Duration, task: Duration) -> Result<()> {
        let delays = json!({"requestMs": request.as_millis(), "taskMs": task.as_millis()});
        self.command("delay", delays).await
    }

    /// Cuts each snapshot at least this long after the one before. This and [`VCenter::delay`] undo each other.
    pub async fn stagger_snapshots(&self, gap: Duration) -> Result<()> {
        let delays = json!({"snapshotStaggerMs": gap.as_millis()});
        self.command("delay", delays).await
    }
}
