//! The controller of VirtualMachines.

use serde_json::{Value, json};
use volwarden_shared::markers::vm::GIVE_UP_DISKS;

use super::{
    HOLD_PREFIX, PAUSED, SKIP_DELETE, VmOperator, disks, instance_uuid, revert, snapshots, status,
    volumes,
};
use crate::fixtures::Manifest;
use crate::stand_ins::control::{Pass, Watch, control};
use crate::stand_ins::json::{Json, Unmet, owner_reference};
use crate::stand_ins::kinds;
use crate::stand_ins::objects::{Key, Objects};
use crate::vcenter::{NewVm, PowerState, VCenter, Vm};
use crate::{Error, Result, ensure};

const FINALIZER: &str = "vmoperator.vmware.com/virtualmachine";

pub async fn run(client: &kube::Client, vcenter: VCenter) {
    let this = &VmOperator {
        vcenter,
        vms: Objects::new(client, kinds::VM),
        snapshots: Objects::new(client, kinds::VM_SNAPSHOT),
        attachments: Objects::new(client, kinds::ATTACHMENT),
        claims: Objects::new(client, kinds::CLAIM),
    };
    let vms = [
        Watch::own(&this.vms),
        Watch(&this.snapshots, |snapshot| Some(snapshots::vm_of(snapshot))),
        Watch::followed(&this.attachments),
        Watch::followed(&this.claims),
    ];
    let snapshots = [Watch::own(&this.snapshots), Watch::followed(&this.vms)];
    tokio::join!(
        control(&vms, |pass| this.reconcile_vm(pass)),
        control(&snapshots, |pass| this.reconcile_snapshot(pass)),
    );
}

impl VmOperator {
    async fn reconcile_vm(&self, pass: Pass) -> Result {
        let vm = self.vms.get(&pass.key).await?;
        let Some(vm) = vm.filter(|vm| vm.annotation(PAUSED).is_none()) else {
            return Ok(());
        };
        if vm.is_terminating() {
            return self.destroy(&vm).await;
        }
        let vm = self.vms.add_finalizer(&vm, FINALIZER).await?;
        let Some(machine) = self.find_or_create(&vm).await? else {
            return self.vms.set_status(&vm, status::lost(&vm)).await.map(drop);
        };
        // A cluster may lack the BatchAttachment CRD. Its VMs are still made.
        let attachment = match self.attachments.resource().await {
            Ok(_) => Some(pass.follow(&self.attachments, &pass.key).await?),
            Err(_) => None,
        };
        let stored = (attachment.clone().flatten())
            .filter(|attachment| is_controlled_by(attachment, &vm))
            .unwrap_or_default();

        let (vm, machine, unreverted) = self.revert_if_asked(vm, machine, &stored).await?;
        let machine = self.configure(&vm, machine, &stored).await?;
        let volumes = volumes::with_defaults(&vm, &machine, &stored);
        let vm = self
            .vms
            .merge(&vm, json!({"spec": {"volumes": volumes}}))
            .await?;
        let status = status::of(&vm, &machine, &stored, unreverted.as_ref());
        let vm = self.vms.set_status(&vm, status).await?;

        let Some(attachment) = attachment else {
            return Err(Error::failed("BatchAttachments are not served"));
        };
        if vm.meta()["labels"][PAUSED].is_null() {
            self.write_attachment(&pass, &vm, &machine, attachment)
                .await?;
        }
        match unreverted {
            Some(Unmet {
                reason: revert::TASK_FAILED,
                message,
            }) => Err(Error::failed(message)),
            _ => Ok(()),
        }
    }

    /// `None` if the VM was created once, and has since been destroyed in vCenter.
    async fn find_or_create(&self, vm: &Value) -> Result<Option<Vm>> {
        let machine = self.find(vm).await?;
        if machine.is_some() || vm["status"]["uniqueID"].is_string() {
            return Ok(machine);
        }
        let machine = NewVm {
            name: vm.name().to_owned(),
            instance_uuid: Some(instance_uuid(vm).to_owned()),
            bios_uuid: vm["spec"]["biosUUID"].as_str().map(str::to_owned),
            change_tracking: vm["spec"]["advanced"]["changeBlockTracking"] == true,
            key_id: disks::key_of(vm).map(str::to_owned),
            ..NewVm::default()
        };
        Ok(Some(self.vcenter.create_vm(machine).await?))
    }

