//! What one pass has read, as plain data.
//!
//! The cluster is read before and after vCenter, and only what held throughout counts. So a pod that
//! comes or goes during a pass raises no finding.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use jiff::Timestamp;
use volwarden_shared::Key;
use volwarden_shared::api::{Subject, Unchecked};
use volwarden_shared::markers::persistent_volume::DATASTORE;
use volwarden_shared::views::{Claim, PersistentVolume};
use volwarden_vsphere::{DatastoreState, Snapshot, VolumeId};

use crate::volume::Fact;
use crate::volume::machines::Machine;

#[derive(Debug, Default)]
pub struct Facts {
    /// When the reading began.
    pub now: Timestamp,
    /// Every volume that a PersistentVolume names.
    pub volumes: BTreeMap<VolumeId, Volume>,
    /// By name: those that run the driver or have one of those volumes. `None` if no vCenter has its VM.
    pub nodes: BTreeMap<String, Fact<Option<Machine>>>,
    /// By URL: those in use.
    pub datastores: BTreeMap<Arc<str>, Datastore>,
    pub snapshots: Snapshots,
    /// Disks on those datastores that neither CNS nor the cluster knows.
    pub strangers: Vec<Stranger>,
    /// The reads that failed for more than one volume or node.
    pub unchecked: Vec<Unchecked>,
}

#[derive(Debug, Default)]
pub struct Volume {
    pub id: VolumeId,
    pub pv: Arc<PersistentVolume>,
    pub claim: Option<Arc<Claim>>,
    /// Whether its PersistentVolume is being deleted or changed during the pass, or a move had it.
    pub is_changing: bool,
    /// Whether a VirtualMachine has or may have its disk, which is then that job's to look after.
    pub is_vms: bool,
    /// `None` if every vCenter says that CNS lacks it.
    pub entry: Fact<Option<Entry>>,
    /// `None` also while its vCenter or its datastore does not answer.
    pub reading: Option<Arc<Reading>>,
    /// Those that it had at any time during the pass.
    pub attachments: Vec<Attachment>,
    /// Whether one of them went during the pass.
    pub was_detached: bool,
}

/// What CNS says of a volume.
#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub datastore_url: Arc<str>,
    pub is_file: bool,
    pub is_shared_with_another_cluster: bool,
    pub capacity_bytes: u64,
    pub path: Option<String>,
    pub policy_id: Option<String>,
    /// `None` while it is `green` or unknown.
    pub ill_health: Option<String>,
    /// `None` while it complies, or that is unknown.
    pub noncompliance: Option<String>,
}

/// A disk, as its datastore last showed it. Most are from an earlier pass.
#[derive(Debug, Default)]
pub struct Reading {
    pub at: Timestamp,
    /// `None` if no datastore has it.
    pub disk: Fact<Option<Disk>>,
}

