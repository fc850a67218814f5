//! Acting on datastores and the hosts that mount them.

use serde_json::json;

use super::{Result, VCenter};

impl VCenter {
    /// It has every datastore. VMs start on `esx1`; see [`VCenter::migrate_vm`].
    pub async fn create_host(&self, name: &str) -> Result<()> {
        self.command("host/create", json!({"name": name})).await
    }

    /// `kind` is `VMFS`, `vsan` or `VVOL`.
    pub async fn create_datastore(&self, name: &str, kind: &str) -> Result<()> {
        self.command("datastore/create", json!({"name": name, "type": kind}))
            .await
    }

    pub async fn fill_datastore(&self, name: &str, percent: u8) -> Result<()> {
        self.command("datastore/fill", json!({"name": name, "percent": percent}))
            .await
    }

    /// `mode` is `normal`, `enteringMaintenance` or `inMaintenance`.
    pub async fn set_maintenance(&self, name: &str, mode: &str) -> Result<()> {
        self.command("datastore/maintenance", json!({"name": name, "mode": mode}))
            .await
    }

    /// No host reaches it. `reason` is `AllPathsDown_Start`, `AllPathsDown_Timeout`, `PermanentDeviceLoss` or empty.
    pub async fn lose_datastore(&self, name: &str, reason: &str) -> Result<()> {
        let request = json!({"name": name, "accessible": false, "reason": reason});
        self.command("datastore/set", request).await
    }

    /// The same for one host.
    pub async fn lose_datastore_on(&self, name: &str, host: &str, reason: &str) -> Result<()> {
        let request = json!({"name": name, "accessible": false, "host": host, "reason": reason});
        self.command("datastore/set", request).await
    }

    /// Every host reaches it again.
    pub async fn regain_datastore(&self, name: &str) -> Result<()> {
        self.command("datastore/set", json!({"name": name, "accessible": true}))
            .await
    }
}
