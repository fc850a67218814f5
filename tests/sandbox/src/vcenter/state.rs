//! What the simulator tells of itself. An absent value is an empty string or list.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize)]
pub struct State {
    pub profile: String,
    #[serde(rename = "instanceUuid")]
    pub instance_uuid: String,
    pub switches: BTreeMap<String, bool>,
    pub sessions: Sessions,
    pub outage: bool,
    pub volumes: Vec<Volume>,
    pub pending: Vec<PendingRow>,
    pub vms: Vec<Vm>,
    pub disks: Vec<Disk>,
    pub calls: Counts,
    pub faults: Vec<RuleState>,
    pub breaches: Vec<Breach>,
}

/// A volume that is in CNS.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub id: String,
    pub name: String,
    #[serde(rename = "type")]
    pub kind: VolumeKind,
    pub capacity_mb: u64,
    pub datastore: String,
    pub datastore_url: String,
    pub path: String,
    pub disk_uuid: String,
    pub storage_policy_id: String,
    /// VM morefs.
    pub attached_to: Vec<String>,
    pub clusters: Vec<Cluster>,
    pub entities: Vec<Entity>,
    pub snapshots: Vec<VolumeSnapshot>,
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "UPPERCASE")]
pub enum VolumeKind {
    Block,
    File,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub cluster_id: String,
    pub cluster_type: String,
    pub v_sphere_user: String,
    pub flavor: String,
    pub distribution: String,
}

