//! Every assumption about vCenter: those that a check can show, by topic, and the rest.

mod disks;
mod moves;
mod returning;
mod tasks;
mod unchecked;
mod vm_snapshots;
mod vms;
mod volumes;

use futures::future::LocalBoxFuture;

pub use self::unchecked::{UNCHECKED, Unchecked};
use crate::check::Finding;
use crate::lab::Lab;

pub const TOPICS: [(&str, &[Check]); 7] = [
    ("Sessions and tasks", tasks::CHECKS),
    ("CNS volumes and their snapshots", volumes::CHECKS),
    ("First Class Disks (FCDs)", disks::CHECKS),
    ("Leaving CNS and returning", returning::CHECKS),
    ("VMs", vms::CHECKS),
    ("VM snapshots", vm_snapshots::CHECKS),
    ("Moves", moves::CHECKS),
];

pub fn all() -> impl Iterator<Item = &'static Check> {
    TOPICS.into_iter().flat_map(|(_, checks)| checks)
}

type Run = for<'a> fn(&'a mut Lab<'_>) -> LocalBoxFuture<'a, Finding>;

/// Each starts with no scratch object, so that no result depends on another check.
pub struct Check {
    pub name: &'static str,
    pub assumption: &'static str,
    /// What rests on it, and what happens if it is wrong. `None` if no answer can do harm.
    pub(crate) risk: Option<(Feature, &'static str)>,
    /// The simulator's switches that change its result.
    pub switches: &'static [&'static str],
    pub(crate) run: Run,
}

impl Check {
    const fn new(name: &'static str, run: Run, assumption: &'static str) -> Self {
        Self {
            name,
            assumption,
            risk: None,
            switches: &[],
            run,
        }
    }

    const fn risks(mut self, feature: Feature, consequence: &'static str) -> Self {
        self.risk = Some((feature, consequence));
        self
    }

    const fn detects(mut self, switches: &'static [&'static str]) -> Self {
        self.switches = switches;
        self
    }
}

#[derive(Clone, Copy)]
pub enum Feature {
    Everything,
    /// Those of every job.
    Writes,
    Ownership,
    Groups,
    Sync,
    OrphanRemoval,
    Audit,
    Repair,
    Moves,
}

impl Feature {
    pub fn name(self) -> &'static str {
        match self {
            Self::Everything => "all of Volwarden",
            Self::Writes => "every write (`mode=observe`)",
            Self::Ownership => "VM-owned volumes (`ownership.enabled=false`)",
            Self::Groups => "group snapshots (`groups.enabled=false`)",
            Self::Sync => "FullSync (`sync.enabled=false`)",
            Self::OrphanRemoval => "removing orphans (`sync.orphans=report`)",
            Self::Audit => "the audit (`audit.enabled=false`), or allow for this",
            Self::Repair => "`kubectl volwarden repair`",
            Self::Moves => "`kubectl volwarden move` and `evacuate`",
        }
    }
}
