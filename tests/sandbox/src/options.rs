//! What a sandbox is made of.

use std::path::PathBuf;

use serde_json::Value;

use crate::{
    Result, check_loop_disks, ensure,
    neighbours::{Neighbour, Neighbours},
    stand_ins::{StandIn, crds},
};

/// What a Pod's claim is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Disks {
    /// Only a record in the simulator.
    None,
    /// A real file system on a loop device. Needs root.
    Loop,
}

/// By default: every stand-in, lenient CRDs, one vCenter 9.2, and the chart with ownership on in all namespaces
/// and the audit off.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) dir: Option<PathBuf>,
    pub(crate) crd_folders: Vec<PathBuf>,
    /// Of two CRDs with one name the earlier wins, and those in folders win over all of these.
    pub(crate) crds: Vec<Value>,
    pub(crate) stand_ins: Vec<StandIn>,
    pub(crate) neighbours: Neighbours,
    nodes: u8,
    pub(crate) disks: Disks,
    pub(crate) image: Option<PathBuf>,
    pub(crate) vcenter_profile: String,
    pub(crate) vcenters: u8,
    pub(crate) install_chart: bool,
    values: Vec<String>,
    audit: bool,
    /// For the servers of the control plane. Beside other sandboxes, their spare threads only contend.
    pub(crate) one_core_each: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            dir: None,
            crd_folders: Vec::new(),
            crds: crds::lenient(),
            stand_ins: StandIn::ALL.to_vec(),
            neighbours: Neighbours::default(),
            nodes: 0,
            disks: Disks::None,
            image: None,
            vcenter_profile: "9.2".to_owned(),
            vcenters: 1,
            install_chart: true,
            one_core_each: false,
            audit: false,
            values: vec![
                "ownership.enabled=true".to_owned(),
                "ownership.namespaces=all".to_owned(),
            ],
        }
    }
}

impl Options {
    /// Keeps the sandbox's files in this folder, in place of a temporary one.
    pub fn dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Installs the CRDs in a folder in place of the lenient ones with the same names.
    pub fn crds(mut self, folder: impl Into<PathBuf>) -> Self {
        self.crd_folders.push(folder.into());
        self
    }

    /// Installs these CRDs in place of the lenient ones with the same names.
    pub fn crd_values(mut self, crds: Vec<Value>) -> Self {
        self.crds.splice(..0, crds);
        self
    }

    /// Sets a chart value, as `helm --set` does.
    pub fn set(mut self, assignment: impl Into<String>) -> Self {
        self.values.push(assignment.into());
        self
    }

    pub fn vcenter(mut self, profile: &str) -> Self {
        profile.clone_into(&mut self.vcenter_profile);
        self
    }

    /// The stand-ins use only the first vCenter.
    pub fn vcenters(mut self, count: u8) -> Self {
        self.vcenters = count.max(1);
        self
    }

    /// Nodes `node-1` and so on, each with a VM, to which Pods' claims are attached.
    pub fn nodes(mut self, count: u8) -> Self {
        self.nodes = count;
        self
    }

    /// Makes each claim of a running Pod a real file system. Without root, a [`Suite`](crate::Suite) is ignored.
    pub fn loop_disks(mut self) -> Self {
        self.disks = Disks::Loop;
        self
    }

    /// Has runc run Volwarden's containers from this folder's `rootfs` and `config.json`. Needs root.
    /// They then bypass the sandbox's proxies.
    pub fn image(mut self, folder: impl Into<PathBuf>) -> Self {
        self.image = Some(folder.into());
        self
    }

    /// Turns the node agent on.
    pub fn agent(self) -> Self {
        self.set("agent.enabled=true")
    }

    /// Leaves the audit on, as the chart has it. Its reads and writes would upset a test that counts or fails them.
    pub fn audit(mut self) -> Self {
        self.audit = true;
        self
    }

    /// What `helm --set` is given, in order.
    pub(crate) fn values(&self) -> impl Iterator<Item = &str> {
        let audit = (!self.audit).then_some("audit.enabled=false");
        audit
            .into_iter()
            .chain(self.values.iter().map(String::as_str))
    }

    /// Disks need a Node with a VM, and the real driver finds its datastores through one.
    pub(crate) fn node_count(&self) -> u8 {
        let least = self.disks == Disks::Loop || self.neighbours.has(Neighbour::CsiDriver);
        self.nodes.max(least.into())
    }

    /// Runs a build of the real program, in place of its stand-in.
    pub fn neighbour(mut self, neighbour: Neighbour, program: impl Into<PathBuf>) -> Self {
        self.neighbours.programs.insert(neighbour, program.into());
        self
    }

    /// Starts no real program until it is called for, so that a benchmark can measure one at a time.
    pub fn neighbours_on_call(mut self) -> Self {
        self.neighbours.are_on_call = true;
        self
    }

    /// The snapshot controller takes the sidecar with it.
    pub fn without(mut self, stand_in: StandIn) -> Self {
        self.stand_ins.retain(|kept| *kept != stand_in);
        match stand_in {
            StandIn::SnapshotController => self.without(StandIn::Snapshotter),
            _ => self,
        }
    }

    /// Refuses what cannot start, before anything is built.
    pub fn check(&self) -> Result {
        for folder in &self.crd_folders {
            ensure!(
                folder.exists(),
                "there is no folder of CRDs at {}",
                folder.display()
            );
        }
        self.check_machine()?;
        self.neighbours.check()
    }

    /// Fails if this user or machine cannot have such a sandbox at all.
    pub(crate) fn check_machine(&self) -> Result {
        match self.disks {
            Disks::None => Ok(()),
            Disks::Loop => check_loop_disks(),
        }
    }

    pub fn without_chart(mut self) -> Self {
        self.install_chart = false;
        self
    }

    /// A cluster with only the CSI driver: none of the optional CRDs, and the chart's default values.
    /// It clears the CRDs and values given so far.
    pub fn bare(mut self) -> Self {
        self.crds.clear();
        self.values.clear();
        self.stand_ins
            .retain(|kept| matches!(kept, StandIn::Provisioner | StandIn::Attacher));
        self
    }
}
