//! A claim and its VM, at each step of an attach and a return.

use serde_json::Value;
use volwarden_sandbox::{
    Error, Result, Sandbox, ensure, ensure_eq, eventually, fixtures,
    stand_ins::provisioner::STORAGE_POLICY,
    vcenter::{CLUSTER_ID, NewVolume, Placement},
};

use super::{DATA, stored::Stored};
use crate::ownership::{
    guest::{ATTACHMENT, CLAIM, Disk, Guest, SNAPSHOT, VM, after_some_polls, text},
    stuck::is_stuck,
    through_cns::detached,
};

/// Where vCenter has the disk.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    InCns,
    AttachedThroughCns,
    /// Unregistered, with the row that waits for its acknowledgement.
    Pending,
    Loose,
    OnVm,
    InSnapshot,
    Registered,
    RegisteredUnderAnotherId,
    DestroyedWithVm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Claim {
    Listed,
    Unlisted,
}

/// The file's name, where the disk is, and whether the VM lists the claim.
pub type State = (&'static str, Place, Claim);

#[rustfmt::skip]
pub const STATES: [State; 14] = [
    ("attached-through-cns",      Place::AttachedThroughCns,       Claim::Listed),
    ("to-vm-before-unregister",   Place::InCns,                    Claim::Listed),
    ("to-vm-after-unregister",    Place::Pending,                  Claim::Listed),
    ("to-vm-before-add",          Place::Loose,                    Claim::Listed),
    ("to-vm-after-add",           Place::OnVm,                     Claim::Listed),
    ("vm-managed",                Place::OnVm,                     Claim::Listed),
    ("retained",                  Place::InSnapshot,               Claim::Unlisted),
    ("to-csi-on-the-vm",          Place::OnVm,                     Claim::Unlisted),
    ("to-csi-off-the-vm",         Place::Loose,                    Claim::Unlisted),
    ("to-csi-before-register",    Place::Loose,                    Claim::Unlisted),
    ("to-csi-after-register",     Place::Registered,               Claim::Unlisted),
    ("returned",                  Place::Registered,               Claim::Unlisted),
    ("returned-under-another-id", Place::RegisteredUnderAnotherId, Claim::Unlisted),
    ("abandoned",                 Place::DestroyedWithVm,          Claim::Listed),
];

pub struct StoredVolume {
    place: Place,
    claim: Claim,
    guest: Guest,
    disk: Disk,
}

impl StoredVolume {
    pub async fn new(sandbox: &Sandbox, (name, place, claim): State) -> Result<Self> {
        let (ns, vcenter) = (sandbox.namespace(name).await?, sandbox.vcenter());
        let guest = match place {
            Place::AttachedThroughCns => Guest::opted_out(&ns, "db").await?,
            _ => Guest::create(&ns, "db").await?,
        };
        let disk = Disk::create(&ns, "data").await?;
        vcenter.write_token(&disk.id, DATA).await?;
        let this = Self {
            place,
            claim,
            guest,
            disk,
        };
        let slot = match claim {
            Claim::Listed => this.list().await?,
            Claim::Unlisted => Placement::default(),
        };
        let pv = text(&ns.get(CLAIM, "data").await?["spec"]["volumeName"]);
        let pv_uid = text(&ns.get("PersistentVolume", &pv).await?["metadata"]["uid"]);
        let machine = this.guest.machine().await?;
        let before = vcenter.disk(&this.disk.id).await?;
        let delta = this.arrange(slot, &before.path, &pv).await?;
        let values: [(&str, &str); _] = [
            ("volume", &this.disk.id),
            ("returnedVolume", &vcenter.disk(&this.disk.id).await?.fcd_id),
            ("pv", &pv),
            ("pvUID", &pv_uid),
            ("diskUUID", &before.disk_uuid),
            ("path", &before.path),
            ("delta", &delta),
            ("instanceUUID", &machine.instance_uuid),
            ("changeVersion", &machine.change_version),
        ];
        Stored::read(&ns, name, &values).await?.store().await?;
        Ok(this)
    }

    /// Has the VM list the claim, and gives the slot that VM Operator chose.
    async fn list(&self) -> Result<Placement> {
        self.guest.list(&["data"]).await?;
        eventually("the attachment lists the claim", || async {
            let attachment = self.guest.ns.get(ATTACHMENT, "db").await?;
            let entry = &attachment["spec"]["volumes"][0]["persistentVolumeClaim"];
            let number = |field: &str| serde_json::from_value(entry[field].clone());
            Ok(Placement::at(
                number("controllerKey")?,
                number("unitNumber")?,
            ))
        })
        .await
    }

    /// Makes the calls that the old reconciler had made. Gives the last delta that the disk had, if any.
    async fn arrange(&self, slot: Placement, path: &str, pv: &str) -> Result<String> {
        let (vcenter, vm, id) = (self.guest.vcenter(), &self.guest.uuid, &self.disk.id);
        if !matches!(self.place, Place::InCns | Place::AttachedThroughCns) {
            vcenter.unregister(id, self.place == Place::Pending).await?;
        }
        match self.place {
            Place::InCns | Place::Pending => {}
            Place::AttachedThroughCns => drop(vcenter.attach(vm, id, slot).await?),
            Place::Loose if self.claim == Claim::Listed => {}
            Place::OnVm => drop(vcenter.add_disk(vm, path, slot).await?),
            Place::Loose | Place::Registered | Place::RegisteredUnderAnotherId => {
                vcenter.add_disk(vm, path, slot).await?;
                vcenter.remove_disk(vm, id).await?;
                if self.place != Place::Loose {
                    let volume = NewVolume {
                        id: (self.place == Place::Registered).then(|| id.clone()),
                        storage_policy_id: Some(STORAGE_POLICY.to_owned()),
                        ..NewVolume::named(pv, CLUSTER_ID)
                    };
                    vcenter.register(id, volume).await?;
                }
            }
            Place::InSnapshot => {
                let ns = &self.guest.ns;
                vcenter.snapshot_vm(vm, "before").await?;
                vcenter.add_disk(vm, path, slot).await?;
                ns.create(&fixtures::vm_snapshot(ns.name(), "after", "db"))
                    .await?;
                eventually("vCenter has the snapshot", || async {
                    let taken = self.guest.machine().await?.snapshot("after").map(drop);
                    taken.ok_or_else(|| Error::failed("it has not"))
                })
                .await?;
                let delta = vcenter.disk(id).await?.path;
                vcenter.revert(vm, "before").await?;
                return Ok(delta);
            }
            Place::DestroyedWithVm => {
                vcenter.add_disk(vm, path, slot).await?;
                vcenter.destroy_vm(vm).await?;
            }
        }
        Ok(String::new())
    }

    pub async fn finishes(&self) -> Result {
        let finished = match self.place {
            Place::AttachedThroughCns => self.is_detached_through_cns().await,
            Place::InSnapshot => self.returns_once_its_snapshot_goes().await,
            Place::RegisteredUnderAnotherId => self.waits_for_a_person().await,
            Place::DestroyedWithVm => self.stays_abandoned().await,
            _ => self.goes_to_the_vm_and_back().await,
        };
        finished.map_err(|error| Error::Failed(format!("{}: {error}", self.guest.ns.name())))
    }

    async fn goes_to_the_vm_and_back(&self) -> Result {
        let (guest, disk) = (&self.guest, &self.disk);
        let count = async |method: &str| {
            let changes = disk.changes().await?;
            Result::<_>::Ok(changes.iter().filter(|call| *call == method).count())
        };
        if self.claim == Claim::Unlisted {
            disk.is_back_with(DATA).await?;
            let registers = usize::from(self.place != Place::Registered);
            ensure_eq!(count("CnsCreateVolume").await?, registers);
            guest.list(&["data"]).await?;
        }
        disk.reaches(&["Attached"]).await?;
        ensure_eq!(guest.attached("data").await?["reason"], "Reconfig");
        ensure_eq!(guest.read(disk).await?, DATA);
        let unregisters = usize::from(self.claim == Claim::Unlisted || self.place == Place::InCns);
        ensure_eq!(count("CnsUnregisterVolumeEx").await?, unregisters);

        guest.list(&[]).await?;
        disk.is_back_with(DATA).await?;
        let volume = guest.vcenter().volume(&disk.id).await?;
        ensure_eq!(volume.storage_policy_id, STORAGE_POLICY);
        let rows = guest.vcenter().pending().await?;
        ensure!(rows.iter().all(|row| row.volume_id != disk.id), "{rows:?}");
        Ok(())
    }

    async fn is_detached_through_cns(&self) -> Result {
        self.is_left_alone().await?;
        ensure_eq!(self.guest.attached("data").await?["reason"], "CnsAttach");
        self.guest.list(&[]).await?;
        detached(&self.disk).await?;
        self.disk.is_in_cns_with(DATA).await
    }

    async fn returns_once_its_snapshot_goes(&self) -> Result {
        self.is_left_alone().await?;
        self.disk.reaches(&["Retained"]).await?;
        self.guest.ns.delete(SNAPSHOT, "after").await?;
        self.disk.is_back_with(DATA).await?;
        self.guest.ns.gone(SNAPSHOT, "after").await
    }

    async fn waits_for_a_person(&self) -> Result {
        self.is_left_alone().await?;
        is_stuck(&self.disk, "VolumeIdChanged").await?;
        let id = text(&self.disk.record().await?["status"]["returnedVolumeID"]);
        self.disk.answer("abandon").await?;
        self.disk.reaches(&["Abandoned"]).await?;
        let now = self.guest.vcenter().disk(&self.disk.id).await?;
        ensure!(
            now.in_cns && now.fcd_id == id && now.token == DATA,
            "{now:?}"
        );
        Ok(())
    }

    async fn stays_abandoned(&self) -> Result {
        self.is_left_alone().await?;
        self.guest.ns.delete(VM, "db").await?;
        self.guest.ns.gone(VM, "db").await?;
        self.disk.reaches(&["Abandoned"]).await?;
        let record = self.disk.record().await?;
        ensure_eq!(record["metadata"]["finalizers"], Value::Null);
        Ok(())
    }

    /// No call moves the disk. The sync job may try to register one that CNS lacks, and fail.
    async fn is_left_alone(&self) -> Result {
        after_some_polls(self.guest.ns.sandbox()).await?;
        let mut calls = self.guest.vcenter().writes_to(&self.disk.id).await?;
        calls.retain(|call| call.outcome == "ok" && call.method != "CnsUpdateVolumeMetadata");
        ensure_eq!(calls, []);
        Ok(())
    }
}
