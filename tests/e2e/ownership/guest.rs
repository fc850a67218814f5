//! A VM with a database on it, as its user sees it.

use serde_json::{Value, json};
use volwarden_sandbox::{
    Namespace, Result, Sandbox, ensure, ensure_eq, eventually,
    fixtures::{self, Manifest},
    vcenter::{VCenter, Vm},
};

pub const VM: &str = "VirtualMachine";
pub const CLAIM: &str = "PersistentVolumeClaim";
pub const SNAPSHOT: &str = "VirtualMachineSnapshot";
pub const ATTACHMENT: &str = "CnsNodeVMBatchAttachment";
pub const HOLD: &str = "delete.check.vmoperator.vmware.com/volwarden";
pub const OWNS: &str = "vmoperator.vmware.com/vm-owned-volumes";
pub const OWNERSHIP: &str = "cns.vmware.com/volume-ownership";
pub const CLAIM_FINALIZER: &str = "volwarden.io/claim-protection";

#[derive(Clone)]
pub struct Guest {
    pub ns: Namespace,
    pub name: String,
    pub uuid: String,
}

/// A bound claim.
#[derive(Clone)]
pub struct Disk {
    pub ns: Namespace,
    pub claim: String,
    pub id: String,
}

/// A VM named `db` that owns a claim named `data`, which holds "first".
pub async fn attached(sandbox: &Sandbox, namespace: &str) -> Result<(Guest, Disk)> {
    let ns = sandbox.namespace(namespace).await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.attach(&disk).await?;
    guest.write(&disk, "first").await?;
    Ok((guest, disk))
}

/// The same, after a revert has left the disk in a snapshot alone.
pub async fn retained(sandbox: &Sandbox, namespace: &str) -> Result<(Guest, Disk)> {
    let ns = sandbox.namespace(namespace).await?;
    let (guest, disk) = tokio::try_join!(Guest::create(&ns, "db"), Disk::create(&ns, "data"))?;
    guest.snapshot("before").await?;
    guest.attach(&disk).await?;
    guest.write(&disk, "first").await?;
    guest.snapshot("after").await?;
    guest.revert("before").await?;
    disk.reaches(&["Retained"]).await?;
    eventually("the attachment has forgotten the disk", || async {
        ensure_eq!(guest.entry("data").await?, Value::Null);
        Ok(())
    })
    .await?;
    Ok((guest, disk))
}

impl Guest {
    pub async fn create(ns: &Namespace, name: &str) -> Result<Self> {
        Self::from(ns, &fixtures::vm(ns.name(), name, &[])).await
    }

    /// A VM that has opted out of owning its volumes.
    pub async fn opted_out(ns: &Namespace, name: &str) -> Result<Self> {
        let opt_out = json!({"metadata": {"annotations": {OWNS: "false"}}});
        Self::from(ns, &fixtures::vm(ns.name(), name, &[]).with(opt_out)).await
    }

    async fn from(ns: &Namespace, manifest: &Value) -> Result<Self> {
        let name = text(&ns.create(manifest).await?["metadata"]["name"]);
        let uuid = eventually("the VM exists in vCenter", || async {
            let uuid = text(&ns.get(VM, &name).await?["status"]["instanceUUID"]);
            ensure!(!uuid.is_empty(), "it has no instance UUID");
            Ok(uuid)
        });
        Ok(Self {
            ns: ns.clone(),
            uuid: uuid.await?,
            name,
        })
    }

    pub fn vcenter(&self) -> &VCenter {
        self.ns.sandbox().vcenter()
    }

    pub async fn machine(&self) -> Result<Vm> {
        Ok(self.vcenter().vm(&self.uuid).await?)
    }

    pub async fn patch(&self, patch: Value) -> Result {
        self.ns.patch(VM, &self.name, &patch).await.map(drop)
    }

    pub async fn annotate(&self, name: &str, value: Option<&str>) -> Result {
        self.patch(json!({"metadata": {"annotations": {name: value}}}))
            .await
    }

    /// Sets the VM's volumes. Admission refuses that for a moment after a snapshot or a return.
    pub async fn list(&self, claims: &[&str]) -> Result {
        eventually("the VM takes its new volumes", || {
            self.patch(json!({"spec": {"volumes": fixtures::volumes(claims)}}))
        })
        .await
    }

