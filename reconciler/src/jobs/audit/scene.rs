//! For the tests: a healthy cluster, as a pass would read it.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use volwarden_shared::markers::DRIVER;
use volwarden_vsphere::{DatastoreState, HostMount, MoRef, Space};

use super::facts::{Attachment, AttachmentState, Datastore, Disk, Entry, Facts, Reading, Volume};
use crate::volume::Fact;
use crate::volume::machines::Machine;

pub const GIB: u64 = 1 << 30;
pub const URL: &str = "ds:///gold/";

pub fn minute(count: i64) -> Timestamp {
    Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24) + SignedDuration::from_mins(count)
}

pub fn object<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

/// At minute 0, the volume `v` of the claim shop/data is on the datastore `gold` and on the node `a`. Node `b` is idle.
pub fn healthy() -> Facts {
    let machine = |name: &str| {
        let machine = Machine {
            vcenter: "vc".to_owned(),
            name: format!("vm-{name}"),
            host: Some(host(name)),
            is_on: true,
            shows_disk_uuids: true,
            ..Machine::default()
        };
        (name.to_owned(), Fact::Known(Some(machine)))
    };
    let mount = |name| HostMount {
        host: host(name),
        accessible: true,
        writable: true,
        inaccessible_reason: None,
    };
    let datastore = Datastore {
        vcenter: "vc".to_owned(),
        name: "gold".to_owned(),
        is_supervisors: false,
        state: Fact::Known(Some(DatastoreState {
            kind: "VMFS".to_owned(),
            space: Some(Space {
                capacity_bytes: 100 * GIB,
                free_bytes: 50 * GIB,
            }),
            maintenance_mode: "normal".to_owned(),
            mounts: vec![mount("a"), mount("b"), mount("unused")],
            ..DatastoreState::default()
        })),
    };
    let mut facts = Facts {
        now: minute(0),
        volumes: BTreeMap::from([("v".into(), volume("v"))]),
        nodes: BTreeMap::from([machine("a"), machine("b")]),
        datastores: BTreeMap::from([(URL.into(), datastore)]),
        ..Facts::default()
    };
    facts.vm("a").volumes.insert("v".into());
    facts.volume().attachments.push(Attachment {
        node: "a".to_owned(),
        state: AttachmentState::Attached,
    });
    facts
}

fn host(name: &str) -> MoRef {
    MoRef::new("HostSystem", name)
}

/// Bound, on no node, and read at minute 0.
pub fn volume(id: &str) -> Volume {
    let pv = json!({
        "metadata": {"name": format!("pv-{id}")},
        "spec": {
            "capacity": {"storage": "1Gi"},
            "claimRef": {"namespace": "shop", "name": "data"},
            "csi": {"driver": DRIVER, "volumeHandle": id},
            "volumeMode": "Filesystem",
        },
        "status": {"phase": "Bound"},
    });
    let claim = json!({
        "metadata": {"namespace": "shop", "name": "data"},
        "spec": {"resources": {"requests": {"storage": "1Gi"}}},
    });
    Volume {
        id: id.into(),
        pv: Arc::new(object(pv)),
        claim: Some(Arc::new(object(claim))),
        entry: Fact::Known(Some(Entry {
            datastore_url: URL.into(),
            capacity_bytes: GIB,
            ..Entry::default()
        })),
        reading: Some(reading(0, Fact::Known(Some(disk())))),
        ..Volume::default()
    }
}

pub fn disk() -> Disk {
    Disk {
        path: "[gold] fcd/v.vmdk".to_owned(),
        outlives_its_vm: true,
        ..Disk::default()
    }
}

pub fn reading(at: i64, disk: Fact<Option<Disk>>) -> Arc<Reading> {
    let at = minute(at);
    Arc::new(Reading { at, disk })
}

pub fn denied<T>() -> Fact<T> {
    Fact::Unknown("no permission".to_owned())
}

fn present<T>(fact: &mut Fact<Option<T>>) -> &mut T {
    match fact {
        Fact::Known(Some(it)) => it,
        _ => panic!("the scene does not have it"),
    }
}

/// The parts of [`healthy`], to be changed.
impl Facts {
    pub fn volume(&mut self) -> &mut Volume {
        self.volumes.get_mut(&"v".into()).unwrap()
    }

    pub fn entry(&mut self) -> &mut Entry {
        present(&mut self.volume().entry)
    }

    pub fn reading(&mut self) -> &mut Reading {
        Arc::get_mut(self.volume().reading.as_mut().unwrap()).unwrap()
    }

    pub fn disk(&mut self) -> &mut Disk {
        present(&mut self.reading().disk)
    }

    pub fn node(&mut self, name: &str) -> &mut Fact<Option<Machine>> {
        self.nodes.get_mut(name).unwrap()
    }

    pub fn vm(&mut self, node: &str) -> &mut Machine {
        present(self.node(node))
    }

    pub fn gold(&mut self) -> &mut Datastore {
        self.datastores.get_mut(URL).unwrap()
    }

    pub fn gold_state(&mut self) -> &mut DatastoreState {
        present(&mut self.gold().state)
    }

    /// The datastore stops answering, so no disk on it is read.
    pub fn cut_off(&mut self) {
        self.gold_state().space = None;
        self.volumes.values_mut().for_each(|it| it.reading = None);
    }
}