impl Cluster {
    pub fn vanilla(id: &str) -> Self {
        Self {
            cluster_id: id.to_owned(),
            cluster_type: "KUBERNETES".to_owned(),
            v_sphere_user: r"VSPHERE.LOCAL\volwarden".to_owned(),
            flavor: "VANILLA".to_owned(),
            distribution: String::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
pub enum EntityKind {
    #[serde(rename = "PERSISTENT_VOLUME")]
    Pv,
    #[serde(rename = "PERSISTENT_VOLUME_CLAIM")]
    Claim,
    #[serde(rename = "POD")]
    Pod,
}

/// A Kubernetes object as CNS knows it.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub struct Entity {
    #[serde(rename = "type")]
    pub kind: EntityKind,
    pub name: String,
    pub namespace: String,
    pub cluster_id: String,
    pub labels: BTreeMap<String, String>,
    pub refers: Vec<EntityRef>,
}

#[derive(Clone, Debug, Deserialize, Serialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "camelCase")]
pub struct EntityRef {
    #[serde(rename = "type")]
    pub kind: EntityKind,
    pub name: String,
    pub namespace: String,
    pub cluster_id: String,
}

impl Entity {
    pub fn pv(cluster: &str, name: &str) -> Self {
        Self::new(EntityKind::Pv, cluster, "", name)
    }

    pub fn claim(cluster: &str, namespace: &str, name: &str, pv: &str) -> Self {
        Self::new(EntityKind::Claim, cluster, namespace, name).referring(EntityKind::Pv, "", pv)
    }

    pub fn pod(cluster: &str, namespace: &str, name: &str, claim: &str) -> Self {
        let pod = Self::new(EntityKind::Pod, cluster, namespace, name);
        pod.referring(EntityKind::Claim, namespace, claim)
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.labels.insert(key.to_owned(), value.to_owned());
        self
    }

    fn new(kind: EntityKind, cluster: &str, namespace: &str, name: &str) -> Self {
        Self {
            kind,
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            cluster_id: cluster.to_owned(),
            labels: BTreeMap::new(),
            refers: Vec::new(),
        }
    }

    fn referring(mut self, kind: EntityKind, namespace: &str, name: &str) -> Self {
        self.refers.push(EntityRef {
            kind,
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            cluster_id: self.cluster_id.clone(),
        });
        self
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct VolumeSnapshot {
    pub id: String,
    pub description: String,
    pub create_time: String,
    pub token: String,
    /// False after `CnsSnapshotCreatedFault`.
    pub recorded: bool,
}

/// The row that the first phase of an unregister leaves until it is acknowledged.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct PendingRow {
    pub volume_id: String,
    pub path: String,
    pub disk_uuid: String,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Vm {
    pub moref: String,
    pub name: String,
    pub instance_uuid: String,
    pub bios_uuid: String,
    pub power_state: PowerState,
    pub connection_state: String,
    pub change_version: String,
    pub consolidation_needed: bool,
    pub change_tracking: bool,
    pub key_id: String,
    pub controllers: Vec<Controller>,
    pub disks: Vec<Device>,
    /// A moref.
    pub current_snapshot: String,
    pub snapshots: Vec<VmSnapshot>,
}

impl Vm {
    /// The device of the disk that was created as `volume`.
    pub fn disk(&self, volume: &str) -> Option<&Device> {
        self.disks
            .iter()
            .find(|disk| disk.original_volume_id == volume)
    }

    pub fn snapshot(&self, name: &str) -> Option<&VmSnapshot> {
        self.snapshots.iter().find(|snapshot| snapshot.name == name)
    }
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub enum PowerState {
    PoweredOn,
    PoweredOff,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Controller {
    pub key: i32,
    /// `SCSI`, `NVME`, `SATA` or `IDE`.
    #[serde(rename = "type")]
    pub kind: String,
    pub bus_number: i32,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct VmSnapshot {
    pub moref: String,
    pub name: String,
    /// A moref.
    pub parent: String,
    pub payload: String,
    pub power_state: PowerState,
    pub disks: Vec<Device>,
}

/// A disk in a slot of a VM or of a VM snapshot.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Device {
    pub key: i32,
    pub controller_key: i32,
    pub unit_number: i32,
    pub path: String,
    /// Top file first.
    pub chain: Vec<String>,
    pub disk_uuid: String,
    /// Empty for a plain disk.
    pub fcd_id: String,
    pub original_volume_id: String,
    pub disk_mode: String,
    pub sharing: String,
    pub storage_policy_id: String,
    pub key_id: String,
    pub boot: bool,
}

/// A disk, wherever it is and even if it is lost.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "as on the wire")]
pub struct Disk {
    pub disk_uuid: String,
    pub original_volume_id: String,
    pub fcd_id: String,
    pub in_cns: bool,
    pub lost: bool,
    pub path: String,
    pub token: String,
    pub files: Vec<DiskFile>,
    /// VM morefs.
    pub attached_to: Vec<String>,
    /// VM snapshot morefs.
    pub retained_by: Vec<String>,
    pub change_tracking: bool,
    pub linked_clone: bool,
    pub keep_after_delete_vm: bool,
    pub key_id: String,
    pub given_up: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct DiskFile {
    pub path: String,
    pub parent: String,
    pub token: String,
    /// A revert has discarded its writes.
    pub abandoned: bool,
}

/// What a guest finds on a disk.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Contents {
    pub token: String,
    pub path: String,
    /// A file of the chain is gone.
    pub lost: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Counts {
    pub total: u64,
    pub writes: u64,
    pub by_method: BTreeMap<String, u64>,
    pub last_seq: u64,
}

impl Counts {
    pub fn of(&self, method: &str) -> u64 {
        self.by_method.get(method).copied().unwrap_or_default()
    }
}

/// One SOAP call.
#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Call {
    pub seq: u64,
    pub method: String,
    pub volumes: Vec<String>,
    pub vm: String,
    pub write: bool,
    /// `running`, `ok`, `dropped`, `http-503` or a fault's type.
    pub outcome: String,
    pub session: String,
    /// How long its task ran, once that has ended.
    #[serde(rename = "taskMs")]
    pub task_ms: u64,
}

impl Call {
    pub fn names(&self, volume: &str) -> bool {
        self.volumes.iter().any(|id| id == volume)
    }
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
#[serde(rename_all = "camelCase")]
pub struct Sessions {
    pub open: u64,
    pub logins: u64,
    pub failed_logins: u64,
    pub locked: bool,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq)]
pub struct Breach {
    pub rule: String,
    pub message: String,
    pub seq: u64,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq)]
pub struct RuleState {
    pub id: u64,
    pub matched: u32,
    pub fired: u32,
    pub parked: u32,
}
