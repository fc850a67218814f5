//! Acting on datastores and the hosts that mount them.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;

use super::{Result, VCenter};

/// In any custom attribute, this value keeps the CSI driver off a datastore.
pub const SUSPENDED: &str = "cns.vmware.com/datastoreSuspended";

/// A datastore as it is, whatever vCenter last measured.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Datastore {
    pub moref: String,
    pub name: String,
    pub url: String,
    pub capacity_bytes: u64,
    pub free_bytes: u64,
    pub attributes: BTreeMap<String, String>,
    pub suspended: bool,
}

impl VCenter {
    /// It has every datastore. VMs start on `esx1`; see [`VCenter::migrate_vm`].
    pub async fn create_host(&self, name: &str) -> Result<()> {
        self.command("host/create", json!({"name": name})).await
    }

    /// The same in another compute cluster than `esx1`'s.
    pub async fn create_host_in(&self, name: &str, cluster: &str) -> Result<()> {
        self.command("host/create", json!({"name": name, "cluster": cluster}))
            .await
    }

    pub async fn datastore(&self, name: &str) -> Result<Datastore> {
        self.call("datastore/get", json!({"name": name})).await
    }

    pub async fn set_space(&self, name: &str, capacity_mb: u32, free_mb: u32) -> Result<()> {
        let request = json!({"name": name, "capacityMb": capacity_mb, "freeMb": free_mb});
        self.command("datastore/space", request).await
    }

    /// vCenter shows the old figures until it is asked to measure again.
    pub async fn set_space_unseen(&self, name: &str, capacity_mb: u32, free_mb: u32) -> Result<()> {
        let request =
            json!({"name": name, "capacityMb": capacity_mb, "freeMb": free_mb, "unseen": true});
        self.command("datastore/space", request).await
    }

    /// `mode` is `readWrite`, `readOnly` or `unmounted`.
    pub async fn mount_datastore(&self, name: &str, host: &str, mode: &str) -> Result<()> {
        let request = json!({"name": name, "host": host, "mode": mode});
        self.command("datastore/mount", request).await
    }

    pub async fn set_policy_fit(
        &self,
        name: &str,
        policy_id: &str,
        compatible: bool,
    ) -> Result<()> {
        let request = json!({"name": name, "storagePolicyId": policy_id, "compatible": compatible});
        self.command("datastore/policy", request).await
    }

    /// Sets a custom attribute, and defines it if it must.
    pub async fn set_attribute(&self, name: &str, field: &str, value: &str) -> Result<()> {
        let request = json!({"name": name, "field": field, "value": value});
        self.command("datastore/attribute", request).await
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
