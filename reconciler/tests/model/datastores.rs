//! Where a disk is, and what a relocate does to it.

use volwarden_vsphere::{DatastoreState, HostMount, MoRef, Space};

use crate::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub struct Placement {
    pub on: u8,
    /// What CNS says, which lags behind a move.
    pub listed_on: u8,
    /// While its task runs, a disk shows on both datastores, or else on neither.
    pub is_hidden: bool,
    pub keeps_after_delete_vm: bool,
    pub policy: Policy,
}

#[derive(Clone, Copy, Debug, PartialEq, Hash)]
pub enum Policy {
    /// Only the searches of moves give a volume one, and CNS forgets it with the volume.
    None,
    Own,
    TargetsDefault,
}

impl Placement {
    pub fn provisioned(policy: Policy) -> Self {
        Self {
            on: 0,
            listed_on: 0,
            is_hidden: false,
            keeps_after_delete_vm: true,
            policy,
        }
    }

    pub fn lags(self) -> bool {
        self.listed_on != self.on
    }

    pub fn is_intact(self) -> bool {
        self.keeps_after_delete_vm && self.policy != Policy::TargetsDefault
    }

    pub fn policy_id(self) -> Option<String> {
        match self.policy {
            Policy::None => None,
            Policy::Own => Some(POLICY.to_owned()),
            Policy::TargetsDefault => Some("default".to_owned()),
        }
    }

    /// The client takes `AlreadyExists` for a success.
    pub fn relocate(&mut self, to: u8, with_policy: bool, switches: &mut Switches) {
        if std::mem::replace(&mut self.on, to) == to {
            return;
        }
        self.keeps_after_delete_vm &= !switches.ask(Switch::MoveDropsFlag);
        if self.policy == Policy::Own && (!with_policy || switches.ask(Switch::MoveIgnoresPolicy)) {
            self.policy = Policy::TargetsDefault;
        }
    }
}

impl State {
    /// Whether `RetrieveVStorageObject` finds the disk there.
    pub fn shows_on(&self, volume: usize, datastore: u8) -> bool {
        let placement = self.vcenter.disks[volume].placement;
        if self.moving() == Some(volume) {
            return !placement.is_hidden;
        }
        placement.on == datastore
    }

    /// The volume that vCenter is copying.
    pub fn moving(&self) -> Option<usize> {
        self.task()?.relocated()
    }

    pub fn hide_moving_disk(&mut self) {
        let (moving, vcenter) = (self.moving(), &mut self.vcenter);
        for (volume, disk) in vcenter.disks.iter_mut().enumerate() {
            disk.placement.is_hidden =
                moving == Some(volume) && vcenter.switches.ask(Switch::MoveHidesDisk);
        }
    }
}

pub fn esx_host() -> MoRef {
    MoRef::new("HostSystem", "esx")
}

/// Either datastore passes every check. Those are pure functions, which need no search.
pub fn healthy_datastore() -> DatastoreState {
    let mount = HostMount {
        host: esx_host(),
        accessible: true,
        writable: true,
        inaccessible_reason: None,
    };
    DatastoreState {
        space: Some(Space::default()),
        maintenance_mode: "normal".to_owned(),
        mounts: vec![mount],
        ..DatastoreState::default()
    }
}
