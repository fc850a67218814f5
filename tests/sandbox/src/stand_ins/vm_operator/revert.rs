//! Reverting a VM, in the released order: the disks change first and the BatchAttachment last.

use serde_json::{Value, json};

use super::{VmOperator, snapshots, status};
use crate::fixtures::Manifest;
use crate::stand_ins::json::{Json, Unmet};
use crate::stand_ins::objects::Key;
use crate::vcenter::{Vm, VmSnapshot};
use crate::{Result, ensure, eventually};

/// An annotation for tests, on the snapshot object. A revert to that snapshot waits after the
/// [`RevertStep`] that it names, until the annotation changes.
pub const STALL_REVERT: &str = "sandbox.volwarden.io/stall-revert-after";

pub const TASK_FAILED: &str = "VirtualMachineSnapshotRevertTaskFailed";
const FAILED: &str = "VirtualMachineSnapshotRevertFailed";
const INVALID_MANIFEST: &str = "VirtualMachineSnapshotRevertFailedInvalidVMManifest";
const IN_PROGRESS: &str = "vmoperator.vmware.com/snapshot-revert-in-progress";

/// The steps of a revert that come before the BatchAttachment is written, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RevertStep {
    DisksReverted,
    SpecReplaced,
    StatusEmptied,
    StatusRefilled,
}

impl RevertStep {
    pub const ALL: [Self; 4] = [
        Self::DisksReverted,
        Self::SpecReplaced,
        Self::StatusEmptied,
        Self::StatusRefilled,
    ];

    /// Its name as a value of [`STALL_REVERT`].
    pub fn name(self) -> &'static str {
        match self {
            Self::DisksReverted => "disks-reverted",
            Self::SpecReplaced => "spec-replaced",
            Self::StatusEmptied => "status-emptied",
            Self::StatusRefilled => "status-refilled",
        }
    }
}

impl VmOperator {
    /// Gives the VM as it then is, and why it was not reverted if it should have been.
    pub(super) async fn revert_if_asked(
        &self,
        vm: Value,
        machine: Vm,
        attachment: &Value,
    ) -> Result<(Value, Vm, Option<Unmet>)> {
        let target = Key::of(&vm).sibling(vm["spec"]["currentSnapshotName"].text());
        if target.name.is_empty() {
            return Ok((self.mark_in_progress(vm, false).await?, machine, None));
        }
        let object = self.snapshots.get(&target).await?.unwrap_or_default();
        let snapshot = machine
            .snapshot(&target.name)
            .filter(|_| snapshots::is_ready(&object));
        let Some(snapshot) = snapshot else {
            let unmet = Unmet::new(FAILED, format!("snapshot {} is not ready", target.name));
            return Ok((vm, machine, Some(unmet)));
        };
        let Some(fields) = restored_fields(snapshot) else {
            let unmet = Unmet::new(INVALID_MANIFEST, "the snapshot holds no VM manifest");
            return Ok((vm, machine, Some(unmet)));
        };
        let machine = match self.vcenter.revert(&machine.moref, &snapshot.moref).await {
            Ok(reverted) => reverted,
            Err(error) => {
                let unmet = Unmet::new(TASK_FAILED, error.to_string());
                return Ok((self.mark_in_progress(vm, true).await?, machine, Some(unmet)));
            }
        };
        self.stall(&target, RevertStep::DisksReverted).await?;
        let vm = self.vms.overwrite(&vm, &fields).await?;
        self.stall(&target, RevertStep::SpecReplaced).await?;
        let vm = self.vms.set_status(&vm, json!({})).await?;
        self.stall(&target, RevertStep::StatusEmptied).await?;
        let vm = self
            .vms
            .set_status(&vm, status::of(&vm, &machine, attachment, None))
            .await?;
        self.stall(&target, RevertStep::StatusRefilled).await?;
        Ok((vm, machine, None))
    }

    /// The annotation reaches the API server only when a revert fails.
    async fn mark_in_progress(&self, vm: Value, marked: bool) -> Result<Value> {
        if vm.annotation(IN_PROGRESS).is_some() == marked {
            return Ok(vm);
        }
        let annotations = json!({IN_PROGRESS: marked.then_some("")});
        self.vms
            .merge(&vm, json!({"metadata": {"annotations": annotations}}))
            .await
    }

    async fn stall(&self, snapshot: &Key, step: RevertStep) -> Result {
        eventually("the revert may go on", || async {
            let snapshot = self.snapshots.get(snapshot).await?.unwrap_or_default();
            ensure!(
                snapshot.annotation(STALL_REVERT) != Some(step.name()),
                "a test stalls it"
            );
            Ok(())
        })
        .await
    }
}

fn restored_fields(snapshot: &VmSnapshot) -> Option<[(&'static str, Value); 3]> {
    let mut stored: Value = serde_json::from_str(&snapshot.payload).ok()?;
    let power_state = status::power_state(snapshot.power_state);
    let spec = stored.get_mut("spec")?.take();
    Some([
        (
            "/spec",
            spec.with(json!({"powerState": power_state, "currentSnapshotName": null})),
        ),
        ("/metadata/labels", stored["labels"].take()),
        ("/metadata/annotations", stored["annotations"].take()),
    ])
}
