//! Disks as a datastore holds them: First Class Disks (FCDs) and VMDK files.

use std::collections::HashSet;

use jiff::Timestamp;

use crate::client::Client;
use crate::cns::Snapshot;
use crate::error::{Error, NotSent, Result};
use crate::fault::{Fault, FaultKind};
use crate::ids::{DatastorePath, DiskUuid, MoRef, VolumeId};
use crate::inventory::Datastore;
use crate::soap::{Effect, Element, Request, Service, Xml};

/// The disk behind a block volume.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[expect(clippy::struct_excessive_bools, reason = "they are unrelated facts")]
pub struct Fcd {
    pub created: Option<Timestamp>,
    /// Without it, deleting a VM that has the disk destroys the disk.
    pub keep_after_delete_vm: bool,
    /// The file that writes go to.
    pub path: DatastorePath,
    /// Set when `path` is a delta: over a snapshot, or over the source of a linked clone.
    pub parent: Option<DatastorePath>,
    /// Not every server says so. [`Client::fcd_details`] also infers it, from a parent that no snapshot explains.
    pub linked_clone: bool,
    pub changed_block_tracking: bool,
    /// Whether it has a key, whatever asked for one.
    pub encrypted: bool,
    pub relocation_disabled: bool,
    /// The ids of the VMs that it is attached to.
    pub consumers: Vec<String>,
    pub capacity_bytes: u64,
}

/// All that must be known of a disk before it leaves CNS.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FcdDetails {
    pub fcd: Fcd,
    pub uuid: DiskUuid,
    /// Includes snapshots that were not taken through CNS.
    pub snapshots: Vec<Snapshot>,
}

impl Client {
    /// The FCD behind a volume, in one request. `None` if its datastore is accessible and does not have it.
    pub async fn fcd(&self, id: &VolumeId, datastore_url: &str) -> Result<Option<Fcd>> {
        self.fcd_on(id, &self.datastore_at(datastore_url).await?)
            .await
    }

    /// Whether the datastore of that name has an FCD with this id.
    pub async fn fcd_exists(&self, id: &VolumeId, datastore: &str) -> Result<bool> {
        Ok(self
            .fcd_on(id, &self.datastore_named(datastore).await?)
            .await?
            .is_some())
    }

    /// Like [`Self::fcd`], and also proves that the disk can be found again by its path alone.
    pub async fn fcd_details(
        &self,
        id: &VolumeId,
        datastore_url: &str,
    ) -> Result<Option<FcdDetails>> {
        let datastore = self.datastore_at(datastore_url).await?;
        let (fcd, snapshots) = tokio::join!(
            self.fcd_on(id, &datastore),
            self.fcd_snapshots(id, datastore_url)
        );
        let Some(mut fcd) = fcd? else { return Ok(None) };
        let snapshots = snapshots?;
        fcd.linked_clone |= fcd.parent.is_some() && snapshots.is_empty();
        if self.datastore_named(&fcd.path.datastore).await?.url != datastore.url {
            let problem = format!(
                "{} is in a datacenter that `datacenters` does not list; add it there",
                fcd.path
            );
            return Err(NotSent::Unprepared(problem).into());
        }
        let missing = || {
            Error::unusable(format!(
                "the FCD catalog lists {}, but there is no such file",
                fcd.path
            ))
        };
        let uuid = self.disk_uuid(&fcd.path).await?.ok_or_else(missing)?;
        Ok(Some(FcdDetails {
            fcd,
            uuid,
            snapshots,
        }))
    }

