//! The vSphere CSI driver with its external-attacher: puts the volume of a VolumeAttachment on its node's VM.

use serde_json::{Value, json};

use super::control::{Pass, Watch, control};
use super::json::{Json, now};
use super::kinds;
use super::objects::{Key, Objects};
use crate::fixtures::{DRIVER, Manifest};
use crate::vcenter::{Placement, VCenter, Vm, VolumeKind, found};
use crate::{Error, Result, ensure};

/// On the attachment until the detach, and on the PV until it is deleted with no attachment left.
const FINALIZER: &str = "external-attacher/csi-vsphere-vmware-com";
/// Lets a volume be detached after its CSINode has gone.
const NODE_ID: &str = "csi.alpha.kubernetes.io/node-id";

struct Attacher {
    vcenter: VCenter,
    attachments: Objects,
    csi_nodes: Objects,
    pvs: Objects,
}

pub(super) async fn run(client: &kube::Client, vcenter: VCenter) {
    let this = &Attacher {
        vcenter,
        attachments: Objects::new(client, kinds::VOLUME_ATTACHMENT),
        csi_nodes: Objects::new(client, kinds::CSI_NODE),
        pvs: Objects::new(client, kinds::PV),
    };
    let attachments = [Watch::own(&this.attachments)];
    let pvs = [
        Watch(&this.pvs, |pv| pv.is_terminating().then(|| Key::of(pv))),
        Watch(&this.attachments, |attachment| Some(pv_of(attachment))),
    ];
    tokio::join!(
        control(&attachments, |pass| this.reconcile(pass)),
        control(&pvs, |pass| this.release_pv(pass)),
    );
}

fn pv_of(attachment: &Value) -> Key {
    Key::global(attachment["spec"]["source"]["persistentVolumeName"].text())
}

impl Attacher {
    async fn reconcile(&self, pass: Pass) -> Result {
        let attachment = self.attachments.get(&pass.key).await?;
        let Some(attachment) = attachment.filter(|it| it["spec"]["attacher"] == DRIVER) else {
            return Ok(());
        };
        let (field, outcome) = if attachment.is_terminating() {
            ("detachError", self.detach(&attachment).await)
        } else {
            ("attachError", self.attach(&attachment).await)
        };
        if let Err(error @ (Error::Failed(_) | Error::VCenter(_))) = &outcome {
            let (status, message) = (&attachment["status"], error.to_string());
            if status[field]["message"] != message {
                let failure = json!({field: {"message": message, "time": now()}});
                self.attachments
                    .set_status(&attachment, status.clone().with(failure))
                    .await?;
            }
        }
        outcome
    }

    async fn attach(&self, attachment: &Value) -> Result {
        if attachment["status"]["attached"] == true {
            return Ok(());
        }
        let pv = self.pv(attachment).await?;
        ensure!(!pv.is_terminating(), "PV {} is being deleted", pv.name());
        self.pvs.add_finalizer(&pv, FINALIZER).await?;
        let node = Key::global(attachment["spec"]["nodeName"].text());
        let csi_node = self.csi_nodes.get(&node).await?.unwrap_or_default();
        let driver = csi_node["spec"]["drivers"].item("name", DRIVER);
        let node_id = driver.map_or("", |driver| driver["nodeID"].text());
        ensure!(!node_id.is_empty(), "node {} lacks the driver", node.name);
        let marked = json!({}).annotate(NODE_ID, node_id);
        let attachment = self.attachments.merge(attachment, marked).await?;
        let attachment = self.attachments.add_finalizer(&attachment, FINALIZER);
        let attachment = attachment.await?;

        let volume = self.vcenter.volume(handle(&pv)).await?;
        let metadata = if volume.kind == VolumeKind::File {
            json!({"type": "vSphere CNS File Volume"})
        } else {
            let vm = self.vm(node_id).await?;
            let vm = vm.ok_or_else(|| Error::Failed(format!("no VM has the UUID {node_id}")))?;
            if !volume.attached_to.contains(&vm.moref) {
                self.vcenter
                    .attach(&vm.moref, &volume.id, Placement::default())
                    .await?;
            }
            let uuid = volume.disk_uuid.replace('-', "").to_lowercase();
            json!({"type": "vSphere CNS Block Volume", "diskUUID": uuid})
        };
        let status = json!({"attached": true, "attachmentMetadata": metadata});
        self.attachments.set_status(&attachment, status).await?;
        Ok(())
    }

    /// As in the driver, a VM that is gone counts as detached, and a volume that CNS does not list is an error.
    async fn detach(&self, attachment: &Value) -> Result {
        if !attachment.has_finalizer(FINALIZER) {
            return Ok(());
        }
        let pv = self.pv(attachment).await?;
        let volume = self.vcenter.volume(handle(&pv)).await?;
        let vm = self.vm(attachment.annotation(NODE_ID).unwrap_or_default());
        if let Some(vm) = vm.await?.filter(|_| volume.kind == VolumeKind::Block) {
            found(self.vcenter.detach(&vm.moref, &volume.id).await)?;
        }
        self.attachments
            .remove_finalizers(attachment, &[FINALIZER])
            .await
    }

    async fn release_pv(&self, pass: Pass) -> Result {
        let Some(pv) = self.pvs.get(&pass.key).await?.filter(Json::is_terminating) else {
            return Ok(());
        };
        let attachments = self.attachments.list("").await?;
        if attachments.iter().any(|other| pv_of(other) == pass.key) {
            return Ok(());
        }
        self.pvs.remove_finalizers(&pv, &[FINALIZER]).await
    }

    async fn pv(&self, attachment: &Value) -> Result<Value> {
        let pv = self.pvs.get(&pv_of(attachment)).await?;
        pv.ok_or_else(|| Error::failed("the attachment's PV does not exist"))
    }

    async fn vm(&self, bios_uuid: &str) -> Result<Option<Vm>> {
        let mut vms = self.vcenter.state().await?.vms.into_iter();
        Ok(vms.find(|vm| vm.bios_uuid == bios_uuid))
    }
}

fn handle(pv: &Value) -> &str {
    pv["spec"]["csi"]["volumeHandle"].text()
}
