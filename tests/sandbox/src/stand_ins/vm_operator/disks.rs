//! What VM Operator does to the disks that it takes for the VM's own: all that are not FCDs.

use serde_json::Value;

use super::VmOperator;
use crate::Result;
use crate::stand_ins::json::Json;
use crate::vcenter::{Device, PowerState, Vm};

/// As `linked` or `direct`, this annotation gives a VM what the Fast Deploy feature gives all.
pub const FAST_DEPLOY: &str = "vmoperator.vmware.com/fast-deploy";

impl VmOperator {
    /// The name of the VM's encryption class stands for its key, and for a storage class that encrypts.
    pub(super) async fn encrypt(&self, vm: &Value, machine: Vm) -> Result<Vm> {
        let Some(key) = key_of(vm) else {
            return Ok(machine);
        };
        let at_rest = machine.power_state == PowerState::PoweredOff && machine.snapshots.is_empty();
        if machine.key_id.is_empty() && !at_rest {
            return Ok(machine);
        }
        let rekeys = machine.key_id != key;
        if rekeys {
            self.vcenter.set_vm_key(&machine.moref, key).await?;
        }
        for disk in plain_disks(&machine) {
            let gets_key = if disk.key_id.is_empty() {
                deploys_fast(vm) && disk.chain.len() == 1
            } else {
                rekeys
            };
            if gets_key {
                self.vcenter.set_disk_key(&disk.disk_uuid, key).await?;
            }
        }
        Ok(self.vcenter.vm(&machine.moref).await?)
    }

    /// Makes a whole disk of each delta that is in no snapshot, taking it for a linked clone. `None` if there is none.
    pub(super) async fn promote(&self, vm: &Value, machine: &Vm) -> Result<Option<Vm>> {
        let on = machine.power_state == PowerState::PoweredOn;
        let allowed = match vm["spec"]["promoteDisksMode"].text() {
            "Disabled" => false,
            "Offline" => !on,
            _ => on && machine.snapshots.is_empty(),
        };
        let in_snapshot = |disk: &Device| {
            let mut frozen = machine.snapshots.iter().flat_map(|taken| &taken.disks);
            frozen.any(|other| other.key == disk.key)
        };
        let deltas = plain_disks(machine).filter(|disk| disk.chain.len() > 1 && !in_snapshot(disk));
        let deltas: Vec<_> = deltas.collect();
        if !allowed || !deploys_fast(vm) || deltas.is_empty() {
            return Ok(None);
        }
        for disk in deltas {
            self.vcenter
                .promote_disk(&machine.moref, &disk.disk_uuid)
                .await?;
        }
        Ok(Some(self.vcenter.vm(&machine.moref).await?))
    }
}

pub fn key_of(vm: &Value) -> Option<&str> {
    vm["spec"]["crypto"]["encryptionClassName"].as_str()
}

pub fn plain_disks(machine: &Vm) -> impl Iterator<Item = &Device> {
    machine.disks.iter().filter(|disk| disk.fcd_id.is_empty())
}

fn deploys_fast(vm: &Value) -> bool {
    matches!(vm.annotation(FAST_DEPLOY), Some("linked" | "direct"))
}
