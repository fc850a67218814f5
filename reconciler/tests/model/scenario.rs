//! Where a search starts, and how far it goes.

use serde_json::{Value, json};
use volwarden_reconciler::volume::node_views::{CsiNode, Node};
use volwarden_shared::{
    markers::{self, DRIVER, vm::OWNED_VOLUMES},
    views::{Attachment, Claim, ConfigMap, PersistentVolume, Vm, group},
};

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tenant {
    /// A VM that owns its volumes.
    Owner,
    /// A VM that has its volumes through CNS.
    Ordinary,
    /// No VM, but an attachment that asks for every volume on the first VM.
    Forger,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    /// One or two. Each has one round at a time, and theirs interleave. If both are alike, each has one group or move.
    pub jobs: &'static [JobName],
    pub tenants: &'static [Tenant],
    pub volumes: usize,
    pub snapshots: usize,
    /// Whether the probe has seen this vCenter give an id back.
    pub probe_passed: bool,
    /// Whether CNS is always running someone else's task, which has only just begun.
    pub busy_vcenter: bool,
    /// The unknown behaviours that are left to other searches.
    pub switched_off: &'static [Switch],
    /// The parameters of the groups' class.
    pub class: &'static [(&'static str, &'static str)],
    pub agents: Option<Agents>,
    /// What users may do, besides everything that can be done to a VM.
    pub allowed: &'static [UserAction],
    /// What users have already done, waiting for the system to come to rest every time.
    pub opening: &'static [UserAction],
    /// Whether users then act before the reconciler next looks, at no cost in disturbances.
    pub unwatched: bool,
    /// The most user actions after that.
    pub actions: u8,
    /// The most faults in a history. A user who acts before the system has come to rest counts as one.
    pub disturbances: u8,
    /// What may go wrong with a request. If it is one thing, there is no other kind of fault.
    pub fates: &'static [Fate],
    pub reaches: &'static [Sight],
}

pub fn metadata(name: &str, finalizers: &[&str]) -> Value {
    json!({"name": name, "namespace": NAMESPACE, "uid": name, "finalizers": finalizers})
}

pub fn provision(pool: &Pool, cluster: &mut Cluster, volume: usize) {
    let name = VOLUMES[volume];
    let claim = json!({"metadata": metadata(name, &[]), "spec": {"volumeName": name}});
    cluster.apply::<Claim>(pool, volume, &claim);
    let spec =
        json!({"claimRef": metadata(name, &[]), "csi": {"driver": DRIVER, "volumeHandle": name}});
    let bound = json!({"metadata": {"name": name, "namespace": "", "uid": name}, "spec": spec, "status": {"phase": "Bound"}});
    cluster.apply::<PersistentVolume>(pool, volume, &bound);
}

impl Scenario {
    /// Running VMs with no disks, and volumes in CNS. The webhook has added its finalizers.
    pub fn start(&self, pool: &Pool) -> State {
        let (mut cluster, mut machines) = (self.settings(pool), [None; 2]);
        (0..self.volumes).for_each(|volume| provision(pool, &mut cluster, volume));
        for (vm, tenant) in self.tenants.iter().enumerate() {
            let forged = *tenant == Tenant::Forger;
            let volumes = attachment_volumes([forged, forged && self.volumes > 1]);
            let mut attachment = json!({
                "metadata": metadata(VMS[vm], &[markers::attachment::FINALIZER]),
                "spec": {"instanceUUID": INSTANCE_UUIDS[if forged { 0 } else { vm }], "volumes": volumes},
            });
            attachment["metadata"]["ownerReferences"] = json!([{"controller": true}]);
            cluster.apply::<Attachment>(pool, vm, &attachment);
            let mut metadata = metadata(VMS[vm], &["vm-operator"]);
            if *tenant == Tenant::Owner {
                metadata["finalizers"] = json!(["vm-operator", markers::vm::FINALIZER]);
                metadata["annotations"] = json!({OWNED_VOLUMES: "true"});
            }
            if !forged {
                let object = json!({"metadata": metadata, "spec": {"volumes": []}, "status": {"instanceUUID": INSTANCE_UUIDS[vm]}});
                cluster.apply::<Vm>(pool, vm, &object);
                machines[vm] = Some(Machine::default());
            }
        }
        let has_moves = self.jobs.contains(&JobName::Moves);
        let policy = if has_moves { Policy::Own } else { Policy::None };
        let mut switches = Switches::default();
        (self.switched_off.iter()).for_each(|it| switches.decide(*it, false));
        State {
            cluster,
            vcenter: VCenter {
                machines,
                disks: [Disk::provisioned(Placement::provisioned(policy)); 2],
                cuts: Cuts::default(),
                on_node: false,
                switches,
            },
            entities: [None; 2],
            workers: [0, 1].map(|node| {
                let agents = self.agents.filter(|it| it.nodes.contains(&node))?;
                Some(Worker::new(pool, agents.load))
            }),
            reconciler: Reconciler::default(),
            late: None,
            history: History::default(),
            budget: Budget {
                opening: Some(0),
                actions: self.actions,
                disturbances: self.disturbances,
                unwatched: false,
            },
        }
    }

    pub fn members(&self, group: usize) -> impl Iterator<Item = usize> {
        let are_apart = self.agents.is_some_and(|it| it.are_apart);
        (0..self.volumes).filter(move |volume| !are_apart || *volume == group)
    }

    /// The objects that never change.
    fn settings(&self, pool: &Pool) -> Cluster {
        let mut cluster = Cluster::default();
        let result = ["id lost", markers::probe::ID_KEPT][usize::from(self.probe_passed)];
        // The key names the build, of which the model's vCenter gives only the version.
        let key = format!(".{VCENTER_VERSION}.");
        let probe = json!({"metadata": metadata(markers::probe::NAME, &[]), "data": {key: result}});
        cluster.apply::<ConfigMap>(pool, 0, &probe);
        let parameters: Value = self.class.iter().copied().collect();
        let class =
            json!({"metadata": {"name": "class"}, "driver": DRIVER, "parameters": parameters});
        cluster.apply::<group::GroupClass>(pool, 0, &class);
        let schema = json!({"openAPIV3Schema": {"properties": {"status": {"properties": {"volumeSnapshotInfoList": {}}}}}});
        let crd = json!({"metadata": {"name": group::GroupContentCrd::key().name}, "spec": {"versions": [{"name": "v1", "schema": schema}]}});
        cluster.apply::<group::GroupContentCrd>(pool, 0, &crd);
        let (node, drivers) = (
            json!({"name": NODES[0]}),
            json!([{"name": DRIVER, "nodeID": BIOS_UUID}]),
        );
        cluster.apply::<Node>(pool, 0, &json!({"metadata": node, "status": {}}));
        cluster.apply::<CsiNode>(
            pool,
            0,
            &json!({"metadata": node, "spec": {"drivers": drivers}}),
        );
        cluster
    }
}
