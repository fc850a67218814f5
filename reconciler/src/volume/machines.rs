//! From each node to its VM.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::{StreamExt, future::join_all, stream};
use itertools::Itertools;
use jiff::Timestamp;
use volwarden_vsphere::{Disk, MoRef, PowerState, Vm, VolumeId};

use super::fact::Fact;
use crate::vcenters::Vcenter;

/// A search is a request, and is repeated only to notice a restored copy with the same UUID.
const SEARCHES_REPEATED: usize = 10;
/// Bounds the size of a reply: a node may have 255 disks.
const VMS_AT_ONCE: usize = 25;

/// A node's VM.
#[derive(Clone, Debug, Default)]
#[expect(clippy::struct_excessive_bools, reason = "they are unrelated facts")]
pub struct Machine {
    pub vcenter: String,
    pub moref: MoRef,
    pub name: String,
    pub host: Option<MoRef>,
    pub is_on: bool,
    pub is_busy: bool,
    pub needs_consolidation: bool,
    pub shows_disk_uuids: bool,
    pub tracks_changes: bool,
    pub volumes: BTreeSet<VolumeId>,
    /// Each one's name, and when it was taken.
    pub snapshots: Vec<(String, Option<Timestamp>)>,
    /// The volumes that those hold.
    pub snapshotted: BTreeSet<VolumeId>,
}

/// By BIOS UUID: when it was last searched for, its vCenter's host, and the VM.
pub type Known = HashMap<String, (Timestamp, String, MoRef)>;

pub async fn read(
    vcenters: &[Vcenter],
    nodes: &BTreeMap<String, Option<String>>,
    known: &mut Known,
) -> BTreeMap<String, Fact<Option<Machine>>> {
    let uuids: BTreeSet<_> = nodes.values().flatten().collect();
    known.retain(|uuid, (_, host, _)| {
        uuids.contains(uuid) && vcenters.iter().any(|it| it.host == *host)
    });
    let oldest = known
        .iter()
        .sorted_by_key(|(_, found)| found.0)
        .take(SEARCHES_REPEATED);
    for uuid in oldest.map(|(uuid, _)| uuid.clone()).collect_vec() {
        known.remove(&uuid);
    }
    let mut machines = HashMap::new();
    let unknown = uuids
        .into_iter()
        .filter(|uuid| !known.contains_key(*uuid))
        .cloned()
        .collect_vec();
    let searches =
        stream::iter(unknown).map(|uuid| async move { (find(vcenters, &uuid).await, uuid) });
    for (found, uuid) in searches.buffer_unordered(4).collect::<Vec<_>>().await {
        match found {
            Ok(Some((vcenter, vm))) => {
                drop(known.insert(uuid, (Timestamp::now(), vcenter.host.clone(), vm)));
            }
            Ok(None) => drop(machines.insert(uuid, Fact::Known(None))),
            Err(reason) => drop(machines.insert(uuid, Fact::Unknown(reason))),
        }
    }
    for vcenter in vcenters {
        let own = known.iter().filter(|(_, found)| found.1 == vcenter.host);
        let own = own
            .map(|(uuid, found)| (uuid.clone(), found.2.clone()))
            .collect_vec();
        for batch in own.chunks(VMS_AT_ONCE) {
            let morefs = batch.iter().map(|(_, vm)| vm.clone()).collect_vec();
            let vms = vcenter.reads.vms(&morefs).await;
            let vms = vms.unwrap_or_else(|error| vec![Err(error); batch.len()]);
            for ((uuid, _), vm) in batch.iter().zip(vms) {
                let machine = match vm {
                    Ok(Some(vm)) if vm.bios_uuid.eq_ignore_ascii_case(uuid) => {
                        describe(&vcenter.host, &vm).map(Some)
                    }
                    Err(error) => Err(error.summary()),
                    // It was deleted or replaced since it was found.
                    Ok(_) => {
                        known.remove(uuid);
                        read_one(vcenters, uuid).await
                    }
                };
                machines.insert(
                    uuid.clone(),
                    machine.map_or_else(Fact::Unknown, Fact::Known),
                );
            }
        }
    }
    by_node(nodes, machines)
}