    /// An FCD's own list of its snapshots, which also has those that CNS failed to record.
    pub async fn fcd_snapshots(&self, id: &VolumeId, datastore_url: &str) -> Result<Vec<Snapshot>> {
        let datastore = self.datastore_at(datastore_url).await?;
        let reply = self
            .call(
                self.fcd_request("RetrieveSnapshotInfo", id, &datastore)
                    .await?,
            )
            .await?;
        let read = |snapshot: Element<'_>| {
            Ok(Snapshot {
                id: snapshot.id("id").unwrap_or_default(),
                volume: id.clone(),
                description: snapshot.string("description").unwrap_or_default(),
                created: snapshot.required("createTime")?,
            })
        };
        reply
            .element()
            .require("returnval")?
            .children("snapshots")
            .map(read)
            .collect()
    }

    /// The FCDs that a datastore's catalog lists, which may be out of date either way.
    pub async fn fcd_ids(&self, datastore_url: &str) -> Result<Vec<VolumeId>> {
        let datastore = self.datastore_at(datastore_url).await?;
        let arguments = Xml::new().reference("datastore", &datastore.moref);
        let fcds = self.session().await?.managers.fcds.clone();
        let reply = self
            .call(Request::read("ListVStorageObject", &fcds, arguments))
            .await?;
        let ids = reply.element().children("returnval");
        ids.map(|it| {
            it.text_of("id")
                .map(VolumeId::from)
                .ok_or_else(|| it.lacks("id"))
        })
        .collect()
    }

    /// The VMs that have an FCD, whoever attached it.
    pub async fn fcd_holders(&self, id: &VolumeId, datastore_url: &str) -> Result<Vec<MoRef>> {
        const METHOD: &str = "RetrieveVStorageObjectAssociations";
        let datastore = self.datastore_at(datastore_url).await?;
        let spec = Xml::new()
            .id("id", id)
            .reference("datastore", &datastore.moref);
        let fcds = self.session().await?.managers.fcds.clone();
        let reply = self
            .call(Request::read(METHOD, &fcds, Xml::new().nest("ids", spec)))
            .await?;
        let answer = reply.element().require("returnval")?;
        if let Some(fault) = answer.child("fault") {
            return Err(Fault::from_localized(METHOD, fault).into());
        }
        let holders = answer.children("vmDiskAssociations");
        holders
            .map(|it| {
                it.text_of("vmId")
                    .map(MoRef::vm)
                    .ok_or_else(|| it.lacks("vmId"))
            })
            .collect()
    }

    /// Sets that flag, and leaves the others. vCenter may refuse while a VM has the disk.
    pub async fn keep_after_delete_vm(&self, id: &VolumeId, datastore_url: &str) -> Result<()> {
        let datastore = (self.datastore_at(datastore_url).await).map_err(Error::before_write)?;
        let arguments = Xml::new()
            .id("id", id)
            .reference("datastore", &datastore.moref)
            .text("controlFlags", "keepAfterDeleteVm");
        let fcds = self.session().await?.managers.fcds.clone();
        let request = Request::write("SetVStorageObjectControlFlags", &fcds, arguments);
        self.call(request).await.map(drop)
    }

    /// Gives an FCD a storage policy. CNS's own call can only apply again the policy that a volume has.
    pub async fn set_fcd_policy(
        &self,
        id: &VolumeId,
        datastore_url: &str,
        policy_id: &str,
    ) -> Result<()> {
        let datastore = (self.datastore_at(datastore_url).await).map_err(Error::before_write)?;
        let arguments = Xml::new()
            .id("id", id)
            .reference("datastore", &datastore.moref)
            .storage_policy(Some(policy_id));
        let fcds = self.session().await?.managers.fcds.clone();
        let request = Request::write("UpdateVStorageObjectPolicy_Task", &fcds, arguments);
        self.run(request, |_| Ok(())).await
    }

    /// The virtual disks in a folder, deltas included, in order. A folder that does not exist has none.
    pub async fn disk_files(&self, folder: &DatastorePath) -> Result<Vec<DatastorePath>> {
        let datastore = self.datastore_named(&folder.datastore).await?;
        // This query lists a disk's descriptor, and hides the extents that also end in .vmdk.
        let spec = Xml::new()
            .typed("query", "VmDiskFileQuery", Xml::new())
            .text("matchPattern", "*.vmdk");
        let arguments = Xml::new()
            .text("datastorePath", folder)
            .nest("searchSpec", spec);
        let search = self.run(
            Request::read("SearchDatastore_Task", &datastore.browser, arguments),
            |task| {
                let files = task.result()?.children("file");
                files
                    .map(|file| Ok(folder.join(file.require("path")?.text())))
                    .collect::<Result<Vec<_>>>()
            },
        );
        let mut files = self
            .unless_absent(search.await, &FaultKind::FileNotFound, &datastore)
            .await?
            .unwrap_or_default();
        files.sort();
        Ok(files)
    }

    /// The UUID in a disk file. `None` if its datastore is accessible and has no such file.
    pub async fn disk_uuid(&self, file: &DatastorePath) -> Result<Option<DiskUuid>> {
        let datastore = self.datastore_named(&file.datastore).await?;
        let arguments = Xml::new()
            .text("name", file)
            .reference("datacenter", &datastore.datacenter);
        let request = Request::read(
            "QueryVirtualDiskUuid",
            &self.session().await?.managers.virtual_disks,
            arguments,
        );
        let reply = self
            .unless_absent(
                self.call(request).await,
                &FaultKind::FileNotFound,
                &datastore,
            )
            .await?;
        reply
            .map(|reply| reply.element().required("returnval"))
            .transpose()
    }

    /// The file that this one is a delta of. `None` for a base disk; an error if there is no such file.
    pub async fn disk_parent(&self, file: &DatastorePath) -> Result<Option<DatastorePath>> {
        let datacenter = self.datastore_named(&file.datastore).await?.datacenter;
        let arguments = Xml::new()
            .text("name", file)
            .reference("datacenter", &datacenter)
            .text("includeParents", true);
        let manager = self.session().await?.managers.virtual_disks.clone();
        let request = Request::new(
            Service::InternalVim,
            Effect::Read,
            "QueryVirtualDiskInfo_Task",
            &manager,
            arguments,
        );
        self.run(request, |task| parent_of_top(task.result()?))
            .await
    }

    /// The VMs that have files on the datastore of that name, in any datacenter that mounts it.
    pub async fn vms_on_datastore(&self, datastore: &str) -> Result<Vec<MoRef>> {
        let mounts = self
            .mounts_of(&self.datastore_named(datastore).await?)
            .await?;
        let mounts: Vec<_> = mounts.into_iter().map(|mount| mount.moref).collect();
        let objects = self
            .connection
            .retrieve(&mounts, &[("Datastore", &["name", "vm"])], &[])
            .await?;
        let mut vms = Vec::new();
        for mount in &mounts {
            let gone =
                || Error::unusable(format!("datastore {datastore:?} has just been unmounted"));
            vms.extend(objects.get(mount)?.ok_or_else(gone)?.references("vm"));
        }
        Ok(vms)
    }

    async fn fcd_on(&self, id: &VolumeId, datastore: &Datastore) -> Result<Option<Fcd>> {
        let reply = self
            .call(
                self.fcd_request("RetrieveVStorageObject", id, datastore)
                    .await?,
            )
            .await;
        let reply = self
            .unless_absent(reply, &FaultKind::NotFound, datastore)
            .await?;
        reply
            .map(|reply| read_fcd(reply.element().require("returnval")?.require("config")?))
            .transpose()
    }

    async fn fcd_request(
        &self,
        method: &'static str,
        id: &VolumeId,
        datastore: &Datastore,
    ) -> Result<Request> {
        let arguments = Xml::new()
            .id("id", id)
            .reference("datastore", &datastore.moref);
        Ok(Request::read(
            method,
            &self.session().await?.managers.fcds,
            arguments,
        ))
    }

    /// Turns the fault that means absence into `None`, once the datastore is known to be able to tell.
    async fn unless_absent<T>(
        &self,
        result: Result<T>,
        absent: &FaultKind,
        datastore: &Datastore,
    ) -> Result<Option<T>> {
        match result {
            Err(Error::Refused(fault)) if fault.kind == *absent => {
                self.confirm_accessible(datastore).await.map(|()| None)
            }
            other => other.map(Some),
        }
    }
}