    pub async fn attach(&self, disk: &Disk) -> Result {
        self.list(&[&disk.claim]).await?;
        self.attached(&disk.claim).await.map(drop)
    }

    /// Waits for the attachment to report the claim attached, and gives its `AttachMethod`.
    pub async fn attached(&self, claim: &str) -> Result<Value> {
        eventually(&format!("{claim} is attached"), || async {
            let entry = self.entry(claim).await?;
            ensure!(
                condition(&entry, "VolumeAttached")["status"] == "True",
                "its entry is {entry}"
            );
            Ok(condition(&entry, "AttachMethod"))
        })
        .await
    }

    /// Waits for the attachment to refuse the claim for this reason, and gives the message.
    pub async fn refused(&self, claim: &str, reason: &str) -> Result<String> {
        eventually(&format!("{claim} is refused with {reason}"), || async {
            let attached = condition(&self.entry(claim).await?, "VolumeAttached");
            let message = text(&attached["message"]);
            ensure!(
                attached["reason"] == "AttachFailed" && message.starts_with(reason),
                "the condition is {attached}"
            );
            Ok(message)
        })
        .await
    }

    pub async fn entry(&self, claim: &str) -> Result<Value> {
        let attachment = self.ns.get(ATTACHMENT, &self.name).await?;
        let entries = attachment["status"]["volumes"]
            .as_array()
            .into_iter()
            .flatten();
        let mut claims = entries.map(|entry| &entry["persistentVolumeClaim"]);
        Ok(claims
            .find(|entry| entry["claimName"] == claim)
            .cloned()
            .unwrap_or_default())
    }

    pub async fn write(&self, disk: &Disk, token: &str) -> Result {
        Ok(self
            .vcenter()
            .write_token_in(&self.uuid, &disk.id, token)
            .await?)
    }

    pub async fn read(&self, disk: &Disk) -> Result<String> {
        Ok(self
            .vcenter()
            .read_token_in(&self.uuid, &disk.id)
            .await?
            .token)
    }

    pub async fn snapshot(&self, name: &str) -> Result {
        self.ns
            .create(&fixtures::vm_snapshot(self.ns.name(), name, &self.name))
            .await?;
        eventually("the snapshot is ready", || async {
            let snapshot = self.ns.get(SNAPSHOT, name).await?;
            ensure_eq!(
                condition(&snapshot["status"], "VirtualMachineSnapshotReady")["status"],
                "True"
            );
            Ok(())
        })
        .await
    }

    pub async fn revert(&self, snapshot: &str) -> Result {
        self.patch(json!({"spec": {"currentSnapshotName": snapshot}}))
            .await?;
        eventually("the revert has ended", || async {
            let vm = self.ns.get(VM, &self.name).await?;
            ensure!(
                text(&vm["spec"]["currentSnapshotName"]).is_empty(),
                "it is pending"
            );
            ensure_eq!(text(&vm["status"]["instanceUUID"]), self.uuid);
            Ok(())
        })
        .await
    }

    pub async fn power_off(&self) -> Result {
        self.patch(json!({"spec": {"powerState": "PoweredOff"}}))
            .await
    }

    pub async fn is_held(&self) -> Result<bool> {
        Ok(self.ns.get(VM, &self.name).await?["metadata"]["annotations"][HOLD].is_string())
    }
}

impl Disk {
    pub async fn create(ns: &Namespace, claim: &str) -> Result<Self> {
        Self::from(ns, &fixtures::claim(ns.name(), claim)).await
    }

    pub async fn from(ns: &Namespace, manifest: &Value) -> Result<Self> {
        let claim = text(&ns.create(manifest).await?["metadata"]["name"]);
        Ok(Self {
            ns: ns.clone(),
            id: ns.volume_id(&claim).await?,
            claim,
        })
    }

    fn vcenter(&self) -> &VCenter {
        self.ns.sandbox().vcenter()
    }

    pub fn record_name(&self) -> String {
        format!("csi-volume-info-{}", self.id)
    }

    pub async fn record(&self) -> Result<Value> {
        self.ns.get("CsiVolumeInfo", &self.record_name()).await
    }

    pub async fn metadata(&self) -> Result<Value> {
        Ok(self.ns.get(CLAIM, &self.claim).await?["metadata"].take())
    }

