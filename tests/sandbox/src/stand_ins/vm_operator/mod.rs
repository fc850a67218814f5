//! The released VM Operator: creates, powers, snapshots, reverts and destroys VMs, and writes the
//! spec of each VM's BatchAttachment. It knows nothing of VM-owned volumes.
//!
//! It does not watch vCenter, so it notices what is done there only when the VM object next changes.

mod disks;
mod guard;
mod revert;
mod snapshots;
mod status;
mod vms;
mod volumes;

use serde_json::Value;

pub use self::disks::FAST_DEPLOY;
pub use self::guard::{RECONCILER, SKIP_VALIDATION, hold_guard};
pub use self::revert::{RevertStep, STALL_REVERT};
pub(super) use self::vms::run;
use super::json::Json;
use super::objects::Objects;
use crate::Result;
use crate::vcenter::{VCenter, Vm, found};

/// As an annotation it stops all work on the VM, deletion included. As a label it stops only
/// updates of the BatchAttachment, which a test can then write by hand.
pub const PAUSED: &str = "vmoperator.vmware.com/paused";

/// The object is deleted, and the VM in vCenter survives.
pub const SKIP_DELETE: &str = "vmoperator.vmware.com.protected/skip-delete-platform-resource";

/// Neither the VM nor its object goes while it has an annotation with this prefix.
pub const HOLD_PREFIX: &str = "delete.check.vmoperator.vmware.com/";

struct VmOperator {
    vcenter: VCenter,
    vms: Objects,
    snapshots: Objects,
    attachments: Objects,
    claims: Objects,
}

impl VmOperator {
    async fn find(&self, vm: &Value) -> Result<Option<Vm>> {
        let id = vm["status"]["uniqueID"]
            .as_str()
            .unwrap_or_else(|| instance_uuid(vm));
        Ok(found(self.vcenter.vm(id).await)?)
    }
}

fn instance_uuid(vm: &Value) -> &str {
    vm["spec"]["instanceUUID"]
        .as_str()
        .unwrap_or_else(|| vm.uid())
}
