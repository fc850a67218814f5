//! The controllers that Volwarden runs beside, each small and true to its released original.
//!
//! They share no code with the product, so that they cannot share its misunderstandings.

mod attacher;
pub(crate) mod control;
pub mod crds;
pub(crate) mod json;
pub(crate) mod kinds;
pub(crate) mod objects;
pub mod provisioner;
pub mod snapshot_controller;
pub mod vm_operator;

use serde_json::Value;

use crate::neighbours::Account;
use crate::vcenter::VCenter;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum StandIn {
    VmOperator,
    Provisioner,
    /// It runs only beside Nodes that have VMs.
    Attacher,
    SnapshotController,
    /// The driver's csi-snapshotter.
    Snapshotter,
}

impl StandIn {
    pub const ALL: [Self; 5] = [
        Self::VmOperator,
        Self::Provisioner,
        Self::Attacher,
        Self::SnapshotController,
        Self::Snapshotter,
    ];

    /// The service account that the original runs under.
    pub(crate) fn account(self) -> Account {
        match self {
            Self::VmOperator => Account::VmOperator,
            Self::Provisioner | Self::Attacher | Self::Snapshotter => Account::Driver,
            Self::SnapshotController => Account::SnapshotController,
        }
    }

    /// The name by which admission knows it.
    pub fn user(self) -> String {
        self.account().user()
    }

    /// What installing the original brings besides its account, to be applied in order by an administrator.
    pub(crate) fn manifests(self) -> Vec<Value> {
        match self {
            Self::VmOperator => vm_operator::hold_guard(&[vm_operator::RECONCILER]).into(),
            Self::Provisioner => vec![provisioner::default_class()],
            Self::Attacher | Self::SnapshotController | Self::Snapshotter => Vec::new(),
        }
    }

    /// Runs until it is dropped. `client` should act as [`user`](Self::user).
    pub async fn run(self, client: kube::Client, vcenter: VCenter) {
        match self {
            Self::VmOperator => vm_operator::run(&client, vcenter).await,
            Self::Provisioner => provisioner::run(&client, vcenter).await,
            Self::Attacher => attacher::run(&client, vcenter).await,
            Self::SnapshotController => snapshot_controller::run(&client, vcenter).await,
            Self::Snapshotter => snapshot_controller::run_sidecar(&client, vcenter).await,
        }
    }
}
