//! Reads VMs in two requests: first their tasks and snapshot trees, then everything else.
//!
//! In that order, a task that is seen to have ended has all its changes in the device list.

use super::{PowerState, Vm, VmSnapshot, devices};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::ids::MoRef;
use crate::properties::{Follow, Object, Objects, Wanted};
use crate::soap::{Element, Request, Xml};
use crate::tasks::has_ended;

const VMS_PER_REQUEST: usize = 100;
const DEVICES: &str = "config.hardware.device";

const TASK_STATE: (&str, &[&str]) = ("Task", &["info.state"]);
const WHOLE_VM: (&str, &[&str]) = (
    "VirtualMachine",
    &[
        "name",
        "recentTask",
        "snapshot",
        "config.changeTrackingEnabled",
        "config.changeVersion",
        "config.flags.diskUuidEnabled",
        "config.instanceUuid",
        "config.keyId",
        "config.uuid",
        DEVICES,
        "runtime.connectionState",
        "runtime.consolidationNeeded",
        "runtime.host",
        "runtime.powerState",
    ],
);
const OUTLINE: Wanted<'static> = &[
    ("VirtualMachine", &["name", "recentTask", "snapshot"]),
    TASK_STATE,
];
const DETAIL: Wanted<'static> = &[WHOLE_VM, ("VirtualMachineSnapshot", &[DEVICES])];
const RECENT_TASKS: Follow = Follow {
    kind: "VirtualMachine",
    property: "recentTask",
    recurse: false,
};

impl Client {
    /// The VM with this instance UUID, in any datacenter.
    pub async fn find_vm(&self, instance_uuid: &str) -> Result<Option<MoRef>> {
        let arguments = Xml::new()
            .text("uuid", instance_uuid)
            .text("vmSearch", true)
            .text("instanceUuid", true);
        let request = Request::read(
            "FindByUuid",
            &self.session().await?.managers.search_index,
            arguments,
        );
        let reply = self.call(request).await?;
        let found = reply.element().child("returnval");
        found
            .map(|vm| vm.as_reference().ok_or_else(|| vm.lacks("reference")))
            .transpose()
    }

    /// Every VM with this BIOS UUID, in any datacenter.
    pub async fn find_vms_by_bios_uuid(&self, uuid: &str) -> Result<Vec<MoRef>> {
        let arguments = Xml::new()
            .text("uuid", uuid.to_ascii_lowercase())
            .text("vmSearch", true)
            .text("instanceUuid", false);
        let index = self.session().await?.managers.search_index.clone();
        let reply = self
            .call(Request::read("FindAllByUuid", &index, arguments))
            .await?;
        let found = reply.element().children("returnval");
        found
            .map(|vm| vm.as_reference().ok_or_else(|| vm.lacks("reference")))
            .collect()
    }

    /// `None` only if the VM has been deleted. One whose devices cannot be seen is an error.
    pub async fn vm(&self, vm: &MoRef) -> Result<Option<Vm>> {
        // Most VMs have no recent task and no snapshot, so asking for everything at once usually saves the second request.
        let vms = std::slice::from_ref(vm);
        let first = self.read_with_tasks(vms, &[WHOLE_VM, TASK_STATE]).await?;
        if first.get(vm)?.is_none_or(has_no_task_or_snapshot) {
            return assemble(vm, &first, &first);
        }
        assemble(vm, &first, &self.read_detail(vms, &first).await?)
    }

    /// What [`Self::vm`] would give for each, in the same order, at two requests for every hundred.
    pub async fn vms(&self, vms: &[MoRef]) -> Result<Vec<Result<Option<Vm>>>> {
        let mut states = Vec::with_capacity(vms.len());
        for batch in vms.chunks(VMS_PER_REQUEST) {
            let outline = self.read_with_tasks(batch, OUTLINE).await?;
            let detail = self.read_detail(batch, &outline).await?;
            states.extend(batch.iter().map(|vm| assemble(vm, &outline, &detail)));
        }
        Ok(states)
    }