pub(crate) fn read_fcd(config: Element<'_>) -> Result<Fcd> {
    let backing = config.require("backing")?;
    Ok(Fcd {
        created: config.parsed("createTime")?,
        keep_after_delete_vm: config
            .child("keepAfterDeleteVm")
            .is_some_and(Element::is_true),
        path: backing.required("filePath")?,
        parent: backing
            .child("parent")
            .map(|parent| parent.required("filePath"))
            .transpose()?,
        linked_clone: config.child("linkedCloneParentId").is_some()
            || config.text_of("linkedCloneBasePath").is_some(),
        changed_block_tracking: config
            .child("changedBlockTrackingEnabled")
            .is_some_and(Element::is_true),
        encrypted: backing.child("keyId").is_some(),
        relocation_disabled: config
            .child("relocationDisabled")
            .is_some_and(Element::is_true),
        consumers: config
            .children("consumerId")
            .filter_map(|consumer| consumer.string("id"))
            .collect(),
        capacity_bytes: config
            .required::<u64>("capacityInMB")?
            .saturating_mul(1 << 20),
    })
}

/// The order of the chain is not documented, so its top is taken to be the link that is no other's parent.
pub(crate) fn parent_of_top(chain: Element<'_>) -> Result<Option<DatastorePath>> {
    let parents: HashSet<_> = chain
        .elements()
        .filter_map(|link| link.text_of("parent"))
        .collect();
    let is_parent = |name| parents.contains(name);
    let mut tops = chain.elements().filter(|link| {
        !link
            .child("unit")
            .and_then(|unit| unit.text_of("name"))
            .is_some_and(is_parent)
    });
    match (tops.next(), tops.next()) {
        (Some(top), None) => top.parsed("parent"),
        _ => Err(Error::unusable("a disk's files do not form one chain")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::soap::Fragment;

    #[test]
    fn a_file_is_a_base_disk_only_if_vcenter_clearly_says_so() {
        let parent = |links: &[(&str, &str)]| {
            let link = |(name, parent): &(&str, &str)| {
                format!("<i><unit><name>{name}</name></unit><parent>{parent}</parent></i>")
            };
            let chain = Fragment::parse(&format!(
                "<r>{}</r>",
                links.iter().map(link).collect::<Vec<_>>().concat()
            ))
            .unwrap();
            parent_of_top(chain.element()).map(|parent| parent.map(|parent| parent.path))
        };
        let (base, delta) = (("[ds] a", ""), ("[ds] a-1", "[ds] a"));
        assert_eq!(parent(&[base]), Ok(None));
        assert_eq!(parent(&[delta, base]), Ok(Some("a".into())));
        assert_eq!(parent(&[base, delta]), Ok(Some("a".into())));
        assert!(parent(&[]).is_err());
        assert!(parent(&[base, ("[ds] a-1", "")]).is_err());
        assert!(parent(&[("[ds] a-1", "/vmfs/volumes/1/a")]).is_err());
    }
}
