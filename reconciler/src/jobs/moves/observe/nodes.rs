//! Every node that runs the vSphere driver, with its VM.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::Mutex;
use volwarden_shared::{Meta, ObjectError};

use super::recent::Recent;
use crate::cluster::{Cluster, Live};
use crate::vcenters::Vcenter;
use crate::volume::Fact;
use crate::volume::machines::{self, Known, Machine};
use crate::volume::node_views::{CsiNode, Node, bios_uuid};

pub struct NodeVm {
    pub node: Meta,
    pub bios_uuid: Option<String>,
    pub machine: Fact<Option<Machine>>,
}

pub struct NodeVms {
    nodes: Live<Node>,
    csi_nodes: Live<CsiNode>,
    known: Mutex<Known>,
    recent: Recent<Vec<NodeVm>>,
}

impl NodeVms {
    pub fn new(cluster: &impl Cluster, clock: fn() -> Timestamp) -> Self {
        Self {
            nodes: cluster.live(),
            csi_nodes: cluster.live(),
            known: Mutex::default(),
            recent: Recent::new(clock),
        }
    }

    /// As they were at some time after `since`.
    pub async fn since(
        &self,
        since: Timestamp,
        vcenters: &[Vcenter],
    ) -> Result<Arc<Vec<NodeVm>>, ObjectError> {
        self.recent.get("", since, self.read(vcenters)).await
    }

    async fn read(&self, vcenters: &[Vcenter]) -> Result<Vec<NodeVm>, ObjectError> {
        let (nodes, csi_nodes) = tokio::try_join!(self.nodes.list(""), self.csi_nodes.list(""))?;
        let with_driver = csi_nodes.iter().filter(|it| it.id().is_some());
        let with_driver: BTreeMap<_, _> = with_driver.map(|it| (&it.metadata.name, it)).collect();
        let uuid_of = |node: &Node| {
            let csi_node = with_driver.get(&node.metadata.name)?;
            let uuid = bios_uuid(Some(csi_node), Some(node), None);
            Some((node.metadata.name.clone(), uuid))
        };
        let mut uuids = nodes.iter().filter_map(uuid_of).collect();
        let mut machines = machines::read(vcenters, &uuids, &mut *self.known.lock().await).await;
        let with_vm = |node: Node| {
            Some(NodeVm {
                bios_uuid: uuids.remove(&node.metadata.name)?,
                machine: machines.remove(&node.metadata.name)?,
                node: node.metadata,
            })
        };
        Ok(nodes.into_iter().filter_map(with_vm).collect())
    }
}