#[derive(Debug, Default)]
pub struct Disk {
    pub path: String,
    pub created: Option<Timestamp>,
    pub capacity_bytes: u64,
    pub outlives_its_vm: bool,
    pub tracks_changes: bool,
    /// The names of the VMs that have it and are not nodes.
    pub outside_holders: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Attachment {
    pub node: String,
    pub state: AttachmentState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AttachmentState {
    /// It has not been attached at any time during the pass.
    Waiting,
    /// It was attached throughout.
    Attached,
    Leaving,
    Changed,
}

#[derive(Debug, Default)]
pub struct Datastore {
    pub vcenter: String,
    pub name: String,
    /// Whether it is a Supervisor's, whose VMs may own their disks on purpose.
    pub is_supervisors: bool,
    /// `None` if vCenter no longer lists it.
    pub state: Fact<Option<DatastoreState>>,
}

#[derive(Debug, Default)]
pub struct Snapshots {
    /// Of the cluster's volumes, from a listing that may skip some.
    pub listed: Vec<Snapshot>,
    /// Of each volume that the listing lacked a ready or a reported snapshot of, asked for by id. `None` if CNS lacks the volume.
    pub confirmed: BTreeMap<VolumeId, Fact<Option<Vec<Snapshot>>>>,
    /// The handles that any content names.
    pub named: HashSet<String>,
    /// The volumes of unfinished contents.
    pub being_cut: HashSet<String>,
    /// By handle: the objects that promise that it can be restored.
    pub ready: BTreeMap<String, BTreeSet<Promise>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Promise {
    #[strum(to_string = "VolumeGroupSnapshot {0}")]
    Group(Key),
    #[strum(to_string = "VolumeSnapshot {0}")]
    Snapshot(Key),
}

#[derive(Debug)]
pub struct Stranger {
    pub id: VolumeId,
    pub datastore_url: Arc<str>,
    pub reading: Option<Arc<Reading>>,
}

impl Facts {
    pub fn machines(&self) -> impl Iterator<Item = (&String, &Machine)> {
        let nodes = self.nodes.iter();
        nodes.filter_map(|(node, machine)| Some((node, machine.known()?.as_ref()?)))
    }

    pub fn datastore_of(&self, volume: &Volume) -> Option<&Datastore> {
        self.datastores.get(&volume.entry()?.datastore_url)
    }

    /// Whether a fault of its datastore could explain anything that is seen of the volume.
    pub fn is_cut_off(&self, volume: &Volume) -> bool {
        let last_seen = || {
            let name = volume.pv.metadata.annotation(DATASTORE)?;
            self.datastores.values().find(|it| it.name == name)
        };
        let datastore = self.datastore_of(volume).or_else(last_seen);
        datastore.is_some_and(|it| !it.is_accessible())
    }

    /// Whether any node may be on any host, and have any disk.
    pub fn has_unread_node(&self) -> bool {
        self.nodes.values().any(|it| it.known().is_none())
    }

    pub fn volumes_on<'a>(&'a self, url: &'a str) -> impl Iterator<Item = &'a Volume> {
        let is_on_it = move |it: &&Volume| it.entry().is_some_and(|it| *it.datastore_url == *url);
        self.volumes.values().filter(is_on_it)
    }

    pub fn subject(&self, volume: &Volume) -> Subject {
        let claim = volume.pv.claim_key();
        Subject {
            volume_id: volume.id.to_string(),
            persistent_volume: volume.pv.metadata.name.clone(),
            claim: claim.map(|key| key.to_string()).unwrap_or_default(),
            ..self
                .datastore_of(volume)
                .map(Datastore::subject)
                .unwrap_or_default()
        }
    }
}

impl Volume {
    pub fn entry(&self) -> Option<&Entry> {
        self.entry.known()?.as_ref()
    }

    pub fn disk(&self) -> Option<&Disk> {
        self.reading.as_ref()?.disk.known()?.as_ref()
    }

    /// Whether no datastore has its disk.
    pub fn is_gone(&self) -> bool {
        let reading = self.reading.as_ref();
        reading.is_some_and(|it| matches!(it.disk, Fact::Known(None)))
    }

    pub fn is_file(&self) -> bool {
        self.entry()
            .map_or_else(|| self.pv.is_file(), |it| it.is_file)
    }

    /// Whether it should have a First Class Disk, and CNS has answered for it.
    pub fn is_readable(&self) -> bool {
        !self.is_vms && !self.is_file() && self.entry.known().is_some()
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.attachments.iter().any(|it| it.node == node)
    }
}

impl Reading {
    pub fn has_failed(&self) -> bool {
        self.disk.known().is_none()
    }
}

impl Datastore {
    pub fn state(&self) -> Option<&DatastoreState> {
        self.state.known()?.as_ref()
    }

    pub fn is_accessible(&self) -> bool {
        self.state().is_some_and(|state| state.space.is_some())
    }

    pub fn subject(&self) -> Subject {
        Subject {
            vcenter: self.vcenter.clone(),
            datastore: self.name.clone(),
            ..Subject::default()
        }
    }
}

impl Machine {
    pub fn subject(&self, node: &str) -> Subject {
        Subject {
            vcenter: self.vcenter.clone(),
            node: node.to_owned(),
            vm: self.name.clone(),
            ..Subject::default()
        }
    }
}

impl Snapshots {
    /// The groups and snapshots that can be restored only while CNS has this volume.
    pub fn resting_on(&self, volume: &VolumeId) -> BTreeSet<&Promise> {
        let prefix = format!("{volume}+");
        let own = self.ready.range(prefix.clone()..);
        let own = own.take_while(|(handle, _)| handle.starts_with(&prefix));
        own.filter_map(|(_, promises)| promises.first()).collect()
    }
}
