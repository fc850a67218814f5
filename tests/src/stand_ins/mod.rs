//! The controllers that Volwarden runs beside, each small and true to its released original.
//!
//! They share no code with the product, so that they cannot share its misunderstandings.

mod control;
pub mod crds;
pub(crate) mod json;
mod kinds;
mod objects;
pub mod provisioner;
pub mod snapshot_controller;
pub mod vm_operator;

use serde_json::{Value, json};

use crate::fixtures;
use crate::vcenter::VCenter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StandIn {
    VmOperator,
    Provisioner,
    SnapshotController,
}

impl StandIn {
    pub const ALL: [Self; 3] = [
        Self::VmOperator,
        Self::Provisioner,
        Self::SnapshotController,
    ];

    /// The namespace and name of the service account that the original runs under.
    pub fn account(self) -> (&'static str, &'static str) {
        match self {
            Self::VmOperator => (
                "vmware-system-vmop",
                "vmware-system-vmop-vmoperator-service-account",
            ),
            Self::Provisioner => ("vmware-system-csi", "vsphere-csi-controller"),
            Self::SnapshotController => ("kube-system", "snapshot-controller"),
        }
    }

    /// The name by which admission knows it.
    pub fn user(self) -> String {
        let (namespace, name) = self.account();
        format!("system:serviceaccount:{namespace}:{name}")
    }

    /// What installing the original brings, to be applied in order by an administrator.
    pub fn manifests(self) -> Vec<Value> {
        let (namespace, name) = self.account();
        let mut manifests = vec![
            fixtures::namespace(namespace),
            json!({
                "apiVersion": "v1",
                "kind": "ServiceAccount",
                "metadata": {"namespace": namespace, "name": name},
            }),
            json!({
                "apiVersion": "rbac.authorization.k8s.io/v1",
                "kind": "ClusterRoleBinding",
                "metadata": {"name": name},
                "roleRef": {
                    "apiGroup": "rbac.authorization.k8s.io",
                    "kind": "ClusterRole",
                    "name": "cluster-admin",
                },
                "subjects": [{"kind": "ServiceAccount", "namespace": namespace, "name": name}],
            }),
        ];
        match self {
            Self::VmOperator => {
                manifests.extend(vm_operator::hold_guard(&[vm_operator::RECONCILER]));
            }
            Self::Provisioner => manifests.push(provisioner::default_class()),
            Self::SnapshotController => {}
        }
        manifests
    }

    /// Runs until it is dropped. `client` should act as [`user`](Self::user).
    pub async fn run(self, client: kube::Client, vcenter: VCenter) {
        match self {
            Self::VmOperator => vm_operator::run(&client, vcenter).await,
            Self::Provisioner => provisioner::run(&client, vcenter).await,
            Self::SnapshotController => snapshot_controller::run(&client, vcenter).await,
        }
    }
}
