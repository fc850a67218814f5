//! Changes to a VM. A device change never names a `fileOperation`, so no file is created or destroyed.

use super::Disk;
use crate::client::Client;
use crate::error::Result;
use crate::ids::{DatastorePath, MoRef};
use crate::soap::{Request, Xml};

const DEVICE_CHANGE: &str = "VirtualDeviceConfigSpec";

/// An existing file to add to a VM as a persistent disk.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NewDisk {
    pub path: DatastorePath,
    pub controller_key: i32,
    pub unit_number: i32,
    pub policy_id: Option<String>,
    /// The file's own capacity, or 0 to leave it to vCenter.
    pub capacity_bytes: u64,
}

impl Client {
    /// Removes and adds disks in one task, keeping every file. Refused with
    /// [`ConcurrentAccess`](crate::FaultKind::ConcurrentAccess) if the VM has changed since `change_version` was read.
    pub async fn reconfigure(
        &self,
        vm: &MoRef,
        change_version: &str,
        add: &[NewDisk],
        remove: &[Disk],
    ) -> Result<()> {
        // Removals come first, to free their slots. A device that does not exist yet takes a negative key.
        let spec = Xml::new()
            .text("changeVersion", change_version)
            .each(remove, |spec, disk| {
                spec.typed("deviceChange", DEVICE_CHANGE, removal(disk))
            })
            .each(add.iter().zip(100..), |spec, (disk, key)| {
                spec.typed("deviceChange", DEVICE_CHANGE, addition(disk, -key))
            });
        self.change(vm, "ReconfigVM_Task", Xml::new().nest("spec", spec))
            .await
    }

    /// Makes every reconfigure that was guarded by `change_version`, and has yet to run, fail.
    pub async fn advance_change_version(&self, vm: &MoRef, change_version: &str) -> Result<()> {
        // vCenter may skip a reconfigure that changes nothing, so this stores a value that is new each time.
        let marker = Xml::new()
            .text("key", "volwarden.fence")
            .any_text("value", change_version);
        let spec = Xml::new().text("changeVersion", change_version).typed(
            "extraConfig",
            "OptionValue",
            marker,
        );
        self.change(vm, "ReconfigVM_Task", Xml::new().nest("spec", spec))
            .await
    }

    /// Cuts the power, without asking the guest.
    pub async fn power_off(&self, vm: &MoRef) -> Result<()> {
        self.change(vm, "PowerOffVM_Task", Xml::new()).await
    }

    /// Removes every snapshot, and merges the deltas of the attached disks.
    pub async fn remove_all_snapshots(&self, vm: &MoRef) -> Result<()> {
        self.change(
            vm,
            "RemoveAllSnapshots_Task",
            Xml::new().text("consolidate", true),
        )
        .await
    }

    /// Merges the deltas that no snapshot needs.
    pub async fn consolidate_disks(&self, vm: &MoRef) -> Result<()> {
        self.change(vm, "ConsolidateVMDisks_Task", Xml::new()).await
    }

    async fn change(&self, vm: &MoRef, method: &'static str, arguments: Xml) -> Result<()> {
        self.run(Request::write(method, vm, arguments), |_| Ok(()))
            .await
    }
}

fn addition(disk: &NewDisk, key: i32) -> Xml {
    let backing = Xml::new()
        .text("fileName", &disk.path)
        .text("diskMode", "persistent");
    let device = Xml::new()
        .text("key", key)
        .typed("backing", "VirtualDiskFlatVer2BackingInfo", backing)
        .text("controllerKey", disk.controller_key)
        .text("unitNumber", disk.unit_number)
        .text("capacityInKB", disk.capacity_bytes / 1024);
    Xml::new()
        .text("operation", "add")
        .typed("device", "VirtualDisk", device)
        .storage_policy(disk.policy_id.as_deref())
}

fn removal(disk: &Disk) -> Xml {
    let device = Xml::new()
        .text("key", disk.key)
        .text("controllerKey", disk.controller_key)
        .text("unitNumber", disk.unit_number)
        .text("capacityInKB", disk.capacity_bytes / 1024);
    Xml::new()
        .text("operation", "remove")
        .typed("device", "VirtualDisk", device)
}
