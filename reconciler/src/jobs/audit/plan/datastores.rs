//! One Datastore for each datastore in use.

use std::collections::HashSet;

use bytesize::ByteSize;
use serde_json::json;
use volwarden_shared::Write;
use volwarden_shared::api::{Datastore, DatastoreStatus, Unchecked};

use crate::jobs::audit::facts::{self, Facts};
use crate::jobs::audit::world::World;
use crate::names::object_name;

pub fn reconcile(world: &World) -> Vec<Write> {
    let (facts, mut writes) = (&world.facts, Vec::new());
    let mut taken: HashSet<_> = world
        .datastores
        .iter()
        .map(|it| it.metadata.name.clone())
        .collect();
    for (url, datastore) in facts
        .datastores
        .iter()
        .filter(|(_, it)| it.state.known().is_some())
    {
        let status = status_of(facts, url, datastore);
        match world.datastores.iter().find(|it| it.spec.url == **url) {
            Some(old) if audited(&old.status) == status => {}
            Some(old) => {
                let mut patch = json!({"status": status});
                patch["status"]["capacityBytes"] = json!(status.capacity_bytes);
                patch["status"]["freeBytes"] = json!(status.free_bytes);
                writes.push(Write::patch::<Datastore>(&old.metadata.key(), patch));
            }
            None => {
                let name = free_name(&datastore.name, &mut taken);
                let object =
                    json!({"metadata": {"name": name}, "spec": {"url": **url}, "status": status});
                writes.push(Write::create::<Datastore>("", object));
            }
        }
    }
    let is_blind = facts.unchecked.iter().any(Unchecked::is_total);
    let unused = world
        .datastores
        .iter()
        .filter(|it| !is_blind && !facts.datastores.contains_key(it.spec.url.as_str()));
    writes.extend(unused.filter_map(retire));
    writes
}

/// One that is being emptied stays. It is no longer read, so its free space is unknown.
fn retire(unused: &Datastore) -> Option<Write> {
    if !unused.is_being_emptied() {
        return Some(Write::delete::<Datastore>(&unused.metadata));
    }
    let none = json!({"status": {
        "volumes": 0, "provisioned": ByteSize(0).to_string(), "provisionedBytes": 0, "free": "", "freeBytes": null,
    }});
    (unused.status.volumes > 0).then(|| Write::patch::<Datastore>(&unused.metadata.key(), none))
}

/// The rest is written by the job that empties datastores.
fn audited(status: &DatastoreStatus) -> DatastoreStatus {
    DatastoreStatus {
        suspension: None,
        contents: None,
        ..status.clone()
    }
}

/// vCenter's names may have any character, and may repeat in another datacenter.
fn free_name(name: &str, taken: &mut HashSet<String>) -> String {
    let mut plain = object_name(name);
    if plain.is_empty() {
        plain.push_str("datastore");
    }
    let (mut name, mut number) = (plain.clone(), 1);
    while !taken.insert(name.clone()) {
        number += 1;
        name = format!("{plain}-{number}");
    }
    name
}

fn status_of(facts: &Facts, url: &str, datastore: &facts::Datastore) -> DatastoreStatus {
    let state = datastore.state().cloned().unwrap_or_default();
    let sizes = facts
        .volumes_on(url)
        .filter_map(|it| Some(it.entry()?.capacity_bytes));
    let (volumes, provisioned_bytes) = sizes.fold((0, 0_u64), |(count, sum), size| {
        (count + 1, sum.saturating_add(size))
    });
    let rounded = |bytes: Option<u64>| bytes.map(|it| ByteSize(it).to_string()).unwrap_or_default();
    let (capacity_bytes, free_bytes) = state
        .space
        .map(|it| (it.capacity_bytes, it.free_bytes))
        .unzip();
    DatastoreStatus {
        name: datastore.name.clone(),
        vcenter: datastore.vcenter.clone(),
        kind: state.kind,
        accessible: state.space.is_some(),
        maintenance_mode: state.maintenance_mode,
        capacity: rounded(capacity_bytes),
        free: rounded(free_bytes),
        provisioned: rounded(Some(provisioned_bytes)),
        capacity_bytes,
        free_bytes,
        provisioned_bytes,
        volumes,
        ..DatastoreStatus::default()
    }
}
