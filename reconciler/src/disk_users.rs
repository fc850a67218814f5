//! Which VMs have a disk. A VM that cannot be read might have any disk on its datastores (S5).

use futures::future::try_join_all;
use volwarden_vsphere::{self as vsphere, Client, DatastorePath, Disk, DiskUuid, MoRef};

/// Reads the VMs on a datastore.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct DiskUsers {
    /// A VM that is known to have none of the cluster's disks, so that it blocks nothing while
    /// vCenter cannot show it. May be given several times.
    #[arg(long = "vcenter-ignored-vm", value_name = "NAME")]
    ignored: Vec<String>,
}

/// A VM with files on a datastore.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskUser {
    pub name: String,
    /// Its own disks and those of its snapshots. `None` if vCenter cannot show them.
    pub disks: Option<Vec<Disk>>,
}

/// Why a disk is not free to be taken.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Taken {
    #[error("VM {0:?} or one of its snapshots has it")]
    By(String),
    #[error(
        "vCenter cannot show VM {0:?}, which may have the disk; repair or remove that VM, \
         or add its name to the chart value vcenter.ignoredVms if it has none of the cluster's disks"
    )]
    PerhapsBy(String),
}

impl DiskUsers {
    pub async fn on(
        &self,
        client: &Client,
        datastore: &str,
        except: Option<&MoRef>,
    ) -> vsphere::Result<Vec<DiskUser>> {
        let mut morefs = client.vms_on_datastore(datastore).await?;
        morefs.retain(|moref| Some(moref) != except);
        let mut users = Vec::new();
        // A healthy VM fails a read when it is snapshotted in the middle of it.
        for _ in 0..2 {
            let vms = client.vms(&morefs).await?;
            for (moref, vm) in std::mem::take(&mut morefs).into_iter().zip(vms) {
                match vm {
                    Ok(vm) => users.extend(vm.map(DiskUser::from)),
                    Err(_) => morefs.push(moref),
                }
            }
        }
        let unreadable = try_join_all(morefs.iter().map(|moref| client.vm_name(moref))).await?;
        let unreadable = unreadable.into_iter().flatten();
        users.extend(unreadable.map(|name| DiskUser { name, disks: None }));
        users.retain(|user| user.disks.is_some() || !self.ignored.contains(&user.name));
        Ok(users)
    }
}

impl From<vsphere::Vm> for DiskUser {
    fn from(vm: vsphere::Vm) -> Self {
        let in_snapshots = vm.snapshots.into_iter().flat_map(|snapshot| snapshot.disks);
        Self {
            name: vm.name,
            // What vCenter shows of a VM that it has lost touch with may be out of date.
            disks: (vm.connected).then(|| in_snapshots.chain(vm.disks).collect()),
        }
    }
}

/// Succeeds only if every VM was read, and none has any of the disk's files.
pub fn ensure_free<'a>(
    users: &[DiskUser],
    uuid: Option<&DiskUuid>,
    files: impl IntoIterator<Item = &'a DatastorePath>,
) -> Result<(), Taken> {
    let files: Vec<_> = files.into_iter().collect();
    let has_it = |user: &&DiskUser| {
        let mut disks = user.disks.iter().flatten();
        disks.any(|disk| files.iter().any(|file| has_file(disk, uuid, file)))
    };
    if let Some(user) = users.iter().find(has_it) {
        return Err(Taken::By(user.name.clone()));
    }
    let unreadable = users.iter().find(|user| user.disks.is_none());
    unreadable.map_or(Ok(()), |user| Err(Taken::PerhapsBy(user.name.clone())))
}

/// A vSAN folder has two names, so paths that differ there prove nothing. The UUID alone is not
/// enough either, since a clone keeps it; but a clone's files are renamed.
fn has_file(disk: &Disk, uuid: Option<&DiskUuid>, file: &DatastorePath) -> bool {
    let same_uuid = uuid.is_some() && disk.uuid.as_ref() == uuid;
    disk.chain.iter().any(|link| {
        link == file
            || same_uuid && link.datastore == file.datastore && link.file_name() == file.file_name()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn user(name: &str, uuid: &str, file: &str) -> DiskUser {
        let disk = Disk {
            uuid: uuid.parse().ok(),
            chain: vec![file.parse().unwrap()],
            ..Disk::default()
        };
        DiskUser {
            name: name.to_owned(),
            disks: Some(vec![disk]),
        }
    }

    #[test]
    fn a_disk_is_free_only_if_every_vm_is_seen_to_lack_it() {
        let check = |users: &[DiskUser]| {
            let file = "[vsan] kubevols/a.vmdk".parse().unwrap();
            ensure_free(users, "aa".parse().ok().as_ref(), [&file])
        };
        let broken = DiskUser {
            name: "broken".to_owned(),
            disks: None,
        };
        let same_path = user("web", "bb", "[vsan] kubevols/a.vmdk");
        let other_folder_name = user("web", "aa", "[vsan] 52f1/a.vmdk");
        let clone = user("clone", "aa", "[vsan] clone/clone_1.vmdk");
        let namesake = user("namesake", "bb", "[vsan] other/a.vmdk");

        assert_eq!(check(&[clone.clone(), namesake]), Ok(()));
        assert_eq!(check(&[other_folder_name]), Err(Taken::By("web".into())));
        assert_eq!(
            check(&[broken.clone(), same_path]),
            Err(Taken::By("web".into()))
        );
        assert_eq!(
            check(&[clone, broken]),
            Err(Taken::PerhapsBy("broken".into()))
        );
    }
}