fn by_node(
    nodes: &BTreeMap<String, Option<String>>,
    mut machines: HashMap<String, Fact<Option<Machine>>>,
) -> BTreeMap<String, Fact<Option<Machine>>> {
    let sharers = nodes.values().flatten().counts();
    let of_node = |(node, uuid): (&String, &Option<String>)| {
        // A node that has joined again under a new name shares its VM with the old one.
        let uuid = uuid.as_ref().filter(|uuid| sharers[uuid] == 1);
        let machine = uuid.and_then(|uuid| machines.remove(uuid));
        let unnamed = || {
            Fact::Unknown(
                "neither its CSINode nor its providerID gives a UUID that is its alone".to_owned(),
            )
        };
        (node.clone(), machine.unwrap_or_else(unnamed))
    };
    nodes.iter().map(of_node).collect()
}

/// `None` only if every vCenter says that it has no such VM.
pub async fn read_one(vcenters: &[Vcenter], uuid: &str) -> Result<Option<Machine>, String> {
    let Some((vcenter, moref)) = find(vcenters, uuid).await? else {
        return Ok(None);
    };
    let vm = vcenter
        .reads
        .vm(&moref)
        .await
        .map_err(|error| error.summary())?;
    vm.map(|vm| describe(&vcenter.host, &vm)).transpose()
}

async fn find<'a>(
    vcenters: &'a [Vcenter],
    uuid: &str,
) -> Result<Option<(&'a Vcenter, MoRef)>, String> {
    let answers = join_all(
        vcenters
            .iter()
            .map(|it| it.reads.find_vms_by_bios_uuid(uuid)),
    )
    .await;
    let (mut found, mut failure) = (Vec::new(), None);
    for (vcenter, answer) in vcenters.iter().zip(answers) {
        match answer {
            Ok(vms) => found.extend(vms.into_iter().map(|vm| (vcenter, vm))),
            Err(error) => {
                failure = Some(format!(
                    "cannot ask vCenter {}: {}",
                    vcenter.host,
                    error.summary()
                ));
            }
        }
    }
    match (found.len(), failure) {
        (0, Some(failure)) => Err(failure),
        (0 | 1, _) => Ok(found.pop()),
        (count, _) => Err(format!(
            "{count} VMs have its UUID {uuid}; give the restored copy a new one"
        )),
    }
}

fn describe(vcenter: &str, vm: &Vm) -> Result<Machine, String> {
    if !vm.connected {
        return Err(format!(
            "vCenter has lost touch with VM {:?}; check its host and its datastore",
            vm.name
        ));
    }
    let id = |disk: &Disk| disk.fcd_id.clone();
    Ok(Machine {
        vcenter: vcenter.to_owned(),
        moref: vm.moref.clone(),
        name: vm.name.clone(),
        host: vm.host.clone(),
        is_on: vm.power == PowerState::On,
        is_busy: vm.busy,
        needs_consolidation: vm.consolidation_needed,
        shows_disk_uuids: vm.disk_uuid_enabled,
        tracks_changes: vm.changed_block_tracking,
        volumes: vm.disks.iter().filter_map(id).collect(),
        snapshots: vm
            .snapshots
            .iter()
            .map(|it| (it.name.clone(), it.created))
            .collect(),
        snapshotted: vm
            .snapshots
            .iter()
            .flat_map(|it| &it.disks)
            .filter_map(id)
            .collect(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vm_that_two_nodes_name_is_known_as_neithers() {
        let nodes = [("new", "shared"), ("old", "shared"), ("other", "own")];
        let nodes = nodes.map(|(node, uuid)| (node.to_owned(), Some(uuid.to_owned())));
        let found = |uuid: &str| (uuid.to_owned(), Fact::Known(Some(Machine::default())));
        let machines = by_node(&nodes.into(), ["shared", "own"].map(found).into());
        let is_unknown = machines.values().map(|it| matches!(it, Fact::Unknown(_)));
        assert_eq!(is_unknown.collect_vec(), [true, true, false]);
    }
}