    /// Waits for the record to give one of these reasons, and gives its status.
    pub async fn reaches(&self, reasons: &[&str]) -> Result<Value> {
        eventually(&format!("{} is one of {reasons:?}", self.claim), || async {
            let status = self.record().await?["status"].take();
            let ready = condition(&status, "Ready");
            ensure!(
                reasons.iter().any(|reason| ready["reason"] == *reason),
                "it is {ready}"
            );
            Ok(status)
        })
        .await
    }

    /// Waits until CNS has the volume under its own id, with nothing of ours left on it, and checks its contents.
    pub async fn is_back_with(&self, token: &str) -> Result {
        self.reaches(&["InCns"]).await?;
        eventually("its finalizers are gone", || async {
            ensure_eq!(self.record().await?["metadata"]["finalizers"], Value::Null);
            Ok(())
        })
        .await?;
        let claim = self.metadata().await?;
        assert_eq!(claim["labels"][OWNERSHIP], "csi-owned");
        assert!(!has_finalizer(&claim, CLAIM_FINALIZER));
        self.is_in_cns_with(token).await
    }

    pub async fn is_in_cns_with(&self, token: &str) -> Result {
        let disk = self.vcenter().disk(&self.id).await?;
        assert!(disk.in_cns && disk.attached_to.is_empty(), "{disk:?}");
        assert_eq!(
            (disk.fcd_id.as_str(), disk.token.as_str()),
            (self.id.as_str(), token)
        );
        Ok(())
    }

    /// Makes the disk outlive its claim, and gives the PersistentVolume's name.
    pub async fn retain(&self) -> Result<String> {
        let name = text(&self.ns.get(CLAIM, &self.claim).await?["spec"]["volumeName"]);
        let retain = json!({"spec": {"persistentVolumeReclaimPolicy": "Retain"}});
        self.ns.patch("PersistentVolume", &name, &retain).await?;
        Ok(name)
    }

    /// The calls that changed the disk, leaving out the sync job's updates to its metadata.
    pub async fn changes(&self) -> Result<Vec<String>> {
        let calls = self
            .vcenter()
            .writes_to(&self.id)
            .await?
            .into_iter()
            .map(|call| call.method);
        Ok(calls
            .filter(|method| method != "CnsUpdateVolumeMetadata")
            .collect())
    }

    /// The record as a backup tool would keep it.
    pub async fn backup_of_record(&self) -> Result<Value> {
        let volatile = json!({"uid": null, "resourceVersion": null, "ownerReferences": null});
        Ok(self.record().await?.with(json!({"metadata": volatile})))
    }

    /// Gives a backup of it.
    pub async fn force_record_away(&self) -> Result<Value> {
        let (name, backup) = (self.record_name(), self.backup_of_record().await?);
        let no_finalizers = json!({"metadata": {"finalizers": null}});
        self.ns.delete("CsiVolumeInfo", &name).await?;
        self.ns
            .patch("CsiVolumeInfo", &name, &no_finalizers)
            .await?;
        Ok(backup)
    }

    pub async fn answer(&self, answer: &str) -> Result {
        let patch = json!({"metadata": {"annotations": {"volwarden.io/resolve": answer}}});
        self.ns
            .patch("CsiVolumeInfo", &self.record_name(), &patch)
            .await
            .map(drop)
    }
}

/// Waits until the job has looked at vCenter several more times.
pub async fn after_some_polls(sandbox: &Sandbox) -> Result {
    after_polls(sandbox, 4).await
}

pub async fn after_polls(sandbox: &Sandbox, count: u64) -> Result {
    let polls = || async {
        Result::<u64>::Ok(
            sandbox
                .vcenter()
                .counts()
                .await?
                .of("CnsQueryPendingUnregisters"),
        )
    };
    let before = polls().await?;
    eventually("vCenter has been polled again", || async {
        ensure!(polls().await? >= before + count, "not yet");
        Ok(())
    })
    .await
}

pub fn condition(status: &Value, kind: &str) -> Value {
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    conditions
        .find(|condition| condition["type"] == kind)
        .cloned()
        .unwrap_or_default()
}

pub fn has_finalizer(metadata: &Value, name: &str) -> bool {
    metadata["finalizers"]
        .as_array()
        .is_some_and(|all| all.iter().any(|finalizer| finalizer == name))
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}
