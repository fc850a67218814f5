//! Answers the real observers' reads from a state.

use std::{
    any::TypeId,
    collections::BTreeSet,
    future::ready,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures::future::BoxFuture;
use volwarden_reconciler::cluster::{self as real, Live, Read, Reader};
use volwarden_shared::{Cache, Key, Scope, View, views::PersistentVolume};
use volwarden_vsphere::{
    self as vsphere, About, DatastorePath, DiskUuid, Fcd, FcdDetails, MoRef, PendingUnregister,
    PowerState, Reads, Result, RunningTask, Snapshot, Unknown, UnregisterSupport, Volume, VolumeId,
};

use crate::prelude::*;

/// Which of a round's reads of vCenter fail.
#[derive(Clone, Copy, Debug, PartialEq, Hash, strum::Display)]
pub enum Outage {
    #[strum(to_string = "")]
    None,
    #[strum(to_string = ", and vCenter fails its costlier reads")]
    CostlyReads,
    #[strum(to_string = ", and CNS does not answer")]
    Cns,
    #[strum(to_string = ", and vCenter does not answer")]
    AllReads,
    #[strum(to_string = ", and vCenter cannot show vm{0}")]
    Machine(usize),
}

#[derive(Debug)]
pub struct Reading {
    pub state: State,
    pub outage: Outage,
    pub busy_vcenter: bool,
    pub has_agents: bool,
    /// Whether the next read of a VM is the state's early one.
    pub is_early: AtomicBool,
}

impl real::Cluster for Reading {
    fn live<V: View>(&self) -> Live<V> {
        // A PV has no affinity, which is its second view.
        let is_affinity = V::KIND == PersistentVolume::KIND
            && TypeId::of::<V>() != TypeId::of::<PersistentVolume>();
        Arc::new(if is_affinity {
            Cluster::default()
        } else {
            self.state.cluster
        })
    }

    fn cache<V: View>(&self, _: Scope) -> Cache<V> {
        let cached = self.state.cluster.as_cached(self.state.reconciler.stalled);
        let stale = cached.differences(&self.state.cluster);
        let view = |(index, view): (usize, &V)| {
            let mut view = view.clone();
            if stale & 1 << place(V::KIND, index)? != 0 {
                STALE.clone_into(&mut view.meta_mut().resource_version);
            }
            Some(view)
        };
        cached.all().filter_map(view).collect()
    }
}

impl<V: View> Reader<V> for Cluster {
    fn version(&self) -> Read<'_, Option<&'static str>> {
        Box::pin(ready(Ok(Some(V::KIND.versions[0]))))
    }

    fn get<'a>(&'a self, key: &'a Key) -> Read<'a, Option<V>> {
        let found = self.get::<V>(number(&key.name));
        let found = found.filter(|it| it.meta().key() == *key);
        Box::pin(ready(Ok(found.cloned())))
    }

    fn list_where<'a>(
        &'a self,
        _: &'a str,
        keep: &'a (dyn Fn(&V) -> bool + Sync),
    ) -> Read<'a, Vec<V>> {
        let all = self.all::<V>().map(|(_, view)| view);
        Box::pin(ready(Ok(all.filter(|it| keep(it)).cloned().collect())))
    }
}

