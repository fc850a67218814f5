//! Where a search starts, and how far it goes.

use crate::{
    actors::UserAction,
    cluster::{Attachment, Cluster, Manifest, Ownership, Vm},
    disk::Disk,
    state::{Budget, Reconciler, State},
    switches::Switches,
    vcenter::{Machine, VCenter},
};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tenant {
    /// A VM that owns its volumes.
    Owner,
    /// A VM that has its volumes through CNS.
    Ordinary,
    /// No VM, but an attachment that asks for every volume on the first VM.
    Forger,
}

/// A safeguard that is taken out of the model's observer or executor, to show that a check notices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sabotage {
    UnregisterBeforeIntent,
    TakeHoldForGranted,
    TakeProbeForGranted,
    SkipSnapshotTree,
    SkipIdComparison,
    /// A paged listing stands in for the query by id, and skips a volume that is being transferred.
    TrustListing,
    StoreWithoutVersion,
    TrustAttachment,
    /// Only records say which disks are out of CNS.
    TrustRecordsAlone,
}

#[derive(Clone, Copy, Debug)]
pub struct Scenario {
    pub tenants: &'static [Tenant],
    pub volumes: usize,
    pub snapshots: usize,
    /// Whether the probe has seen this vCenter give an id back.
    pub probe_passed: bool,
    /// Whether an administrator forces records away, and applies copies of them.
    pub careless: bool,
    /// What users have already done, each to which VM, waiting for the system to come to rest every time.
    pub opening: &'static [(usize, UserAction)],
    /// Whether users then act before the reconciler next looks, at no cost in disturbances.
    pub unwatched: bool,
    /// The most user actions after that.
    pub actions: u8,
    /// The most faults in a history. A user who acts before the system has come to rest counts as one.
    pub disturbances: u8,
    pub sabotage: Option<Sabotage>,
}

impl Scenario {
    pub fn is_sabotaged(&self, how: Sabotage) -> bool {
        self.sabotage == Some(how)
    }

    /// Running VMs with no disks, and volumes in CNS. The webhook has added its finalizers.
    pub fn start(&self) -> State {
        let mut cluster = Cluster::default();
        let mut machines = [None; 2];
        for (vm, tenant) in self.tenants.iter().enumerate() {
            let forged = *tenant == Tenant::Forger;
            cluster.attachments[vm] = Some(Attachment {
                machine: if forged { 0 } else { vm },
                volumes: [0, 1].map(|volume| forged && volume < self.volumes),
                status: None,
                finalizer: true,
                terminating: false,
            });
            if forged {
                continue;
            }
            let owner = *tenant == Tenant::Owner;
            machines[vm] = Some(Machine::default());
            cluster.vms[vm] = Some(Vm {
                manifest: Manifest {
                    volumes: [false; 2],
                    ownership: if owner {
                        Ownership::Owns
                    } else {
                        Ownership::Unset
                    },
                    held: false,
                },
                revert: None,
                finalizer: owner,
                terminating: false,
            });
        }
        State {
            cluster,
            vcenter: VCenter {
                machines,
                disks: [Disk::provisioned(); 2],
                switches: Switches::default(),
            },
            reconciler: Reconciler::default(),
            stray: None,
            restored_in_cns: [[false; 2]; 2],
            meddled_with: [false; 2],
            budget: Budget {
                opening: Some(0),
                actions: self.actions,
                disturbances: self.disturbances,
                unwatched: false,
            },
            breach: None,
        }
    }
}
