//! Supplied builds of the programs that Volwarden runs beside, in place of their stand-ins.

mod accounts;
mod launch;

use std::{collections::BTreeMap, fmt, fs, os::unix::fs::PermissionsExt, path::PathBuf};

use clap::ValueEnum;
use serde_json::Value;

pub(crate) use self::accounts::Account;
pub use self::launch::Called;
use crate::{
    AtPath, Error, Result, StandIn, ensure,
    host::ensure_private_ports,
    stand_ins::crds::{GroupRelease, group_snapshots},
};

/// In the order in which they start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Neighbour {
    CsiDriver,
    CsiProvisioner,
    CsiAttacher,
    CsiSnapshotter,
    SnapshotController,
    Syncer,
    CertManagerController,
    CertManagerCainjector,
}

impl Neighbour {
    pub fn all() -> &'static [Self] {
        Self::value_variants()
    }

    /// Reads `NAME=PROGRAM`.
    pub fn assignment(text: &str) -> Result<(Self, PathBuf)> {
        let parsed = text
            .split_once('=')
            .and_then(|(name, program)| Some((Self::from_str(name, false).ok()?, program.into())));
        parsed.ok_or_else(|| {
            let names: Vec<_> = Self::all().iter().map(Self::to_string).collect();
            Error::Failed(format!(
                "give NAME=PROGRAM, where NAME is one of {}",
                names.join(", ")
            ))
        })
    }

    fn stand_in(self) -> Option<StandIn> {
        match self {
            Self::CsiProvisioner => Some(StandIn::Provisioner),
            Self::CsiAttacher => Some(StandIn::Attacher),
            Self::CsiSnapshotter => Some(StandIn::Snapshotter),
            Self::SnapshotController => Some(StandIn::SnapshotController),
            _ => None,
        }
    }

    /// The driver, its sidecars and the syncer are containers of one Pod.
    fn account(self) -> Account {
        match self {
            Self::SnapshotController => Account::SnapshotController,
            Self::CertManagerController | Self::CertManagerCainjector => Account::CertManager,
            _ => Account::Driver,
        }
    }

    fn is_sidecar(self) -> bool {
        matches!(
            self,
            Self::CsiProvisioner | Self::CsiAttacher | Self::CsiSnapshotter
        )
    }

    /// The ports that it opens on every interface, whatever it is told.
    fn open_ports(self) -> &'static [u16] {
        match self {
            Self::CsiDriver => &[2112],
            Self::Syncer => &[2113, 8383],
            _ => &[],
        }
    }
}

impl fmt::Display for Neighbour {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let value = self.to_possible_value().ok_or(fmt::Error)?;
        formatter.write_str(value.get_name())
    }
}

/// The real programs of one sandbox.
#[derive(Clone, Debug, Default)]
pub(crate) struct Neighbours {
    pub programs: BTreeMap<Neighbour, PathBuf>,
    /// Whether they wait for [`Sandbox::call_neighbour`](crate::Sandbox::call_neighbour).
    pub are_on_call: bool,
}

impl Neighbours {
    pub fn has(&self, neighbour: Neighbour) -> bool {
        self.programs.contains_key(&neighbour)
    }

    pub fn replace(&self, stand_in: StandIn) -> bool {
        self.programs
            .keys()
            .any(|real| real.stand_in() == Some(stand_in))
    }

    pub fn run_as(&self, account: Account) -> bool {
        self.programs.keys().any(|real| real.account() == account)
    }

    /// Whether one has ports of its own choosing, so that no second sandbox can run it alongside.
    pub fn have_fixed_ports(&self) -> bool {
        self.programs
            .keys()
            .any(|real| !real.open_ports().is_empty())
    }

    /// The group CRDs for a snapshot controller from before v1beta2, which finds no members in the default ones.
    pub fn group_crds(&self) -> Result<Vec<Value>> {
        let Some(program) = self.programs.get(&Neighbour::SnapshotController) else {
            return Ok(Vec::new());
        };
        // A build may not know its version, but a Go program always holds the names of its packages.
        let bytes = fs::read(program).at(program)?;
        let text = String::from_utf8_lossy(&bytes);
        let has = |version| text.contains(&format!("apis/volumegroupsnapshot/{version}."));
        Ok(if has("v1beta1") && !has("v1beta2") && !has("v1") {
            group_snapshots(GroupRelease::V1Beta1)
        } else {
            Vec::new()
        })
    }

    /// Refuses, before anything starts, what cannot work or would be reachable from another machine.
    pub fn check(&self) -> Result {
        for (neighbour, program) in &self.programs {
            let runnable = fs::metadata(program)
                .is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0);
            ensure!(
                runnable,
                "there is no program at {} to run as {neighbour}: give the path of an executable file",
                program.display()
            );
            ensure!(
                !neighbour.is_sidecar() || self.has(Neighbour::CsiDriver),
                "{neighbour} calls the driver's socket, which no stand-in serves: supply {} too",
                Neighbour::CsiDriver
            );
            ensure_private_ports(neighbour, neighbour.open_ports())?;
        }
        Ok(())
    }
}