    /// [`Self::vms`], for callers who each need nearly every VM on a datastore. Those who ask while one read runs
    /// share the next.
    pub async fn vms_sharing(
        &self,
        datastore: &str,
        vms: &[MoRef],
    ) -> Result<Vec<Result<Option<Vm>>>> {
        let read = |all: Vec<MoRef>| async move { self.vms(&all).await };
        self.lines.share(datastore, vms, read).await
    }

    /// vCenter knows a VM's name even when it cannot show its devices. `None` if the VM has been deleted.
    pub async fn vm_name(&self, vm: &MoRef) -> Result<Option<String>> {
        let found = self.vm_names(std::slice::from_ref(vm)).await?.pop();
        Ok(found.map(|(_, name)| name))
    }

    /// The same for many, in one request. It leaves out those that have been deleted.
    pub async fn vm_names(&self, vms: &[MoRef]) -> Result<Vec<(MoRef, String)>> {
        self.names("VirtualMachine", vms).await
    }

    async fn read_with_tasks(&self, vms: &[MoRef], wanted: Wanted<'_>) -> Result<Objects> {
        self.connection.retrieve(vms, wanted, &[RECENT_TASKS]).await
    }

    async fn read_detail(&self, vms: &[MoRef], outline: &Objects) -> Result<Objects> {
        let mut roots = Vec::new();
        for vm in vms {
            if let Ok(Some(object)) = outline.get(vm) {
                roots.push(vm.clone());
                roots.extend(
                    snapshot_tree(object)
                        .into_iter()
                        .filter_map(|node| node.reference("snapshot")),
                );
            }
        }
        self.connection.retrieve(&roots, DETAIL, &[]).await
    }
}

fn has_no_task_or_snapshot(vm: Object<'_>) -> bool {
    vm.references("recentTask").is_empty() && snapshot_tree(vm).is_empty()
}

pub(crate) fn assemble(moref: &MoRef, outline: &Objects, detail: &Objects) -> Result<Option<Vm>> {
    if outline.get(moref)?.is_none() {
        return Ok(None);
    }
    let Some(vm) = detail.get(moref)? else {
        return Ok(None);
    };
    let name = vm.text("name").unwrap_or(&moref.id);
    let field = |path| {
        vm.text(path)
            .ok_or_else(|| Error::unusable(format!("VM {name:?} shows no {path}")))
    };
    let snapshot = |node: Element<'_>| {
        let changing = || {
            Error::unusable(format!(
                "the snapshots of VM {name:?} changed while they were read"
            ))
        };
        let moref = node
            .reference("snapshot")
            .ok_or_else(|| node.lacks("snapshot"))?;
        let snapshot = detail.reached(&moref)?.ok_or_else(changing)?;
        let disks = devices::disks(device_list(name, snapshot)?)?;
        Ok(VmSnapshot {
            moref,
            name: node.string("name").unwrap_or_default(),
            created: node.parsed("createTime")?,
            disks,
        })
    };
    let had_ended = |task| matches!(outline.reached(task), Ok(Some(task)) if has_ended(task.text("info.state")));
    Ok(Some(Vm {
        moref: moref.clone(),
        name: name.to_owned(),
        controllers: devices::controllers(device_list(name, vm)?)?,
        disks: devices::disks(device_list(name, vm)?)?,
        snapshots: snapshot_tree(vm)
            .into_iter()
            .map(snapshot)
            .collect::<Result<_>>()?,
        instance_uuid: vm
            .text("config.instanceUuid")
            .unwrap_or_default()
            .to_owned(),
        bios_uuid: vm.text("config.uuid").unwrap_or_default().to_owned(),
        host: vm.get("runtime.host").and_then(Element::as_reference),
        disk_uuid_enabled: vm.is_true("config.flags.diskUuidEnabled"),
        change_version: field("config.changeVersion")?.to_owned(),
        power: match field("runtime.powerState")? {
            "poweredOff" => PowerState::Off,
            "suspended" => PowerState::Suspended,
            _ => PowerState::On,
        },
        connected: field("runtime.connectionState")? == "connected",
        consolidation_needed: vm.is_true("runtime.consolidationNeeded"),
        encrypted: vm.get("config.keyId").is_some(),
        changed_block_tracking: vm.is_true("config.changeTrackingEnabled"),
        busy: !vm.references("recentTask").iter().all(had_ended),
    }))
}

