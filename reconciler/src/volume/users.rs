//! Who has a disk: VMs, their snapshots, nodes and other clusters (S4).
//!
//! A VM that cannot be read might have any disk on its datastores, so the answer may be "perhaps" (S5).

use futures::future::try_join_all;
use volwarden_vsphere::{self as vsphere, DatastorePath, Disk, DiskUuid, MoRef, Reads};

/// Reads the VMs on a datastore, and tells other clusters from this one.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct DiskUsers {
    /// A VM that is known to have none of the cluster's disks, so that it blocks nothing while
    /// vCenter cannot show it. May be given several times.
    #[arg(long = "vcenter-ignored-vm", value_name = "NAME")]
    ignored: Vec<String>,
    /// The id of a cluster that this one replaces. Its volumes are reported as orphans, and never
    /// removed unasked. May be given several times, newest first.
    #[arg(long = "sync-former-cluster-id", value_name = "ID")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub former_clusters: Vec<String>,
}

/// A VM with files on a datastore.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiskUser {
    pub name: String,
    /// Its own disks and those of its snapshots. `None` if vCenter cannot show them.
    pub disks: Option<Vec<Disk>>,
}

/// What has been read about a disk. A job leaves out the kinds of user that make no difference to it.
#[derive(Default)]
pub struct Evidence<'a> {
    pub node: Option<&'a str>,
    pub vms: &'a [DiskUser],
    /// By these the disk is recognised on those VMs.
    pub uuid: Option<&'a DiskUuid>,
    pub files: Vec<&'a DatastorePath>,
    /// The ids of the VMs that have it through CNS, by the disk's own account or its claim's.
    pub consumers: Vec<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum User {
    #[error("node {0} has it")]
    Node(String),
    #[error("VM {0:?} or one of its snapshots has it")]
    Vm(String),
    #[error("it is attached to VM {0}")]
    Consumer(String),
    #[error(
        "vCenter cannot show VM {0:?}, which may have the disk; repair or remove that VM, \
         or add its name to the chart value vcenter.ignoredVms if it has none of the cluster's disks"
    )]
    Perhaps(String),
}

impl DiskUsers {
    /// A cluster that CNS lists on the volume, other than this one and those that it replaces.
    pub fn other_cluster<'a>(&self, volume: &'a vsphere::Volume, own: &str) -> Option<&'a str> {
        let listed = volume.clusters.iter().map(|cluster| &cluster.id);
        let writers = volume.entities.iter().map(|entity| &entity.id.cluster_id);
        let is_other = |id: &&String| *id != own && !self.former_clusters.contains(id);
        let others = listed.chain(writers).filter(is_other);
        others.min().map(String::as_str)
    }

    pub async fn on(
        &self,
        client: &dyn Reads,
        datastore: &str,
        except: Option<&MoRef>,
    ) -> vsphere::Result<Vec<DiskUser>> {
        let mut morefs = client.vms_on_datastore(datastore).await?;
        morefs.retain(|moref| Some(moref) != except);
        let mut users = Vec::new();
        // A healthy VM fails a read when it is snapshotted in the middle of it.
        for _ in 0..2 {
            let vms = client.vms_sharing(datastore, &morefs).await?;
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

impl Evidence<'_> {
    /// Everyone who has the disk, and then everyone who may. Only an empty answer means that it is free.
    pub fn users(&self) -> Vec<User> {
        let is_it = |disk: &Disk| self.files.iter().any(|it| has_file(disk, self.uuid, it));
        let has_it = |vm: &&DiskUser| vm.disks.iter().flatten().any(is_it);
        let mut users = Vec::from_iter(self.node.map(|node| User::Node(node.to_owned())));
        let vms = self.vms.iter().filter(has_it);
        users.extend(vms.map(|vm| User::Vm(vm.name.clone())));
        users.extend(self.consumers.iter().map(|&vm| User::Consumer(vm.into())));
        let unreadable = self.vms.iter().filter(|vm| vm.disks.is_none());
        users.extend(unreadable.map(|vm| User::Perhaps(vm.name.clone())));
        users
    }

    pub fn ensure_free(&self) -> Result<(), User> {
        self.users().into_iter().next().map_or(Ok(()), Err)
    }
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

    /// A repair is refused for another cluster's volume, and a rebuilt cluster's are all a former one's.
    #[test]
    fn a_former_cluster_is_not_another_one() {
        let listed_by = |ids: &[&str]| {
            let cluster = |id: &&str| vsphere::ContainerCluster {
                id: (*id).to_owned(),
                ..Default::default()
            };
            vsphere::Volume {
                clusters: ids.iter().map(cluster).collect(),
                ..Default::default()
            }
        };
        let (adopted, shared) = (listed_by(&["old", "new"]), listed_by(&["old", "theirs"]));
        let mut users = DiskUsers::default();
        assert_eq!(users.other_cluster(&adopted, "new"), Some("old"));
        users.former_clusters.push("old".to_owned());
        assert_eq!(users.other_cluster(&adopted, "new"), None);
        assert_eq!(users.other_cluster(&shared, "new"), Some("theirs"));
    }

    fn user(name: &str, uuid: &str, file: &str) -> DiskUser {
        let disk = Disk {
            uuid: uuid.parse().ok(),
            chain: vec![file.parse().unwrap()],
            ..Disk::default()
        };
        let (name, disks) = (name.to_owned(), Some(vec![disk]));
        DiskUser { name, disks }
    }

    #[test]
    fn a_disk_is_free_only_if_every_vm_is_seen_to_lack_it() {
        let check = |users: &[DiskUser]| {
            let file = "[vsan] kubevols/a.vmdk".parse().unwrap();
            let uuid = "aa".parse().ok();
            let mut evidence = Evidence::default();
            (evidence.vms, evidence.uuid, evidence.files) = (users, uuid.as_ref(), vec![&file]);
            evidence.ensure_free()
        };
        let (name, disks) = ("broken".to_owned(), None);
        let broken = DiskUser { name, disks };
        let same_path = user("web", "bb", "[vsan] kubevols/a.vmdk");
        let other_folder_name = user("web", "aa", "[vsan] 52f1/a.vmdk");
        let clone = user("clone", "aa", "[vsan] clone/clone_1.vmdk");
        let namesake = user("namesake", "bb", "[vsan] other/a.vmdk");

        assert_eq!(check(&[clone.clone(), namesake]), Ok(()));
        let web = Err(User::Vm("web".into()));
        assert_eq!(check(&[other_folder_name]), web);
        assert_eq!(check(&[broken.clone(), same_path]), web);
        assert_eq!(check(&[clone, broken]), Err(User::Perhaps("broken".into())));
    }
}