/// Each read names the outage in which it fails, besides a whole one.
macro_rules! reads {
    ($it:ident; $($outage:ident $name:ident($($argument:ident: $kind:ty),*) -> $answer:ty = $body:expr;)*) => {
        impl Reads for Reading {
            $(#[allow(clippy::elidable_lifetime_names)]
            fn $name<'a>(&'a self, $($argument: &'a $kind),*) -> BoxFuture<'a, Result<$answer>> {
                let (fails, $it) = ([Outage::$outage, Outage::AllReads].contains(&self.outage), self);
                let _ = $it;
                Box::pin(async move { if fails { Err(unanswered()) } else { Ok($body) } })
            })*
        }
    };
}

reads! { it;
    AllReads unregister_support() -> UnregisterSupport = match it.state.vcenter.switches.get(Switch::TwoPhase) {
        Some(false) => UnregisterSupport::OnePhase,
        // Until the first unregister, the two look alike.
        _ => UnregisterSupport::TwoPhase,
    };
    Cns pending_unregisters() -> Vec<PendingUnregister> = (0..2).filter_map(|volume| it.row(volume)).collect();
    Cns volume(id: VolumeId) -> Option<Volume> = it.in_cns(id);
    Cns volumes(ids: [VolumeId]) -> Vec<Volume> = ids.iter().filter_map(|id| it.in_cns(id)).collect();
    AllReads find_vm(uuid: str) -> Option<MoRef> = (it.state.vcenter.machines[number(uuid)].is_some()
        || it.is_early.load(Relaxed)).then(|| MoRef::vm(VMS[number(uuid)]));
    AllReads vm(vm: MoRef) -> Option<vsphere::Vm> = it.read_vm(vm)?;
    AllReads vms(vms: [MoRef]) -> Vec<Result<Option<vsphere::Vm>>> = vms.iter().map(|vm| it.read_vm(vm)).collect();
    AllReads vm_name(vm: MoRef) -> Option<String> = it.state.vcenter.machines[number(&vm.id)].map(|_| vm.id.clone());
    CostlyReads about() -> About = About { version: VCENTER_VERSION.to_owned(), ..About::default() };
    CostlyReads unwatched_cns_tasks() -> Vec<RunningTask> = it.tasks();
    CostlyReads snapshots(id: VolumeId) -> Option<Vec<Snapshot>> = it.in_cns(id).map(|_| it.cuts(id));
    CostlyReads fcd(id: VolumeId, url: str) -> Option<Fcd> = it.details(id, url).map(|details| details.fcd);
    CostlyReads fcd_details(id: VolumeId, url: str) -> Option<FcdDetails> = it.details(id, url);
    CostlyReads fcd_snapshots(id: VolumeId, _url: str) -> Vec<Snapshot> = it.cuts(id);
    CostlyReads datastore_urls() -> BTreeSet<String> = DATASTORES.map(str::to_owned).into();
    CostlyReads disk_files(_folder: DatastorePath) -> Vec<DatastorePath> = itertools::iproduct!(0..2, 0..MOST_FILES)
        .filter(|&(volume, file)| it.state.vcenter.disks[volume].files.has(file)).map(|(volume, file)| path(volume, file)).collect();
    CostlyReads disk_uuid(at: DatastorePath) -> Option<DiskUuid> = {
        let (volume, file) = file_at(at);
        it.state.vcenter.disks[volume].files.has(file).then(|| disk_uuid(volume))
    };
    CostlyReads disk_parent(at: DatastorePath) -> Option<DatastorePath> = {
        let (volume, file) = file_at(at);
        it.state.vcenter.disks[volume].parent(file).map(|parent| path(volume, parent))
    };
    CostlyReads vms_on_datastore(_name: str) -> Vec<MoRef> = VMS.map(MoRef::vm).into();
    CostlyReads fcd_ids(_datastore_url: str) -> Vec<VolumeId> = Vec::new();
    CostlyReads fcd_holders(_id: VolumeId, _datastore_url: str) -> Vec<MoRef> = Vec::from_iter(it.state.vcenter.on_node.then(|| MoRef::vm(NODE_VM)));
    CostlyReads datastore_names() -> Vec<(String, String)> = DATASTORES.map(|it| (it.to_owned(), it.to_owned())).into();
    CostlyReads datastore_state(_datastore_url: str) -> vsphere::DatastoreState = healthy_datastore();
    CostlyReads datastore_volumes(_datastore_url: str) -> Vec<Volume> = Vec::new();
    CostlyReads refresh_space(_datastore_url: str) -> () = ();
    CostlyReads policy_objections(_policy_id: str, _datastore_url: str) -> Vec<String> = Vec::new();
    CostlyReads suspension_marks(_datastore_url: str) -> Vec<String> = Vec::new();
    CostlyReads hosts_beside(_hosts: [MoRef]) -> Vec<(MoRef, String)> = Vec::new();
    CostlyReads find_vms_by_bios_uuid(_uuid: str) -> Vec<MoRef> = vec![MoRef::vm(NODE_VM)];
    CostlyReads vm_names(_vms: [MoRef]) -> Vec<(MoRef, String)> = Vec::new();
    CostlyReads task_progress(_task: MoRef) -> Option<u8> = None;
}

fn unanswered() -> vsphere::Error {
    Unknown::Unusable("there was none".to_owned()).into()
}

fn disk_uuid(volume: usize) -> DiskUuid {
    DISK_UUIDS[volume].parse().expect("it is hex digits")
}

impl Reading {
    fn read_vm(&self, vm: &MoRef) -> Result<Option<vsphere::Vm>> {
        match self.state.reconciler.early_read {
            _ if vm.id == NODE_VM => Ok(Some(show_node(&self.state))),
            _ if self.outage == Outage::Machine(number(&vm.id)) => Err(unanswered()),
            Some(read) if self.is_early.swap(false, Relaxed) => Ok(read.shown.0.clone()),
            _ => Ok(show_vm(&self.state, number(&vm.id))),
        }
    }

    fn row(&self, volume: usize) -> Option<PendingUnregister> {
        let path = Some(path(volume, self.state.vcenter.disks[volume].pending_row?));
        let volume = VOLUMES[volume].into();
        Some(PendingUnregister { volume, path })
    }

    fn in_cns(&self, id: &VolumeId) -> Option<Volume> {
        let volume = number(id.as_str());
        let entities = self.state.entities[volume].map(|it| it.0.clone());
        let disk = &self.state.vcenter.disks[volume];
        disk.is_in_cns().then(|| Volume {
            id: id.clone(),
            clusters: vec![vsphere::ContainerCluster::default()],
            entities: entities.unwrap_or_default(),
            datastore_url: DATASTORES[usize::from(disk.placement.listed_on)].to_owned(),
            policy_id: disk.placement.policy_id(),
            ..Volume::default()
        })
    }

    fn details(&self, id: &VolumeId, url: &str) -> Option<FcdDetails> {
        let (volume, vcenter) = (number(id.as_str()), &self.state.vcenter);
        let disk = &vcenter.disks[volume];
        let vms = (0..2).filter(|vm| vcenter.device(*vm, volume).is_some());
        let node = vcenter.on_node.then_some(NODE_VM);
        let consumers = vms.map(|vm| INSTANCE_UUIDS[vm]).chain(node);
        let is_fcd = matches!(disk.catalog, Catalog::Cns(Id::Own) | Catalog::Fcd(Id::Own));
        (is_fcd && self.state.shows_on(volume, datastore_at(url))).then(|| FcdDetails {
            fcd: Fcd {
                path: path(volume, disk.newest),
                parent: disk.parent(disk.newest).map(|file| path(volume, file)),
                consumers: consumers.map(str::to_owned).collect(),
                keep_after_delete_vm: disk.placement.keeps_after_delete_vm,
                ..Fcd::default()
            },
            uuid: disk_uuid(volume),
            snapshots: self.cuts(id),
        })
    }

    fn cuts(&self, id: &VolumeId) -> Vec<Snapshot> {
        let volume = number(id.as_str());
        let taken = (0..16).filter(|cut| self.state.vcenter.cuts.taken[volume] & 1 << cut != 0);
        let snapshot = |cut: usize| Snapshot {
            id: cut.to_string().as_str().into(),
            volume: id.clone(),
            description: description(volume, cut),
            created: EARLIER,
        };
        taken.map(snapshot).collect()
    }

    fn tasks(&self) -> Vec<RunningTask> {
        let task = |id, absent_at, is_old| RunningTask {
            id: MoRef::new("Task", id),
            absent_at,
            first_seen: if is_old { EARLIER } else { NOW },
        };
        let own = self.state.late.filter(|late| late.stage == Stage::Task);
        let own = own.filter(|late| late.call.is_some_and(Call::is_cns_task));
        let own = own.map(|late| task("own", None, late.is_old));
        let foreign = self.busy_vcenter.then(|| task("foreign", Some(NOW), false));
        own.into_iter().chain(foreign).collect()
    }
}

pub fn show_vm(state: &State, vm: usize) -> Option<vsphere::Vm> {
    let machine = state.vcenter.machines[vm]?;
    let disks = |all: Devices| (0..2).filter_map(move |it| Some(device(state, it, all[it]?)));
    let snapshot = |index: usize| {
        Some(vsphere::VmSnapshot {
            moref: MoRef::new("VirtualMachineSnapshot", format!("s{index}")),
            name: format!("s{index}"),
            created: None,
            disks: disks(machine.snapshots[index]?).collect(),
        })
    };
    Some(vsphere::Vm {
        moref: MoRef::vm(VMS[vm]),
        name: VMS[vm].to_owned(),
        instance_uuid: INSTANCE_UUIDS[vm].to_owned(),
        change_version: VERSIONS[vm].to_owned(),
        power: [PowerState::On, PowerState::Off][usize::from(machine.off)],
        connected: true,
        busy: state.task().and_then(Call::vm) == Some(vm),
        controllers: vec![vsphere::Controller {
            key: CONTROLLER,
            ..Default::default()
        }],
        disks: disks(machine.devices).collect(),
        snapshots: (0..2).filter_map(snapshot).collect(),
        ..vsphere::Vm::default()
    })
}

fn show_node(state: &State) -> vsphere::Vm {
    let disk = |volume: usize| {
        let (file, unit) = (state.vcenter.disks[volume].newest, UNITS[volume]);
        device(state, volume, Device { file, unit })
    };
    let on_node = state.vcenter.on_node;
    vsphere::Vm {
        moref: MoRef::vm(NODE_VM),
        name: NODE_VM.to_owned(),
        bios_uuid: BIOS_UUID.to_owned(),
        host: Some(esx_host()),
        connected: true,
        busy: on_node && state.moving().is_some(),
        disks: (0..2).filter(|_| on_node).map(disk).collect(),
        ..vsphere::Vm::default()
    }
}

fn device(state: &State, volume: usize, device: Device) -> vsphere::Disk {
    let disk = &state.vcenter.disks[volume];
    vsphere::Disk {
        key: 2000 + device.unit,
        controller_key: CONTROLLER,
        unit_number: device.unit,
        uuid: Some(disk_uuid(volume)),
        fcd_id: match disk.catalog {
            Catalog::Plain => None,
            Catalog::Fcd(Id::Own) | Catalog::Cns(Id::Own) => Some(VOLUMES[volume].into()),
            Catalog::Fcd(Id::Other) | Catalog::Cns(Id::Other) => Some(OTHER_ID.into()),
        },
        chain: disk.chain(device.file).map(|it| path(volume, it)).collect(),
        mode: "persistent".to_owned(),
        ..vsphere::Disk::default()
    }
}