/// Every VM has built-in devices, so an empty list means that vCenter cannot see it, not that the disks are gone.
fn device_list<'a>(
    vm_name: &str,
    object: Object<'a>,
) -> Result<impl Iterator<Item = Element<'a>> + use<'a>> {
    if object.items(DEVICES).next().is_none() {
        return Err(Error::unusable(format!(
            "VM {vm_name:?} shows no devices; check its host and datastore"
        )));
    }
    Ok(object.items(DEVICES))
}

fn snapshot_tree(vm: Object<'_>) -> Vec<Element<'_>> {
    fn visit<'a>(node: Element<'a>, nodes: &mut Vec<Element<'a>>) {
        nodes.push(node);
        node.children("childSnapshotList")
            .for_each(|child| visit(child, nodes));
    }
    let mut nodes = Vec::new();
    let roots = vm
        .get("snapshot")
        .into_iter()
        .flat_map(|tree| tree.children("rootSnapshotList"));
    roots.for_each(|root| visit(root, &mut nodes));
    nodes
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYBOARD: (&str, &str) = (
        DEVICES,
        r#"<d xsi:type="VirtualKeyboard"><key>600</key></d>"#,
    );
    const TASK: (&str, &str) = ("recentTask", r#"<r type="Task">task-1</r>"#);

    fn object(kind: &str, id: &str, properties: &[(&str, &str)]) -> String {
        let properties = properties
            .iter()
            .map(|(name, val)| format!("<propSet><name>{name}</name><val>{val}</val></propSet>"));
        format!(
            r#"<objects><obj type="{kind}">{id}</obj>{}</objects>"#,
            properties.collect::<Vec<_>>().concat()
        )
    }

    fn read(task_state: Option<&str>, properties: &[(&str, &str)]) -> Result<Option<Vm>> {
        let always = [
            ("config.changeVersion", "1"),
            ("runtime.powerState", "poweredOn"),
            ("runtime.connectionState", "connected"),
        ];
        let task = task_state
            .map(|state| object("Task", "task-1", &[("info.state", state)]))
            .unwrap_or_default();
        let outline = Objects::parse(&(object("VirtualMachine", "vm-1", &[]) + &task));
        let detail = Objects::parse(&object(
            "VirtualMachine",
            "vm-1",
            &[&always, properties].concat(),
        ));
        assemble(&MoRef::vm("vm-1"), &outline, &detail)
    }

    #[test]
    fn a_vm_without_devices_is_unknown_and_not_diskless() {
        for properties in [&[][..], &[(DEVICES, "")]] {
            assert!(
                read(None, properties)
                    .unwrap_err()
                    .to_string()
                    .contains("shows no devices")
            );
        }
        assert_eq!(read(None, &[KEYBOARD]).unwrap().unwrap().disks, []);
    }

    #[test]
    fn a_vm_is_busy_unless_its_tasks_had_ended_before_its_devices_were_read() {
        let busy = |state| read(state, &[KEYBOARD, TASK]).unwrap().unwrap().busy;
        assert_eq!(
            [
                Some("success"),
                Some("error"),
                Some("running"),
                Some("queued"),
                None
            ]
            .map(busy),
            [false, false, true, true, true]
        );
    }

    #[test]
    fn a_snapshot_taken_between_the_two_requests_is_not_read_as_empty() {
        let tree = r#"<rootSnapshotList><snapshot type="VirtualMachineSnapshot">snapshot-1</snapshot></rootSnapshotList>"#;
        assert!(
            read(None, &[KEYBOARD, ("snapshot", tree)])
                .unwrap_err()
                .to_string()
                .contains("changed while")
        );
    }
}