    /// Gives the VM the controllers that its volumes name, and the key and power state of its spec.
    /// It is powered on only once every volume is attached.
    async fn configure(&self, vm: &Value, mut machine: Vm, attachment: &Value) -> Result<Vm> {
        for (kind, bus) in volumes::missing_controllers(vm, &machine) {
            machine = self
                .vcenter
                .add_controller(&machine.moref, &kind, bus)
                .await?;
        }
        let mut machine = self.encrypt(vm, machine).await?;
        let on = vm["spec"]["powerState"]
            .as_str()
            .is_none_or(|wanted| wanted == "PoweredOn");
        if on != (machine.power_state == PowerState::PoweredOn)
            && (!on || status::has_all_volumes(vm, &machine, attachment))
        {
            machine = self.vcenter.power(&machine.moref, on).await?;
        }
        match self.promote(vm, &machine).await? {
            // Upstream reconciles again when a promotion ends, and so encrypts the disks that are now whole.
            Some(promoted) => self.encrypt(vm, promoted).await,
            None => Ok(machine),
        }
    }

    /// Replaces the whole spec, with an entry for each volume that has one already or whose claim is bound.
    /// An attachment that the VM does not control is never adopted.
    async fn write_attachment(
        &self,
        pass: &Pass,
        vm: &Value,
        machine: &Vm,
        attachment: Option<Value>,
    ) -> Result {
        let stored = attachment.as_ref().unwrap_or(&Value::Null);
        ensure!(
            stored.is_null() || is_controlled_by(stored, vm),
            "the attachment has a different controlling owner"
        );
        let mut entries = Vec::new();
        for volume in vm["spec"]["volumes"].items() {
            let name = &volume["persistentVolumeClaim"]["claimName"];
            let listed = (stored["spec"]["volumes"].item("name", volume["name"].text()))
                .is_some_and(|entry| entry["persistentVolumeClaim"]["claimName"] == *name);
            let claim = pass.key.sibling(name.text());
            let claim = pass.follow(&self.claims, &claim).await?.unwrap_or_default();
            if listed || claim["status"]["phase"] == "Bound" {
                entries.extend(volumes::attachment_entry(volume, machine));
            }
        }
        let spec = json!({"spec": {
            "instanceUUID": machine.instance_uuid,
            "volumes": (!entries.is_empty()).then_some(entries),
        }});
        if let Some(attachment) = attachment {
            return self.attachments.merge(&attachment, spec).await.map(drop);
        }
        let owner =
            owner_reference(vm).with(json!({"controller": true, "blockOwnerDeletion": true}));
        let Key { namespace, name } = &pass.key;
        let metadata = json!({"namespace": namespace, "name": name, "ownerReferences": [owner]});
        let attachment = json!({"metadata": metadata}).with(spec);
        self.attachments.create(attachment).await.map(drop)
    }

    /// Only a hold delays the destroy: other finalizers and attached disks do not.
    async fn destroy(&self, vm: &Value) -> Result {
        let annotations = vm.meta()["annotations"].as_object();
        let held =
            annotations.is_some_and(|all| all.keys().any(|key| key.starts_with(HOLD_PREFIX)));
        if held || !vm.has_finalizer(FINALIZER) {
            return Ok(());
        }
        if vm.annotation(SKIP_DELETE).is_none()
            && let Some(machine) = self.find(vm).await?
        {
            ensure!(
                machine.connection_state == "connected",
                "the VM is disconnected"
            );
            self.vcenter.power(&machine.moref, false).await?;
            // VM Operator knows nothing of this annotation. It only tells the simulator who asked.
            let given_up = vm.annotation(GIVE_UP_DISKS) == Some(vm.uid());
            self.vcenter
                .destroy_vm_with(&machine.moref, given_up)
                .await?;
        }
        self.vms.remove_finalizers(vm, &[FINALIZER]).await
    }
}

fn is_controlled_by(attachment: &Value, vm: &Value) -> bool {
    let mut owners = attachment.meta()["ownerReferences"].items().iter();
    owners.any(|owner| owner["controller"] == true && owner["uid"] == vm.uid())
}
